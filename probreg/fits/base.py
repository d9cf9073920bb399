"""What every fit can do, whatever its method."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from probreg.array_types import Array
from probreg.data.sample import Sample
from probreg.data.schema import Schema
from probreg.data.source import DaskSource, Source, parts_of
from probreg.errors import DataError, names_its_keywords
from probreg.fits.has_schema import HasSchema
from probreg.fits.printing import Printable
from probreg.fits.training import Training
from probreg.report.tables.document import Document
from probreg.report.tables.summary import column_title, summary_document
from probreg.results import tables
from probreg.results.description import Description, FitSummary
from probreg.results.estimates import Estimates
from probreg.results.quantities import predictions
from probreg.results.quantities.effects import effects

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from probreg.fits.scores import Scores


@names_its_keywords
@dataclass(frozen=True, eq=False, repr=False)
class Fit(Printable, HasSchema):
    """A fitted model. Tables are long pandas frames, by outcome and then term."""

    _estimates: Estimates
    loglik: float
    _training: Training | None

    method: ClassVar[str]

    def coefficients(self, level: float = 0.95, interval: str | None = None) -> pd.DataFrame:
        """Effects on the log-odds of each outcome against the reference.

        Columns: outcome, term, estimate, std_error, lower, upper. Maximum likelihood adds
        p_value and takes `interval="profile"`. A posterior's estimate is its mean, and it adds
        prob_positive, r_hat, ess_bulk and ess_tail.
        """
        return _coefficient_table(self._schema, self._columns(level, interval, None))

    def odds_ratios(
        self,
        level: float = 0.95,
        interval: str | None = None,
        per: Mapping[str, float] | None = None,
        reference: Any = None,
    ) -> pd.DataFrame:
        """Columns: outcome, term, odds_ratio, lower, upper. A posterior's point is its median.

        `per={"age": 10}` gives the ratio for ten units. `reference` compares against another
        outcome, without a refit.
        """
        outcomes, rebase = tables.rebased(self._schema, reference)
        steps = tables.steps(self._schema, per)
        columns = self._columns(level, interval, rebase)
        return tables.odds_ratio_table(self._schema, outcomes, columns, steps)

    def predict_proba(
        self, data: Any = None, temperature: float = 1.0, *, offset: Any = None
    ) -> pd.DataFrame:
        """A column for each class and a row for each input row, NaN where a value is missing.

        `data=None` means the training data. A posterior averages probabilities over its draws.
        A `temperature` above 1 flattens them. Pass `offset` if the model's was an array.
        """
        frame = functools.partial(predictions.probability_frame, self._estimates, temperature)
        return self._for_rows(frame, data, offset)

    def predict(
        self, data: Any = None, threshold: float | None = None, *, offset: Any = None
    ) -> pd.Series:
        """The most probable label, or the event wherever its probability reaches `threshold`."""
        labels = functools.partial(predictions.label_series, self._estimates, threshold)
        return self._for_rows(labels, data, offset)

    def predict_interval(
        self, data: Any = None, level: float = 0.95, *, offset: Any = None
    ) -> pd.DataFrame:
        """Columns: row, outcome, probability, lower, upper. The limits lie inside [0, 1]."""
        frame = functools.partial(predictions.interval_frame, self._with_intervals(), level)
        return self._for_rows(frame, data, offset)

    def effects(
        self,
        variables: str | Sequence[str] | None = None,
        scale: str = "difference",
        by: str | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each variable's effect on the probability, averaged over the training rows.

        Columns: variable, contrast, outcome, estimate, std_error, lower, upper. A factor or a
        two-valued column gives each level against its baseline, and a number gives its average
        slope through the whole formula. `scale="ratio"` gives ratios of average risks (x + 1
        against x for a number), with no std_error. `by` names a column of groups.
        """
        design = self._rows("effects()").design()
        return effects(self._with_intervals(), design, variables, scale, by, level)

    def evaluate(
        self, data: Any = None, y: Any = None, *, weights: Any = None, offset: Any = None
    ) -> "Scores":
        """Confusion matrix, accuracy, precision, recall, F1, log loss, Brier score and AUC.

        `data=None` means the training rows. A model made from arrays takes the outcomes as `y`.
        """
        from probreg.fits.scores import score_fit

        return score_fit(self, data, y, weights, offset)

    def plot_probabilities(
        self, variable: str, by: str | None = None, level: float = 0.95, *, ax: Any = None
    ) -> "Figure":
        """The probability over a variable's range or levels, with its interval.

        Other numbers are held at their means and other factors at their commonest levels, as the
        plot says. `by` draws each level of a second variable, or a number at three values.
        """
        from probreg.report.plots.curves import probability_plot
        from probreg.results.quantities.curves import probability_curves

        design = self._rows("plot_probabilities()").design()
        estimates = self._with_intervals() if self._describe().interval else self._estimates
        return probability_plot(probability_curves(estimates, design, variable, by, level), ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, with no pickle and no training rows, that `probreg.load` reads."""
        from probreg.storage.archive import save

        save(self, path)

    def __repr__(self) -> str:
        schema = self._schema
        return (
            f"<probreg {self.method} fit of {schema.formula or 'arrays'}: "
            f"{schema.nobs:,} observations. print() shows its summary>"
        )

    # What each method supplies.

    def _describe(self) -> Description:
        raise NotImplementedError

    def _with_intervals(self) -> Estimates:
        return self._estimates

    def _columns(
        self, level: float, interval: str | None, rebase: Array | None
    ) -> dict[str, Array]:
        """The (J, terms) arrays behind the tables."""
        if interval is not None:
            raise DataError(
                f"interval={interval!r} is for maximum likelihood. "
                "This fit has one kind of interval: leave the keyword out."
            )
        return self._with_intervals().coefficients(level, rebase)

    def _printed_columns(self, level: float, rebase: Array | None) -> dict[str, Array]:
        return self._columns(level, None, rebase)

    # Shared steps.

    @property
    def _schema(self) -> Schema:
        return self._estimates.schema

    @functools.cached_property
    def _rows_fingerprint(self) -> str:
        return self._rows("Comparing fits").design().rows_fingerprint

    @functools.cached_property
    def _data_fingerprint(self) -> str:
        return self._rows("Comparing fits").design().fingerprint

    def _view(self, level: float, classes: Sequence[Any] | None = None) -> FitSummary:
        """`classes` puts the outcomes in another order, with the reference to show first."""
        schema = self._schema
        if classes is None or list(classes) == self.classes:
            columns = self._printed_columns(level, None)
        else:
            outcomes, rebase = tables.rebased(schema, classes[0])
            columns = self._printed_columns(level, rebase)
            order = [outcomes.index(label) for label in classes[1:]]
            columns = {name: values[order] for name, values in columns.items()}
            weights = tuple(schema.class_weights[self.classes.index(label)] for label in classes)
            schema = replace(schema, classes=tuple(classes), class_weights=weights)
        ratios = tables.odds_ratio_table(
            schema, schema.classes[1:], columns, tables.steps(schema, None)
        )
        coefficients = _coefficient_table(schema, columns)
        slopes = schema.terms[schema.encoder.intercept :]
        spreads = dict(zip(slopes, self._estimates.basis.scale.tolist(), strict=True))
        return FitSummary(
            self.method, schema, self._describe(), coefficients, ratios, level, spreads
        )

    def _fit_to_check(self) -> tuple[str, "Fit"]:
        return column_title(self.method, self.method), self

    def _views(self, level: float) -> dict[str, FitSummary]:
        return {self.method: self._view(level)}

    def _document(self, level: float, most_rows: int | None = None) -> Document:
        return summary_document(self._view(level), most_rows)

    def _rows(self, what: str) -> Training:
        if self._training is None:
            raise DataError(
                f"{what} needs the training rows, which a saved fit does not hold. "
                "Open it with probreg.load(path, data=...)."
            )
        return self._training

    def _samples(self, data: Any, read: Callable[[Any], Sample], **beside: Any) -> Source:
        """New rows through `read`, or with data=None, every row of the training data."""
        if data is None:
            inputs = self._rows("A call with no data").design().inputs
            return inputs.map(functools.partial(_predictable, self._schema))
        return parts_of(data, **beside).map(read)

    def _for_rows(self, compute: Callable[[Sample], Any], data: Any, offset: Any) -> Any:
        if data is None and offset is not None:
            raise DataError("offset= is for new rows. Pass data too.")
        read = functools.partial(self._schema.read, offset=offset)
        samples = self._samples(data, read, offset=offset)
        if isinstance(samples, DaskSource):
            return samples.map(functools.partial(_indexed_by_row, compute)).to_frame()
        return samples.collect(compute)[0]


def _coefficient_table(schema: Schema, columns: Mapping[str, Array]) -> pd.DataFrame:
    shown = {name: values for name, values in columns.items() if name != "median"}
    return tables.long_table(schema.classes[1:], schema.terms, shown)


def _indexed_by_row(compute: Callable[[Sample], Any], sample: Sample) -> Any:
    """A long table too carries its rows' index, which Dask takes every partition to have kept."""
    result = compute(sample)
    return result.set_axis(sample.index.repeat(len(result) // max(1, len(sample))))


def _predictable(schema: Schema, sample: Sample) -> Sample:
    """A dropped training row may hold a level that no fitted row had. It has no prediction."""
    doubtful = sample.complete & ~sample.usable
    if not doubtful.any():
        return sample
    complete = sample.complete.copy()
    rows = sample.where(doubtful)
    complete[doubtful] = schema.encoder.has_trained_levels(rows.predictors, len(rows))
    return replace(sample, complete=complete)

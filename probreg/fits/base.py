"""`Fit`: the tables, predictions and summary of every fit, joined with the mixins."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probreg.data.schema import Schema
from probreg.errors import check_choice
from probreg.fits.mixins.checks import Checks
from probreg.fits.mixins.cross_validation import CrossValidates
from probreg.fits.mixins.group_tables import GroupTables
from probreg.fits.mixins.printing import Printable
from probreg.fits.mixins.questions import Questions
from probreg.fits.mixins.refitting import Refittable
from probreg.fits.scores import Scores, score
from probreg.report.tables.document import Document
from probreg.report.tables.summary import summary_document
from probreg.results import tables
from probreg.results.checks.evaluation import predicted
from probreg.results.checks.residuals import observed_shares
from probreg.results.description import FitSummary, Note
from probreg.results.quantities import predictions
from probreg.results.quantities.curves import probability_curves
from probreg.results.quantities.effects import effects

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Printable, Refittable, GroupTables, Questions, Checks, CrossValidates):
    """A fitted model. Tables are long pandas frames, by outcome and then term."""

    @property
    def loglik(self) -> float:
        """The log-likelihood at the estimates, with no prior or penalty."""
        return self._record.loglik

    def coefficients(self, level: float = 0.95, interval: str | None = None) -> pd.DataFrame:
        """Effects on the log-odds of each outcome against the reference.

        Columns: outcome, term, estimate, std_error, lower, upper. Maximum likelihood adds
        p_value and takes `interval="profile"`. A posterior's estimate is its mean, and it adds
        prob_positive, r_hat, ess_bulk and ess_tail.
        """
        columns = self._columns(level, interval, None)
        columns.pop("median", None)
        return tables.long_table(self._parameters, columns)

    def cutpoints(self, level: float = 0.95) -> pd.DataFrame:
        """An ordered outcome's cutpoints, where logit P(y <= k) = cutpoint k - x·β.

        Columns: between, estimate, std_error, lower, upper.
        """
        table = tables.cutpoint_table(self._parameters, self._columns(level, None, None))
        return table.drop(columns="median", errors="ignore")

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
        return tables.odds_ratio_table(self._parameters, outcomes, columns, steps)

    def predict_proba(
        self,
        data: Any = None,
        temperature: float = 1.0,
        *,
        offset: Any = None,
        sets: Any = None,
        groups: str = "known",
    ) -> pd.DataFrame:
        """A column for each class and a row for each input row, NaN where a value is missing.

        `data=None` means the training data. A posterior averages probabilities over its draws.
        A `temperature` above 1 flattens them. Pass `offset` or `sets` if the model's was an array.

        With group-level effects, `groups="known"` uses each row's own group, and refuses an unseen
        one. "any" averages over the population of groups where one is unseen or missing, and
        "average" does so for every row.
        """
        frame = self._predicting(groups, predictions.probability_frame, temperature)
        return self._for_rows(frame, data, offset=offset, sets=sets)

    def predict(
        self,
        data: Any = None,
        threshold: float | None = None,
        *,
        offset: Any = None,
        sets: Any = None,
        groups: str = "known",
    ) -> pd.Series:
        """The most probable label, or the event wherever its probability reaches `threshold`."""
        labels = self._predicting(groups, predictions.label_series, threshold)
        return self._for_rows(labels, data, offset=offset, sets=sets)

    def predict_interval(
        self,
        data: Any = None,
        level: float = 0.95,
        *,
        offset: Any = None,
        sets: Any = None,
        groups: str = "known",
    ) -> pd.DataFrame:
        """Columns: row, outcome, probability, lower, upper. The limits lie inside [0, 1]."""
        frame = self._predicting(groups, predictions.interval_frame, level)
        return self._for_rows(frame, data, offset=offset, sets=sets)

    def effects(
        self,
        variables: str | Sequence[str] | None = None,
        scale: str = "difference",
        by: str | None = None,
        level: float = 0.95,
        per: Mapping[str, float] | None = None,
    ) -> pd.DataFrame:
        """Each variable's effect on the probability, averaged over the training rows.

        Columns: variable, contrast, outcome, estimate, std_error, lower, upper. A factor or a
        two-valued column gives each level against its baseline, and a number gives its average
        slope through the whole formula. `scale="ratio"` gives ratios of average risks (x + 1
        against x for a number), with no std_error, and "odds_ratio" ratios of their odds. `by`
        names a column of groups. `per={"age": 10}` counts a number in units of ten.
        """
        return self._table(
            lambda own, rows: effects(own, rows("effects()"), variables, scale, by, level, per)
        )

    def evaluate(
        self,
        data: Any = None,
        y: Any = None,
        *,
        weights: Any = None,
        offset: Any = None,
        trials: Any = None,
        sets: Any = None,
        groups: str = "known",
        threshold: float | None = None,
    ) -> Scores:
        """Confusion matrix, accuracy, precision, recall, F1, log loss, Brier score and AUC.

        `data=None` means the training rows. A model made from arrays takes the outcomes as `y`.
        With a `threshold`, the event is predicted wherever its probability reaches that.
        """
        given = {"y": y, "weights": weights, "offset": offset, "trials": trials, "sets": sets}
        return score(self, data, threshold, groups, **given)

    def plot_probabilities(
        self,
        variable: str,
        by: str | None = None,
        level: float = 0.95,
        *,
        observed: bool | None = None,
        ax: Any = None,
    ) -> "Figure":
        """The probability over a variable's range or levels, with its interval.

        Other numbers are held at their means and other factors at their commonest levels, as the
        plot says. `by` draws each level of a second variable, or a number at three values.
        `observed` adds the observed shares, in bins. By default it does if nothing is held.
        """
        from probreg.report.plots.curves import probability_plot

        along = partial(probability_curves, variable, by, level)
        curves = self._curves("plot_probabilities()", variable, along, self._with_intervals)
        check_choice("observed", observed, (None, True, False))
        return probability_plot(curves, self._observed_shares(curves, observed), ax)

    def save(self, path: str | os.PathLike[str], group_effects: bool = False) -> None:
        """Write one file, with no pickle and no training rows, that `probreg.load` reads.

        Groups are often people, so their labels and effects are left out, and the file predicts
        only with `groups="average"`. `group_effects=True` saves them too.
        """
        from probreg.storage import archive

        archive.write(self._record_to_save(group_effects), path)

    def __repr__(self) -> str:
        schema = self._schema
        return (
            f"<probreg {self.method} fit of {schema.formula or 'arrays'}: "
            f"{schema.nobs:,} observations. print() shows its summary>"
        )

    def _work_out_findings(self) -> None:
        """While the rows are at hand, all that a saved fit may be asked to print."""
        self._fit_summary(0.95)
        self._fingerprints()
        self._dispersion()

    def _predicting(self, groups: str, compute: Callable[..., Any], *settings: Any) -> Any:
        """`compute(estimates, *settings, rows)`, as a function of the rows that holds no others."""
        check_choice("groups", groups, ("known", "any", "average"))
        estimates = self._estimates
        if estimates.groups is not None and groups != "average":
            estimates = self._with_group_effects()
        elif compute is predictions.interval_frame:
            estimates = self._with_intervals()
        return lambda rows: compute(
            estimates, *settings, estimates.schema.with_groups(rows, groups)
        )

    def _predictor(self, groups: str) -> Any:
        return self._predicting(groups, predicted)

    def _observed_shares(self, curves: Any, observed: bool | None) -> list[Any]:
        if observed is None:
            observed = not curves.held and curves.mean_offset is None
        return observed_shares(self._estimates, self._design(), curves) if observed else []

    @property
    def _can_test_terms(self) -> bool:
        """Wald tests, which go with sandwich errors, are the only ones that need no rows."""
        return hasattr(self, "test_terms") and bool(self._training or self._record.sandwich)

    def _record_to_save(self, group_effects: bool = False) -> Any:
        from probreg.storage.schema_json import schema_to_json

        # A formula that cannot be saved is refused before any pass over the rows.
        schema_to_json(self._schema.without_group_labels())
        estimates = self._shared(group_effects)
        if self._training is not None:
            self._work_out_findings()
        return replace(self._record, estimates=estimates)

    def _fit_summary(self, level: float, classes: Sequence[Any] | None = None) -> FitSummary:
        """`classes` puts the outcomes in another order, with any reference first."""
        schema, shown = self._schema, None
        if classes is None or schema.ordinal or list(classes) == self.classes:
            columns = self._printed_columns(level, None)
        else:
            outcomes, rebase = tables.rebased(schema, classes[0])
            columns = self._printed_columns(level, rebase)
            shown = classes[1:]
            order = [(outcomes or schema.classes[1:]).index(label) for label in shown]
            entries = np.arange(schema.size).reshape(schema.shape)[order].ravel()
            columns = {name: values[entries] for name, values in columns.items()}
            schema = self._schema_against(classes)
        slopes = schema.terms[schema.encoder.intercept :]
        description = self._describe()
        notes = (*description.notes, *self._prior_alone(), *self._overdispersed())
        groups, on_groups = self._group_summary(level, description.interval)
        spreads = dict(zip(slopes, self._parameters.basis.scale.tolist(), strict=True))
        return FitSummary(
            self.method,
            schema,
            replace(description, notes=(*notes, *on_groups)),
            tables.long_table(self._parameters, columns, shown),
            level,
            spreads,
            tables.cutpoint_table(self._parameters, columns) if schema.ordinal else None,
            groups,
        )

    def _overdispersed(self) -> list[Note]:
        """Sandwich errors allow for it already."""
        found = None if self._record.sandwich else self._dispersion()
        return [found.problem] if found and found.problem else []

    def _schema_against(self, classes: Sequence[Any]) -> Schema:
        """With the classes in another order, unless they have one of their own."""
        schema = self._schema
        weights = tuple(schema.class_weights[self.classes.index(label)] for label in classes)
        reordered = replace(schema, classes=tuple(classes), class_weights=weights)
        return schema if schema.ordinal else reordered

    def _document(self, level: float, most_rows: int | None = None) -> Document:
        return summary_document(self._fit_summary(level), most_rows)

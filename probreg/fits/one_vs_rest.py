"""A separate logistic regression of each class against all the others."""

import copy
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from probreg.array_types import Array
from probreg.data.column import Column
from probreg.data.levels import class_position
from probreg.data.sample import Sample
from probreg.data.schema import Observations, Schema
from probreg.errors import DataError, SeparationWarning, listing, names_its_keywords, warn
from probreg.fits.base import Fit
from probreg.fits.has_schema import HasSchema
from probreg.fits.mle import MLEFit, fit_mle
from probreg.fits.scores import Scores, score_fit
from probreg.fits.training import Training
from probreg.report.tables.printed import Summary
from probreg.report.tables.summary import MOST_ROWS_PRINTED, summary_document
from probreg.results.checks import evaluation
from probreg.results.checks.evaluation import Predicted
from probreg.results.description import Description, FitSummary
from probreg.results.quantities.predictions import most_likely
from probreg.results.tables import label_index

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _TheRest:
    """The reference in printed results. No label of the user's can equal it."""

    def __str__(self) -> str:
        return "the rest"


@names_its_keywords
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AgainstTheRest(MLEFit):
    """One class's fit. `_whole` is the model with all the classes."""

    _whole: Schema

    def evaluate(
        self, data: Any = None, y: Any = None, *, weights: Any = None, offset: Any = None
    ) -> Scores:
        """The scores of this class against the rest. New rows keep their original labels."""
        binary, classes = self._schema, self._whole.classes
        whole = replace(self._whole, classes=tuple(dict.fromkeys(classes + binary.classes)))

        own = self._estimates

        def predict(sample: Sample) -> Predicted:
            rows = _relabel(whole, binary, classes.index(binary.classes[1]), sample)
            return evaluation.predicted(own, rows)

        estimates = replace(own, schema=replace(binary, outcome=whole.outcome))
        reader = Fit(estimates, self.loglik, self._training)
        return score_fit(reader, data, y, weights, offset, None if data is None else predict)

    def _relabelled(self, whole: Training) -> Training:
        """This fit's training rows, from those of the model with all the classes."""
        return _against_the_rest(whole, self._whole.classes.index(self._schema.classes[1]), self)


@names_its_keywords
@dataclass(frozen=True, eq=False, repr=False)
class OneVsRest(HasSchema):
    """K maximum-likelihood fits, as `fit[label]`. `loglik` is of the normalised probabilities."""

    _schema: Schema
    _fits: tuple[MLEFit, ...]
    loglik: float
    _training: Training | None

    method = "one_vs_rest"

    def __getitem__(self, label: Any) -> MLEFit:
        position = class_position(label, self._schema.classes)
        fit = self._fits[position]
        training = fit._training
        if training is None and self._training is not None:
            training = _against_the_rest(self._training, position, fit)
        single = AgainstTheRest(
            fit._estimates, fit.loglik, training, fit._sandwich, fit._refits, _whole=self._schema
        )
        # A loaded fit holds its fingerprints as cached properties.
        vars(single).update(vars(fit) | vars(single))
        return single

    def __iter__(self) -> Iterator[Any]:
        return iter(self._schema.classes)

    def __len__(self) -> int:
        return len(self._fits)

    def coefficients(self, level: float = 0.95, interval: str | None = None) -> pd.DataFrame:
        """Effects on the log-odds of each class against all the others."""
        return _stacked([self[label].coefficients(level, interval) for label in self])

    def odds_ratios(
        self, level: float = 0.95, interval: str | None = None, per: Any = None
    ) -> pd.DataFrame:
        """Columns: outcome, term, odds_ratio, lower, upper, each class against all the others."""
        return _stacked([self[label].odds_ratios(level, interval, per) for label in self])

    def predict_proba(self, data: Any = None, normalize: bool = True) -> pd.DataFrame:
        """Each fit's probability of its own class. With normalize=False they do not sum to 1."""
        return self._reader._for_rows(functools.partial(self._frame, normalize), data, None)

    def predict(self, data: Any = None, threshold: float | None = None) -> pd.Series:
        """The class whose own fit gives it the highest probability."""
        return self._reader._for_rows(functools.partial(self._labels, threshold), data, None)

    def evaluate(self, data: Any = None, y: Any = None, *, weights: Any = None) -> Scores:
        """The scores of the normalised probabilities. `data=None` means the training rows."""
        return score_fit(self._reader, data, y, weights, None, self._without_rows()._predicted)

    def summary(self, level: float = 0.95) -> Summary:
        """Text for 80 columns, which a notebook shows as HTML."""
        document = summary_document(self._view(level), MOST_ROWS_PRINTED)
        outcome = f"{self._schema.outcome_name}: {listing(self, show=str)}, each against the rest"
        about = (dict(document.about) | {"Outcome": outcome}).items()
        title = "Logistic regressions: one against the rest"
        return Summary.of(document._replace(title=title, about=list(about)))

    def plot(self, level: float = 0.95, *, terms: Any = None, ax: Any = None) -> "Figure":
        """A forest plot of the odds ratios, with a panel for each class."""
        from probreg.report.plots.forest import forest

        return forest({self.method: self._view(level)}, terms, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, with no pickle, that `probreg.load` reads."""
        from probreg.storage.archive import save

        self._view(0.95)
        save(self, path)

    def __str__(self) -> str:
        return str(self.summary())

    def __repr__(self) -> str:
        return f"<probreg one-vs-rest fits of {len(self)} classes. print() shows their summary>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _view(self, level: float) -> FitSummary:
        views = [self[label]._view(level) for label in self]
        schema = replace(
            self._schema,
            classes=(_TheRest(), *self._schema.classes),
            class_weights=(0, *self._schema.class_weights),
        )
        notes = dict.fromkeys(note for view in views for note in view.description.notes)
        description = Description(
            title="One against the rest",
            interval="Wald",
            how=f"Each class has its own logistic regression. {views[0].description.how}",
            facts=(("Log-likelihood of the normalised probabilities", f"{self.loglik:z,.2f}"),),
            notes=tuple(notes),
        )
        coefficients = _stacked([view.coefficients for view in views])
        ratios = _stacked([view.odds_ratios for view in views])
        return FitSummary(
            self.method, schema, description, coefficients, ratios, level, views[0].spreads
        )

    @property
    def _reader(self) -> Fit:
        """Reads rows and labels as any fit of this model does. Its estimates are not used."""
        estimates = replace(self._fits[0]._estimates, schema=self._schema)
        return Fit(estimates, self.loglik, self._training)

    def _log_probabilities(self, sample: Sample, normalize: bool) -> Array:
        """(K, rows). As logarithms, even probabilities that underflow can be normalised."""
        log_p, rows = np.full((len(self), len(sample)), np.nan), sample.where(sample.complete)
        for position, fit in enumerate(self._fits if len(rows) else ()):
            events = _with_outcome(rows, fit._schema, np.ones(len(rows), dtype=int))
            log_p[position, sample.complete] = evaluation.predicted(fit._estimates, events).log_p
        if not normalize:
            return log_p
        if (unclaimed := np.isneginf(log_p).all(axis=0)).any():
            warn(
                f"Under separation, every fit gives {unclaimed.sum():,} of these rows a "
                "probability of 0, so their normalised ones are NaN. map() gives an answer.",
                SeparationWarning,
            )
        with np.errstate(invalid="ignore"):
            return special.log_softmax(log_p, axis=0)

    def _frame(self, normalize: bool, sample: Sample) -> pd.DataFrame:
        p = np.exp(self._log_probabilities(sample, normalize))
        return pd.DataFrame(p.T, sample.index, label_index(self._schema.classes))

    def _labels(self, threshold: float | None, sample: Sample) -> pd.Series:
        p = np.exp(self._log_probabilities(sample, normalize=True))
        return most_likely(self._schema, p, threshold, sample.index)

    def _predicted(self, sample: Sample) -> Predicted:
        log_p, labels = self._log_probabilities(sample, normalize=True), self._schema.labels(sample)
        own = log_p[labels, np.arange(len(labels))]
        return Predicted(np.exp(log_p), labels, sample.row_weights, own)

    def _loglik_of(self, sample: Sample) -> float:
        rows = self._predicted(sample)
        return float(rows.weights @ rows.log_p)

    def _without_rows(self) -> "OneVsRest":
        """What is sent to Dask's workers."""
        fits = tuple(replace(fit, _training=None) for fit in self._fits)
        return replace(self, _fits=fits, _training=None)


def fit_one_vs_rest(training: Training) -> OneVsRest:
    schema = training.schema
    if schema.offset is not None:
        raise DataError(
            "An offset belongs to the log-odds of one class against the other, and with two "
            "classes one-vs-rest is that same model. Use mle()."
        )
    fits = tuple(fit_mle(_against_the_rest(training, k)) for k in range(len(schema.classes)))
    unscored = OneVsRest(schema, fits, np.nan, training)
    loglik = sum(training.design().fitted.collect(unscored._without_rows()._loglik_of))
    return replace(unscored, loglik=loglik)


def _against_the_rest(training: Training, position: int, fit: MLEFit | None = None) -> Training:
    """The same rows with two classes. The design matrix is shared, not built again."""
    schema, design = training.schema, copy.copy(training.design())
    label, weight = schema.classes[position], schema.class_weights[position]
    design.schema = binary = replace(
        schema,
        outcome=None,
        classes=(f"not {label}", label),
        class_weights=(sum(schema.class_weights) - weight, weight),
    )
    design.fitted = design.fitted.map(functools.partial(_relabel, schema, binary, position))
    design.observations = design.observations.map(functools.partial(_recode, position))
    vars(design).pop("rows_fingerprint", None)
    return Training(design, training.device or "cpu", fit._estimates.basis if fit else None)


def _relabel(schema: Schema, binary: Schema, position: int, sample: Sample) -> Sample:
    return _with_outcome(sample, binary, (schema.labels(sample) == position).astype(int))


def _with_outcome(sample: Sample, binary: Schema, codes: Array) -> Sample:
    return replace(sample, outcome=Column(binary.outcome_name, "declared", codes, binary.classes))


def _recode(position: int, rows: Observations) -> Observations:
    return rows._replace(labels=(rows.labels == position).astype(rows.labels.dtype))


def _stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True).infer_objects()

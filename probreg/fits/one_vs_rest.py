"""A separate logistic regression of each class against all the others."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from probreg.array_types import Array
from probreg.data.frames.levels import class_position
from probreg.data.input_rows import InputRows
from probreg.data.schema import Schema
from probreg.errors import DataError, SeparationWarning, listing, names_its_keywords, warn
from probreg.fits.data_access import HasData
from probreg.fits.mixins.cross_validation import CrossValidates
from probreg.fits.mixins.printing import Summarised
from probreg.fits.mle import MLEFit, fit_mle
from probreg.fits.scores import Scores, score
from probreg.fits.training import Training
from probreg.report.tables.document import Document
from probreg.report.tables.summary import summary_document
from probreg.results.checks.evaluation import Predicted, predicted
from probreg.results.description import Description, FitSummary
from probreg.results.estimates import Estimates
from probreg.results.quantities.predictions import most_likely
from probreg.results.record import OneVsRestRecord
from probreg.results.tables import label_index
from probreg.storage import archive


class _TheRest:
    """The reference in printed results. No label of the user's can equal it."""

    def __str__(self) -> str:
        return "the rest"


@names_its_keywords
@dataclass(frozen=True, eq=False, repr=False)
class OneVsRest(HasData, Summarised, CrossValidates):
    """K maximum-likelihood fits, as `fit[label]`."""

    _record: OneVsRestRecord
    _training: Training | None

    method = "one_vs_rest"

    @property
    def loglik(self) -> float:
        """The log-likelihood of the normalised probabilities."""
        return self._record.loglik

    def __getitem__(self, label: Any) -> MLEFit:
        return self._fits[class_position(label, self._schema.classes)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._schema.classes)

    def __len__(self) -> int:
        return len(self._record.fits)

    def coefficients(self, level: float = 0.95, interval: str | None = None) -> pd.DataFrame:
        """Effects on the log-odds of each class against all the others."""
        return _stacked([fit.coefficients(level, interval) for fit in self._fits])

    def odds_ratios(
        self, level: float = 0.95, interval: str | None = None, per: Any = None
    ) -> pd.DataFrame:
        """Columns: outcome, term, odds_ratio, lower, upper, each class against all the others."""
        return _stacked([fit.odds_ratios(level, interval, per) for fit in self._fits])

    def predict_proba(self, data: Any = None, normalize: bool = True) -> pd.DataFrame:
        """Each fit's probability of its own class. With normalize=False they do not sum to 1."""
        return self._for_rows(functools.partial(self._probabilities.frame, normalize), data)

    def predict(self, data: Any = None, threshold: float | None = None) -> pd.Series:
        """The class whose own fit gives it the highest probability."""
        return self._for_rows(functools.partial(self._probabilities.labels, threshold), data)

    def evaluate(self, data: Any = None, y: Any = None, *, weights: Any = None) -> Scores:
        """The scores of the normalised probabilities. `data=None` means the training rows."""
        return score(self, data, y=y, weights=weights)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, with no pickle, that `probreg.load` reads."""
        fits = tuple(fit._record_to_save() for fit in self._fits)
        archive.write(self._record._replace(fits=fits), path)

    def __repr__(self) -> str:
        return f"<probreg one-vs-rest fits of {len(self)} classes. print() shows their summary>"

    def _fit_again(self, training: Training) -> "OneVsRest":
        return fit_one_vs_rest(training)

    def _predictor(self, groups: str) -> Any:
        return self._probabilities.predicted

    def _document(self, level: float, most_rows: int | None = None) -> Document:
        document = summary_document(self._fit_summaries(level)[self.method], most_rows)
        outcome = f"{self._schema.outcome_name}: {listing(self, show=str)}, each against the rest"
        about = list((dict(document.about) | {"Outcome": outcome}).items())
        return document._replace(title="Logistic regressions: one against the rest", about=about)

    def _fit_summaries(self, level: float) -> dict[str, FitSummary]:
        summaries = [fit._fit_summary(level) for fit in self._fits]
        schema = replace(
            self._schema,
            classes=(_TheRest(), *self._schema.classes),
            class_weights=(0, *self._schema.class_weights),
        )
        notes = dict.fromkeys(note for summary in summaries for note in summary.description.notes)
        description = Description(
            title="One against the rest",
            interval="Wald",
            how=f"Each class has its own logistic regression. {summaries[0].description.how}",
            facts=(("Log-likelihood of the normalised probabilities", f"{self.loglik:z,.2f}"),),
            notes=tuple(notes),
        )
        table, spreads = _stacked([each.coefficients for each in summaries]), summaries[0].spreads
        return {self.method: FitSummary(self.method, schema, description, table, level, spreads)}

    @property
    def _schema(self) -> Schema:
        return self._record.schema

    @functools.cached_property
    def _fits(self) -> list[MLEFit]:
        whole = self._training
        return [
            MLEFit(fit, whole and whole.against_the_rest(k, fit.estimates.parameters.basis))
            for k, fit in enumerate(self._record.fits)
        ]

    @property
    def _probabilities(self) -> "_Probabilities":
        return _Probabilities(self._schema, [fit._estimates for fit in self._fits])


class _Probabilities(NamedTuple):
    """Of each class under its own fit. It holds no rows, so it can go to Dask's workers."""

    schema: Schema
    fits: list[Estimates]

    def logs(self, inputs: InputRows, normalize: bool) -> Array:
        """(K, rows). As logarithms, even probabilities that underflow can be normalised."""
        log_p = np.full((len(self.fits), len(inputs)), np.nan)
        rows = inputs.where(inputs.complete)
        for of_class, fit in zip(log_p, self.fits if len(rows) else (), strict=False):
            of_class[inputs.complete] = predicted(fit, rows, np.ones(len(rows), dtype=int)).log_p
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

    def frame(self, normalize: bool, rows: InputRows) -> pd.DataFrame:
        p = np.exp(self.logs(rows, normalize))
        return pd.DataFrame(p.T, rows.index, label_index(self.schema.classes))

    def labels(self, threshold: float | None, rows: InputRows) -> pd.Series:
        return most_likely(self.schema, np.exp(self.logs(rows, True)), threshold, rows.index)

    def predicted(self, rows: InputRows) -> Predicted:
        log_p, labels = self.logs(rows, normalize=True), self.schema.labels(rows)
        own = log_p[labels, np.arange(len(labels))]
        return Predicted(np.exp(log_p), labels, rows.row_weights, own)

    def loglik(self, rows: InputRows) -> float:
        return float(rows.row_weights @ self.predicted(rows).log_p)


def fit_one_vs_rest(training: Training) -> OneVsRest:
    schema = training.schema
    if schema.ordinal or schema.sets:
        raise DataError(
            f"one_vs_rest() is for classes with no order and no sets. Leave out "
            f"{'ordinal=' if schema.ordinal else 'sets='}, or use mle()."
        )
    if schema.offset is not None:
        raise DataError(
            "An offset belongs to the log-odds of one class against the other, and with two "
            "classes one-vs-rest is that same model. Use mle()."
        )
    fits = tuple(fit_mle(training.against_the_rest(k))._record for k in range(len(schema.classes)))
    probabilities = _Probabilities(schema, [fit.estimates for fit in fits])
    loglik = sum(training.design().fitted.collect(probabilities.loglik))
    return OneVsRest(OneVsRestRecord(schema, fits, loglik), training)


def _stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True).infer_objects()

"""Refits on samples of the training rows, their scores, and what went wrong on the way."""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.backends.rows import MemoryRows
from probreg.data.frames.column import Column, find_labels
from probreg.data.input_rows import InputRows
from probreg.data.relearning import learns_numbers, plan_of, relearned
from probreg.data.resampling import Resampler
from probreg.errors import (
    CollinearityWarning,
    ConvergenceError,
    DataError,
    ProbregWarning,
    SeparationWarning,
)
from probreg.fits.training import Training
from probreg.inference.mle import maximum_near
from probreg.likelihood.block import Block
from probreg.likelihood.likelihood import Likelihood
from probreg.results.checks.evaluation import Predicted, Totals
from probreg.results.checks.set_scores import score_sets

# For counts of units: the totals of their rows, or None if no row has a prediction, and the
# positions of the rows that have none.
Scorer = Callable[[Array], tuple[Totals | None, Array]]

_LOST_CLASS = "a class had no rows to fit, and so got a probability of 0"
_WARNINGS: dict[type, str] = {
    SeparationWarning: "there was separation, which gives some rows a probability of 0 or 1; "
    "firth() and map() do not",
    CollinearityWarning: "some terms were aliased",
}


class ResampledFits:
    """`problems` counts the refits that met each problem, in words that follow "In 3 folds,"."""

    def __init__(self, fit: Any, sampler: Resampler, groups: str, threshold: float | None) -> None:
        self._fit, self._sampler, self._groups, self._threshold = fit, sampler, groups, threshold
        self._plan = plan_of(fit._schema, sampler.rows)
        self._labels = fit._schema.labels(sampler.rows)
        self._block = self._shared_block()
        self._first_of_kind: dict[type, str] = {}
        self.problems: Counter[str] = Counter()

    def scorer(self, counts: Array) -> Scorer | None:
        """Of the fit to these counts of units, or None if there is no such fit."""
        if self._block is not None and (quick := self._quickly(self._block, counts)):
            return quick
        fit = self._fit
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                design = relearned(fit._schema, self._plan, self._sampler.to_fit(counts))
                refit = fit._fit_to_predict(Training(design, fit._training.device))
            except (DataError, ConvergenceError) as error:
                self._failed("the fit failed, so nothing was scored", error)
                return None
        met = {each.category: each.message for each in caught}
        for kind, message in met.items():
            words = f"the fit gave a warning, such as: {str(message).rstrip('.')}"
            self.problems[_WARNINGS.get(kind) or self._first_of_kind.setdefault(kind, words)] += 1
        if len(refit.classes) < len(fit.classes):
            self.problems[_LOST_CLASS] += 1
        return lambda scored: self._totals(refit, scored)

    def _failed(self, what: str, error: Exception) -> None:
        words = f"{what}. The first error was: {str(error).rstrip('.')}"
        self.problems[self._first_of_kind.setdefault(type(error), words)] += 1

    def _totals(self, refit: Any, counts: Array) -> tuple[Totals | None, Array]:
        kept, weights = self._sampler.weighted(counts)
        rows = self._sampler.take(kept, weights)
        with warnings.catch_warnings():
            # The rows that have no prediction are counted, and reported once.
            warnings.simplefilter("ignore", ProbregWarning)
            try:
                known = refit._schema.encoder.has_trained_levels(rows.predictors, len(rows))
                known = _whole_sets(rows, known)
                if known.any():
                    predictions = self._predicted(refit, rows.where(known), kept[known])
                    known[known] = ~np.isnan(predictions.log_p)
            except DataError as error:
                self._failed("the rows to score could not be predicted", error)
                return None, kept
            if not known.any():
                return None, kept
            if rows.sets is not None:
                known = _whole_sets(rows, known)
                return score_sets(refit._estimates, rows.where(known)), kept[~known]
        return Totals.of(predictions.determined(), self._threshold), kept[~known]

    def _predicted(self, refit: Any, rows: InputRows, positions: Array) -> Predicted:
        """Over all the classes, of which the refit may have seen only some."""
        classes, labels = self._fit.classes, self._labels[positions]
        own = np.array(find_labels(classes, refit.classes))
        stand_in = Column("y", "declared", np.maximum(own[labels], 0), tuple(refit.classes))
        seen = refit._predictor(self._groups)(replace(rows, outcome=stand_in))
        p = np.where(own[:, None] >= 0, seen.p[np.maximum(own, 0)], 0)
        log_p = seen.log_p + np.where(own[labels] >= 0, 0, -np.inf)
        return Predicted(p, labels, seen.weights, log_p)

    def _shared_block(self) -> Block | None:
        """The encoded rows, if every refit's predictions depend on them only through counts."""
        fit, schema = self._fit, self._fit._schema
        if fit.method != "mle" or schema.groups or schema.sets or schema.each_cut:
            return None
        if learns_numbers(self._plan) or fit._estimates.separation or fit._training.device:
            return None
        return Block.of(fit._parameters, schema.observations(self._sampler.rows))

    def _quickly(self, block: Block, counts: Array) -> Scorer | None:
        """None where the sample has lost a level or a class, or is separated."""
        kept, weights = self._sampler.weighted(counts)
        rows = MemoryRows([block.take(kept)._replace(weights=weights)])
        likelihood = Likelihood(self._fit._parameters, rows, len(kept))
        if (theta := maximum_near(likelihood, self._fit._estimates.uncertainty.theta)) is None:
            return None
        logits = block.logits(theta)
        p, log_p = block.family.probabilities(logits), block.family(logits, block.y).log_prob()

        def totals(scored: Array) -> tuple[Totals, Array]:
            own, counted = (kept, weights) if scored is counts else self._sampler.weighted(scored)
            rows = Predicted(p.take(own, axis=1), self._labels.take(own), counted, log_p.take(own))
            return Totals.of(rows, self._threshold), own[:0]

        return totals


def _whole_sets(rows: InputRows, known: Array) -> Array:
    if rows.sets is None:
        return known
    return ~np.isin(rows.sets.values, rows.sets.values[~known])

"""Pools whatever a question asks its estimates to summarise.

The question is put to each data set's estimates, which note every quantity that it summarises.
It is then put to the first once more, and each summary that it asks for is the pooled one. So each
data set keeps its own columns, knots and rows, and no question needs to know of pooling.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.errors import DataError, ProbregWarning
from probreg.results.estimates import Estimates
from probreg.results.pooling.rules import rubin
from probreg.results.uncertainty import (
    LINEAR,
    Draws,
    Linearised,
    Quantity,
    Scale,
    Summary,
    summarise_draws,
)

_LIMITS = ("estimate", "lower", "upper")
DIFFERENT_ROWS = (
    "The data sets answer this question with different rows, so there is nothing to pool. A "
    "column that it uses has values in some of them that it lacks in others: make it a factor "
    "with the same levels in each."
)


class _Noted(NamedTuple):
    """A quantity in one data set: its draws, or its value and error on its own scale."""

    value: Array
    error: Array | None = None
    scale: Scale = LINEAR


@dataclass
class _OnItsScale:
    """A quantity that stays on its unbounded scale, and remembers the way back."""

    quantity: Quantity
    scale: Scale = LINEAR

    def linearised(self, theta: Array) -> Linearised:
        linearised = self.quantity.linearised(theta)
        self.scale = linearised.scale
        return linearised._replace(scale=LINEAR)


@dataclass(frozen=True, eq=False)
class Imputations:
    """Each data set's estimates, and the degrees of freedom that complete data would have."""

    each: Sequence[Estimates]
    complete_df: float

    @property
    def are_draws(self) -> bool:
        return isinstance(self.each[0].uncertainty, Draws)

    def ask[Answer](
        self, question: Callable[[Estimates, int], Answer]
    ) -> tuple[Answer, list[Answer]]:
        """The pooled answer to `question(estimates, data set)`, and each data set's own."""
        noted: list[list[_Noted]] = []

        def note(uncertainty: Any, quantity: Quantity, level: float, details: bool) -> Summary:
            if self.are_draws:
                noted[-1].append(_Noted(quantity.values(uncertainty.vectors)))
                return summarise_draws(noted[-1][-1].value, level, details)
            unbounded = _OnItsScale(quantity)
            own = uncertainty.summarise(unbounded, level)
            noted[-1].append(_Noted(own["estimate"], own["std_error"], unbounded.scale))
            with np.errstate(invalid="ignore", over="ignore"):
                limits = {name: unbounded.scale.inverse(own[name]) for name in _LIMITS}
                error = own["std_error"] * unbounded.scale.inverse_slope(own["estimate"])
            return own | limits | {"std_error": error} if details else limits

        answers = []
        for position, estimates in enumerate(self.each):
            noted.append([])
            answers.append(question(replace(estimates, pooling=note), position))
        if len({tuple(part.value.shape for part in own) for own in noted}) > 1:
            raise DataError(DIFFERENT_ROWS)
        in_turn = zip(*noted, strict=True)

        def pool(_: Any, __: Quantity, level: float, details: bool) -> Summary:
            values, errors, scales = zip(*next(in_turn), strict=True)
            if self.are_draws:
                return summarise_draws(np.concatenate(values, axis=-1), level, details)
            summary = rubin(np.array(values), np.array(errors), scales[0], self.complete_df, level)
            return summary if details else {name: summary[name] for name in _LIMITS}

        with warnings.catch_warnings(action="ignore", category=ProbregWarning):
            return question(replace(self.each[0], pooling=pool), 0), answers

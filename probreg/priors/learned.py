"""The slopes' common sd where it is unknown: its prior, and what a fit found of it."""

from typing import NamedTuple

import numpy as np

from probreg.array_types import Array, Matrix
from probreg.data.schema import Schema
from probreg.errors import DataError
from probreg.predictors.parameters import predictor_of
from probreg.priors.contrasts import has_implicit_intercept
from probreg.priors.spec import DEFAULT_SD

NAME = 'ScaledNormal(sd="learn")'


class LearnedSd(NamedTuple):
    """A Gaussian prior's root has these `rows` divided by `sd`. They span `rank` directions.

    A MAP leaves `sd` at its mode, with the standard error of its log. A posterior adds `draws`,
    (chains, draws), which go with those of the coefficients.
    """

    rows: Array
    rank: int
    sd: float = 1.0
    log_error: float | None = None
    draws: Array | None = None

    @classmethod
    def of(cls, root: Matrix, chosen: Array, schema: Schema) -> "LearnedSd":
        """For a root at an sd of 1. `chosen` has the coefficients' shape."""
        _refuse_what_cannot_work(chosen, schema)
        flat = predictor_of(schema).vector(1.0 * chosen)
        rows, rank = abs(root) @ (1 - flat) == 0, int(flat.sum())
        if has_implicit_intercept(schema.encoder):
            # The last rows are the mean logits, which keep the intercept's prior.
            rows[-len(chosen) :], rank = False, rank - len(chosen)
        return cls(rows, rank)

    def factors(self, sd: Array | float) -> Array:
        """What the root's rows are multiplied by at other sds: (..., rows)."""
        return np.where(self.rows, self.sd / np.asarray(sd)[..., None], 1.0)

    def log_density(self, sd: Array) -> Array:
        """The part of the joint prior that has no coefficients, as a density in log sd."""
        return half_normal(sd) + (1 - self.rank) * np.log(sd)


def half_normal(sd: Array) -> Array:
    """The log density of the sd's own prior, up to a constant."""
    return -0.5 * (sd / DEFAULT_SD) ** 2


def _refuse_what_cannot_work(chosen: Array, schema: Schema) -> None:
    if schema.groups or schema.each_cut:
        what = "group-level effects" if schema.groups else "each_cut()"
        raise DataError(f"{NAME} does not take {what}. Give sd a number, as in ScaledNormal(1).")
    if schema.encoder.intercept and chosen[:, 0].any():
        raise DataError(f"{NAME} is for slopes. Give the intercept's prior a number as its sd.")
    if has_implicit_intercept(schema.encoder) and not chosen.all():
        raise DataError(
            f"Where a factor's levels stand in for the intercept, {NAME} has to cover every "
            "term. Put the intercept back in the formula."
        )

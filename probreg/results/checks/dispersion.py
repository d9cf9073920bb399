"""Whether counts of events vary more than binomial ones would.

Pearson's χ² is what is shown. The verdict comes from Farrington's form of it (1996, JRSS B 58:349),
which a lone event in a row that expects almost none does not inflate.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import special

from probreg.array_types import Array
from probreg.backends.rows import add_up
from probreg.data.design import Design
from probreg.data.input_rows import InputRows
from probreg.data.units import Units
from probreg.errors import ConvergenceError, DataError
from probreg.inference.mle import maximum_likelihood
from probreg.likelihood.likelihood import Likelihood
from probreg.results.checks.binned import are_small
from probreg.results.description import Note
from probreg.results.estimates import Estimates
from probreg.results.quantities.predictions import probabilities
from probreg.results.uncertainty import DeltaMethod

# At this ratio of variances, standard errors are a tenth too small.
_LEAST_RATIO, _LARGEST_P_VALUE = 1.2, 0.001
_LEAST_SHARE_WITH_SEVERAL_TRIALS = 0.1


class Dispersion(NamedTuple):
    """By row as given. `farrington` is χ² on about `farrington_df`, or that is 0: no verdict."""

    pearson: float
    df: float
    farrington: float
    farrington_df: float
    deviance: float
    small_counts: bool

    @property
    def obstacle(self) -> str | None:
        if self.df < 1:
            return "the model has a coefficient for every row"
        return None if self.farrington_df else "nearly every row has one trial"

    @property
    def is_clear(self) -> bool:
        return (
            self.obstacle is None
            and self.pearson > self.df
            and self.farrington > _LEAST_RATIO * self.farrington_df
            and special.chdtrc(self.farrington_df, self.farrington) < _LARGEST_P_VALUE
        )

    @property
    def figures(self) -> str:
        return f"Pearson's χ² is {self.pearson:,.1f} on {self.df:,.0f} df"

    @property
    def problem(self) -> Note | None:
        if not self.is_clear:
            return None
        return Note(
            f"The counts are overdispersed: they vary more than the model allows ({self.figures}). "
            f"That suggests intervals {(self.pearson / self.df) ** 0.5:,.1f} times as wide.",
            "Look for a missing term, or use mle(robust=True), or mle(cluster=...) if rows come in "
            "groups.",
            topic="overdispersion",
        )


def dispersion(likelihood: Likelihood, design: Design) -> Dispersion | None:
    """At the maximum-likelihood fit, so that a prior's pull is not taken for variation.

    None if there is no such fit.
    """
    try:
        top = maximum_likelihood(likelihood)
    except (ConvergenceError, DataError):
        return None
    mle = Estimates(likelihood.parameters, DeltaMethod(top.theta, top.covariance), top.separation)
    sums = add_up(design.fitted.collect(functools.partial(_sums, mle)))
    rows, with_several, pearson, farrington, information, deviance, *small = sums.tolist()
    df = rows - top.rank
    can_tell = with_several > _LEAST_SHARE_WITH_SEVERAL_TRIALS * rows
    farrington_df = can_tell * information * df / rows
    return Dispersion(pearson, df, farrington, farrington_df, deviance, are_small(2 * rows, *small))


def _sums(mle: Estimates, inputs: InputRows) -> Array:
    units = Units.of(mle.schema, inputs)
    n, events = units.trials(), units.total(units.rows.labels)
    q, p = probabilities(mle, inputs.take(units.edges[:-1]))
    residual = events * q - (n - events) * p
    # A row that separation fits exactly has no variance and no residual.
    scaled = np.divide(residual, n * p * q, out=np.zeros(len(n)), where=p * q > 0)
    # A row's term has a mean of 1 - 1/n and twice that variance, so one trial says nothing.
    farrington = scaled * (residual - (q - p)) - (p * q > 0) / n
    expected = n * np.stack([p, q])
    deviance = 2 * special.kl_div([events, n - events], expected).sum(axis=0)
    small = [(expected < count).sum(axis=0) for count in (5, 1)]
    by_row = [n > 0, n > 1, scaled * residual, farrington, 1 - 1 / n, deviance, *small]
    return np.stack(by_row) @ units.copies

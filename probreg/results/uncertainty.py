"""From any quantity to an estimate and limits: by the delta method, or draw by draw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import linalg, special

from probreg.array_types import Array
from probreg.errors import DataError
from probreg.threads import spans

_NUMBERS_IN_A_BATCH = 200_000
# Past this many logits, draws use float32: its rounding is far below the Monte Carlo error.
_MOST_LOGITS_IN_DOUBLE_PRECISION = 100_000_000

# Arrays of the quantity's shape: estimate, lower and upper. With `details` there are also
# std_error, and either p_value or median and prob_positive.
type Summary = dict[str, Array]


class Scale(NamedTuple):
    """The way back from a scale on which a quantity is unbounded and nearly Normal."""

    inverse: Callable[[Array], Array]
    inverse_slope: Callable[[Array], Any]


LINEAR = Scale(lambda x: x, lambda x: 1)
LOG = Scale(np.exp, np.exp)
LOGIT = Scale(special.expit, lambda x: special.expit(x) * special.expit(-x))


class Linearised(NamedTuple):
    """A value on `scale`. `along` takes directions (count, parameters) to rates (count, ...)."""

    value: Array
    along: Callable[[Array], Array]
    scale: Scale = LINEAR


class JointTest(NamedTuple):
    """The statistic is a chi-square, or with `denominator_df` an F."""

    statistic: float
    p_value: float
    denominator_df: float | None


class Quantity(Protocol):
    """An array that depends on the parameters."""

    def values(self, theta: Array) -> Array:
        """(..., draws), for theta as (draws, parameters)."""

    def linearised(self, theta: Array) -> Linearised:
        """At one vector of parameters."""


def tails(level: Any) -> tuple[float, float]:
    """The quantiles at the ends of an equal-tail interval."""
    if not isinstance(level, (float, Real)) or not 0 < float(level) < 1:
        raise DataError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return (1 - float(level)) / 2, (1 + float(level)) / 2


def batches(theta: Array, numbers_for_each: int, dtype: Any) -> Iterator[tuple[slice, Array]]:
    """Runs of vectors whose logits fit in the cache together."""
    for span in spans(len(theta), _NUMBERS_IN_A_BATCH // numbers_for_each):
        yield span, theta[span].astype(dtype, copy=False)


@dataclass(frozen=True, eq=False)
class DeltaMethod:
    """A point, and its covariance if it has intervals. They use t if there are `df`."""

    theta: Array
    covariance: Array | None
    df: float | None = None

    @property
    def vectors(self) -> Array:
        """The vectors that a prediction averages over."""
        return self.theta[None]

    @property
    def has_intervals(self) -> bool:
        return self.covariance is not None

    @property
    def values_at_once(self) -> int:
        """How large a quantity can be summarised in the cache."""
        return 300_000 // len(self.theta)

    def precision(self, logits: int) -> type:
        return np.float64

    def summarise(self, quantity: Quantity, level: float, details: bool = True) -> Summary:
        upper = tails(level)[1]
        critical = special.ndtri(upper) if self.df is None else special.stdtrit(self.df, upper)
        value, along, scale = quantity.linearised(self.theta)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            if self.covariance is None:
                error = np.full(value.shape, np.nan)
            else:
                rates = along(self.deviations)
                error = np.sqrt(np.einsum("d...,d...->...", rates, rates))
            margin = critical * error
            estimate, lower, upper = scale.inverse(
                np.array([value, value - margin, value + margin])
            )
            summary = {"estimate": estimate}
            if details:
                summary["std_error"] = error * scale.inverse_slope(value)
            summary |= {"lower": lower, "upper": upper}
            if details:
                summary["p_value"] = 2 * self._tail(-np.abs(value / error))
        return summary

    def of(self, quantity: Quantity) -> "DeltaMethod":
        """That of a quantity which is itself a vector."""
        value, along, _ = quantity.linearised(self.theta)
        rates = along(self.deviations)
        return DeltaMethod(value, rates.T @ rates, self.df)

    def wald(self) -> JointTest:
        """Tests that the whole vector is zero. NaN if its covariance is singular."""
        assert self.covariance is not None
        count, errors = len(self.theta), np.sqrt(np.maximum(self.covariance.diagonal(), 1e-300))
        correlation, scores = self.covariance / np.outer(errors, errors), self.theta / errors
        variances = linalg.eigvalsh(correlation)
        if variances[0] <= 1e-12 * variances[-1] or count > (self.df or np.inf):
            return JointTest(np.nan, np.nan, self.df)
        distance = float(scores @ np.linalg.solve(correlation, scores))
        if self.df is None:
            return JointTest(distance, special.chdtrc(count, distance), None)
        return JointTest(distance / count, special.fdtrc(count, self.df, distance / count), self.df)

    def _tail(self, ratio: Array) -> Array:
        return special.ndtr(ratio) if self.df is None else special.stdtr(self.df, ratio)

    @cached_property
    def deviations(self) -> Array:
        """Rows whose outer products sum to the covariance, which may be singular."""
        assert self.covariance is not None
        sd = np.sqrt(np.maximum(self.covariance.diagonal(), 0))
        sd[sd == 0] = 1
        root, order, rank, _ = linalg.lapack.dpstrf(self.covariance / (sd[:, None] * sd), 1e-16)
        # The factor is upper triangular, with its columns in the order of the pivots. Each column
        # stays contiguous, as a product with sparse rows needs.
        pivots = order.argsort()
        return (root.T[pivots, :rank] * (pivots[:, None] >= np.arange(rank)) * sd[:, None]).T


@dataclass(frozen=True, eq=False)
class Draws:
    """`vectors` is (draws, parameters), one chain after another."""

    vectors: Array
    allows_float32: bool = True

    has_intervals = True

    @cached_property
    def theta(self) -> Array:
        return self.vectors.mean(axis=0)

    @property
    def covariance(self) -> Array:
        return np.atleast_2d(np.cov(self.vectors.T))

    def wald(self) -> JointTest:
        """On the Normal distribution with the draws' mean and covariance."""
        return DeltaMethod(self.theta, self.covariance).wald()

    @property
    def values_at_once(self) -> int:
        return 2_000_000 // len(self.vectors)

    def precision(self, logits: int) -> type:
        many = logits * len(self.vectors) > _MOST_LOGITS_IN_DOUBLE_PRECISION
        return np.float32 if many and self.allows_float32 else np.float64

    def of(self, quantity: Quantity) -> "Draws":
        """Unlike theta, such a vector need not be well scaled."""
        return Draws(quantity.values(self.vectors).T, allows_float32=False)

    def summarise(self, quantity: Quantity, level: float, details: bool = True) -> Summary:
        return summarise_draws(quantity.values(self.vectors), level, details)


def summarise_draws(draws: Array, level: float, details: bool) -> Summary:
    """Along the last axis."""
    with np.errstate(invalid="ignore", over="ignore"):
        lower, upper, median = _quantiles(draws, np.array([*tails(level), 0.5]))
        summary = {"estimate": draws.mean(axis=-1, dtype=float)}
        if details:
            summary["std_error"] = draws.std(axis=-1, ddof=1)
    summary |= {"lower": lower, "upper": upper}
    if details:
        summary |= {"median": median, "prob_positive": (draws > 0).mean(axis=-1)}
    return summary


def _quantiles(draws: Array, probabilities: Array) -> Array:
    """np.quantile along the last axis. One full sort is faster than its partitions."""
    ordered, position = np.sort(draws, axis=-1), probabilities * (draws.shape[-1] - 1)
    below, above = (ordered[..., way(position).astype(int)] for way in (np.floor, np.ceil))
    # NaN sorts last, and one such draw leaves every quantile unknown.
    quantiles = np.where(
        np.isnan(ordered[..., -1:]), np.nan, below + (above - below) * (position % 1)
    )
    return np.moveaxis(quantiles, -1, 0)


type Uncertainty = DeltaMethod | Draws

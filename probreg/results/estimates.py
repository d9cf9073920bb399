"""What a fit knows of the coefficients: a point with a covariance, or draws."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from scipy import special

from probreg.array_types import Array
from probreg.data.schema import Schema
from probreg.errors import DataError
from probreg.predictors.basis import Basis

if TYPE_CHECKING:
    from probreg.inference.separation.directions import Separation


def tails(level: Any) -> tuple[float, float]:
    """The quantiles at the ends of an equal-tail interval."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise DataError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return (1 - float(level)) / 2, (1 + float(level)) / 2


def quantiles(draws: Array, probabilities: Any) -> Array:
    """np.quantile along the last axis. One full sort is faster than its partitions."""
    ordered = np.sort(draws, axis=-1)
    position = np.asarray(probabilities) * (draws.shape[-1] - 1)
    below, above = (
        ordered[..., np.floor(position).astype(int)],
        ordered[..., np.ceil(position).astype(int)],
    )
    return np.moveaxis(below + (above - below) * (position % 1), -1, 0)


@dataclass(frozen=True, eq=False)
class PointEstimates:
    """`theta` is (J, terms) in working coordinates, and always finite.

    `covariance` is that of flat theta, or None where the fit has no intervals. Intervals use
    Student's t on `degrees_of_freedom` if it is given. `single_cluster_terms` lists the terms whose
    errors the covariance does not capture.
    """

    schema: Schema
    basis: Basis
    theta: Array
    covariance: Array | None
    degrees_of_freedom: float | None = None
    separation: "Separation | None" = None
    single_cluster_terms: tuple[int, ...] = ()

    def critical_value(self, level: float) -> float:
        upper = tails(level)[1]
        if self.degrees_of_freedom is None:
            return float(special.ndtri(upper))
        return float(special.stdtrit(self.degrees_of_freedom, upper))

    def p_value(self, ratio: Array) -> Array:
        """Two-sided, for an estimate over its standard error."""
        if self.degrees_of_freedom is None:
            return 2 * special.ndtr(-np.abs(ratio))
        return 2 * special.stdtr(self.degrees_of_freedom, -np.abs(ratio))

    @cached_property
    def deviations(self) -> Array:
        """(rank, J, terms): changes of theta whose outer products sum to the covariance."""
        if self.covariance is None or self.single_cluster_terms:
            return np.full((1, *self.theta.shape), np.nan)
        sd = np.sqrt(np.maximum(self.covariance.diagonal(), 0))
        sd[sd == 0] = 1
        values, vectors = np.linalg.eigh(self.covariance / np.outer(sd, sd))
        return ((vectors * np.sqrt(np.maximum(values, 0))).T * sd).reshape(-1, *self.theta.shape)

    def std_error(self, gradient: Array) -> Array:
        """The delta method, for gradients (..., J, terms)."""
        if self.covariance is None:
            return np.full(gradient.shape[:-2], np.nan)
        flat = gradient.reshape(*gradient.shape[:-2], self.theta.size)
        return np.sqrt(np.maximum((flat @ self.covariance * flat).sum(axis=-1), 0))

    def contrasts(self, rebase: Array | None = None) -> Array:
        """The coefficients in the data's units, as a square matrix on flat theta."""
        transform = self.basis.contrasts(slice(None))
        return np.kron(np.eye(len(self.theta)) if rebase is None else rebase, transform)

    def limits(self, rebase: Array | None = None) -> Array:
        """For each coefficient, 0 if it is finite, else its value: inf, -inf or NaN."""
        limits = np.zeros(self.theta.shape)
        if self.separation is not None:
            signs = self.separation.signs(self.contrasts(rebase)).reshape(limits.shape)
            np.multiply(signs, np.inf, out=limits, where=signs != 0)
        limits[:, ~self.basis.identified] = np.nan
        return limits

    def coefficients(self, level: float, rebase: Array | None = None) -> dict[str, Array]:
        """(J, terms) columns of the table. `rebase` takes contrasts between the outcomes."""

        def in_data_units(theta: Array) -> Array:
            beta = self.basis.to_data_units(theta)
            return beta if rebase is None else rebase @ beta

        limits = self.limits(rebase)
        error = np.full(limits.shape, np.nan)
        if self.covariance is not None:
            square, stacked = self.covariance.shape, (-1, *limits.shape)
            half = in_data_units(self.covariance.reshape(stacked)).reshape(square)
            variance = in_data_units(half.T.reshape(stacked)).reshape(square).diagonal()
            np.sqrt(np.maximum(variance, 0).reshape(limits.shape), out=error, where=limits == 0)
        error[:, list(self.single_cluster_terms)] = np.nan
        estimate = in_data_units(self.theta) + limits
        margin = self.critical_value(level) * error
        return {
            "estimate": estimate,
            "std_error": error,
            "lower": estimate - margin,
            "upper": estimate + margin,
        }


@dataclass(frozen=True, eq=False)
class Draws:
    """`theta` is (draws, J, terms) in working coordinates, one chain after another."""

    schema: Schema
    basis: Basis
    theta: Array

    @cached_property
    def beta(self) -> Array:
        return self.basis.to_data_units(self.theta)

    def coefficients(self, level: float, rebase: Array | None = None) -> dict[str, Array]:
        """(J, terms) columns of the table. `rebase` takes contrasts between the outcomes."""
        beta = self.beta if rebase is None else rebase @ self.beta
        return summarise_draws(beta, level) | {"prob_positive": (beta > 0).mean(axis=0)}


def summarise_draws(draws: Array, level: float) -> dict[str, Array]:
    """Over the first axis."""
    lower, median, upper = quantiles(np.moveaxis(draws, 0, -1), np.insert(tails(level), 1, 0.5))
    return {
        "estimate": draws.mean(axis=0),
        "std_error": draws.std(axis=0, ddof=1),
        "lower": lower,
        "upper": upper,
        "median": median,
    }


Estimates: TypeAlias = PointEstimates | Draws

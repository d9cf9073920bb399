"""The posterior in coordinates u where it is close to a standard Normal."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from probreg.array_types import Array, Tensor
from probreg.backends.rows import Rows
from probreg.inference.mode import LogPosterior
from probreg.inference.optimise.optimiser import Optimum
from probreg.inference.sampling.ordering import Ordering
from probreg.likelihood.kernels import log_likelihood, score

_FEWEST_NUMBERS_FOR_FLOAT32 = 10_000
_LARGEST_FLOAT32_ERROR = 0.02
# A log density's error is a sum of many roundings, so it stays within this many of its sds.
_ROUNDING_SDS = 10
_LARGEST_COARSE_ERROR = 0.15


class Frame(NamedTuple):
    """What a compiled program needs of a `Whitened`. `ordering` acts on u."""

    centre: Tensor
    axes: Tensor
    prior_mean: Tensor
    prior_precision: Tensor
    ordering: Ordering | None

    def theta_and_log_prior(self, u: Tensor, xp: Any = np) -> tuple[Tensor, Tensor]:
        u, log_jacobian = (u, 0.0) if self.ordering is None else self.ordering.ordered(u, xp)
        log_prior = log_jacobian - 0.5 * ((u - self.prior_mean) ** 2 @ self.prior_precision)
        return self.centre + u @ self.axes, log_prior


def log_density(rows: Rows, frame: Frame, u: Tensor) -> Tensor:
    theta, log_prior = frame.theta_and_log_prior(u, rows.xp)
    return rows.reduce(log_likelihood, theta) + log_prior


def force(rows: Rows, frame: Frame, u: Tensor) -> Tensor:
    """The gradient of the log density, less that of a standard Normal's."""
    centre, axes, prior_mean, prior_precision, ordering = frame
    ordered = u if ordering is None else ordering.ordered(u, rows.xp)[0]
    gradient = rows.reduce(score, (centre + ordered @ axes).astype(rows.dtype))
    gradient = gradient @ axes.T + (prior_mean - ordered) * prior_precision
    return u + (gradient if ordering is None else ordering.gradient(u, gradient, rows.xp))


@dataclass(frozen=True, eq=False)
class Whitened:
    """free = centre + u @ axes, with the axes turned so that the Gaussian prior is independent.

    theta is the free vector itself, unless an `ordering` maps that to ordered logits. Every method
    takes u as (batch, coefficients). `coarse_rows` may be in float32. A difference of two log
    densities on them is then out by less than `coarse_error`.
    """

    target: LogPosterior
    centre: Array
    axes: Array
    prior_mean: Array
    prior_precision: Array
    coarse_rows: Rows
    ordering: Ordering | None
    coarse_error: float = 0.0

    @classmethod
    def of(
        cls, target: LogPosterior, centre: Array, axes: Array, ordering: Ordering | None = None
    ) -> "Whitened":
        """For the Gaussian with this centre and the covariance `axes.T @ axes`."""
        root = target.prior.root @ axes.T
        precision, turn = np.linalg.eigh(root.T @ root)
        # Rounding can leave a very wide prior's precision at zero or below.
        precision, axes = np.maximum(precision, 1e-30), turn.T @ axes
        mean = np.linalg.solve(axes.T, target.prior.mean - centre)
        return cls(target, centre, axes, mean, precision, target.likelihood.rows, ordering)

    @classmethod
    def at_mode(cls, target: LogPosterior, mode: Optimum) -> "Whitened":
        """By the Laplace approximation."""
        ordering, centre, information = Ordering.of(target, mode), mode.theta, mode.information
        if ordering is not None:
            centre, information = ordering.mode(target, centre)
        root = linalg.cholesky(information, lower=True)
        axes = linalg.solve_triangular(root, np.eye(len(root)), lower=True)
        return cls.of(target, centre, axes, ordering)

    @property
    def size(self) -> int:
        return len(self.centre)

    @cached_property
    def frame(self) -> Frame:
        ordering = self.ordering and self.ordering.in_frame(self.centre, self.axes)
        return Frame(self.centre, self.axes, self.prior_mean, self.prior_precision, ordering)

    @cached_property
    def resident_frame(self) -> Frame:
        return self.target.likelihood.rows.resident(self.frame)

    def free(self, u: Array) -> Array:
        return self.centre + u @ self.axes

    def position(self, free: Array) -> Array:
        return np.linalg.solve(self.axes.T, (free - self.centre).T).T

    def theta(self, u: Array) -> Array:
        return self.frame.theta_and_log_prior(u)[0]

    def log_densities(self, u: Array) -> Array:
        theta, log_prior = self.frame.theta_and_log_prior(u)
        return self.target.likelihood.values(theta) + log_prior

    def coarse_log_densities(self, u: Array) -> Array:
        (theta, log_prior), rows = self.frame.theta_and_log_prior(u), self.coarse_rows
        return rows.reduce_batch(log_likelihood, theta.astype(rows.dtype)) + log_prior

    def both_ways(self, u: Array) -> Array:
        """The coarse log densities at u and at -u, in one pass: (2, batch)."""
        return self.coarse_log_densities(np.vstack([u, -u])).reshape(2, -1)

    def force(self, u: Array) -> Array:
        return self.coarse_rows.run(force, self.resident_frame, u)

    def with_fast_force(self, trial: Array) -> "Whitened":
        """With the force in float32, if that pays and is accurate at the trial positions.

        Any force that depends on the position alone leaves the draws exact, because the
        Metropolis correction uses the float64 density.
        """
        if (fast := self._in_float32()) is self:
            return self
        exact = replace(self, coarse_rows=self.target.likelihood.rows, coarse_error=0.0)
        errors = np.linalg.norm(fast.force(trial) - exact.force(trial), axis=1)
        return fast if errors.max() < _LARGEST_FLOAT32_ERROR else exact

    def with_fast_density(self, trial: Array) -> "Whitened":
        """With `coarse_log_densities` in float32, if few moves would then need a second look."""
        # On a device, one more compilation would cost more than it saves.
        if self.coarse_rows.device is not None or (fast := self._in_float32()) is self:
            return self
        errors = fast.coarse_log_densities(trial) - self.log_densities(trial)
        bound = _ROUNDING_SDS * float(np.sqrt(2 * np.mean(errors**2)))
        return replace(fast, coarse_error=bound) if 0 < bound < _LARGEST_COARSE_ERROR else self

    def _in_float32(self) -> "Whitened":
        likelihood = self.target.likelihood
        if likelihood.n_rows * self.size < _FEWEST_NUMBERS_FOR_FLOAT32:
            return self
        rows = self.coarse_rows if self.coarse_error else likelihood.rows.in_float32()
        return self if rows is likelihood.rows else replace(self, coarse_rows=rows)

    def recentred(self, rng: np.random.Generator) -> "Whitened":
        """Moved from the mode to the mean, which for a slight skew is the average force."""
        noise = rng.standard_normal((8, self.size))
        shift = self.force(np.vstack([noise, -noise])).mean(axis=0)
        return replace(self, centre=self.free(shift), prior_mean=self.prior_mean - shift)

    def refitted(self, draws: Array) -> "Whitened":
        """Whitened again by draws of u, along the axes where they differ by more than chance."""
        mean = draws.mean(axis=0)
        _, lengths, axes = np.linalg.svd(draws - mean, full_matrices=False)
        variances = lengths**2 / len(draws)
        # Chance alone spreads the variances to the Marchenko-Pastur edges, (1 ± chance)², if two
        # draws are worth one independent one. A false stretch costs steps, so ask for twice that.
        chance = np.sqrt(2 * self.size / len(draws))
        differs = (variances > (1 + chance) ** 4) | (variances < max(1 - chance, 0) ** 4)
        stretch = np.sqrt(np.maximum(variances[differs], 0.1)) - 1
        stretched = self.axes + (axes[differs].T * stretch) @ (axes[differs] @ self.axes)
        fitted = Whitened.of(self.target, self.free(mean), stretched, self.ordering)
        return replace(fitted, coarse_rows=self.coarse_rows)

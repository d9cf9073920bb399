"""The posterior in coordinates u where it is close to a standard Normal."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from probreg.array_types import Array, Tensor
from probreg.backends.rows import Rows
from probreg.inference.mode import LogPosterior
from probreg.inference.optimise.optimiser import Optimum
from probreg.likelihood.kernels import score

_FEWEST_NUMBERS_FOR_FLOAT32 = 10_000
_LARGEST_FLOAT32_ERROR = 0.02


def force(rows: Rows, frame: tuple[Tensor, ...], u: Tensor) -> Tensor:
    """The gradient of the log density, less that of a standard Normal's."""
    centre, axes, prior_mean, prior_precision = frame
    gradient = rows.reduce(score, (centre + u @ axes).astype(rows.dtype))
    return gradient @ axes.T + (prior_mean - u) * prior_precision + u


@dataclass(frozen=True, eq=False)
class Whitened:
    """theta = centre + u @ axes, with the axes turned so that the prior on u is independent.

    Every method takes u as (batch, coefficients). `force` reads `force_rows`, which may
    be coarser than float64.
    """

    target: LogPosterior
    centre: Array
    axes: Array
    prior_mean: Array
    prior_precision: Array
    force_rows: Rows

    @classmethod
    def of(cls, target: LogPosterior, centre: Array, axes: Array) -> "Whitened":
        """For the Gaussian with this centre and the covariance `axes.T @ axes`."""
        root = target.prior.root @ axes.T
        precision, turn = np.linalg.eigh(root.T @ root)
        # Rounding can leave a very wide prior's precision at zero or below.
        precision, axes = np.maximum(precision, 1e-30), turn.T @ axes
        mean = np.linalg.solve(axes.T, target.prior.mean - centre)
        return cls(target, centre, axes, mean, precision, target.likelihood.rows)

    @classmethod
    def at_mode(cls, target: LogPosterior, mode: Optimum) -> "Whitened":
        """By the Laplace approximation."""
        root = linalg.cholesky(mode.information, lower=True)
        axes = linalg.solve_triangular(root, np.eye(len(root)), lower=True)
        return cls.of(target, mode.theta, axes)

    @property
    def size(self) -> int:
        return len(self.centre)

    def theta(self, u: Array) -> Array:
        return self.centre + u @ self.axes

    def position(self, theta: Array) -> Array:
        return np.linalg.solve(self.axes.T, (theta - self.centre).T).T

    def log_density(self, u: Array) -> Array:
        return self.target.likelihood.value(self.theta(u)) + self._log_prior(u)

    def log_densities(self, u: Array) -> Array:
        """`log_density` for a batch of any length."""
        return self.target.likelihood.values(self.theta(u)) + self._log_prior(u)

    def _log_prior(self, u: Array) -> Array:
        return -0.5 * ((u - self.prior_mean) ** 2 @ self.prior_precision)

    @property
    def frame(self) -> tuple[Array, ...]:
        return self.centre, self.axes, self.prior_mean, self.prior_precision

    def force(self, u: Array) -> Array:
        return self.force_rows.run(force, self.frame, u)

    def with_fast_force(self, trial: Array) -> "Whitened":
        """With the force in float32, if that pays and is accurate at the trial positions.

        Any force that depends on the position alone leaves the draws exact, because the
        Metropolis correction uses the float64 density.
        """
        likelihood = self.target.likelihood
        if likelihood.n_rows * self.size < _FEWEST_NUMBERS_FOR_FLOAT32:
            return self
        fast = replace(self, force_rows=likelihood.rows.in_float32())
        if fast.force_rows is self.force_rows:
            return self
        errors = np.linalg.norm(fast.force(trial) - self.force(trial), axis=1)
        return fast if errors.max() < _LARGEST_FLOAT32_ERROR else self

    def recentred(self, rng: np.random.Generator) -> "Whitened":
        """Moved from the mode to the mean, which for a slight skew is the average force."""
        noise = rng.standard_normal((8, self.size))
        shift = self.force(np.vstack([noise, -noise])).mean(axis=0)
        return replace(self, centre=self.theta(shift), prior_mean=self.prior_mean - shift)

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
        fitted = Whitened.of(self.target, self.theta(mean), stretched)
        return replace(fitted, force_rows=self.force_rows)

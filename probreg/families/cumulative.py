"""Ordered classes: P(y > j) = 1 / (1 + exp(-logit j)), with logit j = x·β - cutpoint j."""

import functools
from typing import Any

import numpy as np
from scipy import special

from probreg.array_types import Array, Tensor
from probreg.families.bernoulli import Bernoulli
from probreg.families.family import Curvature, Family, Jacobian

# Stands for the infinite logits of "at least the lowest class" and "above the highest".
_BEYOND = 1e30
_SMALLEST_GAP = 1e-15
# The largest logit, beyond which 1 + odds equals the odds and up to which `log_prob` cannot
# overflow, and the smallest gap that rounding leaves.
_FLOAT64_RANGE, _FLOAT32_RANGE = (330.0, _SMALLEST_GAP), (35.0, 2.0**-22)


def crosses(logits: Array) -> Array:
    """(..., rows): whether a logit is above the one before it, by more than rounding."""
    return (np.diff(logits, axis=-2) > 100 * np.finfo(logits.dtype).eps).any(axis=-2)


class Cumulative(Family):
    """P(y = k) = σ(a) - σ(b), where a and b are the logits of y >= k and of y > k.

    That is σ(a) σ(-b) (1 - exp(b - a)): two Bernoulli outcomes, and a factor for the gap. A row
    whose gap is not positive has a probability of 0. A row whose logits cross anywhere has no
    distribution over the classes, and is predicted as NaN.
    """

    def __init__(self, logits: Tensor, y: Tensor, xp: Any = np) -> None:
        super().__init__(logits, y, xp)
        # -a and b: the log-odds of a class below the row's own, and of one above it.
        self._ends = xp.einsum("...jn,ejn->...en", logits, y[:, :-1]) + y[:, -1]
        self._largest, smallest = _FLOAT32_RANGE if logits.dtype == np.float32 else _FLOAT64_RANGE
        self._odds = xp.exp(self._within(self._ends, self._largest))
        self._totals = 1 + self._odds
        self._minus_gap = self._ends[..., 0, :] + self._ends[..., 1, :]
        self._gap_factor = self._one_less_exp(self._within(self._minus_gap, -smallest))

    def _within(self, values: Tensor, highest: float) -> Tensor:
        return self.xp.minimum(self.xp.maximum(values, -self._largest), highest)

    def _one_less_exp(self, values: Tensor) -> Tensor:
        return 1 - self.xp.exp(values)

    @classmethod
    def precise(cls) -> type[Family]:
        return _PreciseCumulative

    @staticmethod
    def encode(labels: Array, classes: int) -> Array:
        """(2, K, rows): for -a and b, the weight on each logit and then what to add to that."""
        y = np.zeros((2, classes, len(labels)), dtype=np.float32)
        cuts = np.arange(classes - 1, dtype=labels.dtype)[:, None]
        y[0, :-1] -= labels == cuts + 1
        y[1, :-1] = labels == cuts
        y[:, -1] = np.float32(-_BEYOND) * np.stack([labels == 0, labels == classes - 1])
        return y

    def log_prob(self) -> Tensor:
        xp, totals = self.xp, self._totals
        log_p = xp.log(self._gap_factor / (totals[..., 0, :] * totals[..., 1, :]))
        log_p -= self._ends.max(axis=-2, initial=self._largest) - self._largest
        return xp.where(self._minus_gap >= 0, -np.inf, log_p)

    def score(self) -> Tensor:
        return self._by_logit(-self._gap_score[..., None, :] - self._odds / self._totals)

    def curvature(self) -> Curvature:
        """Tridiagonal, since a and b are neighbours."""
        of_gap = self._gap_curvature[..., None, :]
        by_end = self._end_curvature + of_gap
        diagonal = self.xp.einsum("...en,ejn->...jn", by_end, abs(self.y[:, :-1]))
        values = self.xp.concatenate([diagonal, of_gap * self.y[0, :-2]], axis=-2)
        return Curvature(*_tridiagonal(self.logits.shape[-2]), values)

    def leverage_gradient(self, covariance: Tensor) -> Tensor:
        weights = self.y[:, :-1]
        (aa, ab), (_, bb) = self.xp.einsum("ejn,jkn,fkn->efn", weights, covariance, weights)
        of_ends = self._end_curvature * (1 - self._odds) / self._totals
        of_gap = self._gap_curvature * (1 + 2 * self._gap_score)
        return self._by_logit(of_ends * self.xp.stack([aa, bb]) + of_gap * (aa + bb + 2 * ab))

    @classmethod
    def probabilities(cls, logits: Array) -> Array:
        p, sides = _gap_factors(logits), Bernoulli.probabilities(logits[..., None, :])
        p[..., :-1, :] *= sides[..., 0, :]
        p[..., 1:, :] *= sides[..., 1, :]
        return p

    @classmethod
    def log_probabilities(cls, logits: Array) -> Array:
        log_p = np.log(_gap_factors(logits))
        with np.errstate(invalid="ignore"):
            log_p[..., 1:, :] -= np.logaddexp(0, -logits)
            log_p[..., :-1, :] -= np.logaddexp(0, logits)
        return log_p

    @classmethod
    def log_probability_derivative(cls, logits: Array, change: Array) -> Array:
        by_a, by_b = special.expit(-logits) * change, -special.expit(logits) * change
        by_gap = (1 / _gap_factors(logits)[..., 1:-1, :] - 1) * -np.diff(change, axis=-2)
        middle = by_a[..., :-1, :] + by_b[..., 1:, :] + by_gap
        return np.concatenate([by_b[..., :1, :], middle, by_a[..., -1:, :]], axis=-2)

    @classmethod
    def jacobian(cls, logits: Array) -> Jacobian:
        """A logit moves probability from the class below its cut to the one above.

        That is smooth where logits cross, so it can be differenced where they touch.
        """
        j, moved = np.arange(logits.shape[-2]), Bernoulli.jacobian(logits[..., None, :]).values
        values = np.concatenate([-moved[..., 0, :], moved[..., 0, :]], axis=-2)
        return Jacobian(cls.probabilities(logits), np.append(j, j + 1), np.tile(j, 2), values)

    @property
    def _end_curvature(self) -> Tensor:
        return self._odds / self._totals / self._totals

    @property
    def _gap_score(self) -> Tensor:
        """The derivative of log(1 - exp(-gap))."""
        return 1 / self._gap_factor - 1

    @property
    def _gap_curvature(self) -> Tensor:
        return self._gap_score / self._gap_factor

    def _by_logit(self, by_end: Tensor) -> Tensor:
        """From derivatives by -a and b, (..., 2, rows)."""
        return self.xp.einsum("...en,ejn->...jn", by_end, self.y[:, :-1])

    @staticmethod
    def pymc_outcome(name: str, logits: Any, **keywords: Any) -> Any:
        """Not pm.OrderedLogistic, whose differences of probabilities round to 0 in the tails."""
        import pymc as pm
        import pytensor.tensor as pt

        zero = pt.zeros_like(logits[:, :1])
        at_least = pt.concatenate([zero, -pt.softplus(-logits)], axis=1)
        at_most = pt.concatenate([-pt.softplus(logits), zero], axis=1)
        gaps = pt.log(-pt.expm1(logits[:, 1:] - logits[:, :-1]))
        log_p = at_least + at_most + pt.concatenate([zero, gaps, zero], axis=1)
        return pm.Categorical(name, logit_p=log_p, **keywords)


class _PreciseCumulative(Cumulative):
    def _one_less_exp(self, values: Tensor) -> Tensor:
        return -self.xp.expm1(values)

    def log_prob(self) -> Tensor:
        xp = self.xp
        log_totals = xp.maximum(xp.log1p(self._odds), self._ends).sum(axis=-2)
        return xp.where(self._minus_gap >= 0, -np.inf, xp.log(self._gap_factor) - log_totals)


class InOrder(_PreciseCumulative):
    """A row is impossible if any of its logits are out of order, and not only its own two."""

    def log_prob(self) -> Tensor:
        in_order = (self.logits[..., 1:, :] <= self.logits[..., :-1, :]).all(axis=-2)
        return self.xp.where(in_order, super().log_prob(), -np.inf)


@functools.cache
def _tridiagonal(size: int) -> tuple[Array, Array]:
    cuts = np.arange(size)
    return np.append(cuts, cuts[:-1]), np.append(cuts, cuts[1:])


def _gap_factors(logits: Array) -> Array:
    """(..., K, rows): 1 - exp(b - a) for each class, or NaN for all of a row's if it crosses."""
    middle = -np.expm1(np.minimum(np.diff(logits, axis=-2), -_SMALLEST_GAP))
    end = np.ones_like(logits[..., :1, :])
    factors = np.concatenate([end, middle, end], axis=-2)
    crossed = crosses(logits)
    return np.where(crossed[..., None, :], np.nan, factors) if crossed.any() else factors

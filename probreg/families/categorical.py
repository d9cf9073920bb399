"""Many classes: y ~ Categorical(p), with p = softmax(0, logits). The reference's logit is 0."""

from typing import Any

import numpy as np

from probreg.array_types import Array, Tensor
from probreg.families.family import (
    INFINITE_LOGIT,
    Canonical,
    Curvature,
    Family,
    Jacobian,
    Pairs,
    with_zero,
)


class Categorical(Canonical):
    """y is an indicator of each class but the reference, and p has the same classes."""

    # Böhning (1992).
    largest_curvature = 1 / 2

    def __init__(self, logits: Tensor, y: Tensor, xp: Any = np) -> None:
        super().__init__(logits, y, xp)
        self._shift: Tensor = 0
        self._of_reference: Tensor = 1
        if not self._is_moderate:
            # Measured from the largest logit, no exponential overflows.
            self._shift = logits.max(axis=-2, keepdims=True, initial=0)
            logits, self._of_reference = logits - self._shift, xp.exp(-self._shift)
        self._exponentials = xp.exp(logits)
        self._total = self._exponentials.sum(axis=-2, keepdims=True) + self._of_reference

    @property
    def _observed(self) -> Tensor:
        """The logit of y, less the shift."""
        return self.xp.einsum("...jn,jn->...n", self.logits, self.y)[..., None, :] - self._shift

    @classmethod
    def precise(cls) -> type[Family]:
        return _PreciseCategorical

    @property
    def _p(self) -> Tensor:
        return self._exponentials / self._total

    def log_prob(self) -> Tensor:
        """The logit of y - log(sum of exp(logits))."""
        return (self._observed - self.xp.log(self._total))[..., 0, :]

    def score(self) -> Tensor:
        score = self._exponentials * (-1 / self._total)
        score += self.y
        return score

    def curvature(self) -> Curvature:
        """diag(p) - p p': p[j] (1 - p[j]) on the diagonal, and -p[j] p[k] off it."""
        p, count = self._p, self.logits.shape[-2]
        j, k = np.nonzero(np.tri(count).T)
        factors = self.xp.concatenate([-p, 1 - p], axis=-2)
        return Curvature(j, k, p[..., j, :] * factors[..., k + count * (j == k), :])

    def leverage_gradient(self, covariance: Tensor) -> Tensor:
        """Kosmidis and Firth (2011), from the variance of each logit less the mean logit."""
        p, xp = self._p, self.xp
        with_mean = xp.einsum("jkn,kn->jn", covariance, p)
        of_mean = (with_mean * p).sum(axis=0)
        variances = xp.einsum("jjn->jn", covariance) - 2 * with_mean + of_mean
        leverage = (p * variances).sum(axis=0) + (1 - p.sum(axis=0)) * of_mean
        return p * (variances - leverage)

    @classmethod
    def log_probabilities(cls, logits: Array) -> Array:
        gaps = with_zero(logits) - logits.max(axis=-2, keepdims=True, initial=0)
        return gaps - np.log(np.exp(gaps).sum(axis=-2, keepdims=True))

    @classmethod
    def probabilities(cls, logits: Array) -> Array:
        rows = Categorical(logits, None)
        of_reference = rows._of_reference / rows._total
        return np.concatenate([of_reference, rows._p], axis=-2)

    @classmethod
    def log_probability_derivative(cls, logits: Array, change: Array) -> Array:
        """Each class's own rate, less the mean rate."""
        p = cls.probabilities(logits)[..., 1:, :]
        return with_zero(change) - np.einsum("...jn,...jn->...n", p, change)[..., None, :]

    @classmethod
    def jacobian(cls, logits: Array) -> Jacobian:
        """diag(p) - p p', without the reference's column."""
        p, j = cls.probabilities(logits), np.arange(logits.shape[-2])
        return Jacobian(p, j + 1, j, p[..., 1:, :] * (1 - p[..., 1:, :]), is_softmax=True)

    @staticmethod
    def starting_logits(class_weights: Array) -> Array:
        return np.log(class_weights[1:] / class_weights[0])

    @staticmethod
    def margins(labels: Array, classes: int) -> Pairs:
        """The row's own class against each class."""
        return Pairs(labels[None], np.arange(classes)[:, None])

    @staticmethod
    def deciding_pairs(rates: Array) -> Pairs:
        """The fastest class, which cannot vanish, against each class."""
        return Categorical.margins(rates.argmax(axis=0), len(rates))

    @staticmethod
    def at_limit(logits: Tensor, signs: Tensor, xp: Any = np) -> Tensor:
        remaining = xp.where(signs > 0, -np.inf, with_zero(logits, xp))
        vanished = remaining.max(axis=-2, keepdims=True) - INFINITE_LOGIT
        limit = xp.where(signs > 0, vanished, remaining)
        return limit[..., 1:, :] - limit[..., :1, :]

    @staticmethod
    def pymc_outcome(name: str, logits: Any, **keywords: Any) -> Any:
        import pymc as pm

        reference = pm.math.zeros_like(logits[:, :1])
        return pm.Categorical(name, logit_p=pm.math.concatenate([reference, logits], 1), **keywords)


class _PreciseCategorical(Categorical):
    """Finds 1 - p for the likeliest class as the sum of the other probabilities."""

    _moderate_logit = -np.inf

    def __init__(self, logits: Tensor, y: Tensor, xp: Any = np) -> None:
        super().__init__(logits, y, xp)
        every = xp.concatenate([self._of_reference, self._exponentials], axis=-2)
        ties = (every == 1).sum(axis=-2, keepdims=True, dtype=every.dtype) - 1
        self._others = (every * (every < 1)).sum(axis=-2, keepdims=True) + ties

    def log_prob(self) -> Tensor:
        return (self._observed - self.xp.log1p(self._others))[..., 0, :]

    def score(self) -> Tensor:
        complement = (1 - self._exponentials + self._others) / self._total
        return self.y * complement - (1 - self.y) * self._p

"""Two classes: y ~ Bernoulli(p), with p = odds / (1 + odds) and odds = exp(logit)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from probreg.array_types import Array, Tensor
from probreg.families.family import Canonical, Curvature, Family, Jacobian

_SIGNS = np.array([[-1], [1]], dtype=np.float32)
_BOTH_OUTCOMES = np.array([[[0]], [[1]]], dtype=np.float32)


class Bernoulli(Canonical):
    """y is 1 for an event and 0 otherwise."""

    largest_curvature = 1 / 4

    def __init__(self, logits: Tensor, y: Tensor, xp: Any = np) -> None:
        super().__init__(logits, y, xp)
        if not self._is_moderate:
            # Up to here exp() is finite, and beyond it 1 + odds equals the odds.
            logits = logits.clip(-np.inf, 80 if logits.dtype == np.float32 else 700)
        self._odds = xp.exp(logits)
        self._total = 1 + self._odds

    def log_prob(self) -> Tensor:
        """y logit - log(1 + odds)."""
        log_p, log_total = self.y * self.logits, self.xp.log(self._total)
        log_p -= log_total if self._is_moderate else self.xp.maximum(log_total, self.logits)
        return log_p[..., 0, :]

    def score(self) -> Tensor:
        """y - p, over a common denominator so that it keeps its digits where p is nearly y."""
        score = (self.y - 1) * self._odds
        score += self.y
        score /= self._total
        return score

    def curvature(self) -> Curvature:
        """p (1 - p)."""
        return Curvature.of_one_logit(self._odds / self._total / self._total)

    @classmethod
    def precise(cls) -> type[Family]:
        return _PreciseBernoulli

    def leverage_gradient(self, covariance: Tensor) -> Tensor:
        p = self._odds / self._total
        return self.curvature().values * (1 - 2 * p) * covariance[0]

    @classmethod
    def probabilities(cls, logits: Array) -> Array:
        """1 / (1 + odds) and 1 / (1 + 1 / odds)."""
        with np.errstate(over="ignore", divide="ignore"):
            odds = np.exp(logits)
            odds_against = np.concatenate([odds, 1 / odds], axis=-2)
        odds_against += 1
        return np.reciprocal(odds_against, out=odds_against)

    @classmethod
    def log_probabilities(cls, logits: Array) -> Array:
        return cls(logits[..., None, :], _BOTH_OUTCOMES).log_prob()

    @classmethod
    def log_probability_derivative(cls, logits: Array, change: Array) -> Array:
        """-p and 1 - p, for each unit of the logit."""
        return cls.probabilities(-logits) * _SIGNS * change

    @classmethod
    def jacobian(cls, logits: Array) -> Jacobian:
        """p (1 - p)."""
        p = cls.probabilities(logits)
        return Jacobian(p, np.ones(1, int), np.zeros(1, int), p[..., :1, :] * p[..., 1:, :])

    @classmethod
    def log_odds(cls, logits: Array) -> tuple[Array, Callable[[Array], Array]]:
        return logits, lambda change: change

    @staticmethod
    def pymc_outcome(name: str, logits: Any, **keywords: Any) -> Any:
        import pymc as pm

        return pm.Bernoulli(name, logit_p=logits[:, 0], **keywords)


class _PreciseBernoulli(Bernoulli):
    _moderate_logit = -np.inf

    def log_prob(self) -> Tensor:
        """y log p + (1 - y) log(1 - p)."""
        log_p, log_q = (-self.xp.logaddexp(0, sign * self.logits) for sign in (-1, 1))
        return (self.y * log_p + (1 - self.y) * log_q)[..., 0, :]

"""Ordered classes: P(y > j) = 1 / (1 + exp(-logit j)), with logit j = x·β - cutpoint j."""

from typing import Any

import numpy as np

from probreg.array_types import Array, Tensor
from probreg.families.bernoulli import Bernoulli
from probreg.families.family import Curvature, Family

# Stands for the infinite logits of "at least the lowest class" and "above the highest".
_BEYOND = 1e30
_SMALLEST_GAP = 1e-15


class Cumulative(Family):
    """P(y = k) = σ(a) - σ(b), where a and b are the logits of y >= k and of y > k.

    That is σ(a) σ(-b) (1 - exp(b - a)): two Bernoulli outcomes, and a factor for the gap. A row
    whose gap is not positive has a probability of 0.
    """

    def __init__(self, logits: Tensor, y: Tensor, xp: Any = np) -> None:
        super().__init__(logits, y, xp)
        outcomes = np.array([1, 0], dtype=logits.dtype)[:, None]
        ends = xp.einsum("...jn,ejn->...en", logits, y[:, :-1]) + y[:, -1]
        self._ends = Bernoulli(ends[..., None, :], outcomes[:, None], xp)
        self._gap = ends[..., 0, :] - ends[..., 1, :]
        self._gap_factor = -xp.expm1(-xp.maximum(self._gap, _SMALLEST_GAP))

    @staticmethod
    def encode(labels: Array, classes: int) -> Array:
        """(2, K, rows): for a and b, an indicator of its logit and then what to add to that."""
        cuts = np.arange(classes - 1)[:, None]
        a = np.vstack([labels == cuts + 1, _BEYOND * (labels == 0)], dtype=np.float32)
        b = np.vstack([labels == cuts, -_BEYOND * (labels == classes - 1)], dtype=np.float32)
        return np.stack([a, b])

    def log_prob(self) -> Tensor:
        log_p = self._ends.log_prob().sum(axis=-2) + self.xp.log(self._gap_factor)
        return self.xp.where(self._gap <= 0, -np.inf, log_p)

    def score(self) -> Tensor:
        return self._by_logit(self._ends.score()[..., 0, :], self._gap_score)

    def curvature(self) -> Curvature:
        """Tridiagonal, since a and b are neighbours."""
        of_gap, cuts = self._gap_curvature, np.arange(self.logits.shape[-2])
        of_ends = self._ends.curvature().values[:, 0] + of_gap
        diagonal = self.xp.einsum("en,ejn->jn", of_ends, self.y[:, :-1])
        values = self.xp.concatenate([diagonal, -of_gap * self.y[0, :-2]])
        return Curvature(np.append(cuts, cuts[:-1]), np.append(cuts, cuts[1:]), values)

    def leverage_gradient(self, covariance: Tensor) -> Tensor:
        chosen = self.y[:, :-1]
        (aa, ab), (_, bb) = self.xp.einsum("ejn,jkn,fkn->efn", chosen, covariance, chosen)
        of_ends = self._ends.leverage_gradient(self.xp.stack([aa, bb])[None, :, None])
        of_gap = -self._gap_curvature * (1 + 2 * self._gap_score) * (aa + bb - 2 * ab)
        return self._by_logit(of_ends[:, 0], of_gap)

    @property
    def _gap_score(self) -> Tensor:
        """The derivative of log(1 - exp(-gap))."""
        return 1 / self._gap_factor - 1

    @property
    def _gap_curvature(self) -> Tensor:
        return self._gap_score / self._gap_factor

    def _by_logit(self, by_end: Tensor, by_gap: Tensor) -> Tensor:
        """From derivatives by a and b, (..., 2, rows), and by the gap a - b."""
        a, b = by_end[..., 0, :] + by_gap, by_end[..., 1, :] - by_gap
        return a[..., None, :] * self.y[0, :-1] + b[..., None, :] * self.y[1, :-1]

"""Two classes: y ~ Bernoulli(p), with p = 1 / (1 + exp(-logit))."""

from typing import Any

import numpy as np

from probreg.array_types import Array, Tensor
from probreg.backends.matrices import Columns

# exp() of this is finite in float32, and 1 + exp() equals exp() in float64.
_LARGEST_EXPONENT = 80.0


class Bernoulli:
    """The distribution of each row. `logits` is (..., 1, rows); `y` comes from `encode`."""

    def __init__(self, logits: Tensor, y: Tensor, xp: Any = np) -> None:
        self._xp, self._sign = xp, y
        self._log_odds_against = logits * y
        self._odds_against = xp.exp(xp.minimum(self._log_odds_against, _LARGEST_EXPONENT))
        self._total = 1 + self._odds_against

    @staticmethod
    def encode(labels: Array, classes: int) -> Array:
        """-1 for an event and 1 otherwise: what turns a logit into log-odds against y."""
        return (1 - 2 * labels[None]).astype(np.float32)

    def log_prob(self) -> Tensor:
        """log P(y) = -log(1 + odds against y), as (..., rows)."""
        return -self._xp.maximum(self._xp.log(self._total), self._log_odds_against)[..., 0, :]

    def residual(self) -> Tensor:
        """y - p, the derivative of log P(y) by the logit."""
        return self._odds_against / self._total * -self._sign

    def probability(self) -> Tensor:
        return self._xp.where(self._sign < 0, 1, self._odds_against) / self._total

    def information(self, z: Columns, weights: Tensor | None) -> Tensor:
        """The sum over rows of w p (1 - p) z z'."""
        variance = (self._odds_against / self._total / self._total)[0]
        return z.gram(variance if weights is None else variance * weights)

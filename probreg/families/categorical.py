"""Many classes: y ~ Categorical(p), with p = softmax(0, logits). The reference's logit is 0."""

from typing import Any

import numpy as np

from probreg.array_types import Array, Tensor
from probreg.backends.matrices import Columns, joined, pairs


def with_reference(logits: Array) -> Array:
    """From (..., J, rows) to (..., K, rows): the reference's logit is zero."""
    return np.concatenate([np.zeros_like(logits[..., :1, :]), logits], axis=-2)


class Categorical:
    """The distribution of each row. `logits` is (..., J, rows); `y` comes from `encode`."""

    def __init__(self, logits: Tensor, y: Tensor, xp: Any = np) -> None:
        self._xp, self._logits, self._y = xp, logits, y
        # Measured from the largest logit, no exponential overflows.
        self._largest = logits.max(axis=-2, keepdims=True, initial=0)
        self._exponentials = xp.exp(logits - self._largest)
        self._total = self._exponentials.sum(axis=-2, keepdims=True) + xp.exp(-self._largest)

    @staticmethod
    def encode(labels: Array, classes: int) -> Array:
        """One-hot (J, rows). A row of the reference class is all zeros."""
        return (labels == np.arange(1, classes, dtype=labels.dtype)[:, None]).astype(np.float32)

    def log_prob(self) -> Tensor:
        """log P(y) = logit of y - log(sum of exp(logits)), as (..., rows)."""
        observed = self._xp.einsum("...jn,jn->...n", self._logits, self._y)
        return observed - self._largest[..., 0, :] - self._xp.log(self._total[..., 0, :])

    def residual(self) -> Tensor:
        """y - p, the derivative of log P(y) by the logits."""
        return self._y - self.probability()

    def probability(self) -> Tensor:
        return self._exponentials / self._total

    def information(self, z: Columns, weights: Tensor | None) -> Tensor:
        """The sum over rows of w (diag(p) - p p') ⊗ z z'."""
        p = self.probability()
        # Block (j, k) has the weight p[j] (1 - p[j]) if j = k, and otherwise -p[j] p[k].
        j, k = pairs(len(p))
        first = (p if weights is None else p * weights)[j]
        second = self._xp.concatenate([p, 1 - p])[k + len(p) * (j == k)]
        return joined(z.grams(first * second) * np.where(j == k, 1, -1)[:, None, None])

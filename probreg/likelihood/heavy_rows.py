"""Rows whose weights are large enough to magnify the rounding in 1 - p."""

import numpy as np

from probreg.array_types import Tensor
from probreg.families.bernoulli import Bernoulli
from probreg.families.categorical import Categorical
from probreg.likelihood.block import Block

_HEAVY = 1e5


class HeavyBlock(Block):
    """A block that keeps the digits of a probability near 1, if its weights call for that."""

    def distribution_at(self, logits: Tensor) -> Bernoulli | Categorical:
        if _is_heavy(self):
            return (_PreciseBernoulli if len(self.y) == 1 else _PreciseCategorical)(logits, self.y)
        return super().distribution_at(logits)


def allowing_for_weights(block: Block) -> Block:
    return HeavyBlock(*block) if _is_heavy(block) else block


def _is_heavy(block: Block) -> bool:
    weights = block.weights
    return isinstance(weights, np.ndarray) and weights.max(initial=0) > _HEAVY


class _PreciseBernoulli(Bernoulli):
    def log_prob(self) -> Tensor:
        return -np.logaddexp(0, self._log_odds_against[..., 0, :])


class _PreciseCategorical(Categorical):
    """Finds 1 - p for the likeliest class as the sum of the other probabilities."""

    def __init__(self, logits: Tensor, y: Tensor) -> None:
        super().__init__(logits, y)
        every = np.concatenate([np.exp(-self._largest), self._exponentials], axis=-2)
        np.put_along_axis(every, every.argmax(axis=-2, keepdims=True), 0, axis=-2)
        self._others = every.sum(axis=-2, keepdims=True)

    def log_prob(self) -> Tensor:
        observed = np.einsum("...jn,jn->...n", self._logits, self._y)
        return observed - self._largest[..., 0, :] - np.log1p(self._others[..., 0, :])

    def residual(self) -> Tensor:
        complement = (1 - self._exponentials + self._others) / self._total
        return np.where(self._y == 1, complement, -self.probability())

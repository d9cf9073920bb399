"""The passes over rows that every fit makes. Each is a sum over one block, on any back end.

theta is (..., parameters) in every kernel but the information's, which takes no batch.
"""

import numpy as np

from probreg.array_types import Array, Tensor
from probreg.backends.matrices import Dense
from probreg.backends.rows import add_up
from probreg.likelihood.block import Block

# A last step that moves no logit further than this leaves standard errors good to half of it.
NEGLIGIBLE_LOGIT_CHANGE = 2e-6
_LOGITS_AT_ONCE = 100_000


def log_likelihood(block: Block, theta: Tensor) -> Tensor:
    return block.distribution(theta).log_likelihood(block.weights)


def score(block: Block, theta: Tensor) -> Tensor:
    return block.gradient(block.distribution(theta).score())


def rough_score(block: Block, theta: Tensor) -> Tensor:
    """Exponentials are several times as quick in float32. The products keep Z's precision."""
    block = block.in_float64()
    dtype = block.z.zt.dtype if isinstance(block.z, Dense) else float
    logits = block.logits(theta.astype(dtype)).astype(np.float32, copy=False)
    rows = block.family(logits, block.y.astype(np.float32, copy=False), block.xp)
    return block.gradient(rows.score().astype(dtype, copy=False)).astype(float)


def with_score(block: Block, theta: Tensor) -> tuple[Tensor, Tensor]:
    block = block.in_float64()
    rows = block.distribution(theta)
    return rows.log_likelihood(block.weights), block.gradient(rows.score())


def each_with_score(block: Block, thetas: Array) -> tuple[Array, Array]:
    """`with_score` for a batch, on so few rows at a time that their logits stay in the cache."""
    most = max(500, _LOGITS_AT_ONCE // (len(thetas) * block.predictor.shape[0]))
    if block.xp is not np or block.size <= most:
        return with_score(block, thetas)
    return add_up(with_score(block.take(rows), thetas) for rows in block.spans(most))


def with_information(block: Block, theta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    rows = block.distribution(theta)
    return rows.log_likelihood(block.weights), block.gradient(rows.score()), block.information(rows)


def largest_logit_change(block: Block, theta: Array, step: Array) -> Tensor:
    """How far a step moves any logit. A logit beyond 50 is judged relative to its size."""
    block = block.in_float64()
    change = abs(block.predictor.logits(block.z, step))
    if block.xp is np and (largest := change.max()) < NEGLIGIBLE_LOGIT_CHANGE:
        return largest
    return (change / block.xp.maximum(abs(block.predictor.logits(block.z, theta)) / 50, 1)).max()

"""A cache-sized run of rows, and the kernels that every fit runs on one."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from probreg.array_types import Array, Tensor
from probreg.backends.matrices import Columns, Uncopied
from probreg.data.schema import Observations
from probreg.families.bernoulli import Bernoulli
from probreg.families.categorical import Categorical
from probreg.predictors.basis import Basis
from probreg.threads import spans, thread_map, worker_count

_NUMBERS_IN_A_BLOCK = 800_000
_FEWEST_NUMBERS_FOR_A_THREAD = 150_000
_MOST_NUMBERS_COPIED = 2_000_000
_LOGITS_AT_ONCE = 32_000


def family(outcomes: int) -> type[Bernoulli] | type[Categorical]:
    """For this many classes besides the reference."""
    return Bernoulli if outcomes == 1 else Categorical


class Block(NamedTuple):
    """`y` is (J, rows), as the family encodes it. `offset` is (1, rows) or (J, rows)."""

    z: Columns
    y: Tensor
    labels: Tensor
    weights: Tensor | None
    offset: Tensor | None

    def logits(self, theta: Tensor) -> Tensor:
        logits = self.z.logits(theta)
        return logits if self.offset is None else logits + self.offset

    def distribution(self, theta: Tensor) -> Bernoulli | Categorical:
        return self.distribution_at(self.logits(theta))

    def distribution_at(self, logits: Tensor) -> Bernoulli | Categorical:
        return family(len(self.y))(logits, self.y, self.y.__array_namespace__())

    def total(self, by_row: Tensor) -> Tensor:
        return by_row.sum(axis=-1) if self.weights is None else by_row @ self.weights

    def transpose_times(self, by_row: Tensor) -> Tensor:
        return self.z.transpose_times(by_row if self.weights is None else by_row * self.weights)

    def in_float64(self) -> "Block":
        """A view of another dtype is converted once here, and not in each product."""
        z = self.z
        if not isinstance(z, Uncopied) or z.x.dtype == float:
            return self
        return self._replace(z=z._replace(x=z.x.astype(float)))

    def astype(self, dtype: Any) -> "Block":
        """A contiguous copy in another precision."""
        y, weights, offset = (
            None if each is None else each.astype(dtype)
            for each in (self.y, self.weights, self.offset)
        )
        return Block(self.z.astype(dtype), y, self.labels, weights, offset)


def make_blocks(rows: Observations, basis: Basis, classes: int) -> list[Block]:
    """The rows in order, in working coordinates. Large dense rows are not copied."""
    x, count = rows.x, len(rows.labels)
    entries = x.nnz / count if sparse.issparse(x) else x.shape[1]
    length = _block_length(count, entries * (1 + classes // 4) + 4 * classes)
    if sparse.issparse(x):
        # Each block's gradient is dense, so blocks must be long beside the number of columns.
        length = max(length, min(20 * basis.width, -(-count // 2)))
    copy = count * entries <= _MOST_NUMBERS_COPIED

    def block(span: slice) -> Block:
        part = rows if length >= count else rows.take(span)
        y = family(classes - 1).encode(part.labels, classes)
        offset = None if part.offset is None else part.offset[None]
        y = y.astype(float) if copy else y
        return Block(basis.columns(part.x, copy), y, part.labels, part.weights, offset)

    return thread_map(block, spans(count, length))


def _block_length(rows: int, numbers_in_a_row: float) -> int:
    """Rows that are worth sharing among threads come in a multiple of their number."""
    numbers = rows * numbers_in_a_row
    threads = max(1, min(worker_count(), int(numbers / _FEWEST_NUMBERS_FOR_A_THREAD)))
    blocks = threads * math.ceil(numbers / _NUMBERS_IN_A_BLOCK / threads)
    return max(512, math.ceil(rows / blocks))


def log_likelihood(block: Block, theta: Tensor) -> Tensor:
    """theta is (..., J, terms) in every kernel but the information's, which takes no batch."""
    return block.total(block.distribution(theta).log_prob())


def log_likelihoods(block: Block, theta: Tensor) -> Tensor:
    """For a long batch, (batch, J, terms), a few at a time so that the logits stay in cache."""
    # Each part reads the block again, which for many terms costs more than leaving the cache.
    fewest = min(24, block.z.width // (2 * len(block.y)))
    parts = spans(len(theta), max(4, fewest, _LOGITS_AT_ONCE // block.y.size))
    xp = block.y.__array_namespace__()
    return xp.concatenate([log_likelihood(block, theta[part]) for part in parts])


def score(block: Block, theta: Tensor) -> Tensor:
    return block.transpose_times(block.distribution(theta).residual())


def with_score(block: Block, theta: Tensor) -> tuple[Tensor, Tensor]:
    block = block.in_float64()
    rows = block.distribution(theta)
    return block.total(rows.log_prob()), block.transpose_times(rows.residual())


def with_information(block: Block, theta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    rows = block.distribution(theta)
    information = rows.information(block.z, block.weights)
    return block.total(rows.log_prob()), block.transpose_times(rows.residual()), information


def gram(block: Block) -> Tensor:
    return block.z.gram(None)


def largest_change(block: Block, theta: Array, step: Array) -> Tensor:
    """How far a step moves any logit. A logit beyond 50 is judged relative to its size."""
    block = block.in_float64()
    change = abs(block.z.logits(step))
    if change.max() < 1e-7:
        return change.max()
    return (change / np.maximum(abs(block.z.logits(theta)) / 50, 1)).max()

"""A cache-sized run of rows, with all that turns parameters into their distribution."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from probreg.array_types import Tensor
from probreg.backends.matrices import Columns, Dense, Uncopied
from probreg.data.schema import Observations
from probreg.families import Family
from probreg.families.sets import Sets
from probreg.predictors.parameters import Parameters, Predictor
from probreg.threads import spans, thread_map, worker_count

_NUMBERS_IN_A_BLOCK = 800_000
_FEWEST_NUMBERS_FOR_A_THREAD = 150_000
_MOST_NUMBERS_COPIED = 2_000_000
_LARGE_WEIGHT = 1e5


class Block(NamedTuple):
    """Rows are the last axis of every array. Rows to predict have no `labels` and no `y`.

    Under separation, `limit` has the signs that the family's `at_limit` takes. Matched rows
    come set by set, and a block or a part of one holds whole sets, which its `family` knows.
    """

    family: type[Family]
    predictor: Predictor
    z: Columns
    labels: Tensor
    y: Tensor
    weights: Tensor | None
    offset: Tensor | None
    limit: Tensor | None = None

    @classmethod
    def of(cls, parameters: Parameters, rows: Observations, copy: bool = True) -> "Block":
        """With copy=False it may refer to `rows.x`."""
        family, y = _family_for(parameters, rows.weights), None
        if rows.sets is not None:
            family = family.within(
                Sets(rows.sets, None if rows.labels is None else rows.labels > 0)
            )
        if rows.labels is not None:
            y = family.encode(rows.labels, len(parameters.schema.classes))
            y = y.astype(float) if copy else y
        z = parameters.basis.columns(rows.x, copy)
        return cls(family, parameters.predictor, z, rows.labels, y, rows.weights, rows.offset)

    @property
    def size(self) -> int:
        return self.z.size

    @property
    def xp(self) -> Any:
        """NumPy, or jax.numpy on a device."""
        y = self.y
        return np if y is None or isinstance(y, np.ndarray) else y.__array_namespace__()

    def logits(self, theta: Tensor) -> Tensor:
        logits = self.predictor.logits(self.z, theta)
        logits = logits if self.offset is None else logits + self.offset
        return logits if self.limit is None else self.family.at_limit(logits, self.limit, self.xp)

    def distribution(self, theta: Tensor) -> Family:
        return self.family(self.logits(theta), self.y, self.xp)

    def weighted(self, by_row: Tensor) -> Tensor:
        return by_row if self.weights is None else by_row * self.weights

    def total(self, by_row: Tensor) -> Tensor:
        """The weighted sum over rows."""
        return by_row.sum(axis=-1) if self.weights is None else by_row @ self.weights

    def gradient(self, by_logit: Tensor) -> Tensor:
        """Of a weighted sum over rows, from each row's derivatives by its logits."""
        return self.predictor.transpose_times(self.z, self.weighted(by_logit))

    def information(self, distribution: Any) -> Tensor:
        if self.family.sets is not None:
            return distribution.covariance(self.z.dense(), self.weights)
        return self.predictor.information(self.z, distribution.curvature().weighted(self.weights))

    def row_by_row(self, theta: Tensor) -> "Block":
        """Independent rows with the same probabilities at theta, and the same first derivatives."""
        family: Any = self.family
        if family.sets is None:
            return self
        logits = self.logits(theta)
        z, (alone, own) = (
            Dense(family.less_the_rest(logits, self.z.dense())),
            family.row_by_row(logits),
        )
        offset = (own - self.predictor.logits(z, theta))[0]
        return self._replace(family=alone, z=z, offset=offset, limit=None)

    def spans(self, most: int) -> list[slice]:
        """Runs of about this many rows, for `take`."""
        return spans(self.size, most, self.family.sets and self.family.sets.numbers)

    def take(self, rows: Any) -> "Block":
        arrays = (None if each is None else each[..., rows] for each in self[3:])
        family = self.family.within(self.family.sets and self.family.sets.take(rows))
        return Block(family, self.predictor, self.z.take(rows), *arrays)

    def against_the_rest(self, parameters: Parameters, position: int) -> "Block":
        """With one class as the event of a two-class model. The columns are shared."""
        labels = (self.labels == position).astype(self.labels.dtype)
        family = _family_for(parameters, self.weights)
        y = family.encode(labels, 2).astype(self.y.dtype)
        return self._replace(family=family, predictor=parameters.predictor, labels=labels, y=y)

    def in_float64(self) -> "Block":
        """Uncopied rows of another dtype are converted once here, and not in each product."""
        z = self.z
        if not isinstance(z, Uncopied) or z.x.dtype == float:
            return self
        return self._replace(z=z._replace(x=z.x.astype(float)))

    def astype(self, dtype: Any) -> "Block":
        """A contiguous copy in another precision."""
        arrays = (None if each is None else each.astype(dtype) for each in self[4:])
        return Block(self.family, self.predictor, self.z.astype(dtype), self.labels, *arrays)


def _family_for(parameters: Parameters, weights: Tensor | None) -> type[Family]:
    is_heavy = weights is not None and weights.max(initial=0) > _LARGE_WEIGHT
    return parameters.family.precise() if is_heavy else parameters.family


def make_blocks(parameters: Parameters, rows: Observations) -> list[Block]:
    """The rows in order, in working coordinates. Large dense rows are not copied."""
    x, count, classes = rows.x, len(rows.labels), len(parameters.schema.classes)
    entries = x.nnz / count if sparse.issparse(x) else x.shape[1]
    length = _block_length(count, entries * (1 + classes // 4) + 4 * classes)
    if sparse.issparse(x) and rows.sets is not None:
        # Their information makes a block dense.
        length = min(length, max(512, 5 * _MOST_NUMBERS_COPIED // x.shape[1]))
    elif sparse.issparse(x):
        # Each block's gradient is dense, so blocks must be long beside the number of columns.
        length = max(length, min(20 * parameters.basis.width, -(-count // 2)))
    copy = count * entries <= _MOST_NUMBERS_COPIED
    if length >= count:
        return [Block.of(parameters, rows, copy)]
    return thread_map(
        lambda span: Block.of(parameters, rows.take(span), copy), spans(count, length, rows.sets)
    )


def _block_length(rows: int, numbers_in_a_row: float) -> int:
    """Rows that are worth sharing among threads come in a multiple of their number."""
    numbers = rows * numbers_in_a_row
    threads = max(1, min(worker_count(), int(numbers / _FEWEST_NUMBERS_FOR_A_THREAD)))
    blocks = threads * math.ceil(numbers / _NUMBERS_IN_A_BLOCK / threads)
    return max(512, math.ceil(rows / blocks))

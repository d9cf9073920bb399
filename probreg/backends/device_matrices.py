"""The working matrix Z as a device holds it. Rows are the last axis of every array."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probreg.array_types import Tensor
from probreg.backends.matrices import Columns, Dense, Sparse


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Compact:
    """A sparse Z as each row's entries and their columns, filled up with zeros to one number.

    A sum over rows expands one block at a time. Scattering it would add in no fixed order, and
    then a seed would not give the same draws twice.
    """

    columns: Tensor
    values: Tensor
    width: int = field(metadata={"static": True})

    @classmethod
    def of(cls, matrix: Any, depth: int) -> "Compact":
        filled = np.arange(depth) < np.diff(matrix.indptr)[:, None]
        columns, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape)
        columns[filled], values[filled] = matrix.indices, matrix.data
        return cls(columns.T, values.T, matrix.shape[1])

    @property
    def size(self) -> int:
        return self.values.shape[1]

    def times(self, theta: Tensor) -> Tensor:
        return (jnp.asarray(theta)[..., self.columns] * self.values).sum(axis=-2)

    def transpose_times(self, by_row: Tensor) -> Tensor:
        return Dense(self.dense()).transpose_times(by_row)

    def gram(self, weights: Tensor | None) -> Tensor:
        return Dense(self.dense()).gram(weights)

    def grams(self, weights: Tensor) -> Tensor:
        return Dense(self.dense()).grams(weights)

    def dense(self) -> Tensor:
        empty = jnp.zeros((self.width, self.size), self.values.dtype)
        return empty.at[self.columns, jnp.arange(self.size)].add(self.values)


def columns_for_a_device(blocks: Sequence[Any]) -> Callable[[Any], Columns | Compact]:
    """How to convert each of these blocks of Z, so that they join."""
    if isinstance(blocks[0], Sparse):
        depth = max(int(np.diff(block.z.indptr).max(initial=1)) for block in blocks)
        if 2 * depth < blocks[0].width:
            return lambda block: Compact.of(block.z, depth)
    return lambda block: Dense(block.dense())

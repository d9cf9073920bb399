"""Stores of blocks. Inference sees only `Rows`, wherever the rows live."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.data.frames.source import Source
from probreg.threads import in_shares, spans, thread_map

Kernel = Callable[..., Any]
_BYTES_OF_LOGITS_AT_ONCE = 1_600_000
_FEWEST_LOGITS_TO_SHARE = 128_000


class Rows:
    """A kernel is called as kernel(block, *arguments)."""

    # Whether a pass costs much more than its arithmetic, so that passes should be few.
    passes_are_costly = False
    # The JAX device that holds the rows, if one does.
    device: Any = None
    # For a program given to `run`: the array library, and the precision of the rows.
    xp: Any = np
    dtype: Any = np.float64

    def reduce(self, kernel: Kernel, *arguments: Any) -> Any:
        """The sum over blocks of an array, or of each array in a tuple.

        A device compiles the kernel, so it must use `block.xp` and never branch on a value.
        """
        raise NotImplementedError

    def reduce_batch(self, kernel: Kernel, batch: Array) -> Array:
        """`reduce`, for a batch of parameters of any length."""
        return self.reduce(_in_cache_sized_parts, kernel, batch)

    def largest(self, kernel: Kernel, *arguments: Any) -> Any:
        """As `reduce`, but the largest of the blocks' numbers, none of which is negative."""
        return max(self.map(kernel, *arguments))

    def map(self, kernel: Kernel, *arguments: Any) -> list[Any]:
        """The result for each block, in order. The kernel always gets NumPy arrays."""
        raise NotImplementedError

    def transformed(self, change: Callable[[Any], Any]) -> "Rows":
        """The rows with each block changed."""
        raise NotImplementedError

    def in_numpy(self) -> "Rows":
        """The same rows, for a kernel that cannot be compiled."""
        return self

    def in_float32(self) -> "Rows":
        """A copy whose passes are quicker and coarser, or these rows if that would not pay."""
        return self

    def resident(self, arrays: Any) -> Any:
        """Arrays that many calls of `run` will take, put where the rows are."""
        return arrays

    def run(self, program: Callable[..., Any], *arguments: Any) -> Any:
        """program(rows, *arguments), which makes many passes. A device compiles it whole."""
        return program(self, *arguments)

    @staticmethod
    def repeat(times: Any, change: Callable[[Any], Any], state: Any) -> Any:
        """The loop for a program to use."""
        for _ in range(times):
            state = change(state)
        return state

    @staticmethod
    def scan(times: Any, change: Callable[[Any, Any], Any], state: Any, inputs: Any) -> Any:
        """The states that a loop visits, stacked. States and inputs are named tuples of arrays."""
        each = map(inputs._make, zip(*(part[:times] for part in inputs), strict=True))
        return stacked([*itertools.accumulate(each, change, initial=state)][1:])


def stacked(states: Sequence[Any]) -> Any:
    """Named tuples of arrays as one, with a new first axis."""
    return states[0]._make(map(np.array, zip(*states, strict=True)))


def add_up(results: Iterable[Any]) -> Any:
    return functools.reduce(_add, results)


def _add(first: Any, second: Any) -> Any:
    return tuple(map(_add, first, second)) if isinstance(first, tuple) else first + second


def _in_cache_sized_parts(block: Any, kernel: Kernel, batch: Array) -> Array:
    # Each part reads the block again, which for many terms costs more than leaving the cache.
    logits, terms = block.predictor.shape
    cached = _BYTES_OF_LOGITS_AT_ONCE // (batch.itemsize * logits * block.size)
    most = max(4, min(24, terms // (2 * logits)), cached)
    results = [kernel(block, batch[part]) for part in spans(len(batch), most)]
    return np.concatenate(results, dtype=float)


class MemoryRows(Rows):
    """Blocks in this process, shared among the threads."""

    def __init__(self, blocks: Sequence[Any], dtype: Any = np.float64) -> None:
        self.blocks, self.dtype = blocks, dtype

    def reduce(self, kernel: Kernel, *arguments: Any) -> Any:
        if len(self.blocks) == 1:
            return kernel(self.blocks[0], *arguments)
        return add_up(
            in_shares(lambda share: add_up(kernel(b, *arguments) for b in share), self.blocks)
        )

    def reduce_batch(self, kernel: Kernel, batch: Array) -> Array:
        """With a single block, the threads share out the batch."""
        of_some = functools.partial(super().reduce_batch, kernel)
        if len(self.blocks) > 1 or len(batch) * self.blocks[0].size < _FEWEST_LOGITS_TO_SHARE:
            return of_some(batch)
        return np.concatenate(in_shares(of_some, batch))  # type: ignore[arg-type]

    def map(self, kernel: Kernel, *arguments: Any) -> list[Any]:
        return thread_map(lambda block: kernel(block, *arguments), self.blocks)

    def transformed(self, change: Callable[[Any], Any]) -> "MemoryRows":
        return MemoryRows(self.map(change))

    def in_float32(self) -> "MemoryRows":
        return MemoryRows(self.map(lambda block: block.astype(np.float32)), np.float32)


class PartitionedRows(Rows):
    """A source whose parts are MemoryRows, made afresh on each pass where the part lives."""

    passes_are_costly = True

    def __init__(self, parts: Source) -> None:
        self._parts = parts

    def reduce(self, kernel: Kernel, *arguments: Any) -> Any:
        return add_up(self._parts.collect(lambda rows: rows.reduce(kernel, *arguments)))

    def map(self, kernel: Kernel, *arguments: Any) -> list[Any]:
        parts = self._parts.collect(lambda rows: rows.map(kernel, *arguments))
        return [result for part in parts for result in part]

    def transformed(self, change: Callable[[Any], Any]) -> "PartitionedRows":
        return PartitionedRows(self._parts.map(lambda rows: rows.transformed(change)))


def rows_of(parts: Source) -> Rows:
    """For a source whose parts are MemoryRows."""
    return parts.collect(lambda rows: rows)[0] if parts.is_local else PartitionedRows(parts)

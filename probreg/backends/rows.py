"""Stores of blocks. Inference sees only this interface, wherever the rows live."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from probreg.data.source import Source
from probreg.likelihood.block import Block
from probreg.threads import in_shares, thread_map

Kernel = Callable[..., Any]


class Rows(Protocol):
    """A kernel is called as kernel(block, *arguments)."""

    @property
    def passes_are_costly(self) -> bool:
        """Whether a pass costs much more than its arithmetic, so that passes should be few."""

    def reduce(self, kernel: Kernel, *arguments: Any) -> Any:
        """The sum over blocks of an array, or of each array in a tuple."""

    def map(self, kernel: Kernel, *arguments: Any) -> list[Any]:
        """The result for each block, in order."""

    def transformed(self, change: Callable[[Block], Block]) -> "Rows":
        """The rows with each block changed."""


def add_up(results: Iterable[Any]) -> Any:
    return functools.reduce(_add, results)


def _add(first: Any, second: Any) -> Any:
    return tuple(map(_add, first, second)) if isinstance(first, tuple) else first + second


class MemoryRows:
    """Blocks in this process, shared among the threads."""

    passes_are_costly = False

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks

    def reduce(self, kernel: Kernel, *arguments: Any) -> Any:
        if len(self.blocks) == 1:
            return kernel(self.blocks[0], *arguments)
        return add_up(
            in_shares(lambda share: add_up(kernel(b, *arguments) for b in share), self.blocks)
        )

    def map(self, kernel: Kernel, *arguments: Any) -> list[Any]:
        return thread_map(lambda block: kernel(block, *arguments), self.blocks)

    def transformed(self, change: Callable[[Block], Block]) -> "MemoryRows":
        return MemoryRows(self.map(change))


class PartitionedRows:
    """A source whose parts are MemoryRows, made afresh on each pass where the part lives."""

    passes_are_costly = True

    def __init__(self, parts: Source) -> None:
        self._parts = parts

    def reduce(self, kernel: Kernel, *arguments: Any) -> Any:
        return add_up(self._parts.collect(lambda rows: rows.reduce(kernel, *arguments)))

    def map(self, kernel: Kernel, *arguments: Any) -> list[Any]:
        parts = self._parts.collect(lambda rows: rows.map(kernel, *arguments))
        return [result for part in parts for result in part]

    def transformed(self, change: Callable[[Block], Block]) -> "PartitionedRows":
        return PartitionedRows(self._parts.map(lambda rows: rows.transformed(change)))

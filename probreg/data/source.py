"""Where the parts of a data set live: in this process, or behind a Dask scheduler."""

from collections.abc import Callable
from typing import Any, Protocol


class Source(Protocol):
    """A sequence of parts. A part may be None, for no rows, and is then passed over."""

    @property
    def is_local(self) -> bool: ...

    def map(self, function: Callable[[Any], Any]) -> "Source":
        """The source whose parts are `function` of these."""

    def collect(self, function: Callable[[Any], Any]) -> list[Any]:
        """`function` of each part, in order. For Dask this is one round trip."""


class LocalSource:
    is_local = True

    def __init__(self, parts: list[Any]) -> None:
        self.parts = [part for part in parts if part is not None]

    def map(self, function: Callable[[Any], Any]) -> "LocalSource":
        return LocalSource(self.collect(function))

    def collect(self, function: Callable[[Any], Any]) -> list[Any]:
        return [function(part) for part in self.parts]


class DaskSource:
    """Delayed partitions, and the functions that each task applies to one in turn."""

    is_local = False

    def __init__(self, partitions: list[Any], steps: tuple[Callable[[Any], Any], ...] = ()) -> None:
        self._partitions, self._steps = partitions, steps

    def map(self, function: Callable[[Any], Any]) -> "DaskSource":
        return DaskSource(self._partitions, (*self._steps, function))

    def delayed(self) -> list[Any]:
        import dask

        # One task for all the steps, so that no intermediate copy waits in a worker's memory.
        task = dask.delayed(_Steps(self._steps), name="probreg", pure=False)
        return [task(partition) for partition in self._partitions]

    def collect(self, function: Callable[[Any], Any]) -> list[Any]:
        import dask

        results = dask.compute(*self.map(function).delayed())
        return [result for result in results if result is not None]


class _Steps:
    def __init__(self, steps: tuple[Callable[[Any], Any], ...]) -> None:
        self.steps = steps

    def __call__(self, part: Any) -> Any:
        for step in self.steps:
            if part is not None:
                part = step(part)
        return part

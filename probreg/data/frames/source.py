"""Where the parts of a data set live: in this process, or behind a Dask scheduler."""

import uuid
from collections.abc import Callable
from numbers import Real
from typing import Any, Protocol

from probreg.data.frames.frame import is_dask_frame
from probreg.errors import DataError


class Source(Protocol):
    """A sequence of parts. A part may be None, for no rows, and is then passed over."""

    @property
    def is_local(self) -> bool: ...

    def map(self, function: Callable[[Any], Any]) -> "Source":
        """The source whose parts are `function` of these."""

    def collect(self, function: Callable[[Any], Any]) -> list[Any]:
        """`function` of each part, in order. For Dask this is one round trip."""


def in_memory(source: Source, what: str, way_out: str) -> Any:
    """The one part of a source in this process. A Dask frame is refused by name."""
    if not source.is_local:
        raise DataError(
            f"{what} needs the rows in memory, and a Dask frame's are never collected. {way_out}"
        )
    return source.collect(lambda part: part)[0]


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

    def __init__(
        self, partitions: list[Any], steps: tuple[Callable[[Any], Any], ...] = (), frame: Any = None
    ) -> None:
        self._partitions, self._steps, self._frame = partitions, steps, frame

    def map(self, function: Callable[[Any], Any]) -> "DaskSource":
        return DaskSource(self._partitions, (*self._steps, function), self._frame)

    def to_frame(self) -> Any:
        """The parts as a Dask frame or series, which Dask pairs with the input by partition.

        One built from delayed parts would be joined by index, which restarts in each file.
        """
        steps = _Steps(self._steps)
        meta = steps(self._frame._meta)
        return self._frame.map_partitions(steps, meta=meta, enforce_metadata=False)

    def delayed(self) -> list[Any]:
        import dask

        # One task for all the steps, so that no intermediate copy waits in a worker's memory.
        task = dask.delayed(_Steps(self._steps), name="probreg", pure=False)
        return [task(partition) for partition in self._partitions]

    def collect(self, function: Callable[[Any], Any]) -> list[Any]:
        import dask

        results = dask.compute(*self.map(function).delayed())
        return [result for result in results if result is not None]


def parts_of(data: Any, **beside: Any) -> Source:
    """A Dask frame's partitions, or other data as one part. `beside` is to be paired with it."""
    if not is_dask_frame(data):
        return LocalSource([data])
    for name, given in beside.items():
        if name == "sets" and given is not None:
            raise DataError(
                "sets= needs the rows in memory, since a Dask frame may split a set between "
                "partitions. Pass the frame's .compute()."
            )
        if not isinstance(given, str | Real | None):
            raise DataError(
                f"With a Dask frame, give {name}= as one of its column names: values from "
                "elsewhere cannot be paired with its rows."
            )
    return DaskSource(data.to_delayed(), frame=data.copy())


class _Steps:
    def __init__(self, steps: tuple[Callable[[Any], Any], ...]) -> None:
        self.steps, self._token = steps, uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        """Spares Dask from hashing a whole fit to name the task."""
        return self._token

    def __call__(self, part: Any) -> Any:
        for step in self.steps:
            if part is not None:
                part = step(part)
        return part

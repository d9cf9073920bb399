"""Moves a Dask frame's rows, so that each group lies whole in one part."""

from collections.abc import Callable
from typing import Any

import numpy as np

from probreg.data.frames.source import DaskSource
from probreg.data.groups import GroupRows
from probreg.data.schema import Observations
from probreg.likelihood.fewer_rows import concatenate

# Every partition sends a piece to every part, so parts are few.
_ROWS_IN_A_PART, _MOST_PARTS = 100_000, 256


def by_whole_groups(source: Any, n_rows: int, prepare: Callable[[Observations], Any]) -> DaskSource:
    """`prepare` of each new part. The workers keep them, since a fit makes many passes."""
    import dask

    partitions = source.delayed()
    count = min(len(partitions), 1 + n_rows // _ROWS_IN_A_PART, _MOST_PARTS)
    pieces = [dask.delayed(_split)(partition, count) for partition in partitions]
    join = dask.delayed(lambda *own: _joined(own, prepare), name="probreg-groups", pure=False)
    parts = (join(*(each[part] for each in pieces)) for part in range(count))
    return DaskSource(list(dask.persist(*parts)))


def _split(rows: Observations | None, count: int) -> list[Observations | None]:
    if rows is None:
        return [None] * count
    parts = rows.groups[0].codes % count
    members = np.split(np.argsort(parts, kind="stable"), np.bincount(parts, None, count).cumsum())
    return [rows.take(chosen) if len(chosen) else None for chosen in members[:count]]


def _joined(pieces: tuple[Observations | None, ...], prepare: Callable[[Observations], Any]) -> Any:
    present = [each for each in pieces if each is not None]
    if not present:
        return None
    codes, x = map(np.concatenate, zip(*(each.groups[0] for each in present), strict=True))
    return prepare(concatenate(present)._replace(groups=(GroupRows(codes, x),)))

"""Sizes past which probreg refuses at once. docs/limits.md states them."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

from probreg.errors import DataError

MAX_CLASSES = 200
MAX_LEVELS = 5_000
# The terms that may vary by one grouping factor.
MAX_GROUP_TERMS = 20
MAX_FORMULA_COLUMNS = 20_000
# Anything with standard errors holds several square matrices of this side.
MAX_DENSE_COEFFICIENTS = 5_000
MAX_COEFFICIENTS = 10_000_000
MAX_MAGNITUDE = 1e100
# A set with one case can have any size.
MAX_ROWS_IN_A_SET_OF_SEVERAL_CASES = 10_000
# A transform with no weighted form learns from the rows, repeated by their counts.
MAX_REPEATED_ROWS = 50_000_000
# statsmodels' softmax takes no weights, so validate() repeats the rows by their counts.
MAX_ROWS_REPEATED_TO_VALIDATE = 1_000_000


@functools.cache
def memory_budget() -> float:
    """The bytes that one array may take: half of the machine's or the container's memory."""
    import psutil

    return min([psutil.virtual_memory().total, *cgroup_limits(Path("/"))]) / 2


def cgroup_limits(root: Path) -> Iterator[int]:
    """Linux's limits on this process's group and those above it, which psutil does not read."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for level in (own := Path(group.lstrip("/")), *own.parents):
            # Most groups have no such file, or the word "max" in it.
            with contextlib.suppress(OSError, ValueError):
                yield int((root / "sys/fs/cgroup" / controller / level / name).read_text())


def check_memory(numbers: float, what: str, way_out: str) -> None:
    """Refuse before allocating `numbers` float64 values that would not fit."""
    if 8 * numbers > memory_budget():
        raise DataError(
            f"{what} would take {8 * numbers / 1e9:,.1f} GB, and the limit is half of this "
            f"machine's or container's memory ({memory_budget() / 1e9:,.1f} GB). {way_out}"
        )


def check_set_size(rows: int) -> None:
    if rows > MAX_ROWS_IN_A_SET_OF_SEVERAL_CASES:
        raise DataError(
            f"A set with several cases has {rows:,} rows, and the limit is "
            f"{MAX_ROWS_IN_A_SET_OF_SEVERAL_CASES:,}. Sets so large need no conditioning: leave "
            "sets= out, and add their column to the formula as a factor, with C()."
        )


def check_dense(coefficients: int, what: str) -> None:
    if coefficients > MAX_DENSE_COEFFICIENTS:
        raise DataError(
            f"This model has {coefficients:,} coefficients, and the limit for {what} is "
            f"{MAX_DENSE_COEFFICIENTS:,}. Use fewer terms, levels or classes, or use map() "
            "for estimates and predictions without intervals."
        )

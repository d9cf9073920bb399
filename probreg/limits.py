"""Sizes past which probreg refuses at once. docs/limits.md states them."""

import os

from probreg.errors import DataError

MAX_CLASSES = 200
MAX_LEVELS = 5_000
MAX_FORMULA_COLUMNS = 20_000
# Anything with standard errors holds several square matrices of this side.
MAX_DENSE_COEFFICIENTS = 5_000
MAX_COEFFICIENTS = 10_000_000
MAX_MAGNITUDE = 1e100
# A transform with no weighted form learns from the rows, repeated by their counts.
MAX_REPEATED_ROWS = 50_000_000
# statsmodels' softmax takes no weights, so validate() repeats the rows by their counts.
MAX_ROWS_REPEATED_TO_VALIDATE = 1_000_000


def memory_budget() -> float:
    """The bytes that one array may take: half of the machine's memory."""
    if not hasattr(os, "sysconf"):
        return 8e9
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2


def check_memory(numbers: float, what: str, way_out: str) -> None:
    """Refuse before allocating `numbers` float64 values that would not fit."""
    if 8 * numbers > memory_budget():
        raise DataError(
            f"{what} would take {8 * numbers / 1e9:,.1f} GB, and the limit is half of this "
            f"machine's memory ({memory_budget() / 1e9:,.1f} GB). {way_out}"
        )


def check_dense(coefficients: int, what: str) -> None:
    if coefficients > MAX_DENSE_COEFFICIENTS:
        raise DataError(
            f"This model has {coefficients:,} coefficients, and the limit for {what} is "
            f"{MAX_DENSE_COEFFICIENTS:,}. Use fewer terms, levels or classes, or use map() "
            "for estimates and predictions without intervals."
        )

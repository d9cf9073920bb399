"""The one rule for pairing values, such as y or the weights, with the rows.

An index that runs 0, 1, 2... may be the original one, or may have been reset or never set. So it
cannot vouch for a pairing that differs from the order of the rows.
"""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from probreg.errors import DataError


def paired(values: pd.Series, name: str, rows: pd.Index) -> pd.Series:
    """`values` in the order of `rows`."""
    if values.index.equals(rows):
        return values
    _refuse_renumbered(values.index, name, rows, "the rows")
    if not (values.index.is_unique and rows.is_unique):
        raise _unpaired(name, "the rows", "one has repeated labels")
    if not rows.isin(values.index).all():
        raise _unpaired(name, "the rows", "it lacks some of their labels")
    return values.reindex(rows)


def check_same_order(index: pd.Index, name: str, other: pd.Index, other_name: str) -> None:
    """Rows with no index are paired by position, so the Series beside them must agree."""
    if not index.equals(other):
        raise DataError(
            f"The index of {name} differs from that of {other_name}, and the rows have no index "
            f"to say which order is theirs. If both are in the rows' order, pass {name}.to_numpy()."
            f" If the labels are right, put both in that order with .loc[]."
        )


def check_columns(columns: Mapping[Any, Any]) -> None:
    """A dict's Series are joined by index, under the same rule."""
    indexes = {
        f"column {name!r}": values.index
        for name, values in columns.items()
        if isinstance(values, pd.Series)
    }
    longest = max(indexes, key=lambda name: len(indexes[name]), default="")
    has_arrays = any(
        pd.api.types.is_list_like(values) and not isinstance(values, pd.Series)
        for values in columns.values()
    )
    for name, index in indexes.items():
        if not index.equals(indexes[longest]):
            _refuse_renumbered(indexes[longest], longest, index, name)
            if has_arrays:
                raise _unpaired(longest, name, "another column has no index to follow them by")


def _refuse_renumbered(index: pd.Index, name: str, rows: pd.Index, rows_name: str) -> None:
    """The exception is rows that were only filtered, beside a column of the whole frame.

    They must end on its last label, which rows that were renumbered after a drop cannot reach.
    """
    is_filtered = (
        0 < len(rows) < len(index)
        and rows.is_monotonic_increasing
        and rows.isin(index).all()
        and rows[-1] == index[-1]
    )
    if _is_fresh(rows) or (_is_fresh(index) and not is_filtered):
        cause = "one runs 0, 1, 2..., as after reset_index() or pd.Series(values)"
        if len(index) != len(rows):
            cause += f" ({len(index):,} values against {len(rows):,})"
        raise _unpaired(name, rows_name, cause)


def _is_fresh(index: pd.Index) -> bool:
    return len(index) > 0 and index.equals(pd.RangeIndex(len(index)))


def _unpaired(name: str, rows_name: str, cause: str) -> DataError:
    return DataError(
        f"The index of {name} does not match the index of {rows_name}, and {cause}, so it is not "
        f"clear which value belongs to which row. To pair by position, pass {name} as an array "
        "with one value for each row: .to_numpy(). To pair by label, select with "
        ".loc[frame.index], before any reset_index()."
    )

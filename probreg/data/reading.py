"""Reads the predictors from a frame or a matrix, and marks the complete rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.array_types import Array, Matrix
from probreg.data.formula.encoder import ArrayEncoder, Encoder
from probreg.data.formula.expression import Expression
from probreg.data.frames.column import Column, check_finite, require_numbers
from probreg.data.frames.frame import MOST_NUMBERS_COPIED, Frame, is_frame
from probreg.data.input_rows import InputRows
from probreg.errors import DataError
from probreg.limits import MAX_MAGNITUDE
from probreg.threads import spans, thread_map

_NUMBERS_AT_ONCE = 500_000


def read_columns(table: Frame, expressions: Sequence[Expression]) -> InputRows:
    """The columns that a formula's predictors use."""
    names = dict.fromkeys(name for expression in expressions for name in expression.variables)
    required = {name for expression in expressions for name in expression.required}
    columns = {name: Column.read(name, table.series(name)) for name in names}
    complete = np.ones(len(table), dtype=bool)

    def is_filled(column: Column) -> bool:
        return column.kind == "real" and check_finite(column.name, column.values, table.index)

    each = list(columns.values())
    found = thread_map(is_filled, each) if table.borrowed else map(is_filled, each)
    for column, filled in zip(each, found, strict=True):
        if column.name in required and not filled:
            complete &= ~column.missing()
    return InputRows(columns, table.index, complete, table=table, borrowed=table.borrowed)


def read_matrix(data: Any, encoder: ArrayEncoder, keep: bool = True) -> InputRows:
    """A numeric array, sparse matrix or frame, with a frame's columns matched by name.

    An array to `keep` is copied, unless it is large.
    """
    names, table, borrowed = encoder.variables, None, False
    is_array = isinstance(data, np.ndarray)
    if not is_array and is_frame(data):
        table = data if isinstance(data, Frame) else Frame(data)
        wanted = names if encoder.named or set(names) <= set(table.names) else table.names
        x = table.numbers(wanted)
        borrowed = table.borrowed and isinstance(x, np.ndarray) and not x.flags.writeable
        if x is None:
            x = np.empty((len(table), len(wanted)), order="F")
            for j, name in enumerate(wanted):
                x[:, j] = require_numbers(Column.read(name, table.series(name)), "as in training")
    elif not is_array and sparse.issparse(data):
        x = sparse.csr_array(data, dtype=float, copy=True)
        x.sum_duplicates()
    else:
        x = as_matrix(data)
        borrowed = x.size > MOST_NUMBERS_COPIED
        x = x if borrowed else x.astype(float, copy=keep)
    if x.shape[1] != len(names):
        raise DataError(
            f"X has {x.shape[1]:,} columns, but the model has {len(names):,}. "
            "Pass one row as X[[i]] or X.reshape(1, -1)."
        )
    index = pd.RangeIndex.from_range(range(x.shape[0])) if table is None else table.index
    return InputRows(x, index, _complete_rows(x, names, index), table=table, borrowed=borrowed)


def as_matrix(data: Any) -> Array:
    """A two-dimensional numeric array. One dimension is taken as a single column."""
    try:
        is_masked = isinstance(data, np.ma.MaskedArray)
        x = np.asarray(np.ma.filled(data.astype(float), np.nan) if is_masked else data)
        if x.dtype.kind == "O":
            x = np.where(pd.isna(x), np.nan, x)
        if x.dtype.kind in "OUS":
            x = x.astype(float)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"X must be a table of numbers ({error}). For text columns, pass a frame."
        ) from error
    if x.dtype.kind not in "fiub" or x.ndim not in (1, 2):
        raise DataError(
            f"X must be a table of real numbers, rows by columns, not {x.dtype} of shape {x.shape}."
        )
    return x[:, None] if x.ndim == 1 else x


def _complete_rows(x: Matrix, names: Sequence[str], index: pd.Index) -> Array:
    """Finds NaN and infinity with one product: either makes its row's sum unusual."""
    is_small = isinstance(x, np.ndarray) and x.size <= _NUMBERS_AT_ONCE
    if x.dtype.kind != "f" or (is_small and _sum_of_squares(x) < MAX_MAGNITUDE):
        return np.ones(x.shape[0], dtype=bool)
    mix = 1 + np.arange(x.shape[1]) / max(1, x.shape[1])
    with np.errstate(invalid="ignore", over="ignore"):
        if sparse.issparse(x):
            sums = x @ mix
        else:
            blocks = spans(len(x), _NUMBERS_AT_ONCE // max(1, x.shape[1]))
            sums = np.concatenate(thread_map(lambda rows: x[rows] @ mix, blocks))
    complete = np.abs(sums) < MAX_MAGNITUDE
    if not complete.all():
        rows = np.flatnonzero(~complete)
        odd = sparse.coo_array(x[rows].astype(float))
        for j in np.unique(odd.col[np.abs(odd.data) > MAX_MAGNITUDE]):
            here = odd.col == j
            check_finite(names[j], odd.data[here], index[rows[odd.row[here]]])
        complete[rows] = ~np.isnan(sums[rows])
    return complete


def _sum_of_squares(x: Array) -> float:
    values = x.ravel("K")
    return float(np.vdot(values, values))


def _row_or_column(series: pd.Series, variables: Sequence[str]) -> pd.DataFrame:
    """One row, as from frame.iloc[0], or the values of a model's only variable."""
    if len(variables) == 1 and variables[0] not in series.index:
        return series.to_frame(variables[0] if series.name is None else series.name)
    return pd.DataFrame([series])


def read_predictors(data: Any, encoder: Encoder, keep: bool) -> InputRows:
    if isinstance(data, pd.Series):
        data = _row_or_column(data, encoder.variables)
    if isinstance(encoder, ArrayEncoder):
        return read_matrix(data, encoder, keep)
    return read_columns(Frame(data), [factor.expression for factor in encoder.factors.values()])

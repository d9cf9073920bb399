"""One read-only view of a pandas, polars or pyarrow frame."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from probreg.array_types import Array, Matrix
from probreg.data.frames.column import Column
from probreg.data.frames.pairing import check_columns, paired
from probreg.errors import DataError, unknown_name

# Larger data are used where they lie, and guarded by a fingerprint.
MOST_NUMBERS_COPIED = 1_000_000


def is_dask_frame(data: Any) -> bool:
    return hasattr(type(data), "to_delayed") and hasattr(data, "columns")


def is_frame(data: Any) -> bool:
    if isinstance(data, Mapping | Frame) or _is_records(data):
        return True
    return hasattr(data, "columns") and not is_dask_frame(data)


def _is_records(data: Any) -> bool:
    is_list = isinstance(data, list | tuple) and len(data) > 0
    return is_list and all(isinstance(row, Mapping) for row in data)


class Frame:
    """A snapshot of a frame: later edits to the caller's frame do not reach it.

    A large one is `borrowed`: an edit to an array that the frame was built on does reach it.
    """

    def __init__(self, data: Any) -> None:
        if isinstance(data, Mapping):
            data = _frame_from_mapping(data)
        elif _is_records(data):
            data = pd.DataFrame(list(data))
        self.has_index = isinstance(data, pd.DataFrame)
        if self.has_index:
            labels = data.columns.tolist()
            self.borrowed = len(data.index) * len(labels) > MOST_NUMBERS_COPIED
            self._frame = data.copy(deep=not self.borrowed)
            self.index = self._frame.index
        else:
            frame = _as_narwhals(data)
            self._frame = frame.to_native()
            self.index = pd.RangeIndex(len(frame))
            labels = frame.columns
            self.borrowed = len(frame) * len(labels) > MOST_NUMBERS_COPIED
        self.names = [str(label) for label in labels]
        self._labels = dict(zip(self.names, labels, strict=True))

    def __len__(self) -> int:
        return len(self.index)

    def series(self, name: str) -> pd.Series:
        if name not in self._labels:
            raise DataError(unknown_name("column", name, self.names))
        if len(self._labels) < len(self.names) and self.names.count(name) > 1:
            raise DataError(f"The data have several columns named {name!r}. Rename or drop one.")
        if self.has_index:
            return self._frame[self._labels[name]]
        series = _to_pandas(nw.from_native(self._frame, eager_only=True)[name])
        return series if self.borrowed else series.copy()

    def all_numeric(self, names: Sequence[str]) -> bool:
        if self._is_matrix(names) or self._is_sparse(names):
            return True
        return all(Column.read(name, self.series(name)).is_numeric for name in names)

    def numbers(self, names: Sequence[str]) -> Matrix | None:
        """These columns as one matrix, without a copy if possible, if all are plain numbers."""
        if self._is_sparse(names):
            columns = self._frame[[self._labels[name] for name in names]]
            return sparse.csr_array(columns.sparse.to_coo(), dtype=float)
        return self._frame.to_numpy(dtype=float) if self._is_matrix(names) else None

    def _is_sparse(self, names: Sequence[str]) -> bool:
        """Whether all are sparse columns of numbers that leave out their zeros."""
        if not (self.has_index and names and len(self._labels) == len(self.names)):
            return False
        dtypes = (self.series(name).dtype for name in names)
        return all(
            isinstance(t, pd.SparseDtype)
            and t.kind in "fiub"
            and t == pd.SparseDtype(t.subtype, t.type(0))
            for t in dtypes
        )

    def _is_matrix(self, names: Sequence[str]) -> bool:
        if not self.has_index or list(names) != self.names:
            return False
        return all(isinstance(t, np.dtype) and t.kind in "fiub" for t in set(self._frame.dtypes))


def by_row(values: Any, name: str, index: pd.Index, by_index: bool) -> pd.Series | Array:
    """A copy, with one value for each row. A series is paired by index if the rows have one."""
    if hasattr(type(values), "to_delayed"):
        values = values.compute()
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, pd.Series):
        values = paired(values, name, index) if by_index else values
    elif not isinstance(values, np.ndarray) and nw.dependencies.is_into_series(values):
        values = _to_pandas(nw.from_native(values, series_only=True))
    else:
        listed = isinstance(values, list | tuple)
        if not listed and not isinstance(values, pd.api.extensions.ExtensionArray):
            values = np.asanyarray(values)
        shape = np.asarray(values, dtype=object).shape if listed else values.shape
        if shape[1:] == (1,):
            values = [row[0] for row in values] if listed else np.ravel(values)
        elif len(shape) != 1:
            raise DataError(f"{name} must hold one value for each row, but has shape {shape}.")
        if type(values) is not np.ndarray or values.dtype.kind not in "fiub":
            values = pd.Series(values, copy=False)
    if len(values) != len(index):
        raise DataError(f"{name} has {len(values):,} values, but there are {len(index):,} rows.")
    return values.copy()


def _frame_from_mapping(data: Mapping[Any, Any]) -> pd.DataFrame:
    check_columns(data)
    one_row = all(np.ndim(values) == 0 for values in data.values())
    try:
        return pd.DataFrame([dict(data)] if one_row else dict(data))
    except ValueError as error:
        raise DataError(f"The columns do not make a table: {error}.") from error


def _as_narwhals(data: Any) -> Any:
    try:
        frame = nw.from_native(data)
    except TypeError as error:
        way_out = "For arrays, use Model.from_arrays(X, y)."
        if isinstance(data, str | os.PathLike):
            way_out = "Read a file first, as with probreg.read, and call Model(formula, frame)."
        raise DataError(
            f"data must be a pandas, polars, pyarrow or Dask frame, not {type(data).__name__}. "
            + way_out
        ) from error
    return frame.collect() if isinstance(frame, nw.LazyFrame) else frame.clone()


def _to_pandas(series: Any) -> pd.Series:
    dtype, native = series.dtype, series.to_native()
    if dtype == nw.Enum:
        return pd.Series(pd.Categorical(series.to_numpy(), list(dtype.categories), ordered=True))
    if dtype == nw.Categorical:
        # The order of an unordered dictionary is an accident of storage.
        if getattr(getattr(native, "type", None), "ordered", False):
            return native.to_pandas()
        return pd.Series(series.to_list(), dtype=object)
    values = pd.Series(series.to_numpy(), copy=False)
    return values.astype("Int64") if dtype.is_integer() and series.null_count() else values

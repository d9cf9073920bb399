"""A column in one of a few plain forms, whatever dtype it was stored in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Number, Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from probreg.array_types import Array
from probreg.errors import DataError, listing
from probreg.limits import MAX_MAGNITUDE

Kind = Literal["real", "integer", "boolean", "text", "declared", "date"]
NUMERIC_KINDS = ("real", "integer", "boolean")
UNSEEN = -2

_KIND_OF_DTYPE: dict[str, Kind] = {"f": "real", "i": "integer", "u": "integer", "b": "boolean"}
_KIND_OF_CONTENT: dict[str, Kind] = {
    "integer": "integer",
    "integer-na": "integer",
    "boolean": "boolean",
    **dict.fromkeys(("floating", "mixed-integer-float", "decimal", "empty"), "real"),
    **dict.fromkeys(("datetime64", "datetime", "date", "time", "period"), "date"),
    **dict.fromkeys(("timedelta64", "timedelta"), "date"),
}


@dataclass(frozen=True)
class Column:
    """Numbers as float64 with NaN for missing, or codes into `labels` with -1 for missing.

    `float32` says that the numbers were widened from it: its 0.3 is 0.30000001 here.
    `is_ordered` says that the labels are those of an ordered Categorical.
    """

    name: str
    kind: Kind
    values: Array
    labels: tuple[Any, ...] = ()
    float32: bool = False
    is_ordered: bool = False

    @classmethod
    def read(cls, name: str, series: Any) -> "Column":
        """From a Series, or from an array of numbers."""
        if isinstance(series.dtype, pd.ArrowDtype):
            series = _without_dictionary(series)
        dtype = series.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return cls.declared(name, series.array.codes, dtype.categories, bool(dtype.ordered))
        if dtype.kind == "c":
            raise DataError(f"Column {name!r} holds complex numbers. Pass real ones.")
        kind = _KIND_OF_DTYPE.get(dtype.kind) or _KIND_OF_CONTENT.get(infer_dtype(series), "text")
        if kind not in NUMERIC_KINDS:
            return cls._read_labels(name, kind, series)
        float32 = dtype.kind == "f" and np.dtype(_number_type(dtype)) == np.float32
        if isinstance(dtype, np.dtype) and dtype.kind != "O":
            numbers = series if isinstance(series, np.ndarray) else series.values
            return cls(name, kind, np.asarray(numbers, dtype=float), (), float32)
        return cls(name, kind, series.to_numpy(dtype=float, na_value=np.nan), (), float32)

    @classmethod
    def declared(cls, name: str, codes: Array, levels: Any, is_ordered: bool = False) -> "Column":
        coded = _without_blank_labels(codes.astype(np.intp), levels)
        return cls(name, "declared", *coded, is_ordered=is_ordered)

    @classmethod
    def _read_labels(cls, name: str, kind: Kind, series: pd.Series) -> "Column":
        try:
            codes, uniques = series.array.factorize()
        except (TypeError, NotImplementedError) as error:
            raise DataError(
                f"Column {name!r} holds lists or other containers. Give each cell one value."
            ) from error
        column = cls(name, kind, *_without_blank_labels(codes, uniques))
        return column._without_blanks() if series.dtype == object else column

    def _without_blanks(self) -> "Column":
        """Numbers among blank cells, as from a spreadsheet, or of mixed types, are numbers."""
        if not all(isinstance(label, Real | Decimal) or _is_blank(label) for label in self.labels):
            return self
        numbers = [label for label in self.labels if not _is_blank(label)]
        if not numbers:
            return self
        values = [np.nan if _is_blank(label) else label for label in self.labels]
        kind = _KIND_OF_CONTENT.get(infer_dtype(numbers), "real")
        return Column(self.name, kind, np.array([*values, np.nan], dtype=float)[self.values])

    @property
    def is_numeric(self) -> bool:
        return self.kind in NUMERIC_KINDS

    @property
    def holds_text(self) -> bool:
        return any(isinstance(label, str) for label in self.labels)

    def missing(self) -> Array:
        return np.isnan(self.values) if self.is_numeric else self.values < 0

    def take(self, rows: Any) -> "Column":
        return replace(self, values=self.values[rows])

    def check_ids(self) -> None:
        """A float cannot hold every long whole number, so different people may have merged."""
        largest = 2.0 ** (24 if self.float32 else 53)
        if self.kind == "real" and (np.abs(self.values) > largest).any():
            raise DataError(
                f"Column {self.name!r} holds codes too long for its floating-point type, so "
                "different codes may have been rounded to one. Read it from its source as text, "
                f"as with read_csv(..., dtype={{{self.name!r}: str}}). If you know that "
                "no digit was lost, give it the 'category' dtype."
            )

    def labelled(self) -> tuple[Array, tuple[Any, ...]]:
        """Codes and labels, for numbers too."""
        if not self.is_numeric:
            return self.values, self.labels
        codes, uniques = self._factorised()
        if self.kind == "integer" and max(map(abs, uniques), default=0) >= 2**53:
            raise DataError(
                f"Column {self.name!r} holds codes too long to tell apart as numbers. "
                "Make them text, with .astype(str)."
            )
        as_label = {"real": float, "integer": int, "boolean": bool}[self.kind]
        return codes, tuple(map(_as_typed if self.float32 else as_label, uniques))

    def _factorised(self) -> tuple[Array, Sequence[float]]:
        """Small whole numbers serve as their own codes, which is quicker than hashing them."""
        values = self.values
        are_counts = self.kind != "real" and len(values) and values.min() >= 0
        if are_counts and (highest := int(values.max())) < len(values) / 4:
            return values.astype(np.intp), range(highest + 1)
        codes, uniques = pd.factorize(values, size_hint=64)
        return codes, uniques.tolist()

    def counts(self, weights: Array | None) -> dict[Any, float]:
        """The weight of each label that has rows. No value may be missing."""
        codes, labels = self.labelled()
        totals = np.bincount(codes, weights, minlength=len(labels)).tolist()
        return {label: float(total) for label, total in zip(labels, totals, strict=True) if total}

    def positions_in(self, levels: Sequence[Any]) -> Array:
        """Each row's position in `levels`: -1 where missing, UNSEEN where it is not there."""
        codes, labels = self.labelled()
        if self.float32:
            levels = [_as_typed(each) if isinstance(each, float) else each for each in levels]
        return np.array([*find_labels(labels, levels), -1], dtype=np.intp)[codes]

    def label_at(self, row: int) -> Any:
        codes, labels = self.take([row]).labelled()
        return labels[codes[0]] if codes[0] >= 0 else None

    def series(self, keep_booleans: bool = False, keep_missing: bool = False) -> pd.Series:
        """The form a formula computes on. Numbers are floats, so that no integer overflows."""
        if keep_booleans and self.kind == "boolean":
            nullable = keep_missing and self.missing().any()
            return pd.Series(self.values).astype("boolean" if nullable else bool)
        if self.is_numeric:
            return pd.Series(self.values, copy=False)
        values = pd.Series(pd.Categorical.from_codes(self.values, pd.Index(list(self.labels))))
        return values if self.kind == "declared" else pd.Series(values.to_numpy())


def _without_blank_labels(codes: Array, uniques: Any) -> tuple[Array, tuple[Any, ...]]:
    """The codes, with -1 for a blank label, and the labels as Python's own values."""
    labels = tuple(map(plain, uniques.tolist()))
    if blank := [i for i, label in enumerate(labels) if _is_blank(label)]:
        codes = np.where(np.isin(codes, blank), -1, codes)
    return codes, labels


def _without_dictionary(series: pd.Series) -> pd.Series:
    """An Arrow dictionary declares its levels only if ordered: otherwise storage chose them."""
    arrow_type = series.dtype.pyarrow_dtype
    if not hasattr(arrow_type, "ordered"):
        return series
    values = series.array.__arrow_array__()
    if arrow_type.ordered:
        return values.to_pandas()
    return pd.Series(pd.arrays.ArrowExtensionArray(values.cast(arrow_type.value_type)))


def _number_type(dtype: Any) -> Any:
    return getattr(dtype, "numpy_dtype", dtype.type)


def _as_typed(value: Any) -> float:
    """The shortest decimal that gives this float32."""
    return float(str(np.float32(value)))


def _is_blank(label: Any) -> bool:
    return isinstance(label, str) and not label.strip()


def plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) else label


def find_labels(labels: Iterable[Any], levels: Sequence[Any]) -> list[int]:
    """Positions in `levels`. A number also matches the text that spells it: 1, 1.0 and "1"."""
    exact, labels = dict(zip(levels, range(len(levels)), strict=True)), list(labels)
    # Effects look up each level in turn, so spelling them all each time would be quadratic.
    found = [exact.get(label, UNSEEN) for label in labels]
    if UNSEEN not in found or {*map(type, labels), *map(type, levels)} == {int}:
        return found
    spelt = {spelling(level): i for i, level in enumerate(levels)}
    return [exact.get(label, spelt.get(spelling(label), UNSEEN)) for label in labels]


def spelling(label: Any) -> str:
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def row_label(index: pd.Index, position: Any) -> str:
    return repr(plain(index[int(position)]))


def check_finite(name: str, values: Array, index: pd.Index) -> bool:
    """Refuse infinity, and numbers whose squares would overflow. False if there may be a NaN."""
    # Unlike @, einsum overflows without a warning. Unlike vdot, it copies no strided column.
    if np.einsum("i,i", values, values) < MAX_MAGNITUDE**2:
        return True
    bad = np.flatnonzero(np.abs(values) > MAX_MAGNITUDE)
    if len(bad):
        value = values[bad[0]]
        problem = f"infinite ({value})" if np.isinf(value) else f"too large ({value:g})"
        raise DataError(
            f"Column {name!r} is {problem} in row {row_label(index, bad[0])}"
            + (f" and {len(bad) - 1:,} more" if len(bad) > 1 else "")
            + ". Correct the value, or set it to NaN to drop the row."
        )
    return False


def require_numbers(column: Column, role: str) -> Array:
    """The values of a column that must be numeric."""
    if column.is_numeric:
        return column.values
    if all(isinstance(label, Number) for label in column.labels):
        return np.array([*column.labels, np.nan], dtype=float)[column.values]
    if column.missing().all():
        return np.full(len(column.values), np.nan)
    text = np.array([str(label) for label in column.labels], dtype=object)
    words = list(text[pd.isna(pd.to_numeric(text, errors="coerce"))])
    raise DataError(
        f"Column {column.name!r} must hold numbers ({role}), but it holds text such as "
        f"{listing(words or column.labels, 3)}. Convert it with pandas.to_numeric."
    )

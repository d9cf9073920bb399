"""A factor in formulaic's sense: one column or expression, numeric or categorical."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from scipy import sparse

from probreg.array_types import Array, Matrix
from probreg.data.formula.comparisons import check_new_labels
from probreg.data.formula.expression import AsFactor, Expression
from probreg.data.frames.column import UNSEEN, Column, require_numbers, row_label
from probreg.data.frames.levels import Tally, factor_levels
from probreg.errors import DataError, listing
from probreg.limits import MAX_MAGNITUDE


class Coding(NamedTuple):
    """Column names, and for a categorical factor the sparse (levels, columns) matrix."""

    names: tuple[str, ...]
    matrix: Matrix | None = None


class Evaluated(NamedTuple):
    """An expression's value: one column of labels, or named columns of numbers."""

    columns: tuple[Column, ...]
    declared: AsFactor | None = None
    spans_intercept: bool = False

    @property
    def is_categorical(self) -> bool:
        return self.declared is not None or not self.columns[0].is_numeric


def evaluate(
    expression: Expression, columns: Mapping[str, Column], extend: bool = False
) -> Evaluated:
    source = expression.source
    if expression.is_column:
        return Evaluated((columns[source],))
    value = expression.evaluate(columns, extend)
    if isinstance(value, AsFactor):
        name = expression.wrapped_column
        column = columns[name] if name else _as_column(source, value.data, expression, columns)
        whole = all(columns[each].kind != "real" for each in expression.variables)
        if whole and column.kind == "real" and np.all(np.mod(column.values, 1) == 0):
            column = replace(column, kind="integer")
        return Evaluated((column,), replace(value, data=None))
    fields, spans_intercept = None, False
    if isinstance(value, FactorValues):
        metadata = value.__formulaic_metadata__
        if metadata.kind.value == "categorical":
            raise DataError(
                f"{source} is not supported. Write C() for a factor, and to hash or merge its "
                "levels, add the result to the data as a column."
            )
        value, fields = value.__wrapped__, metadata.column_names
        spans_intercept = metadata.spans_intercept
    if isinstance(value, np.ndarray) and value.ndim == 2:
        value = dict(zip(fields or range(value.shape[1]), value.T, strict=True))
    if isinstance(value, dict | pd.DataFrame):
        named = {f"{source}[{key}]": values for key, values in value.items()}
    else:
        named = {source: value}
    if not named:
        raise DataError(f"{source} gives no columns. Raise its degree, or remove it.")
    parts = tuple(_as_column(name, values, expression, columns) for name, values in named.items())
    return Evaluated(parts, spans_intercept=spans_intercept)


def _as_column(
    name: str, values: Any, expression: Expression, columns: Mapping[str, Column]
) -> Column:
    if np.shape(values) != columns[expression.variables[0]].values.shape:
        raise DataError(f"{name} does not give one value for each row. Add it as a column.")
    return Column.read(name, pd.Series(values, copy=False))


def check_defined(evaluated: Evaluated, expression: Expression, index: pd.Index) -> None:
    """Refuse a transform that fails on a complete row: dropping the row would hide it."""
    if expression.is_column:
        return
    for column in evaluated.columns:
        bad = ~(np.abs(column.values) <= MAX_MAGNITUDE) if column.is_numeric else column.missing()
        if bad.any():
            row = bad.argmax()
            result = column.values[row] if column.is_numeric else "missing"
            raise DataError(
                f"{expression.source} is {result} in row {row_label(index, row)} ({bad.sum():,} "
                f"in all), where {listing(expression.variables)} has a value. Change the formula, "
                "or set those values to NaN to drop the rows."
            )


def check_row_by_row(
    expression: Expression, columns: Mapping[str, Column], whole: Evaluated
) -> None:
    """Refuse an expression such as x.rank(), which would mean something else on new data."""
    if expression.wrapped_column:
        return
    size = len(whole.columns[0].values)
    for rows in (np.arange(size - 1, -1, -max(2, size // 40)), np.array([size // 2])):
        try:
            few = evaluate(expression, {v: columns[v].take(rows) for v in expression.variables})
            same = all(
                _same(part, column.take(rows))
                for part, column in zip(few.columns, whole.columns, strict=True)
            )
        except ValueError:
            same = False
        if not same:
            raise DataError(
                f"The value of {expression.source} in one row depends on the other rows, so it "
                "would change on new data. Use center(), scale(), poly() or bs(), which keep "
                "their training values, or add it to the data as a column."
            )


def _same(first: Column, second: Column) -> bool:
    if first.is_numeric and second.is_numeric:
        return np.allclose(first.values, second.values, rtol=1e-9, atol=1e-12, equal_nan=True)
    return all(first.label_at(i) == second.label_at(i) for i in range(len(first.values)))


@dataclass(frozen=True)
class Factor:
    """`codings[reduced]` gives its columns with and without the one that an intercept covers."""

    expression: Expression
    levels: tuple[Any, ...] | None
    codings: tuple[Coding, Coding]
    text_variables: frozenset[str] = frozenset()

    @classmethod
    def numeric(cls, expression: Expression, names: Sequence[str], spans: bool) -> "Factor":
        return cls(expression, None, (Coding(tuple(names)), Coding(tuple(names[spans:]))))

    @classmethod
    def categorical(
        cls, expression: Expression, tally: Tally, declared: AsFactor | None
    ) -> "Factor":
        listed = declared.levels if declared else None
        if listed is not None and not pd.api.types.is_list_like(listed):
            raise DataError(f"In {expression.source}, levels= must be a list.")
        levels = factor_levels(
            tally, declared is not None, None if listed is None else list(listed)
        )
        try:
            contrasts = _contrasts(declared.contrasts if declared else None)
            full, reduced = (
                _coding(expression.source, contrasts, levels, r) for r in (False, True)
            )
        except (ValueError, TypeError, IndexError) as error:
            raise DataError(
                f"{expression.source} cannot be coded: {error} Its levels are {listing(levels)}."
            ) from error
        return cls(expression, levels, (full, reduced))

    @property
    def spans_intercept(self) -> bool:
        return self.levels is not None or self.codings[0].names != self.codings[1].names

    def values(self, columns: Mapping[str, Column], index: pd.Index, extend: bool = False) -> Array:
        """Level positions (rows,), or numbers (columns, rows). No input may be missing."""
        if not self.expression.wrapped_column:
            self._check_types(columns)
            check_new_labels(self.expression, columns)
        evaluated = evaluate(self.expression, columns, extend)
        check_defined(evaluated, self.expression, index)
        if self.levels is None:
            numbers = [require_numbers(column, "as in training") for column in evaluated.columns]
            return numbers[0][None] if len(numbers) == 1 else np.stack(numbers)
        (column,) = evaluated.columns
        positions = column.positions_in(self.levels)
        if (positions == UNSEEN).any():
            unseen = column.take(positions == UNSEEN).counts(None)
            raise DataError(
                f"Column {column.name!r} has the level {listing(unseen, 5)}, which no training "
                f"row had. The levels are {listing(self.levels)}. Recode it, or set it to missing."
            )
        return positions

    def knows(self, columns: Mapping[str, Column]) -> Array | bool:
        """Which rows hold only labels that the training rows had, and lie within its splines."""
        known: Array | bool = self.expression.covers(columns)
        for name, labels in self.expression.labels.items():
            known &= columns[name].positions_in(labels) != UNSEEN
        if self.levels is not None:
            (column,) = evaluate(self.expression, columns, extend=True).columns
            known &= column.positions_in(self.levels) != UNSEEN
        return known

    def _check_types(self, columns: Mapping[str, Column]) -> None:
        """I(x == "1") would be quietly false for the number 1."""
        for name in self.expression.variables:
            column, was_text = columns[name], name in self.text_variables
            if column.holds_text != was_text and not column.missing().all():
                then, now = ("text", "numbers") if was_text else ("numbers", "text")
                if not was_text and ".dt." in self.expression.source:
                    then = "dates"
                raise DataError(
                    f"Column {name!r} held {then} in training and holds {now} here, which changes "
                    f"the meaning of {self.expression.source}. Convert it to {then}."
                )

    def encode(self, values: Array, reduced: bool, as_sparse: bool) -> Matrix:
        """The (rows, columns) matrix of `values`."""
        names, matrix = self.codings[reduced]
        if matrix is None:
            numbers = values[len(values) - len(names) :].T
            return sparse.csr_array(numbers) if as_sparse else numbers
        return matrix[values] if as_sparse else matrix.toarray().T.take(values, axis=1).T


def _contrasts(given: Any) -> Contrasts:
    if given is None:
        return TreatmentContrasts()
    if isinstance(given, str):
        raise TypeError("Name contrasts without quotes, as contr.sum or Treatment('a').")
    if isinstance(given, type):
        given = given()
    return given if isinstance(given, Contrasts) else CustomContrasts(given)


def _coding(name: str, contrasts: Contrasts, levels: Sequence[Any], reduced: bool) -> Coding:
    if reduced and len(levels) == 1:
        # A column of zeros, so that the term is reported as aliased and does not vanish.
        return Coding((name,), sparse.csr_array(np.array([[0.0], [1.0]])))
    levels = list(levels)
    pattern = contrasts.get_factor_format(levels, reduced_rank=reduced)
    fields = contrasts.get_coding_column_names(levels, reduced_rank=reduced)
    if contrasts == TreatmentContrasts():
        matrix = _dummies(len(levels), reduced)
    else:
        values = contrasts.get_coding_matrix(levels, reduced)
        matrix = sparse.csr_array(np.asarray_chkfinite(values, float))
    return Coding(tuple(pattern.format(name=name, field=field) for field in fields), matrix)


@functools.lru_cache(maxsize=128)
def _dummies(levels: int, reduced: bool) -> Matrix:
    return sparse.eye_array(levels, levels - reduced, k=-reduced, format="csr")

"""The changes to one variable that an effect compares, and the design matrix under each."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from probreg.array_types import Array
from probreg.backends.matrices import Columns, Dense, Sparse
from probreg.data.column import Column
from probreg.data.design import Design
from probreg.data.encoder import Encoder
from probreg.data.levels import Tally
from probreg.data.moments import Moments
from probreg.data.sample import Sample
from probreg.data.schema import Schema
from probreg.errors import DataError
from probreg.predictors.basis import Basis
from probreg.results.quantities.smoothness import bracket, has_slope


class Scenario(NamedTuple):
    """Every row as observed, with a variable set to a value, with 1 added, or its derivative."""

    kind: Literal["observed", "set", "add one", "slope"]
    variable: str = ""
    value: Any = None


class Contrast(NamedTuple):
    """`changed` against `baseline`. A slope needs no baseline."""

    variable: str
    label: str
    changed: Scenario
    baseline: Scenario | None


def survey(design: Design, names: Sequence[str]) -> list[Tally | Moments]:
    """The labels of each text column and the moments of each numeric one, in one pass."""
    encoder = design.schema.encoder

    def of_column(column: Column, weights: Array | None) -> Tally | Moments:
        known = ~column.missing()
        if not known.all():
            column, weights = column.take(known), None if weights is None else weights[known]
        if column.kind in ("real", "integer"):
            return Moments.of(column.values[:, None], weights)
        return Tally.of(column, weights)

    parts = design.fitted.collect(
        lambda sample: [of_column(sample.column(name, encoder), sample.weights) for name in names]
    )
    return [type(found[0]).merge(found) for found in zip(*parts, strict=True)]


def factors_of(encoder: Encoder, variable: str) -> list[Any]:
    factors = getattr(encoder, "factors", {}).values()
    return [factor for factor in factors if variable in factor.expression.variables]


def levels_of(encoder: Encoder, variable: str, found: Tally | Moments) -> Sequence[Any] | None:
    """Baseline first, or None for a number with more than two values."""
    for factor in factors_of(encoder, variable):
        if factor.levels is not None and factor.expression.wrapped_column == variable:
            uncoded = abs(factor.codings[True].matrix).sum(axis=1)[: len(factor.levels)] == 0
            first = int(uncoded.argmax()) if uncoded.sum() == 1 else 0
            return [factor.levels[first], *factor.levels[:first], *factor.levels[first + 1 :]]
    if isinstance(found, Tally):
        return found.ordered()
    if not found.two_valued[0]:
        return None
    return [int(v) if v.is_integer() else float(v) for v in (found.low[0], found.high[0])]


def contrasts_of(
    design: Design, variable: str, found: Tally | Moments, as_ratio: bool
) -> list[Contrast]:
    if (levels := levels_of(design.schema.encoder, variable, found)) is not None:
        first, *others = (Scenario("set", variable, level) for level in levels)
        return [
            Contrast(variable, f"{each.value} vs {first.value}", each, first) for each in others
        ]
    assert isinstance(found, Moments)
    unit = float(found.sd[0])
    if as_ratio or not _has_slope(design, variable, unit):
        return [Contrast(variable, "+1", Scenario("add one", variable), Scenario("observed"))]
    return [Contrast(variable, "slope", Scenario("slope", variable, unit), None)]


def _transforms_of(encoder: Encoder, variable: str) -> list[Any]:
    return [each for each in factors_of(encoder, variable) if not each.expression.is_column]


def _has_slope(design: Design, variable: str, unit: float) -> bool:
    if not (transforms := _transforms_of(design.schema.encoder, variable)):
        return True
    return all(design.fitted.collect(functools.partial(has_slope, transforms, variable, unit)))


def column_of(like: Column, values: Sequence[Any]) -> Column:
    """Made-up values, in the form of a training column."""
    if like.is_numeric:
        return replace(like, values=np.array(values, dtype=float))
    codes = {label: code for code, label in enumerate(dict.fromkeys([*like.labels, *values]))}
    return replace(like, values=np.array([codes[value] for value in values]), labels=tuple(codes))


class Change(NamedTuple):
    """A change to a few columns of X, as it shows in Z. `mapping` is their rows of T.

    `shift` is the change to the offset, where the variable is the offset's column too.
    """

    delta: Dense | Sparse
    mapping: Array
    base: Columns | None = None
    shift: Any = None

    def logits(self, theta: Array) -> Array:
        change = self.delta.logits(theta @ self.mapping.T)
        return change if self.base is None else change + self.base.logits(theta)

    def shifted(self, values: Any) -> Any:
        return values if self.shift is None else values + self.shift.astype(values.dtype)

    def transpose_times(self, residual: Array) -> Array:
        change = self.delta.transpose_times(residual) @ self.mapping
        return change if self.base is None else change + self.base.transpose_times(residual)

    def dense(self) -> Array:
        change = self.mapping.T @ self.delta.dense()
        return change if self.base is None else change + self.base.dense()

    def take(self, rows: Any) -> "Change":
        shift = None if self.shift is None else self.shift[rows]
        return Change(
            self.delta.take(rows), self.mapping, self.base and self.base.take(rows), shift
        )

    def astype(self, dtype: Any) -> "Change":
        return self._replace(delta=self.delta.astype(dtype), mapping=self.mapping.astype(dtype))


class Changes:
    """What each scenario does to the design matrix of some rows."""

    def __init__(self, schema: Schema, basis: Basis, sample: Sample) -> None:
        self._encoder, self._basis, self._sample = schema.encoder, basis, sample
        self._offset_column = schema.offset and schema.offset.column
        self._latest: tuple[Any, ...] = (None,)

    def of(self, scenario: Scenario) -> Change:
        """A slope is per `scenario.value` units, which keeps it well scaled."""
        kind, variable, value = scenario
        if self._latest[0] != variable:
            column = self._sample.column(variable, self._encoder)
            positions, observed = self._columns(column)
            self._latest = variable, column, observed, self._basis.contrasts(positions)
        _, column, observed, mapping = self._latest
        if kind == "slope":
            delta = self._derivative(column, value)
        elif kind == "set":
            constant = column_of(column, [value]).take(np.zeros(len(self._sample), dtype=np.intp))
            delta = self._columns(constant)[1] - observed
        else:
            delta = self._with_one_added(column) - observed
        moved = Sparse(delta) if sparse.issparse(delta) else Dense(delta.T)
        return Change(moved, mapping, shift=self._shift(scenario))

    def _shift(self, scenario: Scenario) -> Array | None:
        if scenario.variable != self._offset_column:
            return None
        if scenario.kind == "set":
            return float(scenario.value) - np.asarray(self._sample.offset)
        return np.full(len(self._sample), scenario.value if scenario.kind == "slope" else 1.0)

    def _with_one_added(self, column: Column) -> Any:
        try:
            return self._columns(replace(column, values=column.values + 1))[1]
        except DataError as error:
            raise DataError(
                f"The effect of {column.name!r} compares each row with one where it is 1 higher, "
                "and the formula has no value for some of those. Give it smaller units, or use "
                "predict_interval() at values of your choice."
            ) from error

    def _derivative(self, column: Column, unit: float) -> Any:
        x = column.values
        transformed = _transforms_of(self._encoder, column.name)
        below, above = bracket(x, unit) if transformed else (x - unit, x + unit)
        rise = self._columns(replace(column, values=above))[1]
        rise = rise - self._columns(replace(column, values=below))[1]
        # A missing value that the formula fills in does not move.
        scaled = rise * np.where(np.isnan(x), 0, unit / (above - below))[:, None]
        return scaled.tocsr() if sparse.issparse(scaled) else scaled

    def _columns(self, column: Column) -> tuple[Array, Any]:
        predictors = self._sample.predictors
        columns = (predictors if isinstance(predictors, dict) else {}) | {column.name: column}
        return self._encoder.columns_of(column.name, columns, self._sample.index)

"""The changes to one variable that an effect compares, and the design matrix under each."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.array_types import Array
from probreg.backends.matrices import Columns, Dense, Sparse
from probreg.data.design import Design
from probreg.data.formula.encoder import Encoder, Fixed
from probreg.data.frames.column import Column
from probreg.data.frames.levels import Tally
from probreg.data.frames.moments import Moments
from probreg.data.input_rows import InputRows
from probreg.errors import DataError
from probreg.likelihood.block import Block
from probreg.predictors.parameters import Parameters
from probreg.results.quantities.smoothness import bracket, has_slope
from probreg.results.terms import baseline


class Scenario(NamedTuple):
    """Every row as observed, with a variable set to a value, with one added, or its derivative.

    "band" fixes the formula's factors that cut a number into bands, such as I(age >= 65).
    "set all" sets several variables, and its value is their (name, value) pairs.
    """

    kind: Literal["observed", "set", "set all", "band", "add", "slope"]
    variable: str = ""
    value: Any = None


class Contrast(NamedTuple):
    """`changed` against `baseline`. A slope needs no baseline, and is for `per` units."""

    variable: str
    label: str
    changed: Scenario
    baseline: Scenario | None
    per: float = 1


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
        lambda rows: [of_column(rows.column(name, encoder), rows.weights) for name in names]
    )
    return [type(found[0]).merge(found) for found in zip(*parts, strict=True)]


def factors_of(encoder: Encoder, variable: str) -> list[Any]:
    factors = getattr(encoder, "factors", {}).values()
    return [factor for factor in factors if variable in factor.expression.variables]


def levels_of(encoder: Encoder, variable: str, found: Tally | Moments) -> Sequence[Any] | None:
    """Baseline first, or None for a number with more than two values."""
    for factor in factors_of(encoder, variable):
        if factor.levels is not None and factor.expression.wrapped_column == variable:
            first = baseline(factor) or 0
            return [factor.levels[first], *factor.levels[:first], *factor.levels[first + 1 :]]
    if isinstance(found, Tally):
        return found.ordered()
    if not found.two_valued[0]:
        return None
    return [int(v) if v.is_integer() else float(v) for v in (found.low[0], found.high[0])]


def contrasts_of(
    design: Design, variable: str, found: Tally | Moments, as_ratio: bool, per: float | None
) -> list[Contrast]:
    levels = levels_of(design.schema.encoder, variable, found)
    if levels is not None:
        named = {Scenario("set", variable, level): level for level in levels}
    else:
        named = {
            Scenario("band", variable, f): name for f, name in _bands(design, variable).items()
        }
    if levels is not None or named:
        if per is not None:
            raise DataError(
                f"per= is for a number that has a slope, and {variable!r} is compared level by "
                "level. Leave it out of per."
            )
        first, *others = named
        joint = "" if levels is not None else _joint_conditions(design.schema.encoder, variable)
        return [
            Contrast(variable, f"{joint}{named[s]} vs {named[first]}", s, first) for s in others
        ]
    assert isinstance(found, Moments)
    unit, step = float(found.sd[0]), 1.0 if per is None else float(per)
    if as_ratio or not _has_slope(design, variable, unit):
        added = Scenario("add", variable, step)
        return [Contrast(variable, f"{step:+.10g}", added, Scenario("observed"))]
    label = "slope" if step == 1 else f"slope per {step:.10g}"
    return [Contrast(variable, label, Scenario("slope", variable, unit), None, step)]


def _bands(design: Design, variable: str) -> dict[Fixed, str]:
    """If a number enters only through conditions or levels: each set of them that occurs, named."""
    factors, offset = factors_of(design.schema.encoder, variable), design.schema.offset
    if not factors or any(f.expression.is_column for f in factors) or offset == (variable,):
        return {}

    def patterns(rows: InputRows) -> set[tuple[float, ...]] | bool:
        values = [factor.values(rows.predictors, rows.index) for factor in factors]
        numbers = (v for f, v in zip(factors, values, strict=True) if f.levels is None)
        if not all(len(v) == 1 and np.isin(v, (0, 1)).all() for v in numbers):
            return False
        return set(map(tuple, pd.DataFrame(np.vstack(values).T).drop_duplicates().to_numpy()))

    def name(factor: Any, value: float) -> str:
        return str(bool(value) if factor.levels is None else factor.levels[int(value)])

    parts = design.fitted.collect(patterns)
    found = sorted(set().union(*parts)) if all(parts) else []
    sources = [factor.expression.source for factor in factors]
    return {
        tuple(zip(sources, values, strict=True)): ", ".join(map(name, factors, values))
        for values in (found if len(found) > 1 else [])
    }


def _joint_conditions(encoder: Encoder, variable: str) -> str:
    """Their effect is the whole condition's, and must not be read as one variable's."""
    expressions = [factor.expression for factor in factors_of(encoder, variable)]
    is_joint = any(len(each.variables) > 1 for each in expressions)
    return f"{', '.join(each.source for each in expressions)}: " * is_joint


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
    """A change of `delta` to the `columns` of X, which acts as a matrix like Z does.

    With a `base` it is that matrix after the change. `shift` is the change to the offset, where
    the variable is the offset's column too. For a slope, both are rates of change.
    """

    parameters: Parameters
    columns: Array
    delta: Dense | Sparse
    is_slope: bool
    shift: Any = None
    base: Columns | None = None

    @property
    def size(self) -> int:
        return self.delta.size

    def logits(self, theta: Array) -> Array:
        change = self.times(self.parameters.predictor.matrix(theta))
        return change if self.shift is None else change + self.shift.astype(change.dtype)

    def applied_to(self, block: Block) -> Block:
        offset = block.offset if self.shift is None else block.offset + self.shift
        return block._replace(z=self._replace(base=block.z), offset=offset)  # type: ignore[arg-type]

    def times(self, coefficients: Array) -> Array:
        beta = self.parameters.basis.to_data_units(coefficients)[..., self.columns]
        change = self.delta.times(beta.astype(coefficients.dtype, copy=False))
        return change if self.base is None else change + self.base.times(coefficients)

    def transpose_times(self, by_row: Array) -> Array:
        basis = self.parameters.basis
        by_beta = np.zeros((*by_row.shape[:-1], basis.width))
        by_beta[..., self.columns] = self.delta.transpose_times(by_row)
        change = basis.gradient_to_working(by_beta)
        return change if self.base is None else change + self.base.transpose_times(by_row)

    def dense(self) -> Array:
        basis = self.parameters.basis
        by_beta = np.zeros((self.size, basis.width))
        by_beta[:, self.columns] = self.delta.dense().T
        change = basis.gradient_to_working(by_beta).T
        return change if self.base is None else change + self.base.dense()

    def take(self, rows: Any) -> "Change":
        base = self.base and self.base.take(rows)
        return self._replace(delta=self.delta.take(rows), shift=None, base=base)

    def astype(self, dtype: Any) -> "Change":
        return self._replace(delta=self.delta.astype(dtype))


class Changes:
    """What each scenario does to the design matrix of some rows."""

    def __init__(self, parameters: Parameters, rows: InputRows) -> None:
        schema = parameters.schema
        self._parameters, self._encoder, self._rows = parameters, schema.encoder, rows
        self._offset_column = schema.offset and schema.offset.column
        self._latest: tuple[Any, ...] = (None,)

    def of(self, scenario: Scenario) -> Change | None:
        """None for the rows as observed. A slope is per `scenario.value` units."""
        kind, variable, value = scenario
        if kind == "observed":
            return None
        if kind == "set all":
            return self._all_set(dict(value))
        if self._latest[0] != variable:
            column = self._rows.column(variable, self._encoder)
            self._latest = variable, column, *self._columns(column)
        _, column, positions, observed = self._latest
        if kind == "slope":
            delta = self._derivative(column, value)
        elif kind == "band":
            delta = self._columns(column, value)[1] - observed
        elif kind == "set":
            delta = (
                self._columns(column_of(column, [value]).take(np.zeros(len(column.values), int)))[1]
                - observed
            )
        else:
            delta = self._with_added(column, value) - observed
        moved = Sparse(delta) if sparse.issparse(delta) else Dense(delta.T)
        return Change(self._parameters, positions, moved, kind == "slope", self._shift(scenario))

    def _all_set(self, values: dict[str, Any]) -> Change:
        rows, encoder = self._rows, self._encoder
        before = {name: rows.column(name, encoder) for name in values}
        before |= rows.predictors if isinstance(rows.predictors, dict) else {}
        after = before | {
            name: column_of(before[name], [value]).take(np.zeros(len(rows), int))
            for name, value in values.items()
        }
        positions, deltas = np.empty(0, int), []
        for name in values:
            own, changed = encoder.columns_of(name, after, rows.index)
            delta = changed - encoder.columns_of(name, before, rows.index)[1]
            # An interaction's columns change once, however many of its variables are set.
            is_new = ~np.isin(own, positions)
            positions = np.append(positions, own[is_new])
            deltas.append(delta[:, np.flatnonzero(is_new)])
        moved: Dense | Sparse
        if any(map(sparse.issparse, deltas)):
            moved = Sparse(sparse.hstack([sparse.csr_array(each) for each in deltas], format="csr"))
        else:
            moved = Dense(np.hstack(deltas).T)
        offset = self._offset_column
        shift = self._shift(Scenario("set", offset, values[offset])) if offset in values else None
        return Change(self._parameters, positions, moved, False, shift)

    def _shift(self, scenario: Scenario) -> Array | None:
        if scenario.variable != self._offset_column:
            return None
        if scenario.kind == "set":
            return float(scenario.value) - np.asarray(self._rows.offset)
        return np.full(len(self._rows), scenario.value)

    def _with_added(self, column: Column, step: float) -> Any:
        try:
            return self._columns(replace(column, values=column.values + step))[1]
        except DataError as error:
            raise DataError(
                f"The effect of {column.name!r} compares each row with one where it is {step:g} "
                "higher, and the formula has no value for some of those. Give a smaller step in "
                "per=, or use risks() at values of your choice."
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

    def _columns(self, column: Column, fixed: Fixed = ()) -> tuple[Array, Any]:
        predictors = self._rows.predictors
        columns = (predictors if isinstance(predictors, dict) else {}) | {column.name: column}
        return self._encoder.columns_of(column.name, columns, self._rows.index, fixed)

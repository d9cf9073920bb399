"""What each scenario does to the design matrix, without building that matrix again."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.array_types import Array, Matrix, dense
from probreg.backends.matrices import Columns, Dense, Sparse
from probreg.data.formula.encoder import Fixed, Term
from probreg.data.frames.column import Column
from probreg.data.input_rows import InputRows
from probreg.errors import DataError
from probreg.inference.separation.directions import Separation
from probreg.likelihood.block import Block
from probreg.predictors.parameters import Parameters
from probreg.results.quantities.scenarios import Scenario, column_of, transforms_of
from probreg.results.quantities.smoothness import bracket
from probreg.threads import spans

_NUMBERS_AT_ONCE = 1_000_000


class Uniform(NamedTuple):
    """A matrix with the same `values` in every row, less the `observed` one if there is one.

    `values` may have a batch of scenarios in front, which then leads each product.
    """

    values: Array
    size: int
    observed: Dense | Sparse | None = None

    def times(self, beta: Array) -> Array:
        common = np.inner(self.values, beta)[..., None]
        if self.observed is None:
            return np.broadcast_to(common, (*common.shape[:-1], self.size))
        return common - self.observed.times(beta)

    def transpose_times(self, by_row: Array) -> Array:
        common = by_row.sum(axis=-1, keepdims=True) * self.values[..., None, :]
        return common if self.observed is None else common - self.observed.transpose_times(by_row)

    def dense(self) -> Array:
        common = self.values[..., None].repeat(self.size, axis=-1)
        return common if self.observed is None else common - self.observed.dense()

    def take(self, rows: Any) -> "Uniform":
        size = len(np.arange(self.size)[rows])
        return Uniform(self.values, size, self.observed and self.observed.take(rows))

    def astype(self, dtype: Any) -> "Uniform":
        observed = self.observed and self.observed.astype(dtype)
        return Uniform(self.values.astype(dtype), self.size, observed)


class Change(NamedTuple):
    """A change of `delta` to the `columns` of X, which acts as a matrix like Z does.

    With a `base` it is that matrix after the change. `shift` is the change to the offset, where
    the variable is the offset's column too. For a slope, both are rates of change.
    """

    parameters: Parameters
    columns: Array
    delta: Dense | Sparse | Uniform
    is_slope: bool
    shift: Any = None
    base: Columns | None = None

    @property
    def size(self) -> int:
        return self.delta.size

    @property
    def is_batch(self) -> bool:
        return isinstance(self.delta, Uniform) and self.delta.values.ndim == 2

    def logits(self, theta: Array) -> Array:
        change = self.times(self.parameters.predictor.matrix(theta))
        return change if self.shift is None else change + self.shift.astype(change.dtype)

    def applied_to(self, block: Block) -> Block:
        offset = block.offset if self.shift is None else block.offset + self.shift
        return block._replace(z=self._replace(base=block.z), offset=offset)  # type: ignore[arg-type]

    def limits(self, separation: Separation, block: Block) -> Array:
        """`separation.limit` of the block at each of a batch of levels: (pairs, levels, rows)."""
        uniform: Any = self.delta
        first = self._replace(delta=uniform._replace(values=uniform.values[0]))
        # Rows that move alike at one level do so at every level.
        members, groups = separation.alike(first.applied_to(block))
        levels, parts = len(uniform.values), []
        for span in spans(len(members), _NUMBERS_AT_ONCE // (levels * block.z.width)):
            z = self.applied_to(block).z.take(members[span]).dense()
            stacked = block._replace(z=Dense(np.hstack(list(z))), weights=None, offset=None)
            parts.append(separation.limit(stacked).reshape(-1, levels, z.shape[-1]))
        return np.concatenate(parts, axis=-1).take(groups, axis=-1)

    def times(self, coefficients: Array) -> Array:
        beta = self.parameters.basis.to_data_units(coefficients)[..., self.columns]
        change = self.delta.times(beta.astype(coefficients.dtype, copy=False))
        return change if self.base is None else change + self.base.times(coefficients)

    def transpose_times(self, by_row: Array) -> Array:
        change = self._to_working(self.delta.transpose_times(by_row))
        return change if self.base is None else change + self.base.transpose_times(by_row)

    def dense(self) -> Array:
        change = self._to_working(self.delta.dense().mT).mT
        return change if self.base is None else change + self.base.dense()

    def _to_working(self, by_column: Array) -> Array:
        basis = self.parameters.basis
        by_beta = np.zeros((*by_column.shape[:-1], basis.width))
        by_beta[..., self.columns] = by_column
        return basis.gradient_to_working(by_beta)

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
        self._terms: dict[str, list[Term]] = {name: [] for name in schema.encoder.variables}
        for term in schema.encoder.terms:
            for name in term.variables:
                self._terms[name].append(term)

    def each(self, scenarios: Sequence[Scenario]) -> Iterator[Change | None]:
        """None for the rows as observed. A slope is per `scenario.value` units."""
        return self.in_batches(scenarios, 1, 1)

    def in_batches(
        self, scenarios: Sequence[Scenario], most_levels: int, most_slopes: int
    ) -> Iterator[Change | None]:
        """The same, with adjacent scenarios that are alike in every row joined into batches."""
        if self._parameters.basis.null is not None:
            # What aliasing leaves open is judged for one scenario at a time.
            most_levels = most_slopes = 1
        for key, group in itertools.groupby(scenarios, self._batch_key):
            alike = list(group)
            if key is None:
                yield from map(self._row_by_row, alike)
            elif key[0] == "set":
                yield from self._levels(alike, max(1, most_levels))
            else:
                yield from map(self._slopes, itertools.batched(alike, most_slopes))

    def _batch_key(self, scenario: Scenario) -> tuple[str, ...] | None:
        kind, variable, _ = scenario
        if kind not in ("set", "slope") or variable == self._offset_column:
            return None
        terms = self._terms[variable]
        if kind == "slope":
            return (kind,) if len(terms) == 1 and terms[0].name == variable else None
        return (kind, variable) if all(len(term.variables) == 1 for term in terms) else None

    def _slopes(self, scenarios: Sequence[Scenario]) -> Change:
        """Of numbers that are each a column of X, and enter no other."""
        columns = np.array([self._terms[each.variable][0].columns[0] for each in scenarios])
        units = np.array([each.value for each in scenarios])
        delta = Uniform(np.diag(units) if len(units) > 1 else units, len(self._rows))
        return Change(self._parameters, columns, delta, True)

    def _levels(self, scenarios: Sequence[Scenario], most: int) -> Iterator[Change]:
        """Of a variable that shares no column with another."""
        column = self._rows.column(scenarios[0].variable, self._encoder)
        positions, observed = self._columns(column)
        levels = {column.name: column_of(column, [each.value for each in scenarios])}
        _, table = self._encoder.columns_of(column.name, levels, pd.RangeIndex(len(scenarios)))
        if not sparse.issparse(table):
            # Values far from zero would lose digits in separate products.
            table, observed = table - observed[0], observed - observed[0]
        for start in range(0, len(scenarios), most):
            values = dense(table[start : start + most])
            values = values if len(values) > 1 else values[0]
            delta = Uniform(values, len(self._rows), _as_columns(observed))
            yield Change(self._parameters, positions, delta, False)

    def _row_by_row(self, scenario: Scenario) -> Change | None:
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
            delta = self._columns(_throughout(column, value))[1] - observed
        else:
            delta = self._with_added(column, value) - observed
        moved, shift = _as_columns(delta), self._shift(scenario)
        return Change(self._parameters, positions, moved, kind == "slope", shift)

    def _all_set(self, values: dict[str, Any]) -> Change:
        rows, encoder = self._rows, self._encoder
        before = {name: rows.column(name, encoder) for name in values}
        before |= rows.predictors if isinstance(rows.predictors, dict) else {}
        after = before | {name: _throughout(before[name], value) for name, value in values.items()}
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
        transformed = transforms_of(self._encoder, column.name)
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


def _throughout(column: Column, value: Any) -> Column:
    return column_of(column, [value]).take(np.zeros(len(column.values), int))


def _as_columns(matrix: Matrix) -> Dense | Sparse:
    return Sparse(matrix) if sparse.issparse(matrix) else Dense(matrix.T)

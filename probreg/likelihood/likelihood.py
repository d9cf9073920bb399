"""A design's log-likelihood, as a function of the working coefficients."""

import operator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from probreg.array_types import Array
from probreg.backends.device import Device
from probreg.backends.matrices import Dense, Uncopied
from probreg.backends.rows import MemoryRows, Rows, rows_of
from probreg.data.design import Design
from probreg.data.schema import Observations, Schema
from probreg.errors import DataError
from probreg.likelihood import kernels, rank
from probreg.likelihood.block import make_blocks
from probreg.likelihood.fewer_rows import (
    collapse_repeats,
    concatenate,
    for_scales,
    subsample,
    thinned,
)
from probreg.limits import MAX_DENSE_COEFFICIENTS
from probreg.predictors.basis import Basis
from probreg.predictors.parameters import Parameters

_ROWS_A_TERM_TO_THIN = 1_000


class Evaluation(NamedTuple):
    """A log density, its gradient, and if asked for, its negative Hessian."""

    value: float
    gradient: Array
    information: Array | None = None


@dataclass(frozen=True)
class Likelihood:
    """`value` and `gradient` take a batch in front of theta.

    Repeated rows may be merged in `rows`. `pilot_rows` is a weighted subsample of tall data.
    """

    parameters: Parameters
    rows: Rows
    n_rows: int
    pilot_rows: Rows | None = None

    @classmethod
    def of(cls, design: Design, basis: Basis | None = None) -> "Likelihood":
        """A given `basis` is used as it is, so that an earlier fit's theta keeps its meaning."""
        schema, source = design.schema, design.observations
        classes, n_rows = len(schema.classes), schema.n_rows
        if source.is_local:
            source = source.map(collapse_repeats)
            n_rows = sum(source.collect(lambda rows: len(rows.labels)))

        def in_memory(rows: Observations, basis: Basis) -> MemoryRows:
            return MemoryRows(make_blocks(Parameters.of(schema, basis), rows))

        def rows_in(basis: Basis) -> Rows:
            return rows_of(source.map(lambda rows: in_memory(rows, basis)))

        if basis is not None:
            return cls(Parameters.of(schema, basis), rows_in(basis), n_rows)
        # Its information needs rows for each term, and its estimates fewer for each coefficient.
        wanted = max(2_000, 30 * schema.shape[1], 10 * schema.size, n_rows // 40)
        pilot_size = min(wanted, 20_000_000 // schema.shape[1])
        is_wide = schema.size > MAX_DENSE_COEFFICIENTS
        has_pilot = not source.is_local or (n_rows >= 4 * pilot_size and not is_wide)
        # A subsample of a few large sets would not be like the whole.
        has_pilot &= not schema.sets or schema.n_sets * pilot_size >= 100 * n_rows
        # Each class gets an equal share, so that rare events are all kept.
        rates = [pilot_size / classes / weight for weight in schema.class_weights]
        parts = source.collect(
            lambda r: (subsample(r, rates), rank.has_far_rows(r.x)) if has_pilot else (r, False)
        )
        sample, has_far_rows = concatenate([rows for rows, _ in parts]), any(f for _, f in parts)
        basis = Basis.of(for_scales(sample), schema.encoder.intercept)
        pilot = in_memory(sample, basis) if has_pilot else None
        if is_wide or (pilot and not has_far_rows and rank.is_sound(basis, pilot)):
            return cls(Parameters.of(schema, basis), rows_in(basis), n_rows, pilot)
        basis, rows = rank.conditioned_by_term(basis, rows_in, schema)
        if pilot and basis.rotation is not None:
            pilot = in_memory(sample, basis)
        return cls(Parameters.of(schema, basis), rows, n_rows, pilot)

    def on(self, device: Device | None) -> "Likelihood":
        if device is not None and self.schema.sets:
            raise DataError("A model with sets= runs on the CPU alone. Leave device= out.")
        return self if device is None else replace(self, rows=device.holding(self.rows))

    def against_the_rest(self, position: int) -> "Likelihood":
        """Of one class against the others, on the same columns."""
        parameters = Parameters.of(self.schema.against_the_rest(position), self.parameters.basis)
        change = operator.methodcaller("against_the_rest", parameters, position)
        pilot = self.pilot_rows and self.pilot_rows.transformed(change)
        return Likelihood(parameters, self.rows.transformed(change), self.n_rows, pilot)

    @property
    def schema(self) -> Schema:
        return self.parameters.schema

    @property
    def size(self) -> int:
        return self.parameters.size

    @property
    def n_logits(self) -> int:
        """Of all the rows."""
        return self.n_rows * self.schema.shape[0]

    @property
    def passes_are_costly(self) -> bool:
        return self.rows.passes_are_costly

    def value(self, theta: Array) -> Array:
        return self.rows.reduce(kernels.log_likelihood, theta)

    def values(self, theta: Array) -> Array:
        """`value` for a batch of any length, in one pass."""
        return self.rows.reduce_batch(kernels.log_likelihood, theta)

    def gradient(self, theta: Array) -> Array:
        return self.rows.reduce(kernels.score, theta)

    def rough_gradient(self, theta: Array) -> Array:
        return self._rough_rows.reduce(kernels.rough_score, theta)

    @cached_property
    def _rough_rows(self) -> Rows:
        """Rows that were few enough to copy are worth copying again, at half the size."""
        rows = self.rows
        if not isinstance(rows, MemoryRows) or not isinstance(rows.blocks[0].z, Dense):
            return rows
        return rows.in_float32() if self.parameters.basis.allows_view else rows

    def evaluate(self, theta: Array, information: bool) -> Evaluation:
        kernel = kernels.with_information if information else kernels.with_score
        value, gradient, *rest = self.rows.reduce(kernel, theta)
        return Evaluation(float(value), gradient, *rest)

    def largest_logit_change(self, theta: Array, step: Array) -> float:
        return float(self.rows.largest(kernels.largest_logit_change, theta, step))

    def subsampled(self) -> "Likelihood | None":
        if self.pilot_rows is None:
            return None
        return replace(self, rows=self.pilot_rows, pilot_rows=None)

    def pilot(self) -> "Likelihood | None":
        """Very tall rows that can be skipped in place are thinned, and that has a pilot in turn."""
        rows, schema = self.rows, self.schema
        # Even steps suit only rows whose information owes nothing to a weight or an outcome.
        if self.pilot_rows and isinstance(rows, MemoryRows) and not (schema.sets or schema.ordinal):
            z, weights = rows.blocks[0].z, rows.blocks[0].weights
            is_by_row = isinstance(z, Uncopied) and z.x.flags.c_contiguous
            if is_by_row and weights is None and self.n_rows >= _ROWS_A_TERM_TO_THIN * z.width:
                return replace(self, rows=MemoryRows(list(map(thinned, rows.blocks))))
        return self.subsampled()

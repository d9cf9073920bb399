"""Risks and their slopes, averaged over the training rows under each scenario.

In a set, a scenario changes one row at a time and holds the others.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.backends.rows import add_up
from probreg.data.design import Design
from probreg.data.input_rows import InputRows
from probreg.families.family import Jacobian, unit_changes
from probreg.likelihood.block import Block
from probreg.predictors.parameters import Predictor
from probreg.results.estimates import Estimates
from probreg.results.quantities.changes import Change, Changes
from probreg.results.quantities.scenarios import Scenario
from probreg.results.uncertainty import batches
from probreg.threads import in_shares, spans

# In logits. A central difference over this is good to about ten digits.
_SMALL_STEP = 1e-5
_BOTH_WAYS = np.array([1.0, -1.0])[:, None, None, None]
_NUMBERS_AT_ONCE = 200_000
_FEW_LOGITS, _MOST_SLOPES = 8, 128


@dataclass(frozen=True)
class AverageRisks:
    """(groups, scenarios, K). Without `by`, there is one group."""

    estimates: Estimates
    design: Design
    scenarios: Sequence[Scenario]
    by: str | None
    groups: Sequence[Any]

    def values(self, theta: Array) -> Array:
        """With the draws as a last axis."""
        schema, scenarios = self.estimates.schema, self.scenarios
        dtype = self.estimates.uncertainty.precision(
            schema.shape[0] * schema.n_rows * len(scenarios)
        )

        def sums(block: Block, changes: Changes) -> Array:
            moved = list(changes.each(scenarios))
            return _sums_for_each_draw(
                block.astype(dtype), moved, theta, dtype, len(schema.classes)
            )

        return self._means(sums, 4_000)

    def with_jacobian(self, theta: Array) -> tuple[Array, Array]:
        """The Jacobian has the parameters as a last axis."""
        estimates, schema, scenarios = self.estimates, self.estimates.schema, self.scenarios
        classes, (logits, terms) = len(schema.classes), estimates.parameters.predictor.shape
        numbers = classes * min(logits, 2 * terms)
        # Separation and aliasing are judged for one scenario at a time.
        is_aliased = estimates.parameters.basis.null is not None
        known = replace(estimates, separation=None) if schema.sets else estimates
        most_slopes = 1 if is_aliased or logits > _FEW_LOGITS else _MOST_SLOPES

        def sums(block: Block, changes: Changes) -> Array:
            if schema.sets:
                # A change to a finite term leaves a set's limit as it is.
                block = estimates.at_limit(block).row_by_row(theta)
            most_levels = max(1, _NUMBERS_AT_ONCE // (numbers * block.size))
            most_levels = 1 if is_aliased or known.separation else most_levels
            moved = changes.in_batches(scenarios, most_levels, most_slopes)
            return np.concatenate([*_sums_and_jacobians(known, block, moved, theta)])

        length = 2 * _NUMBERS_AT_ONCE // (numbers + bool(schema.sets) * schema.size // 5)
        both = self._means(sums, max(32, min(length, max(25_000, 20 * terms))))
        return both[..., 0], both[..., 1:]

    def shares_at_a_limit(self, theta: Array) -> Array:
        """Of the rows, whose risk separation takes to 0 or 1."""

        def share(block: Block, change: Change | None) -> Array:
            block = self.estimates.at_limit(change.applied_to(block) if change else block)
            p = block.family.probabilities(block.logits(theta))
            moves = block.limit is not None and block.limit.any(axis=0)
            return block.total(1.0 * (moves & ((p == 0) | (of_the_others(p, 0) == 0))))

        def sums(block: Block, changes: Changes) -> Array:
            return np.stack([share(block, each) for each in changes.each(self.scenarios)])

        return self._means(sums, 100_000 // len(self.estimates.schema.classes))

    def _means(self, sums: Callable[[Block, Changes], Array], block_length: int) -> Array:
        parameters, by, groups = self.estimates.parameters, self.by, self.groups

        def of_block(rows: InputRows) -> Array:
            block = Block.of(parameters, parameters.schema.to_predict(rows))
            return sums(block, Changes(parameters, rows))

        def of_group(rows: InputRows) -> tuple[Any, Any]:
            if not len(rows):
                return 0, 0
            parts = in_shares(
                lambda share: add_up(of_block(rows.take(span)) for span in share),
                spans(len(rows), block_length, rows.sets and rows.units()),
            )
            return add_up(parts), rows.row_weights.sum()

        def of_part(rows: InputRows) -> tuple[Any, ...]:
            if by is None:
                return (of_group(rows),)
            member = rows.column(by, parameters.schema.encoder).positions_in(groups)
            return tuple(of_group(_members(rows, member == i)) for i in range(len(groups)))

        totals = add_up(self.design.fitted.collect(of_part))
        return np.stack([total / weight for total, weight in totals])


def of_the_others(risks: Array, axis: int) -> Array:
    """1 - risk, summed over the other classes so that it is accurate near 0."""
    others = 1 - np.eye(risks.shape[axis])
    return np.moveaxis(np.tensordot(others, risks, (1, axis)), 0, axis)


def _members(rows: InputRows, is_member: Array) -> InputRows:
    """The rest of a member's set stays beside it, with no weight."""
    if rows.sets is None:
        return rows.where(is_member)
    weighted = replace(rows, weights=rows.row_weights * is_member)
    return weighted.where(np.isin(rows.sets.values, rows.sets.values[is_member]))


def _sums_for_each_draw(
    block: Block, changes: Sequence[Change | None], theta: Array, dtype: Any, classes: int
) -> Array:
    sums = np.empty((len(changes), classes, len(theta)))
    changes = [change and change.astype(dtype) for change in changes]
    weights = block.weighted(np.ones(block.size, dtype))
    for span, some in batches(theta, block.size * classes, dtype):
        family, logits = block.family.row_by_row(block.logits(some))
        observed = family.probabilities(logits)
        for total, change in zip(sums, changes, strict=True):
            if change is None:
                value = observed
            elif change.is_slope:
                value = observed * family.log_probability_derivative(logits, change.logits(some))
            else:
                value = family.probabilities(logits + change.logits(some))
            total[:, span] = (value @ weights).T
    return sums


def _sums_and_jacobians(
    estimates: Estimates, given: Block, changes: Iterable[Change | None], theta: Array
) -> Iterator[Array]:
    """(scenarios, K, 1 + parameters) for each change."""
    block, basis = estimates.at_limit(given), estimates.parameters.basis
    for change in changes:
        if change is None or not change.is_slope:
            moved = block if change is None else estimates.at_limit(change.applied_to(given))
            at = moved.logits(theta)
            value = moved.total(moved.family.probabilities(at))
            by_entry = _summed(moved.family.jacobian(at), moved.z, moved.weights, moved.predictor)
        else:
            value, by_entry = _slopes(block, change, theta)
            if basis.null is not None and basis.unidentified_rows(change).any():  # type: ignore[arg-type]
                value[:] = np.nan
        both = np.concatenate([value[..., None], block.predictor.gradient(by_entry)], axis=-1)
        yield both.reshape(-1, *both.shape[-2:])


def _slopes(block: Block, change: Change, theta: Array) -> tuple[Array, Array]:
    """A slope depends on theta through the logits, and through their rates of change."""
    family, logits, rates = block.family, block.logits(theta), change.logits(theta)
    if rates.ndim == 2:
        directions, shares = rates[None], np.ones(1)
    else:
        # A batch's rates are the same in every row, so each slope is a mixture of these.
        directions, shares = unit_changes(logits), rates[..., 0]
    by_row = family.probabilities(logits) * family.log_probability_derivative(logits, directions)
    step = _SMALL_STEP / np.maximum(np.abs(directions).max(axis=-2, keepdims=True), 1)
    nearby = family.jacobian(logits + _BOTH_WAYS * (step * directions))
    above, below = _summed(nearby, block.z, block.weighted(0.5 / step), block.predictor)
    by_entry = np.tensordot(shares, above - below, 1)
    by_entry += _summed(family.jacobian(logits), change, block.weights, block.predictor)
    return shares @ block.total(by_row), by_entry


def _summed(jacobian: Jacobian, z: Any, weights: Array | None, predictor: Predictor) -> Array:
    """(..., K, L, terms): the sum over rows of weight × Jacobian × z."""
    (k, j, values, p), (logits, terms) = jacobian, predictor.shape
    listed = z.transpose_times(values if weights is None else values * weights)
    sums = np.zeros((*listed.shape[:-2], k.max() + 1, logits, terms))
    if p is not None:
        left, right = -p if weights is None else -p * weights, p[..., 1:, :]
        if logits <= max(_FEW_LOGITS, 2 * terms):
            pairs = left[..., None, :] * right[..., None, :, :]
            sums[:] = z.transpose_times(pairs.reshape(*p.shape[:-2], -1, z.size)).reshape(
                sums.shape
            )
        else:
            # One product of matrices for each term, and none of K × L numbers for each row.
            for term, column in enumerate(np.moveaxis(z.times(np.eye(terms)), -2, 0)):
                if column.any():
                    sums[..., term] = left * column[..., None, :] @ right.mT
    sums[..., k, j, :] = listed
    return sums

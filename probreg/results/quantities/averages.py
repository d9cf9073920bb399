"""Risks and their slopes, averaged over the training rows under each scenario.

In a set, a scenario changes one row at a time and holds the others.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.backends.rows import add_up
from probreg.data.design import Design
from probreg.data.input_rows import InputRows
from probreg.families.family import Jacobian, unit_changes
from probreg.likelihood.block import Block
from probreg.results.estimates import Estimates
from probreg.results.quantities.changes import Change, Changes
from probreg.results.quantities.scenarios import Scenario
from probreg.results.uncertainty import batches
from probreg.threads import in_shares, spans

# In logits. A central difference over this is good to about ten digits.
_SMALL_STEP = 1e-5
_BOTH_WAYS = np.array([1.0, -1.0])[:, None, None, None]
_IN_A_BATCH = 500_000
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
        logits, terms = estimates.parameters.predictor.shape
        numbers = len(schema.classes) * min(logits, 2 * terms)
        known = replace(estimates, separation=None) if schema.sets else estimates

        def sums(block: Block, changes: Changes) -> Array:
            if schema.sets:
                # A change to a finite term leaves a set's limit as it is.
                block = estimates.at_limit(block).row_by_row(theta)
            most_slopes = _MOST_SLOPES if logits <= _FEW_LOGITS else 1
            moved = changes.in_batches(scenarios, _IN_A_BATCH // numbers // block.size, most_slopes)
            return np.concatenate([_with_jacobian(known, block, each, theta) for each in moved])

        length = _IN_A_BATCH // (numbers + bool(schema.sets) * schema.size // 5)
        both = self._means(sums, max(32, min(length, max(25_000, 20 * terms))))
        return both[..., 0], both[..., 1:]

    def shares_at_a_limit(self, theta: Array) -> Array:
        """Of the rows, whose risk separation takes to 0 or 1."""

        classes = len(self.estimates.schema.classes)

        def share(block: Block, change: Change | None) -> Array:
            logits, moves = _logits_at_limit(self.estimates, block, change, theta)
            p = block.family.probabilities(logits)
            vanished = p == 0
            certain = ~vanished & (vanished.sum(axis=-2, keepdims=True) == classes - 1)
            return block.total(1.0 * (moves & (vanished | certain))).reshape(-1, classes)

        def sums(block: Block, changes: Changes) -> Array:
            moved = changes.in_batches(self.scenarios, _IN_A_BATCH // classes // block.size, 1)
            return np.concatenate([share(block, each) for each in moved])

        return self._means(sums, 100_000 // classes)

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


def _logits_at_limit(
    estimates: Estimates, block: Block, change: Change | None, theta: Array
) -> tuple[Array, Any]:
    """Under a change, as separation leaves them, and which rows it takes to a limit."""
    moved = change.applied_to(block) if change else block
    if not (change and change.is_batch and estimates.separation):
        moved = estimates.at_limit(moved)
        return moved.logits(theta), moved.limit is not None and moved.limit.any(axis=0)
    # The family takes the rows of all the levels as one run.
    signs, logits = change.limits(estimates.separation, block), moved.logits(theta).swapaxes(0, 1)
    unknown = np.isnan(signs).any(axis=0)
    signs[:, unknown], logits[:, unknown] = 0, np.nan
    flat = block.family.at_limit(logits.reshape(len(logits), -1), signs.reshape(len(signs), -1))
    return flat.reshape(logits.shape).swapaxes(0, 1), signs.any(axis=0)[:, None]


def _with_jacobian(
    estimates: Estimates, block: Block, change: Change | None, theta: Array
) -> Array:
    """The sums over the block, (scenarios, K, 1 + parameters)."""
    if change is None or not change.is_slope:
        jacobian = block.family.jacobian(_logits_at_limit(estimates, block, change, theta)[0])
        z = change.applied_to(block).z if change else block.z
        value, by_entry = block.total(jacobian.p), _summed(jacobian, z, block.weights, block)
    else:
        value, by_entry = _slopes(estimates.at_limit(block), change, theta)
        if estimates.parameters.basis.unidentified_rows(change).any():  # type: ignore[arg-type]
            value[:] = np.nan
    both = np.concatenate([value[..., None], block.predictor.gradient(by_entry)], axis=-1)
    return both.reshape(-1, *both.shape[-2:])


def _slopes(block: Block, change: Change, theta: Array) -> tuple[Array, Array]:
    """A slope depends on theta through the logits, and through their rates of change."""
    family, logits, rates = block.family, block.logits(theta), change.logits(theta)
    if rates.ndim == 2:
        directions, shares = rates[None], np.ones(1)
    else:
        # A batch's rates are the same in every row, so each slope is a mixture of these.
        directions, shares = unit_changes(logits), rates[..., 0]
    jacobian = family.jacobian(logits)
    by_row = jacobian.p * family.log_probability_derivative(logits, directions)
    step = _SMALL_STEP / np.maximum(np.abs(directions).max(axis=-2, keepdims=True), 1)
    nearby = family.jacobian(logits + _BOTH_WAYS * (step * directions))
    above, below = _summed(nearby, block.z, block.weighted(0.5 / step), block)
    by_entry = np.tensordot(shares, above - below, 1)
    by_entry += _summed(jacobian, change, block.weights, block)
    return shares @ block.total(by_row), by_entry


def _summed(jacobian: Jacobian, z: Any, weights: Array | None, block: Block) -> Array:
    """(..., K, L, terms): the sum over rows of weight × Jacobian × z."""
    (p, k, j, values, is_softmax), (logits, terms) = jacobian, block.predictor.shape
    listed = z.transpose_times(values if weights is None else values * weights)
    sums = np.zeros((*listed.shape[:-2], p.shape[-2], logits, terms))
    if is_softmax:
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
    if p.shape[-2] == 2:
        sums[..., 0, :, :] = -sums[..., 1, :, :]
    return sums

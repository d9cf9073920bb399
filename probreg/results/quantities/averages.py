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
from probreg.likelihood.block import Block
from probreg.results.estimates import Estimates
from probreg.results.quantities.probabilities import unit_changes
from probreg.results.quantities.scenarios import Change, Changes, Scenario
from probreg.results.uncertainty import batches
from probreg.threads import in_shares, spans

# In logits. A central difference over this is good to about ten digits.
_SMALL_STEP = 1e-5
_BOTH_WAYS = np.array([1.0, -1.0])[:, None, None]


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
            moved = [changes.of(each) for each in scenarios]
            return _sums_for_each_draw(
                block.astype(dtype), moved, theta, dtype, len(schema.classes)
            )

        return self._means(sums, 4_000)

    def with_jacobian(self, theta: Array) -> tuple[Array, Array]:
        """The Jacobian has the parameters as a last axis."""
        estimates, schema, scenarios = self.estimates, self.estimates.schema, self.scenarios

        def sums(block: Block, changes: Changes) -> Array:
            known = estimates
            if schema.sets:
                # A change to a finite term leaves a set's limit as it is.
                block = estimates.at_limit(block).row_by_row(theta)
                known = replace(estimates, separation=None)
            moved = map(changes.of, scenarios)
            return np.stack([*_sums_and_jacobians(known, block, moved, theta)])

        numbers = len(schema.classes) ** 2 + bool(schema.sets) * schema.size // 10
        both = self._means(sums, max(32, 200_000 // numbers))
        return both[..., 0], both[..., 1:]

    def shares_at_a_limit(self, theta: Array) -> Array:
        """Of the rows, whose risk separation takes to 0 or 1."""

        def share(block: Block, change: Change | None) -> Array:
            block = self.estimates.at_limit(change.applied_to(block) if change else block)
            p = block.family.probabilities(block.logits(theta))
            moves = block.limit is not None and block.limit.any(axis=0)
            return block.total(1.0 * (moves & ((p == 0) | (of_the_others(p, 0) == 0))))

        def sums(block: Block, changes: Changes) -> Array:
            return np.stack([share(block, changes.of(each)) for each in self.scenarios])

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
    """(K, 1 + parameters) for each. Derivatives by the logits are (K, L, rows) on the way."""
    block, basis = estimates.at_limit(given), estimates.parameters.basis
    family, logits = block.family, block.logits(theta)
    observed, units = family.probabilities(logits), unit_changes(logits)

    def by_logit(at: Array) -> Array:
        return family.probability_derivative(at[..., None, :, :], units).swapaxes(-3, -2)

    for change in changes:
        if change is None or not change.is_slope:
            moved = block if change is None else estimates.at_limit(change.applied_to(given))
            at = moved.logits(theta)
            value, jacobian = family.probabilities(at), moved.gradient(by_logit(at))
        else:
            # A slope depends on theta through the logits, and through their rates of change.
            rates = change.logits(theta)
            step = _SMALL_STEP / np.maximum(np.abs(rates).max(axis=0), 1)
            above, below = by_logit(logits + _BOTH_WAYS * (step * rates))
            value = observed * family.log_probability_derivative(logits, rates)
            if basis.null is not None:
                value[:, basis.unidentified_rows(change)] = np.nan  # type: ignore[arg-type]
            jacobian = block.gradient((above - below) / (2 * step))
            jacobian += block._replace(z=change).gradient((above + below) / 2)  # type: ignore[arg-type]
        yield np.concatenate([block.total(value)[:, None], jacobian], axis=1)

"""Outcomes simulated for some units, once for each draw."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.data.schema import Observations
from probreg.data.units import Units, whole_units
from probreg.likelihood.block import Block
from probreg.results.estimates import Estimates
from probreg.results.quantities.probabilities import logit_batches

ROWS_AT_ONCE = 1_000

Generator = np.random.Generator


def simulate_outcomes(draws: Estimates, units: Units, rng: Generator) -> Array:
    """(draws, units): a position in the classes, or a count of events. For sets, (draws, rows)."""
    dtype = np.int16 if units.rows.weights is None else np.int64

    def of_part(part: Units) -> Array:
        if part.rows.sets is not None:
            return _cases(draws, part.rows, rng)
        batches = _probabilities(draws, part.rows.take(part.edges[:-1]))
        if part.rows.weights is None:
            return np.concatenate([_exceeded(p, rng).sum(axis=1) for p in batches])
        trials = part.trials().astype(np.int64)
        return np.concatenate([rng.binomial(trials, p[:, 1]) for p in batches])

    parts = whole_units(units.edges, ROWS_AT_ONCE)
    return np.hstack([of_part(units.take(span)).astype(dtype) for span in parts])


def simulate_totals(draws: Estimates, rows: Observations, rng: Generator) -> Array:
    """(draws, K): the count of each class in rows that are independent."""

    def tally(p: Array) -> Array:
        if rows.weights is not None:
            return rng.multinomial(rows.weights.astype(np.int64), np.moveaxis(p, 1, 2)).sum(axis=1)
        beyond = np.count_nonzero(_exceeded(p, rng), axis=2)
        return -np.diff(beyond, axis=1, prepend=p.shape[2], append=0)

    return np.concatenate([tally(p) for p in _probabilities(draws, rows)])


def drawn_logits(
    draws: Estimates, block: Block, rows: Observations
) -> Iterator[tuple[slice, Array]]:
    """Runs of the draws, each with the rows' logits, which include their own groups' effects."""
    for span, logits in logit_batches(block, draws.uncertainty.vectors):
        if draws.groups is not None:
            logits += draws.drawn_effects.on_rows(rows.groups, span)
        yield span, logits


def _cases(draws: Estimates, sets: Observations, rng: Generator) -> Array:
    """(draws, rows): new cases, as many in each set as it has."""
    block: Any = Block.of(draws.parameters, sets)
    batches = logit_batches(block, draws.uncertainty.vectors)
    return np.concatenate([block.family(logits, block.y).simulate(rng) for _, logits in batches])


def _probabilities(draws: Estimates, rows: Observations) -> Iterator[Array]:
    """(a batch of draws, K, rows) at a time."""
    block = Block.of(draws.parameters, rows)
    for _, logits in drawn_logits(draws, block, rows):
        yield block.family.probabilities(logits)


def _exceeded(p: Array, rng: Generator) -> Array:
    """(draws, K - 1, rows): whether a simulated outcome comes after each class."""
    return rng.random((len(p), 1, p.shape[2])) >= p[:, :-1].cumsum(axis=1)

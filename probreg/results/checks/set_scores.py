"""Scores for matched sets and choices. Rows are compared only within their own set.

A set is predicted to have as many cases as it has: its most probable rows. Tied rows share the
places, so that the order of the rows counts for nothing.
"""

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.input_rows import InputRows
from probreg.data.units import Units
from probreg.likelihood.block import Block
from probreg.results.checks.evaluation import Ranking, Totals, require_rows
from probreg.results.estimates import Estimates
from probreg.results.quantities.predictions import probabilities
from probreg.results.quantities.probabilities import logit_batches


def score_sets(estimates: Estimates, inputs: InputRows) -> Totals:
    sets, p = Units.of(estimates.schema, inputs), probabilities(estimates, inputs)[1]
    known = ~np.isnan(sets.total(p))
    require_rows(known.sum())
    sets, p = sets.take(known), p[sets.members(known)]
    y, sizes = sets.rows.labels, sets.sizes
    weights, cases = sets.copies.repeat(sizes), sets.total(y).repeat(sizes)
    controls, member = sizes.repeat(sizes) - cases, np.arange(len(sets)).repeat(sizes)

    # In single precision, so that equal rows tie whatever the rounding.
    rounded = pd.Series(p.astype(np.float32))
    first, last = (
        rounded.groupby(member).rank(end, ascending=False).to_numpy() for end in ("min", "max")
    )
    chosen = np.clip((cases - first + 1) / (last - first + 1), 0, 1)
    confusion = np.stack([1 - y, y]) * weights @ np.column_stack([1 - chosen, chosen])
    # A case's rank, less its rank among the cases, counts the controls above it.
    among_own = rounded.groupby([member, y]).rank(ascending=False).to_numpy()
    beaten = 1 - ((first + last) / 2 - among_own) / controls
    pairs = (weights * controls)[y == 1]
    within = Ranking.of(beaten[y == 1], pairs, pairs)

    log_p, expected = _given_the_number_of_cases(estimates, sets)
    calibration = Ranking.of(expected, weights * y, weights * (1 - y))
    brier = np.square(y - expected) @ weights
    loss, count = 0.0 - log_p @ sets.copies, sets.copies.sum()
    return Totals(len(y), confusion.round(9), loss, brier, [calibration], count, within)


def _given_the_number_of_cases(estimates: Estimates, sets: Units) -> tuple[Array, Array]:
    """The log-probability of each set's cases, and each row's chance of being one."""
    block = estimates.at_limit(Block.of(estimates.parameters, sets.rows))
    theta, log_p, score = estimates.uncertainty.vectors, np.full(len(sets), -np.inf), 0.0
    for _, logits in logit_batches(block, theta):
        outcome = block.family(logits, block.y)
        log_p = np.logaddexp(log_p, np.logaddexp.reduce(sets.total(outcome.log_prob())))
        score += outcome.score()[:, 0].sum(axis=0)
    if block.limit is not None:
        log_p[(sets.total(np.abs(block.limit[0])) > 0) & (np.exp(log_p) == 0)] = -np.inf
    return log_p - np.log(len(theta)), np.clip(sets.rows.labels - score / len(theta), 0, 1)

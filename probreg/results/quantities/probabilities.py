"""The class probabilities of a block of rows."""

from typing import Any, NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.likelihood.block import Block
from probreg.results.estimates import Estimates
from probreg.results.uncertainty import LOGIT, Linearised, batches


def logit_batches(block: Block, theta: Array, dtype: Any = np.float64) -> Any:
    """Runs of the vectors, each with its logits."""
    for span, some in batches(theta, block.size * (block.predictor.shape[0] + 1), dtype):
        yield span, block.logits(some)


def unit_changes(logits: Array) -> Array:
    """(L, L, 1): a change of 1 in each logit in turn, so that a derivative gives a Jacobian."""
    return np.eye(logits.shape[-2])[:, :, None]


class Probabilities(NamedTuple):
    """(K, rows)."""

    block: Block
    classes: int
    dtype: Any

    def values(self, theta: Array) -> Array:
        draws = np.empty((self.classes, self.block.size, len(theta)), self.dtype)
        for span, logits in logit_batches(self.block, theta, self.dtype):
            draws[..., span] = np.moveaxis(self.block.family.probabilities(logits), 0, -1)
        return draws

    def linearised(self, theta: Array) -> Linearised:
        """As the log-odds of each class against the rest, so that limits stay inside [0, 1]."""
        block = self.block.row_by_row(theta)
        logits = block.logits(theta)
        log_p = block.family.log_probabilities(logits)
        jacobian = block.family.log_probability_derivative(logits, unit_changes(logits))
        if len(log_p) == 2:
            log_odds, jacobian = log_p - log_p[::-1], jacobian - jacobian[:, ::-1]
        else:
            log_odds, jacobian = _against_the_rest(log_p, jacobian)

        def along(directions: Array) -> Array:
            return np.einsum("djn,jkn->dkn", block.predictor.logits(block.z, directions), jacobian)

        return Linearised(log_odds, along, LOGIT)


def _against_the_rest(log_p: Array, jacobian: Array) -> tuple[Array, Array]:
    """Each class's log-odds and their Jacobian, from those of the log-probabilities."""
    # Only the likeliest class can be so near 1 that 1 - p must be summed from the others.
    is_likeliest = np.arange(len(log_p))[:, None] == log_p.argmax(axis=0)
    others = np.where(is_likeliest, -np.inf, log_p)
    largest = others.max(axis=0)
    shares = np.exp(others - largest)
    total, rest = shares.sum(axis=0), 1 - np.exp(others)
    log_odds = log_p - np.where(is_likeliest, largest + np.log(total), np.log(rest))
    of_others = np.einsum("jkn,kn->jn", jacobian, shares / total)[:, None]
    return log_odds, jacobian / rest - is_likeliest * of_others


def mean_probabilities(estimates: Estimates, block: Block, dtype: Any, temperature: float) -> Array:
    """(K, rows). For draws, the mean of the probabilities, not those of the mean."""
    theta = estimates.uncertainty.vectors
    if temperature != 1:
        offset = None if block.offset is None else block.offset / temperature
        block, theta = block._replace(offset=offset), theta / temperature
    total = np.zeros((len(estimates.schema.classes), block.size))
    for _, logits in logit_batches(block, theta, dtype):
        total += block.family.probabilities(logits).sum(axis=0)
    return total / total.sum(axis=0)


def probability_intervals(estimates: Estimates, block: Block, dtype: Any, level: float) -> Array:
    """(3, K, rows): the probability and its lower and upper limits."""
    quantity = Probabilities(block, len(estimates.schema.classes), dtype)
    summary = estimates.summarise(quantity, level, details=False)
    p, lower, upper = result = np.stack(list(summary.values()))
    if estimates.single_cluster_terms:
        result[1:] = np.nan
    if block.limit is not None:
        # A probability that is 0 or 1 only as a limit has no Wald limit on its other side.
        moves, sets = block.limit.any(axis=0), block.family.sets
        vanished = (p == 0) & (moves if sets is None else sets.across(np.maximum, moves))
        certain = ~vanished & (vanished.sum(axis=0) == len(p) - 1)
        lower[vanished], upper[vanished], lower[certain], upper[certain] = 0, np.nan, np.nan, 1
    return result

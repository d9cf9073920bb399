"""The class probabilities of a block of rows."""

from typing import Any, NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.families.bernoulli import Bernoulli
from probreg.families.family import unit_changes
from probreg.likelihood.block import Block
from probreg.results.estimates import Estimates
from probreg.results.uncertainty import LOGIT, Linearised, batches

# A row's Jacobian has K × L entries, and spares work only while they are few.
_MOST_LOGITS_IN_A_JACOBIAN = 8
# From the event's log-odds. The other class falls as they rise, so its limits come out swapped.
_BOTH_CLASSES = LOGIT._replace(inverse=Bernoulli.probabilities)


def logit_batches(block: Block, theta: Array, dtype: Any = np.float64) -> Any:
    """Runs of the vectors, each with its logits."""
    for span, some in batches(theta, block.size * (block.predictor.shape[0] + 1), dtype):
        yield span, block.logits(some)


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
        log_odds, derivative = block.family.log_odds(logits)

        def along(directions: Array) -> Array:
            changes = block.predictor.logits(block.z, directions)
            if len(logits) == 1:
                # One change for each row, its logit's standard error, gives the same variance.
                return derivative(np.sqrt(np.einsum("djn,djn->jn", changes, changes)))[None]
            if len(logits) > _MOST_LOGITS_IN_A_JACOBIAN:
                return derivative(changes)
            return np.einsum("djn,jkn->dkn", changes, derivative(unit_changes(logits)))

        return Linearised(log_odds, along, _BOTH_CLASSES if self.classes == 2 else LOGIT)


def mean_probabilities(estimates: Estimates, block: Block, dtype: Any, temperature: float) -> Array:
    """(K, rows). For draws, the mean of the probabilities, not those of the mean."""
    theta = estimates.uncertainty.vectors
    if temperature != 1:
        offset = None if block.offset is None else block.offset / temperature
        block, theta = block._replace(offset=offset), theta / temperature
    if len(theta) == 1:
        return block.family.probabilities(block.logits(theta[0]))
    total = np.zeros((len(estimates.schema.classes), block.size))
    for _, logits in logit_batches(block, theta, dtype):
        total += block.family.probabilities(logits).sum(axis=0)
    return total / total.sum(axis=0)


def probability_intervals(estimates: Estimates, block: Block, dtype: Any, level: float) -> Array:
    """(3, K, rows): the probability and its lower and upper limits."""
    quantity = Probabilities(block, len(estimates.schema.classes), dtype)
    summary = estimates.summarise(quantity, level, details=False)
    p, *ends = summary.values()
    result = np.array([p, np.minimum(*ends), np.maximum(*ends)])
    if estimates.single_cluster_terms:
        result[1:] = np.nan
    if block.limit is not None:
        # A probability that is 0 or 1 only as a limit has no Wald limit on its other side.
        p, lower, upper = result
        moves, sets = block.limit.any(axis=0), block.family.sets
        vanished = (p == 0) & (moves if sets is None else sets.across(np.maximum, moves))
        certain = ~vanished & (vanished.sum(axis=0) == len(p) - 1)
        lower[vanished], upper[vanished], lower[certain], upper[certain] = 0, np.nan, np.nan, 1
    return result

"""Class probabilities for a block of rows, as a function of the coefficients."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from probreg.array_types import Array
from probreg.families.categorical import with_reference
from probreg.results.estimates import Draws, Estimates, PointEstimates, quantiles, tails
from probreg.threads import spans

_NUMBERS_IN_A_BATCH = 200_000
# Past this many logits, float32 is used: its rounding is far below the Monte Carlo error.
_MOST_LOGITS_IN_DOUBLE_PRECISION = 100_000_000


def all_logits(z: Any, theta: Array, offset: Array | None) -> Array:
    logits = z.logits(theta)
    if offset is not None:
        logits += offset
    return with_reference(logits)


def limit_logits(estimates: PointEstimates, z: Any, offset: Array | None) -> Array:
    """(K, rows): -inf for a class that separation rules out, and NaN for an undetermined row."""
    logits = all_logits(z, estimates.theta, offset)
    if estimates.separation is not None:
        vanishing, undetermined = estimates.separation.limits(z)
        logits[vanishing] = -np.inf
        logits[:, undetermined] = np.nan
    if (unidentified := estimates.basis.unidentified_rows(z)) is not None:
        logits[:, unidentified] = np.nan
    return logits


def precision_for(estimates: Estimates, rows: int) -> type:
    many = isinstance(estimates, Draws) and (
        estimates.theta[..., 0].size * rows > _MOST_LOGITS_IN_DOUBLE_PRECISION
    )
    return np.float32 if many else np.float64


def batches(draws: Draws, rows: int, dtype: type) -> Iterator[tuple[slice, Array]]:
    """Runs of draws whose logits for this many rows fit in the cache."""
    count, outcomes, _ = draws.theta.shape
    for span in spans(count, _NUMBERS_IN_A_BATCH // (rows * (outcomes + 1))):
        yield span, draws.theta[span].astype(dtype, copy=False)


def softmax(logits: Array) -> Array:
    return special.softmax(logits, axis=-2)


def mean_probabilities(
    estimates: Estimates, z: Any, offset: Array | None, rows: int, dtype: type, temperature: float
) -> Array:
    """(K, rows). For draws, the mean of the probabilities, not those of the mean."""
    if isinstance(estimates, PointEstimates):
        return softmax(limit_logits(estimates, z, offset) / temperature)
    total = np.zeros((len(estimates.schema.classes), rows))
    for _, theta in batches(estimates, rows, dtype):
        logits = all_logits(z, theta, offset)
        total += softmax(logits if temperature == 1 else logits / temperature).sum(axis=0)
    return total / total.sum(axis=0)


def probability_intervals(
    estimates: Estimates, z: Any, offset: Array | None, rows: int, dtype: type, level: float
) -> Array:
    """(3, K, rows): the probability and its lower and upper limits."""
    if isinstance(estimates, PointEstimates):
        return _delta_intervals(estimates, z, offset, level)
    draws: Array = np.empty((len(estimates.schema.classes), rows, len(estimates.theta)), dtype)
    for span, theta in batches(estimates, rows, dtype):
        draws[..., span] = np.moveaxis(softmax(all_logits(z, theta, offset)), 0, -1)
    return np.stack([draws.mean(axis=-1, dtype=float), *quantiles(draws, tails(level))])


def _delta_intervals(
    estimates: PointEstimates, z: Any, offset: Array | None, level: float
) -> Array:
    """On the log-odds of each class against the rest, so that the limits stay inside [0, 1]."""
    logits = limit_logits(estimates, z, offset)
    deviations, critical = z.logits(estimates.deviations), estimates.critical_value(level)
    result = np.empty((3, *logits.shape))
    result[0] = softmax(logits)
    for k, own in enumerate(logits):
        others = logits.copy()
        others[k] = -np.inf
        with np.errstate(invalid="ignore", divide="ignore"):
            largest = others.max(axis=0)
            exponentials = np.exp(others - largest)
            total = exponentials.sum(axis=0)
            log_odds, gradient = own - largest - np.log(total), -exponentials / total
        gradient[k] = 1
        margin = critical * np.linalg.norm(
            np.einsum("djn,jn->dn", deviations, gradient[1:]), axis=0
        )
        result[1:, k] = special.expit([log_odds - margin, log_odds + margin])
        # A probability that is 0 or 1 only as a limit has no Wald limit on its other side.
        result[1:, k, np.isneginf(own)] = np.array([[0], [np.nan]])
        result[1:, k, np.isneginf(largest)] = np.array([[np.nan], [1]])
    return result

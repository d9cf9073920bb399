"""Pareto-smoothed importance sampling for leave-one-out (Vehtari et al. 2024, JMLR 25:72).

These are ArviZ's numbers, for many rows at once. ArviZ takes rows one by one, keeps a weight for
each row and draw, and raises an error on a row that every draw gives the same probability.
"""

import numpy as np

from probreg.array_types import Array
from probreg.inference.pareto import first_quartile, fit_pareto

_SHORTEST_TAIL = 5


def leave_one_out(log_lik: Array, efficiency: float) -> Array:
    """(3, rows): the log predictive density without the row and with it, and Pareto k.

    `log_lik` is (rows, draws). `efficiency` is the effective share of the draws.
    """
    draws = log_lik.shape[1]
    length = int(3 * (draws / efficiency) ** 0.5 if draws * efficiency > 225 else draws / 5)
    length = min(length, draws - 1)
    ordered = np.sort(log_lik, axis=1)
    least, most = ordered[:, 0], ordered[:, -1]
    with_row = most + np.log(np.exp(ordered - most[:, None]).mean(axis=1))
    # The importance ratios are 1 / likelihood, scaled so that the largest is 1.
    log_ratios = least[:, None] - ordered
    body, log_tail = np.exp(log_ratios[:, length:]), log_ratios[:, :length][:, ::-1]
    smoothed, k = _smooth(log_tail, body[:, 0])
    # Outside the tail, ratio times likelihood is the same for every draw.
    # SciPy's logsumexp would finish ArviZ's lazy import of JAX, which is not safe in threads.
    weighted = np.logaddexp.reduce(smoothed - log_tail, axis=1, initial=np.log(draws - length))
    total = body.sum(axis=1) + np.exp(smoothed).sum(axis=1)
    return np.stack([least + weighted - np.log(total), with_row, k])


def _smooth(log_tail: Array, cutoff: Array) -> tuple[Array, Array]:
    """Replace ascending log ratios by quantiles of the generalised Pareto that fits them.

    Where none fits they stay, and k is NaN if they are nearly flat and otherwise infinite.
    """
    length = log_tail.shape[1]
    if length < _SHORTEST_TAIL:
        return log_tail, np.full(len(cutoff), np.inf)
    with np.errstate(all="ignore"):
        observed = np.exp(log_tail) - cutoff[:, None]
        observed[first_quartile(observed) <= observed[:, 0]] = np.nan
        k, scale = fit_pareto(observed)
        exponential = -np.log1p(-np.arange(0.5, length) / length)
        excess = (scale / k)[:, None] * np.expm1(k[:, None] * exponential)
        smoothed = np.minimum(np.log(cutoff[:, None] + excess), 0)
    fits = np.isfinite(smoothed).all(axis=1)
    unfitted = np.where(cutoff > 0.5, np.nan, np.inf)
    return np.where(fits[:, None], smoothed, log_tail), np.where(fits, k, unfitted)

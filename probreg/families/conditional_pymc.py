"""The conditional likelihood in PyTensor. `poisson_binomial.py` explains the sums."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from probreg.array_types import Array
from probreg.families.poisson_binomial import CENTRING_ROUNDS, angles
from probreg.families.sets import Sets

# The logit of a row that a set lacks. Infinity would make the gradient NaN.
_ABSENT = -1e30


def log_prob(sets: Sets, y: Any, logits: Any) -> Any:
    """Each set's log-probability at its first row, and 0 at its other rows."""
    log_p = pt.zeros_like(logits)
    for has_one in np.unique(sets.cases == 1):
        chosen = np.flatnonzero((sets.cases == 1) == has_one)
        rows, is_real = sets.padded(chosen)
        padded = pt.where(is_real, logits[rows], _ABSENT)
        if has_one:
            top = disconnected_grad(padded.max(axis=1))
            log_total = top + pt.log(pt.exp(padded - top[:, None]).sum(axis=1))
        else:
            log_total = _log_sum_over_subsets(padded, sets.sizes[chosen], sets.cases[chosen])
        observed = ((y * logits)[rows] * is_real).sum(axis=1)
        log_p = pt.set_subtensor(log_p[rows[:, 0]], observed - log_total)
    return log_p


def _log_sum_over_subsets(logits: Any, sizes: Array, cases: Array) -> Any:
    ordered, sets = -pt.sort(-disconnected_grad(logits), axis=1), np.arange(len(cases))
    middle = (ordered[sets, cases - 1] + ordered[sets, cases]) / 2
    is_top = np.arange(sizes.max()) < cases[:, None]
    for _ in range(CENTRING_ROUNDS if sizes.max() > 8 else 0):
        strays = pt.sigmoid(np.where(is_top, -1, 1) * (ordered - middle[:, None])) + 1e-300
        middle += 2 / 3 * pt.log((strays * ~is_top).sum(axis=1) / (strays * is_top).sum(axis=1))
    centred, (turns, shares) = logits - middle[:, None], angles(sizes, cases)
    p = pt.sigmoid(centred)[:, :, None]
    real, imaginary = 1 + p * (np.cos(turns) - 1), p * np.sin(turns)
    modulus = pt.exp(pt.log(real**2 + imaginary**2).sum(axis=1) / 2)
    argument = pt.arctan2(imaginary, real).sum(axis=1) - cases[:, None] * turns
    chance = (modulus * pt.cos(argument) * shares).sum(axis=1)
    return cases * middle + pt.softplus(centred).sum(axis=1) + pt.log(chance)

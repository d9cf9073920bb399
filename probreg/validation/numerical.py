"""Maximum likelihood from a log-likelihood's values alone, by SciPy's BFGS and differences.

statsmodels fits OrderedModel and ConditionalLogit this way too, but with steps that take no
account of the columns' units, so that its errors have too few digits to check ours.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from probreg.array_types import Array

# Both are in standard errors.
_STEP, _CLOSE_ENOUGH = 1e-3, 1e-5
_MOST_NEWTON_STEPS = 8
_IMPOSSIBLE = 1e3


def maximise(
    by_unit: Callable[[Array], Array], weights: Array, sampled: bool, start: Array, axes: Array
) -> tuple[Array, Array, bool]:
    """The maximum, its covariance, and whether it was reached.

    `by_unit` gives each unit's log-likelihood. A step along any column of `axes` should move the
    logits by about 1.
    """
    from statsmodels.tools.numdiff import approx_hess3

    def mean_loss(step: Array) -> float:
        return np.fmin(-np.average(by_unit(start + axes @ step), weights=weights), _IMPOSSIBLE)

    zero = np.zeros(len(start))
    rough = optimize.minimize(mean_loss, zero, method="BFGS", jac="3-point", tol=1e-8)
    theta = start + axes @ rough.x
    scaled = axes @ np.linalg.cholesky(rough.hess_inv / weights.sum())
    for attempt in range(_MOST_NEWTON_STEPS):

        def change(step: Array, at: Array = theta, along: Array = scaled) -> Array:
            return by_unit(at + along @ step)

        # Each unit's difference is taken before the sum, which keeps its digits.
        here = change(zero)
        hessian = approx_hess3(zero, lambda u, less=here: weights @ (change(u) - less), _STEP)
        steps = np.eye(len(zero)) * _STEP
        scores = np.column_stack([change(u) - change(-u) for u in steps]) / (2 * _STEP)
        root = np.linalg.inv(np.linalg.cholesky(-hessian)).T
        scaled, scores = scaled @ root, scores @ root
        theta = theta + scaled @ (newton := weights @ scores)
        # The first differences are on a guess at the standard errors.
        if converged := attempt > 0 and np.abs(newton).max() < _CLOSE_ENOUGH:
            break
    influence = (weights[:, None] * scores) @ scaled.T if sampled else scaled.T
    return theta, influence.T @ influence, bool(converged)

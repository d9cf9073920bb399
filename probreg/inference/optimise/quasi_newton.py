"""L-BFGS on gradients alone, from a good estimate of the information.

SciPy's needs each value too, to more digits than a quick pass keeps. Nothing here is a proof of
convergence: Newton steps follow.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, optimize

from probreg.array_types import Array

_MOST_PASSES, _MOST_WITHOUT_PROGRESS = 30, 6

# From the end of a step and the way that it has left to go, in theta and as a squared distance in
# standard errors, to whether that is near enough.
Arrival = Callable[[Array, Array, float], bool]


@np.errstate(over="ignore", invalid="ignore")
def quasi_newton(
    gradient: Callable[[Array], Array], theta: Array, root: Array, arrives: Arrival
) -> tuple[Array, bool]:
    """Where it ends, and whether it arrived. If not, that may be worse than where it began.

    `root` is the information's upper Cholesky factor. The gradient is NaN at an impossible theta.
    """

    def whitened(theta: Array) -> Array:
        return linalg.lapack.dtrtrs(root, gradient(theta), trans=1)[0]

    slope, steps, falls = whitened(theta), [], []
    step, distances, best = slope, [slope @ slope], theta
    last_progress = 0
    for passes in range(_MOST_PASSES):
        if not (promised := slope @ step) > 0 or passes > last_progress + _MOST_WITHOUT_PROGRESS:
            break
        move = linalg.lapack.dtrtrs(root, step)[0]
        if len(distances) > 1 and distances[-1] < 1:
            # A step should shorten the way as the slower of the last two did.
            last = np.array(distances[-3:])
            share = min(1, (last[1:] / last[:-1]).max())
            if arrives(theta + move, np.sqrt(share) * move, share * promised):
                return theta + move, True
        ahead = whitened(theta + move)
        if not (left := ahead @ step / promised) > -0.5:
            # Well past the top of this line, so go back to where a parabola would have it.
            step = step * np.fmax(1 / (1 - left), 0.1)
            continue
        if left < 1:
            steps.append(step)
            falls.append(slope - ahead)
        theta, slope = theta + move, ahead
        step = slope
        if steps:
            step = optimize.LbfgsInvHessProduct(np.array(steps), np.array(falls)).matvec(slope)
        if slope @ slope < min(distances):
            best, last_progress = theta, passes
        distances.append(slope @ slope)
    return best, False

"""Profile-likelihood limits and likelihood-ratio statistics, for contrasts of theta."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from probreg.array_types import Array
from probreg.inference.mle import MaximumLikelihood, Supremum, not_reached, supremum
from probreg.inference.optimise.optimiser import Optimum
from probreg.inference.separation.directions import Separation
from probreg.inference.separation.search import in_the_limit
from probreg.likelihood.kernels import each_with_score
from probreg.likelihood.likelihood import Likelihood
from probreg.threads import blas_for, spans

_LIMITS_IN_A_PASS = 64
_MOST_GRADIENT_PASSES = 30
_MOST_REFITS = 200


def profile_limits(
    likelihood: Likelihood, mle: MaximumLikelihood, contrasts: Array, level: float
) -> tuple[Array, Array]:
    """For rows of weights on theta. A limit is infinite on a side to which separation leads."""
    target = mle.loglik - special.chdtri(1, 1 - level) / 2
    # A lower limit is minus the upper limit of the opposite contrast.
    sides = np.concatenate([-contrasts, contrasts]) * likelihood.parameters.identified
    limit, signs = likelihood, np.zeros(len(sides))
    if mle.separation is not None:
        limit, signs = in_the_limit(likelihood, mle.separation), mle.separation.signs(sides)
    limits = np.where(signs <= 0, np.nan, np.inf)
    limits[~sides.any(axis=1)] = 0
    finite = np.flatnonzero(np.isnan(limits) & (signs == 0))
    for first in range(0, len(finite), _LIMITS_IN_A_PASS):
        some = finite[first : first + _LIMITS_IN_A_PASS]
        limits[some] = upper_limits_together(limit, mle, sides[some], target)[0]
    for side in np.flatnonzero(np.isnan(limits)):
        limits[side] = _upper_limit(likelihood, mle, sides[side], target)
    return -limits[: len(contrasts)], limits[len(contrasts) :]


def held_logliks(likelihood: Likelihood, mle: MaximumLikelihood, held: Sequence[Array]) -> Array:
    """For each set of independent contrasts, the log-likelihood's supremum where they are zero."""
    free = likelihood.parameters.identified
    logliks = np.array([np.nan if len(contrasts) else mle.loglik for contrasts in held])
    with blas_for(likelihood.size):
        if mle.separation is None:
            open_ = np.flatnonzero(np.isnan(logliks))
            for span in spans(len(open_), _LIMITS_IN_A_PASS) if len(open_) else []:
                some = [held[i] * free for i in open_[span]]
                logliks[open_[span]] = maxima_together(likelihood, mle, some)[0]
        for i in np.flatnonzero(np.isnan(logliks)).tolist():
            logliks[i] = _supremum_at_zero(likelihood, mle, held[i] * free).optimum.value
    return logliks


def maxima_together(
    likelihood: Likelihood, mle: MaximumLikelihood, held: list[Array]
) -> tuple[Array, Array]:
    """The maxima and their thetas, by Newton steps with a fixed information. NaN if they stall."""
    # A change less its product with these leaves the contrasts as they were.
    regressions = [np.linalg.solve(h @ mle.covariance @ h.T, h @ mle.covariance) for h in held]
    thetas = np.array(
        [mle.theta - h @ mle.theta @ k for h, k in zip(held, regressions, strict=True)]
    )

    def advance(open_: Array, values: Array, gradients: Array) -> tuple[Array, Array]:
        steps = gradients @ mle.covariance
        for row, i in enumerate(open_):
            steps[row] -= held[i] @ steps[row] @ regressions[i]
        lengths = np.einsum("md,md->m", steps, gradients)
        thetas[open_] += steps
        done = np.abs(lengths) < 1e-11 * np.maximum(1, mle.loglik - values)
        return lengths, np.where(done, values, np.nan)

    return _iterate_together(likelihood, thetas, advance, contraction=0.5), thetas


def _supremum_at_zero(likelihood: Likelihood, mle: MaximumLikelihood, held: Array) -> Supremum:
    """The full fit is a start that saves most passes, unless the contrasts matter a lot."""
    warm = mle.theta
    if mle.separation is not None:
        warm = warm + mle.separation.cone.interior @ mle.separation.directions
    else:
        covariances = mle.covariance @ held.T
        warm = warm - covariances @ np.linalg.lstsq(held @ covariances, held @ warm, rcond=None)[0]
    if likelihood.passes_are_costly or mle.separation is not None:
        likelihood = replace(likelihood, pilot_rows=None)
    starts = np.array([warm, likelihood.parameters.start()])
    starts -= np.linalg.lstsq(held, held @ starts.T, rcond=0)[0].T
    return supremum(likelihood, starts[likelihood.value(starts).argmax()], held)


def upper_limits_together(
    likelihood: Likelihood, mle: MaximumLikelihood, contrasts: Array, target: float
) -> tuple[Array, Array]:
    """Venzon and Moolgavkar's (1988) iteration, with the information kept as at the maximum.

    A step then needs only a gradient, and one pass gives all of them. Returns the limits, NaN
    where it stalls, and the theta at each.
    """
    covariances = contrasts @ mle.covariance
    variances = np.einsum("md,md->m", covariances, contrasts)
    thetas = mle.theta + covariances * np.sqrt(2 * (mle.loglik - target) / variances)[:, None]

    def advance(open_: Array, values: Array, gradients: Array) -> tuple[Array, Array]:
        uphill = gradients @ mle.covariance
        room = 2 * (values - target) + np.einsum("md,md->m", uphill, gradients)
        multipliers = np.sqrt(np.maximum(room, 0) / variances[open_])[:, None]
        steps = uphill + multipliers * covariances[open_]
        lengths = np.einsum("md,md->m", steps, gradients + multipliers * contrasts[open_])
        thetas[open_] += steps
        limits = np.einsum("md,md->m", thetas[open_], contrasts[open_])
        return lengths, np.where((lengths < 1e-14) & (room > 0), limits, np.nan)

    return _iterate_together(likelihood, thetas, advance, contraction=0.7), thetas


def _iterate_together(
    likelihood: Likelihood,
    thetas: Array,
    advance: Callable[[Array, Array, Array], tuple[Array, Array]],
    contraction: float,
) -> Array:
    """An answer for each row of `thetas`, or NaN if its steps stop shrinking by `contraction`.

    `advance(rows, logliks, gradients)` moves those rows in place. It returns each step's squared
    length in standard errors, and each answer, which is NaN until it is found.
    """
    answers, last = np.full(len(thetas), np.nan), np.full(len(thetas), np.inf)
    open_ = np.arange(len(thetas))
    for _ in range(_MOST_GRADIENT_PASSES):
        values, gradients = likelihood.rows.reduce(each_with_score, thetas[open_])
        # A step to where the likelihood is zero gives no answer.
        values = np.where(values > -np.inf, values, np.nan)
        lengths, answers[open_] = advance(open_, values, gradients)
        going = np.isnan(answers[open_]) & (lengths < contraction * last[open_])
        last[open_] = lengths
        if not len(open_ := open_[going]):
            break
    return answers


def _upper_limit(
    likelihood: Likelihood, mle: MaximumLikelihood, contrast: Array, target: float
) -> float:
    """Newton's method on the profile, which is concave, with a refit at each step."""
    likelihood = replace(likelihood, pilot_rows=None)
    length = np.linalg.norm(contrast)
    unit = contrast / length
    # The directions that separate with the contrast held are the same at any value of it.
    if mle.separation is None:
        top = supremum(likelihood, mle.theta, unit[None])
    else:
        top = _supremum_at_zero(likelihood, mle, unit[None])
        if _separates_either_way(likelihood, mle.separation, top, contrast):
            return np.inf
    optimum, stride = top.optimum, 1.0
    for _ in range(_MOST_REFITS):
        _, gradient, information = top.limit.evaluate(optimum.theta, information=True)
        assert information is not None
        inverse, coupling = top.subspace.damped_inverse(optimum.information), information @ unit
        if not gradient @ inverse @ gradient < 1e-7:
            break
        slope, excess = float(gradient @ unit), optimum.value - target
        if abs(excess) < -slope * stride:
            step = -excess / slope
        else:
            step, stride = stride if excess > 0 or slope > 0 else -stride, 2 * stride
        if abs(excess) < 1e-7 and slope < 0:
            return float(length * (unit @ optimum.theta + step))
        optimum, share = _refitted(top, optimum, step * (unit - inverse @ coupling), target)
        stride = stride if share == 1 else 2 * abs(step) * share
    raise not_reached("a limit of the profile likelihood")


def _refitted(top: Supremum, last: Optimum, move: Array, target: float) -> tuple[Optimum, float]:
    """The refit after a share of the move. An outlier's logit can make the whole far too long."""
    for share in 0.03 ** np.arange(9):
        optimum = top.subspace.maximise(top.limit, last.theta + share * move)
        gradient = top.limit.gradient(optimum.theta)
        distance = gradient @ top.subspace.damped_inverse(optimum.information) @ gradient
        if distance < 1e-7 and optimum.value > min(last.value, target) - 1e3:
            break
    return optimum, share


def _separates_either_way(
    likelihood: Likelihood, separation: Separation, held: Supremum, contrast: Array
) -> bool:
    """Whether an infinite contrast can be zero with every row still separated.

    Then only rounding beside an outlier gave it a sign, and its profile is flat.
    """
    if held.separation is None or separation.signs(contrast[None])[0] == 0:
        return False
    return _pairs_separated(held.limit) == _pairs_separated(in_the_limit(likelihood, separation))


def _pairs_separated(limit: Likelihood) -> int:
    return sum(limit.rows.map(lambda block: np.count_nonzero(block.limit)))

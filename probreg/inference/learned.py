"""The mode of a learned sd, with the coefficients integrated out by Laplace's approximation."""

import functools
from dataclasses import replace

import numpy as np
from scipy import optimize

from probreg.array_types import Array
from probreg.inference.mode import LogPosterior
from probreg.inference.optimise.objective import Penalised
from probreg.inference.optimise.optimiser import Optimum
from probreg.limits import check_dense
from probreg.priors.learned import NAME

# In log sd. The marginal can have two peaks, so a coarse scan picks the one to climb.
_SCAN, _STEP = range(-4, 2), 0.02


def at_marginal_mode(target: LogPosterior) -> tuple[LogPosterior, Optimum]:
    """The posterior given the sd at which its log has the highest density, and the mode of that."""
    likelihood, learned = target.likelihood, target.stated.learned
    assert learned is not None
    check_dense(likelihood.size, NAME)
    modes: dict[float, Array] = {}

    def fit(log_sd: float) -> tuple[LogPosterior, Optimum]:
        given = LogPosterior.of(likelihood, target.stated.at(np.exp(log_sd)))
        nearest = min(modes, key=lambda other: abs(other - log_sd), default=None)
        mode = given.mode(None if nearest is None else modes[nearest])
        modes[log_sd] = mode.theta
        return given, mode

    @functools.cache
    def loss(log_sd: float) -> float:
        given, mode = fit(log_sd)
        # The optimiser's own information is from before its last step, too rough to difference.
        value, _, information = Penalised(likelihood, given.prior).evaluate(mode.theta, True)
        assert information is not None
        log_determinant = 2 * np.log(np.linalg.cholesky(information).diagonal()).sum()
        return float(log_determinant / 2 - value - learned.log_density(np.exp(log_sd)))

    best = min(_SCAN, key=loss)
    while (better := min(best, best - 1, best + 1, key=loss)) != best:
        best = better
    bounds = best - 1, best + 1
    peak = optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-6}).x
    curvature = (loss(peak - _STEP) - 2 * loss(peak) + loss(peak + _STEP)) / _STEP**2
    given, mode = fit(peak)
    found = learned._replace(sd=float(np.exp(peak)), log_error=float(curvature**-0.5), draws=None)
    return replace(given, stated=replace(given.stated, learned=found)), mode


def widened_covariance(given: LogPosterior, mode: Optimum) -> Array:
    """With the part that the sd's uncertainty adds, by moving the mode (Kass and Steffey 1989)."""
    prior, learned, covariance = given.prior, given.stated.learned, mode.covariance()
    assert learned is not None
    pull = prior.root.T @ (learned.rows * (prior.root @ (mode.theta - prior.mean)))
    shift = 2 * covariance @ pull * learned.log_error
    return covariance + np.outer(shift, shift)

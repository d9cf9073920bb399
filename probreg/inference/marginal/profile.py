"""Profile-likelihood limits for the sds, the correlations and contrasts of the coefficients.

A limit is the extreme value of a quantity among the parameters whose log-likelihood is within
z² / 2 of the maximum (Neale and Miller 1997). Where that region reaches the boundary, the limit is
0 or ±1. There χ²(1) is conservative.
"""

import contextlib
import functools
from collections.abc import Callable

import numpy as np
from scipy import linalg, optimize, special

from probreg.array_types import Array
from probreg.errors import ConvergenceError
from probreg.inference.marginal.fit import MarginalFit, held_maximum
from probreg.inference.marginal.likelihood import MarginalLikelihood
from probreg.inference.marginal.target import Target, runs_off
from probreg.inference.optimise.optimiser import Arrived
from probreg.likelihood.likelihood import Evaluation

# From the vector to a value and its gradient.
Quantity = Callable[[Array], tuple[float, Array]]
# Of the log-likelihood at a limit.
_TOLERANCE = 1e-3
_MOST_RESTARTS = 20


def scale_limits(fit: MarginalFit, level: float) -> Array:
    """(sds and correlations, 2), in the order and the units of `GroupScales.reported`."""
    scales, first = fit.likelihood.scales, len(fit.theta)
    region = _Region(fit, level)

    def reported(position: int, power: int, vector: Array) -> tuple[float, Array]:
        value, gradient = (each[position] for each in scales.reported(vector[first:]))
        by_entry = np.nan_to_num(power * value ** (power - 1) * gradient)
        return value**power, np.append(np.zeros(first), by_entry)

    # A variance is smooth at 0, where an sd is not.
    variances = (functools.partial(reported, term, 2) for term in range(scales.n_terms))
    limits = [np.sqrt(region.limits(each, 0, np.inf)) for each in variances]
    for position, pair in enumerate(scales.pairs.T, scales.n_terms):
        # Where an sd may be 0, any correlation fits as well as another.
        is_free = any(limits[term][0] == 0 for term in pair)
        correlation = functools.partial(reported, position, 1)
        limits.append(np.array([-1.0, 1.0]) if is_free else region.limits(correlation, -1, 1))
    return np.array(limits)


def contrast_limits(fit: MarginalFit, contrasts: Array, level: float) -> Array:
    """(contrasts, 2), for rows of weights on theta whose estimates are finite."""
    region, weights = _Region(fit, level), np.pad(contrasts, ((0, 0), (0, len(fit.entries))))
    quantities = (functools.partial(lambda w, vector: (w @ vector, w), each) for each in weights)
    return np.array([region.limits(each, -np.inf, np.inf) for each in quantities]).reshape(-1, 2)


def separated_limits(
    likelihood: MarginalLikelihood, fit: MarginalFit, contrast: Array, level: float
) -> tuple[float, float]:
    """For a contrast with no finite estimate. `likelihood` is what `fit` was given.

    The profile rises all the way to the infinite side, so it crosses the cut-off once.
    """
    assert fit.separation is not None
    sign = fit.separation.signs(contrast[None])[0]
    if np.isnan(sign):
        return -np.inf, np.inf
    length = np.linalg.norm(contrast * likelihood.parameters.identified)

    @functools.cache
    def slack(value: float) -> float:
        loglik = held_maximum(likelihood, fit, sign * contrast[None] / length, value).loglik
        return loglik - fit.loglik + special.chdtri(1, 1 - level) / 2

    near, step = 0.0, -0.25 if slack(0.0) > 0 else 0.25
    for _ in range(_MOST_RESTARTS):
        if slack(near) * slack(near + step) <= 0:
            limit = sign * length * optimize.brentq(slack, near, near + step, xtol=1e-5)
            return (limit, np.inf) if sign > 0 else (-np.inf, limit)
        near, step = near + step, 2 * step
    raise _no_limit()


def _no_limit() -> ConvergenceError:
    return ConvergenceError(
        "A profile limit of this grouped model could not be found. Use posterior() for limits."
    )


class _Region:
    """The likelihood-ratio region, in coordinates w in which it is about a ball of radius z."""

    def __init__(self, fit: MarginalFit, level: float) -> None:
        self.peak, self.z = fit.peak, float(special.ndtri((1 + level) / 2))
        # Near the boundary the information can vanish, and the region is no wider for that.
        first, root = len(fit.theta), fit.peak.root
        entries = root[first:] / fit.likelihood.scales.units[:, None]
        narrower = linalg.cholesky(np.eye(root.shape[1]) + entries.T @ entries)
        self.root = linalg.solve_triangular(narrower, root.T, trans="T").T
        # On the boundary every gradient is 0 by symmetry, so searches start a little off it.
        nudge = np.append(np.zeros(first), fit.entries == 0) @ self.root
        self.start = nudge / max(np.linalg.norm(nudge), 1e-300)

    def limits(self, quantity: Quantity, least: float, most: float) -> Array:
        return np.array([self._extreme(quantity, -1, least), self._extreme(quantity, 1, most)])

    def _vector(self, w: Array) -> Array:
        return self.peak.vector + self.root @ w

    def _extreme(self, quantity: Quantity, sign: int, bound: float) -> float:
        """`bound` is the most that the quantity can be on this side."""
        slope = quantity(self._vector(self.start / 2))[1] @ self.root
        target, w = self.peak.target, self.start / 2 + sign * self.z * slope / linalg.norm(slope)
        for _ in range(_MOST_RESTARTS):
            while not (start := target.evaluate(self._vector(w))).value > self.peak.value - 30:
                w = w / 2
            w, here, succeeded = self._search(target, quantity, sign, w, start)
            if self._is_unbounded(w, here):
                return bound
            if not succeeded:
                continue
            finer = target.refined(self._vector(w), here, self.root / 10).target
            if finer is target:
                is_inside = self._slack(here) > _TOLERANCE
                return bound if is_inside else quantity(self._vector(w))[0]
            target = finer
        raise _no_limit()

    def _slack(self, here: Evaluation) -> float:
        return max(here.value - self.peak.value + self.z**2 / 2, -1e6)

    def _is_unbounded(self, w: Array, here: Evaluation) -> bool:
        return self._slack(here) > -_TOLERANCE and runs_off(self.peak.target, self._vector(w))

    def _search(
        self, target: Target, quantity: Quantity, sign: int, start: Array, first: Evaluation
    ) -> tuple[Array, Evaluation, bool]:
        """Within a box, whose size doubles each time that a search ends on its edge."""
        latest, reach = (start, first), 2 * max(self.z, np.abs(start).max())

        def at(w: Array) -> Evaluation:
            nonlocal latest
            if not np.array_equal(w, latest[0]):
                latest = w.copy(), target.evaluate(self._vector(w))
                if self._is_unbounded(*latest):
                    raise Arrived
            return latest[1]

        # In this unit the Lagrangian's Hessian is near the identity, which SLSQP starts from.
        slopes = (quantity(self._vector(w))[1] @ self.root for w in (start, self.start / 2))
        unit = -sign * max(map(linalg.norm, slopes)) / self.z

        def loss(w: Array) -> tuple[float, Array]:
            value, gradient = quantity(self._vector(w))
            return value / unit, gradient @ self.root / unit

        inside = {
            "type": "ineq",
            "fun": lambda w: self._slack(at(w)),
            "jac": lambda w: at(w).gradient @ self.root,
        }
        box = optimize.Bounds(-reach, reach)
        with contextlib.suppress(Arrived):
            result = optimize.minimize(
                loss, start, jac=True, method="SLSQP", bounds=box, constraints=inside, tol=1e-7
            )
            return result.x, at(result.x), result.success and np.abs(result.x).max() < 0.999 * reach
        return *latest, False

"""Maximises a concave objective with scipy.optimize, and certifies the result."""

import contextlib
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from probreg.array_types import Array, cholesky, inverse_from
from probreg.inference.optimise.objective import Objective, Penalised, WorkingPrior
from probreg.inference.optimise.quasi_newton import quasi_newton
from probreg.likelihood.kernels import NEGLIGIBLE_LOGIT_CHANGE

# The squared distance to the optimum, in standard errors, at which a search hands over.
_NEAR, _NEAR_AFTER_AN_APPROACH, _NEAR_ENOUGH_FOR_A_PILOT = 1e-9, 1e-7, 200.0
_NEAR_ENOUGH_TO_JUDGE, _AS_NEAR_AS_GRADIENTS_GET = 1e-3, 1e-12
_MOST_NEWTON_STEPS = 200
_MOST_RESTARTS = 20


@dataclass(frozen=True)
class Optimum:
    """If it has not converged, `theta` is where progress stalled."""

    theta: Array
    value: float
    information: Array
    converged: bool

    def covariance(self) -> Array:
        return inverse_from(cholesky(self.information))


def maximise(objective: Objective, start: Array, exists: bool = True) -> Optimum:
    """With exists=False, give up as soon as the estimates seem to run off to infinity.

    The objective may be -inf in places. A search that starts in one does not converge.
    """
    starts = [(start, _NEAR)]
    if len(start) and (pilot := objective.pilot()):
        # A subsample's fit can be impossible for a row outside it.
        starts.insert(0, (_approach(objective, pilot, start), _NEAR_ENOUGH_TO_JUDGE))
    for theta, near in starts:
        point = _trust_region(objective, theta, near, exists)
        if point.value > -np.inf:
            return _finish(objective, point, exists)
    return Optimum(start, point.value, point.information, converged=False)


def newton_steps(objective: Objective, start: Array, last_step: float = 1e-3) -> Optimum:
    """Full steps while each gains, until the decrement and each logit's move are below `last_step`.

    Below 1, such a step proves that the maximum is finite: under separation there is none.
    """
    point = Point(objective, start)
    while point.is_regular:
        theta, is_near = point.theta + point.step, point.decrement < last_step
        if is_near and objective.largest_logit_change(point.theta, point.step) < last_step:
            return Optimum(theta, point.value + point.decrement / 2, point.information, True)
        moved = Point(objective, theta)
        if not (moved.value > point.value and moved.decrement < point.decrement / 5):
            break
        point = moved
    return Optimum(point.theta, point.value, point.information, converged=False)


class Point:
    """The objective and its Newton step at one place."""

    def __init__(self, objective: Objective, theta: Array) -> None:
        self.theta = theta.copy()
        self.value, self.gradient, information = objective.evaluate(theta, information=True)
        assert information is not None
        self.information = self.curvature = information
        # A singular information gets a ridge: enough to steer by, but no proof of an optimum.
        ridge = 1e-14
        while (factored := linalg.lapack.dpotrf(self.curvature))[1]:
            ridge *= 100
            self.curvature = information + np.diag(ridge * (information.diagonal() + 1e-3))
        self.root = factored[0]
        self.step = linalg.lapack.dpotrs(self.root, self.gradient)[0]
        # Unlike @, vdot overflows without a warning.
        self.decrement = float(np.vdot(self.gradient, self.step))

    @property
    def is_regular(self) -> bool:
        return self.curvature is self.information

    def curved_step(self, before: "Point") -> Array:
        """Newton's step with Chebyshev's correction, which saves about one pass in six.

        The change in the information since `before` gives the third derivatives along that move.
        """
        move = self.theta - before.theta
        slope = self.gradient @ move
        share = slope / (before.gradient @ move - slope)
        # Under separation the steps do not shrink, and a cubic is no guide.
        if not abs(share) < 0.5:
            return self.step
        bend = (self.information - before.information) @ (self.step - share / 2 * move)
        return self.step - share * linalg.lapack.dpotrs(self.root, bend)[0]


class Arrived(Exception):
    """Ends a SciPy search by our own test of distance."""


def _trust_region(objective: Objective, start: Array, near: float, exists: bool = True) -> Point:
    best = latest = Point(objective, start)

    def at(theta: Array) -> Point:
        nonlocal best, latest
        if (place := theta.tobytes()) == best.theta.tobytes():
            return best
        if place != latest.theta.tobytes():
            latest = Point(objective, theta)
            # Near an optimum each step squares the distance. Under separation it divides it by e.
            crawls = not exists and best.decrement / 5 < latest.decrement < _NEAR_ENOUGH_TO_JUDGE
            best = latest if latest.value >= best.value else best
            if best.decrement < near or crawls:
                raise Arrived
        return latest

    if best.decrement >= near and best.value > -np.inf:
        radius = 10 + len(start) ** 0.5
        with contextlib.suppress(Arrived), np.errstate(all="ignore"):
            # Far from the optimum dogleg would take these same full steps, at twice the cost.
            step = best.step
            while best.is_regular and step @ step < radius**2 and best.decrement > 1e8 * near:
                before = best
                if not at(best.theta + step).value > before.value + before.decrement / 8:
                    break
                step = best.curved_step(before)
            optimize.minimize(
                lambda theta: -at(theta).value,
                best.theta,
                method="dogleg",
                jac=lambda theta: -at(theta).gradient,
                hess=lambda theta: _for_scipy(at(theta)),
                options={
                    "initial_trust_radius": radius,
                    "max_trust_radius": 1e12,
                    "gtol": 0,
                    "maxiter": _MOST_NEWTON_STEPS,
                },
            )
    return best


def _for_scipy(point: Point) -> Array:
    """With a floor on the curvature, so that a step along a flat direction stays finite."""
    return point.curvature + 1e-30 * np.eye(len(point.theta))


def _finish(objective: Objective, point: Point, exists: bool) -> Optimum:
    """Newton steps until one moves no logit.

    A small gradient proves nothing: it is small under separation too, and beside an outlier.
    There the step still moves some logit by about 1.
    """
    allowed = 0.1
    for _ in range(_MOST_NEWTON_STEPS):
        if not np.isfinite(point.decrement):
            break
        change = objective.largest_logit_change(point.theta, point.step)
        # Along a nearly flat direction, rounding keeps the steps from shrinking further.
        is_noise = exists and 4 * allowed <= change < 1e-2 and point.decrement < 1e-13
        if point.is_regular and (change < NEGLIGIBLE_LOGIT_CHANGE or is_noise):
            # Where passes are cheap, one more gives even tiny p-values their fifth digit.
            if change > NEGLIGIBLE_LOGIT_CHANGE / 20 and objective.pilot() is None:
                nearer = Point(objective, point.theta + point.step)
                point = (
                    nearer if nearer.is_regular and nearer.decrement < point.decrement else point
                )
            value = point.value + point.decrement / 2
            return Optimum(point.theta + point.step, value, point.information, True)
        if not exists and not (point.is_regular and change < allowed):
            break
        allowed, step = change / 4, point.step
        # A short step cannot overshoot, and what it gains may be lost in rounding.
        rounding = (1e-6 if change < 1e-3 else 1e-12) * (1 + abs(point.value))
        while (moved := Point(objective, point.theta + step)).value < point.value - rounding:
            step = step / 4
        point = moved
    return Optimum(point.theta, point.value, point.information, False)


def _approach(objective: Objective, pilot: Objective, start: Array) -> Array:
    """Fit a subsample, then cross to the optimum on gradients alone, whitened by that fit."""
    larger, pilot = (pilot, smaller) if (smaller := pilot.pilot()) else (None, pilot)
    # The ridge keeps a subsample that lacks a level, or is separated, from straying.
    ridge = WorkingPrior(start, np.eye(len(start)))
    rough = _trust_region(Penalised(pilot, ridge), start, _NEAR_ENOUGH_FOR_A_PILOT)
    origin = rough.theta + rough.step
    if objective.passes_are_costly:
        return origin

    def arrives(theta: Array, rest: Array, distance: float) -> bool:
        if distance > _NEAR_AFTER_AN_APPROACH:
            # A long way that gains almost nothing is the mark of separation.
            return distance < _NEAR_ENOUGH_TO_JUDGE / 10 and np.abs(rest).max() > 0.2
        if distance < _AS_NEAR_AS_GRADIENTS_GET:
            return True
        # The whole has more extreme rows than the subsample.
        return pilot.largest_logit_change(theta, rest) < NEGLIGIBLE_LOGIT_CHANGE / 3

    root = rough.root
    if larger is not None:
        # More rows whiten better, which saves passes. The smaller sample covers what they miss.
        root = cholesky(0.8 * Point(larger, origin).curvature + 0.2 * rough.curvature)
    theta, has_arrived = quasi_newton(objective.rough_gradient, origin, root, arrives)
    if has_arrived:
        return theta
    # An outlier that the subsample lacks can lead both it and the gradients far astray.
    return max(start, origin, theta, key=lambda each: objective.evaluate(each, False).value)


def approach_roughly_curved(objective: Objective, start: Array) -> Array:
    """Nearly the optimum, where the information is approximate and Newton steps would crawl."""

    def arrives(theta: Array, rest: Array, distance: float) -> bool:
        return distance < near

    for _ in range(_MOST_RESTARTS):
        point = Point(objective, start)
        near = 1e-15 * (1 + abs(point.value))
        if point.decrement < 1e3 * near:
            break
        start, has_arrived = quasi_newton(objective.rough_gradient, start, point.root, arrives)
        if has_arrived or np.array_equal(start, point.theta):
            break
    return start

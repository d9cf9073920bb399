"""Newton's method for one grouping factor, whose information takes no more passes than its value.

It ends only at a well-determined maximum of an exact rule, and leaves all else to `search`.
"""

import contextlib
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from probreg.array_types import Array
from probreg.inference.marginal.louis import louis
from probreg.inference.marginal.modes import NoMode
from probreg.inference.marginal.target import LAST_STEP, Peak, Target, is_exact, runs_off
from probreg.inference.optimise.optimiser import Arrived

# Over a step that bends so little, the derivatives at its ends fix what lies between.
_SHORT_STEP = 0.07
# The first trust region reaches this far in the coefficients and in the scales. Newton's step
# overshoots an sd that is too large, so it must stop short of 0.
_REACH, _REACH_IN_SCALES = 2.0, 0.5
_MOST_STEPS = 20
_SINGULAR = 1e-11
# Of the log-likelihood squared, for each level. Beyond it Louis's difference is lost in rounding.
_LARGEST_SQUARE = 1e10
# Past these a scale may be unidentified: its variance in the logits' units, and beside another's.
_LARGEST_VARIANCE, _LARGEST_VARIANCE_RATIO = 10.0, 300.0


class _Point(NamedTuple):
    """The derivatives are along the target's axes. `root` whitens them, and gives `step`."""

    vector: Array
    value: float
    gradient: Array
    information: Array
    root: Array
    step: Array
    bend: float
    is_concave: bool


def newton(target: Target, vector: Array) -> Peak | None:
    """For a target that adapts, from its count of nodes upwards."""
    with contextlib.suppress(NoMode, linalg.LinAlgError), np.errstate(all="ignore"):
        return _Search(target, vector).peak()
    return None


class _Search:
    def __init__(self, target: Target, start: Array) -> None:
        self.target, self.start, self.scales = target, start, target.likelihood.scales
        self.axes = target.axes * target.likelihood.units[:, None]
        self.latest = self._at(start, None)

    def _at(self, vector: Array, after: Array | None) -> _Point:
        value, gradient, information = self.target.with_priors(
            vector, louis(self.target.likelihood, vector, after)
        )
        if not np.isfinite(value):
            raise NoMode
        gradient, information = gradient @ self.axes, self.axes.T @ information @ self.axes
        curvatures, directions = np.linalg.eigh(information)
        # Where the target is convex, the curvature's size still says how far to go.
        sizes = np.abs(curvatures)
        if not sizes.min() > _SINGULAR * sizes.max():
            raise NoMode
        root = directions / np.sqrt(sizes)
        step = root @ (gradient @ root)
        bend = self.target.bend(vector, self.axes @ step, self.axes @ root)
        return _Point(vector, value, gradient, information, root, step, bend, curvatures[0] > 0)

    def _move(self, vector: Array) -> _Point:
        self.latest = self._at(vector, self.latest.vector)
        return self.latest

    def _approach(self) -> _Point:
        """A trust region, until the steps are short or the rule is too coarse to judge them."""
        best, places = self.latest, {np.zeros(self.axes.shape[1]).tobytes(): self.latest}
        reach = np.where(self.axes[-self.scales.size :].any(axis=0), _REACH_IN_SCALES, _REACH)

        def at(w: Array) -> _Point:
            nonlocal best
            if w.tobytes() not in places:
                try:
                    here = self._move(self.start + self.axes @ (reach * w))
                except NoMode:
                    here = best._replace(value=-np.inf)
                places[w.tobytes()] = here
                if here.value > best.value:
                    best = here
                elif here.value > -np.inf and self._is_near(best, here):
                    raise Arrived
                if best.bend < _SHORT_STEP or runs_off(self.target, best.vector):
                    raise Arrived
            return places[w.tobytes()]

        if best.bend >= _SHORT_STEP:
            with contextlib.suppress(Arrived):
                optimize.minimize(
                    lambda w: -at(w).value,
                    np.zeros(self.axes.shape[1]),
                    method="dogleg",
                    jac=lambda w: -reach * at(w).gradient,
                    hess=lambda w: reach[:, None] * _positive(at(w)) * reach,
                    options={"gtol": 0, "maxiter": _MOST_STEPS},
                )
        return best

    def _is_near(self, first: _Point, second: _Point) -> bool:
        """So near that only a coarse rule can explain a loss."""
        move, root = second.vector - first.vector, self.axes @ first.root
        return self.target.bend(first.vector, move, root) < _REACH_IN_SCALES / 2

    def peak(self) -> Peak | None:
        """Each step takes more nodes, until it shows that those before it were enough."""
        if self.latest.value**2 > _LARGEST_SQUARE * self.scales.factors[0].n_levels:
            return None
        here, ladder = self._approach(), self.target.finer_nodes
        judged, error, has_enough = self.target, np.nan, False
        for _ in range(_MOST_STEPS):
            if runs_off(self.target, here.vector) or not (has_enough or ladder):
                return None
            if not has_enough:
                judged, self.target = self.target, self.target.with_nodes(ladder.pop(0))
            before, step = here, here.step / max(np.abs(here.step).max(), 1)
            here = self._move(before.vector + self.axes @ step)
            if has_enough:
                has_enough = before.bend < _SHORT_STEP
            else:
                error, shift = _discrepancy(before, here, step)
                has_enough = is_exact(here.value, error, shift)
            if has_enough and here.bend < 2 * LAST_STEP:
                return self._certified(judged, here, error)
        return None

    def _certified(self, target: Target, here: _Point, error: float) -> Peak | None:
        of_scales = here.root[-self.scales.size :]
        variances = np.linalg.eigvalsh(of_scales @ of_scales.T)
        largest = min(_LARGEST_VARIANCE, _LARGEST_VARIANCE_RATIO * variances[0])
        if not (here.is_concave and variances[-1] < largest):
            return None
        vector, gain = here.vector + self.axes @ here.step, here.gradient @ here.step / 2
        root, flat = self.axes @ here.root, np.zeros(len(here.step), dtype=bool)
        return Peak(target, vector, here.value + gain, root, flat, error, is_exact=True)


def _positive(point: _Point) -> Array:
    return point.information if point.is_concave else np.linalg.inv(point.root @ point.root.T)


def _discrepancy(before: _Point, after: _Point, step: Array) -> tuple[float, Array]:
    """How far two points are from lying on one function: in value, and in standard errors.

    The trapezium rule carries the first's value and gradient over to the second.
    """
    first, second = before.information @ step, after.information @ step
    gain = (before.gradient + after.gradient) @ step / 2 + (second - first) @ step / 12
    slope = after.gradient - before.gradient + (first + second) / 2
    return abs(after.value - before.value - gain), slope @ after.root

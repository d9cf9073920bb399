"""Maximises a marginal likelihood or posterior, with as many nodes as it takes.

The scales' entries are unconstrained, and the objective is even in each column of the root. So a
maximum on the boundary is an ordinary stationary point, and the search needs no bounds.
"""

import contextlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from probreg.array_types import Array
from probreg.errors import ConvergenceError
from probreg.inference.marginal.information import by_formula, has_louis, louis
from probreg.inference.marginal.likelihood import LARGEST_SD, MarginalLikelihood
from probreg.inference.marginal.modes import NoMode
from probreg.inference.optimise.objective import WorkingPrior
from probreg.inference.optimise.optimiser import Arrived
from probreg.likelihood.likelihood import Evaluation
from probreg.priors.groups import ScalesPrior

# The counts of nodes to try, by the integral's dimensions.
_LADDER = {
    1: (5, 7, 11, 15, 21, 31, 45, 65, 101, 151, 225, 301),
    2: (5, 7, 11, 15, 21, 31, 45, 65, 101),
}
# A rule is exact if the next one moves the log-likelihood, and the estimates in standard errors,
# by less than these.
_EXACT_VALUE, _EXACT_SHIFT = 1e-4, 2e-3
# The search ends with one Newton step, once that is shorter than this in the logits' units.
_LAST_STEP, _ROUGH_STEP = 4e-4, 2e-2
# The nodes that are enough at one point are enough this near it.
_SAME_PLACE = 5e-3
# The largest standard error, in the logits' units, of a pilot fit that is worth starting from.
_SHARP = 0.2
_DIFFERENCES = 2e-5, 1e-2
# A formula for the coefficients' information pays from this many, and may be this far out.
_FEWEST_FOR_A_FORMULA, _FORMULA_ERROR = 6, 2e-3
# Less information than this share of the rough one is none.
_FLAT = 1e-3
_MOST_ROUNDS = 20
# Up to this many logits times parameters, Louis's information costs no more than a gradient.
_MOST_WORK_FOR_NEWTON = 15_000
# Relative to the value. A line search cannot see such a gain.
_GAIN_LOST_IN_ROUNDING = 1e-11


@dataclass(frozen=True, eq=False)
class Target:
    """A marginal likelihood, and any priors, along the columns of `axes`.

    If it `adapts`, the likelihood's nodes are raised until they are enough.
    """

    likelihood: MarginalLikelihood
    axes: Array
    adapts: bool
    priors: tuple[WorkingPrior, ScalesPrior] | None = None

    def evaluate(self, vector: Array) -> Evaluation:
        value, gradient, _ = self.likelihood.evaluate(vector)
        if self.priors is None:
            return Evaluation(value, gradient)
        on_theta, on_scales = self.priors
        theta, entries = np.split(vector, [len(on_theta.mean)])
        with np.errstate(divide="ignore", invalid="ignore"):
            phi, jacobian = on_scales.scales.phi(entries)
            value += float(on_theta.value(theta) + on_scales.value(phi))
        if not np.isfinite(value):
            return Evaluation(-np.inf, gradient)
        pull = np.append(on_theta.gradient(theta), on_scales.gradient(phi) @ jacobian)
        return Evaluation(value, gradient + pull)

    def rough_root(self, vector: Array) -> Array:
        """Columns that span the axes, and are about one standard error long."""
        information = self.likelihood.rough_information(vector)
        if self.priors is not None:
            on_theta, on_scales = self.priors
            of_scales = on_scales.scales.phi(vector[len(on_theta.mean) :])[1]
            information += linalg.block_diag(on_theta.precision, of_scales.T @ of_scales)
        information = self.axes.T @ information @ self.axes
        information += np.diag(1e-11 * information.diagonal() + 1e-12)
        return linalg.solve_triangular(linalg.cholesky(information), self.axes.T, trans="T").T

    def with_nodes(self, nodes: int) -> "Target":
        return replace(self, likelihood=self.likelihood.with_nodes(nodes))

    def refined(self, vector: Array, here: Evaluation, root: Array) -> "Refined":
        """With enough nodes for this point, or with the most that are allowed."""
        target, error, is_exact = self, np.nan, False
        ladder = _LADDER[self.likelihood.dimensions or 1] if self.adapts else ()
        # The last count only ever judges the one before it.
        for nodes in (each for each in ladder if each > self.likelihood.nodes):
            finer = self.with_nodes(nodes)
            better = finer.evaluate(vector)
            error, shift = abs(better.value - here.value), (better.gradient - here.gradient) @ root
            allowed = _EXACT_VALUE + 1e-8 * abs(here.value)
            is_exact = bool(error < allowed and np.linalg.norm(shift) < _EXACT_SHIFT)
            if is_exact or nodes == ladder[-1]:
                break
            target, here = finer, better
        return Refined(target, here, error, is_exact)

    def length(self, step: Array) -> float:
        """In the logits' units."""
        return float(np.abs(step / self.likelihood.units).max())


class Refined(NamedTuple):
    target: Target
    here: Evaluation
    error: float
    is_exact: bool


@dataclass(frozen=True, eq=False)
class Peak:
    """`root @ root.T` is the inverse of the information, leaving out the `flat` columns.

    `error` is the change in `value` with more nodes, or NaN where the nodes were fixed. `is_exact`
    says that they adapted, and did not run out.
    """

    target: Target
    vector: Array
    value: float
    root: Array
    flat: Array
    error: float
    is_exact: bool


def climb(target: Target, vector: Array) -> Peak:
    """BFGS, and then the information, which certifies the peak or shows the way on."""
    is_first, judged = target.adapts and target.likelihood.nodes == 1, None
    rough = None  # Where `root` is the rough one.
    if is_first and (pilot := _pilot(target, vector)):
        target, vector, root = pilot
        here = target.evaluate(vector)
    else:
        if is_first and target.likelihood.dimensions == 1:
            # So few nodes cost little more than Laplace's rule, and end much nearer.
            target = target.with_nodes(_LADDER[1][0])
        vector, here, root = _with_smaller_sds(target, _nearer(target, vector))
        rough = vector
    near = _ROUGH_STEP if is_first and target.likelihood.nodes == 1 else _LAST_STEP / 2
    for _ in range(_MOST_ROUNDS):
        vector, here = _quasi_newton(target, vector, here, root, near)
        # With too few nodes, an sd can seem to run off.
        if here.value == -np.inf or ((is_far := runs_off(target, vector)) and not is_first):
            break
        is_first = False
        if judged is None or target.length(vector - judged) > _SAME_PLACE:
            coarser, judged = target, vector
            root, rough = root if vector is rough else target.rough_root(vector), None
            target, here, error, is_exact = target.refined(vector, here, root)
            if is_far or near == _ROUGH_STEP or target is not coarser:
                near = _LAST_STEP / 2
                continue
        if not is_exact:
            # This polishes the modes, as differences need. An exact rule does not depend on them.
            here = target.evaluate(vector)
        curvatures, axes = linalg.eigh(_information(target, vector, here, root))
        flat = np.abs(curvatures) < _FLAT
        root = root @ axes / np.sqrt(np.where(flat, 1, np.abs(curvatures)))
        whitened = here.gradient @ root
        step, gain = root @ whitened, whitened @ whitened / 2
        if curvatures[0] < -_FLAT:
            # A saddle, as where an sd is 0 and should not be.
            away = root[:, 0] * np.copysign(0.1 / max(target.length(root[:, 0]), 0.1), whitened[0])
            vector, here = vector + away, target.evaluate(vector + away)
        elif target.length(step) < 2 * _LAST_STEP or gain < 1e-9:
            return Peak(target, vector + step, here.value + gain, root, flat, error, is_exact)
        elif gain < _GAIN_LOST_IN_ROUNDING * abs(here.value):
            vector, here = vector + step, target.evaluate(vector + step)
    raise no_maximum()


def _pilot(target: Target, vector: Array) -> tuple[Target, Array, Array] | None:
    """The nodes, a start and its root from a sample of the groups, if that determines them well."""
    if sample := target.likelihood.sample():
        with contextlib.suppress(ConvergenceError):
            peak = climb(replace(target, likelihood=sample), vector)
            is_sharp = not peak.flat.any() and max(map(target.length, peak.root.T)) < _SHARP
            if is_sharp and peak.is_exact:
                root = peak.root * np.sqrt(sample.n_rows / target.likelihood.n_rows)
                return target.with_nodes(peak.target.likelihood.nodes), peak.vector, root
    return None


def _nearer(target: Target, vector: Array) -> Array:
    """Newton's steps on Louis's information, for as long as they gain."""
    likelihood, axes = target.likelihood, target.axes
    work = likelihood.n_rows * likelihood.parameters.predictor.shape[0] * len(vector)
    if not has_louis(likelihood) or target.priors or work > _MOST_WORK_FOR_NEWTON:
        return vector
    best, value = vector, -np.inf
    with contextlib.suppress(NoMode, linalg.LinAlgError), np.errstate(all="ignore"):
        for _ in range(_MOST_ROUNDS):
            here = louis(likelihood, vector, roughly=True)
            if not here.value > value or runs_off(target, vector):
                break
            best, value = vector, here.value
            root = np.linalg.inv(np.linalg.cholesky(axes.T @ here.information @ axes)) @ axes.T
            step = root @ here.gradient @ root
            vector = vector + step / max(target.length(step), 1)
            if target.length(step) < _ROUGH_STEP:
                return vector
    return best


def _with_smaller_sds(target: Target, vector: Array) -> tuple[Array, Evaluation, Array]:
    """A start, and its rough root. Newton's step overshoots an sd that is far too large.

    Then the step is taken in 1 / σ², in which a Normal sample's score is linear.
    """
    root, here = target.rough_root(vector), target.evaluate(vector)
    step, likelihood = root @ (here.gradient @ root), target.likelihood
    sds = likelihood.parameters.size + np.arange(likelihood.scales.n_terms)
    sds = sds[step[sds] < vector[sds] / -2]
    if len(sds):
        nearer = vector + step / max(target.length(step), 1)
        nearer[sds] = vector[sds] / np.sqrt(1 - 2 * step[sds] / vector[sds])
        if (better := target.evaluate(nearer)).value > here.value:
            return nearer, better, target.rough_root(nearer)
    return vector, here, root


def no_maximum() -> ConvergenceError:
    return ConvergenceError(
        "The optimiser found no maximum of the marginal likelihood. A group sd may be infinite, as "
        "when the predictors and the groups together predict every outcome: the priors of map() "
        "and posterior() keep it finite. Check the group slopes' predictors for extreme values too."
    )


def runs_off(target: Target, vector: Array) -> bool:
    return target.likelihood.largest_sd(vector) > LARGEST_SD


def _information(target: Target, vector: Array, here: Evaluation, root: Array) -> Array:
    """Minus the Hessian along the root's columns, of which those of theta alone come first.

    Differences of the exact gradient give the scales' part, and any part that has no formula.
    """
    # The gradient's rounding grows with the counts, as the value does.
    difference = np.clip(np.sqrt(1e-13 * abs(here.value)), *_DIFFERENCES)

    def along(direction: Array) -> Array:
        size = difference / target.length(direction)
        return (here.gradient - target.evaluate(vector + size * direction).gradient) @ root / size

    likelihood, known = target.likelihood, None
    count = int(target.axes[: likelihood.parameters.size].any(axis=0).sum())
    if count >= _FEWEST_FOR_A_FORMULA:
        known = by_formula(likelihood, vector)
    if known is not None:
        if target.priors is not None:
            known = known[: likelihood.parameters.size, : likelihood.parameters.size]
            known = known + target.priors[0].precision
        count = len(root.T) if len(known) == len(vector) else count
        known = root[: len(known), :count].T @ known @ root[: len(known), :count]
        signs = np.sign(np.sin(np.arange(1.0, count + 1) ** 2))
        gaps = along(root[:, :count] @ signs)[:count] - known @ signs
        if (np.abs(gaps) < _FORMULA_ERROR * known.diagonal()).all():
            rest = np.reshape([along(column) for column in root.T[count:]], (-1, len(root.T)))
            information = np.block([[known, rest[:, :count].T], [rest]])
            return (information + information.T) / 2
    information = np.array([along(column) for column in root.T])
    return (information + information.T) / 2


def _quasi_newton(
    target: Target, origin: Array, first: Evaluation, root: Array, near: float
) -> tuple[Array, Evaluation]:
    """BFGS in the units that `root` whitens, until a step in those units is shorter than `near`."""
    whitened = first.gradient @ root
    newton, best = target.length(root @ whitened), (origin, first)
    if newton < near:
        return best
    # SciPy's first step has length 1. In these units that is the Newton step, if that is modest.
    unit = np.linalg.norm(whitened) / max(newton, 1)

    def loss(w: Array) -> tuple[float, Array]:
        nonlocal best
        vector = origin + root @ (unit * w)
        here = target.evaluate(vector) if w.any() else first
        gradient = here.gradient @ root
        if w.any() and here.value >= best[1].value - 1e-13 * abs(first.value):
            best = vector, here
            if target.length(root @ gradient) < near or runs_off(target, vector):
                raise Arrived
        return min((first.value - here.value) / unit**2, 1e6), -gradient / unit

    with contextlib.suppress(Arrived):
        options = {"gtol": 0, "maxiter": 50}
        optimize.minimize(loss, np.zeros(root.shape[1]), jac=True, method="BFGS", options=options)
    return best

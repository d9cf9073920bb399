"""Maximises a marginal likelihood or posterior, with as many nodes as it takes.

The scales' entries are unconstrained, and the objective is even in each column of the root. So a
maximum on the boundary is an ordinary stationary point, and the search needs no bounds.
"""

import contextlib
from dataclasses import replace

import numpy as np
from scipy import linalg, optimize

from probreg.array_types import Array
from probreg.errors import ConvergenceError
from probreg.inference.marginal.information import by_formula
from probreg.inference.marginal.louis import has_louis
from probreg.inference.marginal.newton import newton
from probreg.inference.marginal.target import LAST_STEP, Peak, Target, runs_off
from probreg.inference.optimise.optimiser import Arrived
from probreg.likelihood.likelihood import Evaluation

# Laplace's rule need only come this near, in the logits' units, before more nodes take over.
_ROUGH_STEP = 2e-2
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
# With more parameters, an information costs as much as the gradients that it saves.
_MOST_FOR_NEWTON = 25
# Relative to the value. A line search cannot see such a gain.
_GAIN_LOST_IN_ROUNDING = 1e-11


def climb(target: Target, vector: Array) -> Peak:
    is_first = target.adapts and target.likelihood.nodes == 1
    pilot = _pilot(target, vector) if is_first else None
    if target.adapts and has_louis(target.likelihood) and len(vector) <= _MOST_FOR_NEWTON:
        start = pilot[:2] if pilot else (target.with_nodes(target.finer_nodes[0]), vector)
        if peak := newton(*start):
            return peak
    return _by_gradients(target, vector, pilot)


def _by_gradients(target: Target, vector: Array, pilot: tuple[Target, Array, Array] | None) -> Peak:
    """BFGS, and then the information, which certifies the peak or shows the way on."""
    is_first, judged = target.adapts and target.likelihood.nodes == 1, None
    rough = None  # Where `root` is the rough one.
    if pilot:
        target, vector, root = pilot
        here = target.evaluate(vector)
    else:
        if is_first and target.likelihood.dimensions == 1:
            # So few nodes cost little more than Laplace's rule, and end much nearer.
            target = target.with_nodes(target.finer_nodes[0])
        vector, here, root = _with_smaller_sds(target, vector)
        rough = vector
    near = _ROUGH_STEP if is_first and target.likelihood.nodes == 1 else LAST_STEP / 2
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
                near = LAST_STEP / 2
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
        elif target.bend(vector, step, root) < 2 * LAST_STEP or gain < 1e-9:
            return Peak(target, vector + step, here.value + gain, root, flat, error, is_exact)
        elif gain < _GAIN_LOST_IN_ROUNDING * abs(here.value) or target.length(step) < 2 * LAST_STEP:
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


def _information(target: Target, vector: Array, here: Evaluation, root: Array) -> Array:
    """Minus the Hessian along the root's columns, of which those of theta alone come first.

    Differences of the exact gradient give the scales' part, and any part that has no formula.
    """
    # The gradient's rounding grows with the counts, as the value does.
    difference = np.clip(np.sqrt(1e-13 * abs(here.value)), *_DIFFERENCES)

    def along(direction: Array) -> Array:
        size = difference / target.bend(vector, direction, root)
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

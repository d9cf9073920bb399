"""The group effects' conditional mode, given the coefficients and the scales."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.families.family import Curvature
from probreg.likelihood.grouped.block import GroupedBlock
from probreg.likelihood.grouped.cholesky import Cholesky

_MOST_STEPS = 200
# A step that moves nothing further than this cannot overshoot.
_SAFE_CHANGE = 0.5
# From a warm start the first step is always taken, so nearby points differ by far less than this.
_LAST_CHANGE, _LAST_CHANGE_FROM_COLD = 1e-6, 1e-9
# With very large counts, even such a step gains much.
_LAST_GAIN = 1e-9
# Newton's error, in sds, is about a fifth of its step in sds times its step in logits. Up to this
# product, that is near enough to place a search's nodes.
_ROUGH_PRODUCT = 1.0


class NoMode(Exception):
    """The parameters give some row a probability of 0, or are too extreme to compute with."""


@dataclass
class Run:
    """Rows that share no group with any others, and where their last search for a mode ended.

    `last` has the parameters, the mode, and whether it was polished: found twice, or from cold.
    """

    block: GroupedBlock
    last: "tuple[bytes, Mode, bool] | None" = None
    # What the last pass for Louis's derivatives found.
    moments: Any = None


class Joint:
    """g(u) = log p(y | u) - u'u / 2, at one u."""

    def __init__(self, block: GroupedBlock, root: Array, u: Array, logits: Array) -> None:
        self.block, self.root, self.u = block, root, u
        self.rows = block.fixed.family(logits, block.fixed.y)

    @cached_property
    def value(self) -> float:
        return float(self.rows.log_likelihood(self.block.fixed.weights) - self.u @ self.u / 2)

    @cached_property
    def score(self) -> Array:
        """By the logits, with the rows' weights, as is `curvature`."""
        return self.block.fixed.weighted(self.rows.score())

    @cached_property
    def curvature(self) -> Curvature:
        return self.rows.curvature().weighted(self.block.fixed.weights)

    @cached_property
    def loaded(self) -> Array:
        """The curvature, as from `GroupedBlock.loaded`."""
        return self.block.loaded(self.curvature)

    @cached_property
    def gradient(self) -> Array:
        return self.to_effects(self.score) - self.u

    def to_logits(self, u: Array) -> Array:
        """Z Λ u."""
        return self.block.times(self.block.layout.scaled(self.root, u))

    def to_effects(self, by_logit: Array) -> Array:
        """Λ' Z' v."""
        return self.block.layout.scaled(self.root.T, self.block.transpose_times(by_logit))

    def moved(self, step: Array, change: Array) -> "Joint":
        return Joint(self.block, self.root, self.u + step, self.rows.logits + change)


class Mode(NamedTuple):
    """g at its maximum, and the factor of H = -g'' there."""

    joint: Joint
    cholesky: Cholesky


def conditional_mode(
    run: Run, theta: Array, root: Array, start: Array | None = None, roughly: bool = False
) -> Mode:
    """Newton's method. The first step is from the last mode, with the last factor."""
    block, layout, where = run.block, run.block.layout, theta.tobytes() + root.tobytes()
    before, last, is_polished = run.last or (None, None, False)
    if last and is_polished and before == where:
        return last
    u, cholesky = (last.joint.u, last.cholesky) if last else (start, None)
    u = np.zeros(layout.size) if u is None else u
    tolerance = _LAST_CHANGE if last else _LAST_CHANGE_FROM_COLD
    joint = Joint(block, root, u, block.fixed.logits(theta) + block.times(layout.scaled(root, u)))
    # Cutpoints can be out of order.
    if len(block.loading) > layout.channels and joint.value == -np.inf:
        raise NoMode
    previous = np.inf
    for _ in range(_MOST_STEPS):
        is_fresh = cholesky is None
        cholesky = cholesky or Cholesky(layout, block.products(joint.curvature), root)
        step = cholesky.solve(joint.gradient)
        change = joint.to_logits(step)
        size = max(step.max(), -step.min(), change.max(), -change.min())
        if is_fresh and size < tolerance and joint.gradient @ step < _LAST_GAIN:
            run.last = where, (mode := Mode(joint, cholesky)), before == where or not last
            return mode
        sds = np.abs(cholesky.whiten(joint.gradient)).max() if is_fresh and roughly else np.inf
        if size * sds < _ROUGH_PRODUCT:
            return Mode(joint.moved(step, change), cholesky)
        if not np.isfinite(size):
            break
        joint = _damped(joint, step, change, size)
        # With crossed factors, a new factor costs several steps.
        if not (layout.crossed and tolerance < size < min(previous / 5, _SAFE_CHANGE)):
            cholesky = None
        previous = size
    raise NoMode


def _damped(joint: Joint, step: Array, change: Array, size: float) -> Joint:
    """The step, halved until it gains a tenth of what its slope promises."""
    moved = joint.moved(step, change)
    while size > _SAFE_CHANGE and not moved.value >= joint.value + joint.gradient @ step / 10:
        step, change, size = step / 2, change / 2, size / 2
        moved = joint.moved(step, change)
    return moved

"""The posterior's mode by L-BFGS, for models whose information matrix is too large to form."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from probreg.array_types import Array
from probreg.inference.optimise.objective import Penalised, WorkingPrior
from probreg.inference.optimise.optimiser import Arrived
from probreg.likelihood.block import Block
from probreg.likelihood.likelihood import Likelihood
from probreg.threads import single_threaded_blas

# The squared distance to the mode, in standard errors, as the diagonal curvature judges it.
_NEAR = 1e-10
# How far one round can shrink that distance before float32 products limit it.
_GAIN_IN_A_ROUND = 1e-8
# The first round is short, because the curvature changes most at the start.
_STEPS_IN_EACH_ROUND = (10, 300, *[1_000] * 10)


def find_mode(likelihood: Likelihood, prior: WorkingPrior) -> Array | None:
    """None if it is not reached.

    Each round measures the gradient in float64, then searches for a change from there with
    float32 products. Their error shrinks with the change, so the answer has float64 accuracy.
    """
    coarse = likelihood.rows.transformed(_with_float32_matrix)
    theta = likelihood.start()
    prior_curvature = likelihood.shaped((prior.root * prior.root).sum(axis=0)).mean(axis=0)
    with single_threaded_blas():
        for steps in _STEPS_IN_EACH_ROUND:
            here = likelihood.shaped(theta)
            anchored = coarse.transformed(functools.partial(_Anchored.at, here))
            scaling = _Scaling.of(likelihood, here, prior_curvature)
            gradient = Penalised(likelihood, prior).evaluate(theta, information=False).gradient
            if np.sum(scaling.transpose_times(gradient) ** 2) < _NEAR:
                return theta
            theta = theta + _best_change(likelihood, anchored, prior, gradient, scaling, steps)
    return None


def _best_change(
    likelihood: Likelihood,
    anchored: Any,
    prior: WorkingPrior,
    gradient: Array,
    scaling: "_Scaling",
    steps: int,
) -> Array:
    # L-BFGS takes a first step of length 1, so lengths are in units of the first gradient's.
    unit = float(np.linalg.norm(scaling.transpose_times(gradient)))
    near = max(_NEAR / 2, _GAIN_IN_A_ROUND * unit**2)

    def loss(u: Array) -> tuple[float, Array]:
        change = scaling.push(unit * u)
        bend, turn = anchored.reduce(_Anchored.bend, likelihood.shaped(change).astype(np.float32))
        strain = prior.root @ change
        slope = scaling.transpose_times(gradient + turn.ravel() - prior.root.T @ strain)
        if slope @ slope < near:
            raise Arrived(u)
        return -(gradient @ change + bend - strain @ strain / 2) / unit**2, -slope / unit

    options = {"maxiter": steps, "ftol": 1e-15, "gtol": 0, "maxls": 10}
    try:
        u = optimize.minimize(loss, 0 * gradient, jac=True, method="L-BFGS-B", options=options).x
    except Arrived as arrival:
        (u,) = arrival.args
    return scaling.push(unit * u)


def _with_float32_matrix(block: Block) -> Any:
    return block, block.z.astype(np.float32)


class _Anchored(NamedTuple):
    """A block whose offset holds the logits at an anchor, with its fit there."""

    block: Block
    log_prob: Array
    residual: Array

    @classmethod
    def at(cls, theta: Array, pair: Any) -> Any:
        exact, coarse = pair
        block = exact._replace(z=coarse, offset=exact.logits(theta))
        rows = block.distribution(np.zeros(theta.shape, np.float32))
        return cls(block, rows.log_prob(), rows.residual())

    def bend(self, change: Array) -> tuple[float, Array]:
        """What a change adds to the log-likelihood beyond its linear term, and to the score."""
        block = self.block
        moved = block.z.logits(change)
        rows = block.distribution_at(moved + block.offset)
        linear = np.einsum("jn,jn->n", moved, self.residual)
        turn = (rows.residual() - self.residual) * (1 if block.weights is None else block.weights)
        bend = block.total(rows.log_prob() - self.log_prob - linear)
        return bend, block.z.transpose_times(turn.astype(np.float32)).astype(float)


@dataclass(frozen=True)
class _Scaling:
    """Coordinates with centred columns, unit curvature along each, and no special outcome."""

    outcomes: int
    centre: Array
    length: Array

    @classmethod
    def of(cls, likelihood: Likelihood, theta: Array, prior_curvature: Array) -> "_Scaling":
        first, second = likelihood.rows.reduce(_column_moments, theta)
        centre = np.zeros(len(first))
        if likelihood.basis.intercept:
            centre[1:] = first[1:] / (first[0] + prior_curvature[0])
        curvature = np.maximum(second - centre * first, 0) + prior_curvature
        return cls(len(theta), centre, np.sqrt(len(theta) / (len(theta) + 1) / curvature))

    def push(self, u: Array) -> Array:
        change = self._tied(u) * self.length
        change[:, 0] -= change @ self.centre
        return change.ravel()

    def transpose_times(self, gradient: Array) -> Array:
        tied = self._tied(gradient)
        return ((tied - tied[:, :1] * self.centre) * self.length).ravel()

    def _tied(self, flat: Array) -> Array:
        """Times the root of I + 11', the covariance of contrasts against one reference."""
        values = flat.reshape(self.outcomes, -1)
        return values + (np.sqrt(self.outcomes + 1) - 1) * values.mean(axis=0)


def _column_moments(block: Block, theta: Array) -> tuple[Array, Array]:
    p = block.distribution(theta).probability()
    variance = (p * (1 - p)).mean(axis=0) * (1 if block.weights is None else block.weights)
    return block.z.transpose_times(variance), block.z.squared().transpose_times(variance)

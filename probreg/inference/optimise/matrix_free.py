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
from probreg.predictors.parameters import Predictor
from probreg.threads import single_threaded_blas

# The squared distance to the mode, in standard errors, as the diagonal curvature judges it.
_NEAR = 2e-11
# How far one round can shrink that distance before float32 products limit it.
_GAIN_IN_A_ROUND = 1e-8
# Stands for an infinite loss, at which SciPy's line search would give up.
_IMPOSSIBLE = 1.0
# The first round is short, because the curvature changes most at the start.
_STEPS_IN_EACH_ROUND = (10, 300, *[1_000] * 10)


def find_mode(likelihood: Likelihood, prior: WorkingPrior) -> Array | None:
    """None if it is not reached.

    Each round measures the gradient in float64, then searches for a change from there with
    float32 products. Their error shrinks with the change, so the answer has float64 accuracy.
    """
    coarse = likelihood.rows.in_numpy().transformed(_with_float32_matrix)
    theta = likelihood.parameters.start()
    prior_curvature = (prior.root * prior.root).sum(axis=0)
    with single_threaded_blas():
        for steps in _STEPS_IN_EACH_ROUND:
            anchored = coarse.transformed(functools.partial(_Anchored.at, theta))
            scaling = _Scaling.of(likelihood, theta, prior_curvature)
            gradient = Penalised(likelihood, prior).evaluate(theta, information=False).gradient
            if np.sum(scaling.transpose_times(gradient) ** 2) < _NEAR:
                return theta
            theta = theta + _best_change(anchored, prior, gradient, scaling, steps)
    return None


def _best_change(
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
        change = scaling.times(unit * u)
        remainder, score_change = anchored.reduce(_Anchored.remainder, change.astype(np.float32))
        in_prior_sds = prior.root @ change
        slope = scaling.transpose_times(gradient + score_change - prior.root.T @ in_prior_sds)
        if remainder == -np.inf:
            return _IMPOSSIBLE, 0 * u
        if slope @ slope < near:
            raise Arrived(u)
        return -(
            gradient @ change + remainder - in_prior_sds @ in_prior_sds / 2
        ) / unit**2, -slope / unit

    options = {"maxiter": steps, "ftol": 1e-15, "gtol": 0, "maxls": 10}
    try:
        u = optimize.minimize(loss, 0 * gradient, jac=True, method="L-BFGS-B", options=options).x
    except Arrived as arrival:
        (u,) = arrival.args
    return scaling.times(unit * u)


def _with_float32_matrix(block: Block) -> Any:
    return block, block.z.astype(np.float32)


class _Anchored(NamedTuple):
    """A block whose offset holds the logits at an anchor, with its fit there."""

    block: Block
    log_prob: Array
    score: Array

    @classmethod
    def at(cls, theta: Array, pair: Any) -> Any:
        exact, coarse = pair
        block = exact._replace(z=coarse, offset=exact.logits(theta))
        rows = block.distribution(np.zeros(theta.shape, np.float32))
        return cls(block, rows.log_prob(), rows.score())

    def remainder(self, change: Array) -> tuple[float, Array]:
        """What a change adds to the log-likelihood beyond its linear term, and to the score."""
        block = self.block
        moved = block.predictor.logits(block.z, change)
        rows = block.family(moved + block.offset, block.y)
        linear = np.einsum("jn,jn->n", moved, self.score)
        score_change = block.weighted(rows.score() - self.score).astype(np.float32)
        return (
            block.total(rows.log_prob() - self.log_prob - linear),
            block.predictor.transpose_times(block.z, score_change).astype(float),
        )


@dataclass(frozen=True)
class _Scaling:
    """Coordinates with centred columns, unit curvature along each, and no special outcome."""

    predictor: Predictor
    centre: Array
    length: Array
    tie: float

    @classmethod
    def of(cls, likelihood: Likelihood, theta: Array, prior_curvature: Array) -> "_Scaling":
        first, second, diagonal = likelihood.rows.in_numpy().reduce(_column_moments, theta)
        parameters = likelihood.parameters
        predictor, centre = parameters.predictor, np.zeros(len(first))
        if parameters.basis.intercept:
            centre[1:] = first[1:] / (first[0] + prior_curvature[parameters.columns == 0].mean())
        curvature = np.maximum(second - centre * first, 0)[parameters.columns]
        if parameters.schema.ordinal:
            curvature[parameters.is_cutpoint] = diagonal
            return cls(predictor, centre, (curvature + prior_curvature) ** -0.5, 0.0)
        count = predictor.shape[0]
        curvature += predictor.matrix(prior_curvature).mean(axis=0)[parameters.columns]
        return cls(predictor, centre, (curvature * (1 + 1 / count)) ** -0.5, np.sqrt(count + 1) - 1)

    def times(self, u: Array) -> Array:
        change = self.predictor.matrix(self._tied(u) * self.length)
        change[:, 0] -= change @ self.centre
        return self.predictor.vector(change)

    def transpose_times(self, gradient: Array) -> Array:
        tied = self._tied(gradient)
        through_intercepts = self.predictor.matrix(tied)[:, :1] * self.centre
        return (tied - self.predictor.gradient(through_intercepts)) * self.length

    def _tied(self, flat: Array) -> Array:
        """Times the root of I + 11', the covariance of contrasts against one reference."""
        values = self.predictor.matrix(flat)
        return self.predictor.vector(values + self.tie * values.mean(axis=0))


def _column_moments(block: Block, theta: Array) -> tuple[Array, Array, Array]:
    """Weighted by the curvature along a slope. The last is the curvature along each logit."""
    curvature = block.distribution(theta).curvature().weighted(block.weights)
    along, z = block.predictor.slope_curvature(curvature), block.z
    moments = z.transpose_times(along), z.squared().transpose_times(along)
    return *moments, curvature.diagonal().sum(axis=1)

"""Firth's (1993) bias reduction: the likelihood times Jeffreys' prior, |information|^(1/2).

For many classes this is the mean-bias-reduced fit of Kosmidis and Firth (2011).
"""

import contextlib
import itertools
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from probreg.array_types import Array, Matrix, Tensor
from probreg.backends.matrices import Sparse
from probreg.errors import ConvergenceError
from probreg.families import Family
from probreg.inference.mle import Subspace, not_reached, supremum
from probreg.inference.optimise.objective import Penalised, Restricted, WorkingPrior
from probreg.inference.optimise.optimiser import Optimum, approach_roughly_curved
from probreg.likelihood.block import Block
from probreg.likelihood.likelihood import Evaluation, Likelihood
from probreg.limits import check_dense
from probreg.threads import spans

_NUMBERS_AT_A_TIME = 1_000_000


@dataclass(frozen=True)
class FirthEstimates:
    """`covariance` and `loglik` come from the likelihood without its penalty.

    `rival` is a lower maximum that the likelihood alone prefers, if one was found.
    """

    theta: Array
    covariance: Array
    loglik: float
    rival: Array | None = None


def firth_estimates(likelihood: Likelihood) -> FirthEstimates:
    check_dense(likelihood.size, "Firth's fit")
    subspace, start = Subspace.of(likelihood.parameters.identified), likelihood.parameters.start()
    if likelihood.pilot_rows is not None:
        # On tall data a weak ridge comes close, in far cheaper passes.
        ridge = WorkingPrior(start, 0.3 * np.eye(len(start)))
        start = subspace.maximise(Penalised(likelihood, ridge), start).theta
    objective = Jeffreys(likelihood, subspace)
    optimum = _climb(objective, start)
    if not optimum.converged:
        raise not_reached("the maximum of Firth's penalised likelihood")
    estimates, step = _estimates_at(objective, optimum.theta)
    # The penalty has a local maximum where a flat slope keeps an outlier near even odds. There
    # the likelihood alone would move its logit by about 1, and may lead to a far higher one.
    if likelihood.largest_logit_change(optimum.theta, step) > 0.5:
        with contextlib.suppress(ConvergenceError):
            other = _climb(objective, supremum(likelihood, optimum.theta).optimum.theta)
            if other.converged and abs(other.value - optimum.value) > 1e-6:
                second, _ = _estimates_at(objective, other.theta)
                if other.value > optimum.value:
                    return second
                if second.loglik > estimates.loglik:
                    return replace(estimates, rival=other.theta)
    return estimates


def _climb(objective: "Jeffreys", start: Array) -> Optimum:
    subspace = objective.subspace
    if objective.likelihood.parameters.identified.any():
        axes = sparse.eye_array(len(start)) if subspace.axes is None else subspace.axes
        moves = Restricted(objective, start, axes)
        start = moves.expand(approach_roughly_curved(moves, np.zeros(axes.shape[1])))
    return subspace.maximise(objective, start)


def _estimates_at(objective: "Jeffreys", theta: Array) -> tuple[FirthEstimates, Array]:
    """With the Newton step of the likelihood alone."""
    loglik, score, information = objective.likelihood.evaluate(theta, information=True)
    assert information is not None
    covariance = objective.subspace.covariance(objective.subspace.project(information))
    return FirthEstimates(theta, covariance, loglik), covariance @ score


@dataclass(frozen=True)
class Jeffreys:
    """The penalised log-likelihood. Its information is approximate: enough to steer by."""

    likelihood: Likelihood
    subspace: Subspace

    @property
    def passes_are_costly(self) -> bool:
        return self.likelihood.passes_are_costly

    def evaluate(self, theta: Array, information: bool) -> Evaluation:
        loglik, score, plain = self.likelihood.evaluate(theta, information=True)
        assert plain is not None
        plain = self.subspace.project(plain)
        root, singular = linalg.lapack.dpotrf(plain)
        if singular or (root.diagonal() < 1e-100).any():
            return Evaluation(-np.inf, np.zeros(len(theta)), np.eye(len(theta)))
        shape = self.likelihood.schema.shape
        covariance = self.subspace.covariance(plain).reshape(*shape, *shape)
        kernel = _with_curvature if information else _penalty_gradient
        shift, *rest = self.likelihood.rows.reduce(kernel, theta, covariance)
        return Evaluation(loglik + np.log(root.diagonal()).sum(), score + shift, *rest)

    def rough_gradient(self, theta: Array) -> Array:
        value, gradient, _ = self.evaluate(theta, information=False)
        return gradient if value > -np.inf else gradient * np.nan

    def largest_logit_change(self, theta: Array, step: Array) -> float:
        return self.likelihood.largest_logit_change(theta, step)

    def pilot(self) -> None:
        return None


def _penalty_gradient(block: Block, theta: Tensor, covariance: Tensor) -> tuple[Tensor]:
    spread = _logit_covariances(block, covariance)
    return (block.gradient(block.distribution(theta).leverage_gradient(spread) / 2),)


def _with_curvature(block: Block, theta: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
    """The penalty acts like adding (L + 1) / 2L observations to a row for each unit of leverage."""
    rows, logits = block.distribution(theta), len(covariance)
    leverage, gradient = leverages(block, rows, covariance)
    weights = block.weighted(1 + abs(leverage) * (logits + 1) / (2 * logits))
    information = block.predictor.information(block.z, rows.curvature().weighted(weights))
    return block.gradient(gradient / 2), information


def leverages(block: Block, rows: Family, covariance: Tensor) -> tuple[Tensor, Tensor]:
    """The leverage of one observation in each row, and its derivative by the row's logits."""
    spread, (j, k, values) = _logit_covariances(block, covariance), rows.curvature()
    return np.where(j == k, 1.0, 2.0) @ (values * spread[j, k]), rows.leverage_gradient(spread)


def _logit_covariances(block: Block, covariance: Tensor) -> Tensor:
    """(L, L, rows), from the coefficients' covariance as (L, terms, L, terms)."""
    if isinstance(block.z, Sparse) and np.diff(block.z.z.indptr).max() ** 2 < block.z.width:
        return _sparse_logit_covariances(block.z.z, covariance)
    parts, xp = [], block.xp
    for span in spans(block.size, _NUMBERS_AT_A_TIME // (len(covariance) * block.z.width)):
        z = block.z.take(span)
        values = z.dense()
        parts.append(xp.stack([xp.einsum("tkn,tn->kn", z.times(v), values) for v in covariance]))
    return xp.concatenate(parts, axis=2)


def _sparse_logit_covariances(z: Matrix, covariance: Array) -> Array:
    """For rows with few entries, a sum over each pair of them."""
    counts = np.diff(z.indptr)
    slots = np.arange(counts.max(initial=0))[:, None]
    positions = np.minimum(z.indptr[:-1] + slots, z.nnz - 1)
    entries = list(zip(z.indices[positions], z.data[positions] * (slots < counts), strict=True))
    by_terms = covariance.transpose(0, 2, 1, 3)
    total = np.zeros((*by_terms.shape[:2], len(counts)))
    for (first, u), (second, v) in itertools.product(entries, repeat=2):
        total += by_terms[:, :, first, second] * (u * v)
    return total

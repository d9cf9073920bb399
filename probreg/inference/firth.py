"""Firth's (1993) bias reduction: the likelihood times Jeffreys' prior, |information|^(1/2).

For many classes this is the mean-bias-reduced fit of Kosmidis and Firth (2011).
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from probreg.array_types import Array, Matrix
from probreg.backends.matrices import Sparse
from probreg.inference.mle import Subspace, not_reached
from probreg.inference.optimise.objective import Penalised, Restricted, WorkingPrior
from probreg.inference.optimise.optimiser import approach_roughly_curved
from probreg.likelihood.block import Block
from probreg.likelihood.likelihood import Evaluation, Likelihood
from probreg.limits import check_dense
from probreg.threads import spans

_NUMBERS_AT_A_TIME = 1_000_000


@dataclass(frozen=True)
class FirthEstimates:
    """`covariance` and `loglik` come from the likelihood without its penalty."""

    theta: Array
    covariance: Array
    loglik: float


def firth_estimates(likelihood: Likelihood) -> FirthEstimates:
    check_dense(likelihood.size, "Firth's fit")
    subspace, start = Subspace.of(likelihood.identified()), likelihood.start()
    if likelihood.pilot() is not None:
        # On tall data a weak ridge comes close, in far cheaper passes.
        ridge = WorkingPrior(start, 0.3 * np.eye(len(start)))
        start = subspace.maximise(Penalised(likelihood, ridge), start).theta
    objective = Jeffreys(likelihood, subspace)
    if likelihood.identified().any():
        axes = sparse.eye_array(len(start)) if subspace.axes is None else subspace.axes
        moves = Restricted(objective, start, axes)
        start = moves.expand(approach_roughly_curved(moves, np.zeros(axes.shape[1])))
    optimum = subspace.maximise(objective, start)
    if not optimum.converged:
        raise not_reached("the maximum of Firth's penalised likelihood")
    loglik, _, information = likelihood.evaluate(optimum.theta, information=True)
    assert information is not None
    return FirthEstimates(optimum.theta, subspace.covariance(subspace.project(information)), loglik)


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
        shift, *rest = self.likelihood.rows.reduce(kernel, theta.reshape(shape), covariance)
        return Evaluation(loglik + np.log(root.diagonal()).sum(), score + shift.ravel(), *rest)

    def largest_logit_change(self, theta: Array, step: Array) -> float:
        return self.likelihood.largest_logit_change(theta, step)

    def pilot(self) -> None:
        return None


def _penalty_gradient(block: Block, theta: Array, covariance: Array) -> tuple[Array]:
    return (_penalty(block, block.distribution(theta).probability(), covariance)[0],)


def _with_curvature(block: Block, theta: Array, covariance: Array) -> tuple[Array, Array]:
    """The penalty acts like adding K / 2J observations to a row for each unit of its leverage."""
    rows, outcomes = block.distribution(theta), len(block.y)
    gradient, leverage = _penalty(block, rows.probability(), covariance)
    weights = 1 + abs(leverage) * (outcomes + 1) / (2 * outcomes)
    weights = weights if block.weights is None else weights * block.weights
    return gradient, rows.information(block.z, weights)


def _penalty(block: Block, p: Array, covariance: Array) -> tuple[Array, Array]:
    """The penalty's gradient, and the leverage of one observation in each row."""
    variances, leverage = leverages(block, p, covariance)
    return block.transpose_times(p * (variances - leverage) / 2), leverage


def leverages(block: Block, p: Array, covariance: Array) -> tuple[Array, Array]:
    """The variance of each class's logit less the mean logit, and its mean: the leverage."""
    spread = _logit_covariances(block, covariance)
    towards_mean = np.einsum("jkn,kn->jn", spread, p)
    of_reference = (towards_mean * p).sum(axis=0)
    variances = np.einsum("jjn->jn", spread) - 2 * towards_mean + of_reference
    return variances, (p * variances).sum(axis=0) + (1 - p.sum(axis=0)) * of_reference


def _logit_covariances(block: Block, covariance: Array) -> Array:
    """(J, J, rows), from the coefficients' covariance as (J, terms, J, terms)."""
    if (
        isinstance(block.z, Sparse)
        and np.diff(block.z.z.indptr).max(initial=0) ** 2 < block.z.width
    ):
        return _sparse_logit_covariances(block.z.z, covariance)
    parts = []
    for span in spans(len(block.labels), _NUMBERS_AT_A_TIME // (len(block.y) * block.z.width)):
        z = block.z.take(span)
        values = z.dense()
        parts.append(np.stack([np.einsum("tkn,tn->kn", z.logits(v), values) for v in covariance]))
    return np.concatenate(parts, axis=2)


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

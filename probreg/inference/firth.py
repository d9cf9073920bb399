"""Firth's (1993) bias reduction: the likelihood times Jeffreys' prior, |information|^(1/2).

For many classes this is the mean-bias-reduced fit of Kosmidis and Firth (2011).
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from probreg.array_types import Array, Tensor
from probreg.inference.mle import Subspace, identified, not_reached
from probreg.inference.objective import Penalised, WorkingPrior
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
    subspace, start = Subspace.of(identified(likelihood)), likelihood.start()
    if likelihood.pilot() is not None:
        # On tall data a weak ridge comes close, in far cheaper passes.
        ridge = WorkingPrior(start, 0.3 * np.eye(len(start)))
        start = subspace.maximise(Penalised(likelihood, ridge), start).theta
    optimum = subspace.maximise(Jeffreys(likelihood, subspace), start)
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
    def is_remote(self) -> bool:
        return self.likelihood.is_remote

    def evaluate(self, theta: Array, information: bool) -> Evaluation:
        loglik, score, plain = self.likelihood.evaluate(theta, information=True)
        assert plain is not None
        plain = self.subspace.project(plain)
        root, singular = linalg.lapack.dpotrf(plain)
        if singular or root.diagonal().min() < 1e-100:
            return Evaluation(-np.inf, np.zeros(len(theta)), np.eye(len(theta)))
        shape = self.likelihood.schema.shape
        covariance = self.subspace.covariance(plain).reshape(*shape, *shape)
        shift, curvature = self.likelihood.rows.reduce(_penalty, theta.reshape(shape), covariance)
        return Evaluation(loglik + np.log(root.diagonal()).sum(), score + shift.ravel(), curvature)

    def reach(self, theta: Array, step: Array) -> float:
        return self.likelihood.reach(theta, step)

    def pilot(self) -> None:
        return None


def _penalty(block: Block, theta: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
    """The penalty's gradient, and the information with the observations that it adds to rows."""
    xp, rows = block.y.__array_namespace__(), block.distribution(theta)
    p, outcomes = rows.probability(), len(block.y)
    spread = _logit_covariances(block, covariance)
    towards_mean = xp.einsum("jkn,kn->jn", spread, p)
    of_reference = (towards_mean * p).sum(axis=0)
    # The variance of each class's logit less the mean logit. Its mean is the row's leverage.
    variances = xp.einsum("jjn->jn", spread) - 2 * towards_mean + of_reference
    leverage = (p * variances).sum(axis=0) + (1 - p.sum(axis=0)) * of_reference
    weights = 1 + xp.maximum(leverage, 0) * (outcomes + 1) / (2 * outcomes)
    weights = weights if block.weights is None else weights * block.weights
    return block.pull(p * (variances - leverage) / 2), rows.information(block.z, weights)


def _logit_covariances(block: Block, covariance: Tensor) -> Tensor:
    """(J, J, rows), from the coefficients' covariance as (J, terms, J, terms)."""
    xp, parts = block.y.__array_namespace__(), []
    for span in spans(len(block.labels), _NUMBERS_AT_A_TIME // (len(block.y) * block.z.width)):
        z = block.z.take(span)
        values = z.dense()
        parts.append(xp.stack([xp.einsum("tkn,tn->kn", z.logits(v), values) for v in covariance]))
    return xp.concatenate(parts, axis=2)

"""statsmodels' fit of each kind of model. A new kind needs a function, and a line in `peer_of`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.data.schema import Observations, Schema


class NoAnswer(Exception):
    """The other tool failed, or cannot fit this model. The message completes a sentence."""


class PeerFit(NamedTuple):
    """`theta` is flat, by outcome and then term. `p` is (K, rows)."""

    theta: Array
    covariance: Array
    p: Array
    loglik: Callable[[Array], float]
    converged: bool


# Its second argument says whether the weights are sampling weights, which need a sandwich.
Peer = Callable[[Observations, bool], PeerFit]


def peer_of(schema: Schema) -> tuple[str, Peer]:
    weighted = schema.weights or schema.sampling_weights
    if len(schema.classes) > 2:
        return "MNLogit", _weighted_mnlogit if weighted else _mnlogit
    return ("GLM", _glm) if weighted else ("Logit", _logit)


def _logit(rows: Observations, sampled: bool) -> PeerFit:
    from statsmodels.discrete.discrete_model import Logit

    fit = Logit(rows.labels, rows.x, offset=rows.offset).fit(disp=False, maxiter=100)
    p = fit.predict(rows.x, offset=rows.offset)
    return _fitted(fit, np.stack([1 - p, p]), fit.mle_retvals["converged"])


def _glm(rows: Observations, sampled: bool) -> PeerFit:
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_linear_model import GLM

    weights = {"var_weights" if sampled else "freq_weights": rows.weights}
    fit = GLM(rows.labels, rows.x, Binomial(), rows.offset, **weights).fit(
        tol_criterion="params", tol=1e-9, rtol=1e-9, cov_type="HC0" if sampled else "nonrobust"
    )
    return _fitted(fit, np.stack([1 - fit.mu, fit.mu]), fit.converged)


def _mnlogit(rows: Observations, sampled: bool) -> PeerFit:
    from statsmodels.discrete.discrete_model import MNLogit

    fit = MNLogit(rows.labels, rows.x).fit(disp=False, maxiter=100)
    return _fitted(fit, fit.predict(rows.x).T, fit.mle_retvals["converged"])


def _weighted_mnlogit(rows: Observations, sampled: bool) -> PeerFit:
    """MNLogit takes no weights. But its score is linear in a row and its Hessian quadratic, so
    rows scaled by w or by √w, with their probabilities held, give the weighted ones.
    """
    from statsmodels.discrete.discrete_model import MNLogit

    x, labels, weights, *_ = rows
    assert weights is not None

    def scaled(by: Array) -> Any:
        model = MNLogit(labels, x * by[:, None])
        model.cdf = lambda logits: MNLogit.cdf(model, logits / by[:, None])
        return model

    plain, linear, quadratic = MNLogit(labels, x), scaled(weights), scaled(np.sqrt(weights))
    model = MNLogit(labels, x)
    model.loglike = lambda theta: weights @ plain.loglikeobs(theta).sum(axis=1)
    model.score, model.hessian = linear.score, quadratic.hessian
    fit = model.fit(disp=False, maxiter=100)
    answer = _fitted(fit, fit.predict(x).T, fit.mle_retvals["converged"])
    if not sampled:
        return answer
    influence = linear.score_obs(answer.theta) @ answer.covariance
    return answer._replace(covariance=influence.T @ influence)


def _fitted(fit: Any, p: Array, converged: bool) -> PeerFit:
    return PeerFit(fit.params.ravel("F"), fit.cov_params(), p, fit.model.loglike, converged)

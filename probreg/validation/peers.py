"""statsmodels' fit of each kind of model. A new kind needs a function, and a line in `peer_of`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special

from probreg.array_types import Array
from probreg.data.schema import Schema
from probreg.validation.numerical import maximise


class NoAnswer(Exception):
    """The other tool failed, or cannot fit this model. The message completes a sentence."""


class PlainGroups(NamedTuple):
    """Each row's level of one factor, and the (rows, terms) values of each correlated block."""

    codes: Array
    blocks: list[Array]


class PlainRows(NamedTuple):
    """With `trials`, `labels` count events. `own` marks the columns of x that differ by cut."""

    x: Array
    labels: Array
    weights: Array | None
    offset: Array | None
    trials: Array | None
    sets: Array | None
    own: Array
    groups: tuple[PlainGroups, ...] = ()


class Answer(NamedTuple):
    """`beta` and `errors` are (J, terms that are not aliased). `p` is (K, rows).

    `group_root` is a root of the group terms' covariance.
    """

    beta: Array
    errors: Array | None
    loglik: float
    p: Array
    group_root: Array | None = None


class PeerFit(NamedTuple):
    """`theta` is flat, by outcome and then term. `p` is (K, rows)."""

    theta: Array
    covariance: Array
    p: Array
    loglik: Callable[[Array], Any]
    converged: bool


# Its second argument says whether the weights are sampling weights, which need a sandwich.
Peer = Callable[[PlainRows, bool], PeerFit]


def peer_of(schema: Schema) -> tuple[str, Peer]:
    weighted = schema.weights or schema.sampling_weights
    if schema.each_cut or (schema.ordinal and len(schema.terms) == 1):
        return "SciPy on a plain log-likelihood", _ordered
    if schema.ordinal:
        return "statsmodels OrderedModel", _ordered
    if schema.sets:
        return "statsmodels ConditionalLogit", _conditional
    if len(schema.classes) > 2:
        return "statsmodels MNLogit", _weighted_mnlogit if weighted else _mnlogit
    if weighted or schema.trials:
        return "statsmodels GLM", _glm
    return "statsmodels Logit", _logit


def _logit(rows: PlainRows, sampled: bool) -> PeerFit:
    from statsmodels.discrete.discrete_model import Logit

    fit = Logit(rows.labels, rows.x, offset=rows.offset).fit(disp=False, maxiter=100)
    p = fit.predict(rows.x, offset=rows.offset)
    return _fitted(fit, np.stack([1 - p, p]), fit.mle_retvals["converged"])


def _glm(rows: PlainRows, sampled: bool) -> PeerFit:
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_linear_model import GLM

    y, orders = rows.labels, np.zeros(len(rows.x))
    if rows.trials is not None:
        y = np.column_stack([y, rows.trials - y])
        orders = special.gammaln(rows.trials + 1) - special.gammaln(y + 1).sum(axis=1)
    weights = {"var_weights" if sampled else "freq_weights": rows.weights}
    fit = GLM(y, rows.x, Binomial(), rows.offset, **weights).fit(
        tol_criterion="params", tol=1e-9, rtol=1e-9, cov_type="HC0" if sampled else "nonrobust"
    )
    answer = _fitted(fit, np.stack([1 - fit.mu, fit.mu]), fit.converged)
    # Its log-likelihood has binomial coefficients, and probreg's is that of one row a trial.
    constant = _weights(rows) @ orders
    return answer._replace(loglik=lambda theta: answer.loglik(theta) - constant)


def _mnlogit(rows: PlainRows, sampled: bool) -> PeerFit:
    from statsmodels.discrete.discrete_model import MNLogit

    fit = MNLogit(rows.labels, rows.x).fit(disp=False, maxiter=100)
    return _fitted(fit, fit.predict(rows.x).T, fit.mle_retvals["converged"])


def _weighted_mnlogit(rows: PlainRows, sampled: bool) -> PeerFit:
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


def _ordered(rows: PlainRows, sampled: bool) -> PeerFit:
    """Its parameters are the shared slopes, and then each cut's intercept and own slopes."""
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    x, labels, weights, offset = rows.x, rows.labels, _weights(rows), rows.offset
    own, cuts = rows.own, labels.max()
    each, n_shared = np.eye(len(own)), (~own).sum()
    to_matrix = to_every_logit(own, cuts)

    def probabilities(theta: Array) -> Array:
        logits = (to_matrix @ theta).reshape(cuts, -1) @ x.T + (0 if offset is None else offset)
        return -np.diff(special.expit(logits), axis=0, prepend=1, append=0)

    def by_row(theta: Array) -> Array:
        if model is None:
            return np.log(probabilities(theta)[labels, np.arange(len(x))])
        # It takes the first cutpoint, and then the logs of the steps between them.
        cutpoints = -theta[n_shared:]
        return model.loglikeobs(np.r_[theta[:n_shared], cutpoints[0], np.log(np.diff(cutpoints))])

    is_proportional = own.sum() == 1 and n_shared > 0
    model = OrderedModel(labels, x[:, 1:], offset, "logit") if is_proportional else None
    above = 1 - np.bincount(labels, weights).cumsum()[:-1] / weights.sum()
    start = np.outer(special.logit(above), each[0]).ravel()
    start[:: len(own)] -= 0 if offset is None else offset.mean()
    axes = axes_of(np.kron(np.eye(cuts), root_of(x)) @ to_matrix)
    to_vector = np.linalg.pinv(to_matrix)
    theta, covariance, converged = maximise(by_row, weights, sampled, to_vector @ start, axes)
    p = probabilities(theta)
    return PeerFit(
        to_matrix @ theta,
        to_matrix @ covariance @ to_matrix.T,
        np.where((p < 0).any(axis=0), np.nan, p),
        lambda matrix: weights @ by_row(to_vector @ matrix),
        converged,
    )


def _conditional(rows: PlainRows, sampled: bool) -> PeerFit:
    """ConditionalLogit takes no weights, so they are applied to its log-likelihood of each set."""
    from statsmodels.discrete.conditional_models import ConditionalLogit

    assert rows.sets is not None
    # Its loglike_grp fails without an offset.
    offset = np.zeros(len(rows.x)) if rows.offset is None else rows.offset
    model = ConditionalLogit(rows.labels, rows.x, groups=rows.sets, offset=offset)
    weights = _weights(rows)[np.unique(rows.sets, return_index=True)[1]]

    def by_set(theta: Array) -> Array:
        return np.array([model.loglike_grp(each, theta) for each in range(len(weights))])

    start, axes = np.zeros(rows.x.shape[1]), axes_of(root_of(rows.x))
    theta, covariance, converged = maximise(by_set, weights, sampled, start, axes)
    odds = pd.Series(np.exp(rows.x @ theta + offset))
    p = (odds / odds.groupby(rows.sets).transform("sum")).to_numpy()
    return PeerFit(
        theta, covariance, np.stack([1 - p, p]), lambda at: weights @ by_set(at), converged
    )


def to_every_logit(own: Array, logits: int) -> Array:
    """From the shared slopes, and then each logit's own, to a flat matrix of coefficients."""
    each = np.eye(len(own))
    return np.hstack([np.tile(each[:, ~own], (logits, 1)), np.kron(np.eye(logits), each[:, own])])


def _weights(rows: PlainRows) -> Array:
    return np.ones(len(rows.x)) if rows.weights is None else rows.weights


def root_of(x: Array) -> Array:
    """R, where R'R is the mean of x x'."""
    return np.linalg.qr(x, mode="r") / np.sqrt(len(x))


def axes_of(root: Array) -> Array:
    square = np.linalg.qr(root, mode="r")
    return linalg.solve_triangular(square, np.eye(len(square)))


def _fitted(fit: Any, p: Array, converged: bool) -> PeerFit:
    return PeerFit(fit.params.ravel("F"), fit.cov_params(), p, fit.model.loglike, converged)

"""Laplace's approximation, and the gradient of any rule that is centred on the mode."""

from typing import NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.inference.marginal.modes import Joint, Mode


class Integral(NamedTuple):
    """A rule's log marginal likelihood, and its derivatives while the mode and H stay fixed.

    `by_logit` is (logits, rows) and `by_term` is by each row's Λ' x, (terms, rows). `by_mode` is
    a vector of effects. The derivative by H is -S / 2, and `spread` has S's entries for each row.
    """

    value: float
    by_logit: Array
    by_term: Array
    by_mode: Array
    spread: Array


def laplace(mode: Mode) -> Integral:
    """g(û) - log|H| / 2."""
    joint, cholesky = mode
    block, value = joint.block, joint.value - cholesky.log_determinant / 2
    by_term = np.einsum("cn,tcn->tn", block.to_channels(joint.score), block.layout.by_row(joint.u))
    return Integral(value, joint.score, by_term, joint.gradient, cholesky.row_covariance())


def through_curvature(joint: Joint, spread: Array) -> tuple[Array, Array]:
    """The derivatives of -trace(S H) / 2 by the logits, and by each row's Λ' x."""
    block = joint.block
    terms, loading = joint.root.T @ block.x, block.loading
    half = np.einsum("tcsdn,sn->tcdn", spread, terms)
    variance = np.einsum("tcdn,tn->cdn", half, terms)
    if len(loading) > 1:
        variance = loading @ np.tensordot(loading, variance, 1)
    by_logit = block.fixed.weighted(joint.rows.leverage_gradient(variance)) / -2
    return by_logit, -np.einsum("cdn,tcdn->tn", block.to_channels(joint.loaded), half)


def with_gradient(mode: Mode, integral: Integral) -> tuple[float, Array, Array]:
    """The value, and its whole derivatives by theta and by the root.

    H moves with the logits. The mode moves so that g'(û) stays 0, and one solve with H gives the
    effect of that for all the parameters at once.
    """
    joint, cholesky = mode
    block = joint.block
    by_logit, by_term = through_curvature(joint, integral.spread)
    adjoint = cholesky.solve(integral.by_mode + joint.to_effects(by_logit))
    by_row = block.layout.by_row(adjoint)
    change = np.einsum("tn,tcn->cn", joint.root.T @ block.x, by_row)
    by_logit -= np.einsum("cln,cn->ln", joint.loaded, change)
    by_term += integral.by_term
    by_term += np.einsum("cn,tcn->tn", block.to_channels(by_logit), block.layout.by_row(joint.u))
    by_term += np.einsum("cn,tcn->tn", block.to_channels(joint.score), by_row)
    by_theta = block.fixed.predictor.transpose_times(block.fixed.z, integral.by_logit + by_logit)
    # The last term is what the value would gain from the step that was too small to take.
    value = integral.value + adjoint @ joint.gradient
    return value, by_theta, np.einsum("sn,tn->st", block.x, by_term)

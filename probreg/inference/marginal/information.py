"""The coefficients' block of the marginal information, in one pass over the rows.

Neither formula is exact in every case, so the search checks it against a difference of gradients.
"""

import numpy as np
from scipy import special

from probreg.array_types import Array
from probreg.inference.marginal.laplace import through_curvature
from probreg.inference.marginal.likelihood import MarginalLikelihood, effects_by_coefficients
from probreg.inference.marginal.modes import Run, conditional_mode
from probreg.inference.marginal.quadrature import Grid, combined, gauss_hermite


def coefficient_information(likelihood: MarginalLikelihood, vector: Array) -> Array | None:
    """None where there is no formula."""
    if likelihood.nodes > 1 and len(likelihood.scales.factors) == 1:
        return likelihood.rows.reduce(_of_quadrature, *likelihood.split(vector), likelihood.nodes)
    if likelihood.nodes == 1 and likelihood.parameters.predictor.shape[0] == 1:
        return likelihood.rows.reduce(_of_laplace, *likelihood.split(vector))
    return None


def _of_quadrature(run: Run, theta: Array, root: Array, nodes: int) -> Array:
    """Louis (1982): the mean information given the effects, less the variance of the score."""
    fixed, levels = run.block.fixed, run.block.layout.innermost
    mode = conditional_mode(run, theta, root)
    grid = Grid(mode, gauss_hermite(nodes, run.block.layout.widths[0]))
    terms, z = [], fixed.z.dense()
    for node, log_weight in zip(*grid.rule, strict=True):
        u = grid.affine[0] + combined(node, grid.affine[1:])
        log_prob = levels.sum(fixed.weighted(grid.rows_at(node).log_prob()))
        terms.append(log_weight + log_prob - (u * u).sum(axis=0) / 2)
    curvature = np.zeros_like(mode.joint.curvature.values)
    mean, squares = np.zeros((levels.count, len(theta))), np.zeros((len(theta), len(theta)))
    for node, weights in zip(grid.rule.nodes, special.softmax(terms, axis=0), strict=True):
        rows = grid.rows_at(node)
        curvature += rows.curvature().values * fixed.weighted(levels.spread(weights))
        by_level = levels.sum(fixed.weighted(rows.score())[:, None] * z)
        scores = fixed.predictor.gradient(by_level.transpose(2, 0, 1))
        weighted = weights[:, None] * scores
        mean += weighted
        squares += weighted.T @ scores
    given = fixed.predictor.information(fixed.z, mode.joint.curvature._replace(values=curvature))
    return given - squares + mean.T @ mean


def _of_laplace(run: Run, theta: Array, root: Array) -> Array:
    """For one logit. With several factors it leaves out a small term that links their levels.

    With J the logits' whole derivative by theta, g(û) gives X' W J. The rest is from log|H| / 2,
    whose second derivative is [trace(H⁻¹ H_ab) - trace(H⁻¹ H_a H⁻¹ H_b)] / 2.
    """
    joint, cholesky = conditional_mode(run, theta, root)
    block, fixed, layout = run.block, run.block.fixed, run.block.layout
    z, logits, terms = fixed.z.dense(), joint.rows.logits, root.T @ block.x
    moves = cholesky.solve(layout.scaled(root.T, effects_by_coefficients(joint)))
    jacobian = z - joint.to_logits(moves)[:, 0]

    def curvature_slope(shift: float) -> Array:
        rows = fixed.family(logits + shift, fixed.y)
        return fixed.weighted(rows.leverage_gradient(np.ones((1, 1, 1))))[0]

    first, second = curvature_slope(0), (curvature_slope(1e-4) - curvature_slope(-1e-4)) / 2e-4
    spread = cholesky.row_covariance()
    variance = np.einsum("tn,tsn,sn->n", terms, spread[:, 0, :, 0], terms)
    adjoint = cholesky.solve(joint.to_effects(through_curvature(joint, spread)[0]))
    bend = second * variance / 2 + first * joint.to_logits(adjoint)[0]
    information = (z * joint.curvature.values + jacobian * bend) @ jacobian.T
    for levels, own in zip(layout.levels, layout.terms, strict=True):
        left = np.einsum("tsn,sn->tn", spread[own, 0, own, 0], terms[own]) * first
        products = np.array([[levels.sum(jacobian * (a * b)) for b in terms[own]] for a in left])
        information -= np.tensordot(products, products, ((0, 1, 3), (1, 0, 3))) / 2
    return information

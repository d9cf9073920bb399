"""The marginal information by formula, in one pass over the rows.

Neither formula is exact in every case, so the search checks it against a difference of gradients.
"""

import numpy as np

from probreg.array_types import Array
from probreg.inference.marginal.laplace import through_curvature
from probreg.inference.marginal.likelihood import MarginalLikelihood, effects_by_coefficients
from probreg.inference.marginal.louis import has_louis, louis
from probreg.inference.marginal.modes import Run, conditional_mode


def by_formula(likelihood: MarginalLikelihood, vector: Array) -> Array | None:
    """For the whole vector, or for the coefficients alone. None where there is no formula."""
    if likelihood.nodes > 1 and has_louis(likelihood):
        return louis(likelihood, vector).information
    if likelihood.nodes == 1 and likelihood.parameters.predictor.shape[0] == 1:
        return likelihood.rows.reduce(_of_laplace, *likelihood.split(vector))
    return None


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

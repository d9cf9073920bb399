"""The marginal information by formula, in one pass over the rows.

Neither formula is exact in every case, so the search checks it against a difference of gradients.
"""

import numpy as np

from probreg.array_types import Array
from probreg.families.bernoulli import Bernoulli
from probreg.families.family import Family
from probreg.inference.marginal.laplace import through_curvature
from probreg.inference.marginal.likelihood import MarginalLikelihood, effects_by_coefficients
from probreg.inference.marginal.modes import Run, conditional_mode
from probreg.inference.marginal.quadrature import Grid, combined, gauss_hermite
from probreg.likelihood.likelihood import Evaluation
from probreg.predictors.group_scales import GroupScales

# Past this, the rows at the nodes are worked out twice, to save memory.
_MOST_LOGITS_KEPT = 500_000


def by_formula(likelihood: MarginalLikelihood, vector: Array) -> Array | None:
    """For the whole vector, or for the coefficients alone. None where there is no formula."""
    if has_louis(likelihood):
        return louis(likelihood, vector).information
    if likelihood.nodes == 1 and likelihood.parameters.predictor.shape[0] == 1:
        return likelihood.rows.reduce(_of_laplace, *likelihood.split(vector))
    return None


def has_louis(likelihood: MarginalLikelihood) -> bool:
    return likelihood.nodes > 1 and len(likelihood.scales.factors) == 1


def louis(likelihood: MarginalLikelihood, vector: Array, roughly: bool = False) -> Evaluation:
    """Louis (1982): the mean score and information given u, less the variance of the score.

    These are the derivatives of the integral, and so of a rule only as far as it is exact.
    """
    given = likelihood.scales, likelihood.nodes, roughly
    return Evaluation(*likelihood.rows.reduce(_louis, *likelihood.split(vector), *given))


def _louis(
    run: Run, theta: Array, root: Array, scales: GroupScales, nodes: int, roughly: bool
) -> tuple[float, Array, Array]:
    block, fixed, levels = run.block, run.block.fixed, run.block.layout.innermost
    mode = conditional_mode(run, theta, root, roughly)
    grid = Grid(mode, gauss_hermite(nodes, block.layout.widths[0]))
    no_outer, z, first = np.zeros(0), fixed.z.dense(), len(theta)
    is_small = len(grid.rule.nodes) * mode.joint.score.size <= _MOST_LOGITS_KEPT
    kept = list(grid.at_nodes(no_outer)) if is_small else None
    terms = np.vstack([each[2] for each in kept or grid.at_nodes(no_outer)])
    log_integrals = (peak := terms.max(axis=0)) + np.log(np.exp(terms - peak).sum(axis=0))
    # Given u, the logits are linear in the entries: (1 + width, entries, channels, rows).
    by_entry = block.x[scales.positions[0], None] * grid.effects[:, scales.positions[1]]

    mean = np.zeros((levels.count, first + scales.size))
    squares, corner = np.zeros((mean.shape[1],) * 2), np.zeros((scales.size,) * 2)
    curvature, curved = mode.joint.curvature, np.zeros((scales.size, *mode.joint.score.shape))
    mean_curvature = np.zeros(curvature.values.shape)
    for basis, rows, terms in kept or grid.at_nodes(no_outer):
        weights, moves = np.exp(terms - log_integrals), combined(basis.T, by_entry)
        score = fixed.weighted(rows.score())
        by_term = np.array([levels.sum(score * column) for column in z]).transpose(1, 3, 2, 0)
        of_entries = levels.sum(np.einsum("kecn,kcn->ken", moves, block.to_channels(score)))
        scores = np.concatenate([fixed.predictor.gradient(by_term), of_entries.mT], axis=-1)
        weighted = weights[..., None] * scores
        mean += weighted.sum(axis=0)
        squares += weighted.reshape(-1, len(squares)).T @ scores.reshape(-1, len(squares))

        values = _side_by_side(rows) * fixed.weighted(levels.spread(weights)).ravel()
        mean_curvature += values.reshape(len(values), len(weights), -1).sum(axis=1)
        loaded = block.loaded(curvature._replace(values=values))
        moved = np.einsum(
            "clkn,kecn->keln", loaded.reshape(*loaded.shape[:2], -1, fixed.size), moves
        )
        curved += moved.sum(axis=0)
        corner += np.einsum("kecn,kfcn->ef", block.to_channels(moved), moves)

    information = mean.T @ mean - squares
    of_theta = fixed.predictor.information(fixed.z, curvature._replace(values=mean_curvature))
    across = fixed.predictor.transpose_times(fixed.z, curved)
    information[:first] += np.hstack([of_theta, across.T])
    information[first:] += np.hstack([across, corner])
    value = log_integrals.sum() - mode.cholesky.log_determinant / 2
    return value, mean.sum(axis=0), information


def _side_by_side(rows: Family) -> Array:
    """The curvatures of a batch, as if of more rows: (entries, batch × rows)."""
    batch, logits, _ = rows.logits.shape
    if isinstance(rows, Bernoulli):
        return rows.curvature().values.reshape(1, -1)
    flat = type(rows)(rows.logits.swapaxes(0, 1).reshape(logits, -1), np.tile(rows.y, batch))
    return flat.curvature().values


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

"""The derivatives of one grouping factor's integral, by quadrature in one pass (Louis 1982).

The gradient is the mean score given u. The information is the mean information given u, less the
variance of the score. They belong to the integral, and so to a rule only as far as it is exact.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.inference.marginal.likelihood import MarginalLikelihood
from probreg.inference.marginal.modes import Run, conditional_mode
from probreg.inference.marginal.quadrature import at_nodes, combined, gauss_hermite
from probreg.likelihood.grouped.block import GroupedBlock
from probreg.likelihood.grouped.cholesky import inverse_cholesky, product
from probreg.likelihood.likelihood import Evaluation
from probreg.predictors.group_scales import GroupScales

# Past this, the rows at the nodes are worked out twice, to save memory.
_MOST_LOGITS_KEPT = 500_000
# Nodes follow a level's distribution this many sds, and this change of variance, and no further.
_FURTHEST_SHIFT, _LARGEST_VARIANCE_RATIO = 1.5, 4.0


class Nodes(NamedTuple):
    """u as a linear function of (1, z), (1 + width, width, levels), and its log Jacobian."""

    affine: Array
    log_jacobian: float


class LevelMoments(NamedTuple):
    """What a pass at `vector` found of each level's z, given its rows.

    `of_z` is E[(1, z) (1, z)'] with the levels last, and `of_score` is E[(1, z) score], as
    (1 + width, levels, parameters).
    """

    vector: Array
    nodes: Nodes
    of_z: Array
    of_score: Array

    def nodes_at(self, vector: Array) -> Nodes | None:
        """By the mean and the variance (Naylor and Smith 1982), where those can be foreseen.

        The derivative of a mean by the parameters is the covariance with the score.
        """
        mean, gains = self.of_z[0, 1:], self.of_score @ (vector - self.vector)
        covariance = self.of_z[1:, 1:] - mean[:, None] * mean
        mean = mean + gains[1:] - mean * gains[0]
        root = product(inverse_cholesky(covariance.copy()), covariance)
        log_sds = np.log(root.diagonal())
        has_stayed = 2 * np.abs(log_sds).max() < np.log(_LARGEST_VARIANCE_RATIO)
        if not (has_stayed and np.abs(mean).max() < _FURTHEST_SHIFT):
            return None
        affine = product(np.concatenate([mean[None], root]), self.nodes.affine[1:])
        affine[0] += self.nodes.affine[0]
        return Nodes(affine, self.nodes.log_jacobian + log_sds.sum())


def has_louis(likelihood: MarginalLikelihood) -> bool:
    return likelihood.dimensions is not None and len(likelihood.scales.factors) == 1


def louis(likelihood: MarginalLikelihood, vector: Array, after: Array | None = None) -> Evaluation:
    """`after` is where a search made its last pass. Its findings place the nodes of this one."""
    given = vector, after, likelihood.scales, likelihood.nodes
    return Evaluation(*likelihood.rows.reduce(_louis, *given))


def _placed(run: Run, vector: Array, after: Array | None, theta: Array, root: Array) -> Nodes:
    """Never by what an earlier search left, so that a fit is the same each time it is made."""
    moments, start = run.moments, None
    if moments is not None and after is not None and (moments.vector == after).all():
        if nodes := moments.nodes_at(vector):
            return nodes
        start = moments.nodes.affine[0].ravel()
    joint, cholesky = conditional_mode(Run(run.block), theta, root, start, roughly=True)
    mode, spread = run.block.layout.part(joint.u, 0), cholesky.fronts()[0].swapaxes(0, 1)
    affine = np.concatenate([mode[None], spread])
    return Nodes(affine, -cholesky.log_determinant / 2)


def _level_scores(block: GroupedBlock, scales: GroupScales, sums: Array, u: Array) -> Array:
    """(nodes, levels, parameters). `sums` is from `by_innermost` and the rows' scores."""
    sums, first = sums.reshape(-1, u.shape[-1], len(u), len(block.loading)), -scales.n_terms
    of_theta = block.fixed.predictor.gradient(sums[:first].transpose(2, 1, 3, 0))
    by_channel = block.to_channels(sums[first:].transpose(2, 0, 3, 1))
    rows, columns = scales.positions
    of_entries = (by_channel[:, rows] * u.reshape(by_channel.shape)[:, columns]).sum(axis=2)
    return np.concatenate([of_theta, of_entries.mT], axis=-1)


def _louis(
    run: Run, vector: Array, after: Array | None, scales: GroupScales, count: int
) -> tuple[float, Array, Array]:
    block, fixed, layout = run.block, run.block.fixed, run.block.layout
    levels, first = layout.innermost, len(vector) - scales.size
    theta, root = vector[:first], scales.root(vector[first:])
    rule, nodes = gauss_hermite(count, layout.widths[0]), _placed(run, vector, after, theta, root)
    size = len(rule.basis)

    # Given u, the logits are linear in the entries: (1 + width, entries, channels, rows).
    by_row = layout.by_row(nodes.affine.reshape(size, -1))
    by_entry = block.x[scales.positions[0], None] * by_row[:, scales.positions[1]]
    centre = fixed.logits(theta)
    logits = np.zeros((size, *centre.shape))
    logits += block.to_logits(np.einsum("e,iecn->icn", vector[first:], by_entry))
    logits[0] += centre

    summing = block.by_innermost()
    batches = partial(at_nodes, block, rule, nodes.affine, logits, levels.count * len(vector))
    kept = list(batches()) if len(rule.log_weights) * centre.size <= _MOST_LOGITS_KEPT else None
    terms = np.concatenate([each[2] for each in kept or batches()])
    log_integrals = (peak := terms.max(axis=0)) + np.log(np.exp(terms - peak).sum(axis=0))

    of_z = of_score = of_curvature = squares = np.zeros(())
    for basis, rows, terms in kept or batches():
        weights, pairs = np.exp(terms - log_integrals), basis[:, None] * basis
        sums = summing @ fixed.weighted(rows.score()).reshape(-1, fixed.size).T
        scores = _level_scores(block, scales, sums, combined(basis.T, nodes.affine))
        weighted, curvature = weights[..., None] * scores, rows.curvature()
        of_z = of_z + pairs @ weights
        of_score = of_score + combined(basis, weighted)
        weighted_curvature = curvature.values * levels.spread(weights)[:, None]
        of_curvature = of_curvature + combined(pairs, weighted_curvature)
        left, right = weighted.reshape(-1, len(vector)), scores.reshape(-1, len(vector))
        squares = squares + np.dot(left.T, right)
    run.moments = LevelMoments(vector, nodes, of_z, of_score)

    of_curvature = fixed.weighted(of_curvature)
    loaded = block.loaded(curvature._replace(values=of_curvature))
    curved = np.einsum("ijcln,jecn->ieln", loaded, by_entry)
    across = fixed.predictor.transpose_times(fixed.z, curved[0])
    information = of_score[0].T @ of_score[0] - squares
    mean_curvature = curvature._replace(values=of_curvature[0, 0])
    information[:first, :first] += fixed.predictor.information(fixed.z, mean_curvature)
    information[:first, first:] += across.T
    information[first:, :first] += across
    information[first:, first:] += np.einsum("iecn,ifcn->ef", block.to_channels(curved), by_entry)
    return log_integrals.sum() + nodes.log_jacobian, of_score[0].sum(axis=0), information

"""Adaptive Gauss-Hermite quadrature, for one factor or for two nested intercepts.

The integral is over z, where u = û + L⁻ᵀ z (Pinheiro and Chao 2006). Given the outer level's z,
the integrals of the levels inside it are independent. One node gives Laplace's approximation.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from probreg.array_types import Array
from probreg.families import Family
from probreg.inference.marginal.laplace import Integral, through_curvature
from probreg.inference.marginal.modes import Mode
from probreg.likelihood.grouped.block import GroupedBlock
from probreg.likelihood.grouped.cholesky import product
from probreg.likelihood.grouped.layout import Layout
from probreg.threads import spans

_NUMBERS_AT_ONCE = 500_000
_FEWEST_NODES_TO_RECENTRE = 7


class Rule(NamedTuple):
    """The integral of f over z, divided by (2π)^(d/2), is about the sum of weights * f(nodes).

    `basis` is (1 + d, count): a 1 and then z, for each node, from the centre outwards.
    """

    basis: Array
    log_weights: Array

    @classmethod
    def of(cls, nodes: Array, log_weights: Array) -> "Rule":
        order = np.argsort((nodes**2).sum(axis=1))
        return cls(np.vstack([np.ones(len(order)), nodes[order].T]), log_weights[order])

    @property
    def nodes(self) -> Array:
        return self.basis[1:].T


@functools.cache
def gauss_hermite(count: int, dimensions: int) -> Rule:
    nodes, weights = special.roots_hermitenorm(count)
    log_weights = np.log(weights / weights.sum()) + nodes**2 / 2
    grid = np.indices([count] * dimensions).reshape(dimensions, -1).T
    return Rule.of(nodes[grid], log_weights[grid].sum(axis=1))


def quadrature(mode: Mode, rule: Rule) -> Integral:
    """The rule is for one level's effects, and with nesting it serves both factors."""
    joint, cholesky = mode
    block, layout = joint.block, joint.block.layout
    grid = Grid(mode, rule)
    log_integral, of_z, of_score = grid.moments()
    of_score = block.fixed.weighted(of_score)
    # E[(1, z) g'(u)]. By Stein's identity, an exact rule would make the first 0, and `excess` too.
    of_gradient = joint.to_effects(of_score) - _to_vector(layout, product(of_z, grid.affine))
    excess = _to_fronts(layout, cholesky.whiten(of_gradient[1:]))
    below = np.tri(len(excess), dtype=bool)[..., None]
    excess = np.where(below, excess, excess.swapaxes(0, 1)) + np.eye(len(excess))[..., None]
    root = grid.affine[1:]
    spread = cholesky.by_row(product(root.swapaxes(0, 1), product(excess, root)))
    by_term = np.einsum("icn,itcn->tn", block.to_channels(of_score), grid.effects)
    value = log_integral - cholesky.log_determinant / 2
    return Integral(value, of_score[0], by_term, of_gradient[0], spread)


class Grid:
    """The nodes of every innermost level, as linear functions of (1, z).

    `affine` gives the front's u, (1 + width, width, levels), and `effects` gives each row's u.
    `slopes` are those of its logits.
    """

    def __init__(self, mode: Mode, rule: Rule) -> None:
        self.mode, self.rule, self.block = mode, rule, mode.joint.block
        joint, layout = mode.joint, self.block.layout
        root = mode.cholesky.fronts()[0].swapaxes(0, 1)
        self.affine = np.concatenate([_to_fronts(layout, joint.u)[None], root])
        vectors = _to_vector(layout, self.affine)
        self.effects, self.slopes = layout.by_row(vectors), joint.to_logits(vectors[1:])

    def moments(self) -> tuple[float, Array, Array]:
        """The log of the integral over z; E[(1, z) (1, z)'] by level; E[(1, z) score] by row."""
        layout = self.block.layout
        if not layout.parents:
            log_integrals, of_z, of_score = self._inner(np.zeros((0, layout.innermost.count)))
            return log_integrals.sum(), of_z, of_score
        outer, (parents,) = self.outer_nodes(), layout.parents
        parts = (self._inner(parents.spread(z[None])) for z in outer)
        inner, of_z, of_score = map(np.array, zip(*parts, strict=True))
        u = self.affine[0, 1] + self.affine[2, 1] * parents.spread(outer)
        prior = parents.sum(u**2 / -2) / np.bincount(parents.codes)
        terms = self.rule.log_weights[:, None] + prior + parents.sum(inner)
        log_integrals = np.logaddexp.reduce(terms)
        weights = parents.spread(np.exp(terms - log_integrals))
        of_score = np.einsum("kn,kiln->iln", layout.innermost.spread(weights), of_score)
        return log_integrals.sum(), np.einsum("kn,kijn->ijn", weights, of_z), of_score

    def outer_nodes(self) -> Array:
        """(nodes, outer levels).

        Integrating out many small levels moves the outer one's peak away from the joint mode.
        The nodes follow it in whole steps, which leaves the gradient exact.
        """
        (joint, cholesky), layout = self.mode, self.block.layout
        pull = joint.to_effects(through_curvature(joint, cholesky.row_covariance())[0])
        peak = layout.part(cholesky.whiten(pull), layout.chain[1])
        return self.rule.nodes + np.trunc(peak) * (
            len(self.rule.nodes) >= _FEWEST_NODES_TO_RECENTRE
        )

    def _given(self, outer: Array) -> tuple[Array, Array]:
        """The innermost levels' u and the rows' logits, as linear functions of (1, inner z)."""
        size, logits = len(self.rule.basis), self.mode.joint.rows.logits
        u, linear = self.affine[:size, : size - 1], np.empty((size, *logits.shape))
        linear[0], linear[1:] = logits, self.slopes[: size - 1]
        if len(outer):
            u = np.concatenate([u[:1] + self.affine[-1, : size - 1] * outer, u[1:]])
            linear[0] += self.slopes[-1] * self.block.layout.innermost.spread(outer)
        return u, linear

    def _inner(self, outer: Array) -> tuple[Array, Array, Array]:
        """`moments` at one value of the outer z, with a log integral for each innermost level."""
        levels, size = self.block.layout.innermost, len(self.rule.basis)
        peak, of_z = None, np.zeros((size, size, levels.count))
        of_score = np.zeros((size, *self.mode.joint.rows.logits.shape))
        for basis, rows, terms in at_nodes(self.block, self.rule, *self._given(outer)):
            # The central nodes set the scale, and no other's term is far above theirs.
            peak = terms.max(axis=0) if peak is None else peak
            weights = np.exp((terms - peak).clip(-np.inf, 500))
            of_z += (basis[:, None] * basis) @ weights
            of_score += combined(basis, rows.score() * levels.spread(weights)[:, None])
        total = of_z[0, 0]
        of_z, of_score = of_z / total, of_score / levels.spread(total)
        if len(outer):
            of_z = np.concatenate([of_z, of_z[:1] * outer])
            of_z = np.concatenate([of_z, of_z[:, :1] * outer], axis=1)
            of_score = np.concatenate([of_score, of_score[:1] * levels.spread(outer)])
        return peak + np.log(total), of_z, of_score


def at_nodes(
    block: GroupedBlock, rule: Rule, u: Array, logits: Array, more: int = 0
) -> Iterator[tuple[Array, Family, Array]]:
    """For batches of nodes: (1, z), the rows, and each innermost level's log term.

    `u` and `logits` are linear in (1, z). The caller needs `more` numbers for each node. The
    central nodes come first.
    """
    levels, fixed = block.layout.innermost, block.fixed
    for span in spans(len(rule.log_weights), max(3, _NUMBERS_AT_ONCE // (logits[0].size + more))):
        basis = rule.basis[:, span]
        rows, own = fixed.family(combined(basis.T, logits), fixed.y), combined(basis.T, u)
        terms = levels.sum(fixed.weighted(rows.log_prob())) - (own * own).sum(axis=1) / 2
        yield basis, rows, terms + rule.log_weights[span, None]


def combined(weights: Array, arrays: Array) -> Array:
    """np.tensordot(weights, arrays, 1), at a fraction of its fixed cost."""
    flat = np.dot(weights, arrays.reshape(len(arrays), -1))
    return flat.reshape(*weights.shape[:-1], *arrays.shape[1:])


def _to_fronts(layout: Layout, vector: Array) -> Array:
    """From a vector of effects to each innermost level's own and its parent's."""
    inner, *outer = (layout.part(vector, f) for f in layout.chain)
    return np.concatenate([inner, *(layout.parents[0].spread(each) for each in outer)], axis=-2)


def _to_vector(layout: Layout, fronts: Array) -> Array:
    """The inverse of `_to_fronts`, for a batch."""
    if not layout.parents:
        return fronts.reshape(len(fronts), -1)
    vector, (inner, outer) = np.empty((len(fronts), layout.size)), layout.chain
    vector[:, layout.spans[inner]] = fronts[:, 0]
    vector[:, layout.spans[outer].start + layout.parents[0].codes] = fronts[:, 1]
    return vector

"""A Gaussian for the group effects and the coefficients together, for each chain's own scales.

Its precision is H = [Z X]' W [Z X] + the prior's = L L', eliminated in the order of `Cholesky`.
Here the effects are b and not u, so the scales only add to H's diagonal blocks, and all the chains
start from the same tables. `Cholesky` scales those for one set of scales, and so cannot serve.
Every array has the chains first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from probreg.array_types import Array
from probreg.likelihood.grouped.cholesky import Products, inverse_cholesky
from probreg.likelihood.grouped.layout import Layout, joined


class Tables(NamedTuple):
    """`Products` for all the chains to share, with `across` as (1, border, width, levels)."""

    front: Array
    across: Array
    corner: Array

    @classmethod
    def of(cls, products: Products) -> "Tables":
        across = np.ascontiguousarray(products.across.transpose(2, 0, 1))
        return cls(products.front[None], across[None], products.corner[None])


class Stage(NamedTuple):
    """One nested factor: its blocks of L⁻¹, and L's rows for its ancestors and the border."""

    inverse: Array
    up: Array
    across: Array


class Factorisation(NamedTuple):
    """`border` is the last block of L⁻¹, and `log_jacobian` is log |L⁻¹|."""

    layout: Layout
    stages: tuple[Stage, ...]
    border: Array
    log_jacobian: Array

    @classmethod
    def of(cls, layout: Layout, tables: Tables, priors: Sequence[Array]) -> "Factorisation":
        """`priors` has each factor's precision, (chains, width, width, 1)."""
        front, across, corner = tables
        stages, log_jacobian = [], 0
        for depth, f in enumerate(layout.chain):
            width = layout.widths[f]
            blocks = (front[:, :width, :width] + priors[f]).transpose(1, 2, 0, 3)
            inverse = inverse_cholesky(blocks.reshape(width, width, -1))
            inverse = inverse.reshape(blocks.shape).transpose(2, 0, 1, 3)
            log_jacobian += np.log(inverse.diagonal(0, 1, 2)).sum(axis=(1, 2))
            up = times(inverse[:, None], front[:, width:, :width])
            out = times(inverse[:, None], across[:, :, :width])
            stages.append(Stage(inverse, up, flat := out.reshape(*out.shape[:2], -1)))
            corner = corner - flat @ flat.mT
            if depth < len(layout.parents):
                parents = layout.parents[depth]
                front = parents.sum(front[:, width:, width:] - times(up[:, None], up))
                across = parents.sum(across[:, :, width:] - times(up[:, None], out))
        end = 0
        for f in layout.crossed:
            places = np.arange(end, end := end + layout.sizes[f]).reshape(layout.widths[f], -1)
            corner[:, places[:, None], places] += priors[f]
        for each in corner:
            root, failed = lapack.dpotrf(each, lower=True)
            each[:] = np.nan if failed else lapack.dtrtri(root, lower=True)[0]
        log_jacobian += np.log(corner.diagonal(0, 1, 2)).sum(axis=1)
        return cls(layout, tuple(stages), corner, log_jacobian)

    def whiten(self, vector: Array) -> Array:
        """L⁻¹ v. The result has the nested factors in their order, and then the border."""
        layout, parts, passed = self.layout, [], None
        border = [vector[:, layout.spans[f]] for f in layout.crossed]
        left = joined([*border, vector[:, layout.size :]], axis=1)
        for depth, (inverse, up, across) in enumerate(self.stages):
            part, width = layout.part(vector, layout.chain[depth]), inverse.shape[1]
            part = times(inverse, part if passed is None else part - passed[:, :width])
            parts.append(part.reshape(len(part), -1))
            left = left - np.matvec(across, parts[-1])
            if depth < len(layout.parents):
                own = times(up, part) if passed is None else times(up, part) + passed[:, width:]
                passed = layout.parents[depth].sum(own)
        return np.concatenate([*parts, np.matvec(self.border, left)], axis=1)

    def unwhiten(self, z: Array) -> Array:
        """L⁻ᵀ z: the effects as in `Layout`, and then the coefficients."""
        layout, ancestors, end = self.layout, None, z.shape[1] - self.border.shape[1]
        border = (z[:, None, end:] @ self.border)[:, 0]
        parts, first = [border] * (len(layout.levels) + 1), 0
        for f in layout.crossed:
            parts[f] = border[:, first : (first := first + layout.sizes[f])]
        parts[-1] = border[:, first:]
        for depth in reversed(range(len(self.stages))):
            (inverse, up, across), f = self.stages[depth], layout.chain[depth]
            own, end = z[:, end - layout.sizes[f] : end], end - layout.sizes[f]
            own = (own - (border[:, None] @ across)[:, 0]).reshape(len(z), layout.widths[f], -1)
            if ancestors is not None:
                own -= times(up.swapaxes(1, 2), ancestors)
            part = times(inverse.swapaxes(1, 2), own)
            parts[f] = part.reshape(len(z), -1)
            if depth:
                both = [part] if ancestors is None else [part, ancestors]
                ancestors = layout.parents[depth - 1].spread(joined(both, axis=1))
        return np.concatenate(parts, axis=1)


def times(blocks: Array, vectors: Array) -> Array:
    """At each level, (..., i, j, levels) times (..., j, levels)."""
    if blocks.shape[-2] == 1:
        return blocks[..., 0, :] * vectors
    return np.einsum("...ijn,...jn->...in", blocks, vectors)

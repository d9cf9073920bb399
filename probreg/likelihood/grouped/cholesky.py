"""The Cholesky factor of the group effects' information, H = I + Λ' Z' W Z Λ = L L'.

A level of the innermost factor meets only its own ancestors in the chain of nested factors. With
them it makes a small *front*. The chain is eliminated from the inside out, all fronts at once.
What remains is the *border*: the crossed factors, and any coefficients, as one dense matrix.

Small matrices have their levels last, (rows, columns, levels). Vectors are as in `Layout`,
followed by any coefficients, and may have a batch in front.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from probreg.array_types import Array
from probreg.likelihood.grouped.layout import Layout, joined


class Products(NamedTuple):
    """Z' W Z, which does not depend on the scales.

    `front` is (width, width, levels), for the chain's terms at the innermost levels. `across` is
    those by the border, (width, levels, border). `corner` is the border by itself.
    """

    front: Array
    across: Array
    corner: Array


class _Stage(NamedTuple):
    """One factor of the chain: its blocks of L⁻¹, and its rows of L' before Λ scales them."""

    factor: int
    inverse: Array
    up: Array
    across: Array


class Cholesky:
    """If the products include the coefficients, `precision` is that of their prior.

    Their block of H is then X' W X + precision, and they are eliminated last.
    """

    def __init__(
        self, layout: Layout, products: Products, root: Array, precision: Array | None = None
    ) -> None:
        self.layout, self.root = layout, root
        front, across, corner = products
        self._stages: list[_Stage] = []
        self.log_determinant = 0.0  # Of H.
        for depth, f in enumerate(layout.chain):
            own, width = self._root_of(layout.terms[f]), layout.widths[f]
            blocks = np.einsum("ji,jkn,kl->iln", own, front[:width, :width], own)
            inverse = inverse_cholesky(blocks + np.eye(width)[..., None])
            self.log_determinant -= 2 * np.log(inverse.diagonal()).sum()
            scaled = own @ inverse
            up, out = product(scaled, front[:width, width:]), _times_table(scaled, across[:width])
            self._stages.append(_Stage(f, inverse, up, out))
            if len(corner):
                flat = out.reshape(-1, len(corner))
                corner = corner - flat.T @ flat
            if depth < len(layout.parents):
                parents, down = layout.parents[depth], up.swapaxes(0, 1)
                front = parents.sum(front[width:, width:] - product(down, up))
                left = (across[width:] - _times_table(down, out)).swapaxes(1, 2)
                across = (parents.sum(left) if len(corner) else left[..., : parents.count]).mT
        self._border = corner
        if len(corner):
            corner = self._scaled(root.T, self._scaled(root.T, corner).T).copy()
            effects = sum(layout.sizes[f] for f in layout.crossed)
            corner[np.diag_indices(effects)] += 1
            if precision is not None:
                corner[effects:, effects:] += precision
            self._border = linalg.cholesky(corner, lower=True, check_finite=False)
            self.log_determinant += 2 * np.log(self._border.diagonal()).sum()

    def solve(self, vector: Array) -> Array:
        """H⁻¹ v."""
        return self.unwhiten(self.whiten(vector))

    def whiten(self, vector: Array) -> Array:
        """L⁻¹ v."""
        layout, result, batch = self.layout, np.empty(vector.shape), vector.shape[:-1]
        to_ancestors, to_border = None, np.zeros((*batch, len(self._border)))
        for depth, (f, inverse, up, across) in enumerate(self._stages):
            part, width = layout.part(vector, f), layout.widths[f]
            if to_ancestors is not None:
                part = part - self._root_of(layout.terms[f]).T @ to_ancestors[..., :width, :]
            part = np.einsum("ijn,...jn->...in", inverse, part)
            result[..., layout.spans[f]] = flat = part.reshape(*batch, -1)
            if len(self._border):
                to_border += flat @ across.reshape(flat.shape[-1], -1)
            if depth < len(layout.parents):
                passed = np.einsum("ijn,...in->...jn", up, part)
                if to_ancestors is not None:
                    passed += to_ancestors[..., width:, :]
                to_ancestors = layout.parents[depth].sum(passed)
        if len(self._border):
            places = self._border_places(vector)
            left = vector[..., places] - self._scaled(self.root.T, to_border)
            result[..., places] = self._solve_border(left, transposed=False)
        return result

    def unwhiten(self, z: Array) -> Array:
        """L⁻ᵀ z, whose covariance is H⁻¹ if z is standard Normal."""
        layout, result, ancestors = self.layout, np.empty(z.shape), None
        if len(self._border):
            places = self._border_places(z)
            result[..., places] = border = self._solve_border(z[..., places], transposed=True)
            border = self._scaled(self.root, border)
        for depth, (f, inverse, up, across) in reversed(list(enumerate(self._stages))):
            part = layout.part(z, f)
            if len(self._border):
                part = part - (border @ across.reshape(-1, border.shape[-1]).T).reshape(part.shape)
            if ancestors is not None:
                part = part - np.einsum("ijn,...jn->...in", up, ancestors)
            part = np.einsum("jin,...jn->...in", inverse, part)
            result[..., layout.spans[f]] = part.reshape(*z.shape[:-1], -1)
            if depth:
                effects = self._root_of(layout.terms[f]) @ part
                known = [effects] if ancestors is None else [effects, ancestors]
                ancestors = layout.parents[depth - 1].spread(joined(known, axis=-2))
        return result

    def fronts(self) -> tuple[Array, Array]:
        """R and Q, such that each innermost level's front is u = R z + Q b.

        z is the front's part of what `unwhiten` takes, and b is the border, scaled by Λ.
        R is (width, width, levels) and Q is (width, levels, border).
        """
        layout, last = self.layout, self._stages[-1]
        by_z = last.inverse.swapaxes(0, 1)
        by_border = _times_table(-by_z, last.across)
        for stage, parents in zip(self._stages[-2::-1], layout.parents[::-1], strict=True):
            by_z, by_border = parents.spread(by_z), by_border[:, parents.codes]
            own = stage.inverse.swapaxes(0, 1)
            outer = self._root_of(layout.chain_terms[-len(by_z) // layout.channels :])
            slopes = -product(own, outer.T @ stage.up)
            first = np.concatenate([own, product(slopes, by_z)], axis=1)
            by_z = np.concatenate([first, np.pad(by_z, ((0, 0), (len(own), 0), (0, 0)))])
            first = _times_table(slopes, by_border) - _times_table(own, stage.across)
            by_border = np.concatenate([first, by_border])
        return by_z, by_border

    def row_covariance(self) -> Array:
        """The entries of H⁻¹ for each row's own u: (terms, channels, terms, channels, rows)."""
        layout = self.layout
        by_z, by_border = self.fronts()
        front = product(by_z, by_z.swapaxes(0, 1))
        if not len(self._border):
            return self.by_row(front)
        corner = linalg.cho_solve((self._border, True), np.eye(len(self._border)))
        across = by_border @ self._scaled(self.root, corner).T
        front += np.einsum("inb,jnb->ijn", self._scaled(self.root, across), by_border)
        if not layout.crossed:
            return self.by_row(front)
        # Each row's places in the border, (width, rows).
        places, end = [], 0
        for f in layout.crossed:
            count, width = layout.levels[f].count, layout.widths[f]
            places.append(end + count * np.arange(width)[:, None] + layout.levels[f].codes)
            end += count * width
        own, size = joined(places, axis=0), len(corner)
        mixed = across.reshape(len(across), -1).take(layout.innermost.codes * size + own, axis=1)
        first = np.concatenate([layout.innermost.spread(front), mixed], axis=1)
        second = np.concatenate([mixed.swapaxes(0, 1), corner.take(own[:, None] * size + own)], 1)
        return self._in_stack_order(np.concatenate([first, second]))

    def by_row(self, front: Array) -> Array:
        """A matrix on each front, as `row_covariance` gives one. No factor may be crossed."""
        return self._in_stack_order(self.layout.innermost.spread(front))

    def _in_stack_order(self, matrices: Array) -> Array:
        layout = self.layout
        shape = len(self.root), layout.channels
        matrices, factors = matrices.reshape(*shape, *shape, -1), layout.chain + layout.crossed
        if list(factors) == sorted(factors):
            return matrices
        order = np.argsort(np.r_[tuple(layout.terms[f] for f in factors)])
        return matrices[order][:, :, order]

    def _root_of(self, terms: Array | slice) -> Array:
        root, channels = self.root[terms][:, terms], self.layout.channels
        return root if channels == 1 else np.kron(root, np.eye(channels))

    def _scaled(self, root: Array, border: Array) -> Array:
        return self.layout.scaled(root, border, self.layout.crossed)

    def _border_places(self, vector: Array) -> Array:
        spans = [self.layout.spans[f] for f in self.layout.crossed]
        spans.append(slice(self.layout.size, vector.shape[-1]))
        return np.concatenate([np.arange(span.start, span.stop) for span in spans])

    def _solve_border(self, vector: Array, transposed: bool) -> Array:
        columns = vector.reshape(-1, vector.shape[-1]).T
        solved = linalg.lapack.dtrtrs(self._border, columns, lower=True, trans=transposed)[0]
        return solved.T.reshape(vector.shape)


def product(left: Array, right: Array) -> Array:
    """The matrix product at each level."""
    return np.einsum("ijn,jkn->ikn", left, right)


def _times_table(blocks: Array, table: Array) -> Array:
    """The same, for a table that is (width, levels, border)."""
    if len(table) == 1:
        return blocks[:, 0, :, None] * table
    return np.einsum("ijn,jnb->inb", blocks, table)


def inverse_cholesky(blocks: Array) -> Array:
    """L⁻¹ at each level, by Gaussian elimination. It overwrites `blocks`."""
    if len(blocks) == 1:
        return 1 / np.sqrt(blocks)
    inverse = np.eye(len(blocks))[..., None].repeat(blocks.shape[-1], axis=-1)
    for j in range(len(blocks)):
        pivot = np.sqrt(blocks[j, j])
        column = blocks[j + 1 :, j] / pivot
        inverse[j] /= pivot
        inverse[j + 1 :] -= column[:, None] * inverse[j]
        blocks[j + 1 :, j + 1 :] -= column[:, None] * column
    return inverse

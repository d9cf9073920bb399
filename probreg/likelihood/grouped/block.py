"""Rows with group-level effects: logits = fixed part + Z b, where b = root @ u and u ~ N(0, I).

Each term has an independent effect in each *channel*, and `loading` (logits, channels) carries
the channels to the logits. Two classes have one channel. An ordinal outcome has one, shared by
its logits. Softmax has one for each logit, tied so that their covariance is (I + 11')/2.

A Gaussian for u and theta together, from a curvature for each row, takes four steps:

    block = GroupedBlock.of(parameters, observations, groups, scales)
    products = block.products(curvature, with_coefficients=True)    # one pass over the rows
    cholesky = Cholesky(block.layout, products, root, precision)    # no pass; for each root
    u_and_theta = mean + cholesky.unwhiten(z)

The logits are `block.fixed.logits(theta) + block.times(block.layout.scaled(root, u))`, and the
derivative by u is `block.layout.scaled(root.T, block.transpose_times(weighted score))`.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from probreg.array_types import Array, Matrix
from probreg.data.groups import GroupRows
from probreg.data.schema import Observations
from probreg.families.cumulative import Cumulative
from probreg.families.family import Curvature
from probreg.likelihood.block import Block
from probreg.likelihood.grouped.cholesky import Products
from probreg.likelihood.grouped.layout import Layout, Levels, joined, nested_chain
from probreg.predictors.group_scales import GroupScales
from probreg.predictors.parameters import Parameters


def loading(parameters: Parameters) -> Array:
    """(logits, channels): how a group's effects move its rows' logits."""
    logits = parameters.predictor.shape[0]
    if parameters.family is Cumulative:
        return np.ones((logits, 1))
    return np.linalg.cholesky((np.eye(logits) + 1) / 2)


def chain_of(groups: Sequence[GroupRows], scales: GroupScales) -> tuple[int, ...]:
    """The nested factors, found from the data."""
    if len(groups) == 1:
        return (0,)
    levels = [Levels(g.codes, f.n_levels) for g, f in zip(groups, scales.factors, strict=True)]
    return nested_chain(levels, [len(factor.terms) for factor in scales.factors])


@dataclass(frozen=True, eq=False)
class GroupedBlock:
    """Rows sorted by the nested factors: row i here is row `order[i]` of those given.

    `x` has the stacked terms' working values, (terms, rows), or (terms, 1) if all are intercepts.
    `level_ids` has, for each factor, the code that each level here was given.
    """

    fixed: Block
    layout: Layout
    x: Array
    loading: Array
    order: Array
    level_ids: tuple[Array, ...]

    @classmethod
    def of(
        cls,
        parameters: Parameters,
        rows: Observations,
        groups: Sequence[GroupRows],
        scales: GroupScales,
        chain: tuple[int, ...] | None = None,
    ) -> "GroupedBlock":
        """Levels with no rows are left out."""
        chain = chain or chain_of(groups, scales)
        # NumPy sorts short integers by radix.
        keys = (groups[f].codes - groups[f].codes.min() for f in chain)
        order = np.lexsort([each.astype(np.min_scalar_type(each.max())) for each in keys])
        groups, levels, level_ids = [each.take(order) for each in groups], [], []
        for f, each in enumerate(groups):
            if f in chain:
                is_first = np.append(True, each.codes[1:] != each.codes[:-1])
                ids, codes = each.codes[is_first].astype(np.intp), is_first.cumsum() - 1
            else:
                is_present = np.bincount(each.codes) > 0
                ids, codes = np.flatnonzero(is_present), (is_present.cumsum() - 1)[each.codes]
            level_ids.append(ids)
            levels.append(Levels(codes, len(ids)))
        to_logits = loading(parameters)
        layout = Layout(tuple(levels), scales.terms, to_logits.shape[1], chain)
        fixed, x = Block.of(parameters, rows.take(order)), scales.working_columns(groups)
        return cls(fixed, layout, x, to_logits, order, tuple(level_ids))

    @functools.cached_property
    def _is_plain(self) -> bool:
        """Whether each factor has only an intercept. A single row's slopes have that shape too."""
        return self.x.shape == (len(self.layout.levels), 1) and bool((self.x == 1).all())

    def to_logits(self, by_channel: Array) -> Array:
        """From (..., channels, rows) to (..., logits, rows), or to what broadcasts as that."""
        return by_channel if self.layout.channels == 1 else self.loading @ by_channel

    def to_channels(self, by_logit: Array) -> Array:
        """The transpose of `to_logits`."""
        return by_logit if len(self.loading) == 1 else self.loading.T @ by_logit

    def by_channel(self, effects: Array) -> Array:
        """Z b, as (..., channels, rows). b is a vector of effects, with any batch in front."""
        layout = self.layout
        if not self._is_plain:
            return np.einsum("tn,...tcn->...cn", self.x, layout.by_row(effects))
        parts = (each.spread(layout.part(effects, f)) for f, each in enumerate(layout.levels))
        return functools.reduce(np.add, parts)

    def times(self, effects: Array) -> Array:
        """Z b, to add to the logits."""
        return self.to_logits(self.by_channel(effects))

    def transpose_times(self, by_logit: Array) -> Array:
        """Z' v, for v as (..., logits, rows). It applies no weights."""
        by_channel, sums = self.to_channels(by_logit)[..., None, :, :], []
        for levels, terms in zip(self.layout.levels, self.layout.terms, strict=True):
            own = by_channel if self._is_plain else self.x[terms, None] * by_channel
            sums.append(levels.sum(own).reshape(*by_logit.shape[:-2], -1))
        return joined(sums, axis=-1)

    def loaded(self, curvature: Curvature) -> Array:
        """Each row's curvature @ loading, as (..., channels, logits, rows)."""
        j, k, values = curvature
        if len(self.loading) == 1:
            return values[..., None, :, :]
        mix, each = np.zeros((*self.loading.T.shape, len(j))), np.arange(len(j))
        mix[:, j, each], mix[:, k, each] = self.loading[k].T, self.loading[j].T
        return mix @ values[..., None, :, :]

    def products(self, curvature: Curvature, with_coefficients: bool = False) -> Products:
        """Z' W Z, or the same for [Z, X]. The curvature must include the rows' weights."""
        layout, loaded = self.layout, self.loaded(curvature)
        by_channel, chain = self.to_channels(loaded), layout.chain_terms

        def table(f: int, terms: Array | slice) -> Array:
            """These terms at each level of f, by the crossed effects: (width, levels, effects)."""
            count, parts = layout.levels[f].count, []
            for g in layout.crossed:
                sums = layout.tables[f, g].sum(self._outer(by_channel, terms, layout.terms[g]))
                sums = sums.reshape(len(sums), layout.widths[g], count, -1).swapaxes(1, 2)
                parts.append(sums.reshape(len(sums), count, -1))
            if with_coefficients:
                parts.append(self.with_coefficients(loaded, f, terms))
            return joined(parts, axis=-1)

        front = layout.innermost.sum(self._outer(by_channel, chain, chain))
        if not layout.crossed and not with_coefficients:
            return Products(front, np.zeros((*front.shape[1:], 0)), np.zeros((0, 0)))
        across = table(layout.chain[0], chain)
        rows = [table(f, layout.terms[f]).reshape(-1, across.shape[-1]) for f in layout.crossed]
        corner = np.vstack([np.zeros((0, across.shape[-1])), *rows])
        if with_coefficients:
            information = self.fixed.predictor.information(self.fixed.z, curvature)
            corner = np.block([[corner], [corner[:, len(corner) :].T, information]])
        return Products(front, across, corner)

    def with_coefficients(self, loaded: Array, factor: int, terms: Array | slice) -> Array:
        """Z' W X for these terms, summed in this factor's levels: (width, levels, coefficients)."""
        z, levels = self.fixed.z.dense(), self.layout.levels[factor]
        weights = (self.x[terms, None, None] * loaded).reshape(-1, *loaded.shape[1:])
        sums = np.array([[levels.sum(z * each) for each in by_logit] for by_logit in weights])
        return self.fixed.predictor.gradient(sums.transpose(0, 3, 1, 2))

    def by_innermost(self) -> Matrix:
        """(columns × levels, rows): sums each fixed column and then each term, in each level."""
        z, edges = self.fixed.z.dense(), self.layout.innermost.edges
        values = np.concatenate([z, np.broadcast_to(self.x, (len(self.x), z.shape[1]))])
        rows = np.arange(z.shape[1], dtype=np.int32)[None].repeat(len(values), axis=0)
        starts = edges[:-1] + z.shape[1] * np.arange(len(values))[:, None]
        layout = rows.ravel(), np.append(starts, values.size).astype(np.int32)
        return sparse.csr_array((values.ravel(), *layout), (starts.size, z.shape[1]))

    def _outer(self, by_channel: Array, first: Array | slice, second: Array | slice) -> Array:
        """x x' ⊗ W for each row, as (width, width, rows)."""
        if self._is_plain and len(self.x) == 1:
            return by_channel
        products = self.x[first, None, None, None] * self.x[second, None] * by_channel[:, None]
        return products.reshape(len(products) * len(by_channel), -1, by_channel.shape[-1])

"""A grouped fit in the form that predictions and effects take.

Factors whose groups are not known are averaged over. The others add each row's own effects.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from probreg.array_types import Array
from probreg.data.formula.encoder import FormulaEncoder, Product
from probreg.data.input_rows import InputRows
from probreg.data.schema import Observations
from probreg.families.averaged import averaged
from probreg.likelihood.block import Block
from probreg.likelihood.grouped.block import loading
from probreg.predictors.basis import Basis
from probreg.predictors.group_scales import GroupScales
from probreg.predictors.parameters import Parameters
from probreg.predictors.with_groups import WithEffects, WithVariance
from probreg.results.estimates import Estimates
from probreg.results.uncertainty import Linearised

# Nodes for a softmax of four classes or more: for one vector, and for each of many draws.
_POINTS, _POINTS_FOR_A_DRAW = 4096, 64


def population(estimates: Estimates) -> Estimates:
    """With every factor averaged over. A fit with no groups is as it was."""
    if estimates.groups is None:
        return estimates
    return _averaged_over(estimates, range(len(estimates.schema.groups)), 1.0)


def by_known_groups(
    estimates: Estimates, rows: InputRows, temperature: float
) -> Iterator[tuple[Estimates, Array]]:
    """The rows, by which of their groups are known, each with the estimates that serve them."""
    groups, schema = estimates.groups, estimates.schema
    if groups is None:
        yield estimates, np.ones(len(rows), dtype=bool)
        return
    unknown = np.array([each.codes(rows.predictors, len(rows)) < 0 for each in schema.groups])
    patterns = (1 << np.arange(len(unknown))) @ unknown
    for pattern in np.unique(patterns[rows.complete]):
        chosen = patterns == pattern
        factors = np.flatnonzero(unknown[:, chosen.argmax()]).tolist()
        own = _averaged_over(estimates, factors, temperature)
        if len(factors) < len(unknown):
            own = _WithOwnEffects(
                **vars(own), of_groups=groups.effects, size=estimates.parameters.size
            )
        yield own, chosen


@dataclass(frozen=True, eq=False, kw_only=True)
class _WithOwnEffects(Estimates):
    """`size` is that of theta, with which each vector starts."""

    of_groups: Any
    size: int

    def for_rows(self, rows: Observations, copy: bool) -> tuple[Estimates, Block]:
        _, block = super().for_rows(rows, copy)
        uncertainty, effects = self.of_groups.added_to(self.uncertainty, self.size, rows.groups)
        count = self.schema.shape[0]
        predictor = WithEffects(block.predictor.shape, block.predictor, count, effects)
        return replace(self, uncertainty=uncertainty), block._replace(predictor=predictor)


@dataclass(frozen=True)
class _Extended:
    """The vector as theta, some entries of the groups' covariance, and the scales' entries."""

    scales: GroupScales
    cells: Array
    factor: float

    def values(self, vectors: Array) -> Array:
        theta, entries = np.split(vectors, [-self.scales.size], axis=1)
        roots = self.scales.transform @ self.scales.root(entries)
        covariance = (roots @ roots.mT)[:, self.cells[0], self.cells[1]]
        return np.hstack([theta, self.factor * covariance, entries]).T

    def linearised(self, vector: Array) -> Linearised:
        def along(directions: Array) -> Array:
            """A central difference is exact for a quadratic."""
            return (self.values(vector + directions) - self.values(vector - directions)).T / 2

        return Linearised(self.values(vector[None])[:, 0], along)


def _averaged_over(estimates: Estimates, factors: Sequence[int], temperature: float) -> Estimates:
    """A temperature divides the whole vector, and the variance must be divided by its square."""
    groups, fixed, schema = estimates.groups, estimates.parameters, estimates.schema
    assert groups is not None and isinstance(schema.encoder, FormulaEncoder)
    products, cells = _products_of_terms(estimates, factors)
    extended = _Extended(
        groups.scales, np.array(cells, dtype=int).reshape(-1, 2).T, 1 / temperature
    )
    uncertainty = groups.uncertainty.of(extended)
    (logits, width), size = fixed.predictor.shape, len(uncertainty.theta)
    points = _POINTS if len(uncertainty.vectors) == 1 else _POINTS_FOR_A_DRAW
    encoder = replace(schema.encoder, products=(*schema.encoder.products, *products))
    parameters = Parameters(
        replace(schema, encoder=encoder),
        averaged(fixed.family, loading(fixed) if factors else np.zeros((logits, 0)), points),
        WithVariance((logits + 2, width + len(cells)), fixed.predictor, size),
        _widened(fixed.basis, len(cells)),
    )
    separation = estimates.separation and replace(
        estimates.separation,
        directions=np.pad(estimates.separation.directions, ((0, 0), (0, size - fixed.size))),
    )
    return Estimates(parameters, uncertainty, separation, pooling=estimates.pooling)


def _products_of_terms(
    estimates: Estimates, factors: Sequence[int]
) -> tuple[list[Product], list[tuple[int, int]]]:
    """The product of each two terms of a factor, and its columns' cells in their covariance."""
    encoder: Any = estimates.schema.encoder
    products: list[Product] = []
    cells: list[tuple[int, int]] = []
    assert estimates.groups is not None
    for factor in factors:
        own, first = (
            estimates.schema.groups[factor].products,
            estimates.groups.scales.terms[factor].start,
        )
        edges = itertools.accumulate(map(encoder.width, own), initial=first)
        spans = itertools.starmap(range, itertools.pairwise(edges))
        for (a, of_a), (b, of_b) in itertools.product(zip(own, spans, strict=True), repeat=2):
            products.append(Product("", a.factors + b.factors, a.scale * b.scale))
            cells += itertools.product(of_b, of_a)
    return products, cells


def _widened(basis: Basis, count: int) -> Basis:
    """With further columns, which are used as they are."""
    rotation, null = basis.rotation, basis.null
    return replace(
        basis,
        centre=np.pad(basis.centre, (0, count)),
        scale=np.pad(basis.scale, (0, count), constant_values=1),
        rotation=None if rotation is None else linalg.block_diag(rotation, np.eye(count)),
        null=None if null is None else np.pad(null, ((0, 0), (0, count))),
    )

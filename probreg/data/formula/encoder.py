"""Encoders turn predictors into the design matrix, the same way in training and afterwards.

The matrix never holds the intercept's column, so that a user's array can serve as it is.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.array_types import Array, Matrix
from probreg.data.formula.factor import Factor
from probreg.data.frames.column import Column
from probreg.limits import check_memory
from probreg.threads import spans, thread_map

INTERCEPT = "Intercept"
_BLOCK_ROWS = 32_768
# Factors that take one value in every row, whatever their variables: (source, value) pairs.
Fixed = tuple[tuple[str, float], ...]


class Term(NamedTuple):
    """A formula term: its positions among the coefficient names, and what it is made of."""

    name: str
    columns: tuple[int, ...]
    factors: frozenset[str]
    variables: frozenset[str]


class Product(NamedTuple):
    """Adjacent columns of one term: a product of (factor's source, reduced) pairs."""

    term: str
    factors: tuple[tuple[str, bool], ...]
    scale: float = 1.0


@dataclass(frozen=True)
class FormulaEncoder:
    """Predictors are a mapping from names to columns."""

    intercept: bool
    factors: dict[str, Factor]
    products: tuple[Product, ...]

    @cached_property
    def variables(self) -> tuple[str, ...]:
        used = (name for factor in self.factors.values() for name in factor.expression.variables)
        return tuple(dict.fromkeys(used))

    def width(self, product: Product) -> int:
        return math.prod(len(self.factors[f].codings[r].names) for f, r in product.factors)

    @cached_property
    def spans(self) -> list[range]:
        """Each product's positions among the coefficient names."""
        edges = itertools.accumulate(map(self.width, self.products), initial=int(self.intercept))
        return list(itertools.starmap(range, itertools.pairwise(edges)))

    @cached_property
    def names(self) -> tuple[str, ...]:
        names = [INTERCEPT] * self.intercept
        for product in self.products:
            # The first factor varies fastest, as in R.
            parts = [self.factors[f].codings[r].names for f, r in reversed(product.factors)]
            names += [":".join(reversed(each)) for each in itertools.product(*parts)]
        return tuple(names)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        terms: dict[str, Term] = {}
        for product, span in zip(self.products, self.spans, strict=True):
            earlier = terms.get(product.term, Term(product.term, (), frozenset(), frozenset()))
            factors = earlier.factors | {source for source, _ in product.factors}
            variables = frozenset(v for f in factors for v in self.factors[f].expression.variables)
            terms[product.term] = Term(product.term, (*earlier.columns, *span), factors, variables)
        return tuple(terms.values())

    @cached_property
    def _entries_per_row(self) -> float:
        def filled(source: str, reduced: bool) -> float:
            names, matrix = self.factors[source].codings[reduced]
            return len(names) if matrix is None else matrix.nnz / matrix.shape[0]

        return sum(math.prod(itertools.starmap(filled, each.factors)) for each in self.products)

    @property
    def is_sparse(self) -> bool:
        return len(self.names) > 64 and self._entries_per_row < 0.15 * len(self.names)

    def matrix(self, columns: Mapping[str, Column], index: pd.Index) -> Matrix:
        check_memory(
            len(index) * (2 * self._entries_per_row if self.is_sparse else len(self.names)),
            f"The design matrix of {len(index):,} rows by {len(self.names):,} columns",
            "Use fewer terms, or pass a Dask frame.",
        )
        return self.build(self.products, columns, index, self.is_sparse, extend=False)

    def columns_of(
        self, variable: str, columns: Mapping[str, Column], index: pd.Index, fixed: Fixed = ()
    ) -> tuple[Array, Matrix]:
        """The positions and values of the columns that depend on one variable."""
        chosen = [
            (product, span)
            for product, span in zip(self.products, self.spans, strict=True)
            if any(variable in self.factors[f].expression.variables for f, _ in product.factors)
        ]
        positions = np.fromiter(itertools.chain(*(span for _, span in chosen)), int)
        products = [product for product, _ in chosen]
        as_sparse = self.is_sparse and len(positions) > 64
        return positions, self.build(products, columns, index, as_sparse, True, fixed)

    def has_trained_levels(self, columns: Mapping[str, Column], size: int) -> Array:
        """Which rows hold only levels that the model has seen."""
        known = np.ones(size, dtype=bool)
        for factor in self.factors.values():
            if size:
                known &= factor.knows(columns)
        return known

    def build(
        self,
        products: Sequence[Product],
        columns: Mapping[str, Column],
        index: pd.Index,
        as_sparse: bool,
        extend: bool,
        fixed: Fixed = (),
    ) -> Matrix:
        edges = list(itertools.accumulate(map(self.width, products), initial=0))
        shape = (len(index), edges[-1])
        if not len(index):
            # With no rows a column's type is unknown, and its expression may not run.
            return sparse.csr_array(shape) if as_sparse else np.empty(shape)
        sources = dict.fromkeys(source for product in products for source, _ in product.factors)
        values = {source: self.factors[source].values(columns, index, extend) for source in sources}
        values |= {source: np.full_like(values[source], value) for source, value in fixed}

        def block(product: Product, rows: slice = slice(None)) -> Matrix:
            parts = (
                self.factors[f].encode(values[f][..., rows], r, as_sparse)
                for f, r in product.factors
            )
            if not product.factors:
                return np.ones((len(range(len(index))[rows]), 1))
            result = functools.reduce(_row_products, parts)
            return result if product.scale == 1 else result * product.scale

        if as_sparse:
            return sparse.hstack([sparse.csr_array(block(p)) for p in products], format="csr")
        matrix = np.empty(shape, order="F")

        def fill(rows: slice) -> None:
            for product, start, stop in zip(products, edges, edges[1:], strict=False):
                matrix[rows, start:stop] = block(product, rows)

        thread_map(fill, spans(len(index), _BLOCK_ROWS))
        return matrix


def _row_products(fast: Matrix, slow: Matrix) -> Matrix:
    """The Kronecker product of each pair of rows."""
    a, b = fast.shape[1], slow.shape[1]
    if not sparse.issparse(fast):
        return fast[:, np.tile(np.arange(a), b)] * slow[:, np.repeat(np.arange(b), a)]
    # Each stored value of `slow` multiplies a copy of its row of `fast`.
    copies = fast[np.repeat(np.arange(slow.shape[0]), np.diff(slow.indptr))]
    counts = np.diff(copies.indptr)
    values = copies.data * slow.data.repeat(counts)
    columns = copies.indices + a * slow.indices.repeat(counts)
    return sparse.csr_array((values, columns, copies.indptr[slow.indptr]), (slow.shape[0], a * b))


@dataclass(frozen=True)
class ArrayEncoder:
    """Predictors are the matrix itself. `named`: it came as a frame, with these names."""

    intercept: bool
    variables: tuple[str, ...]
    named: bool

    @cached_property
    def names(self) -> tuple[str, ...]:
        return (INTERCEPT,) * self.intercept + self.variables

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return tuple(
            Term(name, (position,), frozenset([name]), frozenset([name]))
            for position, name in enumerate(self.variables, start=self.intercept)
        )

    def matrix(self, predictors: Matrix, index: pd.Index) -> Matrix:
        return predictors

    def columns_of(
        self, variable: str, columns: Mapping[str, Column], index: pd.Index, fixed: Fixed = ()
    ) -> tuple[Array, Matrix]:
        position = self.variables.index(variable) + self.intercept
        return np.array([position]), columns[variable].values[:, None]

    def has_trained_levels(self, predictors: Matrix, size: int) -> Array:
        return np.ones(size, dtype=bool)


Encoder = FormulaEncoder | ArrayEncoder

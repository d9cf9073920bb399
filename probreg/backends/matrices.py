"""A block of the working matrix Z, stored three ways. Kernels reach Z only through these.

Coefficients are (..., L, terms) and their products with Z are (..., L, rows): logits first, so
that a sum over them adds whole contiguous rows.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from probreg.array_types import Array, Matrix, Tensor, dense
from probreg.threads import spans

_FEWEST_GRAMS_SHARING_PRODUCTS = 10
_NUMBERS_IN_THE_CACHE = 70_000
_PAIRS_AT_A_TIME = 2_000_000
# With this share of its entries stored, a sparse block's Gram matrices are quicker dense.
_SHARE_WORTH_FILLING = 0.2


@functools.lru_cache(maxsize=16)
def _pair_positions(size: int) -> Array:
    """For each entry of a symmetric matrix, its position in the upper triangle, row by row."""
    positions, (j, k) = np.empty((size, size), dtype=np.intp), np.triu_indices(size)
    positions[j, k] = positions[k, j] = np.arange(len(j))
    return positions


def _over_rows(left: Tensor, right: Tensor) -> Tensor:
    """left @ right, for a long inner axis, in a way that lets other threads run.

    NumPy's @ keeps the interpreter's lock if the result has 500 entries or fewer. np.dot frees
    it, but copies a strided operand, so for one of those the result is made in pieces.
    """
    entries, rows = left.shape[0] * right.shape[1], len(right)
    in_numpy = isinstance(left, np.ndarray) and isinstance(right, np.ndarray)
    if not in_numpy or not 0 < entries <= 500 or rows < 1_000:
        return left @ right
    if right.flags.forc:
        return np.dot(left, right)
    pieces = 500 // entries + 1
    even = rows - rows % pieces
    stacked = left[:, :even].reshape(len(left), pieces, -1).swapaxes(0, 1)
    parts = stacked @ right[:even].reshape(pieces, -1, right.shape[1])
    return parts.sum(axis=0) + left[:, even:] @ right[even:]


def _column_products(zt: Array) -> Array:
    """The product of each pair of columns, in the order of `_pair_positions`."""
    terms, end = len(zt), 0
    products = np.empty((terms * (terms + 1) // 2, zt.shape[1]))
    for j in range(terms):
        np.multiply(zt[j], zt[j:], out=products[end : (end := end + terms - j)])
    return products


def _entry_products(z: Matrix) -> Matrix:
    """(terms², rows): for each row a matrix that, with its transpose, adds up to z z'."""
    entries = np.arange(z.nnz)
    partners = np.repeat(z.indptr[1:], np.diff(z.indptr)) - entries
    edges = np.append(0, partners.cumsum())
    second = np.arange(edges[-1]) - np.repeat(edges[:-1] - entries, partners)
    products = np.repeat(z.data, partners) * z.data[second]
    products[edges[:-1]] /= 2
    cells = np.repeat(z.indices.astype(int) * z.shape[1], partners) + z.indices[second]
    return sparse.csc_array((products, cells, edges[z.indptr]), (z.shape[1] ** 2, z.shape[0]))


def _flat(values: Tensor) -> Tensor:
    if values.ndim == 2:
        return values
    return values.reshape(math.prod(values.shape[:-1]), values.shape[-1])


class Dense(NamedTuple):
    """Z transposed, (terms, rows), as a NumPy or JAX array."""

    zt: Tensor

    @property
    def width(self) -> int:
        return self.zt.shape[0]

    @property
    def size(self) -> int:
        return self.zt.shape[1]

    def times(self, theta: Tensor) -> Tensor:
        if theta.ndim <= 2:
            return theta @ self.zt
        return (_flat(theta) @ self.zt).reshape(*theta.shape[:-1], self.zt.shape[1])

    def transpose_times(self, by_row: Tensor) -> Tensor:
        """The transpose of `times`: from values for each row, dense or sparse, to the terms'."""
        return _over_rows(_flat(by_row), self.zt.T).reshape(*by_row.shape[:-1], self.width)

    def gram(self, weights: Tensor | None) -> Tensor:
        """Z' diag(w) Z. No weight may be negative."""
        rooted = self.zt if weights is None else self.zt * weights**0.5
        return _over_rows(rooted, rooted.T)

    def grams(self, weights: Tensor) -> Tensor:
        """A Gram matrix for each row of `weights`, of any signs: (count, terms, terms)."""
        zt, xp = self.zt, self.zt.__array_namespace__()
        if xp is not np:
            return xp.einsum("wn,sn,tn->wst", weights, zt, zt)
        if len(weights) < max(_FEWEST_GRAMS_SHARING_PRODUCTS, self.width / 3):
            return np.array([self._signed_gram(each) for each in weights])
        # Each product of two columns is formed once, and serves all the weights.
        upper: Any = sum(
            _over_rows(_column_products(zt[:, span]), weights[:, span].T)
            for span in spans(zt.shape[1], max(200, 7 * _NUMBERS_IN_THE_CACHE // self.width**2))
        )
        return upper.T[:, _pair_positions(self.width)]

    def _signed_gram(self, weights: Array) -> Array:
        """With weights of one sign, the product is symmetric, which halves the work."""
        if weights.min() >= 0:
            return self.gram(weights)
        return -self.gram(-weights) if weights.max() <= 0 else self.zt * weights @ self.zt.T

    def dense(self) -> Tensor:
        return self.zt

    def squared(self) -> "Dense":
        return Dense(self.zt**2)

    def take(self, rows: Any) -> "Dense":
        return Dense(self.zt[:, rows])

    def astype(self, dtype: Any) -> "Dense":
        return Dense(np.ascontiguousarray(self.zt, dtype=dtype))


class Sparse(NamedTuple):
    """Z as a CSR array, (rows, terms)."""

    z: Matrix

    @property
    def width(self) -> int:
        return self.z.shape[1]

    @property
    def size(self) -> int:
        return self.z.shape[0]

    def times(self, theta: Array) -> Array:
        logits = np.ascontiguousarray((self.z @ _flat(theta).T).T)
        return logits.reshape(*theta.shape[:-1], self.z.shape[0])

    def transpose_times(self, by_row: Array) -> Array:
        return dense(_flat(by_row) @ self.z).reshape(*by_row.shape[:-1], self.width)

    def gram(self, weights: Array | None) -> Array:
        return (self.z.T @ (self.z if weights is None else self._scaled(weights))).toarray()

    def grams(self, weights: Array) -> Array:
        if self.z.nnz > _SHARE_WORTH_FILLING * self.size * self.width:
            return Dense(self.dense()).grams(weights)
        if len(weights) < _FEWEST_GRAMS_SHARING_PRODUCTS:
            return np.stack([self.gram(each) for each in weights])
        most = (
            _PAIRS_AT_A_TIME * self.size // (np.square(np.diff(self.z.indptr), dtype=int).sum() + 1)
        )
        half: Any = sum(
            _entry_products(self.z[span]) @ weights[:, span].T for span in spans(self.size, most)
        )
        half = half.T.reshape(len(weights), self.width, self.width)
        return half + half.mT

    def _scaled(self, by_row: Array) -> Matrix:
        return self._holding(self.z.data * np.repeat(by_row, np.diff(self.z.indptr)))

    def _holding(self, values: Array) -> Matrix:
        return sparse.csr_array((values, self.z.indices, self.z.indptr), shape=self.z.shape)

    def dense(self) -> Array:
        return self.z.T.toarray()

    def squared(self) -> "Sparse":
        return Sparse(self._holding(self.z.data**2))

    def take(self, rows: Any) -> "Sparse":
        return Sparse(self.z[rows])

    def astype(self, dtype: Any) -> "Sparse":
        return Sparse(self._holding(self.z.data.astype(dtype)))


class Uncopied(NamedTuple):
    """Z = [1, (X - centre) / scale], computed from the rows of X where they lie."""

    x: Array
    intercept: bool
    centre: Array
    scale: Array

    @property
    def width(self) -> int:
        return self.intercept + len(self.scale)

    @property
    def size(self) -> int:
        return len(self.x)

    def times(self, theta: Array) -> Array:
        flat = _flat(theta)
        slopes = flat[:, self.intercept :] / self.scale
        logits = slopes @ self.x.T
        if self.intercept:
            logits += (flat[:, 0] - slopes @ self.centre)[:, None]
        return logits.reshape(*theta.shape[:-1], len(self.x))

    def transpose_times(self, by_row: Array) -> Array:
        flat = _flat(by_row)
        total = flat.sum(axis=1)[:, None]
        slopes = (_over_rows(flat, self.x) - total * self.centre) / self.scale
        product = np.concatenate([total, slopes], axis=1) if self.intercept else slopes
        return product.reshape(*by_row.shape[:-1], self.width)

    def gram(self, weights: Array | None) -> Array:
        roots = np.ones(len(self.x)) if weights is None else np.sqrt(weights)
        gram = np.zeros((len(self.scale) + 1,) * 2)
        for span in spans(len(roots), max(1_000, _NUMBERS_IN_THE_CACHE // self.width)):
            rooted = self.x[span] - self.centre
            rooted *= roots[span, None]
            gram[1:, 1:] += _over_rows(rooted.T, rooted)
            gram[0, 1:] += np.dot(roots[span], rooted)
        gram[1:, 0], gram[0, 0] = gram[0, 1:], roots @ roots
        first = int(not self.intercept)
        return gram[first:, first:] / np.outer(self._scales(), self._scales())

    def grams(self, weights: Array) -> Array:
        return self.astype(float).grams(weights)

    def dense(self) -> Array:
        z = np.empty((self.width, len(self.x)))
        z[: self.intercept] = 1
        for span in spans(len(self.x), max(1_000, 4 * _NUMBERS_IN_THE_CACHE // self.width)):
            slopes, x = z[self.intercept :, span], self.x[span].T
            if x.strides[0] < x.strides[1]:
                # A plain copy transposes more quickly than a subtraction does.
                slopes[:], x = x, slopes
            np.subtract(x, self.centre[:, None], out=slopes)
            slopes *= 1 / self.scale[:, None]
        return z

    def squared(self) -> Dense:
        return Dense(self.dense()).squared()

    def take(self, rows: Any) -> "Uncopied":
        return self._replace(x=self.x[rows])

    def astype(self, dtype: Any) -> Dense:
        return Dense(self.dense()).astype(dtype)

    def _scales(self) -> Array:
        return np.concatenate([np.ones(int(self.intercept)), self.scale])


Columns = Dense | Sparse | Uncopied

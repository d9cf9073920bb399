"""A block of the working matrix Z, stored three ways. Kernels reach Z only through these.

Coefficients are (..., J, terms) and logits (..., J, rows): classes first, so that a sum over
classes adds whole contiguous rows.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from probreg.array_types import Array, Matrix, Tensor


def _flat(values: Tensor) -> Tensor:
    return values.reshape(math.prod(values.shape[:-1]), values.shape[-1])


class Dense(NamedTuple):
    """Z transposed, (terms, rows), as a NumPy or JAX array."""

    zt: Tensor

    @property
    def width(self) -> int:
        return self.zt.shape[0]

    def logits(self, theta: Tensor) -> Tensor:
        return (_flat(theta) @ self.zt).reshape(*theta.shape[:-1], self.zt.shape[1])

    def pull(self, residual: Tensor) -> Tensor:
        """The transpose of `logits`: from a value for each row to one for each term."""
        return (_flat(residual) @ self.zt.T).reshape(*residual.shape[:-1], self.width)

    def gram(self, weights: Tensor | None) -> Tensor:
        """Z' diag(w) Z. No weight may be negative."""
        rooted = self.zt if weights is None else self.zt * weights**0.5
        return rooted @ rooted.T

    def class_grams(self, factors: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of (f ⊗ z)(f ⊗ z)' over rows, and a Gram matrix for each row of `weights`."""
        stacked = _flat(factors[:, None] * self.zt)
        return stacked @ stacked.T, self.pull(weights[:, None] * self.zt)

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

    def logits(self, theta: Array) -> Array:
        logits = np.ascontiguousarray((self.z @ _flat(theta).T).T)
        return logits.reshape(*theta.shape[:-1], self.z.shape[0])

    def pull(self, residual: Array) -> Array:
        return (_flat(residual) @ self.z).reshape(*residual.shape[:-1], self.width)

    def gram(self, weights: Array | None) -> Array:
        return (self.z.T @ (self.z if weights is None else self._scaled(weights))).toarray()

    def class_grams(self, factors: Array, weights: Array) -> tuple[Array, Array]:
        stacked = sparse.hstack([self._scaled(each) for each in factors], format="csr")
        return Sparse(stacked).gram(None), np.stack([self.gram(each) for each in weights])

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


class View(NamedTuple):
    """Z = [1, (X - centre) / scale], computed from the rows of X where they lie."""

    x: Array
    intercept: bool
    centre: Array
    scale: Array

    @property
    def width(self) -> int:
        return self.intercept + len(self.scale)

    def logits(self, theta: Array) -> Array:
        flat = _flat(theta)
        slopes = flat[:, self.intercept :] / self.scale
        logits = slopes @ self.x.T
        if self.intercept:
            logits += (flat[:, 0] - slopes @ self.centre)[:, None]
        return logits.reshape(*theta.shape[:-1], len(self.x))

    def pull(self, residual: Array) -> Array:
        flat = _flat(residual)
        total = flat.sum(axis=1, keepdims=True)
        slopes = (flat @ self.x - total * self.centre) / self.scale
        pulled = np.concatenate([total, slopes], axis=1) if self.intercept else slopes
        return pulled.reshape(*residual.shape[:-1], self.width)

    def gram(self, weights: Array | None) -> Array:
        centred = self._centred()
        if weights is not None:
            centred *= np.sqrt(weights)
        return centred @ centred.T / np.outer(self._scales(), self._scales())

    def class_grams(self, factors: Array, weights: Array) -> tuple[Array, Array]:
        return self.astype(float).class_grams(factors, weights)

    def dense(self) -> Array:
        centred = self._centred()
        centred /= self._scales()[:, None]
        return centred

    def squared(self) -> Dense:
        return Dense(self.dense()).squared()

    def take(self, rows: Any) -> "View":
        return self._replace(x=self.x[rows])

    def astype(self, dtype: Any) -> Dense:
        return Dense(self.dense()).astype(dtype)

    def _scales(self) -> Array:
        return np.concatenate([np.ones(int(self.intercept)), self.scale])

    def _centred(self) -> Array:
        by_row = self.x.strides[0] > self.x.strides[1]
        centred = np.empty((self.width, len(self.x)), order="F" if by_row else "C")
        centred[: self.intercept] = 1
        np.subtract(self.x.T, self.centre[:, None], out=centred[self.intercept :])
        return centred


Columns: TypeAlias = Dense | Sparse | View

"""The linear predictor in which every logit has coefficients of its own."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from probreg.array_types import Array, Matrix, Tensor
from probreg.backends.matrices import Columns
from probreg.families.family import Curvature


@dataclass(frozen=True)
class ByClass:
    """logits = matrix(theta) @ Z'. theta is the (logits, terms) matrix, one row after another.

    theta may have a batch in front, in every method that takes it.
    """

    shape: tuple[int, int]

    @property
    def columns(self) -> Array:
        """For each entry of theta, the column of Z that it multiplies."""
        return np.arange(self.shape[0] * self.shape[1]) % self.shape[1]

    def matrix(self, theta: Tensor) -> Tensor:
        return theta.reshape(theta.shape[:-1] + self.shape)

    def sparse_matrix(self) -> Matrix:
        """`matrix` as a linear map from theta to its cells, one row after another."""
        size = len(self.columns)
        return sparse.eye_array(size, format="csr")[self.matrix(np.arange(size)).ravel()]

    def vector(self, matrix: Tensor) -> Tensor:
        """The inverse of `matrix`."""
        return matrix.reshape(*matrix.shape[:-2], self.shape[0] * self.shape[1])

    def gradient(self, by_entry: Tensor) -> Tensor:
        """The transpose of `matrix`: from derivatives by its entries to those by theta."""
        return self.vector(by_entry)

    def for_each_logit(self, contrasts: Array) -> Array:
        """From contrasts of the terms to independent ones of theta that apply them to all."""
        return np.kron(np.eye(self.shape[0]), contrasts)

    def logits(self, z: Columns, theta: Tensor) -> Tensor:
        return z.times(self.matrix(theta))

    def transpose_times(self, z: Columns, by_logit: Tensor) -> Tensor:
        """The transpose of `logits`: from derivatives by the logits to those by theta."""
        return self.gradient(z.transpose_times(by_logit))

    def slope_curvature(self, curvature: Curvature) -> Tensor:
        """For each row, the curvature along a typical slope, were its column all ones."""
        return curvature.diagonal().mean(axis=0)

    def information(self, z: Columns, curvature: Curvature) -> Tensor:
        """The sum over rows of curvature ⊗ z z'. Every entry of the curvature must be listed."""
        j, k, values = curvature
        count, width = self.shape
        if count == 1:
            return z.gram(values[0])
        position = np.empty((count, count), dtype=np.intp)
        position[j, k] = position[k, j] = np.arange(len(j))
        return z.grams(values)[position].swapaxes(1, 2).reshape(count * width, count * width)

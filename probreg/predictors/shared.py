"""The linear predictor of an ordered outcome, whose logits share their slopes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg.array_types import Array, Tensor
from probreg.backends.matrices import Columns
from probreg.families.family import Curvature
from probreg.predictors.by_class import ByClass


@dataclass(frozen=True)
class Shared(ByClass):
    """theta has the shared slopes, and then for each logit its coefficients of the `own` columns.

    The first own column is the intercept, whose coefficients are minus the cutpoints.
    """

    own: tuple[int, ...] = (0,)

    @cached_property
    def _shared(self) -> Array:
        return np.delete(np.arange(self.shape[1]), self.own)

    @property
    def columns(self) -> Array:
        return np.append(self._shared, np.tile(self.own, self.shape[0]))

    @cached_property
    def _entries(self) -> Array:
        """For each cell of the matrix, its position in theta."""
        entries, count = np.empty(self.shape, dtype=np.intp), len(self._shared)
        entries[:, self._shared] = np.arange(count)
        entries[:, self.own] = np.arange(count, len(self.columns)).reshape(self.shape[0], -1)
        return entries

    def matrix(self, theta: Tensor) -> Tensor:
        return theta[..., self._entries]

    def vector(self, matrix: Tensor) -> Tensor:
        return self._joined(matrix[..., 0, self._shared], matrix)

    def gradient(self, by_entry: Tensor) -> Tensor:
        return self._joined(by_entry[..., self._shared].sum(axis=-2), by_entry)

    def _joined(self, shared: Tensor, matrix: Tensor) -> Tensor:
        own = matrix[..., np.array(self.own)].reshape(
            *matrix.shape[:-2], self.shape[0] * len(self.own)
        )
        return shared.__array_namespace__().concatenate([shared, own], axis=-1)

    def for_each_logit(self, contrasts: Array) -> Array:
        """A contrast of shared slopes alone is the same in every logit, and is given once."""
        each = self.gradient(np.kron(np.eye(self.shape[0]), contrasts).reshape(-1, *self.shape))
        _, lengths, axes = np.linalg.svd(each, full_matrices=False)
        return axes[lengths > 1e-9]

    def logits(self, z: Columns, theta: Tensor) -> Tensor:
        if not self._is_plain(z):
            return super().logits(z, theta)
        matrix = self.matrix(theta)
        return z.times(matrix[..., :1, :]) + (matrix[..., :1] - matrix[..., :1, :1])

    def transpose_times(self, z: Columns, by_logit: Tensor) -> Tensor:
        if not self._is_plain(z):
            return super().transpose_times(z, by_logit)
        slopes = z.transpose_times(by_logit.sum(axis=-2))[..., 1:]
        return slopes.__array_namespace__().concatenate([slopes, by_logit.sum(axis=-1)], axis=-1)

    def _is_plain(self, z: Columns) -> bool:
        """Whether logits differ only by a constant, so that one product with Z serves them all.

        A stand-in for Z, such as its change under a scenario, may have no column of ones.
        """
        return len(self.own) == 1 and isinstance(z, Columns)

    def slope_curvature(self, curvature: Curvature) -> Tensor:
        return (2.0 - (curvature.j == curvature.k)) @ curvature.values

    def information(self, z: Columns, curvature: Curvature) -> Tensor:
        """One Gram matrix for the shared slopes, and thin products for the own columns."""
        j, k, values = curvature
        xp, count, own = values.__array_namespace__(), self.shape[0], np.array(self.own)
        # Which entries of the curvature lie in each of its rows.
        in_row = 1.0 * ((j == np.arange(count)[:, None]) | (k == np.arange(count)[:, None]))
        shared = z.grams(self.slope_curvature(curvature)[None])[0][self._shared][:, self._shared]
        own_columns = z.times(np.eye(self.shape[1])[own])
        products = z.transpose_times(values[:, None] * own_columns)
        across = xp.einsum("lp,pot->lot", in_row, products)[..., self._shared]
        across = across.reshape(count * len(own), len(self._shared))
        position = np.full((count, count), len(j))
        position[j, k] = position[k, j] = np.arange(len(j))
        within = xp.concatenate([products, 0 * products[:1]])[..., own][position]
        within = within.swapaxes(1, 2).reshape(len(across), len(across))
        return xp.vstack([xp.hstack([shared, across.T]), xp.hstack([across, within])])

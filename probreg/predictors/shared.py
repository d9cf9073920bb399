"""The linear predictor of an ordered outcome, whose logits share their slopes."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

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
        return np.array([term for term in range(self.shape[1]) if term not in self.own], int)

    @cached_property
    def columns(self) -> Array:
        return np.concatenate([self._shared, self.own * self.shape[0]])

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
        xp, count = values.__array_namespace__(), self.shape[0]
        shared, own = self._shared, np.array(self.own)
        in_row, position = _pattern(count, j.tobytes(), k.tobytes())
        slopes = z.grams(self.slope_curvature(curvature)[None])[0, shared[:, None], shared]
        own_columns = 1 if self._is_plain(z) else z.times(np.eye(self.shape[1])[own])
        products = z.transpose_times(values[:, None] * own_columns)
        across = (in_row @ products.reshape(len(j), -1)).reshape(-1, self.shape[1])[:, shared]
        within = products[..., own][position] * (position >= 0)[..., None, None]
        within = within.swapaxes(1, 2).reshape(len(across), len(across))
        top, bottom = xp.concat([slopes, across.T], axis=1), xp.concat([across, within], axis=1)
        return xp.concat([top, bottom])


@lru_cache(maxsize=16)
def _pattern(count: int, rows: bytes, columns: bytes) -> tuple[Array, Array]:
    """Which of a curvature's entries lie in each of its rows, and each cell's entry, or -1."""
    j, k = np.frombuffer(rows, np.intp), np.frombuffer(columns, np.intp)
    position, each = np.full((count, count), -1), np.arange(count)[:, None]
    position[j, k] = position[k, j] = np.arange(len(j))
    return 1.0 * ((j == each) | (k == each)), position

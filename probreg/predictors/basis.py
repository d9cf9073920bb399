"""Working coordinates: fits run on well-scaled columns Z = [1, X] T, and report beta = T theta."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from probreg.array_types import Array, Matrix, dense
from probreg.backends.matrices import Columns, Dense, Sparse, Uncopied
from probreg.data.frames.moments import Moments
from probreg.errors import DataError

# A sparse column is scaled by its largest value, unless that is this many times a typical one.
_OUTLYING, _MOST_OUTLYING = 100, 50
_ROWS_FOR_SCALES = 128, 1_000
_ENOUGH_ROWS_OFF_CENTRE = 8
# A view subtracts the centre after multiplying, which loses the digits of this ratio.
_FARTHEST_CENTRE_IN_A_VIEW = 1e4


@dataclass(frozen=True)
class Basis:
    """Z = [1, (X - centre) / scale] @ rotation.

    `rotation` untangles nearly collinear columns and is usually None. `aliased` lists the terms
    that the others determine, and `null` has a direction for each that moves no fitted logit.
    """

    intercept: bool
    centre: Array
    scale: Array
    rotation: Array | None = None
    aliased: tuple[int, ...] = ()
    null: Array | None = None

    @classmethod
    def of(cls, x: Matrix, intercept: bool) -> "Basis":
        """From a sample of rows. Medians keep an outlier from flattening the other values."""
        if sparse.issparse(x):
            moments = Moments.of(x, None)
            # Centring any other column would fill it in.
            full = intercept & ((moments.low > 0) | (moments.high < 0))
            centre = np.where(full, moments.low, 0.0)
            scale = np.maximum(moments.high - centre, centre - moments.low)
            for column in _with_outliers(sparse.csr_array(x), scale):
                values = x[:, [column]].toarray()
                middle, spread, _ = _medians(values, full[column])
                centre[column], scale[column] = middle[0], spread[0]
        else:
            # A few rows will do, unless some column seldom leaves its centre.
            for most in _ROWS_FOR_SCALES:
                centre, scale, off_centre = _medians(x[:: -(-len(x) // most)], intercept)
                if len(x) <= most or off_centre >= _ENOUGH_ROWS_OFF_CENTRE:
                    break
        centre, scale = _rounded(centre, scale)
        return cls(intercept, centre, np.where(scale > 0, scale, np.abs(centre) + (centre == 0)))

    @property
    def width(self) -> int:
        return self.intercept + len(self.scale)

    @cached_property
    def identified(self) -> Array:
        """Which terms are not aliased."""
        return np.bincount(np.array(self.aliased, dtype=int), minlength=self.width) == 0

    @cached_property
    def lacks_relations(self) -> bool:
        """In a saved file, `null` may only mark with NaN the terms that have no estimate."""
        return self.null is not None and bool(np.isnan(self.null).any())

    def require_relations(self) -> None:
        if self.lacks_relations:
            raise DataError(
                "This fit has an aliased term, so its predictions and tests depend on training "
                "values, which a saved fit does not hold. Open it with probreg.load(path, "
                "data=...), or leave that term out of the model."
            )

    def regularised(self) -> "Basis":
        """For a fit whose prior determines the aliased terms too."""
        return replace(self, aliased=(), null=None)

    @cached_property
    def transform(self) -> Matrix:
        """T, (terms, terms): row j gives the j-th coefficient in the data's units from theta."""
        return self._standardise if self.rotation is None else self._standardise @ self.rotation

    @cached_property
    def _standardise(self) -> Matrix:
        inverse = 1 / self.scale
        if not self.intercept:
            return sparse.diags_array(inverse, format="csr")
        positions = np.arange(self.width)
        values = np.concatenate([[1.0], -self.centre * inverse, inverse])
        layout = np.concatenate([positions, positions[1:]]), np.append(0, self.width + positions)
        matrix = sparse.csr_array((values, *layout), shape=(self.width, self.width))
        # A stored zero in the intercept's row would cost a product for every row of sparse data.
        matrix.eliminate_zeros()
        return matrix

    def contrasts(self, terms: Any) -> Array:
        """These rows of T, dense: the weights on theta that give those coefficients."""
        rows = self._small_transform[terms] if self.width <= 200 else self.transform[terms]
        return dense(rows)

    @cached_property
    def _small_transform(self) -> Array:
        return self.to_data_units(np.eye(self.width)).T

    def to_data_units(self, theta: Array) -> Array:
        """beta for theta, along the last axis."""
        beta = theta.copy() if self.rotation is None else theta @ self.rotation.T
        beta[..., self.intercept :] /= self.scale
        if self.intercept:
            beta[..., 0] -= beta[..., 1:] @ self.centre
        return beta

    def gradient_to_working(self, by_beta: Array) -> Array:
        """The transpose of `to_data_units`: from derivatives by beta to those by theta."""
        by_theta = np.array(by_beta, dtype=float)
        if self.intercept:
            by_theta[..., 1:] -= by_theta[..., :1] * self.centre
        by_theta[..., self.intercept :] /= self.scale
        return by_theta if self.rotation is None else by_theta @ self.rotation

    def to_working(self, beta: Array) -> Array:
        """theta for beta, along the last axis."""
        theta = np.array(beta, dtype=float)
        if self.intercept:
            theta[..., 0] += theta[..., 1:] @ self.centre
        theta[..., self.intercept :] *= self.scale
        if self.rotation is None:
            return theta
        return np.linalg.solve(self.rotation, theta.reshape(-1, self.width).T).T.reshape(beta.shape)

    @cached_property
    def allows_view(self) -> bool:
        near = np.abs(self.centre) <= _FARTHEST_CENTRE_IN_A_VIEW * self.scale
        return self.rotation is None and bool(near.all())

    def columns(self, x: Matrix, copy: bool = True) -> Columns:
        """Z for rows of the design matrix. With copy=False it may refer to `x`."""
        if not isinstance(x, np.ndarray):
            ones = np.ones((x.shape[0], int(self.intercept)))
            z = sparse.hstack([sparse.csr_array(ones), x], format="csr") @ self._standardise
            return Sparse(z) if self.rotation is None else Dense((z @ self.rotation).T)
        view = Uncopied(x, self.intercept, self.centre, self.scale)
        if self.rotation is not None:
            return Dense(self.rotation.T @ view.dense())
        return view if self.allows_view and not copy else view.astype(float)

    def unidentified_rows(self, z: Columns) -> Array:
        """Which rows' logits depend on an aliased term."""
        if self.null is None:
            return np.zeros(z.size, dtype=bool)
        self.require_relations()
        # A change counts if it is well above the rounding in its sum.
        change, sizes = np.abs(z.times(self.null)), 1e-7 * np.abs(self.null)
        rows = (change > sizes.sum(axis=1, keepdims=True)).any(axis=0)
        rounding = sizes @ (np.abs(z.take(rows).dense()) + 1)
        rows[rows] = (change[:, rows] > rounding).any(axis=0)
        return rows


def _medians(x: Array, intercept: bool) -> tuple[Array, Array, int]:
    """Each column's centre, its median distance from there, and the fewest rows behind one."""
    count, columns = len(x), np.array(x.T, dtype=float, order="C")
    columns.sort()
    centre = columns[:, count // 2] * intercept
    distances = np.abs(columns - centre[:, None], out=columns)
    distances.sort()
    off_centre = (distances > 0).sum(axis=1)
    medians = distances[np.arange(len(columns)), count - 1 - off_centre // 2]
    return centre, np.maximum(medians, 1e-12 * distances[:, -1]), off_centre.min(initial=count)


def _with_outliers(x: Matrix, reach: Array) -> Array:
    """The columns that reach far beyond the geometric mean of their entries."""
    if not x.nnz or reach.max() < _OUTLYING * np.abs(x.data).min():
        return np.zeros(0, dtype=int)
    logs = np.log(np.where(x.data == 0, 1, np.abs(x.data)))
    sums, counts = (np.bincount(x.indices, each, len(reach)) for each in (logs, None))
    return np.flatnonzero(reach > _OUTLYING * np.exp(sums / np.maximum(counts, 1)))[:_MOST_OUTLYING]


def _rounded(centre: Array, scale: Array) -> tuple[Array, Array]:
    """The scale as a power of two and the centre as a multiple of it, unless the scale is 0.

    Both are saved in files, where a median or a maximum would be some row's own value.
    """
    varies = scale > 0
    unit = np.exp2(np.rint(np.log2(np.where(varies, scale, 1))))
    return np.where(varies, np.rint(centre / unit) * unit, centre), unit * varies

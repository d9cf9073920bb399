"""Unconstrained coordinates for an ordered outcome, whose logits must stay in order.

A free vector may give a cut any gap z to the next. The ordered vector has the gap
scale * log(1 + exp(z / scale)). So z is a log gap where cutpoints nearly touch, and the gap itself
where they are far apart, which keeps a nearly Normal posterior so. With `each_cut`, a gap is that
of the row where it is narrowest.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import spatial, special

from probreg.array_types import Array, Tensor
from probreg.inference.mode import LogPosterior
from probreg.inference.optimise.objective import Penalised
from probreg.inference.optimise.optimiser import Optimum
from probreg.likelihood.block import Block
from probreg.threads import spans

_MOST_NEWTON_STEPS = 30
# The tolerance for the centre, in squared sds. It is loose, since the centre affects only speed.
_CLOSE_ENOUGH = 0.01
_MOST_COLUMNS_FOR_A_HULL, _FEWEST_ROWS_FOR_A_HULL = 4, 50
_GAPS_AT_ONCE = 1_000_000


class Ordering(NamedTuple):
    """The gaps of a vector v, (..., cuts - 1, rows), are (origin + v · slopes) @ rows.

    `origin` is (cuts - 1, own columns), and `rows` is (own columns, rows). Each of `directions`
    widens one gap by 1 at every row, and leaves the others. `xp` may be PyTensor too.
    """

    origin: Tensor
    slopes: Tensor
    rows: Tensor
    directions: Tensor
    scale: Tensor

    @classmethod
    def of(cls, target: LogPosterior, mode: Optimum) -> "Ordering | None":
        """For theta. None if nothing has to be kept in order."""
        parameters = target.likelihood.parameters
        schema, predictor = parameters.schema, parameters.predictor
        if not schema.ordinal or schema.shape[0] == 1:
            return None
        own = list(schema.own_columns)
        rows = _corners(np.hstack(target.likelihood.rows.map(_corners_of_block, own)))
        differences = -np.diff(predictor.matrix(np.eye(parameters.size))[..., own], axis=1)
        intercepts = np.zeros((schema.shape[0] - 1, *schema.shape))
        intercepts[..., 0] = np.linalg.pinv(-np.diff(np.eye(schema.shape[0]), axis=0)).T
        unscaled = cls(
            np.zeros(differences.shape[1:]),
            differences.reshape(parameters.size, -1),
            rows,
            parameters.to_working(predictor.vector(intercepts)),
            None,
        )
        gradients = unscaled.gradients(mode.theta)
        sds = np.sqrt(np.vecdot(gradients @ mode.covariance(), gradients))
        if rows.shape[1] == 1:
            # A gap is about Gamma distributed. Here z is about its cube root, so nearly Normal.
            return unscaled._replace(scale=unscaled.gaps(mode.theta) + sds)
        # The narrowest of several gaps has kinks, which a small scale keeps near the boundary.
        # From a mode on the boundary, the posterior falls away at these rates.
        rates = unscaled.directions @ target.gradient(mode.theta)
        return unscaled._replace(scale=2 / np.hypot(1 / sds, rates))

    def in_frame(self, centre: Array, axes: Array) -> "Ordering":
        """For u, where v = centre + u @ axes."""
        return self._replace(
            origin=self.origin + (centre @ self.slopes).reshape(self.origin.shape),
            slopes=axes @ self.slopes,
            directions=np.linalg.solve(axes.T, self.directions.T).T,
        )

    def _by_row(self, v: Tensor) -> Tensor:
        change = (v @ self.slopes).reshape((*v.shape[:-1], *self.origin.shape))
        return (self.origin + change) @ self.rows

    def gaps(self, v: Tensor) -> Tensor:
        """At the narrowest rows. Many draws go a few at a time."""
        if isinstance(v, np.ndarray) and v.ndim > 1:
            most = _GAPS_AT_ONCE // (len(self.origin) * self.rows.shape[1])
            if len(flat := v.reshape(-1, v.shape[-1])) > max(most, 1):
                parts = [self.gaps(flat[part]) for part in spans(len(flat), most)]
                return np.concatenate(parts).reshape(*v.shape[:-1], -1)
        return self._by_row(v).min(axis=-1)

    def gradients(self, v: Array) -> Array:
        """Of each of one vector's gaps, (cuts - 1, parameters)."""
        narrowest = self.rows.T[self._by_row(v).argmin(axis=-1)]
        return np.vecdot(self.slopes.reshape(-1, *self.origin.shape), narrowest).T

    def ordered(self, free: Tensor, xp: Any = np) -> tuple[Tensor, Tensor]:
        """The ordered vector, and the log of the Jacobian determinant."""
        widening = xp.logaddexp(0, -self.gaps(free) / self.scale)
        return free + (self.scale * widening) @ self.directions, -widening.sum(axis=-1)

    def gradient(self, free: Tensor, by_ordered: Tensor, xp: Any = np) -> Tensor:
        """By the free vector, of a log density and the Jacobian, from that by the ordered one."""
        by_row = self._by_row(free)
        shrinkage = 1 / (1 + xp.exp(by_row.min(axis=-1) / self.scale))
        by_gap = shrinkage * (1 / self.scale - by_ordered @ self.directions.T)
        by_own = by_gap[..., None] * self.rows.T[by_row.argmin(axis=-1)]
        return by_ordered + by_own.reshape(*free.shape[:-1], -1) @ self.slopes.T

    def mode(self, target: LogPosterior, theta: Array) -> tuple[Array, Array]:
        """About the mode in free coordinates, and the information there, by Newton from theta."""
        posterior, free = Penalised(target.likelihood, target.prior), theta

        def log_density(free: Array) -> Array:
            theta, log_jacobian = self.ordered(free)
            return target.value(theta) + log_jacobian

        for _ in range(_MOST_NEWTON_STEPS):
            _, gradient, by_theta = posterior.evaluate(self.ordered(free)[0], information=True)
            shrinkage, of_gaps = special.expit(-self.gaps(free) / self.scale), self.gradients(free)
            jacobian = np.eye(len(free)) - (self.directions.T * shrinkage) @ of_gaps
            # The transform's own curvature, less any part that is not concave.
            narrowing = np.maximum(-self.scale * (self.directions @ gradient), 0)
            curvature = shrinkage * (1 - shrinkage) * (1 + narrowing) / self.scale**2
            information = jacobian.T @ by_theta @ jacobian + (of_gaps.T * curvature) @ of_gaps
            step = np.linalg.solve(information, self.gradient(free, gradient))
            value = log_density(free)
            while (is_far := step @ information @ step > _CLOSE_ENOUGH) and not (
                log_density(free + step) > value
            ):
                step /= 2
            if not is_far:
                break
            free = free + step
        return free, information


def _corners_of_block(block: Block, own: list[int]) -> Array:
    chosen = 1.0 * (np.arange(block.predictor.shape[1]) == np.array(own)[:, None])
    return _corners(block.z.times(chosen))


def _corners(rows: Array) -> Array:
    """Fewer rows, among which every gap is still at its narrowest. The first column is constant."""
    if len(rows) <= 2:
        rows = rows[:, [rows[-1].argmin(), rows[-1].argmax()]]
    rows = np.unique(rows, axis=1)
    if len(rows) - 1 > _MOST_COLUMNS_FOR_A_HULL or rows.shape[1] < _FEWEST_ROWS_FOR_A_HULL:
        return rows
    # Qhull's QJ option jitters the points, since it would refuse ones that lie in a plane.
    return rows[:, spatial.ConvexHull(rows[1:].T, qhull_options="QJ").vertices]

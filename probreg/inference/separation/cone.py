"""A polyhedral cone of directions, and the signs that linear functions take on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, optimize

from probreg.array_types import Array
from probreg.errors import ConvergenceError
from probreg.likelihood.fewer_rows import distinct_keys
from probreg.threads import spans

# The distance between unit vectors that counts as none.
_TOLERANCE = 1e-9
_SAMPLE = 200
_MOST_SEARCH_STEPS, _FEWEST_DIMENSIONS_TO_SEARCH = 40, 25
_MOST_CENTRING_STEPS = 30
FAILED = (
    "The test for separation failed on these data. Check the predictors for extreme values, "
    "such as codes for missing, or use firth() or map()."
)


@dataclass(frozen=True)
class Cone:
    """The directions d with constraints @ d >= 0. At `interior` every one holds strictly.

    The constraints are unit rows that span the space.
    """

    constraints: Array
    interior: Array

    def signs(self, functions: Array) -> Array:
        """For each row f: 0 if it is zero, 1 or -1 if f @ d has one sign on the cone, else NaN."""
        signs = np.sign(functions @ self.interior)
        moving = functions.any(axis=1)
        oriented = unit_rows(functions[moving]) * np.where(signs[moving] < 0, -1, 1)[:, None]
        signs[moving] = np.where(self.implies(oriented), signs[moving], np.nan)
        return signs

    def implies(self, functions: Array) -> Array:
        """Whether each unit row is non-negative on the whole cone."""
        count = len(self.constraints)
        first, groups = distinct_keys(np.concatenate([self._own_keys, _keys(functions)]))
        implied = np.ones(len(first), dtype=bool)
        new = first >= count
        implied[new] = self._decide(functions[first[new] - count])
        return implied[groups[count:]]

    def pruned(self, most_work: float) -> "Cone":
        """Without redundant constraints, unless constraints * dimensions³ exceeds `most_work`."""
        rows = self._tightest_first
        count = self._enough_to_enclose
        rows = np.concatenate([rows[:count], rows[count:][~self.enclosed(rows[count:])]])
        if len(self.interior) < len(rows) <= most_work / len(self.interior) ** 3:
            kept = np.zeros(len(rows), dtype=bool)
            # Building up first keeps every test small. The way back drops what became redundant.
            for row in range(len(rows)):
                kept[row] = not _farkas(rows[kept], rows[row])[0]
            for row in np.flatnonzero(kept)[::-1]:
                kept[row] = False
                kept[row] = not _farkas(rows[kept], rows[row])[0]
            rows = rows[kept]
        return Cone(rows, self.interior)

    def _decide(self, functions: Array) -> Array:
        """Two quick tests settle most. Each proof for another is tried on those still open."""
        if not len(functions):
            return np.zeros(0, dtype=bool)
        is_simplex = len(self.constraints) == len(self.interior)
        implied = _spanned(self.constraints, functions) if is_simplex else self.enclosed(functions)
        open_ = np.flatnonzero(~implied)
        open_ = open_[~self._found_negative(functions[open_])]
        while len(open_):
            row, open_ = open_[0], open_[1:]
            implied[row], proof = _farkas(self.constraints, functions[row])
            settles = _spanned if implied[row] else _refuted
            sample = open_[:: len(open_) // _SAMPLE + 1]
            if settles(proof, functions[sample]).sum() > len(sample) // 100:
                settled = settles(proof, functions[open_])
                implied[open_[settled]] = implied[row]
                open_ = open_[~settled]
        return implied

    @cached_property
    def _own_keys(self) -> Array:
        return _keys(self.constraints)

    @property
    def _tightest_first(self) -> Array:
        return self.constraints[np.argsort(self.constraints @ self.interior)]

    @property
    def _enough_to_enclose(self) -> int:
        return 3 * len(self.interior)

    def enclosed(self, functions: Array) -> Array:
        """Which functions a quick test shows to be positive on the whole cone."""
        if self._enclosure is None:
            return np.zeros(len(functions), dtype=bool)
        centre, axes = self._enclosure
        return functions @ centre > np.linalg.norm(functions @ axes, axis=1)

    @cached_property
    def _enclosure(self) -> tuple[Array, Array] | None:
        """The centre and axes of an ellipsoid that holds a whole cross-section of the cone.

        Scale m constraints to be 1 at their centre. Where they sum to m and none is negative,
        their vector lies within m of the vector of ones.
        """
        tightest = self._tightest_first[: self._enough_to_enclose]
        centre = _analytic_centre(tightest, self.interior)
        _, lengths, axes = linalg.svd(_scaled(tightest, centre), full_matrices=False)
        if len(lengths) < len(centre) or lengths[-1] < 1e-12 * lengths[0]:
            return None
        count = len(tightest)
        return centre, count * axes.T / lengths - np.outer(centre, lengths * (axes @ centre))

    def _found_negative(self, functions: Array) -> Array:
        """Which functions are negative at a point of the cone that a short search finds.

        It alternates between raising the constraints and the nearest point where the function is
        below zero, with momentum. That serves many functions in each matrix product. In few
        dimensions, one exact test settles so many functions that the search does not pay.
        """
        negative = functions @ self.interior <= 0
        if not len(functions) or len(self.interior) < _FEWEST_DIMENSIONS_TO_SEARCH:
            return negative
        centre, scaled, inverse = self._centred
        for span in spans(len(functions), 2_000_000 // len(scaled)):
            open_ = np.arange(len(functions))[span]
            points = last = np.tile(centre, (len(open_), 1))
            for step in range(_MOST_SEARCH_STEPS):
                rows = functions[open_]
                normals = rows @ inverse
                excess = np.vecdot(rows, points) + 1e-3 * np.abs(rows @ centre)
                points = (
                    points
                    - normals * (excess / np.maximum(np.vecdot(rows, normals), 1e-300))[:, None]
                )
                points, last = points + step / (step + 3) * (points - last), points
                values = points @ scaled.T
                found = (values.min(axis=1) > 0) & (
                    np.vecdot(rows, points) < -_TOLERANCE * np.linalg.norm(points, axis=1)
                )
                negative[open_[found]] = True
                open_, points, last = open_[~found], points[~found], last[~found]
                if not len(open_):
                    break
                points = points + np.maximum(0.5 - values[~found], 0) @ scaled @ inverse
        return negative

    @cached_property
    def _centred(self) -> tuple[Array, Array, Array]:
        """The centre, the constraints scaled to 1 there, and the inverse of their products."""
        centre = _analytic_centre(self.constraints, self.interior)
        scaled = _scaled(self.constraints, centre)
        return centre, scaled, linalg.pinvh(scaled.T @ scaled, rtol=1e-15)


def _scaled(constraints: Array, direction: Array) -> Array:
    return constraints / (constraints @ direction)[:, None]


def _analytic_centre(constraints: Array, start: Array) -> Array:
    """Roughly the unit direction with the largest product of constraints, by Newton's method."""
    centre, count = start / np.linalg.norm(start), len(constraints)
    for _ in range(_MOST_CENTRING_STEPS):
        scaled = _scaled(constraints, centre)
        gradient = scaled.sum(axis=0) - count * centre
        curvature = scaled.T @ scaled
        step = np.linalg.solve(
            curvature + (count + 1e-14 * curvature.max()) * np.eye(len(centre)), gradient
        )
        if gradient @ step < 1e-3:
            break
        centre = centre + step / max(1, -2 * (scaled @ step).min())
    return centre


def unit_rows(rows: Array) -> Array:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def distinct(rows: Array) -> Array:
    """Unit rows without their repeats."""
    return rows[distinct_keys(_keys(rows))[0]]


def _keys(rows: Array) -> Array:
    """A complex number that tells each unit row from any other."""
    weights = np.sin(np.arange(1.0, 2 * rows.shape[1] + 1) ** 2).reshape(-1, 2)
    return np.round(rows @ weights, 11).view(complex)[:, 0]


def _farkas(constraints: Array, function: Array) -> tuple[bool, Array]:
    """Farkas' lemma: the constraints that add up to a function, or a direction where it is < 0."""
    if not len(constraints):
        return False, -function
    # Few constraints matter, so start with the first and bring in those that the answer breaks.
    batch = 4 * len(function)
    working = np.arange(len(constraints)) < batch
    while True:
        some = constraints[working]
        used, _ = optimize.nnls(some.T, function, maxiter=100 + 30 * len(some))
        gap = used @ some - function
        if (distance := np.linalg.norm(gap)) < _TOLERANCE + 1e-14 * used.sum():
            return True, some[used > 0]
        slack = constraints @ gap + 1e-13 + 1e-10 * distance
        broken = np.flatnonzero((slack < 0) & ~working)
        if not len(broken):
            break
        working[broken[np.argsort(slack[broken])[:batch]]] = True
    if slack.min() >= 0 and function @ gap < -0.5 * distance**2:
        return False, gap
    # On tied constraints nnls can stop at a wrong answer, which then proves nothing.
    lowest = optimize.linprog(function, -constraints, np.zeros(len(constraints)), bounds=(-1, 1))
    if not lowest.success:
        raise ConvergenceError(FAILED)
    if lowest.fun < -_TOLERANCE:
        return False, lowest.x
    return True, constraints[lowest.ineqlin.marginals < 0]


def _spanned(constraints: Array, functions: Array) -> Array:
    """Which functions are non-negative sums of these independent constraints."""
    amounts = np.maximum(functions @ np.linalg.pinv(constraints), 0)
    return np.linalg.norm(amounts @ constraints - functions, axis=1) < _TOLERANCE


def _refuted(direction: Array, functions: Array) -> Array:
    return functions @ direction < -_TOLERANCE * np.linalg.norm(direction) - 1e-12

"""A polyhedral cone of directions, and the signs that linear functions take on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, optimize

from probreg.array_types import Array
from probreg.errors import ConvergenceError
from probreg.threads import spans

# The distance between unit vectors that counts as none.
_TOLERANCE = 1e-9
_SAMPLE = 200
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
        groups, first = _groups(np.concatenate([self.constraints, functions]))
        implied = np.ones(len(first), dtype=bool)
        new = first >= count
        implied[new] = self._decide(functions[first[new] - count])
        return implied[groups[count:]]

    def pruned(self, most_work: float = np.inf) -> "Cone":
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
        if len(self.constraints) == len(self.interior):
            return _spanned(self.constraints, functions)
        implied = self.enclosed(functions)
        open_ = np.flatnonzero(~implied)
        open_ = open_[~self._crossed(functions[open_])]
        constraints = (
            self.pruned() if len(open_) > 4 * len(self.constraints) else self
        ).constraints
        while len(open_):
            row, open_ = open_[0], open_[1:]
            implied[row], proof = _farkas(constraints, functions[row])
            settles = _spanned if implied[row] else _refuted
            sample = open_[:: len(open_) // _SAMPLE + 1]
            if settles(proof, functions[sample]).sum() > len(sample) // 100:
                settled = settles(proof, functions[open_])
                implied[open_[settled]] = implied[row]
                open_ = open_[~settled]
        return implied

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
        centre, sideways = self._enclosure
        return functions @ centre > np.linalg.norm(functions @ sideways, axis=1)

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

    def _crossed(self, functions: Array) -> Array:
        """Which functions turn negative on a straight walk from the interior to the boundary."""
        crossed = functions @ self.interior <= 0
        if not len(functions):
            return crossed
        scaled = _scaled(self.constraints, self.interior)
        downhill = -linalg.pinvh(scaled.T @ scaled, rtol=1e-15)
        for span in spans(len(functions), 2_000_000 // len(scaled)):
            steps = functions[span] @ downhill
            fastest_approach = -(steps @ scaled.T).min(axis=1)
            fall = -np.einsum("nq,nq->n", functions[span], steps)
            crossed[span] |= fall > 1.001 * fastest_approach * (functions[span] @ self.interior)
        return crossed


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
    return rows[_groups(rows)[1]]


def _groups(rows: Array) -> tuple[Array, Array]:
    """A number for each distinct unit row, and where each first occurs."""
    keys = np.round(rows @ np.exp(1j * np.arange(1.0, rows.shape[1] + 1) ** 2), 11)
    groups, _ = pd.factorize(keys)
    return groups, np.unique(groups, return_index=True)[1]


def _farkas(constraints: Array, function: Array) -> tuple[bool, Array]:
    """Farkas' lemma: the constraints that add up to a function, or a direction where it is < 0."""
    if not len(constraints):
        return False, -function
    used, _ = optimize.nnls(constraints.T, function, maxiter=100 + 30 * len(constraints))
    gap = used @ constraints - function
    distance = np.linalg.norm(gap)
    if distance < _TOLERANCE:
        return True, constraints[used > 0]
    if (constraints @ gap).min() > -1e-13 and function @ gap < -0.5 * distance**2:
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

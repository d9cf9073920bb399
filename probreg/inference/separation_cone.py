"""A polyhedral cone of directions, and the signs that linear functions take on it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, optimize

from probreg.array_types import Array

# The distance between unit vectors that counts as none.
_TOLERANCE = 1e-9
# Proving a constraint redundant takes about constraints * dimensions² operations.
_MOST_WORK_TO_PRUNE = 3e8
_SAMPLE = 200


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

    def pruned(self) -> "Cone":
        """Without redundant constraints, if they are few enough to test one by one."""
        count, dimensions = self.constraints.shape
        if count == dimensions or (count * dimensions) ** 2 > _MOST_WORK_TO_PRUNE:
            return self
        kept = np.ones(count, dtype=bool)
        for row in np.argsort(-self.constraints @ self.interior):
            kept[row] = False
            kept[row] = (
                not kept.any() or not _farkas(self.constraints[kept], self.constraints[row])[0]
            )
        return Cone(self.constraints[kept], self.interior)

    def _decide(self, functions: Array) -> Array:
        """Each proof is tried on the functions still open, since most settle many."""
        implied = np.zeros(len(functions), dtype=bool)
        if len(self.constraints) == len(self.interior):
            return _spanned(self.constraints, functions)
        open_ = np.flatnonzero(~self._crossed(functions))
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

    def _crossed(self, functions: Array) -> Array:
        """Which functions turn negative on a straight walk from the interior to the boundary."""
        crossed = functions @ self.interior <= 0
        if not len(functions):
            return crossed
        scaled = self.constraints / (self.constraints @ self.interior)[:, None]
        curvature = scaled.T @ scaled
        downhill = -linalg.pinvh(curvature, rtol=1e-15)
        length = 2_000_000 // len(scaled) + 1
        for start in range(0, len(functions), length):
            some = functions[start : start + length]
            steps = some @ downhill
            fastest_approach = -(steps @ scaled.T).min(axis=1)
            fall = -np.einsum("nq,nq->n", some, steps)
            height = some @ self.interior
            crossed[start : start + length] |= fall > 1.001 * fastest_approach * height
        return crossed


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
    used, distance = optimize.nnls(constraints.T, function, maxiter=30 * len(constraints))
    if distance < _TOLERANCE:
        return True, constraints[used > 0]
    return False, used @ constraints - function


def _spanned(constraints: Array, functions: Array) -> Array:
    """Which functions are non-negative sums of these independent constraints."""
    amounts = np.maximum(functions @ np.linalg.pinv(constraints), 0)
    return np.linalg.norm(amounts @ constraints - functions, axis=1) < _TOLERANCE


def _refuted(direction: Array, functions: Array) -> Array:
    return functions @ direction < -_TOLERANCE * np.linalg.norm(direction) - 1e-12

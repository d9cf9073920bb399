"""Separation: the directions along which the likelihood rises without reaching a maximum.

A direction separates if it lowers no row's log-odds of its own class against any other
(Albert and Anderson 1984). Such directions form a cone, and the estimates run off inside it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probreg.array_types import Array
from probreg.backends.matrices import Columns
from probreg.inference.separation.cone import Cone

# A sum that keeps less than this share of the sizes of its terms is zero.
_CANCELLED = 1e-9
_NUMBERS_AT_A_TIME = 2_000_000


@dataclass(frozen=True)
class Separation:
    """`directions` (q, J, terms) spans the separating directions; `cone` is in those q units.

    The cone's constraints are boundary rows projected on `directions`. Where a level or a class
    is separated they say only which. Under complete separation they are whole rows of predictors.
    """

    directions: Array
    cone: Cone

    def signs(self, contrasts: Array) -> Array:
        """For rows of weights on theta: 0 if finite, 1 or -1 if infinite, NaN if either."""
        return self.cone.signs(project(contrasts, self.directions))

    def limits(self, z: Columns) -> tuple[Array, Array]:
        """The classes whose probability tends to 0, (K, rows), and the rows with no one limit."""
        runs = [
            self._signs_of_leads(logits, sizes) for _, logits, sizes in along(self.directions, z)
        ]
        signs = np.concatenate(runs, axis=1)
        return signs > 0, np.isnan(signs).any(axis=0)

    def _signs_of_leads(self, logits: Array, sizes: Array) -> Array:
        """Of the class that leads in one separating direction, which cannot vanish, over each."""
        ranking = np.argsort(-logits @ self.cone.interior, axis=0)
        leads = leads_of(ranking[0], logits, sizes)
        signs, rows = np.zeros(ranking.shape), np.arange(ranking.shape[1])
        # One NaN settles a row, and the nearest rival is the likeliest to give it.
        for rivals in ranking[1:]:
            pairs = rivals[rows], rows
            signs[pairs] = self.cone.signs(leads[pairs])
            rows = rows[~np.isnan(signs[pairs])]
        return signs


def project(contrasts: Array, directions: Array) -> Array:
    """How fast each contrast changes along each direction."""
    flat = directions.reshape(len(directions), -1)
    sizes = np.abs(contrasts) + 1e-5 * np.abs(contrasts).max(axis=1, keepdims=True, initial=0)
    return without_rounding(contrasts @ flat.T, sizes @ np.abs(flat).T)


def along(directions: Array, z: Columns) -> Iterator[tuple[slice, Array, Array]]:
    """Runs of rows, with each class's logit along each direction, (K, rows, q), and its size."""
    count, outcomes, terms = directions.shape
    rows = z.logits(np.zeros((1, terms))).shape[1]
    length = _NUMBERS_AT_A_TIME // max(terms, count * (outcomes + 1)) + 1
    by_class = np.pad(directions, [(0, 0), (1, 0), (0, 0)]).transpose(1, 2, 0)
    for start in range(0, max(rows, 1), length):
        span = slice(start, start + length)
        values = z.take(span).dense().T
        yield span, values @ by_class, (np.abs(values) + 1e-2) @ np.abs(by_class)


def leads_of(classes: Array, logits: Array, sizes: Array) -> Array:
    """The logit of one class in each row less that of every class, (K, rows, q)."""
    rows = np.arange(len(classes))
    return without_rounding(logits[classes, rows] - logits, sizes[classes, rows] + sizes)


def without_rounding(sums: Array, sizes: Array) -> Array:
    return np.where(np.abs(sums) > _CANCELLED * sizes, sums, 0.0)

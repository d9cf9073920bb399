"""Keeps the rows that bound a separation out of a saved file."""

import itertools
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from probreg.array_types import Array
from probreg.errors import DataError
from probreg.inference.separation import Separation, project
from probreg.inference.separation_cone import unit_rows
from probreg.inference.separation_search import pivots
from probreg.results.estimates import PointEstimates

_MOST_WORK_TO_PRUNE = 1e8
# A corner of the gap between classes in two variables is like a spline's knot. In more, it
# comes close to being someone's record.
_MOST_VARIABLES_IN_A_CORNER = 2


@dataclass(frozen=True)
class SignsOnly:
    """Stands in for a Separation. `rising` has the unit functions known to tend to +inf."""

    directions: Array
    rising: Array

    def signs(self, contrasts: Array) -> Array:
        functions = project(contrasts, self.directions)
        moving, signs = functions.any(axis=1), np.zeros(len(functions))
        cosines = unit_rows(functions[moving]) @ self.rising.T
        matched = [(sign * cosines > 1 - 1e-13).any(axis=1) for sign in (1, -1)]
        signs[moving] = np.select(matched, [1, -1], np.nan)
        return signs

    def limits(self, z: Any) -> NoReturn:
        raise DataError(
            "The classes are separated, so this fit's predictions depend on the training rows at "
            "the boundary, which a saved fit does not hold. Open it with probreg.load(path, "
            "data=...), or save firth() or map(), which predict without rows."
        )


def fit_to_share(estimates: PointEstimates) -> PointEstimates:
    """With the cone pruned, or with its signs alone if its corners would give rows away."""
    separation = estimates.separation
    if not isinstance(separation, Separation):
        return estimates
    cone = separation.cone.pruned(_MOST_WORK_TO_PRUNE)
    shared: Any = replace(separation, cone=cone)
    if _variables_in_a_corner(estimates, shared) > _MOST_VARIABLES_IN_A_CORNER:
        shared = SignsOnly(separation.directions, _rising(estimates, separation))
    return replace(estimates, separation=shared)


def _variables_in_a_corner(estimates: PointEstimates, separation: Separation) -> int:
    """A constraint holds a row's values at the directions' pivots."""
    encoder = estimates.schema.encoder
    if estimates.basis.mix is not None:
        return len(encoder.variables)
    variables = {column: term.variables for term in encoder.terms for column in term.columns}
    columns = pivots(separation.directions) % len(encoder.names)
    return max(
        len({name for column in columns[row] for name in variables.get(column, ())})
        for row in np.unique(separation.cone.constraints != 0, axis=0)
    )


def _rising(estimates: PointEstimates, separation: Separation) -> Array:
    """Of every coefficient, against every reference."""
    classes, rising = np.eye(len(estimates.schema.classes))[:, 1:], []
    for first, second in itertools.combinations(classes, 2):
        contrasts = estimates.contrasts((first - second)[None])
        signs = separation.signs(contrasts)
        definite = np.abs(signs) == 1
        rising.append(project(contrasts[definite], separation.directions) * signs[definite, None])
    return unit_rows(np.concatenate(rising))

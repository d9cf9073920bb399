"""Keeps the rows that bound a separation out of a saved file.

A cone's constraints are rows of predictors. Its directions give away a value at which the classes
tie, and so can the finite part of theta and its covariance. The tables need none of these: only
which coefficients are infinite, their signs, and the other coefficients.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from scipy import linalg

from probreg.array_types import Array
from probreg.errors import DataError
from probreg.inference.separation.cone import distinct, unit_rows
from probreg.inference.separation.directions import Separation, project
from probreg.predictors.parameters import Parameters
from probreg.results.estimates import Estimates
from probreg.results.quantities.coefficients import Coefficients, coefficient_limits
from probreg.results.uncertainty import DeltaMethod
from probreg.storage.aliased_rows import numeric_columns

_MOST_WORK_TO_PRUNE = 1e8


@dataclass(frozen=True)
class SignsOnly:
    """Stands in for a Separation. `rising` has the unit functions known to tend to +inf."""

    directions: Array
    rising: Array
    way_out: str = "Open it with probreg.load(path, data=...)"

    def signs(self, contrasts: Array) -> Array:
        functions = project(contrasts, self.directions)
        moving, signs = functions.any(axis=1), np.zeros(len(functions))
        cosines = unit_rows(functions[moving]) @ self.rising.T
        matched = [(sign * cosines > 1 - 1e-13).any(axis=1) for sign in (1, -1)]
        signs[moving] = np.select(matched, [1, -1], np.nan)
        return signs

    def limit(self, block: Any) -> NoReturn:
        raise DataError(
            "The classes are separated, so this fit's predictions depend on the training rows at "
            f"the boundary, which a saved fit does not hold. {self.way_out}, or save map(), "
            "which predicts without rows."
        )


def fit_to_share(estimates: Estimates) -> Estimates:
    """Whole if only levels are separated, and otherwise cut down to what the tables show."""
    separation = estimates.separation
    if separation is None:
        return estimates
    if isinstance(separation, Separation):
        pruned = replace(separation, cone=separation.cone.pruned(_MOST_WORK_TO_PRUNE))
        if _names_only_levels(estimates, pruned):
            return replace(estimates, separation=pruned)
    return _tables_only(estimates)


def _names_only_levels(estimates: Estimates, separation: Separation) -> bool:
    """Whether each infinite term is a factor's, or the cone holds no number but 0 and 1."""
    parameters, encoder = estimates.parameters, estimates.schema.encoder
    basis, infinite = parameters.basis, (coefficient_limits(estimates) != 0) & parameters.identified
    numeric = numeric_columns(encoder, basis.width)
    has_infinite = np.isin(np.arange(basis.width), parameters.columns[infinite])
    involved = (numeric & has_infinite)[basis.intercept :]
    if not involved.any():
        return True
    # In other units, a ratio of two values could pass for 0 or 1.
    centre, scale = basis.centre[involved], basis.scale[involved]
    if (np.abs(centre) > 1).any() or (np.abs(np.log2(scale)) > 1).any():
        return False
    directions = parameters.to_data_units(separation.directions)[:, infinite]
    square = directions[:, linalg.qr(directions, mode="r", pivoting=True)[1][: len(directions)]]
    # In echelon form, both are rows of predictors in the data's units, up to their length.
    ties = np.linalg.solve(square, directions)
    corners = np.linalg.solve(square, separation.cone.constraints.T).T
    ratios = (np.abs(rows) / np.abs(rows).max(axis=1, keepdims=True) for rows in (ties, corners))
    return all(np.minimum(each, 1 - each).max() < 1e-10 for each in ratios)


def _tables_only(estimates: Estimates) -> Estimates:
    """As if each infinite coefficient ran off by itself, whatever the others did."""
    assert estimates.separation is not None
    point, parameters = estimates.uncertainty, estimates.parameters
    assert isinstance(point, DeltaMethod)
    contrasts, leader = _tabulated(parameters, estimates.separation)
    to_working = parameters.to_working(np.eye(parameters.size))
    directions = (leader == np.unique(leader[leader >= 0])[:, None]) @ to_working
    directions /= np.abs(directions).max(axis=1, keepdims=True)
    rising = []
    for rows, signs in contrasts:
        definite = np.abs(signs) == 1
        functions = project(rows[definite], directions) * signs[definite, None]
        rising.append(distinct(unit_rows(functions)))

    def finite_part(vectors: Array) -> Array:
        theta, of_groups = np.split(vectors, [parameters.size], axis=-1)
        beta = parameters.to_data_units(theta)
        theta = parameters.to_working(beta - np.where(leader >= 0, beta[..., leader], 0))
        return np.concatenate([theta, of_groups], axis=-1)

    def finite(point: Any) -> DeltaMethod:
        covariance = finite_part(finite_part(point.covariance).T)
        return DeltaMethod(finite_part(point.theta), covariance, point.df)

    if groups := estimates.groups:
        if groups.effects is not None:
            raise DataError(
                "The classes are separated, so the group effects depend on the training rows at "
                "the boundary, which a saved fit does not hold. Save it without group_effects=, "
                "and open it with probreg.load(path, data=...), or save map()."
            )
        groups = replace(groups, uncertainty=finite(groups.uncertainty))
    stand_in: Any = SignsOnly(directions, distinct(np.concatenate(rising)))
    return replace(estimates, uncertainty=finite(point), separation=stand_in, groups=groups)


def _tabulated(
    parameters: Parameters, separation: Separation
) -> tuple[list[tuple[Array, Array]], Array]:
    """The contrasts that a table can show, against any reference, with their signs.

    Also, for each coefficient, the first at a finite distance from it, or -1 if it is finite.
    """
    own = np.arange(parameters.size)
    if parameters.schema.ordinal:
        signs = separation.signs(rows := parameters.contrasts())
        return [(rows, signs)], np.where(signs == 0, -1, own)
    outcomes, terms = parameters.predictor.shape
    classes, contrasts = np.eye(outcomes + 1)[:, 1:], []
    positions = np.vstack([np.full(terms, -1), own.reshape(outcomes, terms)])
    leader = positions.copy()
    for first, second in reversed(list(itertools.combinations(range(outcomes + 1), 2))):
        rows = Coefficients(parameters, (classes[first] - classes[second])[None]).contrasts()
        signs = separation.signs(rows)
        leader[second, signs == 0] = positions[first, signs == 0]
        contrasts.append((rows, signs))
    return contrasts, leader[1:].ravel()

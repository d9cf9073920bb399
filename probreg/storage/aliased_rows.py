"""Keeps the relations among aliased columns out of a saved file, where they hold training values.

In `y ~ age + C(id)`, age is a sum of the dummies, each times that person's age. The tables need
only which coefficients have no estimate, so such a row of `null` is saved as NaN at those.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.formula.encoder import Encoder, FormulaEncoder
from probreg.inference.descent_check import without_aliased
from probreg.likelihood.likelihood import Likelihood
from probreg.likelihood.rank import relations, undetermined
from probreg.predictors.basis import Basis
from probreg.results.record import FitRecord


def without_relations(fit: FitRecord) -> FitRecord:
    """Whole if each relation is among a factor's levels, or is a plain sum such as a duplicate."""
    parameters, encoder = fit.estimates.parameters, fit.schema.encoder
    basis = fit.descent.basis if fit.descent else parameters.basis
    if basis.null is None or basis.lacks_relations:
        return fit
    if not (withheld := _holds_values(basis, encoder)).any():
        return fit
    if fit.descent:
        # A descent that stopped early still has shares of theta on the aliased terms.
        point, predictor = fit.estimates.uncertainty, parameters.predictor
        theta = predictor.vector(without_aliased(predictor.matrix(point.theta), basis))
        point = replace(point, theta=theta)  # type: ignore[type-var]
        fit = replace(fit, estimates=replace(fit.estimates, uncertainty=point))
    # A constant column's centre and scale are its value. With no slope, any others will do.
    constant = ~basis.identified[basis.intercept :] & (basis.scale == np.abs(basis.centre))
    marks = np.where(undetermined(basis, encoder.terms), np.nan, 0)
    centre = np.where(constant, 0, basis.centre)
    scale = np.where(constant, np.exp2(np.round(np.log2(basis.scale))), basis.scale)
    null = np.where(withheld[:, None], marks, basis.null)
    return _with_basis(fit, replace(basis, centre=centre, scale=scale, null=null))


def with_relations(fit: FitRecord, design: Design | None) -> FitRecord:
    """The training rows give them back: each aliased column is regressed on the others."""
    basis = fit.estimates.parameters.basis
    if design is None or not basis.lacks_relations:
        return fit
    products = Likelihood.of(design, basis).rows.reduce(lambda block: block.z.gram(None))
    kept, null = basis.identified, np.eye(basis.width)[list(basis.aliased)]
    root = linalg.cho_factor(products[np.ix_(kept, kept)])
    null[:, kept] = -linalg.cho_solve(root, products[kept][:, ~kept]).T
    return _with_basis(fit, replace(basis, null=null))


def numeric_columns(encoder: Encoder, width: int) -> Array:
    """Which columns hold more than a factor's coding."""
    numeric = np.zeros(width, dtype=bool)
    for term in encoder.terms:
        numeric[list(term.columns)] = not isinstance(encoder, FormulaEncoder) or any(
            encoder.factors[source].levels is None for source in term.factors
        )
    return numeric


def _holds_values(basis: Basis, encoder: Encoder) -> Array:
    """Which relations involve a number, with weights of more than one size."""
    sizes = np.abs(relations(basis))
    uneven = (sizes > 0) & (sizes < (1 - 1e-9) * sizes.max(axis=1, keepdims=True))
    return uneven.any(axis=1) & sizes[:, numeric_columns(encoder, basis.width)].any(axis=1)


def _with_basis(fit: FitRecord, basis: Basis) -> FitRecord:
    estimates = replace(fit.estimates, parameters=replace(fit.estimates.parameters, basis=basis))
    descent = fit.descent and fit.descent._replace(basis=basis)
    return replace(fit, estimates=estimates, descent=descent)

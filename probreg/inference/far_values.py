"""A second opinion on separation, beside a value so large that rounding can hide a constraint."""

import copy
from itertools import compress

import numpy as np
from scipy import sparse

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.schema import Observations
from probreg.errors import DataError, listing
from probreg.inference.mle import maximum_likelihood
from probreg.inference.separation.directions import Separation
from probreg.likelihood.likelihood import Likelihood
from probreg.predictors.parameters import Parameters

# In a column's usual spreads. Which estimates are infinite has settled long before the smaller.
_TOO_FAR, _FAR_ENOUGH = 1e6, 1e5


def confirm_separation(design: Design, parameters: Parameters, found: Separation) -> None:
    """Refuses a separated fit unless it has the same limits with its far values brought nearer."""
    basis, moments = parameters.basis, design.moments
    reach = np.maximum(moments.high - basis.centre, basis.centre - moments.low)
    if not (is_far := reach > _TOO_FAR * basis.scale).any():
        return
    low, high = (basis.centre + way * _FAR_ENOUGH * basis.scale for way in (-1, 1))

    def clipped(rows: Observations) -> Observations:
        if not sparse.issparse(rows.x):
            return rows._replace(x=np.clip(rows.x, low, high))
        x = rows.x.astype(float)
        x.data = np.clip(x.data, low[x.indices], high[x.indices])
        return rows._replace(x=x)

    nearer = copy.copy(design)
    nearer.observations = design.observations.map(clipped)
    likelihood = Likelihood.of(nearer)
    limits = _signs(likelihood.parameters, maximum_likelihood(likelihood).separation)
    if not np.array_equal(limits, _signs(parameters, found), equal_nan=True):
        names = compress(design.schema.terms[basis.intercept :], is_far)
        raise DataError(
            f"These data are separated, and a value of {listing(names)} is so large that it hides "
            "which estimates are infinite. If it is a code for missing, make it missing. Otherwise "
            "take the column's logarithm, or use map()."
        )


def _signs(parameters: Parameters, separation: Separation | None) -> Array:
    if separation is None:
        return np.zeros(parameters.size)
    return separation.signs(parameters.contrasts())

"""The coefficients in the data's units."""

from typing import Any, NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.likelihood.rank import undetermined
from probreg.predictors.parameters import Parameters
from probreg.results.estimates import Estimates
from probreg.results.uncertainty import Linearised, Summary


class Coefficients(NamedTuple):
    """`rebase` is a matrix on the outcomes, which sets them against another reference."""

    parameters: Parameters
    rebase: Array | None = None

    def of(self, theta: Array) -> Array:
        beta, predictor = self.parameters.to_data_units(theta), self.parameters.predictor
        if self.rebase is None:
            return beta
        rebased = self.rebase @ predictor.matrix(beta)
        return rebased.reshape(*theta.shape[:-1], len(self.rebase) * predictor.shape[1])

    def contrasts(self) -> Array:
        """The weights on theta that give each."""
        return self.values(np.eye(self.parameters.size))

    def values(self, theta: Array) -> Array:
        return self.of(theta).T

    def linearised(self, theta: Array) -> Linearised:
        return Linearised(self.of(theta), self.of)


def coefficient_limits(estimates: Estimates, rebase: Array | None = None) -> Array:
    """For each coefficient, 0 if it is finite, else its value: inf, -inf or NaN."""
    parameters = estimates.parameters
    limits = np.zeros(parameters.size)
    if estimates.separation is not None:
        limits = estimates.limits(Coefficients(parameters, rebase).contrasts())
    limits[~parameters.identified] = np.nan
    return limits


def variables_of(estimates: Estimates, columns: Any) -> set[str]:
    """Those of the terms that have any of these columns."""
    terms = estimates.schema.encoder.terms
    return {name for term in terms if set(term.columns) & set(columns) for name in term.variables}


def separating_variables(estimates: Estimates) -> set[str]:
    """Those of the terms that have an infinite coefficient."""
    parameters = estimates.parameters
    infinite = (coefficient_limits(estimates) != 0) & parameters.identified
    return variables_of(estimates, parameters.columns[infinite])


def without_estimate(parameters: Parameters) -> Array:
    """Which coefficients are aliased, or left arbitrary by a partly aliased term."""
    if parameters.basis.null is None:
        return ~parameters.identified
    return undetermined(parameters.basis, parameters.schema.encoder.terms)[parameters.columns]


def tabulated_limits(estimates: Estimates, rebase: Array | None = None) -> Array:
    """`coefficient_limits`, with NaN for the arbitrary ones too."""
    limits = coefficient_limits(estimates, rebase)
    limits[without_estimate(estimates.parameters)] = np.nan
    return limits


def coefficients(estimates: Estimates, level: float, rebase: Array | None = None) -> Summary:
    summary = estimates.summarise(Coefficients(estimates.parameters, rebase), level)
    limits = tabulated_limits(estimates, rebase)
    has_no_error = limits != 0
    if estimates.single_cluster_terms:
        has_no_error |= np.isin(estimates.parameters.columns, estimates.single_cluster_terms)
    blanked = {name: np.where(has_no_error, np.nan, values) for name, values in summary.items()}
    return blanked | {"estimate": summary["estimate"] + limits}

"""Weighted sums of coefficients, and what separation and aliasing leave of them."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.errors import SeparationWarning, listing, warn
from probreg.likelihood.rank import relations
from probreg.predictors.parameters import Parameters
from probreg.results.estimates import Estimates
from probreg.results.quantities.coefficients import without_estimate
from probreg.results.quantities.predictions import warn_undetermined
from probreg.results.uncertainty import Linearised, Summary

# A sum that keeps less than this share of the sizes of its terms is zero.
CANCELLED = 1e-7


class Linear(NamedTuple):
    """weights @ theta + constants."""

    weights: Array
    constants: Array

    def values(self, theta: Array) -> Array:
        return self.weights @ theta.T + self.constants[:, None]

    def linearised(self, theta: Array) -> Linearised:
        return Linearised(self.weights @ theta + self.constants, lambda d: d @ self.weights.T)


def on_theta(parameters: Parameters, weights: Array) -> Array:
    """From rows of weights on the coefficients in the data's units."""
    return np.asarray(weights @ parameters.sparse_contrasts())


def aliasing(parameters: Parameters) -> tuple[Array, Array]:
    """For each aliased coefficient: the change to beta that moves no logit, and whether its whole
    term is aliased. Tables leave such a term out, and give the rest for the model without it."""
    basis, predictor = parameters.basis, parameters.predictor
    basis.require_relations()
    aliased = np.flatnonzero(~parameters.identified)
    each = 1.0 * (aliased[:, None] == np.arange(parameters.size))
    null = predictor.vector(predictor.matrix(each)[..., list(basis.aliased)] @ relations(basis))
    terms = parameters.schema.encoder.terms
    whole = [c for t in terms if not basis.identified[list(t.columns)].any() for c in t.columns]
    return null, np.isin(parameters.columns[aliased], whole)


def linear_limits(estimates: Estimates, weights: Array, as_tabulated: bool) -> Array:
    """For rows of weights on beta: 0 if the sum is finite, else inf, -inf or NaN.

    `as_tabulated` gives a coefficient the meaning that it has in tables: see `aliasing`.
    """
    parameters = estimates.parameters
    limits = estimates.limits(on_theta(parameters, weights))
    has_estimates = not weights[:, without_estimate(parameters)].any()
    if parameters.basis.null is not None and not (as_tabulated and has_estimates):
        null, is_left_out = aliasing(parameters)
        moves = np.abs(weights @ null.T) > CANCELLED * (np.abs(weights) @ np.abs(null).T)
        if as_tabulated:
            moves &= ~is_left_out | (weights[:, ~parameters.identified] != 0)
        limits[moves.any(axis=1)] = np.nan
    return limits


def in_single_clusters(estimates: Estimates) -> Array:
    """Which coefficients have errors that a clustered covariance does not capture."""
    return np.isin(estimates.parameters.columns, estimates.single_cluster_terms)


def marked(
    estimates: Estimates, summary: Summary, limits: Array, uses: Array, names: Sequence[str]
) -> Summary:
    """With what the data leave open blanked and named. `uses` is (quantities, coefficients)."""
    in_one_cluster = uses[:, in_single_clusters(estimates)].any(axis=1)
    warn_of_limits(estimates, limits, in_one_cluster, names)
    has_no_error = (limits != 0) | in_one_cluster
    return {
        name: values + limits if name == "estimate" else np.where(has_no_error, np.nan, values)
        for name, values in summary.items()
    }


def warn_of_limits(
    estimates: Estimates,
    limits: Array,
    in_one_cluster: Array,
    names: Sequence[str],
    predicts: bool = False,
) -> None:
    def which(chosen: Array) -> str:
        return listing(dict.fromkeys(compress(names, chosen)), 6, str)

    if named := which(np.isnan(limits)):
        warn_undetermined(estimates, f"the result for {named} is", predicts)
    if named := which(np.isinf(limits)):
        warn(
            f"The result for {named} is a limit under separation, and has no Wald interval or "
            "test. map() and posterior() give one.",
            SeparationWarning,
        )
    if named := which(in_one_cluster & (limits == 0)):
        warn(
            f"There is no standard error for {named}: it depends on a term that single clusters "
            "determine, whose error clustering does not capture."
        )

"""An MLE's estimates beyond the plain ones: with sandwich errors, or made whole after loading."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from probreg.data.design import Design
from probreg.errors import DataError, listing
from probreg.fits.training import Training
from probreg.inference.mle import MaximumLikelihood, maximum_likelihood
from probreg.inference.variance import sandwich
from probreg.likelihood.likelihood import Likelihood
from probreg.report.mle_notes import errors_in_words
from probreg.results.design_based import design_based
from probreg.results.estimates import Estimates
from probreg.results.quantities.coefficients import tabulated_limits
from probreg.results.record import FitRecord, Sandwich
from probreg.results.uncertainty import DeltaMethod


def with_sandwich(
    plain: Estimates, design: Design, likelihood: Likelihood, mle: MaximumLikelihood, cluster: Any
) -> tuple[Estimates, Sandwich]:
    parameters = plain.parameters
    of_rows = sandwich.RowScores.of(design, likelihood, mle)
    point: DeltaMethod
    if design.schema.survey:
        point, size, scores = design_based(design, of_rows)
        kind = Sandwich("survey", survey=size)
    elif cluster is None:
        kind, scores = Sandwich("robust"), None
        point = DeltaMethod(mle.theta, sandwich.robust_covariance(design, of_rows))
    else:
        scores = sandwich.cluster_scores(design, of_rows, cluster)
        kind = Sandwich("clustered", cluster if isinstance(cluster, str) else None, len(scores))
        point = DeltaMethod(mle.theta, sandwich.clustered_covariance(scores, mle), len(scores) - 1)
    covariances: Any = np.array([point.covariance, mle.covariance])
    # Where no direction's variance has nearly vanished, no coefficient's has.
    if not linalg.lapack.dpotrf(covariances[0] - 1e-6 * covariances[1])[1]:
        return replace(plain, uncertainty=point), kind
    by_beta = parameters.to_data_units(parameters.to_data_units(covariances).mT)
    variances, usual = by_beta.diagonal(axis1=1, axis2=2)
    usual = np.where(tabulated_limits(plain) == 0, usual, np.nan)
    if vanished := sorted(set(parameters.columns[variances < 1e-10 * usual])):
        raise DataError(
            f"The standard error of {listing(plain.schema.terms[term] for term in vanished)} would "
            f"be 0 if {errors_in_words(kind, plain.schema)}, because the model fits the clusters "
            "or rows behind it exactly. Use more clusters, drop the terms that single one out, or "
            "use plain errors."
        )
    single = () if scores is None else sandwich.terms_of_single_clusters(parameters, scores, usual)
    return replace(plain, uncertainty=point, single_cluster_terms=single), kind


def with_whole_separation(saved: FitRecord, training: Training) -> Estimates:
    """What a saved file leaves out of a separated fit, from a refit."""
    estimates, mle = saved.estimates, maximum_likelihood(training.likelihood())
    signs: Any = estimates.separation
    point: Any = DeltaMethod(mle.theta, mle.covariance)
    of_rows = sandwich.RowScores(estimates.parameters, mle)
    assert mle.separation is not None
    if saved.sandwich and saved.sandwich.kind == "clustered":
        if len(mle.separation.directions) < len(signs.directions):
            # Some sum of infinite terms is finite, and its error needs the clusters' labels.
            way_out = "Nor does it hold the clusters, so fit the model again"
            return replace(estimates, separation=replace(signs, way_out=way_out))
        clustered: Any = estimates.uncertainty
        point = replace(clustered, theta=mle.theta)
    elif saved.schema.survey:
        point = design_based(training.design(), of_rows).uncertainty
    elif saved.sandwich:
        covariance = sandwich.robust_covariance(training.design(), of_rows)
        point = DeltaMethod(mle.theta, covariance)
    return replace(estimates, uncertainty=point, separation=mle.separation)

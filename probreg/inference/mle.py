"""Maximum likelihood, with aliased terms held at zero and separation taken to its limit."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from probreg.array_types import Array
from probreg.errors import ConvergenceError
from probreg.inference.objective import Objective, Restricted
from probreg.inference.optimiser import Optimum, maximise
from probreg.inference.separation import Separation
from probreg.inference.separation_search import find_separation, in_the_limit, pivots
from probreg.likelihood.likelihood import Likelihood
from probreg.limits import check_dense


@dataclass(frozen=True)
class MaximumLikelihood:
    """theta is flat and finite. It and its covariance are zero except at the `free` coordinates.

    Under separation `loglik` is the supremum. `rank` counts the coefficients that are not
    aliased, infinite ones included.
    """

    theta: Array
    covariance: Array
    loglik: float
    rank: int
    separation: Separation | None = None

    @property
    def free(self) -> Array:
        return self.covariance.diagonal() > 0


def maximum_likelihood(likelihood: Likelihood) -> MaximumLikelihood:
    check_dense(likelihood.size, "maximum likelihood")
    free = identified(likelihood)
    optimum = maximise_over(likelihood, free, likelihood.start(), exists=False)
    if _is_certain(optimum):
        return _result(optimum, free, likelihood, None)
    stalled = embed(optimum.theta, free)
    # An extreme outlier stalls the optimiser too, and can hide separation until it is passed.
    for patient in (False, True):
        if patient:
            stalled = embed(maximise_over(likelihood, free, stalled, exists=True).theta, free)
        separation = find_separation(likelihood, stalled)
        limit, finite, start = _finite_part(likelihood, separation, stalled)
        optimum = maximise_over(limit, finite, start, exists=patient)
        if optimum.converged if patient else _is_certain(optimum):
            return _result(optimum, finite, likelihood, separation)
    raise ConvergenceError(
        "The optimiser did not reach the maximum of the likelihood. Check the predictors for "
        "extreme values, such as codes for missing, or use map()."
    )


def identified(likelihood: Likelihood) -> Array:
    """Which coordinates of theta are not aliased."""
    return np.tile(likelihood.basis.identified, likelihood.schema.shape[0])


def maximise_over(objective: Objective, free: Array, start: Array, exists: bool) -> Optimum:
    """The optimum of the `free` coordinates, with the others at zero."""
    if not free.all():
        chosen = sparse.eye_array(len(free), format="csc")[:, np.flatnonzero(free)]
        objective = Restricted(objective, np.zeros(len(free)), chosen)
    if not free.any():
        value = objective.evaluate(np.zeros(0), information=False).value
        return Optimum(np.zeros(0), value, np.zeros((0, 0)), converged=True)
    return maximise(objective, start[free], exists)


def embed(values: Array, free: Array) -> Array:
    """A vector or a square matrix on the free coordinates, with zeros at the others."""
    whole = np.zeros((len(free),) * values.ndim)
    whole[np.ix_(*[free] * values.ndim)] = values
    return whole


def _finite_part(
    likelihood: Likelihood, separation: Separation | None, stalled: Array
) -> tuple[Likelihood, Array, Array]:
    """The likelihood in the limit, the coordinates that it determines, and a start for them."""
    free = identified(likelihood)
    if separation is None:
        return likelihood, free, stalled
    directions = separation.directions.reshape(-1, likelihood.size)
    infinite = pivots(directions)
    free[infinite] = False
    return in_the_limit(likelihood, separation), free, stalled - stalled[infinite] @ directions


def _is_certain(optimum: Optimum) -> bool:
    """Converged, and not merely so far out that rounding hides the slope."""
    if not optimum.converged or not len(optimum.theta):
        return optimum.converged
    unexplained = linalg.cholesky(optimum.information, check_finite=False).diagonal() ** 2
    return bool((unexplained > 1e-11 * (1 + optimum.information.diagonal())).all())


def _result(
    optimum: Optimum, free: Array, likelihood: Likelihood, separation: Separation | None
) -> MaximumLikelihood:
    covariance = optimum.covariance() if free.any() else optimum.information
    theta, rank = embed(optimum.theta, free), int(identified(likelihood).sum())
    return MaximumLikelihood(theta, embed(covariance, free), optimum.value, rank, separation)

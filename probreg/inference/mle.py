"""Maximum likelihood, with aliased terms held at zero and separation taken to its limit."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from probreg.array_types import Array, Matrix, inverse_from
from probreg.errors import ConvergenceError
from probreg.inference.optimise.objective import Objective, Restricted
from probreg.inference.optimise.optimiser import Optimum, maximise, newton_steps
from probreg.inference.separation.directions import Separation
from probreg.inference.separation.search import (
    check_not_hidden,
    completed,
    find_separation,
    in_the_limit,
    pivots,
)
from probreg.likelihood.likelihood import Likelihood
from probreg.limits import check_dense


@dataclass(frozen=True)
class MaximumLikelihood:
    """theta is flat and finite. It and its covariance are zero at one coordinate for each
    aliased or separating direction.

    Under separation `loglik` is the supremum. `rank` counts the coefficients that are not
    aliased, infinite ones included.
    """

    theta: Array
    covariance: Array
    loglik: float
    rank: int
    separation: Separation | None = None


def maximum_likelihood(likelihood: Likelihood) -> MaximumLikelihood:
    check_dense(likelihood.size, "maximum likelihood")
    top = supremum(likelihood, likelihood.parameters.start())
    covariance = top.subspace.covariance(top.optimum.information)
    separation = top.separation and completed(top.separation, likelihood)
    rank = int(likelihood.parameters.identified.sum())
    return MaximumLikelihood(top.optimum.theta, covariance, top.optimum.value, rank, separation)


def maximum_near(likelihood: Likelihood, start: Array) -> Array | None:
    """theta from a warm start, or None if the maximum may be infinite or not the only one."""
    if not (optimum := newton_steps(likelihood, start)).converged:
        optimum = maximise(likelihood, optimum.theta, exists=False)
    return optimum.theta if _is_certain(optimum) else None


@dataclass(frozen=True)
class Subspace:
    """The ways in which theta may move: orthonormal columns, or None for every way."""

    axes: Matrix | None

    @classmethod
    def of(cls, free: Array, held: Array | None = None) -> "Subspace":
        """Moves of the `free` coordinates that leave `held @ theta` as it is."""
        if held is None and free.all():
            return cls(None)
        chosen = sparse.eye_array(len(free), format="csc")[:, np.flatnonzero(free)]
        if held is None:
            return cls(chosen)
        return cls(chosen @ linalg.qr(held[:, free].T)[0][:, len(held) :])

    def maximise(self, objective: Objective, start: Array, exists: bool = True) -> Optimum:
        """The optimum's theta is whole, and its information is on the axes."""
        if self.axes is None:
            return maximise(objective, start, exists)
        if not self.axes.shape[1]:
            value = objective.evaluate(start, information=False).value
            return Optimum(start, value, np.zeros((0, 0)), converged=True)
        restricted = Restricted(objective, start, self.axes)
        optimum = maximise(restricted, np.zeros(self.axes.shape[1]), exists)
        return replace(optimum, theta=restricted.expand(optimum.theta))

    def project(self, information: Array) -> Array:
        return information if self.axes is None else self.axes.T @ information @ self.axes

    def covariance(self, information: Array) -> Array:
        """Of the whole theta, from a positive definite information on the axes."""
        inverse = information
        if len(information):
            inverse = inverse_from(linalg.lapack.dpotrf(information)[0])
        return inverse if self.axes is None else self.axes @ inverse @ self.axes.T

    def damped_inverse(self, information: Array) -> Array:
        """As `covariance`, for an information that may be singular to rounding."""
        ridge = 1e-12 * np.trace(information) + 1e-9
        return self.covariance(information + ridge * np.eye(len(information)))


@dataclass(frozen=True)
class Supremum:
    """The likelihood in the limit of any separation, and its maximum in what it determines."""

    limit: Likelihood
    subspace: Subspace
    optimum: Optimum
    separation: Separation | None


def supremum(
    likelihood: Likelihood, start: Array, held: Array | None = None, roughly: bool = False
) -> Supremum:
    """`held` has independent rows of weights on theta, whose values stay as at `start`.

    To start another search, the maximum is needed only `roughly`. Separation is found as surely.
    """
    limit, subspace = likelihood, Subspace.of(likelihood.parameters.identified, held)
    separation, dimensions, patient = None, 0, False
    if roughly and subspace.axes is None:
        near = newton_steps(limit, start, last_step=0.5)
        if _is_certain(near):
            check_not_hidden(limit, near.theta, dimensions)
            return Supremum(limit, subspace, near, None)
    while True:
        optimum = subspace.maximise(limit, start, exists=patient)
        if _is_certain(optimum):
            break
        found = find_separation(limit, optimum.theta, held)
        if found is not None and len(found.directions) > dimensions:
            separation, dimensions, patient = found, len(found.directions), False
            limit = in_the_limit(likelihood, found)
            subspace, start = _finite_part(likelihood, found, optimum.theta, held)
        elif not patient:
            # An extreme outlier stalls the optimiser too, and can hide separation behind it.
            start, patient = optimum.theta, True
        else:
            break
    if held is None:
        check_not_hidden(limit, optimum.theta, dimensions)
    if not optimum.converged:
        raise not_reached("the maximum of the likelihood")
    return Supremum(limit, subspace, optimum, separation)


def not_reached(what: str) -> ConvergenceError:
    return ConvergenceError(
        f"The optimiser did not reach {what}. Check the predictors for extreme values, such as "
        "codes for missing, or use map()."
    )


def _finite_part(
    likelihood: Likelihood, separation: Separation, stalled: Array, held: Array | None
) -> tuple[Subspace, Array]:
    """The moves that the limit determines, and `stalled` less its separating part."""
    directions = separation.directions
    infinite, free = pivots(directions), likelihood.parameters.identified
    free[infinite] = False
    return Subspace.of(free, held), stalled - stalled[infinite] @ directions


def _is_certain(optimum: Optimum) -> bool:
    """Converged, and not merely so far out that rounding hides the slope."""
    if not optimum.converged or not len(optimum.information):
        return optimum.converged
    unexplained = linalg.lapack.dpotrf(optimum.information)[0].diagonal() ** 2
    return bool((unexplained > 1e-11 * (1 + optimum.information.diagonal())).all())

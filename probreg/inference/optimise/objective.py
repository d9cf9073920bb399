"""What the optimiser maximises: a likelihood, with a prior or on a subspace."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from probreg.array_types import Array, Matrix, dense
from probreg.likelihood.likelihood import Evaluation
from probreg.predictors.parameters import Parameters
from probreg.priors.gaussian import GaussianPrior
from probreg.priors.roots import MOST_COLUMNS_OF_A_DENSE_ROOT


class Objective(Protocol):
    """A concave function of a flat vector."""

    @property
    def passes_are_costly(self) -> bool: ...

    def evaluate(self, theta: Array, information: bool) -> Evaluation: ...

    def rough_gradient(self, theta: Array) -> Array:
        """Good enough to place each logit to about 1e-7, and perhaps quicker than `evaluate`."""

    def largest_logit_change(self, theta: Array, step: Array) -> float:
        """The largest change that a step makes to a logit."""

    def pilot(self) -> "Objective | None":
        """A cheap estimate of this function, from a subsample of tall data."""


@dataclass(frozen=True)
class WorkingPrior:
    """A Gaussian on theta: log density = -|root (theta - mean)|² / 2, up to a constant."""

    mean: Array
    root: Matrix

    @classmethod
    def of(cls, prior: GaussianPrior, parameters: Parameters) -> "WorkingPrior":
        mean = parameters.to_working(prior.mean)
        if len(mean) > MOST_COLUMNS_OF_A_DENSE_ROOT:
            return cls(mean, prior.root @ parameters.sparse_contrasts())
        return cls(mean, dense(prior.root) @ parameters.contrasts())

    @cached_property
    def precision(self) -> Array:
        # A factor of many levels fills its part of the root, and then a sparse product is slow.
        root = dense(self.root) if 20 * self.root.size > np.prod(self.root.shape) else self.root
        return dense(root.T @ root)

    def value(self, theta: Array, factors: Array | None = None) -> Array:
        """theta is (coefficients,) or (batch, coefficients), here and in `gradient`.

        `factors` multiply the root's rows, for each of a batch: (batch, rows).
        """
        scores = self.root @ (theta - self.mean).T
        return -0.5 * np.square(scores if factors is None else scores * factors.T).sum(axis=0)

    def gradient(self, theta: Array) -> Array:
        return (self.root.T @ (self.root @ (self.mean - theta).T)).T


@dataclass(frozen=True)
class Penalised:
    """An objective plus a log prior."""

    inner: Objective
    prior: WorkingPrior

    @property
    def passes_are_costly(self) -> bool:
        return self.inner.passes_are_costly

    def evaluate(self, theta: Array, information: bool) -> Evaluation:
        value, gradient, curvature = self.inner.evaluate(theta, information)
        pull = self.prior.gradient(theta)
        return Evaluation(
            value + float(pull @ (theta - self.prior.mean)) / 2,
            gradient + pull,
            None if curvature is None else curvature + self.prior.precision,
        )

    def rough_gradient(self, theta: Array) -> Array:
        return self.inner.rough_gradient(theta) + self.prior.gradient(theta)

    def largest_logit_change(self, theta: Array, step: Array) -> float:
        return self.inner.largest_logit_change(theta, step)

    def pilot(self) -> "Penalised | None":
        pilot = self.inner.pilot()
        return None if pilot is None else replace(self, inner=pilot)


@dataclass(frozen=True)
class Restricted:
    """An objective of u, where theta = origin + directions @ u."""

    inner: Objective
    origin: Array
    directions: Matrix

    @property
    def passes_are_costly(self) -> bool:
        return self.inner.passes_are_costly

    def expand(self, u: Array) -> Array:
        return self.origin + self.directions @ u

    def evaluate(self, theta: Array, information: bool) -> Evaluation:
        value, gradient, curvature = self.inner.evaluate(self.expand(theta), information)
        if curvature is not None:
            curvature = self.directions.T @ curvature @ self.directions
        return Evaluation(value, self.directions.T @ gradient, curvature)

    def rough_gradient(self, theta: Array) -> Array:
        return self.directions.T @ self.inner.rough_gradient(self.expand(theta))

    def largest_logit_change(self, theta: Array, step: Array) -> float:
        return self.inner.largest_logit_change(self.expand(theta), self.directions @ step)

    def pilot(self) -> "Restricted | None":
        pilot = self.inner.pilot()
        return None if pilot is None else replace(self, inner=pilot)

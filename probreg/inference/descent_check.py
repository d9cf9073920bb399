"""Follows a descent to its end, and judges whether that is the optimum."""

import contextlib
import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from probreg.array_types import Array
from probreg.errors import ConvergenceError
from probreg.inference.descent import CrossEntropy, Epoch
from probreg.inference.mle import Subspace, maximum_likelihood
from probreg.inference.optimise.objective import Objective, Penalised, WorkingPrior
from probreg.likelihood.likelihood import Likelihood
from probreg.limits import MAX_DENSE_COEFFICIENTS, MAX_MAGNITUDE
from probreg.predictors.basis import Basis
from probreg.priors.gaussian import GaussianPrior

MOST_EPOCHS = 10_000
# How far a Newton step may move a logit: for a descent to stop, and to count as the optimum.
_FINISHED, _AT_THE_OPTIMUM = 1e-8, 1e-4
_EPOCHS_BEFORE_SUSPECTING_SEPARATION = 500
# Up to this many coefficients, exact checks cost little beside the descent itself.
_SMALL = 200


class Ending(NamedTuple):
    """`theta` is (J, terms) in the working basis, and `weights` is in the data's units.

    `status` is "converged", "stopped short", "oscillating", "diverged", "separated" or "unchecked".
    """

    status: str
    losses: Array
    loss: float
    weights: Array
    theta: Array
    covariance: Array | None


class ConvergenceMonitor:
    """Judges in the model's working basis, whatever coordinates the descent steps in."""

    def __init__(self, loss: CrossEntropy, working: Likelihood, prior: GaussianPrior | None):
        self._loss, self._working, self._has_prior = loss, working, prior is not None
        self._is_wide = working.size > MAX_DENSE_COEFFICIENTS
        self._objective: Objective = working
        self._subspace = Subspace.of(working.parameters.identified)
        if prior is not None:
            self._objective = Penalised(working, WorkingPrior.of(prior, working.parameters))
            self._subspace = Subspace(None)

    def follow(self, descent: Iterator[Epoch], epochs: int | None, noisy: bool) -> Ending:
        """For `epochs`, or with None, until there is no reason to go on."""
        with np.errstate(all="ignore"):
            first = latest = next(descent)
            losses: list[float] = []
            checkpoint, last_rise, overflowed = 10, -math.inf, False
            while len(losses) < (epochs or MOST_EPOCHS):
                losses.append(latest.loss)
                if overflowed := not _is_finite(epoch := next(descent)):
                    break
                if epoch.objective > latest.objective * (1 + 1e-9):
                    last_rise = len(losses)
                latest = epoch
                if epochs is None and len(losses) == checkpoint:
                    checkpoint += 10 + checkpoint // 4
                    if self._should_stop(first, latest, len(losses)):
                        break
            if overflowed or latest.objective > first.objective * (1.1 if noisy else 1 + 1e-9):
                status, covariance = "diverged", None
            else:
                status, covariance = self._verdict(latest, thorough=epochs is None)
        if status == "stopped short" and not noisy and last_rise > len(losses) - 10:
            status = "oscillating"
        weights = self._loss.likelihood.parameters.basis.to_data_units(latest.weights)
        theta = self._theta(latest)
        return Ending(status, np.array(losses), latest.loss, weights, theta, covariance)

    def _should_stop(self, first: Epoch, latest: Epoch, count: int) -> bool:
        if np.abs(latest.gradient).max() < 1e-6 and self._remaining(latest)[0] < _FINISHED:
            return True
        if count < _EPOCHS_BEFORE_SUSPECTING_SEPARATION:
            return False
        return latest.objective > first.objective or self._is_separated

    def _verdict(self, latest: Epoch, thorough: bool) -> tuple[str, Array | None]:
        remaining, covariance = self._remaining(latest)
        if remaining < _AT_THE_OPTIMUM:
            return "unchecked" if self._is_wide and not self._has_prior else "converged", covariance
        if (thorough or self._working.size <= _SMALL) and self._is_separated:
            return "separated", None
        return "stopped short", None

    def _remaining(self, epoch: Epoch) -> tuple[float, Array | None]:
        """How far a Newton step would move a logit, and the covariance here.

        A small gradient proves nothing: it is small under separation too.
        """
        theta = self._theta(epoch)
        theta = (
            theta if self._has_prior else without_aliased(theta, self._working.parameters.basis)
        ).ravel()
        if self._working.size > _SMALL:
            slope = np.abs(self._objective.evaluate(theta, information=False).gradient).max()
            if self._is_wide:
                # The curvature is too large to form, so a typical one stands in for it.
                return float(slope) / np.sqrt(self._loss.total), None
            if slope > 1e-3 * self._loss.total:
                return np.inf, None
        _, gradient, information = self._objective.evaluate(theta, information=True)
        assert information is not None
        information = self._subspace.project(information)
        root, failed = linalg.lapack.dpotrf(information)
        # So far out that the curvature is lost in rounding, the slope is lost too.
        floor = 0 if self._has_prior else 1e-11 * (1 + information.diagonal())
        if failed or not (root.diagonal() ** 2 > floor).all():
            return np.inf, None
        covariance = self._subspace.covariance(information)
        return self._objective.largest_logit_change(theta, covariance @ gradient), covariance

    def _theta(self, epoch: Epoch) -> Array:
        theta, own = self._loss.contrasts @ epoch.weights, self._loss.likelihood.parameters.basis
        basis = self._working.parameters.basis
        return theta if own is basis else basis.to_working(own.to_data_units(theta))

    @cached_property
    def _is_separated(self) -> bool:
        if not (self._has_prior or self._is_wide):
            with contextlib.suppress(ConvergenceError):
                return maximum_likelihood(self._working).separation is not None
        return False


def without_aliased(theta: Array, basis: Basis) -> Array:
    """The same fitted logits, with the aliased terms' shares moved to the other terms."""
    if basis.null is None or basis.lacks_relations:
        return theta
    return theta - theta[:, list(basis.aliased)] @ basis.null


def _is_finite(epoch: Epoch) -> bool:
    length = math.sqrt(np.vdot(epoch.weights, epoch.weights))
    return epoch.objective < MAX_MAGNITUDE and length < MAX_MAGNITUDE

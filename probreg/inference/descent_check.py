"""Follows a descent to its end, and judges whether that is the optimum."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from probreg.array_types import Array
from probreg.errors import ConvergenceError
from probreg.inference.descent import CrossEntropy, Epoch
from probreg.inference.mle import Subspace, supremum
from probreg.likelihood.likelihood import Likelihood
from probreg.limits import MAX_DENSE_COEFFICIENTS, MAX_MAGNITUDE
from probreg.predictors.basis import Basis

MOST_EPOCHS = 10_000
# How far a Newton step may move a logit: for a descent to stop, and to count as the optimum.
_FINISHED, _AT_THE_OPTIMUM = 1e-8, 1e-4
# Under separation it moves some logit by 1/2 or more. A shorter step leaves every linearised
# probability positive with a score of zero, and that rules separation out (Stiemke's lemma).
_NEAR_A_FINITE_OPTIMUM = 0.1
_EPOCHS_BEFORE_SUSPECTING_SEPARATION = 500
# Up to this many coefficients, exact checks cost little beside the descent itself.
_SMALL = 200


class Ending(NamedTuple):
    """`status` is "converged", "stopped short", "oscillating", "diverged", "separated" or
    "unchecked". `losses` has one for the start of each epoch."""

    status: str
    losses: Array
    last: Epoch
    covariance: Array | None


def follow(loss: CrossEntropy, descent: Iterator[Epoch], epochs: int | None, noisy: bool) -> Ending:
    """For `epochs`, or with None, until there is no reason to go on."""
    is_separated = functools.cache(lambda: loss.prior is None and _is_separated(loss.likelihood))
    losses: list[float] = []
    checkpoint, last_rise, overflowed = 10, -math.inf, False
    with np.errstate(all="ignore"):
        first = last = next(descent)
        for count, epoch in zip(range(1, (epochs or MOST_EPOCHS) + 1), descent, strict=False):
            losses.append(last.loss)
            length = math.sqrt(epoch.theta.dot(epoch.theta))
            if overflowed := not (epoch.objective < MAX_MAGNITUDE and length < MAX_MAGNITUDE):
                break
            if epoch.objective > last.objective * (1 + 1e-9):
                last_rise = count
            last = epoch
            if epochs is None and count == checkpoint:
                checkpoint += 10 + checkpoint // 4
                is_flat = np.abs(last.score).max() < 1e-6 * loss.total
                if is_flat and _remaining(loss, last)[0] < _FINISHED:
                    break
                is_late = count >= _EPOCHS_BEFORE_SUSPECTING_SEPARATION
                if is_late and (last.objective > first.objective or is_separated()):
                    break
        if overflowed or last.objective > first.objective * (1.1 if noisy else 1 + 1e-9):
            return Ending("diverged", np.array(losses), last, None)
        remaining, covariance = _remaining(loss, last)
        if remaining < _AT_THE_OPTIMUM:
            status = "unchecked" if covariance is None and loss.prior is None else "converged"
            return Ending(status, np.array(losses), last, covariance)
        status = "oscillating" if not noisy and last_rise > len(losses) - 10 else "stopped short"
        may_search = epochs is None or loss.likelihood.size <= _SMALL
        if may_search and not remaining < _NEAR_A_FINITE_OPTIMUM and is_separated():
            status = "separated"
    return Ending(status, np.array(losses), last, None)


def _remaining(loss: CrossEntropy, epoch: Epoch) -> tuple[float, Array | None]:
    """How far a Newton step would move a logit, and the covariance here.

    A small gradient proves nothing: it is small under separation too.
    """
    likelihood, slope = loss.likelihood, np.abs(epoch.score).max()
    if likelihood.size > MAX_DENSE_COEFFICIENTS:
        # The curvature is too large to form, so a typical one stands in for it.
        return slope / np.sqrt(loss.total), None
    if likelihood.size > _SMALL and slope > 1e-3 * loss.total:
        return np.inf, None
    information: Any = likelihood.evaluate(epoch.theta, information=True).information
    subspace = Subspace.of(likelihood.parameters.identified | (loss.prior is not None))
    information = subspace.project(information + (loss.prior.precision if loss.prior else 0))
    root, failed = linalg.lapack.dpotrf(information)
    # So far out that the curvature is lost in rounding, the slope is lost too.
    floor = 0 if loss.prior else 1e-11 * (1 + information.diagonal())
    if failed or not (root.diagonal() ** 2 > floor).all():
        return np.inf, None
    covariance = subspace.covariance(information)
    return likelihood.largest_logit_change(epoch.theta, covariance @ epoch.score), covariance


def _is_separated(likelihood: Likelihood) -> bool:
    if likelihood.size <= MAX_DENSE_COEFFICIENTS:
        with contextlib.suppress(ConvergenceError):
            return supremum(likelihood, likelihood.parameters.start()).separation is not None
    return False


def without_aliased(theta: Array, basis: Basis) -> Array:
    """The same fitted logits, with the aliased terms' shares moved to the other terms."""
    if basis.null is None or basis.lacks_relations:
        return theta
    return theta - theta[:, list(basis.aliased)] @ basis.null

"""The textbook fit: gradient descent on the mean cross-entropy."""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.frames.source import in_memory
from probreg.errors import (
    CollinearityWarning,
    ConvergenceWarning,
    DataError,
    SeparationWarning,
    check_count,
    warn,
)
from probreg.fits.base import Fit
from probreg.fits.training import Training
from probreg.inference import descent
from probreg.inference.descent import CrossEntropy, Epoch
from probreg.inference.descent_check import ConvergenceMonitor, Ending, without_aliased
from probreg.likelihood.likelihood import Likelihood
from probreg.limits import MAX_DENSE_COEFFICIENTS
from probreg.predictors.basis import Basis
from probreg.predictors.parameters import Parameters
from probreg.priors.gaussian import GaussianPrior
from probreg.priors.spec import Prior
from probreg.report.mle_notes import aliasing_note
from probreg.results.description import Description
from probreg.results.estimates import Estimates
from probreg.results.record import Descent, FitRecord
from probreg.results.tables import label_index
from probreg.results.uncertainty import DeltaMethod

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_EPOCHS_OF_MINI_BATCHES = 100
_PROBLEMS = {
    "diverged": "Gradient descent diverged: after {epochs} the loss is above where it began, or "
    "out of range, and the estimates mean nothing. {smaller}",
    "oscillating": "Gradient descent stopped short of the optimum after {epochs}, with the loss "
    "rising and falling, so it gives no intervals. {smaller}",
    "stopped short": "Gradient descent stopped short of the optimum after {epochs}, so it gives "
    "no intervals. Run more epochs of the full batch, or use mle() or map().",
    "separated": "Gradient descent cannot converge, and stopped after {epochs}: the classes are "
    "separated, so no finite maximum-likelihood estimate exists and the weights grow without "
    "limit. mle() names the terms. Pass a prior for an optimum that exists.",
    "unchecked": "The gradient vanished after {epochs}, but with over {limit:,} coefficients, "
    "separation cannot be ruled out. Pass a prior for an optimum that exists.",
}


class NoOptimumWarning(ConvergenceWarning, SeparationWarning):
    """A descent fell short because the classes are separated."""


@dataclass(frozen=True, eq=False, repr=False)
class DescentFit(Fit):
    """Where gradient descent ended. It has intervals only if that is the optimum.

    Short of it, predictions are those of the weights as they stand, aliased terms included.
    """

    method = "gradient_descent"

    @property
    def losses(self) -> Array:
        """The mean cross-entropy at the start of each epoch, without any prior's penalty."""
        return self._descent.losses.copy()

    @property
    def converged(self) -> bool:
        """Whether the descent ended at the optimum."""
        return self._descent.status == "converged"

    @property
    def weights(self) -> pd.DataFrame:
        """The loop's own vectors, in the data's units: the event's, or a row for each class."""
        classes = label_index(self._schema.classes[-len(self._descent.weights) :])
        return pd.DataFrame(self._descent.weights, classes, self.terms, copy=True)

    def plot_losses(self, ax: "Axes | None" = None) -> "Figure":
        """The loss against the epoch."""
        from probreg.report.plots.losses import plot_losses

        return plot_losses(self._descent.losses, self._descent.status, ax)

    @property
    def _descent(self) -> Descent:
        assert self._record.descent is not None
        return self._record.descent

    def _tabulated(self) -> Estimates:
        parameters = replace(self._estimates.parameters, basis=self._descent.basis)
        point: Any = self._estimates.uncertainty
        theta = without_aliased(parameters.predictor.matrix(point.theta), parameters.basis)
        return Estimates(parameters, replace(point, theta=theta.ravel()))

    def _fit_again(self, training: Training) -> "DescentFit":
        if not self.converged:
            raise DataError(
                "This descent stopped short of the optimum, so no crude odds ratio goes with it. "
                "Use mle() or map()."
            )
        return fit_descent(training, prior=self._prior_for(training))

    def _fit_to_predict(self, training: Training) -> "DescentFit":
        return fit_descent(training, prior=self._prior_for(training), **self._setting("schedule"))

    def _problem(self) -> str:
        count = len(self._descent.losses)
        return _PROBLEMS.get(self._descent.status, "").format(
            epochs=f"{count:,} epoch{'s' * (count > 1)}",
            smaller="Use a smaller learning_rate, or leave it out for a safe one.",
            limit=MAX_DENSE_COEFFICIENTS,
        )

    def _describe(self) -> Description:
        notes = [self._problem(), aliasing_note(self._tabulated())]
        interval = None
        if self._estimates.uncertainty.has_intervals:
            interval = "Wald" if self._record.prior is None else "Laplace"
        if self._schema.sampling_weights:
            notes.append("With sampling weights, intervals need sandwich errors: use mle().")
        if self._record.prior is not None:
            notes.append(self._record.prior.caution)
        elif self._schema.size > MAX_DENSE_COEFFICIENTS:
            notes.append("This model is too large to search for aliased terms, so none is marked.")
        ending = f", with {interval} intervals at the optimum" if interval else ""
        return Description(
            title="Gradient descent",
            interval=interval,
            how=f"Estimates are from gradient descent on the mean cross-entropy{ending}.",
            prior=None if self._record.prior is None else self._record.prior.description,
            facts=(
                ("Steps", self._descent.steps),
                ("Epochs", f"{len(self._descent.losses):,} ({self._descent.status})"),
                ("Loss", f"{self._descent.losses[0]:.5g} to {-self.loglik / self.nobs:z.5g}"),
            ),
            notes=tuple(note for note in notes if note),
        )


def fit_descent(
    training: Training,
    learning_rate: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    standardize: bool = True,
    prior: Prior = None,
    seed: int | None = None,
) -> DescentFit:
    _check_settings(learning_rate, epochs, batch_size, standardize, seed)
    given = {"learning_rate": learning_rate, "epochs": epochs, "batch_size": batch_size}
    given |= {"standardize": standardize, "seed": seed}
    design, working = training.design(), training.likelihood()
    working.parameters.family.require("largest_curvature", "gradient_descent()")
    stated = None if prior is None else training.log_posterior(prior).stated
    if stated and stated.learned:
        raise DataError(
            'gradient_descent() does not take ScaledNormal(sd="learn"). Use map(), or give sd a '
            "number, such as the one in that fit's slope_sd()."
        )
    if batch_size is not None and batch_size >= design.schema.n_rows:
        batch_size = None
    automatic = learning_rate is None and epochs is None and batch_size is None
    whitened = automatic and standardize and working.size <= MAX_DENSE_COEFFICIENTS
    own = working
    if not whitened:
        own = Likelihood.of(design, _basis(design, standardize)).on(training.device)
    loss = CrossEntropy(own, stated)
    if batch_size is not None:
        epochs = epochs or _EPOCHS_OF_MINI_BATCHES
        run, steps = _in_batches(loss, design, learning_rate, epochs, batch_size, seed)
    elif automatic:
        run = descent.accelerated(loss, loss.preconditioner() if standardize else np.asarray)
        steps = "full batch, safe rate, Nesterov momentum"
    else:
        rate = float(learning_rate or 1 / loss.curvature_bound())
        run, steps = descent.full_batch(loss, rate), f"full batch, rate {rate:.3g}"
    steps += f", {'whitened' if whitened else 'standardized' if standardize else 'raw'} columns"
    ending = ConvergenceMonitor(loss, working, stated).follow(run, epochs, batch_size is not None)
    record = _record(ending, working.parameters, steps, stated)
    fit = DescentFit(record, training, _settings={"prior": copy.copy(prior), "schedule": given})
    if note := aliasing_note(fit._tabulated()):
        warn(note, CollinearityWarning)
    if problem := fit._problem():
        warn(problem, NoOptimumWarning if ending.status == "separated" else ConvergenceWarning)
    return fit


def _record(
    ending: Ending, working: Parameters, steps: str, prior: GaussianPrior | None
) -> FitRecord:
    parameters = working if prior is None else working.regularised()
    schema, basis = parameters.schema, parameters.basis
    if ending.status == "converged":
        covariance = None if schema.sampling_weights else ending.covariance
        point = DeltaMethod(without_aliased(ending.theta, basis).ravel(), covariance)
    else:
        parameters, point = parameters.regularised(), DeltaMethod(ending.theta.ravel(), None)
    loglik = -ending.loss * sum(schema.class_weights)
    course = Descent(basis, ending.losses, ending.weights, ending.status, steps)
    estimates = Estimates(parameters, point)
    return FitRecord("gradient_descent", estimates, loglik, prior=prior, descent=course)


def _in_batches(
    loss: CrossEntropy, design: Design, rate: float | None, epochs: int, size: int, seed: int | None
) -> tuple[Iterator[Epoch], str]:
    """The descent, and words for its steps."""
    way_out = "Leave batch_size out, or pass frame.compute()."
    rows = descent.one_block(loss, in_memory(design.observations, "Drawing batches", way_out))
    if rate is not None:
        run = descent.mini_batch(loss, rows, size, itertools.repeat(float(rate)), seed)
        return run, f"batches of {size:,}, rate {rate:.3g}"
    # At a fixed rate, the batches' noise would never die down.
    rate = descent.safe_batch_rate(loss, rows, size)
    run = descent.mini_batch(loss, rows, size, np.linspace(rate, 0, epochs, endpoint=False), seed)
    return run, f"batches of {size:,}, rate falling from {rate:.3g} to 0"


def _basis(design: Design, standardize: bool) -> Basis:
    """The columns that the descent steps on: as they are, or with mean 0 and sd 1."""
    intercept = design.schema.encoder.intercept
    count = len(design.schema.terms) - intercept
    if not standardize:
        return Basis(intercept, np.zeros(count), np.ones(count))
    moments = design.moments
    centred = np.full(count, intercept)
    rows = design.observations
    if rows.is_local and rows.collect(lambda part: sparse.issparse(part.x))[0]:
        # Centring a column that has zeros would fill it in.
        centred &= (moments.low > 0) | (moments.high < 0)
    scale = np.where(centred, moments.sd, np.sqrt(moments.variance + moments.mean**2))
    return Basis(intercept, moments.mean * centred, np.where(scale > 0, scale, 1))


def _check_settings(rate: Any, epochs: Any, batch_size: Any, standardize: Any, seed: Any) -> None:
    is_number = isinstance(rate, Real) and not isinstance(rate, bool)
    if rate is not None and not (is_number and 0 < rate < np.inf):
        raise DataError(f"learning_rate must be a positive number, such as 0.1, not {rate!r}.")
    if not isinstance(standardize, bool | np.bool_):
        raise DataError(f"standardize must be True or False, not {standardize!r}.")
    counts = (("epochs", epochs, 1), ("batch_size", batch_size, 1), ("seed", seed, 0))
    for name, value, least in counts:
        if value is not None:
            check_count(name, value, least)

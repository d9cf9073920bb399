"""The textbook fit: gradient descent on the mean cross-entropy."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.array_types import Array, Matrix, dense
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
from probreg.inference.descent_check import Ending, follow, without_aliased
from probreg.limits import MAX_DENSE_COEFFICIENTS
from probreg.predictors.basis import Basis
from probreg.priors.gaussian import GaussianPrior
from probreg.priors.spec import Prior
from probreg.report.mle_notes import aliasing_note
from probreg.report.models import count
from probreg.results.description import Description, Note
from probreg.results.estimates import Estimates
from probreg.results.record import Descent, FitRecord
from probreg.results.tables import label_index
from probreg.results.uncertainty import DeltaMethod
from probreg.threads import blas_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_EPOCHS_OF_MINI_BATCHES = 100
_MOST_DENSE_COLUMNS = 200
_AUTOMATIC = "full batch, safe rate, Nesterov momentum"
_PROBLEMS = {
    "diverged": "Gradient descent diverged: after {epochs} the loss is above where it began, or "
    "out of range, and the estimates mean nothing.",
    "oscillating": "Gradient descent stopped short of the optimum after {epochs}, with the loss "
    "rising and falling, so it gives no intervals.",
    "stopped short": "Gradient descent stopped short of the optimum after {epochs}, so it gives "
    "no intervals.",
    "separated": "Gradient descent cannot converge, and stopped after {epochs}: the classes are "
    "separated, so no finite maximum-likelihood estimate exists and the weights grow without "
    "limit.",
    "unchecked": "The gradient vanished after {epochs}, but with over {limit:,} coefficients, "
    "separation cannot be ruled out.",
}
_ADVICE = {
    "diverged": "Use a smaller learning_rate, or leave it out for a safe one.",
    "oscillating": "Use a smaller learning_rate, or leave it out for a safe one.",
    "stopped short": "Run more epochs of the full batch, or use mle() or map().",
    "separated": "mle() names the terms. Pass a prior for an optimum that exists.",
    "unchecked": "Pass a prior for an optimum that exists.",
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

    def _problem(self) -> Note | None:
        if (status := self._descent.status) not in _PROBLEMS:
            return None
        epochs = count(len(self._descent.losses), "epoch")
        finding = _PROBLEMS[status].format(epochs=epochs, limit=MAX_DENSE_COEFFICIENTS)
        return Note(finding, _ADVICE[status])

    def _describe(self) -> Description:
        notes = [self._problem(), aliasing_note(self._tabulated())]
        interval = None
        if self._estimates.uncertainty.has_intervals:
            interval = "Wald" if self._record.prior is None else "Laplace"
        if self._schema.sampling_weights:
            finding = "With sampling weights, intervals need sandwich errors."
            notes.append(Note(finding, "use mle().", joint=":"))
        if self._record.prior is not None:
            notes.append(Note(self._record.prior.caution or ""))
        elif self._schema.size > MAX_DENSE_COEFFICIENTS:
            notes.append(
                Note("This model is too large to search for aliased terms, so none is marked.")
            )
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
    elif batch_size is not None:
        epochs = epochs or _EPOCHS_OF_MINI_BATCHES
    with blas_for(working.size):
        loss = CrossEntropy(working, stated)
        run, steps = _descent(loss, design, learning_rate, epochs, batch_size, standardize, seed)
        ending = follow(loss, run, epochs, noisy=batch_size is not None)
    record = _record(ending, loss, steps, stated)
    fit = DescentFit(record, training, _settings={"prior": copy.copy(prior), "schedule": given})
    if note := aliasing_note(fit._tabulated()):
        warn(note, CollinearityWarning)
    if problem := fit._problem():
        warn(problem, NoOptimumWarning if ending.status == "separated" else ConvergenceWarning)
    return fit


def _record(
    ending: Ending, loss: CrossEntropy, steps: str, prior: GaussianPrior | None
) -> FitRecord:
    working, theta = loss.likelihood.parameters, ending.last.theta
    parameters = working if prior is None else working.regularised()
    course = Descent(parameters.basis, ending.losses, loss.weights(theta), ending.status, steps)
    if ending.status == "converged":
        covariance = None if working.schema.sampling_weights else ending.covariance
        theta = without_aliased(theta.reshape(loss.shape), parameters.basis).ravel()
        estimates = Estimates(parameters, DeltaMethod(theta, covariance))
    else:
        estimates = Estimates(parameters.regularised(), DeltaMethod(theta, None))
    loglik = -ending.last.loss * loss.total
    return FitRecord("gradient_descent", estimates, loglik, prior=prior, descent=course)


def _descent(
    loss: CrossEntropy,
    design: Design,
    rate: float | None,
    epochs: Any,
    batch_size: int | None,
    standardize: bool,
    seed: int | None,
) -> tuple[Iterator[Epoch], str]:
    """The descent, and words for its steps."""
    automatic = rate is None and epochs is None
    if automatic and standardize and loss.likelihood.size <= MAX_DENSE_COEFFICIENTS:
        return descent.accelerated(loss, loss.whitened()), f"{_AUTOMATIC}, whitened columns"
    columns = _columns(design, loss.likelihood.parameters.basis, standardize)
    on = f"{'standardized' if standardize else 'raw'} columns"
    if automatic:
        columns = loss.rescaled(columns) if standardize else columns
        return descent.accelerated(loss, columns), f"{_AUTOMATIC}, {on}"
    if batch_size is None:
        rate = float(rate or 1 / loss.curvature_bound(columns))
        return descent.full_batch(loss, columns, rate), f"full batch, rate {rate:.3g}, {on}"
    way_out = "Leave batch_size out, or pass frame.compute()."
    rows = descent.one_block(loss, in_memory(design.observations, "Drawing batches", way_out))
    if rate is None:
        # At a fixed rate, the batches' noise would never die down.
        first = descent.safe_batch_rate(loss, columns, rows, batch_size)
        rates = np.linspace(first, 0, epochs, endpoint=False)
    else:
        rates = np.full(epochs, float(rate))
    pace = f"falling from {rates[0]:.3g} to 0" if rate is None else f"{rate:.3g}"
    run = descent.mini_batch(loss, columns, rows, batch_size, rates, seed)
    return run, f"batches of {batch_size:,}, rate {pace}, {on}"


def _columns(design: Design, working: Basis, standardize: bool) -> Matrix:
    """What turns the working columns into the data's own, or into ones of mean 0 and sd 1."""
    centre: Any = 0
    scale: Any = 1
    if standardize:
        moments, rows = design.moments, design.observations
        centred = np.full(len(working.scale), working.intercept)
        if rows.is_local and rows.collect(lambda part: sparse.issparse(part.x))[0]:
            # Centring a column that has zeros would fill it in.
            centred &= (moments.low > 0) | (moments.high < 0)
        scale = np.where(centred, moments.sd, np.sqrt(moments.variance + moments.mean**2))
        centre, scale = moments.mean * centred, np.where(scale > 0, scale, 1)
    own = Basis(working.intercept, (centre - working.centre) / working.scale, scale / working.scale)
    columns = own.contrasts(slice(None)) if own.width <= _MOST_DENSE_COLUMNS else own.transform
    return (
        columns if working.rotation is None else np.linalg.solve(working.rotation, dense(columns))
    )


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

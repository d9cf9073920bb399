"""The posterior's mode, with Laplace intervals."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from probreg.fits.base import Fit
from probreg.fits.training import Training
from probreg.inference.learned import at_marginal_mode, widened_covariance
from probreg.inference.mode import LogPosterior
from probreg.inference.ordered import curves_touch
from probreg.inference.variance.laplace_check import USE_POSTERIOR, laplace_problem
from probreg.limits import MAX_DENSE_COEFFICIENTS
from probreg.priors.spec import Prior
from probreg.report.slope_sd import mode_problem, slope_sd_facts, slope_sd_table
from probreg.results.description import Description, Note
from probreg.results.estimates import Estimates
from probreg.results.record import FitRecord
from probreg.results.uncertainty import DeltaMethod


@dataclass(frozen=True, eq=False, repr=False)
class MAPFit(Fit):
    """The mode of the posterior. Its intervals are those of the Gaussian that matches it there.

    With over 5,000 coefficients there are no intervals, and their columns hold NaN.
    """

    method = "map"

    def slope_sd(self, level: float = 0.95) -> pd.DataFrame:
        """Under `ScaledNormal(sd="learn")`, one row of sd, lower, upper. `sd` is the mode."""
        return slope_sd_table(self._prior, level)

    @cached_property
    def _laplace(self) -> Any:
        """A wide fit finds its covariance only when an interval is asked for."""
        point = self._estimates.uncertainty
        if point.has_intervals or self._schema.size > MAX_DENSE_COEFFICIENTS:
            return point
        return DeltaMethod(point.theta, self._target().covariance(point.theta))

    @property
    def _laplace_problem(self) -> Note | None:
        point = self._laplace
        if not point.has_intervals:
            return Note(
                f"There are no intervals: the model has {self._schema.size:,} coefficients, and "
                f"the limit for intervals is {MAX_DENSE_COEFFICIENTS:,}."
            )
        if self._record.findings.get("curves_touch"):
            return Note(
                "The mode lies on a boundary: the curves of two cuts touch at some training "
                "rows, where the class between them has a probability of 0. The Laplace "
                "intervals ignore that boundary.",
                "use posterior(), or take a term out of each_cut().",
                joint=":",
            )
        if note := mode_problem(self._prior, self._schema):
            return note
        problem = self._finding("laplace_problem", self._check_laplace)
        return problem and Note.from_text(problem, USE_POSTERIOR)

    def _check_laplace(self) -> str | None:
        """With a learned sd, of the posterior given that sd."""
        target, point = self._target(), self._laplace
        covariance = target.covariance(point.theta) if self._prior.learned else point.covariance
        return laplace_problem(target, point.theta, covariance)

    def _target(self) -> LogPosterior:
        return LogPosterior.of(self._rows("The Laplace approximation").likelihood(), self._prior)

    def _with_intervals(self) -> Estimates:
        return replace(self._estimates, uncertainty=self._laplace)

    def _fit_again(self, training: Training) -> "MAPFit":
        return fit_map(training, self._prior_for(training))

    def _describe(self) -> Description:
        has_intervals = self._laplace.has_intervals
        intervals = "intervals from the Laplace approximation" if has_intervals else "no intervals"
        if self._prior.learned:
            intervals += ", which allow for the uncertainty in the learned sd"
        return Description(
            title="MAP",
            interval="Laplace" if has_intervals else None,
            how=f"The posterior mode (MAP) has {intervals}.",
            prior=self._prior.description,
            facts=(
                ("Log-likelihood at the mode", f"{self.loglik:,.2f}"),
                *slope_sd_facts(self._prior),
            ),
            notes=tuple(filter(None, (self._laplace_problem, Note(self._prior.caution or "")))),
        )


def fit_map(training: Training, prior: Prior) -> MAPFit:
    target = training.log_posterior(prior)
    likelihood = target.likelihood
    if target.stated.learned:
        target, mode = at_marginal_mode(target)
        theta, covariance = mode.theta, widened_covariance(target, mode)
        loglik = float(likelihood.value(theta))
    elif target.is_wide:
        theta, covariance = target.matrix_free_mode(), None
        loglik = float(likelihood.value(theta))
    else:
        mode = target.mode()
        theta, covariance = mode.theta, mode.covariance()
        loglik = mode.value - float(target.prior.value(theta))
    estimates = Estimates(likelihood.parameters.regularised(), DeltaMethod(theta, covariance))
    record = FitRecord("map", estimates, loglik, prior=target.stated)
    if training.schema.each_cut:
        record.findings["curves_touch"] = curves_touch(likelihood, theta)
    return MAPFit(record, training, _settings={"prior": copy.copy(prior)})

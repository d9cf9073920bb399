"""The posterior's mode, with Laplace intervals."""

from dataclasses import dataclass, replace
from functools import cached_property

from probreg.array_types import Array
from probreg.fits.base import Fit
from probreg.fits.training import Training
from probreg.inference.mode import LogPosterior
from probreg.inference.variance.laplace_check import laplace_problem
from probreg.limits import MAX_DENSE_COEFFICIENTS
from probreg.priors.gaussian import GaussianPrior
from probreg.priors.spec import Prior
from probreg.results.description import Description
from probreg.results.estimates import PointEstimates


@dataclass(frozen=True, eq=False, repr=False)
class MAPFit(Fit):
    """The mode of the posterior. Its intervals are those of the Gaussian that matches it there.

    With over 5,000 coefficients there are no intervals, and their columns hold NaN.
    """

    _estimates: PointEstimates
    _prior: GaussianPrior

    method = "map"

    @cached_property
    def _covariance(self) -> Array | None:
        """A wide fit finds it only when an interval is asked for."""
        if self._estimates.covariance is not None or self._schema.size > MAX_DENSE_COEFFICIENTS:
            return self._estimates.covariance
        return self._target().covariance(self._estimates.theta.ravel())

    @cached_property
    def _laplace_problem(self) -> str | None:
        if self._covariance is None:
            return (
                f"There are no intervals: the model has {self._schema.size:,} coefficients, and "
                f"the limit for intervals is {MAX_DENSE_COEFFICIENTS:,}."
            )
        return laplace_problem(self._target(), self._estimates.theta.ravel(), self._covariance)

    def _target(self) -> LogPosterior:
        return LogPosterior.of(self._rows("The Laplace approximation").likelihood(), self._prior)

    def _with_intervals(self) -> PointEstimates:
        if self._covariance is self._estimates.covariance:
            return self._estimates
        return replace(self._estimates, covariance=self._covariance)

    def _describe(self) -> Description:
        has_intervals = self._covariance is not None
        intervals = "intervals from the Laplace approximation" if has_intervals else "no intervals"
        return Description(
            title="MAP",
            interval="Laplace" if has_intervals else None,
            how=f"The posterior mode (MAP) has {intervals}.",
            prior=self._prior.description,
            facts=(("Log-likelihood at the mode", f"{self.loglik:,.2f}"),),
            notes=tuple(note for note in (self._laplace_problem, self._prior.caution) if note),
        )


def fit_map(training: Training, prior: Prior) -> MAPFit:
    target = training.log_posterior(prior)
    likelihood = target.likelihood
    if target.is_wide:
        theta, covariance = target.matrix_free_mode(), None
        loglik = float(likelihood.value(theta))
    else:
        mode = target.mode()
        theta, covariance = mode.theta, mode.covariance()
        loglik = mode.value - float(target.prior.value(theta))
    basis = likelihood.basis.regularised()
    estimates = PointEstimates(training.schema, basis, likelihood.shaped(theta), covariance)
    return MAPFit(estimates, loglik, training, target.stated)

"""The posterior's mode, with Laplace intervals."""

from dataclasses import dataclass
from functools import cached_property

from probreg.fits.base import Fit
from probreg.fits.training import Training
from probreg.inference.mode import LogPosterior
from probreg.priors.gaussian import GaussianPrior
from probreg.priors.spec import Prior
from probreg.results.description import Description
from probreg.results.estimates import PointEstimates


@dataclass(frozen=True, eq=False, repr=False)
class MAPFit(Fit):
    """The mode of the posterior. Its intervals are those of the Gaussian that matches it there."""

    _estimates: PointEstimates
    _prior: GaussianPrior

    method = "map"

    @cached_property
    def _laplace_problem(self) -> str | None:
        from probreg.inference.laplace_check import laplace_problem

        theta, covariance = self._estimates.theta, self._estimates.covariance
        assert covariance is not None
        target = LogPosterior.of(self._rows("The Laplace check").likelihood(), self._prior)
        return laplace_problem(target, theta.ravel(), covariance)

    def _describe(self) -> Description:
        notes = [self._laplace_problem, self._prior.caution]
        return Description(
            title="MAP",
            interval="Laplace",
            how="The posterior mode (MAP) has intervals from the Laplace approximation.",
            prior=self._prior.description,
            facts=(("Log-likelihood at the mode", f"{self.loglik:,.2f}"),),
            notes=tuple(note for note in notes if note),
        )


def fit_map(training: Training, prior: Prior) -> MAPFit:
    target = training.log_posterior(prior)
    mode, likelihood = target.mode(), target.likelihood
    estimates = PointEstimates(
        training.schema,
        likelihood.basis.regularised(),
        likelihood.shaped(mode.theta),
        mode.covariance(),
    )
    return MAPFit(
        estimates, mode.value - float(target.prior.value(mode.theta)), training, target.stated
    )

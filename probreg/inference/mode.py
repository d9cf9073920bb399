"""The posterior's mode, and the Gaussian that matches it there."""

from dataclasses import dataclass

from probreg.array_types import Array
from probreg.errors import ConvergenceError
from probreg.inference.objective import Penalised, WorkingPrior
from probreg.inference.optimiser import Optimum, maximise
from probreg.likelihood.likelihood import Likelihood
from probreg.priors.gaussian import GaussianPrior


@dataclass(frozen=True)
class LogPosterior:
    """Up to a constant. theta is (coefficients,) or (batch, coefficients)."""

    likelihood: Likelihood
    prior: WorkingPrior
    stated: GaussianPrior

    @classmethod
    def of(cls, likelihood: Likelihood, prior: GaussianPrior) -> "LogPosterior":
        return cls(likelihood, WorkingPrior.of(prior, likelihood.basis), prior)

    def value(self, theta: Array) -> Array:
        return self.likelihood.value(theta) + self.prior.value(theta)

    def gradient(self, theta: Array) -> Array:
        return self.likelihood.gradient(theta) + self.prior.gradient(theta)

    def mode(self) -> Optimum:
        optimum = maximise(Penalised(self.likelihood, self.prior), self.likelihood.start())
        if not optimum.converged:
            raise ConvergenceError(
                "The optimiser did not reach the posterior's mode. Check the predictors for "
                "extreme values, such as codes for missing, or use a narrower prior."
            )
        return optimum

"""The posterior's mode, and the Gaussian that matches it there."""

from dataclasses import dataclass

from probreg.array_types import Array
from probreg.errors import ConvergenceError
from probreg.inference.optimise.matrix_free import find_mode
from probreg.inference.optimise.objective import Penalised, WorkingPrior
from probreg.inference.optimise.optimiser import Optimum, maximise
from probreg.inference.ordered import kept_in_order, maximise_in_order
from probreg.likelihood.likelihood import Likelihood
from probreg.limits import MAX_DENSE_COEFFICIENTS
from probreg.priors.gaussian import GaussianPrior

_MOST_COEFFICIENTS_FOR_NEWTON = 1_000


@dataclass(frozen=True)
class LogPosterior:
    """Up to a constant. theta is (coefficients,) or (batch, coefficients).

    It is -inf where an ordered outcome's logits are out of order at any training row.
    """

    likelihood: Likelihood
    prior: WorkingPrior
    stated: GaussianPrior

    @classmethod
    def of(cls, likelihood: Likelihood, prior: GaussianPrior) -> "LogPosterior":
        if likelihood.schema.each_cut:
            likelihood = kept_in_order(likelihood)
        return cls(likelihood, WorkingPrior.of(prior, likelihood.parameters), prior)

    def value(self, theta: Array) -> Array:
        return self.likelihood.value(theta) + self.prior.value(theta)

    def values(self, theta: Array) -> Array:
        """`value` for a batch of any length."""
        return self.likelihood.values(theta) + self.prior.value(theta)

    def gradient(self, theta: Array) -> Array:
        return self.likelihood.gradient(theta) + self.prior.gradient(theta)

    def mode(self, start: Array | None = None) -> Optimum:
        objective = Penalised(self.likelihood, self.prior)
        if self.likelihood.schema.each_cut:
            optimum = maximise_in_order(objective, self.likelihood)
        else:
            start = self.likelihood.parameters.start() if start is None else start
            optimum = maximise(objective, start)
        if not optimum.converged:
            raise _not_reached()
        return optimum

    @property
    def is_wide(self) -> bool:
        """Whether the mode is better found without the information matrix."""
        likelihood = self.likelihood
        has_costly_passes = likelihood.pilot_rows is not None or likelihood.passes_are_costly
        if has_costly_passes or likelihood.schema.each_cut:
            return likelihood.size > MAX_DENSE_COEFFICIENTS
        return likelihood.size > _MOST_COEFFICIENTS_FOR_NEWTON

    def matrix_free_mode(self) -> Array:
        theta = find_mode(self.likelihood, self.prior)
        if theta is not None:
            return theta
        if self.likelihood.size > MAX_DENSE_COEFFICIENTS:
            raise _not_reached()
        return self.mode().theta

    def covariance(self, theta: Array) -> Array:
        """Of the Laplace approximation at a mode."""
        value, _, information = Penalised(self.likelihood, self.prior).evaluate(theta, True)
        assert information is not None
        return Optimum(theta, value, information, converged=True).covariance()


def _not_reached() -> ConvergenceError:
    return ConvergenceError(
        "The optimiser did not reach the posterior's mode. Check the predictors for extreme "
        "values, such as codes for missing, or use a narrower prior."
    )

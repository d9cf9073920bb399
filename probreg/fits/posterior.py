"""The full posterior, as draws."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from probreg.array_types import Array
from probreg.errors import names_its_keywords
from probreg.fits.base import Fit
from probreg.fits.training import Training
from probreg.inference.sampling.record import Run
from probreg.limits import check_dense
from probreg.priors.gaussian import GaussianPrior
from probreg.priors.spec import Prior
from probreg.results.description import Description
from probreg.results.estimates import Draws


@names_its_keywords
@dataclass(frozen=True, eq=False, repr=False)
class PosteriorFit(Fit):
    """Draws from the posterior. `loglik` is the log-likelihood at the posterior mean."""

    _estimates: Draws
    _prior: GaussianPrior
    _run: Run

    method = "posterior"

    @cached_property
    def idata(self) -> Any:
        """ArviZ data. `idata.posterior["beta"]` is (chain, draw, outcome, term), in data units."""
        from probreg.results.idata import make_idata

        beta = self._estimates.beta.reshape(self._run.theta.shape)
        return make_idata(self._schema, beta.copy(), self._run.stats)

    def _columns(
        self, level: float, interval: str | None, rebase: Array | None
    ) -> dict[str, Array]:
        run = self._run
        diagnostics = {"r_hat": run.r_hat, "ess_bulk": run.ess_bulk, "ess_tail": run.ess_tail}
        return super()._columns(level, interval, rebase) | diagnostics

    def _describe(self) -> Description:
        run = self._run
        chains, draws = run.theta.shape[:2]
        return Description(
            title="Posterior",
            interval="equal-tail credible",
            how=run.description,
            prior=self._prior.description,
            facts=(
                ("Draws", f"{chains} × {draws:,}"),
                ("Largest R-hat", f"{run.r_hat.max():.3f}"),
                ("Fewest effective draws", f"{min(run.ess_bulk.min(), run.ess_tail.min()):,.0f}"),
            ),
            notes=tuple(note for note in (*run.problems, self._prior.caution) if note),
        )


def fit_posterior(training: Training, prior: Prior, **settings: Any) -> PosteriorFit:
    from probreg.inference.sampling.run import sample_posterior

    check_dense(training.schema.size, "a posterior")
    target = training.log_posterior(prior)
    run = sample_posterior(target, training.design(), **settings)
    theta, likelihood = run.theta.reshape(-1, *training.schema.shape), target.likelihood
    loglik = float(likelihood.value(theta.mean(axis=0).ravel()))
    draws = Draws(training.schema, likelihood.basis.regularised(), theta)
    return PosteriorFit(draws, loglik, training, target.stated, run)

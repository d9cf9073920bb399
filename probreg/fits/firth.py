"""Firth's bias-reduced fit."""

from dataclasses import dataclass

from probreg.errors import CollinearityWarning, DataError, warn
from probreg.fits.base import Fit
from probreg.fits.mle_notes import aliasing_note
from probreg.fits.training import Training
from probreg.inference.firth import firth_estimates
from probreg.results.description import Description
from probreg.results.estimates import PointEstimates


@dataclass(frozen=True, eq=False, repr=False)
class FirthFit(Fit):
    """Finite under separation. `loglik` and the standard errors leave out the penalty."""

    _estimates: PointEstimates

    method = "firth"

    def _describe(self) -> Description:
        note = aliasing_note(self._estimates)
        return Description(
            title="Firth",
            interval="Wald",
            how="Firth's bias-reduced estimates have Wald intervals.",
            facts=(("Log-likelihood at the estimates", f"{self.loglik:,.2f}"),),
            notes=(note,) if note else (),
        )


def fit_firth(training: Training) -> FirthFit:
    if training.schema.sampling_weights is not None:
        raise DataError(
            "Firth's penalty needs a true likelihood, and one with sampling_weights= is not. Use "
            "mle(), which gives sandwich errors, or weights= if these are counts of rows."
        )
    likelihood = training.likelihood()
    firth = firth_estimates(likelihood)
    theta = likelihood.shaped(firth.theta)
    estimates = PointEstimates(training.schema, likelihood.basis, theta, firth.covariance)
    if note := aliasing_note(estimates):
        warn(note, CollinearityWarning)
    return FirthFit(estimates, firth.loglik, training)

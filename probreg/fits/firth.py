"""Firth's bias-reduced fit."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special

from probreg.array_types import Array
from probreg.errors import CollinearityWarning, DataError, check_choice, names_its_keywords, warn
from probreg.fits.base import Fit
from probreg.fits.mle_notes import aliasing_note, blanked, without_estimate
from probreg.fits.training import Training
from probreg.inference.firth import firth_estimates
from probreg.inference.firth_profile import PenalisedProfile
from probreg.inference.variance.term_tests import TermTest, deviance_tests
from probreg.results.description import Description
from probreg.results.estimates import PointEstimates
from probreg.threads import blas_for


@names_its_keywords
@dataclass(frozen=True, eq=False, repr=False)
class FirthFit(Fit):
    """Finite under separation. `loglik` and the standard errors leave out the penalty.

    Coefficients' limits and p-values come from the penalised likelihood, unless
    `interval="wald"`. `_refits` keeps them, so that they are worked out once and survive saving.
    It is None for a file that was saved with Wald intervals, which stay its default.
    """

    _estimates: PointEstimates
    _refits: dict[str, Array] | None = field(default_factory=dict)

    method = "firth"

    def test_terms(self) -> pd.DataFrame:
        """Tests each formula term, across all outcomes, without the interactions that contain it.

        Columns: term, df, statistic, p_value. These are type II penalised likelihood-ratio tests,
        in which every smaller model keeps the penalty of the full one.
        """
        with blas_for(self._schema.size):
            profile = self._profile("test_terms()")
            tests = deviance_tests(profile.likelihood, profile.deviances)
        table = pd.DataFrame(tests, columns=TermTest._fields)
        table.attrs["test"] = "penalised likelihood ratio"
        return table

    def _columns(
        self, level: float, interval: str | None, rebase: Array | None
    ) -> dict[str, Array]:
        check_choice("interval", "profile" if interval is None else interval, ("profile", "wald"))
        columns = blanked(self._estimates.coefficients(level, rebase), self._estimates)
        if interval == "wald":
            columns["p_value"] = self._estimates.p_value(columns["estimate"] / columns["std_error"])
        elif interval == "profile" or self._refits is not None:
            with blas_for(self._schema.size):
                columns |= self._profiled(level, rebase)
        return columns

    def _profiled(self, level: float, rebase: Array | None) -> dict[str, Array]:
        if rebase is not None and rebase.shape == (1, 1):
            # With two classes, the other reference only changes the signs.
            columns = self._profiled(level, None)
            lower, upper = np.sort(rebase * [columns["lower"], columns["upper"]], axis=0)
            return columns | {"lower": lower, "upper": upper}
        against = "" if rebase is None else f" against class {rebase[0].argmin() + 1}"
        limits, p_values = f"profile at {float(level)}{against}", f"p_value{against}"
        chosen = np.broadcast_to(~without_estimate(self._estimates), self._schema.shape)
        refits = {} if self._refits is None else self._refits
        if limits not in refits:
            profile = self._profile(
                'A profile interval at this level and reference, unlike interval="wald",'
            )
            contrasts = self._estimates.contrasts(rebase)[chosen.ravel()]
            if p_values not in refits:
                deviances = profile.deviances(list(contrasts[:, None]))
                refits[p_values] = special.chdtrc(1, deviances)
            refits[limits] = profile.limits(contrasts, level)
        values = np.full((3, *chosen.shape), np.nan)
        values[:, chosen] = *refits[limits], refits[p_values]
        return dict(zip(("lower", "upper", "p_value"), values, strict=True))

    def _profile(self, what: str) -> PenalisedProfile:
        return PenalisedProfile(self._rows(what).likelihood(), self._estimates.theta.ravel())

    def _describe(self) -> Description:
        note = aliasing_note(self._estimates)
        interval, tests = "Wald", ""
        if self._refits is not None:
            interval, tests = "penalised profile", " and penalised likelihood-ratio p-values"
        return Description(
            title="Firth",
            interval=interval,
            how=f"Firth's bias-reduced estimates have {interval} intervals{tests}.",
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

"""Firth's bias-reduced fit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from probreg.array_types import Array
from probreg.errors import CollinearityWarning, DataError, check_choice, listing, warn
from probreg.fits.base import Fit
from probreg.fits.training import Training
from probreg.inference.firth import firth_estimates
from probreg.inference.variance.firth_profile import PenalisedProfile
from probreg.inference.variance.term_tests import deviance_tests
from probreg.report.mle_notes import aliasing_note
from probreg.results.description import Description
from probreg.results.estimates import Estimates
from probreg.results.quantities.coefficients import Coefficients, coefficients, without_estimate
from probreg.results.record import FitRecord, profile_keys
from probreg.results.tables import term_test_table
from probreg.results.uncertainty import DeltaMethod
from probreg.threads import blas_for


@dataclass(frozen=True, eq=False, repr=False)
class FirthFit(Fit):
    """Finite under separation. `loglik` and the standard errors leave out the penalty.

    Coefficients' limits and p-values come from the penalised likelihood, unless
    `interval="wald"`.
    """

    method = "firth"

    def test_terms(self) -> pd.DataFrame:
        """Tests each formula term, across all outcomes, without the interactions that contain it.

        Columns: term, df, statistic, p_value. These are type II penalised likelihood-ratio tests,
        in which every smaller model keeps the penalty of the full one.
        """
        with blas_for(self._schema.size):
            profile = self._profile("test_terms()")
            tests = deviance_tests(self._parameters, profile.deviances)
        return term_test_table(tests, "penalised likelihood ratio")

    def _columns(
        self, level: float, interval: str | None, rebase: Array | None
    ) -> dict[str, Array]:
        check_choice("interval", "profile" if interval is None else interval, ("profile", "wald"))
        columns = coefficients(self._estimates, level, rebase)
        if interval is None and self._wald_by_default:
            del columns["p_value"]
        elif interval != "wald":
            with blas_for(self._schema.size):
                columns |= self._profiled(level, rebase)
        return columns

    @property
    def _wald_by_default(self) -> bool:
        """For a file that was saved with Wald intervals."""
        return self._record.findings.get("wald_by_default", False)

    def _profiled(self, level: float, rebase: Array | None) -> dict[str, Array]:
        if rebase is not None and rebase.shape == (1, 1):
            # With two classes, the other reference only changes the signs.
            columns = self._profiled(level, None)
            lower, upper = np.sort(rebase * [columns["lower"], columns["upper"]], axis=0)
            return columns | {"lower": lower, "upper": upper}
        limits, p_values = profile_keys(level, rebase)
        chosen = ~without_estimate(self._estimates.parameters)
        profiles = self._record.profiles
        if limits not in profiles:
            profile = self._profile(
                'A profile interval at this level and reference, unlike interval="wald",'
            )
            contrasts = Coefficients(self._estimates.parameters, rebase).contrasts()[chosen]
            if p_values not in profiles:
                deviances = profile.deviances(list(contrasts[:, None]))
                profiles[p_values] = special.chdtrc(1, deviances)
            profiles[limits] = profile.limits(contrasts, level)
        values = np.full((3, *chosen.shape), np.nan)
        values[:, chosen] = *profiles[limits], profiles[p_values]
        return dict(zip(("lower", "upper", "p_value"), values, strict=True))

    def _profile(self, what: str) -> PenalisedProfile:
        return PenalisedProfile(self._rows(what).likelihood(), self._estimates.uncertainty.theta)

    def _fit_again(self, training: Training) -> "FirthFit":
        return fit_firth(training)

    def _describe(self) -> Description:
        note = aliasing_note(self._estimates)
        interval, tests = "Wald", ""
        if not self._wald_by_default:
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
            "Firth's penalty needs a true likelihood, and one with "
            f"{training.schema.sampling_keyword} is not. Use "
            "mle(), which gives sandwich errors, or weights= if these are counts of rows."
        )
    if training.schema.ordinal:
        raise DataError(
            "firth() is not available with ordinal=. For finite estimates under separation, use "
            "map() or posterior()."
        )
    likelihood = training.likelihood()
    likelihood.parameters.family.require("leverage_gradient", "firth()")
    firth = firth_estimates(likelihood)
    estimates = Estimates(likelihood.parameters, DeltaMethod(firth.theta, firth.covariance))
    if note := aliasing_note(estimates):
        warn(note, CollinearityWarning)
    if firth.rival is not None:
        _warn_of_flattened_slopes(estimates, firth.rival)
    return FirthFit(FitRecord("firth", estimates, firth.loglik), training)


def _warn_of_flattened_slopes(estimates: Estimates, rival: Array) -> None:
    parameters, found = estimates.parameters, coefficients(estimates, 0.95)
    far = abs(parameters.to_data_units(rival) - found["estimate"]) > 10 * found["std_error"]
    if names := [estimates.schema.terms[term] for term in np.unique(parameters.columns[far])]:
        warn(
            f"Firth's penalty holds {listing(names)} over 10 standard errors from where the data "
            "fit better, so the estimates and limits mislead. Check the predictors for extreme "
            "values, such as codes for missing, or use mle()."
        )

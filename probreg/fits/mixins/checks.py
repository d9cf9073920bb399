"""A method for each check of a fit. `diagnosis.py` runs them all and gives verdicts."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from probreg.errors import DataError, listing, warn
from probreg.fits.core import FitCore
from probreg.fits.diagnosis import Diagnosis, diagnose
from probreg.inference.mle import maximum_likelihood
from probreg.inference.mode import LogPosterior
from probreg.results.checks.binned import hosmer_lemeshow
from probreg.results.checks.inflation import inflations
from probreg.results.checks.influence import influence_frame, weight_scale
from probreg.results.checks.residuals import binned_residuals
from probreg.results.estimates import Estimates
from probreg.results.uncertainty import DeltaMethod

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Checks(FitCore):
    def diagnose(self) -> Diagnosis:
        """Every check that applies, with its verdict and the way out. A report shows this list."""
        return Diagnosis(tuple(diagnose(self)))

    def influence(self) -> pd.DataFrame:
        """A row for each input row, NaN for one that was not fitted.

        Columns: leverage, cooks_distance, deviance_residual, pearson_residual. A row of trials is
        taken whole, and a row with a count is one of its observations. With sets, the leverage
        and Cook's distance are the whole set's.
        """
        scale = weight_scale(self._design("influence()"))
        frame = functools.partial(influence_frame, self._for_influence("influence()"), scale)
        return self._for_rows(frame, None)

    def vif(self) -> pd.DataFrame:
        """Columns: term, df, gvif. The generalised variance inflation factor, as in R's car.

        For a term with `df` coefficients, `gvif ** (1 / df)` is on the scale of a plain VIF.
        """
        terms = self._schema.encoder.terms
        factors = inflations(self._model_based("vif()"), terms)
        rows = [(t.name, len(f), np.prod(f)) for t, f in zip(terms, factors, strict=True)]
        if unknown := [name for name, _, gvif in rows if np.isnan(gvif)]:
            warn(f"The GVIF of {listing(unknown)} is NaN: a coefficient is aliased or infinite.")
        return pd.DataFrame(rows, columns=["term", "df", "gvif"])

    def goodness_of_fit(self) -> pd.DataFrame:
        """Columns: test, statistic, df, p_value, small_counts. A small p is against the model.

        Single rows get "hosmer_lemeshow". Trials get "pearson" and "deviance", at the
        maximum-likelihood fit. Where `small_counts` is true, expected counts are too small to
        trust the p-value.
        """
        if cause := _why_not_chi_square(self):
            raise DataError(
                f"goodness_of_fit() is not available with {cause}: its statistics have a χ² "
                "distribution only for independent rows of equal standing. Use plot_residuals(), "
                "or add a spline or an interaction and test that."
            )
        rows, found = [], self._dispersion()
        if self._schema.trials:
            if found is None:
                self._rows("goodness_of_fit()")
            if found is None or found.df < 1:
                raise DataError(
                    "goodness_of_fit() needs a maximum-likelihood fit with fewer coefficients than "
                    "rows of trials. Use fewer terms."
                )
            tests = {"pearson": found.pearson, "deviance": found.deviance}
            rows += [(*test, round(found.df), found.small_counts) for test in tests.items()]
        if found is None or (found.obstacle and self._training is not None):
            design = self._design("goodness_of_fit()")
            rows.append(("hosmer_lemeshow", *hosmer_lemeshow(self._estimates, design)))
        table = pd.DataFrame(rows, columns=["test", "statistic", "df", "small_counts"])
        table.insert(3, "p_value", special.chdtrc(table["df"], table["statistic"]))
        return table

    def plot_residuals(self, variable: str | None = None, *, ax: Any = None) -> "Figure":
        """Observed less predicted shares, in bins of the predicted probability or of a column.

        The column need not be in the formula. More than two classes get a panel each.
        """
        from probreg.report.plots.residuals import residual_plot

        design = self._design("plot_residuals()")
        return residual_plot(binned_residuals(self._estimates, design, variable), ax)

    def _model_based(self, what: str) -> Estimates:
        """With the covariance that the model itself implies, and not a sandwich."""
        estimates = self._with_intervals()
        if self._record.sandwich:
            mle = maximum_likelihood(self._rows(f"With sandwich errors, {what}").likelihood())
            return replace(estimates, uncertainty=DeltaMethod(mle.theta, mle.covariance))
        if not estimates.uncertainty.has_intervals:
            raise DataError(
                f"{what} needs the estimates' covariance, and this fit has no intervals. Use a fit "
                "that has converged, with fewer terms if need be."
            )
        return estimates

    def _for_influence(self, what: str) -> Estimates:
        """At one point, which for draws is their mean."""
        estimates, likelihood = self._model_based(what), self._rows(what).likelihood()
        point = estimates.uncertainty
        if isinstance(point, DeltaMethod):
            return estimates if estimates.groups is None else self._with_group_effects()
        if estimates.groups is not None:
            raise DataError(
                f"{what} measures a step from one point, and no one point stands for a posterior "
                "with group-level effects. Use the Pareto k of loo(), or influence() of map()."
            )
        covariance = LogPosterior.of(likelihood, self._prior).covariance(point.theta)
        return replace(estimates, uncertainty=DeltaMethod(point.theta, covariance))


def _why_not_chi_square(fit: FitCore) -> str | None:
    schema = fit._schema
    causes = {
        "sets=": schema.sets,
        "group-level effects": schema.groups,
        "survey=": schema.survey,
        "sampling weights": schema.sampling_weights,
        "clustered rows": fit._is_clustered,
    }
    return next((cause for cause, applies in causes.items() if applies), None)

"""The maximum-likelihood fit, with its tests, criteria and kinds of standard error."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from probreg.array_types import Array
from probreg.errors import (
    CollinearityWarning,
    ConvergenceError,
    DataError,
    SeparationWarning,
    check_choice,
    listing,
    names_its_keywords,
    warn,
)
from probreg.fits.base import Fit
from probreg.fits.mle_notes import (
    aliasing_note,
    blanked,
    cluster_terms_note,
    few_clusters_note,
    separation_note,
    small_levels_note,
    without_estimate,
)
from probreg.fits.training import Training
from probreg.inference.mle import MaximumLikelihood, maximum_likelihood
from probreg.inference.variance import sandwich, term_tests
from probreg.inference.variance.profile import held_logliks, profile_limits
from probreg.results.description import Description, FitSummary
from probreg.results.estimates import PointEstimates, tails

# An infinite term's limit and p-value cost about one more fit, and printing must be quick. So a
# summary has them for a few terms, or for more if all those fits take this few operations.
_FEW_INFINITE_TERMS, _MOST_WORK_TO_PRINT = 3, 2e7
_CAUTIONS = (cluster_terms_note, few_clusters_note, small_levels_note)


@names_its_keywords
@dataclass(frozen=True, eq=False, repr=False)
class MLEFit(Fit):
    """Maximum likelihood. Under separation, estimates and `loglik` are their limits.

    `_sandwich` says which kind of sandwich errors the fit has, if any. `_refits` keeps what the
    summary got from further fits, so that it is worked out once and survives saving.
    """

    _estimates: PointEstimates
    _sandwich: str | None = None
    _refits: dict[str, Array] = field(default_factory=dict)

    method = "mle"

    @property
    def aic(self) -> float:
        """Akaike's criterion. Aliased coefficients are not counted."""
        self._require_likelihood("The AIC")
        return 2 * self._rank - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian criterion, with a row counted once for each of its `weights`."""
        self._require_likelihood("The BIC")
        return self._rank * math.log(self.nobs) - 2 * self.loglik

    def test_terms(self) -> pd.DataFrame:
        """Tests each formula term, across all outcomes, without the interactions that contain it.

        Columns: term, df, statistic, p_value. These are type II likelihood-ratio tests on the
        same rows. With sandwich errors they are Wald tests, and a further column, test, says so.
        """
        estimates = self._estimates
        if self._sandwich is None:
            likelihood = self._rows("test_terms()").likelihood()
            tests = term_tests.likelihood_ratio_tests(likelihood, self._maximum)
            name = "likelihood ratio"
        else:
            df = estimates.degrees_of_freedom
            tests = term_tests.wald_tests(self._schema, estimates.basis, self._maximum, df)
            tests = [
                test._replace(statistic=math.nan, p_value=math.nan)
                if set(term.columns) & set(estimates.single_cluster_terms)
                else test
                for test, term in zip(tests, self._schema.encoder.terms, strict=True)
            ]
            name = "Wald chi-square" if df is None else f"Wald F on df and {df:,.0f}"
            if untested := [test.term for test in tests if test.df and math.isnan(test.statistic)]:
                warn(
                    f"There is no Wald test of {listing(untested)}: an estimate is infinite, or "
                    "the sandwich rests on too few clusters or rows for that many coefficients."
                )
        table = pd.DataFrame(tests, columns=term_tests.TermTest._fields)
        table.attrs["test"] = name
        return table if self._sandwich is None else table.assign(test=name)

    @property
    def _rank(self) -> int:
        return self._schema.shape[0] * int(self._estimates.basis.identified.sum())

    @property
    def _maximum(self) -> MaximumLikelihood:
        estimates = self._estimates
        assert estimates.covariance is not None
        return MaximumLikelihood(
            estimates.theta.ravel(),
            estimates.covariance,
            self.loglik,
            self._rank,
            estimates.separation,
        )

    @property
    def _has_likelihood(self) -> bool:
        clustered = self._estimates.degrees_of_freedom is not None
        return not clustered and self._schema.sampling_weights is None

    def _require_likelihood(self, what: str) -> None:
        if not self._has_likelihood:
            cause = "sampling weights" if self._schema.sampling_weights else "clustered rows"
            raise DataError(
                f"{what} needs a true likelihood, which a model of {cause} does not have. "
                "Use test_terms(), whose Wald tests allow for them."
            )

    def _columns(
        self, level: float, interval: str | None, rebase: Array | None
    ) -> dict[str, Array]:
        check_choice("interval", "wald" if interval is None else interval, ("wald", "profile"))
        columns = blanked(self._estimates.coefficients(level, rebase), self._estimates)
        columns["p_value"] = self._estimates.p_value(columns["estimate"] / columns["std_error"])
        if interval == "profile":
            if self._sandwich is not None:
                raise DataError(
                    f"Profile-likelihood intervals would ignore this fit's errors, which are "
                    f"{self._sandwich}. Leave interval= out, for Wald intervals that use them."
                )
            chosen = np.broadcast_to(~without_estimate(self._estimates), self._schema.shape)
            contrasts = self._estimates.contrasts(rebase)
            columns["lower"][chosen], columns["upper"][chosen] = self._profile(
                contrasts[chosen.ravel()], level
            )
            infinite = np.isinf(columns["estimate"])
            columns["p_value"][infinite] = self._ratio_p_values(contrasts[infinite.ravel()])
        return columns

    def _profile(self, contrasts: Array, level: float) -> tuple[Array, Array]:
        tails(level)
        likelihood = self._rows("A profile-likelihood interval").likelihood()
        return profile_limits(likelihood, self._maximum, contrasts, level)

    def _ratio_p_values(self, contrasts: Array) -> Array:
        likelihood = self._rows("A likelihood-ratio test").likelihood()
        held = held_logliks(likelihood, self._maximum, list(contrasts[:, None]))
        return special.chdtrc(1, 2 * np.maximum(self.loglik - held, 0))

    def _printed_columns(self, level: float, rebase: Array | None) -> dict[str, Array]:
        """An infinite term has no Wald interval, so its row comes from the likelihood."""
        columns = self._columns(level, None, rebase)
        infinite = np.isinf(columns["estimate"])
        against = "" if rebase is None else f" against class {rebase[0].argmin() + 1}"
        limits, p_values = f"profile at {float(level)}{against}", f"p_value{against}"
        if limits not in self._refits and self._profiles(infinite.sum()) and self._training:
            contrasts = self._estimates.contrasts(rebase)[infinite.ravel()]
            # The summary still prints, with NaN, and its note says how to ask for the cause.
            with contextlib.suppress(ConvergenceError):
                if p_values not in self._refits:
                    self._refits[p_values] = self._ratio_p_values(contrasts)
                self._refits[limits] = np.array(self._profile(contrasts, level))
        if limits in self._refits:
            columns["lower"][infinite], columns["upper"][infinite] = self._refits[limits]
        if p_values in self._refits:
            columns["p_value"][infinite] = self._refits[p_values]
        return columns

    def _profiles(self, count: int) -> bool:
        size, rows = self._schema.size, self._schema.n_rows
        affordable = max(_FEW_INFINITE_TERMS, _MOST_WORK_TO_PRINT / (size**2 * (size + rows)))
        return self._sandwich is None and 0 < count <= affordable

    def _view(self, level: float, classes: Sequence[Any] | None = None) -> FitSummary:
        view = super()._view(level, classes)
        infinite = view.coefficients[np.isinf(view.coefficients["estimate"])]
        if infinite.empty or self._sandwich is not None:
            return view
        note = "An infinite term's limit, and any p-value, come from the profile likelihood."
        if infinite["lower"].isna().any():
            note = 'coefficients(interval="profile") gives limits for the infinite terms.'
        notes = (*view.description.notes, note)
        return view._replace(description=replace(view.description, notes=notes))

    def _null_loglik(self) -> float:
        """Of the model with intercepts alone. With an offset it needs the rows, or is NaN."""
        if self._schema.offset is None:
            counts = np.array(self._schema.class_weights)
            return float(special.xlogy(counts, counts / counts.sum()).sum())
        if "null_loglik" not in self._refits and self._training is not None:
            basis = self._estimates.basis
            slopes = term_tests.lost_without(tuple(range(basis.intercept, basis.width)), basis)
            likelihood = self._training.likelihood()
            self._refits["null_loglik"] = held_logliks(likelihood, self._maximum, [slopes])
        return float(self._refits.get("null_loglik", [math.nan])[0])

    def _describe(self) -> Description:
        errors = f", from standard errors that are {self._sandwich}" if self._sandwich else ""
        notes = [note(self._estimates) for note in (separation_note, aliasing_note, *_CAUTIONS)]
        return Description(
            title="Maximum likelihood",
            interval="Wald",
            how=f"Maximum-likelihood estimates have Wald intervals{errors}.",
            facts=self._facts(),
            notes=tuple(note for note in notes if note),
        )

    def _facts(self) -> tuple[tuple[str, str], ...]:
        facts = {"Standard errors": self._sandwich} if self._sandwich else {}
        if self._has_likelihood:
            facts["Log-likelihood"] = f"{self.loglik:z,.2f}"
            facts["AIC"], facts["BIC"] = f"{self.aic:,.2f}", f"{self.bic:,.2f}"
            if (null := self._null_loglik()) < 0:
                facts["McFadden's R²"] = f"{1 - self.loglik / null:z.3f}"
        return tuple(facts.items())


def fit_mle(training: Training, robust: bool = False, cluster: Any = None) -> MLEFit:
    if not isinstance(robust, bool | np.bool_):
        raise DataError(f"robust must be True, for HC0 errors, or False, not {robust!r}.")
    likelihood = training.likelihood()
    mle, kind = maximum_likelihood(likelihood), None
    theta = likelihood.shaped(mle.theta)
    estimates = PointEstimates(
        training.schema, likelihood.basis, theta, mle.covariance, separation=mle.separation
    )
    if robust or cluster is not None or training.schema.sampling_weights is not None:
        estimates, kind = _with_sandwich(estimates, training, mle, cluster)
    if note := aliasing_note(estimates):
        warn(note, CollinearityWarning)
    if note := separation_note(estimates):
        warn(note, SeparationWarning)
    for caution in _CAUTIONS:
        if note := caution(estimates):
            warn(note)
    return MLEFit(estimates, mle.loglik, training, kind)


def _with_sandwich(
    plain: PointEstimates, training: Training, mle: MaximumLikelihood, cluster: Any
) -> tuple[PointEstimates, str]:
    """The estimates with a sandwich covariance, and words for its kind."""
    design = training.design()
    if cluster is None:
        covariance = sandwich.robust_covariance(design, plain.basis, mle)
        estimates, kind = replace(plain, covariance=covariance), "robust (HC0)"
    else:
        scores = sandwich.cluster_scores(design, plain.basis, mle, cluster)
        covariance, count = sandwich.clustered_covariance(scores, mle), len(scores)
        estimates = replace(plain, covariance=covariance, degrees_of_freedom=count - 1)
        name = f" by {cluster}" if isinstance(cluster, str) else ""
        kind = f"clustered{name} ({count:,} clusters, t on {count - 1:,} df)"
    errors, usual = (each.coefficients(0.95)["std_error"] for each in (estimates, plain))
    if (vanished := (errors < 1e-5 * usual).any(axis=0)).any():
        raise DataError(
            f"The standard error of {listing(np.array(plain.schema.terms)[vanished].tolist())} "
            f"would be 0 if {kind}, because the model fits the clusters or rows behind it "
            "exactly. Use more clusters, drop the terms that single one out, or use plain errors."
        )
    if cluster is not None:
        single = sandwich.terms_of_single_clusters(plain.schema, plain.basis, scores, usual)
        estimates = replace(estimates, single_cluster_terms=single)
    return estimates, kind + (", with sampling weights" if plain.schema.sampling_weights else "")

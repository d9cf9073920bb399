"""The maximum-likelihood fit, with its tests, criteria and kinds of standard error."""

import contextlib
import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.errors import (
    CollinearityWarning,
    ConvergenceError,
    DataError,
    SeparationWarning,
    check_choice,
    listing,
    warn,
)
from probreg.fits.base import Fit
from probreg.fits.mle_estimates import with_sandwich, with_whole_separation
from probreg.fits.training import Training
from probreg.inference.far_values import confirm_separation
from probreg.inference.mle import MaximumLikelihood, maximum_likelihood
from probreg.inference.ordered import curves_cross
from probreg.inference.variance import term_tests
from probreg.inference.variance.profile import held_logliks, profile_limits
from probreg.inference.variance.proportional_odds import Refit, plain_refit, proportional_odds_tests
from probreg.report.mle_notes import (
    aliasing_note,
    cluster_terms_note,
    crossing_note,
    errors_in_words,
    few_clusters_note,
    separation_note,
    small_levels_note,
)
from probreg.results.description import Description, FitSummary, Note
from probreg.results.estimates import Estimates
from probreg.results.quantities.coefficients import Coefficients, coefficients, without_estimate
from probreg.results.record import FitRecord, profile_keys
from probreg.results.tables import term_test_table
from probreg.results.uncertainty import DeltaMethod, tails
from probreg.storage.separating_rows import SignsOnly

# An infinite term's limit and p-value cost about one more fit, and printing must be quick. So a
# summary has them for a few terms, or for more if all those fits take this few operations.
_FEW_INFINITE_TERMS, _MOST_WORK_TO_PRINT = 3, 2e7
_CAUTIONS = (cluster_terms_note, few_clusters_note, small_levels_note, crossing_note)


@dataclass(frozen=True, eq=False, repr=False)
class MLEFit(Fit):
    """Maximum likelihood. Under separation, estimates and `loglik` are their limits."""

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
        estimates, df = self._estimates, self._point.df
        if self._sandwich is None:
            self._rows("test_terms()")
            tests = term_tests.deviance_tests(estimates.parameters, self._deviances)
            return term_test_table(tests, "likelihood ratio")
        tests = term_tests.wald_tests(estimates.parameters, self._maximum, df)
        for position, term in enumerate(self._schema.encoder.terms):
            if set(term.columns) & set(estimates.single_cluster_terms):
                tests[position] = tests[position]._replace(statistic=math.nan, p_value=math.nan)
        if untested := [test.term for test in tests if test.df and math.isnan(test.statistic)]:
            warn(
                f"There is no Wald test of {listing(untested)}: an estimate is infinite, or "
                "the sandwich rests on too few clusters or rows for that many coefficients."
            )
        name = "Wald chi-square" if df is None else f"Wald F, with {df:,.0f} denominator df"
        return term_test_table(tests, name).assign(test=name)

    def test_proportional_odds(self) -> pd.DataFrame:
        """Tests, term by term, that an ordered outcome's cuts share one slope.

        Columns: term, df, statistic, p_value. Each is the likelihood-ratio test of putting that
        term in `each_cut()`, or of taking it out. A small p-value is against a shared slope.
        """
        if not self._schema.ordinal:
            raise DataError("test_proportional_odds() is for a model with ordinal=.")
        if self._sandwich is not None:
            raise DataError(
                "test_proportional_odds() uses likelihood ratios, which would ignore this fit's "
                f"errors: they are {self._sandwich}. Put a term in each_cut() to see its slope "
                "at each cut, with such errors."
            )
        design = self._design("test_proportional_odds()")
        tests = proportional_odds_tests(design, self._maximum, self._refit)
        return term_test_table(tests, "likelihood ratio")

    @cached_property
    def _estimates(self) -> Estimates:
        """A file may hold only a separation's signs. The rows give the rest back, when needed."""
        saved = self._record.estimates
        if self._training is None or not isinstance(saved.separation, SignsOnly):
            return saved
        return self._restored()

    def _restored(self) -> Estimates:
        return with_whole_separation(self._record, self._rows("A separated fit"))

    @property
    def _point(self) -> Any:
        return self._estimates.uncertainty

    @property
    def _sandwich(self) -> str | None:
        return self._record.sandwich and errors_in_words(self._record.sandwich, self._schema)

    @property
    def _rank(self) -> int:
        return int(self._estimates.parameters.identified.sum())

    @property
    def _maximum(self) -> MaximumLikelihood:
        point, separation = self._point, self._estimates.separation
        return MaximumLikelihood(point.theta, point.covariance, self.loglik, self._rank, separation)

    @property
    def _has_likelihood(self) -> bool:
        is_clustered = self._record.sandwich and self._record.sandwich.kind == "clustered"
        return not is_clustered and self._schema.sampling_weights is None

    def _require_likelihood(self, what: str) -> None:
        if not self._has_likelihood:
            cause = "sampling weights" if self._schema.sampling_weights else "clustered rows"
            cause += " from a survey" * bool(self._schema.survey)
            raise DataError(
                f"{what} needs a true likelihood, which a model of {cause} does not have. "
                "Use test_terms(), whose Wald tests allow for them."
            )

    def _columns(
        self, level: float, interval: str | None, rebase: Array | None
    ) -> dict[str, Array]:
        check_choice("interval", "wald" if interval is None else interval, ("wald", "profile"))
        columns = coefficients(self._estimates, level, rebase)
        if interval == "profile":
            if self._sandwich is not None:
                raise DataError(
                    f"Profile-likelihood intervals would ignore this fit's errors, which are "
                    f"{self._sandwich}. Leave interval= out, for Wald intervals that use them."
                )
            chosen = ~without_estimate(self._parameters) & ~self._parameters.is_cutpoint
            contrasts = Coefficients(self._estimates.parameters, rebase).contrasts()
            limits = self._profile(contrasts[chosen], level)
            columns["lower"][chosen], columns["upper"][chosen] = limits
            infinite = np.isinf(columns["estimate"]) & chosen
            columns["p_value"][infinite] = self._ratio_p_values(contrasts[infinite])
        return columns

    def _profile(self, contrasts: Array, level: float) -> tuple[Array, Array]:
        tails(level)
        likelihood = self._rows("A profile-likelihood interval").likelihood()
        return profile_limits(likelihood, self._maximum, contrasts, level)

    def _refit(self, design: Design) -> Refit:
        return plain_refit(design)

    def _ratio_p_values(self, contrasts: Array) -> Array:
        return special.chdtrc(1, self._deviances(list(contrasts[:, None])))

    def _deviances(self, held: list[Array]) -> Array:
        return 2 * np.maximum(self.loglik - self._held_logliks(held), 0)

    def _held_logliks(self, held: list[Array]) -> Array:
        return held_logliks(self._rows("A likelihood-ratio test").likelihood(), self._maximum, held)

    def _printed_columns(self, level: float, rebase: Array | None) -> dict[str, Array]:
        """An infinite term has no Wald interval, so its row comes from the likelihood."""
        columns = self._columns(level, None, rebase)
        infinite = np.isinf(columns["estimate"]) & ~self._parameters.is_cutpoint
        limits, p_values = profile_keys(level, rebase)
        known = self._record.profiles
        if limits not in known and self._can_profile(int(infinite.sum())) and self._training:
            contrasts = Coefficients(self._estimates.parameters, rebase).contrasts()[infinite]
            # The summary still prints, with NaN, and its note says how to ask for the cause.
            with contextlib.suppress(ConvergenceError):
                if p_values not in known:
                    known[p_values] = self._ratio_p_values(contrasts)
                known[limits] = np.array(self._profile(contrasts, level))
        if limits in known:
            columns["lower"][infinite], columns["upper"][infinite] = known[limits]
        if p_values in known:
            columns["p_value"][infinite] = known[p_values]
        return columns

    def _can_profile(self, count: int) -> bool:
        size, rows = self._schema.size, self._schema.n_rows
        affordable = max(_FEW_INFINITE_TERMS, _MOST_WORK_TO_PRINT / (size**2 * (size + rows)))
        return self._sandwich is None and 0 < count <= affordable

    def _fit_summary(self, level: float, classes: Sequence[Any] | None = None) -> FitSummary:
        summary = super()._fit_summary(level, classes)
        infinite = summary.coefficients[np.isinf(summary.coefficients["estimate"])]
        if infinite.empty or self._sandwich is not None:
            return summary
        note = (
            "Where an estimate is infinite, its limit and p-value are from the profile likelihood."
        )
        if infinite["lower"].isna().any():
            note = 'coefficients(interval="profile") gives limits for the infinite terms.'
        notes = (*summary.description.notes, Note(note, topic="estimates"))
        return summary._replace(description=replace(summary.description, notes=notes))

    def _fit_again(self, training: Training) -> "MLEFit":
        errors, cluster = self._record.sandwich, None
        if errors and errors.kind == "clustered":
            cluster = errors.column or self._setting("cluster")
        return fit_mle(training, errors is not None and errors.kind == "robust", cluster)

    def _fit_to_predict(self, training: Training) -> Any:
        """Sandwich errors change no prediction."""
        return replace(self, _record=replace(self._record, sandwich=None))._fit_again(training)

    def _null_loglik(self) -> float:
        """Of the model with intercepts alone. An offset or sets need the rows, or give NaN."""
        if self._schema.offset is None and self._schema.sets is None:
            counts = np.array(self._schema.class_weights)
            return float(special.xlogy(counts, counts / counts.sum()).sum())
        known = self._record.profiles
        if "null_loglik" not in known and self._training is not None:
            slopes = tuple(range(self._schema.encoder.intercept, len(self._schema.terms)))
            likelihood = self._training.likelihood()
            held = term_tests.lost_without(slopes, likelihood.parameters)
            known["null_loglik"] = held_logliks(likelihood, self._maximum, [held])
        return float(known.get("null_loglik", [math.nan])[0])

    def _describe(self) -> Description:
        errors = f", from standard errors that are {self._sandwich}" if self._sandwich else ""
        notes = [note(self._estimates) for note in (separation_note, aliasing_note)]
        notes += [caution(self._record) for caution in _CAUTIONS]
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
    if training.schema.survey and (robust or cluster is not None):
        raise DataError(
            f"With survey=, the errors come from the design, so leave "
            f"{'robust=' if robust else 'cluster='} out. Clusters go in Survey(psu=)."
        )
    design, likelihood = training.design_and_likelihood()
    mle, kind = maximum_likelihood(likelihood), None
    if mle.separation is not None:
        confirm_separation(design, likelihood.parameters, mle.separation)
    point = DeltaMethod(mle.theta, mle.covariance)
    estimates = Estimates(likelihood.parameters, point, mle.separation)
    if robust or cluster is not None or training.schema.sampling_weights is not None:
        estimates, kind = with_sandwich(estimates, design, likelihood, mle, cluster)
    record = FitRecord("mle", estimates, mle.loglik, kind)
    if training.schema.each_cut:
        record.findings["curves_cross"] = curves_cross(likelihood, mle.theta, mle.separation)
    warn_of_notes(record)
    return MLEFit(record, training, _settings={"cluster": copy.copy(cluster)})


def warn_of_notes(fit: FitRecord, *others: str) -> None:
    if note := aliasing_note(fit.estimates):
        warn(note, CollinearityWarning)
    if note := separation_note(fit.estimates):
        warn(note, SeparationWarning)
    for other in filter(None, [*(caution(fit) for caution in _CAUTIONS), *others]):
        warn(other)

"""The MLE and the MAP of a model with group-level effects."""

import contextlib
import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.errors import ConvergenceError, DataError, warn
from probreg.fits.base import Fit
from probreg.fits.map import MAPFit
from probreg.fits.mle import MLEFit, warn_of_notes
from probreg.fits.training import Training
from probreg.inference.far_values import confirm_separation
from probreg.inference.marginal.effects import GroupEffects
from probreg.inference.marginal.error import laplace_error
from probreg.inference.marginal.fit import MarginalFit, held_maximum, marginal_map, marginal_mle
from probreg.inference.marginal.profile import contrast_limits, scale_limits, separated_limits
from probreg.inference.marginal.scale_tests import reference_distribution, scale_tests
from probreg.inference.ordered import curves_cross
from probreg.inference.variance.proportional_odds import Refit
from probreg.predictors.parameters import Parameters
from probreg.priors.spec import Prior
from probreg.report.group_notes import group_notes, how_integrated
from probreg.results.description import Description
from probreg.results.estimates import Estimates
from probreg.results.group_estimates import GroupEstimates, Integration, Modes
from probreg.results.record import FitRecord
from probreg.results.uncertainty import DeltaMethod, tails

# A profile limit costs about one more fit. This much work takes about a second.
_MOST_WORK_TO_PRINT = 5e6


class _AtAPoint(Fit):
    """The groups' effects follow from the rows and the estimates, so they wait until asked for."""

    def _with_group_effects(self) -> Estimates:
        if self._groups.effects is None and self._training is not None:
            return self._with_modes
        return super()._with_group_effects()

    @cached_property
    def _with_modes(self) -> Estimates:
        estimates, groups = self._estimates, self._groups
        likelihood = self._rows("group_effects()").marginal().at_limit(estimates.separation)
        effects = Modes(GroupEffects.at(likelihood, groups.uncertainty.theta))
        return replace(estimates, groups=replace(groups, effects=effects))

    @property
    def _nodes(self) -> int | None:
        """What to ask for, to integrate as this fit did."""
        integration = self._record.integration
        return None if integration is None or integration.is_exact else integration.nodes

    def _describe(self) -> Description:
        plain = super()._describe()  # type: ignore[safe-super]
        how = f"{plain.how} {how_integrated(self._record)}"
        return replace(plain, how=how)


@dataclass(frozen=True, eq=False, repr=False)
class GroupedMLEFit(_AtAPoint, MLEFit):
    """The maximum of the marginal likelihood. `_found` is the search's result, if it is at hand."""

    _found: MarginalFit | None = None

    def test_terms(self) -> pd.DataFrame:
        """Type II likelihood-ratio tests of each term, and then of each term's group sd.

        Columns: term, df, statistic, p_value, test. An sd of 0 is on the boundary, so those rows
        use a mixture of chi-squares, which `test` names.
        """
        fixed, scales = super().test_terms(), list(scale_tests(self._marginal))
        names = [f"likelihood ratio, chi-square {df}" for df in fixed["df"]]
        names += [reference_distribution(each.df) for each in scales]
        table = pd.DataFrame([*fixed.itertuples(index=False), *scales], columns=fixed.columns)
        table.attrs = fixed.attrs
        return table.assign(test=names)

    def __getstate__(self) -> dict[str, Any]:
        """The search refers to rows that may be on a cluster. It is repeated if it is needed."""
        return {k: v for k, v in vars(self).items() if k != "_marginal"} | {"_found": None}

    def _refit(self, design: Design) -> Refit:
        training, target = Training(design), self._marginal.peak.target
        found = marginal_mle(
            training.marginal(), None if target.adapts else target.likelihood.nodes
        )
        rank = int(found.likelihood.parameters.identified.sum()) + len(found.entries)
        return Refit(found.loglik, rank, _curves_cross(training, found))

    @cached_property
    def _marginal(self) -> MarginalFit:
        if self._found is not None:
            return self._found
        likelihood = self._rows("A profile limit or a test of this fit").marginal()
        return marginal_mle(likelihood, self._nodes)

    def _restored(self) -> Estimates:
        return _estimates(self._parameters, self._marginal)

    def _work_out_findings(self) -> None:
        with contextlib.suppress(ConvergenceError):
            self._scale_summary(0.95)
        super()._work_out_findings()

    @property
    def _rank(self) -> int:
        return super()._rank + self._groups.scales.size

    def _scale_summary(self, level: float) -> Array:
        tails(level)
        if (key := _limits_key(level)) not in self._record.profiles:
            self._record.profiles[key] = scale_limits(self._marginal, level).T
        return np.vstack([self._scales_at_the_peak, self._record.profiles[key]])

    @property
    def _scales_at_the_peak(self) -> Array:
        return self._groups.scales.reported(self._groups.entries[0])[0]

    def _printed_scales(self, level: float, interval: str | None) -> tuple[Array, str | None]:
        is_quick = self._training and self._groups.scales.size * self._work <= _MOST_WORK_TO_PRINT
        if is_quick or _limits_key(level) in self._record.profiles:
            with contextlib.suppress(ConvergenceError):
                return self._scale_summary(level), "profile-likelihood"
        return np.outer([1, np.nan, np.nan], self._scales_at_the_peak), None

    @property
    def _work(self) -> float:
        """About how many logits one value of the likelihood takes."""
        assert self._record.integration is not None
        schema, nodes = self._schema, self._record.integration.nodes
        dimensions = self._groups.scales.n_terms * (1 if schema.ordinal else schema.shape[0])
        points = nodes**dimensions if nodes > 1 else 0
        return schema.n_rows * schema.shape[0] * (points + 10 * dimensions**2)

    def _can_profile(self, count: int) -> bool:
        return super()._can_profile(count) and count * self._work <= _MOST_WORK_TO_PRINT

    def _profile(self, contrasts: Array, level: float) -> tuple[Array, Array]:
        tails(level)
        likelihood, fit = self._rows("A profile-likelihood interval").marginal(), self._marginal
        limits, finite = np.empty((len(contrasts), 2)), self._estimates.limits(contrasts) == 0
        limits[finite] = contrast_limits(fit, contrasts[finite], level)
        for row in np.flatnonzero(~finite):
            limits[row] = separated_limits(likelihood, fit, contrasts[row], level)
        return limits[:, 0], limits[:, 1]

    def _held_logliks(self, held: list[Array]) -> Array:
        likelihood, fit = self._rows("A likelihood-ratio test").marginal(), self._marginal
        return np.array(
            [held_maximum(likelihood, fit, h).loglik if len(h) else fit.loglik for h in held]
        )

    def _fit_again(self, training: Training) -> MLEFit:
        if not training.schema.groups:
            return super()._fit_again(training)
        return fit_grouped_mle(training, self._nodes)

    def _null_loglik(self) -> float:
        """McFadden's R² has no agreed meaning with groups."""
        return np.nan


@dataclass(frozen=True, eq=False, repr=False)
class GroupedMAPFit(_AtAPoint, MAPFit):
    """The mode of the marginal posterior, as a density in the coefficients, log σ and atanh ρ."""

    @property
    def _laplace_problem(self) -> None:
        return None

    def _fit_again(self, training: Training) -> MAPFit:
        if not training.schema.groups:
            return super()._fit_again(training)
        return fit_grouped_map(training, self._prior_for(training), self._nodes)


def fit_grouped_mle(training: Training, nodes: int | None) -> GroupedMLEFit:
    likelihood = training.marginal()
    found = marginal_mle(likelihood, nodes)
    if found.separation is not None:
        confirm_separation(training.design(), likelihood.parameters, found.separation)
    record = _record("mle", likelihood.parameters, found)
    if training.schema.each_cut:
        record.findings["curves_cross"] = _curves_cross(training, found)
    warn_of_notes(record, *group_notes(record))
    return GroupedMLEFit(record, training, found)


def fit_grouped_map(training: Training, prior: Prior, nodes: int | None) -> GroupedMAPFit:
    target, on_scales = training.grouped_prior(prior)
    likelihood = training.marginal()
    likelihood = replace(likelihood, parameters=likelihood.parameters.regularised())
    found = marginal_map(likelihood, target.prior, on_scales, nodes)
    if training.schema.each_cut and curves_cross(likelihood.ungrouped(), found.theta, None):
        raise DataError(
            "The curves of two cuts cross at some training rows, and with group-level effects "
            "map() cannot hold them in order. Take a term out of each_cut(), or merge classes."
        )
    record = _record("map", likelihood.parameters, found, prior=target.stated)
    for note in group_notes(record):
        warn(note)
    return GroupedMAPFit(record, training, _settings={"prior": copy.copy(prior)})


def _curves_cross(training: Training, found: MarginalFit) -> bool:
    """A group's effect moves all of a row's logits alike, so the fixed part decides."""
    return curves_cross(training.likelihood(), found.theta, found.separation)


def _limits_key(level: float) -> str:
    return f"scales at {float(level)}"


def _estimates(parameters: Parameters, found: MarginalFit) -> Estimates:
    size = parameters.size
    groups = GroupEstimates(found.likelihood.scales, DeltaMethod(found.vector, found.covariance))
    fixed = DeltaMethod(found.theta, found.covariance[:size, :size])
    return Estimates(parameters, fixed, found.separation, groups=groups)


def _record(method: str, parameters: Parameters, found: MarginalFit, **fields: Any) -> FitRecord:
    nodes = found.likelihood.nodes
    loglik_error, shift = found.peak.error, None
    if nodes == 1:
        loglik_error, _, shift = laplace_error(found)
    integration = Integration(
        nodes, bool(found.peak.is_exact), loglik_error, shift, found.is_identified
    )
    estimates = _estimates(parameters, found)
    return FitRecord(method, estimates, float(found.loglik), integration=integration, **fields)

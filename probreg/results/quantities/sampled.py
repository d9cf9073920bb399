"""Averages over a survey's rows, whose errors allow for the sampling of those rows too.

An average is uncertain through theta, and because another sample would have other predictors
(Graubard and Korn 1999). The second error is appended to theta, as parameters estimated at 0, so
that any function of the averages gets its interval by the usual delta method.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.backends.rows import add_up
from probreg.data.design import Design
from probreg.data.input_rows import InputRows
from probreg.inference.mle import maximum_likelihood
from probreg.inference.variance.replicates import replicate_weights
from probreg.inference.variance.sandwich import RowScores
from probreg.inference.variance.strata import sums_by
from probreg.likelihood.block import Block
from probreg.likelihood.likelihood import Likelihood
from probreg.limits import check_memory
from probreg.results.design_based import Linearisation, Replicates, design_based, replicate_spread
from probreg.results.estimates import Estimates
from probreg.results.population import population
from probreg.results.quantities.averages import AverageRisks
from probreg.results.quantities.changes import Changes
from probreg.results.quantities.scenarios import Scenario
from probreg.results.uncertainty import DeltaMethod
from probreg.threads import spans

_NUMBERS_AT_A_TIME = 1_000_000


@dataclass(frozen=True)
class _SampledRisks(AverageRisks):
    """Its vector is theta, and then each average's own error."""

    risks: Array
    jacobian: Array

    def with_jacobian(self, theta: Array) -> tuple[Array, Array]:
        return self.risks, self.jacobian

    def shares_at_a_limit(self, theta: Array) -> Array:
        return super().shares_at_a_limit(theta[: self.estimates.parameters.size])


def average_risks(
    estimates: Estimates,
    design: Design,
    scenarios: Sequence[Scenario],
    by: str | None,
    groups: Sequence[Any],
) -> AverageRisks:
    """To be summarised by the uncertainty of its own `estimates`."""
    plain = AverageRisks(population(estimates), design, scenarios, by, groups)
    point, parameters, plan = estimates.uncertainty, estimates.parameters, design.schema.survey
    if plan is None or not point.has_intervals:
        return plain
    count = len(groups) * len(scenarios) * len(design.schema.classes)
    way_out = "Ask for fewer variables at a time, or fewer groups in by=."
    check_memory(10 * count**2, f"The covariance of {count:,} average risks", way_out)
    if not isinstance(point, Linearisation | Replicates):
        # The fit is from a file.
        mle = maximum_likelihood(Likelihood.of(design, parameters.basis))
        point = design_based(design, RowScores(parameters, mle)).uncertainty
    risks, jacobian = plain.with_jacobian(point.theta)
    if isinstance(point, Replicates):
        steps = point.refits - point.theta
        sums, weights = add_up(design.fitted.collect(partial(_by_replicate, plain, point.refits)))
        with np.errstate(divide="ignore", invalid="ignore"):
            own = sums / weights[..., None, None] - risks - np.tensordot(steps, jacobian, (1, -1))
        covariance = replicate_spread(np.hstack([steps, own.reshape(-1, count)]), plan.scale)
    else:
        weights = add_up(design.fitted.collect(partial(_weight_of_groups, plain)))
        totals = partial(_influences, plain, point, risks, weights)
        covariance = point.strata.covariance(design, totals, parameters.size + count)
    # An average with no error, as of a group that a replicate leaves out, must not spoil others.
    own_part = np.eye(count)
    own_part[~np.isfinite(covariance.diagonal()[parameters.size :])] = np.nan
    jacobian = np.concatenate([jacobian, own_part.reshape(*risks.shape, count)], axis=-1)
    covariance = np.where(np.isfinite(covariance), covariance, 0)
    joint = DeltaMethod(np.append(point.theta, np.zeros(count)), covariance, point.df)
    extended = replace(estimates, uncertainty=joint)
    return _SampledRisks(extended, design, scenarios, by, groups, risks, jacobian)


def _influences(
    averages: AverageRisks,
    point: Linearisation,
    risks: Array,
    weights: Array,
    rows: InputRows,
    codes: Array,
    count: int,
) -> Array:
    """A row moves its group's average by its share of the weight, times its distance from it."""
    totals, members = np.zeros((count * len(risks), risks[0].size)), _members(averages, rows)
    for span in spans(len(rows), _NUMBERS_AT_A_TIME // risks[0].size):
        some, inside = rows.take(span), members[span] >= 0
        values = np.moveaxis(np.array(list(_by_row(averages, point.theta, some))), -1, 0)
        member = members[span][inside]
        gaps = (values[inside] - risks[member]).reshape(len(member), risks[0].size)
        cells, shares = codes[span][inside] * len(risks) + member, some.row_weights[inside]
        totals += sums_by(cells, len(totals), gaps, shares / weights[member])
    return np.hstack([point.influences(rows, codes, count), totals.reshape(count, -1)])


def _by_replicate(averages: AverageRisks, refits: Array, rows: InputRows) -> tuple[Array, Array]:
    """Under each replicate's theta and weights: sums (R, groups, scenarios, K), and weights."""
    classes, members = len(averages.design.schema.classes), _members(averages, rows)
    sums = np.zeros((len(refits), len(averages.groups), len(averages.scenarios), classes))
    totals = np.zeros(sums.shape[:2])
    for group in range(len(averages.groups)):
        own = np.flatnonzero(members == group)
        for span in spans(len(own), _NUMBERS_AT_A_TIME // (4 * len(refits) * classes)):
            some = rows.take(own[span])
            weights = replicate_weights(some)
            totals[:, group] += weights.sum(axis=1)
            for scenario, values in enumerate(_by_row(averages, refits, some)):
                sums[:, group, scenario] += (values @ weights[..., None])[..., 0]
    return sums, totals


def _by_row(averages: AverageRisks, theta: Array, rows: InputRows) -> Iterator[Array]:
    """For each scenario, every row's risks or their slopes, as (..., K, rows)."""
    estimates, parameters = averages.estimates, averages.estimates.parameters
    observed = Block.of(parameters, parameters.schema.to_predict(rows))
    for change in Changes(parameters, rows).each(averages.scenarios):
        is_moved = change is not None and not change.is_slope
        block = estimates.at_limit(change.applied_to(observed) if change and is_moved else observed)
        logits = block.logits(theta)
        values = block.family.probabilities(logits)
        if change is not None and change.is_slope:
            values = values * block.family.log_probability_derivative(logits, change.logits(theta))
        yield values


def _members(averages: AverageRisks, rows: InputRows) -> Array:
    """Each row's group, or a negative number if it has none."""
    if averages.by is None:
        return np.zeros(len(rows), dtype=np.intp)
    return rows.column(averages.by, averages.design.schema.encoder).positions_in(averages.groups)


def _weight_of_groups(averages: AverageRisks, rows: InputRows) -> Array:
    members = _members(averages, rows)
    return np.bincount(members[members >= 0], rows.row_weights[members >= 0], len(averages.groups))

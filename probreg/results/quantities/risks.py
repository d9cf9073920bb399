"""Standardised risks: the average probability, had every training row the same values."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.frames.column import require_numbers
from probreg.data.frames.moments import Moments
from probreg.errors import DataError
from probreg.results.estimates import Estimates
from probreg.results.quantities import settings
from probreg.results.quantities.averages import AverageRisks, of_the_others
from probreg.results.quantities.coefficients import separating_variables
from probreg.results.quantities.effects import chosen_variables, groups_of
from probreg.results.quantities.linear import warn_of_limits
from probreg.results.quantities.sampled import average_risks
from probreg.results.quantities.scenarios import Scenario, levels_of, survey
from probreg.results.uncertainty import LOGIT, Linearised, tails


class Risks(NamedTuple):
    """(groups, scenarios, K)."""

    averages: AverageRisks

    def values(self, theta: Array) -> Array:
        return self.averages.values(theta)

    def linearised(self, theta: Array) -> Linearised:
        """As log-odds, so that limits stay inside [0, 1]."""
        risks, jacobian = self.averages.with_jacobian(theta)
        rest = of_the_others(risks, 2)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            value, jacobian = np.log(risks) - np.log(rest), jacobian / (risks * rest)[..., None]
        return Linearised(value, lambda d: np.tensordot(d, jacobian, (-1, -1)), LOGIT)


def risks(
    estimates: Estimates, design: Design, variables: Any, by: str | None, level: float
) -> pd.DataFrame:
    schema = estimates.schema
    if schema.sets:
        raise DataError(
            "risks() is not available with sets=, because matched data identify no absolute risk. "
            "Use contrast() for odds ratios."
        )
    tails(level)
    rows = _rows(design, variables)
    scenarios = [
        Scenario("set", *rows, *values)
        if len(rows) == 1
        else Scenario("set all", value=tuple(zip(rows, values, strict=True)))
        for values in zip(*rows.values(), strict=True)
    ]
    groups = [None] if by is None else groups_of(design, by)
    averages = average_risks(estimates, design, scenarios, by, groups)
    uncertainty = averages.estimates.uncertainty
    summary = averages.estimates.summarise(Risks(averages), level, details=False)
    shown = slice(int(len(schema.classes) == 2), None)
    p, lower, upper = (summary[name][..., shown] for name in ("estimate", "lower", "upper"))

    limits = np.where(np.isnan(p), np.nan, 0)
    if estimates.separation is not None:
        # The limit model holds a separated cell's risk as known, so an interval on the risk at
        # that very cell would be too narrow.
        shares = averages.shares_at_a_limit(uncertainty.theta)[..., shown]
        is_separating = bool(separating_variables(estimates) & rows.keys())
        limits[(shares > (0 if is_separating else 1 - 1e-12)) & ~np.isnan(p)] = np.inf
    in_one_cluster = np.full(p.shape, bool(estimates.single_cluster_terms))
    is_open = (limits != 0) | in_one_cluster
    lower = np.where(is_open, np.where(p == 0, 0, np.nan), lower)
    upper = np.where(is_open, np.where(p == 1, 1, np.nan), upper)

    keys = {} if by is None else {by: [group for group in groups for _ in scenarios]}
    rows = {name: values * len(groups) for name, values in rows.items()}
    names = [
        f"({', '.join(settings.describe(each, row) for each in (keys, rows) if each)})"
        for row in range(len(groups) * len(scenarios))
        for _ in schema.classes[shown]
    ]
    warn_of_limits(estimates, limits.ravel(), in_one_cluster.ravel(), names, predicts=True)
    values = {"probability": p, "lower": lower, "upper": upper}
    return settings.table_by_outcome(keys, rows, schema.classes[shown], values)


def _rows(design: Design, variables: Any) -> dict[str, list[Any]]:
    """Every combination of the values given, or of the levels of the variables named."""
    encoder = design.schema.encoder
    if isinstance(variables, Mapping):
        given = settings.read_settings(encoder, variables, "variables")
    else:
        names = [] if variables is None else chosen_variables(variables, encoder.variables)
        given = {name: [] for name in names}
    if not given:
        raise DataError(f"risks() needs a variable to set, such as one of {encoder.variables[:5]}.")
    found = dict(zip(given, survey(design, list(given)), strict=True))
    for name in given:
        given[name] = given[name] or list(levels_of(encoder, name, found[name]) or ())
        if not given[name]:
            raise DataError(
                f"{name!r} is a number with many values. Say which you want, as in "
                f"risks({{{name!r}: [1, 2]}})."
            )
    rows = settings.combinations(given)
    for name, column in settings.checked_columns(encoder, rows).items():
        if isinstance(found[name], Moments):
            require_numbers(column, "as in training")
    return rows

"""Average marginal effects, risk differences, risk ratios and marginal odds ratios."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.frames.levels import Tally, check_groups
from probreg.data.input_rows import InputRows
from probreg.data.outcomes import is_constant_within
from probreg.errors import DataError, SeparationWarning, check_choice, listing, warn
from probreg.results.estimates import Estimates
from probreg.results.quantities.averages import AverageRisks, of_the_others
from probreg.results.quantities.coefficients import separating_variables, variables_of
from probreg.results.quantities.predictions import warn_undetermined
from probreg.results.quantities.sampled import average_risks
from probreg.results.quantities.scenarios import Contrast, Scenario, contrasts_of, survey
from probreg.results.tables import checked_steps, frame, label_column, label_index, name_column
from probreg.results.uncertainty import LOG, Linearised, Scale, tails

_MOST_GROUPS = 200
_VALUES = ["estimate", "std_error", "lower", "upper"]


def effects(
    estimates: Estimates,
    design: Design,
    variables: Any,
    scale: str,
    by: str | None,
    level: float,
    per: Any = None,
) -> pd.DataFrame:
    check_choice("scale", scale, ["difference", "ratio", "odds_ratio"])
    tails(level)
    schema, as_ratio = estimates.schema, scale != "difference"
    names = chosen_variables(variables, schema.encoder.variables)
    steps = checked_steps(per)
    for name in steps:
        check_choice("variable", name, schema.encoder.variables)
    if fixed := [name for name in names if schema.sets and _belongs_to_sets(design, name)]:
        names = [name for name in names if name not in fixed]
        if variables is not None:
            raise DataError(
                f"An effect changes one row of a set, and {listing(fixed)} is the same throughout "
                "each set. Use predict_interval() on whole sets, at values of your choice."
            )
    contrasts = [
        contrast
        for name, found in zip(names, survey(design, names), strict=True)
        for contrast in contrasts_of(design, name, found, as_ratio, steps.get(name))
    ]
    if not contrasts:
        raise DataError("There is no effect to compute: no chosen variable has two values.")
    scenarios = list(dict.fromkeys(s for c in contrasts for s in (c.baseline, c.changed) if s))
    groups = [None] if by is None else groups_of(design, by)
    shown = slice(1, None) if len(schema.classes) == 2 else slice(None)
    risks = average_risks(estimates, design, scenarios, by, groups)
    summary = risks.estimates.summarise(
        Effects(risks, contrasts, as_ratio, shown, scale == "odds_ratio"), level
    )
    values = np.stack([summary[name] for name in _VALUES], axis=2)
    _mark_unknowns(estimates, risks, contrasts, values)
    if as_ratio and estimates.separation is None:
        _name_underflows(contrasts, values)

    group, contrast, outcome = np.indices(values[:, :, 0].shape).reshape(3, -1)
    of_rows = [contrasts[i] for i in contrast.tolist()]
    columns = {
        "variable": label_column(label_index([each.variable for each in of_rows])),
        "contrast": label_column(label_index([each.label for each in of_rows])),
        "outcome": name_column(schema.classes[shown], outcome),
        **{name: values[:, :, i].flatten() for i, name in enumerate(_VALUES)},
    }
    if by is not None:
        heading = f"{by}_group" if by in columns else by
        columns = {heading: label_column(label_index(groups), group)} | columns
    if as_ratio:
        del columns["std_error"]
    return frame(columns)


def chosen_variables(given: Any, valid: Sequence[str]) -> list[str]:
    if given is None:
        return list(valid)
    names = (
        list(given) if isinstance(given, list | tuple | set | pd.Index | np.ndarray) else [given]
    )
    for name in names:
        check_choice("variable", name, valid)
    return list(dict.fromkeys(names))


def _belongs_to_sets(design: Design, name: str) -> bool:
    encoder = design.schema.encoder
    return all(design.fitted.collect(lambda r: is_constant_within(r.column(name, encoder), r.sets)))


def groups_of(design: Design, by: str) -> Sequence[Any]:
    if not isinstance(by, str):
        raise DataError(f"by must be the name of one column, not {type(by).__name__}.")

    def tally(rows: InputRows) -> Tally:
        column = rows.column(by, design.schema.encoder)
        return Tally.of(column.take(~column.missing()), None)

    merged = Tally.merge(design.fitted.collect(tally))
    check_groups(merged)
    groups = merged.ordered()
    if not 0 < len(groups) <= _MOST_GROUPS:
        raise DataError(
            f"Column {by!r} has {len(groups):,} different values, and by= takes 1 to "
            f"{_MOST_GROUPS} groups. Cut it into bands first."
        )
    return groups


class Effects(NamedTuple):
    """(groups, contrasts, outcomes): differences or ratios of average risks, and slopes.

    With `of_odds`, each average risk is first turned into the odds of its class against the rest.
    """

    risks: AverageRisks
    contrasts: Sequence[Contrast]
    as_ratio: bool
    outcomes: slice
    of_odds: bool = False

    def values(self, theta: Array) -> Array:
        risks = self.risks.values(theta)
        with np.errstate(divide="ignore", invalid="ignore"):
            changed, baseline = self._sides(risks / self._rest(risks))
            return changed / baseline if self.as_ratio else changed - baseline

    def linearised(self, theta: Array) -> Linearised:
        """A ratio on the log scale and a difference on atanh's, to keep limits in range."""
        risks, of_risks = self.risks.with_jacobian(theta)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            rest = self._rest(risks)
            changed, baseline = self._sides(risks / rest)
            of_changed, of_baseline = self._sides(of_risks / np.square(rest)[..., None])
            if self.as_ratio:
                value, scale = np.log(changed / baseline), LOG
                jacobian = of_changed / changed[..., None] - of_baseline / baseline[..., None]
            else:
                bounded = np.array([[each.baseline is not None] for each in self.contrasts])
                scale = Scale(
                    lambda x: np.where(bounded, np.tanh(x), x),
                    lambda x: np.where(bounded, 1 - np.tanh(x) ** 2, 1),
                )
                value = np.where(bounded, np.arctanh(changed - baseline), changed - baseline)
                jacobian = (of_changed - of_baseline) / scale.inverse_slope(value)[..., None]
        return Linearised(
            value, lambda directions: np.tensordot(directions, jacobian, (-1, -1)), scale
        )

    def _rest(self, risks: Array) -> Array:
        return of_the_others(risks, 2) if self.of_odds else np.ones(1)

    def _sides(self, by_scenario: Array) -> tuple[Array, Array]:
        """Each contrast's changed and baseline values. A slope is against zero."""
        position = {scenario: i for i, scenario in enumerate(self.risks.scenarios)}
        sides = [
            (position[changed], position[baseline], 1, 1)
            if baseline
            else (position[changed], position[changed], per / changed.value, 0)
            for _, _, changed, baseline, per in self.contrasts
        ]
        changed, baseline, *factors = zip(*sides, strict=True)
        both = by_scenario[:, :, self.outcomes].take([changed, baseline], axis=1)
        both *= np.reshape(factors, (2, -1) + (1,) * (by_scenario.ndim - 2))
        return both[:, 0], both[:, 1]


def _name_underflows(contrasts: Sequence[Contrast], values: Array) -> None:
    vanished = np.isin(values[:, :, 0], (0, np.inf)).any(axis=(0, 2))
    if names := [c.variable for c, zero in zip(contrasts, vanished, strict=True) if zero]:
        warn(
            f"The change in {listing(dict.fromkeys(names))} takes a risk too near 0 to compute, so "
            "its ratio has no interval. If 1 is far outside its range, give a smaller step in per=."
        )


def _finite_levels(risks: AverageRisks, variables: set[str]) -> set[Scenario]:
    """These variables' levels at which separation takes no row's risk to a limit."""
    levels = [s for s in risks.scenarios if s.variable in variables and s.kind in ("set", "band")]
    if not levels or risks.estimates.schema.sets:
        return set()
    shares = replace(risks, scenarios=levels).shares_at_a_limit(risks.estimates.uncertainty.theta)
    return set(compress(levels, ~shares.any(axis=(0, 2))))


def _mark_unknowns(
    estimates: Estimates, risks: AverageRisks, contrasts: Sequence[Contrast], values: Array
) -> None:
    """Blank what separation leaves open, and name every effect that is NaN.

    The limit model holds a separated cell's risk as known, so its interval would be too narrow.
    """
    open_ended = []
    single_cluster_terms = variables_of(estimates, estimates.single_cluster_terms)
    values[:, [contrast.variable in single_cluster_terms for contrast in contrasts], 1:] = np.nan
    if estimates.separation is not None:
        moving = separating_variables(estimates)
        finite = _finite_levels(risks, moving)
        for i, contrast in enumerate(contrasts):
            if contrast.variable in moving and not {contrast.changed, contrast.baseline} <= finite:
                has_limit = contrast.baseline is not None and not estimates.schema.sets
                values[:, i, int(has_limit) :] = np.nan
                open_ended.append(contrast.variable)
            elif (certain := values[:, i, 1] == 0).any():
                # Every row of this group has this outcome's risk at a limit of 0 or 1.
                values[:, i, 1:] = np.where(certain[:, None], np.nan, values[:, i, 1:])
                open_ended.append(contrast.variable)
    values[np.broadcast_to(np.isnan(values[:, :, :1]), values.shape)] = np.nan
    unknown = np.isnan(values[:, :, 0]).any(axis=(0, 2))
    open_ended = [
        c.variable
        for c, bad in zip(contrasts, unknown, strict=True)
        if not bad and c.variable in open_ended
    ]
    named = [f"{c.variable} ({c.label})" for c, bad in zip(contrasts, unknown, strict=True) if bad]
    if named:
        warn_undetermined(estimates, f"the effect of {listing(named, show=str)} is")
    if open_ended:
        warn(
            f"The effect of {listing(dict.fromkeys(open_ended))} is a limit under separation, and "
            "has no Wald interval. map() and posterior() give one.",
            SeparationWarning,
        )

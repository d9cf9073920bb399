"""Odds ratios between two settings of the variables, through the whole formula."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.formula.encoder import Encoder, FormulaEncoder
from probreg.data.frames.column import Column, require_numbers
from probreg.data.schema import Schema
from probreg.errors import DataError, listing
from probreg.predictors.parameters import HIGHER, cut_names
from probreg.results.estimates import Estimates
from probreg.results.quantities import linear, settings
from probreg.results.quantities.effects import chosen_variables, groups_of
from probreg.results.quantities.scenarios import factors_of
from probreg.results.quantities.settings import Settings


class OddsRatios(NamedTuple):
    """`values` is (ratio, lower and upper; rows; outcomes), and `rows` has each row's settings."""

    rows: Settings
    outcomes: Sequence[Any]
    values: Array


def contrast(
    estimates: Estimates, design: Callable[[], Design], at: Any, against: Any, by: Any, level: float
) -> pd.DataFrame:
    """The `design` is asked for only to find the values of a number in `by`."""
    encoder = estimates.schema.encoder
    at, groups = settings.read_settings(encoder, at, "at"), _groups(encoder, design, by)
    rows, outcomes, values = odds_ratios(estimates, at, against, groups, level)
    return settings.table_by_outcome(
        {name: rows[name] for name in groups},
        {name: rows[name] for name in at},
        outcomes,
        dict(zip(("odds_ratio", "lower", "upper"), values, strict=True)),
    )


def odds_ratios(
    estimates: Estimates, at: Settings, against: Any, groups: Settings, level: float
) -> OddsRatios:
    """A variable that is given on one side only has that value on both."""
    schema, parameters = estimates.schema, estimates.parameters
    against = settings.read_settings(schema.encoder, against, "against")
    _check_roles(at, against, groups)
    rows = settings.combinations({**groups, **at})
    count = len(next(iter(rows.values())))
    reference = {name: values * count for name, values in against.items()}
    changed = {name for name in rows.keys() & reference.keys() if rows[name] != reference[name]}
    first = settings.checked_columns(schema.encoder, reference | rows)
    second = settings.checked_columns(schema.encoder, rows | reference)
    columns, change = _change(schema.encoder, changed, first, second, count)

    outcomes = _outcomes(schema, columns)
    by_entry = np.zeros((count, len(outcomes), *schema.shape))
    for logit in range(len(outcomes)):
        by_entry[:, logit, logit, columns] = change
    weights = parameters.predictor.gradient(by_entry).reshape(-1, parameters.size)
    shift = np.zeros(count)
    if schema.offset and (name := schema.offset.column) in changed:
        shift = np.subtract(rows[name], reference[name], dtype=float)
    quantity = linear.Linear(linear.on_theta(parameters, weights), shift.repeat(len(outcomes)))

    summary = estimates.summarise(quantity, level)
    # The median, if there is one, survives exp().
    summary["estimate"] = summary.get("median", summary["estimate"])
    limits = linear.linear_limits(estimates, weights, as_tabulated=False)
    suffixes = [f" for {outcome!r}" if len(outcomes) > 1 else "" for outcome in outcomes]
    names = [f"({settings.describe(rows, row)}){end}" for row in range(count) for end in suffixes]
    summary = linear.marked(estimates, summary, limits, weights != 0, names)
    with np.errstate(over="ignore"):
        values = np.exp([summary[name] for name in ("estimate", "lower", "upper")])
    return OddsRatios(rows, outcomes, values.reshape(3, count, len(outcomes)))


def _groups(encoder: Encoder, design: Callable[[], Design], by: Any) -> Settings:
    if by is None:
        return {}
    if isinstance(by, Mapping):
        return settings.read_settings(encoder, by, "by")

    def values(name: str) -> Sequence[Any]:
        for factor in factors_of(encoder, name):
            if factor.levels is not None and factor.expression.wrapped_column == name:
                return factor.levels
        return groups_of(design(), name)

    return {name: values(name) for name in chosen_variables(by, encoder.variables)}


def _check_roles(at: Settings, against: Settings, groups: Settings) -> None:
    if several := [name for name, values in against.items() if len(values) > 1]:
        raise DataError(f"against takes one value for {listing(several)}. Put lists in at or by.")
    if twice := [name for name in groups if name in at or name in against]:
        raise DataError(f"{listing(twice)} is in by, so it cannot be in at or against too.")
    if not at.keys() & against.keys():
        raise DataError(f"against must give the value to compare {listing(at)} with.")


def _change(
    encoder: Encoder,
    changed: set[str],
    first: Mapping[str, Column],
    second: Mapping[str, Column],
    count: int,
) -> tuple[list[int], Array]:
    """The columns of the design matrix that can differ, and by how much in each row."""
    terms = [term for term in encoder.terms if term.variables & changed]
    needed = frozenset().union(*(term.variables for term in terms))
    if missing := [name for name in encoder.variables if name in needed and name not in first]:
        raise DataError(
            f"The odds ratio for {listing(sorted(changed))} depends on {listing(missing)}, through "
            f"{listing(term.name for term in terms if term.variables & set(missing))}. Fix its "
            f"value in against, or pass by={missing[0] if len(missing) == 1 else missing!r}."
        )

    def matrix(columns: Mapping[str, Column]) -> Array:
        if isinstance(encoder, FormulaEncoder):
            products = [p for term in terms for p in encoder.products if p.term == term.name]
            return encoder.build(products, columns, pd.RangeIndex(count), False, extend=False)
        values = [require_numbers(columns[term.name], "as in training") for term in terms]
        return np.reshape(values, (len(terms), count)).T

    return [column for term in terms for column in term.columns], matrix(first) - matrix(second)


def _outcomes(schema: Schema, columns: Sequence[int]) -> Sequence[Any]:
    """An ordered outcome has one ratio, unless a column that changes has a slope for each cut."""
    if not schema.ordinal:
        return schema.classes[1:]
    return cut_names(schema) if set(columns) & set(schema.own_columns) else [HIGHER]

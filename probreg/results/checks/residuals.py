"""Binned residuals (Gelman and Hill 2007, section 5.6), and observed shares along a curve."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.input_rows import InputRows
from probreg.data.schema import Schema
from probreg.errors import DataError
from probreg.results.checks.binned import FEWEST_SHOWN, Bins, Key, binned, with_probabilities
from probreg.results.estimates import Estimates
from probreg.results.quantities.curves import Curves
from probreg.results.quantities.scenarios import levels_of, survey


class Residuals(NamedTuple):
    """`bins` has those of each class to draw, by its position. A factor has `levels`."""

    schema: Schema
    variable: str | None
    levels: Sequence[Any] | None
    bins: Mapping[int, Bins]


def binned_residuals(estimates: Estimates, design: Design, variable: str | None) -> Residuals:
    schema, levels = estimates.schema, None
    classes = range(int(len(schema.classes) == 2), len(schema.classes))
    parts, count = with_probabilities(estimates, design), _bin_count(schema.nobs, 40)
    if variable is None:
        bins = {k: binned(design, parts, _by_probability(k), count).shown() for k in classes}
    elif not isinstance(variable, str):
        raise DataError(f"variable must be the name of one column, not {variable!r}.")
    else:
        levels = levels_of(schema.encoder, variable, survey(design, [variable])[0])
        key = _by_variable(design, variable, levels)
        bins = dict.fromkeys(classes, binned(design, parts, key, levels or count).shown())
    if not any(len(each.nobs) for each in bins.values()):
        raise DataError(
            f"No bin has {FEWEST_SHOWN} observations, so there is nothing to average. influence() "
            "has each row's residual."
        )
    return Residuals(schema, variable, levels, bins)


def observed_shares(estimates: Estimates, design: Design, curves: Curves) -> list[Bins]:
    """For each of the curves' groups. If `by` is a number, a row goes with the nearest value."""
    levels = None if curves.is_continuous else curves.values
    along = _by_variable(design, curves.variable, levels)
    parts = with_probabilities(estimates, design)
    bins = levels or _bin_count(design.schema.nobs // len(curves.groups) // 2, 10)
    if curves.by is None:
        return [binned(design, parts, along, bins).shown()]
    by, groups = curves.by, curves.groups
    is_number = levels_of(design.schema.encoder, by, survey(design, [by])[0]) is None
    of_row = _by_variable(design, by, None if is_number else groups)
    middles = np.convolve(groups if is_number else np.arange(len(groups)), [0.5, 0.5])[1:-1]

    def within(group: int) -> Bins:
        def key(rows: InputRows, p: Array) -> Array:
            values = of_row(rows, p)
            is_member = (np.searchsorted(middles, values) == group) & ~np.isnan(values)
            return np.where(is_member, along(rows, p), np.nan)

        return binned(design, parts, key, bins).shown()

    return [within(group) for group in range(len(groups))]


def _bin_count(nobs: int, most: int) -> int:
    """About as many bins as each has rows, and at least ten rows in each."""
    return max(1, min(most, int(nobs**0.5), nobs // 10))


def _by_probability(position: int) -> Key:
    """Rounded, so that equal rows stay together whatever the order of a sum."""
    return lambda rows, p: p[position].round(12)


def _by_variable(design: Design, name: str, levels: Sequence[Any] | None) -> Key:
    """A number's value, or a level's position."""
    encoder = design.schema.encoder

    def key(rows: InputRows, p: Array) -> Array:
        column = rows.column(name, encoder)
        if levels is None:
            return column.values.astype(float)
        positions = column.positions_in(levels)
        return np.where(positions < 0, np.nan, positions)

    return key

"""Probabilities along one variable, with the others at typical values, and odds ratios along it."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.formula.encoder import ArrayEncoder, Encoder
from probreg.data.frames.levels import Tally
from probreg.data.frames.moments import Moments
from probreg.data.input_rows import InputRows
from probreg.data.schema import Schema
from probreg.errors import DataError, check_choice
from probreg.results.estimates import Estimates
from probreg.results.quantities import predictions
from probreg.results.quantities.contrasts import odds_ratios
from probreg.results.quantities.scenarios import column_of, factors_of, levels_of, survey
from probreg.results.quantities.settings import read_settings

_POINTS = 100
_MOST_GROUPS = 12


class Curves(NamedTuple):
    """`probabilities` is (estimate, lower and upper; groups; values; classes).

    `held` has the value of each other variable. Without `by`, there is one group: None.
    """

    schema: Schema
    variable: str
    values: Sequence[Any]
    is_continuous: bool
    by: str | None
    groups: Sequence[Any]
    held: Mapping[str, Any]
    offset: float | None
    probabilities: Array
    level: float


def probability_curves(
    variable: str, by: str | None, level: float, estimates: Estimates, design: Design, bounds: Any
) -> Curves:
    """`bounds` replace the range of a number."""
    schema, encoder = estimates.schema, estimates.schema.encoder
    if schema.sets:
        raise DataError(
            "plot_probabilities() is not available with sets=, because a row's probability depends "
            "on the rest of its set. Use effects(), or predict_interval() on sets of your choice."
        )
    for name in (variable,) if by is None else (variable, by):
        check_choice("variable", name, encoder.variables)
    if by == variable:
        raise DataError(f"by must be another of the model's variables than {variable!r}.")
    found = dict(zip(encoder.variables, survey(design, encoder.variables), strict=True))
    along = found[variable]
    levels = levels_of(encoder, variable, along)
    if levels is None:
        assert isinstance(along, Moments)
        values = _grid(along, bounds).tolist()
    else:
        values = list(levels)
    groups = [None] if by is None else _groups(encoder, by, found[by])
    others = [name for name in encoder.variables if name not in (variable, by)]
    held = {name: _typical(design, name, found[name]) for name in others}

    size = len(groups) * len(values)
    columns = {name: [value] * size for name, value in held.items()}
    columns[variable] = values * len(groups)
    if by is not None:
        columns[by] = [group for group in groups for _ in values]
    offset = _mean_offset(design)
    stacked = _predicted(estimates, level, _input_rows(design, columns, size, offset))
    probabilities = stacked.reshape(3, len(groups), len(values), -1)
    is_continuous = levels is None
    return Curves(
        schema, variable, values, is_continuous, by, groups, held, offset, probabilities, level
    )


def _grid(along: Moments, bounds: Any) -> Array:
    low, high = bounds or (along.low[0], along.high[0])
    return np.linspace(low, high, _POINTS)


def _predicted(estimates: Estimates, level: float, rows: InputRows) -> Array:
    """The probability and its limits, by row and then class."""
    if not estimates.uncertainty.has_intervals:
        return np.outer([1, np.nan, np.nan], predictions.probabilities(estimates, rows).T)
    table = predictions.interval_frame(estimates, level, rows)
    return table[["probability", "lower", "upper"]].to_numpy().T


def _groups(encoder: Encoder, by: str, found: Tally | Moments) -> Sequence[Any]:
    """A number is drawn at its mean, and one standard deviation either side."""
    levels = levels_of(encoder, by, found)
    if levels is None:
        assert isinstance(found, Moments)
        values = np.round(found.mean + found.sd * [-1, 0, 1], _decimals(found))
        return np.unique(np.clip(values, found.low, found.high)).tolist()
    if len(levels) > _MOST_GROUPS:
        raise DataError(
            f"{by!r} has {len(levels):,} levels, and a plot can tell {_MOST_GROUPS} apart. "
            "Use predict_interval() on the rows that you want to draw."
        )
    return levels


def _decimals(found: Moments) -> int:
    """Rounded to these, a value is easy to print and within a twentieth of an sd."""
    return 1 - int(np.floor(np.log10(found.sd[0])))


def _typical(design: Design, name: str, found: Tally | Moments) -> Any:
    """A number's mean, and the commonest value of anything else."""
    encoder = design.schema.encoder
    if isinstance(found, Moments):
        if (levels := levels_of(encoder, name, found)) is None:
            mean = np.round(found.mean, _decimals(found))
            return float(np.clip(mean, found.low, found.high)[0])
        if all(factor.levels is None for factor in factors_of(encoder, name)):
            return levels[int(found.mean[0] > sum(levels) / 2)]
        found = Tally.merge(
            design.fitted.collect(lambda rows: Tally.of(rows.column(name, encoder), rows.weights))
        )
    return max(found.ordered(), key=found.counts.__getitem__)


def _mean_offset(design: Design) -> float | None:
    if design.schema.offset is None:
        return None
    sums = design.fitted.collect(
        lambda rows: (rows.row_weights @ rows.offset, rows.row_weights.sum())
    )
    total, weight = np.sum(sums, axis=0)
    return float(total / weight)


def _input_rows(
    design: Design, columns: Mapping[str, Sequence[Any]], size: int, offset: float | None
) -> InputRows:
    """Made-up rows, in the form that the training rows have."""
    encoder = design.schema.encoder
    predictors: Any
    if isinstance(encoder, ArrayEncoder):
        predictors = np.array([columns[name] for name in encoder.variables], dtype=float).T
    else:
        parts = design.fitted.collect(lambda rows: rows.take(slice(1)))
        like = next(part for part in parts if len(part)).predictors
        predictors = {name: column_of(like[name], values) for name, values in columns.items()}
    offsets = None if offset is None else np.full(size, offset)
    return InputRows(predictors, pd.RangeIndex(size), np.ones(size, dtype=bool), offset=offsets)


class RatioCurves(NamedTuple):
    """`against` has the variable's reference value, and any that other variables are fixed at."""

    schema: Schema
    variable: str
    values: Sequence[Any]
    is_continuous: bool
    by: str | None
    groups: Sequence[Any]
    against: Mapping[str, Any]
    outcomes: Sequence[Any]
    ratios: Array  # (estimate, lower and upper; groups; values; outcomes)
    level: float


def odds_ratio_curves(
    variable: str,
    against: Any,
    by: str | None,
    level: float,
    estimates: Estimates,
    design: Design,
    bounds: Any,
) -> RatioCurves:
    encoder = estimates.schema.encoder
    names = [variable] if by is None else [variable, by]
    for name in names:
        check_choice("variable", name, encoder.variables)
    found = dict(zip(names, survey(design, names), strict=True))
    along, levels = found[variable], levels_of(encoder, variable, found[variable])
    if not isinstance(against, Mapping):
        against = {} if against is None else {variable: against}
    if variable not in against:
        usual = _typical(design, variable, along) if levels is None else levels[0]
        against = {variable: usual, **against}
    reference = read_settings(encoder, against, "against")[variable][0]
    if levels is None:
        assert isinstance(along, Moments)
        grid = _grid(along, bounds)
        # The band narrows to a point at the reference.
        is_inside = isinstance(reference, Real) and grid[0] < reference < grid[-1]
        values = np.union1d(grid, [reference] if is_inside else []).tolist()
    else:
        values = list(levels)
    groups = [None] if by is None else _groups(encoder, by, found[by])
    within = {} if by is None else {by: groups}
    _, outcomes, ratios = odds_ratios(estimates, {variable: values}, against, within, level)
    ratios = ratios.reshape(3, len(groups), len(values), -1)
    shown = (variable, values, levels is None, by, groups, against, outcomes, ratios, level)
    return RatioCurves(estimates.schema, *shown)

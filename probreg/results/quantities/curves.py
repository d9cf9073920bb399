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
    """`heights` is (estimate, lower and upper; groups; values; outcomes).

    Without `by`, there is one group: None. `held` has the values that variables are fixed at. For
    odds ratios, that includes the value of `variable` that they are against.
    """

    schema: Schema
    variable: str
    values: Sequence[Any]
    is_continuous: bool
    by: str | None
    groups: Sequence[Any]
    held: Mapping[str, Any]
    outcomes: Sequence[Any]
    heights: Array
    level: float
    mean_offset: float | None = None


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
    values, is_continuous = _values(encoder, variable, found[variable], bounds)
    groups = [None] if by is None else _groups(encoder, by, found[by])
    others = [name for name in encoder.variables if name not in (variable, by)]
    held = {name: _typical(design, name, found[name]) for name in others}

    size = len(groups) * len(values)
    columns = {name: [value] * size for name, value in held.items()}
    columns[variable] = values * len(groups)
    if by is not None:
        columns[by] = [group for group in groups for _ in values]
    # A variable that is the offset's column too has the same value in both.
    offset = columns.get(schema.offset.column) if schema.offset and schema.offset.column else None
    mean = None if offset else _mean_offset(design)
    rows = _input_rows(design, columns, size, offset or mean)
    p = _predicted(estimates, level, rows).reshape(3, len(groups), len(values), -1)
    return Curves(
        schema, variable, values, is_continuous, by, groups, held, schema.classes, p, level, mean
    )


def odds_ratio_curves(
    variable: str,
    against: Any,
    by: str | None,
    level: float,
    estimates: Estimates,
    design: Design,
    bounds: Any,
) -> Curves:
    schema, encoder = estimates.schema, estimates.schema.encoder
    names = [variable] if by is None else [variable, by]
    for name in names:
        check_choice("variable", name, encoder.variables)
    found = dict(zip(names, survey(design, names), strict=True))
    values, is_continuous = _values(encoder, variable, found[variable], bounds)
    if not isinstance(against, Mapping):
        against = {} if against is None else {variable: against}
    if variable not in against:
        usual = _typical(design, variable, found[variable]) if is_continuous else values[0]
        against = {variable: usual, **against}
    reference = read_settings(encoder, against, "against")[variable][0]
    if is_continuous and isinstance(reference, Real) and values[0] < reference < values[-1]:
        # The band narrows to a point at the reference.
        values = np.union1d(values, [reference]).tolist()
    groups = [None] if by is None else _groups(encoder, by, found[by])
    within = {} if by is None else {by: groups}
    _, outcomes, ratios = odds_ratios(estimates, {variable: values}, against, within, level)
    ratios = ratios.reshape(3, len(groups), len(values), -1)
    return Curves(
        schema, variable, values, is_continuous, by, groups, against, outcomes, ratios, level
    )


def _values(encoder: Encoder, variable: str, found: Any, bounds: Any) -> tuple[list[Any], bool]:
    """Its levels or a grid over its range, and whether they are a grid."""
    if (levels := levels_of(encoder, variable, found)) is not None:
        return list(levels), False
    low, high = bounds or (found.low[0], found.high[0])
    return np.linspace(low, high, _POINTS).tolist(), True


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
    design: Design, columns: Mapping[str, Sequence[Any]], size: int, offset: Any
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
    offsets = None if offset is None else np.full(size, offset, dtype=float)
    return InputRows(predictors, pd.RangeIndex(size), np.ones(size, dtype=bool), offset=offsets)

"""Whether the formula has a derivative in a variable, so that its effect can be a slope."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probreg.array_types import Array
from probreg.data.formula.factor import Factor
from probreg.data.input_rows import InputRows
from probreg.errors import DataError

_HAS_STEPS = re.compile(r"[<>%]|[=!]=|//|\b(floor|ceil|round|rint|trunc|sign|digitize|astype)\b")
_QUOTED_NAME = re.compile(r"`[^`]*`")
_ROWS_TRIED = 2_000


def bracket(x: Array, unit: float, widen: float = 1) -> tuple[Array, Array]:
    """Values just below and just above x, for a difference quotient."""
    # Near zero the step shrinks with the value, so that log(x) and sqrt(x) stay defined.
    step = np.where(x == 0, 1e-8 * unit, 1e-5 * np.clip(np.abs(x), 0, unit))
    step = widen * np.maximum(step, 1e-11 * np.abs(x))
    return np.where(x == 0, x, x - step), x + step


def has_slope(factors: Sequence[Factor], variable: str, unit: float, inputs: InputRows) -> bool:
    """False for a step, whose derivative is zero however much it matters, and for an infinite
    derivative, as of sqrt(x) at 0. A user's function shows either only when it is called."""
    if any(map(_is_written_as_steps, factors)):
        return False
    x = inputs.predictors[variable].values
    if not len(known := np.flatnonzero(~np.isnan(x))):
        return True
    x = x[known]
    spread = np.arange(0, len(x), 1 + len(x) // _ROWS_TRIED)
    rows = inputs.take(known[np.union1d(spread, [x.argmin(), x.argmax(), np.abs(x).argmin()])])
    try:
        return all(_is_smooth(factor, variable, unit, rows) for factor in factors)
    except DataError:  # A row lies at the edge of the function's domain.
        return False


def _is_written_as_steps(factor: Factor) -> bool:
    code = _QUOTED_NAME.sub("", factor.expression.source)
    return factor.levels is not None or bool(_HAS_STEPS.search(code))


def _is_smooth(factor: Factor, variable: str, unit: float, rows: InputRows) -> bool:
    column = rows.predictors[variable]

    def at(x: Array) -> Array:
        columns = rows.predictors | {variable: replace(column, values=x)}
        return factor.values(columns, rows.index, extend=True)

    def quotient(widen: float) -> Array:
        below, above = bracket(column.values, unit, widen)
        return (at(above) - at(below)) / (above - below)

    fine, coarse = quotient(1), quotient(4)
    if not fine.any():
        return np.array_equal(at(column.values), at(np.roll(column.values, 1)))
    return bool(np.abs(fine - coarse).sum() <= 0.01 * np.abs(fine).sum())

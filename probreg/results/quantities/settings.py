"""Values that the user gives to variables, and the tables that have a row for each."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.formula.encoder import Encoder, FormulaEncoder
from probreg.data.frames.column import Column, check_finite, plain, require_numbers
from probreg.errors import DataError, check_choice
from probreg.results.tables import frame, label_column, label_index, name_column

_MOST_COMBINATIONS = 100_000

# A list of values for each variable.
Settings = Mapping[str, Sequence[Any]]


def read_settings(encoder: Encoder, given: Any, keyword: str) -> dict[str, list[Any]]:
    """From a dict with one value, or a list of them, for each variable."""
    if not isinstance(given, Mapping) or not given:
        raise DataError(f"{keyword} must map variables to values, such as {{'age': 50}}.")
    settings = {}
    for name, values in given.items():
        check_choice("variable", name, encoder.variables)
        listed = values if pd.api.types.is_list_like(values) else [values]
        settings[name] = [plain(value) for value in listed]
        if not settings[name]:
            raise DataError(f"{keyword} gives no value for {name!r}.")
    return settings


def combinations(settings: Settings) -> dict[str, list[Any]]:
    """A row for each combination of values. The last variable varies fastest."""
    if (count := np.prod([float(len(each)) for each in settings.values()])) > _MOST_COMBINATIONS:
        raise DataError(f"These values have {count:,.0f} combinations. Ask for fewer at a time.")
    columns = zip(*itertools.product(*settings.values()), strict=True)
    return dict(zip(settings, map(list, columns), strict=True))


def checked_columns(encoder: Encoder, rows: Settings) -> dict[str, Column]:
    """Under the rules for new rows, so that an unseen level or a spline's far side is refused."""
    columns = {name: Column.read(name, pd.Series(values)) for name, values in rows.items()}
    index = pd.RangeIndex(len(next(iter(rows.values()))))
    for name, column in columns.items():
        if column.missing().any():
            raise DataError(f"A value given for {name!r} is missing.")
        if column.is_numeric or not isinstance(encoder, FormulaEncoder):
            check_finite(name, require_numbers(column, "as in training"), index)
    if isinstance(encoder, FormulaEncoder):
        for factor in encoder.factors.values():
            if columns.keys() >= set(factor.expression.variables):
                factor.values(columns, index)
    return columns


def describe(keys: Settings, row: int) -> str:
    def shown(value: Any) -> str:
        return f"{value:g}" if isinstance(value, float) else repr(value)

    return ", ".join(f"{name}={shown(values[row])}" for name, values in keys.items())


def table_by_outcome(
    groups: Settings, rows: Settings, outcomes: Sequence[Any], values: Mapping[str, Array]
) -> pd.DataFrame:
    """`values` run over the rows, and within each over the outcomes."""
    count = len(next(iter(rows.values())))
    row, outcome = np.indices((count, len(outcomes))).reshape(2, -1)
    columns = {"outcome": name_column(outcomes, outcome)}
    columns |= {name: each.flatten() for name, each in values.items()}
    for keys, suffix in ((rows, "_value"), (groups, "_group")):
        for name, labels in reversed(list(keys.items())):
            heading = name
            while heading in columns:
                heading += suffix
            columns = {heading: label_column(label_index(labels), row)} | columns
    return frame(columns)

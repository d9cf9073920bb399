"""How many observations of each class there are, in all and at each level of each variable."""

from functools import partial
from typing import NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.formula.encoder import FormulaEncoder
from probreg.data.input_rows import InputRows
from probreg.data.schema import Schema


class Counts(NamedTuple):
    """Arrays of (2, levels, classes): first as counted, then under any sampling weights.

    `by_factor` has the factors, and the numbers that are 0 or 1 in every row. `booleans` names
    the columns of True and False.
    """

    total: Array
    by_factor: dict[str, Array]
    booleans: frozenset[str] = frozenset()


def count_levels(design: Design) -> Counts:
    parts = design.fitted.collect(partial(_of_part, design.schema))
    shared = (name for name in parts[0].by_factor if all(name in p.by_factor for p in parts))
    sums = {name: np.sum([part.by_factor[name] for part in parts], axis=0) for name in shared}
    total = np.sum([part.total for part in parts], axis=0)
    filled = {name: each for name, each in sums.items() if each[0].any(axis=1).all()}
    return Counts(total, filled, parts[0].booleans)


def _of_part(schema: Schema, rows: InputRows) -> Counts:
    encoder, labels, classes = schema.encoder, schema.labels(rows), len(schema.classes)
    counted = rows.trial_counts() if schema.sampling_weights else rows.row_weights

    def table(positions: Array, levels: int) -> Array:
        cells = positions.astype(np.intp) * classes + labels
        sums = [np.bincount(cells, each, levels * classes) for each in (counted, rows.row_weights)]
        return np.reshape(sums, (2, levels, classes))

    found = {}
    for name in encoder.factors if isinstance(encoder, FormulaEncoder) else encoder.variables:
        if isinstance(encoder, FormulaEncoder):
            factor = encoder.factors[name]
            values, levels = factor.values(rows.predictors, rows.index), factor.levels
        else:
            values, levels = rows.column(name, encoder).values[None], None
        if levels is not None:
            found[name] = table(values, len(levels))
        elif len(values) == 1 and ((values == 0) | (values == 1)).all():
            found[name] = table(values[0], 2)
    columns = rows.predictors if isinstance(rows.predictors, dict) else {}
    booleans = frozenset(name for name, column in columns.items() if column.kind == "boolean")
    return Counts(table(np.zeros(len(rows)), 1), found, booleans)

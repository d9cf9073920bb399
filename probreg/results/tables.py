"""How results become frames, and the long tables of coefficients and odds ratios."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks

from probreg.array_types import Array
from probreg.data.frames.levels import class_position
from probreg.data.schema import Schema
from probreg.errors import DataError, listing, unknown_name
from probreg.inference.variance.term_tests import TermTest
from probreg.predictors.parameters import Parameters
from probreg.results.terms import ratio_terms


def label_index(labels: Sequence[Any]) -> pd.Index:
    return pd.Index(list(labels), tupleize_cols=False)


@functools.lru_cache(maxsize=32, typed=True)
def _names(*names: Any) -> pd.Index:
    return label_index(names)


def name_index(names: Sequence[Any]) -> pd.Index:
    """Of headings, classes or terms. These recur, and pandas is slow to infer their type."""
    return _names(*names).view()


def label_column(labels: pd.Index, positions: Array | None = None) -> Any:
    """The labels, or those at some positions, as a new array for `frame`."""
    values = labels.to_numpy() if isinstance(labels.dtype, np.dtype) else labels.array
    return values.copy() if positions is None else values.take(positions)


def name_column(names: Sequence[Any], positions: Array | None = None) -> Any:
    return label_column(_names(*names), positions)


def frame(columns: Mapping[Any, Any]) -> pd.DataFrame:
    """From arrays of one length, which it keeps. pd.DataFrame() would examine each again.

    A tuple of headings takes an array with a row for each.
    """
    blocks = []
    headings: list[str] = []
    for key, values in columns.items():
        own = key if isinstance(key, tuple) else (key,)
        block = values.reshape(len(own), -1) if isinstance(values, np.ndarray) else values
        blocks.append((block, np.arange(len(headings), len(headings) + len(own))))
        headings += own
    rows = pd.RangeIndex.from_range(range(block.shape[-1]))
    return create_dataframe_from_blocks(blocks, rows, name_index(headings))


def long_table(
    parameters: Parameters, columns: Mapping[str, Array], outcomes: Sequence[Any] | None = None
) -> pd.DataFrame:
    """From a value for each parameter, less any cutpoints. `outcomes` replace the model's own."""
    terms = parameters.schema.terms
    labels = parameters.outcomes if outcomes is None else [o for o in outcomes for _ in terms]
    shown = ~parameters.is_cutpoint
    keys = {
        "outcome": name_column(list(itertools.compress(labels, shown.tolist()))),
        "term": name_column([terms[c] for c in parameters.columns[shown].tolist()]),
    }
    return frame(keys | {name: each[shown] for name, each in columns.items()})


def cutpoint_table(parameters: Parameters, columns: Mapping[str, Array]) -> pd.DataFrame:
    """From the columns of the coefficients, whose intercepts are minus the cutpoints."""
    classes = parameters.schema.classes
    if not parameters.schema.ordinal:
        raise DataError("Only an ordered outcome has cutpoints. Pass ordinal= to Model.")
    own = {name: values[parameters.is_cutpoint] for name, values in columns.items()}
    return pd.DataFrame(
        {
            "between": [f"{low} | {high}" for low, high in itertools.pairwise(classes)],
            "estimate": -own["estimate"],
            "std_error": own["std_error"],
            "lower": -own["upper"],
            "upper": -own["lower"],
        }
        | {name: -own[name] for name in own.keys() & {"median"}}
    )


def rebased(schema: Schema, reference: Any) -> tuple[tuple[Any, ...] | None, Array | None]:
    """The outcomes against another reference, and the contrasts that give their coefficients."""
    classes = schema.classes
    if reference is not None and schema.ordinal:
        raise DataError("An ordered outcome has no reference: each ratio is for a higher outcome.")
    position = 0 if reference is None else class_position(reference, classes)
    if position == 0:
        return None, None
    each = np.eye(len(classes))[:, 1:]
    others = (*classes[:position], *classes[position + 1 :])
    return others, np.delete(each, position, axis=0) - each[position]


def checked_steps(per: Any) -> Mapping[str, float]:
    """The user's `per=`. Which names it may have is for the caller to check."""
    if per is not None and not isinstance(per, Mapping):
        raise DataError(f"per must map names to steps, such as {{'age': 10}}, not {per!r}.")
    for name, step in (per or {}).items():
        if isinstance(step, bool) or not isinstance(step, Real) or not 0 < math.fabs(step) < np.inf:
            raise DataError(f"per[{name!r}] must be a finite number other than 0, not {step!r}.")
    return per or {}


def steps(schema: Schema, per: Mapping[str, float] | None) -> Array:
    """For each term, the change that its odds ratio is for."""
    result = np.ones(len(schema.terms))
    for name, step in checked_steps(per).items():
        result[_own_column(schema, name)] = step
    return result


def _own_column(schema: Schema, name: str) -> int:
    """The one column that a numeric variable, or a term such as log(dose), enters by."""
    terms = schema.encoder.terms
    named = [term for term in terms if term.name == name]
    variables = named[0].variables if named else {name}
    using = [term for term in terms if term.variables & variables]
    if not using:
        raise DataError(unknown_name("variable", name, schema.encoder.variables))
    columns = [schema.terms[column] for term in using for column in term.columns]
    if columns != [name]:
        raise DataError(
            f"{name!r} enters the model as {listing(columns)}, so no one odds ratio is per unit "
            f"of it. Use effects({sorted(variables)[0]!r}) for its effect on the probability."
        )
    return using[0].columns[0]


def odds_ratio_table(
    parameters: Parameters,
    outcomes: Sequence[Any] | None,
    columns: Mapping[str, Array],
    step: Array,
) -> pd.DataFrame:
    """From the columns of the coefficients. The median, if there is one, survives exp().

    The intercept and the columns of splines and polynomials have no odds ratio, and no row.
    """
    step = step[parameters.columns]
    logs = {
        "odds_ratio": columns.get("median", columns["estimate"]),
        "lower": np.where(step > 0, columns["lower"], columns["upper"]),
        "upper": np.where(step > 0, columns["upper"], columns["lower"]),
    }
    with np.errstate(over="ignore"):
        table = long_table(parameters, {name: np.exp(logs[name] * step) for name in logs}, outcomes)
    return table[table["term"].isin(ratio_terms([parameters.schema]))].reset_index(drop=True)


def term_test_table(tests: Sequence[TermTest], name: str) -> pd.DataFrame:
    table = pd.DataFrame(tests, columns=TermTest._fields)
    table.attrs["test"] = name
    return table

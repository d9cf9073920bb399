"""The long tables of coefficients and odds ratios."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.levels import class_position
from probreg.data.schema import Schema
from probreg.errors import DataError, listing, unknown_name
from probreg.results.terms import ratio_terms


def label_index(labels: Sequence[Any]) -> pd.Index:
    return pd.Index(list(labels), tupleize_cols=False)


def long_table(
    outcomes: Sequence[Any], terms: Sequence[str], columns: Mapping[str, Array]
) -> pd.DataFrame:
    """From (outcomes, terms) arrays: a row for each outcome and then each term."""
    keys = {
        "outcome": label_index(outcomes).repeat(len(terms)),
        "term": list(terms) * len(outcomes),
    }
    return pd.DataFrame(keys | {name: np.ravel(values) for name, values in columns.items()})


def rebased(schema: Schema, reference: Any) -> tuple[tuple[Any, ...], Array | None]:
    """The outcomes against another reference, and the contrasts that give their coefficients."""
    classes = schema.classes
    position = 0 if reference is None else class_position(reference, classes)
    if position == 0:
        return classes[1:], None
    each = np.eye(len(classes))[:, 1:]
    others = (*classes[:position], *classes[position + 1 :])
    return others, np.delete(each, position, axis=0) - each[position]


def steps(schema: Schema, per: Mapping[str, float] | None) -> Array:
    """For each term, the change that its odds ratio is for."""
    result = np.ones(len(schema.terms))
    if per is not None and not isinstance(per, Mapping):
        raise DataError(f"per must map names to steps, such as {{'age': 10}}, not {per!r}.")
    for name, step in (per or {}).items():
        if isinstance(step, bool) or not isinstance(step, Real) or not 0 < abs(step) < np.inf:
            raise DataError(f"per[{name!r}] must be a finite number other than 0, not {step!r}.")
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
    schema: Schema, outcomes: Sequence[Any], columns: Mapping[str, Array], step: Array
) -> pd.DataFrame:
    """From the columns of the coefficients. The median, if there is one, survives exp().

    The intercept and the columns of splines and polynomials have no odds ratio, and no row.
    """
    point = columns.get("median", columns["estimate"])
    lower = np.where(step > 0, columns["lower"], columns["upper"])
    upper = np.where(step > 0, columns["upper"], columns["lower"])
    terms = ratio_terms([schema])
    shown = np.array([term in terms for term in schema.terms], dtype=bool)
    with np.errstate(over="ignore"):
        ratios = {
            name: np.exp(values * step)[:, shown]
            for name, values in {"odds_ratio": point, "lower": lower, "upper": upper}.items()
        }
    return long_table(outcomes, list(terms), ratios)

"""Whether fits are of one model, and which of their coefficients mean the same."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.data.schema import Schema
from probreg.errors import DataError
from probreg.results.record import FitRecord

# These may differ between imputed data sets, or are compared in another form.
_FREE = {"formula", "outcome", "encoder", "class_weights", "n_dropped", "dropped_by", "groups"}
_FREE |= {"n_sets", "n_sets_dropped", "is_ordered", "n_rows", "outcome_name", "classes"}
_FREE |= {"n_set_rows_dropped"}


def check_one_model(records: Sequence[FitRecord]) -> None:
    first = _traits(records[0])
    for number, record in enumerate(records[1:], start=2):
        for trait, value in _traits(record).items():
            if value != first[trait]:
                raise DataError(
                    f"Fits 1 and {number} differ in {trait}: {first[trait]!r:.200} and "
                    f"{value!r:.200}. pool() takes one model, fitted in the same way to each "
                    f"completed copy of the same rows.{_way_out(trait, record.schema)}"
                )


def _way_out(trait: str, schema: Schema) -> str:
    if trait.startswith("the levels of") or trait == "the outcome's levels":
        return " If a rare level is absent from some data sets, merge it with another in all."
    if trait == "their number of rows" and schema.survey and schema.survey.domain:
        return " The domain must not depend on an imputed value."
    return ""


def _traits(record: FitRecord) -> dict[str, Any]:
    schema = record.schema
    return {
        "their method": record.method,
        "the formula's outcome": schema.outcome_name,
        "the formula's terms": [term.name for term in schema.encoder.terms],
        "the formula's group terms": [(g.factor.name, g.factor.terms) for g in schema.groups],
        "the outcome's levels": schema.classes,
        **{f"the levels of {source}": factor.levels for source, factor in schema.factors.items()},
        "the formula's columns": schema.terms,
        "their number of rows": schema.n_rows,
        **{f"{f.name}=": getattr(schema, f.name) for f in fields(schema) if f.name not in _FREE},
        "their groups": [each.factor for each in schema.groups],
        "their standard errors": record.sandwich,
        "their prior": record.prior and record.prior.description,
        "their number of draws": record.run and len(record.estimates.uncertainty.vectors),
    }


def learned_differently(schemas: Sequence[Schema]) -> list[str]:
    """The factors, such as bs(x, df=4) or center(x), whose knots or centres differ."""
    first, *others = (schema.factors for schema in schemas)
    return [
        source
        for source, factor in first.items()
        if not all(_same(_learned(factor), _learned(other[source])) for other in others)
    ]


def _learned(factor: Any) -> list[Any]:
    """With the values that the formula takes from the caller's variables."""
    context = factor.expression.context.items()
    return [factor.expression.state, {name: v for name, v in context if not callable(v)}]


def _same(a: Any, b: Any) -> bool:
    """Rows in another order change a mean in its last digits."""
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple | np.ndarray) and np.iterable(a):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b or (isinstance(a, float) and np.isclose(a, b, rtol=1e-12, atol=0)))


def unlike_columns(schema: Schema, sources: Sequence[str]) -> Array:
    """Which of `schema.terms` change their meaning with these factors' knots or centres.

    Besides their own columns, that is the intercept and whatever they interact with.
    """
    terms, unlike = schema.encoder.terms, np.zeros(len(schema.terms), dtype=bool)
    if not sources:
        return unlike
    if not schema.encoder.intercept and not schema.sets:
        # Any term may be standing in for the intercept.
        return ~unlike
    unlike[0] = schema.encoder.intercept
    moved = {name for source in sources for name in schema.factors[source].expression.variables}
    containing = [term.variables for term in terms if term.factors & set(sources)]
    for term in terms:
        is_marginal = any(term.variables <= variables for variables in containing)
        unlike[list(term.columns)] = is_marginal or bool(term.variables & moved)
    return unlike

"""A schema as plain JSON.

Every field is written by name, so that the classes can change while the format stays. Whatever
has an order is a list. A factor is stored as its levels and its finished coding matrices, so a
saved fit does not depend on how formulaic names or builds contrasts. An expression's `state` has
one entry for each call that learns, innermost and then leftmost first.
"""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import sparse

from probreg.data.formula.encoder import ArrayEncoder, Encoder, FormulaEncoder, Product
from probreg.data.formula.expression import Expression, learner_name
from probreg.data.formula.factor import Coding, Factor
from probreg.data.options import BY_ROW
from probreg.data.schema import Argument, Schema
from probreg.errors import DataError
from probreg.limits import MAX_CLASSES, MAX_FORMULA_COLUMNS, MAX_LEVELS
from probreg.storage.allow_list import forbidden_part
from probreg.storage.formula_cost import excess
from probreg.storage.json_values import value_from_json, value_to_json

Json = dict[str, Any]

_MOST_LETTERS_IN_NAMES = 50_000_000
_PLAIN_FIELDS = {"n_sets": int, "n_sets_dropped": int, "ordinal": bool, "is_ordered": bool}
# Without one of these, a transform would quietly learn it again from the new rows.
_STATE_KEYS = {
    **dict.fromkeys(("center", "scale", "standardize"), ("center", "scale", "ddof")),
    **dict.fromkeys(("cr", "cs", "cc"), ("knots", "lower_bound", "upper_bound", "constraints")),
    "bs": ("knots", "lower_bound", "upper_bound"),
    "poly": ("alpha", "norms2"),
}
DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def schema_to_json(schema: Schema) -> Json:
    """Raises DataError if the formula or a label is of a kind that cannot be saved."""
    arguments = {name: getattr(schema, name) for name in BY_ROW}
    return {
        "formula": schema.formula,
        "outcome_name": schema.outcome_name,
        "outcome": schema.outcome and _write_expression(schema.outcome),
        "encoder": _write_encoder(schema.encoder),
        "classes": _write_labels(schema.outcome_name, schema.classes),
        "rest": _write_labels(schema.outcome_name, schema.rest),
        "empty_classes": _write_labels(schema.outcome_name, schema.empty_classes),
        "each_cut": list(schema.each_cut),
        **{name: getattr(schema, name) for name in _PLAIN_FIELDS},
        "class_weights": [float(weight) for weight in schema.class_weights],
        "n_rows": int(schema.n_rows),
        "n_dropped": int(schema.n_dropped),
        "dropped_by": [{"column": name, "rows": int(rows)} for name, rows in schema.dropped_by],
        **{name: given and {"column": given.column} for name, given in arguments.items()},
    }


def schema_from_json(stored: Json) -> Schema:
    """Raises DataError if it is damaged, or has code outside the allowed list and limits."""
    try:
        return _read_schema(stored)
    except DataError:
        raise
    except DAMAGE as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise DataError(f"The saved model is damaged: {cause}. Save the fit again.") from error


def _write_encoder(encoder: Encoder) -> Json:
    if isinstance(encoder, ArrayEncoder):
        fields: Json = {"kind": "array", "variables": [*encoder.variables], "named": encoder.named}
    else:
        fields = {
            "kind": "formula",
            "factors": [_write_factor(factor) for factor in encoder.factors.values()],
            "products": [_write_product(product) for product in encoder.products],
        }
    return {"intercept": bool(encoder.intercept), **fields}


def _write_product(product: Product) -> Json:
    factors = [{"source": source, "reduced": bool(reduced)} for source, reduced in product.factors]
    return {"term": product.term, "factors": factors, "scale": product.scale}


def _write_factor(factor: Factor) -> Json:
    source = factor.expression.source
    return {
        "expression": _write_expression(factor.expression, factor.text_variables),
        "levels": None if factor.levels is None else _write_labels(source, factor.levels),
        "full": _write_coding(factor.codings[False]),
        "reduced": _write_coding(factor.codings[True]),
        "text_variables": sorted(factor.text_variables),
    }


def _write_coding(coding: Coding) -> Json:
    if coding.matrix is None:
        return {"names": list(coding.names), "matrix": None}
    entries = coding.matrix.tocoo()
    matrix = {
        "height": int(entries.shape[0]),
        "rows": entries.row.tolist(),
        "columns": entries.col.tolist(),
        "values": entries.data.tolist(),
    }
    return {"names": list(coding.names), "matrix": matrix}


def _write_labels(name: str, labels: tuple[Any, ...]) -> Any:
    try:
        return value_to_json(list(labels))
    except TypeError as error:
        raise DataError(
            f"The labels of {name} cannot be saved: {error}. Make them text or numbers, and refit."
        ) from error


def _write_expression(expression: Expression, text_variables: Collection[str] = ()) -> Json:
    way_out = "Add it to the data as a column, and refit."
    if part := forbidden_part(expression):
        raise DataError(
            f"{expression.source} cannot be saved, because it uses {part}. A saved formula holds "
            f"only columns, arithmetic, comparisons and known transforms. {way_out}"
        )
    try:
        context = {name: value_to_json(value) for name, value in expression.context.items()}
        state = value_to_json(expression.state)
    except TypeError as error:
        raise DataError(f"{expression.source} cannot be saved: {error}. {way_out}") from error
    if cause := excess(expression, text_variables):
        raise DataError(f"{expression.source} cannot be saved, because it {cause}. {way_out}")
    return {
        "source": expression.source,
        "variables": list(expression.variables),
        "is_column": expression.is_column,
        "context": context,
        "state": state,
        "labels": {name: list(labels) for name, labels in expression.labels.items()},
        "float32": sorted(expression.float32),
    }


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _field(stored: Json, key: str, kind: Any) -> Any:
    _require(isinstance(stored[key], kind), f"{key!r} has the wrong type")
    return stored[key]


def _items(stored: Json, key: str, kind: Any) -> tuple[Any, ...]:
    items = tuple(_field(stored, key, list))
    _require(all(isinstance(item, kind) for item in items), f"{key!r} has the wrong type")
    return items


def _read_labels(stored: Json, key: str) -> tuple[Any, ...]:
    labels = tuple(value_from_json(_field(stored, key, list)))
    _require(len(set(labels) - {None}) == len(labels) > 0, f"the {key} are not distinct labels")
    return labels


def _read_schema(stored: Json) -> Schema:
    arguments = {
        name: None if stored[name] is None else Argument(_field(stored[name], "column", str | None))
        for name in BY_ROW
    }
    schema = Schema(
        formula=_field(stored, "formula", str | None),
        outcome_name=_field(stored, "outcome_name", str),
        outcome=None if stored["outcome"] is None else _read_expression(stored["outcome"]),
        encoder=_read_encoder(stored["encoder"]),
        classes=_read_labels(stored, "classes"),
        class_weights=_items(stored, "class_weights", int | float),
        n_rows=_field(stored, "n_rows", int),
        n_dropped=_field(stored, "n_dropped", int),
        rest=tuple(value_from_json(stored["rest"])),
        empty_classes=tuple(value_from_json(stored["empty_classes"])),
        each_cut=_items(stored, "each_cut", str),
        dropped_by=tuple(
            (_field(each, "column", str), _field(each, "rows", int))
            for each in _items(stored, "dropped_by", dict)
        ),
        **{name: _field(stored, name, kind) for name, kind in _PLAIN_FIELDS.items()},
        **arguments,  # type: ignore[arg-type]
    )
    _require(len(schema.classes) == len(schema.class_weights) > 1, "the classes are incomplete")
    _require(len(schema.classes) <= MAX_CLASSES, "it has too many classes")
    _require(all(0 < each < math.inf for each in schema.class_weights), "a class has no weight")
    _require(len(set(schema.terms)) == len(schema.terms) > 0, "the terms are not distinct")
    return schema


def _read_encoder(stored: Json) -> Encoder:
    intercept = _field(stored, "intercept", bool)
    _require(stored["kind"] in ("array", "formula"), "the encoder is of no known kind")
    if stored["kind"] == "array":
        variables = _items(stored, "variables", str)
        return ArrayEncoder(intercept, variables, _field(stored, "named", bool))
    factors = map(_read_factor, _items(stored, "factors", dict))
    encoder = FormulaEncoder(
        intercept,
        {factor.expression.source: factor for factor in factors},
        tuple(map(_read_product, _items(stored, "products", dict))),
    )
    width = sum(map(encoder.width, encoder.products))
    _require(width <= MAX_FORMULA_COLUMNS, "it has too many columns")
    longest = {
        source: max(map(len, factor.codings[0].names + factor.codings[1].names), default=0)
        for source, factor in encoder.factors.items()
    }
    letters = sum(
        encoder.width(product) * sum(1 + longest[source] for source, _ in product.factors)
        for product in encoder.products
    )
    _require(letters <= _MOST_LETTERS_IN_NAMES, "its columns' names are too long")
    return encoder


def _read_product(stored: Json) -> Product:
    factors = tuple(
        (_field(each, "source", str), _field(each, "reduced", bool))
        for each in _items(stored, "factors", dict)
    )
    scale = _field(stored, "scale", int | float)
    _require(factors and math.isfinite(scale), "a term is incomplete")
    return Product(_field(stored, "term", str), factors, scale)


def _read_factor(stored: Json) -> Factor:
    levels = None if stored["levels"] is None else _read_labels(stored, "levels")
    text_variables = frozenset(_items(stored, "text_variables", str))
    return Factor(
        _read_expression(stored["expression"], text_variables),
        levels,
        (_read_coding(stored["full"], levels), _read_coding(stored["reduced"], levels)),
        text_variables,
    )


def _read_coding(stored: Json, levels: tuple[Any, ...] | None) -> Coding:
    names, entries = _items(stored, "names", str), stored["matrix"]
    _require((entries is None) == (levels is None), "a factor lacks its levels or its coding")
    if levels is None:
        return Coding(names)
    height = _field(entries, "height", int)
    _require(len(levels) <= height <= MAX_LEVELS, "a coding does not match its levels")
    values = np.asarray_chkfinite(_items(entries, "values", int | float), float)
    places = [np.array(_items(entries, key, int), dtype=int) for key in ("rows", "columns")]
    return Coding(names, sparse.csr_array((values, places), shape=(height, len(names))))


def _read_expression(stored: Json, text_variables: Collection[str] = ()) -> Expression:
    stored = {"labels": {}, "float32": []} | stored
    context, labels = _field(stored, "context", dict), _field(stored, "labels", dict)
    expression = Expression(
        source=_field(stored, "source", str),
        variables=_items(stored, "variables", str),
        is_column=_field(stored, "is_column", bool),
        context={name: value_from_json(value) for name, value in context.items()},
        state=value_from_json(_field(stored, "state", list)),
        labels={name: _items(labels, name, str) for name in labels},
        float32=set(_items(stored, "float32", str)),
    )
    source = expression.source
    if part := forbidden_part(expression):
        raise DataError(
            f"The saved model is not loaded: its term {source} uses {part}, which is outside "
            "the columns, arithmetic and known transforms that a saved formula may hold."
        )
    named = expression.variables == (source,) if expression.is_column else expression.variables
    _require(named and {*labels} <= {*expression.variables}, f"{source} lacks its columns")
    _require(len(expression.state) == len(expression.learners), f"{source} lacks its state")
    for call, state in zip(expression.learners, expression.state, strict=True):
        keys = _STATE_KEYS.get(learner_name(call), ())
        _require(all(key in state for key in keys), f"{source} lacks its state")
    if cause := excess(expression, text_variables):
        raise DataError(
            f"The saved model is not loaded: its term {source} {cause}, which is past the limits "
            "on a saved formula."
        )
    return expression

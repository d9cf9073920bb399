"""A schema as plain JSON.

Every field is written by name, so that the classes can change while the format stays. Whatever
has an order is a list. A factor is stored as its levels and its finished coding matrices, so a
saved fit does not depend on how formulaic names or builds contrasts. An expression's `state` has
one entry for each call that learns, innermost and then leftmost first.
"""

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from probreg.data.formula.encoder import ArrayEncoder, FormulaEncoder, Product
from probreg.data.formula.expression import Expression, learner_name
from probreg.data.formula.factor import Coding, Factor
from probreg.data.groups import GroupFactor, Grouping
from probreg.data.options import BY_ROW
from probreg.data.schema import Argument, Schema, SurveyPlan
from probreg.data.survey import DESIGN_COLUMNS, SINGLE_PSU_RULES
from probreg.errors import DataError
from probreg.limits import MAX_CLASSES, MAX_FORMULA_COLUMNS, MAX_GROUP_TERMS, MAX_LEVELS
from probreg.storage import codecs
from probreg.storage.allow_list import forbidden_part
from probreg.storage.codecs import COUNT, FLAG, NUMBER, TEXT, items, optional, record, require
from probreg.storage.formula_cost import excess
from probreg.storage.json_values import value_from_json, value_to_json

_MOST_LETTERS_IN_NAMES = 50_000_000
# Without one of these, a transform would quietly learn it again from the new rows.
_STATE_KEYS = {
    **dict.fromkeys(("center", "scale", "standardize"), ("center", "scale", "ddof")),
    **dict.fromkeys(("cr", "cs", "cc"), ("knots", "lower_bound", "upper_bound", "constraints")),
    "bs": ("knots", "lower_bound", "upper_bound"),
    "poly": ("alpha", "norms2"),
}


def schema_to_json(schema: Schema) -> dict[str, Any]:
    """Raises DataError if the formula or a label is of a kind that cannot be saved."""
    for expression, text_variables in _expressions(schema):
        if problem := _unsafe(expression, text_variables):
            raise DataError(
                f"{expression.source} cannot be saved, because it {problem}. Add it to the data "
                "as a column, and refit."
            )
    labels = {source: factor.levels for source, factor in schema.factors.items()}
    labels[schema.outcome_name] = schema.classes + schema.rest + schema.empty_classes
    labels |= {each.factor.name: each.levels for each in schema.groups if each.levels}
    for name, each in labels.items():
        try:
            value_to_json(each)
        except TypeError as error:
            raise DataError(
                f"The labels of {name} cannot be saved: {error}. Make them text or numbers, and "
                "refit."
            ) from error
    return _SCHEMA.write(schema, codecs.Store())


@codecs.reporting_damage()
def schema_from_json(stored: dict[str, Any]) -> Schema:
    """Raises DataError if it is damaged, or has code outside the allowed list and limits."""
    schema = _SCHEMA.read({"n_set_rows_dropped": 0, **stored}, codecs.Store())
    require(len(schema.classes) == len(schema.class_weights) > 1, "the classes are incomplete")
    require(len(schema.classes) <= MAX_CLASSES, "it has too many classes")
    require(all(0 < each < math.inf for each in schema.class_weights), "a class has no weight")
    require(len(set(schema.terms)) == len(schema.terms) > 0, "the terms are not distinct")
    if survey := schema.survey:
        is_whole = schema.sampling_weights and survey.single_psu in SINGLE_PSU_RULES
        require(is_whole, "the survey's design is incomplete")
    for grouping in schema.groups:
        _check_grouping(grouping, schema.encoder)
    for expression, text_variables in _expressions(schema):
        if problem := _unsafe(expression, text_variables):
            raise DataError(
                f"The saved model is not loaded: its term {expression.source} {problem}."
            )
    return schema


def _check_grouping(grouping: Grouping, encoder: Any) -> None:
    factor, levels = grouping.factor, grouping.levels
    count, blocks = len(factor.terms), sorted(t for block in factor.correlated for t in block)
    require(
        0 < count == sum(map(encoder.width, grouping.products)) <= MAX_GROUP_TERMS
        and blocks == list(range(count))
        and all(math.isfinite(each.scale) for each in grouping.products),
        f"the terms that vary by {factor.name} are incomplete",
    )
    require(
        grouping.variables and (levels is None or len(levels) == factor.n_levels),
        f"the groups of {factor.name} are incomplete",
    )


def _expressions(schema: Schema) -> Iterator[tuple[Expression, Collection[str]]]:
    """All the code in a schema, each piece with the names of its text columns."""
    if schema.outcome is not None:
        yield schema.outcome, ()
    for factor in schema.factors.values():
        yield factor.expression, factor.text_variables


def _unsafe(expression: Expression, text_variables: Collection[str]) -> str | None:
    """Why a file may not hold the expression, if there is a reason. One rule for both ways."""
    if part := forbidden_part(expression):
        return (
            f"uses {part}, which is outside the columns, arithmetic, comparisons and known "
            "transforms that a saved formula may hold"
        )
    try:
        value_to_json([expression.context, expression.state])
    except TypeError as error:
        return f"depends on something that a file cannot hold: {error}"
    source, variables = expression.source, expression.variables
    named = variables == (source,) if expression.is_column else variables
    require(named and {*expression.labels} <= {*variables}, f"{source} lacks its columns")
    require(len(expression.state) == len(expression.learners), f"{source} lacks its state")
    for call, state in zip(expression.learners, expression.state, strict=True):
        keys = _STATE_KEYS.get(learner_name(call), ())
        require(all(key in state for key in keys), f"{source} lacks its state")
    cause = excess(expression, text_variables)
    return cause and f"{cause}, which is past the limits on a saved formula"


def _labels(stored: Any, _: codecs.Store) -> tuple[Any, ...]:
    labels = tuple(value_from_json(codecs.expect(stored, list)))
    require(len(set(labels) - {None}) == len(labels), "some labels are not distinct")
    return labels


def _coding(names: tuple[str, ...], matrix: dict[str, Any] | None) -> Coding:
    if matrix is None:
        return Coding(names)
    require(matrix["height"] <= MAX_LEVELS, "a coding has too many levels")
    places = [np.array(matrix[key], dtype=int) for key in ("rows", "columns")]
    values = np.asarray_chkfinite(matrix["values"], float)
    return Coding(names, sparse.csr_array((values, places), shape=(matrix["height"], len(names))))


def _factor(full: Coding, reduced: Coding, **fields: Any) -> Factor:
    factor = Factor(codings=(full, reduced), **fields)
    for _, matrix in factor.codings:
        require((matrix is None) == (factor.levels is None), "a factor lacks levels or a coding")
        if matrix is not None and factor.levels is not None:
            require(0 < len(factor.levels) <= matrix.shape[0], "a coding does not fit its levels")
    return factor


def _formula(intercept: bool, factors: Any, products: tuple[Product, ...]) -> FormulaEncoder:
    require(all(p.factors and math.isfinite(p.scale) for p in products), "a term is incomplete")
    encoder = FormulaEncoder(intercept, {f.expression.source: f for f in factors}, products)
    require(sum(map(encoder.width, products)) <= MAX_FORMULA_COLUMNS, "it has too many columns")
    longest = {
        source: max(map(len, factor.codings[0].names + factor.codings[1].names), default=0)
        for source, factor in encoder.factors.items()
    }
    letters = sum(
        encoder.width(product) * sum(1 + longest[source] for source, _ in product.factors)
        for product in products
    )
    require(letters <= _MOST_LETTERS_IN_NAMES, "its columns' names are too long")
    return encoder


_LABELS = codecs.Codec(lambda labels, _: value_to_json(list(labels)), _labels)
_WHOLE_EXPRESSION = record(
    Expression,
    source=TEXT,
    variables=items(str),
    is_column=FLAG,
    context=codecs.mapping(codecs.VALUE),
    state=codecs.plain(list),
    labels=codecs.mapping(items(str)),
    float32=items(str, into=set),
)
# Version 1 lacks the last two keys.
_EXPRESSION = _WHOLE_EXPRESSION._replace(
    read=lambda stored, store: _WHOLE_EXPRESSION.read({"labels": {}, "float32": []} | stored, store)
)
_ENTRIES = record(
    dict,
    height=(lambda matrix: matrix.shape[0], COUNT),
    rows=(lambda matrix: matrix.tocoo().row.tolist(), items(int)),
    columns=(lambda matrix: matrix.tocoo().col.tolist(), items(int)),
    values=(lambda matrix: matrix.tocoo().data.tolist(), items(float, int)),
)
_CODING = record(_coding, names=items(str), matrix=optional(_ENTRIES))
_FACTOR = record(
    _factor,
    expression=_EXPRESSION,
    levels=optional(_LABELS),
    full=(lambda factor: factor.codings[False], _CODING),
    reduced=(lambda factor: factor.codings[True], _CODING),
    text_variables=items(str, into=frozenset),
)
_PRODUCT = record(
    Product,
    term=TEXT,
    factors=codecs.tuple_of(codecs.labelled_tuple(source=TEXT, reduced=FLAG)),
    scale=NUMBER,
)
_ENCODER = codecs.one_of(
    lambda encoder: "array" if isinstance(encoder, ArrayEncoder) else "formula",
    array=record(ArrayEncoder, intercept=FLAG, variables=items(str), named=FLAG),
    formula=record(
        _formula,
        intercept=FLAG,
        factors=(lambda encoder: encoder.factors.values(), codecs.tuple_of(_FACTOR)),
        products=codecs.tuple_of(_PRODUCT),
    ),
)
_GROUPING = record(
    Grouping,
    factor=record(
        GroupFactor,
        name=TEXT,
        terms=items(str),
        correlated=codecs.tuple_of(items(int)),
        n_levels=COUNT,
    ),
    variables=items(str),
    products=codecs.tuple_of(_PRODUCT),
    levels=optional(_LABELS),
)
_ARGUMENT = optional(record(Argument, column=optional(TEXT)))
_SURVEY = record(
    SurveyPlan,
    **dict.fromkeys(DESIGN_COLUMNS, _ARGUMENT),
    replicates=items(str),
    scale=codecs.tuple_of(NUMBER),
    df=optional(NUMBER),
    single_psu=TEXT,
)
_SCHEMA = record(
    Schema,
    formula=optional(TEXT),
    outcome_name=TEXT,
    outcome=optional(_EXPRESSION),
    encoder=_ENCODER,
    classes=_LABELS,
    rest=_LABELS,
    empty_classes=_LABELS,
    each_cut=items(str),
    groups=codecs.tuple_of(_GROUPING),
    n_sets=COUNT,
    n_sets_dropped=COUNT,
    n_set_rows_dropped=COUNT,
    ordinal=FLAG,
    is_ordered=FLAG,
    class_weights=codecs.tuple_of(NUMBER),
    n_rows=COUNT,
    n_dropped=COUNT,
    dropped_by=codecs.tuple_of(codecs.labelled_tuple(column=TEXT, rows=COUNT)),
    survey=optional(_SURVEY),
    **dict.fromkeys(BY_ROW, _ARGUMENT),
)

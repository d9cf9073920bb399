"""A design with some of its terms, on the same rows, as a crude odds ratio needs."""

import itertools
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

from probreg.data.design import Design
from probreg.data.formula.encoder import ArrayEncoder, FormulaEncoder, Product
from probreg.data.groups import Grouping
from probreg.data.input_rows import InputRows


def with_terms(design: Design, names: Collection[str]) -> Design:
    """Rows that were dropped for another term's missing value stay dropped."""
    schema, encoder = design.schema, design.schema.encoder
    schema = replace(schema, each_cut=tuple(name for name in schema.each_cut if name in names))
    if isinstance(encoder, ArrayEncoder):
        columns = [j for j, name in enumerate(encoder.variables) if name in names]
        encoder = replace(encoder, variables=tuple(encoder.variables[j] for j in columns))
        inputs, fitted = (s.map(partial(_columns, columns)) for s in (design.inputs, design.fitted))
        return Design(replace(schema, encoder=encoder), inputs, fitted)
    products = tuple(product for product in encoder.products if product.term in names)
    # In y ~ 0 + g + x, the levels of g are the intercept, which x alone must not lose.
    lost = _spans_intercept(encoder, encoder.products) and not _spans_intercept(encoder, products)
    intercept = encoder.intercept or (lost and not schema.sets)
    encoder = replace(encoder, intercept=intercept, products=products)
    groups = (_with_own_slopes(grouping, encoder) for grouping in schema.groups)
    kept = tuple(grouping for grouping in groups if grouping.products)
    return Design(replace(schema, encoder=encoder, groups=kept), design.inputs, design.fitted)


def _columns(columns: list[int], rows: InputRows) -> InputRows:
    return replace(rows, predictors=rows.predictors[:, columns], borrowed=False)


def _spans_intercept(encoder: FormulaEncoder, products: Iterable[Product]) -> bool:
    return any(
        all(encoder.factors[f].spans_intercept and not reduced for f, reduced in product.factors)
        for product in products
    )


def _with_own_slopes(grouping: Grouping, encoder: FormulaEncoder) -> Grouping:
    """A slope that has left the model no longer varies by group."""
    present = {source for product in encoder.products for source, _ in product.factors}
    stays = [all(source in present for source, _ in each.factors) for each in grouping.products]
    pairs = zip(stays, map(encoder.width, grouping.products), strict=True)
    columns = [stay for stay, width in pairs for _ in range(width)]
    moved = {old: new for new, old in enumerate(itertools.compress(itertools.count(), columns))}
    blocks = (tuple(moved[j] for j in block if j in moved) for block in grouping.factor.correlated)
    factor = replace(
        grouping.factor,
        terms=tuple(itertools.compress(grouping.factor.terms, columns)),
        correlated=tuple(filter(None, blocks)),
    )
    products = tuple(itertools.compress(grouping.products, stays))
    return replace(grouping, factor=factor, products=products)

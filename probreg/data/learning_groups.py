"""Learns a formula's grouping factors from the training rows."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from probreg.data.formula.encoder import INTERCEPT, FormulaEncoder, Product
from probreg.data.formula.parser import ParsedFormula, full_rank_products
from probreg.data.frames.levels import Tally
from probreg.data.groups import GroupFactor, Grouping, learn_levels
from probreg.errors import DataError
from probreg.limits import MAX_GROUP_TERMS


def learn_groupings(
    formula: ParsedFormula, encoder: FormulaEncoder, tallies: Sequence[Tally]
) -> tuple[Grouping, ...]:
    """`tallies` has the labels of each of the formula's `group_variables`."""
    pairs = zip(formula.group_variables, tallies, strict=True)
    return tuple(_grouping(formula, encoder, *pair) for pair in pairs)


def _grouping(
    formula: ParsedFormula, encoder: FormulaEncoder, variables: tuple[str, ...], tally: Tally
) -> Grouping:
    """All the parentheses that name one factor, each being correlated only within itself."""
    products: list[Product] = []
    blocks: list[tuple[int, ...]] = []
    for term, effects in formula.groups:
        if term.variables == variables:
            first = sum(map(encoder.width, products))
            products += full_rank_products(encoder.factors, effects)
            own = range(first, sum(map(encoder.width, products)))
            blocks += [tuple(own)] if term.correlated else [(position,) for position in own]
    names = tuple(itertools.chain.from_iterable(_names(encoder, each) for each in products))
    if not 0 < len(set(names)) == len(names) <= MAX_GROUP_TERMS:
        raise DataError(
            f"The terms that vary by {tally.name!r} must be 1 to {MAX_GROUP_TERMS} different ones, "
            f"and they are {list(names[:30])}. Every pair of parentheses has an intercept unless "
            "it starts with 0 +."
        )
    levels = learn_levels(tally)
    factor = GroupFactor(tally.name, names, tuple(filter(None, blocks)), len(levels))
    return Grouping(factor, variables, tuple(products), levels)


def _names(encoder: FormulaEncoder, product: Product) -> tuple[str, ...]:
    if not product.factors:
        return (INTERCEPT,)
    return replace(encoder, intercept=False, products=(product,)).names

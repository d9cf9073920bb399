"""What the exponential of each coefficient means, so that no table mislabels it."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

from probreg.data.formula.encoder import FormulaEncoder
from probreg.data.formula.factor import Factor
from probreg.data.schema import Schema

Kind = Literal["intercept", "ratio", "interaction", "odds", "curve"]
WITHOUT_RATIO = ("intercept", "curve")


def kinds(schema: Schema) -> dict[str, Kind]:
    """For each coefficient's name."""
    encoder = schema.encoder
    found: list[Kind] = ["intercept"] if encoder.intercept else []
    if not isinstance(encoder, FormulaEncoder):
        found += ["ratio"] * len(encoder.variables)
        return dict(zip(schema.terms, found, strict=True))
    curved = curved_factors(schema)
    by_contrasts: tuple[Kind, ...] = ("odds", "ratio", "interaction")
    for product in encoder.products:
        # A factor with a column for every level splits a term by group, and contrasts nothing.
        contrasts = sum(r or encoder.factors[f].levels is None for f, r in product.factors)
        is_curve = any(source in curved for source, _ in product.factors)
        found += ["curve" if is_curve else by_contrasts[min(contrasts, 2)]] * encoder.width(product)
    return dict(zip(schema.terms, found, strict=True))


def curved_factors(schema: Schema) -> dict[str, Factor]:
    """Splines and polynomials, whether written as poly(x, 2) or as x + I(x**2)."""
    numeric = {source: f for source, f in schema.factors.items() if f.levels is None}
    # A jump such as I(x > 50) has an odds ratio of its own.
    smooth = {s for s in numeric if not any(sign in s for sign in ("<", ">", "==", "!="))}
    uses = Counter(frozenset(numeric[source].expression.variables) for source in smooth)
    return {
        source: factor
        for source, factor in numeric.items()
        if len(factor.codings[False].names) > 1
        or (source in smooth and uses[frozenset(factor.expression.variables)] > 1)
    }


def ratio_terms(schemas: Iterable[Schema]) -> dict[str, Kind]:
    """The terms that any of these models has an odds ratio for, in order."""
    pairs = (pair for schema in schemas for pair in kinds(schema).items())
    return {term: kind for term, kind in pairs if kind not in WITHOUT_RATIO}


def baseline(factor: Factor) -> int | None:
    """The position of the level that the others are compared with. Sum contrasts have none."""
    matrix = factor.codings[True].matrix
    if factor.levels is None or matrix is None:
        return None
    uncoded = abs(matrix).sum(axis=1)[: len(factor.levels)] == 0
    return int(uncoded.argmax()) if uncoded.sum() == 1 else None


def baselines(schema: Schema) -> dict[str, Any]:
    """The baseline level of each factor that the model compares with one."""
    encoder, found = schema.encoder, {}
    if isinstance(encoder, FormulaEncoder):
        reduced = (f for product in encoder.products for f, r in product.factors if r)
        for source in dict.fromkeys(reduced):
            factor = encoder.factors[source]
            if factor.levels and (position := baseline(factor)) is not None:
                found[source] = factor.levels[position]
    return found

"""What the exponential of each coefficient means, so that no table mislabels it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from probreg.data.encoder import FormulaEncoder
from probreg.data.factor import Factor
from probreg.data.schema import Schema
from probreg.errors import listing

Kind = Literal["intercept", "ratio", "interaction", "odds", "curve"]
MARKS = {"interaction": " †", "odds": " ‡"}
FOOTNOTES = {
    "interaction": "† An interaction: a ratio of odds ratios, not an odds ratio.",
    "odds": "‡ The odds in that group, not an odds ratio: these rows have no baseline.",
}


def kinds(schema: Schema) -> dict[str, Kind]:
    """For each coefficient's name."""
    encoder = schema.encoder
    found: list[Kind] = ["intercept"] if encoder.intercept else []
    if not isinstance(encoder, FormulaEncoder):
        found += ["ratio"] * len(encoder.variables)
        return dict(zip(schema.terms, found, strict=True))
    curved = _curved_factors(encoder)
    by_contrasts: tuple[Kind, ...] = ("odds", "ratio", "interaction")
    for product in encoder.products:
        # A factor with a column for every level splits a term by group, and contrasts nothing.
        contrasts = sum(r or encoder.factors[f].levels is None for f, r in product.factors)
        is_curve = any(source in curved for source, _ in product.factors)
        found += ["curve" if is_curve else by_contrasts[min(contrasts, 2)]] * encoder.width(product)
    return dict(zip(schema.terms, found, strict=True))


def _curved_factors(encoder: FormulaEncoder) -> dict[str, Factor]:
    """Splines and polynomials, whether written as poly(x, 2) or as x + I(x**2)."""
    numeric = {source: f for source, f in encoder.factors.items() if f.levels is None}
    # A jump such as I(x > 50) has an odds ratio of its own.
    smooth = [s for s in numeric if not any(sign in s for sign in ("<", ">", "==", "!="))]
    uses = Counter(frozenset(numeric[source].expression.variables) for source in smooth)
    return {
        source: factor
        for source, factor in numeric.items()
        if len(factor.codings[False].names) > 1
        or (source in smooth and uses[frozenset(factor.expression.variables)] > 1)
    }


def ratio_rows(schemas: Iterable[Schema]) -> dict[str, Kind]:
    """The terms that any of these models has an odds ratio for, in order."""
    pairs = (pair for schema in schemas for pair in kinds(schema).items())
    return {term: kind for term, kind in pairs if kind not in ("intercept", "curve")}


def marked(term: str, kind: Kind) -> str:
    return term + MARKS.get(kind, "")


def baselines(schema: Schema) -> dict[str, Any]:
    """For each factor with a baseline, the level that its other levels are compared with."""
    encoder, found = schema.encoder, {}
    if isinstance(encoder, FormulaEncoder):
        reduced = (f for product in encoder.products for f, r in product.factors if r)
        for source in dict.fromkeys(reduced):
            factor = encoder.factors[source]
            if factor.levels is not None:
                weights = abs(factor.codings[True].matrix).sum(axis=1)  # type: ignore[arg-type]
                uncoded = [v for v, w in zip(factor.levels, weights, strict=False) if w == 0]
                if len(uncoded) == 1:
                    found[source] = uncoded[0]
    return found


def term_notes(schemas: Sequence[Schema]) -> list[str]:
    present = {kind for schema in schemas for kind in kinds(schema).values()}
    notes = [note for kind, note in FOOTNOTES.items() if kind in present]
    if "interaction" in present:
        notes[0] += (
            " Each variable's own row is its effect where those it interacts with are 0 or at "
            "their baseline."
        )
    curved = dict.fromkeys(
        variable
        for schema in schemas
        if isinstance(schema.encoder, FormulaEncoder)
        for factor in _curved_factors(schema.encoder).values()
        for variable in factor.expression.variables
    )
    if curved:
        first = next(iter(curved))
        notes.append(
            f"No odds ratio is shown for a spline or polynomial ({listing(curved, show=str)}): its "
            f"columns cannot change one at a time. See effects({first!r}) or "
            f"plot_probabilities({first!r})."
        )
    return notes

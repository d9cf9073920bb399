"""Odds ratios as tables and plots show them: each per a readable amount, named in its label."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from probreg.data.encoder import FormulaEncoder
from probreg.data.schema import Schema
from probreg.results.description import FitSummary
from probreg.results.terms import WITHOUT_RATIO, Kind, kinds

# A number whose interquartile range lies between these is shown per 1.
_SMALLEST_ORDINARY, _LARGEST_ORDINARY = 0.1, 100
# No unit is made so large that its log odds ratio would pass this.
_LARGEST_LOG_RATIO = 7
_MARKS = {"interaction": " †", "odds": " ‡"}

Interval = tuple[float, float, float]


class ShownTerm(NamedTuple):
    """A term's row. Its numbers are for a change of `step` in the term's column."""

    label: str
    kind: Kind
    step: float


def shown_terms(summaries: Sequence[FitSummary]) -> dict[str, ShownTerm]:
    """Every term of these fits, with one unit for each number in all its rows and all the fits."""
    numbers = [_numbers_by_term(summary.schema) for summary in summaries]
    units: dict[str, float] = {}
    for summary, by_term in zip(summaries, numbers, strict=True):
        # Main effects come first, so a number is judged by its own column if it has one.
        for term, names in by_term.items():
            if len(names) == 1 and names[0] not in units:
                units[names[0]] = _round_unit(summary, term)
    shown: dict[str, ShownTerm] = {}
    for summary, by_term in zip(summaries, numbers, strict=True):
        for term, kind in kinds(summary.schema).items():
            names = by_term.get(term, ())
            if any(name not in units for name in names):
                names, units[term] = (term,), units.get(term) or _round_unit(summary, term)
            steps = {name: units[name] for name in names if units[name] != 1}
            label = term + _per(steps, len(names) > 1) + _MARKS.get(kind, "")
            shown.setdefault(term, ShownTerm(label, kind, math.prod(steps.values())))
    return shown


def with_ratios(terms: dict[str, ShownTerm]) -> dict[str, ShownTerm]:
    return {name: term for name, term in terms.items() if term.kind not in WITHOUT_RATIO}


def ratio_lookup(
    summary: FitSummary, terms: dict[str, ShownTerm]
) -> dict[tuple[Any, str], Interval]:
    """(ratio, lower, upper) by outcome and term, where the term has an odds ratio."""
    table, kind = summary.coefficients, kinds(summary.schema)
    names = table["term"].tolist()
    logs = np.array([summary.log_odds_ratios(), table["lower"], table["upper"]])
    with np.errstate(over="ignore"):
        ratios = np.exp(logs * [terms[name].step for name in names]).T.tolist()
    rows = zip(table["outcome"].tolist(), names, ratios, strict=True)
    return {(o, name): tuple(ratio) for o, name, ratio in rows if kind[name] not in WITHOUT_RATIO}


def _numbers_by_term(schema: Schema) -> dict[str, tuple[str, ...]]:
    """The numeric factors that are multiplied in each column that has an odds ratio."""
    encoder, kind = schema.encoder, kinds(schema)
    if not isinstance(encoder, FormulaEncoder):
        return {name: (name,) for name in encoder.variables}
    return {
        term: tuple(f for f, _ in product.factors if encoder.factors[f].levels is None)
        for product, span in zip(encoder.products, encoder.spans, strict=True)
        for term in schema.terms[span.start : span.stop]
        if kind[term] != "curve"
    }


def _round_unit(summary: FitSummary, term: str) -> float:
    """1 for an ordinary column, or else the power of ten nearest its interquartile range."""
    encoder, quartile_range = summary.schema.encoder, 2 * summary.spreads[term]
    # These spreads are measured from 0 or from the smallest value, so they run too large.
    is_overstated = not encoder.intercept or getattr(encoder, "is_sparse", False)
    if _SMALLEST_ORDINARY <= quartile_range < _LARGEST_ORDINARY * (10 if is_overstated else 1):
        return 1
    power = round(math.log10(quartile_range))
    if power > 0:
        names = summary.schema.terms
        slopes = summary.coefficients["estimate"].to_numpy()[names.index(term) :: len(names)]
        if largest := np.abs(slopes[np.isfinite(slopes)]).max(initial=0):
            power = max(0, min(power, math.floor(math.log10(_LARGEST_LOG_RATIO / largest))))
    return 10.0**power


def _per(steps: dict[str, float], say_of_what: bool) -> str:
    amounts = (_amount(step) + f" of {name}" * say_of_what for name, step in steps.items())
    return f", per {' and '.join(amounts)}" if steps else ""


def _amount(step: float) -> str:
    power = round(math.log10(step))
    return f"{step:,.{max(0, -power)}f}" if -6 <= power <= 9 else f"1e{power}"

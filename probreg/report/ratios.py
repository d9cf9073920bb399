"""Odds ratios as tables and plots show them: each per a readable amount, named in its label."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from probreg.data.formula.encoder import FormulaEncoder
from probreg.data.schema import Schema
from probreg.report.models import model_words
from probreg.results.description import FitSummary
from probreg.results.terms import WITHOUT_RATIO, Kind, kinds

# A number whose interquartile range lies between these is shown per 1.
_SMALLEST_ORDINARY, _LARGEST_ORDINARY = 0.1, 100
# No unit is made so large that its log odds ratio would pass this.
_LARGEST_LOG_RATIO = 7
_MARKS = {"interaction": " †", "odds": " ‡"}

Interval = tuple[float, float, float]
# A row's place: the heading that says what its odds ratio compares, and its term.
Key = tuple[str, str]


class ShownTerm(NamedTuple):
    """A term's row. Its numbers are for a change of `step` in the term's column."""

    label: str
    kind: Kind
    step: float


def shown_terms(summaries: Sequence[FitSummary]) -> dict[str, ShownTerm]:
    """Every term of these fits, with one unit for each number in all its rows and all the fits."""
    units: dict[str, float] = {}
    shown: dict[str, ShownTerm] = {}
    for summary in summaries:
        numbers, own_units = _numbers_by_term(summary.schema), _round_units(summary)
        # Main effects come first, so a number is judged by its own column if it has one.
        for term, kind in kinds(summary.schema).items():
            names = () if kind in WITHOUT_RATIO else numbers[term]
            if len(names) > 1 and not all(name in units for name in names):
                names = (term,)
            if len(names) == 1:
                units.setdefault(names[0], own_units[term])
            steps = {name: units[name] for name in names if units[name] != 1}
            label = term + _per(steps, len(names) > 1) + _MARKS.get(kind, "")
            shown.setdefault(term, ShownTerm(label, kind, math.prod(steps.values())))
    return shown


def with_ratios(terms: dict[str, ShownTerm]) -> dict[str, ShownTerm]:
    return {name: term for name, term in terms.items() if term.kind not in WITHOUT_RATIO}


def row_keys(summary: FitSummary) -> list[Key]:
    """For each row of its coefficients."""
    table, headings = summary.coefficients, model_words(summary.schema).headings
    outcomes = map(headings.__getitem__, table["outcome"].tolist())
    return list(zip(outcomes, table["term"].tolist(), strict=True))


def by_heading(
    summaries: Sequence[FitSummary], terms: Mapping[str, ShownTerm]
) -> dict[str, list[str]]:
    """Those of these terms, in their order, that any fit has under each heading."""
    keys = dict.fromkeys(key for summary in summaries for key in row_keys(summary))
    headings = dict.fromkeys(heading for heading, term in keys if term in terms)
    return {heading: [term for term in terms if (heading, term) in keys] for heading in headings}


def ratio_lookup(summary: FitSummary, terms: Mapping[str, ShownTerm]) -> dict[Key, Interval]:
    """(ratio, lower, upper) for each row whose term has an odds ratio."""
    table, kind, keys = summary.coefficients, kinds(summary.schema), row_keys(summary)
    logs = np.array([summary.log_odds_ratios(), table["lower"], table["upper"]])
    with np.errstate(over="ignore"):
        ratios = np.exp(logs * [terms[term].step for _, term in keys]).T.tolist()
    rows = zip(keys, ratios, strict=True)
    return {key: tuple(ratio) for key, ratio in rows if kind[key[1]] not in WITHOUT_RATIO}


def _numbers_by_term(schema: Schema) -> dict[str, tuple[str, ...]]:
    """The numeric factors that are multiplied in each column."""
    encoder = schema.encoder
    if not isinstance(encoder, FormulaEncoder):
        return {name: (name,) for name in encoder.variables}
    return {
        term: tuple(f for f, _ in product.factors if encoder.factors[f].levels is None)
        for product, span in zip(encoder.products, encoder.spans, strict=True)
        for term in schema.terms[span.start : span.stop]
    }


def _round_units(summary: FitSummary) -> dict[str, float]:
    """1 for an ordinary column, or else the power of ten nearest its interquartile range."""
    table, encoder = summary.coefficients, summary.schema.encoder
    quartile_ranges = 2 * np.array(list(summary.spreads.values()))
    powers = np.round(np.log10(quartile_ranges))
    slopes = np.abs(np.nan_to_num(table["estimate"], posinf=0, neginf=0))
    # Each term's largest slope: in ascending order, the last one stays.
    largest = {term: size for size, term in sorted(zip(slopes, table["term"], strict=True))}
    sizes = np.array([largest[term] for term in summary.spreads])
    with np.errstate(divide="ignore"):
        capped = np.minimum(powers, np.floor(np.log10(_LARGEST_LOG_RATIO / sizes)))
    # These spreads are measured from 0 or from the smallest value, so they run too large.
    is_overstated = not encoder.intercept or getattr(encoder, "is_sparse", False)
    is_large = quartile_ranges >= _LARGEST_ORDINARY * (10 if is_overstated else 1)
    is_large &= 10**capped >= _LARGEST_ORDINARY
    powers = np.select([is_large, quartile_ranges < _SMALLEST_ORDINARY], [capped, powers], 0)
    return dict(zip(summary.spreads, (10**powers).tolist(), strict=True))


def _per(steps: dict[str, float], say_of_what: bool) -> str:
    amounts = (_amount(step) + f" of {name}" * say_of_what for name, step in steps.items())
    return f", per {' and '.join(amounts)}" if steps else ""


def _amount(step: float) -> str:
    power = round(math.log10(step))
    return f"{step:,.{max(0, -power)}f}" if -6 <= power <= 9 else f"1e{power}"

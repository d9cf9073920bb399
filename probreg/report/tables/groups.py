"""How much the groups vary, for one fit or for several side by side."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from probreg.data.formula.encoder import INTERCEPT
from probreg.errors import listing
from probreg.report import text
from probreg.report.models import count
from probreg.report.tables.document import Row, Table
from probreg.results.description import FitSummary

# The variance of the standard logistic distribution: that of a row, on the latent scale.
_WITHIN = math.pi**2 / 3
# The median size of the difference between two standard Normal values (Larsen et al. 2000).
_MEDIAN_GAP = math.sqrt(2) * float(special.ndtri(0.75))


def group_parts(summaries: Mapping[str, FitSummary], caption: str) -> list[Table | str]:
    """A column for each of these fits that has groups, under its key, and what the rows mean."""
    columns = {title: dict(_cells(s)) for title, s in summaries.items() if s.groups is not None}
    if not columns:
        return []
    keys = [*dict.fromkeys(key for cells in columns.values() for key in cells)]
    keys.sort(key=_is_derived)
    rows: list[Row] = []
    for heading in dict.fromkeys(heading for heading, _ in keys):
        rows.append(heading)
        rows += [
            [key[1], *(cells.get(key, "") for cells in columns.values())]
            for key in keys
            if key[0] == heading
        ]
    table = Table(["Quantity", *columns], rows, caption=f"Variation between groups, {caption}")
    return [table, " ".join(_meaning([summaries[title] for title in columns]))]


def group_sentences(summary: FitSummary, names: Sequence[str]) -> Iterator[str]:
    """The same figures as words, for a footnote. `names` are those of the fit's factors."""
    by_factor = itertools.groupby(_cells(summary), key=lambda cell: cell[0][0])
    for name, (_, cells) in zip(names, by_factor, strict=True):
        figures = {_in_a_sentence(label): value for (_, label), value in cells}
        has_limits = any("(" in value for value in figures.values())
        limits = f", with {text.percent(summary.level)} intervals" * has_limits
        yield f"Variation by {name}{limits}: {'; '.join(map(' '.join, figures.items()))}."
    terms = (each.factor.terms for each in summary.schema.groups)
    if any(INTERCEPT in own and len(own) > 1 for own in terms):
        yield (
            "The intercept's SD, the intraclass correlation and the median odds ratio apply where "
            "each variable with a group slope is 0 or at its reference."
        )


def _in_a_sentence(label: str) -> str:
    return label if label.startswith("SD") else label[0].lower() + label[1:]


def _is_derived(key: tuple[str, str]) -> bool:
    return not key[1].startswith(("SD", "Correlation"))


def _cells(summary: FitSummary) -> Iterator[tuple[tuple[str, str], str]]:
    """By heading and label."""
    assert summary.groups is not None
    sds, correlations, _ = summary.groups
    variances = sds.sd[sds.term == INTERCEPT] ** 2
    for factor in (each.factor for each in summary.schema.groups):
        heading = f"{factor.name} ({count(factor.n_levels, 'group')})"
        own = sds[sds.group == factor.name].set_index("term")[["sd", "lower", "upper"]]
        for term, *sd in own.itertuples():
            yield (heading, f"SD of {term}"), _with_limits(list(map(_sd, sd)))
        for _, _, first, second, *r in correlations[correlations.group == factor.name].itertuples():
            yield (heading, f"Correlation of {first} and {second}"), _shares(r)
        if INTERCEPT in own.index:
            sd = own.loc[INTERCEPT].to_numpy(float)
            with np.errstate(over="ignore", divide="ignore"):
                ratio, share = np.exp(_MEDIAN_GAP * sd), 1 / (1 + _WITHIN / sd**2)
            if len(variances) > 1:
                # One sd's limits are not those of its share in several.
                share = [sd[0] ** 2 / (variances.sum() + _WITHIN), math.nan, math.nan]
            yield (heading, "Intraclass correlation"), _shares(share)
            yield (heading, "Median odds ratio"), text.ratios([ratio])[0]


def _sd(value: float) -> str:
    """Short enough for three fits to share 80 columns."""
    return text.number(value, 2 if value < 0.995 else 3)


def _shares(values: Any) -> str:
    return _with_limits([text.decimals(each, 2) for each in values])


def _with_limits(numbers: Sequence[str]) -> str:
    return "undefined" if numbers[0] == "NaN" else text.with_limits(*numbers)


def _meaning(summaries: Sequence[FitSummary]) -> Iterator[str]:
    schemas = [summary.schema for summary in summaries]
    terms = dict.fromkeys(t for s in schemas for each in s.groups for t in each.factor.terms)
    yield "An SD is in log-odds."
    if INTERCEPT not in terms:
        return
    yield (
        "The intraclass correlation is the groups' share of the latent variance. The median odds "
        "ratio is that between two groups picked at random, the higher against the lower."
    )
    if any(len(schema.groups) > 1 for schema in schemas):
        yield "Both are for one factor by itself."
    if slopes := [term for term in terms if term != INTERCEPT]:
        verb = "is" if len(slopes) == 1 else "are"
        yield f"They and the intercept's SD apply where {listing(slopes, 4, str)} {verb} 0."
    if any(schema.family == "categorical" for schema in schemas):
        yield "Each figure holds between any two outcomes."

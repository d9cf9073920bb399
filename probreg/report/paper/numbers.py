"""The numbers of a paper's table: a column for each fit, and one for the crude models."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probreg.report.models import model_words
from probreg.report.paper.labels import Labels
from probreg.report.paper.layout import WITH_NUMBERS, Block, Kind, Line
from probreg.report.ratios import Interval, row_keys
from probreg.results.counts import Counts
from probreg.results.description import FitSummary

NO_RATIO = (math.nan, math.nan, math.nan)
# A row's place: what its odds ratio compares, its term, and its line.
Place = tuple[str, str, Any]


class Results(NamedTuple):
    """One fit. `test` names the test behind its `p_values`, which are by term.

    A `redundant` term adds nothing to the others.
    """

    summary: FitSummary
    p_values: Mapping[str, float]
    test: str | None
    redundant: Collection[str] = ()


class Entry(NamedTuple):
    outcome: Any
    label: str
    line: Line
    ratio: Interval
    p_value: float
    is_redundant: bool


class Column(NamedTuple):
    """`results` has one fit, or for the crude column one for each variable."""

    name: str
    results: Sequence[Results]
    entries: Mapping[Place, Entry]

    @property
    def has_tests(self) -> bool:
        return any(each.test for each in self.results)


def entries(results: Results, blocks: Mapping[str, Block]) -> dict[Place, Entry]:
    summary, table = results.summary, results.summary.coefficients
    keys = row_keys(summary)
    values = np.array([summary.log_odds_ratios(), table["lower"], table["upper"]]).T
    logs, found = dict(zip(keys, values, strict=True)), {}
    outcomes = dict(zip((heading for heading, _ in keys), table["outcome"].tolist(), strict=True))
    for heading, outcome in outcomes.items():
        for term, block in blocks.items():
            p_value = results.p_values.get(term, math.nan) if block.is_tested else math.nan
            for line in block.lines:
                if (heading, line.coefficient) in logs:
                    ratio = _ratio(line.kind, logs[heading, line.coefficient], line.step)
                    key = line.level, line.counted or (line.level and line.coefficient)
                    found[heading, term, key] = Entry(
                        outcome, block.label, line, ratio, p_value, term in results.redundant
                    )
    return found


def _ratio(kind: Kind, logs: Any, step: float) -> Interval:
    if kind not in WITH_NUMBERS:
        return (1.0, math.nan, math.nan) if kind == "reference" else NO_RATIO
    with np.errstate(over="ignore"):
        point, lower, upper = np.exp(logs * step).tolist()
    return (point, lower, upper) if step > 0 else (point, upper, lower)


@dataclass(frozen=True)
class Numbers:
    """`counts` are in the order of `classes`. There are none unless all fits share their rows."""

    fits: Sequence[Column]
    crude: Column | None
    counts: Counts | None
    classes: Sequence[Any]
    labels: Labels
    has_rows: bool

    @property
    def columns(self) -> list[Column]:
        return [self.crude, *self.fits] if self.crude else list(self.fits)

    @property
    def summaries(self) -> list[FitSummary]:
        return [column.results[0].summary for column in self.fits]

    def headings(self) -> dict[str, str]:
        """Each, with the outcome's labels."""
        found: dict[str, str] = {}
        for schema in (summary.schema for summary in self.summaries):
            plain, shown = (model_words(s).headings for s in (schema, self.labels.outcome(schema)))
            found |= dict(zip(plain.values(), shown.values(), strict=True))
        return found

    def rows(self) -> dict[str, dict[str, dict[Place, Entry]]]:
        """By heading and term, every place that any fit fills, with the first such entry."""
        found: dict[str, dict[str, dict[Place, Entry]]] = {}
        for column in self.fits:
            for place, entry in column.entries.items():
                found.setdefault(place[0], {}).setdefault(place[1], {}).setdefault(place, entry)
        return found

    def count(self, entry: Entry, is_ordinal: bool) -> tuple[float, float, float]:
        """Observations, those with this outcome, and their share under any sampling weights."""
        if self.counts is None or entry.line.counted is None:
            return NO_RATIO
        counted, weighted = self.counts.total[:, 0]
        if entry.line.counted:
            source, position = entry.line.counted
            if source not in self.counts.by_factor:
                return NO_RATIO
            counted, weighted = self.counts.by_factor[source][:, position]
        if is_ordinal:
            return counted.sum(), math.nan, math.nan
        event = self.classes.index(entry.outcome)
        return counted.sum(), counted[event], weighted[event] / weighted.sum()

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._records()).astype({"n": "Int64", "events": "Int64"})

    def _records(self) -> Iterator[dict[str, Any]]:
        names = "odds_ratio", "lower", "upper", "p_value"
        for column in self.fits:
            is_ordinal = column.results[0].summary.schema.ordinal
            for place, entry in column.entries.items():
                n, events, _ = np.round(self.count(entry, is_ordinal))
                record = {"method": column.name, "outcome": entry.outcome, "variable": entry.label}
                record |= {"level": entry.line.level, "kind": entry.line.kind}
                record |= {"condition": entry.line.condition, "n": n, "events": events}
                if self.crude:
                    crude = self.crude.entries.get(place)
                    values = (*crude.ratio, crude.p_value) if crude else (math.nan,) * 4
                    record |= {f"crude_{a}": b for a, b in zip(names, values, strict=True)}
                yield record | dict(zip(names, (*entry.ratio, entry.p_value), strict=True))

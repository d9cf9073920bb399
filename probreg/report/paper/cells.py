"""A paper's table as a document."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from probreg.report import text, wording
from probreg.report.paper.layout import WITH_NUMBERS
from probreg.report.paper.notes import footnotes, marks
from probreg.report.paper.numbers import Column, Entry, Numbers, Place
from probreg.report.tables.document import Document, Indented, Row, Table
from probreg.report.tables.summary import column_title

# Counts, and a crude and an adjusted ratio with their p-values, fit across an upright page.
_UPRIGHT_COLUMNS = 6


class PlacedRow(NamedTuple):
    """A heading has no place."""

    cells: Row
    place: Place | None = None


def paper_document(numbers: Numbers) -> Document:
    schemas = [numbers.labels.outcome(summary.schema) for summary in numbers.summaries]
    kind = "Crude and adjusted odds ratios" if numbers.crude else "Odds ratios"
    title = f"{kind} for {' and '.join(dict.fromkeys(each.outcome_name for each in schemas))}"
    if len(headings := numbers.rows()) == 1 and {*schemas[0].classes} != {0, 1}:
        title += f" ({numbers.headings()[next(iter(headings))]})"
    names, rows = header(numbers), [row.cells for row in placed_rows(numbers)]
    is_whole = len(names) <= _UPRIGHT_COLUMNS
    p_values = [j for j, name in enumerate(names) if name.split("\n")[-1] == "p"]
    table = Table(names, rows, 1, wording.model_name(schemas), is_whole, p_values)
    return Document([table, *footnotes(numbers)], title)


def header(numbers: Numbers) -> list[str]:
    names, schemas = ["Variable"], [summary.schema for summary in numbers.summaries]
    if numbers.counts is not None:
        events = "Cases/n" if schemas[0].sets else "Events/n (%)"
        names.append("n" if any(schema.ordinal for schema in schemas) else events)
    for column in numbers.columns:
        summary = column.results[0].summary
        interval = "CI" if summary.description.prior is None else "CrI"
        limits = f"({text.percent(summary.level)} {interval})" * bool(summary.description.interval)
        if len(numbers.fits) > 1 and column is not numbers.crude:
            names.append(f"{title_of(numbers, column)}\nOR {limits}".strip())
        else:
            names.append(f"{title_of(numbers, column)} OR\n{limits}".strip())
        whose = f"{title_of(numbers, column)}\n" * (len(numbers.fits) > 1)
        names += [f"{whose}p"] * column.has_tests
    return names


def title_of(numbers: Numbers, column: Column) -> str:
    if column is numbers.crude:
        return "Crude"
    if len(numbers.fits) > 1:
        return text.one_line(column_title(column.name, column.results[0].summary.method))
    encoder = column.results[0].summary.schema.encoder
    return "Adjusted" * (bool(numbers.crude) or len({t.variables for t in encoder.terms}) > 1)


def placed_rows(numbers: Numbers) -> Iterator[PlacedRow]:
    """A p-value is of a whole term, so it is given once, where the term is first named."""
    rows, shown, tested = numbers.rows(), numbers.headings(), set[tuple[int, str]]()
    for heading, terms in rows.items():
        if len(rows) > 1:
            yield PlacedRow(shown[heading])
        for term, places in terms.items():
            p_values = []
            for position, column in enumerate(numbers.columns):
                own = [column.entries[place] for place in places if place in column.entries]
                is_new = bool(own) and (position, term) not in tested
                p_values.append(_p_value(own[0].p_value) if is_new else "")
                tested |= {(position, term)} if own else set()
            blank, (first, *others) = [""] * len(p_values), places.values()
            if first.line.level or others:
                yield PlacedRow(_cells(numbers, first.label, None, None, p_values))
            for place, entry in places.items():
                if first.line.level or others:
                    label = Indented(entry.line.level or entry.label)
                    yield PlacedRow(_cells(numbers, label, place, entry, blank), place)
                else:
                    yield PlacedRow(_cells(numbers, entry.label, place, entry, p_values), place)


def _cells(
    numbers: Numbers, label: str, place: Place | None, entry: Entry | None, p_values: list[str]
) -> list[str]:
    cells = [label]
    if numbers.counts is not None:
        cells.append(_count(numbers, entry) if entry else "")
    for column, p_value in zip(numbers.columns, p_values, strict=True):
        cells.append(_ratio(column.entries[place]) if place and place in column.entries else "")
        cells += [p_value] * column.has_tests
    return cells


def _count(numbers: Numbers, entry: Entry) -> str:
    schemas = [summary.schema for summary in numbers.summaries]
    n, events, share = numbers.count(entry, any(schema.ordinal for schema in schemas))
    if math.isnan(events):
        return "" if math.isnan(n) else f"{n:,.0f}"
    # The design of a matched study sets its share of cases.
    return f"{events:,.0f}/{n:,.0f}" + f" ({100 * share:.1f})" * (not schemas[0].sets)


def _ratio(entry: Entry) -> str:
    if entry.line.kind == "reference":
        return "1 (reference)"
    if entry.line.kind not in WITH_NUMBERS or math.isnan(entry.ratio[0]):
        return "—" + marks(entry)
    return text.ratios([entry.ratio])[0].replace("inf", "∞").replace("NaN", "—") + marks(entry)


def _p_value(value: float) -> str:
    return "—" if math.isnan(value) else text.probability(value)

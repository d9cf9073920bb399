"""The document of one fit, and that of several fits side by side."""

import math
from collections.abc import Callable, Mapping, Sequence

from probreg.report import text, wording
from probreg.report.ratios import (
    Key,
    ShownTerm,
    by_heading,
    ratio_lookup,
    row_keys,
    shown_terms,
    with_ratios,
)
from probreg.report.tables.document import Document, Row, Table
from probreg.report.tables.groups import group_parts
from probreg.results.description import FitSummary

# A screen gets this many rows. Markdown, LaTeX and HTML files get them all.
MOST_ROWS_PRINTED = 150
_CUTPOINTS = "Cutpoints: the log-odds of being below each cut, where every term is 0"
_WRITTEN = {
    "mle": "MLE",
    "map": "MAP",
    "posterior": "Posterior",
    "firth": "Firth",
    "gradient_descent": "Gradient descent",
}


def summary_document(summary: FitSummary, most_rows: int | None = None) -> Document:
    schema, description = summary.schema, summary.description
    about = wording.about_model(schema)
    if description.prior:
        about["Prior"] = description.prior
    about["Method"] = description.how
    if facts := wording.facts(summary):
        about["Fit"] = facts

    terms = shown_terms([summary])
    table, ratios = summary.coefficients, ratio_lookup(summary, terms)
    # An estimate of 0 comes out of the optimiser as something like 1e-17.
    is_zero = table.estimate.abs() < 1e-9 * table.std_error
    table = table.assign(estimate=table.estimate.mask(is_zero, 0))
    columns: dict[str, tuple[str, Callable[[float], str]]] = {"estimate": ("Log-odds", text.number)}
    if description.interval:
        label = "SD" if summary.method == "posterior" else "Std. error"
        columns["std_error"] = label, text.number
    tests = {"p_value": ("p", text.p_value), "prob_positive": ("P(>0)", text.probability)}
    records = dict(zip(row_keys(summary), table.to_dict("records"), strict=True))
    tests = {name: column for name, column in tests.items() if name in table}

    def cells(key: Key) -> list[str]:
        record, ratio, step = records[key], ratios.get(key), terms[key[1]].step
        return [
            *(show(record[name] * step) for name, (_, show) in columns.items()),
            text.ratios([ratio])[0] if ratio else "",
            *(show(record[name]) for name, (_, show) in tests.items()),
        ]

    rows, left_out = _rows([summary], terms, cells, most_rows)
    limits = f" ({text.percent(summary.level)})" if description.interval else ""
    caption = f"Coefficients, and odds ratios with {wording.intervals(summary)}"
    if summary.method == "posterior":
        caption = f"Mean coefficients, and median odds ratios with {wording.intervals(summary)}"
    labels, of_tests = ([label for label, _ in each.values()] for each in (columns, tests))
    header = ["Term", *labels, f"Odds ratio{limits}", *of_tests]
    tables = [Table(header, rows, caption=caption)] * bool(rows)
    if summary.cutpoints is not None:
        header = ["Between", *labels]
        if description.interval:
            header += [f"Lower{limits}", f"Upper{limits}"]
        numbers = summary.cutpoints.set_index("between").iloc[:, : len(header) - 1]
        rows = list(numbers.map(text.number).itertuples(name=None))
        tables.append(Table(header, rows, caption=_CUTPOINTS))
    notes = [*_left_out(left_out, "coefficients()"), *wording.term_notes([schema])]
    return Document(
        parts=[*tables, *notes, *_own_groups(summary), *description.notes],
        title=f"{wording.model_name([schema])}: {description.title}",
        about=list(about.items()),
    )


def _own_groups(summary: FitSummary) -> list[Table | str]:
    level, kind = text.percent(summary.level), summary.groups and summary.groups.interval
    title = ("Median" if summary.method == "posterior" else "Estimate") + f" ({level})" * bool(kind)
    caption = f"with {level} {kind} intervals" if kind else "with no intervals"
    return group_parts({title: summary}, caption)


def comparison_document(
    summaries: Mapping[str, FitSummary],
    findings: Sequence[str],
    scores: Mapping[str, Mapping[str, str]],
    most_rows: int | None = None,
) -> Document:
    """`scores` is by criterion and then fit."""
    first = next(iter(summaries.values()))
    schemas = [summary.schema for summary in summaries.values()]
    terms = shown_terms(list(summaries.values()))
    lookups = [ratio_lookup(summary, terms) for summary in summaries.values()]

    def cells(key: Key) -> list[str]:
        found = [lookup.get(key) for lookup in lookups]
        shown = iter(text.ratios([each for each in found if each]))
        return [next(shown) if each else "" for each in found]

    rows, left_out = _rows(list(summaries.values()), with_ratios(terms), cells, most_rows)
    if scores:
        rows.append("Model fit")
        rows += [[label, *(by.get(name, "") for name in summaries)] for label, by in scores.items()]
    has_intervals = any(summary.description.interval for summary in summaries.values())
    caption = "Odds ratios" + f" with {text.percent(first.level)} intervals" * has_intervals
    table = Table(["Term", *column_titles(summaries).values()], rows, caption=caption)
    cutpoints = _cutpoints_side_by_side(summaries)
    by_title = {title: summaries[name] for name, title in column_titles(summaries).items()}
    outcomes = " and ".join(dict.fromkeys(schema.outcome_name for schema in schemas))
    return Document(
        title=f"{wording.model_name(schemas)} of {outcomes}",
        about=_about_fits(summaries),
        parts=[
            *[table] * bool(rows or not cutpoints),
            *cutpoints,
            *_left_out(left_out, ".table"),
            *["No term has an odds ratio. Print a fit for its coefficients."] * (not any(lookups)),
            *wording.term_notes(schemas),
            *group_parts(by_title, f"with {text.percent(first.level)} intervals"),
            *findings,
            *_notes_by_fit(summaries),
        ],
    )


def _cutpoints_side_by_side(summaries: Mapping[str, FitSummary]) -> list[Table]:
    columns = {}
    for name, title in column_titles(summaries).items():
        if (table := summaries[name].cutpoints) is not None:
            between, point = table["between"], table.get("median", table["estimate"])
            columns[title] = list(map(_with_limits, point, table["lower"], table["upper"]))
    if not columns:
        return []
    rows = list(zip(between, *columns.values(), strict=True))
    return [Table(["Between", *columns], rows, caption=_CUTPOINTS)]


def _with_limits(point: float, lower: float, upper: float) -> str:
    places = max(2, math.ceil(math.log10(5 / (upper - lower)))) if 0 < upper - lower < 1 else 2
    return text.with_limits(*(text.decimals(each, places) for each in (point, lower, upper)))


def column_title(name: str, method: str) -> str:
    """The name that the user gave a fit, or its method as a paper would write it."""
    is_automatic = name.rstrip("0123456789 ") == method
    return name.replace(method, _WRITTEN.get(method, method)) if is_automatic else name


def column_titles(summaries: Mapping[str, FitSummary]) -> dict[str, str]:
    return {name: column_title(name, summary.method) for name, summary in summaries.items()}


def _about_fits(summaries: Mapping[str, FitSummary]) -> list[tuple[str, str]]:
    """What the fits share is said once. The rest goes on each fit's own line."""
    own = {name: wording.about_model(summary.schema) for name, summary in summaries.items()}
    shared = {
        label: line
        for label, line in next(iter(own.values())).items()
        if all(lines.get(label) == line for lines in own.values())
    }
    priors = {summary.description.prior for summary in summaries.values()} - {None}
    about = list(shared.items())
    for name, title in column_titles(summaries).items():
        summary = summaries[name]
        description = summary.description
        method = {"map": "Posterior mode", "posterior": "Posterior median"}.get(summary.method)
        parts = [f"{method or description.title}, with {wording.intervals(summary)}"]
        for label, line in own[name].items():
            if label not in shared:
                labelled = line if label == wording.MEANING else f"{label}: {line}"
                parts.append(labelled.removesuffix("."))
        if summary.groups and summary.groups.interval not in (None, description.interval):
            parts[0] += f" ({summary.groups.interval} ones for the groups' variation)"
        if description.prior and len(priors) > 1:
            parts.append(f"Prior: {description.prior.removesuffix('.')}")
        if summary.method == "posterior":
            parts.append(wording.facts(summary))
        else:
            shown = "Standard errors", wording.SLOPE_SD
            parts += [f"{label}: {fact}" for label, fact in description.facts if label in shown]
        about.append((title, ". ".join(parts) + "."))
    return about + [("Prior", prior) for prior in priors if prior and len(priors) == 1]


def _notes_by_fit(summaries: Mapping[str, FitSummary]) -> list[str]:
    owners: dict[str, list[str]] = {}
    for name, title in column_titles(summaries).items():
        for note in summaries[name].description.notes:
            owners.setdefault(note, []).append(title)
    return [f"{', '.join(titles)}: {note}" for note, titles in owners.items()]


def _rows(
    summaries: Sequence[FitSummary],
    terms: Mapping[str, ShownTerm],
    cells: Callable[[Key], list[str]],
    most_rows: int | None,
) -> tuple[list[Row], int]:
    """The terms under each heading, and how many terms there was no room for."""
    blocks = by_heading(summaries, terms)
    needs_headings = len(blocks) > 1 or any(summary.schema.each_cut for summary in summaries)
    rows: list[Row] = []
    left_out: set[str] = set()
    for heading, names in blocks.items():
        room = max(2, most_rows // len(blocks)) if most_rows else len(names)
        rows += [heading] * needs_headings
        rows += [[terms[name].label, *cells((heading, name))] for name in names[:room]]
        left_out.update(names[room:])
    return rows, len(left_out)


def _left_out(count: int, source: str) -> list[str]:
    terms = "1 more term is" if count == 1 else f"{count:,} more terms are"
    return [f"{terms} not shown. {source} and to_html() have them all."] if count else []

"""The document of one fit, and that of several fits side by side."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from probreg.data.schema import Schema
from probreg.report import text, wording
from probreg.report.ratios import ShownTerm, ratio_lookup, shown_terms, with_ratios
from probreg.report.tables.document import Document, Row, Table
from probreg.results.description import FitSummary

# A screen gets this many rows. Markdown, LaTeX and HTML files get them all.
MOST_ROWS_PRINTED = 150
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
    if description.facts:
        about["Fit"] = wording.facts(summary)

    terms = shown_terms([summary])
    table, ratios = summary.coefficients, ratio_lookup(summary, terms)
    # An estimate of 0 comes out of the optimiser as something like 1e-17.
    table = table.assign(
        estimate=table.estimate.mask(table.estimate.abs() < 1e-9 * table.std_error, 0)
    )
    columns: dict[str, tuple[str, Callable[[float], str]]] = {"estimate": ("Log-odds", text.number)}
    if description.interval:
        columns["std_error"] = (
            "SD" if summary.method == "posterior" else "Std. error",
            text.number,
        )
    tests = {"p_value": ("p", text.p_value), "prob_positive": ("P(>0)", _probability)}
    records = {(row["outcome"], row["term"]): row for row in table.to_dict("records")}
    tests = {name: column for name, column in tests.items() if name in table}

    def cells(outcome: Any, term: str) -> list[str]:
        record, ratio = records[outcome, term], ratios.get((outcome, term))
        return [
            *(show(record[name] * terms[term].step) for name, (_, show) in columns.items()),
            text.ratios([ratio])[0] if ratio else "",
            *(show(record[name]) for name, (_, show) in tests.items()),
        ]

    rows, left_out = _rows(schema, terms, cells, most_rows)
    limits = f" ({text.percent(summary.level)})" if description.interval else ""
    caption = f"Coefficients, and odds ratios with {wording.intervals(summary)}"
    if summary.method == "posterior":
        caption = f"Mean coefficients, and median odds ratios with {wording.intervals(summary)}"
    header = [
        "Term",
        *(label for label, _ in columns.values()),
        f"Odds ratio{limits}",
        *(label for label, _ in tests.values()),
    ]
    notes = [*_left_out(left_out, "coefficients()"), *wording.term_notes([schema])]
    return Document(
        parts=[Table(header, rows, caption=caption), *notes, *description.notes],
        title=f"{wording.model_name(schema)}: {description.title}",
        about=list(about.items()),
    )


def _probability(value: float) -> str:
    return ">0.999" if value > 0.999 else text.p_value(value)


def comparison_document(
    summaries: Mapping[str, FitSummary],
    findings: Sequence[str],
    scores: Mapping[str, Mapping[str, str]],
    most_rows: int | None = None,
) -> Document:
    """The fits share a reference outcome. `scores` is by criterion and then fit."""
    first = next(iter(summaries.values()))
    schemas = [summary.schema for summary in summaries.values()]
    terms = shown_terms(list(summaries.values()))
    lookups = [ratio_lookup(summary, terms) for summary in summaries.values()]

    def cells(outcome: Any, term: str) -> list[str]:
        found = [lookup.get((outcome, term)) for lookup in lookups]
        shown = iter(text.ratios([each for each in found if each]))
        return [next(shown) if each else "" for each in found]

    rows, left_out = _rows(first.schema, with_ratios(terms), cells, most_rows)
    if scores:
        rows.append("Model fit")
        rows += [[label, *(by.get(name, "") for name in summaries)] for label, by in scores.items()]
    has_intervals = any(summary.description.interval for summary in summaries.values())
    caption = "Odds ratios" + f" with {text.percent(first.level)} intervals" * has_intervals
    return Document(
        title=f"{wording.model_name(first.schema)} of {_outcome_names(summaries)}",
        about=_about_fits(summaries),
        parts=[
            Table(["Term", *column_titles(summaries).values()], rows, caption=caption),
            *_left_out(left_out, ".table"),
            *["No term has an odds ratio. Print a fit for its coefficients."] * (not any(lookups)),
            *wording.term_notes(schemas),
            *findings,
            *_notes_by_fit(summaries),
        ],
    )


def column_title(name: str, method: str) -> str:
    """The name that the user gave a fit, or its method as a paper would write it."""
    is_automatic = name.rstrip("0123456789 ") == method
    return name.replace(method, _WRITTEN.get(method, method)) if is_automatic else name


def column_titles(summaries: Mapping[str, FitSummary]) -> dict[str, str]:
    return {name: column_title(name, summary.method) for name, summary in summaries.items()}


def _outcome_names(summaries: Mapping[str, FitSummary]) -> str:
    return " and ".join(
        dict.fromkeys(summary.schema.outcome_name for summary in summaries.values())
    )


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
        parts += [f"{label}: {line}" for label, line in own[name].items() if label not in shared]
        if description.prior and len(priors) > 1:
            parts.append(f"Prior: {description.prior.removesuffix('.')}")
        if summary.method == "posterior":
            parts.append(wording.facts(summary))
        elif errors := dict(description.facts).get("Standard errors"):
            parts.append(f"Standard errors: {errors}")
        about.append((title, ". ".join(parts) + "."))
    return about + [("Prior", prior) for prior in priors if prior and len(priors) == 1]


def _notes_by_fit(summaries: Mapping[str, FitSummary]) -> list[str]:
    owners: dict[str, list[str]] = {}
    for name, title in column_titles(summaries).items():
        for note in summaries[name].description.notes:
            owners.setdefault(note, []).append(title)
    return [f"{', '.join(titles)}: {note}" for note, titles in owners.items()]


def _rows(
    schema: Schema,
    terms: Mapping[str, ShownTerm],
    cells: Callable[[Any, str], list[str]],
    most_rows: int | None,
) -> tuple[list[Row], int]:
    """A heading and the terms for each outcome, and how many terms there was no room for."""
    outcomes = wording.outcome_headings(schema)
    shown = list(terms.items())[: most_rows and max(2, most_rows // len(outcomes))]
    rows: list[Row] = []
    for outcome, heading in outcomes.items():
        if len(outcomes) > 1:
            rows.append(heading)
        rows += [[term.label, *cells(outcome, name)] for name, term in shown]
    return rows, len(terms) - len(shown)


def _left_out(count: int, source: str) -> list[str]:
    terms = "1 more term is" if count == 1 else f"{count:,} more terms are"
    return [f"{terms} not shown. {source} and to_html() have them all."] if count else []

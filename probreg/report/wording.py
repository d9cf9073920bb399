"""How a model and its fits are described, in headings and in a methods paragraph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probreg.data.schema import Argument, Schema
from probreg.errors import listing
from probreg.report.text import percent
from probreg.results.description import FitSummary
from probreg.results.terms import baselines, curved_factors, kinds

_FOOTNOTES = {
    "interaction": "† An interaction: a ratio of odds ratios, not an odds ratio. Each variable's "
    "own row is its effect where those it interacts with are 0 or at their baseline.",
    "odds": "‡ The odds in that group, not an odds ratio: these rows have no baseline.",
}


def model_name(schema: Schema) -> str:
    return "Logistic regression" if len(schema.classes) == 2 else "Softmax regression"


def outcome_headings(schema: Schema) -> dict[Any, str]:
    """For each outcome that has coefficients of its own, what its odds ratios compare."""
    reference, *outcomes = schema.classes
    return {outcome: f"{outcome} vs {reference}" for outcome in outcomes}


def about_model(schema: Schema) -> dict[str, str]:
    """Labelled lines on the formula, the outcome and the rows."""
    levels = baselines(schema).items()
    lines = {
        "Formula": schema.formula,
        "Outcome": outcome_line(schema),
        "Rows": _rows(schema),
        "Weights": _weights(schema),
        "Offset": schema.offset and _source(schema.offset),
        "Baselines": "; ".join(f"{factor} = {level}" for factor, level in levels),
    }
    return {label: text for label, text in lines.items() if text}


def outcome_line(schema: Schema) -> str:
    counts = dict(zip(schema.classes, schema.class_weights, strict=True))

    def counted(label: Any, role: str = "") -> str:
        size = f"n={counts[label]:,.0f}" if schema.sampling_weights is None else None
        share = f"{counts[label] / sum(counts.values()):.1%}"
        return f"{label} ({role}{size or share})"

    reference, *others = schema.classes
    if len(others) == 1:
        compared = counted(others[0], "the event, ")
    else:
        compared = listing(others, show=counted) + ", each"
    return f"{schema.outcome_name}: {compared} against {counted(reference, 'the reference, ')}"


def _rows(schema: Schema) -> str:
    counted = f" ({schema.nobs:,} observations)" if schema.weights else ""
    dropped = f"{schema.n_dropped:,} dropped {_why_dropped(schema)}"
    return f"{schema.n_rows:,} used{counted}, {dropped if schema.n_dropped else 'none dropped'}"


def _why_dropped(schema: Schema) -> str:
    columns = listing(schema.dropped_by, 6, lambda cause: f"{cause[0]} ({cause[1]:,})")
    return "for a missing value" + f" in {columns}" * bool(columns)


def _weights(schema: Schema) -> str | None:
    if schema.sampling_weights:
        return f"sampling weights, from {_source(schema.sampling_weights)}"
    return schema.weights and f"counts of rows, from {_source(schema.weights)}"


def _source(argument: Argument) -> str:
    return "an array" if argument.column is None else f"the column {argument.column}"


def term_notes(schemas: Sequence[Schema]) -> list[str]:
    """What the marks on a table's rows mean, and why some terms have no odds ratio."""
    present = {kind for schema in schemas for kind in kinds(schema).values()}
    notes = [note for kind, note in _FOOTNOTES.items() if kind in present]
    factors = (factor for schema in schemas for factor in curved_factors(schema).values())
    if curved := list(dict.fromkeys(v for factor in factors for v in factor.expression.variables)):
        notes.append(
            f"No odds ratio is shown for a spline or polynomial ({listing(curved, show=str)}): its "
            f"columns cannot change one at a time. See effects({curved[0]!r}) or "
            f"plot_probabilities({curved[0]!r})."
        )
    return notes


def intervals(summary: FitSummary) -> str:
    kind = summary.description.interval
    return "no intervals" if kind is None else f"{percent(summary.level)} {kind} intervals"


def facts(summary: FitSummary) -> str:
    return "; ".join(f"{label}: {value}" for label, value in summary.description.facts)


def methods_paragraph(summaries: Sequence[FitSummary]) -> str:
    """Each different model, followed by how it was fitted."""
    by_model: dict[str, list[FitSummary]] = {}
    for summary in summaries:
        by_model.setdefault(_model_sentences(summary.schema), []).append(summary)
    sentences = []
    for model, fits in by_model.items():
        priors = dict.fromkeys(fit.description.prior for fit in fits if fit.description.prior)
        sentences += [model, *dict.fromkeys(fit.description.how for fit in fits)]
        for prior in priors:
            users = dict.fromkeys(f.description.title for f in fits if f.description.prior == prior)
            named = " and ".join(each if each.isupper() else each.lower() for each in users)
            sentences.append(f"For the {named}, the prior on the log-odds scale was {prior}")
    has_intervals = any(summary.description.interval for summary in summaries)
    with_intervals = f" with {percent(summaries[0].level)} intervals" * has_intervals
    sentences.append(f"Results are given as odds ratios{with_intervals}.")
    sentences += dict.fromkeys(filter(None, map(_particulars, summaries)))
    return " ".join([*sentences, f"The analysis used probreg {_version()}."])


def _particulars(summary: FitSummary) -> str | None:
    if summary.method == "posterior":
        checks = "; ".join(f"{a[0].lower()}{a[1:]}: {b}" for a, b in summary.description.facts)
        return f"The posterior is summarised by its median and equal-tail interval ({checks})."
    infinite = summary.coefficients[np.isinf(summary.coefficients["estimate"])]
    if infinite.empty:
        return None
    profiled = infinite[["lower", "upper"]].notna().any(axis=None)
    limits = ", and their limits are from the profile likelihood" if profiled else ""
    return f"Because of separation some maximum-likelihood estimates are infinite{limits}."


def _model_sentences(schema: Schema) -> str:
    reference, *others = schema.classes
    if len(others) == 1:
        model = f"logistic regression of {schema.outcome_name} ({others[0]} against {reference})"
    else:
        model = (
            f"multinomial logistic (softmax) regression of {schema.outcome_name} "
            f"({len(schema.classes)} classes, with {reference} as the reference)"
        )
    names = [term.name for term in schema.encoder.terms]
    terms = listing(names, 30, str) or "a constant"
    if 1 < len(names) <= 30:
        terms = f"{listing(names[:-1], 30, str)} and {names[-1]}"
    size = schema.n_rows if schema.sampling_weights else schema.nobs
    text = f"We fitted a {model} on {terms}, using {size:,} observations."
    if schema.n_dropped:
        rows = "1 row was" if schema.n_dropped == 1 else f"{schema.n_dropped:,} rows were"
        text += f" {rows} excluded {_why_dropped(schema)}."
    if schema.sampling_weights:
        text += " Observations were weighted by their sampling weights."
    if schema.offset:
        text += f" The log-odds included an offset, from {_source(schema.offset)}."
    return text


def _version() -> str:
    from importlib.metadata import version

    return version("probreg")

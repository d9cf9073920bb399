"""How a model and its fits are described, in headings and in a methods paragraph."""

from collections.abc import Sequence

import numpy as np

from probreg.data.schema import Schema
from probreg.errors import listing
from probreg.report.models import count, model_words, source
from probreg.report.surveys import design_columns
from probreg.report.text import percent
from probreg.results.description import FitSummary
from probreg.results.terms import baselines, curved_factors, kinds

SLOPE_SD = "Slopes' learned sd"
MEANING = "Meaning"
_FOOTNOTES = {
    "interaction": "† An interaction: a ratio of odds ratios, not an odds ratio. Each variable's "
    "own row is its effect where those it interacts with are 0 or at their baseline.",
    "odds": "‡ The odds in that group, not an odds ratio: these rows have no baseline.",
}


def model_name(schemas: Sequence[Schema]) -> str:
    names = dict.fromkeys(model_words(schema).name for schema in schemas)
    return f"{' and '.join(names)} regression".capitalize()


def about_model(schema: Schema) -> dict[str, str]:
    """Labelled lines on the formula, the outcome and the rows."""
    words, levels = model_words(schema), baselines(schema).items()
    lines = {
        "Formula": schema.formula,
        **words.about,
        "Rows": _rows(schema),
        "Weights": _weights(schema),
        "Survey": schema.survey and design_columns(schema.survey),
        "Offset": schema.offset and source(schema.offset),
        "Baselines": "; ".join(f"{factor} = {level}" for factor, level in levels),
        MEANING: words.meaning,
    }
    return {label: text for label, text in lines.items() if text}


def _rows(schema: Schema) -> str:
    counted = f" ({schema.nobs:,} observations)" if schema.weights and not schema.trials else ""
    dropped = "none with a missing value" if schema.n_sets_dropped else "none dropped"
    if schema.n_dropped:
        dropped = f"{schema.n_dropped:,} dropped {_why_dropped(schema)}"
    if schema.n_set_rows_dropped:
        dropped = f"{schema.n_set_rows_dropped:,} in the dropped sets, {dropped}"
    return f"{schema.n_rows:,} used{counted}, {dropped}"


def _why_dropped(schema: Schema) -> str:
    columns = listing(schema.dropped_by, 6, lambda cause: f"{cause[0]} ({cause[1]:,})")
    return "for a missing value" + f" in {columns}" * bool(columns)


def _weights(schema: Schema) -> str | None:
    if schema.sampling_weights:
        return f"sampling weights, from {source(schema.sampling_weights)}"
    return schema.weights and f"counts of rows, from {source(schema.weights)}"


def term_notes(schemas: Sequence[Schema]) -> list[str]:
    """What the marks on a table's rows mean, and why some terms have no odds ratio."""
    present = {kind for schema in schemas for kind in kinds(schema).values()}
    notes = [note for kind, note in _FOOTNOTES.items() if kind in present]
    factors = (factor for schema in schemas for factor in curved_factors(schema).values())
    if curved := list(dict.fromkeys(v for factor in factors for v in factor.expression.variables)):
        notes.append(
            f"No odds ratio is shown for a spline or polynomial ({listing(curved, show=str)}): its "
            f"columns cannot change one at a time. For ratios against a reference value, see "
            f"contrast() or plot_odds_ratios(). For risks, see effects({curved[0]!r}) or "
            f"plot_probabilities({curved[0]!r})."
        )
    if all(schema.is_ordered and schema.family == "categorical" for schema in schemas):
        notes.append(
            "This model ignores the order of the outcome's categories. If they form a scale, "
            "ordinal=True (--ordinal on the command line) gives one odds ratio for each term."
        )
    return notes


def intervals(summary: FitSummary) -> str:
    kind = summary.description.interval
    return "no intervals" if kind is None else f"{percent(summary.level)} {kind} intervals"


def facts(summary: FitSummary) -> str:
    """Those that the sentence on the method does not state."""
    found, how = summary.description.facts, summary.description.how
    stated = [("Standard errors", value) for _, value in found if value in how]
    return "; ".join(f"{label}: {value}" for label, value in found if (label, value) not in stated)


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
    if any(s.groups and s.groups.interval not in (None, s.description.interval) for s in summaries):
        sentences.append("The maximum-likelihood group SDs have profile-likelihood intervals.")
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
    words = model_words(schema)
    names = [term.name for term in schema.encoder.terms]
    terms = listing(names, 30, str) or "a constant"
    if 1 < len(names) <= 30:
        terms = f"{listing(names[:-1], 30, str)} and {names[-1]}"
    size = count(schema.n_rows if schema.sampling_weights else schema.nobs, "observation")
    text = f"We fitted {words.methods} on {terms}, using {words.sample or size}."
    if schema.n_dropped:
        rows = "1 row was" if schema.n_dropped == 1 else f"{schema.n_dropped:,} rows were"
        text += f" {rows} excluded {_why_dropped(schema)}."
    if schema.sampling_weights:
        text += " Observations were weighted by their sampling weights."
    if schema.offset:
        text += f" The log-odds included an offset, from {source(schema.offset)}."
    return f"{text}{words.remarks} {words.meaning}".rstrip()


def _version() -> str:
    from importlib.metadata import version

    return version("probreg")

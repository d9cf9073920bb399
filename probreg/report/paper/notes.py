"""The footnotes of a paper's table: the method, and what each mark means."""

import itertools
import math
from collections.abc import Iterator

from probreg.data.schema import Schema
from probreg.report.models import count, model_words
from probreg.report.paper.layout import WITH_NUMBERS, Layout
from probreg.report.paper.numbers import Column, Entry, Numbers
from probreg.report.tables.groups import group_sentences
from probreg.report.tables.summary import column_title

_MARKS = {
    "†": "An interaction: a ratio of odds ratios, not an odds ratio.",
    "‡": "Not the variable's overall effect, since it is in other terms too.",
    "§": "Separation: the predictors tell the outcomes apart perfectly in some rows, so the "
    "estimate is 0 or infinite. Any finite limit is from the profile likelihood.",
    "¶": "The data cannot tell this effect from those of other terms. A dash is not estimable, "
    "and the terms that it overlaps with take up its effect.",
    "*": "Modelled as a curve, which has no single odds ratio. Any p-value is for that row's term.",
    "#": "Not coded against a reference level, so its coefficients are not the levels' odds "
    "ratios.",
}
_POOLED_MARKS = {"¶": "Not estimable, or not poolable over the imputed data sets."}


def marks(entry: Entry) -> str:
    kind, point = entry.line.kind, entry.ratio[0]
    if kind not in WITH_NUMBERS:
        return {"curve": "*", "no reference": "#"}.get(kind, "")
    if math.isnan(point):
        return "¶"
    is_separated = point in (0, math.inf)
    applies = kind == "interaction", entry.line.condition, is_separated, entry.is_redundant
    return "".join(itertools.compress("†‡§¶", applies))


def footnotes(numbers: Numbers) -> list[str]:
    return [_readable(numbers, " ".join(_method(numbers))), *mark_notes(numbers)]


def mark_notes(numbers: Numbers) -> Iterator[str]:
    entries = [entry for column in numbers.columns for entry in column.entries.values()]
    is_pooled = any(summary.description.is_pooled for summary in numbers.summaries)
    for mark, note in (_MARKS | _POOLED_MARKS if is_pooled else _MARKS).items():
        if marked := [entry for entry in entries if mark in marks(entry)]:
            places = dict.fromkeys(f" {each.label}: {each.line.condition}." for each in marked)
            yield f"{mark} {note}{''.join(places) * (mark == '‡')}"


def _method(numbers: Numbers) -> Iterator[str]:
    summaries = numbers.summaries
    intervals = {each.description.prior is None for each in summaries if each.description.interval}
    yield (
        "OR, odds ratio"
        + "; CI, confidence interval" * (True in intervals)
        + "; CrI, credible interval" * (False in intervals)
        + "."
    )
    yield from _of_fits(numbers)
    if numbers.crude:
        yield from _of_crude(numbers, numbers.crude)
    if any(len(summary.schema.encoder.terms) > 1 for summary in summaries):
        yield "Adjusted estimates are from one model of all the variables shown in their column."
    if numbers.counts is not None and summaries[0].description.is_pooled:
        yield "Counts are averages over the imputed data sets."
    if not numbers.has_rows:
        yield "Counts by level and likelihood-ratio tests are left out: they need the data."
    elif numbers.counts is None:
        yield "The fits differ in their rows or values, so there are no counts by level."
    elif summaries[0].schema.sampling_weights:
        has_shares = not any(each.schema.ordinal for each in summaries)
        yield f"Counts are unweighted{', and percentages weighted' * has_shares}."


def _of_fits(numbers: Numbers) -> Iterator[str]:
    """Each sentence once, after the names of the fits that it is true of, unless that is all."""
    true_of: dict[str, list[str]] = {}
    for column, summary in zip(numbers.fits, numbers.summaries, strict=True):
        for sentence in dict.fromkeys(_of_fit(numbers, column)):
            true_of.setdefault(sentence, []).append(column_title(column.name, summary.method))
    by_fits: dict[tuple[str, ...], list[str]] = {(): []}
    for sentence, names in true_of.items():
        key = tuple(names) if len(names) < len(numbers.fits) else ()
        by_fits.setdefault(key, []).append(sentence)
    yield from by_fits.pop(())
    for key, sentences in by_fits.items():
        yield f"{' and '.join(key)}: {' '.join(sentences)}"


def _of_fit(numbers: Numbers, column: Column) -> Iterator[str]:
    summary, _, test, _ = column.results[0]
    schema, description = numbers.labels.outcome(summary.schema), summary.description
    words = model_words(schema)
    yield f"From {words.methods}, on {words.sample or _sample(schema)}.{words.remarks}"
    if summary.groups is not None:
        yield from group_sentences(summary, [each.factor.name for each in schema.groups])
    if schema.n_dropped:
        yield f"Left out for a missing value: {count(schema.n_dropped, 'row')}."
    if schema.sampling_weights:
        yield "Observations were weighted by their sampling weights."
    if schema.offset:
        yield "The log-odds include an offset."
    if words.meaning:
        yield words.meaning
    yield description.how
    if summary.method == "posterior":
        yield "Estimates are posterior medians, with equal-tailed intervals."
    if description.prior:
        yield f"The prior on the log-odds scale was {description.prior}"
    if test:
        scope = ", over all outcomes" * (schema.family == "categorical" or bool(schema.each_cut))
        name, comma, df = test.partition(",")
        has_products = any(len(term.factors) > 1 for term in schema.encoder.terms)
        yield (
            f"Each p-value tests a whole variable{scope} ({name} test{comma}{df})"
            f"{', in the model without the interactions that contain it' * has_products}."
        )
    # The marks say which estimates are infinite or unknown.
    yield from (note.finding for note in description.notes if note.topic != "estimates")


def _sample(schema: Schema) -> str:
    if schema.sampling_weights:
        return count(schema.n_rows, "observation")
    events = f" with {count(round(schema.class_weights[-1]), 'event')}"
    return count(schema.nobs, "observation") + events * (schema.family == "bernoulli")


def _of_crude(numbers: Numbers, crude: Column) -> Iterator[str]:
    titles = dict.fromkeys(each.summary.description.title for each in crude.results)
    method = f" ({', '.join(titles)})" if len(numbers.fits) > 1 else " and by the same method"
    yield f"Crude estimates are of each variable alone, on the same rows{method}."
    known = {note for summary in numbers.summaries for note in summary.description.notes}
    overdispersed: dict[str, None] = {}
    for each in crude.results:
        blocks = Layout(each.summary.schema, numbers.labels).blocks().values()
        name = ", ".join(dict.fromkeys(block.label for block in blocks))
        for note in each.summary.description.notes:
            if note.topic == "overdispersion":
                # Most crude models are, since they omit real effects. One note names them all.
                overdispersed[name] = None
            elif note not in known and note.topic != "estimates":
                yield f"In the crude model of {name}: {note.finding}"
    if overdispersed:
        yield (
            f"The crude intervals of {'; '.join(overdispersed)} are too narrow, since the counts "
            "vary more than a model of one variable allows."
        )


def _readable(numbers: Numbers, words: str) -> str:
    """With the table's names for any coefficients that a note or a prior mentions."""
    entries = (entry for column in numbers.fits for entry in column.entries.values())
    names = {
        entry.line.coefficient: f"{entry.label} ({entry.line.level})"
        for entry in entries
        if entry.line.kind in WITH_NUMBERS and "[" in entry.line.coefficient
    }
    for name in sorted(names, key=len, reverse=True):
        words = words.replace(name, names[name])
    return words

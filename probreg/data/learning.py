"""Learn a schema from the training rows, in as few passes over them as possible."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.fingerprint import checksum, guard
from probreg.data.formula.comparisons import learn_labels, tally_tested
from probreg.data.formula.encoder import ArrayEncoder
from probreg.data.formula.expression import Expression
from probreg.data.formula.parser import Finding, ParsedFormula, check_names, learn_encoder, survey
from probreg.data.formula.transforms import learn_state
from probreg.data.frames.levels import Tally, outcome_classes, refuse_counts_of_events
from probreg.data.frames.source import Source
from probreg.data.input_rows import InputRows
from probreg.data.options import Options
from probreg.data.schema import Argument, Schema
from probreg.errors import DataError, listing
from probreg.limits import MAX_COEFFICIENTS

Plan = ParsedFormula | ArrayEncoder


class _Part(NamedTuple):
    """What one pass learns of one part of the data. It has no `outcome` if no row is usable.

    `events` counts the rows of each outcome, if all could be counts of events out of the weights.
    """

    dropped: int
    dropped_by: dict[str, int]
    outcome_labels: dict[str, Tally]
    float32: frozenset[str]
    fitted: int = 0
    outcome: Tally | None = None
    findings: Mapping[str, Finding] = {}
    checksum: int | None = None
    events: Tally | None = None


def learn(text: str | None, plan: Plan, inputs: Source, options: Options) -> tuple[Schema, Source]:
    """The schema, and the rows to fit."""
    sampled = options.sampling_weights is not None
    usable = inputs.map(_usable_rows)
    rescale = _rescaling(usable, sampled)
    learners = [each for each in _expressions(plan).values() if each.learners]
    if learners and not usable.collect(len):
        raise _no_rows(inputs)
    for expression in learners:
        learn_state(expression, usable.map(rescale), counts=not sampled)
    parts = inputs.collect(functools.partial(_survey, plan, options, not inputs.is_local))
    if outcome := _outcome(plan):
        learn_labels(outcome, [part.outcome_labels for part in parts])
    for expression in filter(None, [outcome, *_expressions(plan).values()]):
        expression.float32.update(*(part.float32 & {*expression.variables} for part in parts))
    if not any(part.fitted for part in parts):
        raise _no_rows(inputs)
    if not inputs.is_local:
        usable = usable.map(functools.partial(guard, {part.checksum for part in parts}))
    return _schema(text, plan, parts, options), usable.map(rescale)


def fitted_rows(inputs: Source, schema: Schema) -> Source:
    """The rows to fit, where the schema is already known."""
    usable = inputs.map(_usable_rows)
    return usable.map(_rescaling(usable, schema.sampling_weights is not None))


def _usable_rows(rows: InputRows) -> InputRows | None:
    return rows.where(rows.usable) if rows.usable.any() else None


def _rescaling(usable: Source, sampled: bool) -> Callable[[InputRows], InputRows]:
    """Gives sampling weights a mean of 1, so that tolerances mean what they do without them."""
    sums = usable.collect(lambda inputs: (len(inputs), inputs.weights.sum())) if sampled else []
    scale = sum(rows for rows, _ in sums) / sum(total for _, total in sums) if sums else 1.0
    return functools.partial(_reweighted, scale)


def _reweighted(scale: float, rows: InputRows) -> InputRows:
    return rows if scale == 1 else replace(rows, weights=rows.row_weights * scale)


def _expressions(plan: Plan) -> dict[str, Expression]:
    return plan.expressions if isinstance(plan, ParsedFormula) else {}


def _outcome(plan: Plan) -> Expression | None:
    return plan.outcome if isinstance(plan, ParsedFormula) else None


def _survey(plan: Plan, options: Options, with_checksum: bool, rows: InputRows) -> _Part:
    dropped, usable = len(rows) - int(rows.has_values.sum()), _usable_rows(rows)
    outcome, sampled = _outcome(plan), options.sampling_weights is not None
    tested = rows.outcome_labels(outcome) if outcome else {}
    columns = tested | (rows.predictors if outcome or _expressions(plan) else {})
    part = _Part(
        dropped,
        _dropped_by(plan, options, rows.where(~rows.has_values)) if dropped else {},
        tally_tested(outcome, tested) if outcome else {},
        frozenset(name for name, column in columns.items() if column.float32),
    )
    if usable is None:
        return part
    assert usable.outcome is not None
    # The rules for levels count observations, and a sampling weight is not a count.
    counted = replace(usable, weights=None) if sampled else usable
    findings = {source: survey(each, counted) for source, each in _expressions(plan).items()}
    events, y = None, usable.outcome.values
    if options.weights is not None and usable.outcome.kind in ("integer", "real"):
        within = ((y >= 0) & (y <= usable.weights) & (y == np.round(y))).all()
        events = Tally.of(usable.outcome, None) if within else None
    return part._replace(
        fitted=len(usable),
        outcome=Tally.of(usable.outcome, usable.weights),
        findings=findings,
        checksum=checksum(usable) if with_checksum else None,
        events=events,
    )


def _dropped_by(plan: Plan, options: Options, dropped: InputRows) -> dict[str, int]:
    """In how many of the dropped rows each column is missing."""
    assert dropped.outcome is not None
    if isinstance(plan, ArrayEncoder):
        x = dropped.predictors
        counts = dict(zip(plan.variables, (x != x).sum(axis=0).tolist(), strict=True))
    else:
        required = (name for each in plan.expressions.values() for name in each.required)
        counts = {name: dropped.predictors[name].missing().sum() for name in required}
    unexplained, outcome = dropped.outcome.missing(), _outcome(plan)
    if outcome and not outcome.is_column:
        for name, column in dropped.read(outcome.required).items():
            counts[name] = column.missing().sum()
            unexplained = unexplained & ~column.missing()
    counts[dropped.outcome.name] = unexplained.sum()
    for role in ("weights", "sampling_weights", "offset"):
        if (given := getattr(options, role)) is not None:
            values = dropped.offset if role == "offset" else dropped.weights
            counts[given if isinstance(given, str) else role] = pd.isna(values).sum()
    return {name: int(count) for name, count in counts.items() if count}


def _schema(text: str | None, plan: Plan, parts: Sequence[_Part], options: Options) -> Schema:
    n_rows = sum(part.fitted for part in parts)
    tally = Tally.merge([part.outcome for part in parts if part.outcome])
    if options.sampling_weights is not None:
        scale = n_rows / sum(tally.counts.values())
        tally = replace(tally, counts={k: count * scale for k, count in tally.counts.items()})
    outcome = _outcome(plan)
    on_purpose = outcome is not None and outcome.source.startswith("C(")
    events = [part.events for part in parts if part.fitted]
    has_predictors = isinstance(plan, ArrayEncoder) or plan.expressions
    if all(events) and has_predictors and not on_purpose:
        refuse_counts_of_events(Tally.merge([each for each in events if each]))
    dropped_by = sum((Counter(part.dropped_by) for part in parts), Counter[str]())
    classes = outcome_classes(tally, options.reference, on_purpose)
    findings = [part.findings for part in parts if part.fitted]
    schema = Schema(
        formula=text,
        outcome_name=tally.name,
        outcome=outcome,
        encoder=plan if isinstance(plan, ArrayEncoder) else learn_encoder(plan, findings),
        classes=classes,
        class_weights=tuple(tally.counts[label] for label in classes),
        n_rows=n_rows,
        n_dropped=sum(part.dropped for part in parts),
        weights=Argument.of(options.weights),
        sampling_weights=Argument.of(options.sampling_weights),
        offset=Argument.of(options.offset),
        dropped_by=tuple(sorted(dropped_by.items(), key=lambda item: (-item[1], item[0]))),
    )
    _check(schema)
    return schema


def _check(schema: Schema) -> None:
    check_names(schema.terms)
    if schema.offset is not None and len(schema.classes) > 2:
        raise DataError(
            f"An offset needs two classes, and {schema.outcome_name!r} has {len(schema.classes)}: "
            "it would not be clear which log-odds it adds to. Use it as a predictor instead."
        )
    if schema.size > MAX_COEFFICIENTS:
        raise DataError(
            f"The model has {schema.size:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}. "
            "Use fewer columns or classes."
        )


def _no_rows(inputs: Source) -> DataError:
    def empty_columns(part: InputRows) -> tuple[int, bool, set[str]]:
        columns = list(part.predictors.values()) if isinstance(part.predictors, dict) else []
        empty = {each.name for each in [*columns, part.outcome] if each and each.missing().all()}
        return len(part), bool(part.has_values.any()), empty

    parts = inputs.collect(empty_columns)
    if not any(rows for rows, _, _ in parts):
        return DataError("The data have no rows.")
    if any(has_values for _, has_values, _ in parts):
        return DataError("There are no rows to fit: every complete row has a weight of zero.")
    empty = sorted(set.intersection(*(names for _, _, names in parts)))
    cause = f"{listing(empty)} is missing in every row" if empty else "each has a missing value"
    return DataError(f"There are no rows to fit: {cause}. Fill the gaps, or use other columns.")

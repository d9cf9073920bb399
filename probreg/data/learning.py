"""Learn a schema from the training rows, in as few passes over them as possible."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probreg.data.fingerprint import checksum, guard
from probreg.data.formula.comparisons import learn_labels, tally_tested
from probreg.data.formula.encoder import ArrayEncoder, FormulaEncoder
from probreg.data.formula.expression import Expression
from probreg.data.formula.parser import Finding, ParsedFormula, check_names, learn_encoder, survey
from probreg.data.formula.transforms import learn_state
from probreg.data.frames.levels import Tally, outcome_classes, refuse_counts_of_events
from probreg.data.frames.source import Source
from probreg.data.groups import Grouping, group_labels, label_key, learn_levels
from probreg.data.input_rows import InputRows
from probreg.data.learning_groups import learn_groupings
from probreg.data.options import Options
from probreg.data.outcomes import (
    as_events_and_others,
    informative_sets,
    is_constant_within,
    ordered_classes,
    require_known_case,
    set_numbers,
)
from probreg.data.schema import Argument, Schema
from probreg.errors import DataError, listing
from probreg.limits import MAX_COEFFICIENTS

Plan = ParsedFormula | ArrayEncoder


class _Part(NamedTuple):
    """What one pass learns of one part of the data. It has no `outcome` if no row is usable.

    `events` counts the rows of each outcome, if all could be counts of events out of the weights.
    `sets` counts those used, those dropped, and the usable rows of those dropped.
    """

    dropped: int
    dropped_by: dict[str, int]
    outcome_labels: dict[str, Tally]
    float32: frozenset[str]
    fitted: int = 0
    sampled: int = 0
    outcome: Tally | None = None
    findings: Mapping[str, Finding] = {}
    checksum: int | None = None
    events: Tally | None = None
    sets: tuple[int, int, int] = (0, 0, 0)
    absorbed: frozenset[str] = frozenset()
    groups: Sequence[Tally] = ()


def learn(text: str | None, plan: Plan, inputs: Source, options: Options) -> tuple[Schema, Source]:
    """The schema, and the rows to fit."""
    sampled = options.sampling_weights is not None
    usable = inputs.map(rows_to_fit)
    rescale = _rescaling(usable, sampled)
    learners = [each for each in _expressions(plan).values() if each.learners]
    if learners and not usable.collect(len):
        raise _no_rows(inputs, options)
    for expression in learners:
        learn_state(expression, usable.map(rescale), counts=not sampled)
    parts = inputs.collect(functools.partial(_survey, plan, options, not inputs.is_local))
    if outcome := _outcome(plan):
        learn_labels(outcome, [part.outcome_labels for part in parts])
    for expression in filter(None, [outcome, *_expressions(plan).values()]):
        expression.float32.update(*(part.float32 & {*expression.variables} for part in parts))
    if not any(part.fitted for part in parts):
        raise _no_rows(inputs, options)
    if not inputs.is_local:
        usable = usable.map(functools.partial(guard, {part.checksum for part in parts}))
    return _schema(text, plan, parts, options), usable.map(rescale)


def fitted_rows(inputs: Source, schema: Schema) -> Source:
    """The rows to fit, where the schema is already known."""
    usable = inputs.map(rows_to_fit)
    return usable.map(_rescaling(usable, schema.sampling_weights is not None))


def rows_to_fit(rows: InputRows) -> InputRows | None:
    """The usable rows, in the form that the likelihood takes, or None if there are none."""
    if rows.copies is not None:
        return rows
    rows = rows.where(rows.usable)
    if len(rows) and rows.trials is not None:
        return as_events_and_others(rows)
    if len(rows) and rows.sets is not None:
        rows = informative_sets(rows)
    return rows if len(rows) else None


def _given_rows(fitted: InputRows) -> int:
    """A row of trials is one, though it is fitted as two."""
    if fitted.trials is None:
        return len(fitted)
    return int(np.count_nonzero(np.bincount(fitted.positions)))


def _sampled(fitted: InputRows) -> int:
    """The observations that sampling weights are shared among: rows, or trials."""
    counts = fitted.trial_counts()
    return len(fitted) if counts is None else int(counts.sum())


def _rescaling(usable: Source, sampled: bool) -> Callable[[InputRows], InputRows]:
    """Gives sampling weights a mean of 1, so that tolerances mean what they do without them."""
    sums = usable.collect(lambda part: (_sampled(part), part.weights.sum())) if sampled else []
    scale = sum(rows for rows, _ in sums) / sum(total for _, total in sums) if sums else 1.0
    return functools.partial(_reweighted, scale)


def _reweighted(scale: float, rows: InputRows) -> InputRows:
    if scale == 1:
        return rows
    copies = None if rows.copies is None else rows.copies * scale
    return replace(rows, weights=rows.row_weights * scale, copies=copies)


def _expressions(plan: Plan) -> dict[str, Expression]:
    return plan.expressions if isinstance(plan, ParsedFormula) else {}


def _outcome(plan: Plan) -> Expression | None:
    return plan.outcome if isinstance(plan, ParsedFormula) else None


def _survey(plan: Plan, options: Options, with_checksum: bool, rows: InputRows) -> _Part:
    dropped, usable = int(np.count_nonzero(rows.is_dropped)), rows_to_fit(rows)
    outcome, sampled = _outcome(plan), options.sampling_weights is not None
    tested = rows.outcome_labels(outcome) if outcome else {}
    columns = tested | (rows.predictors if outcome or _expressions(plan) else {})
    part = _Part(
        dropped,
        _dropped_by(plan, options, rows.where(rows.is_dropped)) if dropped else {},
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
    is_plain = rows.trials is None and not options.is_ordinal
    if options.weights is not None and is_plain and usable.outcome.kind in ("integer", "real"):
        within = ((y >= 0) & (y <= usable.weights) & (y == np.round(y))).all()
        events = Tally.of(usable.outcome, None) if within else None
    return part._replace(
        fitted=_given_rows(usable),
        sampled=_sampled(usable),
        sets=_count_sets(rows, usable),
        absorbed=_absorbed(plan, usable),
        outcome=Tally.of(usable.outcome, usable.weights),
        findings=findings,
        groups=_tally_groups(getattr(plan, "group_variables", ()), counted),
        checksum=checksum(usable) if with_checksum else None,
        events=events,
    )


def _tally_groups(factors: Sequence[Sequence[str]], rows: InputRows) -> list[Tally]:
    return [Tally.of(group_labels(each, rows.predictors), rows.weights) for each in factors]


def _merged(parts: Iterable[Sequence[Tally]]) -> list[Tally]:
    return [Tally.merge(each) for each in zip(*parts, strict=True)]


def with_levels(schema: Schema, fitted: Source) -> Schema:
    """A saved fit may lack its groups' labels. Its training rows give them back."""
    if all(each.levels for each in schema.groups):
        return schema
    tally = functools.partial(_tally_groups, [each.variables for each in schema.groups])
    pairs = zip(schema.groups, _merged(fitted.collect(tally)), strict=True)
    return replace(schema, groups=tuple(replace(g, levels=learn_levels(t)) for g, t in pairs))


def _count_sets(rows: InputRows, fitted: InputRows) -> tuple[int, int, int]:
    if rows.sets is None or fitted.sets is None:
        return 0, 0, 0
    used, given = (
        int(set_numbers(each.take(~each.missing())).max()) + 1 for each in (fitted.sets, rows.sets)
    )
    return used, given - used, int(rows.usable.sum()) - len(fitted)


def _absorbed(plan: Plan, fitted: InputRows) -> frozenset[str]:
    """The factors of interactions that are constant within sets."""
    if fitted.sets is None or not isinstance(plan, ParsedFormula):
        return frozenset()
    sources = {f.expr for term in plan.terms if len(term.factors) > 1 for f in term.factors}
    return frozenset(
        source
        for source in sources & set(plan.expressions)
        if all(
            is_constant_within(fitted.predictors[name], fitted.sets)
            for name in plan.expressions[source].variables
        )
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
        labels = {
            name: dropped.predictors[label_key(name)] for g in plan.group_variables for name in g
        }
        counts |= {name: column.missing().sum() for name, column in labels.items()}
    unexplained, outcome = dropped.outcome.missing(), _outcome(plan)
    if outcome and not outcome.is_column:
        for name, column in dropped.read(outcome.required).items():
            counts[name] = column.missing().sum()
            unexplained = unexplained & ~column.missing()
    counts[dropped.outcome.name] = unexplained.sum()
    for role, given in options.by_row.items():
        if given is not None:
            values = getattr(dropped, role.removeprefix("sampling_"))
            missing = values.missing() if role == "sets" else np.isnan(values)
            counts[given if isinstance(given, str) else role] = missing.sum()
    return {name: int(count) for name, count in counts.items() if count}


def _schema(text: str | None, plan: Plan, parts: Sequence[_Part], options: Options) -> Schema:
    n_rows = sum(part.fitted for part in parts)
    tally = Tally.merge([part.outcome for part in parts if part.outcome])
    if options.sampling_weights is not None:
        scale = sum(part.sampled for part in parts) / sum(tally.counts.values())
        tally = replace(tally, counts={k: count * scale for k, count in tally.counts.items()})
    outcome = _outcome(plan)
    on_purpose = outcome is not None and outcome.source.startswith("C(")
    events = [part.events for part in parts if part.fitted]
    has_predictors = isinstance(plan, ArrayEncoder) or plan.expressions
    if all(events) and has_predictors and not on_purpose:
        refuse_counts_of_events(Tally.merge([each for each in events if each]))
    names = {name for part in parts for name in part.dropped_by}
    dropped_by = {name: sum(part.dropped_by.get(name, 0) for part in parts) for name in names}
    if options.is_ordinal:
        classes, empty_classes = ordered_classes(tally, options.ordinal)
    else:
        classes, empty_classes = outcome_classes(tally, options.reference, on_purpose), ()
        if options.sets is not None and options.reference is None:
            require_known_case(tally, classes)
    findings = [part.findings for part in parts if part.fitted]
    absorbed = parts[0].absorbed
    encoder = plan if isinstance(plan, ArrayEncoder) else learn_encoder(plan, findings, absorbed)
    groups: tuple[Grouping, ...] = ()
    if isinstance(plan, ParsedFormula) and isinstance(encoder, FormulaEncoder):
        tallies = _merged(part.groups for part in parts if part.fitted)
        groups = learn_groupings(plan, encoder, tallies)
    schema = Schema(
        formula=text,
        outcome_name=tally.name,
        outcome=outcome,
        encoder=encoder if options.sets is None else replace(encoder, intercept=False),
        classes=classes,
        class_weights=tuple(tally.counts[label] for label in classes),
        n_rows=n_rows,
        n_dropped=sum(part.dropped for part in parts),
        n_sets=parts[0].sets[0],
        n_sets_dropped=parts[0].sets[1],
        n_set_rows_dropped=parts[0].sets[2],
        ordinal=options.is_ordinal,
        survey=options.survey.plan if options.survey else None,
        is_ordered=tally.is_ordered,
        empty_classes=empty_classes,
        each_cut=getattr(plan, "each_cut", ()),
        groups=groups,
        **{name: Argument.of(given) for name, given in options.by_row.items()},  # type: ignore[arg-type]
        dropped_by=tuple(sorted(dropped_by.items(), key=lambda item: (-item[1], item[0]))),
    )
    _check(schema)
    return schema


def _check(schema: Schema) -> None:
    check_names(schema.terms)
    if schema.groups and schema.survey:
        raise DataError(
            "Group terms such as (1 | g) cannot be combined with survey=: they would need a weight "
            "for each stage of sampling. Leave them out, since the design's errors allow for PSUs."
        )
    if schema.groups and (schema.sets or schema.sampling_weights):
        raise DataError(
            f"Group terms such as (1 | g) cannot be combined with "
            f"{'sets=' if schema.sets else 'sampling_weights='}. Leave one out: mle(cluster=) "
            "allows for groups in the standard errors."
        )
    if schema.each_cut and not schema.ordinal:
        raise DataError("each_cut() is for an ordered outcome. Pass ordinal= too, or remove it.")
    if schema.ordinal and not schema.encoder.intercept:
        raise DataError("An ordered outcome's cutpoints are its intercepts, so keep the intercept.")
    if schema.sets and len(schema.classes) > 2:
        raise DataError(
            f"With sets=, the outcome marks the case or the choice in each set, so it has two "
            f"values, and {schema.outcome_name!r} has {listing(schema.classes, 5)}. Give each "
            "alternative a row, with 1 for the chosen one and 0 for the others."
        )
    if schema.offset is not None and len(schema.classes) > 2 and not schema.ordinal:
        raise DataError(
            f"An offset needs two classes, and {schema.outcome_name!r} has {len(schema.classes)}: "
            "it would not be clear which log-odds it adds to. Use it as a predictor instead."
        )
    if schema.size > MAX_COEFFICIENTS:
        raise DataError(
            f"The model has {schema.size:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}. "
            "Use fewer columns or classes."
        )


def _no_rows(inputs: Source, options: Options) -> DataError:
    def empty_columns(part: InputRows) -> tuple[int, bool, set[str]]:
        columns = list(part.predictors.values()) if isinstance(part.predictors, dict) else []
        empty = {each.name for each in [*columns, part.outcome] if each and each.missing().all()}
        return len(part), bool(part.has_values.any()), empty

    parts = inputs.collect(empty_columns)
    if not any(rows for rows, _, _ in parts):
        return DataError("The data have no rows.")
    if any(has_values for _, has_values, _ in parts):
        cause = "every complete row has a weight of zero"
        if options.survey and options.survey.domain is not None:
            cause += ", or is outside the domain"
        if options.sets is not None:
            cause = "no set holds both a case and a row that is not one"
        elif options.trials is not None:
            cause += ", or no trials"
        return DataError(f"There are no rows to fit: {cause}.")
    empty = sorted(set.intersection(*(names for _, _, names in parts)))
    cause = f"{listing(empty)} is missing in every row" if empty else "each has a missing value"
    return DataError(f"There are no rows to fit: {cause}. Fill the gaps, or use other columns.")

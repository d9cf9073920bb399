"""The rows for another program, made by plain formulaic from the user's own frame.

probreg's encoder builds no part of them. It supplies conventions only: which rows are complete,
the order of levels and classes, and the names of the coefficients.
"""

import functools
import keyword
import re
from collections.abc import Callable, Sequence
from typing import Any

import formulaic
import numpy as np
import pandas as pd

from probreg.array_types import Array, dense
from probreg.data.design import Design
from probreg.data.formula.encoder import INTERCEPT, FormulaEncoder
from probreg.data.formula.expression import learner_name
from probreg.data.formula.group_terms import GroupTerm, split_group_terms
from probreg.data.groups import Grouping
from probreg.data.input_rows import InputRows
from probreg.data.schema import Argument, Schema
from probreg.errors import DataError, listing
from probreg.limits import MAX_ROWS_REPEATED_TO_VALIDATE, check_memory
from probreg.validation.peers import NoAnswer, PlainGroups, PlainRows
from probreg.validation.weighted_transforms import weighted_transforms

# Programs choose different bases for one cubic regression spline.
_OWN_BASIS = re.compile(r"\b(cr|cs|cc)\(")
_COMPARISON = re.compile(r"[<>]|[=!]=|\b(between|isin|cut)\(")
_LOGIC = re.compile(r"[&|~^]|\b(where|mask)\(")
# probreg counts (a > 0) + (b > 0), which NumPy takes for a logical or.
_ADDED_TEST = re.compile(r"(?<![\w\])])\([^()]*[<>=][^()]*\)(?=\s*[+-])")


def rows_to_compare(design: Design) -> InputRows:
    """The fitted rows, with trials as they were given."""
    (rows,) = (design.inputs if design.schema.trials else design.fitted).collect(lambda rows: rows)
    return rows.where(rows.usable)


def plain_rows(design: Design, kept: Array) -> PlainRows:
    """`x` has a column for each of the `kept` terms, the intercept's included."""
    schema = design.schema
    _check_size(schema.n_rows, schema)
    rows = rows_to_compare(design)
    weights = _numbers(rows, schema.weights or schema.sampling_weights, rows.weights)
    trials = _numbers(rows, schema.trials, rows.trials)
    if weights is not None and schema.sampling_weights:
        weights = weights / np.average(weights, weights=trials)
    if isinstance(schema.encoder, FormulaEncoder):
        matrix = functools.partial(_from_formula, schema, schema.encoder, rows, weights, trials)
        fixed, terms = split_group_terms(schema.formula or "")
        columns = matrix(fixed)
        groups = tuple(_plain_groups(each, terms, rows, matrix) for each in schema.groups)
    else:
        columns, groups = _from_arrays(schema, rows), ()
    offset, sets = _numbers(rows, schema.offset, rows.offset), None
    if schema.sets and rows.sets:
        name = schema.sets.column
        sets = pd.factorize(rows.sets.values if name is None else _series(rows, name))[0]
        columns = {name: _within(values, sets) for name, values in columns.items()}
        offset = None if offset is None else _within(offset, sets)
    x = _in_our_order(columns, schema, rows, kept)
    own = np.isin(np.flatnonzero(kept), schema.own_columns)
    labels = _labels(schema, rows)
    if trials is not None and schema.classes[0] == 1:
        labels = trials - labels
    return PlainRows(x, labels, weights, offset, trials, sets, own, groups)


def _plain_groups(
    grouping: Grouping,
    terms: Sequence[GroupTerm],
    rows: InputRows,
    matrix: Callable[[str], dict[str, Array]],
) -> PlainGroups:
    labels = pd.DataFrame({name: _series(rows, name) for name in grouping.variables})
    blocks = []
    for term in (each for each in terms if each.variables == grouping.variables):
        columns = list(matrix(f"~ {term.effects}").values())
        blocks += [np.column_stack(columns)] if term.correlated else [c[:, None] for c in columns]
    if [each.shape[1] for each in blocks] != list(map(len, grouping.factor.correlated)):
        raise NoAnswer(f"would have other terms vary by {grouping.factor.name!r}")
    return PlainGroups(labels.groupby(list(labels), observed=True).ngroup().to_numpy(), blocks)


def _within(values: Array, sets: Array) -> Array:
    """Less its set's first, which changes no probability and keeps exp() from overflowing."""
    return values - pd.Series(values).groupby(sets).transform("first").to_numpy()


def _check_size(rows: int, schema: Schema) -> None:
    try:
        check_memory(8 * rows * (len(schema.terms) + len(schema.classes)), "The rows", "")
    except DataError:
        raise NoAnswer("would need more than half of this machine's memory") from None


def _series(rows: InputRows, name: str) -> pd.Series:
    assert rows.table is not None
    series = rows.table.series(name)
    series = series if rows.positions is None else series.iloc[rows.positions]
    return series.reset_index(drop=True)


def _numbers(rows: InputRows, argument: Argument | None, as_read: Array | None) -> Array | None:
    if argument is None or argument.column is None:
        return as_read
    return _series(rows, argument.column).to_numpy(dtype=float)


def _labels(schema: Schema, rows: InputRows) -> Array:
    if schema.trials and rows.outcome:
        is_column = schema.outcome and schema.outcome.is_column
        events = _series(rows, schema.outcome_name) if is_column else rows.outcome.values
        return np.asarray(events, dtype=float)
    if schema.outcome is None or not schema.outcome.is_column:
        return schema.labels(rows)
    codes, labels = pd.factorize(_series(rows, schema.outcome.source))
    if strays := [label for label in labels.tolist() if label not in schema.classes]:
        raise NoAnswer(f"would also see the outcome {listing(strays, 5)}")
    return np.array([schema.classes.index(label) for label in labels.tolist()])[codes]


def _from_arrays(schema: Schema, rows: InputRows) -> dict[str, Array]:
    x = dense(rows.predictors)
    ones = {INTERCEPT: np.ones(len(x))} if schema.encoder.intercept else {}
    return ones | dict(zip(schema.encoder.variables, x.T.astype(float), strict=True))


def _from_formula(
    schema: Schema,
    encoder: FormulaEncoder,
    rows: InputRows,
    weights: Array | None,
    trials: Array | None,
    formula: str,
) -> dict[str, Array]:
    frame = pd.DataFrame(
        {name: _plain(_series(rows, name), name, encoder, rows) for name in encoder.variables},
        index=range(len(rows)),
    )
    intercept = str(int(encoder.intercept or bool(schema.sets)))
    every_column = [intercept, *(f"`{name}`" for name in frame)]
    text, aliases = _with_plain_names(formula or "~" + " + ".join(every_column), frame)
    text = re.sub(r"\beach_cut\(", "(", text) if schema.each_cut else text
    text = _ADDED_TEST.sub(r"(1 * \g<0>)", text)
    frame = frame.assign(**{alias: frame[name] for alias, name in aliases.items()})
    frame = frame.drop(columns=[name for name in aliases.values() if name.isidentifier()])

    expressions = [factor.expression for factor in encoder.factors.values()]
    total = weights if trials is None else trials * (1 if weights is None else weights)
    context = {} if total is None else weighted_transforms(total)
    counts = trials if schema.sampling_weights else total
    first = np.arange(len(frame))
    learners = {learner_name(call) for each in expressions for call in each.learners}
    if total is not None and counts is not None and learners - set(context):
        # Knots and medians are those of the observations, so the rows are repeated.
        if schema.nobs > MAX_ROWS_REPEATED_TO_VALIDATE:
            raise NoAnswer(
                f"would need the rows repeated by their weights, and {schema.nobs:,} rows are "
                f"over the limit of {MAX_ROWS_REPEATED_TO_VALIDATE:,}"
            )
        _check_size(schema.nobs, schema)
        copies = counts.round().astype(int)
        context = (
            weighted_transforms((total / copies).repeat(copies)) if schema.sampling_weights else {}
        )
        frame, first = frame.iloc[first.repeat(copies)], copies.cumsum() - copies
    # formulaic has no sqrt or pd, and its exp10 computes x ** 10.
    context |= {"sqrt": np.sqrt, "pd": pd, "exp10": lambda x: 10.0**x}
    # It takes an array of text for numbers, and a Series of text for a factor.
    text = re.sub(r"\bnp\.(where|select)\(", r"as_series(np.\1, ", text)
    context["as_series"] = lambda call, *given, **options: pd.Series(call(*given, **options))
    context |= {name: value for each in expressions for name, value in each.context.items()}
    try:
        parsed: Any = formulaic.Formula(
            text, _context={"__formulaic_variables_available__": list(frame)}
        )
        matrix = getattr(parsed, "rhs", parsed).get_model_matrix(
            frame.reset_index(drop=True), context=context, na_action="ignore"
        )
        x = matrix.to_numpy(dtype=float)[first]
    except Exception as error:
        raise NoAnswer(f"has no matrix: formulaic raised {error!r}") from error
    names = (re.sub(r"alias_\d+_", lambda m: aliases.get(m[0], m[0]), each) for each in matrix)
    return dict(zip(names, x.T, strict=True))


def _plain(series: pd.Series, name: str, encoder: FormulaEncoder, rows: InputRows) -> pd.Series:
    """In a dtype that formulaic reads rightly, with no unused levels and the same baseline."""
    uses = [each for each in encoder.factors.values() if name in each.expression.variables]
    kind = rows.predictors[name].kind
    if rows.predictors[name].is_numeric:
        is_compared = any(_COMPARISON.search(each.expression.source) for each in uses)
        if series.dtype == np.float32 and is_compared:
            return series
        numbers = pd.to_numeric(series, errors="coerce").astype(float)
        is_code = any(each.levels or _LOGIC.search(each.expression.source) for each in uses)
        if kind == "real" or numbers.hasnans or not is_code:
            return numbers
        return numbers.astype(bool if kind == "boolean" else int)
    if not all(each.expression.wrapped_column for each in uses):
        if kind == "declared":
            return series.cat.remove_unused_categories()
        return series if kind == "date" else series.astype(object)
    # Levels listed inside C() are formulaic's to read. Any other use has the column's own order.
    levels = min(uses, key=lambda each: "levels" in each.expression.source).levels or ()
    rank = {level: position for position, level in enumerate(levels)}
    series = series.astype(object)
    order = sorted(series.unique(), key=lambda label: rank.get(label, len(rank)))
    return series.astype(pd.CategoricalDtype(order))


def _with_plain_names(text: str, names: Any) -> tuple[str, dict[str, str]]:
    """Inside a call, formulaic garbles names that are keywords, functions or not plain ASCII."""
    aliases: dict[str, str] = {}
    for name in names:
        is_word = name.isidentifier() and not keyword.iskeyword(name)
        if is_word and name.isascii() and not re.search(rf"(?<![\w.]){name}\(", text):
            continue
        alias = f"alias_{len(aliases)}_"
        bare = rf"|(?<![\w.'\"`]){name}(?![\w('\"`])" * is_word
        text, count = re.subn(re.escape(f"`{name}`") + bare, alias, text)
        if count:
            aliases[alias] = name
    return text, aliases


def _in_our_order(columns: dict[str, Array], schema: Schema, rows: InputRows, kept: Array) -> Array:
    """Each term gets the column of its name.

    A term that formulaic codes another way gets the nearest combination of formulaic's columns.
    Either way the result spans what they span, so the fitted probabilities are theirs.
    """
    unused = {name.replace("`", ""): values for name, values in columns.items()}
    positions, names = np.flatnonzero(kept), np.array(schema.terms)[kept].tolist()
    x, unnamed = np.empty((len(rows), len(names))), []
    for j, name in enumerate(names):
        if name.replace("`", "") in unused and not _OWN_BASIS.search(name):
            x[:, j] = unused.pop(name.replace("`", ""))
        else:
            unnamed.append(j)
    if unnamed:
        ours = schema.to_predict(rows).x[:, positions[unnamed] - schema.encoder.intercept]
        x[:, unnamed] = _projected(dense(ours), [*columns.values()])
    if unused:
        rest = np.column_stack(list(unused.values()))
        gaps = np.linalg.norm(rest - _projected(rest, list(x.T)), axis=0)
        if (lost := gaps > 1e-6 * np.linalg.norm(rest, axis=0)).any():
            extra = listing(np.array(list(unused))[lost].tolist(), 5)
            raise NoAnswer(f"would fit another model: formulaic's matrix also has {extra}")
    return x


def _projected(x: Array, columns: Sequence[Array]) -> Array:
    onto = np.column_stack(columns)
    onto = onto / np.maximum(np.linalg.norm(onto, axis=0), np.finfo(float).tiny)
    return onto @ np.linalg.lstsq(onto, x, rcond=1e-13)[0]

"""Predictions as frames: a row out for each row in."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks

from probreg.array_types import Array
from probreg.data.input_rows import InputRows
from probreg.data.outcomes import set_numbers
from probreg.data.schema import Schema
from probreg.errors import CollinearityWarning, DataError, SeparationWarning, warn
from probreg.families.sets import Sets
from probreg.limits import check_dense
from probreg.results.estimates import Estimates
from probreg.results.population import by_known_groups
from probreg.results.quantities.probabilities import mean_probabilities, probability_intervals
from probreg.results.tables import frame, label_column, name_column, name_index
from probreg.results.uncertainty import tails
from probreg.threads import spans, thread_map

_ROWS_ENCODED_AT_ONCE = 200_000


def probabilities(estimates: Estimates, rows: InputRows, temperature: float = 1.0) -> Array:
    """(K, rows), with NaN where a row has a missing value or the data do not determine it."""
    check_temperature(temperature)
    classes, terms = len(estimates.schema.classes), len(estimates.schema.terms)
    vectors = len(estimates.uncertainty.vectors)
    length = max(2_000, 500_000 // min(terms + 4 * classes, 200) // vectors)
    return _by_block(mean_probabilities, temperature, estimates, rows, (classes,), length)


def probability_frame(estimates: Estimates, temperature: float, rows: InputRows) -> pd.DataFrame:
    p, classes = probabilities(estimates, rows, temperature), name_index(estimates.schema.classes)
    return create_dataframe_from_blocks([(p, np.arange(len(p)))], rows.index.view(), classes)


def label_series(estimates: Estimates, threshold: float | None, rows: InputRows) -> pd.Series:
    return labels_of(estimates.schema, probabilities(estimates, rows), threshold, rows)


def labels_of(schema: Schema, p: Array, threshold: float | None, rows: InputRows) -> pd.Series:
    """With sets and no threshold, the event is each set's likeliest row, or the first of equals."""
    positions, sets = predictable(rows)
    if sets is not None and threshold is None:
        is_chosen = Sets(sets).is_first_largest(p[1, positions])
        p[:, positions] = 0 * p[:, positions] + [~is_chosen, is_chosen]
    return most_likely(schema, p, threshold, rows.index)


def most_likely(schema: Schema, p: Array, threshold: float | None, index: pd.Index) -> pd.Series:
    """Labels for probabilities (K, rows). With a threshold, the event wherever p reaches it."""
    if threshold is not None and len(p) > 2:
        raise DataError(
            f"A threshold needs two classes, and there are {len(p)}. Leave it out for the most "
            "probable class, or apply your own rule to predict_proba()."
        )
    if threshold is not None and not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
        raise DataError(f"threshold must be a probability, from 0 to 1, not {threshold!r}.")
    chosen = p.argmax(axis=0) if threshold is None else (p[1] >= threshold).astype(int)
    labels = pd.Series(name_index(schema.classes).take(chosen), index, name=schema.outcome_name)
    unknown = np.isnan(p[0])
    return labels.convert_dtypes().mask(unknown) if unknown.any() else labels


def interval_frame(estimates: Estimates, level: float, rows: InputRows) -> pd.DataFrame:
    return as_interval_frame(estimates.schema, rows.index, intervals(estimates, level, rows))


def intervals(estimates: Estimates, level: float, rows: InputRows) -> Array:
    """(3, K, rows): the probability and its limits."""
    tails(level)
    check_dense(estimates.schema.size, "intervals")
    classes = estimates.schema.classes
    length = max(16, estimates.uncertainty.values_at_once // len(classes))
    values = _by_block(probability_intervals, level, estimates, rows, (3, len(classes)), length)
    if estimates.separation is None:
        return values
    if (open_ended := (np.isnan(values[1]) != np.isnan(values[2])).any(axis=0)).any():
        warn(
            f"Under separation, {_which(estimates, rows, open_ended)} a probability of "
            "exactly 0 or 1, whose other limit is NaN. map() and posterior() give "
            "both limits.",
            SeparationWarning,
        )
    return values


def as_interval_frame(schema: Schema, index: pd.Index, values: Array) -> pd.DataFrame:
    count = len(schema.classes)
    outcome, columns = np.empty((len(index), count), np.intp), np.empty((3, len(index), count))
    # NumPy transposes slowly where the last axis is short.
    for k in range(count):
        outcome[:, k], columns[..., k] = k, values[:, k]
    return frame(
        {
            "row": label_column(index.to_flat_index()).repeat(count),
            "outcome": name_column(schema.classes, outcome.ravel()),
            ("probability", "lower", "upper"): columns,
        }
    )


def check_temperature(temperature: Any) -> None:
    if not isinstance(temperature, (float, Real)) or not 0 < float(temperature) < np.inf:
        raise DataError(f"temperature must be a positive number, not {temperature!r}.")


def _by_block(
    compute: Callable[..., Array],
    setting: float,
    estimates: Estimates,
    inputs: InputRows,
    shape: tuple[int, ...],
    length: int,
) -> Array:
    """(*shape, rows), from `compute` on blocks of this length. An incomplete row is NaN."""
    if estimates.groups is not None:
        result = np.full((*shape, len(inputs)), np.nan)
        temperature = setting if compute is mean_probabilities else 1.0
        if estimates.groups.effects is not None:
            length = min(length, estimates.groups.effects.rows_at_once)
        for own, chosen in by_known_groups(estimates, inputs, temperature):
            result[..., chosen] = _by_block(
                compute, setting, own, inputs.where(chosen), shape, length
            )
        return result
    complete, positions, sets = inputs, None, None
    if inputs.sets is not None or np.count_nonzero(inputs.complete) < len(inputs):
        positions, sets = predictable(inputs)
        complete = inputs.take(positions)
    count = len(complete)
    result = np.empty((*shape, count))
    dtype = estimates.uncertainty.precision(count * estimates.schema.shape[0])
    # Pooling pairs the data sets' blocks in order, which threads would not keep.
    most = count if estimates.pooling else length
    # A copy pays only if many vectors read it.
    copy = len(estimates.uncertainty.vectors) > 1

    def fill(part: InputRows, values: Array) -> None:
        encoded = estimates.schema.to_predict(part)

        def of_span(rows: slice) -> None:
            own, block = estimates.for_rows(encoded.take(rows) if count > most else encoded, copy)
            block = block if dtype is np.float64 else block.astype(dtype)
            values[..., rows] = compute(own, block, dtype, setting)

        thread_map(of_span, spans(values.shape[-1], most, encoded.sets))

    parts = spans(count, _ROWS_ENCODED_AT_ONCE, sets) if count else []
    for span in parts:
        fill(complete if len(parts) == 1 else complete.take(span), result[..., span])
    undetermined = np.isnan(result[(0,) * len(shape)])
    if np.count_nonzero(undetermined):
        subject = f"{_which(estimates, complete, undetermined)} a prediction that is"
        warn_undetermined(estimates, subject)
    if positions is None:
        return result
    with_gaps = np.full((*shape, len(inputs)), np.nan)
    with_gaps[..., positions] = result
    return with_gaps


def predictable(rows: InputRows) -> tuple[Array, Array | None]:
    """The positions of the complete rows. With sets, those of complete sets in turn, numbered."""
    if rows.sets is None:
        return np.flatnonzero(rows.complete), None
    sets = set_numbers(rows.sets)
    kept = np.flatnonzero(~np.isin(sets, sets[~rows.complete]))
    positions = kept[np.argsort(sets[kept], kind="stable")]
    return positions, sets[positions]


def warn_undetermined(estimates: Estimates, subject: str, predicts: bool = True) -> None:
    """Crossing curves can be the cause only of what `predicts` probabilities."""
    may_cross = predicts and bool(estimates.schema.each_cut)
    subject, separated = subject[0].upper() + subject[1:], estimates.separation is not None
    crossing = "the curves of two cuts cross there, so a class would have a negative probability"
    if may_cross and not separated and estimates.parameters.basis.null is None:
        warn(f"{subject} NaN: {crossing}. Take a term out of each_cut().")
        return
    cause = "infinite or aliased terms" if separated else "an aliased term, such as an empty cell"
    warn(
        f"{subject} NaN: the training data do not determine it, because it depends on {cause}"
        f"{f', or {crossing}' * may_cross}. map() and posterior() give an "
        "answer.",
        SeparationWarning if separated else CollinearityWarning,
    )


def _which(estimates: Estimates, inputs: InputRows, rows: Array) -> str:
    cell = inputs.describe_row(int(rows.argmax()), estimates.schema.encoder)
    return (
        f"the row with {cell} has"
        if rows.sum() == 1
        else f"{rows.sum():,} rows, such as {cell}, have"
    )

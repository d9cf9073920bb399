"""The rules for ordered outcomes, events of trials and matched sets."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.array_types import Array, Matrix
from probreg.data.frames.column import UNSEEN, Column, find_labels, plain
from probreg.data.frames.levels import Tally, outcome_classes
from probreg.data.input_rows import InputRows
from probreg.errors import DataError, listing


def ordered_classes(tally: Tally, ordinal: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The classes that have rows, lowest first, and those of the order that have none."""
    order = _stated_order(ordinal) if pd.api.types.is_list_like(ordinal) else _own_order(tally)
    positions = dict(zip(tally.counts, find_labels(tally.counts, order), strict=True))
    if strays := [label for label, position in positions.items() if position == UNSEEN]:
        raise DataError(
            f"The outcome {tally.name!r} has {listing(strays)}, which ordinal= does not list: it "
            f"has {listing(order)}. Add each in its place, or set it to NaN to drop its rows."
        )
    present = tuple(sorted(positions, key=positions.__getitem__))
    classes = outcome_classes(replace(tally, declared=present), None, on_purpose=True)
    return classes, tuple(label for i, label in enumerate(order) if i not in positions.values())


def _stated_order(ordinal: Any) -> list[Any]:
    order = [plain(label) for label in ordinal]
    is_flat = all(
        pd.api.types.is_scalar(label) or isinstance(label, pd.Interval) for label in order
    )
    if isinstance(ordinal, set | dict) or not is_flat or len(set(order)) < len(order):
        raise DataError(f"ordinal= must list each label once, lowest first, not {ordinal!r}.")
    return order


def _own_order(tally: Tally) -> Sequence[Any]:
    if tally.is_ordered:
        return tally.declared
    if not all(isinstance(label, Real) for label in tally.counts):
        raise DataError(
            f"The outcome {tally.name!r} has no order of its own, and text is never sorted into "
            f"one. List its labels ({listing(tally.ordered())}) from lowest to highest, as "
            "ordinal=[...], or make it an ordered Categorical."
        )
    numbers = sorted(tally.counts)
    low, high = numbers[0], numbers[-1]
    # Among grades such as 1, 2, 4 and 5, the gap is a category too.
    is_scale = all(float(each).is_integer() for each in numbers) and high - low < 1.5 * len(numbers)
    return range(int(low), int(high) + 1) if is_scale else numbers


def as_events_and_others(rows: InputRows) -> InputRows:
    """Each row of trials as up to two: its events and its other trials, weighted by number."""
    assert rows.outcome is not None and rows.trials is not None
    events = rows.outcome.values
    counts = np.column_stack([events, rows.trials - events]).ravel()
    kept = np.flatnonzero(counts)
    split = rows.take(kept // 2)
    outcome = Column(rows.outcome.name, "integer", 1.0 - kept % 2)
    copies = split.row_weights
    return replace(split, outcome=outcome, weights=copies * counts[kept], copies=copies)


def set_numbers(sets: Column) -> Array:
    """A number for each row's set, counting from 0 as they first appear. -1 where it is missing."""
    values = sets.values
    if sets.is_numeric and (np.abs(values) >= 2**53).any():
        values = sets.labelled()[0]
    if len(values) and (values[1:] >= values[:-1]).all():
        numbers = np.append(0, np.cumsum(values[1:] != values[:-1]))
    else:
        numbers = pd.factorize(values)[0]
    return np.where(sets.missing(), -1, numbers)


def varies_within(values: Array, sets: Array) -> Array:
    """For rows that come set by set: which differ from the row before, in the same set."""
    same = (values[1:] == values[:-1]) | (pd.isna(values[1:]) & pd.isna(values[:-1]))
    return np.append(False, ~same & (sets[1:] == sets[:-1]))


def is_constant_within(column: Column, sets: Column) -> bool:
    """For fitted rows."""
    return not varies_within(column.values, sets.values).any()


def informative_sets(rows: InputRows) -> InputRows:
    """The rows of the sets that hold both outcomes, set by set. The others say nothing."""
    assert rows.outcome is not None and rows.sets is not None
    sets = set_numbers(rows.sets)
    order = slice(None) if (sets[1:] >= sets[:-1]).all() else np.argsort(sets, kind="stable")
    by_set, sets = rows.take(order), sets[order]
    if rows.weights is not None and (odd := varies_within(rows.weights[order], sets)).any():
        raise DataError(
            "With sets=, a weight belongs to a whole set, but the rows of the set "
            f"{rows.sets.take(order).label_at(int(odd.argmax()))!r} have different ones. Give "
            "them the same, or repeat the rows."
        )
    has_both = np.bincount(sets, varies_within(rows.outcome.values[order], sets)) > 0
    by_set = by_set if has_both.all() else by_set.where(has_both[sets])
    return replace(by_set, copies=by_set.row_weights)


def within_sets(x: Matrix, sets: Array) -> Matrix:
    """Less its set's first row, which changes no probability and makes a constant exactly 0."""
    first = np.empty(sets.max(initial=0) + 1, dtype=np.intp)
    first[sets[::-1]] = np.arange(len(sets))[::-1]
    x = x.astype(float, copy=False)
    if sparse.issparse(x):
        return x - x[first[sets]]
    base = x.T.take(first[sets], axis=1).T if x.flags.f_contiguous else x.take(first[sets], axis=0)
    return np.subtract(x, base, out=base)


def require_known_case(tally: Tally, classes: tuple[Any, ...]) -> None:
    """For sets with no reference=. By the alphabet, "control" and "not chosen" would be cases."""
    is_text = all(isinstance(label, str) for label in classes)
    if len(classes) != 2 or not is_text or tally.is_ordered or classes[0] > classes[1]:
        return
    if classes[0].strip().casefold() not in ("no", "n", "false", "0"):
        raise DataError(
            f"The outcome {tally.name!r} has the labels {listing(classes)}, and their alphabetical "
            "order does not say which is a set's case or choice. Name the other label, that of "
            "the controls, as reference=."
        )

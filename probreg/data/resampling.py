"""Folds and bootstrap samples of the fitted rows, each as a count of copies for every unit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from probreg.array_types import Array
from probreg.data.frames.column import Column
from probreg.data.frames.levels import Tally, check_groups
from probreg.data.groups import group_labels, label_key
from probreg.data.input_rows import InputRows
from probreg.data.schema import Schema
from probreg.data.units import unit_edges
from probreg.errors import DataError

# Past this many, copies are shared out at random, and not dealt one by one.
_MOST_COPIES_DEALT = 5_000_000


@dataclass(frozen=True)
class Resampler:
    """`members` has each row's unit: itself, its row of trials, its set, or its group.

    A unit has `copies`, and `weights` are the rows' weights in one copy. A group is one copy,
    whatever its rows' counts. Folds share out each of the units' `strata` evenly.
    """

    schema: Schema
    rows: InputRows
    members: Array
    copies: Array
    weights: Array
    strata: Array

    @classmethod
    def of(cls, schema: Schema, rows: InputRows, groups: Column | None) -> "Resampler":
        edges = unit_edges(rows)
        members, starts = np.arange(len(edges) - 1).repeat(np.diff(edges)), edges[:-1]
        if groups is not None:
            codes = _group_codes(groups)
            if not _is_nested(members, codes):
                raise DataError(
                    f"A set is held out whole, but some set has several values of {groups.name!r}. "
                    "Pass a by= that is the same throughout each set, or leave it out."
                )
            ones = np.ones(codes.max() + 1, dtype=np.int64)
            return cls(schema, rows, codes, ones, rows.row_weights, ones)
        copies = (rows.row_weights if rows.copies is None else rows.copies)[starts]
        copies = np.ones(len(starts), np.int64) if schema.sampling_weights else copies.astype(int)
        strata = schema.labels(rows) if rows.copies is None else np.zeros(len(starts))
        return cls(schema, rows, members, copies, rows.row_weights / copies[members], strata)

    @property
    def total(self) -> int:
        return int(self.copies.sum())

    def folds(self, count: int, rng: Generator) -> Iterator[Array]:
        """The copies that each fold holds out."""
        if (each := self._each_copy()) is None:
            yield from rng.multinomial(self.copies, np.full(count, 1 / count)).T
            return
        each = rng.permutation(each)
        each = each[np.argsort(self.strata[each], kind="stable")]
        for fold in range(count):
            yield np.bincount(each[fold::count], minlength=len(self.copies))

    def samples(self, count: int, rng: Generator) -> Iterator[Array]:
        """The copies in each bootstrap sample."""
        each, total = self._each_copy(), self.total
        for _ in range(count):
            if each is None:
                yield rng.multinomial(total, self.copies / total)
            else:
                yield np.bincount(each[rng.integers(total, size=total)], minlength=len(self.copies))

    def _each_copy(self) -> Array | None:
        if self.total > max(_MOST_COPIES_DEALT, len(self.copies)):
            return None
        return np.arange(len(self.copies)).repeat(self.copies)

    def weighted(self, counts: Array) -> tuple[Array, Array]:
        """The positions of the rows that have copies, and their weights."""
        by_row = counts.take(self.members)
        kept = np.flatnonzero(by_row > 0)
        return kept, (by_row * self.weights).take(kept)

    def take(self, kept: Array, weights: Array) -> InputRows:
        rows = self.rows.take(kept)
        copies = None if rows.copies is None else rows.copies * weights / rows.row_weights
        return replace(rows, weights=weights, copies=copies, borrowed=False)

    def to_fit(self, counts: Array) -> InputRows:
        """With group-level effects, a group that is drawn twice becomes two groups."""
        if not self.schema.groups or counts.max() == 1:
            return self.take(*self.weighted(counts))
        drawn = [np.flatnonzero(counts[self.members] > copy) for copy in range(counts.max())]
        kept = np.concatenate(drawn)
        copy = np.arange(len(drawn)).repeat([len(each) for each in drawn])
        rows = self.take(kept, self.weights[kept])
        labels = {
            key: Column(old.name, "integer", 1.0 * old.labelled()[0] * len(drawn) + copy)
            for key in map(label_key, self._nested_variables())
            for old in [rows.predictors[key]]
        }
        return replace(rows, predictors=rows.predictors | labels)

    def _nested_variables(self) -> set[str]:
        """The grouping columns whose every factor lies within the units."""
        factors = [each.variables for each in self.schema.groups]
        codes = [group_labels(each, self.rows.predictors).labelled()[0] for each in factors]
        crossed = [
            f for f, c in zip(factors, codes, strict=True) if not _is_nested(c, self.members)
        ]
        return set().union(*factors).difference(*crossed)


def outermost_factor(schema: Schema, rows: InputRows) -> Column:
    """The labels of the first grouping factor that is not nested in a coarser one."""
    columns = [group_labels(each.variables, rows.predictors) for each in schema.groups]
    codes = [each.labelled()[0] for each in columns]
    return next(
        column
        for column, own in zip(columns, codes, strict=True)
        if not any(_is_nested(own, other) and not _is_nested(other, own) for other in codes)
    )


def psu_labels(fitted: InputRows) -> Column | None:
    """A number for each fitted row's PSU, or None if each row is one."""
    survey = fitted.survey
    assert survey is not None
    if survey.replicates is not None:
        raise DataError(
            "Whole PSUs must be held out, and replicate weights do not say which rows share one. "
            "Pass their labels as by=."
        )
    if survey.psu is None:
        return None
    psu, labels = survey.psu.labelled()
    codes = 1.0 * survey.strata.labelled()[0] * len(labels) + psu
    column = Column(survey.psu.name, "integer", codes)
    return column if fitted.positions is None else column.take(fitted.positions)


def read_groups(by: Any, schema: Schema, inputs: InputRows, fitted: InputRows) -> Column:
    """A column's name, or a label for each input row, as the labels of the fitted rows."""
    if isinstance(by, str):
        column = fitted.column(by, schema.encoder)
    else:
        column = Column.read("by", inputs.series(by, "by"))
        column = column if fitted.positions is None else column.take(fitted.positions)
    column.check_ids()
    if column.kind == "text":
        check_groups(Tally.of_present(column))
    return column


def _group_codes(groups: Column) -> Array:
    if missing := int(groups.missing().sum()):
        raise DataError(
            f"{groups.name!r} is missing in {missing:,} fitted rows, which then belong to no "
            "group. Give them one, or fit without them."
        )
    codes = pd.factorize(groups.labelled()[0])[0]
    if not codes.any():
        raise DataError(f"{groups.name!r} has one group only, so none can be held out.")
    return codes


def _is_nested(inner: Array, outer: Array) -> bool:
    outer_of = np.zeros(inner.max() + 1, dtype=outer.dtype)
    outer_of[inner] = outer
    return bool((outer_of[inner] == outer).all())

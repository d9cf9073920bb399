"""Grouping factors, as plain data: what `(1 + x | g)` says, and the rows' part in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.formula.encoder import Product
from probreg.data.frames.column import Column, spelling
from probreg.data.frames.levels import Tally
from probreg.errors import DataError


@dataclass(frozen=True)
class GroupFactor:
    """All the terms that vary by one factor, such as "patient" or "a:b".

    `correlated` divides the positions in `terms` into blocks, and only the terms of one block are
    correlated: `(1 + x | g)` is ((0, 1),) and `(1 + x || g)` is ((0,), (1,)). The intercept's
    name is "Intercept".
    """

    name: str
    terms: tuple[str, ...]
    correlated: tuple[tuple[int, ...], ...]
    n_levels: int


class GroupRows(NamedTuple):
    """For one factor, each row's level, and its (rows, terms) values in the data's units.

    An intercept has its column of ones in `x`.
    """

    codes: Array
    x: Array

    def take(self, rows: Any) -> "GroupRows":
        return GroupRows(self.codes[rows], self.x[rows])


@dataclass(frozen=True)
class Grouping:
    """A factor as a formula gives it: the columns that label it, and its terms' `products`.

    `levels` are often people, so a saved fit may have none.
    """

    factor: GroupFactor
    variables: tuple[str, ...]
    products: tuple[Product, ...]
    levels: tuple[Any, ...] | None

    def codes(self, columns: Mapping[str, Column], size: int) -> Array:
        """Each row's position in `levels`. It is negative where the group is not a known one."""
        if not self.levels or not all(label_key(name) in columns for name in self.variables):
            return np.full(size, -1)
        return group_labels(self.variables, columns).positions_in(self.levels)

    def values(self, encoder: Any, columns: Mapping[str, Column], index: pd.Index) -> Array:
        """(rows, terms). A spline is extended, since the fixed terms have checked its range."""
        return encoder.build(self.products, columns, index, as_sparse=False, extend=True)


def label_key(variable: str) -> str:
    """A grouping column's key among the predictors, where it may also be one in its own right."""
    return f"| {variable}"


def group_labels(variables: Sequence[str], columns: Mapping[str, Column]) -> Column:
    """One column's labels, or for several their combinations, written as "a:b"."""
    parts = [columns[label_key(name)] for name in variables]
    if len(parts) == 1:
        return parts[0]
    codes, labels = zip(*(part.labelled() for part in parts), strict=True)
    known = np.min(codes, axis=0) >= 0
    combined, found = pd.MultiIndex.from_arrays([each[known] for each in codes]).factorize()
    names = [
        ":".join(spelling(own[code]) for own, code in zip(labels, each, strict=True))
        for each in found
    ]
    if len(set(names)) < len(names):
        raise DataError(f"The labels of {':'.join(variables)} are ambiguous. Remove their colons.")
    values = np.full(len(known), -1)
    values[known] = combined
    return Column(":".join(variables), "text", values, tuple(names))


def learn_levels(tally: Tally) -> tuple[Any, ...]:
    """The groups that have rows. `tally` counts observations."""
    levels = tally.ordered()
    if tally.kind == "real" and all(label.is_integer() for label in levels):
        levels = tuple(map(int, levels))
    if len(levels) == 1:
        raise DataError(
            f"{tally.name!r} has one group only, so nothing can vary between its groups. Leave "
            "that term out."
        )
    if max(tally.counts.values()) == 1:
        raise DataError(
            f"{tally.name!r} has a group for every row, and one outcome says nothing of how groups "
            "differ. Leave that term out, or group by a column that repeats."
        )
    return levels

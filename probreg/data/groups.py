"""Grouping factors, as plain data: what `(1 + x | g)` says, and the rows' part in it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from probreg.array_types import Array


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

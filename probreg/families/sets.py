"""Rows that come set by set, and arithmetic within each set. Rows are the last axis."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg.array_types import Array
from probreg.threads import spans

_LARGEST_SET_TO_STRIDE = 8


@dataclass(frozen=True, eq=False)
class Sets:
    """`numbers` labels each row's set. `is_case` is None for rows to predict."""

    numbers: Array
    is_case: Array | None = None

    def take(self, rows: slice | Array) -> "Sets":
        return Sets(self.numbers[rows], None if self.is_case is None else self.is_case[rows])

    @cached_property
    def starts(self) -> Array:
        return np.flatnonzero(np.diff(self.numbers, prepend=-1))

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.starts, append=len(self.numbers))

    @cached_property
    def cases(self) -> Array:
        """How many each set has. A set to predict has one."""
        if self.is_case is None:
            return np.ones_like(self.sizes)
        return self.reduce(np.add, self.is_case.astype(np.intp))

    @cached_property
    def _stride(self) -> int:
        """The size of every set if they are small and alike, or else 0."""
        size = int(self.sizes.max(initial=0))
        return size * (size <= _LARGEST_SET_TO_STRIDE and bool((self.sizes == size).all()))

    def reduce(self, how: np.ufunc, by_row: Array) -> Array:
        """From (..., rows) to (..., sets)."""
        if size := self._stride:
            return functools.reduce(how, (by_row[..., i::size] for i in range(size)))
        return how.reduceat(by_row, self.starts, axis=-1)

    def repeat(self, by_set: Array) -> Array:
        """From (..., sets) to (..., rows)."""
        return by_set.repeat(self._stride or self.sizes, axis=-1)

    def across(self, how: np.ufunc, by_row: Array) -> Array:
        """For each row, the result for its set."""
        return self.repeat(self.reduce(how, by_row))

    def is_first_largest(self, values: Array) -> Array:
        """Marks one row in each set, or none in a set with a NaN."""
        rows = np.arange(len(self.numbers))
        tied = np.where(values == self.across(np.maximum, values), rows, len(rows))
        return rows == self.across(np.minimum, tied)

    @cached_property
    def several(self) -> list[tuple[Array, Array, Array]]:
        """The sets without exactly one case, in groups of about one size.

        A group has its sets' positions, and then their `padded` rows.
        """
        chosen = np.flatnonzero(self.cases != 1)
        bands, groups = np.ceil(2 * np.log2(self.sizes[chosen])), []
        for band in np.unique(bands):
            alike = chosen[bands == band]
            for span in spans(len(alike), int(60_000 / self.sizes[alike].max() ** 1.5)):
                groups.append((alike[span], *self.padded(alike[span])))
        return groups

    def padded(self, chosen: Array) -> tuple[Array, Array]:
        """These sets' rows as (sets, longest), filled up with the first, and which are real."""
        within = np.arange(self.sizes[chosen].max())
        is_real = within < self.sizes[chosen, None]
        return self.starts[chosen, None] + within * is_real, is_real

    def pairs(self, most: int) -> Iterator[tuple[Array, Array]]:
        """Each case with each other row of its set, about `most` pairs at a time."""
        assert self.is_case is not None
        cases, controls = np.flatnonzero(self.is_case), np.flatnonzero(~self.is_case)
        counts = self.sizes - self.cases
        first, counts = (each.repeat(self.cases) for each in (counts.cumsum() - counts, counts))
        cuts = np.flatnonzero(np.diff(counts.cumsum() // max(most, 1))) + 1
        for some in np.split(np.arange(len(cases)), cuts):
            count = counts[some]
            steps = np.arange(count.sum()) + (first[some] + count - count.cumsum()).repeat(count)
            yield cases[some].repeat(count), controls[steps]

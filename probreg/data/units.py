"""Fitted rows, gathered into independent units: single rows, rows of trials as given, or sets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from probreg.array_types import Array
from probreg.data.input_rows import InputRows
from probreg.data.schema import Observations, Schema
from probreg.threads import spans


def unit_edges(inputs: InputRows) -> Array:
    """Unit i is the fitted rows from edges[i] up to edges[i + 1]."""
    units = inputs.units()
    if units is None:
        return np.arange(len(inputs) + 1)
    return np.append(np.flatnonzero(np.diff(units, prepend=-1)), len(units))


def whole_units(edges: Array, rows: int) -> list[slice]:
    """Runs of units with about this many rows in each."""
    count = len(edges) - 1
    return spans(count, max(1, rows * count // int(edges[-1])))


@dataclass(frozen=True)
class Units:
    """`copies` has each unit's own weight, and `rows` are those of one copy of each.

    So `rows` have weights only with trials, where they count the events and the other trials.
    """

    rows: Observations
    edges: Array
    copies: Array

    @classmethod
    def of(cls, schema: Schema, inputs: InputRows) -> "Units":
        edges = unit_edges(inputs)
        copies = inputs.row_weights if inputs.copies is None else inputs.copies
        rows = schema.observations(inputs)._replace(weights=inputs.trial_counts())
        return cls(rows, edges, copies[edges[:-1]])

    def __len__(self) -> int:
        return len(self.copies)

    @property
    def sizes(self) -> Array:
        return np.diff(self.edges)

    def each_copy(self) -> Array:
        """Each unit's position, as many times as its count."""
        return np.arange(len(self)).repeat(self.copies.astype(np.int64))

    def members(self, units: Any) -> Array:
        """The positions of these units' rows."""
        starts, ends = self.edges[:-1][units], self.edges[1:][units]
        sizes = ends - starts
        return np.arange(sizes.sum()) + (ends - sizes.cumsum()).repeat(sizes)

    def take(self, units: Any) -> "Units":
        """A unit that is taken twice becomes two."""
        sizes = self.edges[1:][units] - self.edges[:-1][units]
        rows = self.rows.take(units if len(self) == self.edges[-1] else self.members(units))
        if rows.sets is not None:
            rows = rows._replace(sets=np.arange(len(sizes)).repeat(sizes))
        return Units(rows, np.append(0, sizes.cumsum()), self.copies[units])

    def total(self, by_row: Array) -> Array:
        """From (..., rows) to the sums over one copy of each unit, (..., units)."""
        if self.rows.weights is not None:
            by_row = by_row * self.rows.weights
        if len(self) == self.edges[-1]:
            return by_row
        return np.add.reduceat(by_row, self.edges[:-1], axis=-1)

    def trials(self) -> Array:
        return self.total(np.ones(self.edges[-1]))

    def log_orders(self) -> Array:
        """The log of each binomial coefficient: of the orders in which its trials could come."""
        if self.rows.weights is None:
            return np.zeros(len(self))
        each = np.add.reduceat(special.gammaln(self.rows.weights + 1), self.edges[:-1])
        return special.gammaln(self.trials() + 1) - each

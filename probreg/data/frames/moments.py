"""Weighted means, spreads and ranges of columns, in a form that merges across blocks."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from probreg.array_types import Array, Matrix
from probreg.threads import spans, thread_map


@dataclass(frozen=True)
class Moments:
    """One entry for each column. The variance divides by the total weight."""

    total: float
    mean: Array
    variance: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, x: Matrix, weights: Array | None) -> "Moments":
        """Of a (rows, columns) matrix."""
        w = np.ones(x.shape[0]) if weights is None else weights
        if sparse.issparse(x):
            return cls._of_sparse(x, w)
        blocks = spans(len(x), max(256, 200_000 // max(1, x.shape[1])))
        return cls.merge(thread_map(lambda rows: cls._of_dense(x[rows], w[rows]), blocks))

    @classmethod
    def _of_dense(cls, x: Array, w: Array) -> "Moments":
        columns, total = np.array(x.T, dtype=float, order="C"), w.sum()
        low, high = columns.min(axis=1), columns.max(axis=1)
        # Measured from within its range, a constant column has a variance of exactly zero.
        centre = np.clip(np.dot(columns, w) / total, low, high)
        columns -= centre[:, None]
        shift = np.dot(columns, w) / total
        squares = np.dot(np.square(columns, out=columns), w) / total
        return cls(total, centre + shift, np.maximum(squares - shift**2, 0), low, high)

    @classmethod
    def _of_sparse(cls, x: Matrix, w: Array) -> "Moments":
        total, width, column = w.sum(), x.shape[1], x.indices
        entry_weight = np.repeat(w, np.diff(x.indptr))
        mean = w @ x / total
        full = np.bincount(column, minlength=width) == x.shape[0]
        zero_weight = np.where(full, 0, total - np.bincount(column, entry_weight, width))
        squares = np.bincount(column, entry_weight * (x.data - mean[column]) ** 2, width)
        low, high = np.where(full, np.inf, 0), np.where(full, -np.inf, 0)
        np.minimum.at(low, column, x.data)
        np.maximum.at(high, column, x.data)
        return cls(total, mean, (squares + zero_weight * mean**2) / total, low, high)

    @classmethod
    def merge(cls, parts: Iterable["Moments"]) -> "Moments":
        return functools.reduce(cls._join, parts)

    def _join(self, other: "Moments") -> "Moments":
        total = self.total + other.total
        share, gap = other.total / total, other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(total, self.mean + share * gap, variance, low, high)

    @functools.cached_property
    def constant(self) -> Array:
        """Equal up to rounding, as 0.1 + 0.2 and 0.3 are."""
        return self.high - self.low <= 4 * np.finfo(float).eps * np.abs(self.mean)

    @property
    def two_valued(self) -> Array:
        """Only a column with all its weight at its two ends reaches the Bhatia-Davis bound."""
        bound = (self.high - self.mean) * (self.mean - self.low)
        rounding = 8 * np.finfo(float).eps * np.abs(self.mean) * (self.high - self.low)
        return ~self.constant & (bound - self.variance <= 1e-11 * bound + rounding)

    @property
    def sd(self) -> Array:
        """The standard deviation, or 1 for a constant column."""
        return np.where(self.constant, 1.0, np.sqrt(self.variance))

    @property
    def contrast(self) -> Array:
        """The change that a coefficient is judged by: one sd, or the gap between two values."""
        return np.where(self.two_valued, self.high - self.low, self.sd)

"""Observed against expected outcomes, in bins of the fitted rows."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.backends.rows import add_up
from probreg.data.design import Design
from probreg.data.frames.source import Source
from probreg.data.input_rows import InputRows
from probreg.data.schema import Schema
from probreg.errors import DataError
from probreg.results.estimates import Estimates
from probreg.results.quantities.predictions import probabilities

# A plot leaves out a smaller bin, which would come close to showing single rows.
FEWEST_SHOWN = 5
_POINTS_FROM_A_PARTITION = 10_000

# From rows and their probabilities, (K, rows), to the number that they are binned by.
Key = Callable[[InputRows, Array], Array]


class Bins(NamedTuple):
    """Weighted sums by bin. The last three are (K, bins). `nobs` ignores sampling weights."""

    nobs: Array
    weight: Array
    key: Array
    observed: Array
    expected: Array
    variance: Array

    def where(self, chosen: Array) -> "Bins":
        return Bins(*(each[..., chosen] for each in self))

    def shown(self) -> "Bins":
        return self.where(self.nobs >= FEWEST_SHOWN)


def with_probabilities(estimates: Estimates, design: Design) -> Source:
    """Each part of the fitted rows, with its probabilities. Any groups are averaged over."""
    return design.fitted.map(functools.partial(_with_probabilities, estimates))


def _with_probabilities(estimates: Estimates, rows: InputRows) -> tuple[InputRows, Array]:
    schema = estimates.schema
    if not schema.sets:
        return rows, probabilities(estimates, schema.with_groups(rows, "average"))
    _, block = estimates.for_fitted_rows(schema.observations(rows))
    p = np.clip(block.y - block.distribution(estimates.uncertainty.theta).score(), 0, 1)
    return rows, np.vstack([1 - p, p])


def binned(design: Design, parts: Source, key: Key, bins: int | Sequence[Any]) -> Bins:
    """`bins` is a number of bins of equal weight, or the levels whose positions `key` gives.

    Equal keys share a bin, so some bins may be empty. Rows whose key is NaN are left out.
    """
    if isinstance(bins, int):
        most = None if parts.is_local else _POINTS_FROM_A_PARTITION
        points = parts.collect(functools.partial(_points, key, most))
        cuts = _quantiles(np.hstack(points), np.arange(1, bins) / bins)
    else:
        cuts = np.arange(len(bins) - 1) + 0.5
    sums = add_up(parts.collect(functools.partial(_sums, design.schema, key, cuts)))
    return Bins(*sums[:3], *np.split(sums[3:], 3))


def _points(key: Key, most: int | None, part: tuple[InputRows, Array]) -> Array:
    """Keys and weights. A Dask partition sends at most `most`, each standing for a run of rows."""
    points = np.stack([key(*part), part[0].row_weights])
    points = points[:, ~np.isnan(points[0])]
    if most is None or points.shape[1] <= most:
        return points
    total = points[1].sum()
    return np.stack(
        [_quantiles(points, (np.arange(most) + 0.5) / most), np.full(most, total / most)]
    )


def _quantiles(points: Array, shares: Array) -> Array:
    """Cuts between the same rows as R's default quantiles, with each row repeated by its weight."""
    if not points.size:
        return np.zeros(len(shares))
    values, weights = points[:, points[0].argsort()]
    total = weights.cumsum()
    ranks = np.floor(shares * (total[-1] - 1) + 1e-9)
    return values[np.minimum(np.searchsorted(total, ranks, side="right"), len(values) - 1)]


def _sums(schema: Schema, key: Key, cuts: Array, part: tuple[InputRows, Array]) -> Array:
    (rows, p), keys = part, key(*part)
    weights = rows.row_weights
    counts: Any = weights
    if schema.sampling_weights:
        counts = np.ones(len(rows)) if rows.trials is None else rows.trial_counts()
    observed = schema.labels(rows) == np.arange(len(p))[:, None]
    means = np.vstack([np.ones(len(rows)), keys, observed, p, p * (1 - p) * weights / counts])
    known = ~np.isnan(keys + p[0])
    cells, values = np.searchsorted(cuts, keys[known]), np.vstack([counts, means * weights])
    return np.stack([np.bincount(cells, each, len(cuts) + 1) for each in values[:, known]])


def hosmer_lemeshow(estimates: Estimates, design: Design) -> tuple[float, int, bool]:
    """χ² over the deciles of risk, its df, and whether expected counts are small.

    More classes follow Fagerland, Hosmer and Bofin (2008), and ordered ones Fagerland and Hosmer
    (2013): Statistics in Medicine 27:4238 and 32:2235.
    """
    schema, logits = estimates.schema, estimates.schema.shape[0]
    scores = np.arange(logits + 1) if schema.ordinal else np.arange(logits + 1) > 0
    parts = with_probabilities(estimates, design)
    bins = binned(design, parts, lambda rows, p: (scores @ p).round(12), 10)
    bins = bins.where(bins.nobs > 0)
    if len(bins.nobs) < 3:
        raise DataError(
            "The Hosmer-Lemeshow test needs at least three groups of risk, and this fit's "
            "predictions take too few values. Use plot_residuals() to look for a missing term."
        )
    expected, gaps = bins.expected, (bins.observed - bins.expected) ** 2
    statistic = np.divide(gaps, expected, out=np.zeros_like(gaps), where=expected > 0).sum()
    df = (len(bins.nobs) - 2) * logits + (logits - 1) * schema.ordinal
    return statistic, df, are_small(expected.size, *((expected < n).sum().item() for n in (5, 1)))


def are_small(cells: float, below_five: float, below_one: float) -> bool:
    """Cochran's rule for the expected counts of a χ² test."""
    return bool(below_one or below_five > cells / 5)

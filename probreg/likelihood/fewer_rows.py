"""Fewer rows that stand for many: a weighted subsample, and repeated rows as counts."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.array_types import Array, Matrix
from probreg.data.schema import Observations
from probreg.likelihood.block import Block
from probreg.threads import spans, thread_map

_ROWS_TO_SPOT_REPEATS = 2_000
# A prime, and not the days in a week, so that it seldom keeps time with the rows.
_STEP = 11


def subsample(rows: Observations, rates: Sequence[float]) -> Observations:
    """Keep a row with chance weight * rates[class], reweighted so that sums stay unbiased.

    A set is kept or left whole, at the first class's rate.
    """
    count, step = len(rows.labels), 2.0**-16
    draws = np.random.PCG64(count).random_raw(count // 4 + 1).view(np.uint16)[:count]
    draws = draws if rows.sets is None else draws[rows.sets]
    # The highest rate rules out most rows.
    highest = max(rates) / step
    bound = int(min(highest, 2**16)) if rows.weights is None else highest * rows.weights
    some = np.flatnonzero(draws <= bound)
    chance = np.asarray(rates)[rows.labels[some] * (rows.sets is None)]
    if rows.weights is not None:
        chance *= rows.weights[some]
    is_kept = draws[some] * step < chance
    sample, chance = rows.take(some[is_kept]), np.ceil(chance[is_kept] / step) * step
    weights = 1.0 if sample.weights is None else sample.weights
    return sample._replace(weights=weights / np.minimum(chance, 1))


def thinned(block: Block) -> Block:
    """Unweighted rows at even steps, weighted to stand for all."""
    some = block.take(slice(None, None, _STEP))
    return some._replace(weights=np.full(some.size, block.size / some.size))


def for_scales(rows: Observations) -> Matrix:
    """Rows of x that can be read at even steps. In sets of one size, steps meet one place."""
    if rows.sets is None or sparse.issparse(rows.x):
        return rows.x
    count = len(rows.sets)
    return rows.x[np.random.default_rng(0).choice(count, min(count, 1_000), replace=False)]


def concatenate(parts: Sequence[Observations]) -> Observations:
    if len(parts) == 1:
        return parts[0]
    x, *others, _ = zip(*parts, strict=True)
    stacked = sparse.vstack(x, format="csr") if sparse.issparse(x[0]) else np.concatenate(x)
    arrays = [None if each[0] is None else np.concatenate(each) for each in others]
    return Observations._make([stacked, *arrays, ()])


def distinct_keys(keys: Array) -> tuple[Array, Array]:
    """Where each distinct key first occurs, and each key's position among those."""
    groups, found = pd.factorize(keys, use_na_sentinel=False)
    first = np.empty(len(found), dtype=np.intp)
    first[groups[::-1]] = np.arange(len(groups))[::-1]
    return first, groups


def repeats(rows: Observations) -> tuple[Array, Array]:
    """The first of each set of equal rows, and each row's position among those."""
    first, groups = distinct_keys(_keys(rows))
    distinct = rows.take(first)

    def differs(span: slice) -> bool:
        same, own = distinct.take(groups[span]), rows.take(span)
        return bool((same.x != own.x).sum() or (same.labels != own.labels).any())

    # Two different rows can share a key by rounding.
    if len(first) < len(groups) and any(thread_map(differs, spans(len(groups), 20_000))):
        return np.arange(len(groups)), np.arange(len(groups))
    return first, groups


def collapse_repeats(rows: Observations) -> Observations:
    """One row for each distinct one, with the weights summed, if that leaves far fewer."""
    count = len(rows.labels)
    if count < _ROWS_TO_SPOT_REPEATS // 4 or rows.sets is not None:
        return rows
    keys = _keys(rows.take(slice(None, None, -(-count // _ROWS_TO_SPOT_REPEATS))))
    keys.sort()
    if np.count_nonzero(keys[1:] == keys[:-1]) < 0.5 * len(keys):
        return rows
    first, groups = repeats(rows)
    return rows.take(first)._replace(weights=np.bincount(groups, rows.weights).astype(float))


@functools.lru_cache(maxsize=8)
def mixing_weights(count: int) -> Array:
    """Weights under which different rows seldom have the same sum."""
    return np.sin(np.arange(1.0, count + 1))


def _keys(rows: Observations) -> Array:
    keys = rows.x @ mixing_weights(rows.x.shape[1]) + np.pi * rows.labels
    return keys if rows.offset is None else keys + 1j * rows.offset

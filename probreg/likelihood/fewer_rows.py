"""Fewer rows that stand for many: a weighted subsample, and repeated rows as counts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.data.schema import Observations
from probreg.threads import spans, thread_map

_ROWS_TO_SPOT_REPEATS = 2_000


def subsample(rows: Observations, rates: Sequence[float]) -> Observations:
    """Keep a row with chance weight * rates[class], reweighted so that sums stay unbiased."""
    chance = np.asarray(rates)[rows.labels]
    if rows.weights is not None:
        chance *= rows.weights
    kept = np.flatnonzero(np.random.default_rng(len(chance)).random(len(chance)) < chance)
    sample = rows.take(kept)
    weights = 1.0 if sample.weights is None else sample.weights
    return sample._replace(weights=weights / np.minimum(chance[kept], 1))


def concatenate(parts: Sequence[Observations]) -> Observations:
    if len(parts) == 1:
        return parts[0]
    x, *others = zip(*parts, strict=True)
    stacked = sparse.vstack(x, format="csr") if sparse.issparse(x[0]) else np.concatenate(x)
    labels, weights, offset = (None if v[0] is None else np.concatenate(v) for v in others)
    assert labels is not None
    return Observations(stacked, labels, weights, offset)


def collapse_repeats(rows: Observations) -> Observations:
    """One row for each distinct one, with the weights summed, if that leaves far fewer."""
    count = len(rows.labels)
    if count < _ROWS_TO_SPOT_REPEATS // 4 or rows.offset is not None:
        return rows
    mix = np.sin(np.arange(1.0, rows.x.shape[1] + 1))
    few = rows.take(slice(None, None, -(-count // _ROWS_TO_SPOT_REPEATS)))
    if len(pd.unique(few.x @ mix + few.labels)) > 0.5 * len(few.labels):
        return rows
    groups, keys = pd.factorize(rows.x @ mix + np.pi * rows.labels)
    member = np.empty(len(keys), dtype=np.intp)
    member[groups] = np.arange(count)
    distinct = rows.take(member)

    def differs(span: slice) -> bool:
        same = distinct.take(groups[span])
        return bool((same.x != rows.x[span]).sum() or (same.labels != rows.labels[span]).any())

    # Two different rows can share a key by rounding.
    if any(thread_map(differs, spans(count, 20_000))):
        return rows
    return distinct._replace(weights=np.bincount(groups, rows.weights).astype(float))

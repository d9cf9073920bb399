"""Hashes that tell whether rows are still the ones that a model was made from."""

import numpy as np
import pandas as pd
import xxhash
from scipy import sparse

from probreg.array_types import Array
from probreg.data.column import Column
from probreg.data.sample import Sample
from probreg.threads import spans, thread_map


def memory_hash(x: Array) -> list[int]:
    """A quick hash of an array as it lies in memory."""
    x = x.T if x.flags.f_contiguous else x
    blocks = spans(len(x), max(1, 1_000_000 // max(1, x.shape[1])))
    return thread_map(
        lambda rows: xxhash.xxh3_64_intdigest(np.ascontiguousarray(x[rows]).data), blocks
    )


def content_hash(sample: Sample) -> int:
    """A hash of the values alone: the same for any dtype, row order, partitioning or machine."""
    predictors = sample.predictors
    if isinstance(predictors, dict):
        parts = [_hash_column(predictors[name]) for name in sorted(predictors)]
    elif sparse.issparse(predictors):
        entries = (
            _hash_numbers(predictors.data) * _odd_numbers(predictors.shape[1])[predictors.indices]
        )
        running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(entries)])
        parts = [np.diff(running[predictors.indptr])]
    else:
        odd = _odd_numbers(predictors.shape[1])
        blocks = spans(len(sample), max(1, 100_000 // max(1, len(odd))))
        parts = [np.concatenate(thread_map(lambda b: _hash_numbers(predictors[b]) @ odd, blocks))]
    parts += [outcome_hashes(sample)]
    parts += [_hash_numbers(each) for each in (sample.weights, sample.offset) if each is not None]
    rows = sum(part * odd for part, odd in zip(parts, _odd_numbers(len(parts)), strict=True))
    return int(pd.util.hash_array(rows).sum())


def outcome_hashes(sample: Sample) -> Array:
    assert sample.outcome is not None
    return _hash_column(sample.outcome)


def _hash_column(column: Column) -> Array:
    if column.is_numeric:
        return _hash_numbers(column.values)
    hashes = [
        _hash_numbers(np.array([label]))[0]
        if isinstance(label, int | float)
        else xxhash.xxh3_64_intdigest(str(label).encode(errors="replace"))
        for label in column.labels
    ]
    return np.array([*hashes, 0], dtype=np.uint64)[column.values]


def _hash_numbers(values: Array) -> Array:
    """Zero hashes to zero, so that a sparse matrix hashes as its dense form does."""
    bits = np.add(values, 0.0, dtype=float).view(np.uint64)
    return bits ^ (bits >> np.uint64(32))


def _odd_numbers(count: int) -> Array:
    return pd.util.hash_array(np.arange(1, count + 1)) | np.uint64(1)

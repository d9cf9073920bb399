"""Hashes that tell whether rows are still the ones that a model was made from."""

from collections.abc import Container
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from scipy import sparse

from probreg.array_types import Array
from probreg.data.frames.column import Column
from probreg.data.input_rows import InputRows
from probreg.data.survey_rows import SurveyRows
from probreg.errors import DataError
from probreg.threads import spans, thread_map

_MISSING = np.uint64(1)


def changed(what: str) -> DataError:
    return DataError(
        f"The data have changed since this model was made from them. probreg does not copy {what}. "
        "Make a new model, or pass a copy if you need to edit the original."
    )


def memory_hashes(inputs: InputRows) -> list[int]:
    """Quick hashes of the predictors as they lie in memory."""
    x = inputs.predictors
    if isinstance(x, dict):
        blocks = [column.values for column in x.values()]
    else:
        x = x.T if x.flags.f_contiguous else x
        blocks = [x[rows] for rows in spans(len(x), 1_000_000 // max(1, x.shape[1]))]
    return thread_map(lambda b: xxhash.xxh3_64_intdigest(np.ascontiguousarray(b).data), blocks)


def checksum(rows: InputRows) -> int:
    """Blind to row order, which a Dask shuffle does not keep, and cheap enough for every pass."""
    columns: list[Any] = [*rows.predictors.values(), rows.outcome]
    numbers = [column.values for column in columns if column.is_numeric]
    numbers += [each for each in (rows.weights, rows.offset) if each is not None]
    counts = [sorted(map(str, c.counts(None).items())) for c in columns if not c.is_numeric]
    sums = [int(values.view(np.uint64).sum()) for values in numbers]
    return xxhash.xxh3_64_intdigest(ascii((len(rows), sums, counts)).encode())


def guard(checksums: Container[int | None], rows: InputRows) -> InputRows:
    """A Dask partition, if it is one of those that the model was made from."""
    if checksum(rows) not in checksums:
        raise DataError(
            "The rows of the Dask frame have changed between two passes over it, as when a file "
            "is rewritten or a step is random. Fix them in memory with frame = frame.persist(), "
            "or write them to Parquet, and make the model from that."
        )
    return rows


def content_hash(inputs: InputRows) -> int:
    """A hash of the values alone: the same for any dtype, row order, partitioning or machine."""
    predictors = inputs.predictors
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
        blocks = spans(len(inputs), max(1, 100_000 // max(1, len(odd))))
        parts = [np.concatenate(thread_map(lambda b: _hash_numbers(predictors[b]) @ odd, blocks))]
    parts += [outcome_hashes(inputs)]
    numbers = (inputs.weights, inputs.offset, inputs.trials)
    parts += [_hash_numbers(each) for each in numbers if each is not None]
    parts += [_hash_column(inputs.sets)] if inputs.sets else []
    parts += _hash_design(inputs.survey) if inputs.survey else []
    rows = _odd_numbers(len(parts)) @ np.array(parts)
    return int(pd.util.hash_array(rows).sum())


def outcome_hashes(rows: InputRows) -> Array:
    assert rows.outcome is not None
    return _hash_column(rows.outcome)


def _hash_design(survey: SurveyRows) -> list[Array]:
    """The domain shows in the weights."""
    parts = [_hash_column(each) for each in (survey.strata, survey.psu) if each]
    parts += [] if survey.fpc is None else [_hash_numbers(survey.fpc)]
    if survey.replicates is not None:
        weights = np.nan_to_num(survey.replicate_weights)
        parts.append(_odd_numbers(len(weights)) @ _hash_numbers(weights))
    return parts


def _hash_column(column: Column) -> Array:
    if column.is_numeric:
        # NaN has many bit patterns.
        return np.where(column.missing(), _MISSING, _hash_numbers(column.values))
    hashes = [
        _hash_numbers(np.array([label]))[0]
        if isinstance(label, int | float)
        else xxhash.xxh3_64_intdigest(str(label).encode(errors="replace"))
        for label in column.labels
    ]
    return np.array([*hashes, _MISSING], dtype=np.uint64)[column.values]


def _hash_numbers(values: Array) -> Array:
    """Zero hashes to zero, so that a sparse matrix hashes as its dense form does."""
    bits = np.add(values, 0.0, dtype=float).view(np.uint64)
    return bits ^ (bits >> np.uint64(32))


def _odd_numbers(count: int) -> Array:
    return pd.util.hash_array(np.arange(1, count + 1)) | np.uint64(1)

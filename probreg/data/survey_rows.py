"""A survey's design columns, on every input row: those that are not fitted too."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.frames.column import Column, require_numbers
from probreg.data.frames.frame import Frame


class Cells(NamedTuple):
    """The pairs of a stratum and a PSU that occur: each row's pair, and each pair's labels."""

    codes: Array
    strata: Array
    psus: Array


@dataclass(frozen=True, eq=False)
class SurveyRows:
    """Taking some of the input rows leaves this whole. Their `positions` point into it."""

    strata: Column
    psu: Column | None
    fpc: Array | None
    domain: Array | None
    replicates: Array | Sequence[str] | None
    table: Frame | None

    @cached_property
    def cells(self) -> Cells:
        stratum, labels = self.strata.labelled()
        psu, psu_labels = self.psu.labelled() if self.psu else (0, (0,))
        width = np.int64(len(psu_labels))
        codes = stratum * width + psu
        if len(labels) * width > len(codes):
            codes, keys = pd.factorize(codes)
        else:
            # Counting is quicker than hashing.
            occurs = np.bincount(codes) > 0
            keys = np.flatnonzero(occurs)
            codes = codes if occurs.all() else (occurs.cumsum() - 1)[codes]
        return Cells(codes, _objects(labels)[keys // width], _objects(psu_labels)[keys % width])

    @cached_property
    def replicate_weights(self) -> Array:
        """(replicates, rows). Named columns wait until now, since most passes need none."""
        if isinstance(self.replicates, np.ndarray):
            return self.replicates
        assert self.table is not None and self.replicates is not None
        columns = (Column.read(name, self.table.series(name)) for name in self.replicates)
        return np.array([require_numbers(each, "it is a replicate weight") for each in columns])


def _objects(labels: Sequence[Any]) -> Array:
    return np.fromiter(labels, dtype=object, count=len(labels))

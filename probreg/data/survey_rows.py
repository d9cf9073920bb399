"""A survey's design columns, on every input row: those that are not fitted too."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg.array_types import Array
from probreg.data.frames.column import Column, require_numbers
from probreg.data.frames.frame import Frame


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
    def replicate_weights(self) -> Array:
        """(replicates, rows). Named columns wait until now, since most passes need none."""
        if isinstance(self.replicates, np.ndarray):
            return self.replicates
        assert self.table is not None and self.replicates is not None
        columns = (Column.read(name, self.table.series(name)) for name in self.replicates)
        return np.array([require_numbers(each, "it is a replicate weight") for each in columns])

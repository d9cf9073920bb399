"""The keywords of Model that concern the data."""

from dataclasses import dataclass
from typing import Any

from probreg.data.input_rows import InputRows
from probreg.errors import DataError


@dataclass(frozen=True)
class Options:
    reference: Any = None
    weights: Any = None
    sampling_weights: Any = None
    offset: Any = None

    def __post_init__(self) -> None:
        if self.weights is not None and self.sampling_weights is not None:
            raise DataError("Pass weights= (counts of rows) or sampling_weights=, not both.")

    @property
    def columns(self) -> list[str]:
        given = (self.weights, self.sampling_weights, self.offset)
        return [each for each in given if isinstance(each, str)]

    def apply(self, rows: InputRows) -> InputRows:
        rows = rows.with_offset(self.offset).with_weights(self.weights, counts=True)
        return rows.with_weights(self.sampling_weights, counts=False)

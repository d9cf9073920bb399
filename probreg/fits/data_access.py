"""What a model and its fits all say about their data, and how a fit reads rows."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from probreg.data.frames.source import DaskSource, parts_of
from probreg.data.input_rows import InputRows
from probreg.data.schema import Schema
from probreg.errors import DataError
from probreg.fits.training import Training


class HasData:
    _is_clustered = False

    if TYPE_CHECKING:

        @property
        def _schema(self) -> Schema: ...

        @property
        def _training(self) -> Training | None: ...

    @property
    def classes(self) -> list[Any]:
        """The outcome's labels, reference first."""
        return list(self._schema.classes)

    @property
    def terms(self) -> list[str]:
        """The names of the design matrix's columns."""
        return list(self._schema.terms)

    @property
    def nobs(self) -> int:
        """The observations used. A row with a count of 3 is three."""
        return self._schema.nobs

    @property
    def n_dropped(self) -> int:
        """The rows left out for a missing value."""
        return self._schema.n_dropped

    def _rows(self, what: str) -> Training:
        if self._training is None:
            raise DataError(
                f"{what} needs the training rows, which a saved fit does not hold. "
                "Open it with probreg.load(path, data=...)."
            )
        return self._training

    def _for_rows(self, compute: Callable[[InputRows], Any], data: Any, **beside: Any) -> Any:
        """Of new rows, or with data=None, of every row of the training data."""
        if data is not None:
            read = functools.partial(self._schema.read, **beside)
            source = parts_of(data, **beside).map(read)
        else:
            refuse_without_data(beside)
            inputs = self._rows("A call with no data").design().inputs
            source = inputs.map(functools.partial(_predictable, self._schema))
        if isinstance(source, DaskSource):
            return source.map(functools.partial(_indexed_by_row, compute)).to_frame()
        return source.collect(compute)[0]


def refuse_without_data(given: dict[str, Any]) -> None:
    for name, value in given.items():
        if value is not None:
            raise DataError(f"{name}= is for new rows. Pass data too.")


def _indexed_by_row(compute: Callable[[InputRows], Any], rows: InputRows) -> Any:
    """A long table too carries its rows' index, which Dask takes every partition to have kept."""
    result = compute(rows)
    return result.set_axis(rows.index.repeat(len(result) // max(1, len(rows))))


def _predictable(schema: Schema, inputs: InputRows) -> InputRows:
    """A dropped training row with a new level, or past a spline's range, has no prediction."""
    # Where sets were dropped for having one outcome, even a usable row may not have been fitted.
    doubtful = inputs.complete & (~inputs.usable | bool(schema.n_sets_dropped))
    if not doubtful.any():
        return inputs
    complete = inputs.complete.copy()
    rows = inputs.where(doubtful)
    complete[doubtful] = schema.encoder.has_trained_levels(rows.predictors, len(rows))
    return replace(inputs, complete=complete)

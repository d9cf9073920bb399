"""What a pooled fit cannot give: unlike coefficients, and any that a data set leaves open."""

from functools import cached_property
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.errors import DataError
from probreg.fits import pooled_notes
from probreg.results.description import Note
from probreg.results.pooling import answers, likeness


class Gaps:
    """`used` marks the coefficients that a question needs."""

    @cached_property
    def _usual(self: Any) -> dict[str, Array]:
        return self._columns(0.95, None, None)

    @cached_property
    def _learned_differently(self: Any) -> list[str]:
        return likeness.learned_differently([fit._schema for fit in self.fits])

    @cached_property
    def _unlike(self: Any) -> Array:
        columns = likeness.unlike_columns(self._schema, self._learned_differently)
        return columns[self._parameters.columns]

    def _unlike_note(self: Any, used: Any) -> Note | None:
        names = [self.terms[column] for column in self._parameters.columns[self._unlike & used]]
        return pooled_notes.unlike_note(self._learned_differently, names) if names else None

    @property
    def _unlike_groups(self: Any) -> Note | None:
        varying = {f for g in self._schema.groups for p in g.products for f, _ in p.factors}
        sources = [source for source in self._learned_differently if source in varying]
        return pooled_notes.unlike_note(sources, ["each group term"]) if sources else None

    def _require_alike(self: Any, used: Array) -> None:
        if note := self._unlike_note(used):
            raise DataError(note)

    def _require_alike_groups(self: Any) -> None:
        if self._groups and (note := self._unlike_groups):
            raise DataError(note)

    def _open(self: Any, used: Any) -> list[str]:
        is_open = np.isnan(self._usual["estimate"]) & ~self._unlike & used
        return [self._parameters.name(entry) for entry in np.flatnonzero(is_open)]

    def _before_showing(self: Any, used: Array) -> None:
        self._require_alike(used)
        answers.warn_unpooled(self._pool, self._open(used))

    def _own_notes(self: Any) -> list[Note]:
        notes = [answers.unpooled_note(names)] if (names := self._open(True)) else []
        return notes + [note for note in [self._unlike_note(True)] if note]

"""What a model and its fits all say about their data."""

from typing import TYPE_CHECKING, Any

from probreg.data.schema import Schema


class HasSchema:
    if TYPE_CHECKING:

        @property
        def _schema(self) -> Schema: ...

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

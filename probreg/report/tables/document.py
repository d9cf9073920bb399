"""A result as words and cells, before it takes the form of text, Markdown, LaTeX or HTML."""

from collections.abc import Sequence
from typing import NamedTuple

# A row that is one string is a heading.
Row = Sequence[str] | str


class Indented(str):
    """A label that belongs to the row above it, as a level does to its variable."""


class Table(NamedTuple):
    """The first `left` columns are labels, and the rest are numbers.

    A line break in the header is kept where the format can. A `whole` table is known to fit a page.
    """

    header: Sequence[str]
    rows: Sequence[Row]
    left: int = 1
    caption: str = ""
    whole: bool = False
    p_values: Sequence[int] = ()

    def columns(self) -> list[tuple[str, ...]]:
        """Each column's cells, from its header down."""
        cells = (row for row in self.rows if not isinstance(row, str))
        return list(zip(self.header, *cells, strict=True))

    def split(self, widths: Sequence[int], room: int) -> list["Table"]:
        """Tables with the same labels, each with as many columns of numbers as fit in `room`.

        A column of p-values stays beside the one before it, which it tests.
        """
        together: list[list[int]] = []
        for column in range(self.left, len(widths)):
            if together and column in self.p_values:
                together[-1].append(column)
            else:
                together.append([column])
        runs: list[list[int]] = [[]]
        for columns in together:
            if runs[-1] and sum(widths[j] for j in (*runs[-1], *columns)) > room:
                runs.append([])
            runs[-1] += columns
        return [self._with_columns([*range(self.left), *run]) for run in runs]

    def _with_columns(self, columns: Sequence[int]) -> "Table":
        rows = [row if isinstance(row, str) else [row[j] for j in columns] for row in self.rows]
        return self._replace(header=[self.header[j] for j in columns], rows=rows, p_values=())


class Document(NamedTuple):
    """`parts` are paragraphs and tables. `about` is (label, text) pairs that go above them."""

    parts: Sequence[str | Table]
    title: str = ""
    about: Sequence[tuple[str, str]] = ()

    @property
    def tables(self) -> list[Table]:
        return [part for part in self.parts if isinstance(part, Table)]

    @property
    def notes(self) -> list[str]:
        return [part for part in self.parts if isinstance(part, str)]

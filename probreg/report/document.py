"""A result as words and cells, before it takes the form of text, Markdown, LaTeX or HTML."""

from collections.abc import Sequence
from typing import NamedTuple


class Document(NamedTuple):
    """`about` is (label, text) pairs. A row of the table that is one string is a heading."""

    title: str
    about: Sequence[tuple[str, str]]
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str] | str]
    notes: Sequence[str]

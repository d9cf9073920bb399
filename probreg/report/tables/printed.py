"""A document as users hold it."""

from probreg.report.tables.document import Document
from probreg.report.tables.html import as_html
from probreg.report.tables.plain import as_text


class Printed:
    """A result that shows its document as text at a prompt, and as HTML in a notebook."""

    def _document(self) -> Document:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._document())

    def _repr_html_(self) -> str:
        return as_html(self._document())


class Summary(str):
    """Text that shows as itself at a prompt, and as HTML in a notebook."""

    _document: Document

    @classmethod
    def of(cls, document: Document) -> "Summary":
        summary = cls(as_text(document))
        summary._document = document
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return as_html(self._document)

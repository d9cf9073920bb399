"""A document as Markdown. Users' labels stay text."""

import html
import re
from collections.abc import Iterable

from probreg.report.tables.document import Document, Indented, Table
from probreg.report.text import one_line

# An underscore inside a word starts no emphasis, and names are full of them.
_SIGNS = re.compile(r"[\\`*\[\]|$#]|(?<![^\W_])_|_(?![^\W_])")


def as_markdown(document: Document) -> str:
    table, *others = document.tables
    parts = [
        f"**{_escape(document.title)}.** {_escape(table.caption)}.",
        _table(table),
        *(f"{_escape(other.caption)}.\n\n{_table(other)}" for other in others),
        "\n".join(f"- **{_escape(label)}:** {_escape(says)}" for label, says in document.about),
        *map(_escape, document.notes),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _table(table: Table) -> str:
    others = len(table.header) - 1
    lines: list[Iterable[str]] = [map(_escape, table.header), [":--", *["--:"] * others]]
    for row in table.rows:
        is_heading = isinstance(row, str)
        lines.append([f"**{_escape(row)}**", *[""] * others] if is_heading else map(_escape, row))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _escape(label: object) -> str:
    escaped = html.escape(_SIGNS.sub(r"\\\g<0>", one_line(label).strip()), quote=False)
    # Not every reader knows \~, and a tilde between spaces strikes nothing out.
    return "&emsp;" * isinstance(label, Indented) + re.sub("(?<! )~|~(?! )", "&#126;", escaped)

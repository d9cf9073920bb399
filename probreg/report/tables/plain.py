"""A document as text for 80 columns.

rich's tables cannot run a heading or a long name across columns, so only its widths are used.
"""

import itertools
from collections.abc import Sequence

from rich.cells import cell_len

from probreg.report.tables.document import Document, Indented, Row, Table
from probreg.report.text import WIDTH, one_line, paragraph

_GAP = 2
_NARROWEST_LABEL = 12
# A long label may push the numbers beside it this far out of line.
_LARGEST_SHIFT = 4


def as_text(document: Document) -> str:
    indent = max((len(label) for label, _ in document.about), default=0) + _GAP
    parts = [
        paragraph(document.title),
        "\n".join(paragraph(says, one_line(label).ljust(indent)) for label, says in document.about),
        *(paragraph(part) if isinstance(part, str) else _table(part) for part in document.parts),
    ]
    return "\n\n".join(filter(None, parts))


def _table(table: Table) -> str:
    """Columns that do not fit, even with each label on a line of its own, go in a second table."""
    table = table._replace(rows=[_with_indent(row) for row in table.rows])
    widths, left = _widths(table), table.left
    room = WIDTH + _GAP - sum(cell_len(cell) + _GAP for cell in table.header[:left])
    if sum(widths[left:]) > room:
        room = WIDTH + _GAP - sum(min(each, _NARROWEST_LABEL + _GAP) for each in widths[:left])
    blocks = "\n\n".join(map(_block, table.split(widths, room)))
    return f"{paragraph(table.caption)}\n{blocks}".removeprefix("\n")


def _with_indent(row: Row) -> Row:
    return row if isinstance(row, str) else ["  " * isinstance(c, Indented) + c for c in row]


def _widths(table: Table) -> list[int]:
    columns = ([*header.split("\n"), *cells] for header, *cells in table.columns())
    return [max(cell_len(one_line(cell)) for cell in cells) + _GAP for cells in columns]


def _block(table: Table) -> str:
    widths, left = _widths(table), table.left
    while left and sum(widths) > WIDTH + _GAP and max(widths[:left]) > _GAP:
        widths[widths.index(max(widths[:left]))] -= 1
    upwards = itertools.zip_longest(*(c.split("\n")[::-1] for c in table.header), fillvalue="")
    lines = [*(_line(cells, widths, left) for cells in upwards)][::-1]
    lines.append("-" * (sum(widths) - _GAP))
    for position, row in enumerate(table.rows):
        if isinstance(row, str):
            lines.append("\n" * (position > 0) + paragraph(row))
        else:
            lines.append(_line(row, widths, left))
    return "\n".join(lines)


def _line(cells: Sequence[str], widths: Sequence[int], left: int) -> str:
    """A name is easier to read whole, so one that does not fit goes above its numbers."""
    line, edge, shift = "", 0, 0
    for column, (cell, width) in enumerate(zip(map(one_line, cells), widths, strict=True)):
        start = edge if column < left else edge + width - _GAP - cell_len(cell)
        edge += width
        if cell:
            earliest = cell_len(line) + _GAP * bool(line)
            shift = max(shift, earliest - start)
            line += " " * (max(start, earliest) - cell_len(line)) + cell
    if (shift <= _LARGEST_SHIFT and cell_len(line) <= WIDTH) or not any(cells[:left]):
        return line
    numbers = _line([*[""] * left, *cells[left:]], widths, left)
    return f"{paragraph(', '.join(cells[:left]))}\n{numbers}".rstrip()

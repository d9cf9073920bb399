"""A document as a Word file. Labels go in as runs of text, which Word never interprets."""

import re
from pathlib import Path
from typing import Any

from probreg.errors import MissingExtraError
from probreg.report.tables.document import Document, Indented, Table
from probreg.report.text import one_line

try:
    import docx
    from docx.enum.section import WD_ORIENT
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn
    from docx.shared import Inches, Pt
except ImportError as error:
    raise MissingExtraError.about("A Word file", "word") from error

# In points: the type, the usual width of its characters, and a cell's two margins.
_SIZE, _CHARACTER, _MARGINS = 9, 4.5, 12
_NARROWEST_LABEL = 100
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def write_docx(document: Document, path: Path) -> None:
    file = docx.Document()
    file.core_properties.author = file.core_properties.comments = ""
    style = file.styles["Normal"]
    style.font.name, style.font.size = "Times New Roman", Pt(_SIZE)
    style.paragraph_format.space_before = style.paragraph_format.space_after = Pt(1.5)
    style.paragraph_format.line_spacing = 1
    page: Any = file.sections[0]
    page.left_margin = page.right_margin = Inches(1)
    needed = max(sum(_widths(table)[1:]) for table in document.tables) + _NARROWEST_LABEL
    if Pt(needed) > page.page_width - Inches(2):
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    for part in document.parts:
        if isinstance(part, str):
            file.add_paragraph(_text(part)).paragraph_format.space_before = Pt(4)
            continue
        caption = file.add_paragraph()
        caption.paragraph_format.keep_with_next, caption.paragraph_format.space_after = True, Pt(6)
        caption.add_run(_text(f"{document.title}. ")).bold = True
        caption.add_run(_text(f"{part.caption}."))
        for run in caption.runs:
            run.font.size = Pt(_SIZE + 1)
        _add_table(file, part, (page.page_width - Inches(2)) / Pt(1))
    file.save(str(path))


def _text(label: str) -> str:
    return _NOT_XML.sub("\ufffd", one_line(label))


def _widths(table: Table) -> list[float]:
    lines = ([line for cell in cells for line in cell.split("\n")] for cells in table.columns())
    return [_CHARACTER * max(map(len, each)) + _MARGINS for each in lines]


def _add_table(file: Any, table: Table, room: float) -> None:
    """Ruled as journals do: above and below the header, and at the foot."""
    numbers = _widths(table)[1:]
    numbers = [each * min(1, (room - _NARROWEST_LABEL) / sum(numbers)) for each in numbers]
    grid = file.add_table(0, len(table.header))
    grid.autofit = False
    for column, width in zip(grid.columns, [room - sum(numbers), *numbers], strict=True):
        column.width = Pt(width)
    for position, row in enumerate([table.header, *table.rows]):
        added = grid.add_row()
        cells, is_heading = added.cells, isinstance(row, str)
        for flag in ["w:cantSplit", "w:tblHeader"][: 1 + (position == 0)]:
            added._tr.get_or_add_trPr().append(OxmlElement(flag))
        if is_heading:
            cells = [cells[0].merge(cells[-1])]
        texts = [row] if isinstance(row, str) else row
        for j, (cell, words) in enumerate(zip(cells, texts, strict=True)):
            paragraph = cell.paragraphs[0]
            lines = words.split("\n") if position == 0 else [words]
            paragraph.add_run("\n".join(map(_text, lines))).bold = is_heading or position == 0
            if j >= table.left:
                paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
            if isinstance(words, Indented):
                paragraph.paragraph_format.left_indent = Pt(10)
            if position in (0, len(table.rows)):
                _rule(cell, ["top", "bottom"][position > 0 :])


def _rule(cell: Any, sides: list[str]) -> None:
    borders = OxmlElement("w:tcBorders")
    for side in sides:
        borders.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}))
    cell._tc.get_or_add_tcPr().append(borders)

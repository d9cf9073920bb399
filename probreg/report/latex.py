"""A document as LaTeX tables that need only the booktabs package."""

import re
import string
import unicodedata
from collections.abc import Sequence

from probreg.report.document import Document
from probreg.report.latex_letters import definitions
from probreg.report.text import one_line

_LINES_ON_A_PAGE = 50
_FLOATS_IN_A_ROW = 10
# Widths in points of \footnotesize text, and of the narrowest standard page.
_CHARACTER, _DIGIT, _PADDING, _PAGE, _NARROWEST_LABEL = 4.5, 4.25, 8, 345, 60
_UNLIKE_A_DIGIT = {
    **dict.fromkeys(".,il", 2.4),
    **dict.fromkeys(" ()frst", 3.35),
    **dict.fromkeys("-<>%mw", 7.1),
    **dict.fromkeys(string.ascii_uppercase, 6.7),
}
_SIGNS = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    # After a line break, a bare [ or * would be read as its argument.
    **{sign: "{" + sign + "}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"$\sim$",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "×": r"$\times$",
    "−": "$-$",
}
_TRANSLATION = str.maketrans(_SIGNS)

Row = Sequence[str] | str


def escape(label: str) -> str:
    escaped = unicodedata.normalize("NFC", one_line(label)).translate(_TRANSLATION)
    return re.sub("-(?=-)", "-{}", escaped)


def as_latex(document: Document) -> str:
    """One table, or several where it would run off the page."""
    tables = [
        (columns, page)
        for columns in _column_groups(document)
        for page in _pages(document, columns)
    ]
    parts = [
        _table(document, columns, page, first=position == 0, last=position == len(tables) - 1)
        + "\n\\clearpage" * (position % _FLOATS_IN_A_ROW == _FLOATS_IN_A_ROW - 1)
        for position, (columns, page) in enumerate(tables)
    ]
    body = "\n\n".join(parts)
    needs = r"% Needs \usepackage{booktabs}."
    if "[U+" in body:
        needs += " Some labels need XeLaTeX or LuaLaTeX, and a font that has their letters."
    return f"{needs}\n{body}\n"


def _cells(document: Document) -> list[Sequence[str]]:
    return [document.header, *(row for row in document.rows if not isinstance(row, str))]


def _width(document: Document, columns: Sequence[int]) -> float:
    rows = _cells(document)
    return sum(max(_cell_width(row[j]) for row in rows) + _PADDING for j in columns)


def _cell_width(cell: str) -> float:
    # An exponent is set as a power of ten, which takes more room.
    return sum(_UNLIKE_A_DIGIT.get(sign, _DIGIT) for sign in re.sub(r"e-?\d", "#" * 6, cell))


def _column_groups(document: Document) -> list[list[int]]:
    rows = _cells(document)
    room = _PAGE - min(max(_cell_width(row[0]) for row in rows), _NARROWEST_LABEL)
    groups: list[list[int]] = [[]]
    for column in range(1, len(document.header)):
        if groups[-1] and _width(document, [*groups[-1], column]) > room:
            groups.append([])
        groups[-1].append(column)
    return groups


def _pages(document: Document, columns: Sequence[int]) -> list[list[Row]]:
    """Runs of rows. An outcome stays on one page if it can, and the last has room for notes."""
    per_line = max(_PAGE - _width(document, columns), _NARROWEST_LABEL) / _CHARACTER
    groups: list[list[Row]] = [[]]
    for row in document.rows:
        if isinstance(row, str) and groups[-1]:
            groups.append([])
        groups[-1].append(row)

    def height(rows: Sequence[Row]) -> float:
        return sum(1.5 if isinstance(row, str) else 1 + len(row[0]) // per_line for row in rows)

    pages: list[list[Row]] = [[]]
    for group in groups:
        room = _LINES_ON_A_PAGE - (len(_notes(document)) // 85 if group is groups[-1] else 0)
        room = max(room, _LINES_ON_A_PAGE // 3)
        if pages[-1] and height(pages[-1]) + height(group) > room:
            pages.append([])
        for row in group:
            if height(pages[-1]) >= room:
                pages.append([heading for heading in group[:1] if isinstance(heading, str)])
            pages[-1].append(row)
    return pages


def _notes(document: Document) -> str:
    about = (f"{label}: {says.removesuffix('.')}." for label, says in document.about)
    return " ".join([*about, *document.notes])


def _table(
    document: Document, columns: Sequence[int], rows: Sequence[Row], first: bool, last: bool
) -> str:
    taken = _width(document, columns)
    longest = max((len(row[0]) for row in rows if not isinstance(row, str)), default=0)
    wraps = longest * _CHARACTER + taken > _PAGE
    labels = rf"p{{\dimexpr\linewidth-{taken:.0f}pt\relax}}" if wraps else "l"

    def line(row: Row, is_header: bool = False) -> str:
        if isinstance(row, str):
            span = rf"\multicolumn{{{len(columns) + 1}}}"
            shape = r"p{\linewidth}" if len(row) * _CHARACTER > _PAGE else "l"
            return rf"\addlinespace {span}{{@{{}}{shape}@{{}}}}{{\textit{{{escape(row)}}}}} \\"
        label = re.sub(r" (?=\\d?dag\{\}$)", "~", escape(row[0]))
        if wraps:
            label = r"\raggedright " + re.sub(r"\\_|:|\{\]\}", r"\g<0>\\allowbreak{}", label)
        show = escape if is_header else _numbers
        return " & ".join([label, *(show(row[j]) for j in columns)]) + r" \\"

    caption = escape(f"{document.title}. {document.caption}{'' if first else ' (continued)'}.")
    lines = [
        r"\begin{table}[htbp]",
        rf"\centering\footnotesize\setlength{{\tabcolsep}}{{{_PADDING // 2}pt}}",
        rf"\caption{{{caption}}}\smallskip",
        rf"\begin{{tabular}}{{@{{}}{labels}{'r' * len(columns)}@{{}}}}",
        r"\toprule",
        line(document.header, is_header=True),
        r"\midrule",
        *map(line, rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    if last:
        notes = escape(_notes(document))
        lines.append(rf"\par\medskip\parbox{{\linewidth}}{{\scriptsize\raggedright {notes}}}")
    return "\n".join([lines[0], *definitions("".join(lines)), *lines[1:], r"\end{table}"])


def _numbers(cell: str) -> str:
    cell = re.sub(r"e(-?\d+)", r"$\\times10^{\1}$", escape(cell)).replace("inf", r"$\infty$")
    return re.sub(r"(?<!\{)-", "$-$", cell)

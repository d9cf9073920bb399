"""A document as LaTeX tables that need only the booktabs package."""

import re
import unicodedata
from collections.abc import Sequence

from probreg.report.tables.document import Document, Indented, Row, Table
from probreg.report.tables.latex_letters import definitions
from probreg.report.text import one_line

# What the narrowest standard page holds in \footnotesize, in digits and in lines.
_LINE, _NARROWEST_LABEL, _LINES_ON_A_PAGE = 82, 12, 50
_FLOATS_IN_A_ROW = 10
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
    "∞": r"$\infty$",
    "—": r"\textemdash{}",
    "§": r"\S{}",
    "¶": r"\P{}",
}
_TRANSLATION = str.maketrans(_SIGNS)


def escape(label: str) -> str:
    escaped = unicodedata.normalize("NFC", one_line(label)).translate(_TRANSLATION)
    return re.sub("-(?=-)", "-{}", escaped)


def as_latex(document: Document) -> str:
    """Each table, in several where it would run off the page. The notes follow the first."""
    about = (f"{label}: {says.removesuffix('.')}." for label, says in document.about)
    notes, floats = " ".join([*about, *document.notes]), list[str]()
    for table in document.tables:
        widths = _widths(table)
        room = _LINE - min(widths[0], _NARROWEST_LABEL)
        blocks = [table] if table.whole else table.split(widths, room)
        pages = [page for block in blocks for page in _pages(block, len(notes) // _LINE)]
        for count, page in enumerate(pages, start=1):
            caption = f"{document.title}. {table.caption}{' (continued)' * (count > 1)}."
            floats.append(_float(page, caption, notes if count == len(pages) else ""))
            floats += [r"\clearpage"] * (count % _FLOATS_IN_A_ROW == 0)
        notes = ""
    body = "\n\n".join(floats)
    fonts = " Some labels need XeLaTeX or LuaLaTeX, and a font that has their letters."
    return f"% Needs \\usepackage{{booktabs}}.{fonts * ('[U+' in body)}\n{body}\n"


def _digits(cell: str) -> int:
    """A cell's length. An exponent is set as a power of ten, which is longer."""
    return max(map(len, cell.split("\n"))) + 3 * len(re.findall(r"\de-?\d", cell))


def _widths(table: Table) -> list[int]:
    return [max(map(_digits, cells)) + 2 for cells in table.columns()]


def _label_room(table: Table) -> int:
    return max(_LINE - sum(_widths(table)[1:]), 1)


def _pages(table: Table, lines_of_notes: int) -> list[Table]:
    """An outcome stays on one page if it can, and the last has room for the notes."""
    per_line = _label_room(table)
    groups: list[list[Row]] = [[]]
    for row in table.rows:
        if isinstance(row, str) and groups[-1]:
            groups.append([])
        groups[-1].append(row)

    def height(rows: Sequence[Row]) -> float:
        return sum(1.5 if isinstance(row, str) else 1 + len(row[0]) // per_line for row in rows)

    pages: list[list[Row]] = [[]]
    for group in groups:
        room = max(_LINES_ON_A_PAGE - lines_of_notes * (group is groups[-1]), _LINES_ON_A_PAGE // 3)
        if pages[-1] and height(pages[-1]) + height(group) > room:
            pages.append([])
        for row in group:
            if height(pages[-1]) >= room:
                pages.append([heading for heading in group[:1] if isinstance(heading, str)])
            pages[-1].append(row)
    return [table._replace(rows=page) for page in pages]


def _float(table: Table, caption: str, notes: str) -> str:
    wraps = max(map(len, table.columns()[0])) > _label_room(table)
    labels = r"p{\dimexpr\linewidth-\dimen8\relax}" if wraps else "l"
    lines = [
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{escape(caption)}}}\smallskip",
        *[_measure_numbers(table)] * wraps,
        rf"\begin{{tabular}}{{@{{}}{labels}{'r' * (len(table.header) - 1)}@{{}}}}",
        r"\toprule",
        " & ".join(map(_header, table.header)) + r" \\",
        r"\midrule",
        *(_row(row, len(table.header), wraps) + r" \\" for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    if notes:
        small_print = rf"\scriptsize\raggedright {escape(notes)}"
        lines.append(rf"\par\medskip\parbox{{\linewidth}}{{{small_print}}}")
    return "\n".join([r"\begin{table}[htbp]", *definitions("".join(lines)), *lines, r"\end{table}"])


def _measure_numbers(table: Table) -> str:
    """Has TeX find the width that the columns of numbers take, from their longest cells."""
    widest = (max(cells, key=_digits) for cells in table.columns()[1:])
    longest = (_numbers(max(cell.split("\n"), key=len)) for cell in widest)
    cells = "".join(rf"\hspace{{2.5\tabcolsep}}{cell}" for cell in longest)
    return rf"\settowidth{{\dimen8}}{{{cells}}}"


def _header(cell: str) -> str:
    lines = r"\\".join(map(escape, cell.split("\n")))
    return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{lines}\end{{tabular}}" if "\n" in cell else lines


def _row(row: Row, columns: int, wraps: bool) -> str:
    if isinstance(row, str):
        shape = r"@{}p{\linewidth}@{}" if len(row) > _LINE else "@{}l@{}"
        return rf"\addlinespace \multicolumn{{{columns}}}{{{shape}}}{{\textit{{{escape(row)}}}}}"
    label = re.sub(r" (?=\\d?dag\{\}$)", "~", escape(row[0]))
    if isinstance(row[0], Indented):
        label = r"\hangindent1em\hspace*{1em}" + label if wraps else r"\quad " + label
    if wraps:
        label = r"\raggedright " + re.sub(r"\\_|:|\{\]\}", r"\g<0>\\allowbreak{}", label)
    return " & ".join([label, *map(_numbers, row[1:])])


def _numbers(cell: str) -> str:
    cell = re.sub(r"e(-?\d+)", r"$\\times10^{\1}$", escape(cell)).replace("inf", r"$\infty$")
    return re.sub(r"(?<!\{)-", "$-$", cell)

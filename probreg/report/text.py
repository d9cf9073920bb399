"""Numbers, paragraphs and tables as plain text that fits 80 columns."""

import itertools
import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len, chop_cells

WIDTH = 80
_GAP = 2
_NARROWEST_LABEL = 12
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")


def one_line(label: Any) -> str:
    """A user's label with spaces for its line breaks and other control characters."""
    return _CONTROLS.sub(" ", str(label))


def number(value: float, digits: int = 3) -> str:
    """At least `digits` significant figures, with an exponent only for the tiny and the huge."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(float(value))
    if value == 0:
        return "0"
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    if -4 <= int(exponent) < max(5, digits):
        return f"{value:.{max(digits - 1 - int(exponent), 0)}f}"
    return f"{mantissa}e{int(exponent)}"


def aligned_numbers(values: Sequence[float], null: float) -> list[str]:
    """An estimate and its limits, with enough digits to tell them from each other and `null`."""
    distinct = {value for value in (*values, null) if math.isfinite(value)}
    # Steps between neighbours keep two figures, so 1.003 (1.001 to 1.005) is never all 1.00.
    spread = max(distinct) - min(distinct)
    if null == 1 and all(0.095 <= value < 10 for value in distinct):
        least = 2 if spread == 0 else max(2, math.ceil(-math.log10(spread * 2)) + 1)
        for decimals in range(min(least, 12), 13):
            if len({f"{value:.{decimals}f}" for value in distinct}) == len(distinct):
                break
        return [f"{v:.{decimals}f}" if math.isfinite(v) else number(v) for v in values]
    for digits in range(3, 13):
        if len({number(value, digits) for value in distinct}) == len(distinct):
            break
    return [number(value, digits) for value in values]


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else number(value) if math.isnan(value) else f"{value:.3f}"


def percent(level: float) -> str:
    return f"{100 * level:.10g}%"


def paragraph(text: str, first: str = "", width: int = WIDTH) -> str:
    """Wrapped, with `first` before the first line and the others indented to match."""
    return textwrap.fill(
        one_line(text),
        width,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_on_hyphens=False,
    )


def labelled(pairs: Iterable[tuple[str, str]]) -> str:
    """A line or more for each (label, text), with the texts aligned."""
    pairs = list(pairs)
    indent = max((len(label) for label, _ in pairs), default=0) + _GAP
    return "\n".join(paragraph(text, label.ljust(indent)) for label, text in pairs)


def table(
    header: Sequence[str], rows: Iterable[Sequence[str] | str], left: int = 1, width: int = WIDTH
) -> str:
    """Cells of text under a ruled header, whose cells may hold line breaks.

    The first `left` columns are labels: aligned left, and wrapped to fit. The others are aligned
    right, and continue in a second table if they do not fit. A row that is one string is a heading.
    """
    rows = [row if isinstance(row, str) else [one_line(cell) for cell in row] for row in rows]
    head = list(itertools.zip_longest(*(cell.split("\n") for cell in header), fillvalue=""))
    cells = [*head, *(row for row in rows if not isinstance(row, str))]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    room = width - sum(min(each, _NARROWEST_LABEL) + _GAP for each in widths[:left])
    blocks = []
    for chosen in _runs_that_fit(widths, left, room):
        columns = [*range(left), *chosen]
        fitted = _narrowed([widths[j] for j in columns], left, width)
        lines = [_row([row[j] for j in columns], fitted, left) for row in head]
        lines.append("-" * (sum(fitted) + _GAP * (len(fitted) - 1)))
        for position, row in enumerate(rows):
            if isinstance(row, str):
                lines.append("\n" * (position > 0) + paragraph(row, width=width))
            else:
                lines.append(_row([row[j] for j in columns], fitted, left))
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _runs_that_fit(widths: Sequence[int], left: int, room: int) -> list[list[int]]:
    runs: list[list[int]] = [[]]
    for position in range(left, len(widths)):
        if runs[-1] and sum(widths[j] + _GAP for j in runs[-1]) + widths[position] > room:
            runs.append([])
        runs[-1].append(position)
    return runs


def _narrowed(widths: list[int], left: int, width: int) -> list[int]:
    while left and sum(widths) + _GAP * (len(widths) - 1) > width:
        widest = max(range(left), key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_LABEL:
            break
        widths[widest] -= 1
    return widths


def _row(cells: Sequence[str], widths: Sequence[int], left: int) -> str:
    def padded(position: int, text: str) -> str:
        space = " " * (widths[position] - cell_len(text))
        return text + space if position < left else space + text

    pieces = map(_wrapped, cells, widths)
    return "\n".join(
        (" " * _GAP).join(itertools.starmap(padded, enumerate(line))).rstrip()
        for line in itertools.zip_longest(*pieces, fillvalue="")
    )


def _wrapped(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    lines = textwrap.wrap(text, width, subsequent_indent=" ")
    return [piece for line in lines for piece in chop_cells(line, width)]

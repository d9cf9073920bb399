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


def ratios(intervals: Sequence[Sequence[float]]) -> list[str]:
    """`1.52 (1.08, 2.14)` for each (ratio, lower, upper), all to the narrowest one's digits."""
    extra = max((_extra_digits(*each) for each in intervals), default=0)

    def limit(value: float) -> str:
        # Which side of 1 a limit lies on must survive rounding.
        texts = (_ratio(value, more) for more in range(extra, extra + 4))
        return next((text for text in texts if float(text) != 1), _ratio(value, extra))

    return [
        _ratio(point, extra)
        + ("" if math.isnan(lower) and math.isnan(upper) else f" ({limit(lower)}, {limit(upper)})")
        for point, lower, upper in intervals
    ]


def _ratio(value: float, extra: int) -> str:
    if 0.1 <= value < 10:
        return f"{value:.{2 + extra}f}"
    return number(value, extra + (3 if 10 <= value < 1e5 else 2))


def _extra_digits(point: float, lower: float, upper: float) -> int:
    """Enough that the interval, or else the distance from 1, is five units of the last digit."""
    if not 0 < point < math.inf:
        return 0
    spread = upper - lower if 0 < upper - lower < math.inf else abs(point - 1)
    unit = 0.01 if 0.1 <= point < 10 else 10.0 ** (math.floor(math.log10(point)) - 1 - (point > 1))
    if spread < 1e-14 or spread >= 5 * unit:
        return 0
    return math.ceil(math.log10(5 * unit / spread))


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

    The first `left` columns are labels: aligned left, and on more lines if long. The others go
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

    if left == 1 and cell_len(cells[0]) > widths[0]:
        # A name is easier to read whole, so its numbers give way to it.
        total = sum(widths) + _GAP * (len(widths) - 1)
        numbers = _row(["", *cells[1:]], widths, left)
        if numbers.startswith(" " * (cell_len(cells[0]) + _GAP)):
            return cells[0] + numbers[cell_len(cells[0]) :]
        return "\n".join([*_wrapped(cells[0], total), numbers]).rstrip()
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

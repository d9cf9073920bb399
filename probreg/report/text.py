"""Numbers and paragraphs as plain text that fits 80 columns."""

import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len

WIDTH = 80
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


def decimals(value: float, places: int) -> str:
    return "NaN" if math.isnan(value) else f"{value:z.{places}f}"


def with_limits(point: str, lower: str, upper: str) -> str:
    return point if lower == upper == "NaN" else f"{point} ({lower}, {upper})"


def ratios(intervals: Sequence[Sequence[float]]) -> list[str]:
    """`1.52 (1.08, 2.14)` for each (ratio, lower, upper), all to the narrowest one's digits."""
    extra = max((_extra_digits(*each) for each in intervals), default=0)

    def limit(value: float) -> str:
        # Which side of 1 a limit lies on must survive rounding.
        texts = (_ratio(value, more) for more in range(extra, extra + 4))
        return next((text for text in texts if float(text) != 1), _ratio(value, extra))

    return [with_limits(_ratio(point, extra), limit(a), limit(b)) for point, a, b in intervals]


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


def probability(value: float) -> str:
    return ">0.999" if value > 0.999 else p_value(value)


def percent(level: float) -> str:
    return f"{100 * level:.10g}%"


def paragraph(text: str, first: str = "") -> str:
    """Wrapped, with `first` before the first line and the others indented to match."""
    text = one_line(text)
    # Chinese and Japanese characters take two columns each.
    width = max(WIDTH - (cell_len(text) - len(text)), (WIDTH + len(first)) // 2)
    indent = " " * len(first)
    return textwrap.fill(
        text, width, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False
    )

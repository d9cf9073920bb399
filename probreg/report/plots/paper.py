"""A paper's table as a forest plot, with its numbers beside it."""

import itertools
import math
import textwrap
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from probreg.errors import DataError
from probreg.report.paper.cells import header, paper_document, placed_rows, title_of
from probreg.report.paper.notes import mark_notes
from probreg.report.paper.numbers import Numbers
from probreg.report.plots import style
from probreg.report.plots.forest import axis_span, draw_interval, log_axis
from probreg.report.tables.document import Indented

_MOST_ROWS, _LONGEST_LABEL = 200, 44
# In inches.
_CHARACTER, _GAP, _AXIS, _EDGE, _INDENT, _NOTE = 0.07, 0.2, 2.8, 0.15, 0.15, 0.15


def paper_forest(numbers: Numbers) -> Figure:
    """An interaction is not an odds ratio, so it has its numbers and no mark on the axis."""
    rows, names, columns = list(placed_rows(numbers)), header(numbers), numbers.columns
    drawn = [
        {place: e.ratio for place, e in column.entries.items() if e.line.kind == "ratio"}
        for column in columns
    ]
    if not any(drawn):
        raise DataError("There is no odds ratio to plot. plot_probabilities() draws a curve.")
    if len(rows) > _MOST_ROWS:
        raise DataError(
            f"The table has {len(rows):,} rows, and a plot holds {_MOST_ROWS}. Use the fit's own "
            "plot(terms=...) to choose some."
        )
    cells = [row.cells for row in rows if not isinstance(row.cells, str)]
    longest = [
        max(len(line) for cell in each for line in cell.split("\n"))
        for each in zip(names, *cells, strict=True)
    ]
    widths = [_CHARACTER * min(each, _LONGEST_LABEL) + _GAP for each in longest]
    before = 1 + (numbers.counts is not None)
    widths[before] += _AXIS + _GAP
    edges = list(itertools.accumulate(widths, initial=_EDGE))
    width = edges[-1] + _EDGE
    notes = [line for note in mark_notes(numbers) for line in textwrap.wrap(note, int(16 * width))]
    line = max(0.13 + 0.07 * len(columns), 0.32 * (longest[0] > _LONGEST_LABEL), 0.24)
    below = 0.6 + 0.25 * (len(columns) > 1) + _NOTE * len(notes)
    height = below + line * len(rows) + 0.85

    figure = plt.figure(figsize=(width, height), FigureClass=style.ShownOnce)
    left, top = edges[before] + _GAP, below + line * len(rows)
    ax = figure.add_axes((left / width, below / height, _AXIS / width, (top - below) / height))
    span = axis_span([ratio for each in drawn for ratio in each.values()])
    log_axis(ax, span, most_ticks=6)
    ax.set(ylim=(len(rows) - 0.5, -0.5), yticks=[], facecolor="none")
    ax.set_xlabel("Odds ratio (log scale)", fontsize=9)
    ax.tick_params(labelsize=9)
    ax.spines[["top", "right", "left"]].set_visible(False)

    def write(x: float, y: float, words: str, most: int = 200, **look: Any) -> None:
        label = style.plain_label(words, most, 2)
        figure.text(x / width, y / height, label, {"size": 9, "va": "center", **look})

    def across(y: float, **look: Any) -> None:
        figure.add_artist(plt.Line2D([_EDGE / width, 1 - _EDGE / width], [y / height] * 2, **look))

    write(_EDGE, height - 0.22, paper_document(numbers).title, int(11 * width), weight="bold")
    across(top, color="black", linewidth=0.8)
    for j, name in enumerate(names):
        for up, words in enumerate(reversed(name.split("\n"))):
            x, side = (edges[j + 1], "right") if j else (_EDGE, "left")
            write(x, top + 0.12 + 0.16 * up, words, ha=side, weight="bold")
    for position, (row, place) in enumerate(rows):
        y = top - line * (position + 0.5)
        if position % 2:
            across(y, color=style.FAINT, linewidth=72 * line, solid_capstyle="butt", zorder=-1)
        if isinstance(row, str):
            write(_EDGE, y, row, weight="bold")
            continue
        write(_EDGE + _INDENT * isinstance(row[0], Indented), y, row[0], _LONGEST_LABEL)
        for edge, words in zip(edges[2:], row[1:], strict=True):
            write(edge, y, words, ha="right")
        for k, column in enumerate(columns):
            if place is None or place not in column.entries:
                continue
            entry, look = column.entries[place], style.point_style(k)
            at = position + (k - (len(columns) - 1) / 2) * 0.7 / len(columns)
            if entry.line.kind == "reference":
                ax.plot(1, at, markerfacecolor="white", **look)
            elif place in drawn[k] and not math.isnan(entry.ratio[0]):
                draw_interval(ax, at, entry.ratio, span, look)
    if len(columns) > 1:
        handles = [plt.Line2D([], [], **style.point_style(k)) for k in range(len(columns))]
        titles = [style.plain_label(title_of(numbers, column), 24, 1) for column in columns]
        anchor = (left + _AXIS / 2) / width, (below - 0.6) / height
        options = {"ncols": len(columns), "frameon": False, "fontsize": 9}
        figure.legend(handles, titles, loc="center", bbox_to_anchor=anchor, **options)
    for up, note in enumerate(reversed(notes)):
        write(_EDGE, _NOTE * (up + 0.8), note, 1000, size=8, color=style.GREY)
    return figure

"""The forest plot: odds ratios on a log axis, with a panel for each outcome."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from probreg.errors import DataError, check_choice
from probreg.report import text
from probreg.report.models import plot_title
from probreg.report.plots import style
from probreg.report.ratios import (
    Interval,
    Key,
    ShownTerm,
    by_heading,
    ratio_lookup,
    shown_terms,
    with_ratios,
)
from probreg.report.tables.summary import column_titles
from probreg.results.description import FitSummary
from probreg.results.terms import baselines, curved_factors

_MOST_TERMS, _MOST_ROWS = 40, 400
# In powers of ten: how far the axis follows a limit past the estimates, an estimate past the
# median one, and anything at all.
_REACH, _OUTLIER, _FARTHEST = 2.5, 4, 30
_TICK_STEPS = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3))

Lookup = Mapping[Key, Interval]
# A row is its label and its key. A heading has no key.
Row = tuple[str, Key | None]


def forest(summaries: Mapping[str, FitSummary], terms: Any = None, ax: Any = None) -> Figure:
    """Headings go one below another on one Axes, or if their terms differ."""
    fits = list(summaries.values())
    shown = shown_terms(fits)
    available = with_ratios(shown)
    chosen = _chosen(available, terms, len(by_heading(fits, available)))
    blocks = by_heading(fits, chosen)
    labels = {name: style.plain_label(term.label, lines=3) for name, term in chosen.items()}
    panels: list[list[Row]] = [[(labels[t], (h, t)) for t in names] for h, names in blocks.items()]
    halves = (re.split(" (?=vs )", heading, maxsplit=1) for heading in blocks)
    titles = ["\n".join(_title(half, 26) for half in each) for each in halves]
    if len(blocks) == 1:
        titles = [_title(plot_title(fits[0].schema, heading), 50) for heading in blocks]
    elif isinstance(ax, Axes) or (ax is None and any(n != list(chosen) for n in blocks.values())):
        headings = [(_title(heading, 40), None) for heading in blocks]
        panels = [[r for h, rows in zip(headings, panels, strict=True) for r in (h, *rows)]]
        titles = [_title(fits[0].schema.outcome_name, 50)]

    columns = style.panel_columns(len(panels))
    size = _size([label for label, _ in panels[0]], len(summaries), len(panels), columns)
    figure, axes = style.figure_and_axes(ax, size, len(panels), columns)
    lookups = [ratio_lookup(summary, shown) for summary in fits]
    span = axis_span([v for lookup in lookups for (_, t), v in lookup.items() if t in chosen])
    for position, (each, rows, title) in enumerate(zip(axes, panels, titles, strict=True)):
        log_axis(each, span, most_ticks=9 if columns == 1 and ax is None else 5)
        _draw_rows(each, rows, lookups, span)
        each.set_title(title, fontsize=10)
        if ax is not None or position >= len(axes) - columns:
            each.set_xlabel(_axis_label(fits, short=columns > 1), fontsize=9)
        if ax is None and position % columns:
            each.tick_params(labelleft=False)
    if len(summaries) > 1:
        _legend(axes[0], summaries, "outside upper center" if ax is None else None)
    notes = _footnotes(summaries, chosen, len(available) if terms is None else len(chosen))
    style.footnote(axes[0], notes, across_figure=ax is None)
    return figure


def _title(label: Any, width: int) -> str:
    return style.plain_label(label, width, lines=2)


def _chosen(available: dict[str, ShownTerm], terms: Any, outcomes: int) -> dict[str, ShownTerm]:
    if not available:
        raise DataError(
            "There is no odds ratio to plot: the model has only an intercept, splines or "
            "polynomials. plot_probabilities() draws a curve."
        )
    if terms is None:
        return dict(list(available.items())[: min(_MOST_TERMS, max(3, _MOST_ROWS // outcomes))])
    names = list(terms) if np.iterable(terms) and not isinstance(terms, str) else [terms]
    for name in names or [terms]:
        check_choice("odds ratio for the term", name, available)
    return {name: available[name] for name in names}


def _size(labels: Sequence[str], fits: int, panels: int, columns: int) -> tuple[float, float]:
    lines = [label.split("\n") for label in labels]
    label_width = 0.075 * max(len(line) for label in lines for line in label)
    row_height = max(0.14 + 0.085 * fits, 0.15 * max(map(len, lines)) + 0.05)
    width = label_width + 0.4 + (4.6 if columns == 1 else 2.3 * columns)
    return width, math.ceil(panels / columns) * (row_height * len(labels) + 0.75) + 0.9


def axis_span(intervals: Sequence[Interval]) -> tuple[float, float]:
    """The axis holds 1 and the estimates, but for any so far out as to squash the rest."""
    with np.errstate(divide="ignore"):
        logs = np.log10(intervals)
    # Where the estimate is infinite, its finite limit stands in for it.
    finite = [row[np.isfinite(row)] for row in logs if np.isfinite(row).any()]
    bound = _OUTLIER + np.median([abs(row[0]) for row in finite] or [0])
    near = [row for row in finite if abs(row[0]) <= bound]
    anchors, ends = [0, *(row[0] for row in near)], np.hstack([0, *near])
    low = max(min(ends), min(anchors) - _REACH, -_FARTHEST)
    high = min(max(ends), max(anchors) + _REACH, _FARTHEST)
    width = (high - low) or 1.0
    below = 0.25 if (logs[:, 0] < low).any() else 0.06
    above = 0.25 if (logs[:, 0] > high).any() else 0.06
    return 10 ** (low - below * width), 10 ** (high + above * width)


def log_axis(ax: Axes, span: tuple[float, float], most_ticks: int) -> None:
    ax.set_xscale("log")
    ax.set_xlim(span)
    ax.xaxis.set_major_locator(ticker.FixedLocator(_ticks(span, most_ticks)))
    ax.xaxis.set_major_formatter(
        lambda x, _: f"{x:.10g}" if 1e-3 <= x < 1e5 else text.number(x, 2).replace(".0e", "e")
    )
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    ax.axvline(1, color=style.GREY, linewidth=0.8, linestyle="--", zorder=1)


def _ticks(span: tuple[float, float], most: int) -> list[float]:
    low, high = span
    powers = range(-2 * _FARTHEST, 2 * _FARTHEST + 1)
    choices = [[m * 10.0**p for p in powers for m in steps] for steps in _TICK_STEPS]
    choices += [[10.0**p for p in powers if p % stride == 0] for stride in (1, 2, 3, 5, 10, 30)]
    if high / low < 3:
        evenly = ticker.MaxNLocator(most - 1, steps=[1, 2, 5, 10]).tick_values(low, high)
        choices.insert(0, list(evenly))
    inside = ([tick for tick in ticks if low <= tick <= high] for ticks in choices)
    return next(ticks for ticks in inside if len(ticks) <= most)


def _draw_rows(
    ax: Axes, rows: Sequence[Row], lookups: Sequence[Lookup], span: tuple[float, float]
) -> None:
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.set_yticks(range(len(rows)), [label for label, _ in rows])
    ax.tick_params(labelsize=9)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    for position, ((_, key), label) in enumerate(zip(rows, ax.get_yticklabels(), strict=True)):
        if key is None:
            label.set_fontweight("bold")
            continue
        if position % 2 == 0:
            ax.axhspan(position - 0.5, position + 0.5, color=style.FAINT, linewidth=0, zorder=0)
        for fit, lookup in enumerate(lookups):
            if key in lookup:
                shift = (fit - (len(lookups) - 1) / 2) * 0.78 / len(lookups)
                draw_interval(ax, position + shift, lookup[key], span, style.point_style(fit))


def draw_interval(
    ax: Axes, y: float, interval: Interval, span: tuple[float, float], look: dict[str, Any]
) -> None:
    (point, lower, upper), (low, high), colour = interval, span, look["color"]
    words = {"color": colour, "fontsize": 7, "va": "center", "textcoords": "offset points"}
    if math.isnan(point):
        ax.annotate("no estimate", (low, y), (3, 0), **words)
        return
    inset = (high / low) ** 0.012
    ends = np.clip([lower, upper], low * inset, high / inset)
    ax.plot(ends, [y, y], color=colour, linewidth=1.4, solid_capstyle="butt")
    if low <= point <= high:
        ax.plot(point, y, linestyle="none", **look)
    if lower < low or point < low:
        ax.plot(low * inset, y, marker="<", markersize=5, color=colour, clip_on=False)
    if upper > high or point > high:
        ax.plot(high / inset, y, marker=">", markersize=5, color=colour, clip_on=False)
    if not low <= point <= high:
        edge, side, offset = (low, "left", 9) if point < low else (high, "right", -9)
        label = "∞" if math.isinf(point) else text.number(point, 2)
        backing = {"facecolor": "white", "edgecolor": colour, "linewidth": 0.5, "pad": 1}
        ax.annotate(label, (edge, y), (offset, 0), ha=side, bbox=backing, **words)


def _axis_label(summaries: Sequence[FitSummary], short: bool) -> str:
    if not any(summary.description.interval for summary in summaries):
        return "Odds ratio (log scale)"
    level = text.percent(summaries[0].level)
    if short:
        return f"Odds ratio ({level} interval)"
    kind = f" {summaries[0].description.interval}" if len(summaries) == 1 else ""
    return f"Odds ratio with {level}{kind} interval (log scale)"


def _legend(ax: Axes, summaries: Mapping[str, FitSummary], outside: str | None) -> None:
    labels = [style.plain_label(title, 24, 2) for title in column_titles(summaries).values()]
    handles = [
        Line2D([], [], linewidth=1.4, **style.point_style(fit)) for fit in range(len(summaries))
    ]
    across = min(len(summaries), 4 if max(map(len, labels)) < 14 else 2)
    style.legend(ax, handles, labels, outside, across)


def _footnotes(
    summaries: Mapping[str, FitSummary], chosen: Mapping[str, ShownTerm], total: int
) -> str:
    levels = {
        f"{factor} = {level}": None
        for summary in summaries.values()
        for factor, level in baselines(summary.schema).items()
        if any(f"{factor}[" in term for term in chosen)
    }
    has_curves = any(curved_factors(summary.schema) for summary in summaries.values())
    has_groups = any(summary.groups for summary in summaries.values())
    kinds = {term.kind for term in chosen.values()}
    notes = [
        "Splines and polynomials have no odds ratio, and are left out." * has_curves,
        f"The first {len(chosen)} of {total:,} terms." * (len(chosen) < total),
        "With group effects, odds ratios are within a group." * has_groups,
        "† A ratio of odds ratios." * ("interaction" in kinds),
        "‡ Odds, not an odds ratio." * ("odds" in kinds),
        f"Baselines: {'; '.join(levels)}." * bool(levels),
    ]
    return " ".join(note for note in notes if note)

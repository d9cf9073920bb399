"""The caterpillar plot: each group's effect with its interval, in order of size."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probreg.data.schema import Schema
from probreg.report import text
from probreg.report.models import count, model_words
from probreg.report.plots import style

_MOST_NAMED = 60


def caterpillar(table: pd.DataFrame, schema: Schema, level: float, ax: Any = None) -> Figure:
    """`table` has rows of `group_effects()`. Each factor, term and outcome gets a panel."""
    headings = model_words(schema).headings
    panels = list(table.groupby(["group", "term", "outcome"], sort=False, observed=True))
    columns = style.panel_columns(len(panels))
    named = max((len(rows) for _, rows in panels if len(rows) <= _MOST_NAMED), default=0)
    height = max(3.4, 0.14 * named + 1.3) * -(-len(panels) // columns) + 0.4
    size = (6.0 if columns == 1 else 3.8 * columns, height)
    figure, axes = style.figure_and_axes(ax, size, len(panels), columns)
    for each, ((factor, term, outcome), rows) in zip(axes, panels, strict=True):
        _draw(each, rows.sort_values("estimate", kind="stable"))
        title = f"{term} by {factor}" + f": {headings[outcome]}" * (table["outcome"].nunique() > 1)
        each.set_title(style.plain_label(title, 50 if columns == 1 else 30, 3), fontsize=10)
        each.set_xlabel("Effect, in log-odds", fontsize=9)
    note = (
        f"Bars are {text.percent(level)} intervals. Those that exclude 0 are orange. Each estimate "
        "is pulled towards 0, the average group, and the more so in a small group."
    )
    style.footnote(axes[0], note, across_figure=ax is None)
    return figure


def _name(label: Any) -> str:
    """On one line. Long names may differ at either end."""
    name = text.one_line(label)
    return style.plain_label(name if len(name) <= 27 else f"{name[:16]}…{name[-10:]}")


def _draw(ax: Axes, rows: pd.DataFrame) -> None:
    size, y = len(rows), np.arange(1, len(rows) + 1)
    estimate, lower, upper = rows[["estimate", "lower", "upper"]].to_numpy(float).T
    is_apart, is_named = (lower > 0) | (upper < 0), size <= _MOST_NAMED
    # Bars that overlap would hide the points, so they are paler the more there are.
    bars: dict[str, Any] = {"linewidth": 1.2, "alpha": np.clip(_MOST_NAMED / size, 0.02, 1)}
    for position, which in enumerate((~is_apart, is_apart)):
        look = style.point_style(position)
        ax.hlines(y[which], lower[which], upper[which], color=look["color"], **bars)
        look |= {} if is_named else {"color": "black", "markersize": 1}
        ax.plot(estimate[which], y[which], linestyle="none", zorder=3, **look)
    ax.axvline(0, color=style.GREY, linewidth=0.8, linestyle="--")
    ax.set_ylim(0.3 - 0.01 * size, 0.7 + 1.01 * size)
    ax.tick_params(labelsize=9)
    if is_named:
        ax.set_yticks(y, list(map(_name, rows["level"])), fontsize=8)
        ax.tick_params(axis="y", length=0)
    else:
        ax.set_ylabel(f"Rank among {count(size, 'group')}", fontsize=9)

"""Plots of scores and predictive checks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probreg.array_types import Array
from probreg.report import text
from probreg.report.plots.style import (
    FAINT,
    GREY,
    PALETTE,
    SLANTED,
    figure_and_axes,
    line_style,
    plain_label,
    point_style,
)
from probreg.report.tables.checks import count_or_share, is_outside

_Z_95 = 1.959964
_MOST_LEGEND_ENTRIES = 20
_MOST_CLASSES_WITH_COUNTS = 20


def plot_calibration(
    curves: Mapping[Any, pd.DataFrame], smooth: pd.DataFrame | None, weighted: bool, ax: Axes | None
) -> Figure:
    """Each curve has the columns predicted, observed and weight. A `smooth` one replaces its line.

    A sum of sampling weights is not a sample size, so `weighted` shares get no intervals.
    """
    figure, axes = _unit_square(ax, len(curves))
    for position, (label, curve) in enumerate(curves.items()):
        look = line_style(position)
        if not weighted:
            limits = _wilson_interval(curve["observed"], curve["weight"])
            axes.vlines(curve["predicted"], *limits, color=look["color"], linewidth=1, alpha=0.6)
        look |= point_style(position) | ({} if smooth is None else {"linestyle": "none"})
        axes.plot(curve["predicted"], curve["observed"], label=plain_label(label, 26, 2), **look)
    if smooth is not None:
        axes.plot(smooth["predicted"], smooth["observed"], color=PALETTE[1], label="Smoothed")
        axes.legend(axes.lines[-2:], ["In groups", "Smoothed"], loc="upper left", frameon=False)
    scale = ""
    # Rare outcomes would otherwise crowd into one corner.
    if pd.concat(curves.values())["predicted"].median() < 0.05:
        roots = (lambda p: np.sign(p) * np.sqrt(np.abs(p)), lambda root: root * np.abs(root))
        axes.set_xscale("function", functions=roots)
        axes.set_yscale("function", functions=roots)
        ticks, scale = [0, 0.01, 0.05, 0.1, 0.2, 0.4, 0.6, 1], " (square-root scale)"
        axes.set(xticks=ticks, yticks=ticks, xlim=(-4e-4, 1.04), ylim=(-4e-4, 1.04))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
    observed = "Observed share, weighted" if weighted else "Observed share, with 95% interval"
    axes.set(xlabel=f"Predicted probability{scale}", ylabel=observed)
    _title_and_legend(axes, "Calibration", list(curves))
    return figure


def _wilson_interval(share: pd.Series, n: pd.Series) -> tuple[pd.Series, pd.Series]:
    centre = share + _Z_95**2 / (2 * n)
    margin = _Z_95 * np.sqrt(share * (1 - share) / n + (_Z_95 / (2 * n)) ** 2)
    return (centre - margin) / (1 + _Z_95**2 / n), (centre + margin) / (1 + _Z_95**2 / n)


def plot_roc(curves: Mapping[Any, tuple[Array, Array]], ax: Axes | None) -> Figure:
    """Each curve is its false and its true positive rates."""
    figure, axes = _unit_square(ax, len(curves))
    for position, (label, (x, y)) in enumerate(curves.items()):
        area = f"AUC {text.number(float(np.trapezoid(y, x)))}"
        axes.plot(x, y, label=f"{plain_label(label, 26, 2)} ({area})", **line_style(position))
        if len(curves) == 1:
            axes.text(0.97, 0.04, area, ha="right", transform=axes.transAxes)
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    _title_and_legend(axes, "ROC curve", list(curves))
    return figure


def plot_decision_curve(curve: pd.DataFrame, event: Any, ax: Axes | None) -> Figure:
    """`curve` has the columns threshold, net_benefit and treat_all."""
    figure, (axes,) = figure_and_axes(ax, (6.0, 4.4))
    curve = curve.sort_values("threshold")
    axes.plot(curve["threshold"], curve["net_benefit"], label="Treat by the model", **line_style(0))
    axes.plot(curve["threshold"], curve["treat_all"], label="Treat all", **line_style(1))
    axes.axhline(0, color=GREY, linewidth=0.9, label="Treat none")
    # Treating all falls without limit, and only its part near zero or above matters.
    top = max(curve["net_benefit"].max(), curve["treat_all"].max(), 1e-9)
    axes.set(xlabel="Threshold probability", ylabel="Net benefit", ylim=(-0.2 * top, 1.08 * top))
    axes.legend(loc="upper right", frameon=False)
    _title_and_legend(axes, "Decision curve", [event])
    return figure


def _unit_square(ax: Axes | None, curves: int) -> tuple[Figure, Axes]:
    figure, (axes,) = figure_and_axes(ax, (4.8 if curves == 1 else 7.8, 4.8))
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.7, alpha=0.6)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure, axes


def _title_and_legend(axes: Axes, title: str, labels: list[Any]) -> None:
    if len(labels) == 1:
        axes.set_title(f"{title}\n{plain_label(f'Event: {labels[0]}', 44, 2)}")
        return
    axes.set_title(f"{title}: each class against the rest")
    if len(labels) <= _MOST_LEGEND_ENTRIES:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")


def plot_confusion(confusion: pd.DataFrame, weighted: bool, ax: Axes | None) -> Figure:
    counts, is_small = confusion.to_numpy(), len(confusion) <= 3
    shape = (30 // len(confusion) + 3, 5) if is_small else (26, 2)
    names = [plain_label(each, *shape) for each in confusion.index]
    longest = max(len(line) for name in names for line in name.split("\n"))
    is_slanted = longest > 5 and not is_small
    side, margin = min(3.2 + 0.4 * len(names), 12), 0.075 * longest
    figure, (axes,) = figure_and_axes(ax, (side + margin + 1.2, side + 0.7 * margin * is_slanted))
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    figure.colorbar(image, ax=axes, label="Share of the observed class")
    if len(names) <= _MOST_CLASSES_WITH_COUNTS:
        size = "medium" if is_small else "small" if counts.max() < 1e5 else "x-small"
        show = count_or_share(confusion, weighted)
        for (i, j), cell in np.ndenumerate(counts):
            colour = "white" if shares[i, j] > 0.6 else "black"
            axes.text(j, i, show(cell), ha="center", va="center", color=colour, fontsize=size)
    shown = slice(None, None, -(-len(names) // 50))
    ticks = np.arange(len(names))[shown]
    axes.set_xticks(ticks, names[shown], **(SLANTED if is_slanted else {}))
    axes.set_yticks(ticks, names[shown])
    title = "Confusion matrix" + ": weighted shares" * weighted
    axes.set(xlabel="Predicted", ylabel="Observed", title=title)
    axes.spines[:].set_visible(False)
    return figure


def plot_predictive(
    table: pd.DataFrame, kind: str, by: str | None, level: float, ax: Any
) -> Figure:
    """A row for each outcome, or with `by`, a panel for each outcome and a row for each group."""
    panels = [table] if by is None else [part for _, part in table.groupby("outcome", sort=False)]
    columns, rows = min(len(panels), 4), len(panels[0])
    height = -(-len(panels) // columns) * (1.1 + 0.38 * rows) + 0.8
    figure, all_axes = figure_and_axes(ax, (4.4 + 2.2 * columns, height), len(panels), columns)
    for position, (axes, panel) in enumerate(zip(all_axes, panels, strict=True)):
        _draw_shares(axes, panel, f"{kind.capitalize()} mean and {text.percent(level)} range")
        names = [plain_label(name, 26, 2) for name in panel["outcome" if by is None else "group"]]
        is_labelled = ax is not None or position % columns == 0
        axes.set_yticks(range(rows), names if is_labelled else [""] * rows)
        if by is not None:
            axes.set_title(plain_label(panel["outcome"].iloc[0], 26, 2), fontsize="medium")
        if is_labelled:
            axes.set_ylabel("Outcome" if by is None else plain_label(by, 8 + 4 * rows, 2))
    entries = {
        label: handle
        for axes in all_axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    style: dict[str, Any] = {"frameon": False, "fontsize": "small"}
    if ax is None:
        figure.suptitle(f"{kind.capitalize()} predictive check")
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=3, **style)
    else:
        all_axes[0].legend(entries.values(), entries, **style)
    return figure


def _draw_shares(axes: Axes, panel: pd.DataFrame, label: str) -> None:
    rows, outside = np.arange(len(panel)), is_outside(panel).to_numpy()
    axes.hlines(rows, panel["lower"], panel["upper"], PALETTE[6], linewidth=7, label=label)
    axes.plot(panel["replicated"], rows, "|", color=PALETTE[0], markersize=14, markeredgewidth=1.5)
    marks = (
        (~outside, "o", "black", "Observed"),
        (outside, "X", PALETTE[1], "Observed, outside the range"),
    )
    for chosen, marker, colour, name in marks:
        if chosen.any():
            axes.plot(panel["observed"][chosen], rows[chosen], marker, color=colour, label=name)
    axes.set(ylim=(len(panel) - 0.5, -0.5), xlabel="Share of observations")
    axes.locator_params(axis="x", nbins=5)
    axes.grid(axis="y", color=FAINT)
    axes.set_axisbelow(True)

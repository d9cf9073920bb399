"""Plots of curves: probabilities or odds ratios along a variable, and one coefficient's."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probreg.array_types import Array
from probreg.errors import listing
from probreg.report import text
from probreg.report.models import outcome_words
from probreg.report.plots import style
from probreg.results.checks.binned import Bins
from probreg.results.quantities.curves import Curves

# A band may run off the plot this far beyond the estimates, so that it does not flatten them.
_WIDEST_MARGIN = 20


class Shape(NamedTuple):
    """`height` peaks at 1, and `span` is the range that is worth showing."""

    label: str
    height: Callable[[Array], Array]
    span: tuple[float, float]
    is_prior: bool = False


def coefficient_plot(shapes: Sequence[Shape], title: str, ax: Any = None) -> Figure:
    figure, (axes,) = style.figure_and_axes(ax, (6.4, 4.4))
    # A weak prior is far wider than the rest, so only its centre has a say in the range.
    ends = [np.mean(each.span) if each.is_prior else each.span for each in shapes]
    low, high = np.hstack(ends).min(), np.hstack(ends).max()
    margin = 0.06 * (high - low) or 1.0
    low, high = low - margin, high + margin
    lines = []
    for position, shape in enumerate(shapes):
        x = np.union1d(np.linspace(low, high, 200), np.linspace(*shape.span, 200))
        x = x[(x >= low) & (x <= high)]
        lines += axes.plot(x, shape.height(x), linewidth=1.8, **style.line_style(position))
    if low < 0 < high:
        axes.axvline(0, color=style.GREY, linewidth=0.6, zorder=0)
    axes.set(xlim=(low, high), ylim=(0, 1.05))
    axes.set(xlabel="Coefficient, on the log-odds scale", ylabel="Height, relative to its peak")
    axes.set_title(style.plain_label(title, 60), fontsize=11)
    labels = [style.plain_label(shape.label, 36) for shape in shapes]
    style.legend(axes, lines, labels, "outside lower center" if ax is None else None, across=2)
    return figure


def probability_plot(curves: Curves, observed: Sequence[Bins], ax: Any = None) -> Figure:
    """Groups are lines. Many classes are lines too, unless they need a panel each.

    `observed` is empty, or has the bins of each group.
    """
    schema, values = curves.schema, curves.heights
    classes = range(int(len(schema.classes) == 2), len(schema.classes))
    together = isinstance(ax, Axes) or (curves.by is None and len(classes) <= 3)
    panels = _Panels.of(curves, {k: schema.classes[k] for k in classes}, together)
    event = f" of {outcome_words(schema, schema.classes[1])}" * (len(classes) == 1)
    figure, axes = panels.draw(values, f"Probability{event}", 2.4, ax)
    shares = [bins.observed / bins.weight for bins in observed]
    drawn = [np.nan_to_num(values[..., classes]), *(each[classes] for each in shares)]
    top = min(1.0, 1.05 * max(each.max(initial=0) for each in drawn)) or 1.0
    for each, series in zip(axes, panels.series.values(), strict=True):
        for line, (g, k) in enumerate(series.values() if observed else []):
            x, look = observed[g].key / observed[g].weight, style.point_style(line)
            x = x if curves.is_continuous else x + _dodge(line, len(series))
            hollow = {"c": "none", "edgecolors": look["color"], "marker": look["marker"]}
            each.scatter(x, shares[g][k], s=30, clip_on=False, **hollow)
        each.set_ylim(-0.01 * top, 1.01 * top)
    style.footnote(axes[0], _conditions(curves, bool(observed)), across_figure=ax is None)
    return figure


def odds_ratio_plot(curves: Curves, ax: Any = None) -> Figure:
    """Groups are lines, and outcomes are panels, unless the caller gives one Axes for all."""
    ratios = np.where((curves.heights > 0) & (curves.heights < np.inf), curves.heights, np.nan)
    reference = f"{curves.variable} = {_value_text(curves.held[curves.variable])}"
    panels = _Panels.of(curves, dict(enumerate(curves.outcomes)), together=isinstance(ax, Axes))
    figure, axes = panels.draw(ratios, f"Odds ratio against {reference}", 2.6, ax)
    for each in axes:
        _log_y_axis(each, ratios)
    style.footnote(axes[0], _ratio_conditions(curves), across_figure=ax is None)
    return figure


def _log_y_axis(ax: Axes, ratios: Any) -> None:
    points, everything = np.append(ratios[0], 1), np.append(ratios, 1)
    low = max(np.nanmin(everything), np.nanmin(points) / _WIDEST_MARGIN) / 1.1
    high = min(np.nanmax(everything), np.nanmax(points) * _WIDEST_MARGIN) * 1.1
    ax.set(yscale="log", ylim=(low, high))
    steps = (1, 2, 5) if high / low < 2_000 else (1,)
    ax.yaxis.set_major_locator(
        ticker.LogLocator(subs=steps) if high / low > 6 else ticker.MaxNLocator(6)
    )
    ax.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    ax.yaxis.set_minor_locator(ticker.NullLocator())
    ax.axhline(1, color=style.GREY, linewidth=0.6, zorder=0)


class _Panels(NamedTuple):
    """`series` has the positions of each line's group and outcome, by panel title and label."""

    curves: Curves
    series: dict[str, dict[str, tuple[int, int]]]
    legend_title: str

    @classmethod
    def of(cls, curves: Curves, outcomes: dict[int, Any], together: bool) -> "_Panels":
        """Groups are lines. Outcomes are panels, or if they go `together`, lines too."""
        groups, by = list(map(_value_text, curves.groups)), curves.by
        apart = {
            str(outcome): {group: (g, k) for g, group in enumerate(groups)}
            for k, outcome in outcomes.items()
        }
        if not together or len(outcomes) == 1:
            return cls(curves, apart, by or "")
        lines = {f"{k}, {g}" if by else k: at for k in apart for g, at in apart[k].items()}
        return cls(curves, {"": lines}, curves.schema.outcome_name + f", {by}" * bool(by))

    def draw(self, values: Array, label: str, inches: float, ax: Any) -> tuple[Figure, list[Axes]]:
        """`label` is that of the values. Where there are several panels, each is `inches` wide."""
        curves, count = self.curves, len(self.series)
        columns = style.panel_columns(count)
        rows = math.ceil(count / columns)
        size = (6.6, 4.4) if columns == 1 else (inches * columns + 1.2, inches * rows + 1)
        figure, axes = style.figure_and_axes(ax, size, count, columns)
        draw = _draw_lines if curves.is_continuous else _draw_points
        for position, (title, series) in enumerate(self.series.items()):
            each = axes[position]
            handles = draw(each, curves.values, [values[:, g, :, k] for g, k in series.values()])
            each.set_xlabel(style.plain_label(curves.variable, 60 // columns + 10))
            if count > 1:
                each.set_title(style.plain_label(title, 26, 3), fontsize=10)
            if ax is not None or position % columns == 0:
                each.set_ylabel(style.plain_label(label, 44))
        if len(series) > 1:
            labels = [style.plain_label(name, 20, 3) for name in series]
            where, title = "outside right upper" if ax is None else None, self.legend_title
            style.legend(axes[0], handles, labels, where, title=style.plain_label(title, 20))
        return figure, axes


def _draw_lines(ax: Axes, x: Sequence[float], series: Sequence[Array]) -> list[Any]:
    lines = []
    for position, (estimate, lower, upper) in enumerate(series):
        look = style.line_style(position)
        ax.fill_between(x, lower, upper, color=look["color"], alpha=0.16, linewidth=0)
        lines += ax.plot(x, estimate, **look)
    ax.margins(x=0)
    return lines


def _draw_points(ax: Axes, levels: Sequence[Any], series: Sequence[Array]) -> list[Any]:
    points = []
    for position, (estimate, lower, upper) in enumerate(series):
        x = np.arange(len(levels)) + _dodge(position, len(series))
        look = style.point_style(position)
        ax.vlines(x, lower, upper, color=look["color"], linewidth=1.4)
        points += ax.plot(x, estimate, linestyle="none", **look)
    label_levels(ax, levels)
    return points


def _dodge(position: int, count: int) -> float:
    return (position - (count - 1) / 2) * 0.5 / count


def label_levels(ax: Axes, levels: Sequence[Any]) -> None:
    inches = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
    named = range(0, len(levels), math.ceil(len(levels) / (5 * inches)))
    labels = [style.plain_label(_value_text(levels[i]), 24, 2) for i in named]
    crowded = len(labels) * max(map(len, labels)) > 11 * inches
    ax.set_xticks(named, labels, fontsize=9, **(style.SLANTED if crowded else {}))
    ax.set_xlim(-0.5, len(levels) - 0.5)


def _value_text(value: Any) -> str:
    return f"{value:z.10g}" if isinstance(value, float) else str(value)


def _conditions(curves: Curves, has_observed: bool) -> str:
    held = [f"{name}={_value_text(value)}" for name, value in curves.held.items()]
    sentences = _intervals(curves)
    if has_observed:
        adjusted = ", not adjusted for the other variables" * bool(held)
        sentences.append(f"Open marks are observed shares in bins of rows{adjusted}.")
    if held:
        sentences.append(f"Held at the mean or the commonest value: {listing(held, 8, str)}.")
    if curves.schema.groups:
        factors = listing((each.factor.name for each in curves.schema.groups), 4, str)
        sentences.append(f"Averaged over the population of groups ({factors}).")
    if curves.mean_offset is not None:
        sentences.append(f"The offset is at its mean, {text.number(curves.mean_offset)}.")
    return " ".join(sentences)


def _ratio_conditions(curves: Curves) -> str:
    schema = curves.schema
    if schema.ordinal:
        sentences = [f"The odds are of a higher {schema.outcome_name}."]
    elif schema.trials:
        sentences = [f"The odds are of {outcome_words(schema, schema.classes[1])}."]
    else:
        event = schema.classes[1] if len(schema.classes) == 2 else "each outcome"
        sentences = [f"The odds are of {schema.outcome_name}: {event} against {schema.classes[0]}."]
    if schema.groups:
        sentences.append("Ratios are within a group.")
    sentences += _intervals(curves)
    fixed = [f"{k}={_value_text(v)}" for k, v in curves.held.items() if k != curves.variable]
    if fixed:
        sentences.append(f"Fixed: {listing(fixed, 8, str)}.")
    if np.isnan(curves.heights[0]).any() or np.isin(curves.heights[0], (0, np.inf)).any():
        sentences.append("Ratios that are 0, infinite or undetermined are not drawn.")
    return " ".join(sentences)


def _intervals(curves: Curves) -> list[str]:
    if np.isnan(curves.heights[1:]).all():
        return []
    kind = "Bands" if curves.is_continuous else "Bars"
    return [f"{kind} are {text.percent(curves.level)} intervals."]

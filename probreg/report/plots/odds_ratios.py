"""The plot of odds ratios along a variable, against a reference value."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probreg.errors import listing
from probreg.report import text
from probreg.report.models import outcome_words
from probreg.report.plots import style
from probreg.report.plots.curves import Panels, value_text
from probreg.results.quantities.curves import RatioCurves

# A band may run off the plot this far beyond the estimates, so that it does not flatten them.
_WIDEST_MARGIN = 20


def odds_ratio_plot(curves: RatioCurves, ax: Any = None) -> Figure:
    """Groups are lines, and outcomes are panels, unless the caller gives one Axes for all."""
    ratios = np.where((curves.ratios > 0) & (curves.ratios < np.inf), curves.ratios, np.nan)
    reference = f"{curves.variable} = {value_text(curves.against[curves.variable])}"
    panels = Panels.of(curves, dict(enumerate(curves.outcomes)), together=isinstance(ax, Axes))
    figure, axes = panels.draw(ratios, f"Odds ratio against {reference}", 2.6, ax)
    for each in axes:
        _log_y_axis(each, ratios)
    style.footnote(axes[0], _conditions(curves), across_figure=ax is None)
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


def _conditions(curves: RatioCurves) -> str:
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
    if not np.isnan(curves.ratios[1:]).all():
        kind = "Bands" if curves.is_continuous else "Bars"
        sentences.append(f"{kind} are {text.percent(curves.level)} intervals.")
    fixed = [f"{k}={value_text(v)}" for k, v in curves.against.items() if k != curves.variable]
    if fixed:
        sentences.append(f"Fixed: {listing(fixed, 8, str)}.")
    if np.isnan(curves.ratios[0]).any() or np.isin(curves.ratios[0], (0, np.inf)).any():
        sentences.append("Ratios that are 0, infinite or undetermined are not drawn.")
    return " ".join(sentences)

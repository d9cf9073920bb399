"""The binned residual plot."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from probreg.report.models import outcome_words
from probreg.report.plots import style
from probreg.report.plots.curves import label_levels
from probreg.results.checks.binned import FEWEST_SHOWN
from probreg.results.checks.residuals import Residuals


def residual_plot(residuals: Residuals, ax: Any = None) -> Figure:
    schema, variable, levels, panels = residuals
    columns = style.panel_columns(len(panels))
    size = (6.6, 4.4) if columns == 1 else (3 * columns + 0.6, 2.6 * -(-len(panels) // columns) + 1)
    figure, all_axes = style.figure_and_axes(ax, size, len(panels), columns)
    for position, (axes, (k, bins)) in enumerate(zip(all_axes, panels.items(), strict=True)):
        x, mean = bins.key / bins.weight, (bins.observed[k] - bins.expected[k]) / bins.weight
        limit = 1.96 * np.sqrt(bins.variance[k]) / bins.weight
        if schema.survey:
            limit = np.full(len(x), np.nan)
        axes.axhline(0, color=style.GREY, linewidth=0.6)
        if levels is None and len(x) > 1:
            axes.fill_between(x, -limit, limit, color=style.GREY, alpha=0.16, linewidth=0)
        else:
            axes.vlines(x, -limit, limit, color=style.GREY, alpha=0.16, linewidth=14)
        if levels is not None:
            label_levels(axes, levels)
        outside = np.abs(mean) > limit + 1e-9
        for look, chosen in enumerate((~outside, outside)):
            axes.plot(x[chosen], mean[chosen], linestyle="none", **style.point_style(look))
        title = outcome_words(schema, schema.classes[k])
        axes.set_title(style.plain_label(title, 60 // columns + 6, 2), fontsize=10)
        axes.set_xlabel(style.plain_label(variable or "Predicted probability", 60 // columns + 10))
        if ax is not None or position % columns == 0:
            axes.set_ylabel("Observed less predicted share")
    note = f"Each point is the mean of a bin of at least {FEWEST_SHOWN} observations."
    if schema.survey:
        note += " Means are weighted. No range is drawn: it would ignore the survey's design."
    else:
        note += " If the model is right, about 95% lie in the grey range, with no pattern."
    if schema.groups:
        note += " Predictions are averaged over groups, and the range takes rows as independent."
    style.footnote(all_axes[0], note, across_figure=ax is None)
    return figure

"""The loss curve of a gradient descent."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from probreg.array_types import Array
from probreg.report.plots.style import PALETTE, figure_and_axes


def plot_losses(losses: Array, status: str, ax: Any = None) -> Figure:
    figure, (axes,) = figure_and_axes(ax)
    marker = "o" if len(losses) <= 30 else None
    axes.plot(np.arange(len(losses)), losses, color=PALETTE[0], marker=marker, markersize=3)
    if 0 < 100 * losses.min() < losses.max():
        axes.set_yscale("log")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set(xlabel="Epochs completed", ylabel="Mean cross-entropy")
    axes.set_title(f"Gradient descent: {status}", loc="left")
    return figure

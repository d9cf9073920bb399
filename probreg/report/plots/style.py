"""What every plot shares."""

import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probreg.errors import DataError
from probreg.report.text import one_line

# Okabe and Ito's colours, darkest first. Markers and dashes repeat what a colour says.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
MARKERS = ("o", "s", "D", "^", "v", "P", "X")
DASHES = ("-", "--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5)))
GREY = "#595959"
FAINT = "#F0F0F0"
SLANTED: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}


class ShownOnce(Figure):
    """A notebook shows a cell's value and then every open figure, so this closes once shown."""

    def _repr_html_(self) -> Any:
        if "inline" in plt.get_backend():
            plt.close(self)
        return super()._repr_html_()  # type: ignore[misc]


def line_style(position: int) -> dict[str, Any]:
    """The colour and dashes of a plot's first, second... line."""
    return {"color": PALETTE[position % len(PALETTE)], "linestyle": DASHES[position % len(DASHES)]}


def point_style(position: int) -> dict[str, Any]:
    """The colour and marker of a plot's first, second... set of points."""
    colour, marker = PALETTE[position % len(PALETTE)], MARKERS[position % len(MARKERS)]
    return {"color": colour, "marker": marker, "markersize": 4}


def plain_label(text: Any, width: int = 32, lines: int = 4) -> str:
    """Text that matplotlib draws as it is, wrapped to this many characters."""
    wrapped = textwrap.wrap(one_line(text), width)
    if len(wrapped) > lines:
        # Long names tend to differ at the end.
        wrapped = [*wrapped[: lines - 1], "…" + one_line(text)[1 - width :]]
    label = "\n".join(wrapped).replace("$", r"\$")
    # A legend leaves out a label that starts with an underscore.
    return " " + label if label.startswith("_") else label


def figure_and_axes(
    ax: Any, size: tuple[float, float] = (6.0, 4.0), panels: int = 1, columns: int = 1
) -> tuple[Figure, list[Axes]]:
    """The caller's axes, one for each panel, or those of a new figure of `size` inches."""
    if ax is not None:
        axes = list(np.ravel(ax))
        if len(axes) < panels or not all(isinstance(each, Axes) for each in axes):
            raise DataError(
                f"This plot has {panels} panel{'s' * (panels > 1)}. Pass a matplotlib Axes for "
                f"each, as from plt.subplots(1, {panels}), or leave ax out."
            )
        return axes[0].figure.figure, axes[:panels]
    figure = plt.figure(figsize=size, layout="constrained", FigureClass=ShownOnce)
    grid = figure.add_gridspec(-(-panels // columns), columns)
    axes = [figure.add_subplot(grid[position]) for position in range(panels)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def legend(
    ax: Axes,
    handles: Sequence[Any],
    labels: Sequence[str],
    outside: Any,
    across: int = 1,
    title: str | None = None,
) -> None:
    """At `outside` on a figure of our own. With None, inside the caller's axes."""
    if outside is None:
        ax.legend(handles, labels, title=title, fontsize=8)
    else:
        ax.figure.legend(
            handles, labels, loc=outside, ncols=across, title=title, frameon=False, fontsize=9
        )


def footnote(ax: Axes, note: str, across_figure: bool) -> None:
    """Small print under a figure of our own, or under the caller's axes."""
    if not note:
        return
    if across_figure:
        width = int(14 * ax.figure.bbox.width / ax.figure.dpi)
        label = plain_label(note, width)
        ax.figure.supxlabel(label, fontsize=8, color=GREY, x=0.01, ha="left")
    else:
        ax.set_xlabel(f"{ax.get_xlabel()}\n{plain_label(note, 60)}", fontsize=8)


def panel_columns(panels: int) -> int:
    return 2 if panels == 4 else min(panels, 3 if panels < 7 or panels == 9 else 4)


def save_figure(figure: Figure, file: Any, file_format: str | None = None) -> None:
    """Write a figure that nobody will show, sharp enough to print, and close it."""
    try:
        figure.savefig(file, format=file_format, dpi=200)
    finally:
        plt.close(figure)

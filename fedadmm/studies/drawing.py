"""What a study's page is made of, and the drawing that its figures share.

Every rank imports the studies, so matplotlib is loaded only once something is drawn.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.report.style import new_figure
from fedadmm.studies.results import standard_errors

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Look = dict[str, Any]
BANDS = "Bands are two standard errors of the mean either side."
AXES = {
    "round": "round T",
    "bytes": "bytes along edges",
    "edge_bytes": "bytes along edges",
    "all_bytes": "all bytes, with set-up and control",
}
DISTANCE = "distance ‖Θ − Θ̂‖²/V"


class Picture(NamedTuple):
    """Becomes NAME.png and NAME.pdf."""

    name: str
    figure: Figure
    caption: str


class Tabulation(NamedTuple):
    """A table, which is printed too."""

    caption: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]


Part = Picture | Tabulation | str


def look(colour: str, line: Any = "-", marker: str = "") -> Look:
    return {"color": colour, "linestyle": line, "marker": marker}


def panels(count: int, columns: int = 3, height: float = 2.9, **shared: Any) -> list[Axes]:
    """In rows, with room for a legend beneath."""
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = new_figure(9.0, 0.7 + rows * (height if count > 1 else 3.7))
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).ravel())
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def band(ax: Axes, x: Floats, values: Floats, label: str, look: Look, log: bool = True) -> None:
    """The mean of the (replicates, x) `values`. For a `log` axis, the band is that of its log."""
    mean, margin = values.mean(axis=0), 2 * standard_errors(values)
    low, high = mean - margin, mean + margin
    if log:
        factor = np.exp(margin / np.maximum(mean, 1e-300))
        low, high = mean / factor, mean * factor
    ax.plot(x, mean, label=label, **look)
    if len(x) == 1:
        ax.errorbar(x, mean, np.nan_to_num([mean - low, high - mean]), fmt="o", c=look["color"])
    ax.fill_between(x, low, high, color=look["color"], alpha=0.16, linewidth=0)


def figure_of(ax: Axes) -> Figure:
    return cast("Figure", ax.figure)


def finished(axes: list[Axes], x: str = "", y: str = "", columns: int = 4) -> Figure:
    """Label the outer axes, and put one legend under all."""
    figure = figure_of(axes[0])
    entries: dict[str, Any] = {}
    for ax in axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        place = ax.get_subplotspec()
        if x and place and place.is_last_row():
            ax.set_xlabel(x)
        if y and place and place.is_first_col():
            ax.set_ylabel(y)
    how: Look = {"loc": "outside lower center", "handlelength": 2.8, "fontsize": 8.5}
    figure.legend(entries.values(), entries, ncols=columns, **how)
    return figure

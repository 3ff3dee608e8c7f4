"""What a study's page is made of, and the drawing that its figures share.

Every rank imports the studies, so matplotlib is loaded only once something is drawn.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.report.style import PALETTE, new_figure
from fedadmm.studies.results import standard_errors

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Look = dict[str, Any]
BANDS = "Bands are two standard errors of the mean either side."
LABELS = {
    "round": "round T",
    "edge_bytes": "bytes along edges",
    "all_bytes": "all bytes, with set-up and control",
    "distance": "distance ‖Θ − Θ̂‖²/V",
    "error": "error ‖Θ − Θ*‖²/V",
    "fidelity": "graph fidelity",
    "test_loss": "held-out loss",
    "log_loss": "log-loss",
}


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


def look(number: int) -> Look:
    """Of a figure's line: the colours in turn, and then again with dashes."""
    turn, colour = divmod(number, len(PALETTE))
    return {"color": PALETTE[colour], "linestyle": ("-", "--", "-.", ":")[turn % 4]}


def panels(count: int, **shared: Any) -> list[Axes]:
    """In rows, with room for a legend beneath."""
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    figure = new_figure(9.0, 0.7 + rows * (3.1 if count > 1 else 3.7))
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).ravel())
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def band(ax: Axes, x: Floats, values: Floats, label: str, look: Look, log: bool = True) -> None:
    """The mean of the (replicates, x) `values`. For a `log` axis, the band is that of its log."""
    values = np.maximum(values, 1e-30) if log else values
    mean, margin = values.mean(axis=0), 2 * standard_errors(values)
    low, high = mean - margin, mean + margin
    if log:
        factor = np.exp(margin / mean)
        low, high = mean / factor, mean * factor
    ax.plot(x, mean, label=label, **look)
    if len(x) == 1:
        ax.errorbar(x, mean, np.nan_to_num([mean - low, high - mean]), fmt="o", c=look["color"])
    ax.fill_between(x, low, high, color=look["color"], alpha=0.16, linewidth=0)


def finished(axes: list[Axes], x: str = "", y: str = "") -> Figure:
    """Label the outer axes, and put one legend under all."""
    figure = cast("Figure", axes[0].figure)
    entries: dict[str, Any] = {}
    for ax in axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        place = ax.get_subplotspec()
        if x and place and place.is_last_row():
            ax.set_xlabel(LABELS.get(x, x))
        if y and place and place.is_first_col():
            ax.set_ylabel(LABELS.get(y, y))
    how: Look = {"loc": "outside lower center", "handlelength": 2.8, "fontsize": 8.5}
    if entries:
        columns = min(5, 115 // (max(map(len, entries)) + 9))
        figure.legend(entries.values(), entries, ncols=columns, **how)
    return figure

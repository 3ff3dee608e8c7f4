"""The look that all figures share."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, MUTED, FAINT, GRID = "#1d2733", "#5b6775", "#aab3bd", "#e8ebef"
# Okabe and Ito's colours, then three of Paul Tol's: both sets are made for colour-blind readers.
BLUE, ORANGE, GREEN, PINK = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
RED, SKY, INDIGO, SAND, WINE = "#d55e00", "#56b4e9", "#332288", "#bbaa44", "#882255"
PALETTE = (BLUE, ORANGE, GREEN, PINK, RED, SKY, INDIGO, SAND, WINE)
RULE: dict[str, Any] = {"color": MUTED, "linewidth": 0.8}
GUIDE: dict[str, Any] = {"color": INK, "linestyle": ":", "linewidth": 1.2}
KEY_ABOVE: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 3}
UNDATED = {"CreationDate": None}
CROWD = 1500
"""More marks than this are drawn as pixels, which keeps the page small."""

_SETTINGS: dict[Any, Any] = {
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,  # a name may hold dollar signs
    "axes.formatter.useoffset": False,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # which spares a search for room
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.prop_cycle": f"cycler(color={list(PALETTE)})",
    "grid.color": GRID,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "lines.linewidth": 1.7,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.fonttype": "none",  # the browser sets the text, in any script
    "svg.hashsalt": "fedadmm",
    "savefig.dpi": 150,
}


@contextmanager
def styled() -> Iterator[None]:
    with style.context(_SETTINGS, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def rendered(figure: Figure, form: str) -> bytes:
    """The same bytes for the same figure: they hold no date. It is laid out only once."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    file = io.BytesIO()
    figure.savefig(file, format=form, metadata={"svg": {"Date": None}, "pdf": UNDATED}.get(form))
    return file.getvalue()


def log_scale(ax: Axes, which: str) -> None:
    """A logarithmic "x" or "y" axis, labelled in plain text. Call it once the data are drawn."""
    axis = ax.xaxis if which == "x" else ax.yaxis
    ax.set(**{f"{which}scale": "log"})
    ax.autoscale_view()
    low, high = sorted(axis.get_view_interval())
    decades = math.log10(high / low)
    marks = ticker.LogLocator(subs=(1, 2, 5) if decades < 2.3 else (1,), numticks=8)
    axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]) if decades < 0.7 else marks)
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter("{x:,g}")


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """For marks at y = 0, 1, 2, ..., from the top down."""
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.3, -0.7)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)

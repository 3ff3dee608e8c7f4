"""The look that all figures share. Importing it does not load matplotlib."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INK, MUTED, FAINT, GRID = "#1d2733", "#5b6775", "#aab3bd", "#e8ebef"
# Okabe and Ito's colours, then three of Paul Tol's: both sets are made for colour-blind readers.
BLUE, ORANGE, GREEN, PINK = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
RED, SKY, INDIGO, SAND, WINE = "#d55e00", "#56b4e9", "#332288", "#bbaa44", "#882255"
PALETTE = (BLUE, ORANGE, GREEN, PINK, RED, SKY, INDIGO, SAND, WINE)

_SETTINGS: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,  # a name may hold dollar signs
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.edgecolor": FAINT,
    "axes.facecolor": "white",
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.axisbelow": True,
    "axes.grid": True,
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
    "figure.facecolor": "white",
    "svg.fonttype": "none",  # the browser sets the text, in any script
    "svg.hashsalt": "fedadmm",
    "pdf.fonttype": 42,
}


@contextmanager
def styled() -> Iterator[None]:
    import matplotlib

    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def new_figure(width: float, height: float) -> Figure:
    """In inches. It belongs to no window, so it needs no display and no closing."""
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def rendered(figure: Figure, form: Literal["svg", "png", "pdf"], dpi: int = 150) -> bytes:
    """The same bytes for the same figure: they hold no date."""
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": None}[form]
    file = io.BytesIO()
    figure.savefig(file, format=form, dpi=dpi, metadata=undated)
    return file.getvalue()


def write_pdf(figures: list[Figure], file: BinaryIO) -> None:
    """A page for each."""
    from matplotlib.backends.backend_pdf import PdfPages

    with PdfPages(file, metadata={"CreationDate": None}) as pages:
        for figure in figures or [new_figure(1, 1)]:
            pages.savefig(figure, dpi=150)


def short(name: str, most: int = 24) -> str:
    """A user's name as a label: printable, on one line, and cut in the middle if long."""
    if not name.isprintable():
        name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= most else f"{name[: most - 7]}…{name[-6:]}"


def log_scale(ax: Axes, which: Literal["x", "y"]) -> None:
    """A logarithmic axis, labelled in plain text. Call it once the data are drawn."""
    from matplotlib import ticker

    axis = ax.xaxis if which == "x" else ax.yaxis
    (ax.set_xscale if which == "x" else ax.set_yscale)("log")
    ax.autoscale_view()
    low, high = sorted(axis.get_view_interval())
    decades = math.log10(high / low)
    if decades < 0.7:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        axis.set_major_locator(
            ticker.LogLocator(subs=(1, 2, 5) if decades < 2.3 else (1,), numticks=8)
        )
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter("{x:,g}")

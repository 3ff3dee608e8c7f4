"""The devices where they are: as areas if the graph came from polygons, or else as points."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.colors import BoundaryNorm
from matplotlib.path import Path

from fedadmm.arrays import Floats
from fedadmm.errors import InputError
from fedadmm.report.colours import add_scale, diverging, gradient, read_values, shades
from fedadmm.report.findings import Findings, Sheet
from fedadmm.report.style import short
from fedadmm.report.wording import as_compared, label_of, level_label, ratio_of, term_of_interest


def has_map(found: Findings) -> bool:
    return found.has("outlines") or found.has("places")


def height_over_width(found: Findings) -> float:
    width, height = np.ptp(_projected(found["outlines" if found.has("outlines") else "places"]), 0)
    return float(np.clip(height / (width or 1), 0.3, 1))


def coefficient_map(ax: Axes, found: Findings, term: str | None = None) -> None:
    """Each device where it is, coloured by its coefficient of `term`, or of the most telling."""
    j = term_of_interest(found) if term is None else found.column(term)
    if found.has("levels") and not found.is_slope[j] and (term is None or found.slopes.size):
        return level_map(ax, found)
    values, is_ratio = read_values(found, j), bool(found.ratio_name and found.is_slope[j])
    scale = diverging(values, True) if is_ratio else gradient(values)
    return _map(ax, found, values, scale, label_of(found, j))


def level_map(ax: Axes, found: Findings) -> None:
    """Each device where it is, coloured by its level against the average device."""
    values = as_compared(found, np.where(found.regular, found["levels"].numbers("level"), np.nan))
    _map(ax, found, values, diverging(values, bool(found.ratio_name)), level_label(found))


def exceedance_map(ax: Axes, found: Findings) -> None:
    """Each device where it is, coloured by the chance that its level is above the average."""
    scale = ScalarMappable(BoundaryNorm([0, 0.05, 0.2, 0.8, 0.95, 1], 256), "PuOr_r")
    _map(ax, found, found["levels"].numbers("p_above"), scale, "chance of being above average")


def uncertainty_map(ax: Axes, found: Findings, term: str | None = None) -> None:
    """Each device where it is, coloured by the standard error of that coefficient."""
    j = term_of_interest(found) if term is None else found.column(term)
    errors = np.where(found.regular, found.by_device("std_error")[:, j], np.nan)
    if np.isnan(errors).all():
        raise InputError("This run has no standard errors. Fit with --lam auto.")
    what = f"the log {ratio}" if (ratio := ratio_of(found, j)) else short(found.columns[j])
    _map(ax, found, errors, gradient(errors, "magma_r"), f"standard error of {what}")


def _map(ax: Axes, found: Findings, values: Floats, scale: ScalarMappable, label: str) -> None:
    if found.has("outlines"):
        fill_areas(ax, found, shades(values, scale))
    elif found.has("places"):
        width = float(np.clip(90 / np.sqrt(len(values)), 1.2, 14))
        look: dict[str, Any] = {"edgecolors": "#0003", "linewidths": width / 20}
        x, y = points(found).T
        ax.scatter(x, y, width**2, shades(values, scale), rasterized=len(x) > 1500, **look)
        _frame(ax)
    else:
        raise InputError(
            "This run does not know where its devices are. Fit with --coordinates, or with "
            "polygons as the --graph."
        )
    add_scale(ax, scale, label, location="bottom", aspect=30)


def points(found: Findings) -> Floats:
    """(V, 2) on the page."""
    placed = np.full((len(found.names), 2), np.nan)
    placed[found.devices("places")] = _projected(found["places"])
    return placed


def fill_areas(ax: Axes, found: Findings, colours: Floats) -> None:
    """A hole runs against its exterior, so one path per device leaves it unfilled."""
    device = found.devices("outlines")
    order = np.argsort(device, kind="stable")
    device, ring = device[order], found["outlines"].numbers("ring")[order]
    corners = _projected(found["outlines"])[order]
    codes = np.where(np.diff(ring, prepend=np.nan) != 0, Path.MOVETO, Path.LINETO)
    drawn, starts = np.unique(device, return_index=True)
    areas = PathCollection(
        list(map(Path, np.split(corners, starts[1:]), np.split(codes, starts[1:]))),
        facecolors=colours[drawn],
        edgecolors="#0004",
        linewidths=float(np.clip(5 / np.sqrt(len(drawn)), 0.05, 0.6)),
        rasterized=len(corners) > 10_000,
    )
    ax.add_collection(areas, autolim=False)
    ax.update_datalim(corners)
    _frame(ax)


def _projected(table: Sheet) -> Floats:
    """Degrees become equirectangular about the middle, which may be on the date line."""
    if "longitude" not in table.columns:
        return np.column_stack([table.numbers("x"), table.numbers("y")])
    east, north = table.numbers("longitude"), table.numbers("latitude")
    middle = np.degrees(np.angle(np.exp(1j * np.radians(east)).mean()))
    around = (east - middle + 180) % 360 - 180
    east = around if np.ptp(around) < np.ptp(east) - 10 else east
    return np.column_stack([east * np.cos(np.radians(north.mean())), north])


def _frame(ax: Axes) -> None:
    ax.set_aspect("equal", adjustable="datalim")
    ax.margins(0.04)
    ax.autoscale_view()
    ax.set_axis_off()

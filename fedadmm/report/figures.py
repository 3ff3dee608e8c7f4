"""The figures of a fit: its coefficients, its edge tests, its tuning and its rounds."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError, some
from fedadmm.report import markup
from fedadmm.report.colours import add_scale, device_colours, explain_colours
from fedadmm.report.findings import Findings, Sheet, evenly
from fedadmm.report.markup import Html
from fedadmm.report.style import (
    BLUE,
    GREEN,
    INK,
    MUTED,
    ORANGE,
    RED,
    log_scale,
    new_figure,
    rendered,
    short,
)
from fedadmm.report.wording import noun

Plot = Callable[[Axes, Findings], None]


def picture(plots: Plot | list[Plot], found: Findings, height: float, description: str) -> Html:
    """One plot, or several side by side."""
    figure, plots = new_figure(9.0, height), plots if isinstance(plots, list) else [plots]
    for k, plot in enumerate(plots, 1):
        plot(figure.add_subplot(1, len(plots), k), found)
    svg = rendered(figure, "svg")
    figure.set_layout_engine(None)  # the PDF keeps this layout
    found.drawn.append(figure)
    return markup.figure(svg, description)


_MOST_ROWS = 200
_NAMES = ("device", "source", "target", "term")  # text, even where it looks like a number


def excerpt(found: Findings, name: str, title: str, order: Ints | None = None) -> Html:
    """The first rows of one of the run's tables, or the first of `order`, folded away."""
    table = found[name]
    head, order = table.columns[:MOST_COLUMNS], np.arange(table.rows) if order is None else order
    rows = [[_value(table, column, k) for column in head] for k in order[:_MOST_ROWS].tolist()]
    if len(rows) < len(order) or head != table.columns:
        title += f" ({name}.csv has the rest)"
    return markup.folded(title, markup.table(head, rows))


def _value(table: Sheet, column: str, row: int) -> float | str:
    cell = table.cell(column, row)
    try:
        return short(cell, 40) if column in _NAMES else float(cell)
    except ValueError:
        return short(cell, 200)


MOST_COLUMNS, MOST_DEVICES = 25, 600
_NAMED = 64


def coefficients(ax: Axes, found: Findings) -> None:
    """A cell per device and coefficient: its departure from the mean over all devices."""
    order = np.lexsort((found.clusters, found.effects[:, found.by_variation[0]]))
    order = order[found.regular[order]]
    shown = order[evenly(len(order), MOST_DEVICES)]
    columns = found.most_varied(MOST_COLUMNS)
    cells = (found.effects[shown] - found.effects[found.regular].mean(axis=0))[:, columns].T
    reach = max(
        float(np.quantile(np.abs(cells), 0.995)), 1e-9 * np.abs(found.effects).max(), 1e-300
    )
    image = ax.imshow(cells, "RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="none")
    ax.set_yticks(range(len(columns)), [short(found.columns[j]) for j in columns])
    name_devices(ax.xaxis, found, shown)
    _as_cells(ax, image, f"departure from the mean {noun(found, 1)}", aspect=25)


def effects(ax: Axes, found: Findings) -> None:
    """A row per slope, with a dot for each cluster and a bar for the mean over all devices."""
    columns = found.most_varied(MOST_COLUMNS, slopes_only=True)
    if not len(columns):
        raise InputError("This model has an intercept only, so there are no slopes to draw.")
    labels = found.largest_first[evenly(len(found.sizes), 150)]
    first = np.unique(found.clusters, return_index=True)[1][labels]
    values, rows = found.effects[first][:, columns], np.arange(len(columns))
    areas = 12 + 60 * np.sqrt(found.sizes[labels] / len(found.names))
    ax.axvline(0, color=MUTED, linewidth=0.8)
    ax.scatter(
        values.ravel(),
        np.tile(rows, len(labels)),
        np.repeat(areas, len(rows)),
        np.repeat(device_colours(found)[first], len(rows), axis=0),
        alpha=0.85,
        edgecolors="white",
        linewidths=0.4,
        zorder=3,
        rasterized=values.size > 1500,
    )
    ax.vlines(found.effects.mean(axis=0)[columns], rows - 0.35, rows + 0.35, INK, zorder=4)
    ax.set_yticks(rows, [short(found.columns[j]) for j in columns])
    ax.set_ylim(len(rows) - 0.4, -0.6)
    scaled = any(spread != 1 for spread in found.record["scaling"]["spread"])
    ax.set_xlabel("coefficient" + " per standard deviation of the predictor" * scaled)
    ax.grid(False, axis="x")
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    explain_colours(ax, found)


def name_devices(axis: Axis, found: Findings, shown: Ints, most: int = _NAMED) -> None:
    """Label an axis on which the devices `shown` stand at 0, 1, 2, ..."""
    if len(shown) > most:
        total = len(found.names)
        axis.set_ticks([])
        axis.set_label_text(
            f"{len(shown):,} of " * (len(shown) < total) + f"{total:,} {noun(found)}"
        )
        return
    names = [short(found.names[u], 18) for u in shown]
    tight = axis.axis_name == "x" and len(names) * (1 + max(map(len, names))) > 100  # type: ignore[attr-defined]
    axis.set_ticks(range(len(names)), names, rotation=90 * tight, size=7 if len(names) > 30 else 8)


FLOOR = 1e-20
_MOST_POINTS = 1000


def edge_tests(ax: Axes, found: Findings) -> None:
    """The edges' p-values in ascending order, marked as dropped or kept."""
    if not found.has("edges", "p_value"):
        raise InputError("No edge was tested in this run. Fit with --select-edges.")
    p = found["edges"].numbers("p_value")
    order = np.argsort(p, kind="stable")[: int(np.isfinite(p).sum())]
    for kept, word, colour, marker in ((False, "dropped", RED, "x"), (True, "kept", BLUE, "o")):
        places = np.flatnonzero(found.kept[order] == kept)
        label, places = f"{len(places):,} {word}", places[evenly(len(places), _MOST_POINTS)]
        ax.plot(places + 1, np.maximum(p[order[places]], FLOOR), marker, color=colour, label=label)
    ax.set(xlabel="tested edges, in order of evidence", ylabel="p-value", yscale="log")
    ax.set_ylim(min(max(p[order].min(initial=1), FLOOR), 0.01) / 5, 5)
    log_scale(ax, "y")
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    ax.legend(loc="lower right")


_MOST_LINES = 300


def validation(ax: Axes, found: Findings) -> None:
    """The held-out loss by λ, or for FedKNN by the number of neighbours."""
    if not (found.has("validation") or found.has("neighbors")):
        raise InputError("This run has no validation curve. Fit with --lam or --neighbors on auto.")
    name = "lam" if found.has("validation") else "neighbors"
    table = found["validation" if name == "lam" else name]
    loss = table.numbers("loss")
    finite = np.isfinite(loss)
    x, loss = _places(table.numbers(name))[finite], loss[finite]
    ax.plot(x, loss, marker="o", color=BLUE)
    if name == "lam":
        margin = table.numbers("standard_error")[finite]
        ax.fill_between(x, loss - margin, loss + margin, color=BLUE, alpha=0.15, linewidth=0)
    ax.set_ylabel("minus the log evidence per row" if found.by_evidence else "held-out loss")
    _frame(ax, found, name, table.numbers(name))


def clusters(ax: Axes, found: Findings) -> None:
    """The number of clusters by λ or, under a penalty that never fuses, the models' spread."""
    if not found.has("path"):
        raise InputError("This run has no λ path. Fit with --lam auto, or give a --lam-path.")
    table, fuses = found["path"], found.settings.get("penalty") != "squared"
    lam = table.numbers("lam")
    ax.plot(_places(lam), table.numbers("clusters" if fuses else "spread"), marker="o", color=BLUE)
    ax.set_ylabel("clusters" if fuses else "spread of the models")
    ax.set_ylim(0, 1.08 * ax.get_ylim()[1])
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=fuses, steps=[1, 2, 5, 10]))
    _frame(ax, found, "lam", lam)


def path(ax: Axes, found: Findings) -> None:
    """A line per device along λ, for the coefficient in which the devices differ most.

    For a run too large to keep those paths, the number of clusters.
    """
    if not found.has("path_coefficients"):
        return clusters(ax, found)
    table, size = found["path_coefficients"], len(found.names)
    columns = found.slopes if len(found.slopes) else np.arange(len(found.columns))
    slopes = np.stack([table.numbers(table.columns[2 + j]).reshape(-1, size) for j in columns])
    j = int((slopes[:, 0].std(axis=1) * found.scales[columns]).argmax())
    lam, shown = table.numbers("lam")[::size], evenly(size, _MOST_LINES)
    lines = [np.column_stack([_places(lam), line]) for line in slopes[j].T[shown]]
    width = float(np.clip(8 / np.sqrt(len(shown)), 0.5, 1.7))
    colours = device_colours(found)[shown]
    ax.add_collection(LineCollection(lines, colors=colours, linewidths=width, alpha=0.85))
    if len(lam) == 1:
        ax.scatter(np.repeat(_places(lam), len(shown)), slopes[j, 0, shown], 12, colours)
    ax.set_ylabel(f"coefficient of {short(found.columns[columns[j]])}")
    explain_colours(ax, found)
    return _frame(ax, found, "lam", lam)


def _places(values: Floats) -> Floats:
    """On a logarithmic axis, 0 stands a decade left of the rest."""
    return np.where(values > 0, values, values[values > 0].min(initial=1.0) / 10)


def _frame(ax: Axes, found: Findings, name: str, values: Floats) -> None:
    """A logarithmic axis with a mark at the value in force."""
    chosen = found.settings.get(name)
    if isinstance(chosen, int | float) and chosen > 0:
        ax.axvline(chosen, color=INK, linestyle=":", linewidth=1.2)
    log_scale(ax, "x")
    label = "λ" if name == "lam" else "neighbours m"
    ax.set_xlabel(label + " (the leftmost point is 0)" * bool((values == 0).any()))


_MEASURES = {
    "primal_residual": ("primal residual", BLUE),
    "dual_residual": ("dual residual", ORANGE),
}


def convergence(ax: Axes, found: Findings) -> None:
    """The residuals by round, or for a method without them, the objective."""
    trace = found["trace"]
    rounds = trace.numbers("round")
    at = evenly(len(rounds), 1000)
    marker = "o" if len(at) <= 30 else ""
    measures = [name for name in trace.columns if name in _MEASURES]
    for name in measures:
        label, colour = _MEASURES[name]
        values = np.maximum(trace.numbers(name)[at], 1e-17)
        ax.plot(rounds[at], values, marker=marker, color=colour, label=label)
    if measures:
        tol = found.settings.get("tol")
        if tol and not found.noisy:
            ax.axhline(tol, color=MUTED, linestyle=":", linewidth=1.2, label="tolerance")
        log_scale(ax, "y")
        ax.set_ylabel("largest relative residual")
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3)
    else:
        ax.plot(rounds[at], trace.numbers("objective")[at], marker=marker, color=GREEN)
        ax.set_ylabel("objective")
    if found.noisy:
        log_scale(ax, "x")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    ax.set_xlabel("round")


MEASURED = {"distance": "squared distance to the reference", "test_loss": "loss on the test rows"}
_COSTS = {"round": "round", "edge_bytes": "bytes sent along edges"}


def trace(ax: Axes, found: Findings, measure: str = "distance", by: str = "round") -> None:
    """The `measure`, "distance" or "test_loss", `by` "round" or by "edge_bytes"."""
    if measure not in MEASURED or by not in _COSTS:
        raise InputError(f"Give a measure= of {some(MEASURED)}, and a by= of {some(_COSTS)}.")
    if not (found.has("trace", measure) and found.has("trace", by)):
        raise InputError(f"This run did not trace {measure}. Fit with --reference or --test-data.")
    cost, value = found["trace"].numbers(by), found["trace"].numbers(measure)
    logarithmic = measure == "distance" and bool((value > 0).any())
    at = np.flatnonzero((cost > 0) & np.isfinite(value) & ((value > 0) | (not logarithmic)))
    at = at[np.unique(np.geomspace(1, len(at), 1000).round().astype(int)) - 1] if len(at) else at
    ax.plot(cost[at], value[at], marker="o" if len(at) <= 30 else "", color=BLUE)
    log_scale(ax, "x")
    if logarithmic:
        log_scale(ax, "y")
    ax.set(xlabel=_COSTS[by], ylabel=MEASURED[measure])


def attendance(ax: Axes, found: Findings) -> None:
    """A row per device, least present first, and a column per span of rounds: who was absent."""
    if not found.has("attendance"):
        raise InputError("No device was ever absent in this run, so there is nothing to draw.")
    table = found["attendance"]
    devices, row = np.unique(found.devices("attendance"), return_inverse=True)
    firsts, column = np.unique(table.numbers("first_round"), return_inverse=True)
    absent = np.zeros((len(devices), len(firsts)))
    absent[row, column] = 1 - table.numbers("present")
    order = np.argsort(-absent.mean(axis=1), kind="stable")
    last = table.numbers("last_round").max()
    span = firsts[1] - firsts[0] if len(firsts) > 1 else last
    image = ax.imshow(
        absent[order],
        "Blues",
        vmin=0,
        vmax=1,
        aspect="auto",
        interpolation="none",
        extent=(0, span * len(firsts), len(devices) - 0.5, -0.5),
    )
    ax.set_xlim(0, last)
    ax.set_xlabel("round")
    name_devices(ax.yaxis, found, devices[order], 40)
    _as_cells(ax, image, "rounds missed", format=PercentFormatter(1))


def _as_cells(ax: Axes, image: Any, label: str, **how: Any) -> None:
    """A colour bar, and no frame, grid or tick marks, as suits a picture made of cells."""
    ax.grid(False)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    add_scale(ax, image, label, **how)

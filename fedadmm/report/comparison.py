"""The report of `compare`: which method won, by how much, and for which devices."""

from collections.abc import Callable, Iterator

import numpy as np
from matplotlib.axes import Axes

from fedadmm.errors import InputError
from fedadmm.report import markup
from fedadmm.report.figures import excerpt, picture
from fedadmm.report.findings import Findings, evenly
from fedadmm.report.markup import Html
from fedadmm.report.style import BLUE, GREEN, INK, MUTED, RED, log_scale

_MOST_DEVICES = 300


def verdict(found: Findings, name: str) -> Html:
    record, table = found.record, found["comparison"]
    best = table.text("label")[table.text("method").index(record["best"])]
    title = f"{best} has the lowest held-out {record['measure']}"
    command, text = f"fedadmm compare · {name}", " ".join(record["verdict"])
    return markup.header(command, title, [text], found.notes, tone="good")


def comparison(ax: Axes, found: Findings) -> None:
    """Each method's held-out loss above the best's, with two paired standard errors."""
    if not found.has("comparison"):
        raise InputError("This run is not a comparison. Name the --out folder of compare.")
    table = found["comparison"]
    order = np.argsort(table.numbers("loss"), kind="stable")
    unit = 100 / (abs(table.numbers("loss")[order[0]]) or 1.0)
    excess, margin = (unit * table.numbers(name)[order] for name in ("excess", "excess_se"))
    margin, rows = 2 * np.nan_to_num(margin), np.arange(len(order))
    # One hopeless method must not squeeze the contest into a corner.
    finite = np.isfinite(excess)
    reach = min((excess + margin)[finite].max(), 5 * np.median((excess + margin)[finite])) or 1.0
    inside = excess <= reach
    ax.axvline(0, color=MUTED, linewidth=0.8)
    ax.errorbar(excess[inside], rows[inside], xerr=margin[inside], fmt="o", color=BLUE)
    ax.plot(0, 0, "o", color=GREEN, markersize=8, zorder=4)
    for row in rows[~inside]:
        text = f"{excess[row]:,.0f}% →" if finite[row] else "no finite loss"
        ax.text(1.08 * reach, row, text, color=BLUE, ha="right", va="center_baseline")
    ax.set_yticks(rows, np.array(table.text("label"))[order])
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.set_xlim(min((excess - margin)[inside].min(), 0) - 0.03 * reach, 1.08 * reach)
    ax.set_xlabel(f"{found.record['measure']} above the best's, in per cent")


def gains(ax: Axes, found: Findings) -> None:
    """A dot per device and method: its held-out loss, as a multiple of its loss alone."""
    devices, table = found["devices"], found["comparison"]
    alone, labels = devices.numbers("local"), table.text("label")
    methods = table.text("method")
    order = [k for k in np.argsort(table.numbers("loss"), kind="stable") if methods[k] != "local"]
    for row, k in enumerate(order):
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = devices.numbers(methods[k]) / alone
        ratios = ratios[~np.isnan(ratios)].clip(1 / 8, 8)
        shown = ratios[evenly(len(ratios), _MOST_DEVICES)]
        jitter = (np.arange(len(shown)) * 0.618 + 0.5) % 1 * 0.5 - 0.25
        ax.scatter(shown, row + jitter, 14, np.where(shown > 1, RED, BLUE), alpha=0.6, linewidths=0)
        if len(ratios):
            ax.vlines(np.median(ratios), row - 0.38, row + 0.38, INK)
    ax.axvline(1, color=MUTED, linewidth=0.8)
    log_scale(ax, "x")
    ax.set_yticks(range(len(order)), [labels[k] for k in order])
    ax.set_ylim(len(order) - 0.4, -0.6)
    ax.set_xlabel("a device's held-out loss, as a multiple of its loss alone")


def method_parts(found: Findings) -> Iterator[Html]:
    table = found["comparison"]
    text = "How far each method is behind. Bars are two standard errors of that difference."
    yield picture(comparison, found, 0.9 + 0.28 * len(table.text("label")), text)
    columns = {
        "loss": found.record["measure"].capitalize(),
        "loss_se": "Standard error",
        "accuracy": "Accuracy",
        "worse_than_alone": "Devices worse than alone",
        "seconds": "Seconds",
        "bytes_sent": "Bytes sent",
    }
    values = {head: table.numbers(name) for name, head in columns.items() if name in table.columns}
    if found.record["ranks"] == 1:
        values.pop("Bytes sent", None)
    labels, order = table.text("label"), np.argsort(table.numbers("loss"), kind="stable")
    rows = [[labels[k], *(column[k] for column in values.values())] for k in order]
    yield markup.table(["Method", *values], rows)
    yield excerpt(found, "splits", "Each split, with the settings chosen")


def device_parts(found: Findings) -> Iterator[Html]:
    count = len(found["comparison"].text("method"))
    if found.has("devices", "local") and count > 1:
        text = (
            "Who gains. Each dot is a device: left of 1 it does better than alone. The bar is the "
            "median, and dots beyond a factor of 8 stand at the edge."
        )
        yield picture(gains, found, 0.6 + 0.36 * count, text)


SECTIONS: dict[str, Callable[[Findings], Iterator[Html]]] = {
    "The methods": method_parts,
    "The devices": device_parts,
}

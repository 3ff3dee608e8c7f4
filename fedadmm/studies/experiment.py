"""The study that a file describes: its tables, its fitted rates and its page."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedadmm.arrays import Columns
from fedadmm.errors import Notes, counted, some
from fedadmm.network.world import World
from fedadmm.report.style import PALETTE, log_scale, short
from fedadmm.studies.base import Study
from fedadmm.studies.design import Design
from fedadmm.studies.drawing import (
    AXES,
    BANDS,
    DISTANCE,
    Part,
    Picture,
    Tabulation,
    band,
    figure_of,
    finished,
    look,
    panels,
)
from fedadmm.studies.fits import Fits
from fedadmm.studies.results import ARRIVED, Average, Results, Row, arrival, final, with_all_bytes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SAME_START = "Every solver starts from the same point, with no slopes."
ACCOUNTING = (
    "Bytes are counted as if each device had its own rank. Those along edges are the rounds' "
    "messages. Those of set-up and control are the sums and broadcasts over all devices that "
    "check and standardize the data, find the pooled curvature, choose what was left open, adapt "
    "ρ and test for convergence."
)
FLOOR = 1e-14
"""A distance below this is near the solvers' tolerance, and tells nothing of their rate."""
_RESERVED = ("distance",)  # a flag of FedKNN


class Experiment(Study[Design]):
    """Making one is collective over `world`, and tries every fit."""

    def __init__(self, design: Design, seed: int, notes: Notes, world: World) -> None:
        super().__init__(design, seed, notes)
        self.fits, self.spans_ranks = Fits(design, world), world.size > 1
        self.digest = self.fits.check(seed, notes)
        self.title = design.top.get("title") or f"The study {Path(design.path).name}"
        given = [
            {f"{k}_setting" if k in _RESERVED else k: _plain(v) for k, v in cell.settings.items()}
            for cell in self.fits.cells
        ]
        varying = _varying(given)
        self.common = {name: value for name, value in given[0].items() if name not in varying}
        self.labels = [
            {"arm": cell.arm} | {name: settings.get(name) for name in varying}
            for cell, settings in zip(self.fits.cells, given, strict=True)
        ]
        self.keys = ("arm", *varying, "round")

    @property
    def name(self) -> str:
        return "study"

    def settings(self) -> Row:
        return self.common

    def identity(self) -> tuple[Row, Row]:
        return {"design": self.digest}, {}

    def cells(self) -> list[Row]:
        return self.labels

    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        return self.fits.measure(self.fits.cells[self.labels.index(cell)], seed)

    def tables(self, results: Results) -> dict[str, Columns]:
        rows = [label | rates(results.where(**label)) for label in self.labels]
        fitted: Columns = {name: [row[name] for row in rows] for name in rows[0]}
        return super().tables(results) | {"rates.csv": fitted}

    def page(self, results: Results) -> Iterator[Part]:
        common = ", ".join(f"{name} = {value}" for name, value in self.common.items())
        arms, cells = counted(len(self.options.arms), "arm"), counted(len(self.labels), "setting")
        yield f"{arms} in {cells}." + f" All have {common}." * bool(common)
        yield self._measures()
        yield ACCOUNTING
        broken = {row["arm"] for row in results.rows if not np.isfinite(row["distance"])}
        if broken:
            yield f"Some fits diverged, and their curves end there: {some(sorted(broken))}."
        yield self._figure(results, "round", "rounds", f"Distance by round. {BANDS}")
        yield self._rates(results)
        yield self._figure(results, "edge_bytes", "bytes", "Distance by bytes along edges.")
        caption = "Distance by all bytes: those along edges, and those of set-up and control."
        yield self._figure(with_all_bytes(results, "edge_bytes"), "all_bytes", "all-bytes", caption)
        if results.levels("test_loss"):
            yield self._figure(
                results, "round", "test-loss", "Held-out loss by round.", "test_loss"
            )

    def _measures(self) -> str:
        cells = self.fits.cells
        text = "Distance is ‖Θ − Θ̂‖²/V, from the minimiser Θ̂ of each fit's own objective"
        if any(cell.fit.get("reference", "exact") != "exact" for cell in cells):
            text += ", or from its reference"
        ahead = dict.fromkeys(cell.arm for cell in cells if cell.fit.get("start") == "pooled")
        start = f"These arms start at the pooled fit, and the rest with no slopes: {some(ahead)}."
        text += f". {start if ahead else SAME_START} One that has converged stays where it is."
        if any(cell.fit.get("method", "fusion") != "fusion" for cell in cells):
            text += " Another method is a point: where it ends, measured from fusion's minimiser."
        if any("tuned" in cell.fit for cell in cells):
            text += " A tuned arm is the best of a grid at each round; its set-up is not counted."
        return text

    def _named(self) -> dict[str, dict[str, Row]]:
        """By arm, its cells under names that give what varies within the arm."""
        named: dict[str, dict[str, Row]] = {}
        for arm in self.options.arms:
            own = [label for label in self.labels if label["arm"] == arm]
            varying = _varying(own)
            named[arm] = {", ".join(f"{k} = {one[k]}" for k in varying): one for one in own}
        return named

    def _figure(
        self, results: Results, by: str, name: str, caption: str, measure: str = "distance"
    ) -> Picture:
        """One panel while the colours last, and then one for each arm."""
        named, crowded = self._named(), len(self.labels) > len(PALETTE)
        groups = {"": _joined(named)} if not crowded else named
        axes = panels(len(groups), 2 if len(groups) == 4 else 3, sharex=True, sharey=True)
        shown = list(dict.fromkeys(text for cells in groups.values() for text in cells))
        for ax, (title, cells) in zip(axes, groups.items(), strict=True):
            ax.set_title(short(title, 32))
            for text, label in cells.items():
                turn, colour = divmod(shown.index(text), len(PALETTE))
                how = look(PALETTE[colour], ("-", "--", "-.", ":")[turn % 4])
                _draw(ax, results.where(**label), by, measure, short(text or title, 60), how)
        _frame(axes, by, logarithmic=measure == "distance")
        y = DISTANCE if measure == "distance" else "held-out loss"
        if not any(ax.lines for ax in axes):
            return Picture(name, figure_of(axes[0]), f"{caption} There is nothing to draw.")
        widest = max(len(short(text, 60)) for text in [*shown, *groups])
        return Picture(name, finished(axes, AXES[by], y, min(4, 115 // (widest + 9))), caption)

    def _rates(self, results: Results) -> Tabulation:
        rows = []
        for text, label in _joined(self._named()).items():
            found = rates(results.where(**label))
            exponent = Average(found["exponent"], found["exponent_se"]).text(".2f")
            forms = {"factor": ".4g", "arrival_round": ",.0f", "arrival_edge_bytes": ",.0f"}
            forms |= {"arrival_control_bytes": ",.0f"}
            cells = ["" if math.isnan(found[k]) else f"{found[k]:{f}}" for k, f in forms.items()]
            last = "diverged" if math.isnan(found["distance"]) else f"{found['distance']:.1e}"
            rows.append([text, last, exponent, *cells])
        return Tabulation(
            "The distance at the end; its fitted exponent of T (± one standard error) or factor "
            f"per round, whichever fits better; and the cost of getting below {ARRIVED:g}",
            ["", "distance", "exponent", "factor", "round", "edge bytes", "control bytes"],
            rows,
        )


def rates(results: Results) -> Row:
    """Of one cell. The mean distance is fitted over the last nine tenths of the rounds in which it
    is above FLOOR and the solver runs, as c·T^exponent and as c·factor^T.

    A factor is given where it fits better and the distance falls a hundredfold; else an exponent.
    """
    rounds, distances = results.curves("round", "distance")
    mean, exponent, factor = distances.mean(axis=0), Average(math.nan, math.nan), math.nan
    moving = (mean > FLOOR) & np.isfinite(mean) & np.r_[True, np.diff(mean) != 0]
    late = moving & (rounds >= rounds[moving].max(initial=0) / 10)
    if late.sum() >= 3 and np.isfinite(mean).all():
        t, logs = rounds[late], np.log(mean[late])
        power, geometric = (np.polyfit(x, logs, 1, full=True) for x in (np.log(t), t))
        if geometric[1] < power[1] and logs[0] - logs[-1] > math.log(100):
            factor = math.exp(geometric[0][0])
        else:
            window = Results([row for row in results.rows if row["round"] in t], results.keys)
            exponent = window.slope("round", "distance")
    counts = [name for name in ("edge_bytes", "control_bytes") if results.levels(name)]
    arrived = dict(zip(["round", *counts], arrival(results, *counts), strict=True))
    return {
        "distance": final(results).mean("distance").value,
        "exponent": exponent.value,
        "exponent_se": exponent.error,
        "factor": factor,
    } | {f"arrival_{k}": arrived.get(k, math.nan) for k in ("round", "edge_bytes", "control_bytes")}


def _plain(value: Any) -> Any:
    """As on the command line."""
    if isinstance(value, bool):
        return str(value).lower()
    return ",".join(map(str, value)) if isinstance(value, tuple) else value


def _varying(rows: list[Row]) -> list[str]:
    names = dict.fromkeys(name for row in rows for name in row)
    return [name for name in names if len({row.get(name) for row in rows}) > 1]


def _joined(named: dict[str, dict[str, Row]]) -> dict[str, Row]:
    return {
        f"{arm}, {text}" if text else arm: label
        for arm, cells in named.items()
        for text, label in cells.items()
    }


def _draw(ax: Axes, results: Results, by: str, measure: str, label: str, how: Row) -> None:
    """Up to where the solver stops or diverges. An answer without rounds stands at round 1."""
    rounds, values = results.curves("round", measure)
    if not len(rounds):
        return
    x = rounds.clip(1) if by == "round" else results.curves("round", by)[1].mean(axis=0)
    mean = values.mean(axis=0)
    changing = np.flatnonzero(np.r_[True, np.diff(mean) != 0])[-1]
    kept = (x > 0) & (mean < 1e100) & (np.arange(len(x)) <= changing)
    if kept.any() and measure == "distance":
        band(ax, x[kept], np.maximum(values[:, kept], 1e-30), label, how)
    elif kept.any():
        band(ax, x[kept], values[:, kept], label, how, log=False)


def _frame(axes: list[Axes], by: str, logarithmic: bool) -> None:
    """A curve that diverges leaves through the top, and one that converges through the floor."""
    from matplotlib.ticker import EngFormatter

    curves = [np.asarray(line.get_ydata(), float) for ax in axes for line in ax.lines]
    if not curves:
        return
    low, first = min(y.min() for y in curves), np.median([y[0] for y in curves])
    ends = (y[0] for y in curves if y[-1] <= y[0])
    high = min(max(y.max() for y in curves), max([100 * abs(first), *ends]))
    for ax in axes:
        if logarithmic:
            ax.set_yscale("log")
            ax.set_ylim(min(max(low / 2, FLOOR), high / 2), 2 * high)
            log_scale(ax, "y")
        log_scale(ax, "x")
        if by != "round":
            ax.xaxis.set_major_formatter(EngFormatter(unit="B"))

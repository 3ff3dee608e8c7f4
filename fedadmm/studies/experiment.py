"""The study that a file describes: its cells, its tables and its page."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fedadmm.arrays import Columns
from fedadmm.errors import Notes, counted, some
from fedadmm.network.world import World
from fedadmm.studies import figures
from fedadmm.studies.base import Study
from fedadmm.studies.design import SHIPPED, Design
from fedadmm.studies.figures import Part
from fedadmm.studies.fits import Fits
from fedadmm.studies.results import ARRIVED, Results, Row, rates

ACCOUNTING = (
    "Bytes are counted as if each device had its own rank. Those along edges are the rounds' "
    "messages. Those of set-up and control are the sums and broadcasts over all devices that "
    "check and standardize the data, find the pooled curvature, choose what was left open, adapt "
    "ρ and test for convergence."
)
_RESERVED = ("distance",)  # a flag of FedKNN


class Experiment(Study):
    """Making one is collective over `world`, and tries every fit."""

    def __init__(self, design: Design, seed: int, notes: Notes, world: World) -> None:
        self.design, self.fits, self.spans_ranks = design, Fits(design, world), world.size > 1
        self.name = design.name if design.name in SHIPPED else "study"
        self.title = design.top.title or f"The study {Path(design.name).name}"
        self.identity = {"design": self.fits.check(seed, notes)}
        given = [
            {f"{k}_setting" if k in _RESERVED else k: _plain(v) for k, v in cell.settings.items()}
            for cell in self.fits.cells
        ]
        varying = Results(given, list(dict.fromkeys(k for one in given for k in one))).varying()
        self.settings = {name: value for name, value in given[0].items() if name not in varying}
        self.cells = [
            {"arm": cell.arm} | {name: settings.get(name) for name in varying}
            for cell, settings in zip(self.fits.cells, given, strict=True)
        ]
        self.keys = ("arm", *varying, *["round"] * self.fits.by_round)

    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        return self.fits.measure(self.fits.cells[self.cells.index(cell)], seed)

    def tables(self, results: Results) -> dict[str, Columns]:
        if not results.has("distance"):
            return results.tables()
        rows = [cell | rates(results.where(**cell)) for cell in self.cells]
        return results.tables() | {"rates.csv": {k: [row[k] for row in rows] for k in rows[0]}}

    def page(self, results: Results) -> Iterator[Part]:
        common = ", ".join(f"{name} = {value}" for name, value in self.settings.items())
        arms, cells = counted(len(self.design.arms), "arm"), counted(len(self.cells), "setting")
        yield from filter(None, [self.design.top.about])
        yield f"{arms} in {cells}." + f" All have {common}." * bool(common)
        if results.has("distance"):
            yield from self._courses(results)
        if results.levels("test_loss"):
            yield figures.courses(results, "test_loss", "round", "test-loss")
        yield from self._answers(results.final())

    def _courses(self, results: Results) -> Iterator[Part]:
        yield self._distance()
        yield ACCOUNTING
        if broken := {row["arm"] for row in results.rows if not np.isfinite(row["distance"])}:
            yield f"Some fits diverged, and their curves end there: {some(sorted(broken))}."
        stochastic = [c.arm for c in self.fits.cells if c.fit.get("solver") == "sgd"]
        yield figures.courses(results, "distance", "round", "rounds", stochastic)
        yield figures.rates_table(results)
        yield figures.courses(results, "distance", "edge_bytes", "bytes")
        for row in results.rows:
            if "control_bytes" in row:
                row["all_bytes"] = row["edge_bytes"] + row["control_bytes"]
        yield figures.courses(results, "distance", "all_bytes", "all-bytes")

    def _answers(self, final: Results) -> Iterator[Part]:
        """Where the fits end, along the first grid of numbers if there is one."""
        axes = {key: figures.axis(final, key) for key in figures.grids(final)}
        along = next((key for key, levels in axes.items() if not isinstance(levels[-1], str)), None)
        if (by_round := final.has("distance")) and along:
            there = {row["arm"] for row in final.rows if row["distance"] < ARRIVED}
            slow = Results([row for row in final.rows if row["arm"] not in there], final.keys)
            shown = slow if along in figures.grids(slow) else final
            yield figures.profile(shown, "distance", along, self.design.top.slope)
            yield figures.profile_table(final, "distance", along)
        lacking = {row["arm"] for row in final.rows if "error" not in row}
        final = Results([row for row in final.rows if row["arm"] not in lacking], final.keys)
        if not final.rows:
            return
        yield "Error is ‖Θ − Θ*‖²/V, from the coefficients Θ* of the simulation."
        if along:
            yield figures.profile(
                final, "error", along, None if by_round else self.design.top.slope
            )
            yield figures.profile_table(final, "error", along)
        else:
            yield figures.scores(final, "error")
            yield figures.scores_table(final, ["error"])
        if along and final.levels("fidelity"):
            yield (
                "Fidelity is that of the graph which a fit fuses on: the number of true clusters, "
                "divided by the graph's components plus its wrong edges. The best is 1."
            )
            yield figures.profile(final, "fidelity", along)

    def _distance(self) -> str:
        cells = self.fits.cells
        text = "Distance is ‖Θ − Θ̂‖²/V, from the minimiser Θ̂ of each fit's own objective"
        if any(cell.fit.get("reference", "exact") != "exact" for cell in cells):
            text += ", or from its reference"
        text += ". Solvers start from the same point, with no slopes"
        if ahead := dict.fromkeys(cell.arm for cell in cells if cell.fit.get("start") == "pooled"):
            text += f", except that these start at the pooled fit: {some(ahead)}"
        text += ". One that has converged stays where it is."
        if any(cell.fit.get("method", "fusion") != "fusion" for cell in cells):
            text += " Other methods are measured from fusion's minimiser. FedAvg's edges are those"
            text += " to its server, and a method without rounds is a point."
        if any("tuned" in cell.fit for cell in cells):
            text += " A tuned arm is the best of a grid at each round; its set-up is not counted."
        return text


def _plain(value: Any) -> Any:
    """As on the command line."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple | list):
        return ",".join(map(str, value))
    return value if isinstance(value, int | float) else str(value)

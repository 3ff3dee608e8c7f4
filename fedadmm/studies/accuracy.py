"""The published simulations of estimation error: as the network grows, and as it is corrupted."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.errors import InputError, Notes
from fedadmm.inference.recovery import graph_fidelity
from fedadmm.model.graph import Graph
from fedadmm.network.world import Solo
from fedadmm.options.studies import CorruptionGrid, FusionGrid
from fedadmm.report import style
from fedadmm.report.findings import evenly
from fedadmm.report.style import log_scale
from fedadmm.studies.base import Study, as_published, fitted, grid, plain_task, selected
from fedadmm.studies.drawing import (
    BANDS,
    Part,
    Picture,
    Tabulation,
    band,
    finished,
    look,
    panels,
)
from fedadmm.studies.results import Results, Row
from fedadmm.studies.simulation.graphs import cliques
from fedadmm.studies.simulation.simulate import simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TESTS = {"published test": "published", "our test": "corrected"}


class Replicate:
    """One draw of the rows, which serves for every graph."""

    def __init__(self, cell: Row, options: FusionGrid, seed: int) -> None:
        self.penalty, self.seed = options.penalty, seed
        self.drawn = simulate(predictors=options.predictors, seed=seed, **cell)
        self.task = plain_task(self.drawn.federation(Solo()))
        self._fusions: dict[bytes, Row] = {}

    def graph(self, corruption: float) -> Graph:
        return cliques(self.drawn.clusters, corruption, self.seed)

    def baseline(self, method: str) -> Row:
        return {"error": self._error(fitted(self.task, method=method).theta)}

    def fusion(self, graph: Graph, test: str | None = None) -> Row:
        """On the edges that `test` keeps, with λ cross-validated on them."""
        if test is not None:
            graph = selected(self.task.with_graph(graph), test, self.seed)
        key = graph.edges.tobytes()
        if key not in self._fusions:
            task = self.task.with_graph(graph)
            estimate = fitted(task, seed=self.seed, tol=1e-5, **as_published(task, self.penalty))
            self._fusions[key] = {
                "error": self._error(estimate.theta),
                "fidelity": graph_fidelity(graph, self.drawn.clusters),
                "edges": len(graph.edges),
                "lam": estimate.chosen["lam"],
            }
        return self._fusions[key]

    def _error(self, theta: Floats) -> float:
        return float(np.square(theta - self.drawn.truth).sum() / len(theta))


class Growth(Study[FusionGrid]):
    """Estimation error as the number of devices grows."""

    title = "Estimation error as the network grows"
    group: ClassVar[type] = FusionGrid
    keys = ("devices", "rows", "corruption", "method")
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {"replicates": 2, "devices": (10, 15), "rows": (30,), "predictors": 3},
        "quick": {"replicates": 10},
        "published": {
            "replicates": 100,
            "devices": (20, 40, 60, 80, 100),
            "rows": (50, 100, 200),
            "corruption": (0.1, 0.2),
        },
    }

    def __init__(self, options: FusionGrid, seed: int, notes: Notes) -> None:
        super().__init__(options, seed, notes)
        if options.rows[0] <= options.predictors:
            raise InputError(
                f"--rows {options.rows[0]} leaves no local fit of {options.predictors} predictors. "
                "Give more --rows, or fewer --predictors."
            )

    def cells(self) -> list[Row]:
        return grid(devices=self.options.devices, rows=self.options.rows)

    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        draw = Replicate(cell, self.options, seed)
        yardsticks = self.without_graph(draw)
        for corruption in self.options.corruption:
            graph = draw.graph(corruption)
            found = yardsticks | {"FedADMM": draw.fusion(graph)}
            found |= {f"FedADMM-ES, {name}": draw.fusion(graph, t) for name, t in TESTS.items()}
            for method, row in found.items():
                yield {"corruption": corruption, "method": method, **row}

    def without_graph(self, draw: Replicate) -> dict[str, Row]:
        """The methods that do not use the corrupted graph."""
        return {
            "Local": draw.baseline("local"),
            "Global": draw.baseline("global"),
            "Oracle": draw.fusion(draw.graph(0.0)),
        }

    def description(self) -> str:
        options = self.options
        return (
            f"Each replicate draws five equal clusters of linear models with {options.predictors} "
            "predictors. The true graph joins the devices of each cluster, and each pair then "
            f"gains or loses its edge with chance ϱ. Fusion uses the {options.penalty} penalty, "
            "with λ from five-fold cross-validation. Oracle fuses on the true graph. ES first "
            "drops edges by tests at level 0.05, and Local-ES does so from the complete graph."
        )

    def page(self, results: Results) -> Iterator[Part]:
        yield self.description()
        drawn = figure(results, "devices", "error", ERROR, ("corruption", "rows"))
        yield Picture("growth", drawn, f"The error by the number of devices. {BANDS}")
        for rows in self.options.rows:
            yield listing(results, "devices", rows=rows, corruption=self.options.corruption[0])


class Corruption(Growth):
    """Estimation error and graph fidelity as more and more of the graph is wrong."""

    title = "Estimation error on a corrupted graph"
    group = CorruptionGrid
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": Growth.sizes["smoke"] | {"devices": (10,), "corruption": (0.0, 0.5)},
        "quick": {"replicates": 10},
        "published": {
            "replicates": 100,
            "devices": (40, 60, 80),
            "rows": (50, 100),
            "corruption": tuple(k / 10 for k in range(10)),
        },
    }

    def without_graph(self, draw: Replicate) -> dict[str, Row]:
        complete = Graph.complete(draw.task.graph.names)
        return super().without_graph(draw) | {
            f"FedADMM-Local-ES, {name}": draw.fusion(complete, test) for name, test in TESTS.items()
        }

    def page(self, results: Results) -> Iterator[Part]:
        yield self.description()
        drawn = figure(results, "corruption", "error", ERROR, ("rows", "devices"))
        yield Picture("corruption", drawn, f"The error by the share of pairs flipped. {BANDS}")
        for rows in self.options.rows:
            yield listing(results, "corruption", rows=rows, devices=self.options.devices[-1])
        yield Picture(
            "fidelity",
            figure(results, "corruption", "fidelity", "graph fidelity", ("rows", "devices")),
            "The fidelity of the graph that each method fuses on: the number of true clusters, "
            "divided by the graph's components plus its wrong edges. The best is 1.",
        )


ERROR = "error ‖Θ̂ − Θ*‖²/V"
_SYMBOLS = {"devices": "V", "rows": "n", "corruption": "ϱ"}
_LABELS = {"devices": "devices V", "corruption": "corruption ϱ"}
_LOOKS = {
    "Local": look(style.MUTED, "--"),
    "Global": look(style.FAINT, "-."),
    "Oracle": look(style.INK, ":") | {"zorder": 3},
    "FedADMM": look(style.BLUE, marker="o"),
    "FedADMM-ES, published test": look(style.ORANGE, marker="s"),
    "FedADMM-ES, our test": look(style.GREEN, marker="D"),
    "FedADMM-Local-ES, published test": look(style.RED, "--"),
    "FedADMM-Local-ES, our test": look(style.SKY),
}


def figure(results: Results, along: str, measure: str, label: str, by: tuple[str, str]) -> Figure:
    """`measure` against `along`, with a row and a column of panels for the two keys `by`."""
    cells = grid(**{key: results.levels(key) for key in by})
    columns = len(results.levels(by[1]))
    axes = panels(len(cells), columns if columns > 1 else 3, 2.6, sharex=True, sharey=True)
    for ax, cell in zip(axes, cells, strict=True):
        for method in results.levels("method"):
            x, values = results.where(method=method, **cell).curves(along, measure)
            if len(x):
                band(ax, x, values, method, _LOOKS[method])
        ax.set_title(", ".join(f"{_SYMBOLS[key]} = {value:g}" for key, value in cell.items()))
        ax.set_xticks(results.levels(along)[:: 1 + len(results.levels(along)) // 7])
    for ax in axes:
        log_scale(ax, "y")
    return finished(axes, _LABELS[along], label, 3)


def listing(results: Results, along: str, **cell: float) -> Tabulation:
    """The errors at five levels of `along` at most."""
    results, levels = results.where(**cell), results.levels(along)
    levels = [levels[k] for k in evenly(len(levels), 5)]
    rows = [
        [method, *(results.where(method=method, **{along: x}).mean("error").text() for x in levels)]
        for method in results.levels("method")
    ]
    where = " and ".join(f"{_SYMBOLS[key]} = {value:g}" for key, value in cell.items())
    head = ["", *(f"{_SYMBOLS[along]} = {x:g}" for x in levels)]
    return Tabulation(f"The error at {where} (± one standard error)", head, rows)

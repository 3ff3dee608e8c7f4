"""The published simulations of estimation error: as the network grows, and as it is corrupted."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.errors import InputError, Notes
from fedadmm.inference.recovery import graph_fidelity
from fedadmm.model.graph import Graph
from fedadmm.network.world import Solo
from fedadmm.options.studies import CorruptionGrid, FusionGrid
from fedadmm.studies.base import Row, Study, as_published, fitted, grid, plain_task, selected
from fedadmm.studies.simulation.graphs import cliques
from fedadmm.studies.simulation.simulate import simulate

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


class Corruption(Growth):
    """Estimation error and graph fidelity as more and more of the graph is wrong."""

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

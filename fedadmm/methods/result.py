"""A finished fit, and its tables and record."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedadmm.arrays import Columns, Floats, Ints
from fedadmm.errors import Notes
from fedadmm.kernels import backend
from fedadmm.model.base import Model
from fedadmm.model.estimate import Estimate
from fedadmm.model.graph import Graph
from fedadmm.options.declare import changed, settings
from fedadmm.options.fit import FitOptions
from fedadmm.problem.scaling import Scaling


@dataclass(frozen=True, eq=False)
class Result:
    """A fit, whole on the root. Elsewhere only the estimate's status can be relied on."""

    graph: Graph
    columns: tuple[str, ...]
    coefficients: Floats
    """(V, columns), in the user's units."""
    sizes: Ints
    loss: Model
    scaling: Scaling
    estimate: Estimate
    options: FitOptions
    notes: Notes
    ranks: int
    bytes_sent: int
    seconds: float

    def clusters(self) -> Ints:
        """The method's own clusters, or else the groups of devices with equal coefficients."""
        if self.estimate.clusters is not None:
            return self.estimate.clusters
        _, first, label = np.unique(
            self.coefficients, axis=0, return_index=True, return_inverse=True
        )
        return np.unique(first[label.ravel()], return_inverse=True)[1]

    def tables(self) -> dict[str, Columns]:
        graph, estimate, clusters = self.graph, self.estimate, self.clusters()
        names = np.array(graph.names, dtype=object)
        listed = graph if estimate.lists_edges else Graph.from_pairs(graph.names)
        u, v = listed.edges.T
        return {
            "coefficients": {"device": names}
            | dict(zip(self.columns, self.coefficients.T, strict=True)),
            "devices": {
                "device": names,
                "rows": self.sizes,
                "degree": graph.degrees,
                "cluster": clusters,
                **estimate.device_columns,
            },
            "edges": {
                "source": names[u],
                "target": names[v],
                "weight": listed.weights,
                "kept": np.ones_like(u),
                "fused": (clusters[u] == clusters[v]) * 1,
                **estimate.edge_columns,
            },
            "trace": {"round": [estimate.rounds], "objective": [estimate.objective]},
            **({"outlines": graph.outlines} if graph.outlines else {}),
            **estimate.tables,
        }

    def settings(self) -> dict[str, Any]:
        """Every option, with the value that was in force."""
        return settings(self.options, self.estimate.chosen)

    def record(self) -> dict[str, Any]:
        """The content of run.json. `rounds` are those run; the limit is among the `settings`."""
        estimate, in_force, asked = self.estimate, self.settings(), settings(self.options)
        return {
            "status": str(estimate.status),
            "objective": estimate.objective,
            "rounds": estimate.rounds,
            **{name: in_force[name] for name in ("method", "model", "lam", "ridge")},
            "devices": self.graph.size,
            "edges": self.graph.edge_count,
            "rows": int(self.sizes.sum()),
            "clusters": int(self.clusters().max()) + 1,
            "ranks": self.ranks,
            "bytes_sent": self.bytes_sent,
            "seconds": round(self.seconds, 4),
            "backend": backend.name(),
            "given": {name: asked[name] for name in changed(self.options)},
            **estimate.details,
            "warnings": self.notes.warnings,
            "notes": self.notes.facts,
            "settings": in_force,
            "scaling": {
                "centre": self.scaling.centre.tolist(),
                "spread": self.scaling.scale.tolist(),
            },
        }

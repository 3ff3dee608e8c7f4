"""When devices are present, and when edges work."""

from dataclasses import dataclass

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.model.graph import Graph
from fedadmm.model.protocols import Availability


@dataclass(frozen=True, eq=False)
class Attendance:
    """Arrays are per device of the graph."""

    probability: Floats
    """π: the long-run share of rounds in which a device is present."""
    group: Ints | None = None
    """Devices of one group share their random draws, and so fail together."""
    schedule: Flags | None = None
    """(T, V): who is present in rounds 1 to T, repeated from there on. It replaces the draws."""
    process: Availability | None = None
    """A user's own, which sets the chances anew in each round."""


@dataclass(frozen=True, eq=False)
class EdgeSchedule:
    """When the edges of a graph work."""

    graph: Graph
    working: Flags
    """(T, E): rounds 1 to T, repeated from there on."""

    def on(self, edges: Ints) -> Flags:
        """The columns for some of the graph's edges, given by their ends."""
        return self.working[:, edge_positions(self.graph, edges)]


def edge_positions(graph: Graph, pairs: Ints) -> Ints:
    """Each pair's number among the graph's edges, in either direction; -1 if it is none."""
    known, wanted = (np.sort(ends, axis=1) @ [graph.size, 1] for ends in (graph.edges, pairs))
    order = np.append(np.argsort(known), -1)
    found = order[np.searchsorted(known[order[:-1]], wanted)]
    return np.where(np.append(known, -1)[found] == wanted, found, -1)

"""What some methods are told about the devices besides their rows and the graph."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.model.graph import Graph
from fedadmm.model.protocols import Availability
from fedadmm.model.rows import Rows

_RANKED_PAIRS = 5_000_000  # about so many are ranked when m is still to be chosen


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


class Reference(NamedTuple):
    """Coefficients per own device, in the user's units."""

    columns: list[str] | None  # None if they come in the model's order
    values: Floats


class Bounds(NamedTuple):
    """The public limits of a private fit's columns, as rows (lower, upper)."""

    by_name: dict[str, list[float]]
    x: Floats
    target: Floats
    offset: float  # a typical one


@dataclass(frozen=True, eq=False)
class SideInputs:
    """What the options of these names hold. Ranking, coordinates and weights are the root's."""

    attendance: Attendance | None = None
    ranking: Ints | None = None
    coordinates: Floats | None = None
    weights: Any = None  # a sparse matrix
    reference: Reference | None = None
    start: Reference | None = None
    test_data: Rows | None = None  # of this rank's devices
    edge_schedule: EdgeSchedule | None = None
    bounds: Bounds | None = None


NO_SIDE_INPUTS = SideInputs()


def ranking_depth(devices: int) -> int:
    """How far each device's ranking goes, unless a number of neighbours is given."""
    return min(devices, 512, max(64, _RANKED_PAIRS // devices))

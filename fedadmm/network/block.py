"""One rank's part of the graph, and its exchange with the neighbouring ranks."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.kernels.forest import Forest, spanning_forest
from fedadmm.kernels.sparse import sparse_product
from fedadmm.network.federation import Federation

_DEEP = 32  # edges; across fewer, news spreads soon enough from neighbour to neighbour


class Block:
    """The edges that touch one rank's devices: first those inside the rank, then the cut ones.

    A cut edge is turned so that its own end comes first. Cut edges are grouped by the rank at
    their far end, and both ranks list such a group in the same order.
    """

    def __init__(self, federation: Federation) -> None:
        graph, owner = federation.graph, federation.owner
        self.world, self.devices = federation.world, federation.devices
        mine = (owner == self.world.rank)[graph.edges]
        inner = np.flatnonzero(mine[:, 0] & mine[:, 1])
        cut = np.flatnonzero(mine[:, 0] != mine[:, 1])
        far = owner[graph.edges[cut][~mine[cut]]]
        self.edges = np.concatenate([inner, cut[np.argsort(far, kind="stable")]])
        """The graph's numbers for these edges."""
        self.interior, self.cut = slice(0, len(inner)), slice(len(inner), len(self.edges))
        self.turned = ~mine[self.edges, 0]
        self.pairs = graph.edges[self.edges]
        """(E, 2): the graph's numbers for the ends."""
        self.pairs[self.turned] = self.pairs[self.turned, ::-1]
        position = np.full(graph.size, -1)
        position[self.devices] = np.arange(len(self.devices))
        self.ends = position[self.pairs]
        """(E, 2): the ends' positions among own devices; -1 on another rank."""
        self.share = np.where(self.ends[:, 1] < 0, 0.5, 1.0)
        """Weights under which a sum over ranks counts each edge once."""
        self.weights = graph.weights[self.edges]
        ranks, counts = np.unique(far, return_counts=True)
        spans = zip(ranks.tolist(), counts.tolist(), np.cumsum(counts).tolist(), strict=True)
        self.groups = {rank: slice(stop - count, stop) for rank, count, stop in spans}

    @cached_property
    def forest(self) -> Forest:
        """A spanning forest of the edges inside this rank."""
        return spanning_forest(len(self.devices), self.ends[self.interior])

    def is_deep(self) -> bool:
        """Whether any rank's part is so deep that joint solves pay. Collective."""
        return bool(self.world.max(self.forest.height) >= _DEEP)

    def start_exchange(self, halves: Floats, live: Flags | None = None) -> Callable[[], None]:
        """Send ``halves[e, 0]`` along each live cut edge, and receive ``halves[e, 1]``.

        Returns the wait for the arrivals. A rank with no live edge to this one hears nothing.
        """
        if not self.groups:
            return lambda: None
        cut = halves[self.cut]
        groups = {
            rank: group if live is None else group.start + np.flatnonzero(live[self.cut][group])
            for rank, group in self.groups.items()
            if live is None or live[self.cut][group].any()
        }
        outgoing = {rank: cut[group, 0].copy() for rank, group in groups.items()}
        incoming = {rank: np.empty_like(message) for rank, message in outgoing.items()}
        wait = self.world.start_exchange(outgoing, incoming)

        def finish() -> None:
            wait()
            for rank, group in groups.items():
                cut[group, 1] = incoming[rank]

        return finish

    def at_devices(self, values: Floats) -> Floats:
        """Sum a number per edge over each own device's edges."""
        count = len(self.devices)
        first = np.bincount(self.ends[:, 0], values, count)
        second = np.bincount(self.ends[self.interior, 1], values[self.interior], count)
        return np.add(first, second, dtype=np.float64)

    def from_neighbours(self, values: Floats) -> Floats:
        """Send `values`, one entry for each cut edge, and return what the far ends sent."""
        outgoing = {rank: np.ascontiguousarray(values[at]) for rank, at in self.groups.items()}
        heard = np.empty(values.shape)
        if outgoing:
            self.world.start_exchange(outgoing, {r: heard[at] for r, at in self.groups.items()})()
        return heard

    def neighbour_sums(self, values: Floats) -> Floats:
        """Σ_v w_uv·values_v for each own device u. Neighbouring ranks must call it too."""
        count, own = len(self.devices), self.ends[self.cut, 0]
        ends, weights = self.ends[self.interior], self.weights[self.interior].repeat(2)
        sums = sparse_product(count, ends.ravel(), ends[:, ::-1].ravel(), weights, values)
        if len(own):
            heard = self.from_neighbours(values[own])
            sums += sparse_product(count, own, np.arange(len(own)), self.weights[self.cut], heard)
        return sums

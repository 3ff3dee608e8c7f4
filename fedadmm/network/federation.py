"""A data set divided among ranks, and the partition that says which rank owns which device."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Flags, Ints
from fedadmm.errors import some
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.world import T, World

_TRIES, _MANY_EDGES = 8, 50_000  # where a cut takes only milliseconds, the best of several is kept


@dataclass(frozen=True, eq=False)
class Federation:
    """Every rank knows the graph and who owns what, and holds only its own devices' rows.

    A rank may own no device. Arrays "per own device" follow `devices`, as `rows` does.
    """

    world: World
    graph: Graph
    owner: Ints  # (V,) each device's rank
    rows: Rows
    features: tuple[str, ...]
    """Names of the columns of ``rows.x``."""
    min_count: int = 0
    """Above 0 where the devices hold their own rows, and no value of one row may be sent."""
    terms: tuple[str, ...] = ()
    """For each of the `features`, its term, where several may be tested together."""

    @classmethod
    def partitioned(
        cls, world: World, graph: Graph, rows: Rows, features: tuple[str, ...]
    ) -> "Federation":
        """Partition a data set that every rank holds whole, such as a simulated one."""
        owner = world.from_root(lambda: partition(graph, world.size))
        return cls(world, graph, owner, rows.keeping_devices(owner == world.rank), features)

    @cached_property
    def devices(self) -> Ints:
        """This rank's devices, ascending."""
        return np.flatnonzero(self.owner == self.world.rank)

    def gather(self, values: NDArray[Any]) -> NDArray[Any]:
        """Join arrays per own device into one per device on the root; it is empty elsewhere."""
        if self.world.size == 1:
            return values
        parts = self.world.gather(values)
        if not parts:
            return values[:0]
        joined = np.concatenate(parts)
        whole: NDArray[Any] = np.empty_like(joined)
        whole[np.argsort(self.owner, kind="stable")] = joined
        return whole

    def allgather(self, values: NDArray[Any]) -> NDArray[Any]:
        return self.world.broadcast(self.gather(values))

    def scatter(self, values: NDArray[Any]) -> NDArray[Any]:
        """Split the root's array per device into arrays per own device."""
        world = self.world
        parts = [values[self.owner == r] for r in range(world.size)] if world.is_root else None
        own: NDArray[Any] = world.scatter(parts)
        return own

    def outliving_ranks(self, attempt: Callable[["Federation", list[str]], T]) -> T:
        """Call `attempt` with the survivors' data and the lost devices, anew whenever ranks die."""

        def among(ranks: list[int]) -> T:
            alive = np.isin(self.owner, ranks)
            owner = np.searchsorted(ranks, self.owner[alive])
            remaining = replace(self, graph=self.graph.keeping_devices(alive), owner=owner)
            return attempt(remaining, self.graph.named(np.flatnonzero(~alive)))

        return self.world.outlive(among)

    def holdings(self, rank: int) -> str:
        """Some of a rank's devices, for a message."""
        return some(self.graph.named(np.flatnonzero(self.owner == rank)))

    def without_predictors(self) -> "Federation":
        """For what outlasts the rows as they were read, and must not keep them in memory."""
        return replace(self, rows=replace(self.rows, x=np.empty((len(self.rows.y), 0))))

    def blanked(self) -> "Federation":
        """With only what is public under --epsilon: the numbers of rows, and no cell."""
        blank = np.zeros(len(self.rows.y))
        return replace(self, rows=Rows(self.rows.starts, blank[:, None], blank))

    def keeping_devices(self, keep: Flags) -> "Federation":
        """Remove the other devices, with their edges and rows. `keep` is per device."""
        graph = self.graph.keeping_devices(keep)
        rows = self.rows.keeping_devices(keep[self.devices])
        return replace(self, graph=graph, owner=self.owner[keep], rows=rows)


def partition(graph: Graph, ranks: int) -> Ints:
    """Each device's rank. The ranks' counts differ by at most one; spare ranks come last.

    Recursive bisection by METIS cuts few edges. Each costs one message, so weights play no part.
    """
    if ranks >= graph.size:
        return np.arange(graph.size)
    if graph.is_complete:  # every division cuts as many edges
        return np.arange(graph.size) * ranks // graph.size
    return _divided(graph.edges, np.diff(np.arange(ranks + 1) * graph.size // ranks))


def _divided(edges: Ints, counts: Ints) -> Ints:
    """Label the nodes of a graph so that label k has ``counts[k]`` nodes."""
    owner = np.zeros(counts.sum(), dtype=np.int64)
    if half := len(counts) // 2:
        first = _bisected(len(owner), edges, int(counts[:half].sum()))
        owner[first] = _divided(_among(first, edges), counts[:half])
        owner[~first] = half + _divided(_among(~first, edges), counts[half:])
    return owner


def _bisected(size: int, edges: Ints, count: int) -> Flags:
    """Choose `count` nodes: by METIS, or the first ones if that cuts no more edges."""
    import pymetis

    near, far = edges.ravel(), edges[:, ::-1].ravel()
    degrees = np.bincount(near, minlength=size)
    lists = pymetis.CSRAdjacency(np.append(0, degrees.cumsum()), far[near.argsort(kind="stable")])
    shares = [count / size, 1 - count / size]
    tries = pymetis.Options(ncuts=_TRIES if len(edges) < _MANY_EDGES else 1)
    side = np.asarray(pymetis.part_graph(2, lists, tpwgts=shares, options=tries, recursive=True)[1])
    # METIS balances only nearly. Those nodes change sides that have most of their edges across.
    leaning = np.bincount(near, 2 * side[far] - 1, size)
    chosen = np.lexsort((leaning, side)).argsort() < count
    return min(np.arange(size) < count, chosen, key=lambda first: (first[near] != first[far]).sum())


def _among(keep: Flags, edges: Ints) -> Ints:
    """The edges between kept nodes, renumbered."""
    return np.asarray((np.cumsum(keep) - 1)[edges[keep[edges].all(axis=1)]])

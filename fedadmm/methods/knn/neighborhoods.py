"""FedKNN: the weighted M-estimator in which each device pools its m nearest, itself included.

A ranking is a (V, M) array whose row k starts with k. A short row is padded with -1, and a device
never pools more than its row holds. Everything here is collective.
"""

import heapq
from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import inf
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fedadmm.arrays import Floats, Ints
from fedadmm.methods.knn.weighted import Weighted, normalized, statistics_of
from fedadmm.model.graph import Graph, nearest_neighbors
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task


class Neighborhoods:
    """The problems for every m. With squared losses one exchange serves them all.

    Donors count alike, as in the paper, or by their rows if `weighting` is ``sample``.
    """

    def __init__(self, task: Task, ranking: Ints, weighting: str) -> None:
        self.task = task
        self.ranking = ranking if task.world.size == 1 else ranking[task.federation.devices]
        mass = task.federation.allgather(task.risk.mass)
        self._factor = mass if weighting == "sample" else np.where(mass > 0, 1.0, 0.0)
        if task.risk.quadratic:
            self._statistics = statistics_of(task, self.ranking[self.ranking >= 0])
            self._statistics.table *= self._factor[:, None]
            self._summed, self._sums = 0, np.zeros(0)

    def at(self, m: int | Ints) -> Weighted:
        """The problems with `m` neighbours: one number, or one per own device."""
        if not isinstance(m, int):
            within = np.arange(self.ranking.shape[1]) < m[:, None]
            donors = self._indicator(np.where(within, self.ranking, -1))
            return Weighted(self.task, normalized(donors, self._factor)[0])
        weights, totals = normalized(self._indicator(self.ranking[:, :m]), self._factor)
        if not self.task.risk.quadratic:
            return Weighted(self.task, weights)
        means = self._running_sums(m) / np.where(totals > 0, totals, 1.0)[:, None]
        return Weighted(self.task, weights, self._statistics.risks(means))

    def _running_sums(self, m: int) -> Floats:
        first = self._summed if m >= self._summed else 0
        more: Floats = self._indicator(self.ranking[:, first:m]) @ self._statistics.table
        self._summed, self._sums = m, self._sums + more if first else more
        return self._sums

    def _indicator(self, donors: Ints) -> csr_array:
        listed = donors >= 0
        starts = np.append(0, np.cumsum(listed.sum(axis=1)))
        shape = len(donors), self.task.graph.size
        return csr_array((np.ones(starts[-1]), donors[listed], starts), shape)


def knn_path(
    task: Task, ranking: Ints, counts: Iterable[int], objective: Objective
) -> Iterator[Floats]:
    """The own devices' coefficients for each m of `counts`, which are best in ascending order."""
    neighborhoods = Neighborhoods(task, ranking, objective.weighting)
    for m in counts:
        yield neighborhoods.at(int(m)).solve(objective).theta


def counts_up_to(most: int, ratio: float) -> list[int]:
    """1, 2, 3, ... and then steps of about `ratio`, ending at `most`."""
    counts = [1]
    while counts[-1] < most:
        counts.append(min(max(round(counts[-1] * ratio), counts[-1] + 1), most))
    return counts


def ranking_by_points(points: Floats, depth: int) -> Ints:
    """By Euclidean distance between the (V, d) `points`."""
    return np.column_stack([np.arange(len(points)), nearest_neighbors(points, depth - 1)])


def ranking_by_graph(graph: Graph, depth: int) -> Ints:
    """By shortest paths, where an edge has length 1/weight. Ties go by the order of the devices."""
    ends, lengths = _nearest_edges(graph, depth)
    even = bool((graph.weights == graph.weights[:1]).all())
    ranking = np.full((graph.size, depth), -1)
    for k in range(graph.size):
        found = _by_hops(k, ends, depth) if even else _by_length(k, ends, lengths, depth)
        ranking[k, : len(found)] = found
    return ranking


def _nearest_edges(graph: Graph, depth: int) -> tuple[list[list[int]], list[list[float]]]:
    """Each device's `depth` shortest edges, in order. No ranking that deep uses a longer one."""
    sources, targets = graph.edges.ravel(), graph.edges[:, ::-1].ravel()
    lengths = np.repeat(1 / graph.weights, 2)
    order = np.lexsort((targets, lengths, sources))
    starts = np.append(0, np.cumsum(graph.degrees)).tolist()

    def by_device(values: Any) -> list[Any]:
        return [values[a : min(b, a + depth)].tolist() for a, b in pairwise(starts)]

    return by_device(targets[order]), by_device(lengths[order])


def _by_hops(source: int, ends: list[list[int]], depth: int) -> list[int]:
    found, layer, seen = [source], [source], {source}
    while layer and len(found) < depth:
        layer = sorted({v for u in layer for v in ends[u]} - seen)
        seen.update(layer)
        found += layer
    return found[:depth]


def _by_length(
    source: int, ends: list[list[int]], lengths: list[list[float]], depth: int
) -> list[int]:
    """Dijkstra's algorithm, cut short."""
    found: list[int] = []
    queue, best = [(0.0, source)], {source: 0.0}
    while queue and len(found) < depth:
        distance, u = heapq.heappop(queue)
        if distance > best[u]:
            continue
        found.append(u)
        for v, length in zip(ends[u], lengths[u], strict=True):
            if distance + length < best.get(v, inf):
                best[v] = distance + length
                heapq.heappush(queue, (distance + length, v))
    return found

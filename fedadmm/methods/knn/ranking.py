"""Which devices are nearest to each: as listed, by coordinates, on the graph, or by local fits.

A ranking is a (V, M) array whose row k starts with k. A short row is padded with -1.
"""

import heapq
from itertools import pairwise
from math import inf
from typing import Any

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError, Notes, some
from fedadmm.methods.baselines import determining
from fedadmm.model.graph import Graph, nearest_neighbors
from fedadmm.model.side_inputs import SideInputs
from fedadmm.options.fit import KnnOptions
from fedadmm.problem.fits import local_fits
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task


def is_estimated(options: KnnOptions) -> bool:
    return isinstance(options.ranking, str) and options.ranking == "estimated"


def ranking_of(task: Task, options: KnnOptions, notes: Notes, side: SideInputs, depth: int) -> Ints:
    """Collective."""
    points = side.coordinates
    if is_estimated(options):
        fits = task.federation.gather(local_fits(task, determining(task, Objective())).theta)
        # Rounded, so that ties fall alike on any number of ranks.
        points = np.round(fits / (np.abs(fits).max(initial=0) or 1.0), 10)

    def rank() -> Ints:
        if points is not None:
            return ranking_by_points(points, depth)
        if side.ranking is not None:
            return side.ranking[:, :depth]
        required = options.neighbors if isinstance(options.neighbors, int) else 1
        return _checked_by_graph(task.graph, depth, required, notes)

    return task.world.from_root(rank)


def _checked_by_graph(graph: Graph, depth: int, required: int, notes: Notes) -> Ints:
    if not len(graph.edges) and min(depth, graph.size) > 1:
        raise InputError(
            "FedKNN needs to know which devices are near each other. Give a --ranking, "
            "--coordinates or a --graph; or else try --ranking estimated."
        )
    if graph.is_complete and depth > 1 and 2 < graph.size != required:
        notes.warn(
            "On a complete graph all devices are equally near, so they are ranked by name. Give "
            "a --ranking or --coordinates."
        )
    ranking = ranking_by_graph(graph, depth)
    if len(short := np.flatnonzero(ranking[:, min(required, depth) - 1] < 0)):
        notes.warn(
            f"These devices reach fewer than {required:,} on the graph, and pool all that they "
            f"reach: {some(graph.named(short))}."
        )
    return ranking[:, : (ranking >= 0).sum(axis=1).max()]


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

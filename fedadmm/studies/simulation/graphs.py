"""Generated graphs, whose devices are named 0, 1, ..., and the patterns laid over a graph."""

import heapq
import math
from collections import deque

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.kernels.components import components
from fedadmm.model.graph import Graph


def numbered(size: int) -> list[str]:
    return list(map(str, range(size)))


def blocks(size: int, count: int) -> Ints:
    """Labels of `count` consecutive blocks whose sizes differ by at most one."""
    return np.arange(size) * count // size


def chain(size: int) -> Graph:
    return _joining(size, np.arange(size - 1), np.arange(1, size))


def ring(size: int) -> Graph:
    return _joining(size, np.arange(size), np.arange(1, size + 1) % size)


def grid(size: int, *, width: int | None = None) -> Graph:
    """Filled row by row, and by default about as wide as high. The last row may be short."""
    width = width or math.isqrt(size - 1) + 1
    across, down = np.flatnonzero(np.arange(1, size) % width), np.arange(size - width)
    return _joining(size, np.r_[across, down], np.r_[across + 1, down + width])


def two_cliques(size: int) -> Graph:
    """Two halves, each complete, and one edge from the last of one to the first of the other."""
    half = blocks(size, 2)
    u, v = np.triu_indices(size, 1)
    joined = (half[u] == half[v]) | (v == u + 1)
    return _joining(size, u[joined], v[joined])


def cliques(clusters: Ints, corruption: float = 0.0, seed: int = 0) -> Graph:
    """G₀, which joins the devices of each cluster, with each pair flipped with some probability."""
    u, v = np.triu_indices(len(clusters), 1)
    flipped = np.random.default_rng(seed).random(len(u)) < corruption
    joined = (clusters[u] == clusters[v]) != flipped
    return _joining(len(clusters), u[joined], v[joined])


def hubs(size: int, links: int = 2, seed: int = 0) -> Graph:
    """A connected graph in which a few devices have degrees of order √size.

    Device u joins `links` earlier ones, ⌊u·U²⌋ with U uniform. That is the mean-field form of
    preferential attachment.
    """
    u = np.repeat(np.arange(1, size), links)
    earlier = u * np.random.default_rng(seed).random(len(u)) ** 2
    return _joining(size, u, earlier.astype(np.int64))


def centres(size: int, count: int, weight: float) -> Graph:
    """Blocks of devices, each joined to its centre. The centres come last, and form a clique."""
    among = size + np.column_stack(np.triu_indices(count if weight else 0, 1))
    pairs = np.r_[np.column_stack([np.arange(size), size + blocks(size, count)]), among]
    names = [*numbered(size), *(f"centre{k}" for k in range(count))]
    return Graph.from_pairs(names, pairs, np.r_[np.ones(size), np.full(len(among), weight)])


def _joining(size: int, u: Ints, v: Ints) -> Graph:
    return Graph.from_pairs(numbered(size), np.column_stack([u, v]))


def regions(graph: Graph, count: int) -> Ints:
    """Label `count` connected regions, as equal in size as the graph lets them grow.

    A component too small for a region of its own joins the smallest region, whole.
    """
    labels = blocks(graph.size, count)
    inner = labels[graph.edges[:, 0]] == labels[graph.edges[:, 1]]
    if components(graph.size, graph.edges[inner]).max() + 1 == count:
        return labels
    labels = _grown(graph, _anchors(graph, count)[0])
    sizes = np.bincount(labels[labels >= 0])
    left = labels < 0
    _, part, members = np.unique(graph.components[left], return_inverse=True, return_counts=True)
    joins = np.empty_like(members)
    for i, size in enumerate(members):
        joins[i] = sizes.argmin()
        sizes[joins[i]] += size
    labels[left] = joins[part]
    return labels


def drifting_weights(graph: Graph, count: int) -> Floats:
    """Unit vectors (V, count): w_uk ∝ exp(−(d_uk/h)²), with d_uk the hops from u to anchor k.

    h is the farthest that a device lies from its nearest anchor.
    """
    hops = _anchors(graph, count)[1]
    hops[np.isinf(hops).all(axis=1)] = 0
    nearest = hops.min(axis=1, keepdims=True)
    weights = np.exp((nearest**2 - hops**2) / max(nearest.max(), 1) ** 2)
    return np.asarray(weights / np.linalg.norm(weights, axis=1, keepdims=True))


def _anchors(graph: Graph, count: int) -> tuple[list[int], Floats]:
    """Devices far from each other, in large components if possible, and the hops to them."""
    from scipy.sparse import csgraph, csr_array

    links = csr_array((np.ones(len(graph.edges)), tuple(graph.edges.T)), (graph.size, graph.size))
    component_size = np.bincount(graph.components)[graph.components]
    farthest = np.where(component_size >= graph.size / (2 * count), np.inf, 0.5)
    anchors, hops = [], np.empty((graph.size, count))
    for k in range(count):
        anchors.append(int(farthest.argmax()))
        hops[:, k] = csgraph.dijkstra(links, directed=False, indices=anchors[-1:], min_only=True)
        farthest = np.minimum(farthest, hops[:, k])
    return anchors, hops


def _grown(graph: Graph, anchors: list[int]) -> Ints:
    """Let the smallest region take its nearest free device, until none can; the rest get −1."""
    others = graph.edges[:, ::-1].ravel()[np.argsort(graph.edges.ravel(), kind="stable")]
    labels, neighbours = [-1] * graph.size, np.split(others, np.cumsum(graph.degrees)[:-1])
    for k, anchor in enumerate(anchors):
        labels[anchor] = k
    borders = [deque(neighbours[anchor]) for anchor in anchors]
    turns = [(1, k) for k in range(len(anchors))]
    while turns:
        size, k = heapq.heappop(turns)
        while borders[k]:
            if labels[u := borders[k].popleft()] < 0:
                labels[u] = k
                borders[k].extend(neighbours[u])
                heapq.heappush(turns, (size + 1, k))
                break
    return np.array(labels)

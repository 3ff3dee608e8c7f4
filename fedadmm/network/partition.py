"""Which rank owns which device: recursive bisection that cuts few edges.

Every edge costs one message whatever its weight, so weights play no part.

The graph is contracted until it is small, a low eigenvector of its Laplacian is found there, and
that vector is carried back up, smoothed at each level.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.kernels.components import components
from fedadmm.kernels.streams import uniform
from fedadmm.model.graph import Graph

_SWAP_PASSES = 12


def partition(graph: Graph, ranks: int) -> Ints:
    """Each device's rank. The ranks' counts differ by at most one; spare ranks come last."""
    if ranks >= graph.size:
        return np.arange(graph.size)
    u, v = np.ascontiguousarray(graph.edges.T)
    return _divided(u, v, np.diff(np.arange(ranks + 1) * graph.size // ranks))


def _divided(u: Ints, v: Ints, counts: Ints) -> Ints:
    """Label the nodes of the graph with edges (u, v) so that label k has ``counts[k]`` nodes."""
    owner = np.zeros(counts.sum(), dtype=np.int64)
    if half := len(counts) // 2:
        first = _bisected(len(owner), u, v, int(counts[:half].sum()))
        owner[first] = _divided(*_among(first, u, v), counts[:half])
        owner[~first] = half + _divided(*_among(~first, u, v), counts[half:])
    return owner


def _bisected(size: int, u: Ints, v: Ints, count: int) -> Flags:
    """Choose `count` nodes: whole components while they fit, then part of one more."""
    label = components(size, np.column_stack([u, v]))
    sizes = np.bincount(label)
    taken = np.zeros(len(sizes), dtype=bool)
    for k in np.argsort(-sizes, kind="stable"):
        if sizes[k] <= count:
            taken[k] = True
            count -= sizes[k]
    chosen = taken[label]
    if count:
        split = label == np.where(taken, size + 1, sizes).argmin()
        chosen[split] = _connected_bisected(int(split.sum()), *_among(split, u, v), count)
    return chosen


def _connected_bisected(size: int, u: Ints, v: Ints, count: int) -> Flags:
    """The better of two cuts: along the spectral order, and along the devices' own order."""
    spectral = np.zeros(size, dtype=bool)
    spectral[spectral_order(size, u, v, count / size)[:count]] = True
    side = min(np.arange(size) < count, spectral, key=lambda side: _cut(side, u, v))
    return _improved_by_swaps(side, u, v)


def _improved_by_swaps(side: Flags, u: Ints, v: Ints) -> Flags:
    """Swap the nodes of each side that gain most by crossing; fewer when the cut does not fall."""
    degree = np.bincount(np.r_[u, v], minlength=len(side))
    most = len(side)
    for _ in range(_SWAP_PASSES):
        crossing = side[u] != side[v]
        across = np.bincount(np.r_[u[crossing], v[crossing]], minlength=len(side))
        border = np.flatnonzero(across)
        gain = 2 * across - degree
        border = border[np.argsort(-gain[border], kind="stable")]
        left, right = border[side[border]], border[~side[border]]
        pairs = min(len(left), len(right), most)
        pairs = int((gain[left[:pairs]] + gain[right[:pairs]] > 0).sum())
        if not pairs:
            break
        trial = side.copy()
        trial[left[:pairs]], trial[right[:pairs]] = False, True
        if _cut(trial, u, v) < crossing.sum():
            side = trial
        else:
            most = pairs // 2
    return side


def _cut(side: Flags, u: Ints, v: Ints) -> int:
    return int(np.count_nonzero(side[u] != side[v]))


def _among(keep: Flags, u: Ints, v: Ints) -> tuple[Ints, Ints]:
    """The edges between kept nodes, renumbered."""
    inner, number = keep[u] & keep[v], np.cumsum(keep, dtype=np.int64) - 1
    return number[u[inner]], number[v[inner]]


_DENSE_SIZE = 300
_EIGENVECTORS = 4
_SWEEPS = 3


@dataclass(frozen=True)
class _Level:
    mass: NDArray[Any]  # original nodes in each node
    u: Ints
    v: Ints
    weight: NDArray[Any]  # original edges in each edge

    def neighbour_sums(self, x: Floats) -> Floats:
        size = len(self.mass)
        at_u = np.bincount(self.u, self.weight * x[self.v], size)
        return np.asarray(at_u + np.bincount(self.v, self.weight * x[self.u], size), np.float64)


def spectral_order(size: int, u: Ints, v: Ints, share: float) -> Ints:
    """An order of the nodes in which few edges (u, v) leave the first `share` of them."""
    return np.argsort(_positions(_Level(np.ones(size), u, v, np.ones(len(u))), share))


def _positions(level: _Level, share: float) -> Floats:
    if len(level.mass) <= _DENSE_SIZE:
        return _best_direction(level, share)
    group = _groups(level)
    x = _positions(_contracted(level, group), share)[group]
    degree = level.neighbour_sums(np.ones(len(x)))
    for _ in range(_SWEEPS):
        x = (x + 2 * level.neighbour_sums(x) / degree) / 3
    return x


def _groups(level: _Level) -> Ints:
    """Join each node to the neighbour to which it is most tied, for their masses."""
    size, u, v = len(level.mass), level.u, level.v
    jitter = 1 + 0.01 * uniform(0, np.arange(len(u)))
    tie = jitter * level.weight / (level.mass[u] * level.mass[v])
    best = np.zeros(size)
    np.maximum.at(best, u, tie)
    np.maximum.at(best, v, tie)
    chosen = (tie == best[u]) | (tie == best[v])
    return components(size, np.column_stack([u[chosen], v[chosen]]))


def _contracted(level: _Level, group: Ints) -> _Level:
    mass = np.bincount(group, level.mass)
    u, v = group[level.u], group[level.v]
    between = u != v
    keys = (np.minimum(u, v) * len(mass) + np.maximum(u, v))[between]
    keys, edge = np.unique(keys, return_inverse=True)
    return _Level(mass, *np.divmod(keys, len(mass)), np.bincount(edge, level.weight[between]))


def _best_direction(level: _Level, share: float) -> Floats:
    """Of the lowest solutions of L·x = μ·diag(mass)·x and their blends, the one that cuts least.

    Symmetric graphs have repeated eigenvalues, and then no single eigenvector need cut well.
    """
    size = len(level.mass)
    if size == 1:
        return np.zeros(1)
    adjacency = np.zeros((size, size))
    adjacency[level.u, level.v] = adjacency[level.v, level.u] = level.weight
    scale = level.mass[:, None] ** -0.5
    laplacian = scale * (np.diag(adjacency.sum(axis=1)) - adjacency) * scale.T
    low = (scale * np.linalg.eigh(laplacian)[1][:, 1 : 1 + _EIGENVECTORS]).T
    angles = np.arange(16) * np.pi / 8
    blends = [np.cos(t) * a + np.sin(t) * b for a, b in combinations(low, 2) for t in angles]

    def cut(x: Floats) -> float:
        order = np.argsort(x)
        side = np.empty(size)
        side[order] = np.cumsum(level.mass[order]) <= share * level.mass.sum() + 0.5
        return float(side @ adjacency @ (1 - side))

    best: Floats = min([low[0], *blends], key=cut)
    return best

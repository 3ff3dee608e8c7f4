"""The graph of devices, and for those with coordinates, their places and nearest neighbours."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedadmm.arrays import Columns, Flags, Floats, Ints
from fedadmm.kernels.components import components

_PLAIN_NUMBERS = re.compile(r"(?:(?:0|[1-9][0-9]{0,17})(?:,|\Z))++(?<!,)")


@dataclass(frozen=True, eq=False)
class Graph:
    """An undirected graph with positive weights. Device u is the one named ``names[u]``.

    Each edge stands once, as (u, v) with u < v, and the edges are sorted. `from_pairs` sees to it.
    """

    names: Sequence[str]
    edges: Ints  # (E, 2)
    weights: Floats  # (E,)
    outlines: Columns | None = None
    """If the graph came from a map, its vertices: `device` (a name), `ring` and two coordinates."""

    @classmethod
    def from_pairs(
        cls, names: Sequence[str], pairs: ArrayLike = (), weights: ArrayLike | None = None
    ) -> "Graph":
        """Drop self-loops and zero weights. Of a repeated pair, the first counts."""
        ends = np.asarray(pairs, dtype=np.int64).reshape(-1, 2)
        w = np.ones(len(ends)) if weights is None else np.asarray(weights, dtype=np.float64)
        low, high = np.minimum(ends[:, 0], ends[:, 1]), np.maximum(ends[:, 0], ends[:, 1])
        first = np.unique(low * len(names) + high, return_index=True)[1]
        first = first[(low[first] != high[first]) & (w[first] != 0)]
        return cls(names, np.column_stack([low[first], high[first]]), w[first])

    @classmethod
    def complete(cls, names: Sequence[str]) -> "Graph":
        edges = np.column_stack(np.triu_indices(len(names), 1)).astype(np.int64)
        return cls(names, edges, np.ones(len(edges)))

    def __getstate__(self) -> dict[str, Any]:
        """Without the look-up of names, which is larger than the graph."""
        return {name: value for name, value in vars(self).items() if name != "index"}

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def edge_count(self) -> int:
        return len(self.edges)

    @cached_property
    def is_complete(self) -> bool:
        """Whether all devices are neighbours, and none nearer than another."""
        return 0 < 2 * len(self.edges) == self.size * (self.size - 1) and not np.ptp(self.weights)

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: u for u, name in enumerate(self.names)}

    @cached_property
    def degrees(self) -> Ints:
        return np.bincount(self.edges.ravel(), minlength=self.size)

    @cached_property
    def components(self) -> Ints:
        """Each device's connected component, numbered in order of first appearance."""
        return components(self.size, self.edges)

    def named(self, devices: Iterable[int]) -> list[str]:
        return [self.names[u] for u in devices]

    def keeping_edges(self, keep: Flags) -> "Graph":
        return Graph(self.names, self.edges[keep], self.weights[keep], self.outlines)

    def keeping_devices(self, keep: Flags) -> "Graph":
        inner = keep[self.edges].all(axis=1)
        renumber = np.cumsum(keep, dtype=np.int64) - 1
        names = self.named(np.flatnonzero(keep))
        outlines = self.outlines
        if outlines is not None:
            drawn = keep[[self.index[name] for name in outlines["device"]]]
            outlines = {name: np.asarray(column)[drawn] for name, column in outlines.items()}
        return Graph(names, renumber[self.edges[inner]], self.weights[inner], outlines)


class Complete(Graph):
    """Its edges are built only if they are asked for, and `check` lets them be."""

    is_complete = True

    def __init__(self, names: Sequence[str], check: Callable[[], None]) -> None:
        vars(self).update(names=names, _check=check)
        vars(self).update(degrees=np.full(len(names), len(names) - 1))
        vars(self).update(components=np.zeros(len(names), np.int64))

    def __getattr__(self, name: str) -> Any:
        if name not in ("edges", "weights"):
            raise AttributeError(name)
        self._check()
        vars(self).update(vars(Graph.complete(self.names)))
        return vars(self)[name]

    @property
    def edge_count(self) -> int:
        return self.size * (self.size - 1) // 2

    def spanning(self, *partitions: Ints) -> Graph:
        """A few edges that join each cluster closely: a binary tree, and a chain beside it."""
        pairs = [np.zeros((0, 2), np.int64)]
        for labels in partitions:
            order = np.argsort(labels, kind="stable")
            first, places = np.searchsorted(labels[order], labels[order]), np.arange(self.size)
            for earlier in (first + (places - first) // 2, np.maximum(places - 1, first)):
                pairs.append(np.column_stack([order, order[earlier]]))
        return Graph.from_pairs(self.names, np.vstack(pairs))


def are_plain_numbers(names: Sequence[str]) -> bool:
    """Whether all are whole numbers, each written in the one plain way."""
    listed = ",".join(names)
    return bool(_PLAIN_NUMBERS.fullmatch(listed)) and listed.count(",") < len(names)


def in_device_order(names: Iterable[str]) -> list[str]:
    """Sort names: whole numbers by value, then the others as text.

    Devices are numbered in this order whatever the order of the files, since random streams are
    keyed by a device's number.
    """

    names = list(names)
    if are_plain_numbers(names):
        return sorted(names, key=int)

    def key(name: str) -> tuple[int, int, str, str]:
        if name.isascii() and name.isdigit():
            digits = name.lstrip("0")
            return 0, len(digits), digits, name
        return 1, 0, name, name

    return sorted(names, key=key)


def nearest_neighbors(points: Floats, k: int) -> Ints:
    """For each of the (V, d) `points`, the min(k, V − 1) nearest others, nearest first."""
    from scipy.spatial import KDTree

    size, k = len(points), min(k, len(points) - 1)
    if k < 1:
        return np.zeros((size, 0), np.int64)
    found = np.asarray(KDTree(points).query(points, k + 1)[1], np.int64)
    # Among points that coincide, a point need not come first in its own list, or at all.
    itself = found == np.arange(size)[:, None]
    itself[~itself.any(axis=1), -1] = True
    return np.reshape(found[~itself], (size, k))


def nearest_graph(names: Sequence[str], points: Floats, k: int) -> Graph:
    """Join two devices if either is among the `k` nearest to the other."""
    nearest = nearest_neighbors(points, k)
    sources = np.repeat(np.arange(len(names)), nearest.shape[1])
    return Graph.from_pairs(names, np.column_stack([sources, nearest.ravel()]))


def on_sphere(latitude: Floats, longitude: Floats) -> Floats:
    """Unit vectors from degrees. Their distances rank pairs as great circles do."""
    phi, lam = np.radians(latitude), np.radians(longitude)
    return np.column_stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)])


def places(names: Sequence[str], points: Floats | None, given: object) -> dict[str, Columns]:
    """The table `places`, if the `points` that were read from `given` lie on a plane or a globe.

    The report draws the devices there.
    """
    if points is None:
        return {}
    devices: Columns = {"device": np.array(names, dtype=object)}
    if points.shape[1] == 3 and np.allclose(np.linalg.norm(points, axis=1), 1):
        x, y, z = points.T
        east, north = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).round(9)
        return {"places": devices | {"longitude": east, "latitude": north}}
    if points.shape[1] != 2:
        return {}
    heads = [str(name)[:3].lower() for name in getattr(given, "columns", ())]
    if "lat" in heads:
        north, east = points.T if heads[0] == "lat" else points.T[::-1]
        return {"places": devices | {"longitude": east, "latitude": north}}
    return {"places": devices | {"x": points[:, 0], "y": points[:, 1]}}

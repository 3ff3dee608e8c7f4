"""A spanning forest of a graph."""

from typing import NamedTuple

import numpy as np

from fedadmm.arrays import Ints
from fedadmm.kernels import backend


class Forest(NamedTuple):
    """A breadth-first spanning forest, with each tree rooted at its first device."""

    order: Ints  # (V,) by number, except that parents come before their children
    link: Ints  # (V,) the edge to the parent; -1 for a root
    height: int

    @property
    def edges(self) -> Ints:
        return np.asarray(self.link[self.link >= 0])


def spanning_forest(size: int, edges: Ints) -> Forest:
    order, link, depth = np.full((3, size), -1)
    if backend.core:
        backend.core.grow_forest(size, len(edges), np.ascontiguousarray(edges), order, link, depth)
    else:
        order[:] = _search(edges, link, depth)
    return Forest(order, link, int(depth.max(initial=0)))


def _search(edges: Ints, link: Ints, depth: Ints) -> list[int]:
    around: list[list[tuple[int, int]]] = [[] for _ in link]
    for e, (u, v) in enumerate(edges.tolist()):
        around[u].append((v, e))
        around[v].append((u, e))
    parent: dict[int, int] = {}
    for root in range(len(link)):
        if depth[root] >= 0:
            continue
        queue, depth[root] = [root], 0
        for u in queue:
            for v, e in around[u]:
                if depth[v] < 0:
                    link[v], depth[v], parent[v] = e, depth[u] + 1, u
                    queue.append(v)
    order: dict[int, None] = {}
    for u in range(len(link)):
        path = [u]
        while path[-1] in parent and path[-1] not in order:
            path.append(parent[path[-1]])
        order |= dict.fromkeys(reversed(path))
    return list(order)

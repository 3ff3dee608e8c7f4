"""A spanning forest of a graph."""

from dataclasses import dataclass

import numpy as np

from fedadmm.arrays import Ints
from fedadmm.kernels import backend


@dataclass(frozen=True, eq=False)
class Forest:
    """A breadth-first spanning forest, with each tree rooted at its first device."""

    order: Ints  # (V,) parents come before their children
    link: Ints  # (V,) the edge to the parent; -1 for a root
    height: int

    @property
    def edges(self) -> Ints:
        return np.asarray(self.link[self.link >= 0])


def spanning_forest(size: int, edges: Ints) -> Forest:
    order, link, depth = np.full((3, size), -1)
    if backend.core:
        backend.core.grow_forest(np.ascontiguousarray(edges).reshape(-1), order, link, depth)
    else:
        order[:] = _search(edges, link, depth)
    return Forest(order, link, int(depth.max(initial=0)))


def _search(edges: Ints, link: Ints, depth: Ints) -> list[int]:
    around: list[list[tuple[int, int]]] = [[] for _ in link]
    for e, (u, v) in enumerate(edges.tolist()):
        around[u].append((v, e))
        around[v].append((u, e))
    order: list[int] = []
    for root in range(len(link)):
        if depth[root] >= 0:
            continue
        queue, depth[root] = [root], 0
        for u in queue:
            for v, e in around[u]:
                if depth[v] < 0:
                    link[v], depth[v] = e, depth[u] + 1
                    queue.append(v)
        order += queue
    return order

"""Linear systems that tie devices along a forest. They take time in proportion to its size."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.kernels import backend


@dataclass(frozen=True, eq=False)
class Forest:
    """A breadth-first spanning forest, with each tree rooted at its first device."""

    order: Ints  # (V,) parents come before their children
    parent: Ints  # (V,) -1 for a root
    link: Ints  # (V,) the edge to the parent; -1 for a root
    height: int


def spanning_forest(size: int, edges: Ints) -> Forest:
    order, link, depth = np.full((3, size), -1)
    if backend.core:
        backend.core.grow_forest(np.ascontiguousarray(edges).reshape(-1), order, link, depth)
    else:
        order[:] = _search(edges, link, depth)
    parent, children = np.full(size, -1), np.flatnonzero(link >= 0)
    parent[children] = edges[link[children], 0] + edges[link[children], 1] - children
    return Forest(order, parent, link, int(depth.max(initial=0)))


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


class Coupling:
    """The matrix T with the block ``weight[u] * diag(metric)`` between u and its parent.

    A root's weight must be 0. The arrays may be changed in place, before a new `factor`.
    """

    def __init__(self, forest: Forest, weight: Floats, metric: Floats) -> None:
        self.forest, self.weight, self.metric = forest, weight, metric
        self._arrays = forest.order, forest.parent, self.weight, self.metric
        self._factors: Any = None

    def subtract(self, theta: Floats, out: Floats) -> None:
        """out −= Tθ."""
        if backend.core:
            backend.core.forest_couple(self._arrays, np.ascontiguousarray(theta), out)
        else:
            out -= (self._matrix() @ theta.ravel()).reshape(theta.shape)

    def factor(self, matrices: Floats, diagonals: Floats) -> None:
        """Prepare to solve with A − T, where A has the blocks A_u + diag(d_u)."""
        if backend.core:
            if self._factors is None:
                self._factors = np.empty(
                    (len(matrices), backend.core.stored_size(len(self.metric)))
                )
            self._factors.fill(0)
            backend.core.forest_eliminate(self._arrays, matrices, diagonals, self._factors)
            return
        from scipy import sparse
        from scipy.sparse.linalg import splu

        count = len(matrices)
        blocks = sparse.bsr_array((matrices, np.arange(count), np.arange(count + 1))).tocsc()
        whole = blocks + sparse.diags_array(diagonals.ravel()) - self._matrix()
        self._factors = splu(whole.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0)

    def respond(self, rhs: Floats, base: Floats, origin: Floats) -> Floats:
        """origin + (A − T)⁻¹(metric∘rhs − base)."""
        out = np.empty(rhs.shape)
        if backend.core:
            backend.core.forest_substitute(self._arrays, self._factors, rhs, base, origin, out)
        else:
            descent = self.metric * rhs - base
            out[:] = origin + self._factors.solve(descent.ravel()).reshape(rhs.shape)
        return out

    def _matrix(self) -> Any:
        from scipy import sparse

        parent, count = self.forest.parent, len(self.weight)
        ends = np.arange(count), np.maximum(parent, 0)
        half = sparse.csr_array((self.weight, ends), shape=(count, count))
        return sparse.kron(half + half.T, sparse.diags_array(self.metric), format="csc")

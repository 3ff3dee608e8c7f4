"""Coefficients for devices that were not in the fit.

They minimise Σ w_uv·φ(θ_u − θ_v) with the known devices held still, as a node without rows does in
a fit: a weighted geometric median under l2, a median in each column under l1, a mean under squared.
"""

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.kernels.components import components
from fedadmm.model.graph import Graph
from fedadmm.model.penalties import Penalty

_MOST_ROUNDS = 2000


def settle(graph: Graph, known: Floats, phi: Penalty, inside: Flags) -> Floats:
    """θ for the devices after the first ``len(known)``; each must have a path to a known one.

    Columns outside φ get the weighted mean of their neighbours. ADMM starts from such means, so
    among several medians it finds a central one.
    """
    from scipy import sparse
    from scipy.sparse.linalg import splu

    count = len(known)
    graph = graph.keeping_edges(graph.edges[:, 1] >= count)
    edges = np.arange(len(graph.edges))
    incidence = sparse.csc_array(
        (np.tile([1.0, -1.0], len(edges)), (edges.repeat(2), graph.edges.ravel())),
        shape=(len(edges), graph.size),
    )
    fixed, free = incidence[:, :count] @ known, incidence[:, count:]
    weighted = free.T @ sparse.diags_array(graph.weights)
    laplacian = splu(sparse.csc_array(weighted @ free))
    theta: Floats = laplacian.solve(weighted @ -fixed)
    if not inside.any():
        return theta
    fixed = fixed[:, inside]
    split, dual = fixed + free @ theta[:, inside], np.zeros_like(fixed)
    scale = _typical_lengths(graph, count, split)
    steps = np.ones_like(fixed) * (scale if phi.fuses else 1.0)
    for done in range(_MOST_ROUNDS):
        theta[:, inside] = laplacian.solve(weighted @ (split - dual - fixed))
        shifted = fixed + free @ theta[:, inside] + dual
        before, split = split + dual, phi.prox(shifted, steps)
        dual = shifted - split
        if done and (np.abs(shifted - before) <= 1e-10 * scale).all():
            break
    return theta


def _typical_lengths(graph: Graph, count: int, differences: Floats) -> Floats:
    """(E, 1): the root mean square difference around each connected group of new devices."""
    among_new = graph.edges[graph.edges[:, 0] >= count]
    group = components(graph.size, among_new)[graph.edges[:, 1]]
    total = np.bincount(group, np.square(differences).mean(axis=1) * graph.weights)[group]
    typical = np.sqrt(total / np.bincount(group, graph.weights)[group])
    return np.where(typical > 1e-12, typical, 1.0)[:, None]

"""Which rank owns which device: recursive bisection by METIS, which cuts few edges.

Every edge costs one message whatever its weight, so weights play no part.
"""

import numpy as np

from fedadmm.arrays import Flags, Ints
from fedadmm.model.graph import Graph

_TRIES, _MANY_EDGES = 8, 50_000  # where a cut takes only milliseconds, the best of several is kept


def partition(graph: Graph, ranks: int) -> Ints:
    """Each device's rank. The ranks' counts differ by at most one; spare ranks come last."""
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

"""How near a graph and a clustering come to a known truth: one cluster label per device."""

from typing import Any

import numpy as np

from fedadmm.arrays import Flags, Ints
from fedadmm.model.graph import Graph


def graph_fidelity(graph: Graph, truth: Ints) -> float:
    """K(G₀) / (K(G) + |E ∖ E₀|), where K counts components and G₀ joins each true cluster.

    It is at most 1, and is 1 if the graph's components are the true clusters.
    """
    wrong = int((~_true_edges(graph, truth)).sum())
    return len(np.unique(truth)) / (int(graph.components.max()) + 1 + wrong)


def edge_recovery(graph: Graph, kept: Flags, truth: Ints) -> dict[str, Any]:
    true = _true_edges(graph, truth)
    return {
        "true_edges": int(true.sum()),
        "true_edges_lost": int((true & ~kept).sum()),
        "wrong_edges": int((~true).sum()),
        "wrong_edges_kept": int((~true & kept).sum()),
        "fidelity_given": graph_fidelity(graph, truth),
        "fidelity_kept": graph_fidelity(graph.keeping_edges(kept), truth),
    }


def cluster_recovery(found: Ints, truth: Ints) -> dict[str, Any]:
    sizes = [_sizes(found), _sizes(truth), _sizes(found, truth)]
    pairs = [int(n @ (n - 1)) // 2 for n in sizes]
    return {
        "clusters_found": len(sizes[0]),
        "clusters_true": len(sizes[1]),
        "adjusted_rand": _adjusted_rand(pairs[0], pairs[1], pairs[2], len(truth)),
        "exact": len(sizes[0]) == len(sizes[1]) == len(sizes[2]),
    }


def _true_edges(graph: Graph, truth: Ints) -> Flags:
    return np.asarray(truth[graph.edges[:, 0]] == truth[graph.edges[:, 1]])


def _sizes(*labellings: Ints) -> Ints:
    """The sizes of the groups on which all `labellings` agree."""
    return np.unique(np.column_stack(labellings), axis=0, return_counts=True)[1]


def _adjusted_rand(found: int, true: int, both: int, devices: int) -> float:
    """From the pairs of devices that are together in either clustering, and in both."""
    if found == true == both:
        return 1.0
    by_chance = found * true / (devices * (devices - 1) // 2)
    return (both - by_chance) / ((found + true) / 2 - by_chance)

"""How near a graph and a clustering come to a known truth: one cluster label per device."""

from typing import Any

import numpy as np

from fedadmm.arrays import Flags, Ints
from fedadmm.model.graph import Graph


def graph_fidelity(graph: Graph, truth: Ints) -> float:
    """K(G₀) / (K(G) + |E ∖ E₀|), where K counts components and G₀ joins each true cluster.

    It is at most 1, and is 1 if the graph's components are the true clusters.
    """
    wrong = int((np.not_equal(*truth[graph.edges.T])).sum())
    return len(np.unique(truth)) / (int(graph.components.max()) + 1 + wrong)


def edge_recovery(graph: Graph, kept: Flags, truth: Ints) -> dict[str, Any]:
    true = np.equal(*truth[graph.edges.T])
    return {
        "true_edges": int(true.sum()),
        "true_edges_lost": int((true & ~kept).sum()),
        "wrong_edges": int((~true).sum()),
        "wrong_edges_kept": int((~true & kept).sum()),
        "fidelity_given": graph_fidelity(graph, truth),
        "fidelity_kept": graph_fidelity(graph.keeping_edges(kept), truth),
    }


def cluster_recovery(found: Ints, truth: Ints) -> dict[str, Any]:
    from sklearn.metrics import adjusted_rand_score

    rand = float(adjusted_rand_score(truth, found))
    return {
        "clusters_found": len(np.unique(found)),
        "clusters_true": len(np.unique(truth)),
        "adjusted_rand": rand,
        "exact": rand == 1,
    }

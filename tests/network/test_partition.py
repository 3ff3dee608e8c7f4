import networkx as nx
import numpy as np
import pytest

from fedadmm.model.graph import Graph
from fedadmm.network.federation import partition
from fedadmm.studies.simulation import graphs


def shuffled(graph, seed=0):
    """The same graph, numbered so that consecutive blocks are no help."""
    number = np.random.default_rng(seed).permutation(graph.size)
    return Graph.from_pairs(graph.names, number[graph.edges])


def cut(graph, owner):
    return np.count_nonzero(np.diff(owner[graph.edges]))


@pytest.mark.parametrize("seed", range(30))
def test_counts_differ_by_at_most_one(seed):
    rng = np.random.default_rng(seed)
    size, ranks = int(rng.integers(1, 60)), int(rng.integers(1, 12))
    pairs = rng.integers(size, size=(rng.integers(3 * size), 2))
    graph = Graph.from_pairs(graphs.numbered(size), pairs)
    counts = np.bincount(partition(graph, ranks), minlength=ranks)
    assert len(counts) == ranks
    assert np.ptp(counts) <= 1


def test_a_rank_for_each_device_and_spare_ranks_last():
    for ranks in (5, 9):
        assert partition(graphs.ring(5), ranks).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("ranks", "straight"), [(2, 60), (4, 120), (9, 240)])
def test_a_grid_is_cut_almost_as_by_straight_lines(ranks, straight):
    graph = shuffled(graphs.grid(60**2))
    owner = partition(graph, ranks)
    assert cut(graph, owner) <= 1.45 * straight
    np.testing.assert_array_equal(owner, partition(graph, ranks))


@pytest.mark.parametrize(("size", "ranks"), [(60, 5), (100, 2), (600, 3)])
def test_planted_clusters_are_found(size, ranks):
    clusters = graphs.blocks(size, ranks)
    graph = graphs.cliques(clusters, 0.1)
    mixed = shuffled(graph)
    assert cut(mixed, partition(mixed, ranks)) <= cut(graph, clusters)


def test_components_stay_whole_when_they_fit():
    parts = nx.disjoint_union_all([nx.path_graph(n) for n in (7, 5, 3, 2, 1, 1, 1)])
    graph = shuffled(Graph.from_pairs(graphs.numbered(20), list(parts.edges)))
    assert cut(graph, partition(graph, 2)) == 0


def test_a_star_and_a_chain():
    star = Graph.from_pairs(graphs.numbered(1000), [(0, v) for v in range(1, 1000)])
    assert cut(star, partition(star, 2)) == 500
    chain = shuffled(graphs.chain(5000))
    assert cut(chain, partition(chain, 5)) == 4

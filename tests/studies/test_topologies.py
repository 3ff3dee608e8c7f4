import networkx as nx
import numpy as np
import pytest

from fedadmm.model.graph import Graph
from fedadmm.studies.simulation import graphs
from fedadmm.studies.simulation.graphs import drifting_weights, regions
from fedadmm.studies.simulation.simulate import simulate


def pairs(edges):
    return {frozenset(map(int, edge)) for edge in edges}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (graphs.chain(7), nx.path_graph(7)),
        (graphs.chain(1), nx.path_graph(1)),
        (graphs.ring(7), nx.cycle_graph(7)),
        (graphs.ring(2), nx.path_graph(2)),
        (graphs.grid(15, width=5), nx.convert_node_labels_to_integers(nx.grid_2d_graph(3, 5))),
        (graphs.grid(16), nx.convert_node_labels_to_integers(nx.grid_2d_graph(4, 4))),
        (graphs.two_cliques(10), nx.barbell_graph(5, 0)),
        (simulate(topology="complete", devices=5).graph, nx.complete_graph(5)),
        (graphs.cliques(graphs.blocks(12, 3)), nx.caveman_graph(3, 4)),
        (graphs.cliques(graphs.blocks(6, 2), 1.0), nx.complete_bipartite_graph(3, 3)),
    ],
)
def test_equal_to_networkx(ours, theirs):
    assert ours.size == len(theirs)
    assert pairs(ours.edges) == pairs(theirs.edges)


def test_corruption_flips_its_share_of_pairs():
    labels = graphs.blocks(200, 5)
    flips = pairs(graphs.cliques(labels, 0.2).edges) ^ pairs(graphs.cliques(labels).edges)
    assert len(flips) / (200 * 199 / 2) == pytest.approx(0.2, abs=0.01)


def test_hubs_are_connected_and_lopsided():
    graph = graphs.hubs(10_000)
    assert graph.components.max() == 0
    assert graph.degrees.max() > 50 * np.median(graph.degrees)


@pytest.mark.parametrize("seed", range(5))
def test_regions_are_connected_whatever_the_numbering(seed):
    grid = graphs.grid(12**2)
    graph = Graph.from_pairs(grid.names, np.random.default_rng(seed).permutation(144)[grid.edges])
    labels, whole = regions(graph, 4), nx.Graph(graph.edges.tolist())
    assert all(nx.is_connected(whole.subgraph(np.flatnonzero(labels == k))) for k in range(4))
    assert np.bincount(labels).min() >= 144 / 4 / 2


def test_isolated_devices_take_no_region_for_themselves():
    graph = Graph.from_pairs(graphs.numbered(33), graphs.ring(30).edges + 3)
    assert np.bincount(regions(graph, 3)).min() >= 7
    assert np.isfinite(drifting_weights(graph, 3)).all()
    empty = Graph.from_pairs(graphs.numbered(6))
    assert np.bincount(regions(empty, 3)).tolist() == [2, 2, 2]


def test_centres_serve_their_own_devices_and_hold_no_rows():
    drawn = simulate(topology="centres", centres=3, devices=6, centre_weight=0.5, rows=4)
    edges = dict(zip(map(tuple, drawn.graph.edges.tolist()), drawn.graph.weights, strict=True))
    among = dict.fromkeys([(6, 7), (6, 8), (7, 8)], 0.5)
    assert edges == {(u, 6 + u // 2): 1 for u in range(6)} | among
    assert drawn.rows.sizes.tolist() == [4] * 6 + [0] * 3
    assert drawn.clusters.tolist() == [0, 0, 1, 1, 2, 2, 0, 1, 2]

"""The multigrid cycle, against dense linear algebra."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag, eigvals

from fedadmm.kernels import backend
from fedadmm.kernels.multigrid import Multigrid

FOREST = nx.disjoint_union_all([nx.balanced_tree(2, 3), nx.path_graph(9), nx.empty_graph(2)])
GRAPHS = {
    "grid": nx.grid_2d_graph(6, 7),
    "hubs": nx.barabasi_albert_graph(30, 2, 0),
    "complete": nx.complete_graph(8),
    "tails": nx.disjoint_union_all([nx.barbell_graph(4, 5), nx.lollipop_graph(5, 6), FOREST]),
}


class System:
    def __init__(self, graph, p, spread=2.0):
        rng, self.shape = np.random.default_rng(p), (len(graph), p)
        edges = rng.permutation(len(graph))[list(nx.convert_node_labels_to_integers(graph).edges)]
        weights, self.metric = rng.lognormal(0, spread, len(edges)), rng.uniform(0.5, 2, p)
        roots = rng.normal(size=(len(graph), p, 2))
        blocks, diagonals = roots @ roots.mT, rng.uniform(0.1, 1, self.shape)
        self.multigrid = Multigrid(len(graph), edges, weights, self.metric)
        self.multigrid.factor(blocks, diagonals)
        differences = np.eye(len(graph))[edges[:, 0]] - np.eye(len(graph))[edges[:, 1]]
        self.laplacian = np.kron(differences.T * weights @ differences, np.diag(self.metric))
        self.matrix = self.laplacian + block_diag(*blocks) + np.diag(diagonals.ravel())
        self.rhs, self.base, self.origin, self.guess = rng.normal(size=(4, *self.shape))
        step = np.linalg.solve(self.matrix, (self.metric * self.rhs - self.base).ravel())
        self.solution = self.origin + step.reshape(self.shape)

    def improved(self, guess):
        return self.multigrid.respond(self.rhs, self.base, self.origin, guess)

    def inverse(self):
        """The matrix by which one cycle multiplies."""
        zero, units = np.zeros(self.shape), np.eye(len(self.matrix)).reshape(-1, *self.shape)
        return np.array([self.multigrid.respond(zero, -b, zero, zero).ravel() for b in units])


@pytest.fixture(params=["as installed", "numpy"])
def _both_backends(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setattr(backend, "core", None)


@pytest.mark.usefixtures("_both_backends")
@pytest.mark.parametrize("p", [1, 3, 4, 8, 13, 33])
def test_a_forest_is_solved_at_once(p):
    system = System(FOREST, p)
    assert_allclose(system.improved(system.guess), system.solution, atol=1e-9)


@pytest.mark.usefixtures("_both_backends")
@pytest.mark.parametrize("p", [1, 5, 14])
@pytest.mark.parametrize("name", GRAPHS)
def test_cycles_lead_to_the_solution(name, p):
    system = System(GRAPHS[name], p)
    x, product = system.guess, np.ones(system.shape)
    for _ in range(150):
        x = system.improved(x)
    assert_allclose(x, system.solution, atol=1e-8)
    system.multigrid.add_laplacian(x, product)
    assert_allclose(product.ravel(), 1 + system.laplacian @ x.ravel(), atol=1e-9)


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("spread", [0.0, 5.0])
def test_a_cycle_solves_with_a_symmetric_matrix_just_above_the_true_one(name, spread):
    """The upper limit is what ADMM needs. The lower one holds however unequal the weights."""
    system = System(GRAPHS[name], 3, spread)
    inverse = system.inverse()
    assert_allclose(inverse, inverse.T, atol=1e-9)
    ratios = eigvals(inverse @ system.matrix).real
    assert 0.25 < ratios.min() <= ratios.max() < 1 + 1e-7
    residual = (system.metric * system.rhs - system.base).ravel()
    residual -= system.matrix @ (system.guess - system.origin).ravel()
    moved = system.improved(system.guess) - system.guess
    assert_allclose(moved.ravel(), inverse @ residual, atol=1e-6)

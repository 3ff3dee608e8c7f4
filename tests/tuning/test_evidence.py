"""The marginal likelihood and the posterior, against dense Gaussian algebra."""

from itertools import product

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.optimize import approx_fprime

from fedadmm.errors import Notes
from fedadmm.model.graph import Graph
from fedadmm.network.world import Solo
from fedadmm.options.fit import FitOptions
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import prepare
from fedadmm.studies.simulation import graphs
from fedadmm.studies.simulation.simulate import simulate
from fedadmm.tuning.evidence.effects import Effects
from fedadmm.tuning.evidence.partitions import Potts
from fedadmm.tuning.evidence.spectrum import Spectrum
from fedadmm.tuning.evidence.structures import Structures


def structures_of(**scenario):
    scenario = {"devices": 36, "topology": "grid", "rows": 8, "predictors": 2} | scenario
    drawn = simulate(size_spread=0.6, intercept=True, **scenario)
    task = prepare(drawn.federation(Solo()), FitOptions(), Notes())
    return Structures(task, Objective(), np.zeros(task.count, bool)), drawn


def laplacian(graph):
    return nx.laplacian_matrix(nx.Graph(graph.edges.tolist()), range(graph.size)).toarray()


def dense(fit, covariance):
    """REML's log-likelihood with the noise profiled, and θ's posterior, from the rows themselves.

    `covariance` is the prior's for all devices' deviations from μ, in units of the noise.
    """
    task, rows = fit.task, fit.task.rows
    root = np.sqrt(fit.likelihood.noise.precision[rows.device])
    z = block_diag(*(rows.x[rows.of(u)] for u in range(task.count))) * root[:, None]
    common, y = np.tile(np.eye(task.p), (task.count, 1)), rows.y * root
    x, inverse = z @ common, np.linalg.inv(np.eye(len(y)) + z @ covariance @ z.T)
    information = x.T @ inverse @ x
    centre = np.linalg.solve(information, x.T @ inverse @ y)
    residuals, left = y - x @ centre, len(y) - task.p
    scale = residuals @ inverse @ residuals / left
    determinants = np.linalg.slogdet(inverse)[1] - np.linalg.slogdet(information)[1]
    gain = covariance @ z.T @ inverse
    through = common - gain @ x
    posterior = (
        covariance - gain @ z @ covariance + through @ np.linalg.solve(information, through.T)
    )
    mean = (common @ centre + gain @ residuals).reshape(-1, task.p)
    return (determinants - left * np.log(scale)) / 2, mean, np.diag(posterior).reshape(mean.shape)


def variances_of(fit):
    return np.einsum("ujj->uj", fit.inverse_hessians())


def test_independent_effects_are_those_of_reml():
    fit = structures_of(clusters=36)[0].independent
    value, mean, variances = dense(fit, np.kron(np.eye(36), np.diag(1 / fit.pull)))
    assert fit.slope.value == pytest.approx(value, abs=1e-6)
    assert_allclose(fit.mean(), mean, atol=1e-8)
    assert_allclose(variances_of(fit), variances, rtol=1e-7)
    at = np.array([-1.0, -3, 0.5])
    slope = approx_fprime(at, lambda t: fit.evaluate(t).value, 1e-6)
    assert_allclose(fit.evaluate(at).gradient, slope, atol=1e-3)


@pytest.mark.parametrize("own", [0.0, 0.3])
def test_cluster_effects_are_those_of_reml(own):
    structures, drawn = structures_of(clusters=3)
    like, own = structures.independent, np.array([own, 0, 0])
    fit = Effects(like.likelihood, like.beliefs, like.centre, drawn.clusters, own).fit()
    together = drawn.clusters[:, None] == drawn.clusters
    covariance = np.kron(together, np.diag(1 / fit.pull)) + np.kron(np.eye(36), np.diag(own))
    value, mean, _ = dense(fit, covariance)
    assert fit.slope.value == pytest.approx(value, abs=1e-6)
    assert_allclose(fit.mean(), mean, atol=1e-8)


@pytest.mark.parametrize("topology", ["grid", "chain", "hubs"])
def test_a_field_has_the_exact_mode_and_nearly_the_exact_variances(topology):
    fit = structures_of(topology=topology, pattern="smooth")[0].smooth
    precision = np.kron(np.eye(36), np.diag(fit.pull))
    precision += np.kron(laplacian(fit.task.graph), np.diag(fit.ties))
    value, mean, variances = dense(fit, np.linalg.inv(precision))
    assert_allclose(fit.mean(), mean, atol=2e-3)
    assert fit.slope.value == pytest.approx(value, abs=1.5)
    ratios = np.sqrt(variances_of(fit) / variances)
    assert abs(ratios.mean() - 1) < 0.05
    assert ratios.min() > 0.7


def test_a_large_graph_has_about_the_right_spectrum():
    graph = graphs.square_grid(625)
    spectrum, values = Spectrum.of(graph), np.linalg.eigvalsh(laplacian(graph))
    for shift in (0.01, 1):
        found = spectrum.counts @ np.log1p(shift / (spectrum.values + 1e-3))
        assert found == pytest.approx(np.log1p(shift / (values + 1e-3)).sum(), rel=0.1)


@pytest.mark.parametrize("network", [nx.path_graph(5), nx.complete_graph(5), nx.star_graph(4)])
def test_the_probabilities_of_all_partitions_sum_to_at_most_one(network):
    potts = Potts(Graph.from_pairs(list("abcde"), network.edges))
    partitions = {tuple(potts.connected(np.array(z))) for z in product(*map(range, range(1, 6)))}
    total = sum(np.exp(potts.log_probability(np.array(z))) for z in partitions)
    assert 0.3 < total <= 1

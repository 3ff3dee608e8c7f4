"""The marginal likelihood and the posterior, against dense Gaussian algebra."""

from dataclasses import replace
from itertools import product

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.optimize import approx_fprime

from fedadmm.model.graph import Graph
from fedadmm.posterior import field
from fedadmm.posterior.field import Spectrum
from fedadmm.posterior.gaussian import Clusters, evaluate
from fedadmm.posterior.partitions import Exchangeable, Potts
from fedadmm.posterior.population import Population
from fedadmm.posterior.structures import Structures
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Groups
from fedadmm.studies.simulation import graphs
from fedadmm.studies.simulation.simulate import simulate
from tests.tuning.test_tuning import task_of


@pytest.fixture(autouse=True)
def plain_noise(monkeypatch):
    """No correction is believed, so that the posterior is that of the textbook's mixed model."""
    monkeypatch.setattr("fedadmm.posterior.constants.GARROTE", 1e12)


def population_of(case_mix=0.0, **scenario):
    scenario = {"devices": 36, "topology": "grid", "rows": 8, "predictors": 2} | scenario
    drawn = simulate(size_spread=0.6, intercept=True, **scenario)
    drawn.rows.x[:, 0] += case_mix * np.sin(drawn.rows.device)
    return Population(task_of(drawn), Objective()), drawn


def laplacian(graph):
    return nx.laplacian_matrix(nx.Graph(graph.edges.tolist()), range(graph.size)).toarray()


def dense(fit, covariance):
    """REML's log-likelihood with the noise profiled, and θ's posterior, from the rows themselves.

    `covariance` is the prior's for all devices' departures, in units of the noise.
    """
    task, p = fit.likelihood.task, fit.likelihood.task.p
    rows, mix = task.rows, fit.prior.case_mix.reshape(task.count * p, -1)
    covariance = covariance + mix @ np.linalg.inv(fit.prior.ridge[p:, p:]) @ mix.T
    root = fit.likelihood.noise.dispersions[rows.device] ** -0.5
    z = block_diag(*(rows.x[rows.of(u)] for u in range(task.count))) * root[:, None]
    common, y = np.tile(np.eye(p), (task.count, 1)), rows.y * root
    x, inverse = z @ common, np.linalg.inv(np.eye(len(y)) + z @ covariance @ z.T)
    information = x.T @ inverse @ x
    centre = np.linalg.solve(information, x.T @ inverse @ y)
    residuals, left = y - x @ centre, len(y) - p
    scale = residuals @ inverse @ residuals / left
    determinants = np.linalg.slogdet(inverse)[1] - np.linalg.slogdet(information)[1]
    gain = covariance @ z.T @ inverse
    through = common - gain @ x
    posterior = (
        covariance - gain @ z @ covariance + through @ np.linalg.solve(information, through.T)
    )
    mean = (common @ centre + gain @ residuals).reshape(-1, p)
    variances = scale * np.diag(posterior).reshape(mean.shape)
    return (determinants - left * np.log(scale)) / 2, mean, variances


def assert_exact(fit, covariance):
    value, mean, variances = dense(fit, covariance)
    assert fit.log_likelihood == pytest.approx(value, abs=1e-6)
    assert_allclose(fit.mean, mean, atol=1e-8)
    assert_allclose(np.einsum("ujj->uj", fit.covariances()), variances, rtol=1e-7)


@pytest.mark.parametrize("case_mix", [0, 2])
def test_independent_departures_are_those_of_reml(case_mix):
    fit = population_of(case_mix, clusters=36)[0].fit
    assert fit.prior.case_mix.any() or not case_mix
    assert_exact(fit, np.kron(np.eye(36), np.diag(fit.prior.own)))

    def at(own):
        return evaluate(fit.likelihood, replace(fit.prior, own=own))

    own = np.array([0.4, 0.05, 1.5])
    squares, traces, _ = at(own).slopes(own > -1)
    expected = approx_fprime(own, lambda own: at(own).log_likelihood, 1e-7)
    assert_allclose((squares / at(own).scale - traces) / 2, expected, atol=1e-3)


def test_correlated_departures_are_those_of_reml():
    fit = population_of(clusters=36)[0].fit
    root = np.array([[1, 0, 0], [0.6, 0.8, 0], [0, -0.6, 0.8]])
    fit = evaluate(fit.likelihood, replace(fit.prior, correlation=root))
    assert_exact(fit, np.kron(np.eye(36), fit.prior.root @ fit.prior.root.T))


@pytest.mark.parametrize("level", [0.0, 0.3])
def test_cluster_departures_are_those_of_reml(level):
    population, drawn = population_of(2, clusters=3)
    own, variances = np.array([level, 0, 0]), np.array([0.2, 1, 0.5])
    clusters = Clusters(variances, drawn.clusters, Groups(population.task, drawn.clusters))
    fit = evaluate(
        population.fit.likelihood, replace(population.fit.prior, own=own, shared=clusters)
    )
    together = drawn.clusters[:, None] == drawn.clusters
    assert_exact(fit, np.kron(together, np.diag(variances)) + np.kron(np.eye(36), np.diag(own)))


@pytest.mark.parametrize("topology", ["grid", "chain", "hubs"])
def test_a_field_has_the_exact_mode_and_nearly_the_exact_variances(topology):
    population, drawn = population_of(topology=topology, pattern="smooth")
    fit = Structures(population, True, lambda *_: None).fits["smooth"]
    pull, ties, _ = fit.prior.shared.strengths
    precision = np.kron(np.eye(36), np.diag(pull)) + np.kron(laplacian(drawn.graph), np.diag(ties))
    value, mean, variances = dense(fit, np.linalg.inv(precision))
    assert_allclose(fit.mean, mean, atol=2e-3)
    assert fit.log_likelihood == pytest.approx(value, abs=1.5)
    ratios = np.sqrt(np.einsum("ujj->uj", fit.covariances()) / variances)
    assert abs(ratios.mean() - 1) < 0.05
    assert ratios.min() > 0.7
    first, again = (evaluate(fit.likelihood, fit.prior) for _ in range(2))
    assert first.log_likelihood == again.log_likelihood


def test_multigrid_finds_the_same_field_in_few_iterations(monkeypatch):
    population, _ = population_of(topology="grid", pattern="smooth")
    fit = Structures(population, True, lambda *_: None).fits["smooth"]
    prior = replace(fit.prior, shared=replace(fit.prior.shared, guess=None))
    monkeypatch.setattr(field, "_MOST_ITERATIONS", 9)
    assert evaluate(fit.likelihood, prior).failures == ("the smooth field",)
    monkeypatch.setattr(field, "_DENSE", 0)
    again = evaluate(fit.likelihood, prior)
    assert not again.failures
    assert_allclose(again.mean, fit.mean, atol=1e-3)


def test_a_large_graph_has_about_the_right_spectrum():
    graph = graphs.grid(625)
    spectrum, values = Spectrum.of(graph, np.arange(625)), np.linalg.eigvalsh(laplacian(graph))
    for shift in (0.01, 1):
        found = spectrum.counts @ np.log1p(shift / (spectrum.values + 1e-3))
        assert found == pytest.approx(np.log1p(shift / (values + 1e-3)).sum(), rel=0.1)


@pytest.mark.parametrize("network", [nx.path_graph(5), nx.complete_graph(5), nx.star_graph(4)])
def test_the_probabilities_of_all_partitions_sum_to_at_most_one(network):
    graph, turns = Graph.from_pairs(list("abcde"), network.edges), np.array([3, 0, 4, 1, 2])
    prior = Exchangeable(turns, turns >= 0) if graph.is_complete else Potts(turns, graph)
    partitions = {tuple(prior.connected(np.array(z))) for z in product(*map(range, range(1, 6)))}
    total = sum(np.exp(-prior.price(np.array(z))) for z in partitions)
    assert total == pytest.approx(1) if graph.is_complete else 0.3 < total <= 1

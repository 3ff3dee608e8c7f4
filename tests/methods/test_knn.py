"""FedKNN and weighted M-estimators, against direct fits to the pooled rows."""

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from fedadmm import FedKNN, GlobalModel, InputError, LocalModels, WeightedMEstimator
from fedadmm.errors import Notes
from fedadmm.methods.knn.ranking import ranking_by_graph
from fedadmm.methods.knn.weighted import Neighborhoods
from fedadmm.model.graph import Graph
from fedadmm.network.world import World
from fedadmm.options.fit import FitOptions
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import prepare
from fedadmm.studies.simulation.simulate import simulate
from tests.methods.direct import (
    FAMILIES,
    along_a_line,
    coefficients,
    draw,
    pooled,
    talk_example,
)

LINE = along_a_line(7)


@pytest.mark.parametrize("model", FAMILIES)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_any_weights_give_the_weighted_pooled_fit(model, form):
    x, y, ids = draw(model)
    rng = np.random.default_rng(1)
    w = rng.random((7, 7)) * (rng.random((7, 7)) < 0.5) + 0.1 * np.eye(7)[::-1]
    w /= w.sum(axis=1, keepdims=True)
    fit = WeightedMEstimator(model=model, weights=form(w)).fit(x, y, devices=ids)
    assert_allclose(coefficients(fit), [pooled(model, x, y, ids, row) for row in w], atol=1e-7)


@pytest.mark.parametrize("model", FAMILIES)
@pytest.mark.parametrize("weighting", ["device", "sample"])
def test_knn_is_the_fit_to_the_nearest_devices(model, weighting):
    x, y, ids = draw(model)
    fit = FedKNN(model=model, neighbors=4, weighting=weighting)
    fit.fit(x, y, devices=ids, graph=nx.path_graph(7))
    factor = np.bincount(ids) if weighting == "sample" else 1
    direct = [pooled(model, x, y, ids, np.isin(range(7), row[:4]) * factor) for row in LINE]
    assert_allclose(coefficients(fit), direct, atol=1e-7)
    assert fit.neighbors_.tolist() == [4] * 7


def test_huber_with_ridge_and_l1_matches_cvxpy():
    x, y, ids = draw(rows=15)
    settings = {"huber_delta": 0.8, "ridge": 0.1, "l1": 0.05, "standardize": False}
    fit = FedKNN(model="huber", neighbors=2, ranking=LINE, **settings).fit(x, y, devices=ids)
    b, s = cp.Variable(), cp.Variable(3)
    risk = sum(cp.mean(cp.huber(y[ids == j] - x[ids == j] @ s - b, 0.8)) / 4 for j in (3, 2))
    cp.Problem(cp.Minimize(risk + 0.05 * cp.sum_squares(s) + 0.05 * cp.norm1(s))).solve("CLARABEL")
    assert_allclose(coefficients(fit)[3], [b.value, *s.value], atol=1e-4)


def test_the_ends_are_the_local_and_the_global_fit():
    x, y, ids = draw("logistic")
    for m, other in ((1, LocalModels), (7, GlobalModel)):
        shared = {"model": "logistic", "ridge": 0.1, "weighting": "sample"}
        knn = FedKNN(neighbors=m, ranking=LINE, **shared).fit(x, y, devices=ids)
        end = other(**shared).fit(x, y, devices=ids)
        assert_allclose(coefficients(knn), coefficients(end), atol=1e-8)


def test_running_sums_give_every_m_in_any_order():
    made = simulate(model="mean", devices=7, rows=5, predictors=2)
    task = prepare(made.federation(World()), FitOptions(model="mean"), Notes())
    means, counts = made.rows.x.reshape(7, 5, 2).mean(axis=1), [1, 2, 2, 5, 7, 3, 4]
    neighborhoods = Neighborhoods(task, LINE, "device")
    for m in counts:
        theta = neighborhoods.at(m).solve(Objective()).theta
        assert_allclose(theta, means[LINE[:, :m]].mean(axis=1), atol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("chance", [0.04, 0.5])
def test_graph_rankings_follow_shortest_paths(weighted, chance):
    graph = nx.gnp_random_graph(40, chance, seed=2)
    weights = np.random.default_rng(0).choice([0.25, 0.5, 1, 2] if weighted else [3], graph.size())
    nx.set_edge_attributes(graph, dict(zip(graph.edges, 1 / weights, strict=True)), "length")
    ranking = ranking_by_graph(Graph.from_pairs(range(40), list(graph.edges), weights), 9)
    for k in graph:
        far = nx.single_source_dijkstra_path_length(graph, k, weight="length")
        expected = sorted(far, key=lambda v: (far[v], v))[:9]
        assert ranking[k].tolist() == expected + [-1] * (9 - len(expected))


def test_every_rule_beats_the_local_fits_on_the_talks_example():
    line, truth = along_a_line(101), 0.02 * np.arange(101)
    fixed, errors = np.zeros(101), dict.fromkeys(["auto", "lepski", "formula"], 0.0)
    for seed in range(12):
        z, ids = talk_example(seed)
        pooled_means = z.reshape(101, 50).mean(axis=1)[line].cumsum(axis=1) / np.arange(1, 102)
        fixed += np.mean((pooled_means.T - truth) ** 2, axis=1)
        for rule in errors:
            fit = FedKNN(model="mean", ranking=line, neighbors=rule).fit(z, devices=ids)
            errors[rule] += np.mean((fit.coef_[:, 0] - truth) ** 2)
    assert errors["auto"] < 1.2 * fixed.min()
    assert max(errors.values()) < fixed[0]


def test_lepski_stops_each_device_at_the_edge_of_its_cluster():
    ids = np.repeat(np.arange(30), 40)
    z = 9.0 * (ids >= 6) + np.random.default_rng(0).normal(size=len(ids))
    fit = FedKNN(model="mean", neighbors="lepski", ranking=along_a_line(30)).fit(z, devices=ids)
    assert fit.neighbors_[0] == 6
    assert fit.neighbors_[29] == 23
    assert fit.coef_[0, 0] == pytest.approx(z[ids < 6].mean())


def test_the_formula_gives_five_neighbours_on_the_talks_example():
    z, ids = talk_example(0)
    knn = FedKNN(model="mean", ranking=along_a_line(101), neighbors="formula", smoothness=1)
    assert knn.set_params(smoothness_constant=1).fit(z, devices=ids).settings_["neighbors"] == 5
    fitted = knn.set_params(smoothness_constant=None).fit(z, devices=ids).settings_
    assert 1 < fitted["smoothness_constant"] < 2  # between an inner device's and an end's


def test_the_formula_refuses_local_fits_that_the_rows_do_not_determine():
    x, y, ids = draw()
    x[:, 0] = ids
    with pytest.raises(InputError, match="a predictor that does not vary"):
        FedKNN(neighbors="formula", ranking=LINE).fit(x, y, devices=ids)


def test_the_chosen_settings_repeat_an_automatic_fit():
    x, y, ids = draw("logistic", rows=12)
    y[ids == 0] = 1
    auto = FedKNN(model="logistic", ranking=LINE).fit(x, y, devices=ids)
    chosen = {name: auto.settings_[name] for name in ("neighbors", "ridge", "pull", "weighting")}
    assert chosen["pull"] > 0
    assert_allclose(clone(auto).set_params(**chosen).fit(x, y, devices=ids).coef_, auto.coef_)


def test_an_estimated_ranking_warns_and_is_blind_to_held_out_rows():
    ids = np.repeat(np.arange(60), 10)
    z = np.random.default_rng(0).normal(size=len(ids))
    with pytest.warns(UserWarning, match="cannot beat the local rate"):
        fit = FedKNN(model="mean", ranking="estimated").fit(z, devices=ids)
    # All devices are alike. A ranking that had seen all rows would make few neighbours look best.
    assert fit.settings_["neighbors"] > 40


@pytest.mark.parametrize("fault", ["separated", "one class", "partly separated"])
def test_a_neighbourhood_without_a_minimiser_is_refused(fault):
    x, y, ids = draw("logistic")
    if fault == "partly separated":
        x[:, 0] = (x[:, 0] > 1) * 1.0
        y[(ids < 2) & (x[:, 0] == 1)] = 1
    else:
        y[ids < 2] = (x[:, 0] > 0)[ids < 2] if fault == "separated" else 1
    with pytest.raises(InputError, match="no finite minimiser for 0, 1:"):
        FedKNN(model="logistic", neighbors=2, ranking=LINE).fit(x, y, devices=ids)
    fit = FedKNN(model="logistic", neighbors=3, ranking=LINE).fit(x, y, devices=ids)
    assert_allclose(coefficients(fit)[0], pooled("logistic", x, y, ids, LINE[0] < 3), atol=1e-6)


def test_devices_without_rows_or_neighbours():
    x, y, ids = draw(devices=3)
    graph = nx.Graph([(0, 1), (1, 8), (9, 10)])
    graph.add_node(2)
    with pytest.warns(UserWarning, match="reach fewer than 2 .*: 2"):
        fit = FedKNN(neighbors=2).fit(x, y, devices=ids, graph=graph)
    expected = [pooled("linear", x, y, ids, w) for w in ([0, 0, 1], [0, 1, 0], [1, 1, 1])]
    assert_allclose(coefficients(fit)[2:5], expected, atol=1e-8)


def test_too_few_rows_get_a_warning():
    x, y, ids = draw(rows=1)
    with pytest.warns(UserWarning, match="one answer among many"):
        FedKNN(neighbors=2, ranking=LINE).fit(x, y, devices=ids)

"""A partition for each coefficient: its posterior, its search, and the F that ADMM solves."""

from dataclasses import replace

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from sklearn.metrics import adjusted_rand_score

from fedadmm import InputError, NetworkFusion
from fedadmm.posterior.by_term import TermClusters
from fedadmm.posterior.gaussian import evaluate
from fedadmm.report.page import write_report
from tests.launch import fedadmm
from tests.posterior.test_gaussian import assert_exact, population_of
from tests.runs import assert_same_fit, fit_here, record

EDGES = np.array(nx.convert_node_labels_to_integers(nx.grid_2d_graph(6, 6)).edges)
ROW, COLUMN = np.divmod(np.arange(36), 6)
LABELS = np.column_stack([ROW // 3, COLUMN // 2, 0 * ROW])
SITE = np.repeat(np.arange(36), 30)


def drawn(truth=LABELS - 0.5, model="linear"):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(len(SITE), truth.shape[1]))
    eta = (x * truth[SITE]).sum(axis=1)
    return x, rng.poisson(np.exp(1 + 0.8 * eta)) if model == "poisson" else rng.normal(eta)


def fitted(x, y, **options):
    return NetworkFusion(**options).fit(x, y, devices=SITE, graph=EDGES)


def clusters_of(fit):
    return fit.intervals_["cluster"].reshape(36, -1)


def test_the_posterior_is_that_of_reml(monkeypatch):
    monkeypatch.setattr("fedadmm.posterior.constants.GARROTE", 1e12)
    fit, own = population_of(2, clusters=3)[0].fit, np.array([0, 0, 0.3])

    def at(variances):
        shared = TermClusters(np.append(variances, 0), LABELS, fit.likelihood.task)
        return evaluate(fit.likelihood, replace(fit.prior, own=own, shared=shared))

    variances, covariance = np.array([0.2, 1.0]), np.kron(np.eye(36), np.diag(own))
    for j, variance in enumerate(variances):
        covariance += variance * np.kron(LABELS[:, [j]] == LABELS[:, j], np.diag(np.eye(3)[j]))
    assert_exact(found := at(variances), covariance)
    squares, traces, _ = found.slopes(np.arange(6) > 2)
    gradient = (squares / found.scale - traces)[3:5] / 2
    expected = approx_fprime(variances, lambda one: at(one).log_likelihood, 1e-7)
    assert_allclose(gradient, expected, atol=1e-3)


@pytest.mark.parametrize("model", ["linear", "poisson"])
def test_each_coefficient_gets_its_own_borders(model):
    fit = fitted(*drawn(model=model), model=model)
    assert (fit.settings_["structure"], fit.status_) == ("by-term", "converged")
    for j in range(3):
        assert adjusted_rand_score(LABELS[:, j], clusters_of(fit)[:, 1 + j]) > 0.9
    for values, labels in zip([fit.intercept_, *fit.coef_.T], clusters_of(fit).T, strict=True):
        assert_array_equal(values[:, None] == values, labels[:, None] == labels)


def test_a_coefficient_may_be_each_devices_own_beside_clustered_ones():
    truth = np.column_stack([LABELS, np.random.default_rng(1).normal(size=36)])
    fit = fitted(*drawn(truth))
    assert_array_equal(clusters_of(fit).max(axis=0)[1:] + 1, [2, 3, 1, 36])


def test_the_fit_minimises_the_objective_in_its_tables():
    x, y = drawn()
    fit = fitted(x, y, standardize=False)
    labels, theta = clusters_of(fit), cp.Variable((36, 4))
    eta = theta[SITE, 0] + cp.sum(cp.multiply(theta[SITE, 1:], x), axis=1)
    total = (fit.tables_["devices"]["share"] / 30)[SITE] @ cp.square(eta - y) / 2
    sizes = np.column_stack([np.bincount(column)[column] for column in labels.T])
    away = cp.square(theta - np.column_stack(list(fit.tables_["centres"].values())[1:]))
    total += cp.sum(cp.multiply(fit.tables_["strengths"]["pull"] / sizes, away)) / 2
    gaps, joined = theta[EDGES[:, 0]] - theta[EDGES[:, 1]], np.equal(*labels[EDGES.T])
    total += fit.lam_ * cp.sum(cp.multiply(joined, cp.abs(gaps)))
    least = cp.Problem(cp.Minimize(total)).solve(solver="CLARABEL")
    assert fit.objective_ == pytest.approx(least, rel=1e-6)
    assert_allclose(fit.coef_, theta.value[:, 1:], atol=1e-4)


@pytest.mark.parametrize("option", [{"availability": 0.7}, {"delay": 2}])
def test_absent_devices_and_late_messages_reach_the_same_fit(option):
    assert_allclose(fitted(*drawn(), **option).coef_, fitted(*drawn()).coef_, atol=1e-5)


def test_the_summary_says_who_shares_what():
    text = " ".join(str(fitted(*drawn()).summary()).split())
    assert "form clusters for single coefficients" in text
    assert "in 18 devices (18, 19, 20, 21, 22, 23, …)" in text
    assert "The effect of x2 is alike everywhere." in text


def test_by_term_takes_only_the_l1_penalty():
    with pytest.raises(InputError, match="--penalty l2"):
        fitted(*drawn(), structure="by-term", penalty="l2")


def test_ranks_find_the_same_clusters(tmp_path):
    x, y = drawn()
    table = pd.DataFrame(x, columns=["dose", "age", "sex"]).assign(centre=SITE, y=y)
    table.to_csv(tmp_path / "rows.csv", index=False)
    np.savetxt(tmp_path / "graph.edgelist", EDGES, "%d")
    data = ["--data", tmp_path / "rows.csv", "--graph", tmp_path / "graph.edgelist"]
    data += ["--device", "centre", "--target", "y"]
    assert fit_here(*data, "--out", tmp_path / "one") == 0
    assert not write_report(tmp_path / "one")
    assert "own clusters, with its value" in (tmp_path / "one" / "report.html").read_text()
    fedadmm("fit", *data, "--no-report", "--out", tmp_path / "three", ranks=3)
    assert record(tmp_path / "three")["settings"]["structure"] == "by-term"
    assert_same_fit(tmp_path / "three", tmp_path / "one", 1e-6)
    one, three = (pd.read_csv(tmp_path / run / "intervals.csv") for run in ("one", "three"))
    pd.testing.assert_frame_equal(three, one, rtol=1e-3, atol=1e-6)

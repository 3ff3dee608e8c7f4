"""Many predictors: which are chosen, and the node step that needs no Hessian."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fedadmm
from fedadmm import InputError, NetworkFusion
from tests import launch
from tests.runs import assert_same_fit, fit_here, record

RING = np.column_stack([np.arange(8), (np.arange(8) + 1) % 8])
OFFLINE = {"availability": 0.8, "absence": "offline"}


def drawn(p, rows=50, model="linear", others=0.0):
    """x3 acts alike everywhere, and x7 in opposite ways on two halves, so that its average is 0."""
    rng, site = np.random.default_rng(0), np.repeat(np.arange(8), rows)
    truth = np.tile(rng.normal(0, others, p), (8, 1))
    truth[:, 3], truth[:, 7] = 1, np.repeat([-1, 1], 4)
    x = rng.normal(size=(len(site), p))
    eta, given = (x * truth[site]).sum(axis=1), {"devices": site, "graph": RING}
    if model == "cox":
        return x, rng.exponential(np.exp(-eta)), given | {"event": np.ones(len(eta))}
    return x, rng.normal(eta) if model == "linear" else rng.logistic(eta) > 0, given


def fitted(data, **options):
    return NetworkFusion(**options).fit(*data[:2], **data[2])


@pytest.mark.parametrize(("p", "model"), [(600, "linear"), (60, "logistic"), (60, "cox")])
def test_the_default_is_the_fit_to_the_predictors_that_matter(p, model):
    x, y, given = data = drawn(p, model=model)
    fit, narrow = fitted(data, model=model), fitted((x[:, [3, 7]], y, given), model=model)
    assert np.flatnonzero(fit.coef_.any(axis=0)).tolist() == [3, 7]
    assert_allclose(fit.coef_[:, [3, 7]], narrow.coef_, atol=1e-6)
    site = given["devices"]
    limits = narrow.predict_interval(x[:, [3, 7]], devices=site)
    assert_allclose(fit.predict_interval(x, devices=site), limits, rtol=1e-5, atol=1e-6)


def test_a_dense_truth_keeps_every_predictor():
    assert fitted(drawn(40, others=0.08)).coef_.all()


def test_few_predictors_are_chosen_among_only_on_request_and_named_ones_stay():
    assert fitted(drawn(10)).coef_.all()
    assert fitted(drawn(40), l1=0).coef_.all()
    fit = fitted(drawn(10), l1="auto", effect="x0", free_columns=["x1"])
    assert np.flatnonzero(fit.coef_.any(axis=0)).tolist() == [0, 1, 3, 7]


@pytest.mark.parametrize("option", [{"model": "mean"}, {"reference": "exact"}])
def test_what_cannot_choose_says_so(option):
    x, y, given = drawn(10)
    with pytest.raises(InputError, match="Give a number for --l1"):
        fitted((x, None if "model" in option else y, given), l1="auto", **option)
    with pytest.raises(InputError, match="Give a number for --l1"):
        fedadmm.GlobalModel(l1="auto").fit(x, y, devices=given["devices"])


@pytest.mark.parametrize(("model", "more"), [("linear", {}), ("logistic", {}), ("linear", OFFLINE)])
def test_steps_without_hessians_reach_the_minimum(model, more, monkeypatch):
    monkeypatch.setattr("fedadmm.problem.objective._WIDE", 20)
    monkeypatch.setattr("fedadmm.admm.nodes.exact.ExactStep.step", None)
    x, y, given = drawn(30, 12, model)
    x, theta = x * np.geomspace(0.5, 2, 30), cp.Variable((8, 31))
    options = {"lam": 0.02, "l1": 0.05, "standardize": False, "solver": "exact"}
    fit = fitted((x, y, given), model=model, **options, **more)
    eta = theta[given["devices"], 0] + cp.sum(cp.multiply(theta[given["devices"], 1:], x), axis=1)
    loss = cp.square(eta - y) / 2 if model == "linear" else cp.logistic(eta) - cp.multiply(y, eta)
    total = cp.mean(loss) + 0.05 * cp.sum(cp.abs(theta[:, 1:])) / 8
    total += 0.02 * cp.sum(cp.norm(theta[RING[:, 0]] - theta[RING[:, 1]], axis=1))
    assert fit.objective_ == pytest.approx(cp.Problem(cp.Minimize(total)).solve(), rel=1e-6)
    assert_allclose(fit.coef_, theta.value[:, 1:], atol=1e-3)


def test_a_wide_fit_holds_no_square_matrix():
    data = drawn(1500, 10)
    fitted(drawn(10), lam=0.05, l1=0.3)
    tracemalloc.start()
    fitted(data, lam=0.05, l1=0.3, tol=1e-4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1500**2


@pytest.mark.parametrize("flags", [[], ["--lam", 0.05, "--l1", 0.2]])
def test_ranks_choose_and_solve_alike(flags, tmp_path):
    x, y, given = drawn(420, 30)
    table = pd.DataFrame(x).add_prefix("x").assign(site=given["devices"], y=y)
    table.to_csv(tmp_path / "rows.csv", index=False)
    np.savetxt(tmp_path / "graph.edgelist", RING, "%d")
    data = ["--data", tmp_path / "rows.csv", "--graph", tmp_path / "graph.edgelist", *flags]
    data += ["--device", "site", "--target", "y"]
    assert fit_here(*data, "--out", tmp_path / "one") == 0
    launch.fedadmm("fit", *data, "--no-report", "--out", tmp_path / "two", ranks=2)
    assert record(tmp_path / "two").get("selected") == (None if flags else ["x3", "x7"])
    assert_same_fit(tmp_path / "two", tmp_path / "one", 1e-6)

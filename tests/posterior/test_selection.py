"""Many predictors: which are chosen, and the node step that needs no Hessian."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fedadmm
from fedadmm import InputError, NetworkFusion
from fedadmm.posterior.selection import Selection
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


def test_many_effects_under_one_standard_error_keep_every_predictor(monkeypatch):
    rng, site = np.random.default_rng(1), np.repeat(np.arange(8), 50)
    x = rng.normal(size=(400, 45))
    y = rng.normal(x @ np.append(0.25, rng.choice([-0.045, 0.045], 44)))
    assert fitted((x, y, {"devices": site, "graph": RING})).coef_.all()
    monkeypatch.setattr(Selection, "loses_to_ridge", lambda *_: False)
    assert not fitted((x, y, {"devices": site, "graph": RING})).coef_.all()


def test_more_predictors_than_rows_are_always_chosen_among(monkeypatch):
    monkeypatch.setattr("fedadmm.posterior.constants.SPARSE_SHARE", 0)  # so the truth is dense
    with pytest.warns(UserWarning, match="matter together"):
        assert not fitted(drawn(250, 30)).coef_.all()


def thinly_drawn(p, model="linear"):
    """Devices in no order; x0 has no zeros and lies far from 0, and x1 and x2 are rare."""
    rng = np.random.default_rng(1)
    x = sparse.random_array((600, p - 3), density=0.005, rng=rng)
    first = rng.normal(size=(600, 3)) * (rng.random((600, 3)) < [1, 0.05, 0.05])
    eta, given = first @ [1, 4, -4], {"devices": rng.integers(8, size=600), "graph": RING}
    y = rng.normal(eta) if model == "linear" else rng.logistic(eta) > 0
    return sparse.hstack([sparse.csr_array(first + np.array([1e6, 0, 0])), x]).tocsr(), y, given


GIVEN = {"lam": 0.05, "l1": 0.1, "tol": 1e-5}


@pytest.mark.parametrize(
    ("model", "options"),
    [("linear", {}), ("logistic", {}), ("logistic", GIVEN)],
)
def test_a_sparse_matrix_gives_the_fit_of_its_dense_copy(model, options):
    x, y, given = data = thinly_drawn(1100, model)
    given["sample_weight"], site = np.linspace(1, 2, 600), given["devices"]
    ours, dense = (fitted((one, *data[1:]), model=model, **options) for one in (x, x.toarray()))
    assert ours.coef_[:, 0].all()
    assert_allclose(ours.coef_, dense.coef_, atol=1e-4 if options else 1e-7)
    for ask in ["predict", *["predict_interval"] * (not options)]:
        expected = getattr(dense, ask)(x.toarray(), devices=site)
        assert_allclose(getattr(ours, ask)(x, devices=site), expected, atol=1e-3)
    assert ours.score(x, y, devices=site) == pytest.approx(dense.score(x, y, devices=site), 1e-4)


@pytest.mark.parametrize("options", [{}, GIVEN | {"l1": 0.5, "tol": 1e-2}])
def test_a_sparse_matrix_stays_sparse(options):
    x, y, _ = thinly_drawn(5000)
    x = sparse.vstack([x, sparse.csr_array((2400, 5000))]).tocsr()[:, 1:]
    x, y = sparse.hstack([np.arange(3000)[:, None] % 8, x]), np.resize(y, 3000)
    fitted(drawn(40))
    tracemalloc.start()
    fit = NetworkFusion(device=0, **options).fit(x, y, graph=RING)
    fit.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000 * 5000 / 4


def test_rare_predictors_are_chosen_for_their_effects_and_not_for_stray_rows():
    x, y, _ = data = thinly_drawn(1100)
    y[::50] += 8
    assert np.flatnonzero(fitted(data).coef_.any(axis=0)).tolist() == [0, 1, 2]
    x.data[x.indptr[4]] = np.nan
    with pytest.raises(InputError, match="X holds nan in row 4, column 0"):
        fitted(data)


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

"""What the default fit finds, and that it is the minimiser of the F that it states."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

from fedadmm import InputError, NetworkFusion
from fedadmm.network.world import World
from fedadmm.studies.simulation.graphs import grid
from fedadmm.studies.simulation.simulate import simulate
from tests.launch import fedadmm
from tests.runs import assert_same_fit, fit_here, problem, record
from tests.tuning.test_tuning import error, fitted, pooled_within

GRID = {"devices": 36, "topology": "grid", "rows": 20, "predictors": 3}
TRUTHS = {
    "alike": GRID | {"clusters": 1},
    "clusters": GRID | {"clusters": 3, "signal": 2},
    "smooth": GRID | {"pattern": "smooth"},
    "independent": GRID | {"clusters": 36, "signal": 0.5},
}


@pytest.mark.parametrize(("signal", "rand", "worse"), [(0.5, 0.98, 1.1), (0.2, 0.8, 1.4)])
def test_the_published_clusters_are_found_at_a_weak_signal(signal, rand, worse):
    found = []
    for seed in range(3):
        drawn = simulate(devices=60, rows=50, signal=signal, seed=seed)
        fit, oracle = fitted(drawn), pooled_within(drawn.clusters, drawn.rows)
        errors = error(fit.coef_, drawn) / error(oracle, drawn)
        found.append([adjusted_rand_score(drawn.clusters, fit.clusters_), errors])
    assert np.mean(found, axis=0)[0] >= rand
    assert np.mean(found, axis=0)[1] <= worse


@pytest.mark.parametrize("model", ["linear", "logistic", "poisson", "mean"])
def test_the_regions_of_a_grid_are_found(model):
    drawn = simulate(model=model, devices=144, topology="grid", clusters=4, rows=40, predictors=4)
    assert adjusted_rand_score(drawn.clusters, fitted(drawn, model=model).clusters_) > 0.9


@pytest.mark.parametrize(("steps", "height"), [(2, 2.0), (40, 2.0), (40, 0.15)])
def test_a_field_is_spared_only_where_large_regions_plainly_suffice(steps, height):
    rng, site = np.random.default_rng(1), np.arange(1600).repeat(10)
    z = height * (site // 40 * steps // 40) / (steps - 1) + rng.normal(size=len(site))
    fit = NetworkFusion(model="mean").fit(z[:, None], devices=site, graph=grid(1600).edges)
    assert ("smooth" in list(fit.tables_["search"]["structure"])) == (steps > 2)
    assert (fit.settings_["structure"] == "clusters") == (steps == 2)


@pytest.mark.parametrize("truth", TRUTHS)
def test_the_structure_is_named(truth):
    found = [
        fitted(simulate(seed=seed, **TRUTHS[truth])).settings_["structure"] for seed in range(5)
    ]
    assert found.count(truth) >= 4
    assert truth == "clusters" or "clusters" not in found


def test_slopes_cluster_while_each_device_keeps_its_baseline():
    drawn = simulate(**TRUTHS["clusters"])
    drawn.rows.y[:] += np.random.default_rng(0).normal(size=36)[drawn.rows.device]
    fit = fitted(drawn)
    assert fit.settings_["intercept"] == "free"
    assert adjusted_rand_score(drawn.clusters, fit.clusters_) > 0.9


@pytest.mark.parametrize("truth", TRUTHS)
def test_the_fit_minimises_the_objective_in_its_tables(truth):
    drawn = simulate(noise_spread=0.5, **TRUTHS[truth])
    fit, rows = fitted(drawn, structure=truth, standardize=False), drawn.rows
    terms, kept = fit.tables_["strengths"], fit.edges_["kept"] == 1
    theta = cp.Variable((36, 4))
    eta = theta[rows.device, 0] + cp.sum(cp.multiply(theta[rows.device, 1:], rows.x), axis=1)
    weights = (fit.tables_["devices"]["share"] / rows.sizes)[rows.device]
    sizes = np.bincount(fit.clusters_)[fit.clusters_]
    away = cp.square(theta - np.column_stack(list(fit.tables_["centres"].values())[1:]))
    total = weights @ cp.square(eta - rows.y) / 2 + (1 / sizes) @ away @ terms["pull"] / 2
    gaps = theta[drawn.graph.edges[kept, 0]] - theta[drawn.graph.edges[kept, 1]]
    if truth == "smooth":
        total += fit.lam_ * cp.sum(cp.square(gaps) @ terms["tie"]) / 2
    else:
        total += fit.lam_ * cp.sum(cp.norm(gaps, axis=1))
    assert fit.objective_ == pytest.approx(cp.Problem(cp.Minimize(total)).solve(), rel=1e-6)
    assert_allclose(fit.coef_, theta.value[:, 1:], atol=1e-4)


@pytest.mark.parametrize("truth", ["clusters", "smooth"])
def test_absent_devices_reach_the_same_fit(truth):
    drawn = simulate(**TRUTHS[truth])
    assert_allclose(fitted(drawn, availability=0.7).coef_, fitted(drawn).coef_, atol=1e-5)


def test_a_given_lam_can_be_reweighted():
    drawn = simulate(**TRUTHS["clusters"])
    plain, reweighted = fitted(drawn, lam=0.02), fitted(drawn, lam=0.02, structure="clusters")
    assert reweighted.lam_ == 0.02
    assert error(reweighted.coef_, drawn) < error(plain.coef_, drawn) / 2


def test_free_and_shared_columns_stay_so():
    drawn = simulate(**TRUTHS["clusters"])
    fit = fitted(drawn, free_columns=["x0"], shared_columns=["x1"], structure="clusters")
    assert len(np.unique(fit.coef_[:, 0])) == 36
    assert np.ptp(fit.coef_[:, 1]) < 1e-4


def test_a_structure_refuses_folds():
    with pytest.raises(InputError, match="--folds"):
        fitted(simulate(**GRID), structure="smooth", folds=3)


@pytest.mark.parametrize("option", [{"pull": 0}, {"l1": 1e-9}, {"ridge": 1e-9}])
def test_an_option_that_changes_nothing_gives_the_default_answer(option):
    drawn = simulate(**TRUTHS["clusters"])
    assert_allclose(fitted(drawn, **option).coef_, fitted(drawn).coef_, atol=1e-6)


@pytest.mark.parametrize("factor", [1000, 0.001, 10])
def test_a_site_in_other_units_does_not_harm_the_rest(factor, recwarn):
    drawn = simulate(devices=8, topology="ring", clusters=1, rows=50, predictors=2, intercept=True)
    drawn.rows.y[drawn.rows.of(3)] *= factor
    fit, others = fitted(drawn), np.arange(8) != 3
    alone = fitted(drawn, lam=0).coef_
    assert (
        np.square(fit.coef_ - drawn.truth)[others].sum()
        <= np.square(alone - drawn.truth)[others].sum()
    )
    assert_allclose(fit.coef_[3], alone[3], rtol=0.3)
    assert factor == 10 or "Device 3" in str(recwarn[0].message)


def test_the_columns_of_a_mean_may_have_their_own_units():
    drawn = simulate(model="mean", **TRUTHS["clusters"])
    plain = fitted(drawn, model="mean")
    drawn.rows.x[:, 0] *= 5
    scaled = fitted(drawn, model="mean")
    assert_allclose(scaled.coef_ / [5, 1, 1], plain.coef_, atol=0.02)
    errors = (fit.intervals_["std_error"].reshape(-1, 3).mean(axis=0) for fit in (scaled, plain))
    assert_allclose(np.divide(*errors), [5, 1, 1], rtol=0.2)


ODD_CASES = {
    "one device": {"devices": 1, "clusters": 1, "topology": "chain"},
    "two devices": {"devices": 2, "clusters": 2, "topology": "chain"},
    "one row each": {"rows": 1},
    "more predictors than rows": {"devices": 4, "clusters": 2, "rows": 3, "predictors": 20},
    "no noise": {"noise": 0},
    "collinear": {"correlation": 1},
    "parts": {"corruption": 0},
    "separable": {"model": "logistic", "signal": 100},
    "rare counts": {"model": "poisson", "rows": 2, "signal": 0.1},
    "large counts": {"model": "poisson", "signal": 3, "intercept": True},
}


@pytest.mark.parametrize("case", ODD_CASES)
def test_awkward_data_get_a_finite_fit_and_intervals(case, recwarn):
    drawn = simulate(
        **{"devices": 12, "clusters": 3, "rows": 15, "predictors": 2} | ODD_CASES[case]
    )
    rows = drawn.rows
    fit = NetworkFusion(model=drawn.scenario.model).fit(
        rows.x,
        rows.y,
        devices=rows.device,
        graph=None if case == "one device" else drawn.graph.edges,
    )
    assert fit.status_ == "converged"
    blank = np.isnan(fit.intervals_["std_error"])
    assert (blank == (case == "collinear") * (fit.intervals_["term"] != "intercept")).all()
    assert not [one for one in recwarn if "Not converged" in str(one.message)]
    assert fit.score(rows.x, rows.y, devices=rows.device) > -0.01


@pytest.mark.parametrize("model", ["linear", "logistic", "poisson"])
@pytest.mark.parametrize("pattern", ["clustered", "smooth"])
def test_eight_devices_take_under_900_collective_calls(model, pattern, monkeypatch):
    calls = []
    for name in ("sum", "max", "broadcast", "gather", "scatter"):
        plain = getattr(World, name)
        monkeypatch.setattr(World, name, lambda *args, f=plain: (calls.append(f), f(*args))[1])
    scenario = {"devices": 8, "clusters": 2, "topology": "ring", "rows": 60, "predictors": 6}
    fitted(simulate(model=model, pattern=pattern, intercept=True, **scenario), model=model)
    assert 50 < len(calls) < 900  # on several ranks, clusters that span them add a few dozen


@pytest.mark.parametrize(("truth", "model"), [("clusters", "poisson"), ("smooth", "linear")])
def test_ranks_find_the_same_structure_and_intervals(truth, model, tmp_path):
    scenario = TRUTHS[truth] | {"signal": 1, "size_spread": 0.5, "model": model}
    data = [*problem(tmp_path / "in", per_device=True, **scenario), "--model", model]
    assert fit_here(*data, "--out", tmp_path / "one") == 0
    fedadmm("fit", *data, "--no-report", "--out", tmp_path / "three", ranks=3)
    assert record(tmp_path / "three")["settings"]["structure"] == truth
    assert_same_fit(tmp_path / "three", tmp_path / "one", 1e-6)
    for name in ("intervals.csv", "terms.csv"):
        one, three = (pd.read_csv(tmp_path / run / name) for run in ("one", "three"))
        pd.testing.assert_frame_equal(three, one, rtol=1e-3, atol=1e-6)


def test_spare_ranks_an_odd_site_and_a_node_without_rows_change_nothing(tmp_path):
    data = problem(tmp_path / "in", devices=5, clusters=2, topology="chain", rows=30, signal=3)
    table = pd.read_csv(data[1]).query("device != 1")
    table.assign(y=table.y * np.where(table.device == 4, 1000, 1)).to_csv(data[1], index=False)
    assert fit_here(*data, "--out", tmp_path / "one") == 0
    fedadmm("fit", *data, "--no-report", "--out", tmp_path / "six", ranks=6)
    assert record(tmp_path / "six")["left_out"] == ["4"]
    assert_same_fit(tmp_path / "six", tmp_path / "one", 1e-4)
    one, six = (pd.read_csv(tmp_path / run / "intervals.csv") for run in ("one", "six"))
    assert_allclose(six.std_error, one.std_error, rtol=1e-3)


def test_ranks_confirm_large_clusters_without_searching_for_their_flows(tmp_path):
    site = np.arange(900).repeat(4)
    z = 5.0 * (site >= 450) + np.random.default_rng(0).normal(size=len(site))
    pd.DataFrame({"device": site, "z": z}).to_csv(tmp_path / "rows.csv", index=False)
    np.savetxt(tmp_path / "grid.edgelist", grid(900).edges, "%d")
    flags = ["--data", tmp_path / "rows.csv", "--graph", tmp_path / "grid.edgelist", "--no-report"]
    fedadmm("fit", *flags, "--model", "mean", "--target", "z", "--out", tmp_path / "run", ranks=2)
    found = record(tmp_path / "run")
    assert found["status"] == "converged" and found["rounds"] <= 10

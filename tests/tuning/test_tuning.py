"""Cross-validation: its folds, its scores, its choice, and the path."""

import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fedadmm import NetworkFusion
from fedadmm.errors import Notes
from fedadmm.methods.validation import Validation
from fedadmm.network.world import World
from fedadmm.options.fit import FitOptions
from fedadmm.problem.prepare import prepare
from fedadmm.studies.simulation.simulate import simulate
from fedadmm.tuning import fold_labels
from tests import oracle
from tests.launch import fedadmm
from tests.runs import assert_same_fit, fit_here, problem, record

PLAIN = {
    "penalty": "l2",
    "ridge": 0,
    "pull": 0,
    "weighting": "device",
    "intercept": "fused",
    "select_edges": False,
}


def task_of(drawn, **options):
    return prepare(drawn.federation(World()), FitOptions(**options), Notes())


def fitted(drawn, **options):
    rows = drawn.rows
    return NetworkFusion(**options).fit(
        rows.x,
        None if options.get("model") == "mean" else rows.y,
        devices=rows.device,
        graph=drawn.graph.edges,
    )


def pooled_within(groups, rows):
    """Least squares on the rows of each group of devices, per device."""
    members = (groups[rows.device] == k for k in range(groups.max() + 1))
    return np.array([np.linalg.lstsq(rows.x[own], rows.y[own])[0] for own in members])[groups]


def error(coefficients, drawn):
    return np.square(coefficients - drawn.truth).sum(axis=1).mean()


@pytest.mark.parametrize("rows", [1, 3, 22])
def test_folds_are_even_within_each_device_and_over_all(rows):
    task = task_of(simulate(devices=23, rows=rows, size_spread=0.5 * (rows > 1), predictors=2))
    counts = pd.crosstab(task.rows.device, fold_labels(task, 5)).to_numpy()
    assert counts.shape[1] == 5
    assert np.ptp(counts, axis=1).max() <= 1
    assert np.ptp(counts.sum(axis=0)) <= 1
    assert (fold_labels(task, 5, seed=1) != fold_labels(task, 5)).any()


def test_a_group_is_held_out_whole_on_every_device():
    drawn = simulate(devices=6, rows=30, predictors=2)
    days = np.random.default_rng(0).integers(12, size=len(drawn.rows.y))
    task = task_of(replace(drawn, rows=replace(drawn.rows, group=days)))
    folds = pd.Series(fold_labels(task, 4)).groupby(days)
    assert (folds.nunique() == 1).all()
    assert folds.first().value_counts().tolist() == [3, 3, 3, 3]


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_a_score_is_the_held_out_loss_of_cvxpys_fits_to_the_folds(model):
    drawn = simulate(devices=6, clusters=2, rows=30, predictors=2, model=model, intercept=True)
    task, rows = task_of(drawn, model=model, standardize=False), drawn.rows
    edges = np.column_stack([drawn.graph.edges, drawn.graph.weights])
    labels, losses = fold_labels(task, 5), np.empty(len(rows.y))
    for held in (labels == k for k in range(5)):
        case = oracle.Case(rows.x[~held], rows.y[~held], rows.device[~held], edges, 6)
        theta = oracle.reference(case, model, lam=0.004, ridge=0.05, standardize=False)[1]
        own, y = theta[rows.device[held]], rows.y[held]
        eta = own[:, 0] + (own[:, 1:] * rows.x[held]).sum(axis=1)
        losses[held] = (y - eta) ** 2 / 2 if model == "linear" else np.logaddexp(0, eta) - y * eta
    validation = Validation(task, task, FitOptions(), lambda *_: None)
    score = validation.score({"lam": 0.004, "ridge": 0.05})
    assert score == pytest.approx(losses.mean(), rel=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_selection_with_a_tuned_lam_comes_near_to_pooling_the_true_clusters(seed):
    drawn = simulate(devices=30, clusters=3, rows=100, corruption=0.1, seed=seed)
    fit = fitted(drawn, intercept="none", select_edges=True)
    assert error(fit.coef_, drawn) < 1.1 * error(pooled_within(drawn.clusters, drawn.rows), drawn)


def test_auto_pools_equal_devices_and_leaves_unrelated_ones_alone():
    scenario = {"devices": 16, "topology": "grid", "rows": 60, "predictors": 4}
    equal, unrelated = simulate(clusters=1, **scenario), simulate(clusters=16, signal=5, **scenario)
    alone = np.arange(16)
    errors = [
        error(fitted(drawn, intercept="none").coef_, drawn)
        / error(pooled_within(alone, drawn.rows), drawn)
        for drawn in (equal, unrelated)
    ]
    assert errors[0] < 0.15
    assert errors[1] < 1.1


def test_devices_of_one_row_are_predicted_from_their_neighbours():
    drawn = simulate(devices=400, topology="grid", clusters=2, rows=1, predictors=1, signal=3)
    everywhere = pooled_within(np.zeros(400, int), drawn.rows)
    assert error(fitted(drawn, intercept="none").coef_, drawn) < 0.5 * error(everywhere, drawn)


def test_the_choice_does_not_depend_on_the_units_of_the_data():
    drawn = simulate(devices=12, clusters=3, rows=30, predictors=3)
    rows = replace(drawn.rows, x=drawn.rows.x * [1e3, 1, 1e-4] + 7, y=drawn.rows.y * 100)
    scaled = fitted(replace(drawn, rows=rows)).coef_ * [1e3, 1, 1e-4] / 100
    assert_allclose(scaled, fitted(drawn).coef_, atol=1e-3)


@pytest.mark.parametrize(
    ("scenario", "given"),
    [
        ({}, ""),
        ({"clusters": 9, "signal": 0.3, "size_spread": 0.7, "intercept": True}, ""),
        ({"model": "logistic", "rows": 8, "intercept": True}, "--model logistic"),
        ({"model": "poisson"}, "--model poisson --penalty l1 --ridge 0.02 --weighting sample"),
    ],
)
def test_the_printed_flags_repeat_the_fit_and_override_nothing(scenario, given, tmp_path, capsys):
    data = [*problem(tmp_path / "in", **scenario), *given.split()]
    assert fit_here(*data, "--out", tmp_path / "auto") == 0
    flags = record(tmp_path / "auto")["tuning"]["flags"]
    assert flags in capsys.readouterr().out
    assert not {word for word in given.split() if word[0] == "-"} & set(flags.split())
    assert fit_here(*data, *shlex.split(flags), "--out", tmp_path / "again") == 0
    assert "tuning" not in record(tmp_path / "again")
    assert_same_fit(tmp_path / "again", tmp_path / "auto", 0)


@pytest.mark.parametrize("flags", ["--folds 4", "--fold-by x1 --ignore x1"])
def test_folds_choose_the_least_held_out_loss_where_they_are_asked_for(flags, tmp_path):
    data = problem(tmp_path / "in", devices=4, clusters=2, predictors=2)
    assert fit_here(*data, *flags.split(), "--out", tmp_path / "run") == 0
    assert record(tmp_path / "run")["tuning"]["folds_scored"] == (4 if "4" in flags else 5)
    search = pd.read_csv(tmp_path / "run" / "search.csv")
    assert search.loss[search.chosen == 1].item() < 1.001 * search.loss.min()
    assert (tmp_path / "run" / "intervals.csv").exists()


def test_the_path_runs_from_the_local_fits_to_the_pooled_one():
    drawn = simulate(devices=10, clusters=2, rows=40, predictors=3, corruption=0.2)
    fit = fitted(drawn, **PLAIN | {"intercept": "none", "folds": 5})
    path, curve = pd.DataFrame(fit.tables_["path"]), pd.DataFrame(fit.tables_["validation"])
    coefficients = pd.DataFrame(fit.tables_["path_coefficients"]).set_index(["lam", "device"])
    assert path.clusters.iloc[[0, -1]].tolist() == [10, 1]
    for lam, groups in (path.lam.min(), np.arange(10)), (path.lam.max(), np.zeros(10, int)):
        assert_allclose(coefficients.loc[lam], pooled_within(groups, drawn.rows), atol=0.02)
    assert set(path.lam) <= set(curve.lam)
    assert curve.set_index("lam").loss[fit.settings_["lam"]] < 1.002 * curve.loss.min()


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_a_given_path_agrees_with_cvxpy_and_auto_chooses_from_it():
    case, lams = oracle.draw(), (0.001, 0.01, 0.1)
    fit = case.fit(lam_path=lams, **PLAIN)
    assert fit.settings_["lam"] in lams
    expected = [oracle.reference(case, lam=lam)[0] for lam in lams]
    assert_allclose(fit.tables_["path"]["objective"], expected, rtol=1e-7)


@pytest.mark.parametrize("method", ["fusion", "mixed"])
def test_a_device_with_one_class_is_not_made_certain(method, tmp_path):
    data = problem(tmp_path / "in", model="logistic", rows=30)
    table = pd.read_csv(data[1])
    table.assign(y=table.y * (table.device > 2)).to_csv(data[1], index=False)
    assert (
        fit_here(*data, "--model", "logistic", "--method", method, "--out", tmp_path / "run") == 0
    )
    intercepts = pd.read_csv(tmp_path / "run" / "coefficients.csv").intercept[:3]
    assert intercepts.between(-12, -2).all()


def test_ranks_make_the_same_choice(tmp_path):
    scenario = {"devices": 4, "clusters": 2, "predictors": 2, "size_spread": 0.5, "intercept": True}
    data = [*problem(tmp_path / "in", per_device=True, **scenario), "--folds", 2]
    assert fit_here(*data, "--out", tmp_path / "one") == 0
    fedadmm("fit", *data, "--no-report", "--out", tmp_path / "two", ranks=2)
    one, two = (record(tmp_path / name)["tuning"] for name in ("one", "two"))
    assert two["flags"] == one["flags"]
    assert two["loss"] == pytest.approx(one["loss"], rel=1e-6)
    assert_same_fit(tmp_path / "two", tmp_path / "one", 1e-6)


@pytest.mark.parametrize(
    ("flags", "words"),
    [("--edge-test published", "Add --select-edges"), ("--confidence 0.9", "Add --refit")],
)
def test_a_flag_of_a_step_that_is_off_is_pointed_out(flags, words, tmp_path, capsys):
    data = problem(tmp_path / "in")
    assert fit_here(*data, "--lam", 0.01, *flags.split(), "--out", tmp_path / "run") == 0
    assert words in capsys.readouterr().err

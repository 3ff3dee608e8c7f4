"""Private fits as a user makes them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedadmm
from fedadmm import InputError, NetworkFusion
from fedadmm.cli.main import main
from fedadmm.privacy import Mechanism
from fedadmm.studies.simulation.simulate import simulate
from tests import launch


def problem(**scenario):
    drawn = simulate(**{"devices": 8, "clusters": 2, "rows": 200, "predictors": 2} | scenario)
    rows = drawn.rows
    bounds = {f"x{j}": (-4, 4) for j in range(rows.x.shape[1])}
    low = 0 if scenario.get("model") == "poisson" else rows.y.mean() - 4 * rows.y.std()
    bounds["y"] = low, rows.y.mean() + 4 * rows.y.std()
    return drawn, {"devices": rows.device, "graph": drawn.graph.edges}, bounds


def coefficients(fitted):
    return np.column_stack([fitted.intercept_, fitted.coef_])


@pytest.fixture
def seeded(monkeypatch):
    monkeypatch.setattr("os.urandom", np.random.default_rng(0).bytes)


@pytest.mark.parametrize("model, p", [("linear", 5), ("linear", 20), ("logistic", 5)])
def test_at_epsilon_3_it_beats_local_fits_without_privacy(seeded, model, p):
    drawn, where, bounds = problem(devices=40, predictors=p, model=model)
    fits = (
        NetworkFusion(model=model, epsilon=3, bounds=bounds),
        NetworkFusion(model=model, lam=0),
    )
    truth = np.column_stack([drawn.intercepts, drawn.truth])
    private, local = (
        np.square(coefficients(one.fit(drawn.rows.x, drawn.rows.y, **where)) - truth).sum()
        for one in fits
    )
    assert private < local


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model": "logistic"},
        {"model": "poisson"},
        {"model": "negbin", "dispersion": 0.1},
        {"model": "huber", "huber_delta": 1},
        {"model": "quantile", "quantile": 0.8},
        {"intercept": "none", "penalty": "l1"},
        {"intercept": "free", "ridge": 0.3, "l1": 0.1},
        {"availability": 0.5},
        {"availability": 0.5, "absence": "offline", "message_loss": 0.2},
    ],
    ids=str,
)
def test_with_little_noise_it_nears_the_plain_fit(seeded, settings):
    model = settings.get("model", "linear")
    simulated = {"negbin": "poisson", "quantile": "linear"}.get(model, model)
    drawn, where, bounds = problem(model=simulated, signal=0.5, intercept=True, rows=400)
    x, y = drawn.rows.x * [10, 1] + [50, 0], drawn.rows.y
    bounds |= {"x0": (0, 400), "y": (0, 30) if simulated == "poisson" else (-15, 15)}
    if "intercept" in settings:
        x, bounds["x0"] = drawn.rows.x, (-9, 9)
    plain = {k: v for k, v in settings.items() if k not in ("availability", "absence")}
    private = NetworkFusion(epsilon=100, bounds=bounds, lam=0.002, **settings).fit(x, y, **where)
    exact = NetworkFusion(lam=0.002, tol=1e-5, **plain).fit(x, y, **where)
    eta = [
        (f.coef_[where["devices"]] * x).sum(1) + f.intercept_[where["devices"]]
        for f in (private, exact)
    ]
    assert np.sqrt(np.mean((eta[0] - eta[1]) ** 2)) < 0.07


def test_means_exposures_and_skewed_targets(seeded):
    rng, where = np.random.default_rng(0), {"devices": np.arange(4000) % 4, "graph": "complete"}
    z = rng.normal([3, -2], 1, (4000, 2))
    fitted = NetworkFusion(model="mean", epsilon=3, bounds={"x0": (-2, 8), "x1": (-6, 2)})
    assert np.abs(fitted.fit(z, **where).coef_ - [3, -2]).max() < 0.1
    x, years = rng.normal(size=(4000, 1)), rng.uniform(1e4, 5e4, 4000)
    bounds = {"x0": (-4, 4), "y": (0, 20), "exposure": (0, 1e5)}
    fitted = NetworkFusion(model="poisson", epsilon=3, bounds=bounds)
    fitted.fit(x, rng.poisson(1e-4 * years), exposure=years, **where)
    assert np.abs(fitted.intercept_ - np.log(1e-4)).max() < 0.1
    for y in (rng.random(4000) < 0.3) * 1.0, rng.exponential(0.08, 4000):
        fitted = NetworkFusion(epsilon=3, bounds={"x0": (-4, 4), "y": (0, 1)}).fit(x, y, **where)
        assert fitted.intercept_.mean() == pytest.approx(y.mean(), rel=0.25)


@pytest.mark.parametrize("absence", [{}, {"availability": 0.3, "burst": 3, "absence": "offline"}])
def test_each_device_spends_its_budget_once_and_the_seed_fixes_no_noise(monkeypatch, absence):
    made, init = [], Mechanism.__init__
    monkeypatch.setattr(Mechanism, "__init__", lambda *args: (made.append(args[0]), init(*args))[1])
    drawn, where, bounds = problem(rows=20)
    fitted = NetworkFusion(epsilon=1, bounds=bounds, seed=1, rounds=60, **absence)
    first, second = (fitted.fit(drawn.rows.x, drawn.rows.y, **where).coef_ for _ in range(2))
    assert (first != second).all()
    assert [one.spent for one in made] == [pytest.approx(np.ones(8))] * 2


def test_nothing_but_the_mechanism_passes_on_anything_of_the_rows(tmp_path):
    launch.python("-m", "mpi4py", Path(__file__).with_name("transcript.py"), tmp_path, ranks=2)


@pytest.mark.parametrize(
    "settings, words",
    [
        ({"refit": True, "folds": 3}, "--folds"),
        ({"select_edges": True}, "--select-edges"),
        ({"ridge": "auto"}, "--ridge auto"),
        ({"diagnostics": True}, "--diagnostics"),
        ({"callback": print}, "--callback"),
        ({"positive": 1}, "--positive"),
        ({"model": "cox"}, "a loss for each row"),
        ({"model": "negbin", "bounds": dict.fromkeys(["x0", "x1", "y"], (0, 1))}, "--dispersion"),
        ({"epsilon": None}, "--bounds alone protects nothing"),
        ({"bounds": None}, "needs --bounds"),
        ({"bounds": {"x0": (0, 1)}}, "no limits for 'x1', 'y'"),
        ({"bounds": {"x0": (1, 1)}}, "higher limit for 'x0'"),
        ({"bounds": {"x0": (0, np.inf)}}, "for 'x0' holds inf"),
        ({"bounds": {"x0": (0, 1), "X0": (0, 2)}}, "two entries"),
        ({"bounds": [(0, 1)]}, "bounds takes"),
    ],
)
def test_refusals(settings, words):
    drawn, where, bounds = problem(rows=5)
    fitted = NetworkFusion(**{"epsilon": 1, "bounds": bounds} | settings)
    with pytest.raises(InputError, match=words):
        fitted.fit(drawn.rows.x, np.abs(drawn.rows.y), **where)


def test_weights_labels_and_summaries_are_refused():
    drawn, where, bounds = problem(rows=30)
    x, y, fitted = drawn.rows.x, drawn.rows.y, NetworkFusion(epsilon=1, bounds=bounds)
    with pytest.raises(InputError, match="--row-weight"):
        fitted.fit(x, y, sample_weight=np.ones(len(y)), **where)
    with pytest.raises(InputError, match="takes only numbers"):
        fitted.fit(pd.DataFrame({"x0": x[:, 0], "x1": "a"}), y, **where)
    with pytest.raises(InputError, match="exact sums"):
        fitted.fit_summaries([fedadmm.summarize(x, y + k, site=k) for k in (1, 2)])


def test_a_coded_row_of_an_array_contributes_nothing(seeded):
    drawn, where, bounds = problem()
    x, y = drawn.rows.x.copy(), drawn.rows.y.copy()
    x[::2, 0], y[::2] = -9, 5
    fitted = NetworkFusion(epsilon=50, bounds=bounds, missing=[-9], drop_missing=True)
    assert np.abs(fitted.fit(x, y, **where).coef_ - drawn.truth).max() < 0.3


def test_the_command_line(tmp_path, monkeypatch, capsys):
    drawn, _, _ = problem()
    table = pd.DataFrame(drawn.rows.x, columns=["age", "dose"])
    table.assign(site=drawn.rows.device, gain=drawn.rows.y).to_csv(tmp_path / "d.csv", index=False)
    (tmp_path / "b.csv").write_text("column,lower,upper\nAge,-4,4\ndose,-4,4\ngain,-6,6\n")
    words = "fit --data d.csv --device site --target gain --graph complete --out run"
    words = [*words.split(), "--epsilon", 8, "--bounds", "b.csv"]
    said = launch.fedadmm(*words, ranks=2, cwd=tmp_path).stdout
    assert "ε = 8 and δ = 1e-05" in said and "cluster" not in said
    record = (tmp_path / "run" / "run.json").read_text()
    assert json.loads(record)["privacy"]["bounds"]["gain"] == [-6, 6]
    assert np.abs(fedadmm.load(tmp_path / "run").coef_ - drawn.truth).max() < 0.4
    monkeypatch.chdir(tmp_path)
    assert main([*map(str, words), "--resume"]) == 2
    assert "twice" in capsys.readouterr().err
    assert (tmp_path / "run" / "run.json").read_text() == record

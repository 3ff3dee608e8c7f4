"""Any fit is an experiment: a reference, test rows, a callback and the bytes along edges."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from fedadmm import InputError, NetworkFusion
from tests.admm.support import distance, fitted, small
from tests.launch import fedadmm
from tests.runs import fit_here, record

LAM = 0.01


@pytest.mark.parametrize("solver", ["exact", "sgd", "saga"])
def test_the_distance_is_that_of_a_fit_cut_short_there(solver):
    problem, how = small(), {"lam": LAM, "solver": solver, "start": "null", "tol": 0}
    minimiser = fitted(problem, lam=LAM, tol=1e-11)
    result = fitted(problem, reference="exact", rounds=120, **how)
    trace = result.tables()["trace"]
    assert trace["round"][:10].tolist() == [1, 2, 3, 4, 5, 6, 8, 10, 13, 16]
    for row in (0, 6, 9):
        short = fitted(problem, rounds=trace["round"][row], **how)
        assert trace["distance"][row] == pytest.approx(distance(short, minimiser), rel=1e-6)
    assert np.array_equal(result.coefficients, fitted(problem, rounds=120, **how).coefficients)
    per_round = 2 * len(result.graph.edges) * len(result.columns) * 8
    assert np.array_equal(trace["edge_bytes"], trace["round"] * per_round)


@pytest.mark.parametrize("solver", ["sgd", "saga"])
def test_the_trace_ends_with_the_objective_that_is_reported(solver):
    result = fitted(small(), lam=LAM, solver=solver, rounds=40)
    assert result.tables()["trace"]["objective"][-1] == result.record()["objective"]


def test_a_callback_sees_every_round_and_stops_the_run_at_its_next_check():
    seen = []

    def callback(state):
        seen.append(state)
        return state.round == 23

    result = fitted(small(), lam=LAM, availability=0.5, callback=callback)
    assert [state.round for state in seen] == list(range(1, 31))
    assert seen[0].devices == list(result.graph.names)
    assert np.array_equal(seen[-1].coef, result.coefficients)
    present = np.mean([state.present for state in seen], axis=0)
    np.testing.assert_allclose(present, result.tables()["devices"]["present"])
    assert result.estimate.status == "stopped"
    assert not result.notes.unconverged


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name, count in (("train", 200), ("test", 70)):
        table = pd.DataFrame({"site": rng.integers(5, size=count), "x": rng.normal(3, 9, count)})
        table["shift"] = rng.choice(["day", "night"], count)
        table["y"] = np.where(rng.logistic(size=count) < table.x / 9, "yes", "no")
        table.to_csv(f"{name}.csv", index=False)
    nx.write_edgelist(nx.cycle_graph(5), "graph.txt", data=False)
    flags = "--data train.csv --device site --target y --graph graph.txt --model logistic"
    return flags.split()


def test_the_curves_are_the_same_from_files_on_any_ranks_and_from_python(files):
    flags = [*files, "--lam", LAM, "--no-report"]
    assert fit_here(*flags, "--out", "exact") == 0
    flags += ["--solver", "sgd", "--rounds", 60, "--reference", "exact", "--test-data", "test.csv"]
    flags += ["--availability", 0.7, "--absence", "offline"]
    assert fit_here(*flags, "--reference", "./exact", "--out", "one") == 0
    fedadmm("fit", *flags, "--out", "three", ranks=3)
    trace = pd.read_csv("one/trace.csv")
    pd.testing.assert_frame_equal(pd.read_csv("three/trace.csv"), trace, rtol=1e-5)
    assert trace.objective.iloc[-1] == pytest.approx(record(Path("one"))["objective"], rel=1e-12)

    train, test = pd.read_csv("train.csv"), pd.read_csv("test.csv")
    how = {"model": "logistic", "lam": LAM, "solver": "sgd", "rounds": 60, "device": "site"}
    how |= {"availability": 0.7, "absence": "offline", "graph": "graph.txt"}
    given = test.drop(columns="y"), test.y
    fit = NetworkFusion(**how, test_data=given).fit(train.drop(columns="y"), train.y)
    np.testing.assert_allclose(fit.tables_["trace"]["test_loss"], trace.test_loss, rtol=1e-9)
    chance = fit.predict_proba(test)[np.arange(len(test)), (test.y == "yes") * 1]
    assert trace.test_loss.iloc[-1] == pytest.approx(-np.log(chance).mean())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"reference": "nowhere"}, "cannot be read"),
        ({"reference": np.zeros((5, 4))}, "a row for each of the 6 devices"),
        ({"reference": np.zeros((6, 9))}, "has 9 columns"),
        ({"callback": "print"}, "give a function"),
        ({"test_data": "test.csv"}, "needs --data"),
    ],
)
def test_what_cannot_be_measured_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        fitted(small(), lam=LAM, **given)

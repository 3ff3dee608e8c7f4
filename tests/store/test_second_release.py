"""What the release d59e0e4 stored opens whole, and gives what that release made of it."""

import gzip
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedadmm
from fedadmm.cli.main import main
from tests.fixtures import second
from tests.runs import assert_same_fit, fit_here, record

FOLDER = Path(__file__).parents[1] / "fixtures" / "d59e0e4"


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """No test writes where another reads."""
    return shutil.copytree(FOLDER, tmp_path_factory.mktemp("release") / "copy")


@pytest.fixture(autouse=True)
def in_a_copy(copy, monkeypatch):
    monkeypatch.chdir(copy)


def unpickled(name):
    with gzip.open(f"pickles/{name}.pkl.gz") as file:
        return pickle.load(file)


@pytest.mark.parametrize("name", second.RUNS)
def test_a_run_predicts_as_it_did(name):
    words = f"predict --run runs/{name} --data new.csv --out now.csv{second.prediction_flags(name)}"
    assert main(words.split()) == 0
    before = pd.read_csv(f"predicted/{name}.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), before, rtol=1e-10)


@pytest.mark.parametrize("name", second.RUNS)
def test_a_run_loads_with_all_its_tables(name):
    fit = fedadmm.load(f"runs/{name}")
    assert set(fit.tables_) == set(record(Path("runs", name))["tables"])
    assert str(len(fit.devices_)) in fit.summary()


@pytest.mark.parametrize("folder", ["runs/linear", "runs/cox", "runs/folds", "comparison"])
def test_a_folder_gets_its_report(folder):
    assert main(["report", folder]) == 0
    assert "<img" in Path(folder, "report.html").read_text()


@pytest.mark.parametrize(
    ("name", "tolerance"), [("exact", 1e-6), ("saga", 1e-6), ("sgd", 0.05), ("auto", 1e-6)]
)
def test_a_checkpoint_resumes(tmp_path, name, tolerance):
    flags = [*second.FIT.split(), "--target", "y"]
    expected = tmp_path
    assert fit_here(*flags, "--lam", "auto" if name == "auto" else 0.02, "--out", expected) == 0
    out, flags = Path("checkpoints", name), [*flags, *second.CHECKPOINTS[name].split()]
    assert fit_here(*flags, "--rounds", 3000, "--resume", "--out", out) == 0
    assert f"Resumed from the checkpoint of round {second.ROUND}." in record(out)["notes"]
    assert_same_fit(out, expected, tolerance)


@pytest.mark.parametrize("inbox", ["linear", "first", "logistic"])
def test_summaries_give_the_fit_that_they_gave(tmp_path, inbox):
    flags = ["--graph", "graph.edgelist", "--lam", 0.02, "--no-report", "--out", tmp_path]
    assert fit_here("--summaries", f"summaries/{inbox}", *flags) == 0
    assert_same_fit(tmp_path, Path(f"summaries/{inbox}-run"), 1e-7)


def test_a_request_is_answered():
    request = "summaries/first-run/request.json"
    assert main(["summarize", "--data", "sites/0.csv", "--from", request, "--out", "0.json"]) == 0
    now, before = (json.loads(Path(p).read_text()) for p in ("0.json", "summaries/logistic/0.json"))
    for key in ("point", "gradient", "hessian"):
        np.testing.assert_allclose(now[key], before[key], atol=1e-10)


def assert_same_answers(now, before):
    for key, value in before.items():
        if isinstance(value, dict):
            assert_same_answers(now[key], value)
        elif np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(now[key], value, rtol=1e-7, atol=1e-12, err_msg=key)
        else:
            np.testing.assert_equal(np.asarray(now[key]).tolist(), np.asarray(value).tolist(), key)


@pytest.mark.parametrize("name", second.ESTIMATORS)
def test_a_pickled_estimator_says_what_it_said(name):
    fit, before = unpickled(name)
    assert type(fit) is getattr(fedadmm, second.ESTIMATORS[name][0])
    for one in (fit, pickle.loads(pickle.dumps(fit))):
        assert_same_answers(second.answers(one, second.inputs(name)[0].iloc[::20]), before)


@pytest.mark.parametrize("name", ["logistic", "cox"])
def test_a_folder_saved_from_a_frame_predicts_as_its_estimator_did(name):
    X = second.inputs(name)[0].iloc[::20]
    predicted = fedadmm.load(f"saved/{name}").predict(X)
    np.testing.assert_allclose(predicted, unpickled(name)[1]["predict"], rtol=1e-10)


def test_a_fit_to_an_array_predicts_by_position():
    (fit, before), X = unpickled("array"), second.inputs("linear")[0]
    for one in (fit, fedadmm.load("saved/array")):
        np.testing.assert_allclose(one.predict(X[["x1", "x2"]].to_numpy(), devices=X.site), before)


def test_the_other_pickles_are_whole():
    assert unpickled("unfitted").get_params()["penalty"] == "l1"
    new, before = pd.read_csv("new.csv"), pd.read_csv("predicted/logistic.csv").prediction
    np.testing.assert_allclose(
        unpickled("loaded").predict(new[["site", "x1", "x2", "shift"]]), before
    )
    fit, request, coefficients = unpickled("summaries")
    assert fit.request_ == request
    np.testing.assert_array_equal(fit.coef_, coefficients)
    outcome, best, tables = unpickled("comparison")
    assert outcome.best == best
    assert_same_answers(outcome.tables(), tables)


@pytest.mark.parametrize("name", ["file", *second.STUDIES])
def test_a_study_resumes_with_all_that_it_had(name, capsys):
    out = Path("studies", name)
    before = pd.read_csv(out / "results.csv")
    which = ["study.toml"] if name == "file" else [name, "--size", "smoke"]
    assert main(["study", *which, "--out", str(out), "--resume"]) == 0
    assert "from before" in capsys.readouterr().out
    pd.testing.assert_frame_equal(pd.read_csv(out / "results.csv")[before.columns], before)

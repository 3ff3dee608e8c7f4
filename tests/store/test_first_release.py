"""What the release 459327b stored still opens."""

import gzip
import io
import itertools
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone

import fedadmm
from fedadmm import plots
from fedadmm.cli.main import main
from tests.fixtures import first
from tests.fixtures.first import FIT, ROUND, SOLVERS
from tests.launch import python
from tests.runs import assert_same_fit, fit_here, record

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "459327b", tmp_path / "copy"))
    return Path()


def test_a_run_predicts(released):
    assert main(["predict", "--run", "run", "--data", "data.csv", "--out", "predicted.csv"]) == 0
    data = pd.read_csv("data.csv")
    theta = pd.read_csv("run/coefficients.csv", index_col="device").loc[data.site].to_numpy()
    x = np.column_stack([np.ones(len(data)), data.x1, data.x2, data["shift"] == "night"])
    np.testing.assert_allclose(pd.read_csv("predicted.csv").prediction, (x * theta).sum(axis=1))


def test_a_run_gets_its_report(released):
    assert main(["report", "run"]) == 0
    assert "<img" in (released / "run" / "report.html").read_text()


@pytest.mark.parametrize(("solver", "tolerance"), [("exact", 1e-6), ("saga", 1e-6), ("sgd", 0.05)])
def test_a_checkpoint_resumes(released, solver, tolerance):
    out = released / f"checkpoint-{solver}"
    flags = [*FIT.split(), *SOLVERS[solver].split(), "--rounds", 3000]
    assert fit_here(*flags, "--resume", "--out", out) == 0
    assert f"Resumed from the checkpoint of round {ROUND}." in record(out)["notes"]
    assert_same_fit(out, released / "run", tolerance)


def unpickled(name):
    with gzip.open(f"pickles/{name}.pkl.gz") as file:
        return pickle.load(file)


@pytest.mark.parametrize("name", first.ESTIMATORS)
def test_a_pickled_estimator_is_whole(released, name):
    fit, attributes, predicted, for_newcomer = unpickled(name)
    kind, keywords = first.ESTIMATORS[name]
    assert type(fit) is getattr(fedadmm, kind)
    X = first.inputs(keywords.get("model"))[0]
    for one in (fit, pickle.loads(pickle.dumps(fit))):
        np.testing.assert_allclose(one.predict(X), predicted, rtol=1e-12)
        new = one.predict(X.assign(site=99), graph=first.NEWCOMER)
        np.testing.assert_allclose(new, for_newcomer, rtol=1e-6)
        np.testing.assert_equal({key: getattr(one, key) for key in attributes}, attributes)
    assert plots.coefficients(fit, Figure().add_subplot()).has_data()
    assert clone(fit).get_params().keys() == getattr(fedadmm, kind)().get_params().keys()


@pytest.mark.parametrize("model", ["logistic", "poisson", "huber", "mean"])
def test_a_pickled_estimator_fits_again_to_the_same_answer(released, model):
    fit, attributes, *_ = unpickled(f"fusion-{model}")
    fit.fit(*first.inputs(model))
    np.testing.assert_allclose(fit.coef_, attributes["coef_"], atol=1e-6)


def test_a_pickled_comparison_is_whole(released):
    outcome, best, tables = unpickled("comparison")
    assert outcome.best == best
    assert outcome.verdict()[0][:20] in str(outcome)
    for name, columns in tables.items():
        np.testing.assert_equal({key: outcome.tables()[name][key] for key in columns}, columns)


@pytest.mark.parametrize(("library", "name"), [("pickle", "comparison"), ("joblib", "knn")])
def test_a_pickle_opens_in_a_process_that_has_imported_nothing(released, library, name):
    path = (released / "pickles" / f"{name}.pkl.gz").resolve()
    script = f"import gzip, {library}; print(type({library}.load(gzip.open({str(path)!r}))[0]))"
    assert "fedadmm." in python("-c", script).stdout


def test_every_class_that_a_release_pickled_is_found():
    methods = "FedAvg FedKNN GlobalModel LocalModels MixedModel WeightedMEstimator"
    pickled = {
        "compare.outcome methods.compare.outcome": "Comparison",
        "compare.trial methods.compare.trial": "Trial",
        "errors": "Notes",
        "estimators.aggregation estimators.methods": methods,
        "estimators.design": "Design",
        "estimators.fusion": "NetworkFusion",
        "files.schema io.datasets.schema": "Predictor Schema",
        "fitting.result methods.result": "Result",
        "io.experiment": "HeldOut",
        "io.models prediction": "Models",
        "model.cox": "Cox",
        "model.estimate": "Estimate Status",
        "model.graph": "Graph",
        "model.losses model.losses.huber": "Huber",
        "model.losses model.losses.linear": "Linear Mean",
        "model.losses model.losses.logistic": "Logistic",
        "model.losses model.losses.poisson": "Poisson",
        "model.multinomial": "Multinomial",
        "model.negbin": "NegativeBinomial",
        "model.neural": "TorchRisk",
        "model.quantile": "Quantile",
        "options.compare options.fit": "CompareOptions",
        "options.fit": "FitOptions",
        "problem.prepare": "ClassScaling",
        "problem.scaling": "Scaling",
    }
    for modules, names in pickled.items():
        for module, name in itertools.product(modules.split(), names.split()):
            found = pickle.loads(f"cfedadmm.{module}\n{name}\n.".encode())
            assert isinstance(found, type)
            assert found is getattr(fedadmm, name, found)


def test_a_new_pickle_names_only_its_own_class(released):
    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            named.append(f"{module}.{name}")
            return super().find_class(module, name)

    for name in ("fusion-auto", "comparison"):
        named, one = [], unpickled(name)[0]
        Watching(io.BytesIO(pickle.dumps(one))).load()
        assert [n for n in named if "fedadmm" in n] == [f"fedadmm.{type(one).__name__}"]
    with pytest.raises(fedadmm.InputError, match="Upgrade fedadmm"):
        one.__setstate__(one.__getstate__() | {"format": 2})


def test_a_study_resumes(released, capsys):
    """Also if it is older than the option --spacing."""
    journal, before = released / "study" / "journal.jsonl", pd.read_csv("study/results.csv")
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join(lines[:-1]).replace('"spacing": 0.02, ', ""))
    assert main([*(word for word in first.STUDY if word != "--quiet"), "--resume"]) == 0
    assert "from before" in capsys.readouterr().out
    pd.testing.assert_frame_equal(pd.read_csv("study/results.csv"), before)

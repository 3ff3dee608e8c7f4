"""A study from a TOML file: it measures what `fit` does, in either layout, and names mistakes."""

import json

import numpy as np
import pandas as pd
import pytest

from fedadmm.cli.main import main
from fedadmm.errors import Notes
from fedadmm.network.world import World
from fedadmm.options.studies import SIZES
from fedadmm.studies.design import SHIPPED, read_design
from fedadmm.studies.experiment import Experiment, marks_until
from fedadmm.studies.results import rates
from tests.launch import fedadmm, python
from tests.studies.test_results import results_of

PROBLEM = """
[problem]
data = "sim/data.csv"
device = "device"
target = "y"
features = ["x1", "x2"]
graph = "sim/graph.edgelist"
lam = 0.01
rounds = 60
"""
ARMS = """
[[arm]]
name = "weighted"
solver = "sgd"
availability = [0.3, 0.6]
[[arm]]
name = "=exact"
test-data = "sim/data.csv"
"""
WITHOUT_A_PAGE = """
import sys, types
from fedadmm.__main__ import main
sys.modules["fedadmm.studies.page"] = types.SimpleNamespace(write_page=lambda *_: [])
sys.exit(main())
"""


def run(*words):
    return main([str(word) for word in words])


def written(folder, text, name="study.toml"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def cells_of(folder, text):
    return read_design(str(written(folder, text)), Notes()).cells()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    flags = ["--devices", 4, "--topology", "ring", "--predictors", 2]
    assert run("simulate", *flags, "--out", home / "sim") == 0
    file = written(home, "replicates = 2" + PROBLEM + ARMS, "mine.toml")
    assert run("study", file, "--out", home / "alone") == 0
    return home


def test_the_folder_has_tidy_tables_figures_and_a_page(home):
    results = pd.read_csv(home / "alone" / "results.csv")
    assert {"arm", "replicate", "round", "distance", "edge_bytes", "availability"} <= {*results}
    assert "lam" not in results
    assert set(results.arm) == {"weighted", "'=exact"}
    assert len(results.groupby(["arm", "availability", "replicate"], dropna=False)) == 6
    sgd = results[results.arm == "weighted"]
    assert (sgd.edge_bytes == sgd["round"] * 4 * 2 * 3 * 8).all()
    assert sgd[sgd["round"] == 60].distance.nunique() == 4
    assert pd.read_csv(home / "alone" / "rates.csv").factor.notna().tolist() == [False, False, True]
    for name in ("rounds", "bytes", "all-bytes", "test-loss", "distance"):
        assert (home / "alone" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert (home / "alone" / "report.html").read_text().count("<img") == 5


def test_an_arm_is_the_fit_from_the_common_start_and_its_bytes_are_the_real_ones(home):
    flags = ["--data", "sim/data.csv", "--device", "device", "--target", "y", "--lam", 0.01]
    flags += ["--graph", "sim/graph.edgelist", "--reference", "exact", "--start", "null"]
    fedadmm("fit", *flags, "--no-report", "--out", "run", ranks=4, cwd=home)
    results = pd.read_csv(home / "alone" / "results.csv").query("arm != 'weighted'")
    both = results.merge(pd.read_csv(home / "run" / "trace.csv"), on="round").query("round < 9")
    assert len(both) == 14
    np.testing.assert_allclose(both.distance_x, both.distance_y, rtol=1e-4)
    # A whole job also sends the rows out and the results back, however many rounds it takes.
    fedadmm(
        "fit", *flags, "--rounds", 1, "--no-report", "--out", "one", ranks=4, cwd=home, status=3
    )
    whole, one = (json.loads((home / run / "run.json").read_text()) for run in ("run", "one"))
    counted = (results.edge_bytes + results.control_bytes).groupby(results["round"]).max()
    assert counted[1] / 2 < results.control_bytes.min() < one["bytes_sent"]
    real = whole["bytes_sent"] - one["bytes_sent"]
    assert counted.iloc[-1] - counted[1] == pytest.approx(real, rel=0.35)


@pytest.mark.parametrize(("layout", "ranks"), [("devices", 4), ("replicates", 2)])
def test_either_layout_resumes_to_the_results_of_one_process(home, layout, ranks):
    lines = (home / "alone" / "journal.jsonl").read_text().splitlines(keepends=True)
    (home / layout).mkdir()
    (home / layout / "journal.jsonl").write_text("".join(lines[:2]))
    written(home, f'layout = "{layout}"' + PROBLEM + ARMS)
    flags = ["--replicates", 2, "--resume", "--out", layout]
    said = python("-c", WITHOUT_A_PAGE, "study", "study.toml", *flags, ranks=ranks, cwd=home).stdout
    assert "1 of 6 jobs from before" in said
    found, alone = (pd.read_csv(home / out / "results.csv") for out in (layout, "alone"))
    np.testing.assert_allclose(found.distance, alone.distance, rtol=1e-4, atol=1e-13)
    assert found.edge_bytes.equals(alone.edge_bytes)


def test_a_changed_file_does_not_resume(home, capsys):
    file = written(home, PROBLEM + ARMS.replace("0.6", "0.7"))
    assert run("study", file, "--resume", "--out", home / "alone") == 2
    assert "differs in its problem, arms or input" in capsys.readouterr().err


def test_an_arms_flags_change_the_fit_and_not_the_simulation(tmp_path):
    text = '[problem]\nnoise = [1, 2]\nmodel = "linear"\n[[arm]]\nmodel = "huber"\nnoise = 0.1\n'
    first, _, plain, _ = cells_of(tmp_path, text + "[[arm]]\nrows = 5")
    assert first.scenario == {"noise": 1, "model": "linear"}
    assert first.fit == {"noise": 0.1, "model": "huber"}
    assert (plain.scenario["rows"], plain.fit) == (5, {"model": "linear"})


def test_an_arm_that_diverges_or_has_no_rounds_is_still_measured(tmp_path):
    text = "[problem]\ndevices = 6\nlam = 1e-9\nrounds = 300\n[[arm]]\nmethod = 'local'\n"
    text += "[[arm]]\nsolver = 'saga'\nstep = 1000\nrho = 0.001"
    study = Experiment(read_design(str(written(tmp_path, text)), Notes()), 0, Notes(), World())
    (local,), wild = (list(study.measure(cell, 0)) for cell in study.cells)
    assert local["distance"] < 1e-12
    assert wild[0]["distance"] > 1
    assert np.isnan(wild[-1]["distance"])


def test_rates_tell_a_power_from_a_geometric_fall():
    t = np.unique(np.geomspace(1, 1000, 30).round())
    assert rates(results_of(t, [3 * t**-1.5]))["exponent"] == pytest.approx(-1.5)
    assert rates(results_of(t, [np.maximum(0.9**t, 1e-17)]))["factor"] == pytest.approx(0.9)


def test_a_rate_waits_until_the_start_is_forgotten():
    def found(rounds):
        t = np.array(marks_until(rounds), float)
        return rates(results_of(t, [1 / (1 + t / 60) ** 3 + 0.02 / t]))

    for early in (30, 300, 1000, 3000):
        assert np.isnan([found(early)["exponent"], found(early)["factor"]]).all()
        assert not found(early)["settled"]
    assert found(100_000)["exponent"] == pytest.approx(-1, abs=0.05)


@pytest.mark.parametrize("name", SHIPPED)
def test_a_copy_of_a_shipped_file_is_the_same_study(name, tmp_path):
    notes, copy = Notes(), str(written(tmp_path, SHIPPED[name].read_text(encoding="utf-8")))
    for size in SIZES:
        assert read_design(copy, notes, size).cells() == read_design(name, notes, size).cells()
    Experiment(read_design(copy, notes, "smoke"), 0, notes, World())
    intended = {"dropout": ["Arm 'sgd, unweighted'"], "rates": ["Arm 'estimated ranking'"]}
    assert [warning.split(":")[0] for warning in notes.warnings] == intended.get(name, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lam = 0,5", "not valid TOML"),
        ("lam = 0.5", "no setting 'lam' here. The top of the file takes title,"),
        ("layout = 'device'" + PROBLEM + ARMS, "one of devices, replicates"),
        (PROBLEM, "there is no arm"),
        (PROBLEM + "[[arms]]", "Did you mean 'arm'?"),
        (PROBLEM + "rows = 5" + ARMS, "rows describes a simulation"),
        (
            PROBLEM + ARMS + "solvr = 'sgd'",
            "arm '=exact': there is no setting 'solvr' here. Did you mean 'solver'?",
        ),
        (
            PROBLEM + ARMS + "replicates = 3",
            "'replicates' here. The top of the file takes title, about, replicates,",
        ),
        (PROBLEM + ARMS + "rho = true", "rho is True"),
        (PROBLEM + ARMS + "rho = []", "list one or more values"),
        (PROBLEM + ARMS + "rho = [1, -1]", "--rho is -1"),
        (PROBLEM + ARMS + "batch_size = 5\nsolver = 'exact'", "Drop --batch-size"),
        (PROBLEM + ARMS + "schedule = 'none.csv'", "arm '=exact': There is no file none.csv"),
        (PROBLEM + ARMS + "free_columns = 'x9'", "no predictor"),
        (PROBLEM + ARMS + ARMS, "the same name"),
        ("measure = 'answer'" + PROBLEM + ARMS, "needs a simulation"),
        (PROBLEM + ARMS + "[size.huge]", "begin a size with"),
        ("[[arm]]\ntarget = 'y'", "no effect without data"),
        ("[[arm]]\ntuned = 'subgradient'\nrho = 0.5", "with this rho"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(home, text, message, capsys):
    assert run("study", written(home, text), "--out", home / "out") == 2
    said = capsys.readouterr().err
    assert message in said
    assert "study.toml" in said
    assert not (home / "out").exists()

"""`fit` from files to a run folder, against CVXPY."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fedadmm.cli.main import main
from tests.launch import ROOT, fedadmm, shared
from tests.oracle import Case, draw, reference
from tests.runs import coefficients, fit_here, problem, record

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("linear", []),
        ("poisson", ["--offset", "exposure"]),
        ("logistic", ["--availability", 0.6]),
        ("linear", ["--availability", 0.6, "--absence", "offline", "--solver", "exact"]),
    ],
)
def test_shuffled_files_give_cvxpys_answer(model, flags, tmp_path, capsys):
    case, out = draw(model), tmp_path / "run"
    table = pd.DataFrame(case.x, columns=list("abc")).assign(site=case.device, y=case.y)
    if case.offset is not None:
        table["exposure"] = case.offset
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "data.csv", index=False)
    np.savetxt(tmp_path / "graph.txt", case.edges[::-1], fmt=["%d", "%d", "%.17g"])
    files = ["--data", tmp_path / "data.csv", "--graph", tmp_path / "graph.txt", "--out", out]
    roles = ["--device", "site", "--target", "y", "--model", model]
    assert fit_here(*files, *roles, "--lam", 0.02, *flags) == 0
    least, minimiser = reference(case, model, lam=0.02)
    assert_allclose(coefficients(out), minimiser, atol=1e-5)
    assert record(out)["objective"] == pytest.approx(least, rel=1e-8)
    assert record(out)["settings"]["solver"] == ("saga" if model == "logistic" else "exact")
    assert "converged" in capsys.readouterr().out
    devices, edges = pd.read_csv(out / "devices.csv"), pd.read_csv(out / "edges.csv")
    assert devices["rows"].tolist() == np.bincount(case.device).tolist()
    apart = np.abs(minimiser[edges["source"]] - minimiser[edges["target"]]).max(axis=1) > 1e-6
    assert edges["fused"].tolist() == (~apart).tolist()


@pytest.mark.parametrize(("solver", "status"), [("exact", 3), ("saga", 0), ("sgd", 0)])
def test_running_out_of_rounds_still_writes_results(solver, status, tmp_path, capsys):
    flags = ["--lam", 0.01, "--solver", solver, "--rounds", 5, "--out", tmp_path / "run"]
    assert fit_here(*problem(tmp_path / "in"), *flags) == status
    assert record(tmp_path / "run")["status"] == "round_limit"
    assert ("Not converged" in capsys.readouterr().err) == (solver != "sgd")


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--lam -1", 2, "--lam is '-1'; give a number of at least 0"),
        ("--lam 0.01 --solver adam", 2, "one of exact, sgd, saga"),
        ("--lam 0.01 --availability 70", 2, "above 0 and at most 1"),
        ("--lam 0.01 --availability nowhere.csv", 2, "nowhere.csv"),
        ("--lambda 0.01", 2, "no flag --lambda; try --lam."),
        ("--min_rows=3", 2, "no flag --min_rows=3; try --min-rows."),
        ("--ignore x1 x2", 2, "'x2' belongs to no flag"),
        ("--lam 0.01 --solver saga --step 1e4 --rho 1e-3", 1, "diverged"),
    ],
)
def test_a_failure_is_one_message_and_no_result(flags, status, words, tmp_path, capsys):
    assert fit_here(*problem(tmp_path / "in"), *flags.split(), "--out", tmp_path / "run") == status
    said = capsys.readouterr().err
    assert words in said
    assert len(said.splitlines()) == 1
    assert not (tmp_path / "run" / "run.json").exists()


def test_help_and_misspelt_flags_reach_nested_commands(capsys):
    assert main(["help", "study", "dropout"]) == 0
    assert "--availability" in capsys.readouterr().out
    assert main(["study", "dropout", "--availabilty", "3"]) == 2
    assert "try --availability. See fedadmm study dropout --help" in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--no-select-edges", "--standardize"])
def test_an_unknown_flag_is_not_taken_for_its_opposite(flag, capsys):
    assert main(["fit", flag]) == 2
    assert f"There is no flag {flag}. See" in capsys.readouterr().err


def test_the_election_data_agree_with_cvxpy(tmp_path):
    data, graph = shared("election/counties.csv"), ROOT / "graphs" / "us_states.edgelist"
    flags = "--device state --target dem_win --ignore fips,county --min-rows 51 --model logistic"
    flags += " --lam 0.001 --ridge 0.01 --no-report"
    fedadmm("fit", "--data", data, "--graph", graph, *flags.split(), "--out", tmp_path, ranks=2)

    table = pd.read_csv(data).groupby("state").filter(lambda rows: len(rows) > 50)
    found = pd.read_csv(tmp_path / "coefficients.csv", index_col="device")
    pairs = [line.split() for line in graph.read_text().splitlines() if line[:1] not in "#"]
    ends = np.array([found.index.get_indexer(pair) for pair in pairs])
    ends = ends[(ends >= 0).all(axis=1)]
    x = table.drop(columns=["state", "dem_win", "fips", "county"]).to_numpy(float)
    device, edges = found.index.get_indexer(table["state"]), np.c_[ends, np.ones(len(ends))]
    case = Case(x, table["dem_win"].to_numpy(float), device, edges, len(found))
    least, minimiser = reference(case, "logistic", lam=0.001, ridge=0.01)
    assert found.shape == (30, 52)
    assert record(tmp_path)["objective"] == pytest.approx(least, rel=1e-6)
    assert_allclose(found.to_numpy()[:, 1:] * x.std(0), minimiser[:, 1:] * x.std(0), atol=1e-5)

"""Run folders and checkpoints that a released version wrote still open."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedadmm.cli.main import main
from fedadmm.io import run_folder
from fedadmm.io.checkpoints import archive
from tests.fixtures.make import FIT, ROUND, SOLVERS
from tests.runs import assert_same_fit, fit_here, record

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture(params=sorted(FIXTURES.glob("format-*")), ids=lambda path: path.name)
def released(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return Path()


def test_the_present_format_has_its_fixture():
    assert (FIXTURES / f"format-{run_folder.FORMAT}" / "run").is_dir()
    assert (FIXTURES / f"format-{archive.FORMAT}" / "checkpoint-exact").is_dir()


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

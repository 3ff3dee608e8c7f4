"""Standard output as shells, cron and full disks leave it."""

import shlex
import subprocess
import sys

import pytest

from fedadmm.cli.main import main
from fedadmm.store.run_folder import open_run
from tests.launch import ENV

FIT = "fit --data d.csv --device site --target y --graph complete --lam 0.1 --no-report --out run"


@pytest.fixture
def shell(tmp_path):
    rows = (f"{site},{x},{x * x % 5}" for site in ("Zürich", "東京") for x in range(8))
    (tmp_path / "d.csv").write_text("\n".join(["site,größe,y", *rows]), encoding="utf-8")

    def run(line, **env):
        command = f"{shlex.quote(sys.executable)} -m fedadmm {line}"
        how = {"capture_output": True, "text": True, "timeout": 100}
        done = subprocess.run(["sh", "-c", command], cwd=tmp_path, env=ENV | env, **how)
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.mark.parametrize(("redirection", "status"), [(">/dev/full", 1), (">&-", 1), ("2>&-", 0)])
def test_the_fit_is_kept(shell, tmp_path, redirection, status):
    done = shell(f"{FIT} {redirection}")
    assert done.returncode == status
    assert done.stderr.count("Standard output cannot be written") == status
    assert open_run(tmp_path / "run").record["status"] == "converged"


def test_an_ascii_locale(shell, tmp_path):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = shell(FIT + "é", **ascii_only)
    assert done.returncode == 0
    assert done.stdout.isascii()
    assert "東京" in open_run(tmp_path / "runé").table("coefficients").text("device")


def test_predictions_are_appended_and_nothing_else(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(FIT.split()) == 0
    (tmp_path / "log").write_text("earlier\n")
    shell("predict --run run --data d.csv --out /dev/stdout >> log")
    lines = (tmp_path / "log").read_text(encoding="utf-8").splitlines()
    assert lines[:2] == ["earlier", "device,prediction"]
    assert len(lines) == 2 + 16

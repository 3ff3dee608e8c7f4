"""Study folders of formats 1 and 2 give their tables back, and mix with nothing unlike them."""

import json
import shutil

import pandas as pd
import pytest

from fedadmm.cli.main import main
from tests.launch import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
FOLDERS = [FIXTURES / "459327b" / "study", *sorted(FIXTURES.glob("d59e0e4/studies/[!f]*"))]


def resumed(folder, *flags):
    name = json.loads((folder / "journal.jsonl").read_text().splitlines()[0])["study"]
    return main(["study", name, "--resume", "--out", str(folder), *flags])


@pytest.mark.parametrize("stored", FOLDERS, ids=lambda path: path.name)
def test_the_journal_alone_gives_every_row(stored, tmp_path):
    shutil.copy(stored / "journal.jsonl", tmp_path)
    assert resumed(tmp_path) == 0
    for table in ("results.csv", "summary.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / table), pd.read_csv(stored / table))
    assert (tmp_path / "journal.jsonl").read_bytes() == (stored / "journal.jsonl").read_bytes()


def test_an_interrupted_one_gives_what_it_has_and_takes_no_more(tmp_path, capsys):
    stored = FIXTURES / "d59e0e4" / "studies" / "convergence"
    (tmp_path / "journal.jsonl").write_bytes((stored / "journal.jsonl").read_bytes()[:-50])
    assert resumed(tmp_path, "--replicates", "2") == 2
    assert "choose another --out" in capsys.readouterr().err
    assert resumed(tmp_path) == 0
    first = pd.read_csv(stored / "results.csv").query("replicate == 0")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "results.csv"), first)


def test_a_files_study_takes_more_replicates_and_averages_only_what_all_have(tmp_path, capsys):
    stored = FIXTURES / "d59e0e4"
    shutil.copy(stored / "studies" / "file" / "journal.jsonl", tmp_path)
    flags = ["--resume", "--replicates", "3", "--out", str(tmp_path)]
    assert main(["study", str(stored / "study.toml"), *flags]) == 0
    results, summary = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("results", "summary"))
    assert results.error.notna().equals(results.replicate == 2)
    assert (summary.replicates == 3).all() and summary.distance_se.notna().all()
    assert summary.error.isna().all() and "The error" not in capsys.readouterr().out

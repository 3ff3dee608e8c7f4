"""The built-in studies of formats 1 and 2 give their tables back, and mix with nothing new."""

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

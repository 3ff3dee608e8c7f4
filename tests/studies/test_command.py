import csv
import json
import signal
import time

import pytest

from fedadmm.cli.main import main
from fedadmm.report import style
from fedadmm.report.style import rendered
from tests.launch import ROOT, python, started

SMOKE = ["--size", "smoke", "--quiet"]
SMALL = ["study", str(ROOT / "tests" / "studies" / "small.toml"), "--quiet"]


def rows_of(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


def run(*words):
    return main([str(word) for word in words])


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    assert run(*SMALL, "--replicates", 5, "--out", out) == 0
    return out


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("dropout", ["rounds", "bytes", "all-bytes", "distance", "error"]),
        ("growth", ["error", "fidelity"]),
        ("rates", ["error"]),
        ("privacy", ["error", "fidelity"]),
        ("corruption", ["error", "fidelity"]),
    ],
)
def test_a_study_writes_tables_figures_and_a_page(name, figures, tmp_path, capsys, monkeypatch):
    drawn = set()

    def noted(figure, form):  # one study shows that every format is written
        drawn.add(figure)
        if name == "rates":
            return rendered(figure, form)
        return {"png": b"\x89PNG", "pdf": b"%PDF"}.get(form) or rendered(figure, form)

    monkeypatch.setattr(style, "rendered", noted)
    untuned = ["--lam", 0.003] * (name in ("growth", "corruption"))
    assert run("study", name, "--size", "smoke", *untuned, "--out", tmp_path) == 0
    assert "2 replicates; the figures are in" in capsys.readouterr().out
    for figure in figures:
        assert (tmp_path / f"{figure}.png").read_bytes().startswith(b"\x89PNG")
        assert (tmp_path / f"{figure}.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "report.html").read_text().count("<img") == len(figures) == len(drawn)
    assert all(f.legends[0].get_window_extent().width < f.bbox.width for f in drawn)
    results, summary = (rows_of(tmp_path / f"{table}.csv") for table in ("results", "summary"))
    assert len(results) == 2 * len(summary)
    assert {row["replicates"] for row in summary} == {"2"}


def test_ranks_give_the_same_files_and_only_the_root_imports_matplotlib(finished, tmp_path):
    script = (
        "import sys; from fedadmm.cli.main import main; status = main(sys.argv[1:]); "
        "print(f'<{status} {\"matplotlib\" in sys.modules}>')"
    )
    said = python("-c", script, *SMALL, "--replicates", 5, "--out", tmp_path, ranks=3).stdout
    assert (said.count("<0 True>"), said.count("<0 False>")) == (1, 2)
    for name in ("results.csv", "summary.csv", "report.html"):
        assert (tmp_path / name).read_bytes() == (finished / name).read_bytes()


def test_a_killed_study_resumes_to_the_same_results(finished, tmp_path, capsys, undrawn):
    journal = tmp_path / "journal.jsonl"
    with started("-m", "fedadmm", *SMALL, "--replicates", 10**4, "--out", tmp_path) as job:
        while not journal.exists() or journal.read_bytes().count(b"\n") < 4:
            assert job.poll() is None, job.stderr.read()
            time.sleep(0.01)
        job.send_signal(signal.SIGKILL)
    lines = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join(lines[:3]) + lines[3][:50])  # as if killed within a write
    loud = [word for word in SMALL if word != "--quiet"]
    assert run(*loud, "--replicates", 5, "--resume", "--out", tmp_path) == 0
    assert "2 of 10 jobs from before" in capsys.readouterr().out
    assert (tmp_path / "results.csv").read_bytes() == (finished / "results.csv").read_bytes()
    assert len([json.loads(line) for line in journal.read_bytes().splitlines()]) == 11


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Add --resume to continue it, or --overwrite"),
        (["--resume", "--seed", 1], "differs in its --seed"),
        (["--resume", "--lam", 3], "differs in its problem"),
        (["--resume", "--overwrite"], "Drop one of them"),
    ],
)
def test_an_earlier_study_is_never_mixed_or_lost(finished, flags, message, capsys):
    before = {path: path.read_bytes() for path in finished.iterdir()}
    assert run(*SMALL, *flags, "--out", finished) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in finished.iterdir()} == before


def test_a_users_own_file_is_not_replaced(tmp_path, capsys):
    (tmp_path / "results.csv").write_text("mine")
    assert run(*SMALL, "--out", tmp_path) == 2
    assert "has a results.csv" in capsys.readouterr().err
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_a_study_runs_on_own_data_and_notices_a_change_in_it(tmp_path, capsys, undrawn):
    ring, data = ROOT / "graphs" / "ring.edgelist", tmp_path / "sim" / "data.csv"
    simulation = ["simulate", "--model", "logistic", "--predictors", 2, "--out", data.parent]
    assert run(*simulation, "--graph", ring) == 0
    study = ["study", "convergence", *SMOKE, "--replicates", 1, "--model", "logistic"]
    study += ["--data", data, "--device", "device", "--target", "y"]
    study += ["--graph", ring, "--out", tmp_path / "study"]
    assert run(*study) == 0
    first = rows_of(tmp_path / "study" / "results.csv")[0]
    assert int(first["edge_bytes"]) == 20 * 2 * 3 * 8  # edges, directions, coefficients, bytes
    data.write_text("\n".join(data.read_text().splitlines()[:-1]))
    assert run(*study, "--resume") == 2
    assert "differs in its problem, arms or input" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nothing"], "invalid choice"),
        (["dropout", "--availability", "0.5,0"], "each a number above 0 and at most 1"),
        (["dropout", "--graph", "missing.edgelist"], "missing.edgelist"),
        (["dropout", "--rows", 9], "--rows"),
        (["dropout", "--target", "y"], "target has no effect without data"),
        (["growth", "--data", "d"], "describes a simulation"),
        (["election"], "--votes and --facts"),
    ],
)
def test_bad_input_is_named_before_any_work(words, message, tmp_path, capsys):
    assert run("study", *words, "--out", tmp_path / "out") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()

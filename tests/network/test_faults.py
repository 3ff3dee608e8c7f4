"""Fits whose ranks are killed or frozen. scripts/test-openmpi runs those that need Open MPI."""

import pytest

from fedadmm.read.tables.table import read_table
from tests.launch import fedadmm, is_open_mpi, started
from tests.network import victim
from tests.network.kills import kill_and_resume
from tests.runs import assert_same_fit, checkpoint_round, fit_here, problem, record

OWNERS = {"0": 0, "1": 1, "2": 2, "3": 3, "4": 0, "5": 1, "6": 2, "7": 3, "8": 3}


@pytest.fixture
def flags(tmp_path):
    return [*problem(tmp_path / "input", per_device=True, corruption=0.3), "--lam", 0.01]


@pytest.fixture
def harmed(tmp_path, flags):
    """Fit on four ranks into tmp_path/run; return the launcher's status and the messages."""
    owners = tmp_path / "owners.csv"
    owners.write_text("device,rank\n" + "".join(f"{u},{rank}\n" for u, rank in OWNERS.items()))

    def run(harm, *more, ulfm=False):
        if ulfm and not is_open_mpi():
            pytest.skip("needs Open MPI 5; scripts/test-openmpi runs it")
        words = [*flags, "--owners", owners, "--no-report", "--out", tmp_path / "run", *more]
        how = {"ranks": 4, "launcher": ["--with-ft", "ulfm"] * ulfm, "env": {"HARM": harm}}
        with started(victim.__file__, tmp_path, *words, **how) as job:
            stderr = job.communicate(timeout=100)[1]
        assert "Traceback" not in stderr, stderr
        return job.returncode, stderr

    return run


def remove_devices(folder, lost):
    graph = folder / "graph.edgelist"
    edges = [line for line in graph.read_text().splitlines() if not set(line.split()) & set(lost)]
    graph.write_text("\n".join([*edges, *(u for u in OWNERS if u not in lost)]))
    for u in lost:
        (folder / "data" / f"{u}.csv").unlink()


@pytest.mark.parametrize("seed", range(3))
def test_a_kill_loses_at_most_one_interval(tmp_path, seed):
    assert kill_and_resume(tmp_path, seed)["difference"] <= 1e-9


def test_an_asynchronous_fit_outlives_a_rank(tmp_path, harmed):
    harmed("KILL:2:12", "--survive", "--asynchronous", ulfm=True)
    found = record(tmp_path / "run")
    assert (found["status"], found["lost_devices"]) == ("converged", ["2", "6"])


def test_a_frozen_rank_is_named_and_the_fit_resumes(tmp_path, flags, harmed):
    status, stderr = harmed("STOP:2:12", "--stall-seconds", 1, "--checkpoint-every", 5)
    assert (status, stderr.count("error:")) == (1, 1)
    assert "error: Rank 2 on " in stderr
    assert "which holds 2, 6, has stalled" in stderr
    assert checkpoint_round(tmp_path / "run") == 10
    assert fit_here(*flags, "--resume", "--out", tmp_path / "run") == 0


@pytest.mark.parametrize("ranks", [None, 2])
def test_survive_is_refused_without_a_tolerant_launcher(tmp_path, flags, ranks):
    done = fedadmm(*flags, "--survive", "--out", tmp_path / "run", ranks=ranks, status=2)
    assert "--with-ft ulfm" in done.stderr
    assert "--resume" in done.stderr


@pytest.mark.parametrize(
    ("harm", "lost"),
    [
        ("", []),
        ("KILL:2:15", ["2", "6"]),
        ("KILL:0:15", ["0", "4"]),
        ("KILL:3:5 KILL:0:25", ["0", "3", "4", "7", "8"]),
        ("KILL:0:9 KILL:1:9 KILL:2:9", ["0", "1", "2", "4", "5", "6"]),
    ],
)
def test_survivors_finish_with_the_fit_of_the_remaining_graph(tmp_path, flags, harmed, harm, lost):
    status, stderr = harmed(harm, "--survive", ulfm=True)
    out = tmp_path / "run"
    assert (status, record(out)["status"], record(out)["lost_devices"]) == (0, "converged", lost)
    assert (f"when ranks died: {', '.join(lost)}." in " ".join(stderr.split())) == bool(lost)
    assert read_table(out / "devices.csv").text("device") == [u for u in OWNERS if u not in lost]
    remove_devices(tmp_path / "input", lost)
    fit_here(*flags, "--out", tmp_path / "remaining")
    assert_same_fit(out, tmp_path / "remaining", 1e-6)


def test_after_surviving_the_whole_fit_can_still_be_resumed(tmp_path, flags, harmed):
    chances = tmp_path / "availability.csv"
    chances.write_text("device,probability\n" + "".join(f"{u},0.8\n" for u in OWNERS))
    saga = ["--availability", chances, "--checkpoint-every", 10]
    harmed("KILL:1:25", *saga, "--survive", ulfm=True)
    assert record(tmp_path / "run")["lost_devices"] == ["1", "5"]
    assert fit_here(*flags, *saga, "--resume", "--out", tmp_path / "run") == 0
    fit_here(*flags, *saga, "--out", tmp_path / "unbroken")
    assert "Resumed from the checkpoint of round 20." in record(tmp_path / "run")["notes"]
    assert_same_fit(tmp_path / "run", tmp_path / "unbroken")


def test_without_survive_a_death_under_a_tolerant_launcher_ends_the_job(tmp_path, harmed):
    _, stderr = harmed("KILL:1:15", ulfm=True)
    assert stderr.count("error: A rank has died") == 1
    assert not (tmp_path / "run").exists()

"""Ranks that do not wait for each other. scripts/test-openmpi runs these on Open MPI too."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from fedadmm.read.tables.table import read_table
from tests.launch import python, started
from tests.network import victim
from tests.runs import assert_same_fit, checkpoint_round, fit_here, problem, record

JOBS = Path(__file__).with_name("stragglers.py")


@pytest.fixture
def flags(tmp_path):
    given = problem(tmp_path / "input", devices=8, clusters=2, corruption=0.3)
    flags = [*given, "--lam", 0.01, "--solver", "saga", "--batch-size", 2]
    assert fit_here(*flags, "--out", tmp_path / "expected") == 0
    return [*flags, "--no-report", "--out", tmp_path / "run"]


@pytest.mark.parametrize(
    ("jobs", "ranks"), [("minimiser uneven_sgd", 4), ("unread_mail stopped", 2)]
)
def test_jobs(jobs, ranks):
    python(JOBS, *jobs.split(), ranks=ranks)


@pytest.mark.parametrize(("job", "text"), [("failing", "gave up"), ("diverging", "diverged")])
def test_a_failure_ends_all_with_one_message(job, text):
    stderr = python(JOBS, job, ranks=3, status=1, seconds=50).stderr
    assert stderr.count("error:") == stderr.count(text) == 1


def test_the_others_work_while_a_rank_is_paused(tmp_path, flags):
    def progress():
        """Each rank's process id and round."""
        files = [tmp_path / f"rank-{rank}" for rank in range(8)]
        notes = [file.read_bytes() if file.exists() else b"" for file in files]
        return np.array([victim.LAYOUT.unpack(note) if note else (0, 0) for note in notes]).T

    harm = {"HARM": "STOP:3:25"}
    with started(victim.__file__, tmp_path, *flags, "--asynchronous", ranks=8, env=harm) as job:
        # That is far beyond the messages that may be under way, and beyond the next check.
        deadline = time.monotonic() + 100
        while np.delete(progress()[1], 3).min() < 300:
            assert job.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        pids, rounds = progress()
        os.kill(pids[3], signal.SIGCONT)
        assert job.wait(timeout=100) == 0
    assert rounds[3] == 25
    assert record(tmp_path / "run")["status"] == "converged"
    assert_same_fit(tmp_path / "run", tmp_path / "expected", 1e-6)
    assert read_table(tmp_path / "run" / "devices.csv").numbers("late").argmax() == 3


def test_a_rank_that_never_returns_leaves_a_checkpoint(tmp_path, flags):
    words = [*flags, "--asynchronous", "--stall-seconds", 1, "--tol", 0]
    with started(victim.__file__, tmp_path, *words, ranks=3, env={"HARM": "STOP:2:400"}) as job:
        stderr = job.communicate(timeout=100)[1]
    assert job.returncode == 1
    assert "error: Rank 2 on " in stderr
    assert checkpoint_round(tmp_path / "run") >= 10
    python("-m", "fedadmm", *flags, "--asynchronous", "--resume", ranks=2)
    assert any("Resumed" in note for note in record(tmp_path / "run")["notes"])
    assert_same_fit(tmp_path / "run", tmp_path / "expected", 1e-6)


def test_one_process_ignores_the_flag(tmp_path, flags):
    assert fit_here(*flags, "--asynchronous") == 0
    assert_same_fit(tmp_path / "run", tmp_path / "expected", 0)

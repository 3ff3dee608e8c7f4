"""Ranks must have the same settings, and a process that is no rank must be able to run alone."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from tests.launch import ENV, fedadmm, is_open_mpi, python, started
from tests.runs import problem

JOBS = Path(__file__).with_name("jobs.py")
SLURM = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}


@pytest.mark.parametrize(
    ("other", "status", "text"),
    [
        (["--lam", "0.2"], 2, "--lam is 0.1 on rank 0, and 0.2 on rank 1"),
        (["--lam", "0.1", "--refit"], 2, "--refit is not given on rank 0, and given on rank 1"),
        (["--lam=0.1"], 0, ""),
    ],
)
def test_flags(tmp_path, other, status, text):
    fit = ["-m", "fedadmm", *problem(tmp_path), "--no-report", "--out", tmp_path / "run"]
    done = python(
        *fit, "--lam", 0.1, ":", "-n", 1, sys.executable, *fit, *other, ranks=1, status=status
    )
    assert text in done.stderr
    assert (tmp_path / "run").exists() == (status == 0)


def test_options():
    lam, delta = python(JOBS, "disagree", ranks=2).stdout.splitlines()
    assert "lam is 0.0 on rank 0, and 1.0 on rank 1" in lam
    assert "model.delta is 1.0 on rank 0, and 2.0 on rank 1" in delta


def test_inherited_variables():
    is_open_mpi()  # skips without MPI
    second = SLURM | {"SLURM_PROCID": "1"}
    assert fedadmm("--version", env=second).stdout.startswith("fedadmm ")
    assert "FEDADMM_ALONE=1" in python(JOBS, "alone", env=second, status=2).stderr
    assert python(JOBS, "alone", env=second | {"FEDADMM_ALONE": "1"}).stdout == "1 False\n"


def test_an_interactive_slurm_shell():
    screen, terminal = pty.openpty()
    done = subprocess.run(
        ["setsid", "--wait", "--ctty", sys.executable, JOBS, "alone"],
        stdin=terminal,
        capture_output=True,
        env=ENV | SLURM | {"SLURM_PTY_PORT": "1"},
    )
    os.close(screen), os.close(terminal)
    assert done.stdout == b"1 False\n"


@pytest.mark.parametrize("call", ["subprocess.run({0}, check=True)", "os.system(shlex.join({0}))"])
def test_a_subprocess_of_a_rank(call):
    child = call.format([sys.executable, str(JOBS), "alone"])
    program = f"import os, shlex, subprocess; from mpi4py import MPI; {child}"
    printed = python("-c", program, ranks=2, seconds=50).stdout
    assert (printed.count("1"), printed.count("False")) == (2, 2)


def test_a_wrapper_script_does_not_split_the_job():
    program = f"import os; os.system('{sys.executable} {JOBS} alone; true')"
    printed = python("-c", program, ranks=2, seconds=50).stdout
    assert (printed.count("2"), printed.count("True")) == (2, 2)


def test_hydra_by_port():
    if is_open_mpi():
        pytest.skip("a flag of MPICH's launcher")
    with started(JOBS, "alone", ranks=2, launcher=["-pmi-port"]) as job:
        printed = job.communicate(timeout=60)[0]  # in which the ranks' words may interleave
    assert (printed.count("2"), printed.count("True")) == (2, 2)
    assert job.returncode == 0

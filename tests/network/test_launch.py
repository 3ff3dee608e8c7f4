import signal
import sys
from pathlib import Path

import pytest

from fedadmm.errors import InputError
from fedadmm.network.launch import Launcher, world_of
from tests.launch import is_open_mpi, python, started

JOBS = Path(__file__).with_name("jobs.py")
NO_LIBRARY = {"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}


def errors(done):
    return [line for line in done.stderr.splitlines() if line.startswith("error:")]


def test_primitives_and_the_highest_status():
    assert "Traceback" not in python(JOBS, "primitives", ranks=5, status=3).stderr


@pytest.mark.parametrize("ranks", [None, 1])
def test_one_process_needs_no_library(ranks):
    assert python(JOBS, "alone", ranks=ranks, env=NO_LIBRARY).stdout == "1 False\n"


@pytest.mark.parametrize(
    ("job", "status", "text"),
    [
        ("refuse_everywhere", 2, "bad input, says rank 0"),
        ("refuse", 2, "bad input on one rank"),
        ("diverge", 1, "diverged on one rank"),
        ("exhaust", 1, "Rank 1 ran out of memory"),
        ("leave", 1, "Rank 1 exited while"),
        ("freeze", 1, ", which holds 1, has stalled"),
        ("block", 1, ", which holds 1, has stalled"),
    ],
)
def test_a_failure_ends_all_with_one_message(job, status, text):
    done = python(JOBS, job, ranks=3, status=status, seconds=50)
    [message] = errors(done)
    assert text in message
    assert "Traceback" not in done.stderr


def test_a_busy_rank_has_not_stalled():
    assert python(JOBS, "toil", ranks=3).stderr == ""


def test_a_bug_aborts_the_job_with_its_traceback():
    assert python(JOBS, "crash", ranks=2, status=1).stderr.count("ZeroDivisionError") == 1


@pytest.mark.parametrize("ranks", [None, 2])
def test_ctrl_c(ranks):
    with started(JOBS, "ready_and_waiting", ranks=ranks) as job:
        assert job.stdout.readline() == "ready\n"
        job.send_signal(signal.SIGINT)
        stderr = job.communicate(timeout=50)[1]
    assert "Traceback" not in stderr
    if not (ranks and is_open_mpi()):  # whose launcher ends the ranks by itself
        assert (job.returncode, stderr.count("Interrupted.")) == (130, 1)


def test_a_closed_pipe_ends_quietly():
    with started(JOBS, "chatter") as job:
        job.stdout.close()
        assert (job.wait(timeout=50), job.stderr.read()) == (141, "")


def test_a_missing_library_is_explained():
    [message] = errors(python(JOBS, "alone", ranks=3, status=2, env=NO_LIBRARY))
    assert "pip install mpich" in message


def test_a_library_missing_on_one_host_does_not_hang_the_others():
    if is_open_mpi():
        pytest.skip("Open MPI's launcher ends such a job by itself")
    lacking = ["env", "MPI4PY_LIBMPI=/nowhere", "MPI_LOCALRANKID=0"]
    second = [":", "-n", 1, *lacking, sys.executable, JOBS, "alone"]
    with started(JOBS, "alone", *second, ranks=1) as job:
        assert "No MPI library" in job.communicate(timeout=50)[1]
    assert job.returncode != 0


def test_the_other_familys_launcher_is_explained():
    env = (
        {"PMI_SIZE": "2", "PMI_RANK": "0", "MPI_LOCALRANKID": "0"}
        if is_open_mpi()
        else {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "0"}
    )
    [message] = errors(python(JOBS, "alone", status=2, env=env))
    assert "cannot work together" in message


def test_ranks_that_would_each_work_alone_are_stopped():
    is_open_mpi()  # skips without MPI
    env = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_STEP_ID": "0"}
    [message] = errors(python(JOBS, "alone", status=2, env=env))
    assert "each of the 4 ranks would work alone. Try srun --mpi=" in message


@pytest.mark.parametrize(
    ("env", "size"),
    [
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, "alone"),  # the batch script itself
        ({"SLURM_STEP_NUM_TASKS": "8", "SLURM_PROCID": "3", "PMIX_RANK": "3"}, 8),
        ({"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0", "PMI_SIZE": "8", "PMI_RANK": "1"}, 8),
        ({"PMIX_RANK": "3"}, None),
    ],
)
def test_detection(monkeypatch, env, size):
    monkeypatch.setattr("os.environ", env)
    launcher = Launcher.detect()
    assert (launcher.size if launcher else "alone") == size


def test_a_users_communicator_is_left_alone_and_errors_reach_every_rank():
    caught = python(JOBS, "in_a_users_program", ranks=2).stdout
    assert caught == "[['InputError', 'RunError'], ['InputError', 'ZeroDivisionError']]\n"


def test_no_communicator_is_one_process():
    with world_of(None) as world:
        assert world.size == 1
    with pytest.raises(InputError, match="give a communicator"), world_of("world"):
        pass

"""Join the ranks that mpirun started, if any, and end them all together."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

from fedadmm.errors import InputError, RunError
from fedadmm.network.faults import abort, tell, watch_for_stalls
from fedadmm.network.launcher import Launcher, tolerates_deaths
from fedadmm.network.world import Solo, World

if TYPE_CHECKING:
    from mpi4py import MPI

Job = Callable[[World], int]

_DEATH = (
    "A rank has died. Continue from the last checkpoint with --resume. With --survive, a fit "
    "outlives the ranks that die after its data are read."
)


@dataclass(frozen=True)
class _End:
    """How one rank ended."""

    status: int = 0
    message: str = ""
    gave_up: bool = True
    in_step: bool = True
    """False if it may have left a collective call half done."""


def run_on_every_rank(job: Job, *, or_alone: bool = False) -> int:
    """Run `job` and return the exit status: its own, 2 for bad input, or 1 for a failure.

    Whichever ranks fail, all end, and the user reads one message. With `or_alone`, a process
    that cannot join the other ranks runs the job by itself.
    """
    launcher = Launcher.detect()
    if launcher is None:
        return _told(_ended(job, Solo()))
    try:
        comm = launcher.join()
    except InputError as error:
        if or_alone:
            return _told(_ended(job, Solo()))
        launcher.await_turn()
        tell(f"error: {error}")
        launcher.call_off(2)
        return 2
    from fedadmm.network.mpi import MpiWorld, UlfmWorld

    world = UlfmWorld(comm) if tolerates_deaths() else MpiWorld(comm)
    try:
        return _run_together(job, world)
    except KeyboardInterrupt:
        abort(world, "", 130)
    except BaseException:
        if not world.is_root:
            time.sleep(0.5)  # if the root fails likewise, its traceback is enough
        abort(world, f"Rank {world.rank} failed:\n{traceback.format_exc()}")


@contextmanager
def world_of(comm: "MPI.Intracomm | None") -> Iterator[World]:
    """A world on a private duplicate of the user's communicator; None gives one process.

    If the block raises on some ranks, it raises on all: InputError and RunError as they are,
    any other error as a RunError that names it.
    """
    if comm is None:
        yield Solo()
        return
    if not (comm and hasattr(comm, "Dup")):
        raise InputError(f"comm is {comm!r}; give a communicator such as MPI.COMM_WORLD, or None.")
    from threadpoolctl import threadpool_limits

    from fedadmm.network.mpi import Abandoned, MpiWorld

    world = MpiWorld(comm.Dup())
    crowded = world.size > 1 and not any(name.endswith("_NUM_THREADS") for name in os.environ)
    shared: Exception | None = None
    abandoned = False
    try:
        with threadpool_limits(1 if crowded else None):
            yield world
    except Abandoned:
        abandoned = True
    except (InputError, RunError) as error:
        shared = error
        raise
    except BaseException as error:
        shared = RunError(f"Rank {world.rank} failed with {error!r}.")
        raise
    finally:
        ends = world.conclude((shared, abandoned), gave_up=shared is not None)
        if not any(abandoned for _, abandoned in ends):  # else MPI still uses the duplicate
            world.comm.Free()
    for failure, _ in ends:
        if failure is not None:
            raise failure


def _ended(job: Job, world: World) -> _End:
    try:
        try:
            return _End(job(world), gave_up=False)
        finally:
            sys.stdout.flush()
    except InputError as error:
        return _End(2, f"error: {error}")
    except RunError as error:
        return _End(1, f"error: {error}")
    except MemoryError as error:
        who = f"Rank {world.rank}" if world.size > 1 else "The program"
        detail = f" ({error})" if str(error) else ""
        return _End(1, f"error: {who} ran out of memory{detail}. Use more hosts or fewer data.")
    except KeyboardInterrupt:
        return _End(130, "Interrupted.", in_step=False)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return _End(141)
    except SystemExit as stop:
        return _End(stop.code or 0) if not isinstance(stop.code, str) else _End(1, stop.code)


def _run_together(job: Job, world: World) -> int:
    from fedadmm.network.mpi import Abandoned

    def watched(world: World) -> int:
        watch_for_stalls(world)
        return job(world)

    end = None
    while True:
        try:
            try:
                end = end or _ended(watched, world)
            except Abandoned:
                end = _End(gave_up=False, in_step=False)
            ends = world.conclude(end, end.gave_up)
            break
        except Exception as error:
            if not world.recover(error):
                raise
            end = end or _End(1, f"error: {_DEATH}")
    verdict = _verdict(ends)
    if world.is_root:
        _told(verdict)
    if not verdict.in_step or tolerates_deaths():
        _leave(world, verdict.status)
    return verdict.status


def _verdict(ends: list[_End]) -> _End:
    """The end of the first rank that failed, or else the highest status."""
    in_step = all(end.in_step for end in ends)
    failed = [end for end in ends if end.gave_up and end.status]
    if not failed and not in_step:
        early = next(rank for rank, end in enumerate(ends) if end.gave_up)
        failed = [_End(1, f"error: Rank {early} exited while the others still needed it.")]
    end = failed[0] if failed else max(ends, key=lambda end: end.status)
    return _End(end.status, end.message, in_step=in_step)


def _leave(world: World, status: int) -> NoReturn:
    """Exit without MPI_Finalize, which may wait for ever for a half-done call or a dead rank."""
    if tolerates_deaths():
        os._exit(status)
    if not world.is_root:
        time.sleep(10)  # the root is about to end the job
    abort(world, "", status)


def _told(end: _End) -> int:
    tell(end.message)
    return end.status

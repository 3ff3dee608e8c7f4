"""Join the ranks that mpirun started, if any, see that they agree, and end them all together."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fedadmm.errors import InputError, RunError, tell
from fedadmm.network.launcher import Launcher
from fedadmm.network.world import Abandoned, Solo, World, failed
from fedadmm.options.declare import settings
from fedadmm.options.output import FaultOptions

if TYPE_CHECKING:
    from mpi4py import MPI

    from fedadmm.network.mpi import MpiWorld

Job = Callable[[World], int]
Outcome = int | BaseException
"""How one rank ended: with an exit status, or by one of the errors that are no bugs."""

_STATUS = {InputError: 2, RunError: 1, KeyboardInterrupt: 130, BrokenPipeError: 141}
_DEATH = (
    "A rank has died. Continue from the last checkpoint with --resume. With --survive, a fit "
    "outlives the ranks that die after its data are read."
)


def run_on_every_rank(job: Job, *, or_alone: bool = False) -> int:
    """Run `job` and return the exit status: its own, 2 for bad input, or 1 for a failure.

    Whichever ranks fail, all end, and the user reads one message. With `or_alone`, a process
    that cannot join the other ranks runs the job by itself.
    """
    launcher, world = Launcher.detect(), None
    try:
        world = launcher.join() if launcher else None
    except InputError as error:
        if launcher and not or_alone:
            return launcher.call_off(error, _STATUS[InputError])
    if world is None:
        return _status(_outcome(job, Solo()), speak=True)
    try:
        return _run_together(job, world)
    except KeyboardInterrupt:
        world.abort("", _STATUS[KeyboardInterrupt])
    except BaseException:
        if not world.is_root:
            time.sleep(0.5)  # if the root fails likewise, its traceback is enough
        world.abort(f"Rank {world.rank} failed:\n{traceback.format_exc()}")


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

    from fedadmm.network.mpi import MpiWorld

    world = MpiWorld(comm.Dup())
    crowded = world.size > 1 and not any(name.endswith("_NUM_THREADS") for name in os.environ)
    outcome: BaseException | None = None
    try:
        with threadpool_limits(1 if crowded else None):
            yield world
    except Abandoned as abandoned:
        outcome = abandoned
    except BaseException as error:
        ours = isinstance(error, InputError | RunError)
        outcome = error if ours else RunError(f"Rank {world.rank} failed with {error!r}.")
        raise
    finally:
        outcomes = world.conclude(outcome)
        if not any(isinstance(one, Abandoned) for one in outcomes):  # else MPI still uses it
            world.comm.Free()
    for failure in outcomes:
        if isinstance(failure, Exception):
            raise failure


def require_same_options(world: World, options: Any) -> None:
    """Collective. A user's own model or penalty is known by its type and its public floats."""
    if world.size == 1:
        return
    own = settings(options)
    for name in ("model", "penalty"):
        attributes = getattr(getattr(options, name, None), "__dict__", {})
        floats = {k: v for k, v in attributes.items() if isinstance(v, float) and k[0] != "_"}
        own |= {f"{name}.{key}": repr(float(value)) for key, value in floats.items()}
    ranks = world.allgather({name: value for name, value in own.items() if value is not None})
    require_same(ranks, "Pass the same keywords on every rank, or fit separately with comm=None.")


def require_same(ranks: Sequence[Mapping[str, object]], remedy: str) -> None:
    """`ranks` holds each rank's settings. If they differed, the fit would be a mixture."""
    for rank, own in enumerate(ranks):
        for name in {**ranks[0], **own}:
            if own.get(name) != ranks[0].get(name):
                first, other = (one.get(name, "not given") for one in (ranks[0], own))
                raise InputError(
                    f"The ranks disagree: {name} is {first} on rank 0, and {other} on rank {rank}. "
                    f"{remedy}"
                )


def _outcome(job: Job, world: World) -> Outcome:
    who = f"Rank {world.rank}" if world.size > 1 else "The program"
    try:
        try:
            world.watch(FaultOptions.stall_seconds)
            return job(world)
        finally:
            sys.stdout.flush()
    except MemoryError as error:
        detail = f" ({error})" if str(error) else ""
        return RunError(f"{who} ran out of memory{detail}. Use more hosts or fewer data.")
    except SystemExit as error:
        return RunError(f"{who} exited while the job still needed it, by {error!r}.")
    except BrokenPipeError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return error
    except (InputError, RunError, KeyboardInterrupt, Abandoned) as error:
        return error


def _status(outcome: Outcome, speak: bool) -> int:
    if isinstance(outcome, int):
        return outcome
    if speak and not isinstance(outcome, BrokenPipeError):
        tell("Interrupted." if isinstance(outcome, KeyboardInterrupt) else f"error: {outcome}")
    return next(status for kind, status in _STATUS.items() if isinstance(outcome, kind))


def _run_together(job: Job, world: "MpiWorld") -> int:
    """All end as the first rank that failed, or else with the highest status."""
    outcome = outcomes = None
    while outcomes is None:
        try:
            outcome = _outcome(job, world) if outcome is None else outcome
            outcomes = world.conclude(outcome)
        except Exception as error:
            if not world.recover(error):
                raise
            outcome = RunError(_DEATH) if outcome is None else outcome
    highest = max((one for one in outcomes if isinstance(one, int)), default=1)
    status = _status(next(filter(failed, outcomes), highest), speak=world.is_root)
    # MPI_Finalize may wait for ever for a dead rank, or for a call that was left half done.
    if world.outlives_ranks:
        os._exit(status)
    if any(isinstance(one, Abandoned | KeyboardInterrupt) for one in outcomes):
        if not world.is_root:
            time.sleep(10)  # the root is about to end the job
        world.abort("", status)
    return status

"""Small jobs that the tests start under mpirun: ``python jobs.py NAME``."""

import os
import signal
import sys
import time

import numpy as np

from fedadmm.errors import InputError, RunError
from fedadmm.network.launch import require_same_options, run_on_every_rank, world_of


def primitives(world):
    rank, size = world.rank, world.size
    assert world.sum([rank, 1]).tolist() == [size * (size - 1) / 2, size]
    assert world.max(rank) == size - 1
    assert world.allgather(str(rank)) == [str(r) for r in range(size)]
    assert world.scatter([np.full(200_000, r) for r in range(size)]).mean() == rank
    assert world.from_root(lambda: np.arange(200_000)).sum() == 199_999 * 100_000
    large = np.arange(400_000.0).reshape(-1, 4)
    for mixed in ([large, large.T, large[::2], large[:5]], [large + 1, "text" * 1000, large]):
        for heard in (world.broadcast(mixed), *world.gather(mixed)):
            assert all(np.array_equal(*pair) for pair in zip(heard, mixed, strict=True))
            assert heard[0].flags.writeable
    assert world.broadcast("x" * 10_000 if world.is_root else None) == "x" * 10_000
    into = np.empty(3)
    world.start_exchange({(rank + 1) % size: np.full(3, 1.0 * rank)}, {(rank - 1) % size: into})()
    assert (into == (rank - 1) % size).all()
    assert not {"scipy", "networkx", "pyarrow"} & set(sys.modules)
    return 3 if rank == size - 1 else 0


def alone(world):
    print(world.size, "mpi4py" in sys.modules)
    return 0


def refuse_everywhere(world):
    raise InputError(f"bad input, says rank {world.rank}")


def disagree(world):
    from fedadmm.model.losses import Huber
    from fedadmm.options.fit import FitOptions

    for given in ({"lam": 1.0 * world.rank}, {"model": Huber(1.0 + world.rank)}):
        try:
            require_same_options(world, FitOptions(**given))
        except InputError as error:
            if world.is_root:
                print(error)
    return 0


def chatter(world):
    while True:
        print("line", flush=True)
        world.sum(0)


def ready_and_waiting(world):
    world.sum(0)
    if world.is_root:
        print("ready", flush=True)
    while True:
        world.sum(0)


def on_rank_1(action, stall_seconds=None):
    """A job in which rank 1 does `action` while the others wait for it."""

    def job(world):
        if stall_seconds:
            world.watch(stall_seconds, str)
        if world.rank == 1:
            action()
        world.sum(0)
        return 0

    return job


def fail(error):
    raise error


def compute(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        np.sort(np.arange(1000.0))


refuse = on_rank_1(lambda: fail(InputError("bad input on one rank")))
diverge = on_rank_1(lambda: fail(RunError("diverged on one rank")))
crash = on_rank_1(lambda: 1 / 0)
leave = on_rank_1(sys.exit)
exhaust = on_rank_1(lambda: np.empty(2**58))
freeze = on_rank_1(lambda: os.kill(os.getpid(), signal.SIGSTOP), stall_seconds=1)
block = on_rank_1(lambda: time.sleep(60), stall_seconds=1)
toil = on_rank_1(lambda: compute(2.5), stall_seconds=1)


def in_a_users_program():
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    mine = comm.irecv(source=(comm.rank - 1) % comm.size)  # would swallow a message of ours
    with world_of(comm) as world:
        primitives(world)
    assert world.comm == MPI.COMM_NULL
    caught = []
    for job in (refuse, crash):
        try:
            with world_of(comm) as world:
                job(world)
        except Exception as error:
            caught.append(type(error).__name__)
    comm.send("mine", (comm.rank + 1) % comm.size)
    assert mine.wait() == "mine"
    if everyone := comm.gather(caught):
        print(everyone)


if __name__ == "__main__":
    if sys.argv[1] == "in_a_users_program":
        in_a_users_program()
    else:
        sys.exit(run_on_every_rank(globals()[sys.argv[1]]))

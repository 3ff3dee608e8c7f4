"""What the other ranks do about one that stalls or dies."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn, TypeVar

import numpy as np

from fedadmm.errors import InputError, some
from fedadmm.network.federation import Federation
from fedadmm.network.launcher import tolerates_deaths
from fedadmm.network.world import World
from fedadmm.options.output import FaultOptions

T = TypeVar("T")


def watch_for_stalls(
    world: World, seconds: float = FaultOptions.stall_seconds, data: Federation | None = None
) -> None:
    """End the job if a rank stalls for `seconds`, naming it and its devices in `data`."""
    if world.size == 1:
        return
    hosts = world.allgather(os.uname().nodename)
    data = data and data.without_predictors()

    def give_up_on(rank: int) -> None:
        devices = data.graph.named(np.flatnonzero(data.owner == rank)) if data else []
        holding = f", which holds {some(devices)}," if devices else ""
        abort(
            world,
            f"error: Rank {rank} on {hosts[rank]}{holding} has stalled: it has neither computed "
            f"nor communicated for {seconds:g} s. Check that host, its disks and its network. "
            "A fit continues from its last checkpoint with --resume, and waits longer with "
            "--stall-seconds.",
        )

    world.watch(seconds, give_up_on)


def check_survivable(world: World) -> None:
    if world.size == 1 or not tolerates_deaths():
        raise InputError(
            "--survive needs several ranks started by Open MPI 5's mpirun --with-ft ulfm. Any "
            "other launcher ends the job when a rank dies: drop --survive, and after a failure "
            "continue from the last checkpoint with --resume."
        )


def surviving(data: Federation, attempt: Callable[[Federation, list[str]], T]) -> T:
    """Call ``attempt(data, [])``, and again whenever ranks die during it.

    Each later call gets the data of the survivors, and the names of all the devices lost so far.
    """
    world = data.world
    owner_at_first = np.array(world.first_ranks)[data.owner]

    def among_survivors() -> T:
        alive = np.isin(owner_at_first, world.first_ranks)
        graph = data.graph.keeping_devices(alive)
        owner = np.searchsorted(world.first_ranks, owner_at_first[alive])
        lost = data.graph.named(np.flatnonzero(~alive))
        return attempt(replace(data, graph=graph, owner=owner), lost)

    return world.outlive(among_survivors)


def abort(world: World, message: str, status: int = 1) -> NoReturn:
    """End every rank now, with these last words."""
    tell(message)
    world.abort(status)


def tell(message: str) -> None:
    """Write last words to standard error in one piece, if anyone is still listening."""
    if message:
        with suppress(OSError):
            sys.stderr.write(message.rstrip("\n") + "\n")
            sys.stderr.flush()

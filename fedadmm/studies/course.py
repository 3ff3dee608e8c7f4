"""Follow one fit on its way to the minimiser: its distance, its error, and what it has sent."""

import pickle
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fedadmm.admm.loop import Run
from fedadmm.admm.trace import next_mark
from fedadmm.arrays import Floats
from fedadmm.errors import Notes, RunError
from fedadmm.methods.dispatch import estimate_of
from fedadmm.model.side_inputs import SideInputs
from fedadmm.network.world import World
from fedadmm.options.fit import FitOptions
from fedadmm.problem.task import Task
from fedadmm.studies.results import Row

T = TypeVar("T")


class Metered:
    """A world whose `bytes_sent` are those of all sums, maxima and broadcasts, as if each of
    `devices` had its own rank: the traffic of a fit's set-up, its checks and its choice of ρ.
    """

    def __init__(self, world: World, devices: int) -> None:
        self._world, self._devices, self.bytes_sent = world, devices, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._world, name)

    def sum(self, values: ArrayLike) -> Floats:
        return self._from_each(self._world.sum(values))

    def max(self, values: ArrayLike) -> Floats:
        return self._from_each(self._world.max(values))

    def broadcast(self, value: T | None) -> T:
        received = self._world.broadcast(value)
        self.bytes_sent += len(pickle.dumps(received, protocol=5)) * (self._devices - 1)
        return received

    together, from_root = World.together, World.from_root

    def _from_each(self, reduced: Floats) -> Floats:
        self.bytes_sent += reduced.nbytes * self._devices
        return reduced


def marks_until(rounds: int) -> list[int]:
    """About ten rounds to a decade, and the last."""
    marks, mark = [], 1
    while mark < 0.955 * rounds:
        marks.append(mark)
        mark = next_mark(mark)
    return [*marks, rounds]


def distance(task: Task, theta: Floats, reference: Floats) -> float:
    """‖Θ − Θ̂‖²/V as in trace.csv, from θ in the task's units and Θ̂ in the user's. Collective."""
    gaps = (task.scaling.user_units(theta) - reference)[task.sizes > 0]
    return float(task.world.sum(np.square(gaps).sum()) / task.filled)


class Follower:
    """An observer that has the trace take a row at each mark, and adds what `watch` sees there."""

    def __init__(self, watch: Callable[[Run], Row]) -> None:
        self.watch = watch
        self.run: Run | None = None
        self.seen: dict[int, Row] = {}

    def __call__(self, run: Run) -> None:
        if run is not self.run:
            self.run, self.marks = run, marks_until(run.plan.rounds)
            self.due = 0
        if run.round == self.marks[self.due] or run.finished:
            sent = run.task.world.bytes_sent
            self.seen[run.round] = {"control_bytes": sent} | self.watch(run)
            run.task.world.bytes_sent = sent  # measuring is no part of the traffic
            self.due = min(self.due + 1, len(self.marks) - 1)
        run.trace.due = self.marks[self.due]

    def next_round(self, round: int) -> float:
        return self.marks[self.due] if self.run and round else round + 1

    def rows(self, run: Run, diverged: bool) -> Iterator[Row]:
        """A solver that has converged stays where it is, and sends nothing more."""
        trace = run.trace.table()
        row_of = {round: k for k, round in enumerate(np.asarray(trace["round"]).tolist())}
        names = [name for name in ("distance", "test_loss", "edge_bytes") if name in trace]
        for mark in self.marks:
            at = mark if diverged else min(mark, run.round)
            if at in self.seen and at in row_of:
                row = {name: np.asarray(trace[name])[row_of[at]].item() for name in names}
                yield {"round": mark} | row | self.seen[at]
            else:
                seen = next(iter(self.seen.values()), ["control_bytes"])
                yield {"round": mark} | dict.fromkeys([*names, *seen], np.nan)


def follow(
    task: Task, options: FitOptions, side: SideInputs, watch: Callable[[Run], Row]
) -> Iterator[Row]:
    """A row for each mark, whose measurements are NaN once the solver has diverged. Collective."""
    follower, diverged = Follower(watch), False
    try:
        estimate_of(task, options, Notes(), [follower], side=side, path=False)
    except RunError:
        if follower.run is None or follower.run.finished:
            raise
        diverged = True
    if follower.run is None:
        raise RunError("This fit ran no rounds to follow. Give a number as lam.")
    return follower.rows(follower.run, diverged)

"""Rounds without lock-step: each rank goes on with the messages that it has.

A rank keeps two runs. One makes rounds, exactly as under simulated delays, but its messages are as
late as the other ranks make them. The other is a snapshot of it, on which the checks, the choice of
ρ and the checkpoints are made by the usual collective code. Whenever that code waits for a rank,
the rounds go on.

The ranks take their snapshots at different moments. The check then shows both ends of each edge
the same two messages, so the optimality conditions that it verifies are those of one single point,
and that point is the answer.
"""

import time
from dataclasses import replace

import numpy as np

from fedadmm.admm.channels import Delivery
from fedadmm.admm.ends import Ends
from fedadmm.admm.finish import finish
from fedadmm.admm.loop import Run, solve
from fedadmm.admm.plan import Plan
from fedadmm.admm.problem import Problem
from fedadmm.admm.state import State
from fedadmm.arrays import Flags, Floats
from fedadmm.errors import Notes
from fedadmm.model.estimate import Estimate
from fedadmm.problem.existence import require_minimiser
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

# A rank waits this long for its neighbours, or this share of its own round. Rounds without news
# gain little, and would leave the ranks' counts far apart.
_PATIENCE_SECONDS, _PATIENCE_SHARE = 0.002, 0.5


def final_estimate(
    task: Task, objective: Objective, plan: Plan, start: State | None, notes: Notes
) -> Estimate:
    """Solve and finish, in lock-step unless the plan says otherwise. Collective."""
    if plan.asynchronous and task.world.size == 1:
        notes.say("One process has nobody to wait for, so --asynchronous has no effect.")
        plan = replace(plan, asynchronous=False)
    if not plan.asynchronous:
        return finish(solve(task, objective, plan, start), notes)
    require_minimiser(task, objective)
    snapshot = Run(task, objective, plan, start)
    worker = Worker(snapshot)
    try:
        task.world.meanwhile = worker.work
        with np.errstate(over="ignore", invalid="ignore"):
            while not snapshot.finished:
                worker.check(snapshot)
    finally:
        task.world.meanwhile = None
    late = worker.post.close()
    estimate = finish(snapshot, notes)
    estimate.device_columns["late"] = task.federation.gather(late)
    notes.say(
        "The ranks did not wait for each other, so this run will not repeat bit for bit. Its "
        "rounds are those of the slowest rank."
    )
    return estimate


class Worker:
    """The run that makes this rank's rounds. Those take part in no collective."""

    def __init__(self, first: Run) -> None:
        plan = replace(first.plan, reference=None, test_data=None)
        self.run = run = Run(first.task, first.objective, plan, first.state(), first.problem)
        assert isinstance(run.links, Ends)
        self.ends, self.post = run.links, Post(run.problem, run.links.edges.rho)
        self.post.bytes = self.ends.delivery.bytes
        self.ends.delivery, run.adapter = self.post, None
        self.due: float = 0
        """The round that the next check waits for."""
        self._deadline = 0.0

    def work(self) -> bool:
        """Make a round, if all neighbours have been heard or have had their time."""
        run = self.run
        heard = self.post.all_heard() if self.post.ranks else run.round < self.due
        if not heard and time.monotonic() < self._deadline:
            return False
        began = time.thread_time()
        run.step()
        patience = max(_PATIENCE_SECONDS, _PATIENCE_SHARE * (time.thread_time() - began))
        self._deadline = time.monotonic() + patience
        run.call_back()
        return True

    def check(self, snapshot: Run) -> None:
        """Once every rank has reached the next check, take a snapshot and review it. Collective."""
        run, world, plan = self.run, snapshot.task.world, snapshot.plan
        self.due = min(snapshot.monitor.due, snapshot.trace.due, plan.rounds)
        world.wait_until(lambda: run.round >= self.due)
        slowest = min(-int(world.max(-run.round)), plan.rounds)
        snapshot.restore(replace(run.state(), round=max(slowest, snapshot.round + 1)))
        snapshot.participants, snapshot.stop_asked = run.participants, run.stop_asked
        snapshot.review()
        if not np.array_equal(self.ends.edges.rho, rho := snapshot.links.edges.rho):
            self.ends.edges.rho[:] = rho
            self.ends.follow_rho(run.round, run.nodes.theta)
            run.follow_rho()
        for observer in plan.observers:
            observer(snapshot)


class Post(Delivery):
    """Messages inside the rank arrive at once, and the others when they really do.

    A rank sends each neighbouring rank one parcel a round. It holds a row for each edge between
    them: the message, and the ρ for which it was formed, which is 0 if the edge was not live.
    """

    def __init__(self, problem: Problem, rho: Floats) -> None:
        super().__init__(problem, (), 0)
        self.world, self.rho, self.ranks = problem.world, rho, self.block.groups
        self.parcels = np.zeros((len(self.own), 2, problem.task.p + 1))
        self.cut = self.parcels[self.block.cut]
        lengths = {rank: self.cut[edges, 0].size for rank, edges in self.ranks.items()}
        self.mailbox = self.world.mailbox(lengths)
        self.ahead = dict.fromkeys(self.ranks, 1)
        """How many rounds each rank's parcels will cover before this one waits for it again."""
        self.tally = np.zeros((2, self.world.size))
        """The rounds made without each rank's parcel, and those that expected one."""

    def all_heard(self) -> bool:
        for rank, parcel in self.mailbox.collect():
            rows, edges = parcel.reshape(-1, self.cut.shape[2]), self.ranks[rank]
            np.copyto(self.cut[edges, 1], rows, where=rows[:, -1:] > 0)
            self.ahead[rank] = min(self.ahead[rank] + 1, 2)
        return all(self.ahead.values())

    def deliver(self, round: int, values: Floats, live: Flags | None) -> tuple[Floats, Flags]:
        rho = self.rho[self.edge]
        sending = np.ones(len(rho), dtype=bool) if live is None else live[self.edge]
        self.parcels[self.own] = np.column_stack([values, rho * sending])
        self.bytes += sending * (8.0 * values.shape[1])
        for rank, edges in self.ranks.items():
            parcel = self.cut[edges, 0].flatten()
            self.world.bytes_sent += parcel.nbytes * self.mailbox.post(rank, parcel)
            self.tally[:, rank] += not self.ahead[rank], 1
            self.ahead[rank] = max(self.ahead[rank] - 1, 0)
        received = self.parcels[:, ::-1][self.own]
        self.cut[:, 1, -1] = 0
        return received[:, :-1], np.abs(received[:, -1] - rho) < 1e-9 * rho

    def close(self) -> Floats:
        """Per own device, the share of its rank's neighbours' rounds that went without it."""
        self.mailbox.close()
        missed, expected = self.world.sum(self.tally)[:, self.world.rank]
        return np.full(len(self.block.devices), missed / max(expected, 1))

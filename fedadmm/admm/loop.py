"""The round loop: the same for one process and many ranks, every node step and every absence."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from fedadmm.admm.accelerate import Accelerator
from fedadmm.admm.channels import Delivery
from fedadmm.admm.ends import Ends
from fedadmm.admm.links import Links
from fedadmm.admm.nodes.base import MinibatchStep
from fedadmm.admm.nodes.proximal import LinearizedStep, ProxStep
from fedadmm.admm.plan import Plan
from fedadmm.admm.presence import Presence, round_state
from fedadmm.admm.problem import Problem
from fedadmm.admm.rho import Adapter, EdgeAdapter, LevelAdapter, first_rho
from fedadmm.admm.start import direct_start, earlier_theta, go_on, plain_theta
from fedadmm.admm.state import State
from fedadmm.admm.stopping import Monitor, check
from fedadmm.admm.trace import Trace
from fedadmm.arrays import Floats
from fedadmm.errors import RunError
from fedadmm.model.protocols import RoundState
from fedadmm.model.side_inputs import Reference
from fedadmm.network.world import World
from fedadmm.problem.existence import require_minimiser
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

_EXACT = 1e-11  # the tolerance of a reference


def solve(
    task: Task,
    objective: Objective,
    plan: Plan,
    start: State | None = None,
    previous: Problem | None = None,
) -> "Run":
    """Minimise F, from `start` if given. Collective.

    On a path of λ, the `previous` run's problem saves the set-up that does not depend on λ.
    """
    require_minimiser(task, objective)
    run = Run(task, objective, plan, start, previous)
    with np.errstate(over="ignore", invalid="ignore"):  # the checks name a divergence
        while not run.finished:
            run.advance(run.next_event())
            for observer in plan.observers:
                observer(run)
    return run


class Run:
    """A solve, under way or finished."""

    def __init__(
        self,
        task: Task,
        objective: Objective,
        plan: Plan,
        start: State | None = None,
        previous: Problem | None = None,
    ) -> None:
        self.plan = plan = plan.completed_for(task)
        self.task, self.objective, kind = task, objective, plan.node_step
        if kind.exact and (task.model.kinked or objective.is_wide(task)):
            kind = ProxStep if task.model.kinked else LinearizedStep
        adapts = kind.adapts_rho and plan.rho is None
        posed = task, objective, adapts and plan.step is None
        self.problem = problem = (previous and previous.at_lam(*posed)) or Problem(*posed)
        self.presence = Presence(task, plan.attendance, plan, plan.seed, plan.edge_schedule)
        self.round, self.participants = 0, self.presence.everyone
        rho = plan.rho or kind.rho_factor * first_rho(problem, by_degree=kind.exact)
        self.links = links = self._links(np.full(len(task.block.edges), rho, dtype=float))
        adapter = EdgeAdapter if plan.accelerated else LevelAdapter
        self.adapter = adapter(links) if adapts and plan.may_adapt_rho else None

        resumed = start if start and start.round else None
        solved = direct_start(problem) if plan.accelerated and plan.joint and not resumed else None
        start, settings = (solved, replace(plan, joint=False)) if solved else (start, plan)
        if start:
            theta, warm = problem.inward(start.per_device["theta"]), None
        else:
            theta = plain_theta(problem, plan.start, kind.exact)
            warm = earlier_theta(problem, plan.earlier, theta) if plan.earlier else None
        theta, due = (theta, 10) if warm is None else (warm, 4)
        self.nodes = kind(links, self.presence, settings, theta)
        self.monitor = Monitor(self.nodes, due=1 if solved else due)
        self.trace = Trace(self.nodes, self._reference(), plan.test_data)
        self.stop_asked = self.stopped = False
        """Whether this rank's callback has returned True, and whether that has ended the run."""
        # Only a resumed run keeps its ρ: one that suited the end of another solve can be slow here.
        if resumed:
            self.restore(resumed)
            self.monitor.restore(resumed)
            self.trace.restore(resumed, self.edge_bytes() / self.round)
        else:
            links.begin(theta, start)
            if warm is not None:
                go_on(links, self.adapter, theta)
            self.follow_rho()
        self.accelerator = Accelerator(self.nodes, warm is not None) if plan.accelerated else None
        if self.accelerator and self.adapter and warm is not None:
            self.accelerator.restart(0, self.adapter.due)

    def _links(self, rho: Floats) -> Links:
        if not self.plan.independent_ends:
            return Links(self.problem, rho)
        delivery = Delivery(self.problem, self.plan.channels, self.plan.seed)
        return Ends(self.problem, rho, delivery, self.plan.node_step.exact)

    def restore(self, state: State) -> None:
        """Go to the round of a `state`, with all that the next `step` depends on."""
        self.round = state.round
        self.nodes.restore(state)
        if self.adapter:
            self.adapter.restore(state)
        self.links.begin(self.nodes.theta, state)
        self.presence.restore(state)
        self.follow_rho()

    def follow_rho(self) -> None:
        if self.nodes.sparsity and self.plan.accelerated:
            self.nodes.sparsity.balance()
        self.nodes.follow_rho()

    def next_event(self) -> int:
        """The next round after which there is more to do than another round."""
        events = [self.monitor.due, self.plan.rounds, self.trace.due]
        if self.adapter:
            events.append(self.adapter.due)
        for observer in self.plan.observers:
            next_round = getattr(observer, "next_round", None)
            events.append(next_round(self.round) if next_round else 0)
        return max(0 if self.plan.callback else int(min(events)), self.round + 1)

    def advance(self, until: int = 0) -> None:
        """Go on to the round `until`, which must not lie past the `next_event`, or by one round."""
        until, nodes, attendance = max(until, self.round + 1), self.nodes, self.plan.attendance
        in_python = isinstance(self.links, Ends) or (attendance and attendance.process)
        while self.round < until:
            if isinstance(nodes, MinibatchStep) and nodes.compiled and not in_python:
                unrefreshed = nodes.refresh_rounds - self.round % nodes.refresh_rounds
                nodes.run_span(self.presence.take(int(min(until - self.round, unrefreshed))))
                self.round, self.participants = self.presence.round, self.presence.latest()
                nodes.refresh(self.round)
            else:
                self.step()
        self.call_back()
        self.review()

    def step(self) -> None:
        """One round of FedADMM. Unless it is accelerated, only neighbours communicate."""
        self.participants = who = self.presence.next(self._round_state)
        self.round += 1
        relax = self.accelerator.relaxation(self.round) if self.accelerator else 1.0
        self.nodes.steps_of_round(who, relax)
        if self.nodes.has_duals:  # the dual step, the exchange and the edge step
            (self.accelerator or self.links).trade(self.round, self.nodes.theta, relax, who)
        self.nodes.refresh(self.round)

    def call_back(self) -> None:
        answer = self.plan.callback(self._round_state()) if self.plan.callback else None
        self.stop_asked |= isinstance(answer, bool | np.bool_) and bool(answer)

    def review(self) -> None:
        """Check, add to the trace and adapt ρ, each if it is due. Collective then."""
        self.monitor.observe(self.round, self.participants.present)
        if self.converged and self.accelerator and self.accelerator.shift():
            self.monitor.converged = False
        if self.checked or self.round >= self.trace.due:
            self._record()
        if self.plan.callback and self.checked and not self.converged:
            self.stopped = bool(self.task.world.max(self.stop_asked))
        if self.adapter and self.round >= self.adapter.due and not self.converged:
            self._adapt(self.adapter)

    def _record(self) -> None:
        with _uncounted(self.task.world):
            found = self.monitor.latest if self.checked else None
            found = found or check(self.nodes, int(self.participants.present.sum()))
            self.trace.record(self.round, found, self.edge_bytes())

    def _adapt(self, adapter: Adapter) -> None:
        ends = self.links if isinstance(self.links, Ends) else None
        if ends:
            ends.align()
        if adapter.update(self.round):
            if ends:
                ends.follow_rho(self.round, self.nodes.theta)
            self.follow_rho()
        if self.accelerator and self.accelerator.restart(self.round, adapter.due):
            self.monitor.due = self.round + 1

    def edge_bytes(self) -> int:
        """The size of all messages so far, as if each device had its own rank. Collective."""
        task, size = self.task, 8 * self.task.p
        if delivery := self.links.delivery:
            return int(task.world.sum(delivery.bytes.sum()))
        if self.plan.synchronous:
            return 2 * size * self.round * len(task.graph.edges)
        return 2 * size * int(task.world.sum(self.presence.exchanges))

    def _round_state(self) -> RoundState:
        return round_state(self.task, self.round, self.theta(), self.participants)

    def _reference(self) -> Reference | None:
        task, given = self.task, self.plan.reference
        if given is None or isinstance(given, Reference):
            return given
        with _uncounted(task.world):
            exact = solve(task, self.objective, Plan(tol=_EXACT))
        if not exact.converged:
            raise RunError(
                "--reference exact could not find the minimiser precisely enough. Add a --ridge, "
                "or name a run folder."
            )
        return Reference(None, task.scaling.user_units(exact.theta()))

    @property
    def converged(self) -> bool:
        return self.monitor.converged

    @property
    def checked(self) -> bool:
        """Whether this round ended with a check, when all ranks meet in a reduction."""
        return self.monitor.checked

    @property
    def finished(self) -> bool:
        return self.converged or self.stopped or (self.round >= self.plan.rounds and self.checked)

    def theta(self) -> Floats:
        """The solver's answer so far, per own device, in the task's units."""
        return self.problem.outward(self.nodes.answer())

    def state(self) -> State:
        """All that is needed to continue, on any number of ranks. Takes no communication."""
        state = State({}, round=self.round)
        for part in (self.links, self.trace, self.nodes, self.adapter):
            if part:
                part.save(state)
        return state

    def warm_start(self) -> State:
        """A start for another objective or other rows, on the same graph."""
        return replace(self.state(), round=0)


@contextmanager
def _uncounted(world: World) -> Iterator[None]:
    """What is sent only to measure a run is no part of its traffic."""
    sent = world.bytes_sent
    yield
    world.bytes_sent = sent

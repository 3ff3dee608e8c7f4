"""The round loop: the same for one process and many ranks, every node step and every absence."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedadmm.admm.accelerate import Accelerator, relaxation
from fedadmm.admm.direct import direct_start
from fedadmm.admm.links import Links
from fedadmm.admm.plan import Plan
from fedadmm.admm.presence import Presence
from fedadmm.admm.problem import Problem
from fedadmm.admm.rho import EdgeAdapter, LevelAdapter
from fedadmm.admm.state import State
from fedadmm.admm.stopping import Monitor, check
from fedadmm.admm.trace import RoundState, Trace
from fedadmm.arrays import Floats
from fedadmm.errors import InputError, RunError, some
from fedadmm.model.estimate import Status
from fedadmm.model.rows import Rows
from fedadmm.model.side_inputs import Reference
from fedadmm.problem.existence import require_minimiser
from fedadmm.problem.fits import null_fit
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
            run.advance()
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
        self.task, self.objective, self.plan = task, objective, plan.sized_for(task)
        kind, settings = plan.node_step, self.plan.settings
        accelerated = kind.accelerates(settings)
        self.problem = problem = Problem.of(task, objective, kind.whitens(settings), previous)
        self.presence = Presence(task, plan.attendance, plan.absence, plan.seed)
        self.round, self.participants = 0, self.presence.everyone
        self.links = links = Links(problem, kind.first_rho(problem, settings))
        adapter = EdgeAdapter if accelerated else LevelAdapter
        self.adapter = adapter(links) if kind.adapts_rho(settings) else None

        resumed = start if start and start.round else None
        solved = direct_start(problem) if accelerated and plan.joint and not resumed else None
        if solved:
            start, settings = solved, settings._replace(joint=False)
        theta = problem.inward(start.per_device["theta"]) if start else self._first_theta()
        self.nodes = kind(links, self.presence, settings, theta)
        self.monitor = Monitor(self.nodes, plan.tol, plan.rounds, due=1 if solved else 10)
        self.trace = Trace(self.nodes, self._reference(), _test_task(task, plan.test_data))
        self.stopped = self._stop_asked = False
        """Whether the callback has ended the run."""
        # Only a resumed run keeps its ρ: one that suited the end of another solve can be slow here.
        if resumed and self.adapter:
            self.adapter.restore(resumed)
        links.begin(theta, start)
        if resumed:
            self.round = resumed.round
            for part in (self.presence, self.nodes, self.monitor):
                part.restore(resumed)
            self.trace.restore(resumed, self.edge_bytes() / self.round)
        self.nodes.follow_rho()
        self.accelerator = Accelerator(self.nodes) if accelerated else None

    def advance(self) -> None:
        """One round of FedADMM. An edge's dual step also forms the messages that it sends."""
        self.round += 1
        nodes, links, accelerator = self.nodes, self.links, self.accelerator
        interior, cut = links.block.interior, links.block.cut
        relax = relaxation(self.round) if accelerator else 1.0

        self.participants = who = self.presence.next()
        nodes.step(who, relax)
        links.rhs.fill(0)
        if accelerator and self.round in accelerator.rounds:
            links.dual_step(links.all, nodes.theta, relax, who.live)
            accelerator.extrapolate()
            wait = links.exchange.start(who.live)
            wait()
            links.edge_step(links.all)
        elif cut.start == cut.stop:  # no message leaves this rank
            links.dual_and_edge_step(interior, nodes.theta, relax, who.live)
        else:
            links.dual_step(cut, nodes.theta, relax, who.live)
            wait = links.exchange.start(who.live)
            links.dual_and_edge_step(interior, nodes.theta, relax, who.live)
            wait()
            links.edge_step(cut)

        nodes.refresh(self.round)
        self.monitor.observe(self.round, who)
        if self.monitor.checked or self.round >= self.trace.due:
            found = self.monitor.latest if self.checked else None
            found = found or check(nodes, int(who.present.sum()))
            self.trace.record(self.round, found, self.edge_bytes())
        if self.plan.callback:
            self._call_back(self.plan.callback)
        if self.adapter and self.round >= self.adapter.due and not self.converged:
            if self.adapter.update(self.round):
                nodes.follow_rho()
            if accelerator:
                accelerator.restart(self.round, self.adapter.due)

    def edge_bytes(self) -> int:
        """The size of all messages so far, as if each device had its own rank. Collective."""
        task = self.task
        exchanges = self.round * len(task.graph.edges)
        if not self.plan.settings.synchronous:
            exchanges = int(task.world.sum(self.presence.exchanges))
        return 2 * 8 * task.p * exchanges

    def _call_back(self, callback: Callable[[RoundState], object]) -> None:
        task, present = self.task, self.participants.present.copy()
        names, coef = task.graph.named(task.block.devices), task.scaling.user_units(self.theta())
        answer = callback(RoundState(self.round, names, coef, present, task.world.bytes_sent))
        self._stop_asked |= isinstance(answer, bool | np.bool_) and bool(answer)
        if self.checked and not self.converged:
            self.stopped = bool(task.world.max(self._stop_asked))

    def _first_theta(self) -> Floats:
        problem, task = self.problem, self.task
        if self.plan.start is None:
            return self.plan.node_step.start(problem)
        pooled = self.plan.start == "pooled"
        return task.everywhere(problem.pooled if pooled else problem.inward(null_fit(task)))

    def _reference(self) -> Floats | None:
        """Per own device, in the user's units."""
        task, given = self.task, self.plan.reference
        if isinstance(given, Reference):
            return _in_order(given, task.columns)
        if given is None:
            return None
        sent = task.world.bytes_sent
        exact = solve(task, self.objective, Plan(tol=_EXACT))
        task.world.bytes_sent = sent  # measuring is no part of the run
        if not exact.converged:
            raise RunError(
                "--reference exact could not find the minimiser precisely enough. Add a --ridge, "
                "or name a run folder."
            )
        return task.scaling.user_units(exact.theta())

    @property
    def converged(self) -> bool:
        return self.monitor.converged

    @property
    def status(self) -> Status:
        return Status.CONVERGED if self.converged else Status.ROUND_LIMIT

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
        for part in (self.links, self.monitor, self.trace, self.nodes, self.adapter):
            if part:
                part.save(state)
        return state

    def warm_start(self) -> State:
        """A start for another objective or other rows, on the same graph."""
        state = self.state()
        state.round = 0
        return state


def _in_order(reference: Reference, columns: tuple[str, ...]) -> Floats:
    given, values = reference
    if values.shape[1] != len(columns) or set(given or columns) != set(columns):
        raise InputError(
            f"--reference has {some(given, 12) if given else f'{values.shape[1]} columns'}, but "
            f"this fit has {some(columns, 12)}. Give a reference with the same coefficients."
        )
    return values[:, [given.index(name) for name in columns]] if given else values


def _test_task(task: Task, rows: Rows | None) -> Task | None:
    if rows is None:
        return None
    with task.world.together():
        if len(rows.y) and (reason := task.model.objection(rows.y)):
            raise InputError(f"--test-data: {reason}. Correct its target.")
    test = task.with_rows(replace(rows, x=task.scaling.design(rows.x)))
    if not test.filled:
        raise InputError("--test-data has no rows. Give some, or drop the flag.")
    return test

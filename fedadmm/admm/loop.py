"""The round loop: the same for one process and many ranks, every node step and every absence."""

import numpy as np

from fedadmm.admm.accelerate import Accelerator, relaxation
from fedadmm.admm.direct import direct_start
from fedadmm.admm.links import Links
from fedadmm.admm.plan import Plan
from fedadmm.admm.presence import Presence
from fedadmm.admm.problem import Problem
from fedadmm.admm.rho import EdgeAdapter, LevelAdapter
from fedadmm.admm.state import State
from fedadmm.admm.stopping import Monitor
from fedadmm.arrays import Floats
from fedadmm.problem.existence import require_minimiser
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task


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
        theta = problem.inward(start.per_device["theta"]) if start else kind.start(problem)
        self.nodes = kind(links, self.presence, settings, theta)
        self.monitor = Monitor(self.nodes, plan.tol, plan.rounds, due=1 if solved else 10)
        # Only a resumed run keeps its ρ: one that suited the end of another solve can be slow here.
        if resumed and self.adapter:
            self.adapter.restore(resumed)
        links.begin(theta, start)
        if resumed:
            self.round = resumed.round
            for part in (self.presence, self.nodes, self.monitor):
                part.restore(resumed)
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
        if self.adapter and self.round >= self.adapter.due and not self.converged:
            if self.adapter.update(self.round):
                nodes.follow_rho()
            if accelerator:
                accelerator.restart(self.round, self.adapter.due)

    @property
    def converged(self) -> bool:
        return self.monitor.converged

    @property
    def checked(self) -> bool:
        """Whether this round ended with a check, when all ranks meet in a reduction."""
        return self.monitor.checked

    @property
    def finished(self) -> bool:
        return self.monitor.converged or (self.round >= self.plan.rounds and self.monitor.checked)

    def theta(self) -> Floats:
        """The solver's answer so far, per own device, in the task's units."""
        return self.problem.outward(self.nodes.answer())

    def state(self) -> State:
        """All that is needed to continue, on any number of ranks. Takes no communication."""
        state = State({}, round=self.round)
        for part in (self.links, self.monitor, self.nodes, self.adapter):
            if part:
                part.save(state)
        return state

    def warm_start(self) -> State:
        """A start for another objective or other rows, on the same graph."""
        state = self.state()
        state.round = 0
        return state

"""The round loop: the same for one process and many ranks, every solver and every absence."""

import math
from dataclasses import replace

import numpy as np

from fedadmm.admm.accelerate import Accelerator, relaxation
from fedadmm.admm.direct import direct_start
from fedadmm.admm.links import Links
from fedadmm.admm.nodes.base import Nodes
from fedadmm.admm.nodes.exact import ExactNodes
from fedadmm.admm.nodes.saga import SagaNodes
from fedadmm.admm.nodes.sgd import SgdNodes
from fedadmm.admm.plan import Plan
from fedadmm.admm.presence import Roster, Turn
from fedadmm.admm.problem import Problem
from fedadmm.admm.rho import EdgeAdapter, LevelAdapter, first_rho
from fedadmm.admm.state import State
from fedadmm.admm.stopping import Check, Rest, check
from fedadmm.arrays import Columns, Floats
from fedadmm.problem.existence import require_minimiser
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

NODES: dict[str, type[Nodes]] = {"exact": ExactNodes, "sgd": SgdNodes, "saga": SagaNodes}
TRACE = ("round", "primal_residual", "dual_residual", "objective", "rho", "present")


def solve(task: Task, objective: Objective, plan: Plan, start: State | None = None) -> "Run":
    """Minimise F, from `start` if given. Collective."""
    require_minimiser(task, objective)
    run = Run(task, objective, plan, start)
    with np.errstate(over="ignore", invalid="ignore"):  # the checks name a divergence
        while not run.finished:
            run.advance()
            for observer in plan.observers:
                observer(run)
    return run


class Run:
    """A solve, under way or finished."""

    def __init__(self, task: Task, objective: Objective, plan: Plan, start: State | None) -> None:
        plan = plan.sized_for(task)
        self.task, self.objective, self.plan = task, objective, plan
        tuned = plan.solver != "sgd" and plan.rho is None
        self.problem = problem = Problem(task, objective, whiten=tuned and plan.step is None)
        shape = first_rho(problem, even=plan.solver != "exact")
        self.links = Links(problem, shape if plan.rho is None else np.full_like(shape, plan.rho))
        kind = EdgeAdapter if plan.accelerated else LevelAdapter
        self.adapter = kind(self.links) if tuned else None
        self.roster = Roster(task, plan.attendance, plan.absence, plan.seed)
        self.round, self.converged, self.turn = 0, False, self.roster.everyone
        self.checked = False
        """Whether this round ended with a check, when all ranks meet in a reduction."""
        self.latest: Check | None = None
        self._trace: list[tuple[float, ...]] = []
        solved = None
        if plan.accelerated and plan.joint and not (start and start.round):
            solved = direct_start(problem)
        if solved:
            start, plan = solved, replace(plan, joint=False)
        if start is None:
            everywhere = problem.pooled if plan.solver == "exact" else problem.null
            theta = np.tile(everywhere, (task.rows.count, 1))
        else:
            theta = problem.inward(start.per_device["theta"])
        self.nodes = NODES[plan.solver](self.links, plan, self.roster, theta)
        self._place(start)
        self.accelerator, self._rest = None, None
        if isinstance(self.nodes, ExactNodes) and plan.accelerated:
            self.accelerator, self._rest = Accelerator(self.nodes), Rest(problem, plan.tol)
        self._rho: float | None = None
        self._next_check = 1 if solved else self._check_after()

    @property
    def finished(self) -> bool:
        return self.converged or (self.round >= self.plan.rounds and self.checked)

    def advance(self) -> None:
        """One round."""
        self.round += 1
        self.turn = turn = self.roster.next()
        nodes, mix = self.nodes, None
        if self.accelerator is not None:
            nodes.relax = relaxation(self.round)
            mix = self.accelerator.mix if self.round in self.accelerator.rounds else None
        nodes.step(turn)
        self.links.step(nodes.theta, nodes.relax, turn.live, mix)
        self.checked = self.round >= min(self._next_check, self.plan.rounds)
        if self.checked:
            self._check(turn)
        if self.adapter is not None and self.round >= self.adapter.due and not self.converged:
            if self.adapter.update(self.round):
                nodes.follow_rho()
                self._rho = None
            if self.accelerator is not None:
                self.accelerator.restart(self.round, self.adapter.due)

    def theta(self) -> Floats:
        """The solver's answer so far, per own device, in the task's units."""
        return self.problem.outward(self.nodes.answer())

    def trace(self) -> Columns:
        table = np.array(self._trace).reshape(-1, len(TRACE))
        kinds = {"round": np.int64, "present": np.int64}
        return {name: table[:, j].astype(kinds.get(name, float)) for j, name in enumerate(TRACE)}

    def state(self) -> State:
        """All that is needed to continue, on any number of ranks. Takes no communication."""
        state = State({}, round=self.round)
        state.per_edge["variables"] = self.links.exported(self.links.variables())
        state.common.update(trace=np.array(self._trace), lam=np.array([self.objective.lam]))
        self.nodes.save(state)
        if self.adapter is not None:
            self.adapter.save(state)
        return state

    def warm_start(self) -> State:
        """A start for another objective or other rows, on the same graph."""
        state = self.state()
        state.round = 0
        return state

    def _check_after(self) -> int:
        """The round of the next check. Checks thin out, and come early when the end is in sight."""
        spacing = 100 if self.round >= 2000 else 20 if self.round >= 200 else 10
        regular = (self.round // spacing + 1) * spacing
        if self.plan.solver != "exact" or len(self._trace) < 2:
            return regular
        (then, before), (now, after) = ((row[0], max(row[1:3])) for row in self._trace[-2:])
        if not 0 < self.plan.tol < after < before:
            return regular
        needed = (now - then) * math.log(after / self.plan.tol) / math.log(before / after)
        return min(regular, int(now + needed) + 2)

    def _check(self, turn: Turn) -> None:
        plan, links = self.plan, self.links
        audit = links.audit(self.nodes.current())
        remedy = (
            "Give a smaller --step, or none."
            if plan.step
            else "Add a --ridge, or try --solver exact."
        )
        self.latest = found = check(self.nodes, audit, int(turn.present.sum()), remedy)
        if self._rho is None:
            self._rho = plan.rho or links.typical_rho()
        self._trace.append(
            (self.round, found.primal, found.dual, found.objective, self._rho, found.present)
        )
        self.converged = plan.solver != "sgd" and found.residual <= plan.tol
        if self._rest is not None and not self.converged:
            self.converged = self._rest.reached(self.round, self.nodes.current(), found)
        self._next_check = self._check_after()

    def _place(self, start: State | None) -> None:
        """Put θ, β and α where the run begins."""
        links = self.links
        if start is None:
            links.level_at(self.nodes.theta[:1] if len(self.nodes.theta) else 0.0)
        elif "variables" not in start.per_edge:
            links.rest_at(self.nodes.theta)
        else:
            variables = links.imported(start.per_edge["variables"])
            # A ρ that suited the end of another solve can hold up this one for long.
            if self.adapter is not None and start.round:
                self.adapter.restore(start)
            if (before := start.common["lam"][0]) > 0:  # a stretched edge pulls in proportion to λ
                stretched = variables[:, 1, self.problem.inside].any(axis=1)
                variables[stretched, 2] *= self.objective.lam / before
            links.place(variables)
        if start is not None and start.round:
            self.nodes.restore(start)
            self._trace = [tuple(row) for row in start.common["trace"]]
            self.round = start.round
            for _ in range(start.round):
                self.roster.next()
        self.nodes.follow_rho()

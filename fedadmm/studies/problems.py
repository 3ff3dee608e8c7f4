"""The problems on which solvers are followed: the user's own, or a simulated one per replicate."""

from dataclasses import replace
from typing import Any, TypeVar

from fedadmm.admm.plan import Plan
from fedadmm.errors import InputError, Notes, counted
from fedadmm.io.datasets.load import load
from fedadmm.io.graphs.formats import read_graph
from fedadmm.model.graph import Graph
from fedadmm.network.federation import Federation
from fedadmm.network.world import Solo
from fedadmm.options.declare import declarations, flag
from fedadmm.options.model import ModelOptions
from fedadmm.options.reading import GraphFileOptions, ReadingOptions
from fedadmm.options.studies import SolvedProblem
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import prepare
from fedadmm.problem.task import Task
from fedadmm.studies.base import Study, as_published, fingerprint, fitted, plain_task
from fedadmm.studies.course import Course
from fedadmm.studies.simulation.simulate import simulate

Options = TypeVar("Options", bound=SolvedProblem)


class SolverStudy(Study[Options]):
    """A study of the distance from the minimiser, round by round."""

    def __init__(self, options: Options, seed: int, notes: Notes) -> None:
        super().__init__(options, seed, notes)
        self.own: Federation | None = None
        self.graph: Graph | None = None
        if options.data is not None:
            self.own = load(Solo(), options, options.model, notes)[0]
        elif options.graph is not None:
            self.graph = read_graph(options.graph, notes, options)
        task, lam = self.task(seed), options.lam
        self.fingerprint = fingerprint(self.own or task.federation)
        if not len(task.graph.edges):
            raise InputError(
                "The graph has no edges, so nothing is sent. Give a --graph with some."
            )
        if lam == "auto":
            plain = as_published(task, options.penalty) | {"ridge": options.ridge}
            lam = fitted(task, seed=seed, **plain).chosen["lam"]
        self.objective = Objective(float(lam), options.penalty, options.ridge)
        self.description = self._description(task)
        Course(task, self.objective, options.rounds)  # fails now, if there is no minimiser

    @classmethod
    def refuse_idle_flags(cls, given: set[str]) -> None:
        reading = declarations(ReadingOptions).keys() - declarations(GraphFileOptions).keys()
        if "data" in given:
            idle, when = {"devices", "rows", "predictors", "corruption"}, "with --data"
        elif lone := (given & reading) - {"graph"}:
            idle, when = lone, "without --data"
        else:
            idle, when = {"devices", "corruption"} if "graph" in given else set(), "with --graph"
        for name in sorted(idle & given):
            raise InputError(f"{flag(name)} has no effect {when}. Drop it.")

    def task(self, seed: int) -> Task:
        options = self.options
        if self.own is not None:
            return prepare(self.own, ModelOptions(model=options.model), Notes())
        names = ("model", "devices", "rows", "predictors", "corruption")
        drawn = simulate(self.graph, seed=seed, **{name: getattr(options, name) for name in names})
        return plain_task(drawn.federation(Solo()), options.model)

    def course(self, seed: int) -> Course:
        return Course(self.task(seed), self.objective, self.options.rounds)

    def plan(self, solver: str, seed: int, **more: Any) -> Plan:
        plan = Plan(solver, self.options.rounds, 1e-11, batch_size=self.options.batch_size)
        return replace(plan, seed=seed, joint=False, **more)  # as if each device had a rank

    def _description(self, task: Task) -> str:
        options, objective = self.options, self.objective
        source = f"Each replicate draws a {options.model} problem"
        if self.own is not None:
            source = f"All replicates fit the {options.model} model to {options.data}"
        graph = options.graph or f"five cliques with {options.corruption:.0%} of the pairs flipped"
        return (
            f"{source}: {counted(task.graph.size, 'device')}, {counted(len(task.rows.y), 'row')} "
            f"and {counted(task.p, 'coefficient')} per device, on {graph}. The penalty is "
            f"{options.penalty} with λ = {objective.lam:.3g}, and a minibatch has "
            f"{counted(options.batch_size, 'row')}. Distance is ‖Θ − Θ̂‖²/V, from the minimiser Θ̂."
        )

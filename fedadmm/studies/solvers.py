"""Follow solvers on their way to the minimiser, as devices drop out or stay."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from fedadmm.admm.loop import Run, solve
from fedadmm.admm.plan import Plan
from fedadmm.arrays import Floats
from fedadmm.errors import InputError, Notes, RunError, counted
from fedadmm.io.datasets.load import load
from fedadmm.io.graphs.formats import read_graph
from fedadmm.model.attendance import Attendance
from fedadmm.model.graph import Graph
from fedadmm.network.federation import Federation
from fedadmm.network.world import Solo
from fedadmm.options.declare import declarations, flag
from fedadmm.options.model import ModelOptions
from fedadmm.options.reading import GraphFileOptions, ReadingOptions
from fedadmm.options.solver import AbsenceOptions
from fedadmm.options.studies import DropoutOptions, SolvedProblem
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import prepare
from fedadmm.problem.task import Task
from fedadmm.studies.base import Row, Study, as_published, fingerprint, fitted, grid, plain_task
from fedadmm.studies.simulation.simulate import simulate

_MARKS_PER_DECADE = 10


class Course:
    """A problem, its minimiser, and the rounds at which solvers are measured."""

    def __init__(self, task: Task, objective: Objective, rounds: int) -> None:
        self.task, self.objective = task, objective
        reference = solve(task, objective, Plan(tol=1e-11))
        if not reference.converged:
            raise RunError("The minimiser could not be found precisely enough. Add a --ridge.")
        self.minimiser = reference.theta()
        powers = 10 ** np.arange(0, np.log10(rounds) - 0.02, 1 / _MARKS_PER_DECADE)
        self.marks: list[int] = sorted({*map(round, powers), rounds})
        self.edge_bytes = 2 * 8 * task.p
        """An edge carries p doubles each way in a round."""

    def distance(self, theta: Floats) -> float:
        """‖Θ − Θ̂‖²/V over the devices with rows: on the others Θ̂ need not be unique."""
        gaps = (theta - self.minimiser)[self.task.sizes > 0]
        return float(np.square(gaps).sum() / len(gaps))

    def follow(self, plan: Plan, hindsight: bool = False) -> Iterator[Row]:
        """The distance, and the bytes sent along edges so far, at each mark.

        A solver that has converged stays where it is, and sends nothing more. With `hindsight`,
        the latest iterate counts wherever it is nearer than the solver's average.
        """
        seen, marks, sent = {}, set(self.marks), 0

        def observe(run: Run) -> None:
            nonlocal sent
            live = run.participants.live
            sent += len(self.task.graph.edges) if live is None else int(np.count_nonzero(live))
            if run.round in marks:
                answers = [run.theta()] + [run.problem.outward(run.nodes.current())] * hindsight
                seen[run.round] = min(map(self.distance, answers)), sent

        run = solve(self.task, self.objective, replace(plan, observers=[observe]))
        for mark in self.marks:
            distance, exchanges = seen.get(mark) or (self.distance(run.theta()), sent)
            yield {"round": mark, "distance": distance, "bytes": exchanges * self.edge_bytes}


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


class Variant(NamedTuple):
    solver: str
    absence: str = "idle"
    ipw: str | None = None
    bursts: bool = False
    alike: bool = False
    """Every device is as rare as the rarest: the case in which the published bound is tight."""


VARIANTS = {
    "sgd, known π": Variant("sgd", ipw="known"),
    "sgd, estimated π": Variant("sgd", ipw="estimated"),
    "sgd, unweighted": Variant("sgd", ipw="off"),
    "sgd, bursts": Variant("sgd", ipw="known", bursts=True),
    "sgd, offline": Variant("sgd", "offline"),
    "sgd, all at π_min": Variant("sgd", ipw="known", alike=True),
    "saga": Variant("saga"),
    "saga, bursts": Variant("saga", bursts=True),
    "saga, offline": Variant("saga", "offline"),
    "exact, offline": Variant("exact", "offline"),
}


class Dropout(SolverStudy[DropoutOptions]):
    """Distance from the minimiser when devices are absent, by round and by bytes sent."""

    group = DropoutOptions
    keys = ("availability", "method", "round")
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {"replicates": 2, "rounds": 100, "devices": 10, "predictors": 3},
        "quick": {"replicates": 20},
        "published": {"replicates": 100, "rounds": 10_000, "availability": (0.1, 0.2, 0.5)},
    }

    def cells(self) -> list[Row]:
        """Full attendance is always among the levels, as the yardstick."""
        return grid(availability=sorted({*self.options.availability, 1.0}))

    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        course, lowest = self.course(seed), cell["availability"]
        size = course.task.graph.size
        uneven = np.random.default_rng([seed, 1]).permutation(np.linspace(lowest, 1, size))
        followed: dict[Variant, list[Row]] = {}
        for method, variant in VARIANTS.items():
            if lowest == 1:  # then the ways of handling absence coincide
                variant = Variant(variant.solver, "offline")
            if variant not in followed:
                chances = Attendance(np.full(size, lowest) if variant.alike else uneven)
                burst = self.options.burst if variant.bursts else None
                absence = AbsenceOptions(absence=variant.absence, ipw=variant.ipw, burst=burst)
                plan = self.plan(variant.solver, seed, attendance=chances, absence=absence)
                followed[variant] = list(course.follow(plan))
            yield from ({"method": method, **row} for row in followed[variant])

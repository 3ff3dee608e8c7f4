"""Follow solvers on their way to the minimiser, and draw their distance from it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fedadmm.admm.loop import Run, solve
from fedadmm.admm.plan import Plan
from fedadmm.arrays import Floats
from fedadmm.errors import InputError, Notes, RunError, counted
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
from fedadmm.report.style import log_scale
from fedadmm.studies.base import Study, as_published, fingerprint, fitted, plain_task
from fedadmm.studies.drawing import (
    Look,
    band,
)
from fedadmm.studies.results import Results, Row
from fedadmm.studies.simulation.simulate import simulate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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


DISTANCE = "distance ‖Θ − Θ̂‖²/V"


def draw_courses(ax: Axes, results: Results, looks: dict[str, Look], by: str) -> None:
    """Each method's distance, `by` round or bytes."""
    for method, how in looks.items():
        own = results.where(method=method)
        rounds, distances = own.curves("round", "distance")
        x = rounds if by == "round" else own.curves("round", by)[1].mean(axis=0)
        band(ax, x[x > 0], np.maximum(distances[:, x > 0], 1e-30), method, how)


def frame(axes: list[Axes], results: Results, by: str, floor: float) -> None:
    """Logarithmic axes that end at `floor`, which linearly converging solvers leave far behind."""
    from matplotlib.ticker import EngFormatter

    top = results.where(round=1).mean("distance").value
    for ax in axes:
        ax.set_yscale("log")
        ax.set_ylim(max(floor, 1e-30), max(4 * top, 100 * floor, 1e-28))
        log_scale(ax, "y")
        log_scale(ax, "x")
        if by == "bytes":
            ax.xaxis.set_major_formatter(EngFormatter(unit="B"))

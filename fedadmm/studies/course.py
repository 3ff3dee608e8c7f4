"""Measure one fit of a study: its distance from the minimiser, its error, and what it has sent."""

import itertools
import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fedadmm.admm.loop import Run, solve
from fedadmm.admm.plan import Plan
from fedadmm.admm.trace import next_mark
from fedadmm.arrays import Floats
from fedadmm.errors import InputError, Notes, RunError
from fedadmm.inference.recovery import graph_fidelity
from fedadmm.methods.baselines import ROUNDS, Server
from fedadmm.methods.dispatch import estimate_of
from fedadmm.model.rivals import Subgradient
from fedadmm.model.side_inputs import Reference, SideInputs
from fedadmm.network.world import World
from fedadmm.options.declare import checked, declarations
from fedadmm.options.fit import FitOptions, FusionOptions, ModelOptions
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task
from fedadmm.studies.results import Row
from fedadmm.studies.simulation.simulate import Simulation

BATCH = 10  # as for sgd
DECAYS, SCALES = (0.5, 1.0), 6
"""Of a tuned arm of subgradient descent: its step falls like c/t^decay, for so many values of c."""
STEPS, RHOS = (None, 2.0, 8.0, 32.0), (0.1, 0.5, 2.5)
"""Of sgd, in units of 1/μ and of μ over the mean degree. None is the default step rule."""


class Fit(NamedTuple):
    task: Task
    options: FitOptions
    side: SideInputs
    drawn: Simulation | None

    def distance(self, theta: Floats, reference: Floats) -> float:
        """‖Θ − Θ̂‖²/V as in trace.csv, from θ in the task's units and Θ̂ in the user's.

        If Θ̂ has an intercept that the fit lacks, the fit takes it for 0. Collective.
        """
        task, gaps = self.task, np.array(reference)
        gaps[:, -task.p :] -= task.scaling.user_units(theta)
        return float(task.world.sum(np.square(gaps[task.sizes > 0]).sum()) / task.filled)

    def error(self, theta: Floats) -> Row:
        """The distance from the truth, if that is known and of the model's shape."""
        task, drawn = self.task, self.drawn
        if drawn is None or task.p != len(drawn.features) + task.scaling.intercept:
            return {}
        truth = np.column_stack([drawn.intercepts, drawn.truth])[task.federation.devices]
        return {"error": self.distance(theta, truth)}

    def error_so_far(self, run: Run) -> Row:
        return self.error(run.problem.outward(run.nodes.answer()))


class Metered:
    """A world whose `bytes_sent` are those of all sums, maxima and broadcasts, as if each of
    `devices` had its own rank: the traffic of a fit's set-up, its checks and its choice of ρ.
    """

    def __init__(self, world: World, devices: int) -> None:
        self._world, self._devices, self.bytes_sent = world, devices, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._world, name)

    def sum(self, values: Any) -> Floats:
        self.bytes_sent += 8 * np.size(values) * self._devices
        return self._world.sum(values)

    def max(self, values: Any) -> Floats:
        self.bytes_sent += 8 * np.size(values) * self._devices
        return self._world.max(values)

    def broadcast(self, value: Any) -> Any:
        received = self._world.broadcast(value)
        self.bytes_sent += len(pickle.dumps(received, protocol=5)) * (self._devices - 1)
        return received

    together, from_root = World.together, World.from_root


def marks_until(rounds: int) -> list[int]:
    """About ten rounds to a decade, and the last."""
    marks, mark = [], 1
    while mark < 0.955 * rounds:
        marks.append(mark)
        mark = next_mark(mark)
    return [*marks, rounds]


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


def follow(fit: Fit, watch: Callable[[Run], Row]) -> Iterator[Row]:
    """A row for each mark. Collective.

    A solver that has converged stays where it is. One that has diverged has NaN from there on.
    """
    follower, diverged = Follower(watch), False
    try:
        estimate_of(fit.task, fit.options, Notes(), [follower], side=fit.side, path=False)
    except RunError:
        if not (diverged := bool(follower.run and not follower.run.finished)):
            raise
    if (run := follower.run) is None:
        raise RunError("This fit ran no rounds to follow. Give a number as lam.")
    trace = {name: np.asarray(column).tolist() for name, column in run.trace.table().items()}
    names: list[str] = [name for name in ("distance", "test_loss", "edge_bytes") if name in trace]
    rows = {at: {name: trace[name][k] for name in names} for k, at in enumerate(trace["round"])}
    rows = {at: rows[at] | seen for at, seen in follower.seen.items() if at in rows}
    blank = dict.fromkeys(next(iter(rows.values()), [*names, "control_bytes"]), np.nan)
    for mark in follower.marks:
        yield {"round": mark} | rows.get(mark if diverged else min(mark, run.round), blank)


def answer(fit: Fit) -> Row:
    """The error of a fit's answer, and for fusion its λ and the graph that it fused on."""
    task, options, side, drawn = fit
    estimate = estimate_of(task, options, Notes(), side=side, path=False)
    row = fit.error(estimate.theta)
    if options.method == "fusion" and drawn:
        kept = estimate.edge_columns.get("kept")
        graph = task.graph if kept is None else task.graph.keeping_edges(np.asarray(kept, bool))
        if drawn.scenario.pattern == "clustered":
            row["fidelity"] = graph_fidelity(graph, drawn.clusters)
        row |= {"edges": len(graph.edges), "chosen_lam": estimate.chosen["lam"]}
    return row


def other_method(fit: Fit, settings: Row) -> Iterator[Row]:
    """FedAvg's rounds, or where another method ends, measured from fusion's minimiser."""
    task, options, side, _ = fit
    world, plain = task.world, options.method != "fedavg"
    first = options if plain else replace(options, rounds=1)
    before, estimate = world.bytes_sent, estimate_of(task, first, Notes(), side=side)
    sent = world.bytes_sent if plain or options.ridge == "auto" else before
    defining = declarations(ModelOptions) | declarations(FusionOptions)
    given = {name: settings.get(name, getattr(options, name)) for name in defining}
    fusion = checked(FitOptions, given | {"seed": options.seed, "tol": 1e-11})
    minimiser = task.scaling.user_units(estimate_of(task, fusion, Notes(), path=False).theta)

    def row(round: int, theta: Floats, edge_bytes: float) -> Row:
        found = {"round": round, "distance": fit.distance(theta, minimiser)}
        return found | {"edge_bytes": edge_bytes, "control_bytes": sent} | fit.error(theta)

    if plain:
        yield row(estimate.rounds, estimate.theta, 0)
        return
    objective = Objective(ridge=estimate.chosen["ridge"], weighting=estimate.chosen["weighting"])
    before, server = world.bytes_sent, Server(task, objective, options, side.attendance)
    sent, trips = sent + world.bytes_sent - before, 0
    with np.errstate(over="ignore", invalid="ignore"):
        for mark in marks_until(options.rounds or ROUNDS):
            trips += sum(server.advance()[1] for _ in range(mark - server.presence.round))
            yield row(mark, task.everywhere(server.theta), 2 * 8 * task.p * trips)


def untuned(options: FitOptions, which: str) -> FitOptions:
    """The arm at its default steps. What the grid sets itself is refused."""
    for name in ("solver", "algorithm", "step", "rho", "select_edges", "test_data"):
        if getattr(options, name):
            raise InputError(f"tuned = {which!r} cannot be combined with this {name}. Drop one.")
    if "auto" in (options.lam, options.ridge) or options.method != "fusion":
        raise InputError("A tuned arm is fusion at fixed strengths. Give a number as lam.")
    if which == "sgd":
        return replace(options, solver="sgd")
    return replace(options, algorithm="subgradient", batch_size=options.batch_size or BATCH)


def tuned(fit: Fit, which: str) -> Iterator[Row]:
    """At each mark, the best that a grid of settings reaches, with or without averaging."""
    task, options, side = fit.task, untuned(fit.options, which), fit.side
    exact = solve(task, Objective.of(fit.options), Plan(tol=1e-11))
    minimiser = Reference(None, task.scaling.user_units(exact.theta()))
    side = replace(side, reference=side.reference or minimiser)
    curvatures = task.world.broadcast(np.linalg.eigvalsh(exact.problem.hessian))
    steepest, convexity = curvatures[-1], curvatures[curvatures > 1e-10 * curvatures[-1]][0]
    if which == "sgd":
        unit = convexity * task.graph.size / (2 * len(task.graph.edges))
        pairs = itertools.product(STEPS, RHOS)
        grid = [replace(options, step=step and step / convexity, rho=r * unit) for step, r in pairs]
    else:
        rounds = Plan.of(options, side.attendance).rounds
        grid = [
            replace(options, algorithm=Subgradient(c, decay))
            for decay in DECAYS
            for c in np.geomspace(0.5 / steepest / rounds ** (1 - decay), 8 / convexity, SCALES)
        ]

    def latest(run: Run) -> Row:
        assert run.trace.reference is not None
        iterate = run.problem.outward(run.nodes.current())
        return {"latest": fit.distance(iterate, run.trace.reference)}

    courses = [follow(Fit(task, tried, side, None), latest) for tried in grid]
    for rows in zip(*courses, strict=True):
        least = np.fmin.reduce([row[name] for row in rows for name in ("distance", "latest")])
        sent = np.fmax.reduce([row["edge_bytes"] for row in rows])
        yield {"round": rows[0]["round"], "distance": least, "edge_bytes": sent}

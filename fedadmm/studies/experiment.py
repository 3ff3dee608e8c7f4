"""The study that a file describes: each fit is tried before any runs, and then measured.

What is measured is its distance from the minimiser, its error, and what it has sent.
"""

import hashlib
import itertools
import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from fedadmm.admm.loop import Run, solve
from fedadmm.admm.plan import Plan
from fedadmm.admm.trace import next_mark
from fedadmm.arrays import Floats
from fedadmm.data.load import load
from fedadmm.data.schema import Schema
from fedadmm.errors import InputError, Notes, RunError, counted
from fedadmm.inference.recovery import graph_fidelity
from fedadmm.methods.baselines import ROUNDS, Server
from fedadmm.methods.dispatch import estimate_of
from fedadmm.model.catalog import model_of
from fedadmm.model.rivals import Subgradient
from fedadmm.model.side_inputs import Attendance, Reference, SideInputs
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
from fedadmm.options.declare import checked, declarations
from fedadmm.options.fit import OPTIONS_OF, FitOptions, FusionOptions, ModelOptions, bearing
from fedadmm.options.reading import ReadingOptions
from fedadmm.options.studies import ArmOptions, Scenario
from fedadmm.privacy import PrivateTask
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import prepare
from fedadmm.problem.task import Task
from fedadmm.read.graphs.formats import read_graph
from fedadmm.side_inputs.read import read_side_inputs
from fedadmm.store.fingerprint import fingerprint
from fedadmm.studies.design import SHIPPED, Cell, Design, check_shapes, is_path
from fedadmm.studies.results import Results, Row
from fedadmm.studies.runner import Study
from fedadmm.studies.simulation.simulate import Simulation, simulate

BATCH = 10  # as for sgd
DECAYS, SCALES = (0.5, 1.0), 6
"""Of a tuned arm of subgradient descent: its step falls like c/t^decay, for so many values of c."""
STEPS, RHOS = (None, 2.0, 8.0, 32.0), (0.1, 0.5, 2.5)
"""Of sgd, in units of 1/μ and of μ over the mean degree. None is the default step rule."""
_ACCOUNTING = (
    "Bytes are counted as if each device had its own rank. Those along edges are the rounds' "
    "messages. Those of set-up and control are the sums and broadcasts over all devices that "
    "check and standardize the data, find the pooled curvature, choose what was left open, adapt "
    "ρ and test for convergence."
)
_TRIED_OWN = 5  # rounds, so that a class also meets what it has remembered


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


class Experiment(Study):
    """Making one tries every fit. All is collective over `world`, and files are read once."""

    def __init__(self, design: Design, seed: int, notes: Notes, world: World) -> None:
        self.design, self.world, self.fits = design, world, design.cells()
        self.by_round, self.spans_ranks = design.top.measure == "rounds", world.size > 1
        self.name, self.slope = design.name if design.name in SHIPPED else "study", design.top.slope
        self.title = design.top.title or f"The study {Path(design.name).name}"
        self.sgd = tuple(cell.arm for cell in self.fits if cell.fit.get("solver") == "sgd")
        self._read: dict[object, Any] = {}
        for cell in self.fits:  # first the mistakes that take no work to find
            with design.naming(cell):
                self._check(cell, self._options(cell, seed))
        tried = "".join(self._try(cell, seed, notes) for cell in self.fits)
        self.identity = {"design": hashlib.sha256(tried.encode()).hexdigest()[:32]}
        given = [dict(map(_as_column, cell.settings.items())) for cell in self.fits]
        varying = Results(given, list(dict.fromkeys(k for one in given for k in one))).varying()
        self.settings = {name: value for name, value in given[0].items() if name not in varying}
        self.cells = [
            {"arm": cell.arm} | {name: settings.get(name) for name in varying}
            for cell, settings in zip(self.fits, given, strict=True)
        ]
        self.keys, self.about = ("arm", *varying, *["round"] * self.by_round), list(self._about())

    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        with self.design.naming(own := self.fits[self.cells.index(cell)]):
            fit = self.fit(own, seed, Notes())
            if not self.by_round:
                yield answer(fit)
            elif "tuned" in own.fit:
                yield from tuned(fit, own.fit["tuned"])
            elif fit.options.method == "fusion":
                yield from follow(fit, fit.error_so_far)
            else:
                yield from other_method(fit, own.made())

    def fit(self, cell: Cell, seed: int, notes: Notes) -> Fit:
        """Its task's world counts the bytes of the set-up from here on."""
        options = self._options(cell, seed)
        data, schema, drawn = self._federation(cell, options, options.seed, notes)
        if options.epsilon and drawn and options.bounds is None:
            options = replace(options, bounds=drawn.bounds())
        side = read_side_inputs(data, options, notes, schema, checked(ReadingOptions, cell.fit))
        if cell.fit.get("uneven"):
            chances = np.linspace(options.availability, 1, data.graph.size)
            shuffled = np.random.default_rng([options.seed, 1]).permutation(chances)
            side = replace(side, attendance=Attendance(shuffled))
        if options.epsilon:  # simulated rows have no secrets, so their noise may be repeatable
            task = PrivateTask(data, options, side.bounds, options.seed if drawn else None)
            return Fit(task, options, side, drawn)
        data = replace(data, world=cast(World, Metered(self.world, data.graph.size)))
        return Fit(prepare(data, options, Notes()), options, side, drawn)

    def _check(self, cell: Cell, options: FitOptions) -> None:
        checked(Scenario, cell.scenario)
        arm = checked(ArmOptions, cell.fit)
        if arm.uneven and not isinstance(options.availability, float):
            raise InputError("uneven spreads the chances from availability to 1. Give it a number.")
        if model_of(options.model).smoothness and not (options.test_data or options.reference):
            raise InputError("A network has no known minimiser. Fuse it, and give test_data.")
        if not self.by_round and (arm.tuned or "data" in cell.fit):
            raise InputError('measure = "answer" needs a simulation and no tuned arm. Drop it.')

    def _try(self, cell: Cell, seed: int, notes: Notes) -> str:
        """Run a round, so that no mistake waits for its turn. Returns all that defines the fit."""
        with self.design.naming(cell):
            (task, options, side, _), said = self.fit(cell, seed, notes), Notes()
            if self.by_round and not len(task.graph.edges):
                raise InputError("The graph has no edges, so nothing is sent. Give one with some.")
            check_shapes(options.model, options.penalty, task.rows.y)
            brief = untuned(options, cell.fit["tuned"]) if "tuned" in cell.fit else options
            rounds = _TRIED_OWN if cell.owns else 1
            if options.method in ("fusion", "fedavg"):
                brief = replace(brief, rounds=rounds)
            estimate_of(task, brief, said, side=side, path=False)
            found = fingerprint(self._federation(cell, options, seed, notes)[0], options)
        for warning in said.warnings:
            if warning not in said.unconverged and f" {rounds} round" not in warning:
                notes.warn(f"Arm {cell.arm!r}: {warning}")
        # A file counts by its content, so that a study can resume from another folder.
        unlocated = sorted((k, v) for k, v in cell.settings.items() if not is_path(k, v))
        return repr((cell.arm, unlocated, found)) + "".join(map(repr, cell.owns.values()))

    def _options(self, cell: Cell, seed: int) -> FitOptions:
        """A simulation without intercepts is fitted without, unless the file says otherwise."""
        bare = "data" not in cell.fit and not cell.scenario.get("intercept")
        options = checked(FitOptions, ({"intercept": "none"} if bare else {}) | cell.made())
        if options.seed:
            seed = int(np.random.SeedSequence([seed, options.seed]).generate_state(1)[0])
        changes: Row = {}
        if options.method != "fusion":  # the flags of fusion then define the reference
            idle = set(declarations(FitOptions)) - bearing(options)
            inherited = idle & set(OPTIONS_OF["fusion"]) - self.design.arms[cell.arm].keys()
            changes = {name: getattr(FitOptions(), name) for name in inherited}
        elif self.by_round:
            exact = None if model_of(options.model).smoothness else "exact"
            changes = {"reference": options.reference or exact, "start": options.start or "null"}
        return replace(options, seed=seed, **changes)

    def _federation(
        self, cell: Cell, options: FitOptions, seed: int, notes: Notes
    ) -> tuple[Federation, Schema | None, Simulation | None]:
        reading, world = checked(ReadingOptions, cell.fit), self.world
        if (key := (reading, repr(cell.fit.get("model")))) not in self._read:
            if reading.data is not None:
                self._read[key] = load(world, reading, options.model, notes)
            elif (path := reading.graph) is not None:
                self._read[key] = world.from_root(lambda: read_graph(path, notes, reading))
        if reading.data is not None:
            data, schema = self._read[key]  # which knows an own model by name alone
            return data, replace(schema, model=options.model), None
        drawn = simulate(self._read.get(key), seed=seed, **cell.scenario)
        return drawn.federation(world), None, drawn

    def _about(self) -> Iterator[str]:
        common = ", ".join(f"{name} = {value}" for name, value in self.settings.items())
        arms, cells = counted(len(self.design.arms), "arm"), counted(len(self.cells), "setting")
        yield from filter(None, [self.design.top.about])
        yield f"{arms} in {cells}." + f" All have {common}." * bool(common)
        if not self.by_round:
            return
        text = (
            "Distance is ‖Θ − Θ̂‖²/V, from the minimiser Θ̂ of each fit's own objective, unless it "
            "has a reference. Solvers start from the same point, with no slopes, unless they have "
            "a start. One that has converged stays where it is."
        )
        if any(cell.fit.get("method", "fusion") != "fusion" for cell in self.fits):
            text += " Other methods are measured from fusion's minimiser. FedAvg's edges are those"
            text += " to its server, and a method without rounds is a point."
        if any("tuned" in cell.fit for cell in self.fits):
            text += " A tuned arm is the best of a grid at each round; its set-up is not counted."
        yield from (text, _ACCOUNTING)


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


def _as_column(setting: tuple[str, Any]) -> tuple[str, Any]:
    """As on the command line. FedKNN's flag `distance` makes way for the measurement."""
    name, value = setting
    if isinstance(value, tuple | list):
        value = ",".join(map(str, value))
    elif isinstance(value, bool) or not isinstance(value, int | float):
        value = str(value).lower() if isinstance(value, bool) else str(value)
    return name + "_setting" * (name == "distance"), value

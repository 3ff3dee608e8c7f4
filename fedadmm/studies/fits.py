"""The fits of a study file: check each before any runs, and run one replicate of one."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from fedadmm.admm.loop import Run
from fedadmm.arrays import Floats
from fedadmm.data.load import load
from fedadmm.data.schema import Schema
from fedadmm.errors import InputError, Notes
from fedadmm.inference.recovery import graph_fidelity
from fedadmm.methods.dispatch import estimate_of
from fedadmm.methods.fedavg import ROUNDS, Server
from fedadmm.model.attendance import Attendance
from fedadmm.model.catalog import model_of
from fedadmm.model.graph import Graph
from fedadmm.model.side_inputs import SideInputs
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
from fedadmm.options.declare import checked, declarations
from fedadmm.options.fit import OPTIONS_OF, FitOptions, bearing
from fedadmm.options.model import FusionOptions, ModelOptions
from fedadmm.options.reading import ReadingOptions
from fedadmm.options.studies import ArmOptions, Scenario
from fedadmm.privacy.task import PrivateTask
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import prepare
from fedadmm.problem.task import Task
from fedadmm.read.graphs.formats import read_graph
from fedadmm.side_inputs.read import read_side_inputs
from fedadmm.store.fingerprint import fingerprint
from fedadmm.studies.course import Metered, distance, follow, marks_until
from fedadmm.studies.design import Cell, Design, is_path
from fedadmm.studies.hindsight import tuned, untuned
from fedadmm.studies.own import check_shapes
from fedadmm.studies.results import Row
from fedadmm.studies.simulation.simulate import Simulation, simulate

_TRIED_OWN = 5  # rounds, so that a class also meets what it has remembered


class Fit(NamedTuple):
    task: Task
    options: FitOptions
    side: SideInputs
    drawn: Simulation | None

    def error(self, theta: Floats) -> Row:
        """‖Θ − Θ*‖²/V, if the truth Θ* is known and of the model's shape. Collective."""
        task, drawn = self.task, self.drawn
        if drawn is None or task.p != len(drawn.features) + task.scaling.intercept:
            return {}
        truth = np.column_stack([drawn.intercepts, drawn.truth])[task.federation.devices]
        fitted = np.zeros_like(truth)  # a fit without intercepts takes them for 0
        fitted[:, -task.p :] = task.scaling.user_units(theta)
        errors = np.square(fitted - truth)[task.sizes > 0]
        return {"error": float(task.world.sum(errors.sum())) / task.filled}

    def error_so_far(self, run: Run) -> Row:
        return self.error(run.problem.outward(run.nodes.answer()))


class Fits:
    """Every method is collective over `world`. Data and graphs are read once."""

    def __init__(self, design: Design, world: World) -> None:
        self.design, self.world, self.cells = design, world, design.cells()
        self.by_round = design.top.measure == "rounds"
        self._data: dict[tuple[ReadingOptions, str], tuple[Federation, Schema]] = {}
        self._graphs: dict[ReadingOptions, Graph] = {}

    def check(self, seed: int, notes: Notes) -> str:
        """Try a round of each fit, so that no mistake waits for its turn.

        Returns a digest of all the settings and input.
        """
        for cell in self.cells:
            with self.design.naming(cell):
                checked(Scenario, cell.scenario)
                self._check_arm(cell, self._options(cell, seed))
        digest = hashlib.sha256()
        for cell in self.cells:
            with self.design.naming(cell):
                options = self._try_a_round(cell, seed, notes)
                data = self._federation(cell, options, seed, notes)[0]
            found = fingerprint(data, options)
            # A file counts by its content, so that a study can resume from another folder.
            unlocated = {k: v for k, v in cell.settings.items() if not is_path(k, v)}
            digest.update(repr((cell.arm, sorted(unlocated.items()), found)).encode())
            digest.update("".join(map(repr, cell.owns.values())).encode())
        return digest.hexdigest()[:32]

    def measure(self, cell: Cell, seed: int) -> Iterator[Row]:
        with self.design.naming(cell):
            task, options, side, _ = fit = self.fit(cell, seed, Notes())
            if not self.by_round:
                yield _answer(fit)
            elif "tuned" in cell.fit:
                yield from tuned(cell.fit["tuned"], task, options, side)
            elif options.method == "fusion":
                yield from follow(task, options, side, fit.error_so_far)
            else:
                yield from _other_method(fit, cell)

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
        metered = cast(World, Metered(self.world, data.graph.size))
        if options.epsilon:  # simulated rows have no secrets, so their noise may be repeatable
            task = PrivateTask(data, options, side.bounds, options.seed if drawn else None)
            return Fit(task, options, side, drawn)
        return Fit(prepare(replace(data, world=metered), options, Notes()), options, side, drawn)

    def _try_a_round(self, cell: Cell, seed: int, notes: Notes) -> FitOptions:
        (task, options, side, _), said = self.fit(cell, seed, notes), Notes()
        if self.by_round and not len(task.graph.edges):
            raise InputError("The graph has no edges, so nothing is sent. Give one with some.")
        check_shapes(options.model, options.penalty, task.rows.y)
        brief = untuned(cell.fit["tuned"], options) if "tuned" in cell.fit else options
        rounds = _TRIED_OWN if cell.owns else 1
        brief = replace(brief, rounds=rounds) if options.method in ("fusion", "fedavg") else brief
        estimate_of(task, brief, said, side=side, path=False)
        for warning in said.warnings:
            if warning not in said.unconverged and f" {rounds} round" not in warning:
                notes.warn(f"Arm {cell.arm!r}: {warning}")
        return options

    def _options(self, cell: Cell, seed: int) -> FitOptions:
        """A simulation without intercepts is fitted without, unless the file says otherwise."""
        bare = "data" not in cell.fit and not cell.scenario.get("intercept")
        options = checked(FitOptions, ({"intercept": "none"} if bare else {}) | cell.made())
        if options.seed:
            seed = int(np.random.SeedSequence([seed, options.seed]).generate_state(1)[0])
        if options.method != "fusion":  # the flags of fusion then define the reference
            idle = set(declarations(FitOptions)) - bearing(options)
            inherited = idle & set(OPTIONS_OF["fusion"]) - self.design.arms[cell.arm].keys()
            plain = {name: getattr(FitOptions(), name) for name in inherited}
            return replace(options, seed=seed, **plain)
        if not self.by_round:
            return replace(options, seed=seed)
        exact = None if model_of(options.model).smoothness else "exact"
        reference, start = options.reference or exact, options.start or "null"
        return replace(options, seed=seed, reference=reference, start=start)

    def _check_arm(self, cell: Cell, options: FitOptions) -> None:
        arm = checked(ArmOptions, cell.fit)
        if arm.uneven and not isinstance(options.availability, float):
            raise InputError("uneven spreads the chances from availability to 1. Give it a number.")
        if model_of(options.model).smoothness and not (options.test_data or options.reference):
            raise InputError("A network has no known minimiser. Fuse it, and give test_data.")
        if not self.by_round and (arm.tuned or "data" in cell.fit):
            raise InputError('measure = "answer" needs a simulation and no tuned arm. Drop it.')

    def _federation(
        self, cell: Cell, options: FitOptions, seed: int, notes: Notes
    ) -> tuple[Federation, Schema | None, Simulation | None]:
        reading, model = checked(ReadingOptions, cell.fit), repr(cell.fit.get("model"))
        if reading.data is not None:
            if (reading, model) not in self._data:
                self._data[reading, model] = load(self.world, reading, options.model, notes)
            data, schema = self._data[reading, model]  # which knows an own model by name alone
            return data, replace(schema, model=options.model), None
        if reading.graph is not None and reading not in self._graphs:
            path = reading.graph
            self._graphs[reading] = self.world.from_root(lambda: read_graph(path, notes, reading))
        drawn = simulate(self._graphs.get(reading), seed=seed, **cell.scenario)
        return drawn.federation(self.world), None, drawn


def _answer(fit: Fit) -> Row:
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


def _other_method(fit: Fit, cell: Cell) -> Iterator[Row]:
    """FedAvg's rounds, or where another method ends, measured from fusion's minimiser."""
    task, options, side, _ = fit
    world, plain = task.world, options.method != "fedavg"
    first = options if plain else replace(options, rounds=1)
    before, estimate = world.bytes_sent, estimate_of(task, first, Notes(), side=side)
    sent = world.bytes_sent if plain or options.ridge == "auto" else before
    defining, made = declarations(ModelOptions) | declarations(FusionOptions), cell.made()
    given = {name: made.get(name, getattr(options, name)) for name in defining}
    fusion = checked(FitOptions, given | {"seed": options.seed, "tol": 1e-11})
    minimiser = task.scaling.user_units(estimate_of(task, fusion, Notes(), path=False).theta)

    def row(round: int, theta: Floats, edge_bytes: float) -> Row:
        found = {"round": round, "distance": distance(task, theta, minimiser)}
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

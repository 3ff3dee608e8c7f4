"""The study that a file describes: check each fit before any runs, and run one replicate of one."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from fedadmm.data.load import load
from fedadmm.data.schema import Schema
from fedadmm.errors import InputError, Notes, counted
from fedadmm.methods.dispatch import estimate_of
from fedadmm.model.catalog import model_of
from fedadmm.model.side_inputs import Attendance
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
from fedadmm.options.declare import checked, declarations
from fedadmm.options.fit import OPTIONS_OF, FitOptions, bearing
from fedadmm.options.reading import ReadingOptions
from fedadmm.options.studies import ArmOptions, Scenario
from fedadmm.privacy import PrivateTask
from fedadmm.problem.prepare import prepare
from fedadmm.read.graphs.formats import read_graph
from fedadmm.side_inputs.read import read_side_inputs
from fedadmm.store.fingerprint import fingerprint
from fedadmm.studies import course
from fedadmm.studies.design import SHIPPED, Cell, Design, check_shapes, is_path
from fedadmm.studies.results import Results, Row
from fedadmm.studies.runner import Study
from fedadmm.studies.simulation.simulate import Simulation, simulate

_ACCOUNTING = (
    "Bytes are counted as if each device had its own rank. Those along edges are the rounds' "
    "messages. Those of set-up and control are the sums and broadcasts over all devices that "
    "check and standardize the data, find the pooled curvature, choose what was left open, adapt "
    "ρ and test for convergence."
)
_TRIED_OWN = 5  # rounds, so that a class also meets what it has remembered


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
                yield course.answer(fit)
            elif "tuned" in own.fit:
                yield from course.tuned(fit, own.fit["tuned"])
            elif fit.options.method == "fusion":
                yield from course.follow(fit, fit.error_so_far)
            else:
                yield from course.other_method(fit, own.made())

    def fit(self, cell: Cell, seed: int, notes: Notes) -> course.Fit:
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
            return course.Fit(task, options, side, drawn)
        data = replace(data, world=cast(World, course.Metered(self.world, data.graph.size)))
        return course.Fit(prepare(data, options, Notes()), options, side, drawn)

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
            brief = course.untuned(options, cell.fit["tuned"]) if "tuned" in cell.fit else options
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


def _as_column(setting: tuple[str, Any]) -> tuple[str, Any]:
    """As on the command line. FedKNN's flag `distance` makes way for the measurement."""
    name, value = setting
    if isinstance(value, tuple | list):
        value = ",".join(map(str, value))
    elif isinstance(value, bool) or not isinstance(value, int | float):
        value = str(value).lower() if isinstance(value, bool) else str(value)
    return name + "_setting" * (name == "distance"), value

"""The fits of a study file: check each before any runs, and run one replicate of one."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import NamedTuple, cast

import numpy as np

from fedadmm.data.load import load
from fedadmm.data.schema import Schema
from fedadmm.errors import InputError, Notes
from fedadmm.methods.dispatch import estimate_of
from fedadmm.model.attendance import Attendance
from fedadmm.model.graph import Graph
from fedadmm.model.side_inputs import SideInputs
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
from fedadmm.options.declare import checked, declarations
from fedadmm.options.fit import OPTIONS_OF, FitOptions
from fedadmm.options.model import FusionOptions, ModelOptions
from fedadmm.options.reading import ReadingOptions
from fedadmm.options.studies import ArmOptions, Scenario
from fedadmm.problem.prepare import prepare
from fedadmm.problem.task import Task
from fedadmm.read.graphs.formats import read_graph
from fedadmm.side_inputs.read import read_side_inputs
from fedadmm.store.checkpoints.fingerprint import Fingerprint, device_digests
from fedadmm.studies.course import Metered, distance, follow
from fedadmm.studies.design import Cell, Design, is_path
from fedadmm.studies.hindsight import check_tuned, tuned
from fedadmm.studies.results import Row
from fedadmm.studies.simulation.simulate import simulate


class Fit(NamedTuple):
    task: Task
    options: FitOptions
    side: SideInputs


class Fits:
    """Every method is collective over `world`. Data and graphs are read once."""

    def __init__(self, design: Design, world: World) -> None:
        self.design, self.world, self.cells = design, world, design.cells()
        self._data: dict[tuple[ReadingOptions, str], tuple[Federation, Schema]] = {}
        self._graphs: dict[ReadingOptions, Graph] = {}

    def check(self, seed: int, notes: Notes) -> str:
        """Try a round of each fit, so that no mistake waits for its turn.

        Returns a digest of all the settings and input.
        """
        for cell in self.cells:
            with self.design.naming(cell.arm):
                checked(Scenario, cell.scenario)
                self._check_arm(cell, self._options(cell, seed))
        digest = hashlib.sha256()
        for cell in self.cells:
            options = self.try_a_round(cell, seed, notes)
            data = self.federation(cell, seed, notes)[0]
            found = Fingerprint.of(data, device_digests(data.rows), options)
            # A file counts by its content, so that a study can resume from another folder.
            unlocated = {k: v for k, v in cell.settings.items() if not is_path(k, v)}
            digest.update(repr((cell.arm, sorted(unlocated.items()), asdict(found))).encode())
        return digest.hexdigest()[:32]

    def try_a_round(self, cell: Cell, seed: int, notes: Notes) -> FitOptions:
        said = Notes()
        with self.design.naming(cell.arm):
            task, options, side = self.fit(cell, seed, notes)
            if not len(task.graph.edges):
                raise InputError("The graph has no edges, so nothing is sent. Give one with some.")
            brief = replace(options, rounds=1) if options.method == "fusion" else options
            if "tuned" in cell.fit:
                brief = replace(brief, solver="sgd")
            estimate_of(task, brief, said, side=side, path=False)
        for warning in said.warnings:
            if warning not in said.unconverged and "1 round" not in warning:
                notes.warn(f"Arm {cell.arm!r}: {warning}")
        return options

    def measure(self, cell: Cell, seed: int) -> Iterator[Row]:
        with self.design.naming(cell.arm):
            fit = self.fit(cell, seed, Notes())
            if "tuned" in cell.fit:
                yield from tuned(cell.fit["tuned"], *fit)
            elif fit.options.method == "fusion":
                yield from follow(*fit)
            else:
                yield _end_point(fit, cell)

    def fit(self, cell: Cell, seed: int, notes: Notes) -> Fit:
        """Its task's world counts the bytes of the set-up from here on."""
        options = self._options(cell, seed)
        data, schema = self.federation(cell, options.seed, notes)
        side = read_side_inputs(data, options, notes, schema, checked(ReadingOptions, cell.fit))
        if cell.fit.get("uneven"):
            chances = np.linspace(options.availability, 1, data.graph.size)
            shuffled = np.random.default_rng([options.seed, 1]).permutation(chances)
            side = replace(side, attendance=Attendance(shuffled))
        metered = cast(World, Metered(self.world, data.graph.size))
        return Fit(self.task(replace(data, world=metered), options), options, side)

    def task(self, data: Federation, options: FitOptions) -> Task:
        return prepare(data, options, Notes())

    def _options(self, cell: Cell, seed: int) -> FitOptions:
        """A simulation without intercepts is fitted without, unless the file says otherwise."""
        bare = "data" not in cell.fit and not cell.scenario.get("intercept")
        options = checked(FitOptions, ({"intercept": "none"} if bare else {}) | cell.fit)
        if options.seed:
            seed = int(np.random.SeedSequence([seed, options.seed]).generate_state(1)[0])
        if options.method != "fusion":  # the flags of fusion then define the reference
            idle = set(declarations(FitOptions)) - {*OPTIONS_OF[options.method], "method"}
            inherited = idle & set(OPTIONS_OF["fusion"]) - self.design.arms[cell.arm].keys()
            plain = {name: getattr(FitOptions(), name) for name in inherited}
            return replace(options, seed=seed, **plain)
        reference, start = options.reference or "exact", options.start or "null"
        return replace(options, seed=seed, reference=reference, start=start)

    def _check_arm(self, cell: Cell, options: FitOptions) -> None:
        arm = checked(ArmOptions, cell.fit)
        if arm.uneven and not isinstance(options.availability, float):
            raise InputError("uneven spreads the chances from availability to 1. Give it a number.")
        if arm.tuned:
            check_tuned(arm.tuned, options)
            if self.world.size > 1:
                raise InputError('A tuned arm runs in one process. Write layout = "replicates".')

    def federation(self, cell: Cell, seed: int, notes: Notes) -> tuple[Federation, Schema | None]:
        reading, model = checked(ReadingOptions, cell.fit), cell.fit.get("model", "linear")
        if reading.data is not None:
            if (reading, model) not in self._data:
                self._data[reading, model] = load(self.world, reading, model, notes)
            return self._data[reading, model]
        if reading.graph is not None and reading not in self._graphs:
            path = reading.graph
            self._graphs[reading] = self.world.from_root(lambda: read_graph(path, notes, reading))
        drawn = simulate(self._graphs.get(reading), seed=seed, **cell.scenario)
        return drawn.federation(self.world), None


def _end_point(fit: Fit, cell: Cell) -> Row:
    """Where a method other than fusion ends, measured from fusion's minimiser."""
    task, options, side = fit
    estimate = estimate_of(task, options, Notes(), side=side)
    sent = task.world.bytes_sent
    defining = declarations(ModelOptions) | declarations(FusionOptions)
    given = {name: cell.fit.get(name, getattr(options, name)) for name in defining}
    fusion = checked(FitOptions, given | {"seed": options.seed, "tol": 1e-11})
    minimiser = task.scaling.user_units(estimate_of(task, fusion, Notes(), path=False).theta)
    found = distance(task, estimate.theta, minimiser)
    return {"round": estimate.rounds, "distance": found, "edge_bytes": 0, "control_bytes": sent}

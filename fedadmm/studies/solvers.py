"""The study files that ship with the package, changed by flags and with pages of their own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fedadmm.errors import InputError, Notes, counted
from fedadmm.network.federation import Federation
from fedadmm.network.world import Solo
from fedadmm.options.declare import declarations, flag
from fedadmm.options.fit import FitOptions
from fedadmm.options.reading import GraphFileOptions, ReadingOptions
from fedadmm.options.studies import SolvedProblem
from fedadmm.problem.scaling import Scaling
from fedadmm.problem.task import Task
from fedadmm.report.style import log_scale
from fedadmm.studies.base import Study, as_published, fingerprint, fitted, grid
from fedadmm.studies.design import Cell, Design, Settings, read_design
from fedadmm.studies.drawing import Look, band
from fedadmm.studies.experiment import ACCOUNTING, SAME_START
from fedadmm.studies.fits import Fits
from fedadmm.studies.results import Results, Row

if TYPE_CHECKING:
    from matplotlib.axes import Axes

EXAMPLES = Path(__file__).with_name("examples")
Options = TypeVar("Options", bound=SolvedProblem)


class StandardizedFits(Fits):
    """Their distances are in standardized units."""

    def task(self, data: Federation, options: FitOptions) -> Task:
        task = super().task(data, options)
        same = Scaling.identity(len(data.features), task.scaling.intercept)
        return Task(task.federation, task.model, same, task.risk)


class SolverStudy(Study[Options]):
    """The arms of the example file that bears its name, on the problem that the flags give.

    One job runs all arms. Its tables call an arm `method`, and the bytes along edges `bytes`.
    """

    def __init__(self, options: Options, seed: int, notes: Notes) -> None:
        super().__init__(options, seed, notes)
        example = read_design(str(EXAMPLES / f"{self.name}.toml"), notes)
        kept = {k: v for k, v in example.problem.items() if k not in declarations(SolvedProblem)}
        problem = kept | self._problem() | self.grid()
        arms = {name: self.arm(settings) for name, settings in example.arms.items()}
        self.fits = fits = StandardizedFits(Design("", {}, problem, arms), Solo())
        task = fits.fit(fits.cells[0], seed, notes).task
        self.fingerprint = fingerprint(fits.federation(fits.cells[0], seed, notes)[0])
        self.lam = options.lam
        if self.lam == "auto" and len(task.graph.edges):
            plain = as_published(task, options.penalty) | {"ridge": options.ridge}
            self.lam = fitted(task, seed=seed, **plain).chosen["lam"]
        fits.cells = [replace(cell, fit=cell.fit | {"lam": self.lam}) for cell in fits.cells]
        fits.try_a_round(fits.cells[-1], seed, notes)  # fails now, if there is no minimiser
        self.description = self._description(task)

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

    def grid(self) -> dict[str, list[Any]]:
        return {}

    def arm(self, settings: Settings) -> Settings:
        """An arm of the file, with what the flags change in it."""
        sampled = settings.get("batch_size") == SolvedProblem.batch_size
        return settings | ({"batch_size": self.options.batch_size} if sampled else {})

    def equivalent(self, cell: Cell) -> Cell:
        """The same for all cells that have the same course, which is then followed once."""
        return cell

    def cells(self) -> list[Row]:
        return grid(**self.grid())

    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        followed: dict[frozenset[Any], list[Row]] = {}
        for one in self.fits.cells:
            if cell.items() <= one.fit.items():
                one = self.equivalent(one)
                if self.format == 1 and one.fit.get("solver") == "exact":
                    one = replace(one, fit=one.fit | {"start": "pooled"})
                if (key := frozenset(one.fit.items())) not in followed:
                    followed[key] = list(map(self._renamed, self.fits.measure(one, seed)))
                yield from ({"method": one.arm, **row} for row in followed[key])

    def accounting(self) -> str:
        if self.format > 1:
            return f"{SAME_START} {ACCOUNTING}"
        return (
            "This folder was begun by version 0.1, and goes on as it began: exact starts at the "
            "pooled fit and the others without slopes, and only bytes along edges are counted."
        )

    def _renamed(self, row: Row) -> Row:
        kept = {"round": row["round"], "distance": row["distance"], "bytes": row["edge_bytes"]}
        if "control_bytes" in row and self.format > 1:
            kept["control_bytes"] = row["control_bytes"]
        return kept

    def _problem(self) -> Settings:
        options, defaults = self.options, ReadingOptions()
        names = [n for n in declarations(defaults) if getattr(options, n) != getattr(defaults, n)]
        names += ["model", "penalty", "ridge", "rounds"]
        if options.data is None:
            names += ["rows", "predictors"] + ["devices", "corruption"] * (options.graph is None)
        problem = {name: getattr(options, name) for name in names}
        return problem | {"standardize": options.data is not None}

    def _description(self, task: Task) -> str:
        options = self.options
        source = f"Each replicate draws a {options.model} problem"
        if options.data is not None:
            source = f"All replicates fit the {options.model} model to {options.data}"
        graph = options.graph or f"five cliques with {options.corruption:.0%} of the pairs flipped"
        return (
            f"{source}: {counted(task.graph.size, 'device')}, {counted(len(task.rows.y), 'row')} "
            f"and {counted(task.p, 'coefficient')} per device, on {graph}. The penalty is "
            f"{options.penalty} with λ = {self.lam:.3g}, and a minibatch has "
            f"{counted(options.batch_size, 'row')}. Distance is ‖Θ − Θ̂‖²/V, from the minimiser Θ̂."
        )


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
        if by != "round":
            ax.xaxis.set_major_formatter(EngFormatter(unit="B"))

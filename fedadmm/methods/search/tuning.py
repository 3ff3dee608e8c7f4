"""Settle what the user left open, and keep the evidence."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fedadmm.admm.finish import finish
from fedadmm.admm.plan import Plan
from fedadmm.arrays import Columns, Floats
from fedadmm.errors import Notes, counted, some
from fedadmm.methods.search.descent import Search, open_choices
from fedadmm.methods.search.validation import Trials, Validation
from fedadmm.options.fit import NetworkFusionOptions
from fedadmm.problem.existence import require_minimiser
from fedadmm.problem.task import Task
from fedadmm.tuning.candidate import DECADE, Candidate, on_ladder
from fedadmm.tuning.scales import Scales

_NEAR = 0.02  # an end of the path is reached when half a decade moves the fit by this share
_MOST_STEPS = 10


class Point(NamedTuple):
    """One fit, whole on the root."""

    lam: float
    theta: Floats
    clusters: int
    objective: float | None
    rounds: int
    converged: bool


class Path:
    """Fits that differ from `candidate` in λ alone. Every method but the tables is collective."""

    def __init__(self, trials: Trials, candidate: Candidate) -> None:
        self.trials, self.candidate, self.task = trials, candidate, trials.task
        self.points: dict[float, Point] = {}

    def visit(self, lams: Iterable[float]) -> None:
        """Solve at each λ that has a finite minimiser."""
        for lam in lams:
            candidate = self.candidate.but(lam=lam)
            if lam not in self.points and self.trials.has_minimiser(candidate):
                run = self.trials.run(candidate)
                fit = finish(run, Notes())
                clusters = 0 if fit.clusters is None else int(fit.clusters.max()) + 1
                theta = self.task.federation.gather(fit.theta)
                self.points[lam] = Point(
                    lam, theta, clusters, fit.objective, run.round, run.converged
                )

    def extend(self, rungs: int = DECADE // 2) -> None:
        """Go down and up from the candidate's λ, until the coefficients stop moving."""
        self.visit([self.candidate["lam"]])
        for stride in (-rungs, rungs):
            lam = self.candidate["lam"]
            for _ in range(_MOST_STEPS):
                before, lam = lam, on_ladder(lam, stride)
                self.visit([lam])
                if self.task.world.from_root(partial(self._at_an_end, before, lam)):
                    break

    def table(self) -> Columns:
        """`spread` is the root mean square distance of the devices from their mean model."""
        points = self._ordered()
        return {
            **{
                name: [getattr(point, name) for point in points]
                for name in ("lam", "clusters", "objective", "rounds")
            },
            "converged": [int(point.converged) for point in points],
            "spread": [_spread(point.theta) for point in points],
        }

    def coefficients(self) -> Columns:
        """One row for each λ and device, in the user's units."""
        points, task = self._ordered(), self.task
        theta = task.scaling.user_units(np.concatenate([point.theta for point in points]))
        keys: Columns = {
            "lam": np.repeat([point.lam for point in points], task.graph.size),
            "device": list(task.graph.names) * len(points),
        }
        return keys | {
            # A predictor may itself be called "lam".
            name + "_" * (name == "lam"): column
            for name, column in zip(task.columns, theta.T, strict=True)
        }

    def _ordered(self) -> list[Point]:
        return [self.points[lam] for lam in sorted(self.points)]

    def _at_an_end(self, before: float, lam: float) -> bool:
        here = self.points[lam]
        widest = max(_spread(point.theta) for point in self.points.values())
        moved = _distance(here, self.points[before])
        graph = self.trials.task_of(self.candidate).graph
        fused = here.clusters == graph.components.max() + 1
        if lam > before:
            return bool(fused or moved <= _NEAR / 4 * widest)
        gone = _distance(here, self.points[self.candidate["lam"]])
        return bool(not fused and moved <= _NEAR * gone)


def _distance(one: Point, other: Point) -> float:
    return float(np.sqrt(np.square(one.theta - other.theta).sum(axis=1).mean()))


def _spread(theta: Floats) -> float:
    return float(np.sqrt(theta.var(axis=0).sum())) if len(theta) else 0.0


_SMALL = 20_000  # up to this many coefficients, the path keeps them all and is validated throughout
_TYPICAL_CANDIDATES = 60


@dataclass
class Tuned:
    """A choice, with its tables and its entries for run.json. The tables are right on the root."""

    choice: Candidate
    tables: dict[str, Columns] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)


def tune(
    task: Task,
    options: NetworkFusionOptions,
    notes: Notes,
    show: Callable[[float, str], None],
    with_path: bool,
) -> Tuned:
    """Choose by cross-validation. `show` hears of progress, from 0 to 1. Collective."""
    scales, names = Scales(task), open_choices(task, options)
    validation = Validation(task, options, scales.weak)
    validation.on_score = lambda: show(*_progress(validation))
    search = Search(validation, scales, options, names)
    tuned = Tuned(search.guess())
    require_minimiser(validation.whole.task_of(tuned.choice), tuned.choice.objective)
    if not names:
        return tuned
    if not validation.folds:
        notes.warn(
            "Cross-validation needs at least two rows, or two values of --fold-by, so these "
            f"settings are a guess: {tuned.choice.flags(options)}."
        )
        return tuned
    tuned.choice = choice = search.choice()
    if "lam" in names and with_path and not options.lam_path:
        show(0.99, "tuning: the path")
        path, small = Path(validation.whole, choice), task.graph.size * task.p <= _SMALL
        path.extend()
        for lam in path.points if small else ():
            validation.score(choice.but(lam=lam))
        tuned.tables |= _path_tables(path, small)
    if "lam" in names:
        tuned.tables["validation"] = validation.curve(choice)
    tuned.tables["search"] = validation.table(choice)
    flags = choice.flags(options)
    score = validation.score(choice)
    tuned.details["tuning"] = {
        "flags": flags,
        "folds": validation.count,
        "folds_scored": len(validation.folds),
        "candidates": len(validation.scores),
        "loss": score.loss,
    }
    notes.say(f"{_method(validation)} chose these flags, which repeat the fit:\n      {flags}")
    return tuned


def given_path(
    task: Task, options: NetworkFusionOptions, choice: Candidate, notes: Notes
) -> dict[str, Columns]:
    """The tables of the path at the user's own λ, solved to the user's tolerance. Collective."""
    plan = Plan(tol=options.tol or Plan.tol)
    path = Path(Trials(task, options, plan), choice)
    path.visit(options.lam_path)
    if missed := [lam for lam in options.lam_path if lam not in path.points]:
        notes.warn(
            f"The path leaves out λ = {some(missed)}, where there is no finite minimiser. "
            "Add a --ridge or a --pull."
        )
    return _path_tables(path, True) if path.points else {}


def _path_tables(path: Path, coefficients: bool) -> dict[str, Columns]:
    tables = {"path": path.table()}
    if coefficients and path.task.world.is_root:
        tables["path_coefficients"] = path.coefficients()
    return tables


def _progress(validation: Validation) -> tuple[float, str]:
    """The number of candidates is not known in advance, so the share done is an estimate."""
    tried, least = len(validation.scores), min(one.loss for one in validation.scores.values())
    done = 0.98 * math.tanh(tried / _TYPICAL_CANDIDATES)
    return done, f"tuning: {counted(tried, 'candidate')}, best validation loss {least:.5g}"


def _method(validation: Validation) -> str:
    scored, count = len(validation.folds), validation.count
    how = f"Validation on {scored} of {count} folds" if scored < count else ""
    tried = counted(len(validation.scores), "candidate")
    return f"{how or f'{count}-fold cross-validation'} tried {tried} and"

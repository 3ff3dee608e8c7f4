"""Many fits to one set of rows, each from the one before; and the fits along λ."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fedadmm.admm.finish import finish
from fedadmm.admm.loop import Run, solve
from fedadmm.admm.plan import Plan
from fedadmm.admm.state import State
from fedadmm.arrays import Columns, Floats
from fedadmm.errors import Notes
from fedadmm.model.estimate import Estimate
from fedadmm.problem.existence import has_local_minimisers
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task
from fedadmm.tuning.scales import DECADE, on_grid

QUICK = Plan(tol=1e-3, rounds=300, joint=False)
"""Held-out losses settle long before the coefficients do. Joint solves would save no time here,
and would let the scores depend on the partition."""
_NEAR = 0.02  # an end of the path is reached when half a decade moves the fit by this share
_MOST_STEPS = 10


class WarmStarts:
    def __init__(self, task: Task, plan: Plan = QUICK) -> None:
        self.task, self.plan = task, plan
        self._last: Run | None = None

    def solve(self, objective: Objective) -> Run:
        """Collective."""
        last, start = self._last, None
        if last is not None:
            start = last.warm_start()
            if last.objective.penalty != objective.penalty:
                start = State({"theta": start.per_device["theta"]})
        self._last = solve(self.task, objective, self.plan, start, last.problem if last else None)
        return self._last


class Point(NamedTuple):
    """One fit, whole on the root."""

    theta: Floats
    clusters: int
    objective: float | None
    rounds: int
    converged: bool


class Path:
    """Fits that differ from `objective` in λ alone. Every method but `tables` is collective."""

    def __init__(self, task: Task, objective: Objective, plan: Plan = QUICK) -> None:
        self.task, self.objective, self.fits = task, objective, WarmStarts(task, plan)
        self.points: dict[float, Point] = {}

    def add(self, lam: float, fit: Estimate) -> None:
        clusters = 0 if fit.clusters is None else int(fit.clusters.max()) + 1
        theta, converged = self.task.federation.gather(fit.theta), fit.status == "converged"
        self.points[lam] = Point(theta, clusters, fit.objective, fit.rounds, converged)

    def visit(self, lams: Iterable[float]) -> None:
        """Solve at each λ that has a finite minimiser."""
        for lam in lams:
            objective = replace(self.objective, lam=lam)
            if lam not in self.points and has_local_minimisers(self.task, objective):
                self.add(lam, finish(self.fits.solve(objective), Notes()))

    def extend(self) -> None:
        """Go down and up from the objective's λ, until the coefficients stop moving."""
        for stride in (-DECADE // 2, DECADE // 2):
            lam = self.objective.lam
            for _ in range(_MOST_STEPS):
                before, lam = lam, on_grid(lam, stride)
                self.visit([lam])
                if self.task.world.from_root(partial(self._at_an_end, before, lam)):
                    break

    def tables(self, coefficients: bool) -> dict[str, Columns]:
        """`spread` is the root mean square distance of the devices from their mean model."""
        task, lams = self.task, sorted(self.points)
        points = [self.points[lam] for lam in lams]
        path: Columns = {
            "lam": lams,
            "clusters": [point.clusters for point in points],
            "objective": [point.objective for point in points],
            "rounds": [point.rounds for point in points],
            "converged": [int(point.converged) for point in points],
            "spread": [_spread(point.theta) for point in points],
        }
        if not (coefficients and task.world.is_root):
            return {"path": path}
        theta = task.scaling.user_units(np.concatenate([point.theta for point in points]))
        keys: Columns = {
            "lam": np.repeat(lams, task.graph.size),
            "device": list(task.graph.names) * len(lams),
        }
        # A predictor may itself be called "lam".
        names = [name + "_" * (name == "lam") for name in task.columns]
        return {"path": path, "path_coefficients": keys | dict(zip(names, theta.T, strict=True))}

    def _at_an_end(self, before: float, lam: float) -> bool:
        here = self.points[lam]
        widest = max(_spread(point.theta) for point in self.points.values())
        moved = _distance(here, self.points[before])
        fused = here.clusters == self.task.graph.components.max() + 1
        if lam > before:
            return bool(fused or moved <= _NEAR / 4 * widest)
        return bool(not fused and moved <= _NEAR * _distance(here, self.points[self.objective.lam]))


def _distance(one: Point, other: Point) -> float:
    return float(np.sqrt(np.square(one.theta - other.theta).sum(axis=1).mean()))


def _spread(theta: Floats) -> float:
    return float(np.sqrt(theta.var(axis=0).sum())) if len(theta) else 0.0

"""Many fits to one set of rows, each from the one before; and the fits along λ."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from fedadmm.admm.finish import finish
from fedadmm.admm.loop import Run, solve
from fedadmm.admm.plan import Plan
from fedadmm.admm.state import State
from fedadmm.arrays import Columns
from fedadmm.errors import Notes
from fedadmm.model.estimate import Estimate
from fedadmm.problem.existence import has_local_minimisers
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task
from fedadmm.tuning import DECADE, on_grid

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


class Path:
    """Fits that differ from `objective` in λ alone, each whole on the root. Collective."""

    def __init__(self, task: Task, objective: Objective, plan: Plan = QUICK) -> None:
        self.task, self.objective, self.fits = task, objective, WarmStarts(task, plan)
        self.points: dict[float, Estimate] = {}

    def add(self, lam: float, fit: Estimate) -> None:
        self.points[lam] = replace(fit, theta=self.task.federation.gather(fit.theta))

    def visit(self, lams: Iterable[float]) -> None:
        """Solve at each λ that has a finite minimiser."""
        for lam in lams:
            objective = replace(self.objective, lam=lam)
            if has_local_minimisers(self.task, objective):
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
        if not (lams and task.world.is_root):
            return {}
        points = [self.points[lam] for lam in lams]
        path: Columns = {
            "lam": lams,
            "clusters": list(map(_clusters, points)),
            "objective": [point.objective for point in points],
            "rounds": [point.rounds for point in points],
            "converged": [int(point.status == "converged") for point in points],
            "spread": list(map(_spread, points)),
        }
        if not coefficients:
            return {"path": path}
        theta = task.scaling.user_units(np.concatenate([point.theta for point in points]))
        table: Columns = {"lam": np.repeat(lams, task.graph.size)}
        table["device"] = list(task.graph.names) * len(lams)
        for name, column in zip(task.columns, theta.T, strict=True):
            table[name + "_" * (name == "lam")] = column  # a predictor may itself be called "lam"
        return {"path": path, "path_coefficients": table}

    def _at_an_end(self, before: float, lam: float) -> bool:
        here = self.points[lam]
        moved = _distance(here, self.points[before])
        fused = _clusters(here) == self.task.graph.components.max() + 1
        if lam > before:
            return bool(fused or moved <= _NEAR / 4 * max(map(_spread, self.points.values())))
        return bool(not fused and moved <= _NEAR * _distance(here, self.points[self.objective.lam]))


def _clusters(fit: Estimate) -> int:
    return 0 if fit.clusters is None else int(fit.clusters.max()) + 1


def _distance(one: Estimate, other: Estimate) -> float:
    return float(np.sqrt(np.square(one.theta - other.theta).sum(axis=1).mean()))


def _spread(fit: Estimate) -> float:
    return float(np.sqrt(fit.theta.var(axis=0).sum()))

"""Where each strength begins to matter, judged from the pooled fit: the search starts there."""

import math
from functools import cached_property

import numpy as np

from fedadmm.arrays import Floats, inner
from fedadmm.model.graph import Graph
from fedadmm.problem.existence import has_local_minimisers
from fedadmm.problem.fits import null_fit, pooled_fit
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

_WIDEST = 5.0  # in log-odds or log-rates, hardly any restriction
DECADE = 8
"""Strengths that a search sets lie on a grid with this many steps to a factor of ten."""


def on_grid(value: float, steps: int = 0) -> float:
    """The grid point nearest to a positive `value`, moved by `steps`. It has two digits."""
    return float(f"{10 ** ((round(DECADE * math.log10(value)) + steps) / DECADE):.1e}")


class Scales:
    """With h the curvature of the loss in a typical column, and d the mean weighted degree:

    - `ridge` is h·p/N, the Bayes ridge when the predictors explain as much as the noise does;
    - `pull` is h/10;
    - a quadratic tie h/(V·d) makes a device's edges weigh as much as its rows;
    - a fusing λ of ‖∇M_u(θ_pooled)‖/(V·d) lets its edges just hold it at the pooled fit.

    Collective.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        rows = float(task.world.sum(task.sizes.sum()))
        rough = self._curvatures(null_fit(task))[1] * task.p / rows
        pooled = pooled_fit(task, Objective(ridge=on_grid(rough), weighting="sample"))
        self.level, self.curvature = self._curvatures(pooled)
        """h in the intercept's column, and in the others."""
        gradients = task.risk.evaluate(task.everywhere(pooled))[1]
        squares = task.shares("sample") @ inner(gradients, gradients)
        self.gradient = float(np.sqrt(task.world.sum(squares))) or 1.0
        self.ridge = on_grid(self.curvature * task.p / rows)
        self.pull = on_grid(self.curvature / 10)
        self.weak = on_grid(self.curvature / 1000)
        """A pull or ridge that keeps coefficients finite and does little else."""

    @cached_property
    def least_intercept_strength(self) -> float:
        """The least strength with which the mixed model may hold the intercepts. Collective.

        If some device has seen one class, or only zeros, no fold shows the cost of certainty, and
        validation would loosen its intercept without end. At this strength, intercepts have a
        standard deviation of `_WIDEST`.
        """
        if has_local_minimisers(self.task, Objective(ridge=1.0)):
            return 0.0
        return on_grid(self.task.filled / self.task.mass / _WIDEST**2)

    def lam(self, objective: Objective, graph: Graph) -> float:
        if not objective.phi.fuses:
            return self.per_edge(self.curvature, graph)
        columns = self.task.p if objective.phi.coordinatewise else 1
        return self.per_edge(self.gradient / np.sqrt(columns) / 3, graph)

    def per_edge(self, strength: float, graph: Graph) -> float:
        """The λ at which a typical device's edges add up to `strength`, beside its mean loss."""
        degree = 2 * graph.weights.sum() / max(np.count_nonzero(graph.degrees), 1)
        return on_grid(strength / (self.task.filled * (degree or 1.0)))

    def _curvatures(self, theta: Floats) -> tuple[float, float]:
        task = self.task
        hessians = task.risk.hessians(task.everywhere(theta))
        diagonal = task.world.sum(task.shares("sample") @ np.einsum("ujj->uj", hessians))
        slopes = diagonal[task.slopes & (diagonal > 0)]
        level = float(diagonal[0]) or 1.0
        return level, float(np.exp(np.log(slopes).mean())) if len(slopes) else level

"""Weighted M-estimators: θ_k = argmin Σ_j w_kj·M_j(θ), plus the ridge, l1 and pull.

Devices without rows lose their weight to the others. If no weight is left, θ_k is the pooled fit.
Everything here is collective.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy.sparse import csr_array

from fedadmm.arrays import Flags, Floats, Ints, inner
from fedadmm.errors import InputError, Notes, some
from fedadmm.kernels.dense import apply, invert
from fedadmm.methods import extremes
from fedadmm.methods.baselines import in_force, plain_objective
from fedadmm.methods.knn.risks import Consulted, Statistics
from fedadmm.model.estimate import Estimate
from fedadmm.model.risk import Risks
from fedadmm.model.side_inputs import SideInputs
from fedadmm.options.fit import FitOptions
from fedadmm.problem.existence import has_local_minimisers
from fedadmm.problem.fits import device_terms, pooled_fit
from fedadmm.problem.newton import JITTER, Minimum, minimize
from fedadmm.problem.objective import Objective
from fedadmm.problem.smooth import Quadratic, Smooth
from fedadmm.problem.task import Task

_USUAL_STEPS = 15  # Newton's method needs more than these to follow coefficients that run off


class Weighted:
    """The problems of the own devices, whose `weights` sum to 1 or 0 over devices with rows.

    `taylor` is their risks' second-order model, and for squared losses the risks themselves.
    """

    def __init__(self, task: Task, weights: csr_array, taylor: Quadratic | None = None) -> None:
        self.task, self.weights, self._taylor = task, weights, taylor
        self.fed: Flags = np.diff(weights.indptr) > 0

    @property
    def taylor(self) -> Quadratic:
        if self._taylor is None:
            statistics = statistics_of(self.task, self.weights.indices.astype(np.int64))
            self._taylor = statistics.risks(self.weights @ statistics.table)
        return self._taylor

    @contextmanager
    def functions(self, objective: Objective) -> Iterator[Smooth]:
        """The smooth part of each problem. Inside the block, nothing else may communicate."""
        task = self.task
        terms = device_terms(task, objective, self.fed.astype(np.float64))
        if task.risk.quadratic:
            # Raised by a constant: a perfect fit's value would be lost in the terms' rounding.
            yield replace(
                terms, risk=cast(Risks, replace(self.taylor, values=2 * self.taylor.values))
            )
            return
        risks = Consulted(task, self.weights)
        with risks.in_session():
            yield replace(terms, risk=cast(Risks, risks))

    def solve(
        self, objective: Objective, start: Floats | None = None, *, quick: bool = False
    ) -> Minimum:
        """`quick` is enough for a held-out loss."""
        task = self.task
        pooled = extremes.global_theta(task, objective)
        if start is None:
            start = pooled if task.risk.quadratic else self.taylor.centre
        l1 = np.where(np.outer(self.fed, task.slopes), objective.l1, 0.0)
        steps = 1 if quick and task.risk.quadratic and not objective.l1 else 100
        with self.functions(objective) as smooth:
            minimum = minimize(smooth, start, l1, tol=1e-5 if quick else 1e-13, steps=steps)
        return minimum._replace(theta=np.where(self.fed[:, None], minimum.theta, pooled))

    def estimate(self, objective: Objective, notes: Notes) -> Estimate:
        """The solution, with an error or a warning for whatever is wrong with it."""
        task = self.task
        extremes.require_pooled_minimiser(task, objective)
        minimum = self.solve(objective)
        rounds = int(task.world.max(minimum.steps))
        if rounds > _USUAL_STEPS and not has_local_minimisers(task, objective):
            self._require_minimiser(objective, minimum.theta)
        if starved := task.names_where(~self.fed):
            notes.say(f"Devices none of whose donors has rows get the pooled fit: {some(starved)}.")
        if not (objective.ridge or objective.pull or objective.l1):
            undetermined = self.fed & extremes.singular(self.taylor.curvatures)
            extremes.warn_undetermined(task, undetermined, notes)
        estimate = Estimate(minimum.theta, rounds=0 if task.risk.quadratic else rounds)
        return extremes.judged(task, estimate, minimum.converged, notes)

    def _require_minimiser(self, objective: Objective, theta: Floats) -> None:
        """At a minimiser Newton's next step is nil. On the way to infinity it stays large."""
        task, curvatures = self.task, self.taylor.curvatures
        free = np.flatnonzero(~task.slopes if objective.l1 else np.ones(task.p, bool))
        with self.functions(objective) as smooth:
            gradients, hessians = smooth.evaluate(theta)[1][:, free], smooth.hessians(theta)
        hessians = np.ascontiguousarray(hessians[:, free][:, :, free])
        diagonal, step = np.einsum("ujj->uj", hessians), np.zeros_like(theta)
        inverses = invert(hessians, np.where(diagonal > 0, JITTER * diagonal, 1.0))
        step[:, free] = apply(inverses, gradients)
        if names := task.names_where(~(inner(step, apply(curvatures, step)) < 1e-10)):
            raise InputError(
                f"There is no finite minimiser for {some(names, 8)}: the rows that they pool are "
                "all of one class, or perfectly separated by the predictors. Pool more devices, "
                "or add --ridge 0.01 and a weak --pull, such as 0.001."
            )


def fit_weighted(task: Task, options: FitOptions, notes: Notes, side: SideInputs) -> Estimate:
    if options.weights is None:
        raise InputError("--method weighted needs --weights: a table device,neighbor,weight.")
    if options.ridge == "auto":
        raise InputError("--method weighted tunes nothing. Give --ridge a number.")
    own: Any = task.federation.scatter(side.weights)
    weights = normalized(own, task.federation.allgather(task.sizes > 0) * 1.0)[0]
    objective = plain_objective(options, "device")
    return in_force(Weighted(task, weights).estimate(objective, notes), objective)


def normalized(weights: csr_array, factor: Floats) -> tuple[csr_array, Floats]:
    """The weights times a `factor` per donor, with rows that sum to 1 or 0; and the old sums."""
    totals = weights @ factor
    data = weights.data * factor[weights.indices]
    data /= np.repeat(np.where(totals > 0, totals, 1.0), np.diff(weights.indptr))
    scaled = csr_array((data, weights.indices.copy(), weights.indptr.copy()), weights.shape)
    scaled.eliminate_zeros()
    return scaled, totals


def statistics_of(task: Task, donors: Ints) -> Statistics:
    """Taken near the pooled fit, so that a large mean response costs no precision."""
    centre = pooled_fit(task, Objective(ridge=1e-3, weighting="sample"))
    return Statistics(task, centre, np.flatnonzero(np.bincount(donors)))

"""Weighted M-estimators: θ_k = argmin Σ_j w_kj·M_j(θ), plus the ridge, l1 and pull.

Devices without rows lose their weight to the others. If no weight is left, θ_k is the pooled fit.
Everything here is collective.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy.sparse import csr_array

from fedadmm.arrays import Flags, Floats, Ints, inner
from fedadmm.errors import InputError, Notes, some
from fedadmm.inference.sandwich import ranks
from fedadmm.kernels.dense import apply
from fedadmm.methods import baselines
from fedadmm.methods.knn.risks import Consulted, centre_of, quadratics, taylor_terms
from fedadmm.model.estimate import Estimate
from fedadmm.model.risk import Risks
from fedadmm.problem.existence import has_local_minimisers
from fedadmm.problem.fits import device_terms
from fedadmm.problem.newton import Minimum, minimize
from fedadmm.problem.objective import Objective
from fedadmm.problem.smooth import Quadratic, Smooth
from fedadmm.problem.task import Task

_USUAL_STEPS = 15  # Newton's method needs more than these to follow coefficients that run off


class Weighted:
    """The problems of the own devices. Each donor's `weights` are multiplied by its `factor`."""

    def __init__(self, task: Task, weights: csr_array, factor: Floats) -> None:
        self.task, self.totals = task, weights @ factor
        self.fed: Flags = self.totals > 0
        self.totals[~self.fed] = 1.0
        self.weights: csr_array = weights.copy()
        """Each row sums to 1, if it is `fed`."""
        self.weights.data *= factor[weights.indices] / self.totals.repeat(np.diff(weights.indptr))
        self.weights.eliminate_zeros()

    @cached_property
    def taylor(self) -> Quadratic:
        """The risks' second-order model, and for squared losses the risks themselves."""
        terms = taylor_terms(self.task, self.weights.indices.astype(np.int64))
        return quadratics(self.task, self.weights @ terms)

    @contextmanager
    def functions(self, objective: Objective) -> Iterator[Smooth]:
        """The smooth part of each problem. Inside the block, nothing else may communicate."""
        terms = device_terms(self.task, objective, self.fed.astype(np.float64))
        if self.task.risk.quadratic:
            # Raised by a constant: a perfect fit's value would be lost in the terms' rounding.
            raised = replace(self.taylor, values=2 * self.taylor.values)
            yield replace(terms, risk=cast(Risks, raised))
        else:
            yield replace(terms, risk=cast(Risks, risks := Consulted(self.task, self.weights)))
            risks.answer_the_rest()

    def solve(
        self,
        objective: Objective,
        start: Floats | None = None,
        quick: bool = False,
        steps: int = 100,
    ) -> Minimum:
        """`quick` is enough for a held-out loss."""
        task, pooled = self.task, baselines.global_theta(self.task, objective)
        if task.risk.quadratic:
            start, steps = pooled, 1 if quick and not objective.l1 else steps
        elif start is None:
            start = task.everywhere(centre_of(task))
        l1 = np.where(np.outer(self.fed, task.slopes), objective.l1, 0.0)
        with self.functions(objective) as smooth:
            minimum = minimize(smooth, start, l1, tol=1e-5 if quick else 1e-13, steps=steps)
        return minimum._replace(theta=np.where(self.fed[:, None], minimum.theta, pooled))

    def estimate(self, objective: Objective, notes: Notes) -> Estimate:
        """The solution, with an error or a warning for whatever is wrong with it."""
        task = self.task
        baselines.require_pooled_minimiser(task, objective)
        minimum = self.solve(objective)
        rounds = int(task.world.max(minimum.steps))
        if rounds > _USUAL_STEPS and not has_local_minimisers(task, objective):
            # At a minimiser Newton's next step is nil. On the way to infinity it stays large.
            step = self.solve(objective, minimum.theta, steps=1).theta - minimum.theta
            settled = inner(step, apply(self.taylor.curvatures, step)) < 1e-10
            if names := task.names_where(~settled):
                raise InputError(
                    f"There is no finite minimiser for {some(names, 8)}: the rows that they pool "
                    "are all of one class, or perfectly separated by the predictors. Pool more "
                    "devices, or add --ridge 0.01 and a weak --pull, such as 0.001."
                )
        if starved := task.names_where(~self.fed):
            notes.say(f"Devices none of whose donors has rows get the pooled fit: {some(starved)}.")
        if not (objective.ridge or objective.pull or objective.l1):
            undetermined = self.fed & (ranks(self.taylor.curvatures) < task.p)
            baselines.warn_undetermined(task, undetermined, notes)
        estimate = Estimate(minimum.theta, rounds=0 if task.risk.quadratic else rounds)
        return baselines.judged(task, estimate, minimum.converged, notes)


class Neighborhoods:
    """FedKNN's problems for every m: each device pools its m nearest, or all that it has ranked.

    Donors count alike, as in the paper, or by their rows if `weighting` is ``sample``. With squared
    losses, one exchange and running sums serve every m.
    """

    def __init__(self, task: Task, ranking: Ints, weighting: str) -> None:
        self.task = task
        self.ranking = ranking if task.world.size == 1 else ranking[task.federation.devices]
        mass = task.federation.allgather(task.risk.mass)
        self._factor = mass if weighting == "sample" else np.where(mass > 0, 1.0, 0.0)
        if task.risk.quadratic:
            self._terms = (
                taylor_terms(task, self.ranking[self.ranking >= 0]) * self._factor[:, None]
            )
            self._summed, self._sums = 0, np.zeros(0)

    def at(self, m: int | Ints) -> Weighted:
        """The problems with `m` neighbours: one number, or one per own device."""
        if not isinstance(m, int):
            donors = np.where(np.arange(self.ranking.shape[1]) < m[:, None], self.ranking, -1)
            return Weighted(self.task, self._indicator(donors), self._factor)
        problems = Weighted(self.task, self._indicator(self.ranking[:, :m]), self._factor)
        if self.task.risk.quadratic:
            first = self._summed if m >= self._summed else 0
            more = self._indicator(self.ranking[:, first:m]) @ self._terms
            self._summed, self._sums = m, self._sums + more if first else more
            problems.taylor = quadratics(self.task, self._sums / problems.totals[:, None])
        return problems

    def _indicator(self, donors: Ints) -> csr_array:
        listed = donors >= 0
        starts = np.append(0, np.cumsum(listed.sum(axis=1)))
        shape = len(donors), self.task.graph.size
        return csr_array((np.ones(starts[-1]), donors[listed], starts), shape)

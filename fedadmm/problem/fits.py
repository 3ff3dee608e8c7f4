"""The two ends of fusion: the pooled fit, and each device's own."""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.network.world import World
from fedadmm.problem.newton import Minimum, minimize
from fedadmm.problem.objective import Objective
from fedadmm.problem.smooth import Pooled, Regularized
from fedadmm.problem.task import Task, once_per_task


def device_terms(task: Task, objective: Objective, share: Floats | None = None) -> Regularized:
    """The smooth part of each device's term of F; `share` replaces c_u. Collective."""
    centre = pooled_fit(task, objective) if objective.pull else np.zeros(task.p)
    centre = objective.prior.centres if objective.prior else centre
    share = objective.shares(task) if share is None else share
    prior, ridge = objective.prior, np.where(task.slopes, objective.ridge, 0.0)
    pull = prior.pulls / prior.shares[:, None] if prior else objective.pull
    return Regularized(task.risk, share, ridge, pull, centre)


def null_fit(task: Task) -> Floats:
    """The one θ from which every solver begins. Collective."""
    start = task.risk.start(task.world.sum)
    # A network's start is random, and each rank may have drawn its own.
    return start if task.model.smoothness is None else task.world.broadcast(start)


def pooled_fit(task: Task, objective: Objective, rough: bool = False) -> Floats:
    """θ_pooled: one model for all rows, with the objective's ridge, l1 and weighting.

    A `rough` one leaves a loss's kinks rounded, unless the objective pulls toward it.
    """
    if objective.prior:
        return objective.prior.average
    digits = 2 if rough and task.model.kinked and not objective.pull else 4
    return _pooled_fit(task, objective.ridge, objective.l1, objective.weighting, digits)


@once_per_task
def _pooled_fit(task: Task, ridge: float, l1: float, weighting: str, digits: int) -> Floats:
    terms = device_terms(task, Objective(ridge=ridge, weighting=weighting))
    weights = np.where(task.slopes, l1, 0.0)
    minimum = minimize_terms(terms, null_fit(task)[None], weights, task.world, digits)
    return np.asarray(minimum.theta[0])


def local_fits(task: Task, objective: Objective, start: Floats | None = None) -> Minimum:
    """Each own device's fit to its own rows, with the objective's ridge, l1 and pull.

    A device without rows stays at `start`, by default the pooled fit. Collective.
    """
    filled = np.where(task.sizes > 0, 1.0, 0.0)
    if start is None:
        start = task.everywhere(pooled_fit(task, objective))
    l1 = np.where(task.slopes, objective.l1 * filled[:, None], 0.0)
    return minimize_terms(device_terms(task, objective, filled), start, l1)


def minimize_terms(
    terms: Regularized, start: Floats, l1: Floats, world: World | None = None, digits: int = 8
) -> Minimum:
    """Each term's minimum or, with a `world`, their sum's. Kinks are resolved to `digits`."""
    steps = 0
    for risk, tol in terms.risk.smoothings(digits):
        parts = replace(terms, risk=risk)
        smooth = parts if world is None else Pooled(world, parts)
        start, converged, taken = minimize(smooth, start, l1, tol=tol)
        steps += taken
    return Minimum(start, converged, steps)

"""The two extremes of aggregation: every device alone, and all rows pooled."""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.errors import InputError, Notes, some
from fedadmm.kernels.dense import invert
from fedadmm.model.estimate import Estimate, Status
from fedadmm.problem.existence import has_local_minimisers, require_minimiser
from fedadmm.problem.fits import (
    Pooled,
    device_terms,
    local_fits,
    minimize_terms,
    null_fit,
    pooled_fit,
)
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task


def fit_local(task: Task, objective: Objective, notes: Notes) -> Estimate:
    """θ_u = argmin M_u, with the objective's ridge, l1 and pull. Collective."""
    require_minimiser(task, objective)
    minimum, terms = local_fits(task, objective), device_terms(task, objective)
    filled = task.sizes > 0
    if empty := task.names_where(~filled):
        notes.say(f"Devices without rows get the pooled fit: {some(empty)}.")
    if not objective.l1:
        warn_undetermined(task, filled & singular(terms.hessians(minimum.theta)), notes)
    value = terms.evaluate(minimum.theta)[0].sum()
    value += terms.share @ l1_terms(task, objective, minimum.theta)
    estimate = Estimate(minimum.theta, objective=float(task.world.sum(value)))
    return judged(task, estimate, minimum.converged, notes)


def fit_global(task: Task, objective: Objective, notes: Notes) -> Estimate:
    """One θ = argmin Σ c_u·M_u for all devices, by Newton rounds. Collective."""
    require_pooled_minimiser(task, objective)
    pooled, l1 = pooled_risk(task, objective), np.where(task.slopes, objective.l1, 0.0)
    minimum = minimize_terms(pooled.parts, null_fit(task)[None], l1, task.world)
    if not objective.l1 and singular(pooled.hessians(minimum.theta))[0]:
        notes.warn(
            "The predictors are collinear, so these coefficients are one answer among many. "
            "Drop a predictor, or add a --ridge."
        )
    value = pooled.evaluate(minimum.theta)[0] + l1_terms(task, objective, minimum.theta)
    theta = task.everywhere(minimum.theta[0])
    estimate = Estimate(theta, rounds=minimum.steps, objective=float(value[0]))
    return judged(task, estimate, np.repeat(minimum.converged, len(theta)), notes)


def global_theta(task: Task, objective: Objective) -> Floats:
    return task.everywhere(pooled_fit(task, objective))


def pooled_risk(task: Task, objective: Objective) -> Pooled:
    """Σ c_u·M_u with the ridge. A pull toward its own minimiser would not move that."""
    return Pooled(task.world, device_terms(task, replace(objective, pull=0.0)))


def l1_terms(task: Task, objective: Objective, theta: Floats) -> Floats:
    return np.abs(theta) @ np.where(task.slopes, objective.l1, 0.0)


def has_pooled_minimiser(task: Task, objective: Objective) -> bool:
    # Under a pull, a device runs off only if the pooled fit does.
    return has_local_minimisers(task, replace(objective, pull=1.0))


def require_pooled_minimiser(task: Task, objective: Objective) -> None:
    if has_pooled_minimiser(task, objective):
        return
    if has_pooled_minimiser(task, replace(objective, ridge=1.0)):
        raise InputError(
            "The pooled fit has no finite minimiser: some combination of the predictors separates "
            "the responses perfectly. Add a ridge, such as --ridge 0.01, or --ridge auto."
        )
    raise InputError("No model can be fitted to a constant target: check --target.")


def singular(hessians: Floats) -> Flags:
    """Whether some column is, to nine digits, a combination of the others."""
    diagonal = np.einsum("ujj->uj", hessians)
    inverses = invert(hessians, np.where(diagonal > 0, 1e-12 * diagonal, 1.0))
    inflation = np.einsum("ujj->uj", inverses) * diagonal
    return np.asarray(~((inflation > 0) & (inflation < 1e9)).all(axis=1))


def undetermined_alone(task: Task, objective: Objective) -> Flags:
    """The own devices that have rows, but too few or too similar for a unique fit."""
    if objective.ridge or objective.pull:
        return np.zeros(task.count, dtype=bool)
    hessians = task.risk.hessians(np.zeros((task.count, task.p)))
    return singular(hessians) & (task.sizes > 0)


def warn_undetermined(task: Task, undetermined: Flags, notes: Notes) -> None:
    if names := task.names_where(undetermined):
        notes.warn(
            f"Too few or too similar rows determine the coefficients of {some(names)}, so theirs "
            "are one answer among many. Add a --ridge."
        )


def judged(task: Task, estimate: Estimate, converged: Flags, notes: Notes) -> Estimate:
    """The estimate, marked as stopped short if Newton's method failed on any own device."""
    if names := task.names_where(~converged):
        notes.warn(
            f"Not converged: Newton's method stalled on {some(names)}. Add a --ridge.",
            unconverged=True,
        )
        return replace(estimate, status=Status.ROUND_LIMIT, stopped_short=True)
    return estimate

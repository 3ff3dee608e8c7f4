"""The two extremes of aggregation: every device alone, and all rows pooled. All is collective."""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import InputError, Notes, some
from fedadmm.inference.diagnostics import parameter_variance, smoothness
from fedadmm.model.estimate import Estimate, Status
from fedadmm.options.fit import FitOptions
from fedadmm.problem import fits
from fedadmm.problem.existence import has_local_minimisers, require_minimiser
from fedadmm.problem.newton import ranks
from fedadmm.problem.objective import Objective
from fedadmm.problem.smooth import Pooled
from fedadmm.problem.task import Task
from fedadmm.tuning.folds import Split
from fedadmm.tuning.search import Scales, Search, Setting, on_grid


def plain_objective(options: FitOptions) -> Objective:
    """The terms on each device. Unless the user chose, rows count alike in a pooled model."""
    if options.l1 == "auto":
        raise InputError("--l1 auto belongs to --method fusion. Give a number for --l1.")
    given, pooled = Objective.of(options), options.method in ("global", "fedavg", "mixed")
    weighting = options.weighting or ("sample" if pooled else "device")
    return Objective(ridge=given.ridge, l1=given.l1, pull=given.pull, weighting=weighting)


def fit_local(task: Task, objective: Objective, notes: Notes) -> Estimate:
    """θ_u = argmin M_u, with the objective's ridge, l1 and pull."""
    require_minimiser(task, objective)
    minimum, filled = fits.local_fits(task, objective), task.sizes > 0
    if empty := task.names_where(~filled):
        notes.say(f"Devices without rows get the pooled fit: {some(empty)}.")
    if not objective.l1:
        hessians = fits.device_terms(task, objective).hessians(minimum.theta)
        warn_undetermined(task, filled & (ranks(hessians) < task.p), notes)
    estimate = Estimate(minimum.theta, objective=value_at(task, objective, minimum.theta))
    return judged(task, estimate, minimum.converged, notes)


def fit_global(task: Task, objective: Objective, notes: Notes) -> Estimate:
    """One θ = argmin Σ c_u·M_u for all devices, by Newton rounds."""
    require_pooled_minimiser(task, objective)
    objective = replace(objective, pull=0.0)  # toward its own minimiser, it would not move that
    terms, l1 = fits.device_terms(task, objective), np.where(task.slopes, objective.l1, 0.0)
    minimum = fits.minimize_terms(terms, fits.null_fit(task)[None], l1, task.world)
    pooled = Pooled(task.world, terms)
    if not objective.l1 and ranks(pooled.hessians(minimum.theta))[0] < task.p:
        notes.warn(
            "The predictors are collinear, so these coefficients are one answer among many. "
            "Drop a predictor, or add a --ridge."
        )
    theta = task.everywhere(minimum.theta[0])
    estimate = Estimate(theta, rounds=minimum.steps, objective=value_at(task, objective, theta))
    return judged(task, estimate, np.repeat(minimum.converged, len(theta)), notes)


def ridge_search(task: Task, options: FitOptions) -> Search:
    """One ridge for all local fits; under the other methods, the best for the exact pooled fit."""
    require_pooled_minimiser(task, Objective(ridge=1.0))
    objective, alone = replace(plain_objective(options), ridge=1.0), options.method == "local"

    def fit(split: Split, setting: Setting) -> Floats:
        tried = replace(replace(objective, **setting), ridge=split.scaled(setting["ridge"]))
        train = split.train
        return fits.local_fits(train, tried).theta if alone else global_theta(train, tried)

    search = Search(task, options, fit)
    guess = {"ridge": on_grid(search.scales.ridge * (task.filled if alone else 1))}
    search.begin(guess | (weak_pull(task, objective, options, search) if alone else {}))
    search.descend(["ridge"])
    return search


def weak_pull(task: Task, objective: Objective, options: FitOptions, search: Search) -> Setting:
    """If the user set no pull, and some device would run off without, on all rows or in a fold."""
    tasks = [task] + [split.train for split in search.folds]
    if options.pull is None and not all(has_local_minimisers(one, objective) for one in tasks):
        return {"pull": search.scales.weak}
    return {}


def heterogeneity(
    task: Task, given: Objective, ranking: Ints | None, notes: Notes
) -> dict[str, float | None]:
    """Γ and R of the local fits, and with a `ranking` β and C.

    Γ = min Σ_u M_u(θ)/V − Σ_u min M_u/V is what one shared model loses on the training rows.
    """
    if (objective := determining(task, given)) is not given:
        notes.warn(
            "Some devices have no finite, unique fit of their own, so the diagnostics are those of "
            f"local fits with a ridge of {objective.ridge:g} and a pull of {objective.pull:g}."
        )
    theta, shared = fits.local_fits(task, objective).theta, global_theta(task, objective)
    gamma = max(value_at(task, objective, shared) - value_at(task, objective, theta), 0.0)
    theta, filled = task.federation.allgather(theta), task.federation.allgather(task.sizes > 0)
    found: dict[str, float | None] = {"gamma": gamma, "r": parameter_variance(theta[filled])}
    if ranking is not None:
        among = np.where((ranking >= 0) & filled[ranking] & filled[:, None], ranking, -1)
        among[:, 0] = ranking[:, 0]
        beta, constant = smoothness(theta, among)
        found |= {"beta": beta if beta < np.inf else None, "constant": constant}
    return found


def determining(task: Task, objective: Objective) -> Objective:
    """With a ridge and a weak pull, if some device's own fit is not finite and unique without."""
    undetermined = task.world.max(undetermined_alone(task, objective).any())
    if not undetermined and has_local_minimisers(task, objective):
        return objective
    scales = Scales(task)
    ridge = objective.ridge or on_grid(scales.ridge * task.filled)
    return replace(objective, ridge=ridge, pull=scales.weak)


def global_theta(task: Task, objective: Objective) -> Floats:
    return task.everywhere(fits.pooled_fit(task, objective))


def value_at(task: Task, objective: Objective, theta: Floats) -> float:
    """F without any edges."""
    terms = fits.device_terms(task, objective)
    own = terms.evaluate(theta)[0].sum() + terms.share @ l1_terms(task, objective, theta)
    return float(task.world.sum(own))


def l1_terms(task: Task, objective: Objective, theta: Floats) -> Floats:
    return np.abs(theta) @ np.where(task.slopes, objective.l1, 0.0)


def require_pooled_minimiser(task: Task, objective: Objective) -> None:
    """Under a pull, a device runs off only if the pooled fit does."""
    require_minimiser(task, replace(objective, pull=1.0))


def undetermined_alone(task: Task, objective: Objective) -> Flags:
    """The own devices that have rows, but too few or too similar for a unique fit."""
    if objective.ridge or objective.pull:
        return np.zeros(task.count, dtype=bool)
    hessians = task.risk.hessians(np.zeros((task.count, task.p)))
    return (ranks(hessians) < task.p) & (task.sizes > 0)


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

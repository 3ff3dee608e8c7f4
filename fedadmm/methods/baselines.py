"""The local and global models from options: settle what is open, then fit.

Every function is collective.
"""

from collections.abc import Callable
from dataclasses import replace

from fedadmm.arrays import Floats
from fedadmm.errors import InputError, Notes
from fedadmm.methods import extremes
from fedadmm.model.estimate import Estimate
from fedadmm.options.fit import FitOptions
from fedadmm.problem.existence import has_local_minimisers
from fedadmm.problem.fits import local_fits
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task
from fedadmm.tuning.folds import Split
from fedadmm.tuning.scales import Scales, on_grid
from fedadmm.tuning.search import CompassSearch, for_fold, usable_folds, validated

Fit = Callable[[Task, Objective, Notes], Estimate]


def fit_local(task: Task, options: FitOptions, notes: Notes) -> Estimate:
    """Each device alone. With ``ridge="auto"``, all share one cross-validated ridge."""
    objective = plain_objective(options, "device")
    if options.ridge != "auto":
        return in_force(extremes.fit_local(task, objective, notes), objective)
    scales, folds = scales_and_folds(task, options)
    objective = held_finite(replace(objective, ridge=1.0), task, folds, options, scales.weak)
    guess = on_grid(scales.ridge * task.filled)
    search = _ridge_search(task, folds, objective, guess, lambda *at: local_fits(*at).theta)
    choice = search.best | ({"pull": objective.pull} if objective.pull else {})
    objective = replace(objective, **search.best)
    estimate = in_force(extremes.fit_local(task, objective, notes), objective)
    search.record(estimate, len(folds), choice, notes)
    return estimate


def fit_global(
    task: Task, options: FitOptions, notes: Notes, fit: Fit = extremes.fit_global
) -> Estimate:
    """One model for all rows, by `fit`. An automatic ridge is the best for the exact pooled fit."""
    objective = plain_objective(options, "sample")
    if options.ridge != "auto":
        return in_force(fit(task, objective, notes), objective)
    scales, folds = scales_and_folds(task, options)
    search = _ridge_search(task, folds, objective, scales.ridge, extremes.global_theta)
    estimate = in_force(fit(task, replace(objective, **search.best), notes), objective)
    search.record(estimate, len(folds), search.best, notes)
    return estimate


def plain_objective(options: FitOptions, weighting: str) -> Objective:
    """The terms on each device, with `weighting` unless the user chose one."""
    if isinstance(options.l1, str):
        raise InputError("--l1 auto belongs to --method fusion. Give a number for --l1.")
    return Objective(
        ridge=0.0 if isinstance(options.ridge, str) else options.ridge or 0.0,
        l1=options.l1 or 0.0,
        pull=options.pull or 0.0,
        weighting=options.weighting or weighting,
    )


def in_force(estimate: Estimate, objective: Objective) -> Estimate:
    estimate.chosen |= {name: getattr(objective, name) for name in ("ridge", "pull", "weighting")}
    return estimate


def scales_and_folds(task: Task, options: FitOptions) -> tuple[Scales, list[Split]]:
    """A fold that trains on one class alone has no fit under any ridge, and is left out."""
    ridged = Objective(ridge=1.0)
    extremes.require_pooled_minimiser(task, ridged)
    return Scales(task), usable_folds(
        task, options.folds, options.seed, lambda rows: extremes.has_pooled_minimiser(rows, ridged)
    )


def held_finite(
    objective: Objective, task: Task, folds: list[Split], options: FitOptions, weak: float
) -> Objective:
    """With a weak pull, if the user set none and some device would run off without."""
    tasks = [task] + [split.train for split in folds]
    if options.pull is None and not all(has_local_minimisers(t, objective) for t in tasks):
        return replace(objective, pull=weak)
    return objective


def determining(task: Task, objective: Objective) -> Objective:
    """With a ridge and a weak pull, if some device's own fit is not finite and unique without."""
    undetermined = task.world.max(extremes.undetermined_alone(task, objective).any())
    if not undetermined and has_local_minimisers(task, objective):
        return objective
    scales = Scales(task)
    ridge = objective.ridge or on_grid(scales.ridge * task.filled)
    return replace(objective, ridge=ridge, pull=scales.weak)


def _ridge_search(
    task: Task,
    folds: list[Split],
    objective: Objective,
    guess: float,
    theta: Callable[[Task, Objective], Floats],
) -> CompassSearch:
    def fit(split: Split, ridge: float) -> Floats:
        return theta(split.train, replace(objective, ridge=for_fold(ridge, split)))

    search = CompassSearch(
        lambda setting: validated(folds, lambda split: fit(split, setting["ridge"])),
        {"ridge": guess},
    )
    if folds:
        search.descend(["ridge"])
    return search

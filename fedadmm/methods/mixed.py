"""The mixed model: the posterior's independent structure, which needs no graph and no ADMM.

Where both strengths are given, the coefficients μ + δ_u minimise

    Σ_u c_u·M_u(μ + δ_u) + (ridge/2)·‖slopes of μ‖² + (1/2V)·Σ_u δ_uᵀ D δ_u

D is diagonal, with one strength for the intercept and one for all slopes.
"""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.errors import Notes
from fedadmm.methods.baselines import plain_objective, require_pooled_minimiser
from fedadmm.model.estimate import Estimate, Status
from fedadmm.options.fit import FitOptions
from fedadmm.posterior.design import has_posterior
from fedadmm.posterior.findings import add_findings, describe
from fedadmm.posterior.gaussian import Posterior
from fedadmm.posterior.mode import NEAR, reported
from fedadmm.posterior.population import Population
from fedadmm.posterior.variances import correlated
from fedadmm.posterior.variation import Variation
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task
from fedadmm.tuning import Search, Setting, Split, on_grid

_PRECISE = 1e-6  # the last step of a fit whose objective is given


def fit_mixed(task: Task, options: FitOptions, notes: Notes, findings: bool) -> Estimate:
    """Collective."""
    objective = plain_objective(options)
    applies = {"shrink_intercepts": not task.slopes.all(), "shrink_slopes": task.slopes.any()}
    setting: Setting = {name: getattr(options, name) for name in applies if applies[name]}
    ridge = options.ridge == "auto" or (options.ridge is None and "auto" in setting.values())
    require_pooled_minimiser(task, replace(objective, ridge=objective.ridge or ridge))
    search, ridged = None, None if options.ridge is None else options.ridge == "auto"

    def fitted(task: Task, setting: Setting) -> Population:
        shrinkage = _strengths(task, setting) * task.mass / task.filled
        return Population(task, objective, ridged, shrinkage)

    def on_fold(split: Split, tried: Setting) -> Floats:
        return fitted(split.train, {n: split.scaled(v) for n, v in tried.items()}).start.mean

    if "auto" in setting.values() and (options.folds or not has_posterior(task)):
        search, names = Search(task, options, on_fold), [n for n in setting if setting[n] == "auto"]
        scales, floor = search.scales, {}
        if "shrink_intercepts" in names:
            floor["shrink_intercepts"] = scales.least_intercept_strength
        # To begin with, a device's own rows outweigh the pool in its intercept, but not its slopes.
        guesses = {"shrink_intercepts": scales.level / 3, "shrink_slopes": scales.curvature * 3}
        search.begin(setting | {name: on_grid(guesses[name]) for name in names}, floor)
        setting = search.descend(names)
    population = fitted(task, setting)
    fit = correlated(population.start, population.design.estimated)
    fit = reported(fit, _PRECISE if population.fixed.all() else NEAR)
    estimate = Estimate(fit.mean)
    estimate.status = Status.ROUND_LIMIT if fit.failures else Status.CONVERGED
    pooled = task.scaling.user_units(fit.beta[None, : task.p])[0]
    estimate.tables["pooled"] = {"column": list(task.columns), "coefficient": pooled}
    if population.fixed.all():
        estimate.objective = _objective(task, objective, fit, _strengths(task, setting))
    if search:
        search.record(estimate, notes)
    describe(population, [fit], estimate, notes)
    if findings and has_posterior(task):
        answers = [(1.0, fit, np.zeros(1))]
        add_findings(Variation(population), fit, answers, estimate, options, notes)
    return estimate


def _strengths(task: Task, setting: Setting) -> Floats:
    """Per column, on a device's mean loss; NaN where it is to be estimated."""
    given = {name: value for name, value in setting.items() if value != "auto"}
    level, slopes = (given.get(name, np.nan) for name in ("shrink_intercepts", "shrink_slopes"))
    return np.asarray(np.where(task.slopes, slopes, level))


def _objective(task: Task, objective: Objective, fit: Posterior, strengths: Floats) -> float:
    mu = fit.beta[: task.p]
    risks = task.shares(objective.weighting) @ task.risk.evaluate(fit.mean)[0]
    total = task.world.sum(risks + (np.square(fit.mean - mu) @ strengths).sum() / task.filled / 2)
    return float(total + objective.ridge * task.slopes @ mu**2 / 2)

"""What a model has besides its coefficients: a dispersion, or baseline hazards. Collective."""

from dataclasses import replace

import numpy as np

from fedadmm.admm.loop import Run, solve
from fedadmm.admm.plan import Plan
from fedadmm.arrays import Columns, Floats
from fedadmm.errors import Notes
from fedadmm.model.cox import CoxRisks
from fedadmm.model.estimate import Estimate
from fedadmm.model.losses import NegativeBinomial
from fedadmm.options.fit import FitOptions
from fedadmm.problem.fits import local_fits, pooled_fit
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import LEAST, alternated
from fedadmm.problem.task import Task

_LARGEST_ETA = 300  # a float holds e^709, and rows lie on either side of their mean


def with_dispersion(task: Task, options: FitOptions, notes: Notes) -> Task:
    """Where the options fix F, with the α that minimises it jointly with the coefficients.

    Otherwise the task keeps the α that was found within devices.
    """
    if options.model != "negbin" or options.dispersion is not None:
        return task
    objective, runs = Objective.of(options), list[Run]()
    weighting = options.weighting or ("sample" if options.method == "global" else "device")

    def fit(at: Task) -> Floats:
        if options.method == "local":
            return local_fits(at, objective).theta
        if options.method == "global":
            return at.everywhere(pooled_fit(at, replace(objective, weighting=weighting)))
        start = runs.pop().warm_start() if runs else None
        runs.append(solve(at, objective, Plan(tol=1e-7, rounds=2000), start))
        return runs[0].theta()

    fixed = options.method == "fusion" and options.lam != "auto" and not options.structure
    if (fixed or options.method in ("local", "global")) and options.ridge != "auto":
        alpha = alternated(task, fit, weighting, 1e-5)
        task = task.with_model(NegativeBinomial(alpha))
    if (alpha := task.model.settings["dispersion"]) > LEAST:
        notes.say(f"The dispersion is estimated as {alpha:.4g}; --dispersion sets another.")
    else:
        notes.say("The counts vary no more than Poisson's, so this is the fit of --model poisson.")
    return task


def add_baselines(task: Task, estimate: Estimate, tabled: bool, notes: Notes) -> None:
    """Under Cox's model, the row to which hazards are relative; and its own, if `tabled`."""
    if not isinstance(risk := task.risk, CoxRisks):
        return
    weight = np.ones(len(task.rows.y)) if task.rows.weight is None else task.rows.weight
    means = task.world.sum(weight @ task.rows.x) / task.mass * task.scaling.scale
    x = reference_row(task, estimate, means, notes) / task.scaling.scale
    if tabled:
        estimate.tables["baseline_hazard"] = _baseline_hazards(task, risk, estimate.theta, x)


def reference_row(task: Task, estimate: Estimate, means: Floats, notes: Notes) -> Floats:
    """Predictors of 0; or, where e^η could overflow, their `means`, which are then recorded."""
    etas = task.scaling.user_units(estimate.theta) @ means
    if task.world.max(np.abs(etas).max(initial=0)) <= _LARGEST_ETA:
        return 0 * means
    estimate.details["reference_row"] = means.tolist()
    notes.say("Hazards are relative to that at the predictors' means, since 0 is far from them.")
    return means


def _baseline_hazards(task: Task, risk: CoxRisks, theta: Floats, x: Floats) -> Columns:
    """On the root: each device's cumulative hazard at `x`, at its event times and last time."""
    devices, filled = task.federation.devices, np.flatnonzero(task.sizes).tolist()
    own = {devices[u]: risk.baseline_hazard(u, theta[u], x) for u in filled}
    curves = dict(sorted(item for part in task.world.gather(own) for item in part.items()))
    times, hazards = np.hstack([np.zeros((2, 0)), *curves.values()])
    names = np.array(task.graph.names, dtype=object)[list(curves)]
    lengths = [len(curve[0]) for curve in curves.values()]
    return {"device": names.repeat(lengths), "time": times, "cumulative_hazard": hazards}

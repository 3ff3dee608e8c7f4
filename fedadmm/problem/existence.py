"""Does F have a finite minimiser?

It has none exactly when the loss falls for ever along a direction that no penalty resists: one
that leaves ridged columns alone and moves tied columns alike throughout a component. Newton's
method along such directions settles the matter. If a minimiser exists, the steps soon move no
row's η by much. If none does, they keep moving some η by about 1 while the gain dies away.
"""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Flags, Floats, inner
from fedadmm.errors import InputError, some
from fedadmm.kernels.dense import apply, invert
from fedadmm.model.risk import RegressionRisks
from fedadmm.problem.newton import newton
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Groups, Task, once_per_task


def require_minimiser(task: Task, objective: Objective) -> None:
    """Raise, on every rank, an error that names the devices whose coefficients would run off."""
    names = task.names_where(runaway_devices(task, objective))
    if not names:
        return
    who = f"device {names[0]}" if len(names) == 1 else f"devices {some(names, 8)}"
    ridged = objective.ridge > 0 or objective.l1 > 0
    if ridged or task.names_where(runaway_devices(task, replace(objective, ridge=1.0))):
        what = "all of one class" if task.model.binary else "all at the lowest value"
        what = "never of some class" if task.model.multiclass else what
        cause = f"there are responses that are {what}, with nothing to hold their intercept"
        remedy = (
            "Add a weak --pull, such as 0.001, or tie them to other devices by edges and a fused "
            "or smooth intercept."
        )
        if objective.pull:
            remedy = "No model can be fitted to a constant target: check --target."
    else:
        cause = "some combination of the predictors separates the responses perfectly"
        remedy = "Add a ridge, such as --ridge 0.01."
    if not task.graph.edge_count and task.graph.size > 1 and not objective.pull:
        remedy += " There are no edges here: with a --graph, fusion lets neighbours help."
    raise InputError(
        f"The problem has no finite minimiser: on {who}, {cause}, so the coefficients would grow "
        f"without bound. {remedy}"
    )


def has_local_minimisers(task: Task, objective: Objective) -> bool:
    return not task.world.max(runaway_devices(task, objective).any())


def runaway_devices(task: Task, objective: Objective) -> Flags:
    """Which own devices' coefficients have no finite optimum. Collective."""
    if objective.prior or task.model.vector_target:  # a prior has a centre, and a mean exists
        return np.zeros(task.count, dtype=bool)
    loose = ~task.slopes if objective.ridge > 0 or objective.l1 > 0 else np.ones(task.p, bool)
    # Under a pull only the pooled fit, toward which it pulls, can run off.
    tied = np.ones(task.p, bool) if objective.pull else objective.tied(task)
    return _runs_off(task, loose, tied[loose], bool(objective.pull))


@once_per_task
def _runs_off(task: Task, loose: Flags, tied: Flags, pooled: bool) -> Flags:
    runaway, risk = np.zeros(task.count, dtype=bool), task.risk
    if not isinstance(risk, RegressionRisks):  # of a user's risk or a summary, nothing is known
        return runaway
    if not (loose.any() and task.world.max(risk.may_run_off())):
        return runaway
    group = np.zeros(task.graph.size, np.int64) if pooled else task.graph.components
    groups = Groups(task, group if tied.any() else np.arange(task.graph.size))
    risk = risk.restricted(loose)  # offsets and row weights do not bear on existence
    start = np.zeros((task.count, len(tied)))
    first = np.einsum("ujj->uj", risk.hessians(start))

    def evaluate(theta: Floats, todo: Flags) -> tuple[Floats, Floats]:
        values, gradients = risk.evaluate(theta)
        return groups.sums(values), gradients

    def direction(theta: Floats, gradients: Floats, todo: Flags) -> tuple[Floats, Floats]:
        step = _grouped_step(risk.hessians(theta), gradients, first, tied, groups)
        strides = risk.strides(step)
        gain, striding = groups.sums(np.column_stack([-inner(gradients, step), strides])).T
        runaway[todo & (gain < 1e-9) & (strides > 0)] = True
        undecided = todo & (striding > 0) & (gain >= 1e-9)
        return np.where(undecided[:, None], step, 0.0), np.where(undecided, gain, 0.0)

    newton(evaluate, direction, start, tol=0.0, steps=200, world=task.world)
    return runaway


def _grouped_step(
    hessians: Floats, gradients: Floats, scale: Floats, tied: Flags, groups: Groups
) -> Floats:
    """Newton's step when the `tied` columns move together: the others are eliminated first."""

    def block(rows: Flags, columns: Flags) -> Floats:
        return np.ascontiguousarray(hessians[:, rows][:, :, columns])

    def jitter(diagonal: Floats) -> Floats:
        return np.where(diagonal > 0, 1e-13 * diagonal, 1.0)

    own = invert(block(~tied, ~tied), jitter(scale[:, ~tied]))
    follow, alone = own @ block(~tied, tied), apply(own, gradients[:, ~tied])
    schur = groups.sums(block(tied, tied) - block(tied, ~tied) @ follow)
    reduced = groups.sums(gradients[:, tied] - np.einsum("uft,uf->ut", follow, gradients[:, ~tied]))
    schur += jitter(groups.sums(scale[:, tied]))[:, :, None] * np.eye(tied.sum())
    step = np.empty_like(gradients)
    try:
        step[:, tied] = -np.linalg.solve(schur, reduced[:, :, None])[:, :, 0]
    except np.linalg.LinAlgError:  # rounding in the elimination has cancelled the jitter
        step[:, tied] = -(np.linalg.pinv(schur) @ reduced[:, :, None])[:, :, 0]
    step[:, ~tied] = -alone - np.einsum("uft,ut->uf", follow, step[:, tied])
    return step

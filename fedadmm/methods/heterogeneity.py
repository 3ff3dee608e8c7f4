"""What the local fits say about how far devices differ."""

import math

import numpy as np

from fedadmm.errors import Notes
from fedadmm.inference.diagnostics import parameter_variance, smoothness
from fedadmm.methods.baselines import determining, global_theta, value_at
from fedadmm.methods.knn.ranking import ranking_of
from fedadmm.model.estimate import Estimate
from fedadmm.model.side_inputs import SideInputs, ranking_depth
from fedadmm.options.fit import FitOptions
from fedadmm.problem.fits import local_fits
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task


def heterogeneity(
    task: Task, options: FitOptions, notes: Notes, side: SideInputs, estimate: Estimate
) -> dict[str, float | None]:
    """Γ and R, and with a ranking β and C, under the ridge and pull in force. Collective.

    Γ = min Σ_u M_u(θ)/V − Σ_u min M_u/V is what one shared model loses on the training rows.
    """
    ridge, pull = (estimate.chosen.get(name) or 0.0 for name in ("ridge", "pull"))
    given = Objective(ridge=ridge, l1=Objective.of(options).l1, pull=pull)
    if (objective := determining(task, given)) is not given:
        notes.warn(
            "Some devices have no finite, unique fit of their own, so the diagnostics are those of "
            f"local fits with a ridge of {objective.ridge:g} and a pull of {objective.pull:g}."
        )
    theta, shared = local_fits(task, objective).theta, global_theta(task, objective)
    gamma = max(value_at(task, objective, shared) - value_at(task, objective, theta), 0.0)
    theta, filled = task.federation.allgather(theta), task.federation.allgather(task.sizes > 0)
    found: dict[str, float | None] = {"gamma": gamma, "r": parameter_variance(theta[filled])}
    if options.method == "knn" or len(task.graph.edges):
        ranking = ranking_of(task, options, Notes(), side, ranking_depth(task.graph.size))
        among = np.where((ranking >= 0) & filled[ranking] & filled[:, None], ranking, -1)
        among[:, 0] = ranking[:, 0]
        beta, constant = smoothness(theta, among)
        found |= {"beta": beta if beta < math.inf else None, "constant": constant}
    return found

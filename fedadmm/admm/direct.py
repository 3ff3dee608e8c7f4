"""Starting at the minimiser, in the two cases where one process can find it without rounds.

The round loop still has to confirm the answer.
"""

import numpy as np

from fedadmm.admm.problem import Problem
from fedadmm.admm.state import State
from fedadmm.arrays import Floats
from fedadmm.kernels.flows import total_variation
from fedadmm.model.penalties import L1, L2

Solution = tuple[Floats, Floats]
"""θ per device and α_uv per edge, in the solver's basis."""

_DENSE = 400  # devices, up to which the graph's Laplacian is solved in a few milliseconds


def direct_start(problem: Problem) -> State | None:
    """θ, β and α at the minimiser, or None if this is not such a case."""
    task, edges = problem.task, problem.task.graph.edges
    plain = problem.l1 is None and problem.inside.all() and type(problem.objective.phi) in (L1, L2)
    if not (task.world.size == 1 and len(edges) and problem.lam > 0 and plain):
        return None
    if (found := _by_flows(problem) or _fully_fused(problem)) is None:
        return None
    theta, alpha = map(problem.outward, found)
    first, second = theta[edges[:, 0]], theta[edges[:, 1]]
    start = State({"theta": theta})
    start.per_edge["variables"] = np.stack([(first + second) / 2, first - second, alpha], axis=1)
    start.common["lam"] = np.array([problem.objective.lam])
    return start


def _by_flows(problem: Problem) -> Solution | None:
    """Where F falls apart into one total-variation problem per column."""
    task, graph = problem.task, problem.task.graph
    separable = task.p == 1 or (problem.objective.phi.coordinatewise and task.model.vector_target)
    if not (task.risk.quadratic and separable):
        return None
    theta = np.tile(problem.pooled, (graph.size, 1))
    masses = np.einsum("ujj->uj", problem.smooth.hessians(theta))
    if not masses.min() > 1e-8 * masses.max():
        return None
    targets = theta - problem.smooth.evaluate(theta)[1] / masses
    alpha, capacity = np.empty((len(graph.edges), task.p)), problem.lam * graph.weights
    for j in range(task.p):
        if (found := total_variation(graph.edges, capacity, masses[:, j], targets[:, j])) is None:
            return None
        theta[:, j], alpha[:, j] = found[0], -found[1]
    return theta, alpha


def _fully_fused(problem: Problem) -> Solution | None:
    """The pooled fit, if the electrical flow that balances its gradients keeps every α feasible."""
    graph = problem.task.graph
    if graph.size > _DENSE or graph.components.any() or problem.objective.centred:
        return None
    if graph.weights.max() > 1e6 * graph.weights.min():
        return None
    theta, (u, v) = np.tile(problem.pooled, (graph.size, 1)), graph.edges.T
    laplacian = np.zeros((graph.size, graph.size))
    laplacian[u, v] = laplacian[v, u] = -graph.weights
    np.fill_diagonal(laplacian, -laplacian.sum(axis=1))
    grounded = laplacian + graph.weights.mean() / graph.size
    potential = np.linalg.solve(grounded, problem.smooth.evaluate(theta)[1])
    drops = potential[u] - potential[v]
    dual_norm = np.inf if problem.objective.phi.coordinatewise else 2
    if np.linalg.norm(drops, dual_norm, axis=1).max() > problem.lam:
        return None
    return theta, graph.weights[:, None] * drops

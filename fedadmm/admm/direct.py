"""Starting at the minimiser, in the two cases where one process can find it without rounds.

The round loop still has to confirm the answer.
"""

import numpy as np

from fedadmm.admm.problem import Problem
from fedadmm.admm.state import State
from fedadmm.arrays import Floats, Ints
from fedadmm.kernels.dense import pivots
from fedadmm.kernels.flows import total_variation
from fedadmm.kernels.multigrid import Multigrid
from fedadmm.kernels.sparse import group_sums
from fedadmm.model.penalties import L1, L2
from fedadmm.problem.newton import minimize
from fedadmm.problem.smooth import Smooth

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
    """One fit per component, if a flow that balances its gradients is a feasible α."""
    task, graph = problem.task, problem.task.graph
    if graph.weights.max() > 1e6 * graph.weights.min():
        return None
    dual_norm = np.inf if problem.objective.phi.coordinatewise else 2
    parts, theta = _Components(problem.smooth, graph.components), task.everywhere(problem.pooled)
    gradients = problem.smooth.evaluate(theta)[1]
    # No device's edges can carry more than this, and its gradient is yet to move by about the mean.
    most = problem.lam * task.block.at_devices(graph.weights)
    most += 10 * np.linalg.norm(parts.means(gradients), dual_norm, axis=1)
    if (np.linalg.norm(gradients, dual_norm, axis=1) > most).any():
        return None
    if graph.components.any() or problem.objective.prior:
        if task.model.kinked or task.model.smoothness is not None:
            return None
        if (fits := parts.unique_fits(problem.start())) is None:
            return None
        theta, gradients = fits, problem.smooth.evaluate(fits)[1]
    drops = _flows(problem, parts.first, gradients - parts.means(gradients))
    if not np.linalg.norm(drops, dual_norm, axis=1).max() <= problem.lam:
        return None
    return theta, graph.weights[:, None] * drops


class _Components:
    """The sum of the devices' functions over each component, as a function of one θ for each."""

    def __init__(self, devices: Smooth, labels: Ints) -> None:
        self.devices, self.labels = devices, labels
        _, self.first, self.sizes = np.unique(labels, return_index=True, return_counts=True)

    def evaluate(self, theta: Floats, which: Ints | None = None) -> tuple[Floats, Floats]:
        members, at = self._members(which)
        values, gradients = self.devices.evaluate(theta[at], members)
        return group_sums(len(theta), at, values), group_sums(len(theta), at, gradients)

    def hessians(self, theta: Floats, which: Ints | None = None) -> Floats:
        members, at = self._members(which)
        return group_sums(len(theta), at, self.devices.hessians(theta[at], members))

    def means(self, values: Floats) -> Floats:
        """Per device, the mean row of its component."""
        return (group_sums(len(self.sizes), self.labels, values) / self.sizes[:, None])[self.labels]

    def unique_fits(self, start: Floats) -> Floats | None:
        """Per device, its component's minimiser, or None if the rows leave any of them open."""
        hessians = self.hessians(start[self.first])
        if not (pivots(hessians, 1e-300) > 1e-6 * np.einsum("ujj->uj", hessians) + 1e-300).all():
            return None
        found = minimize(self, start[self.first])
        return found.theta[self.labels] if found.converged.all() else None

    def _members(self, which: Ints | None) -> tuple[Ints | None, Ints]:
        """The devices of these components, and the place of each one's component among them."""
        if which is None or len(which) == len(self.sizes):
            return None, self.labels
        members = np.flatnonzero(np.isin(self.labels, which))
        return members, np.searchsorted(which, self.labels[members])


def _flows(problem: Problem, grounded: Ints, currents: Floats) -> Floats:
    """Per edge and unit of weight, a flow that takes the `currents` away from the devices.

    It is the electrical one, which is nearly the most even. A large graph conducts only along a
    spanning forest.
    """
    graph = problem.task.graph
    size, (u, v), weights = graph.size, graph.edges.T, graph.weights
    grounding = np.zeros(size)
    grounding[grounded] = weights.max()
    if size > _DENSE:
        links = problem.block.forest.edges
        weights = weights * np.isin(np.arange(len(weights)), links)
        tree = Multigrid(size, graph.edges[links], weights[links], np.ones(1))
        tree.factor(np.zeros((size, 1, 1)), grounding[:, None])
        nothing, columns = np.zeros((size, 1)), np.ascontiguousarray(currents.T)[:, :, None]
        potential = np.hstack([tree.respond(one, nothing, nothing, nothing) for one in columns])
    else:
        laplacian = np.diag(problem.block.at_devices(weights) + grounding)
        laplacian[u, v] = laplacian[v, u] = -weights
        potential = np.asarray(np.linalg.solve(laplacian, currents), np.float64)
    return np.asarray((potential[u] - potential[v]) * (weights > 0)[:, None])

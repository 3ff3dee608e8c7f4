"""Where a solve begins: at a plain fit, at an earlier one, or at the minimiser itself.

The minimiser is found without rounds where λ is ample to fuse each component of the graph whole.
The round loop still has to confirm that answer.
"""

import numpy as np

from fedadmm.admm.links import Links
from fedadmm.admm.problem import Problem
from fedadmm.admm.rho import Adapter, EdgeAdapter
from fedadmm.admm.state import State
from fedadmm.arrays import Flags, Floats, inner
from fedadmm.errors import InputError, some
from fedadmm.kernels.dense import apply, pseudo_inverses
from fedadmm.kernels.forest import spanning_forest
from fedadmm.kernels.multigrid import Multigrid
from fedadmm.model.penalties import L1, L2
from fedadmm.model.side_inputs import Reference
from fedadmm.problem.fits import null_fit, pooled_fit
from fedadmm.problem.newton import Minimum, newton
from fedadmm.problem.task import Groups, Task

JACOBI_STEPS = 10
_DENSE = 400  # devices, up to which the graph's Laplacian is solved in a few milliseconds
_UNEVEN = 1e6  # a wider ratio of edge weights leaves that solution too few digits
_STIFF = 1e6  # times ρ: the edge step then leaves θ where it is, and α is the penalty's slope there
_FUSED = 2.0  # times the first ρ, as adaptation would soon make it


def plain_theta(problem: Problem, start: str | None, exact: bool) -> Floats:
    """The null or the pooled fit, by name. Otherwise `exact` steps begin at the latter."""
    if start is None and exact:
        return problem.start()
    task, pooled = problem.task, start == "pooled" and problem.task.model.smoothness is None
    first = pooled_fit(task, problem.objective) if pooled else null_fit(task)
    return task.everywhere(problem.inward(first))


def earlier_theta(problem: Problem, earlier: Reference, cold: Floats) -> Floats | None:
    """In the solver's basis, with 0 for a new column. None if it fits the rows worse than `cold`,
    as after a change of units. Collective.
    """
    task, at = problem.task, {name: j for j, name in enumerate(earlier.columns or ())}
    source = np.array([at.get(name, -1) for name in task.columns])
    if not (source[task.slopes | ~task.slopes.any()] >= 0).any():
        raise InputError(
            f"--start has {some(at)}, but this fit has {some(task.columns)}. Start from a fit of "
            "the same model."
        )
    theta = problem.inward(task.scaling.standardized(earlier.values[:, source] * (source >= 0)))
    with np.errstate(over="ignore", invalid="ignore"):
        gain = problem.smooth.evaluate(cold)[0].sum() - problem.smooth.evaluate(theta)[0].sum()
    return theta if task.world.sum(gain) >= 0 else None


def go_on(links: Links, adapter: Adapter | None, theta: Floats) -> None:
    """Begin the links at an earlier fit's θ, which tells much of α and of a good ρ. Collective.

    ADMM is fastest where ρ is the geometric mean of the two curvatures that it balances: the rows',
    which the first ρ stands for, and the penalty's, which is |α| over the gap.
    """
    edges, start, rho = links.edges, State({"theta": theta}), links.edges.rho.copy()
    edges.rho *= _STIFF
    Links.begin(links, theta, start)
    variables = links.variables()
    variables[:, 2, np.isinf(links.problem.stiffness)] = 0  # a shared column has no slope
    edges.rho[:] = rho
    if isinstance(adapter, EdgeAdapter) and not links.joint:
        gap, alpha = variables[:, 1] ** 2 @ edges.metric, variables[:, 2] ** 2 @ (1 / edges.metric)
        curvature = np.sqrt(np.divide(alpha, gap, np.full_like(gap, np.inf), where=gap > 1e-200))
        suited = np.clip(np.sqrt(adapter.first_rho * curvature), adapter.lowest, _FUSED * rho)
        links.set_rho(suited)
        adapter.seen, adapter.due = variables.copy(), 8
    start.per_edge["variables"] = links.exported(variables)
    start.common["lam"] = np.array([links.problem.objective.lam])
    links.begin(theta, start)


def direct_start(problem: Problem) -> State | None:
    """θ, β and α at the minimiser, if a feasible α balances the fused fit's gradients.

    Ranks would share those gradients, so only a tuned fit of rows that the root has read tries it.
    """
    task, graph, objective = problem.task, problem.task.graph, problem.objective
    allowed = task.world.size == 1 or (objective.prior and not task.federation.min_count)
    plain = problem.l1 is None and problem.inside.all() and type(objective.phi) in (L1, L2)
    if not (allowed and len(graph.edges) and problem.lam > 0 and plain):
        return None
    if graph.weights.max() > _UNEVEN * graph.weights.min() or problem.by_term:
        return None
    dual_norm = np.inf if objective.phi.coordinatewise else 2
    groups, theta = Groups(task, graph.components), task.everywhere(problem.pooled)
    sizes = groups.sums(np.ones((task.count, 1)))
    gradients = problem.smooth.evaluate(theta)[1]
    # No device's edges can carry more than this, and its gradient is yet to move by about the mean.
    most = problem.lam * task.block.at_devices(task.block.weights)
    most += 10 * np.linalg.norm(groups.sums(gradients) / sizes, dual_norm, axis=1)
    if task.world.max((np.linalg.norm(gradients, dual_norm, axis=1) > most).any()):
        return None
    if graph.components.any() or objective.prior:  # otherwise the fused fit is the pooled one
        if task.model.kinked or task.model.smoothness is not None:
            return None
        theta, converged, _ = shifted(problem, problem.start())
        if task.world.max(not converged.all()):
            return None
        gradients = problem.smooth.evaluate(theta)[1]
    drops = _flows(task, gradients - groups.sums(gradients) / sizes)
    if task.world.max(not np.linalg.norm(drops, dual_norm, axis=1).max(initial=0) <= problem.lam):
        return None
    theta, alpha = problem.outward(theta), problem.outward(task.block.weights[:, None] * drops)
    start, beta = State({"theta": theta}), theta[task.block.ends[:, 0]]
    start.per_edge["variables"] = np.stack([beta, np.zeros_like(beta), alpha], axis=1)
    start.common["lam"] = np.array([objective.lam])
    return start


def shifted(problem: Problem, theta: Floats, tol: float = 1e-13) -> Minimum:
    """θ, with each component moved as one to where its rows fit best. Collective.

    That changes no difference across an edge. What the rows leave open stays as it is.
    """
    groups = Groups(problem.task, problem.task.graph.components)

    def evaluate(shift: Floats, todo: Flags) -> tuple[Floats, Floats]:
        values, gradients = problem.terms.evaluate(theta + shift[groups.of])
        return groups.totals(values), groups.totals(gradients)

    def direction(shift: Floats, gradients: Floats, todo: Flags) -> tuple[Floats, Floats]:
        hessians = groups.totals(problem.smooth.hessians(theta + shift[groups.of]))
        step = -apply(pseudo_inverses(hessians), gradients)
        return step, -inner(gradients, step)

    start, atol = np.zeros((groups.count, theta.shape[1])), tol * (1e-3 * problem.least_scale) ** 2
    found = newton(evaluate, direction, start, tol=tol, atol=atol, world=problem.world)
    return found._replace(theta=theta + found.theta[groups.of])


def diffused(task: Task, currents: Floats, steps: int) -> tuple[Floats, Floats, float]:
    """Potentials by Jacobi's method, while it gains; the `currents` that they leave; and a bound on
    the flow per unit of weight if one edge had to carry all of those too. Collective."""
    block, weakest = task.block, task.graph.weights.min()
    groups, degree = Groups(task, task.graph.components), block.at_devices(block.weights)[:, None]
    best = potential, left, _ = np.zeros_like(currents), currents, np.inf
    for step in range(steps + 1):
        if step:
            potential = potential + left / (degree + weakest)  # which is exact in a clique
            left = currents - degree * potential + block.neighbour_sums(potential)
        parts = 2 * np.linalg.norm(potential, axis=1), groups.totals(np.linalg.norm(left, axis=1))
        flow, rest = task.world.max([part.max(initial=0) for part in parts])
        if flow + rest / weakest >= 0.9 * best[2]:
            break
        best = potential, left, float(flow + rest / weakest)
    return best


def _flows(task: Task, currents: Floats) -> Floats:
    """Per own edge and unit of weight, a flow that takes the `currents` away from the devices.

    It is the electrical one, which is nearly the most even. On a large graph, what is not
    soon `diffused` goes along a spanning forest. The currents must sum to zero in each component.
    """
    graph, own, size = task.graph, task.block.edges, task.graph.size
    grounding, weights = np.zeros(size), graph.weights
    grounding[np.unique(graph.components, return_index=True)[1]] = weights.max()
    parts = diffused(task, currents, JACOBI_STEPS * (size > _DENSE))[:2]
    first, currents = map(task.federation.allgather, parts)
    if size > _DENSE:
        links = spanning_forest(size, graph.edges).edges
        weights = weights * np.isin(np.arange(len(weights)), links)
        tree = Multigrid(size, graph.edges[links], weights[links], np.ones(1))
        tree.factor(np.zeros((size, 1, 1)), grounding[:, None])
        potential = tree.solve(np.ascontiguousarray(currents.T)[:, :, None])[:, :, 0].T
    else:
        laplacian = np.diag(np.bincount(graph.edges.ravel(), weights.repeat(2), size) + grounding)
        laplacian[*graph.edges.T] = laplacian[*graph.edges.T[::-1]] = -weights
        potential = np.asarray(np.linalg.solve(laplacian, currents), np.float64)
    (u, v), carries = graph.edges[own].T, weights[own, None] > 0
    return np.asarray((potential[u] - potential[v]) * carries + first[u] - first[v])

"""From a finished run to an estimate: clusters, equal coefficients within them, and F."""

import numpy as np

from fedadmm.admm.loop import Run
from fedadmm.admm.nodes.sgd import SgdNodes
from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import Notes, counted, some
from fedadmm.kernels.components import components
from fedadmm.model.estimate import Estimate, Status
from fedadmm.model.graph import Graph
from fedadmm.problem.fits import device_terms
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

_CHUNK = 2**16  # edges at a time, since the root has all of them
_NOISE_WIDTHS = 0.7  # under sgd, ends closer than this many of their iterates' scatters are fused


def finish(run: Run, notes: Notes) -> Estimate:
    """Collective: the root gathers θ and which edges fused, and hands back the final θ."""
    task, objective, plan = run.task, run.objective, run.plan
    federation, graph = task.federation, task.graph
    theta, sizes = federation.gather(run.theta()), federation.gather(task.rows.sizes)
    equal = _equal_columns(run, theta)
    estimate = Estimate(theta, Status.CONVERGED if run.converged else Status.ROUND_LIMIT, run.round)
    if task.world.is_root:
        inside = run.problem.inside
        fused = equal[:, inside].all(axis=1) & inside.any()
        estimate.clusters = components(graph.size, graph.edges[fused])
        ends = estimate.clusters[graph.edges]
        estimate.edge_columns["fused"] = (ends[:, 0] == ends[:, 1]).astype(np.int64)
        if run.converged:
            _level(theta, graph, equal, objective.l1 > 0)
        _fill_rowless(theta, run, sizes > 0, notes)
    estimate.theta = federation.scatter(theta)
    estimate.objective = objective_value(task, objective, estimate.theta, theta)
    estimate.chosen |= plan.chosen()
    estimate.tables["trace"] = run.trace()
    estimate.details["clusters_approximate"] = not run.converged
    if plan.attendance is not None:
        estimate.tables["attendance"] = run.roster.history()
        estimate.device_columns["present"] = federation.gather(run.roster.attended / run.round)
    if not run.converged and plan.solver != "sgd" and run.latest is not None:
        estimate.stopped_short = plan.solver == "exact"
        worst = np.argsort(-federation.gather(run.latest.errors), kind="stable")[:3]
        remedy = "add a --ridge" if plan.solver == "exact" else "--batch-size"
        notes.warn(
            f"Not converged after {counted(run.round, 'round')}: the residual is "
            f"{run.latest.residual:.1e} against a tolerance of {plan.tol:g}. Furthest from "
            f"balance: {some(graph.named(worst))}. Raise --rounds, or {remedy}."
        )
    _caution(run, notes)
    return estimate


def _caution(run: Run, notes: Notes) -> None:
    """Say what the user of a stochastic solver might otherwise misread."""
    plan = run.plan
    if plan.solver == "saga" and plan.absence.ipw:
        notes.say(
            "saga is unbiased without weights, so --ipw has no effect. It is for --solver sgd."
        )
    if not isinstance(run.nodes, SgdNodes):
        return
    if plan.absence.ipw == "off" and plan.absence.absence == "idle":
        notes.warn("With --ipw off, sgd is biased: often absent devices count for too little.")
    slow = run.task.names_where(run.nodes.rounds_needed() > max(run.round, 1000))
    if slow and plan.step is None:
        notes.warn(
            f"After {counted(run.round, 'round')}, sgd may still be far from the minimiser on "
            f"{some(slow)}: it is slow on collinear or uneven predictors. Use --solver saga or "
            "exact, or raise --rounds."
        )


def objective_value(task: Task, objective: Objective, own: Floats, whole: Floats) -> float:
    """F, given θ per own device and, on the root, for all devices."""
    terms = device_terms(task, objective)
    value = terms.evaluate(own)[0].sum() + objective.l1 * terms.share @ (np.abs(own) @ task.slopes)
    if task.world.is_root:
        for first in range(0, len(task.graph.edges), _CHUNK):
            part = slice(first, first + _CHUNK)
            u, v = task.graph.edges[part].T
            value += objective.edge_terms(task, whole[u] - whole[v]) @ task.graph.weights[part]
    return float(task.world.sum(value))


def _equal_columns(run: Run, theta: Floats) -> Flags:
    """On the root, (E, p): where the edge step gives both ends the very same value."""
    task, problem = run.task, run.problem
    if isinstance(run.nodes, SgdNodes):
        scatter = task.federation.gather(run.nodes.scatter)
        u, v = task.graph.edges.T if task.world.is_root else np.zeros((2, 0), np.int64)
        near = np.square(theta[u] - theta[v]) @ problem.inside
        fuses = run.objective.lam > 0 and run.objective.phi.fuses
        return np.outer(
            fuses & (near <= _NOISE_WIDTHS**2 * (scatter[u] + scatter[v])), problem.inside
        )
    # A dual variable on the rim of its ball leaves a difference that only tends to zero.
    tied = run.converged and run.objective.phi.fuses and run.objective.lam > 0
    slack = tied * min(run.plan.tol, 1e-8) * problem.spread / np.sqrt(problem.norm)
    own = np.abs(run.links.audit(run.nodes.theta).differences) <= slack
    if not run.objective.phi.coordinatewise:
        own[:, problem.inside] = own[:, problem.inside].all(axis=1, keepdims=True)
    equal = np.zeros((len(task.graph.edges) if task.world.is_root else 0, task.p), dtype=bool)
    for edges, part in task.world.gather((task.block.edges, own)):
        equal[edges] = part
    return equal


def _level(theta: Floats, graph: Graph, equal: Flags, sparse: bool) -> None:
    """Replace values that are equal up to the tolerance by their mean, in place."""
    labels: Ints = np.arange(graph.size)
    for j, column in enumerate(theta.T):
        if j == 0 or not np.array_equal(equal[:, j], equal[:, j - 1]):
            labels = components(graph.size, graph.edges[equal[:, j]])
            sizes = np.bincount(labels)
        means = np.bincount(labels, column) / sizes
        if sparse:
            means[labels[column == 0]] = 0
        column[:] = means[labels]


def _fill_rowless(theta: Floats, run: Run, filled: Flags, notes: Notes) -> None:
    """Settle the coefficients on which F does not depend, in place."""
    if filled.all():
        return
    graph = run.task.graph
    stranded = ~np.isin(graph.components, graph.components[filled])
    if stranded.any():
        theta[stranded] = run.problem.outward(run.problem.pooled)
        notes.warn(
            f"No rows and no path to a device with rows, so given the pooled fit: "
            f"{some(graph.named(np.flatnonzero(stranded)))}."
        )
    loose, unknown = ~run.objective.tied(run.task), ~filled & ~stranded
    if loose.any() and unknown.any():
        theta[np.ix_(unknown, loose)] = _harmonic(graph, unknown, theta[:, loose])


def _harmonic(graph: Graph, unknown: Flags, values: Floats) -> Floats:
    """Values for the `unknown` devices at which each is the weighted mean of its neighbours."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    u, v = graph.edges.T
    half = sparse.csr_array((graph.weights, (u, v)), shape=(graph.size, graph.size))
    rows = (half + half.T)[unknown]
    laplacian = sparse.diags_array(rows.sum(axis=1)) - rows[:, unknown]
    solution: Floats = splu(laplacian.tocsc()).solve(rows[:, ~unknown] @ values[~unknown])
    return solution

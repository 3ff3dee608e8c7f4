"""From a finished run to an estimate: clusters, equal coefficients within them, and F."""

import numpy as np

from fedadmm.admm.ends import Ends
from fedadmm.admm.loop import Run
from fedadmm.admm.plan import Plan
from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import Notes, counted, some
from fedadmm.kernels.components import components
from fedadmm.model.estimate import Estimate, Status
from fedadmm.model.graph import Graph
from fedadmm.problem.fits import device_terms
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

_CHUNK = 2**16  # edges at a time, since the root has all of them


def finish(run: Run, notes: Notes) -> Estimate:
    """Collective: the root gathers θ and which edges fused, and hands back the final θ."""
    task, objective, plan = run.task, run.objective, run.plan
    federation, graph, nodes, last = task.federation, task.graph, run.nodes, run.monitor.latest
    theta, sizes = federation.gather(run.theta()), federation.gather(task.sizes)
    edges = graph.edges if task.world.is_root else graph.edges[:0]
    equal = nodes.equal_columns(theta, edges, plan.tol if run.converged else 0.0)
    status = Status.CONVERGED if run.converged else Status.ROUND_LIMIT
    estimate = Estimate(theta, Status.STOPPED if run.stopped else status, run.round)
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
    estimate.tables["trace"] = run.trace.table()
    estimate.tables["trace"]["objective"][-1] = estimate.objective  # at the θ that is reported
    estimate.details["clusters_approximate"] = not run.converged
    if plan.attendance is not None:
        estimate.tables["attendance"] = run.presence.history()
        estimate.device_columns["present"] = federation.gather(run.presence.attended / run.round)
    if not (run.converged or run.stopped) and nodes.reaches_tolerance and last is not None:
        estimate.stopped_short = not nodes.stochastic
        worst = np.argsort(-federation.gather(last.errors), kind="stable")[:3]
        notes.warn(
            f"Not converged after {counted(run.round, 'round')}: the residual is "
            f"{last.residual:.1e} against a tolerance of {plan.tol:g}. Furthest from "
            f"balance: {some(graph.named(worst))}. Raise --rounds, or {nodes.if_slow}.",
            unconverged=True,
        )
    if not run.converged:
        run.presence.caution(notes)
    if plan.tol != Plan.tol and not nodes.reaches_tolerance:
        notes.warn(
            "sgd runs all its --rounds, so --tol has no effect. Drop it, or use --solver saga."
        )
    if isinstance(run.links, Ends):
        run.links.screen.caution(run.round, notes)
    nodes.caution(notes)
    return estimate


def objective_value(task: Task, objective: Objective, own: Floats, whole: Floats) -> float:
    """F, given θ per own device and, on the root, for all devices."""
    terms = device_terms(task, objective)
    value = terms.evaluate(own)[0].sum() + objective.l1 * terms.share @ (np.abs(own) @ task.slopes)
    if task.world.is_root:
        ties = objective.ties(task)
        for first in range(0, len(task.graph.edges), _CHUNK):
            part = slice(first, first + _CHUNK)
            pairs, weights = task.graph.edges[part], task.graph.weights[part]
            value += objective.edge_terms(ties, pairs, np.subtract(*whole[pairs.T])) @ weights
    return float(task.world.sum(value))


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

"""A posterior as the objective F that ADMM solves.

F is minus the log-posterior over the rows' weight, in terms of the devices' own risks. What the
posterior has beyond those (design effects, case mix, correlations) is made up for by where each
device is pulled, so that the minimiser of F is the posterior mode.
"""

from dataclasses import replace

import numpy as np

from fedadmm.admm.start import JACOBI_STEPS, diffused
from fedadmm.admm.state import State
from fedadmm.arrays import Columns, Flags, Floats, Ints
from fedadmm.posterior.by_term import TermClusters
from fedadmm.posterior.field import Field
from fedadmm.posterior.gaussian import Posterior
from fedadmm.posterior.moments import moments_of
from fedadmm.problem.objective import Objective, Prior
from fedadmm.problem.task import Groups, Task
from fedadmm.tuning import Choice, on_grid

FUSING = {"alike": "l2", "clusters": "l2", "by-term": "l1"}
"""The structures that fuse, with their penalties."""
_LEAST_FORCE = 1e-9  # against θ; without noise, the forces are rounding errors
_FIRMEST = 1e4  # no pull need weigh more than so many times all rows


def posed(task: Task, fit: Posterior, name: str, given: Objective, smoothed: Flags) -> Choice:
    """`task` has the edges that the prior has, and a field the `smoothed` columns. Collective."""
    prior, shared = fit.prior, fit.prior.shared
    shares, unit, forces = _in_terms_of_risks(fit)
    firmest = _FIRMEST * fit.likelihood.rows / prior.units
    pull, lam, ties = 1 / np.maximum(prior.variances, 1 / firmest), 0.0, None
    by_term = None
    fused, sizes = (prior.own == 0) & (name in FUSING), np.ones((task.count, task.p))
    if isinstance(shared, Field):
        strength, ties, _ = shared.strengths
        pull = np.where(smoothed, np.minimum(strength, firmest), pull)
        ties = np.minimum(ties, firmest) * smoothed / unit
        forces -= ties * shared.roughness(fit.mean[:, :, None])[:, :, 0]
        lam = on_grid(float(np.exp(np.log(ties[smoothed]).mean())))
        ties /= lam
    elif name in FUSING:
        labels = task.graph.components if prior.clusters is None else prior.clusters
        if not labels.any():  # fusion alone makes one value, and a row's weight will do
            pull = np.where(prior.variances == 0, 1 / prior.units, pull)
        partitions = [(labels, fused)]
        if isinstance(shared, TermClusters):
            by_term = np.where(shared.variances > 0, shared.labels, labels[:, None])
            by_term[:, ~fused] = np.arange(len(labels))[:, None]
            partitions = [(by_term[:, j], np.arange(task.p) == j) for j in np.flatnonzero(fused)]
        # The user's own terms of F add forces that the posterior does not know of.
        known = given.weighting == "sample" and not (given.pull or given.l1)
        for labels, columns in partitions:
            groups, own = Groups(task, labels), forces[:, columns]
            sizes[:, columns] = groups.sums(sizes[:, columns])
            forces[:, columns] = common = groups.sums(own) / sizes[:, columns]
            lam = max(lam, _fusing(task, labels, own - common * known, known, fit.mean))
    pulls = pull / sizes / unit
    np.divide(1 / unit, prior.apart, out=pulls, where=prior.apart > 0)
    centres, average = fit.mean - forces / pulls, fit.beta[: task.p]
    more = given.pull * shares[:, None]
    centres += more / (pulls + more) * (average - centres)
    shares = np.full(task.count, 1 / task.filled) if given.weighting == "device" else shares
    terms = Prior(shares, pulls + more, centres, average, fit.mean, ties, by_term)
    objective = replace(given, lam=lam, prior=terms)
    if name in FUSING and not fused[~task.slopes].all() and given.intercept_lam is None:
        objective = replace(objective, intercept="free")
    strengths: Columns = {"term": list(task.columns), "centre": average, "pull": pull / unit}
    strengths["tie"] = np.full(task.p, np.nan) if ties is None else ties
    everyone = dict(zip(task.columns, task.federation.gather(centres).T, strict=True))
    tables = {"strengths": strengths, "centres": {"device": list(task.graph.names)} | everyone}
    return Choice(objective, None, name, tables, start=_start(task, objective, fit.mean))


def _in_terms_of_risks(fit: Posterior) -> tuple[Floats, Floats, Floats]:
    """The shares; what F's 1 is worth to the posterior in each column; and the prior's forces."""
    task, regular, corrected = fit.likelihood.task, fit.prior.regular, fit.likelihood.at(fit.mean)
    weights, weight = corrected.weights, corrected.weights * task.risk.mass
    # F has each device's summed loss times its weight, as if the rows were what the model says.
    gradients, information, _ = moments_of(task.risk, fit.mean).scores(None)
    both = corrected.hessians, (weights * corrected.noise.curvatures)[:, None, None] * information
    true, plain = task.world.sum([np.einsum("ujj->j", one[regular]) for one in both])
    total = float(task.world.sum(weight @ regular))
    unit = total * np.where((true != 0) & (plain != 0), true / (plain + 1e-300), 1.0)
    forces = -weights[:, None] * gradients / total
    if task.model.kinked:  # the mode is at a kink, where only the prior knows the subgradient
        forces += (fit.forces + corrected.gradients) / unit
    return np.where(weight > 0, weight / total, 1 / task.filled), unit, forces


def _fusing(task: Task, labels: Ints, forces: Floats, known: bool, theta: Floats) -> float:
    """A λ at which all of each cluster fuses, and little more: it bounds a bad sender's pull."""
    within = np.equal(*labels[task.graph.edges.T])
    if not within.any():
        return 0.0
    task = task if within.all() else task.with_graph(task.graph.keeping_edges(within))
    bound = diffused(task, forces, JACOBI_STEPS if known else 0)[2]
    rounding = _LEAST_FORCE * float(task.world.max(np.abs(theta).max(initial=0)))
    return on_grid(max(bound, rounding / task.graph.weights.min()) or 1.0, 1)


def _start(task: Task, objective: Objective, theta: Floats) -> State:
    """ADMM's variables at the mode. Where edges fuse, it has yet to find what each one carries."""
    start = State({"theta": theta})
    if objective.prior and objective.prior.ties is not None:
        block, stiffness = task.block, objective.ties(task)[1]
        ends = theta[block.ends]
        ends[block.cut, 1] = block.from_neighbours(ends[block.cut, 0])
        gaps = np.where(block.turned, -1, 1)[:, None] * (ends[:, 0] - ends[:, 1])
        pulls = task.filled * np.outer(block.weights, np.where(stiffness < np.inf, stiffness, 0))
        start.per_edge["variables"] = np.stack([ends.mean(axis=1), gaps, -pulls * gaps], axis=1)
        start.common["lam"] = np.array([objective.lam])
    return start

"""`--lam auto` by marginal likelihood: the most probable structure, as the F that ADMM solves.

F is minus the log-posterior over the rows' weight, in terms of the devices' own risks. What the
posterior has beyond those (design effects, case mix, correlations) is made up for by where each
device is pulled, so that the minimiser of F is the posterior mode.
"""

from dataclasses import replace

import numpy as np

from fedadmm.admm.start import JACOBI_STEPS, diffused
from fedadmm.admm.state import State
from fedadmm.arrays import Columns, Flags, Floats, Ints
from fedadmm.errors import InputError, Notes
from fedadmm.model.estimate import Estimate
from fedadmm.model.graph import Complete
from fedadmm.options.fit import NetworkFusionOptions
from fedadmm.posterior.by_term import TermClusters, labels_by_term, misplacement, partitions_of
from fedadmm.posterior.constants import NEGLIGIBLE_CHANCE
from fedadmm.posterior.field import Field
from fedadmm.posterior.findings import add_findings, describe
from fedadmm.posterior.gaussian import Posterior
from fedadmm.posterior.mode import reported
from fedadmm.posterior.moments import moments_of
from fedadmm.posterior.partitions import numbered
from fedadmm.posterior.population import Population
from fedadmm.posterior.structures import Structures
from fedadmm.problem.objective import Objective, Prior
from fedadmm.problem.task import Groups, Task
from fedadmm.tuning import Choice, Show, as_flags, on_grid

_FAR_BEHIND = 20.0  # in log-evidence
_FUSING = {"alike": "l2", "clusters": "l2", "by-term": "l1"}
"""The structures that fuse, with their penalties."""
_LEAST_FORCE = 1e-9  # against θ; without noise, the forces are rounding errors
_FIRMEST = 1e4  # no pull need weigh more than so many times all rows


class Evidence:
    """Every structure that the data and the user's settings admit. Every method is collective."""

    def __init__(self, task: Task, options: NetworkFusionOptions, show: Show) -> None:
        self.task, self.options, self.given = task, options, Objective.of(options)
        show(0.05, "tuning: independent differences")
        # An intercept that is only to be smooth is each device's own, under a prior.
        smooth = self.given.intercept == "smooth"
        columns = replace(self.given, intercept="fused") if smooth else self.given
        ridge = None if options.ridge is None else options.ridge == "auto"
        self.population = Population(task, columns, ridge)
        own_levels = options.intercept in (None, "smooth")
        self.structures = Structures(self.population, own_levels, show, options.structure)
        odds = self.structures.log_odds
        self.name = max(filter(self._admits, odds), key=odds.__getitem__)
        self._final: dict[str, Posterior] = {}

    def choice(self, notes: Notes, thin: bool) -> Choice:
        """The F of the structure that the user has asked for, or else of the most probable."""
        options, chances = self.options, self.structures.chances
        if options.structure:
            self.name = self._asked_for(options.structure, notes)
        elif chances[self.name] < 0.01:
            notes.warn(
                f"The devices differ as under --structure {max(chances, key=chances.__getitem__)}, "
                "which your --penalty rules out. Drop that, or add --folds 5 to choose "
                "λ by cross-validation."
            )
        choice = self.posed(self.name, thin)
        if not isinstance(options.lam, str):
            return replace(choice, objective=replace(choice.objective, lam=options.lam))
        lam = {} if choice.task and choice.kept is None else {"lam": choice.objective.lam}
        flags = as_flags({"structure": self.name} | lam)
        choice.tables["search"], choice.tuning = self._table(), {"flags": flags}
        notes.say(
            f"The marginal likelihood chose these flags, which repeat the fit:\n      {flags}"
        )
        return choice

    def final(self, name: str) -> Posterior:
        if name not in self._final:
            self._final[name] = reported(self.structures.fits[name])
        return self._final[name]

    def describe(self, estimate: Estimate, notes: Notes) -> None:
        """A structure that is far behind could not have won, however its iterations ended."""
        fits, final = self.structures.fits, self.final(self.name)
        least = fits[self.name].evidence - _FAR_BEHIND
        near = [fit for fit in fits.values() if fit.evidence > least]
        describe(self.population, [final, *near], estimate, notes)

    def add_findings(self, estimate: Estimate, notes: Notes) -> None:
        structures, chances = self.structures, self.structures.chances.copy()
        fits = structures.fits | self._final
        chances["independent"] += chances.pop("alike")
        answers = [
            (chance, fits[name], misplacement(structures.task, fits[name], structures.partitions))
            for name, chance in chances.items()
            if chance > NEGLIGIBLE_CHANCE
        ]
        add_findings(structures.variation, fits[self.name], answers, estimate, self.options, notes)
        labels = labels_by_term(fits[self.name])
        if self.task.world.is_root:
            estimate.tables["intervals"]["cluster"] = labels.ravel()

    def posed(self, name: str, thin: bool = False) -> Choice:
        """If it may be `thin`, F has only a few of the edges of a large complete graph."""
        fit, options, task, graph = self.final(name), self.options, self.task, None
        penalty = options.penalty or _FUSING.get(name, "squared")
        given = replace(self.given, penalty=penalty, weighting=options.weighting or "sample")
        regular = task.federation.allgather(fit.prior.regular)
        if (labels := fit.prior.clusters) is None:
            labels = np.where(regular, 0, 1 + np.arange(len(regular)))
        if thin and isinstance(task.graph, Complete):
            parts = [labels, *partitions_of(fit)]
            parts.append(numbered(np.column_stack(parts)))  # those alike in all terms
            kept, graph = None, task.graph.spanning(*parts * (name in _FUSING))
        else:
            kept = np.equal(*labels[task.graph.edges.T]) if labels.any() else None
        edges = graph if kept is None else task.graph.keeping_edges(kept)
        task = task.with_graph(edges) if edges else task
        choice = _posed(task, fit, name, given, self.population.design.shareable)
        return replace(choice, kept=kept, task=task if edges else None)

    def _admits(self, name: str) -> bool:
        """Whether the user's penalty can give this structure."""
        penalty = self.options.penalty
        if name == "by-term":
            return penalty in (None, "l1")
        return not penalty or name == "independent" or (name in _FUSING) != (penalty == "squared")

    def _asked_for(self, name: str, notes: Notes) -> str:
        if not self._admits(name):
            penalty = self.options.penalty
            raise InputError(f"--structure {name} does not go with --penalty {penalty}. Drop one.")
        if name in self.structures.fits:
            return name
        if name == "smooth":
            notes.warn(
                "No devices are nearer than others on this graph, so they differ independently."
            )
            return "independent"
        instead = max(("alike", "independent"), key=self.structures.log_odds.__getitem__)
        notes.warn(f"No clusters were found, so this is the fit of --structure {instead}.")
        return instead

    def _table(self) -> Columns:
        fits, size = self.structures.fits, self.task.graph.size
        counts = {name: int(np.max(partitions_of(fits[name]), initial=0)) + 1 for name in fits}
        return {
            "structure": list(fits),
            "clusters": [counts[name] if name in _FUSING else size for name in fits],
            "log_evidence": [fit.evidence - fits[self.name].evidence for fit in fits.values()],
            "probability": list(self.structures.chances.values()),
            "chosen": [int(name == self.name) for name in fits],
        }


def _posed(task: Task, fit: Posterior, name: str, given: Objective, smoothed: Flags) -> Choice:
    """`task` has the edges that the prior has, and a field the `smoothed` columns. Collective."""
    prior, shared = fit.prior, fit.prior.shared
    shares, unit, forces = _in_terms_of_risks(fit)
    firmest = _FIRMEST * fit.likelihood.rows / prior.units
    pull, lam, ties = 1 / np.maximum(prior.variances, 1 / firmest), 0.0, None
    by_term = None
    fused, sizes = (prior.own == 0) & (name in _FUSING), np.ones((task.count, task.p))
    if isinstance(shared, Field):
        strength, ties, _ = shared.strengths
        pull = np.where(smoothed, np.minimum(strength, firmest), pull)
        ties = np.minimum(ties, firmest) * smoothed / unit
        forces -= ties * shared.roughness(fit.mean[:, :, None])[:, :, 0]
        lam = on_grid(float(np.exp(np.log(ties[smoothed]).mean())))
        ties /= lam
    elif name in _FUSING:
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
    if name in _FUSING and not fused[~task.slopes].all() and given.intercept_lam is None:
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

"""`--lam auto` by marginal likelihood: the most probable structure that the options admit."""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Columns
from fedadmm.errors import InputError, Notes
from fedadmm.methods.posed import FUSING, posed
from fedadmm.model.estimate import Estimate
from fedadmm.model.graph import Complete
from fedadmm.options.fit import NetworkFusionOptions
from fedadmm.posterior.by_term import labels_by_term, misplacement, partitions_of
from fedadmm.posterior.constants import NEGLIGIBLE_CHANCE
from fedadmm.posterior.findings import add_findings, describe
from fedadmm.posterior.gaussian import Posterior
from fedadmm.posterior.mode import reported
from fedadmm.posterior.partitions import numbered
from fedadmm.posterior.population import Population
from fedadmm.posterior.structures import Structures
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task
from fedadmm.tuning import Choice, Show, as_flags

_FAR_BEHIND = 20.0  # in log-evidence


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

    def choice(self, notes: Notes) -> Choice:
        """The F of the structure that the user has asked for, or else of the most probable."""
        options, chances = self.options, self.structures.probabilities()
        if options.structure:
            self.name = self._asked_for(options.structure, notes)
        elif chances[self.name] < 0.01:
            notes.warn(
                f"The devices differ as under --structure {max(chances, key=chances.__getitem__)}, "
                "which your --penalty rules out. Drop that, or add --folds 5 to choose "
                "λ by cross-validation."
            )
        choice = self.posed(self.name, thin=True)
        if not isinstance(options.lam, str):
            return replace(choice, objective=replace(choice.objective, lam=options.lam))
        lam = {} if choice.graph else {"lam": choice.objective.lam}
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
        structures, chances = self.structures, self.structures.probabilities()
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
        penalty = options.penalty or FUSING.get(name, "squared")
        given = replace(self.given, penalty=penalty, weighting=options.weighting or "sample")
        regular = task.federation.allgather(fit.prior.regular)
        if (labels := fit.prior.clusters) is None:
            labels = np.where(regular, 0, 1 + np.arange(len(regular)))
        if thin and isinstance(task.graph, Complete):
            parts = [labels, *partitions_of(fit)]
            parts.append(numbered(np.column_stack(parts)))  # those alike in all terms
            kept, graph = None, task.graph.spanning(*parts * (name in FUSING))
        else:
            kept = np.equal(*labels[task.graph.edges.T]) if labels.any() else None
        edges = graph if kept is None else task.graph.keeping_edges(kept)
        task = task.with_graph(edges) if edges else task
        choice = posed(task, fit, name, given, self.population.design.shareable)
        return replace(choice, kept=kept, graph=graph)

    def _admits(self, name: str) -> bool:
        """Whether the user's penalty can give this structure."""
        penalty = self.options.penalty
        if name == "by-term":
            return penalty in (None, "l1")
        return not penalty or name == "independent" or (name in FUSING) != (penalty == "squared")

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
        fits, counts = self.structures.fits, {"alike": 1}
        for name in fits.keys() & {"clusters", "by-term"}:
            counts[name] = int(np.max(partitions_of(fits[name]), initial=0)) + 1
        return {
            "structure": list(fits),
            "clusters": [counts.get(name, self.task.graph.size) for name in fits],
            "log_evidence": [fit.evidence - fits[self.name].evidence for fit in fits.values()],
            "probability": list(self.structures.probabilities().values()),
            "chosen": [int(name == self.name) for name in fits],
        }

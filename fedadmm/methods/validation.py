"""`--lam auto` by cross-validation: for users who ask for folds, and risks without a likelihood."""

import math
from dataclasses import replace

import numpy as np

from fedadmm.admm.finish import finish
from fedadmm.arrays import Columns, Floats
from fedadmm.errors import Notes, counted
from fedadmm.inference.edge_selection import select_edges
from fedadmm.methods.choice import Choice, Show
from fedadmm.methods.path import WarmStarts
from fedadmm.methods.structure import Evidence
from fedadmm.options.fit import NetworkFusionOptions
from fedadmm.problem.existence import has_local_minimisers, require_minimiser
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task
from fedadmm.tuning import DECADE, Search, Setting, Split, on_grid

_TABLED = ("penalty", "lam", "ridge", "pull", "weighting", "intercept", "intercept_lam")
_TYPICAL_CANDIDATES = 40


class Validation(Search):
    """Tries plain fusion, and smoothing with a pull.

    `task` has all edges, and `solved` those that the user's edge tests have kept.
    """

    def __init__(self, task: Task, solved: Task, options: NetworkFusionOptions, show: Show) -> None:
        super().__init__(task, options, self._fit)
        self.task, self.options, self.show = solved, options, show
        self.objective = Objective.of(options)
        self.given, self.fits = _tabled(self.objective), dict[Split, WarmStarts]()
        for split in self.folds:
            train = split.train
            if options.select_edges:
                kept = select_edges(train, options, Notes()).kept
                train = train.with_graph(train.graph.keeping_edges(kept))
            self.fits[split] = WarmStarts(train)

    def choice(self, evidence: Evidence | None, notes: Notes) -> Choice:
        """With `evidence`, its clusters are one more candidate."""
        guesses = list(map(self._finite, self._guesses()))
        require_minimiser(self.task, replace(self.objective, **guesses[0]))
        self.best = min(map(self._searched, guesses), key=self.score) if self.folds else guesses[0]
        choice, flags = Choice(replace(self.objective, **self.best)), self.best
        if self.folds and evidence and evidence.name == "clusters":
            clustered = evidence.posed("clusters")
            rival = _tabled(clustered.objective) | {"structure": "clusters"}
            if self.score(rival) <= self.score(self.best):
                self.best, choice = rival, clustered
                flags = {"structure": "clusters", "lam": rival["lam"]}
        choice.tuning = self.outcome(flags, notes)
        return choice

    def held_out(self, setting: Setting) -> list[float]:
        """Infinite if F has no finite minimiser on all rows."""
        finite = "structure" in setting or self._has_minimiser(setting)
        losses = super().held_out(setting) if finite else [math.inf] * len(self.folds)
        means = np.array([losses, *self.losses.values()]) @ self.shares
        text = f"tuning: {counted(len(means), 'candidate')}, best validation loss {means.min():.5g}"
        self.show(0.98 * math.tanh(len(means) / _TYPICAL_CANDIDATES), text)
        return losses

    def tables(self) -> dict[str, Columns]:
        """`search` has all that was tried; `validation` what differs from the best in λ alone."""
        search, best = self.table(), self.given | self.best
        if self.options.lam != "auto":
            return {"search": search}
        order = np.argsort(search["lam"])
        line = order[np.array([dict(key, lam=best["lam"]) == best for key in self.losses])[order]]
        curve = {name: np.take(search[name], line) for name in ("lam", "loss", "standard_error")}
        return {"search": search, "validation": dict(curve)}

    def _guesses(self) -> list[Setting]:
        """Where each search starts. A setting holds only what the user left open."""
        options, scales, graph = self.options, self.scales, self.task.graph
        plain: Setting = {"ridge": scales.ridge if self.task.slopes.any() else 0.0}
        if options.lam != "auto":
            return [plain]
        smooth = plain | {"penalty": "squared", "weighting": "sample", "pull": scales.pull}
        if not self.task.slopes.all() and options.intercept in (None, "smooth"):
            tie = scales.per_edge(scales.level / 10, graph)
            smooth |= {"intercept": "smooth", "intercept_lam": tie}
        guesses = [smooth] if options.penalty == "squared" else [plain]
        # Each penalty has its own scale of λ, and a refit needs clusters.
        if options.penalty is None and len(graph.edges) and not (options.lam_path or options.refit):
            guesses.append(smooth)
        return list(map(self._with_lam, guesses))

    def _with_lam(self, guess: Setting) -> Setting:
        guess = {n: v for n, v in guess.items() if getattr(self.options, n) in (None, "auto")}
        if lams := self.options.lam_path:
            return {"lam": lams[len(lams) // 2]} | guess
        return {"lam": self.scales.lam(replace(self.objective, **guess), self.task.graph)} | guess

    def _finite(self, guess: Setting) -> Setting:
        """With a weak pull, if it takes that to have a minimiser and the user allows."""
        if self.options.lam != "auto" or self.options.pull is not None:
            return guess
        return guess if self._has_minimiser(guess) else guess | {"pull": self.scales.weak}

    def _has_minimiser(self, setting: Setting) -> bool:
        return has_local_minimisers(self.task, replace(self.objective, **setting))

    def _searched(self, guess: Setting) -> Setting:
        graph, given, floor = self.task.graph, self.options.lam_path, {}
        if "intercept_lam" in guess and (least := self.scales.least_intercept_strength):
            floor["intercept_lam"] = self.scales.per_edge(least, graph)
        self.begin(guess, floor)
        if "lam" in guess and len(graph.edges):
            # Above full fusion all is level, which a search by small steps could not cross.
            for lam in given or [on_grid(guess["lam"], k * DECADE // 2) for k in range(2, -4, -1)]:
                self.offer(self.guess | {"lam": lam})
        free = ["lam"] * ("lam" in guess and not given)
        names = [name for name in ("ridge", *free, "intercept_lam", "pull") if guess.get(name)]
        self.descend(names, [DECADE // 2])
        self.descend(free, [DECADE // 4])
        for name in ("ridge", "pull"):
            dropped = self.best | {name: 0.0}
            if name in names and self.score(dropped) <= (1 + 1e-4) * self.score(self.best):
                self.best = dropped
        return self.best

    def _fit(self, split: Split, setting: Setting) -> Floats:
        task, weak = self.fits[split].task, self.scales.weak
        if "structure" in setting:
            evidence = Evidence(task, self.options, lambda *_: None)
            found = "clusters" in evidence.structures.fits
            return evidence.final("clusters" if found else "alike").mean
        tried = replace(self.objective, **setting)
        if not has_local_minimisers(task, tried):
            tried = replace(tried, pull=tried.pull or weak, ridge=tried.ridge or weak)
        run = self.fits[split].solve(tried)
        return run.theta() if task.filled == task.graph.size else finish(run, Notes()).theta


def _tabled(objective: Objective) -> Setting:
    return {name: getattr(objective, name) for name in _TABLED}

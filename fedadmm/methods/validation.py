"""`--lam auto` by cross-validation: for users who ask for folds, and risks without a likelihood."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fedadmm.admm.finish import finish
from fedadmm.arrays import Columns, Floats
from fedadmm.errors import Notes, counted
from fedadmm.inference.edge_tests import select_edges
from fedadmm.methods.choice import Choice, Show
from fedadmm.methods.path import WarmStarts
from fedadmm.methods.structure import Evidence
from fedadmm.options.fit import NetworkFusionOptions
from fedadmm.options.tuning import FOLDS
from fedadmm.problem.existence import has_local_minimisers, require_minimiser
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task
from fedadmm.tuning.folds import Split
from fedadmm.tuning.scales import DECADE, Scales, on_grid
from fedadmm.tuning.search import CompassSearch, Setting, as_flags, typed, usable_folds

_STRENGTHS = ("ridge", "lam", "intercept_lam", "pull")
_TYPICAL_CANDIDATES = 40


class Validation:
    """Tries plain fusion, and smoothing with a pull. Every method that scores is collective.

    `task` has all edges, and `solved` those that the user's edge tests have kept.
    """

    def __init__(self, task: Task, solved: Task, options: NetworkFusionOptions, show: Show) -> None:
        self.task, self.options, self.show = solved, options, show
        self.given, self.scales = Objective.of(options), Scales(task)
        held = self._held_finite(Objective())
        self.folds = usable_folds(
            task, options.folds, options.seed, lambda rows: has_local_minimisers(rows, held)
        )
        self.fits = {split: WarmStarts(self._tested(split.train)) for split in self.folds}
        mass = np.array([split.test.mass for split in self.folds])
        self.shares = mass / mass.sum()
        self.losses: dict[Objective, Floats] = {}

    def choice(self, evidence: Evidence | None, notes: Notes) -> Choice:
        """With `evidence`, its clusters are one more candidate."""
        guesses = [self._finite(guess) for guess in self._guesses()]
        require_minimiser(self.task, replace(self.given, **guesses[0]))
        if not self.folds:
            notes.warn(
                "Cross-validation needs at least two rows, or two values of --fold-by, so these "
                f"settings are a guess: {as_flags(guesses[0])}."
            )
            return Choice(replace(self.given, **guesses[0]))
        best = min(map(self._searched, guesses), key=self.loss)
        choice = Choice(replace(self.given, **best))
        if evidence and evidence.name == "clusters":
            clustered = evidence.posed("clusters")
            self._record(clustered.objective, [self._clustered(split) for split in self.folds])
            if self._mean(clustered.objective) <= self._mean(choice.objective):
                choice, best = clustered, {"structure": "clusters", "lam": clustered.objective.lam}
        tried, count = counted(len(self.losses), "candidate"), self.options.folds or FOLDS
        choice.tuning = {
            "flags": as_flags(best),
            "folds": count,
            "folds_scored": len(self.folds),
            "candidates": len(self.losses),
            "loss": self._mean(choice.objective),
        }
        notes.say(
            f"Cross-validation on {counted(len(self.folds), 'fold')} tried {tried} and chose these "
            f"flags, which repeat the fit:\n      {choice.tuning['flags']}"
        )
        return choice

    def loss(self, setting: Setting) -> float:
        return self.score(replace(self.given, **setting))

    def score(self, objective: Objective) -> float:
        """The held-out loss; infinite if F has no finite minimiser on all rows."""
        if objective not in self.losses:
            finite = has_local_minimisers(self.task, objective)
            self._record(
                objective,
                [self._held_out(split, objective) if finite else math.inf for split in self.folds],
            )
        return self._mean(objective)

    def tables(self, chosen: Objective) -> dict[str, Columns]:
        """`search` has all that was tried; `validation` what differs from `chosen` in λ alone."""
        tried, losses = list(self.losses), [self._mean(one) for one in self.losses]
        errors = [self._standard_error(one) for one in tried]
        search: Columns = {"penalty": [typed(one.penalty) for one in tried]}
        for name in ("lam", "ridge", "pull", "weighting", "intercept", "intercept_lam"):
            search[name] = [math.nan if (v := getattr(one, name)) is None else v for one in tried]
        search |= {"loss": losses, "standard_error": errors}
        search["chosen"] = [int(one == chosen) for one in tried]
        line = [k for k, one in enumerate(tried) if replace(one, lam=chosen.lam) == chosen]
        line.sort(key=lambda k: tried[k].lam)
        curve: Columns = {
            n: [search[n][k] for k in line] for n in ("lam", "loss", "standard_error")
        }
        return (
            {"search": search, "validation": curve}
            if self.options.lam == "auto"
            else {"search": search}
        )

    def _guesses(self) -> list[Setting]:
        """Where each search starts. A setting holds only what the user left open."""
        options, scales, graph = self.options, self.scales, self.task.graph
        plain: Setting = {"ridge": scales.ridge if self.task.slopes.any() else 0.0}
        if options.lam != "auto":
            return [plain]
        smooth = plain | {"penalty": "squared", "weighting": "sample", "pull": scales.pull}
        if not self.task.slopes.all() and options.intercept in (None, "smooth"):
            smooth |= {"intercept": "smooth", "intercept_lam": scales.intercept_lam(graph)}
        guesses = [smooth] if options.penalty == "squared" else [plain]
        # Each penalty has its own scale of λ, and a refit needs clusters.
        if options.penalty is None and len(graph.edges) and not (options.lam_path or options.refit):
            guesses.append(smooth)
        guesses = [
            {n: v for n, v in one.items() if getattr(options, n) in (None, "auto")}
            for one in guesses
        ]
        lams = [scales.lam(replace(self.given, **one), graph) for one in guesses]
        middle = options.lam_path[len(options.lam_path) // 2 :][:1]
        return [
            {"lam": next(iter(middle), lam)} | one for lam, one in zip(lams, guesses, strict=True)
        ]

    def _searched(self, guess: Setting) -> Setting:
        search = CompassSearch(self.loss, guess, self._floor(guess))
        names = [name for name in _STRENGTHS if guess.get(name)]
        if "lam" in guess:
            # Above full fusion all is level, which a search by small steps could not cross.
            lams = self.options.lam_path or [
                on_grid(guess["lam"], k * DECADE // 2) for k in range(2, -4, -1)
            ]
            for lam in lams if len(self.task.graph.edges) else ():
                search.offer(search.guess | {"lam": lam})
            names = [name for name in names if name != "lam" or not self.options.lam_path]
        search.descend(names, [DECADE // 2])
        search.descend([name for name in names if name == "lam"], [DECADE // 4])
        for name in ("ridge", "pull"):
            dropped = search.best | {name: 0.0}
            if name in names and self.loss(dropped) <= (1 + 1e-4) * self.loss(search.best):
                search.best = dropped
        return search.best

    def _floor(self, guess: Setting) -> Setting:
        if "intercept_lam" not in guess or not (least := self.scales.least_intercept_strength):
            return {}
        return {"intercept_lam": self.scales.per_edge(least, self.task.graph)}

    def _finite(self, guess: Setting) -> Setting:
        """With a weak pull, if it takes that to have a minimiser and the user allows."""
        options = self.options
        may_pull = options.lam == "auto" and options.pull is None
        if not may_pull or has_local_minimisers(self.task, replace(self.given, **guess)):
            return guess
        return guess | {"pull": self.scales.weak}

    def _held_finite(self, objective: Objective) -> Objective:
        weak = self.scales.weak
        return replace(objective, pull=objective.pull or weak, ridge=objective.ridge or weak)

    def _tested(self, task: Task) -> Task:
        if not self.options.select_edges:
            return task
        return task.with_graph(select_edges(task, self.given, self.options, Notes()).graph)

    def _held_out(self, split: Split, objective: Objective) -> float:
        fits = self.fits[split]
        finite = has_local_minimisers(fits.task, objective)
        run = fits.solve(objective if finite else self._held_finite(objective))
        filled = fits.task.filled == fits.task.graph.size
        return split.loss(run.theta() if filled else finish(run, Notes()).theta)

    def _clustered(self, split: Split) -> float:
        evidence = Evidence(self.fits[split].task, self.options, lambda *_: None)
        found = "clusters" in evidence.structures.fits
        return split.loss(evidence.final("clusters" if found else "alike").mean)

    def _record(self, objective: Objective, losses: list[Any]) -> None:
        # All ranks must take the same turns, whatever the last bits of their sums.
        self.losses[objective] = self.task.world.broadcast(np.array(losses))
        tried, least = len(self.losses), min(map(self._mean, self.losses))
        text = f"tuning: {counted(tried, 'candidate')}, best validation loss {least:.5g}"
        self.show(0.98 * math.tanh(tried / _TYPICAL_CANDIDATES), text)

    def _mean(self, objective: Objective) -> float:
        return float(self.shares @ self.losses[objective])

    def _standard_error(self, objective: Objective) -> float:
        losses, mean = self.losses[objective], self._mean(objective)
        if len(losses) < 2 or not math.isfinite(mean):
            return math.nan
        return math.sqrt(self.shares @ (losses - mean) ** 2 / (len(losses) - 1))

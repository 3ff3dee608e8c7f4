"""Many fits to one set of rows, each from the one before: along λ, and in cross-validation.

That is how `--lam auto` serves users who ask for folds, and risks without a likelihood.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from fedadmm.admm.finish import finish
from fedadmm.admm.loop import Run, solve
from fedadmm.admm.plan import Plan
from fedadmm.admm.state import State
from fedadmm.arrays import Columns, Floats
from fedadmm.errors import Notes, counted, some
from fedadmm.inference.edge_selection import select_edges
from fedadmm.methods.structure import Evidence
from fedadmm.model.estimate import Estimate
from fedadmm.options.fit import NetworkFusionOptions
from fedadmm.problem.existence import has_local_minimisers, require_minimiser
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task
from fedadmm.tuning import DECADE, Choice, Search, Setting, Show, Split, on_grid

QUICK = Plan(tol=1e-3, rounds=300, joint=False)
"""Held-out losses settle long before the coefficients do. Joint solves would save no time here,
and would let the scores depend on the partition."""
_NEAR = 0.02  # an end of the path is reached when half a decade moves the fit by this share
_MOST_STEPS = 10
_SMALL = 20_000  # up to this many coefficients, the path keeps them all and is validated throughout
_TABLED = ("penalty", "lam", "ridge", "pull", "weighting", "intercept", "intercept_lam")
_TYPICAL_CANDIDATES = 40


class WarmStarts:
    def __init__(self, task: Task, plan: Plan = QUICK) -> None:
        self.task, self.plan = task, plan
        self._last: Run | None = None

    def solve(self, objective: Objective) -> Run:
        """Collective."""
        last, start = self._last, self._last.warm_start() if self._last else None
        if last and start and last.objective.penalty != objective.penalty:
            start = State({"theta": start.per_device["theta"]})
        self._last = solve(self.task, objective, self.plan, start, last.problem if last else None)
        return self._last


class Path:
    """Fits that differ from `objective` in λ alone, each whole on the root. Collective."""

    def __init__(self, task: Task, objective: Objective, plan: Plan = QUICK) -> None:
        self.task, self.objective, self.fits = task, objective, WarmStarts(task, plan)
        self.points: dict[float, Estimate] = {}

    def add(self, lam: float, fit: Estimate) -> None:
        self.points[lam] = replace(fit, theta=self.task.federation.gather(fit.theta))

    def visit(self, lams: Iterable[float]) -> None:
        """Solve at each λ that has a finite minimiser."""
        for lam in lams:
            objective = replace(self.objective, lam=lam)
            if has_local_minimisers(self.task, objective):
                self.add(lam, finish(self.fits.solve(objective), Notes()))

    def extend(self) -> None:
        """Go down and up from the objective's λ, until the coefficients stop moving."""
        for stride in (-DECADE // 2, DECADE // 2):
            lam = self.objective.lam
            for _ in range(_MOST_STEPS):
                before, lam = lam, on_grid(lam, stride)
                self.visit([lam])
                if self.task.world.from_root(partial(self._at_an_end, before, lam)):
                    break

    def tables(self, coefficients: bool) -> dict[str, Columns]:
        """`spread` is the root mean square distance of the devices from their mean model."""
        task, lams = self.task, sorted(self.points)
        if not (lams and task.world.is_root):
            return {}
        points = [self.points[lam] for lam in lams]
        path: Columns = {
            "lam": lams,
            "clusters": list(map(_clusters, points)),
            "objective": [point.objective for point in points],
            "rounds": [point.rounds for point in points],
            "converged": [int(point.status == "converged") for point in points],
            "spread": list(map(_spread, points)),
        }
        if not coefficients:
            return {"path": path}
        theta = task.scaling.user_units(np.concatenate([point.theta for point in points]))
        table: Columns = {"lam": np.repeat(lams, task.graph.size)}
        table["device"] = list(task.graph.names) * len(lams)
        for name, column in zip(task.columns, theta.T, strict=True):
            table[name + "_" * (name == "lam")] = column  # a predictor may itself be called "lam"
        return {"path": path, "path_coefficients": table}

    def _at_an_end(self, before: float, lam: float) -> bool:
        here = self.points[lam]
        moved = _distance(here, self.points[before])
        fused = _clusters(here) == self.task.graph.components.max() + 1
        if lam > before:
            return bool(fused or moved <= _NEAR / 4 * max(map(_spread, self.points.values())))
        return bool(not fused and moved <= _NEAR * _distance(here, self.points[self.objective.lam]))


def given_path(
    task: Task, objective: Objective, options: NetworkFusionOptions, notes: Notes
) -> dict[str, Columns]:
    """The tables of --lam-path. Collective."""
    path, lams = Path(task, objective, Plan(tol=options.tol or Plan.tol)), options.lam_path or ()
    path.visit(lams)
    if missed := [lam for lam in lams if lam not in path.points]:
        notes.warn(
            f"The path leaves out λ = {some(missed)}, where there is no finite minimiser. "
            "Add a --ridge or a --pull."
        )
    return path.tables(True)


def _clusters(fit: Estimate) -> int:
    return 0 if fit.clusters is None else int(fit.clusters.max()) + 1


def _distance(one: Estimate, other: Estimate) -> float:
    return float(np.sqrt(np.square(one.theta - other.theta).sum(axis=1).mean()))


def _spread(fit: Estimate) -> float:
    return float(np.sqrt(fit.theta.var(axis=0).sum()))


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

    def path(self, task: Task, choice: Choice, fit: Estimate) -> dict[str, Columns]:
        """The tables of the path through the final `fit`."""
        self.show(0.98, "tuning: the path")
        path, small = Path(task, choice.objective), task.graph.size * task.p <= _SMALL
        path.add(choice.objective.lam, fit)
        if not choice.structure and len(task.graph.edges):
            path.extend()
            for lam in path.points if small else ():
                self.score(self.best | {"lam": lam})
        return path.tables(small)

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

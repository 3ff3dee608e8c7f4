"""From options to weights: settle m and whatever else is open, then fit. All is collective."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError, Notes
from fedadmm.methods.baselines import plain_objective, require_pooled_minimiser, weak_pull
from fedadmm.methods.knn.ranking import is_estimated, ranking_of
from fedadmm.methods.knn.rules import counts_up_to, formula_neighbors, lepski
from fedadmm.methods.knn.weighted import Neighborhoods, Weighted
from fedadmm.model.estimate import Estimate
from fedadmm.model.side_inputs import SideInputs, ranking_depth
from fedadmm.options.fit import FitOptions
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task
from fedadmm.tuning.folds import Split
from fedadmm.tuning.scales import on_grid
from fedadmm.tuning.search import Search, Setting

_PATIENCE = 4  # a sweep ends once m is this many times the best so far, and clearly worse
_CLEARLY = 1.02


def fit_weighted(task: Task, options: FitOptions, notes: Notes, side: SideInputs) -> Estimate:
    if options.weights is None:
        raise InputError("--method weighted needs --weights: a table device,neighbor,weight.")
    if options.ridge == "auto":
        raise InputError("--method weighted tunes nothing. Give --ridge a number.")
    own: Any = task.federation.scatter(side.weights)
    problems = Weighted(task, own, task.federation.allgather(task.sizes > 0) * 1.0)
    return problems.estimate(plain_objective(options), notes)


def fit_knn(task: Task, options: FitOptions, notes: Notes, side: SideInputs) -> Estimate:
    size, rule, objective = task.graph.size, options.neighbors, plain_objective(options)
    if isinstance(rule, int) and rule > size:
        raise InputError(f"--neighbors is {rule:,}, but there are only {size:,} devices. Lower it.")
    if rule in ("lepski", "formula") and options.ridge == "auto":
        raise InputError(f"--neighbors {rule} needs a number for --ridge. Or use --neighbors auto.")
    if estimated := is_estimated(options):
        notes.warn(
            "The ranking is estimated from the local fits. In the worst case such a ranking cannot "
            "beat the local rate σ²/n, however many devices there are. Prefer one from prior "
            "knowledge."
        )
    depth = rule if isinstance(rule, int) else ranking_depth(size)
    ranking = ranking_of(task, options, notes, side, depth)
    require_pooled_minimiser(task, replace(objective, ridge=1.0))

    def ranked(train: Task) -> Ints:
        """An estimated ranking must not see held-out rows."""
        return ranking_of(train, options, notes, side, depth) if estimated else ranking

    if "auto" in (rule, options.ridge):
        search = _NeighborSearch(task, options, ranked, ranking.shape[1])
        best = search.choice()
        estimate = _fit(task, ranking, search.objective_of(best), m := best["neighbors"], notes)
        search.record(estimate, notes)
        if len(curve := search.curve) > 1:
            estimate.tables["neighbors"] = {"neighbors": list(curve), "loss": list(curve.values())}
    elif rule == "formula":
        given = options.smoothness, options.smoothness_constant
        m, beta, constant = formula_neighbors(task, objective, ranking, *given)
        notes.say(
            f"With β = {beta:.3g} and C = {constant:.3g}, the formula gives m* = {m:,}. It leaves "
            "out the constants of the paper's Proposition 1, which would give a smaller m."
        )
        estimate = _fit(task, ranking, objective, min(m, ranking.shape[1]), notes)
        estimate.chosen |= {"smoothness": beta, "smoothness_constant": constant}
    elif rule == "lepski":
        require_pooled_minimiser(task, objective)
        counts = lepski(Neighborhoods(task, ranking, objective.weighting), objective)
        return _fit(task, ranking, objective, counts, notes)
    else:
        return _fit(task, ranking, objective, depth, notes)
    if rule in ("auto", "formula") and ranking.shape[1] <= min(m, size - 1):
        notes.say(f"The ranking ends at {ranking.shape[1]:,} neighbours, and more might do better.")
    return estimate


def _fit(task: Task, ranking: Ints, objective: Objective, m: int | Ints, notes: Notes) -> Estimate:
    shared = isinstance(m, int)
    neighborhoods = Neighborhoods(task, ranking[:, :m] if shared else ranking, objective.weighting)
    estimate = neighborhoods.at(m).estimate(objective, notes)
    used = np.minimum(m, (neighborhoods.ranking >= 0).sum(axis=1))
    estimate.device_columns["neighbors"] = task.federation.gather(used)
    estimate.chosen |= {"neighbors": m} if shared else {}
    return estimate


class _NeighborSearch(Search):
    """One m for all devices, by cross-validation. Alone, a device has too few rows to judge."""

    def __init__(
        self, task: Task, options: FitOptions, ranked: Callable[[Task], Ints], depth: int
    ) -> None:
        super().__init__(task, options, self._fit)
        self.task, self.depth, self.objective = task, depth, plain_objective(options)
        self.rankings = {split: ranked(split.train) for split in self.folds}
        self.problems: dict[tuple[Split, str], Neighborhoods] = {}
        self.starts: dict[Split, Floats] = {}
        self.curve: dict[int, float] = {}
        self.sweeps = options.neighbors == "auto"
        guess: Setting = {"neighbors": min(5, depth) if self.sweeps else options.neighbors}
        shrinks = task.slopes.any() and not task.model.vector_target
        if options.ridge == "auto" or (options.ridge is None and shrinks):
            guess["ridge"] = on_grid(self.scales.ridge * task.filled / guess["neighbors"])
        masses = task.federation.allgather(task.risk.mass)
        if self.sweeps and options.weighting is None and np.ptp(masses[masses > 0]) > 0:
            guess["weighting"] = "sample"
        self.begin(guess | weak_pull(task, self.objective_of(guess), options, self))
        require_pooled_minimiser(task, self.objective_of(guess))

    def choice(self) -> Setting:
        ridge = ["ridge"] * ("ridge" in self.best)
        self.descend(ridge, [8])
        if self.sweeps and self.folds:
            self._sweep()
            before = self.best
            if "weighting" in before:
                self.offer(before | {"weighting": "device"})
            if self.descend(ridge, [4]) != before:
                self._sweep()
        return self.descend(ridge, [4, 2])

    def objective_of(self, setting: Setting) -> Objective:
        return replace(self.objective, **{k: v for k, v in setting.items() if k != "neighbors"})

    def _sweep(self) -> None:
        """Up through the counts. A tuned ridge falls as 1/m, as a fixed prior would."""
        around, self.curve, settings, task = self.best, {}, [], self.task
        # Other losses than the squared pay for every neighbour.
        ratio, margin = (1.1, _CLEARLY) if task.risk.quadratic else (1.4, 1.0)
        for m in counts_up_to(self.depth, ratio):
            settings.append(setting := around | {"neighbors": m})
            if "ridge" in around:
                setting["ridge"] = on_grid(around["ridge"] * around["neighbors"] / m)
            self.offer(setting)
            self.curve[m] = self.score(setting)
            far = m >= _PATIENCE * max(self.best["neighbors"], 4)
            if far and self.curve[m] > margin * self.score(self.best):
                break
        held = float(task.world.sum(sum(split.held.sum() for split in self.folds)))
        observations = held * (task.p if task.model.vector_target else 1)
        self.best = settings[_steadiest(self.curve, observations)]

    def _fit(self, split: Split, setting: Setting) -> Floats:
        objective = self.objective_of(setting)
        if (key := (split, objective.weighting)) not in self.problems:
            self.problems[key] = Neighborhoods(split.train, self.rankings[split], key[1])
        problems = self.problems[key].at(setting["neighbors"])
        objective = replace(objective, ridge=split.scaled(objective.ridge))
        self.starts[split] = problems.solve(objective, self.starts.get(split), quick=True).theta
        return self.starts[split]


def _steadiest(curve: dict[int, float], observations: float) -> int:
    """The position of the m to choose, given the validation loss at each.

    The loss is flat and noisy around its minimum, so the middle of that valley is a better guess
    than its lowest point. Each m pays its excess loss, in units of log-likelihood, and its squared
    distance from the middle, in units of the valley's width.
    """
    logs, losses = np.log(list(curve)), np.array(list(curve.values()))
    if len(losses) < 3 or not 0 < losses.min() < math.inf:
        return int(losses.argmin())
    excess = observations * (losses / losses.min() - 1) / 2
    valley = np.exp(-excess / 4) * np.gradient(logs)
    apart = (logs - np.average(logs, weights=valley)) ** 2
    return int((excess + 8 * apart / (np.average(apart, weights=valley) + 1e-12)).argmin())

"""FedKNN from options: settle m and whatever else is open, then fit. All of it is collective."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError, Notes
from fedadmm.methods import extremes
from fedadmm.methods.baselines import (
    held_finite,
    in_force,
    plain_objective,
    scales_and_folds,
)
from fedadmm.methods.heterogeneity import formula_neighbors
from fedadmm.methods.knn.neighborhoods import Neighborhoods, counts_up_to
from fedadmm.methods.knn.ranking import estimated_ranking, is_estimated, ranking_of
from fedadmm.model.estimate import Estimate
from fedadmm.model.side_inputs import SideInputs, ranking_depth
from fedadmm.options.fit import FitOptions
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task
from fedadmm.tuning.folds import Split
from fedadmm.tuning.scales import on_grid
from fedadmm.tuning.search import CompassSearch, Setting, for_fold, validated

Ranker = Callable[[Task], Ints]
"""The ranking to use with a task's rows. An estimated one must not see held-out rows."""

_PATIENCE = 4  # a sweep ends once m is this many times the best so far, and clearly worse
_CLEARLY = 1.02


def fit_ranked(task: Task, options: FitOptions, notes: Notes, side: SideInputs) -> Estimate:
    """`fit_knn`, with the ranking that the options ask for."""
    size, m = task.graph.size, options.neighbors
    if isinstance(m, int) and m > size:
        raise InputError(f"--neighbors is {m:,}, but there are only {size:,} devices. Lower it.")
    depth = m if isinstance(m, int) else ranking_depth(size)
    if not is_estimated(options):
        ranking = ranking_of(task, options, notes, side, depth)
        return fit_knn(task, options, lambda rows: ranking, notes)
    notes.warn(
        "The ranking is estimated from the local fits. In the worst case such a ranking cannot "
        "beat the local rate σ²/n, however many devices there are. Prefer one from prior knowledge."
    )
    return fit_knn(task, options, lambda rows: estimated_ranking(rows, depth), notes)


def fit_knn(task: Task, options: FitOptions, ranker: Ranker, notes: Notes) -> Estimate:
    ranking, objective = ranker(task), plain_objective(options, "device")
    depth, rule = ranking.shape[1], options.neighbors
    extremes.require_pooled_minimiser(task, replace(objective, ridge=1.0))
    if rule in ("lepski", "formula") and options.ridge == "auto":
        raise InputError(f"--neighbors {rule} needs a number for --ridge. Or use --neighbors auto.")
    if "auto" in (rule, options.ridge):
        search = _Search(task, options, ranker, depth)
        choice = search.choice()
        objective, m = search.objective_of(choice), choice["neighbors"]
        estimate = _fit(task, ranking, objective, m, notes)
        search.record(estimate, choice, notes)
    elif rule == "lepski":
        from fedadmm.methods.knn.lepski import lepski

        extremes.require_pooled_minimiser(task, objective)
        counts = lepski(Neighborhoods(task, ranking, objective.weighting), objective)
        return _fit(task, ranking, objective, counts, notes)
    elif rule == "formula":
        given = options.smoothness, options.smoothness_constant
        m, beta, constant = formula_neighbors(task, objective, ranking, *given)
        notes.say(
            f"With β = {beta:.3g} and C = {constant:.3g}, the formula gives m* = {m:,}. It leaves "
            "out the constants of the paper's Proposition 1, which would give a smaller m."
        )
        estimate = _fit(task, ranking, objective, min(m, depth), notes)
        estimate.chosen |= {"smoothness": beta, "smoothness_constant": constant}
    else:
        return _fit(task, ranking, objective, int(rule), notes)
    if rule in ("auto", "formula") and depth <= m and depth < task.graph.size:
        notes.say(f"The ranking ends at {depth:,} neighbours, and more might do better.")
    return estimate


def steadiest(curve: dict[int, float], observations: float) -> int:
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


def _fit(task: Task, ranking: Ints, objective: Objective, m: int | Ints, notes: Notes) -> Estimate:
    shared = isinstance(m, int)
    neighborhoods = Neighborhoods(task, ranking[:, :m] if shared else ranking, objective.weighting)
    estimate = in_force(neighborhoods.at(m).estimate(objective, notes), objective)
    used = np.minimum(m, (neighborhoods.ranking >= 0).sum(axis=1))
    estimate.device_columns["neighbors"] = task.federation.gather(used)
    estimate.chosen |= {"neighbors": m} if shared else {}
    return estimate


class _Search:
    """One m for all devices, by cross-validation. Alone, a device has too few rows to judge."""

    def __init__(self, task: Task, options: FitOptions, ranker: Ranker, depth: int) -> None:
        scales, self.folds = scales_and_folds(task, options)
        self.options, self.quadratic = options, task.risk.quadratic
        self.counts = counts_up_to(depth, 1.1 if self.quadratic else 1.4)
        self.rankings = {split: ranker(split.train) for split in self.folds}
        self.problems: dict[tuple[Split, str], Neighborhoods] = {}
        self.starts: dict[Split, Floats] = {}
        auto, objective = options.neighbors == "auto", plain_objective(options, "device")
        m = min(5, depth) if auto else int(options.neighbors)
        guess: Setting = {"neighbors": m}
        shrinks = task.slopes.any() and not task.model.vector_target
        if options.ridge == "auto" or (options.ridge is None and shrinks):
            guess["ridge"] = on_grid(scales.ridge * task.filled / m)
        masses = task.federation.allgather(task.risk.mass)
        if auto and options.weighting is None and np.ptp(masses[masses > 0]) > 0:
            guess["weighting"] = "sample"
        objective = replace(objective, ridge=guess.get("ridge", objective.ridge))
        self.objective = held_finite(objective, task, self.folds, options, scales.weak)
        extremes.require_pooled_minimiser(task, self.objective)
        held = task.world.sum(sum(split.held.sum() for split in self.folds))
        self.observations = float(held) * (task.p if task.model.vector_target else 1)
        self.descent, self.curve = CompassSearch(self._loss, guess), {m: math.nan}

    def choice(self) -> Setting:
        descent = self.descent
        if not self.folds:
            return descent.best
        ridge = ["ridge"] * ("ridge" in descent.best)
        descent.descend(ridge, [8])
        if self.options.neighbors == "auto":
            self._sweep()
            before = descent.best
            if "weighting" in before:
                descent.offer(before | {"weighting": "device"})
            if descent.descend(ridge, [4]) != before:
                self._sweep()
        descent.score(descent.best)
        return descent.descend(ridge, [4, 2])

    def objective_of(self, setting: Setting) -> Objective:
        return replace(self.objective, **{k: v for k, v in setting.items() if k != "neighbors"})

    def record(self, estimate: Estimate, choice: Setting, notes: Notes) -> None:
        pull = {"pull": self.objective.pull} if self.objective.pull else {}
        self.descent.record(estimate, len(self.folds), choice | pull, notes)
        if len(curve := self.curve) > 1:
            estimate.tables["neighbors"] = {"neighbors": list(curve), "loss": list(curve.values())}

    def _sweep(self) -> None:
        """Up through the counts. A tuned ridge falls as 1/m, as a fixed prior would."""
        around, self.curve, settings = self.descent.best, {}, []
        for m in self.counts:
            settings.append(setting := around | {"neighbors": m})
            if "ridge" in around:
                setting["ridge"] = on_grid(around["ridge"] * around["neighbors"] / m)
            self.descent.offer(setting)
            self.curve[m], best = self.descent.score(setting), self.descent.best
            far = m >= _PATIENCE * max(best["neighbors"], 4)
            margin = _CLEARLY if self.quadratic else 1.0  # other losses pay for every neighbour
            if far and self.curve[m] > margin * self.descent.score(best):
                break
        self.descent.best = settings[steadiest(self.curve, self.observations)]

    def _loss(self, setting: Setting) -> float:
        objective = self.objective_of(setting)

        def fit(split: Split) -> Floats:
            key = split, objective.weighting
            if key not in self.problems:
                self.problems[key] = Neighborhoods(split.train, self.rankings[split], key[1])
            scaled = replace(objective, ridge=for_fold(objective.ridge, split))
            start = None if self.quadratic else self.starts.get(split)
            problems = self.problems[key].at(setting["neighbors"])
            self.starts[split] = problems.solve(scaled, start, quick=True).theta
            return self.starts[split]

        return validated(self.folds, fit)

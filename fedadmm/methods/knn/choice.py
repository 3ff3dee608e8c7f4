"""From options to weights: settle m by folds or by a rule, then fit. All is collective."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError, Notes, some
from fedadmm.inference.diagnostics import optimal_neighbors
from fedadmm.methods import baselines
from fedadmm.methods.baselines import l1_terms, plain_objective, weak_pull
from fedadmm.methods.knn.ranking import is_estimated, ranking_of
from fedadmm.methods.knn.weighted import Neighborhoods, Weighted
from fedadmm.model.estimate import Estimate
from fedadmm.model.side_inputs import SideInputs, ranking_depth
from fedadmm.options.fit import FitOptions
from fedadmm.posterior.moments import products
from fedadmm.problem.existence import runaway_devices
from fedadmm.problem.fits import device_terms, local_fits
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task
from fedadmm.tuning import Search, Setting, Split, on_grid

_PATIENCE = 4  # a sweep ends once m is this many times the best so far, and clearly worse
_CLEARLY = 1.02
_BETAS = np.arange(1, 61) / 20
_LEVEL = 0.1
"""Stopping at m by mistake multiplies the variance by M/m, so it gets the chance LEVEL·m/M."""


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
    baselines.require_pooled_minimiser(task, replace(objective, ridge=1.0))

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
        baselines.require_pooled_minimiser(task, objective)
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
        baselines.require_pooled_minimiser(task, self.objective_of(guess))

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


def counts_up_to(most: int, ratio: float) -> list[int]:
    """1, 2, 3, ... and then steps of about `ratio`, ending at `most`."""
    counts = [1]
    while counts[-1] < most:
        counts.append(min(max(round(counts[-1] * ratio), counts[-1] + 1), most))
    return counts


def lepski(neighborhoods: Neighborhoods, objective: Objective) -> Ints:
    """Lepski's method: each own device grows its neighbourhood until a smaller one objects.

    The neighbourhood of size m objects to the fit θ of a larger one if its own risk says that θ is
    implausible: 2·n_m·(L_m(θ) − min L_m)/φ exceeds a quantile of χ²_p. Here n_m = 1/Σ_j (w_j²/n_j)
    is its effective number of rows, and φ the dispersion.
    """
    from scipy.special import chdtri

    task, depth = neighborhoods.task, neighborhoods.ranking.shape[1]
    counts, sizes = counts_up_to(depth, 2**0.5), task.federation.allgather(task.sizes)
    fits: list[Floats] = []
    dispersion = None
    for m in counts:
        problems = neighborhoods.at(m)
        fits.append(problems.solve(objective, quick=True).theta)
        dispersion = dispersion or _dispersion(problems, fits[-1], m == depth)
    last = np.full(task.count, len(counts) - 1)
    for i, m in enumerate(counts[:-1]):
        problems = neighborhoods.at(m)
        inverse_rows = problems.weights.power(2) @ (1 / np.maximum(sizes, 1))
        allowed = chdtri(task.p, _LEVEL * m / depth) * (dispersion or 0.0) * inverse_rows / 2
        smooth = problems.functions(objective)
        with np.errstate(over="ignore", invalid="ignore"):
            least = smooth.evaluate(fits[i])[0] + l1_terms(task, objective, fits[i])
            for j in range(i + 1, len(counts)):
                who = np.flatnonzero((last >= j) & problems.fed)
                theta = fits[j][who]
                excess = smooth.evaluate(theta, who)[0] + l1_terms(task, objective, theta)
                last[who[~(excess - least[who] <= allowed[who])]] = j - 1
    return np.take(counts, last)


def _dispersion(problems: Weighted, theta: Floats, final: bool) -> float | None:
    """φ = Σℓ′²/Σℓ″ at these fits, or None while they use up half the degrees of freedom."""
    task, rows = problems.task, problems.task.rows
    if task.model.binary:
        return 1.0
    y, own = task.by_row.targets, problems.weights[:, task.federation.devices].diagonal()
    spent = np.minimum(own * task.p, rows.sizes * y[:1].size).sum()
    terms = *task.risk.dispersion_terms(theta), spent, y.size
    squares, curvature, spent, count = task.world.sum(terms)
    if not curvature or (2 * spent > count and not final):
        return None
    return float(squares / curvature * count / max(count - spent, 1))


def formula_neighbors(
    task: Task, objective: Objective, ranking: Ints, beta: float | None, constant: float | None
) -> tuple[int, float, float]:
    """m*, and the β and C behind it: as given, or fitted to the distances between local fits.

    σ²/n is the mean sandwich variance of a local fit, and is also taken off the squared distances.
    """
    if names := task.names_where(runaway_devices(task, objective)):
        raise InputError(
            "--neighbors formula needs each device's own fit, which has no finite minimiser on "
            f"{some(names)}. Add --ridge 0.01 and --pull 0.001, or use --neighbors auto."
        )
    theta = local_fits(task, objective).theta
    hessians = device_terms(task, objective, np.ones(task.count)).hessians(theta)
    bread = np.linalg.pinv(hessians, 1e-10, hermitian=True)
    meat = products(task.rows, task.risk.row_scores(theta), task.rows.weight)
    freedom = task.sizes - (1 if task.model.vector_target else task.p)
    ample = (freedom > 0) & ~baselines.undetermined_alone(task, objective)
    squares = np.einsum("ujk,ujk->u", bread @ bread, meat) / np.where(ample, freedom, np.nan)
    variances = task.federation.allgather(squares / task.risk.mass)
    if np.isnan(variances).all():
        raise InputError(
            "--neighbors formula measures the noise of the devices' own fits, but every device has "
            "too few rows for one, or a predictor that does not vary. Use --neighbors auto."
        )
    if beta is None or constant is None:
        gaps = _squared_gaps(task.federation.allgather(theta), variances, ranking)
        beta, constant = _power_law(gaps, len(variances), beta, constant)
    noise = float(np.nanmean(variances))
    m = optimal_neighbors(len(variances), 1, beta=beta, noise=noise, constant=constant)
    return task.world.broadcast((m, beta, constant))


def _squared_gaps(theta: Floats, variances: Floats, ranking: Ints) -> Floats:
    """For each rank j, the mean of ‖θ_k − θ_π(k,j)‖² less its noise; NaN if no pair has one."""
    gaps = np.full(ranking.shape[1], np.nan)
    for j, other in enumerate(ranking.T[1:], 1):
        excess = np.square(theta - theta[other]).sum(axis=1) - variances - variances[other]
        if len(excess := excess[(other >= 0) & ~np.isnan(excess)]):
            gaps[j] = excess.mean()
    return gaps


def _power_law(
    gaps: Floats, size: int, beta: float | None, constant: float | None
) -> tuple[float, float]:
    """Least squares of `gaps` on C²·(j/K)^(2β), with each doubling of j counting alike."""
    j = np.flatnonzero(~np.isnan(gaps)) + 1
    if not len(j):
        return beta or 1.0, constant or 0.0
    betas = _BETAS if beta is None else np.array([beta])
    shapes, target = (j / size) ** (2 * betas[:, None]) / np.sqrt(j), gaps[j - 1] / np.sqrt(j)
    squares = np.maximum(shapes @ target, 0) / np.square(shapes).sum(axis=1)
    squares = squares if constant is None else np.full(len(betas), constant**2)
    best = np.square(squares[:, None] * shapes - target).sum(axis=1).argmin()
    return float(betas[best]), math.sqrt(squares[best])

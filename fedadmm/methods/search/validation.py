"""The cross-validated loss of a candidate, from many quick fits."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedadmm.admm.finish import finish
from fedadmm.admm.loop import Run, solve
from fedadmm.admm.plan import Plan
from fedadmm.admm.problem import Problem
from fedadmm.admm.state import State
from fedadmm.arrays import Columns, Floats
from fedadmm.errors import Notes
from fedadmm.inference.edge_tests import select_edges
from fedadmm.methods.baselines import fit_mixed
from fedadmm.methods.mixed import Mixed
from fedadmm.options.fit import FitOptions, NetworkFusionOptions
from fedadmm.problem.existence import require_minimiser, runaway_devices
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task, once_per_task
from fedadmm.tuning.candidate import Candidate, typed
from fedadmm.tuning.folds import Split, fold_labels


def centred(task: Task, objective: Objective) -> Objective:
    """With μ filled in from this task's rows, if there is a mixed pull. Collective."""
    if not objective.mixed_pull:
        return objective
    return replace(objective, centre=_centre(task, objective.mixed_pull, objective.weighting))


@once_per_task
def _centre(task: Task, mixed_pull: tuple[float, ...], weighting: str) -> tuple[float, ...]:
    require_minimiser(task, Objective(mixed_pull=mixed_pull))
    level, slopes, ridge = mixed_pull
    mixed = Mixed(task, weighting, ridge=ridge, shrink_intercepts=level, shrink_slopes=slopes)
    return tuple(mixed.fit().pooled.tolist())


def best_mixed(task: Task, options: NetworkFusionOptions) -> tuple[float, ...]:
    """The strengths of the cross-validated mixed model, which is cheap to fit. Collective."""
    chosen = fit_mixed(task, FitOptions(folds=options.folds, seed=options.seed), Notes()).chosen
    return tuple(
        chosen.get(name) or 1.0 for name in ("shrink_intercepts", "shrink_slopes", "ridge")
    )


_REMEMBERED = 4


class Trials:
    """`options` say how edges are tested. Every method is collective."""

    def __init__(self, task: Task, options: NetworkFusionOptions, plan: Plan) -> None:
        self.task, self.options, self.plan = task, options, plan
        self._starts: dict[Candidate, State] = {}
        self._selected: dict[bytes, Task] = {}
        self._problem: Problem | None = None

    def task_of(self, candidate: Candidate) -> Task:
        """The task on the edges that the candidate keeps, judged by this task's rows alone."""
        if not candidate.select:
            return self.task
        tested = candidate.objective.ties(self.task)[0].tobytes()
        if tested not in self._selected:
            selection = select_edges(self.task, candidate.objective, self.options, Notes())
            self._selected[tested] = self.task.with_graph(selection.graph)
        return self._selected[tested]

    def has_minimiser(self, candidate: Candidate) -> bool:
        runaway = runaway_devices(self.task_of(candidate), candidate.objective)
        return not self.task.world.max(runaway.any())

    def run(self, candidate: Candidate) -> Run:
        objective = centred(self.task, candidate.objective)
        run = solve(
            self.task_of(candidate), objective, self.plan, self._start(candidate), self._problem
        )
        self._problem = run.problem
        self._starts[candidate] = run.warm_start()
        if len(self._starts) > _REMEMBERED:
            del self._starts[next(iter(self._starts))]
        return run

    def theta(self, candidate: Candidate) -> Floats:
        """Coefficients per own device, those without rows included."""
        run = self.run(candidate)
        if self.task.filled == self.task.graph.size:
            return run.theta()
        return finish(run, Notes()).theta

    def _start(self, candidate: Candidate) -> State | None:
        if not self._starts:
            return None
        nearest = min(self._starts, key=candidate.distance)
        state = self._starts[nearest] = self._starts.pop(nearest)
        same_edges = self.task_of(nearest) is self.task_of(candidate)
        if same_edges and nearest["penalty"] == candidate["penalty"]:
            return state
        return State({"theta": state.per_device["theta"]})


QUICK = Plan(tol=1e-3, rounds=300, joint=False)
"""Held-out losses settle long before the coefficients do. Joint solves would save no time here,
and would let the scores depend on the partition."""

ENOUGH_ROWS = 20_000
"""Once this many independent rows are held out, further folds would not change the choice."""


@dataclass(frozen=True, eq=False)
class Score:
    losses: Floats
    """The held-out loss in each fold."""
    shares: Floats
    """Each fold's share of the held-out rows."""

    @property
    def loss(self) -> float:
        return float(self.shares @ self.losses)

    @property
    def standard_error(self) -> float:
        """Of `loss`, from the spread between folds; NaN for a single fold."""
        if len(self.losses) < 2 or not math.isfinite(self.loss):
            return math.nan
        return math.sqrt(self.shares @ (self.losses - self.loss) ** 2 / (len(self.losses) - 1))

    def minus(self, other: "Score") -> "Score":
        """The difference fold by fold, whose standard error is far below that of either."""
        return Score(self.losses - other.losses, self.shares)


class Validation:
    """Scores candidates, and remembers every score. Every method that scores is collective.

    `weak` is the pull and ridge that stand in where a fold lacks the minimiser that all rows have.
    """

    def __init__(self, task: Task, options: NetworkFusionOptions, weak: float) -> None:
        self.whole, self.weak = Trials(task, options, QUICK), weak
        self.folds: list[tuple[Split, Trials]] = []
        self.scores: dict[Candidate, Score] = {}
        self.on_score: Callable[[], None] = lambda: None
        labels, world, held = fold_labels(task, options.folds, options.seed), task.world, 0.0
        self.count = int(world.max(labels.max(initial=0))) + 1
        """The folds that the rows were dealt to. Those that are scored may be fewer."""
        grouped = world.max(task.rows.group is not None)
        for k in range(self.count if self.count > 1 else 0):
            split = Split(task, labels == k)
            trials = Trials(split.train, options, QUICK)
            if trials.has_minimiser(self._held_finite(Candidate(Objective()))):
                self.folds.append((split, trials))
                held += float(world.sum(split.held.sum()))
            if held >= ENOUGH_ROWS and not grouped:
                break
        mass = np.array([split.test.mass for split, _ in self.folds])
        self._shares = mass / mass.sum()

    def score(self, candidate: Candidate) -> Score:
        """Infinite if the candidate has no finite minimiser on all rows."""
        if candidate not in self.scores:
            losses = np.full(len(self.folds), np.inf)
            if self.whole.has_minimiser(candidate):
                for k, (split, trials) in enumerate(self.folds):
                    finite = trials.has_minimiser(candidate)
                    theta = trials.theta(candidate if finite else self._held_finite(candidate))
                    losses[k] = split.loss(theta)
            # All ranks must take the same turns, whatever the last bits of their sums.
            self.scores[candidate] = Score(self.whole.task.world.broadcast(losses), self._shares)
            self.on_score()
        return self.scores[candidate]

    def loss(self, candidate: Candidate) -> float:
        return self.score(candidate).loss

    def curve(self, chosen: Candidate) -> Columns:
        """The table `validation`: all that was scored and differs from `chosen` in λ alone."""
        line = [one for one in self.scores if one.but(lam=chosen["lam"]) == chosen]
        line.sort(key=lambda one: one["lam"])
        return {"lam": [one["lam"] for one in line], **self._columns(line)}

    def table(self, chosen: Candidate) -> Columns:
        """The table `search`: every candidate, in the order tried."""
        tried = list(self.scores)
        return {
            **{name: [typed(one[name]) for one in tried] for name in ("penalty", "mixed_pull")},
            **{
                name: [one[name] for one in tried]
                for name in ("lam", "ridge", "pull", "weighting", "intercept")
            },
            "intercept_lam": [
                math.nan if one["intercept_lam"] is None else one["intercept_lam"] for one in tried
            ],
            "select_edges": [int(one.select) for one in tried],
            **self._columns(tried),
            "chosen": [int(one == chosen) for one in tried],
        }

    def _columns(self, candidates: list[Candidate]) -> Columns:
        scores = [self.scores[one] for one in candidates]
        return {
            "loss": [score.loss for score in scores],
            "standard_error": [score.standard_error for score in scores],
        }

    def _held_finite(self, candidate: Candidate) -> Candidate:
        return candidate.but(**{n: candidate[n] or self.weak for n in ("pull", "ridge")})

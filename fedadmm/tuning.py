"""Cross-validation: folds that do not depend on the number of ranks, and a search over strengths.

Rows are dealt to the folds like cards: device after device, in a random order, and in a random
order within each. So every device is spread evenly, the folds are equally large, and a device with
one row is held out whole. Where rows carry a group, whole groups are dealt instead.

Folds are not stratified by class. That would make a device's held-out share of ones echo its
training share, and so flatter every model that leaves the intercept to the device.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fedadmm.admm.state import State
from fedadmm.arrays import Columns, Flags, Floats, Ints, inner
from fedadmm.errors import InputError, Notes, counted
from fedadmm.kernels.streams import mix, stream_keys
from fedadmm.model.estimate import Estimate
from fedadmm.model.graph import Graph
from fedadmm.model.quadratic import QuadraticRisks
from fedadmm.options.declare import flag
from fedadmm.options.fit import FOLDS, NetworkFusionOptions
from fedadmm.problem.existence import has_local_minimisers
from fedadmm.problem.fits import null_fit, pooled_fit
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

_BUNDLES = 64
_ENOUGH_ROWS = 100_000  # once so many rows are held out, more folds would not change the choice
_WIDEST = 5.0  # in log-odds or log-rates, hardly any restriction
DECADE = 8
"""Strengths that a search sets lie on a grid with this many steps to a factor of ten."""
Setting = dict[str, Any]
"""Values of options, by name."""

_STRIDES = (8, 4, 2)  # steps of the grid: a factor of 10, then 3.2, then 1.8
_REACH = 1e6  # no strength moves further than this factor from its guess
_WORTH = 1e-5  # a smaller relative gain is no reason to move
Show = Callable[[float, str], None]
"""Hears of progress, from 0 to 1."""


class Split:
    """A task's rows, parted into those to train on and those held out. Collective."""

    def __init__(self, task: Task, held: Flags) -> None:
        self.task, self.held = task, held
        self.train, self.test = task.keeping_rows(~held), task.keeping_rows(held)

    def loss(self, theta: Floats) -> float:
        """The mean loss above a perfect fit's, over the held-out rows of all ranks. Collective."""
        test = self.test
        return float(test.world.sum(test.risk.excess(theta) @ test.risk.mass)) / test.mass

    def scaled(self, strength: float) -> float:
        """A strength stands for a prior, which weighs more beside the mean loss of fewer rows."""
        return strength * self.task.mass / self.train.mass


def folds(task: Task, count: int, seed: int) -> list[Split]:
    """The splits of cross-validation: fewer than `count` if rows or groups run out. Collective.

    A fold that trains on one class alone has no fit under any ridge, and is left out.
    """
    labels, world = fold_labels(task, count, seed), task.world
    used, grouped = world.max([labels.max(initial=0) + 1, task.rows.group is not None])
    found, held = [], 0.0
    for k in range(int(used) if used > 1 else 0):
        split = Split(task, labels == k)
        if has_local_minimisers(split.train, Objective(ridge=1.0, pull=1.0)):
            found.append(split)
            held += float(world.sum(split.held.sum()))
        if held >= _ENOUGH_ROWS and not grouped:
            break
    return found


def third(task: Task, number: int, seed: int = 0) -> Flags:
    """The rows that one of many independent splits holds out. Collective."""
    held = fold_labels(task, 3, seed, f"split {number}") == 0
    if not task.world.max((~held).any()):
        unit = "row" if task.rows.group is None else "value of --fold-by"
        raise InputError(f"The data has only one {unit}, so nothing can be held out. Give more.")
    return np.asarray(held)


def fold_labels(task: Task, count: int, seed: int = 0, purpose: str = "folds") -> Ints:
    """For each own row, its fold, below `count`. Collective."""
    if isinstance(task.risk, QuadraticRisks):
        raise InputError(
            "With these settings the strengths are cross-validated, which needs rows, and "
            "summaries hold none. Give numbers for --lam and --ridge; or leave out what else you "
            "set of the objective, --folds and --lam-path, so that the marginal likelihood decides."
        )
    grouped = task.world.max(task.rows.group is not None)
    return (_group_turns if grouped else _row_turns)(task, seed, purpose) % count


def _row_turns(task: Task, seed: int, purpose: str) -> Ints:
    """Each own row's place in the order of dealing."""
    rows, own = task.rows, task.federation.devices
    sizes = task.federation.allgather(rows.sizes)
    keys = stream_keys(seed, purpose, np.arange(len(sizes)))
    order, first = np.argsort(keys), np.empty_like(sizes)
    first[order] = np.cumsum(sizes[order]) - sizes[order]
    within = np.arange(len(rows.y)) - rows.starts[rows.device]
    turns = np.empty_like(within)
    shuffled = np.lexsort((mix(keys[own][rows.device], within), rows.device))
    turns[shuffled] = first[own][rows.device] + within
    return turns


def _group_turns(task: Task, seed: int, purpose: str) -> Ints:
    """The place of each own row's group. Only the groups' codes pass between ranks."""
    group = np.zeros(0, np.int64) if task.rows.group is None else task.rows.group
    if task.federation.min_count:  # they are hashes then, of which a few bits name no label
        group = group % _BUNDLES
    codes = np.unique(np.concatenate(task.world.allgather(np.unique(group))))
    turns = np.argsort(np.argsort(stream_keys(seed, purpose, codes)))
    return turns[np.searchsorted(codes, group)]


def on_grid(value: float, steps: int = 0) -> float:
    """The grid point nearest to a positive `value`, moved by `steps`. It has two digits."""
    return float(f"{10 ** ((round(DECADE * math.log10(value)) + steps) / DECADE):.1e}")


class Scales:
    """Where each strength begins to matter at the pooled fit: a search starts there. Collective.

    With h the curvature of the loss in a typical column, and d the mean weighted degree:

    - `ridge` is h·p/N, the Bayes ridge when the predictors explain as much as the noise does;
    - `pull` is h/10;
    - a quadratic tie h/(V·d) makes a device's edges weigh as much as its rows;
    - a fusing λ of ‖∇M_u(θ_pooled)‖/(V·d) lets its edges just hold it at the pooled fit.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        rows = float(task.world.sum(task.sizes.sum()))
        rough = self._curvatures(null_fit(task))[1] * task.p / rows
        pooled = pooled_fit(task, Objective(ridge=on_grid(rough), weighting="sample"))
        self.level, self.curvature = self._curvatures(pooled)
        """h in the intercept's column, and in the others."""
        gradients = task.risk.evaluate(task.everywhere(pooled))[1]
        squares = task.shares("sample") @ inner(gradients, gradients)
        self.gradient = float(np.sqrt(task.world.sum(squares))) or 1.0
        self.ridge = on_grid(self.curvature * task.p / rows)
        self.pull = on_grid(self.curvature / 10)
        self.weak = on_grid(self.curvature / 1000)
        """A pull or ridge that keeps coefficients finite and does little else."""

    @cached_property
    def least_intercept_strength(self) -> float:
        """The least strength with which the mixed model may hold the intercepts. Collective.

        If some device has seen one class, or only zeros, no fold shows the cost of certainty, and
        validation would loosen its intercept without end. At this strength, intercepts have a
        standard deviation of `_WIDEST`.
        """
        if has_local_minimisers(self.task, Objective(ridge=1.0)):
            return 0.0
        return on_grid(self.task.filled / self.task.mass / _WIDEST**2)

    def lam(self, objective: Objective, graph: Graph) -> float:
        if not objective.phi.fuses:
            return self.per_edge(self.curvature, graph)
        columns = self.task.p if objective.phi.coordinatewise else 1
        return self.per_edge(self.gradient / np.sqrt(columns) / 3, graph)

    def per_edge(self, strength: float, graph: Graph) -> float:
        """The λ at which a typical device's edges add up to `strength`, beside its mean loss."""
        degree = 2 * graph.weights.sum() / max(np.count_nonzero(graph.degrees), 1)
        return on_grid(strength / (self.task.filled * (degree or 1.0)))

    def _curvatures(self, theta: Floats) -> tuple[float, float]:
        task = self.task
        hessians = task.risk.hessians(task.everywhere(theta))
        diagonal = task.world.sum(task.shares("sample") @ np.einsum("ujj->uj", hessians))
        slopes = diagonal[task.slopes & (diagonal > 0)]
        level = float(diagonal[0]) or 1.0
        return level, float(np.exp(np.log(slopes).mean())) if len(slopes) else level


class Search:
    """A compass search for the setting whose `fit` has the least held-out loss. Collective.

    `given` has the values of those options that a setting may leave out.
    """

    def __init__(
        self, task: Task, options: NetworkFusionOptions, fit: Callable[[Split, Setting], Floats]
    ) -> None:
        self.world, self.fit, self.given = task.world, fit, Setting()
        self.scales, self.folds = Scales(task), folds(task, options.folds or FOLDS, options.seed)
        mass = np.array([split.test.mass for split in self.folds])
        self.shares = mass / mass.sum()
        self.losses: dict[tuple[tuple[str, Any], ...], Floats] = {}
        """On each fold, for every setting that was tried."""

    def begin(self, guess: Setting, floor: Setting | None = None) -> None:
        """From now on, no strength goes below its `floor`."""
        self.floor = floor or {}
        self.guess = self.best = guess | {k: max(guess[k], v) for k, v in self.floor.items()}

    def held_out(self, setting: Setting) -> list[float]:
        return [split.loss(self.fit(split, setting)) for split in self.folds]

    def score(self, setting: Setting) -> float:
        key = tuple((self.given | setting).items())
        if key not in self.losses:
            # All ranks must take the same turns, whatever the last bits of their sums.
            self.losses[key] = self.world.broadcast(np.array(self.held_out(setting)))
        return float(self.shares @ self.losses[key])

    def offer(self, setting: Setting) -> bool:
        """Move to `setting` if it is better."""
        least = self.score(self.best)
        better = self.score(setting) < least - (_WORTH * abs(least) if least < math.inf else 0)
        if better:
            self.best = setting
        return better

    def descend(self, names: Sequence[str], strides: Sequence[int] = _STRIDES) -> Setting:
        for stride in strides:
            while sum(self._slide(name, stride) or self._slide(name, -stride) for name in names):
                pass
        return self.best

    def _slide(self, name: str, steps: int) -> bool:
        """Keep moving one strength while that helps."""
        before = self.best
        while 1 / _REACH < (value := on_grid(self.best[name], steps)) / self.guess[name] < _REACH:
            if not self.offer(self.best | {name: max(value, self.floor.get(name, 0.0))}):
                break
        return self.best is not before

    def table(self) -> Columns:
        """The table `search`: every setting, in the order tried."""
        tried, losses = list(map(dict, self.losses)), np.array(list(self.losses.values()))
        with np.errstate(divide="ignore", invalid="ignore"):
            spread = (losses - (losses @ self.shares)[:, None]) ** 2 @ self.shares
            errors = np.sqrt(spread / (len(self.folds) - 1))
        return {name: [_plain(one[name]) for one in tried] for name in tried[0]} | {
            "loss": list(map(self.score, tried)),
            "standard_error": errors.tolist(),
            "chosen": [int(one == self.given | self.best) for one in tried],
        }

    def outcome(self, chosen: Setting, notes: Notes) -> dict[str, Any]:
        """Tell the user what was `chosen`, and return the entry of run.json, if there is any."""
        flags, folds = as_flags(chosen), len(self.folds)
        if not folds:
            notes.warn(
                "Cross-validation needs at least two rows, or two values of --fold-by, so these "
                f"settings are a guess: {flags}."
            )
            return {}
        loss, tried = self.score(self.best), len(self.losses)
        notes.say(
            f"Cross-validation on {counted(folds, 'fold')} tried {counted(tried, 'candidate')} and "
            f"chose these flags, which repeat the fit:\n      {flags}"
        )
        return {"flags": flags, "folds_scored": folds, "candidates": tried, "loss": loss}

    def record(self, estimate: Estimate, notes: Notes) -> None:
        """Put the best setting and its evidence into the estimate."""
        estimate.chosen |= self.best
        if tuning := self.outcome(self.best, notes):
            estimate.tables["search"], estimate.details["tuning"] = self.table(), tuning


def as_flags(setting: Setting) -> str:
    """As one would type them, with nothing lost."""
    return " ".join(f"{flag(name)} {value}".removesuffix(".0") for name, value in setting.items())


def _plain(value: object) -> object:
    """For a table's cell. A penalty of the user's own stands as its class."""
    if value is None:
        return math.nan
    return value if isinstance(value, str | float | int) else type(value).__name__


@dataclass
class Choice:
    """What is to be solved, with the evidence for it. The tables are right on the root."""

    objective: Objective
    kept: Flags | None = None
    """The edges that F has, if not all."""
    structure: str | None = None
    tables: dict[str, Columns] = field(default_factory=dict)
    tuning: dict[str, Any] = field(default_factory=dict)
    """For run.json, with the `flags` that repeat the fit."""
    start: State | None = None
    """What is already known of the minimiser."""
    task: Task | None = None
    """With F's edges, if not all: those that are `kept`, or else a few of a complete graph's."""

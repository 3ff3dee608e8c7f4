"""Cross-validation of a few strengths."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fedadmm.arrays import Columns, Floats
from fedadmm.errors import Notes, counted
from fedadmm.model.estimate import Estimate
from fedadmm.options.declare import flag
from fedadmm.options.tuning import FOLDS
from fedadmm.problem.task import Task
from fedadmm.tuning.folds import Split, fold_labels
from fedadmm.tuning.scales import on_grid

Setting = dict[str, Any]
"""Values of options, by name."""

_STRIDES = (8, 4, 2)  # steps of the grid: a factor of 10, then 3.2, then 1.8
_REACH = 1e6  # no strength moves further than this factor from its guess
_WORTH = 1e-5  # a smaller relative gain is no reason to move
_ENOUGH_ROWS = 100_000  # once so many rows are held out, more folds would not change the choice


def usable_folds(
    task: Task, count: int | None, seed: int, usable: Callable[[Task], bool]
) -> list[Split]:
    """The folds of cross-validation whose training rows are `usable`. Collective."""
    labels, world = fold_labels(task, count or FOLDS, seed), task.world
    used, grouped = world.max([labels.max(initial=0) + 1, task.rows.group is not None])
    found, held = [], 0.0
    for k in range(int(used) if used > 1 else 0):
        split = Split(task, labels == k)
        if usable(split.train):
            found.append(split)
            held += float(world.sum(split.held.sum()))
        if held >= _ENOUGH_ROWS and not grouped:
            break
    return found


def mean_loss(folds: Sequence[Split], losses: Sequence[float]) -> float:
    """Over all held-out rows, and alike on all ranks to the last bit. Collective."""
    loss = float(np.average(losses, weights=[split.test.mass for split in folds]))
    return folds[0].task.world.broadcast(loss)


def validated(folds: Sequence[Split], fit: Callable[[Split], Floats]) -> float:
    return mean_loss(folds, [split.loss(fit(split)) for split in folds])


def for_fold(strength: float, split: Split) -> float:
    """A strength stands for a prior, which weighs more beside the mean loss of fewer rows."""
    return strength * split.task.mass / split.train.mass


class CompassSearch:
    """A compass search over strengths, none below its `floor`, which remembers its scores."""

    def __init__(
        self, loss: Callable[[Setting], float], guess: Setting, floor: Setting | None = None
    ) -> None:
        self.loss, self.floor = loss, floor or {}
        self.guess = self.best = guess | {k: max(guess[k], v) for k, v in self.floor.items()}
        self.scores: dict[tuple[Any, ...], float] = {}

    def score(self, setting: Setting) -> float:
        key = tuple(setting[name] for name in self.guess)
        if key not in self.scores:
            self.scores[key] = self.loss(setting)
        return self.scores[key]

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

    def table(self) -> Columns:
        """The table `search`: every setting, in the order tried."""
        best = tuple(self.best[name] for name in self.guess)
        return {
            **{name: [key[j] for key in self.scores] for j, name in enumerate(self.guess)},
            "loss": list(self.scores.values()),
            "chosen": [int(key == best) for key in self.scores],
        }

    def record(self, estimate: Estimate, folds: int, choice: Setting, notes: Notes) -> None:
        """Put the `choice` and its evidence into the estimate."""
        flags = as_flags(choice)
        estimate.chosen |= choice
        if not self.scores:
            notes.warn(f"There are too few rows to cross-validate, so these are a guess: {flags}.")
            return
        notes.say(
            f"Cross-validation tried {counted(len(self.scores), 'candidate')} and chose these "
            f"flags, which repeat the fit:\n      {flags}"
        )
        estimate.tables["search"] = self.table()
        estimate.details["tuning"] = {
            "flags": flags,
            "folds_scored": folds,
            "candidates": len(self.scores),
            "loss": self.score(self.best),
        }

    def _slide(self, name: str, steps: int) -> bool:
        """Keep moving one strength while that helps."""
        before = self.best
        while 1 / _REACH < (value := on_grid(self.best[name], steps)) / self.guess[name] < _REACH:
            if not self.offer(self.best | {name: max(value, self.floor.get(name, 0.0))}):
                break
        return self.best is not before


def as_flags(setting: Mapping[str, Any]) -> str:
    return " ".join(f"{flag(name)} {typed(value)}" for name, value in setting.items())


def typed(value: object) -> str:
    """A setting as one would type it, with nothing lost."""
    return (
        str(value).removesuffix(".0")
        if isinstance(value, str | float | int)
        else type(value).__name__
    )

"""Which rows are held out, and the loss on them. Nothing here depends on the number of ranks.

Rows are dealt to the folds like cards: device after device, in a random order, and in a random
order within each. So every device is spread evenly, the folds are equally large, and a device with
one row is held out whole. Where rows carry a group, whole groups are dealt instead.

Folds are not stratified by class. That would make a device's held-out share of ones echo its
training share, and so flatter every model that leaves the intercept to the device.
"""

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import InputError
from fedadmm.kernels.streams import mix, stream_keys
from fedadmm.model.quadratic import QuadraticRisks
from fedadmm.problem.existence import has_local_minimisers
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task

_BUNDLES = 64
_ENOUGH_ROWS = 100_000  # once so many rows are held out, more folds would not change the choice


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

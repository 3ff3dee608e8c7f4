"""L_k(θ) = Σ_j w_kj·M_j(θ) for each own device k, with every row left where it is.

`weights` is sparse, with a row per own device and a column per device of the graph.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from fedadmm.arrays import Floats, Ints
from fedadmm.network.world import World
from fedadmm.problem.fits import pooled_fit
from fedadmm.problem.objective import Objective
from fedadmm.problem.smooth import Quadratic
from fedadmm.problem.task import Task

_CHUNK_NUMBERS = 1 << 18  # per-pair results are summed while they are still in cache


def consult(
    world: World, questions: Mapping[int, Floats] | None, answer: Callable[[Floats], Floats]
) -> dict[int, Floats] | None:
    """Put a vector to each of some ranks, this one included, and `answer` theirs. Collective.

    A rank that has finished asking passes None. Once all do, all get None.
    """
    asked = _trade(world, questions)
    if asked is None:
        return None
    return _trade(world, {rank: answer(question).ravel() for rank, question in asked.items()})


def _trade(world: World, outgoing: Mapping[int, Floats] | None) -> dict[int, Floats] | None:
    away = dict(outgoing or {})
    own = {world.rank: away.pop(world.rank)} if world.rank in away else {}
    lengths = np.zeros((world.size + 1, world.size))  # the last row says who takes part
    lengths[world.rank, list(away)] = [len(data) for data in away.values()]
    lengths[-1] = outgoing is not None
    *coming, taking_part = world.sum(lengths)[:, world.rank]
    incoming = {rank: np.empty(int(length)) for rank, length in enumerate(coming) if length}
    world.start_exchange(away, incoming)()
    return incoming | own if taking_part else None


def centre_of(task: Task) -> Floats:
    """Near the pooled fit, so that a large mean response costs no precision. Collective."""
    return pooled_fit(task, Objective(ridge=1e-3, weighting="sample"))


def taylor_terms(task: Task, donors: Ints) -> Floats:
    """A row per device: the value, gradient and Hessian's upper triangle of M_j at the centre.

    Only those of the `donors` are fetched. For squared losses they are sufficient, and any weighted
    sum of them is exactly L_k. Collective.
    """
    federation, at = task.federation, task.everywhere(centre_of(task))
    own = np.column_stack([*task.risk.evaluate(at), _packed(task.risk.hessians(at))])
    table, wanted = np.zeros((task.graph.size, own.shape[1])), np.flatnonzero(np.bincount(donors))
    table[federation.devices], owner = own, federation.owner[wanted]
    held = {int(r): wanted[owner == r] for r in np.unique(owner) if r != task.world.rank}
    questions = {rank: devices * 1.0 for rank, devices in held.items()}
    answers = consult(task.world, questions, lambda asked: table[asked.astype(np.int64)])
    for rank, terms in (answers or {}).items():
        table[held[rank]] = terms.reshape(-1, own.shape[1])
    return table


def quadratics(task: Task, sums: Floats) -> Quadratic:
    """The functions that have these weighted `sums` of the `taylor_terms`. Collective."""
    centre, p = np.broadcast_to(centre_of(task), (len(sums), task.p)), task.p
    return Quadratic(centre, sums[:, 0], sums[:, 1 : p + 1], _unpacked(sums[:, p + 1 :], p))


class Consulted:
    """L_k for any loss: θ_k travels to the donors, and their weighted sums travel back.

    Each rank may call it as often as it needs, and must then `answer_the_rest`.
    """

    def __init__(self, task: Task, weights: csr_array) -> None:
        self.task, owner = task, task.federation.owner
        self._donors = {
            int(rank): weights[:, np.flatnonzero(owner == rank)]
            for rank in np.unique(owner[weights.indices])
        }

    def answer_the_rest(self) -> None:
        while consult(self.task.world, None, self._answer) is not None:
            pass

    def evaluate(self, theta: Floats, which: Ints | None = None) -> tuple[Floats, Floats]:
        sums = self._ask(False, theta, which)
        return sums[:, 0], sums[:, 1:]

    def hessians(self, theta: Floats, which: Ints | None = None) -> Floats:
        return _unpacked(self._ask(True, theta, which), self.task.p)

    def _ask(self, curvature: bool, theta: Floats, which: Ints | None) -> Floats:
        questions, askers = {}, {}
        for rank, donors in self._donors.items():
            block = donors if which is None else donors[which]
            counts = np.diff(block.indptr)
            if len(who := np.flatnonzero(counts)):
                parts = [curvature, len(who)], counts[who], theta[who].ravel()
                questions[rank] = np.concatenate([*parts, block.indices, block.data])
                askers[rank] = who
        answers = consult(self.task.world, questions, self._answer) or {}
        sums = np.zeros((len(theta), self._width(curvature)))
        for rank, who in askers.items():
            sums[who] += answers[rank].reshape(len(who), -1)
        return sums

    def _answer(self, question: Floats) -> Floats:
        curvature, count, p = bool(question[0]), int(question[1]), self.task.p
        listed, theta, pairs = np.split(question[2:], [count, count * (p + 1)])
        counts, theta = listed.astype(np.int64), theta.reshape(count, p)
        (donors, weights), risk = pairs.reshape(2, -1), self.task.risk
        starts = np.append(0, np.cumsum(counts))
        cuts = np.flatnonzero(np.diff(starts[:-1] * p * p // _CHUNK_NUMBERS, prepend=-1))
        sums = np.empty((count, self._width(curvature)))
        for a, b in pairwise([*cuts, count]):
            chunk = slice(starts[a], starts[b])
            at, devices = np.repeat(theta[a:b], counts[a:b], axis=0), donors[chunk].astype(np.int64)
            total = csr_array((weights[chunk], np.arange(len(at)), starts[a : b + 1] - starts[a]))
            if curvature:
                hessians = total @ risk.hessians(at, devices).reshape(len(at), -1)
                sums[a:b] = _packed(hessians.reshape(-1, p, p))
            else:
                values, gradients = risk.evaluate(at, devices)
                sums[a:b, 0], sums[a:b, 1:] = total @ values, total @ gradients
        return sums

    def _width(self, curvature: bool) -> int:
        p = self.task.p
        return p * (p + 1) // 2 if curvature else p + 1


def _packed(symmetric: Floats) -> Floats:
    rows, columns = np.triu_indices(symmetric.shape[1])
    return symmetric[:, rows, columns]


def _unpacked(triangles: Floats, p: int) -> Floats:
    place, (rows, columns) = np.empty((p, p), np.int64), np.triu_indices(p)
    place[rows, columns] = place[columns, rows] = np.arange(len(rows))
    return np.take(triangles, place, axis=1)

"""Weighted M-estimators: θ_k = argmin L_k(θ) = Σ_j w_kj·M_j(θ), plus the ridge, l1 and pull.

Every row stays where it is. `weights` is sparse, with a row per own device and a column per device
of the graph. Devices without rows lose their weight to the others. If no weight is left, θ_k is the
pooled fit. Everything here is collective.
"""

import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, cast

import numpy as np
from scipy.sparse import csr_array

from fedadmm.arrays import Flags, Floats, Ints, inner
from fedadmm.errors import InputError, Notes, some
from fedadmm.kernels.dense import apply
from fedadmm.methods import baselines
from fedadmm.model.estimate import Estimate
from fedadmm.model.risk import Risks
from fedadmm.network.world import World
from fedadmm.problem.existence import has_local_minimisers
from fedadmm.problem.fits import device_terms, pooled_fit
from fedadmm.problem.newton import Minimum, minimize, ranks
from fedadmm.problem.objective import Objective
from fedadmm.problem.smooth import Quadratic, Smooth
from fedadmm.problem.task import Task

_USUAL_STEPS = 15  # Newton's method needs more than these to follow coefficients that run off
_CHUNK_NUMBERS = 1 << 18  # per-pair results are summed while they are still in cache


class Weighted:
    """The problems of the own devices. Each donor's `weights` are multiplied by its `factor`."""

    def __init__(self, task: Task, weights: csr_array, factor: Floats) -> None:
        self.task, self.totals = task, weights @ factor
        self.fed: Flags = self.totals > 0
        self.totals[~self.fed] = 1.0
        self.weights: csr_array = weights.copy()
        """Each row sums to 1, if it is `fed`."""
        self.weights.data *= factor[weights.indices] / self.totals.repeat(np.diff(weights.indptr))
        self.weights.eliminate_zeros()

    @cached_property
    def taylor(self) -> Quadratic:
        """The risks' second-order model, and for squared losses the risks themselves."""
        terms = taylor_terms(self.task, self.weights.indices.astype(np.int64))
        return quadratics(self.task, self.weights @ terms)

    def functions(self, objective: Objective) -> Smooth:
        """The smooth part of each problem."""
        terms = device_terms(self.task, objective, self.fed.astype(np.float64))
        if not self.task.risk.quadratic:
            return replace(terms, risk=cast(Risks, Consulted(self.task, self.weights)))
        # Raised by a constant: a perfect fit's value would be lost in the terms' rounding.
        return replace(terms, risk=cast(Risks, replace(self.taylor, values=2 * self.taylor.values)))

    def solve(
        self,
        objective: Objective,
        start: Floats | None = None,
        quick: bool = False,
        steps: int = 100,
    ) -> Minimum:
        """`quick` is enough for a held-out loss."""
        task, pooled = self.task, baselines.global_theta(self.task, objective)
        if task.risk.quadratic:
            start, steps = pooled, 1 if quick and not objective.l1 else steps
        elif start is None:
            start = task.everywhere(centre_of(task))
        l1 = np.where(np.outer(self.fed, task.slopes), objective.l1, 0.0)
        tol, world = 1e-5 if quick else 1e-13, None if task.risk.quadratic else task.world
        minimum = minimize(self.functions(objective), start, l1, tol=tol, steps=steps, world=world)
        return minimum._replace(theta=np.where(self.fed[:, None], minimum.theta, pooled))

    def estimate(self, objective: Objective, notes: Notes) -> Estimate:
        """The solution, with an error or a warning for whatever is wrong with it."""
        task = self.task
        baselines.require_pooled_minimiser(task, objective)
        minimum = self.solve(objective)
        rounds = int(task.world.max(minimum.steps))
        if rounds > _USUAL_STEPS and not has_local_minimisers(task, objective):
            # At a minimiser Newton's next step is nil. On the way to infinity it stays large.
            step = self.solve(objective, minimum.theta, steps=1).theta - minimum.theta
            settled = inner(step, apply(self.taylor.curvatures, step)) < 1e-10
            if names := task.names_where(~settled):
                raise InputError(
                    f"There is no finite minimiser for {some(names, 8)}: the rows that they pool "
                    "are all of one class, or perfectly separated by the predictors. Pool more "
                    "devices, or add --ridge 0.01 and a weak --pull, such as 0.001."
                )
        if starved := task.names_where(~self.fed):
            notes.say(f"Devices none of whose donors has rows get the pooled fit: {some(starved)}.")
        if not (objective.ridge or objective.pull or objective.l1):
            undetermined = self.fed & (ranks(self.taylor.curvatures) < task.p)
            baselines.warn_undetermined(task, undetermined, notes)
        estimate = Estimate(minimum.theta, rounds=0 if task.risk.quadratic else rounds)
        return baselines.judged(task, estimate, minimum.converged, notes)


class Neighborhoods:
    """FedKNN's problems for every m: each device pools its m nearest, or all that it has ranked.

    Donors count alike, as in the paper, or by their rows if `weighting` is ``sample``. With squared
    losses, one exchange and running sums serve every m.
    """

    def __init__(self, task: Task, ranking: Ints, weighting: str) -> None:
        self.task = task
        self.ranking = ranking if task.world.size == 1 else ranking[task.federation.devices]
        mass = task.federation.allgather(task.risk.mass)
        self._factor = mass if weighting == "sample" else np.where(mass > 0, 1.0, 0.0)
        if task.risk.quadratic:
            self._terms = taylor_terms(task, self.ranking[self.ranking >= 0])
            self._terms *= self._factor[:, None]
            self._summed, self._sums = 0, np.zeros(0)

    def at(self, m: int | Ints) -> Weighted:
        """The problems with `m` neighbours: one number, or one per own device."""
        if not isinstance(m, int):
            donors = np.where(np.arange(self.ranking.shape[1]) < m[:, None], self.ranking, -1)
            return Weighted(self.task, self._indicator(donors), self._factor)
        problems = Weighted(self.task, self._indicator(self.ranking[:, :m]), self._factor)
        if self.task.risk.quadratic:
            first = self._summed if m >= self._summed else 0
            more = self._indicator(self.ranking[:, first:m]) @ self._terms
            self._summed, self._sums = m, self._sums + more if first else more
            problems.taylor = quadratics(self.task, self._sums / problems.totals[:, None])
        return problems

    def _indicator(self, donors: Ints) -> csr_array:
        listed = donors >= 0
        starts = np.append(0, np.cumsum(listed.sum(axis=1)))
        shape = len(donors), self.task.graph.size
        return csr_array((np.ones(starts[-1]), donors[listed], starts), shape)


def consult(world: World, asked: dict[int, Any], answer: Callable[[Any], Any]) -> dict[int, Any]:
    """Put a question to each of some ranks, this one included, and `answer` theirs."""
    return _trade(world, {rank: answer(one) for rank, one in _trade(world, asked).items()})


def _trade(world: World, outgoing: dict[int, Any]) -> dict[int, Any]:
    own = {world.rank: outgoing.pop(world.rank)} if world.rank in outgoing else {}
    sent: Any = {rank: np.frombuffer(pickle.dumps(one), np.uint8) for rank, one in outgoing.items()}
    lengths = np.zeros((world.size, world.size))
    lengths[world.rank, list(sent)] = list(map(len, sent.values()))
    coming = world.sum(lengths)[:, world.rank].astype(int)
    heard: Any = {rank: np.empty(size, np.uint8) for rank, size in enumerate(coming) if size}
    world.start_exchange(sent, heard)()
    return {rank: pickle.loads(data) for rank, data in heard.items()} | own


def centre_of(task: Task) -> Floats:
    """Near the pooled fit, so that a large mean response costs no precision."""
    return pooled_fit(task, Objective(ridge=1e-3, weighting="sample"))


def taylor_terms(task: Task, donors: Ints) -> Floats:
    """A row per device: the value, gradient and Hessian's upper triangle of M_j at the centre.

    Only those of the `donors` are fetched. For squared losses they are sufficient, and any weighted
    sum of them is exactly L_k.
    """
    federation, at = task.federation, task.everywhere(centre_of(task))
    own = np.column_stack([*task.risk.evaluate(at), _packed(task.risk.hessians(at))])
    table, wanted = np.zeros((task.graph.size, own.shape[1])), np.flatnonzero(np.bincount(donors))
    table[federation.devices], owner = own, federation.owner[wanted]
    held = {int(r): wanted[owner == r] for r in np.unique(owner) if r != task.world.rank}
    for rank, terms in consult(task.world, held, table.__getitem__).items():
        table[held[rank]] = terms
    return table


def quadratics(task: Task, sums: Floats) -> Quadratic:
    """The functions that have these weighted `sums` of the `taylor_terms`."""
    centre, p = np.broadcast_to(centre_of(task), (len(sums), task.p)), task.p
    return Quadratic(centre, sums[:, 0], sums[:, 1 : p + 1], _unpacked(sums[:, p + 1 :], p))


class Consulted:
    """L_k for any loss: θ_k travels to the donors, and their weighted sums travel back."""

    def __init__(self, task: Task, weights: csr_array) -> None:
        self.task, owner = task, task.federation.owner
        donors = np.unique(owner[weights.indices]).tolist()
        self._donors = {rank: weights[:, np.flatnonzero(owner == rank)] for rank in donors}

    def evaluate(self, theta: Floats, which: Ints | None = None) -> tuple[Floats, Floats]:
        sums = self._ask(False, theta, which)
        return sums[:, 0], sums[:, 1:]

    def hessians(self, theta: Floats, which: Ints | None = None) -> Floats:
        return _unpacked(self._ask(True, theta, which), self.task.p)

    def _ask(self, curvature: bool, theta: Floats, which: Ints | None) -> Floats:
        questions, askers, p = {}, {}, self.task.p
        for rank, donors in self._donors.items():
            block = donors if which is None else donors[which]
            if len(who := np.flatnonzero(np.diff(block.indptr))):
                questions[rank], askers[rank] = (theta[who], block[who]), who
        answers = consult(self.task.world, questions, lambda asked: self._answer(curvature, *asked))
        sums = np.zeros((len(theta), p * (p + 1) // 2 if curvature else p + 1))
        for rank, who in askers.items():
            sums[who] += answers[rank]
        return sums

    def _answer(self, curvature: bool, theta: Floats, weights: csr_array) -> Floats:
        """`weights` has a row for each θ, and a column for each own device."""
        risk, p, columns, sums = self.task.risk, self.task.p, weights.indices.astype(np.int64), []
        chunk = weights.indptr[:-1] // max(_CHUNK_NUMBERS // p**2, 1)
        for a, b in pairwise([*np.flatnonzero(np.diff(chunk, prepend=-1)), len(theta)]):
            starts, pairs = weights.indptr[a : b + 1], slice(*weights.indptr[[a, b]])
            at, donors = np.repeat(theta[a:b], np.diff(starts), axis=0), columns[pairs]
            total: Any = csr_array((weights.data[pairs], np.arange(len(at)), starts - starts[0]))
            if curvature:
                hessians = total @ risk.hessians(at, donors).reshape(len(at), -1)
                sums.append(_packed(hessians.reshape(-1, p, p)))
            else:
                sums.append(np.column_stack([total @ one for one in risk.evaluate(at, donors)]))
        return np.vstack(sums)


def _packed(symmetric: Floats) -> Floats:
    rows, columns = np.triu_indices(symmetric.shape[1])
    return symmetric[:, rows, columns]


def _unpacked(triangles: Floats, p: int) -> Floats:
    place, (rows, columns) = np.empty((p, p), np.int64), np.triu_indices(p)
    place[rows, columns] = place[columns, rows] = np.arange(len(rows))
    return np.take(triangles, place, axis=1)

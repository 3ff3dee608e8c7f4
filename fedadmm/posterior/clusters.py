"""The search for the most probable partition: join adjacent clusters, and move single devices.

Cluster coefficients are normal around μ, so a cluster's marginal likelihood needs only the sums of
its devices' Taylor terms. A device hears those of the clusters next to it, from its neighbours. All
ranks learn which joins and moves would gain, and how much, and so keep the same labels.
"""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints, inner
from fedadmm.kernels.components import components
from fedadmm.kernels.dense import apply, invert, pivots
from fedadmm.kernels.sparse import group_sums
from fedadmm.posterior import constants
from fedadmm.posterior.gaussian import Posterior, Prior, evaluate
from fedadmm.posterior.partitions import Exchangeable, Partitions, Potts, contacts, numbered
from fedadmm.problem.task import Groups, Task

_MOST_SWEEPS = 30
_CHUNK = 2**22  # numbers at a time
_SEEDS, _OFFERS = 64, 2048  # on a complete graph: the first clusters, and a sweep's least offers


class ClusterSearch:
    """`labels` are those of all devices, on every rank. Every method is collective."""

    def __init__(self, task: Task, hessians: Floats, scores: Floats, prior: Partitions) -> None:
        """With each own device's Taylor terms about μ."""
        self.task, self.prior, p = task, prior, scores.shape[1]
        self.terms = np.empty((len(scores), p + 1, p + 1))
        """[[H, b], [bᵀ, c]] in units of the prior's standard deviations, where c ≥ bᵀH⁻¹b."""
        self.terms[:, :p, :p] = hessians
        self.terms[:, p, :p] = self.terms[:, :p, p] = scores
        damping = 1 / task.graph.size + 1e-12 * np.einsum("ujj->uj", hessians)
        self.terms[:, p, p] = 1 + 1.001 * inner(scores, apply(invert(hessians, damping), scores))
        self.devices, self.position = task.federation.devices, np.full(task.graph.size, -1)
        self.position[self.devices] = np.arange(task.count)
        self.labels = np.zeros(0, np.int64)

    def best(self, labels: Ints) -> tuple[Ints, float]:
        """The most probable of the ever coarser partitions that grow out of `labels`.

        With it come its log-odds against devices that are all independent.
        """
        self.relabel(labels)
        found: dict[bytes, tuple[Ints, float]] = {}
        alone = _scores(self.terms.copy()).sum()
        for reward in constants.REWARDS:
            fewest = len(labels) // 3
            while self.join(reward):
                if self.labels.max() < fewest:  # so that moves and joins cannot undo each other
                    fewest = int(self.labels.max())
                    self.move()
            if self.labels.tobytes() not in found:
                seen = set[bytes]()  # devices that move at once may swap for ever
                while len(seen) < _MOST_SWEEPS and self.labels.tobytes() not in seen:
                    seen.add(self.labels.tobytes())
                    self.move()
                own = self.scores[self.row[self.groups.labels]] @ self.groups.share
                odds = self.task.world.sum(own - alone) - self.prior.price(self.labels, rough=True)
                found[self.labels.tobytes()] = self.labels, float(odds)
        return max(found.values(), key=lambda one: one[1])

    def relabel(self, labels: Ints) -> None:
        """Take a partition, and learn the sums of the clusters that this rank holds or touches."""
        if not np.array_equal(labels, self.labels):
            self.labels, self.groups = labels, Groups(self.task, labels)
            self.row, self.totals = self._heard(self.groups.totals(self.terms))
            self.scores = _scores(self.totals.copy())

    def join(self, reward: float) -> bool:
        """Join the clusters that gain most from each other, and small ones to far larger ones."""
        if not self.labels.any():
            return False
        first, second, border, mine = self._adjacent()
        sizes = np.bincount(self.labels)
        # A border costs by its length, but no more than it takes to list who is on which side.
        n, m = sizes[first], sizes[second]
        listing = n * np.log1p(m / n) + m * np.log1p(n / m)
        gains = np.minimum(reward * border, max(reward, 1) * listing)
        a, b = self.row[first[mine]], self.row[second[mine]]
        gains[mine] += self._scores_with(a, self.totals, b) - self.scores[a] - self.scores[b]
        priority = _priorities(self.task.world.sum(gains * mine))
        best = np.zeros(len(sizes), np.int64)
        np.maximum.at(best, np.append(first, second), np.tile(priority, 2))
        willing = (priority == best[first]) | (n >= 4 * m)
        chosen = (priority > 0) & willing & ((priority == best[second]) | (m >= 4 * n))
        if chosen.any():
            joined = components(len(sizes), np.column_stack([first, second])[chosen])
            self.relabel(joined[self.labels])
        return bool(chosen.any())

    def move(self) -> None:
        """Move the devices that gain by it, as far as they can all move at once."""
        if not self.labels.any():
            return
        device, to, gains = self.offers()
        order, best = np.argsort(gains.round(6), kind="stable"), np.zeros((len(self.labels), 2))
        best[self.devices[device[order]]] = np.column_stack([gains, to])[order]  # the last stays
        gains, targets = self.task.world.sum(best).T
        chosen = self._compatible(_priorities(gains), to := targets.astype(np.int64))
        if chosen.any():
            self.relabel(self.prior.connected(np.where(chosen, to, self.labels)))

    def offers(self) -> tuple[Ints, Ints, Floats]:
        """Moves of own devices to other clusters: who, where to, and the log-odds."""
        device, to, odds = self._moves()
        leaving, which = np.unique(device, return_inverse=True)
        home, there = self.row[self.labels[self.devices[leaving]]], self.row[to]
        left = self._scores_with(home, self.terms, leaving, -1) - self.scores[home]
        joined = self._scores_with(there, self.terms, device) - self.scores[there]
        return device, to, odds + joined + left[which]

    def misplacement(self, labels: Ints, mean: Floats) -> Floats:
        """The squared error of `mean` from the chance that a device is in an adjacent cluster."""
        self.relabel(labels)
        device, to, log_odds = self.offers()
        odds = np.exp(np.minimum(log_odds, 5)) * (to <= labels.max())
        chance = odds / (1 + np.bincount(device, odds)[device])
        centres = self.groups.totals(mean) / np.bincount(labels)[self.groups.labels, None]
        gaps = self._heard(centres)[1][self.row[to]] - mean[device]
        return group_sums(len(mean), device, np.einsum("i,ij,ik->ijk", chance, gaps, gaps))

    def _heard(self, values: Floats) -> tuple[Ints, Floats]:
        """Add those of the adjacent clusters to `values` of the own ones. Gives each one's row."""
        block, row = self.task.block, np.full(int(self.labels.max()) + 1, -1)
        heard = block.from_neighbours(values[self.groups.of[block.ends[block.cut, 0]]])
        row[self.labels[block.pairs[block.cut, 1]]] = len(values) + np.arange(len(heard))
        row[self.groups.labels] = np.arange(len(values))
        return row, np.concatenate([values, heard]) if len(heard) else values

    def _adjacent(self) -> tuple[Ints, Ints, Floats, Flags]:
        """The pairs of clusters that touch, their border, and whether this rank judges them."""
        assert isinstance(self.prior, Potts)
        edges, (u, v) = self.task.graph.edges, self.labels[self.task.graph.edges.T]
        between = np.flatnonzero(u != v)
        u, v = u[between], v[between]
        pairs = contacts(np.minimum(u, v), np.maximum(u, v), self.prior.weights[between])
        return *pairs[:3], self.position[edges[between[pairs.first], 0]] >= 0

    def _moves(self) -> tuple[Ints, Ints, Floats]:
        """As `offers`, with the prior's part of the log-odds."""
        assert isinstance(self.prior, Potts)
        source, to, odds = self.prior.moves(self.labels)
        mine = self.position[source] >= 0
        return self.position[source[mine]], to[mine], odds[mine]

    def _compatible(self, priority: Ints, to: Ints) -> Flags:
        """The devices that gain more than any neighbour."""
        edges, rival = self.task.graph.edges, np.zeros(len(priority), np.int64)
        contested = edges[(priority[edges[:, 0]] > 0) & (priority[edges[:, 1]] > 0)]
        np.maximum.at(rival, contested.ravel(), priority[contested[:, ::-1].ravel()])
        return priority > rival

    def _scores_with(self, rows: Ints, more: Floats, which: Ints, sign: int = 1) -> Floats:
        step, scores = max(_CHUNK // more[:1].size, 1) if len(more) else 1, np.empty(len(rows))
        for at in range(0, len(rows), step):
            part = slice(at, at + step)
            scores[part] = _scores(self.totals[rows[part]] + sign * more[which[part]])
        return scores


class CompleteSearch(ClusterSearch):
    """Where all devices are neighbours. No edge is looked at, so the work is linear in them."""

    prior: Exchangeable

    def best(self, labels: Ints) -> tuple[Ints, float]:
        """Of too many clusters a few are kept as seeds, and each device goes to the nearest."""
        if labels.max() >= _SEEDS:
            turns = self.prior.turns[self.devices]
            seeds = group_sums(_SEEDS, turns[turns < _SEEDS], self.terms[turns < _SEEDS])
            nearest = self._fits(self.task.world.sum(seeds)).argmax(axis=1)
            labels = numbered(self.task.federation.allgather(nearest))
        labels, odds = super().best(labels)
        return numbered(np.where(self.prior.regular, labels, -1 - self.prior.turns)), odds

    def _heard(self, values: Floats) -> tuple[Ints, Floats]:
        """All clusters, and after them an empty one."""
        every = np.zeros((int(self.labels.max()) + 2, *values.shape[1:]))
        every[self.groups.labels] = (values.T * self.groups.share).T
        return np.arange(len(every)), self.task.world.sum(every)

    def _adjacent(self) -> tuple[Ints, Ints, Floats, Flags]:
        sizes, world = np.bincount(self.labels).astype(float), self.task.world
        first, second = np.nonzero(np.less.outer(*[np.arange(len(sizes))] * 2))
        return first, second, sizes[first] * sizes[second], second % world.size == world.rank

    def _moves(self) -> tuple[Ints, Ints, Floats]:
        """To the clusters that fit best, and to a new one. Each attracts by its size."""
        sizes, home = np.append(np.bincount(self.labels), 1), self.labels[self.devices]
        fits, count = self._fits(self.totals) + np.log(sizes), max(_OFFERS // len(self.labels), 2)
        fits[np.arange(len(home)), home], fits[:, -1] = -np.inf, np.inf
        count = min(count, len(sizes) - 1)
        device = np.flatnonzero(self.prior.regular[self.devices])
        to = np.argpartition(-fits[device], count - 1, axis=1)[:, :count].ravel()
        device = device.repeat(count)
        return device, to, np.log(sizes[to] / np.maximum(sizes[home[device]] - 1, 1))

    def _compatible(self, priority: Ints, to: Ints) -> Flags:
        """Those that gain most, until a quarter of a cluster has come or gone."""
        moving = np.argsort(-priority)[: np.count_nonzero(priority)]
        touched = np.column_stack([self.labels[moving], to[moving]]).ravel()
        order, place = np.argsort(touched, kind="stable"), np.empty_like(touched)
        place[order] = np.arange(len(order)) - np.searchsorted(touched[order], touched[order])
        room = place <= np.append(np.bincount(self.labels), 0)[touched] // 4
        return np.bincount(moving, room[::2] & room[1::2], len(to)) > 0

    def _fits(self, totals: Floats) -> Floats:
        """Each own device's log-likelihood at the mean of each cluster that has these sums."""
        hessians, scores = totals[:, :-1, :-1].copy(), totals[:, -1, :-1]
        means = apply(invert(hessians, 1 + 1e-12 * np.einsum("ujj->uj", hessians)), scores)
        means = np.column_stack([means, -np.ones(len(means))])
        squares = np.einsum("kj,kl->jlk", means, means).reshape(-1, len(means))
        return np.asarray(-self.terms.reshape(-1, len(squares)) @ squares / 2)


def search_of(task: Task, hessians: Floats, scores: Floats, prior: Partitions) -> ClusterSearch:
    search = CompleteSearch if isinstance(prior, Exchangeable) else ClusterSearch
    return search(task, hessians, scores, prior)


def whole_search(
    task: Task, fit: Posterior, prior: Prior, variances: Floats, partitions: Partitions
) -> ClusterSearch:
    """For whole models. `fit` lends its likelihood and β, and `prior` the own departures."""
    own, unit = evaluate(fit.likelihood, replace(prior, shared=None)), np.sqrt(variances)
    shift = own.beta - fit.beta[: len(own.beta)]
    scores = own.forces + own.terms[:, :, 1:] @ shift
    hessians = own.reduced * np.outer(unit, unit)
    return search_of(task, hessians, scores * unit / fit.scale**0.5, partitions)


def _scores(terms: Floats) -> Floats:
    """Log marginal likelihoods, up to a constant for each device. `terms` is overwritten."""
    diagonal = np.einsum("ujj->uj", terms)
    diagonal += 1 + 1e-12 * diagonal
    found = pivots(terms, 1.0)
    return np.asarray((1 - found[:, -1] - np.log(found[:, :-1]).sum(axis=1)) / 2)


def _priorities(gains: Floats) -> Ints:
    """Distinct numbers in the order of the gains, and 0 for none. Rounding errors play no part."""
    priority = np.zeros(len(gains), np.int64)
    gaining = np.flatnonzero(gains > 1e-3)
    order = np.argsort(np.round(gains[gaining], 6), kind="stable")
    priority[gaining[order]] = np.arange(1, len(order) + 1)
    return priority

"""The search for the most probable partition: join adjacent clusters, and move single devices.

Cluster coefficients are normal around μ, so a cluster's marginal likelihood needs only the sums of
its devices' Taylor terms. A device hears those of the clusters next to it, from its neighbours. All
ranks learn which joins and moves would gain, and how much, and so keep the same labels.
"""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Floats, Ints, inner
from fedadmm.kernels.components import components
from fedadmm.kernels.dense import apply, invert, pivots
from fedadmm.kernels.sparse import sparse_product
from fedadmm.posterior import constants
from fedadmm.posterior.gaussian import Posterior, Prior, evaluate
from fedadmm.posterior.partitions import Contacts, Potts, contacts
from fedadmm.problem.task import Groups, Task

_MOST_SWEEPS = 30
_CHUNK = 2**22  # numbers at a time


class ClusterSearch:
    """`labels` are those of all devices, on every rank. Every method is collective."""

    def __init__(self, task: Task, hessians: Floats, scores: Floats, potts: Potts) -> None:
        """With each own device's Taylor terms about μ."""
        self.task, self.potts, p = task, potts, scores.shape[1]
        self.terms = np.empty((len(scores), p + 1, p + 1))
        """[[H, b], [bᵀ, c]] in units of the prior's standard deviations, where c ≥ bᵀH⁻¹b."""
        self.terms[:, :p, :p] = hessians
        self.terms[:, p, :p] = self.terms[:, :p, p] = scores
        damping = 1 / self.task.graph.size + 1e-12 * np.einsum("ujj->uj", hessians)
        self.terms[:, p, p] = 1 + 1.001 * inner(scores, apply(invert(hessians, damping), scores))
        self.position = np.full(self.task.graph.size, -1)
        self.position[self.task.federation.devices] = np.arange(self.task.count)
        self.labels = np.zeros(0, np.int64)

    @classmethod
    def of(
        cls, task: Task, fit: Posterior, prior: Prior, variances: Floats, potts: Potts
    ) -> "ClusterSearch":
        """For whole models. `fit` lends its likelihood and β, and `prior` the own departures."""
        own, unit = evaluate(fit.likelihood, replace(prior, shared=None)), np.sqrt(variances)
        shift, p = own.beta - fit.beta[: len(own.beta)], task.p
        scores = own.forces + apply(own.reduced, shift[:p] + prior.case_mix @ shift[p:])
        return cls(task, own.reduced * np.outer(unit, unit), scores * unit / fit.scale**0.5, potts)

    def best(self, labels: Ints) -> Ints:
        """The most probable of the ever coarser partitions that grow out of `labels`."""
        self.relabel(labels)
        found: dict[bytes, tuple[float, Ints]] = {}
        for reward in constants.REWARDS:
            fewest = len(labels) // 3
            while self.join(reward):
                if self.labels.max() < fewest:  # so that moves and joins cannot undo each other
                    fewest = int(self.labels.max())
                    self.move()
            if self.labels.tobytes() not in found:
                self.settle()
                found[self.labels.tobytes()] = self.log_posterior(), self.labels
        return max(found.values(), key=lambda one: one[0])[1]

    def settle(self) -> None:
        for _ in range(_MOST_SWEEPS):
            if not self.move():
                return

    def relabel(self, labels: Ints) -> None:
        """Take a partition, and learn the sums of the clusters that this rank holds or touches."""
        if np.array_equal(labels, self.labels):
            return
        block, self.labels = self.task.block, labels
        self.groups = groups = Groups(self.task, labels)
        totals = groups.totals(self.terms)
        heard = block.from_neighbours(totals[groups.of[block.ends[block.cut, 0]]])
        self.row = np.full(int(labels.max()) + 1, -1)
        self.row[labels[block.pairs[block.cut, 1]]] = len(totals) + np.arange(len(heard))
        self.row[groups.labels] = np.arange(len(totals))
        self.totals = np.concatenate([totals, heard]) if len(heard) else totals
        self.scores = _scores(self.totals.copy())

    def log_posterior(self) -> float:
        own = self.scores[: self.groups.count] @ self.groups.share
        return float(self.task.world.sum(own)) + self.potts.log_probability(self.labels)

    def join(self, reward: float) -> bool:
        """Join the clusters that gain most from each other, and small ones to far larger ones."""
        graph, labels = self.task.graph, self.labels
        between = np.flatnonzero(labels[graph.edges[:, 0]] != labels[graph.edges[:, 1]])
        ends = labels[graph.edges[between]]
        if not len(ends):
            return False
        pairs = contacts(ends.min(axis=1), ends.max(axis=1), self.potts.weights[between])
        sizes, first, second = np.bincount(labels), pairs.source, pairs.cluster
        # A border costs by its length, but no more than it takes to list who is on which side.
        n, m = sizes[first], sizes[second]
        listing = n * np.log1p(m / n) + m * np.log1p(n / m)
        gains = np.minimum(reward * pairs.weight, max(reward, 1) * listing)
        mine = self.position[graph.edges[between[pairs.first], 0]] >= 0
        a, b = self.row[first[mine]], self.row[second[mine]]
        gains[mine] += self._scores_with(a, self.totals, b) - self.scores[a] - self.scores[b]
        priority = _priorities(self.task.world.sum(np.where(mine, np.maximum(gains, 0), 0)))
        best = np.zeros(len(sizes), np.int64)
        np.maximum.at(best, np.r_[first, second], np.tile(priority, 2))
        chosen = (priority > 0) & (
            ((priority == best[first]) | (n >= 4 * m)) & ((priority == best[second]) | (m >= 4 * n))
        )
        self.relabel(components(len(sizes), np.column_stack([first, second])[chosen])[labels])
        return bool(chosen.any())

    def move(self) -> bool:
        """Move each device that gains by it, unless a neighbour gains more."""
        graph, labels = self.task.graph, self.labels
        if not labels.any():
            return False
        offers, gains = self.offers()
        mine = self.position[offers.source] >= 0
        priority = _priorities(self.task.world.sum(np.where(mine, np.maximum(gains, 0), 0)))
        best, rival = np.zeros((2, graph.size), np.int64)
        np.maximum.at(best, offers.source, priority)
        contested = graph.edges[(best[graph.edges] > 0).all(axis=1)]
        np.maximum.at(rival, contested.ravel(), best[contested[:, ::-1].ravel()])
        chosen = (priority == best[offers.source]) & (priority > rival[offers.source])
        if chosen.any():
            labels = labels.copy()
            labels[offers.source[chosen]] = offers.cluster[chosen]
            self.relabel(self.potts.connected(labels))
        return bool(chosen.any())

    def offers(self) -> tuple[Contacts, Floats]:
        """Each move of a device to an adjacent cluster and, for own devices, its log-odds."""
        labels = self.labels
        borders = self.potts.borders(labels)
        own = labels[borders.source] == borders.cluster
        held = np.bincount(borders.source[own], borders.weight[own], len(labels))
        offers = Contacts(*(column[~own] for column in borders))
        gains = self.potts.coupling(labels, borders) * (offers.weight - held[offers.source])
        mine = self.position[offers.source] >= 0
        device, to = self.position[offers.source[mine]], self.row[offers.cluster[mine]]
        leaving, which = np.unique(device, return_inverse=True)
        home = self.groups.of[leaving]
        left = self._scores_with(home, self.terms, leaving, -1) - self.scores[home]
        gains[mine] += self._scores_with(to, self.terms, device) - self.scores[to] + left[which]
        return offers, gains

    def misplacement(self, labels: Ints, mean: Floats) -> Floats:
        """The squared error of `mean` from the chance that a device is in an adjacent cluster."""
        self.relabel(labels)
        block, (offers, log_odds) = self.task.block, self.offers()
        mine = self.position[offers.source] >= 0
        device, odds = self.position[offers.source[mine]], np.exp(np.minimum(log_odds[mine], 5))
        chance = odds / (1 + np.bincount(device, odds)[device])
        centres = np.zeros((len(self.row), mean.shape[1]))
        heard = block.from_neighbours(mean[block.ends[block.cut, 0]])
        centres[labels[block.pairs[block.cut, 1]]] = heard
        centres[labels[block.devices]] = mean
        gaps = centres[offers.cluster[mine]] - mean[device]
        squares = gaps[:, :, None] * gaps[:, None, :]
        return sparse_product(len(mean), device, np.arange(len(device)), chance, squares)

    def _scores_with(self, rows: Ints, more: Floats, which: Ints, sign: int = 1) -> Floats:
        step, scores = max(_CHUNK // more[:1].size, 1) if len(more) else 1, np.empty(len(rows))
        for at in range(0, len(rows), step):
            part = slice(at, at + step)
            scores[part] = _scores(self.totals[rows[part]] + sign * more[which[part]])
        return scores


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

"""How probable a partition of the graph is beforehand. Nothing here depends on any rows."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.kernels.components import components
from fedadmm.kernels.forest import spanning_forest
from fedadmm.model.graph import Graph
from fedadmm.posterior.constants import CONCENTRATIONS, STRONGEST_DEVICE, STRONGEST_EDGE

_ORDERS, _MANY_EDGES = 6, 5000  # over which a partition's prior is averaged, where that is cheap


class Contacts(NamedTuple):
    """The weight of the edges from a device, or a cluster, to each cluster that it touches."""

    source: Ints
    cluster: Ints
    weight: Floats
    first: Ints
    """The position of one of those edges."""


def contacts(source: Ints, cluster: Ints, weights: Floats) -> Contacts:
    count = int(cluster.max(initial=0)) + 1
    keys, first, pair = np.unique(source * count + cluster, return_index=True, return_inverse=True)
    total = np.bincount(pair, weights, len(keys)).astype(np.float64)
    return Contacts(*np.divmod(keys, count), total, first)


class Partitions(ABC):
    """A prior whose own parameters are unknown, and mixed over a grid."""

    turns: Ints
    """The devices numbered afresh, so that their names play no part."""

    @abstractmethod
    def connected(self, labels: Ints) -> Ints:
        """With each cluster split into its connected parts, and numbered afresh."""

    @abstractmethod
    def log_probabilities(self, labels: Ints, rough: bool) -> Floats:
        """For each point of the grid. `rough` ones are enough to compare a search's partitions."""

    def price(self, *partitions: Ints, rough: bool = False) -> float:
        """Minus the log-probability of partitions that have the parameters in common."""
        logs = sum((self.log_probabilities(labels, rough) for labels in partitions), np.zeros(1))
        return -float(log_mean(logs))


class Exchangeable(Partitions):
    """On a complete graph, a device joins a cluster with odds of its size, and a new one with α.

    That is the Chinese restaurant process. Devices that are not `regular` stay alone, for nothing.
    """

    def __init__(self, turns: Ints, regular: Flags) -> None:
        self.turns, self.regular = turns, regular
        steps = np.arange(regular.sum())
        self._totals = np.array([np.log(alpha + steps).sum() for alpha in CONCENTRATIONS])
        self._log_factorials = np.log(np.maximum(steps, 1)).cumsum()

    def connected(self, labels: Ints) -> Ints:
        return numbered(labels)

    def log_probabilities(self, labels: Ints, rough: bool) -> Floats:
        sizes = np.bincount(labels[self.regular])
        seatings = self._log_factorials[sizes[sizes > 0] - 1]
        return np.asarray(len(seatings) * np.log(CONCENTRATIONS) + seatings.sum() - self._totals)


class Potts(Partitions):
    """A device joins a cluster with odds that grow by e^β for each edge that it has to it."""

    def __init__(self, turns: Ints, graph: Graph) -> None:
        self.turns, self.graph, self.weights = turns, graph, graph.weights / graph.weights.mean()
        degree = 2 * len(graph.edges) / np.count_nonzero(graph.degrees)
        self.couplings = min(STRONGEST_EDGE, STRONGEST_DEVICE / degree) * 0.5 ** np.arange(6)
        self._orders, self._known = dict[int, Ints](), dict[tuple[int, int], Floats]()

    def connected(self, labels: Ints) -> Ints:
        edges = self.graph.edges
        return components(len(labels), edges[np.equal(*labels[edges.T])])

    def moves(self, labels: Ints) -> tuple[Ints, Ints, Floats]:
        """Each device that touches another cluster, that cluster, and the log-odds of going there.

        They are taken at the β under which the neighbours predict each device's cluster best.
        """
        ends, on_border = self.graph.edges, np.zeros(len(labels), bool)
        on_border[ends[np.not_equal(*labels[ends.T])]] = True
        halves = np.flatnonzero(on_border[near := ends.ravel()])
        met = contacts(near[halves], labels[near[halves ^ 1]], self.weights[halves // 2])
        own = labels[met.source] == met.cluster
        held = np.bincount(met.source[own], met.weight[own], len(labels))
        source, lead = met.source[~own], (met.weight - held[met.source])[~own]
        odds = np.exp(np.minimum(np.outer(self.couplings, lead), 500))
        costs = [np.log1p(np.bincount(source, row)).sum() for row in odds]
        return source, met.cluster[~own], self.couplings[np.argmin(costs)] * lead

    def log_probabilities(self, labels: Ints, rough: bool) -> Floats:
        """A mean over several orders, since a border costs more if it is crossed often."""
        orders = 1 if rough or len(self.weights) >= _MANY_EDGES else _ORDERS
        if (key := (hash(labels.tobytes()), orders)) not in self._known:
            firsts = np.arange(orders) * self.graph.size // orders
            self._known[key] = log_mean([self._in_order(labels, k) for k in firsts.tolist()])
        return self._known[key]

    def _in_order(self, labels: Ints, first: int) -> Floats:
        """Devices choose in turn, breadth first, among their earlier neighbours' clusters.

        With odds α they take a new cluster instead, or any other. The probabilities of all
        partitions sum to at most 1, so a search through many cannot make a false one look good.
        There is a log-probability for each β and α.
        """
        graph = self.graph
        if first not in self._orders:
            turns = (self.turns - first) % graph.size
            renumbered = Graph.from_pairs(graph.names, turns[graph.edges]).edges
            turns = np.argsort(spanning_forest(graph.size, renumbered).order)[turns]
            swap = np.diff(turns[graph.edges]) > 0
            self._orders[first] = np.where(swap, graph.edges[:, ::-1], graph.edges).T
        later, earlier = self._orders[first]
        met = contacts(later, labels[earlier], self.weights)
        size, count = len(labels), int(labels.max()) + 1
        own = labels[met.source] == met.cluster
        choosing = np.bincount(met.source, minlength=size) > 0
        others = int(choosing.sum() - own.sum())
        new = count - int((~choosing).sum())
        kinds = _log_choose(others, new) + np.log(others + 1) + (others - new) * np.log(count)
        alphas, odds = np.exp(np.arange(-8.0, 5, 2)), []
        for beta in self.couplings[::2]:
            exponents = np.minimum(beta * met.weight, 500)
            each = np.bincount(met.source, np.exp(exponents), size)[choosing]
            totals, times = np.unique(each, return_counts=True)
            chosen = exponents[own].sum() + others * np.log(alphas)
            odds += list(chosen - times @ np.log(totals[:, None] + alphas))
        return np.asarray(np.array(odds) - kinds)


def numbered(keys: Ints) -> Ints:
    """The distinct keys, or rows of keys, numbered in the order in which they first appear."""
    _, first, labels = np.unique(keys, True, True, axis=0 if keys.ndim > 1 else None)
    return np.argsort(np.argsort(first))[labels.ravel()]


def log_mean(logs: ArrayLike) -> Floats:
    """The logarithm of the mean along the first axis, of numbers given by their logarithms."""
    return np.asarray(np.logaddexp.reduce(logs) - np.log(np.shape(logs)[0]))


def _log_choose(n: int, k: int) -> float:
    return float(np.log(np.arange(n - k + 1, n + 1) / np.arange(1, k + 1)).sum())

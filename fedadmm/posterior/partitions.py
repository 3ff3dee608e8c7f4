"""How probable a partition of the graph is beforehand. Nothing here depends on any rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fedadmm.arrays import Floats, Ints
from fedadmm.kernels.components import components
from fedadmm.kernels.forest import spanning_forest
from fedadmm.model.graph import Graph
from fedadmm.posterior.constants import STRONGEST_DEVICE, STRONGEST_EDGE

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


class Potts:
    """A device joins a cluster with odds that grow by e^β for each edge that it has to it."""

    def __init__(self, graph: Graph, turns: Ints) -> None:
        """`turns` numbers the devices afresh, so that their names play no part."""
        self.graph, self.weights = graph, graph.weights / graph.weights.mean()
        degree = 2 * len(graph.edges) / np.count_nonzero(graph.degrees)
        self.couplings = min(STRONGEST_EDGE, STRONGEST_DEVICE / degree) * 0.5 ** np.arange(6)
        self._turns, self._orders = turns, dict[int, Ints]()
        self._priced: dict[bytes, Floats] = {}

    def connected(self, labels: Ints) -> Ints:
        """With each cluster split into its connected parts, and numbered afresh."""
        edges = self.graph.edges
        return components(len(labels), edges[labels[edges[:, 0]] == labels[edges[:, 1]]])

    def borders(self, labels: Ints) -> Contacts:
        """The contacts of all devices that touch another cluster than their own."""
        ends = self.graph.edges
        on_border = np.zeros(len(labels), dtype=bool)
        on_border[ends[labels[ends[:, 0]] != labels[ends[:, 1]]]] = True
        which = on_border[source := ends.ravel()]
        return contacts(
            source[which], labels[ends[:, ::-1].ravel()[which]], self.weights.repeat(2)[which]
        )

    def coupling(self, labels: Ints, borders: Contacts) -> float:
        """The β under which the neighbours predict each device's cluster best."""
        own = labels[borders.source] == borders.cluster
        held = np.bincount(borders.source[own], borders.weight[own], len(labels))
        lead = (borders.weight - held[borders.source])[~own]
        with np.errstate(over="ignore"):
            costs = [
                np.log1p(np.bincount(borders.source[~own], np.exp(beta * lead))).sum()
                for beta in self.couplings
            ]
        return float(self.couplings[np.argmin(costs)])

    def price(self, *partitions: Ints) -> float:
        """Minus the log-probability of partitions that have β and α in common.

        Each one's is a mean over several orders, since a border costs more if it is crossed often.
        """
        orders = _ORDERS if len(self.weights) < _MANY_EDGES else 1
        logs = np.zeros(1)
        for labels in partitions:
            if (key := labels.tobytes()) not in self._priced:
                firsts = np.arange(orders) * self.graph.size // orders
                self._priced[key] = log_mean([self._in_order(labels, k) for k in firsts.tolist()])
            logs = logs + self._priced[key]
        return -float(log_mean(logs))

    def log_probability(self, labels: Ints) -> float:
        """In one order, which is enough to compare the partitions of a search."""
        return float(log_mean(self._in_order(labels, 0)))

    def _in_order(self, labels: Ints, first: int) -> Floats:
        """Devices choose in turn, breadth first, among their earlier neighbours' clusters.

        With odds α they take a new cluster instead, or any other. The probabilities of all
        partitions sum to at most 1, so a search through many cannot make a false one look good.
        There is a log-probability for each β and α.
        """
        graph = self.graph
        if first not in self._orders:
            turns = (self._turns - first) % graph.size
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
            totals, times = np.unique(
                np.bincount(met.source, np.exp(exponents), size)[choosing], return_counts=True
            )
            chosen = exponents[own].sum() + others * np.log(alphas)
            odds += list(chosen - times @ np.log(totals[:, None] + alphas))
        return np.asarray(np.array(odds) - kinds)


def log_mean(logs: ArrayLike) -> Floats:
    """The logarithm of the mean along the first axis, of numbers given by their logarithms."""
    return np.asarray(np.logaddexp.reduce(logs) - np.log(np.shape(logs)[0]))


def _log_choose(n: int, k: int) -> float:
    return float(np.log(np.arange(n - k + 1, n + 1) / np.arange(1, k + 1)).sum())

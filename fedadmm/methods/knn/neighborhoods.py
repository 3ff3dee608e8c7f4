"""FedKNN: the weighted M-estimator in which each device pools its m nearest, itself included.

A device never pools more than its row of the ranking holds. Everything here is collective.
"""

import numpy as np
from scipy.sparse import csr_array

from fedadmm.arrays import Floats, Ints
from fedadmm.methods.knn.weighted import Weighted, normalized, statistics_of
from fedadmm.problem.task import Task


class Neighborhoods:
    """The problems for every m. With squared losses one exchange serves them all.

    Donors count alike, as in the paper, or by their rows if `weighting` is ``sample``.
    """

    def __init__(self, task: Task, ranking: Ints, weighting: str) -> None:
        self.task = task
        self.ranking = ranking if task.world.size == 1 else ranking[task.federation.devices]
        mass = task.federation.allgather(task.risk.mass)
        self._factor = mass if weighting == "sample" else np.where(mass > 0, 1.0, 0.0)
        if task.risk.quadratic:
            self._statistics = statistics_of(task, self.ranking[self.ranking >= 0])
            self._statistics.table *= self._factor[:, None]
            self._summed, self._sums = 0, np.zeros(0)

    def at(self, m: int | Ints) -> Weighted:
        """The problems with `m` neighbours: one number, or one per own device."""
        if not isinstance(m, int):
            within = np.arange(self.ranking.shape[1]) < m[:, None]
            donors = self._indicator(np.where(within, self.ranking, -1))
            return Weighted(self.task, normalized(donors, self._factor)[0])
        weights, totals = normalized(self._indicator(self.ranking[:, :m]), self._factor)
        if not self.task.risk.quadratic:
            return Weighted(self.task, weights)
        means = self._running_sums(m) / np.where(totals > 0, totals, 1.0)[:, None]
        return Weighted(self.task, weights, self._statistics.risks(means))

    def _running_sums(self, m: int) -> Floats:
        first = self._summed if m >= self._summed else 0
        more: Floats = self._indicator(self.ranking[:, first:m]) @ self._statistics.table
        self._summed, self._sums = m, self._sums + more if first else more
        return self._sums

    def _indicator(self, donors: Ints) -> csr_array:
        listed = donors >= 0
        starts = np.append(0, np.cumsum(listed.sum(axis=1)))
        shape = len(donors), self.task.graph.size
        return csr_array((np.ones(starts[-1]), donors[listed], starts), shape)


def counts_up_to(most: int, ratio: float) -> list[int]:
    """1, 2, 3, ... and then steps of about `ratio`, ending at `most`."""
    counts = [1]
    while counts[-1] < most:
        counts.append(min(max(round(counts[-1] * ratio), counts[-1] + 1), most))
    return counts

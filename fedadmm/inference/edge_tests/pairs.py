"""Edges as pairs of devices: the sums that they trade, and their fit if they are equal."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints, inner
from fedadmm.inference.edge_tests.local import inverses
from fedadmm.kernels.dense import apply
from fedadmm.model.graph import Graph
from fedadmm.network.block import Block
from fedadmm.problem.newton import newton
from fedadmm.problem.smooth import Regularized
from fedadmm.problem.task import Task

_BATCH_NUMBERS = 1 << 20  # edges are tested in batches whose p×p matrices hold this many numbers


class EdgeEnds:
    """Those of the edges `numbers` that touch this rank.

    Arrays "per end" have an entry for each end of these edges that is an own device.
    """

    def __init__(self, task: Task, numbers: Ints) -> None:
        graph = Graph(task.graph.names, task.graph.edges[numbers], task.graph.weights[numbers])
        self.world, self._block = task.world, Block(replace(task.federation, graph=graph))
        self.numbers = numbers[self._block.edges]
        self.count = len(self.numbers)
        self.edge, self._slot = np.nonzero(self._block.ends >= 0)
        self.device = self._block.ends[self.edge, self._slot]
        """Per end: its position among own devices."""
        self.side = self._slot ^ self._block.turned[self.edge]
        """Per end: 0 for the edge's source and 1 for its target."""

    def both(self, values: Floats) -> tuple[Floats, Floats]:
        """From `values` per end, those of each edge's source and target. Between neighbours."""
        halves = np.zeros((self.count, 2, *values.shape[1:]))
        halves[self.edge, self._slot] = values
        self._block.start_exchange(halves)()
        halves[self._block.turned] = halves[self._block.turned, ::-1]
        return halves[:, 0], halves[:, 1]

    def total(self, values: Floats) -> Floats:
        """For each edge, the sum of `values` over its two ends."""
        source, target = self.both(values)
        return source + target

    def by_device(self) -> Iterator[tuple[int, Ints]]:
        """Each own device that is an end, with the positions of its ends."""
        order = np.argsort(self.device, kind="stable")
        devices, first = np.unique(self.device[order], return_index=True)
        return zip(devices.tolist(), np.split(order, first[1:]), strict=False)


class EdgeTest(Protocol):
    """A test of θ_u = θ_v. Making one is collective."""

    name: str
    obstacles: Ints
    """Per own device: the `Obstacle` to testing its edges."""

    def statistics(self, pairs: EdgeEnds) -> Floats:
        """A row per edge: the statistic, NaN if undefined, and what its distribution depends on."""

    def p_values(self, statistics: Floats) -> Floats: ...


def run_test(task: Task, test: EdgeTest, numbers: Ints) -> tuple[Floats, Floats]:
    """The statistics and p-values of the edges `numbers`, on every rank. Collective."""
    size, world = max(_BATCH_NUMBERS // task.p**2, 1), task.world
    batches = (EdgeEnds(task, numbers[at : at + size]) for at in range(0, len(numbers), size))
    parts = world.gather([(pairs.numbers, test.statistics(pairs)) for pairs in batches])

    def judge() -> tuple[Floats, Floats]:
        found = [batch for part in parts for batch in part]
        if not found:
            return np.zeros(0), np.zeros(0)
        _, first = np.unique(np.concatenate([edges for edges, _ in found]), return_index=True)
        table = np.concatenate([rows for _, rows in found])[first]
        p_values, defined = np.full(len(table), np.nan), np.isfinite(table[:, 0])
        p_values[defined] = test.p_values(table[defined])
        return np.where(defined, table[:, 0], np.nan), p_values

    return world.from_root(judge)


class PairParameters:
    """A pair's parameters: the source's p, then the target's own copy of those not `fused`."""

    def __init__(self, pairs: EdgeEnds, fused: Flags) -> None:
        p = len(fused)
        self.pairs, self.size = pairs, p + int((~fused).sum())
        places = np.tile(np.arange(p), (2, 1))
        places[1, ~fused] = np.arange(p, self.size)
        self._places = places[pairs.side]
        self._end = np.arange(len(pairs.side))[:, None]

    def at_ends(self, joint: Floats) -> Floats:
        return np.asarray(joint[self.pairs.edge[:, None], self._places])

    def sum_vectors(self, vectors: Floats) -> Floats:
        wide = np.zeros((len(vectors), self.size))
        wide[self._end, self._places] = vectors
        return self.pairs.total(wide)

    def sum_matrices(self, matrices: Floats) -> Floats:
        if self.size == matrices.shape[1]:
            return self.pairs.total(matrices)
        wide = np.zeros((len(matrices), self.size, self.size))
        wide[self._end[:, None], self._places[:, :, None], self._places[:, None]] = matrices
        return self.pairs.total(wide)


def pair_fit(joint: PairParameters, terms: Regularized, start: Floats, tol: float) -> Floats:
    """Per end, the minimiser of f_u + f_v, by damped Newton steps that both ends take alike.

    It begins midway between the ends' `start`, and stops once a step promises to gain under `tol`.
    """
    pairs = joint.pairs

    def evaluate(both: Floats, todo: Flags) -> tuple[Floats, Floats]:
        theta, live = joint.at_ends(both), todo[pairs.edge]
        values, gradients = np.zeros(len(theta)), np.zeros_like(theta)
        values[live], gradients[live] = terms.evaluate(theta[live], pairs.device[live])
        return pairs.total(values), joint.sum_vectors(gradients)

    def direction(both: Floats, gradients: Floats, todo: Flags) -> tuple[Floats, Floats]:
        theta, live, step = joint.at_ends(both), todo[pairs.edge], np.zeros_like(both)
        hessians = np.zeros((*theta.shape, theta.shape[1]))
        hessians[live] = terms.hessians(theta[live], pairs.device[live])
        step[todo] = -apply(inverses(joint.sum_matrices(hessians)[todo]), gradients[todo])
        if not terms.risk.quadratic:
            step[~(-inner(gradients, step) > tol)] = 0
        return step, -inner(gradients, step)

    both = joint.sum_vectors(start) / joint.sum_vectors(np.ones_like(start))
    if terms.risk.quadratic:
        everyone = np.ones(pairs.count, dtype=bool)
        return joint.at_ends(both + direction(both, evaluate(both, everyone)[1], everyone)[0])
    return joint.at_ends(newton(evaluate, direction, both, steps=80, world=pairs.world).theta)

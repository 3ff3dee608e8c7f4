"""Edges as pairs of devices: the sums that they trade, and their fit if they are equal."""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints, inner
from fedadmm.inference.sandwich import inverses
from fedadmm.kernels.dense import apply
from fedadmm.model.graph import Graph
from fedadmm.network.block import Block
from fedadmm.problem.newton import newton
from fedadmm.problem.smooth import Regularized
from fedadmm.problem.task import Task


class Pairs:
    """Those of the edges `numbers` that touch this rank. Neighbouring ranks call it alike.

    Arrays "per end" have an entry for each end of these edges that is an own device. A pair's
    joint parameters are the source's p, and then the target's own copy of those not `fused`.
    """

    def __init__(self, task: Task, numbers: Ints, fused: Flags) -> None:
        graph = Graph(task.graph.names, task.graph.edges[numbers], task.graph.weights[numbers])
        self.world, self._block = task.world, Block(replace(task.federation, graph=graph))
        self.numbers = numbers[self._block.edges]
        self.edge, self._slot = np.nonzero(self._block.ends >= 0)
        self.device = self._block.ends[self.edge, self._slot]
        """Per end: its position among own devices."""
        self._size, places = task.p + int((~fused).sum()), np.tile(np.arange(task.p), (2, 1))
        places[1, ~fused] = np.arange(task.p, self._size)
        self._places = places[self._slot ^ self._block.turned[self.edge]]
        """Per end: where its coefficients stand among the joint parameters."""

    def both(self, values: Floats) -> tuple[Floats, Floats]:
        """From `values` per end, those of each edge's source and target."""
        halves = np.zeros((len(self.numbers), 2, *values.shape[1:]))
        halves[self.edge, self._slot] = values
        self._block.start_exchange(halves)()
        halves[self._block.turned] = halves[self._block.turned, ::-1]
        return halves[:, 0], halves[:, 1]

    def total(self, values: Floats) -> Floats:
        """For each edge, the sum of `values` over its two ends."""
        return np.add(*self.both(values))

    def joint(self, values: Floats) -> Floats:
        """The same of gradients or Hessians, as those of the joint parameters."""
        if self._size == values.shape[1]:
            return self.total(values)
        wide, end = np.zeros((len(values), *[self._size] * (values.ndim - 1))), np.c_[: len(values)]
        if values.ndim == 2:
            wide[end, self._places] = values
        else:
            wide[end[:, None], self._places[:, :, None], self._places[:, None]] = values
        return self.total(wide)

    def fit(self, terms: Regularized, alone: Floats, tol: float) -> Floats:
        """Per end, the minimiser of f_u + f_v, by damped Newton steps that both ends take alike.

        It begins midway between the devices' fits `alone`, and ends once steps gain under `tol`.
        """
        ends: tuple[Ints, Ints] = self.edge[:, None], self._places

        def evaluate(both: Floats, todo: Flags) -> tuple[Floats, Floats]:
            theta, live = both[ends], todo[self.edge]
            values, gradients = np.zeros(len(theta)), np.zeros_like(theta)
            values[live], gradients[live] = terms.evaluate(theta[live], self.device[live])
            return self.total(values), self.joint(gradients)

        def direction(both: Floats, gradients: Floats, todo: Flags) -> tuple[Floats, Floats]:
            theta, live, step = both[ends], todo[self.edge], np.zeros_like(both)
            hessians = np.zeros((*theta.shape, theta.shape[1]))
            hessians[live] = terms.hessians(theta[live], self.device[live])
            step[todo] = -apply(inverses(self.joint(hessians)[todo]), gradients[todo])
            if not terms.risk.quadratic:
                step[~(-inner(gradients, step) > tol)] = 0
            return step, -inner(gradients, step)

        start = self.joint(alone[self.device]) / self.joint(np.ones(self._places.shape))
        if terms.risk.quadratic:
            everyone = np.ones(len(start), dtype=bool)
            return (start + direction(start, evaluate(start, everyone)[1], everyone)[0])[ends]
        return newton(evaluate, direction, start, steps=80, world=self.world).theta[ends]

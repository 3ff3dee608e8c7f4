"""A whole `Algorithm` in place of ADMM's round, on the same links, presence and channels."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedadmm.admm.delivery import Delivery
from fedadmm.admm.links import Links
from fedadmm.admm.nodes.base import Settings
from fedadmm.admm.nodes.custom import CustomStep
from fedadmm.admm.nodes.sgd import curvatures
from fedadmm.admm.presence import Participants, Presence
from fedadmm.arrays import Flags, Floats
from fedadmm.errors import InputError
from fedadmm.kernels.sparse import group_sums
from fedadmm.model.protocols import Algorithm
from fedadmm.model.rivals import RIVALS
from fedadmm.options.declare import flag


def algorithm_of(options: Any) -> Algorithm:
    """A rival that is given by its name takes `step`, and FedU `local_steps` too."""
    algorithm = options.algorithm
    given = [name for name in ("step", "local_steps") if getattr(options, name)]
    if isinstance(algorithm, str):
        taken = {name: getattr(options, name) for name in given if hasattr(RIVALS[algorithm], name)}
        algorithm, given = (
            replace(RIVALS[algorithm](), **taken),
            [n for n in given if n not in taken],
        )
    for name in given + [one for one in ("solver", "rho", "asynchronous") if getattr(options, one)]:
        raise InputError(f"{type(algorithm).__name__} takes no {flag(name)}. Drop it.")
    if options.lam == "auto":
        raise InputError("An algorithm needs fixed strengths. Give a number as lam.")
    return algorithm  # type: ignore[no-any-return]


class AlgorithmStep(CustomStep):
    """Runs an `Algorithm`, to which it is the `Peers`. The `links` of ADMM stand idle."""

    reaches_tolerance = has_duals = False

    @classmethod
    def refuse(cls, options: Any, idle: bool) -> None:
        pass

    def __init__(self, links: Links, presence: Presence, settings: Settings, theta: Floats) -> None:
        super().__init__(links, presence, settings, theta)
        problem, block, task = self.problem, links.block, self.problem.task
        if problem.l1 is not None or problem.by_term or not problem.inside.all():
            raise InputError(
                "An algorithm sees one penalty, on all coefficients. Drop any l1, free or shared "
                "columns, and free or smooth intercept, and give a number for --lam."
            )
        edge, side = np.nonzero(block.ends >= 0)
        self.owner, self.penalty = block.ends[edge, side], problem.objective.phi
        self.strength = problem.lam * block.weights[edge, None]
        self.mixing = 0.5 / task.graph.degrees[block.pairs[edge]].max(axis=1, keepdims=True)
        self.largest_strength = float(task.world.max(self.total(self.strength).max(initial=0)))
        self.convexity, steep = curvatures(problem, settings.batch_size or 2**31)
        if presence.ipw != "off" and presence.attendance:
            steep /= presence.attendance.probability[block.devices]
        self.smoothness = float(task.world.max(steep.max(initial=0)))
        sampled = task.world.max(((settings.batch_size or np.inf) < task.sizes).any())
        self.noisy, self.online = bool(presence.idle or sampled), np.ones((task.count, 1), bool)
        if task.count:
            self.solver.start(self)

    def total(self, values: Floats) -> Floats:
        return group_sums(self.problem.task.count, self.owner, np.ascontiguousarray(values, float))

    def step(self, who: Participants, relax: float) -> None:
        self.round, self.who, before = self.presence.round, who, self.theta
        self.theta, busy = before.copy(), len(before) > 0
        if who.moving is not None:
            self.online = who.moving[:, None]
        sent = (
            self._checked("send", self.solver.send(self), len(self.owner), None) if busy else None
        )
        if self.delivery is None:  # a rank without devices must learn the messages' length too
            width = self.problem.world.max(0 if sent is None else sent.shape[1])
            self.delivery = Delivery(
                self.problem, self.settings.channels, self.settings.seed, int(width)
            )
        if sent is None:
            return
        self._checked("send", sent, *self.delivery.previous.shape)
        heard, arrived = self.delivery.deliver(self.round, sent, who.live)
        arrived &= self.online[self.owner, 0]
        theta = self.solver.receive(self, np.where(arrived[:, None], heard, sent), arrived)
        self.theta = before
        self.move(self._checked("receive", theta, *before.shape), who, relax)

    def answer(self) -> Floats:
        theta = self.solver.answer(self) if len(self.theta) else self.theta
        return self._checked("answer", theta, *self.theta.shape)

    def equal_columns(self, theta: Floats, tol: float | None) -> Flags:
        edges = (
            self.problem.task.graph.edges if self.problem.world.is_root else np.zeros((0, 2), int)
        )
        return np.equal(theta[edges[:, 0]], theta[edges[:, 1]])

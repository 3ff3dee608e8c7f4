"""Which messages an end does not believe, and who sent them."""

import numpy as np

from fedadmm.admm.delivery import Delivery
from fedadmm.arrays import Flags, Floats
from fedadmm.errors import Notes, some
from fedadmm.problem.fits import local_fits

_ABSURD = 1e6  # times the length of the end's own message, with a residual's size added
_ROOM = 1.1  # times the farthest that any device's own fit lies from the posterior mode
_GRACE = 30  # rounds, in which honest senders may still be on their way from the start


class Screen:
    """Arrays have a row for each of this rank's ends. Making one is collective.

    If it is `wary`, it also rejects a message that puts its sender further from where the default
    fit's set-up expects it than honest devices could go, whichever of their edges were cut.
    """

    def __init__(self, delivery: Delivery, wary: bool) -> None:
        self.problem = problem = delivery.problem
        block, task = problem.block, problem.task
        self.senders = block.pairs[:, ::-1][delivery.own]
        self.absurd = np.zeros(len(self.senders), dtype=bool)
        self.shunned = np.zeros(len(self.senders))
        """The round until which each end ignores its sender."""
        self.limit = np.inf
        if wary and (prior := problem.objective.prior):
            self.norm = problem.norm * problem.objective.tied(task)
            mode = problem.inward(prior.mode)
            alone = problem.inward(local_fits(task, problem.objective, prior.mode).theta)
            widest = task.world.max((np.square(alone - mode) @ self.norm).max(initial=0))
            self.limit = _ROOM**2 * float(widest) or np.inf
            ends = mode[block.ends]
            ends[block.cut, 1] = block.from_neighbours(ends[block.cut, 0])
            self.expected = ends[:, ::-1][delivery.own]

    def rejects(self, round: int, own: Floats, far: Floats, beta: Floats) -> Flags:
        """Of the `far` messages, which with the `own` give the end's `beta`."""
        norm, scale = self.problem.norm, self.problem.scale
        wrong = ~(np.square(far) @ norm <= _ABSURD**2 * (np.square(own) @ norm + scale**2))
        self.absurd |= wrong
        if self.limit < np.inf:
            off = np.square(own + far - beta - self.expected) @ self.norm > self.limit
            # Or a sender would be believed again at once, and hold its neighbour at the limit.
            self.shunned[off] = 2 * round if round > _GRACE else round
        return np.asarray(wrong | (round <= self.shunned))

    def caution(self, round: int, notes: Notes) -> None:
        """Name the senders. Collective."""
        task, blamed = self.problem.task, self.absurd | (self.shunned > round)
        senders = np.unique(np.concatenate(task.world.allgather(self.senders[blamed])))
        if len(senders):
            notes.warn(
                "Messages that were not finite or not plausible counted as lost. They came from: "
                f"{some(task.graph.named(senders), 20)}. Check these devices, or leave them out."
            )

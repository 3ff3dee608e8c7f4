"""The edge step and the dual step when the two ends of an edge need not agree that it moved.

End u keeps z_uv = β_uv + α_uv/ρ and sends a = 2θ_u − z_uv. Whenever a message b has come from v,
however old, it sets z_uv += γ·(β_uv − θ_u), where β_uv is its half of the prox of a and b. In
lock-step this is Douglas–Rachford splitting, with the fixed points of ADMM.
"""

from dataclasses import replace

import numpy as np

from fedadmm.admm.channels import Delivery, Late, Lossy, Noisy, Quantized
from fedadmm.admm.links import Links
from fedadmm.admm.presence import Participants
from fedadmm.admm.problem import Problem
from fedadmm.admm.state import State
from fedadmm.arrays import Flags, Floats
from fedadmm.errors import Notes, some
from fedadmm.kernels.edges import Residuals, sweep
from fedadmm.kernels.sparse import sparse_product
from fedadmm.problem.fits import local_fits

_RELAXATION = 1.4  # γ under exact steps saves a quarter of the rounds; more loses them to delays
_ABSURD = 1e6  # times the length of the end's own message, with a residual's size added
_ROOM = 1.1  # times the farthest that any device's own fit lies from the posterior mode
_GRACE = 30  # rounds, in which honest senders may still be on their way from the start


class Ends(Links):
    """Arrays have a row for each of this rank's ends, as in `Delivery`.

    The inherited `edges` serve the checks alone. `align` brings them up to date.
    """

    delivery: Delivery

    def __init__(self, problem: Problem, rho: Floats, delivery: Delivery, exact: bool) -> None:
        super().__init__(problem, rho)
        self.screen, self.gamma = Screen(self, delivery), _RELAXATION if exact else 1.0
        self.delivery, self.own, self.edge = delivery, delivery.own, delivery.edge
        self.device, count = self.block.ends[self.own], len(self.edge)
        self.each = np.arange(count)
        self.views = replace(
            self.edges,
            ends=np.column_stack([self.each, np.full(count, -1)]),
            state=np.zeros((count, 2, problem.task.p)),
            rho=rho[self.edge],
            weights=self.edges.weights[self.edge],
            joined=problem.objective.joined(self.block.pairs[self.edge]),
            proximal=np.ones(count, dtype=bool),
        )
        """Each end's view of its edge: its own last message, and the last that it has heard."""
        self.z = np.zeros((count, problem.task.p))
        self.unread = np.zeros(count, dtype=bool)
        """Whether a message has come that the end has not acted on, its device being offline."""

    def trade(self, round: int, theta: Floats, relax: float, who: Participants) -> None:
        """Send, receive, and move the ends that have heard something new."""
        at_ends, (own, far) = theta[self.device], self.views.state.swapaxes(0, 1)
        own[:] = 2 * at_ends - self.z
        heard, arrived = self.delivery.deliver(round, own, who.live)
        far[arrived] = heard[arrived]
        beta = self._beta()
        if (wrong := self.screen.rejects(round, own, far, beta)).any():
            far[wrong] = beta[wrong] = own[wrong]  # the edge goes slack, as if it were not there
        self.unread |= arrived
        acting = self.unread if who.moving is None else self.unread & who.moving[self.device]
        self.z += self.gamma * acting[:, None] * (beta - at_ends)
        self.unread = self.unread & ~acting
        self._sum()

    def align(self) -> None:
        """Show each edge its two ends' true messages, past any channel. Collective."""
        self.edges.state[self.own] = self.views.state[:, 0]
        self.exchange()()

    def residuals(self, theta: Floats) -> Residuals:
        self.align()
        return super().residuals(theta)

    def follow_rho(self, round: int, theta: Floats) -> None:
        """Keep each α_uv = ρ·(z_uv − θ_u) as it is, under the edges' new ρ."""
        at_ends, rho = theta[self.device], self.edges.rho[self.edge]
        ratio = (self.views.rho / rho)[:, None]
        self.z = at_ends + ratio * (self.z - at_ends)
        self.views.state[:, 0] = 2 * at_ends - self.z
        self.views.rho[:], self.unread[:] = rho, False
        self.delivery.restart(round, self.views.state[:, 0])
        self._sum()

    def begin(self, theta: Floats, start: State | None) -> None:
        self.views.rho[:] = self.edges.rho[self.edge]
        if start and start.round and "z" in start.per_end:
            self.z = self.problem.inward(start.per_end["z"])
            self.views.state[:] = self.problem.inward(start.per_end["views"])
            self.unread = start.per_end["unread"] > 0
            self.screen.shunned += start.per_end.get("shunned", 0)
            self.delivery.restore(start)
            self.edges.state[self.own] = self.views.state[:, 0]
            cut = self.block.cut
            self.edges.state[cut, 1] = self.views.state[self.edge >= cut.start, 1]
        else:
            super().begin(theta, start)
            own, far = self.edges.state[self.own], self.edges.state[:, ::-1][self.own]
            self.views.state[:] = np.stack([own, far], axis=1)
            self.z, self.delivery.previous = 2 * self._beta() - own, own
        self._sum()

    def save(self, state: State) -> None:
        super().save(state)
        outward = self.problem.outward
        state.per_end |= {"z": outward(self.z), "views": outward(self.views.state)}
        state.per_end |= {"shunned": self.screen.shunned.copy(), "unread": 1.0 * self.unread}
        self.delivery.save(state)

    def _beta(self) -> Floats:
        reflected = np.zeros(self.z.shape)  # ρ·(2β − a)
        sweep(self.views, slice(0, len(self.each)), rhs=reflected)
        return np.asarray((reflected / self.views.rho[:, None] + self.views.state[:, 0]) / 2)

    def _sum(self) -> None:
        self.rhs[:] = sparse_product(len(self.rhs), self.device, self.each, self.views.rho, self.z)


class Screen:
    """Which messages an end does not believe. Making one is collective.

    Behind a user's channel, it also rejects a message that puts its sender further from where the
    default fit's set-up expects it than honest devices could go, whichever of their edges were cut.
    """

    def __init__(self, links: Links, delivery: Delivery) -> None:
        self.problem = problem = links.problem
        task, self.senders = problem.task, delivery.receiver
        self.absurd, self.limit = np.zeros(len(self.senders), dtype=bool), np.inf
        self.shunned = np.zeros(len(self.senders))
        """The round until which each end ignores its sender."""
        built_in = all(type(one) in (Lossy, Late, Noisy, Quantized) for one in delivery.channels)
        if not built_in and (prior := problem.objective.prior):
            self.norm = problem.norm * problem.objective.tied(task)
            mode = problem.inward(prior.mode)
            alone = problem.inward(local_fits(task, problem.objective, prior.mode).theta)
            widest = task.world.max((np.square(alone - mode) @ self.norm).max(initial=0))
            self.limit = _ROOM**2 * float(widest) or np.inf
            self.expected = links.at_ends(mode)[:, ::-1][delivery.own]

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

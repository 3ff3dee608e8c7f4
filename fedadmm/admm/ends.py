"""The edge step and the dual step when the two ends of an edge need not agree that it moved.

End u keeps z_uv = β_uv + α_uv/ρ and sends a = 2θ_u − z_uv. Whenever a message b has come from v,
however old, it sets z_uv += γ·(β_uv − θ_u), where β_uv is its half of the prox of a and b. In
lock-step this is Douglas–Rachford splitting, with the fixed points of ADMM.
"""

from dataclasses import replace

import numpy as np

from fedadmm.admm.delivery import Delivery
from fedadmm.admm.links import Links
from fedadmm.admm.presence import Participants
from fedadmm.admm.problem import Problem
from fedadmm.admm.screen import Screen
from fedadmm.admm.state import State
from fedadmm.arrays import Floats
from fedadmm.kernels.edges import Residuals, sweep
from fedadmm.kernels.sparse import sparse_product

RELAXATION = 1.4
"""γ under exact node steps. It saves a quarter of the rounds; more loses them again to delays."""


class Ends(Links):
    """Arrays have a row for each of this rank's ends, as in `Delivery`.

    The inherited `edges` serve the checks alone. `align` brings them up to date.
    """

    def __init__(self, problem: Problem, rho: Floats, delivery: Delivery, wary: bool) -> None:
        super().__init__(problem, rho)
        self.screen = Screen(delivery, wary)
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
        self.z += relax * acting[:, None] * (beta - at_ends)
        self.unread = self.unread & ~acting
        self._sum()

    def align(self) -> None:
        """Show each edge its two ends' true messages, past any channel. Collective."""
        self.edges.state[self.own] = self.views.state[:, 0]
        self.exchange.start()()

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
            self.edges.state[self.block.cut, 1] = self.views.state[
                self.edge >= self.block.cut.start, 1
            ]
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
        state.per_end["shunned"] = self.screen.shunned.copy()
        state.per_end["unread"] = self.unread.astype(float)
        self.delivery.save(state)

    def _beta(self) -> Floats:
        reflected = np.zeros(self.z.shape)  # ρ·(2β − a)
        sweep(self.views, slice(0, len(self.each)), rhs=reflected)
        return np.asarray((reflected / self.views.rho[:, None] + self.views.state[:, 0]) / 2)

    def _sum(self) -> None:
        self.rhs[:] = sparse_product(len(self.rhs), self.device, self.each, self.views.rho, self.z)

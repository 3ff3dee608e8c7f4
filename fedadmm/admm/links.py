"""The dual step, the exchange and the edge step, on one rank's edges."""

from collections.abc import Callable

import numpy as np

from fedadmm.admm.channels import Delivery
from fedadmm.admm.presence import Participants
from fedadmm.admm.problem import Problem
from fedadmm.admm.scales import Scales
from fedadmm.admm.state import State
from fedadmm.arrays import Flags, Floats
from fedadmm.kernels.edges import Edges, Residuals, place, residuals, sweep, update_variables


class Links:
    """β, α and ρ on one rank's edges, and the right-hand side that they give the node step."""

    delivery: Delivery | None = None
    """What carries the messages, if not `exchange`."""

    def __init__(self, problem: Problem, rho: Floats) -> None:
        self.problem, self.block = problem, problem.block
        block, count, p = self.block, len(rho), problem.task.p
        messages, proximal = np.zeros((count, 2, p)), np.ones(count, dtype=bool)
        penalty = problem.inside, problem.stiffness, problem.lam, problem.objective.phi
        joined = problem.objective.joined(block.pairs)
        self.edges = Edges(
            block.ends, messages, rho, block.weights, proximal, problem.metric, *penalty, joined
        )
        self.rhs = np.zeros((len(self.block.devices), p))
        """Σ_v ρ(β_uv + α_uv/ρ) per own device, before the metric."""
        self.all = slice(0, count)
        self.joint = False
        """Whether each rank solves its devices together."""
        self.scales = Scales(problem)
        self._own, self._far = messages[block.cut].swapaxes(0, 1)
        self._sent, self._heard = buffers = np.empty((2, *self._own.shape))
        self._parcels = [{rank: one[at] for rank, at in block.groups.items()} for one in buffers]

    def trade(self, round: int, theta: Floats, relax: float, who: Participants) -> None:
        """The edges' half of a round. Those inside the rank need not wait for the exchange."""
        cut, live = self.block.cut, who.live
        self.rhs.fill(0)
        if self.block.groups:
            self.dual_step(cut, theta, relax, live)
            wait = self.exchange(live)
        sweep(self.edges, self.block.interior, theta, relax, live, self.rhs, measured=True)
        if self.block.groups:
            wait()
            self.edge_step(cut)

    def dual_step(self, part: slice, theta: Floats, relax: float, live: Flags | None) -> None:
        """α_uv ← α_uv − ρ(θ_u − β_uv), in the form of the new message θ_u − α_uv/ρ."""
        sweep(self.edges, part, theta, relax, live, measured=True)

    def edge_step(self, part: slice) -> None:
        """β is the prox of an edge's two messages. The edges' terms are added to `rhs`."""
        sweep(self.edges, part, rhs=self.rhs)

    def exchange(self, live: Flags | None = None) -> Callable[[], None]:
        """Send own ends' messages along the `live` cut edges; return the wait for the far ends'."""
        if live is not None or not self.block.groups:
            return self.block.start_exchange(self.edges.state, live)
        self._sent[...] = self._own
        wait = self.block.world.start_exchange(*self._parcels)

        def finish() -> None:
            wait()
            self._far[...] = self._heard

        return finish

    def at_ends(self, values: Floats) -> Floats:
        """(E, 2, ...): the `values` of each edge's two devices. Neighbours must call it too."""
        both: Floats = values[self.block.ends]
        self.block.start_exchange(both)()
        return both

    def load(self, counted: Flags | bool = True) -> Floats:
        """Σ_v ρ_uv per own device and column, over the edges that are `counted`."""
        at_devices = self.block.at_devices(counted * self.edges.rho)
        return np.asarray(np.einsum("u,j->uj", at_devices, self.edges.metric))

    def set_rho(self, rho: Floats) -> None:
        """Both ends have computed it. They come to agree to the last bit, on any CPUs."""
        both = np.column_stack([rho, rho])
        self.block.start_exchange(both)()
        np.maximum(both[:, 0], both[:, 1], out=self.edges.rho)

    def residuals(self, theta: Floats) -> Residuals:
        return residuals(self.edges, theta, self.problem.norm)

    def variables(self) -> Floats:
        """(E, 3, p): each edge's (β_uv + β_vu)/2, β_uv − β_vu and α_uv = −α_vu."""
        variables = np.zeros((len(self.block.edges), 3, self.problem.task.p))
        update_variables(self.edges, variables)
        return variables

    def place(self, variables: Floats) -> None:
        """Set the messages that stand for these `variables` under the current ρ."""
        place(self.edges, variables)
        self.rhs.fill(0)
        self.edge_step(self.all)

    def begin(self, theta: Floats, start: State | None) -> None:
        """Take β and α from `start`. Failing that, β_uv = θ_u and α = 0, as the prox allows."""
        if start and "variables" in start.per_edge:
            variables = self.imported(start.per_edge["variables"])
            if (before := start.common["lam"][0]) > 0:  # α is proportional to λ where ends differ
                apart = variables[:, 1, self.problem.inside].any(axis=1)
                variables[apart, 2] *= self.problem.objective.lam / before
            self.place(variables)
            return
        # Without a start neighbours have the same θ, so no message is needed.
        self.edges.state[:] = self.at_ends(theta) if start else theta[self.block.ends[:, :1]]
        self.edge_step(self.all)

    def save(self, state: State) -> None:
        state.per_edge["variables"] = self.exported(self.variables())
        state.common["lam"] = np.array([self.problem.objective.lam])

    def exported(self, variables: Floats) -> Floats:
        """`variables` in the task's basis and the graph's direction, the same on both ranks."""
        return self._turned(self.problem.outward(variables))

    def imported(self, variables: Floats) -> Floats:
        return self._turned(self.problem.inward(variables))

    def _turned(self, variables: Floats) -> Floats:
        variables[self.block.turned, 1:] *= -1
        return variables

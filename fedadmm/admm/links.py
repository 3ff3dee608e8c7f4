"""The edge step and the dual step, on one rank's edges."""

import numpy as np

from fedadmm.admm.exchange import Exchange
from fedadmm.admm.problem import Problem
from fedadmm.admm.scales import Scales
from fedadmm.admm.state import State
from fedadmm.arrays import Flags, Floats
from fedadmm.kernels.edges import Edges, Residuals, place, residuals, sweep, update_variables


class Links:
    """β, α and ρ on one rank's edges, and the right-hand side that they give the node step."""

    def __init__(self, problem: Problem, rho: Floats) -> None:
        self.problem, self.block = problem, problem.block
        count, p = len(rho), problem.task.p
        self.edges = Edges(
            self.block.ends,
            np.zeros((count, 2, p)),
            rho.copy(),
            self.block.weights,
            np.ones(count, dtype=bool),
            problem.metric,
            problem.inside,
            problem.stiffness,
            problem.lam,
            problem.objective.phi,
            problem.objective.joined(self.block.pairs),
        )
        self.rhs = np.zeros((len(self.block.devices), p))
        """Σ_v ρ(β_uv + α_uv/ρ) per own device, before the metric."""
        self.all = slice(0, count)
        self.joint = False
        """Whether each rank solves its devices together."""
        self.scales = Scales(problem)
        self.exchange = Exchange(self.block, self.edges.state)

    def dual_step(self, part: slice, theta: Floats, relax: float, live: Flags | None) -> None:
        """α_uv ← α_uv − ρ(θ_u − β_uv), in the form of the new message θ_u − α_uv/ρ."""
        sweep(self.edges, part, theta, relax, live, measured=True)

    def edge_step(self, part: slice) -> None:
        """β is the prox of an edge's two messages. The edges' terms are added to `rhs`."""
        sweep(self.edges, part, rhs=self.rhs)

    def dual_and_edge_step(
        self, part: slice, theta: Floats, relax: float, live: Flags | None
    ) -> None:
        """Both in one pass over memory, for edges that wait for no message."""
        sweep(self.edges, part, theta, relax, live, self.rhs, measured=True)

    def residuals(self, theta: Floats) -> Residuals:
        return residuals(self.edges, theta, self.problem.norm)

    def equal_ends(self, theta: Floats, values: Floats, slack: float) -> Flags:
        """(E, p): where β_uv and β_vu agree to `slack` on both ends' scales. Collective."""
        block, norm = self.block, self.problem.norm
        lengths = self.scales.lengths(theta, values)[block.ends]
        lengths[block.cut, 1] = block.from_neighbours(lengths[block.cut, 0])
        allowed = np.outer(slack * lengths.min(axis=1), 1 / np.sqrt(norm))
        return np.asarray(np.abs(self.residuals(theta).differences) <= allowed)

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
        if start:
            self.edges.state[:] = theta[self.block.ends]
            self.exchange.start()()
        else:  # neighbours start at the same θ, so no message is needed
            self.edges.state[:] = theta[self.block.ends[:, :1]]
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

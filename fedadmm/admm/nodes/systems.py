"""The linear algebra of exact node steps: (H + A)x = b, with A the edges' quadratic terms.

Plain ADMM ties each edge's θ_u + θ_v to its last value. That proximal term is what lets devices
solve alone, and why a fused region of diameter D needs some multiple of D rounds. On a spanning
forest of the edges inside a rank it can be dropped, and the joint system is about as cheap to solve
as the separate ones. No message changes.
"""

import numpy as np

from fedadmm.admm.links import Links
from fedadmm.arrays import Floats, Ints
from fedadmm.kernels.dense import respond, stored_inverses
from fedadmm.kernels.forest import Coupling, Forest
from fedadmm.problem.newton import JITTER


class DeviceSystems:
    """Every device on its own: A is diagonal."""

    def __init__(self, links: Links, extra: Floats | float) -> None:
        self.links, self.norm, self.extra = links, links.problem.norm, extra
        self.follow_rho()

    def follow_rho(self) -> None:
        """Take note of the links' ρ. A new `factor` must follow."""
        edges = self.links.edges
        load = self.links.block.at_devices(np.where(edges.proximal, edges.rho, edges.rho / 2))
        self.diagonal = np.outer(load, edges.metric)
        self.diagonal += self.extra

    def times(self, theta: Floats) -> Floats:
        """Aθ."""
        return self.diagonal * theta

    def totals(self, values: Floats) -> Floats:
        """For each device, the sum of `values` over the devices that are solved with it."""
        return values

    def factor(self, hessians: Floats, which: Ints | None = None) -> None:
        diagonal = self.jitter(hessians, which)
        diagonal += self.diagonal if which is None else self.diagonal[which]
        if which is None:
            vars(self).pop("inverses", None)  # so that old and new are never held together
            self.inverses = stored_inverses(hessians, diagonal)
        else:
            self.inverses[which] = stored_inverses(hessians, diagonal)

    def solve(self, b: Floats) -> Floats:
        nothing = np.zeros(b.shape)
        return self.respond(nothing, -b, nothing)

    def respond(self, rhs: Floats, base: Floats, origin: Floats) -> Floats:
        """origin + solve(metric∘rhs − base)."""
        return respond(self.inverses, self.links.edges.metric, rhs, base, origin)

    def jitter(self, hessians: Floats, which: Ints | None = None) -> Floats:
        """Keeps a singular system solvable. It shortens a step, and does not move a solution.

        It must not outweigh faint edges, which may be all that decides a coefficient.
        """
        own: Floats = np.einsum("ujj->uj", hessians)
        edges = self.diagonal if which is None else self.diagonal[which]
        most = JITTER * (own + self.norm)
        return np.where(edges > 0, np.clip(1e-3 * edges, 1e-13 * own, most), most)


class ForestSystem(DeviceSystems):
    """A is the diagonal, minus a coupling of ρ/2 along each edge of the forest."""

    def __init__(self, links: Links, forest: Forest, extra: Floats | float) -> None:
        self.coupling = Coupling(forest, np.zeros(len(forest.link)), links.edges.metric)
        self.children = np.flatnonzero(forest.link >= 0)
        super().__init__(links, extra)

    def follow_rho(self) -> None:
        super().follow_rho()
        coupling = self.coupling
        coupling.weight[self.children] = (
            self.links.edges.rho[coupling.forest.link[self.children]] / 2
        )

    def times(self, theta: Floats) -> Floats:
        out = self.diagonal * theta
        self.coupling.subtract(theta, out)
        return out

    def totals(self, values: Floats) -> Floats:
        return np.full_like(values, values.sum())

    def factor(self, hessians: Floats, which: Ints | None = None) -> None:
        # A ρ far above the rows' curvature cancels in the elimination; rounding must not flip it.
        self.coupling.factor(hessians, self.diagonal * (1 + 1e-14) + self.jitter(hessians))

    def respond(self, rhs: Floats, base: Floats, origin: Floats) -> Floats:
        return self.coupling.respond(rhs, base, origin)

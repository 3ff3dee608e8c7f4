"""The linear algebra of exact node steps: (H + A)x = b, with A the edges' quadratic terms.

Plain ADMM ties each edge's θ_u + θ_v to its last value. That proximal term is what lets devices
solve alone, and why a fused region of diameter D needs some multiple of D rounds. On the edges
inside a rank it can be dropped, and a multigrid cycle for the joint system costs only a few times
as much as the separate solves. No message changes.
"""

import numpy as np

from fedadmm.admm.links import Links
from fedadmm.arrays import Floats, Ints
from fedadmm.kernels.dense import apply, invert, respond
from fedadmm.kernels.multigrid import Multigrid
from fedadmm.problem.newton import JITTER

_LONG_CYCLE = 32  # devices for each cycle of the graph
_STIFFER = 10  # without its proximal term, an edge starts better with a larger ρ


class DeviceSystems:
    """Every device on its own: A is diagonal."""

    def __init__(self, links: Links, extra: Floats | float) -> None:
        self.links, self.norm, self.extra = links, links.problem.norm, extra

    def follow_rho(self) -> None:
        """Take note of the links' ρ. A `factor` must follow."""
        self.diagonal = self.links.load(self.links.edges.proximal) + self.extra

    def times(self, theta: Floats) -> Floats:
        """Aθ."""
        return self.diagonal * theta

    def totals(self, values: Floats) -> Floats:
        """For each device, the sum of `values` over the devices that are solved with it."""
        return values

    def factor(self, hessians: Floats, which: Ints | None = None) -> None:
        diagonal = self.diagonal if which is None else self.diagonal[which]
        diagonal = diagonal + self.jitter(hessians, diagonal)
        if which is None:
            vars(self).pop("inverses", None)  # so that old and new are never held together
            self.inverses = invert(hessians, diagonal, stored=True)
        else:
            self.inverses[which] = invert(hessians, diagonal, stored=True)

    def solve(self, b: Floats) -> Floats:
        nothing = np.zeros(b.shape)
        return self.respond(nothing, -b, nothing, nothing)

    def respond(self, rhs: Floats, base: Floats, origin: Floats, guess: Floats) -> Floats:
        """origin + solve(metric∘rhs − base). A system that only gets close starts from `guess`."""
        return respond(self.inverses, self.links.edges.metric, rhs, base, origin)

    def met(self, rhs: Floats, base: Floats, step: Floats) -> Floats:
        """The right-hand side, near `rhs`, for which a `step` from `respond` is exact."""
        return rhs

    def jitter(self, hessians: Floats, ties: Floats) -> Floats:
        """Keeps a singular system solvable. It shortens a step, and does not move a solution.

        It must not outweigh the `ties` of faint edges, which may be all that decides a coefficient.
        """
        own: Floats = np.einsum("ujj->uj", hessians).copy()
        jitter = np.maximum(1e-3 * ties, 1e-13 * own)
        jitter[ties == 0] = np.inf
        own += self.norm
        return np.minimum(jitter, np.multiply(own, JITTER, out=own), out=jitter)


class JointSystem(DeviceSystems):
    """A is the diagonal, and a Laplacian with the weight ρ/2 on each edge that is not proximal."""

    def __init__(self, links: Links, extra: Floats | float) -> None:
        super().__init__(links, extra)
        inner, tree = links.block.interior, links.block.forest.edges
        # Aggregates serve long paths badly. If few edges close cycles, a tree is solved exactly.
        self.joined = tree if _LONG_CYCLE * (inner.stop - len(tree)) < len(tree) else inner
        links.joint, links.edges.proximal[self.joined] = True, False
        links.edges.rho[self.joined] *= _STIFFER

    def follow_rho(self) -> None:
        super().follow_rho()
        block, edges = self.links.block, self.links.edges
        vars(self).pop("multigrid", None)  # so that old and new are never held together
        joined = block.ends[self.joined], edges.rho[self.joined] / 2
        self.multigrid = Multigrid(len(block.devices), *joined, edges.metric)

    def times(self, theta: Floats) -> Floats:
        product = super().times(theta)
        self.multigrid.add_laplacian(theta, product)
        return product

    def totals(self, values: Floats) -> Floats:
        return np.full_like(values, values.sum())

    def factor(self, hessians: Floats, which: Ints | None = None) -> None:
        self.hessians = hessians
        jitter = self.jitter(hessians, self.links.load() + self.extra)
        self.multigrid.factor(hessians, np.add(jitter, self.diagonal, out=jitter))

    def respond(self, rhs: Floats, base: Floats, origin: Floats, guess: Floats) -> Floats:
        return self.multigrid.respond(rhs, base, origin, guess)

    def met(self, rhs: Floats, base: Floats, step: Floats) -> Floats:
        return base + apply(self.hessians, step) + self.times(step)

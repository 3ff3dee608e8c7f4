"""The linear algebra of exact node steps: (H + A)x = b, with A the pull of the edges.

Plain ADMM ties each edge's θ_u + θ_v to its last value. That drag is what lets devices solve alone,
and why a fused region of diameter D needs some multiple of D rounds. On a spanning forest of the
edges inside a rank the drag can be dropped, and the joint system is about as cheap to solve as the
separate ones. No message changes.
"""

import numpy as np

from fedadmm.admm.links import Links
from fedadmm.arrays import Floats, Ints
from fedadmm.kernels.dense import respond, stored_inverses
from fedadmm.kernels.forest import Forest, Ties, spanning_forest
from fedadmm.problem.newton import JITTER
from fedadmm.problem.task import Task


class Separate:
    """Every device on its own: A is diagonal."""

    def __init__(self, links: Links, extra: Floats | float) -> None:
        self.links, self.norm, self.extra = links, links.problem.norm, extra
        self.follow_rho()

    def follow_rho(self) -> None:
        """Take note of the links' ρ. A new `factor` must follow."""
        edges = self.links.edges
        load = self.links.block.at_devices(np.where(edges.dragged, edges.rho, edges.rho / 2))
        self.diagonal = np.outer(load, edges.metric)
        self.diagonal += self.extra

    def times(self, theta: Floats) -> Floats:
        """Aθ."""
        return self.diagonal * theta

    def totals(self, values: Floats) -> Floats:
        """For each device, the sum of `values` over the devices that are solved with it."""
        return values

    def factor(self, hessians: Floats, which: Ints | None = None) -> None:
        diagonal = self.jitter(hessians)
        diagonal += self.diagonal if which is None else self.diagonal[which]
        if which is None:
            vars(self).pop("inverses", None)  # so that old and new are never held together
            self.inverses = stored_inverses(hessians, diagonal)
        else:
            self.inverses[which] = stored_inverses(hessians, diagonal)

    def solve(self, b: Floats) -> Floats:
        nothing = np.zeros(b.shape)
        return self.respond(nothing, -b, nothing)

    def respond(self, force: Floats, base: Floats, origin: Floats) -> Floats:
        """origin + solve(metric∘force − base)."""
        return respond(self.inverses, self.links.edges.metric, force, base, origin)

    def jitter(self, hessians: Floats) -> Floats:
        """Keeps a singular system solvable. It shortens a step, and does not move a solution."""
        diagonal: Floats = np.einsum("ujj->uj", hessians)
        return JITTER * (diagonal + self.norm)


TALL = 32
"""In a lower forest, news reaches every device soon enough without help."""


def tall_forest(task: Task) -> Forest | None:
    """This rank's spanning forest, if any rank's is tall. Collective."""
    if "forest" not in task.memo:
        block = task.block
        forest = spanning_forest(len(block.devices), block.ends[block.interior])
        task.memo["forest"] = forest if task.world.max(forest.height) >= TALL else None
    found: Forest | None = task.memo["forest"]
    return found


class Joint(Separate):
    """A is the diagonal, minus a tie of ρ/2 along each edge of the forest."""

    def __init__(self, links: Links, forest: Forest, extra: Floats | float) -> None:
        self.ties = Ties(forest, np.zeros(len(forest.link)), links.edges.metric)
        self.children = np.flatnonzero(forest.link >= 0)
        super().__init__(links, extra)

    def follow_rho(self) -> None:
        super().follow_rho()
        ties = self.ties
        ties.weight[self.children] = self.links.edges.rho[ties.forest.link[self.children]] / 2

    def times(self, theta: Floats) -> Floats:
        out = self.diagonal * theta
        self.ties.subtract(theta, out)
        return out

    def totals(self, values: Floats) -> Floats:
        return np.full_like(values, values.sum())

    def factor(self, hessians: Floats, which: Ints | None = None) -> None:
        # Ties far stiffer than the rows cancel in the elimination; rounding must not tip them over.
        self.ties.factor(hessians, self.diagonal * (1 + 1e-14) + self.jitter(hessians))

    def respond(self, force: Floats, base: Floats, origin: Floats) -> Floats:
        return self.ties.respond(force, base, origin)

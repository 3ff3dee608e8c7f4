"""Over-relaxation, and Anderson's extrapolation of the messages."""

import numpy as np

from fedadmm.admm.nodes.base import NodeStep
from fedadmm.admm.nodes.exact import ExactStep
from fedadmm.admm.polish import can_polish, polish
from fedadmm.admm.presence import Participants
from fedadmm.admm.start import shifted
from fedadmm.arrays import Floats, Singles
from fedadmm.network.world import World

_FIRST_ROUND = 25  # an easy solve is nearly over by then
_MEMORY = 5
_LARGEST_STATE = 2**23  # numbers on all edges; beyond it, extrapolation is not worth its memory


class Anderson:
    """Corrects the state toward the mixture of recent states whose residuals cancel best.

    ADMM never lets the residual grow. A correction is taken back if the residual has grown after
    it. One sum of 2·memory + 1 numbers crosses ranks. Steps carry their own scale, so single
    precision is ample.
    """

    def __init__(self, world: World, size: int) -> None:
        self.world, self.gram = world, np.zeros((_MEMORY, _MEMORY))
        self.moves, self.changes = np.empty((2, _MEMORY, size), dtype=np.float32)
        self.forget()

    def forget(self) -> None:
        self.last: tuple[Singles, Singles] | None = None
        self.count, self.best = 0, np.inf

    def correction(self, step: Singles, residual: Singles) -> Singles:
        """What to subtract from the state, given its `step` since the last correction.

        `residual` is that step, scaled so that its length is the one that the iteration contracts.
        """
        if self.last is None:
            self.best = float(self.world.sum(residual @ residual))
            self.last = np.zeros_like(step), residual
            return self.last[0]
        slot, used = self.count % _MEMORY, min(self.count + 1, _MEMORY)
        np.subtract(step, self.last[0], out=self.moves[slot])
        change = np.subtract(residual, self.last[1], out=self.changes[slot])
        recent = self.changes[:used]
        sums = self.world.sum([*recent @ residual, *recent @ change, residual @ residual])
        if not (np.isfinite(sums).all() and 0 < sums[-1] <= 4 * self.best):
            corrected = self.count and np.isfinite(sums).all()
            self.forget()
            return self.moves[slot].copy() if corrected else np.zeros_like(step)
        self.best, self.count = min(self.best, sums[-1]), self.count + 1
        self.gram[slot, :used] = self.gram[:used, slot] = sums[used:-1]
        gram = self.gram[:used, :used]
        damping = np.diag(1e-6 * np.diag(gram) + 1e-6 * sums[-1])
        weights = np.linalg.solve(gram + damping, sums[:used]).astype(np.float32)
        self.last = weights @ self.moves[:used], residual
        return self.last[0]


class Accelerator:
    """Extrapolates the messages every few rounds, for as long as ρ stays the same.

    After a `warm` start the rounds are nearly linear at once, so it skips the cautious first ones.
    """

    def __init__(self, nodes: NodeStep, warm: bool) -> None:
        self.lead, self.stride = (_FIRST_ROUND, 1) if warm else (0, 3)
        self.nodes, self.links, self.sparsity = nodes, nodes.links, nodes.sparsity
        task, self.rounds, self.polish_due = nodes.problem.task, range(0), np.inf
        # Under joint solves, adapting ρ more often gains as much for less.
        small = 2 * len(task.graph.edges) * task.p <= _LARGEST_STATE
        self.worthwhile = small and not self.links.joint
        self.parts = [self.links.edges.state, *([self.sparsity.state] if self.sparsity else [])]
        self.before: list[Floats] = []
        self.weights = np.empty(self.worthwhile * sum(part.size for part in self.parts), np.float32)
        self.anderson = Anderson(task.world, len(self.weights))
        if nodes.settings.joint and can_polish(nodes.problem):
            # By then the rounds have cost about as much as Newton's method will.
            self.polish_due = 300 + (task.graph.size * task.p) ** 2 // 200

    def relaxation(self, round: int) -> float:
        """Rises from 1 to 1.75. It about halves a slow solve, but holds up a fast one."""
        return 1 + 0.75 * (round + self.lead - 1) / (round + self.lead + 3)

    def restart(self, round: int, until: int) -> bool:
        """Forget the past, and plan for the rounds up to the next change of ρ.

        Says whether Newton's method has found a point, which should be checked at once.
        """
        self.before, polished = [], False
        if round >= _FIRST_ROUND:
            self.shift()
        if round >= self.polish_due and isinstance(self.nodes, ExactStep):
            self.polish_due = 3 * round
            polished = polish(self.nodes)
        if self.worthwhile and round + self.lead >= _FIRST_ROUND:
            self.rounds = range(round + 1, until + 1, max(self.stride, (until - round) // 12))
        return polished

    def shift(self) -> bool:
        """Move each component as one along a valley. Says if F fell by more than the tolerance.

        Nearly collinear columns make a valley so flat that the rounds creep along it, and that the
        residuals are small far from its bottom. Collective.
        """
        nodes, links, problem = self.nodes, self.links, self.nodes.problem
        if not (isinstance(nodes, ExactStep) and (valley := problem.valley)):
            return False
        theta = valley.inward(problem.outward(nodes.theta))
        lowest = shifted(valley, theta, nodes.settings.tol)
        step = problem.inward(valley.outward(lowest.theta - theta))
        links.edges.state += step[links.block.ends[:, :1]]
        links.place(links.variables())
        nodes.jump(nodes.theta + step)
        self.before = []
        return lowest.steps > 1

    def trade(self, round: int, theta: Floats, relax: float, who: Participants) -> None:
        """As `Links.trade`, but the messages may be extrapolated before they are sent."""
        links = self.links
        if round not in self.rounds:
            links.trade(round, theta, relax, who)
            return
        links.dual_step(links.all, theta, relax, who.live)
        if self.before:
            self._extrapolate()
        else:
            self._begin()
        links.exchange()()
        links.rhs.fill(0)
        links.edge_step(links.all)

    def _begin(self) -> None:
        """ADMM contracts the state in ρ's norm, in which each rank counts its own ends."""
        edges, self.before = self.links.edges, [part.copy() for part in self.parts]
        by_end, cut = np.sqrt((edges.ends >= 0) * edges.rho[:, None]).ravel(), edges.state.size
        self.weights[:cut] = np.einsum("k,j->kj", by_end, np.sqrt(edges.metric)).ravel()
        if self.sparsity:
            self.weights[cut:] = np.sqrt(self.sparsity.rho).ravel()
        self.anderson.forget()

    def _extrapolate(self) -> None:
        unit, step = np.float64(self.links.problem.scale), np.empty_like(self.weights)
        pieces = slice(self.parts[0].size), slice(self.parts[0].size, None)
        for part, before, at in zip(self.parts, self.before, pieces, strict=False):
            np.multiply(np.subtract(part, before, out=before).ravel(), 1 / unit, out=step[at])
        correction = self.anderson.correction(step, step * self.weights)
        for part, before, at in zip(self.parts, self.before, pieces, strict=False):
            part -= np.multiply(correction[at].reshape(part.shape), unit, out=before)
            before[:] = part

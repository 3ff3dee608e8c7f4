"""Over-relaxation, and Anderson's extrapolation of the messages."""

import numpy as np

from fedadmm.admm.nodes.base import NodeStep
from fedadmm.admm.nodes.exact import ExactStep
from fedadmm.admm.polish import Polish, can_polish
from fedadmm.arrays import Floats, Singles
from fedadmm.kernels.edges import increments
from fedadmm.network.world import World

_BOLD = 10.0  # a correction of more than this many steps


class Anderson:
    """Corrects the state toward the mixture of recent states whose residuals cancel best.

    ADMM never lets the residual grow. A correction is taken back if the residual has grown after
    it, or if it was a long one and the residual has not fallen. Once `stalled`, plain rounds should
    follow. One sum of 2·memory + 1 numbers crosses ranks. Steps carry their own scale, so single
    precision is ample.
    """

    def __init__(self, world: World, size: int, memory: int) -> None:
        self.world, self.memory = world, memory
        self.moves = np.empty((memory, size), dtype=np.float32)
        self.changes = np.empty((memory, size), dtype=np.float32)
        self.gram = np.zeros((memory, memory))
        self.restart()

    def restart(self) -> None:
        """Begin on another iteration, as after a change of ρ."""
        self.least, self.idle = np.inf, 0
        self.forget()

    @property
    def stalled(self) -> bool:
        """Whether the residual has not reached a new low for as many steps as are remembered."""
        return self.idle > self.memory

    def forget(self) -> None:
        self.last: tuple[Singles, Singles] | None = None
        self.count, self.best, self.bold = 0, np.inf, False

    def correction(self, step: Singles, residual: Singles) -> Singles:
        """What to subtract from the state, given its `step` since the last correction.

        `residual` is that step, scaled so that its length is the one that the iteration contracts.
        """
        if self.last is None:
            self.best = float(self.world.sum(residual @ residual))
            self.last = np.zeros_like(step), residual
            return self.last[0]
        slot, used = self.count % self.memory, min(self.count + 1, self.memory)
        np.subtract(step, self.last[0], out=self.moves[slot])
        change = np.subtract(residual, self.last[1], out=self.changes[slot])
        recent = self.changes[:used]
        sums = self.world.sum(np.r_[recent @ residual, recent @ change, residual @ residual])
        self.idle = 0 if sums[-1] < self.least else self.idle + 1
        self.least = min(self.least, sums[-1])
        if not (np.isfinite(sums).all() and 0 < sums[-1] <= (0.98 if self.bold else 4) * self.best):
            corrected = self.count and np.isfinite(sums).all()
            self.forget()
            return self.moves[slot].copy() if corrected else np.zeros_like(step)
        self.best, self.count = min(self.best, sums[-1]), self.count + 1
        self.gram[slot, :used] = self.gram[:used, slot] = sums[used:-1]
        gram = self.gram[:used, :used]
        damping = np.diag(1e-6 * np.diag(gram) + 1e-6 * sums[-1])
        weights = np.linalg.solve(gram + damping, sums[:used]).astype(np.float32)
        self.bold = bool(np.abs(weights).sum() > _BOLD)
        self.last = weights @ self.moves[:used], residual
        return self.last[0]


_FIRST_ROUND = 25  # an easy solve is nearly over by then
_MEMORY = 5
_LARGEST_STATE = 2**23
"""Numbers on all edges, beyond which extrapolation is not worth five times their memory."""


class Accelerator:
    """Extrapolates the messages every few rounds, for as long as ρ stays the same.

    After a `warm` start the rounds are nearly linear at once, so it skips the cautious first ones.
    """

    def __init__(self, nodes: NodeStep, warm: bool) -> None:
        self.lead, self.stride = (_FIRST_ROUND, 1) if warm else (0, 3)
        self.links, self.problem, self.sparsity = nodes.links, nodes.problem, nodes.sparsity
        task = self.problem.task
        # Under joint solves, adapting ρ more often gains as much for less.
        small = 2 * len(task.graph.edges) * task.p <= _LARGEST_STATE
        self.worthwhile = small and not self.links.joint
        self.parts = [self.links.edges.state.reshape(-1)]
        if self.sparsity is not None:
            self.parts.append(self.sparsity.state.reshape(-1))
        self.anderson: Anderson | None = None
        self.before: list[Floats] = []
        self.rounds = range(0)
        self.nodes, self.polish_due = nodes, np.inf
        if isinstance(nodes, ExactStep) and nodes.settings.joint and can_polish(self.links):
            # By then the rounds have cost about as much as Newton's method will.
            self.polish_due = 300 + (task.graph.size * task.p) ** 2 // 200

    def relaxation(self, round: int) -> float:
        """Rises from 1 to 1.75. It about halves a slow solve, but holds up a fast one."""
        return 1 + 0.75 * (round + self.lead - 1) / (round + self.lead + 3)

    def restart(self, round: int, until: int) -> None:
        """Forget the past, and plan for the rounds up to the next change of ρ."""
        self.before = []
        if round >= self.polish_due:
            self.polish_due = 3 * round
            self._polish()
        if self.worthwhile and round + self.lead >= _FIRST_ROUND:
            self.rounds = range(round + 1, until + 1, max(self.stride, (until - round) // 12))

    def extrapolate(self) -> None:
        if not self.before:
            self._begin()
            return
        assert self.anderson is not None
        unit, cut = self.problem.scale, len(self.parts[0])
        step, residual = np.empty((2, sum(map(len, self.parts))), np.float32)
        increments(self.links.edges, self.before[0], unit, step[:cut], residual[:cut])
        if self.sparsity is not None:
            step[cut:] = (self.parts[1] - self.before[1]) / unit
            residual[cut:] = step[cut:] * np.sqrt(self.sparsity.rho).ravel()
        correction = self.anderson.correction(step, residual)
        pieces = correction[:cut], correction[cut:]
        for part, before, by in zip(self.parts, self.before, pieces, strict=False):
            part -= np.multiply(by, np.float64(unit), out=before)
            before[:] = part
        if self.anderson.stalled:
            self.rounds = range(0)

    def _polish(self) -> None:
        nodes, ends = self.nodes, self.links.block.ends
        assert isinstance(nodes, ExactStep)
        polish, edges = Polish(self.links, nodes.current()), self.links.edges
        try:
            found = polish.solution()
        except np.linalg.LinAlgError:
            return
        if found is None:
            return
        # A far smaller ρ than Newton's method has used would magnify the rounding errors in α.
        np.maximum(edges.rho, (polish.sigma / edges.metric).min(axis=1).clip(max=1), out=edges.rho)
        middle = found.theta[ends].mean(axis=1)
        self.links.place(np.stack([middle, found.gaps, found.alpha], axis=1))
        if self.sparsity is not None:
            self.sparsity.place(found.copy, found.l1_dual)
        nodes.jump(found.theta)

    def _begin(self) -> None:
        self.before = [part.copy() for part in self.parts]
        if self.anderson is None:
            self.anderson = Anderson(self.problem.world, sum(map(len, self.parts)), _MEMORY)
        self.anderson.restart()

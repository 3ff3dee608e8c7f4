"""Linear systems that tie devices along a graph's edges, and one multigrid cycle for them.

Leaves are eliminated exactly, for as long as there are any. The other nodes take a Gauss–Seidel
sweep, a correction from a coarser graph, and a sweep back. In that graph each node is merged with
its strongest neighbour, so that a tightly tied region can move as one.

The cycle solves exactly with a symmetric matrix that is never below the true one. In ADMM the
excess is a proximal term, and convergence is kept (Bredies and Sun, 2017). Without the compiled
core, a sparse factorisation solves the system itself.
"""

from typing import Any

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.kernels import backend


class Multigrid:
    """For A + L, where A is block-diagonal and L is the graph's Laplacian ⊗ diag(metric)."""

    def __init__(self, count: int, edges: Ints, weights: Floats, metric: Floats) -> None:
        self.metric = metric
        self._factors: Any = None
        if backend.core:
            self._levels = _levels(count, edges.copy(), weights.copy(), metric)
            return
        from scipy import sparse

        signs, starts = np.tile([1.0, -1.0], len(edges)), 2 * np.arange(len(edges) + 1)
        self._differences = sparse.csr_array((signs, edges.ravel(), starts), (len(edges), count))
        self._sums = self._differences.T * weights

    def add_laplacian(self, x: Floats, out: Floats) -> None:
        """out += Lx."""
        if backend.core:
            backend.core.add_laplacian(self._levels[0], np.ascontiguousarray(x), out)
        else:
            out += self._sums @ (self._differences @ x * self.metric)

    def factor(self, matrices: Floats, diagonals: Floats) -> None:
        """Give A the blocks A_u + diag(d_u)."""
        if backend.core:
            backend.core.factor_levels(self._levels[0], matrices, diagonals)
            return
        from scipy import sparse
        from scipy.sparse.linalg import splu

        count, laplacian = len(matrices), self._sums @ self._differences
        blocks = sparse.bsr_array((matrices, np.arange(count), np.arange(count + 1))).tocsc()
        diagonals = diagonals + 1e-14 * np.outer(laplacian.diagonal(), self.metric)
        whole = blocks + sparse.diags_array(diagonals.ravel())
        whole += sparse.kron(laplacian, sparse.diags_array(self.metric), format="csc")
        self._factors = splu(whole.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0)

    def solve(self, sides: Floats) -> Floats:
        """`respond` from 0, to (A + L)x = b for each b along the first axis."""
        nothing, out = np.zeros(sides.shape[1:]), np.empty(sides.shape)
        for side, into in zip(sides, out, strict=True):
            np.negative(self.respond(nothing, side, nothing, nothing), out=into)
        return out

    def respond(self, rhs: Floats, base: Floats, origin: Floats, guess: Floats) -> Floats:
        """origin + (A + L)⁻¹(metric∘rhs − base), or a step from `guess` toward that."""
        out = np.empty(rhs.shape)
        if backend.core:
            backend.core.respond_jointly(self._levels[0], rhs, base, origin, guess, out)
        else:
            descent = self.metric * rhs - base
            out[:] = origin + self._factors.solve(descent.ravel()).reshape(rhs.shape)
        return out


def _levels(count: int, edges: Ints, weights: Floats, metric: Floats) -> list[Floats]:
    """The core's record of a graph, and of ever coarser ones, which overwrite its edges."""
    levels: list[Floats] = []
    sizes, p = np.array([count, len(edges)]), len(metric)
    while sizes[0] or not levels:
        finer = levels[-1] if levels else None
        levels.append(np.empty(backend.core.level_size(*sizes, p)))
        backend.core.make_level(levels[-1], finer, p, metric, sizes, edges, weights)
    return levels

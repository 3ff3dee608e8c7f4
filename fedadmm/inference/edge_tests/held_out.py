"""A test that needs no unpenalized fit: does a difference seen in some rows show in the others?

The rows are dealt into folds. For each fold but the first, both devices fit a ridge model to the
folds before it, alone and jointly. Each row of the fold then scores how much its loss would fall
on moving from the joint model in the direction θ_u − θ_v. If both devices draw their rows alike,
the scores have one mean on both; if the difference is real, the mean is higher on u.
"""

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.inference.edge_tests.local import Obstacle
from fedadmm.inference.edge_tests.pairs import EdgeEnds, PairParameters, pair_fit
from fedadmm.model.rows import Rows
from fedadmm.problem.fits import Pooled, null_fit
from fedadmm.problem.newton import minimize
from fedadmm.problem.smooth import Regularized
from fedadmm.problem.task import Task
from fedadmm.tuning.folds import fold_labels

FOLDS = 5


class HeldOutTest:
    name = "held-out"

    def __init__(self, task: Task, fused: Flags, seed: int) -> None:
        self.task, self.fused = task, fused
        fold, sizes = fold_labels(task, FOLDS, seed, "edges"), task.sizes
        self.obstacles = np.select(
            [sizes == 0, sizes < FOLDS], [Obstacle.NO_ROWS, Obstacle.TOO_FEW_ROWS], Obstacle.NONE
        )
        self.stages = []
        for k in range(1, FOLDS):
            terms = _ridge_terms(task.keeping_rows(fold < k))
            alone = minimize(terms, np.tile(terms.centre, (len(sizes), 1)), tol=1e-9).theta
            self.stages.append((terms, alone, task.rows.keeping_rows(fold == k)))

    def statistics(self, pairs: EdgeEnds) -> Floats:
        joint, moments = PairParameters(pairs, self.fused), np.zeros((len(pairs.device), 3))
        for terms, alone, held in self.stages:
            source, target = pairs.both(alone[pairs.device])
            direction = ((source - target) * self.fused)[pairs.edge]
            theta = pair_fit(joint, terms, alone[pairs.device], tol=1e-4)
            for u, ends in pairs.by_device():
                gains = self._gains(held, u, theta[ends], direction[ends])
                moments[ends] += np.column_stack([(gains**k).sum(axis=0) for k in range(3)])
        return _t_statistics(*pairs.both(moments))

    def p_values(self, statistics: Floats) -> Floats:
        from scipy.special import stdtr

        return np.asarray(stdtr(statistics[:, 1], -statistics[:, 0]))

    def _gains(self, rows: Rows, u: int, theta: Floats, direction: Floats) -> Floats:
        """(rows of u, its edges): −∇ℓ(θ)ᵀdirection."""
        own, loss = rows.of(u), self.task.by_row.loss
        x = rows.x[own]
        if loss.vector_target:
            return np.asarray(x @ direction.T - (theta * direction).sum(axis=1))
        eta = x @ theta.T + (0 if rows.offset is None else rows.offset[own, None])
        with np.errstate(over="ignore", invalid="ignore"):
            scores = loss.derivative(eta, np.broadcast_to(rows.y[own, None], eta.shape))
        return np.asarray(-scores * (x @ direction.T))


def _ridge_terms(train: Task) -> Regularized:
    """Each device's summed loss, and a prior around the pooled fit that is worth p/2 rows."""
    world, risk, null = train.world, train.risk, null_fit(train)
    sizes = train.rows.sizes.astype(np.float64)
    curvatures = np.einsum("u,ujj->j", sizes, risk.hessians(np.tile(null, (len(sizes), 1))))
    one_row = world.sum(curvatures) / train.mass
    one_row = np.where(one_row > 0, one_row, 1.0)
    if train.model.vector_target:
        one_row *= 1e-9  # a mean exists without help
    pooled = Regularized(risk, sizes / train.mass, one_row * train.slopes / train.mass, 0.0, null)
    centre = minimize(Pooled(world, pooled), null[None], tol=1e-9, world=world).theta[0]
    share = np.maximum(sizes, 1)  # a device without rows still has the prior
    pull = np.outer(1 / share, one_row * train.p / 2)
    return Regularized(risk, share, np.zeros(train.p), pull, centre)


def _t_statistics(source: Floats, target: Floats) -> Floats:
    """From (count, sum, sum of squares) at each end: t, and its degrees of freedom.

    The variance is the larger of Student's and Welch's, and the smaller sample sets the freedom.
    """
    n, total, squares = np.stack([source.T, target.T], axis=1)
    with np.errstate(all="ignore"):
        mean, scatter = total / n, squares - total**2 / n
        welch = (scatter / (n * (n - 1))).sum(axis=0)
        student = scatter.sum(axis=0) / (n.sum(axis=0) - 2) * (1 / n).sum(axis=0)
        t = (mean[0] - mean[1]) / np.sqrt(np.maximum(welch, student))
    return np.column_stack([t, n.min(axis=0) - 1])

"""The default test of two regressions, which keeps its level in small samples.

The statistic is the smaller of the score and likelihood-ratio statistics at the pair's joint fit.
Each is too large in its own circumstances: the first after one surprising row, the second near
separation. For the linear model both equal Wald's, with each device's own residual variance.

The statistic is referred to the Behrens–Fisher distribution, which allows for two estimated
dispersions. The logistic model has none, but its joint fit is overconfident. So its statistic is
divided by 1 + parameters/effective rows, the excess of its mean in simulations, and referred to χ².
"""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.inference.edge_tests.local import LocalFits, Obstacle, inverse_forms, ranks
from fedadmm.inference.edge_tests.pairs import EdgeEnds, PairParameters, pair_fit
from fedadmm.problem.smooth import Regularized


class CorrectedTest:
    name = "corrected"

    def __init__(self, local: LocalFits, fused: Flags) -> None:
        local = reweighted(local) if local.task.model.counts else local
        task, self.local, self.fused = local.task, local, fused
        self.obstacles, self.binary = local.obstacles(), task.model.binary
        self.dispersion = np.where(self.obstacles == Obstacle.NONE, local.dispersions(), 1.0)
        # So weighted, the loss is a log quasi-likelihood: its curvature is its score's variance.
        weight = local.mass / self.dispersion
        if not local.likelihood:
            weight *= task.risk.means(task.by_row.loss.curvature(local.eta, task.rows.y))
        self.terms = Regularized(task.risk, weight, np.zeros(task.p), 0.0, np.zeros(task.p))
        self.lowest = self.terms.evaluate(local.theta)[0]

    def statistics(self, pairs: EdgeEnds) -> Floats:
        local, own, joint = self.local, pairs.device, PairParameters(pairs, self.fused)
        theta = pair_fit(joint, self.terms, local.theta[own], tol=1e-10)
        information = local.information(theta, own)
        gradients = local.mass[own, None] * local.task.risk.evaluate(theta, own)[1]
        source, target = pairs.both(inverse_forms(information, gradients) / self.dispersion[own])
        ratio = pairs.total(2 * (self.terms.evaluate(theta, own)[0] - self.lowest[own]))
        # Only what both devices can estimate is compared.
        fitted = ranks(joint.sum_matrices(local.gram[own]))
        compared = pairs.total(local.rank[own] * 1.0) - fitted
        statistic = np.where(compared > 0, np.clip(ratio, 0, source + target), np.nan)
        if self.binary:
            statistic /= 1 + fitted / np.maximum(pairs.total(self._even_rows(information, own)), 1)
        share = source / np.maximum(source + target, 1e-300)
        freedom = pairs.both((local.sizes - local.rank)[own])
        return np.column_stack([statistic, compared, share, *freedom])

    def p_values(self, statistics: Floats) -> Floats:
        from scipy.special import chdtrc

        if self.binary:
            return np.asarray(chdtrc(statistics[:, 1], statistics[:, 0]))
        return behrens_fisher(*statistics.T)

    def _even_rows(self, information: Floats, own: Ints) -> Floats:
        """The number of rows at even odds that would hold as much information as each end's."""
        held, most = (np.einsum("ujj->uj", m) for m in (information, self.local.gram[own] / 4))
        shares = (held / np.where(most > 0, most, 1)).sum(axis=1)
        return np.asarray(self.local.sizes[own] * shares / np.maximum((most > 0).sum(axis=1), 1))


def behrens_fisher(w: Floats, q: Floats, share: Floats, df_u: Floats, df_v: Floats) -> Floats:
    """P(χ²_q > w / (share·df_u/χ²_df_u + (1 − share)·df_v/χ²_df_v)), all independent.

    `share` is the part of the variance that the first device contributes. Given the Beta variable
    B = χ²_df_u/(χ²_df_u + χ²_df_v) this is the tail of an F distribution, so one integral remains.
    It is taken over logit(B), on nodes that thin out toward the tails.
    """
    from scipy.special import fdtrc

    df, spread = df_u + df_v, np.sqrt(2 / df_u + 2 / df_v)
    tail, total = np.zeros_like(w), np.zeros_like(w)
    for node in np.linspace(-3.8, 3.8, 39):
        odds = np.exp(spread * np.sinh(node))
        rest = df / (df_u * odds + df_v)  # (1 − B) relative to its mean; B's is odds·rest
        weight = np.cosh(node) * np.exp(df_u / 2 * np.log(odds) + df / 2 * np.log(rest))
        tail += weight * fdtrc(q, df, w / q * rest / (share / odds + 1 - share))
        total += weight
    return tail / total


_REFITS = 3


def reweighted(local: LocalFits) -> LocalFits:
    """Poisson fits whose rows weigh 1/(1 + αμ), with α > 0 where the counts call for it.

    They do if Pearson's statistic is three standard deviations too high, on the device itself or
    on a tenth of all devices. A small device's α is often far too low, so none is taken below the
    upper quartile of all. Collective.
    """
    task, rows = local.task, local.task.rows
    testable, freedom = local.obstacles() == Obstacle.NONE, np.maximum(local.sizes - local.rank, 1)
    pearson = rows.sums(local.scores**2 / _means(local))
    spread = testable & (pearson > freedom + 3 * np.sqrt(2 * freedom))
    some, all_tested = task.world.sum([spread.sum(), testable.sum()])
    if not some:
        return local
    if some > all_tested / 10:
        spread = testable
    for _ in range(_REFITS):
        alpha = np.where(spread, _alphas(local, freedom), 0)
        everyone = task.federation.allgather(np.where(testable, alpha, np.nan))
        alpha = np.maximum(alpha, np.nanquantile(everyone, 0.75))
        weight = 1 / (1 + alpha[rows.device] * _means(local))
        local = LocalFits(task.with_rows(replace(rows, weight=weight)), local)
    return local


def _means(local: LocalFits) -> Floats:
    return np.exp(np.clip(local.eta, -100, 100))


def _alphas(local: LocalFits, freedom: Floats) -> Floats:
    """The least α ≥ 0 at which Pearson's statistic is at most its degrees of freedom.

    The statistic is convex and falling in α, so Newton's method climbs to it from 0.
    """
    rows, mean, alpha = local.task.rows, _means(local), np.zeros(len(freedom))
    squares = local.scores**2 / mean
    for _ in range(30):
        weight = 1 / (1 + alpha[rows.device] * mean)
        excess, slope = rows.sums(squares * weight) - freedom, rows.sums(squares * mean * weight**2)
        alpha = np.minimum(alpha + np.maximum(excess, 0) / np.maximum(slope, 1e-100), 100)
    return alpha

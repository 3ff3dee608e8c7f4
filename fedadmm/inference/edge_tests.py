"""Tests of θ_u = θ_v on an edge, from each device's unpenalized fit. Making one is collective."""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints, inner
from fedadmm.kernels.dense import apply
from fedadmm.kernels.risk import leverages
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.block import Block
from fedadmm.posterior.moments import products
from fedadmm.problem.existence import runaway_devices
from fedadmm.problem.fits import local_fits, null_fit
from fedadmm.problem.newton import inverse_forms, inverses, minimize, newton, ranks
from fedadmm.problem.objective import Objective
from fedadmm.problem.smooth import Pooled, Regularized
from fedadmm.problem.task import Task
from fedadmm.tuning import fold_labels

_REWEIGHTINGS = 3
_FOLDS = 5


class Obstacle(IntEnum):
    """Why a test is undefined. Of an edge's two, the larger is reported."""

    NONE = 0
    NOTHING_TO_COMPARE = 1
    NO_CONVERGENCE = 2
    SINGULAR_COVARIANCE = 3
    EXACT_FIT = 4
    SEPARATION = 5
    ONE_CLASS = 6
    TOO_FEW_ROWS = 7
    NO_ROWS = 8


class LocalFits:
    """All arrays are per own device, and sums over rows rather than means. Collective."""

    def __init__(self, task: Task, earlier: "LocalFits | None" = None) -> None:
        """`earlier` are fits to the same rows under other weights."""
        self.task, rows, risk = task, task.rows, task.by_row
        start = earlier.theta if earlier else task.everywhere(null_fit(task))
        fits = local_fits(task, Objective(), start)
        self.theta: Floats = fits.theta
        self.separated: Flags = earlier.separated if earlier else runaway_devices(task, Objective())
        self.likelihood = not task.model.free_dispersion
        """Whether the variance of a row's score is proportional to its curvature."""
        self.gram = risk.mass[:, None, None] * risk.gram
        self.rank = ranks(self.gram)
        self.freedom = np.maximum(rows.sizes - self.rank, 1.0)
        self.eta = risk.predictors(self.theta)
        self.scores = risk.loss.derivative(self.eta, risk.targets)
        """Per row: ∂ℓ/∂η."""
        noise, size = (rows.sums(np.c_[v] ** 2) for v in (self.scores, risk.targets))
        found = {
            Obstacle.NO_ROWS: rows.sizes == 0,
            Obstacle.TOO_FEW_ROWS: rows.sizes <= self.rank,
            Obstacle.ONE_CLASS: np.abs(rows.sums(risk.loss.escape(rows.y))) == rows.sizes,
            Obstacle.SEPARATION: self.separated,
            Obstacle.EXACT_FIT: (noise <= 1e-24 * size).all(axis=1) & (not self.likelihood),
            Obstacle.NO_CONVERGENCE: ~fits.converged,
        }
        self.obstacles = np.select(list(found.values()), list(found), Obstacle.NONE)

    def information(self, theta: Floats, which: Ints) -> Floats:
        """The variance of the score at `theta`, up to the dispersion."""
        if not self.likelihood:
            return self.gram[which]
        return self.task.risk.mass[which, None, None] * self.task.risk.hessians(theta, which)

    def dispersions(self) -> Floats:
        """Pearson's estimate, or if larger the one that weighs rows by their leverage.

        Both are unbiased if the model's variance function is right. If it is wrong, the second
        still gives the statistic the right mean.
        """
        rows, loss = self.task.rows, self.task.by_row.loss
        if loss.binary:
            return np.ones(rows.count)
        variance = np.maximum(loss.curvature(self.eta, rows.y), 1e-300) if self.likelihood else 1.0
        inverse = inverses(self.information(self.theta, np.arange(rows.count)))
        weight = 1.0 if rows.weight is None else rows.weight
        leverage = leverages(rows.starts, rows.x, inverse) * weight * variance
        squares = weight * self.scores**2 / variance
        weighted = rows.sums(squares * leverage / np.maximum(1 - leverage, 1e-6))
        larger = np.maximum(rows.sums(squares) / self.freedom, weighted / np.maximum(self.rank, 1))
        return np.asarray(np.maximum(larger, 1.0) if self.likelihood else larger)

    @property
    def means(self) -> Floats:
        """Each row's fitted count."""
        return np.exp(np.clip(self.eta, -100, 100))


def reweighted(local: LocalFits) -> LocalFits:
    """Poisson fits whose rows weigh 1/(1 + αμ), with α > 0 where the counts call for it.

    They do if Pearson's statistic is three standard deviations too high, on the device itself or
    on a tenth of all devices. A small device's α is often far too low, so none is taken below the
    upper quartile of all. Collective.
    """
    task, rows, freedom = local.task, local.task.rows, local.freedom
    testable, pearson = local.obstacles == Obstacle.NONE, rows.sums(local.scores**2 / local.means)
    spread = testable & (pearson > freedom + 3 * np.sqrt(2 * freedom))
    some, all_tested = task.world.sum([spread.sum(), testable.sum()])
    if not some:
        return local
    if some > all_tested / 10:
        spread = testable
    for _ in range(_REWEIGHTINGS):
        alpha = np.where(spread, _alphas(local), 0)
        everyone = task.federation.allgather(np.where(testable, alpha, np.nan))
        alpha = np.maximum(alpha, np.nanquantile(everyone, 0.75))
        weight = 1 / (1 + alpha[rows.device] * local.means)
        local = LocalFits(task.with_rows(replace(rows, weight=weight)), local)
    return local


def _alphas(local: LocalFits) -> Floats:
    """The least α ≥ 0 at which Pearson's statistic is at most its degrees of freedom.

    The statistic is convex and falling in α, so Newton's method climbs to it from 0.
    """
    rows, mean, freedom = local.task.rows, local.means, local.freedom
    squares, alpha = local.scores**2 / mean, np.zeros(len(freedom))
    for _ in range(30):
        weight = 1 / (1 + alpha[rows.device] * mean)
        excess, slope = rows.sums(squares * weight) - freedom, rows.sums(squares * mean * weight**2)
        alpha = np.minimum(alpha + np.maximum(excess, 0) / np.maximum(slope, 1e-100), 100)
    return alpha


class Pairs:
    """Those of the edges `numbers` that touch this rank. Neighbouring ranks call it alike.

    Arrays "per end" have an entry for each end of these edges that is an own device. A pair's
    joint parameters are the source's p, and then the target's own copy of those not `fused`.
    """

    def __init__(self, task: Task, numbers: Ints, fused: Flags) -> None:
        graph = Graph(task.graph.names, task.graph.edges[numbers], task.graph.weights[numbers])
        self.world, self._block = task.world, Block(replace(task.federation, graph=graph))
        self.numbers = numbers[self._block.edges]
        self.edge, self._slot = np.nonzero(self._block.ends >= 0)
        self.device = self._block.ends[self.edge, self._slot]
        """Per end: its position among own devices."""
        self._size, places = task.p + int((~fused).sum()), np.tile(np.arange(task.p), (2, 1))
        places[1, ~fused] = np.arange(task.p, self._size)
        self._places = places[self._slot ^ self._block.turned[self.edge]]
        """Per end: where its coefficients stand among the joint parameters."""

    def both(self, values: Floats) -> tuple[Floats, Floats]:
        """From `values` per end, those of each edge's source and target."""
        halves = np.zeros((len(self.numbers), 2, *values.shape[1:]))
        halves[self.edge, self._slot] = values
        self._block.start_exchange(halves)()
        halves[self._block.turned] = halves[self._block.turned, ::-1]
        return halves[:, 0], halves[:, 1]

    def total(self, values: Floats) -> Floats:
        """For each edge, the sum of `values` over its two ends."""
        return np.add(*self.both(values))

    def joint(self, values: Floats) -> Floats:
        """The same of gradients or Hessians, as those of the joint parameters."""
        if self._size == values.shape[1]:
            return self.total(values)
        wide, end = np.zeros((len(values), *[self._size] * (values.ndim - 1))), np.c_[: len(values)]
        if values.ndim == 2:
            wide[end, self._places] = values
        else:
            wide[end[:, None], self._places[:, :, None], self._places[:, None]] = values
        return self.total(wide)

    def fit(self, terms: Regularized, alone: Floats, tol: float) -> Floats:
        """Per end, the minimiser of f_u + f_v, by damped Newton steps that both ends take alike.

        It begins midway between the devices' fits `alone`, and ends once steps gain under `tol`.
        """
        ends: tuple[Ints, Ints] = self.edge[:, None], self._places

        def evaluate(both: Floats, todo: Flags) -> tuple[Floats, Floats]:
            theta, live = both[ends], todo[self.edge]
            values, gradients = np.zeros(len(theta)), np.zeros_like(theta)
            values[live], gradients[live] = terms.evaluate(theta[live], self.device[live])
            return self.total(values), self.joint(gradients)

        def direction(both: Floats, gradients: Floats, todo: Flags) -> tuple[Floats, Floats]:
            theta, live, step = both[ends], todo[self.edge], np.zeros_like(both)
            hessians = np.zeros((*theta.shape, theta.shape[1]))
            hessians[live] = terms.hessians(theta[live], self.device[live])
            step[todo] = -apply(inverses(self.joint(hessians)[todo]), gradients[todo])
            if not terms.risk.quadratic:
                step[~(-inner(gradients, step) > tol)] = 0
            return step, -inner(gradients, step)

        start = self.joint(alone[self.device]) / self.joint(np.ones(self._places.shape))
        if terms.risk.quadratic:
            everyone = np.ones(len(start), dtype=bool)
            return (start + direction(start, evaluate(start, everyone)[1], everyone)[0])[ends]
        return newton(evaluate, direction, start, steps=80, world=self.world).theta[ends]


class EdgeTest(NamedTuple):
    obstacles: Ints
    """Per own device: the `Obstacle` to testing its edges."""
    statistics: Callable[[Pairs], tuple[Floats | Ints, ...]]
    """Per edge: the statistic, NaN if undefined, and the parameters of its distribution."""
    p_values: Callable[..., Floats]
    """From those. Only the root calls it, and so needs SciPy."""


def wald_test(task: Task, fused: Flags, hotelling: bool) -> EdgeTest:
    """W = (θ_u − θ_v)ᵀ(Σ_u + Σ_v)⁻¹(θ_u − θ_v), with sandwich covariances and the χ² distribution.

    The corrected test of two means takes unbiased covariances, and Hotelling's T² distribution with
    the smaller device's freedom. For normal data that bounds the level however they differ.
    """
    local, sizes, q = LocalFits(task), task.sizes * 1.0, int(fused.sum())
    hessians = sizes[:, None, None] * task.risk.hessians(local.theta)
    bread = inverses(hessians)[:, fused]
    covariances = bread @ products(task.rows, task.risk.row_scores(local.theta)) @ bread.mT
    singular = (ranks(hessians) < task.p) | (ranks(covariances) < q)
    if hotelling:
        covariances *= (sizes / np.maximum(sizes - 1, 1))[:, None, None]

    def statistics(pairs: Pairs) -> tuple[Floats, Floats]:
        gaps = np.subtract(*pairs.both(local.theta[pairs.device][:, fused]))
        wald = inverse_forms(pairs.total(covariances[pairs.device]), gaps)
        return wald, np.minimum(*pairs.both(sizes[pairs.device]))

    def p_values(wald: Floats, n: Floats) -> Floats:
        from scipy.special import chdtrc, fdtrc

        tail = fdtrc(q, n - q, wald * (n - q) / (q * (n - 1))) if hotelling else chdtrc(q, wald)
        return np.asarray(tail)

    obstacles = np.maximum(local.obstacles, singular * Obstacle.SINGULAR_COVARIANCE)
    return EdgeTest(obstacles, statistics, p_values)


def corrected_test(task: Task, fused: Flags) -> EdgeTest:
    """The smaller of the score and likelihood-ratio statistics at the pair's joint fit.

    Each is too large in its own circumstances: the first after one surprising row, the second near
    separation. For the linear model both equal Wald's, with each device's own residual variance.

    It is referred to the Behrens–Fisher distribution, which allows for two estimated dispersions.
    The logistic model has none, but its joint fit is overconfident. So its statistic is divided by
    1 + parameters/effective rows, the excess of its mean in simulations, and referred to χ².
    """
    local = reweighted(LocalFits(task)) if task.model.counts else LocalFits(task)
    risk, zeros = local.task.by_row, np.zeros(task.p)
    dispersion = np.where(local.obstacles == Obstacle.NONE, local.dispersions(), 1.0)
    # So weighted, the loss is a log quasi-likelihood: its curvature is its score's variance.
    weight = risk.mass / dispersion
    if not local.likelihood:
        weight *= risk.means(risk.loss.curvature(local.eta, task.rows.y))
    terms = Regularized(risk, weight, zeros, 0.0, zeros)
    lowest = terms.evaluate(local.theta)[0]

    def statistics(pairs: Pairs) -> tuple[Floats, ...]:
        own, theta = pairs.device, pairs.fit(terms, local.theta, tol=1e-10)
        information = local.information(theta, own)
        gradients = risk.mass[own, None] * risk.evaluate(theta, own)[1]
        source, target = pairs.both(inverse_forms(information, gradients) / dispersion[own])
        ratio = pairs.total(2 * (terms.evaluate(theta, own)[0] - lowest[own]))
        # Only what both devices can estimate is compared.
        fitted = ranks(pairs.joint(local.gram[own]))
        compared = pairs.total(local.rank[own] * 1.0) - fitted
        statistic = np.where(compared > 0, np.clip(ratio, 0, source + target), np.nan)
        if task.model.binary:
            # The effective rows are those at even odds that would hold as much information.
            held, most = (np.einsum("ujj->uj", m) for m in (information, local.gram[own] / 4))
            shares = (held / np.where(most > 0, most, 1)).sum(axis=1)
            rows = task.sizes[own] * shares / np.maximum((most > 0).sum(axis=1), 1)
            return statistic / (1 + fitted / np.maximum(pairs.total(rows), 1)), compared
        share = source / np.maximum(source + target, 1e-300)
        return statistic, compared, share, *pairs.both(local.freedom[own])

    def chi_squared(statistic: Floats, freedom: Floats) -> Floats:
        from scipy.special import chdtrc

        return chdtrc(freedom, statistic)

    p_values = chi_squared if task.model.binary else behrens_fisher
    return EdgeTest(local.obstacles, statistics, p_values)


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


def held_out_test(task: Task, fused: Flags, seed: int) -> EdgeTest:
    """Does a difference seen in some rows show in the others? This needs no unpenalized fit.

    The rows are dealt into folds. For each fold but the first, both devices fit a ridge model to
    the folds before it, alone and jointly. Each row of the fold then scores how much its loss would
    fall on moving from the joint model in the direction θ_u − θ_v. If both devices draw their rows
    alike, the scores have one mean on both; if the difference is real, the mean is higher on u.
    """
    fold, stages = fold_labels(task, _FOLDS, seed, "edges"), []
    for k in range(1, _FOLDS):
        terms = _ridge_terms(task.keeping_rows(fold < k))
        alone = minimize(terms, task.everywhere(terms.centre), tol=1e-9).theta
        stages.append((terms, alone, task.rows.keeping_rows(fold == k)))

    def statistics(pairs: Pairs) -> tuple[Floats, Floats]:
        moments, order = np.zeros((len(pairs.device), 3)), np.argsort(pairs.device, kind="stable")
        devices, first = np.unique(pairs.device[order], return_index=True)
        for terms, alone, held in stages:
            direction = (np.subtract(*pairs.both(alone[pairs.device])) * fused)[pairs.edge]
            theta = pairs.fit(terms, alone, tol=1e-4)
            for u, ends in zip(devices, np.split(order, first[1:]), strict=False):
                gains = _gains(task, held, u, theta[ends], direction[ends])
                moments[ends] += np.column_stack([(gains**k).sum(axis=0) for k in range(3)])
        return _t_statistics(*pairs.both(moments))

    def p_values(t: Floats, freedom: Floats) -> Floats:
        from scipy.special import stdtr

        return stdtr(freedom, -t)

    few = [task.sizes == 0, task.sizes < _FOLDS], [Obstacle.NO_ROWS, Obstacle.TOO_FEW_ROWS]
    return EdgeTest(np.select(*few, Obstacle.NONE), statistics, p_values)


def _gains(task: Task, rows: Rows, u: int, theta: Floats, direction: Floats) -> Floats:
    """(rows of u, its edges): −∇ℓ(θ)ᵀdirection."""
    x, own = rows.x[rows.of(u)], rows.of(u)
    if task.model.vector_target:
        return np.asarray(x @ direction.T - (theta * direction).sum(axis=1))
    eta = x @ theta.T + (0 if rows.offset is None else rows.offset[own, None])
    with np.errstate(over="ignore", invalid="ignore"):
        scores = task.by_row.loss.derivative(eta, np.broadcast_to(rows.y[own, None], eta.shape))
    return np.asarray(-scores * (x @ direction.T))


def _ridge_terms(train: Task) -> Regularized:
    """Each device's summed loss, and a prior around the pooled fit that is worth p/2 rows."""
    world, risk, null, sizes = train.world, train.risk, null_fit(train), train.sizes * 1.0
    curvatures = np.einsum("u,ujj->j", sizes, risk.hessians(train.everywhere(null)))
    one_row = world.sum(curvatures) / train.mass
    one_row = np.where(one_row > 0, one_row, 1.0)
    if train.model.vector_target:
        one_row *= 1e-9  # a mean exists without help
    pooled = Regularized(risk, sizes / train.mass, one_row * train.slopes / train.mass, 0.0, null)
    centre = minimize(Pooled(world, pooled), null[None], tol=1e-9).theta[0]
    share = np.maximum(sizes, 1)  # a device without rows still has the prior
    pull = np.outer(1 / share, one_row * train.p / 2)
    return Regularized(risk, share, np.zeros(train.p), pull, centre)


def _t_statistics(source: Floats, target: Floats) -> tuple[Floats, Floats]:
    """From (count, sum, sum of squares) at each end: t, and its degrees of freedom.

    The variance is the larger of Student's and Welch's, and the smaller sample sets the freedom.
    """
    n, total, squares = np.stack([source.T, target.T], axis=1)
    with np.errstate(all="ignore"):
        mean, scatter = total / n, squares - total**2 / n
        welch = (scatter / (n * (n - 1))).sum(axis=0)
        student = scatter.sum(axis=0) / (n.sum(axis=0) - 2) * (1 / n).sum(axis=0)
        t = (mean[0] - mean[1]) / np.sqrt(np.maximum(welch, student))
    return t, n.min(axis=0) - 1

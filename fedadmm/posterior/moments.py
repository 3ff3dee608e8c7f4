"""What one device's rows say of its coefficients, and of how far that can be trusted.

Everything here is a sum over the rows of a device, and nothing passes between ranks. Every model is
first put in the form of a linear one, by its working residuals at a point. Noise is judged about
each device's own fit to those, so that no difference between devices can add to it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints, inner
from fedadmm.kernels.dense import apply, inverse_roots, invert, pivots
from fedadmm.kernels.risk import leverages
from fedadmm.model.quadratic import QuadraticRisks
from fedadmm.model.quantile import QuantileRisks
from fedadmm.model.risk import LossRisks, Risks, grams
from fedadmm.model.rows import Rows
from fedadmm.posterior import constants
from fedadmm.posterior.dependence import Dependence, Kind, Series, candidates, is_sorted, steps

_JITTER = 1e-10
_FITTED_EXACTLY = 0.99  # a leverage at which a row's residual says nothing
Meat = tuple[Floats, Floats, Floats, Floats]


class Scores(NamedTuple):
    """Per device, the estimating equation at a point."""

    gradients: Floats
    information: Floats
    """Its derivative, up to a factor for a loss that is no likelihood."""
    variances: Floats
    """Its covariance under the working model of the noise, at a dispersion of 1."""


class Scatter(NamedTuple):
    """Per device, how a matrix that was summed over rows compares with the working model's."""

    ratio: Floats
    """Overall: the dispersion, or one over the mean curvature."""
    freedom: Floats
    """The degrees of freedom of that ratio."""
    observed: Floats
    expected: Floats
    blocks: Floats
    """The degrees of freedom of `observed`."""
    tails: Floats | float = 1.0
    """The ratio's variance by the jackknife, over what normal noise would give."""
    influence: Floats | float = 0.0
    """`observed`, with each row or block weighted by what it adds to the ratio's logarithm."""


@dataclass(frozen=True, eq=False)
class Working:
    """Rows of a linear model with unit variances, whose gradients are ``design * residuals``.

    `residuals` has a column for each linear predictor.
    """

    rows: Rows
    design: Floats
    residuals: Floats
    remainder: Floats | None = None
    """Of the rows' gradients under Cox's model. The design's first column is then the baseline's
    level, which is fitted but has no coefficient."""
    pooled: Flags | None = None
    """Rows whose residuals are all given one size, so that no sum shows a single one."""

    @cached_property
    def gram(self) -> Floats:
        return products(self.rows, self.design)

    @cached_property
    def inverse(self) -> Floats:
        diagonal = np.einsum("ujj->uj", self.gram)
        return invert(self.gram, np.where(diagonal > 0, _JITTER * diagonal, 1.0))

    @cached_property
    def freedom(self) -> Floats:
        """The rows that each device's own fit leaves over."""
        ranks = np.rint(np.einsum("ujk,ujk->u", self.inverse, self.gram))
        return np.asarray(self.rows.sizes - ranks)

    @cached_property
    def leverages(self) -> Floats:
        return leverages(self.rows.starts, self.design, self.inverse)

    @cached_property
    def left(self) -> Floats:
        """The residuals about each device's own fit. A second pass removes the jitter's effect."""
        rows, left = self.rows, self.residuals
        for _ in range(2):
            fits = self.inverse @ rows.sums(self.design[:, :, None] * left[:, None, :])
            left = left - np.einsum("ij,ijk->ik", self.design, fits[rows.device])
        if self.pooled is not None and self.pooled.any():
            size = np.sqrt(np.square(left[self.pooled]).mean(axis=0))
            left[self.pooled] = np.copysign(size, left[self.pooled])
        return left

    def whitened(self, series: Series) -> "Working":
        both = series.whitened(np.hstack([self.design, self.residuals])[series.order])
        design, residuals = map(np.ascontiguousarray, np.hsplit(both, [self.design.shape[1]]))
        remainder = None if self.remainder is None else self.remainder[series.order]
        return Working(self.rows, design, residuals, remainder)

    @property
    def predictors(self) -> Floats:
        """The columns of the design that have coefficients."""
        return self.design if self.remainder is None else self.design[:, 1:]

    def gradients(self, instruments: Floats) -> Floats:
        """Of each row, about its device's own fit."""
        found = np.hstack([instruments * column[:, None] for column in self.left.T])
        return found if self.remainder is None else found + self.remainder


class Moments:
    """Those of the own devices at one `point` each."""

    def __init__(self, risk: Risks, point: Floats, pooled: Flags | None = None) -> None:
        self.risk, self.point, self.rows, self._pooled = risk, point, risk.rows_as_given, pooled
        grouped = self.rows.subject is not None or self.rows.group is not None
        self.kind: Kind | None = "subject" if grouped else None
        """What the user's columns declare. Rows that are held out together are a subject's."""
        if self.rows.period is not None:
            self.kind = "period"
        self.odd = np.zeros(risk.count, bool)
        """The devices that are known to be in other units, where their rows cannot be seen."""
        self.settled: Dependence | None = None
        """The dependence that the sums were taken under, if they cannot be taken anew."""
        self._weight = np.ones(len(self.rows.y)) if self.rows.weight is None else self.rows.weight
        self.has_residuals = risk.model.regression or risk.model.vector_target
        """Whether single rows can be looked at. Of a user's own risk, only the sum is known."""

    def scores(self, dependence: Dependence | None) -> Scores:
        if dependence is None:
            return Scores(self._gradients, self._information, self._information)
        _, white, instruments = self._whitened(dependence)
        if instruments is white.design:
            return Scores(self.rows.sums(instruments * white.residuals), white.gram, white.gram)
        variances = self._lifted(products(self.rows, instruments))
        return Scores(self._gradients, self._information, variances)

    def scatter(self, dependence: Dependence | None) -> Scatter:
        """The covariance of the gradient as the rows show it: the meat of a sandwich."""
        rows, model, working = self.rows, self.risk.model, self._working
        if dependence is None:
            units, meat = np.arange(len(rows.y)), _meat_of_rows
        else:
            series, working, instruments = self._whitened(dependence)
            units = np.cumsum(np.diff(series.blocks, prepend=0) != 0) + rows.device
            meat = partial(_meat_of_blocks, instruments=instruments, series=series)
        changes, tails = _jackknife(working, units)
        observed, influence, expected, blocks = meat(working, changes)
        freedom, expected = working.freedom, self._lifted(expected)
        ratio = rows.sums(inner(working.left, working.left)) / np.maximum(freedom, 1e-300)
        if model.multiclass:  # the Hessian's anchor shifts all classes alike, which no score does
            classes = len(rows.classes)
            shifts = np.kron(np.full((classes, classes), 1 / classes), np.eye(rows.x.shape[1]))
            observed = observed + shifts @ expected @ shifts
        elif model.vector_target:
            freedom = freedom * self.risk.p
        elif not model.free_dispersion:
            # A squared Pearson residual has the variance 2 + 1/μ, so that small counts say little.
            counts = rows.sums(self._weight * self.risk.residual_variances(self.point))
            freedom = freedom * counts / (counts + np.maximum(rows.sizes, 1) / 2)
        return Scatter(ratio * (freedom > 0), freedom, observed, expected, blocks, tails, influence)

    def curvature(self) -> Scatter:
        """For a loss that is no likelihood, its Hessian: the bread of a sandwich."""
        assert isinstance(self.risk, LossRisks)
        rows, working = self.rows, self._working
        curvatures = self.risk.expected_curvatures(self.point)
        counted, curvatures = np.isfinite(curvatures).astype(float), np.nan_to_num(curvatures)
        count, total, squares = (rows.sums(one) for one in (counted, curvatures, curvatures**2))
        # A device whose rows have no curvature tells nothing by itself, but lowers the pooled mean.
        least = 1e-3 / self.risk.model.typical_sparsity * (total == 0)
        total, squares = total + least, squares + least / self.risk.model.typical_sparsity
        freedom = 2 * total**2 / np.maximum(squares, 1e-300) * (count > 0)
        observed, expected = (products(rows, working.design, one) for one in (curvatures, counted))
        return Scatter(count / total, freedom, observed, expected, freedom)

    def majorants(self) -> Floats:
        """Hessians of quadratics that lie above such a loss, so that their steps are safe."""
        assert isinstance(self.risk, LossRisks)
        loss, eta, y = self.risk.smooth_loss, self.risk.predictors(self.point), self.rows.y
        gaps, rises = eta - loss.link(y), loss.derivative(eta, y) - loss.derivative(loss.link(y), y)
        secants = np.divide(rises, gaps, out=np.zeros_like(gaps), where=gaps != 0)
        bounds = np.maximum(secants, loss.curvature(eta, y))
        return products(self.rows, self._working.design, bounds)

    def serial_correlation(self) -> Floats:
        """Per device and column of the residuals: its score along the file, and the variance."""
        risk, rows, working = self.risk, self.rows, self._working
        if isinstance(risk, QuantileRisks):  # the residuals' signs alone would show too little
            gaps = (risk.predictors(self.point) - rows.y) / risk.loss.scale
            working = Working(rows, working.design, np.arcsinh(gaps)[:, None], pooled=self._pooled)
        left, follows = working.left, (np.diff(rows.device, prepend=-1) == 0)[:, None]
        squares, freedom = rows.sums(left**2), working.freedom[:, None]
        left = left * np.sqrt(freedom / (squares + 1e-280))[rows.device]
        pairs = follows * left * np.roll(left, 1, axis=0)
        # The fit makes neighbours' residuals unlike, by their entry of the hat matrix.
        both = working.design + np.roll(working.design, 1, axis=0)
        own = working.leverages + np.roll(working.leverages, 1)
        hat = (leverages(rows.starts, both, working.inverse) - own)[:, None] / 2
        score, variance = rows.sums(pairs + follows * hat), np.maximum(rows.sums(pairs**2), freedom)
        # Residuals that are mere rounding, or too few to be told from the fit, show nothing.
        telling = (freedom > 2) & (squares > 1e-20 * rows.sums(working.residuals**2))
        return np.where((telling & self._unsorted)[:, None], np.stack([score, variance], axis=1), 0)

    def is_sorted(self, total: Callable[[Floats], Floats]) -> bool:
        """Whether the rows are in the order of their values. `total` sums over the ranks."""
        return bool(is_sorted(total(self._steps.sum(axis=1))))

    def profile(self, kind: Kind) -> Floats:
        """Per device, candidate and column of the residuals: the restricted log-likelihood."""
        rows, plain, series = self.rows, self._working, Series.of(self.rows, candidates(kind)[0])
        least, freedom = 1e-20 * self._squares(plain.residuals) + 1e-300, plain.freedom[:, None]
        found, telling = [], (freedom > 1) & (self._unsorted if kind == "order" else True)
        # A device without events, or whose subjects each answer alike, would pass for one without
        # noise and prove any correlation. So the model's own variance counts as a few rows.
        model = self.risk.model
        believed = 0 if model.free_dispersion else constants.MODEL_ROWS[model.counts]
        for dependence in candidates(kind):
            series = replace(series, dependence=dependence)
            white = plain.whitened(series)
            jitter = _JITTER * np.einsum("ujj->uj", white.gram)[:, :, None] + 1e-150
            fitted = np.log(pivots(white.gram + jitter * np.eye(jitter.shape[1]), 1e-150))
            spent = fitted.sum(axis=1)[:, None] + rows.sums(np.log(series.kalman[0]))
            squares = np.log(self._squares(white.left) + least + believed)
            found.append(-((freedom + believed) * squares + spent) / 2 * telling)
        return np.asarray(np.stack(found, axis=1) - found[0][:, None])

    def _squares(self, residuals: Floats) -> Floats:
        """Per device and column. Classes count as one, since a device may lack any of them."""
        sums = self.rows.sums(residuals**2)
        return sums if self.risk.model.vector_target else sums.sum(axis=1, keepdims=True)

    def _whitened(self, dependence: Dependence) -> tuple[Series, Working, Floats]:
        """With the instruments, whose products with the whitened residuals are the gradients.

        Dependence that the user has declared reweights the rows. Where it is a guess, or the model
        has no working regression, the equations stay as they are and only their variance changes.
        """
        plain, series = self._working, Series.of(self.rows, dependence)
        white, model = plain.whitened(series), self.risk.model
        if dependence.kind != "order" and model.linear_predictor and not model.robust:
            return series, white, white.design
        return series, white, series.instruments(plain.predictors[series.order])

    def _lifted(self, matrices: Floats) -> Floats:
        """Sums of the predictors' products as p×p matrices. Their plain sum gives the Hessian."""
        if self.risk.model.linear_predictor:
            return matrices
        inside = inverse_roots(products(self.rows, self._working.predictors), 1e-300)
        root = self._information @ inverse_roots(self._information, 1e-300)
        each = np.kron(np.eye(self._working.residuals.shape[1]), inside @ matrices @ inside)
        return np.asarray(root @ each @ root.mT)

    @cached_property
    def _information(self) -> Floats:
        if self.risk.model.robust or self.risk.model.counts:  # the expected, and not the observed
            return self._working.gram
        return np.asarray(self.risk.mass[:, None, None] * self.risk.hessians(self.point))

    @cached_property
    def _steps(self) -> Floats:
        return steps(self.rows)

    @property
    def _unsorted(self) -> Flags:
        """A column of the devices whose own rows are not in the order of their target."""
        return ~is_sorted(self._steps, by_predictor=False)[:, None]

    @cached_property
    def losses(self) -> tuple[Floats, Floats]:
        """Each device's summed loss, and its gradient."""
        values, gradients = self.risk.evaluate(self.point)
        return self.risk.mass * values, self.risk.mass[:, None] * gradients

    @property
    def _gradients(self) -> Floats:
        if self.risk.model.robust:
            return self.rows.sums(self._working.design * self._working.residuals)
        return self.losses[1]

    @cached_property
    def _working(self) -> Working:
        risk, rows, weight = self.risk, self.rows, self._weight[:, None]
        root = np.sqrt(weight * np.maximum(risk.residual_variances(self.point), 1e-100)[:, None])
        residuals = weight * risk.residuals(self.point) / root
        if risk.model.vector_target:
            return Working(rows, root, residuals)
        if not risk.model.censored:
            return Working(rows, rows.x * root, residuals, pooled=self._pooled)
        means = rows.sums(root**2 * risk.rows.x) / (rows.sums(root**2) + 1e-300)
        design = root * (risk.rows.x - means[rows.device])
        remainder = weight * risk.row_scores(self.point) - design * residuals
        return Working(rows, np.hstack([root, design]), residuals, remainder)


class Summarized(Moments):
    """From sites that took them at their own points. Only the gradients are moved from there."""

    risk: QuadraticRisks

    def __init__(self, risk: QuadraticRisks, point: Floats, null: bool) -> None:
        super().__init__(risk, point)
        self._null, self.odd = null, risk.terms.moments["odd"] > 0
        self.kind, self.settled, self._sent = risk.kind, risk.dependence, risk.terms.moments

    def scores(self, dependence: Dependence | None) -> Scores:
        risk, sent, mass = self.risk, self._sent, self.risk.mass[:, None, None]
        gradients = self.losses[1]
        if self._null and not dependence:
            return Scores(gradients, sent["null"], sent["null"])
        if not risk.model.robust:
            if self.settled and not dependence:
                return Scores(gradients, *[mass * risk.hessians(self.point)] * 2)
            step = self.point - risk.terms.points
            gradients = sent["gradients"] + apply(sent["information"], step)
        return Scores(gradients, sent["information"], sent["variances"])

    def scatter(self, dependence: Dependence | None) -> Scatter:
        return Scatter(*(self._sent[name] for name in Scatter._fields))

    def curvature(self) -> Scatter:
        risk, information = self.risk, self._sent["information"]
        observed = risk.mass[:, None, None] * risk.terms.hessians
        curved, every = (np.einsum("ujj->u", one) + 1e-300 for one in (observed, information))
        freedom = 2 * risk.sizes * curved / every
        return Scatter(every / curved, freedom, observed, information, freedom)

    def majorants(self) -> Floats:
        return self._sent["information"]

    def serial_correlation(self) -> Floats:
        return self._sent["serial"]

    def profile(self, kind: Kind) -> Floats:
        return self._sent["profile"]

    def is_sorted(self, total: Callable[[Floats], Floats]) -> bool:
        return bool(total(self.risk.sizes @ (self._sent["sorted"] - 0.5)) > 0)


def moments_of(risk: Risks, point: Floats, null: bool = False) -> Moments:
    """A `null` point has no slopes. Summaries hold the information there too."""
    if isinstance(risk, QuadraticRisks):
        return Summarized(risk, point, null)
    return Moments(risk, point)


def products(rows: Rows, values: Floats, weights: Floats | None = None) -> Floats:
    """Each device's Σ weight·vvᵀ over the rows v of `values`."""
    if weights is not None and (weights < 0).any():
        above, below = np.maximum(weights, 0), np.maximum(-weights, 0)
        return products(rows, values, above) - products(rows, values, below)
    means = grams(Rows(rows.starts, np.ascontiguousarray(values), np.zeros(len(values))), weights)
    return np.asarray(means * rows.sizes[:, None, None])


def _jackknife(working: Working, units: Ints) -> tuple[Floats, Floats]:
    """For each row, what its unit adds to the log of its device's mean square; and the `tails`."""
    rows, squares = working.rows, inner(working.left, working.left)
    sizes = np.bincount(units)[units]
    deleted = squares / np.maximum(1 - working.leverages * (sizes == 1), 0.01)
    # The shares of the device's squares, and of its degrees of freedom, that stay without the unit.
    left = 1 - np.bincount(units, deleted)[units] / (rows.sums(squares)[rows.device] + 1e-300)
    freedom = np.where(sizes == 1, working.freedom[rows.device], rows.sizes[rows.device])
    kept = 1 - sizes / np.maximum(freedom, 1)
    changes = np.log(np.maximum(kept, 0.01) / np.maximum(left, 0.01))
    variance = rows.sums(changes**2 / sizes) * (1 - 1 / np.maximum(rows.sums(1 / sizes), 1))
    return changes, variance * working.freedom**2 / np.maximum(2 * rows.sizes, 1)


def _meat_of_rows(working: Working, changes: Floats) -> Meat:
    """For independent rows: observed, the same weighted by `changes`, expected, and the freedom.

    This is HC2, with its bias removed in steps (Cribari-Neto, Ferrari and Cordeiro, Improved
    heteroscedasticity-consistent covariance matrix estimators, 2000).
    """
    rows, design, inverse = working.rows, working.design, working.inverse
    leverage = working.leverages
    telling = leverage < _FITTED_EXACTLY
    scale = telling / np.where(telling, 1 - leverage, 1)
    expected = products(rows, working.predictors, telling.astype(float))
    if working.remainder is not None or working.left.shape[1] > 1:
        design, variances = working.gradients(working.predictors), scale
    else:
        squares = working.left[:, 0] ** 2
        variances, mean_leverage = squares * scale, rows.sums(leverage) / np.maximum(rows.sizes, 1)
        steps = np.minimum(constants.BIAS_CORRECTIONS * mean_leverage, 10)[rows.device]
        for step in range(int(np.ceil(steps.max(initial=0)))):
            noise = inverse @ products(rows, design, variances) @ inverse
            fitted = variances * (1 - 2 * leverage) + leverages(rows.starts, design, noise)
            variances = variances + (squares - fitted) * scale * np.clip(steps - step, 0, 1)
    observed, influence = (products(rows, design, variances * one) for one in (1, changes))
    return observed, influence, expected, working.freedom


def _meat_of_blocks(white: Working, changes: Floats, instruments: Floats, series: Series) -> Meat:
    """The same, from the gradients of whole blocks.

    In time, the products of adjacent blocks are added, so that no dependence is lost at the cuts
    (Politis and Romano, Bias-corrected nonparametric spectral estimation, 1995).
    """
    rows, width = white.rows, instruments.shape[1]
    gradients, both = white.gradients(instruments), np.hstack([instruments, white.design])
    observed, influence, across = np.zeros((3, rows.count, *[gradients.shape[1]] * 2))
    (expected, lost), count = np.zeros((2, rows.count, width, width)), np.zeros(rows.count)
    before = None
    for block in np.unique(series.blocks):
        chosen = series.blocks == block
        part = Rows(np.append(0, np.cumsum(chosen))[rows.starts], both[chosen], changes[chosen])
        total, sums = part.sums(gradients[chosen])[:, :, None], products(part, part.x)
        square, cross = total * total.mT, sums[:, :width, width:]
        observed += square
        influence += square * (part.sums(part.y) / np.maximum(part.sizes, 1))[:, None, None]
        fitted = cross @ white.inverse
        expected += sums[:, :width, :width] - fitted @ cross.mT
        count += part.sizes > 0
        if before and series.in_time:
            across += total * before[0].mT
            lost += fitted @ before[1].mT
        before = total, cross
    # Where the device's own fit has taken up the slow part of the noise, too little would be left.
    slow = np.einsum("ujj->uj", constants.ADJACENT_LOSS * expected - 2 * lost).min(axis=1) >= 0
    slow &= series.in_time
    observed[slow] += (across + across.mT)[slow]
    expected[slow] -= (lost + lost.mT)[slow]
    return observed, influence, expected, np.clip(count - 1, 0, white.freedom) / (1 + 2 * slow)

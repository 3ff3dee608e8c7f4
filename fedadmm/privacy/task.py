"""The rows of a private fit: how they are standardized, and the gradient that each gives."""

from dataclasses import replace

import numpy as np

from fedadmm.arrays import Floats, inner
from fedadmm.errors import InputError
from fedadmm.model.catalog import model_of
from fedadmm.model.losses import Huber, Loss
from fedadmm.model.negbin import NegativeBinomial
from fedadmm.model.quantile import Quantile
from fedadmm.model.side_inputs import Bounds
from fedadmm.network.federation import Federation
from fedadmm.options.fit import FitOptions
from fedadmm.options.privacy import check_privacy
from fedadmm.privacy.mechanism import Mechanism
from fedadmm.problem.prepare import check_options
from fedadmm.problem.scaling import Scaling
from fedadmm.problem.task import Task

SET_UP_SHARE = 0.1  # of the budget: half for the columns' means, and half for their spreads
_WIDTH = 8  # standard deviations between a column's bounds, where nothing better is known
_CLIP_AT = 0.7  # standard deviations of the target: less is nearly a median, more is noisier
_NORMAL_SD = 1.2533  # in mean absolute deviations


class PrivateTask(Task):
    """Nothing here depends on the rows but through `mechanism`. Making one is collective."""

    def __init__(
        self, data: Federation, options: FitOptions, bounds: Bounds | None, seed: int | None = None
    ) -> None:
        check_privacy(options)
        assert options.epsilon and bounds
        self.mechanism = Mechanism(data, options.epsilon, options.delta, seed)
        self.bounds, rows = bounds, data.rows
        spread = float(np.sqrt(np.mean(np.diff(bounds.target) ** 2))) / _WIDTH
        self.loss = loss = _loss(options, spread)
        intercept = loss.regression and options.intercept != "none"
        limits = np.vstack([bounds.x, bounds.target[: int(loss.regression)]]).T
        columns = np.clip(np.column_stack([rows.x, rows.y])[:, : limits.shape[1]], *limits)
        middle, half = limits.mean(axis=0), np.ptp(limits, axis=0) / 2
        shifts, shift_noise = self._means((columns - middle) / half)
        means = np.clip(middle + half * shifts, *limits)
        centre = np.append(means[:-1] * intercept, means[-1]) if loss.regression else means
        reach = np.abs(limits - centre).max(axis=0)
        # Noise disturbs mean absolute deviations less than it does variances.
        sizes, noise = self._means(np.abs(columns - centre) / reach)
        scale = reach * np.clip(_NORMAL_SD * sizes, min(2 * noise, 2 / _WIDTH), 1)
        if loss.vector_target:
            scaling, self.start, self.curvature = Scaling.identity(len(means), False), means, 1.0
            rows = replace(rows, x=columns)
        else:
            scaling = Scaling(centre[:-1], scale[:-1], intercept)
            rows = replace(rows, x=scaling.design(columns[:, :-1]), y=columns[:, -1].copy())
            level = loss.link(means[-1:]) - bounds.offset
            self.start = np.append(level[: int(intercept)], np.zeros(len(bounds.x)))
            self.curvature = float(loss.curvature_bound(means[-1:])[0])
        super().__init__(replace(data, rows=rows), loss, scaling)
        # Clipping so early would bias a target that leans on a bound, or fills them.
        leans = abs(shifts[-1]) - 3 * shift_noise > 1 / 2
        fills = (sizes[-1] - 3 * noise) * reach[-1] > half[-1] / 3
        error = spread * (_WIDTH / 2 if loss.counts or leans or fills else _CLIP_AT)
        y = bounds.target.mean() + np.array([0, -error, error])
        slope = 1 if loss.binary else np.abs(loss.derivative(loss.link(y[[0, 0, 0]]), y)).max()
        self.clip = options.clip or float(slope * np.sqrt(self.p))
        """By default, the length of a typical row's gradient at that `error`."""
        # Shortening x, unlike clipping the whole gradient, leaves its expectation 0 at the truth.
        self._short = rows.x / np.sqrt(np.maximum(inner(rows.x, rows.x) / self.p, 1))[:, None]

    def gradient_sums(self, theta: Floats, share: Floats) -> Floats:
        """Σ∇ℓ over each own device's rows, through the mechanism."""
        rows, at = self.rows, theta[self.rows.device]
        if self.loss.vector_target:
            return self.mechanism.sums(at - rows.x, self.clip, share)
        eta = inner(rows.x, at) + (0 if rows.offset is None else rows.offset)
        slopes = np.where(np.isnan(rows.y), np.nan, self.loss.derivative(eta, rows.y))
        return self.mechanism.sums(slopes[:, None] * self._short, self.clip, share)

    def _means(self, values: Floats) -> tuple[Floats, float]:
        """The pooled means of columns between −1 and 1, and the standard deviation of the noise."""
        data, share, clip = self.mechanism.data, SET_UP_SHARE / 2, np.sqrt(values.shape[1])
        sizes = data.rows.sizes
        sums = self.mechanism.sums(values, clip, np.where(sizes, share, 0.0)).sum(axis=0)
        count, filled = data.world.sum([sizes.sum(), np.count_nonzero(sizes)])
        noise = clip * np.sqrt(filled / share) / self.mechanism.mu
        return data.world.sum(sums) / count, float(noise / count)


def _loss(options: FitOptions, spread: float) -> Loss:
    """With the constants that a fit would otherwise take from the rows."""
    model = model_of(options.model)
    check_options(options, model)
    assert isinstance(model, Loss)
    match options.model:
        case "huber":
            return Huber(options.huber_delta or spread)
        case "quantile":
            return Quantile(options.quantile or 0.5, spread)
        case "negbin" if options.dispersion:
            return NegativeBinomial(options.dispersion)
        case "negbin":
            raise InputError("A private fit cannot estimate the dispersion. Give --dispersion.")
    return model

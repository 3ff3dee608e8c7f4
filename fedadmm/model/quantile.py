"""Quantile regression: the check loss, and what stands in for its missing curvature."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fedadmm.arrays import Floats, Ints, inner
from fedadmm.kernels import quantile as kernel
from fedadmm.kernels.risk import minibatches, runs
from fedadmm.kernels.streams import mix
from fedadmm.model.base import Measure
from fedadmm.model.losses import Loss
from fedadmm.model.risk import Batch, LossRisks, Risks

_BANDWIDTH = 0.35  # of one kernel for all devices, in residual scales
_DUAL_STEP = 1.0  # of a stochastic step on a row's subgradient, per residual scale
_FEWEST_RESIDUALS = 8  # from which a device has a bandwidth of its own
_ROUNDING = 1e-3  # of the kink where a gradient is needed, in residual scales
_NORMAL_GEOMETRIC_MEAN = 0.5298  # of |z|


class Quantile(Loss):
    """r·(τ − 1{r < 0}), with r = y − η. `scale` is the rough size of r, and moves no minimiser."""

    kernel = 5
    kinked = likelihood = True  # that of the asymmetric Laplace distribution
    measure = Measure("pinball loss")

    def __init__(self, tau: float = 0.5, scale: float = 1.0) -> None:
        self.tau, self.scale = tau, scale
        self.score_variance, self.typical_sparsity = tau * (1 - tau), scale
        self.constants, self.settings = (_DUAL_STEP / scale, tau), {"quantile": tau}

    def value(self, eta: Floats, y: Floats) -> Floats:
        return (eta - y) * self.derivative(eta, y)

    def derivative(self, eta: Floats, y: Floats) -> Floats:
        return np.where(eta > y, 1 - self.tau, -self.tau)

    def curvature(self, eta: Floats, y: Floats) -> Floats:
        """Powell's stand-in: its mean is a kernel estimate of the residuals' density at 0."""
        return _normal_density(eta - y, _BANDWIDTH * self.scale)

    def rounded(self, width: float) -> "RoundedQuantile":
        """With the kink rounded over `width` residual scales."""
        return RoundedQuantile(self.tau, width * self.scale)


class RoundedQuantile(Loss):
    """The check loss, which is ½|r| + (τ − ½)·r, with √(r² + width²) for |r|."""

    kernel = 6
    name, measure = "quantile", Quantile.measure

    def __init__(self, tau: float, width: float) -> None:
        self.tau, self.width, self.constants = tau, width, (width, tau)

    def value(self, eta: Floats, y: Floats) -> Floats:
        return np.hypot(eta - y, self.width) / 2 + (0.5 - self.tau) * (eta - y)

    def derivative(self, eta: Floats, y: Floats) -> Floats:
        return (eta - y) / np.hypot(eta - y, self.width) / 2 + 0.5 - self.tau

    def curvature(self, eta: Floats, y: Floats) -> Floats:
        return np.asarray(self.width**2 / np.hypot(eta - y, self.width) ** 3 / 2)


class QuantileRisks(LossRisks):
    """The Hessian is that of the expected loss: the residuals' density at 0 times the mean xxᵀ."""

    loss: Quantile

    def hessians(self, theta: Floats, devices: Ints | None = None) -> Floats:
        chosen = self._chosen(devices)
        return self._densities(theta, chosen)[:, None, None] * self.gram[chosen]

    @property
    def smooth_loss(self) -> Loss:
        return self.loss.rounded(_ROUNDING)

    def expected_curvatures(self, theta: Floats) -> Floats:
        """A uniform kernel over each device's smallest residuals, as many as by Hall and Sheather.

        Rows that are fitted exactly say nothing of the density, and get NaN.
        """
        rows, tau = self.rows, self.loss.tau
        sizes = np.abs(rows.y - self.predictors(theta))
        sizes[sizes < 3 * _ROUNDING * self.loss.scale] = np.inf
        free = rows.sums(np.isfinite(sizes))
        nearest = np.ceil(2 * np.sqrt(tau * (1 - tau)) * free ** (2 / 3)).astype(np.int64)
        ordered = sizes[np.lexsort((sizes, rows.device))]
        reach = ordered[(rows.starts[:-1] + np.maximum(nearest - 1, 0))[rows.device]]
        reach = np.where(free[rows.device] < _FEWEST_RESIDUALS, self.loss.scale / 2, reach)
        return np.where(np.isfinite(sizes), (sizes <= reach) / (2 * reach), np.nan)

    def step_lengths(self, steps: Floats) -> Floats:
        return super().step_lengths(steps) / self.loss.scale

    def smoothings(self, digits: int) -> Iterator[tuple[Risks, float]]:
        for width in np.geomspace(0.3, 10.0**-digits, 3 * digits // 4):
            rounded = LossRisks(self.rows, self.loss.rounded(width), self._intercept)
            yield rounded, 1e-3 * width

    def prox(self, centre: Floats, diagonal: Floats, theta: Floats, active: Ints) -> None:
        """As `kernels.quantile.prox`."""
        kernel.prox(self._sample._replace(y=self._untied), centre, diagonal, theta, active)

    def batch_gradients(self, theta: Floats, batch: Batch, table: Floats | None = None) -> Floats:
        """A `table` holds dual variables, which makes SAGA a stochastic primal-dual method.

        Unlike the signs of the residuals, these settle also on the rows that are fitted exactly.
        """
        if table is None or self._sample.compiled():
            return super().batch_gradients(theta, batch, table)
        device, rows = minibatches(self.rows.starts, *batch)
        fresh, out = self._subgradients(theta[device], rows, table), np.zeros(theta.shape)
        change, table[rows] = (fresh - table[rows]) / np.bincount(device)[device], fresh
        np.add.at(out, device, change[:, None] * self.rows.x[rows])
        return out

    def subgradients(self, theta: Floats, table: Floats) -> Floats:
        """∇M_u(θ_u), with the dual variables of the `table` to decide at the kinks."""
        slopes = self._subgradients(theta[self.rows.device], slice(None), table)
        return self.rows.sums(slopes[:, None] * self.rows.x) / np.maximum(self.sizes, 1)[:, None]

    def row_bounds(self, theta: Floats) -> Floats:
        return np.full(len(self.rows.y), _DUAL_STEP / self.loss.scale)

    def _subgradients(self, theta: Floats, rows: slice | Ints, table: Floats) -> Floats:
        model, weight = self.loss, self._sample.weights(rows)
        excess = inner(self.rows.x[rows], theta) - self._response[rows]
        moved = table[rows] / weight + _DUAL_STEP * excess / model.scale
        return weight * np.clip(moved, -model.tau, 1 - model.tau)

    def _densities(self, theta: Floats, devices: Ints) -> Floats:
        """Kernel estimates from each device's residuals, and two rows' worth of the pooled scale.

        Rows that are fitted exactly say nothing of the density. The bandwidth follows the geometric
        mean of the others' residuals, which outliers hardly move.
        """
        scale, count = self.loss.scale, len(devices)
        k, rows = runs(self.rows.starts[devices], self.sizes[devices])
        sizes = np.abs(self._response[rows] - inner(self.rows.x[rows], theta[k])) / scale
        k, sizes = k[sizes > 1e-6], sizes[sizes > 1e-6]
        n = np.bincount(k, minlength=count) + 2
        spread = np.exp(np.bincount(k, np.log(sizes / _NORMAL_GEOMETRIC_MEAN), count) / n)
        near = np.bincount(k, _normal_density(sizes, (spread * n**-0.2)[k]), count)
        tau = self.loss.tau
        return np.asarray((near + 2 * 1.6 * tau * (1 - tau) / spread) / n / scale)

    @cached_property
    def _response(self) -> Floats:
        return self.rows.y if self.rows.offset is None else self.rows.y - self.rows.offset

    @cached_property
    def _untied(self) -> Floats:
        """The responses, moved by less than any tolerance, and alike on any number of ranks."""
        rows = self.rows
        noise = mix(0, np.arange(len(rows.y)) - rows.starts[rows.device]) / 2.0**64 - 0.5
        return self._response + noise * (1e-9 * self.loss.scale + 1e-13 * np.abs(self._response))


def _normal_density(residuals: Floats, deviation: Floats | float) -> Floats:
    return np.asarray(np.exp(-((residuals / deviation) ** 2) / 2) / deviation / np.sqrt(2 * np.pi))

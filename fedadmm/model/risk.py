"""M_u for all of one rank's devices at once: the means by which a model is evaluated on rows."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Flags, Floats, Ints, inner
from fedadmm.errors import InputError
from fedadmm.kernels import risk as kernel
from fedadmm.kernels.sparse import group_sums
from fedadmm.kernels.streams import mix
from fedadmm.model.base import Model, Risk
from fedadmm.model.losses import Linear, Loss, NegativeBinomial
from fedadmm.model.rows import Rows
from fedadmm.model.sparse import Sparse, device_sums, row_products

STRIDE = 0.3  # a change of η that no step makes near a finite minimiser
_NORMAL_ODDS = 3.0  # log odds of a larger posterior variance are held on one side only, and skewed


class Batch(NamedTuple):
    """What decides a round's minibatches: `size` rows of each device that is `present`."""

    keys: NDArray[np.uint64]
    round: int
    size: int
    present: Flags


class Risks(ABC):
    """The empirical risks of one rank's devices. A device without rows has risk 0.

    `theta` has one row per device or, where `devices` is given, one per entry of it. Entries may
    repeat, which evaluates a device at several points.
    """

    row_scores: Callable[[Floats], Floats]
    """Of a loss or a hazard: each row's unweighted gradient, (N, p), in the order given."""
    residuals: Callable[[Floats], Floats]
    """Of a regression or a mean: each row's ∂ℓ/∂η, with a column for each linear predictor."""
    residual_variances: Callable[[Floats], Floats]
    """Each row's sum of their variances, by the model and at a dispersion of 1."""
    score_terms: Callable[[Floats], Floats]
    """Of a model with a `score_name`: two sums, whose ratio is that score."""
    tempered: Callable[[Floats], "Risks"]
    """Of a model of classes: risks whose gradients and Hessians are these ones' averages, if θ is
    normal with the given covariances."""

    def __init__(self, rows: Rows, model: Model, p: int) -> None:
        self.rows, self.model, self.p, self.quadratic = rows, model, p, model.quadratic
        self.rows_as_given = rows
        self.count, self.sizes = rows.count, rows.sizes
        self.mass = self.sizes.astype(np.float64) if rows.weight is None else rows.sums(rows.weight)
        """n_u, or the sum of the device's row weights."""
        self.weight = rows.weight
        """Row weights scaled to mean 1 on each device, or None."""
        if rows.weight is not None:
            self.weight = rows.weight * rows.sizes[rows.device] / self.mass[rows.device]
        self._everyone = np.arange(rows.count)

    @abstractmethod
    def evaluate(self, theta: Floats, devices: Ints | None = None) -> tuple[Floats, Floats]:
        """M_u(θ_u), of shape (V,), and its gradient, (V, p)."""

    @abstractmethod
    def hessians(self, theta: Floats, devices: Ints | None = None) -> Floats:
        """∇²M_u(θ_u), of shape (V, p, p). Do not write to it."""

    def batch_gradients(self, theta: Floats, batch: Batch, table: Floats | None = None) -> Floats:
        """The gradients over this round's minibatches, as in `kernels.risk.batch_gradients`."""
        raise TypeError(f"The model {self.model.name} has no minibatches.")

    def blank_table(self) -> Floats:
        """Room for each row's last derivative in η."""
        return np.zeros(len(self.rows.y))

    def rotated(self, basis: Floats) -> "Risks":
        """The same risks as functions of basisᵀθ, for an orthogonal `basis`."""
        return Rotated(self, basis)

    def smoothings(self, digits: int) -> Iterator[tuple["Risks", float]]:
        """Smooth risks whose minimisers approach this one's, each with Newton's tolerance."""
        yield self, 1e-13

    def start(self, total: Callable[[Any], Floats]) -> Floats:
        """Where the solvers begin: one θ for all devices. `total` sums over ranks."""
        return np.zeros(self.p)

    def excess(self, theta: Floats) -> Floats:
        """M_u(θ_u) less the risk of perfect predictions, or infinity: what held-out rows score."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = self.evaluate(theta)[0] - self.means(self.model.saturated(self.rows.y))
        return np.where(np.isnan(values), np.inf, values)

    def dispersion_terms(self, theta: Floats) -> Floats:
        """Two sums, of squared scores and of curvatures, whose ratio is the noise variance."""
        return np.full(2, self.mass.sum())

    def step_lengths(self, steps: Floats) -> Floats:
        """How far each device's step goes, in lengths that may change its curvature e-fold."""
        return np.sqrt(inner(steps, steps))

    def row_bounds(self, theta: Floats) -> Floats:
        """A bound on each row's curvature between θ and any sensible fit."""
        return np.ones(len(self.rows.y))

    def nearby_bounds(self, theta: Floats) -> Floats:
        """A tighter bound than `row_bounds`, which holds only near θ."""
        return self.row_bounds(theta)

    def bounding_hessians(self, bounds: Floats) -> Floats:
        """Each device's Hessian if its rows had the curvatures `bounds`."""
        return self.hessians(np.tile(self.start(np.asarray), (self.count, 1)))

    def batch_curvature(
        self, bounds: Floats, batch: int, inverses: Floats | None, whole: Floats | float
    ) -> Floats:
        """A minibatch's expected curvature, measured against the matrices with these `inverses`.

        It runs from the worst row's, for batches of one, to that of the `whole` device. Without
        `inverses` the yardstick is the identity.
        """
        worst_row = np.zeros(self.count)
        np.maximum.at(worst_row, self.rows.device, self._weighted(bounds) * self._lengths(inverses))
        n = np.maximum(self.sizes, 1)
        noisy = np.maximum(n - batch, 0) / (batch * np.maximum(n - 1, 1))
        return np.asarray(noisy * worst_row + (1 - noisy) * whole)

    def means(self, values: Floats) -> Floats:
        """Each device's weighted mean of per-row `values`, of shape (N,) or (N, k)."""
        return (self.rows.sums(self._weighted(values)).T / np.maximum(self.sizes, 1)).T

    def _weighted(self, values: Floats) -> Floats:
        return values if self.weight is None else (values.T * self.weight).T

    def _lengths(self, inverses: Floats | None) -> Floats | float:
        return 1.0

    def _chosen(self, devices: Ints | None) -> Ints:
        return self._everyone if devices is None else np.ascontiguousarray(devices, np.int64)


class Rotated(Risks):
    """Other risks as functions of basisᵀθ, with what the node steps ask of them."""

    def __init__(self, plain: Risks, basis: Floats) -> None:
        super().__init__(plain.rows, plain.model, plain.p)
        self._plain, self._basis, self.sizes, self.mass = plain, basis, plain.sizes, plain.mass

    def evaluate(self, theta: Floats, devices: Ints | None = None) -> tuple[Floats, Floats]:
        values, gradients = self._plain.evaluate(theta @ self._basis.T, devices)
        return values, gradients @ self._basis

    def hessians(self, theta: Floats, devices: Ints | None = None) -> Floats:
        return self._basis.T @ self._plain.hessians(theta @ self._basis.T, devices) @ self._basis

    def batch_gradients(self, theta: Floats, batch: Batch, table: Floats | None = None) -> Floats:
        return self._plain.batch_gradients(theta @ self._basis.T, batch, table) @ self._basis

    def blank_table(self) -> Floats:
        return self._plain.blank_table()

    def row_bounds(self, theta: Floats) -> Floats:
        return self._plain.row_bounds(theta @ self._basis.T)

    def nearby_bounds(self, theta: Floats) -> Floats:
        return self._plain.nearby_bounds(theta @ self._basis.T)

    def bounding_hessians(self, bounds: Floats) -> Floats:
        return self._basis.T @ self._plain.bounding_hessians(bounds) @ self._basis

    def _lengths(self, inverses: Floats | None) -> Floats | float:
        plain = None if inverses is None else self._basis @ inverses @ self._basis.T
        return self._plain._lengths(plain)


class RegressionRisks(Risks):
    """Risks that see θ only through the rows' linear predictors."""

    def __init__(self, rows: Rows, model: Any, intercept: bool = False) -> None:
        super().__init__(rows, model, rows.x.shape[1])
        self._intercept = intercept
        self._sample = kernel.Sample(rows.starts, rows.x, rows.y, rows.offset, self.weight, model)

    def changes(self, steps: Floats) -> Floats:
        """The change in each row's η, if its device's coefficients take these `steps`."""
        return row_products(self.rows.x, self.rows.device, steps)

    def predictors(self, theta: Floats) -> Floats:
        """η of each row under its own device's coefficients."""
        eta = self.changes(theta)
        return eta if self.rows.offset is None else eta + self.rows.offset

    def weighted_means(self, factors: Floats, x: Floats) -> Floats:
        """The `means` of the rows of `x` times their `factors`, without that product."""
        sums = device_sums(x, self.rows.device, self.count, self._weighted(factors))
        return sums / np.maximum(self.sizes, 1)[:, None]

    def rotated(self, basis: Floats) -> Risks:
        return type(self)(replace(self.rows, x=self.rows.x @ basis), self.model, self._intercept)

    def may_run_off(self) -> bool:
        """Whether some row's loss keeps falling as θ runs to infinity."""
        return True

    @abstractmethod
    def strides(self, steps: Floats) -> Floats:
        """Per device, the rows that its step takes well along a way on which their loss falls."""

    def restricted(self, columns: Flags) -> Self:
        """Without the other columns, offsets and weights."""
        x = np.ascontiguousarray(self.rows.x[:, columns[: self.rows.x.shape[1]]])
        return type(self)(replace(self.rows, x=x, offset=None, weight=None), self.model)

    def step_lengths(self, steps: Floats) -> Floats:
        """The root mean square change of η."""
        return np.sqrt(self.means(self.changes(steps) ** 2))

    def tempered(self, covariances: Floats) -> Risks:
        """Those of the losses ℓ(f·η)/f, where f is each row's `tempering`."""
        rows, factor = self.rows, tempering(self._variances(covariances))
        offset = None if rows.offset is None else factor * rows.offset
        weight = (1 if rows.weight is None else rows.weight) / factor
        rows = replace(rows, x=factor[:, None] * rows.x, offset=offset, weight=weight)
        return type(self)(rows, self.model)

    def _variances(self, covariances: Floats) -> Floats:
        """Of each row's log odds."""
        return kernel.leverages(self.rows.starts, self.rows.x, covariances)

    def bounding_hessians(self, bounds: Floats) -> Floats:
        return grams(self.rows, self._weighted(bounds))

    def _lengths(self, inverses: Floats | None) -> Floats | float:
        x = self.rows.x
        return inner(x, x) if inverses is None else kernel.leverages(self.rows.starts, x, inverses)

    def _accuracy_terms(self, right: Floats) -> Floats:
        return np.array([self.means(right) @ self.mass, self.mass.sum()])


class LossRisks(RegressionRisks):
    """Means of a loss over the rows, by the compiled core if it knows the loss."""

    def __init__(self, rows: Rows, loss: Loss, intercept: bool = False) -> None:
        super().__init__(rows, loss, intercept)
        self.loss, self.targets = loss, rows.x if loss.vector_target else rows.y

    def evaluate(self, theta: Floats, devices: Ints | None = None) -> tuple[Floats, Floats]:
        chosen = self._chosen(devices)
        if isinstance(x := self.rows.x, Sparse):  # whose solver names no device twice
            eta, y = self.predictors(group_sums(self.count, chosen, theta)), self.rows.y
            gradients = self.weighted_means(self.loss.derivative(eta, y), x)
            return self.means(self.loss.value(eta, y))[chosen], gradients[chosen]
        values, gradients = kernel.gradients(self._sample, chosen, theta)
        return values if self._constants is None else values + self._constants[chosen], gradients

    def hessians(self, theta: Floats, devices: Ints | None = None) -> Floats:
        if self.quadratic:
            return self.gram if devices is None else self.gram[devices]
        return kernel.hessians(self._sample, self._chosen(devices), theta)

    def batch_gradients(self, theta: Floats, batch: Batch, table: Floats | None = None) -> Floats:
        return kernel.batch_gradients(self._sample, theta, *batch, table)

    def may_run_off(self) -> bool:
        return bool(self.loss.escape(self.rows.y).any())

    def strides(self, steps: Floats) -> Floats:
        return self.rows.sums(self._escape * self.predictors(steps) > STRIDE)

    def score_terms(self, theta: Floats) -> Floats:
        y = self.rows.y
        return self._accuracy_terms(np.where(self.predictors(theta) > 0, y, 1 - y))

    def start(self, total: Callable[[Any], Floats]) -> Floats:
        """No slopes, and an intercept at which predictions have the right order of magnitude."""
        theta, rows = np.zeros(self.p), self.rows
        if self._intercept:
            offset = 0.0 if rows.offset is None else rows.offset.sum()
            y, offset, count = total([rows.y.sum(), offset, len(rows.y)])
            theta[0] = self.loss.link(np.array([y / count]))[0] - offset / count
        return theta

    @property
    def smooth_loss(self) -> Loss:
        """The loss, with any kink slightly rounded."""
        return self.loss

    def expected_curvatures(self, theta: Floats) -> Floats:
        """For each row, an estimate of the curvature that its loss has on average."""
        return self.loss.curvature(self.predictors(theta), self.targets)

    def residuals(self, theta: Floats) -> Floats:
        slopes = self.smooth_loss.derivative(self.predictors(theta), self.targets)
        return slopes if self.loss.vector_target else slopes[:, None]

    def residual_variances(self, theta: Floats) -> Floats:
        if self.model.robust or self.quadratic:
            return np.full(len(self.rows.y), float(self.p if self.loss.vector_target else 1))
        eta = self.predictors(theta)
        return self.loss.curvature(eta, self.loss.mean(eta) if self.model.counts else self.rows.y)

    def row_scores(self, theta: Floats) -> Floats:
        slopes = self.loss.derivative(self.predictors(theta), self.targets)
        return slopes if self.loss.vector_target else self.rows.x * slopes[:, None]

    def dispersion_terms(self, theta: Floats) -> Floats:
        eta, y = self.predictors(theta), self.targets
        terms = self.loss.derivative(eta, y) ** 2, self.loss.curvature(eta, y)
        return np.array([self._weighted(one).sum() for one in terms])

    def row_bounds(self, theta: Floats) -> Floats:
        at_theta = self.loss.curvature(self.predictors(theta), self.rows.y)
        return np.maximum(self.loss.curvature_bound(self.rows.y), at_theta)

    def nearby_bounds(self, theta: Floats) -> Floats:
        nearby = self.loss.nearby_curvature(self.predictors(theta), self.rows.y)
        return np.minimum(self.row_bounds(theta), nearby)

    @cached_property
    def _constants(self) -> Floats | None:
        """With them, negative binomial risks under different α can be compared."""
        loss, y = self.loss, self.rows.y
        return self.means(loss.constant(y)) if isinstance(loss, NegativeBinomial) else None

    @cached_property
    def _escape(self) -> Floats:
        return self.loss.escape(self.rows.y)

    @cached_property
    def gram(self) -> Floats:
        return grams(self.rows, self.weight)


class MeanRisks(LossRisks):
    """The mean of ½‖z − θ‖² over the vectors z in ``rows.x``. Each row has p of η and of y."""

    def evaluate(self, theta: Floats, devices: Ints | None = None) -> tuple[Floats, Floats]:
        chosen = slice(None) if devices is None else devices
        gradient = (theta - self._centre[chosen]) * (self.sizes[chosen, None] > 0)
        return self._scatter[chosen] + inner(gradient, gradient) / 2, gradient

    def batch_gradients(self, theta: Floats, batch: Batch, table: Floats | None = None) -> Floats:
        device, rows = kernel.minibatches(self.rows.starts, *batch)
        share = (1 if self.weight is None else self.weight[rows]) / np.bincount(device)[device]
        out = np.zeros_like(theta)
        np.add.at(out, device, share[:, None] * (theta[device] - self.rows.x[rows]))
        return out

    def predictors(self, theta: Floats) -> Floats:
        return theta[self.rows.device]

    row_bounds, nearby_bounds = Risks.row_bounds, Risks.nearby_bounds
    bounding_hessians, _lengths = Risks.bounding_hessians, Risks._lengths

    @cached_property
    def _centre(self) -> Floats:
        return self.means(self.rows.x)

    @cached_property
    def _scatter(self) -> Floats:
        return self.means(np.square(self.row_scores(self._centre)).sum(axis=1) / 2)

    @cached_property
    def gram(self) -> Floats:
        return (self.sizes > 0)[:, None, None] * np.eye(self.p)


class CustomRisks(Risks):
    """A user's `Risk`, called for one device after another."""

    def __init__(self, rows: Rows, risk: Risk, p: int) -> None:
        super().__init__(rows, risk, p)
        self._risk, owner = risk, type(risk).__name__
        extra = {"offset": rows.offset, "weight": self.weight}
        self._extra = {name: values for name, values in extra.items() if values is not None}
        for method in filter(None, (risk.value, risk.gradient, risk.hessian)):
            try:
                inspect.signature(method).bind(None, None, None, **self._extra)
            except TypeError:
                wanted = ", ".join(["theta", "X", "y", *self._extra])
                raise InputError(f"The methods of {owner} must take ({wanted}).") from None

    def evaluate(self, theta: Floats, devices: Ints | None = None) -> tuple[Floats, Floats]:
        values, gradients = np.zeros(len(theta)), np.zeros(theta.shape)
        for k, own in self._filled(devices):
            values[k] = self._call("value", 0, own, theta[k])
            gradients[k] = self._call("gradient", 1, own, theta[k])
        return values, gradients

    def hessians(self, theta: Floats, devices: Ints | None = None) -> Floats:
        remedy = "Give a number as lam, use the solver sgd, and drop any pull"
        self.model.require(self.model.smoothness is None, "This fit", "Hessians", remedy)
        hessians = np.zeros((*theta.shape, self.p))
        for k, own in self._filled(devices):
            hessians[k] = self._hessian(theta[k], own)
        return hessians

    def batch_gradients(self, theta: Floats, batch: Batch, table: Floats | None = None) -> Floats:
        device, rows = kernel.minibatches(self.rows.starts, *batch)
        out = np.zeros(theta.shape)
        for u, first, size in zip(*np.unique(device, True, return_counts=True), strict=True):
            own, seed = rows[first : first + size], int(mix(batch.keys[u], ~batch.round)[0])
            out[u] = self._call("batch_gradient", 1, own, theta[u], seed=seed)
        return out

    def start(self, total: Callable[[Any], Floats]) -> Floats:
        return self._checked("start", self._risk.start(self.p), 1)

    def row_bounds(self, theta: Floats) -> Floats:
        """No true bound is known: this is each row's largest curvature at θ."""
        at = enumerate(theta[self.rows.device])
        return np.array([np.linalg.norm(self._hessian(t, slice(i, i + 1)), 2) for i, t in at])

    def _hessian(self, theta: Floats, own: slice) -> Floats:
        if self._risk.hessian is not None:
            return self._call("hessian", 2, own, theta)
        # Like any curvature, these differences steer the solvers but do not move the minimiser.
        steps = 1e-6 * np.maximum(np.abs(theta), 1e-2)
        gradient = partial(self._call, "gradient", 1, own)
        moved = [gradient(theta + d) - gradient(theta - d) for d in np.diag(steps)]
        hessian = np.array(moved) / (2 * steps[:, None])
        if not np.isfinite(hessian).all():
            return hessian
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        return np.asarray(vectors * np.abs(values) @ vectors.T)

    def _call(self, method: str, axes: int, own: Any, theta: Floats, **more: int) -> Floats:
        extra = {name: values[own] for name, values in self._extra.items()} | more
        given = theta.copy(), self.rows.x[own], self.rows.y[own]
        return self._checked(method, getattr(self._risk, method)(*given, **extra), axes)

    def _checked(self, method: str, found: Any, axes: int) -> Floats:
        if found is None or np.shape(found) != (self.p,) * axes:
            what = "None" if found is None else f"the shape {np.shape(found)}"
            name = f"{type(self._risk).__name__}.{method}"
            raise InputError(f"{name} gave {what}; it must return the shape {(self.p,) * axes}.")
        return np.asarray(found, np.float64)

    def _filled(self, devices: Ints | None) -> list[tuple[int, slice]]:
        return [(k, self.rows.of(u)) for k, u in enumerate(self._chosen(devices)) if self.sizes[u]]


def grams(rows: Rows, weight: Floats | None) -> Floats:
    """Each device's mean of weight·xxᵀ."""
    sample = kernel.Sample(rows.starts, rows.x, rows.y, None, weight, Linear())
    return kernel.hessians(sample, np.arange(rows.count), np.zeros((rows.count, rows.x.shape[1])))


def tempering(variances: Floats) -> Floats:
    """Log odds that are normal give the probability of their mean times this (MacKay, 1992)."""
    return np.asarray((1 + np.pi / 8 * np.minimum(np.abs(variances), _NORMAL_ODDS)) ** -0.5)

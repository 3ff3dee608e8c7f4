"""The multinomial logistic model: a softmax of one linear predictor for each class."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fedadmm.arrays import Floats, Ints, inner
from fedadmm.kernels import multinomial as kernel
from fedadmm.kernels.risk import leverages
from fedadmm.model.base import Measure, Model, Parameters
from fedadmm.model.risk import STRIDE, Batch, RegressionRisks, Risks
from fedadmm.model.rows import Rows

_ANCHOR = 1e-4  # of the mean curvature


class Multinomial(Model):
    """log Σ_k e^η_k − η_y. Adding one vector to every class's coefficients changes nothing."""

    regression = multiclass = likelihood = minibatches = True
    free_dispersion = False
    measure = Measure("log-loss")

    def __init__(self, classes: Sequence[str] = ()) -> None:
        self.classes = tuple(classes)

    def parameters(self, features: tuple[str, ...], intercept: bool) -> Parameters:
        terms, slopes = super().parameters(features, intercept)
        names = tuple(f"{label}:{term}" for label in self.classes for term in terms)
        return Parameters(names, np.tile(slopes, len(self.classes)))

    def terms(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        first, count = columns[: len(columns) // len(self.classes)], len(self.classes)
        return tuple(name.removeprefix(f"{self.classes[0]}:") for name in first) * count

    def predictions(self, eta: Floats) -> Floats:
        return np.exp(kernel.log_softmax(eta))


class MultinomialRisks(RegressionRisks):
    """Each row has a linear predictor for each of K classes."""

    rotated = Risks.rotated

    def __init__(self, rows: Rows, model: Multinomial, intercept: bool = False) -> None:
        super().__init__(rows, model, intercept)
        self._classes, self._width = len(model.classes), rows.x.shape[1]
        self.p = self._classes * self._width
        self._observed = np.arange(len(rows.y)), rows.y.astype(np.int64)

    def evaluate(self, theta: Floats, devices: Ints | None = None) -> tuple[Floats, Floats]:
        return kernel.gradients(self._sample, self._chosen(devices), theta)

    def hessians(self, theta: Floats, devices: Ints | None = None) -> Floats:
        """With a little curvature along equal shifts of all classes, where the risk has none.

        That keeps rounding errors from growing there. No gradient points that way, so it moves no
        minimiser.
        """
        hessians = kernel.hessians(self._sample, self._chosen(devices), theta)
        blocks = hessians.reshape(len(theta), *[self._classes, self._width] * 2)
        shifts = _ANCHOR / self._classes**2 * np.einsum("ukjkj->uj", blocks)
        np.einsum("ukjlj->uklj", blocks)[...] += shifts[:, None, None, :]
        return hessians

    def batch_gradients(self, theta: Floats, batch: Batch, table: Floats | None = None) -> Floats:
        return kernel.batch_gradients(self._sample, theta, *batch, table)

    def blank_table(self) -> Floats:
        return np.zeros((len(self.rows.y), self._classes))

    def start(self, total: Callable[[Any], Floats]) -> Floats:
        """No slopes, and intercepts that give the classes their pooled shares."""
        theta = np.zeros((self._classes, self._width))
        if self._intercept:
            logs = np.log(total(np.bincount(self._observed[1], minlength=self._classes)) + 0.5)
            theta[:, 0] = logs - logs.mean()
        return theta.ravel()

    def changes(self, steps: Floats) -> Floats:
        x, blocks = self.rows.x, steps.reshape(self.count, self._classes, self._width)
        return np.column_stack([inner(x, one[self.rows.device]) for one in blocks.swapaxes(0, 1)])

    def _variances(self, covariances: Floats) -> Floats:
        """On average over the pairs of classes."""
        count, blocks = self._classes, covariances.reshape(-1, *[self._classes, self._width] * 2)
        centred = np.einsum("ukikj->uij", blocks) - np.einsum("ukilj->uij", blocks) / count
        return super()._variances(centred) * 2 / (count - 1)

    def residuals(self, theta: Floats) -> Floats:
        residuals = self.model.predictions(self.predictors(theta))
        residuals[self._observed] -= 1
        return residuals

    def residual_variances(self, theta: Floats) -> Floats:
        chances = self.model.predictions(self.predictors(theta))
        return inner(chances, 1 - chances)

    def strides(self, steps: Floats) -> Floats:
        eta = self.predictors(steps)
        return self.rows.sums(eta[self._observed] - eta.min(axis=1) > STRIDE)

    def score_terms(self, theta: Floats) -> Floats:
        return self._accuracy_terms(1.0 * (self.predictors(theta).argmax(axis=1) == self.rows.y))

    def step_lengths(self, steps: Floats) -> Floats:
        """The root mean square of the largest change in a row's log odds."""
        return np.sqrt(self.means(np.ptp(self.predictors(steps), axis=1) ** 2))

    def row_bounds(self, theta: Floats) -> Floats:
        """Böhning's bound on the eigenvalues of diag(π) − ππᵀ."""
        return np.full(len(self.rows.y), 0.5)

    def nearby_bounds(self, theta: Floats) -> Floats:
        """Those eigenvalues are also below twice the chance of any class but the observed."""
        miss = 1 - self.model.predictions(self.predictors(theta))[self._observed]
        return np.minimum(0.5, 5 * miss)

    def bounding_hessians(self, bounds: Floats) -> Floats:
        return np.asarray(np.kron(np.eye(self._classes), super().bounding_hessians(bounds)))

    def _lengths(self, inverses: Floats | None) -> Floats | float:
        if inverses is None:
            return super()._lengths(None)
        blocks = np.einsum("ukikj->kuij", inverses.reshape(-1, *[self._classes, self._width] * 2))
        each = [leverages(self.rows.starts, self.rows.x, one.copy()) for one in blocks]
        return np.asarray(np.max(each, axis=0))

"""Losses of the linear predictor, by the names that --model takes."""

import math
from abc import ABC, abstractmethod

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.model.base import Measure, Model


class Loss(Model, ABC):
    """A convex loss ℓ(η, y) of the linear predictor η = xᵀθ + offset.

    A new loss needs `value`, `derivative` and `curvature`; the rest have defaults. All work
    elementwise on arrays of one shape.
    """

    linear_predictor = regression = minibatches = True
    self_concordant = False
    """Whether |ℓ‴| ≤ ℓ″, so that the curvature at one η bounds it nearby."""
    constants = 0.0, 0.0
    """The numbers in the formula, for its compiled twin."""

    @abstractmethod
    def value(self, eta: Floats, y: Floats) -> Floats:
        """ℓ(η, y)."""

    @abstractmethod
    def derivative(self, eta: Floats, y: Floats) -> Floats:
        """∂ℓ/∂η."""

    @abstractmethod
    def curvature(self, eta: Floats, y: Floats) -> Floats:
        """∂²ℓ/∂η², never negative. It steers the solvers but does not move the minimiser."""

    def mean(self, eta: Floats) -> Floats:
        """The prediction at η."""
        return eta

    def predictions(self, eta: Floats) -> Floats:
        return self.mean(eta)

    def link(self, y: Floats) -> Floats:
        """A finite η whose prediction is near y: where the solvers begin."""
        return y

    def curvature_bound(self, y: Floats) -> Floats:
        """The largest curvature that a sensible fit meets. It limits stochastic steps."""
        return self.curvature(self.link(y), y)

    def nearby_curvature(self, eta: Floats, y: Floats) -> Floats:
        """A bound on the curvature that holds only near η, or infinity."""
        if not self.self_concordant:
            return np.full_like(eta, np.inf)
        # A badly fitted row is on its way to where the curvature is about its residual.
        return 2 * self.curvature(eta, y) + np.abs(self.derivative(eta, y))

    def escape(self, y: Floats) -> Floats:
        """+1 or -1 where the loss keeps falling as η runs to that infinity, otherwise 0."""
        return np.zeros_like(y)


class Linear(Loss):
    """½(y − η)²."""

    kernel = 0
    likelihood = True
    measure = Measure("mean squared error", 2.0)

    @property
    def quadratic(self) -> bool:
        return type(self) in (Linear, Mean)  # a subclass may change the formula

    def value(self, eta: Floats, y: Floats) -> Floats:
        return (eta - y) ** 2 / 2

    def derivative(self, eta: Floats, y: Floats) -> Floats:
        return eta - y

    def curvature(self, eta: Floats, y: Floats) -> Floats:
        return np.ones_like(eta)


class Mean(Linear):
    """½‖z − θ‖²: the squared loss in each coordinate, with no predictors. See `MeanRisks`."""

    vector_target = True
    linear_predictor = regression = False


class Logistic(Loss):
    """log(1 + e^η) − yη, for y in [0, 1]. Written so that nothing cancels at large |η|."""

    kernel = 1
    self_concordant = binary = likelihood = True
    free_dispersion = False
    ratio_name = "odds ratio"
    measure = Measure("log-loss")

    def value(self, eta: Floats, y: Floats) -> Floats:
        return np.log1p(np.exp(-np.abs(eta))) + ((eta > 0) - y) * eta

    def derivative(self, eta: Floats, y: Floats) -> Floats:
        return (1 - y) * self.mean(eta) - y * self.mean(-eta)

    def curvature(self, eta: Floats, y: Floats) -> Floats:
        return self.mean(eta) * self.mean(-eta)

    def mean(self, eta: Floats) -> Floats:
        return np.exp(-np.logaddexp(0, -eta))

    def link(self, y: Floats) -> Floats:
        return np.log((y + 0.5) / (1.5 - y))

    def curvature_bound(self, y: Floats) -> Floats:
        return np.full_like(y, 0.25)

    def escape(self, y: Floats) -> Floats:
        return np.select([y == 1, y == 0], [1.0, -1.0])

    def objection(self, y: Floats) -> str | None:
        bad = y[(y < 0) | (y > 1)]
        return f"the logistic model needs responses 0 or 1, not {bad[0]:g}" if len(bad) else None


class Poisson(Loss):
    """e^η − yη, for y ≥ 0."""

    kernel = 2
    self_concordant = counts = likelihood = True
    free_dispersion = False
    ratio_name = "rate ratio"
    measure = Measure("mean deviance", 2.0)

    def value(self, eta: Floats, y: Floats) -> Floats:
        return self.mean(eta) - y * eta

    def derivative(self, eta: Floats, y: Floats) -> Floats:
        return self.mean(eta) - y

    def curvature(self, eta: Floats, y: Floats) -> Floats:
        return self.mean(eta)

    def mean(self, eta: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(eta)

    def link(self, y: Floats) -> Floats:
        return np.log(y + 0.5)

    def escape(self, y: Floats) -> Floats:
        return np.where(y == 0, -1.0, 0.0)

    def saturated(self, y: Floats) -> Floats:
        return y - y * np.log(np.where(y > 0, y, 1))

    def objection(self, y: Floats) -> str | None:
        return f"the {self.name} model needs counts, not {y.min():g}" if (y < 0).any() else None


class Huber(Loss):
    """½r² where |r| ≤ δ and δ(|r| − δ/2) beyond, with r = η − y."""

    kernel = 3

    def __init__(self, delta: float = 1.345) -> None:
        self.delta, self.constants, self.settings = delta, (delta, 0.0), {"huber_delta": delta}

    def value(self, eta: Floats, y: Floats) -> Floats:
        clipped = self.derivative(eta, y)
        return clipped * (eta - y - clipped / 2)

    def derivative(self, eta: Floats, y: Floats) -> Floats:
        return np.clip(eta - y, -self.delta, self.delta)

    def curvature(self, eta: Floats, y: Floats) -> Floats:
        return np.where(np.abs(eta - y) <= self.delta, 1.0, 0.0)

    def nearby_curvature(self, eta: Floats, y: Floats) -> Floats:
        # A parabola of curvature δ/|r| that touches the loss at residual r lies above it.
        return 2 * self.delta / np.maximum(np.abs(eta - y), 2 * self.delta)


class NegativeBinomial(Poisson):
    """(y + 1/α)·log(1 + αμ) − yη, for counts of mean μ = e^η and variance μ + αμ²."""

    kernel = 4
    name = "negbin"

    def __init__(self, dispersion: float = 1.0) -> None:
        self.dispersion = dispersion
        self.constants, self.settings = (dispersion, 0.0), {"dispersion": dispersion}

    def value(self, eta: Floats, y: Floats) -> Floats:
        alpha = self.dispersion
        return (y + 1 / alpha) * np.logaddexp(0, eta + math.log(alpha)) - y * eta

    def derivative(self, eta: Floats, y: Floats) -> Floats:
        failure, success = self._chances(eta)
        return failure / self.dispersion - y * success

    def curvature(self, eta: Floats, y: Floats) -> Floats:
        failure, success = self._chances(eta)
        return (y + 1 / self.dispersion) * failure * success

    def constant(self, y: Floats) -> Floats:
        """The terms of the negative log-likelihood that do not depend on η."""
        size, (counts, at) = 1 / self.dispersion, np.unique(y, return_inverse=True)
        logs = [math.lgamma(count + 1) - math.lgamma(count + size) for count in counts.tolist()]
        return np.asarray(np.array(logs)[at] + math.lgamma(size) + y * math.log(size))

    def saturated(self, y: Floats) -> Floats:
        return np.where(y > 0, self.value(np.log(np.where(y > 0, y, 1)), y), 0) + self.constant(y)

    def _chances(self, eta: Floats) -> tuple[Floats, Floats]:
        """αμ/(1 + αμ) and 1/(1 + αμ)."""
        odds = eta + math.log(self.dispersion)
        return np.exp(-np.logaddexp(0, -odds)), np.exp(-np.logaddexp(0, odds))


LOSSES = {kind().name: kind for kind in (Linear, Logistic, Poisson, Huber, Mean)}

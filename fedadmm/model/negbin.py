"""The negative binomial model: counts of mean μ = e^η and variance μ + αμ²."""

import math

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.model.losses import Poisson


class NegativeBinomial(Poisson):
    """(y + 1/α)·log(1 + αμ) − yη. With `constant`, that is the negative log-likelihood."""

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

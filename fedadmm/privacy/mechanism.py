"""The Gaussian mechanism and its account.

A sum of vectors no longer than C, with normal noise of standard deviation C/μ, is μ-GDP, and such
releases compose exactly: their μ² add up, also if each depends on the earlier ones (Dong, Roth and
Su, "Gaussian differential privacy", 2022, corollaries 2.13 and 3.3).
"""

import math
import os

import numpy as np

from fedadmm.arrays import Floats, inner
from fedadmm.network.federation import Federation

_GRID = 2.0**-10  # in standard deviations of the noise


def delta_of(mu: float, epsilon: float) -> float:
    """The least δ for which μ-GDP is (ε, δ)-private."""
    above, below = (math.erfc((epsilon / mu + half) / 2**0.5) / 2 for half in (-mu / 2, mu / 2))
    return above - math.exp(epsilon) * below


def mu_of(epsilon: float, delta: float) -> float:
    """The largest μ that is (ε, δ)-private, by bisection."""
    low, high = 0.0, 100.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if delta_of(middle, epsilon) <= delta else (low, middle)
    return low


class Mechanism:
    """Each own device's noise and budget. A `seed` makes the noise repeatable, and not secret."""

    def __init__(self, data: Federation, epsilon: float, delta: float, seed: int | None) -> None:
        self.data, self.mu = data, mu_of(epsilon, delta)
        self.spent = np.zeros(data.rows.count)
        """The share of μ² that each device has used."""
        self._seeded = None if seed is None else np.random.default_rng(seed)

    def sums(self, vectors: Floats, clip: float, share: Floats | float) -> Floats:
        """Each device's noisy sum of a vector per row, for a `share` of its budget; 0 for none.

        A vector is shortened to the length `clip`, and left out if it is not finite.
        """
        share = np.broadcast_to(share, self.spent.shape)[:, None]
        self.spent += share[:, 0]
        assert (self.spent <= 1 + 1e-9).all(), "the privacy budget is overdrawn"
        lengths = np.sqrt(inner(vectors, vectors))
        clipped = vectors * (clip / np.maximum(lengths, clip))[:, None]
        clipped[~np.isfinite(lengths)] = 0
        sigma = clip / (self.mu * np.sqrt(np.where(share > 0, share, 1)))
        noisy = self.data.rows.sums(clipped) / sigma + self._normal(vectors.shape[1])
        # Rounding wipes the last bits, in which a float's noise can betray what it was added to.
        return np.where(share > 0, np.rint(noisy / _GRID) * _GRID * sigma, 0)

    def _normal(self, width: int) -> Floats:
        if self._seeded:
            return self._seeded.standard_normal((self.data.graph.size, width))[self.data.devices]
        bits = np.frombuffer(os.urandom(16 * len(self.spent) * width), np.uint64)
        radius, angle = (bits.reshape(2, -1, width) + 1.0) / 2.0**64  # Box and Muller's method
        return np.asarray(np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle))

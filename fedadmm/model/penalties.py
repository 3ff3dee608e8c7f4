"""Fusion penalties, by the names that --penalty takes."""

from abc import ABC, abstractmethod

import numpy as np

from fedadmm.arrays import Floats, inner


class Penalty(ABC):
    """A convex, even φ of the difference between two neighbours' coefficients, zero only at 0."""

    rotation_invariant = False
    """Whether φ depends on ‖d‖₂ alone, so that the solver may work in another basis."""

    fuses = True
    """Whether φ has a kink at 0, so that neighbours can become exactly equal."""

    coordinatewise = False
    """Whether φ can fuse some coordinates of an edge and leave the others apart."""

    @abstractmethod
    def value(self, d: Floats) -> Floats:
        """φ of each row of `d`: (E, p) → (E,)."""

    @abstractmethod
    def prox(self, z: Floats, t: Floats) -> Floats:
        """For each row, the d that minimises φ(d) + Σ_j (d_j − z_j)²/(2·t_j). All are (E, p)."""


class L2(Penalty):
    """‖d‖₂: neighbours fuse whole, or not at all."""

    kernel = 0
    rotation_invariant = True

    def value(self, d: Floats) -> Floats:
        return np.sqrt(inner(d, d))

    def prox(self, z: Floats, t: Floats) -> Floats:
        """d_j = z_j·r/(r + t_j), where r = ‖d‖₂ is 0 or solves Σ_j (z_j/(r + t_j))² = 1.

        Newton's method on the inverse root of that sum climbs to r from below. With equal t_j
        its first step is exact: r = ‖z‖₂ − t.
        """
        if not t.any():
            return z
        d = np.zeros_like(z)
        apart = self.value(z / t) > 1
        z, t = z[apart], t[apart]
        r = np.zeros((len(z), 1))
        for _ in range(60):
            terms = (z / (r + t)) ** 2
            total = terms.sum(axis=1, keepdims=True)
            if (np.abs(total - 1) < 2e-14).all():
                break
            r += total * (np.sqrt(total) - 1) / (terms / (r + t)).sum(axis=1, keepdims=True)
        d[apart] = z * r / (r + t)
        return d


def soft_threshold(z: Floats, t: Floats) -> Floats:
    return z - np.clip(z, -t, t)


class L1(Penalty):
    """‖d‖₁: neighbours fuse coefficient by coefficient."""

    kernel = 1
    coordinatewise = True

    def value(self, d: Floats) -> Floats:
        return np.abs(d) @ np.ones(d.shape[1])

    def prox(self, z: Floats, t: Floats) -> Floats:
        return soft_threshold(z, t)


class Squared(Penalty):
    """½‖d‖₂²: neighbours draw together, but never fuse."""

    kernel = 2
    fuses = False
    rotation_invariant = True

    def value(self, d: Floats) -> Floats:
        return inner(d, d) / 2

    def prox(self, z: Floats, t: Floats) -> Floats:
        return z / (1 + t)


PENALTIES: dict[str, type[Penalty]] = {"l2": L2, "l1": L1, "squared": Squared}

"""The variances of a prior: what is believed of them beforehand, and their most probable values.

They are logarithms, in units of one row's noise. The slopes' values scatter around a common one
with heavy tails, so that many slopes share a variance and a single one can still stand out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedadmm.arrays import Flags, Floats, inner

_ENOUGH = 0.02  # a step that promises a smaller gain in log-probability is not taken
_LONGEST_STEP, _MOST_STEPS = 3.0, 40


class Slope(NamedTuple):
    """A log marginal likelihood, with its gradient and Fisher information in each variance."""

    value: float
    gradient: Floats
    information: Floats


@dataclass(frozen=True, eq=False)
class Hyperprior:
    """The variances are ``offset + design @ z``. Each z has a density ∝ cosh(z/2)^(−2·tail).

    With a tail of ½, that is the half-Cauchy prior on a standard deviation.
    """

    offset: Floats
    design: Floats
    tail: Floats

    @classmethod
    def of(
        cls, slopes: Flags, pinned: Floats, centre: float, tails: tuple[float, float]
    ) -> "Hyperprior":
        """One value for each column, but for those that are `pinned` to a number other than NaN."""
        unknown = np.isnan(pinned)
        families = [family for family in (unknown & ~slopes, unknown & slopes) if family.any()]
        members = [np.eye(len(slopes))[family] for family in families if family.sum() > 1]
        design = np.vstack([np.zeros((0, len(slopes))), *families, *members]).T
        tail = np.where(np.arange(design.shape[1]) < len(families), *tails)
        return cls(np.where(unknown, centre, pinned), design, tail)

    def beside(self, other: "Hyperprior") -> "Hyperprior":
        (rows, columns), (more_rows, more_columns) = self.design.shape, other.design.shape
        design = np.zeros((rows + more_rows, columns + more_columns))
        design[:rows, :columns], design[rows:, columns:] = self.design, other.design
        return Hyperprior(np.r_[self.offset, other.offset], design, np.r_[self.tail, other.tail])

    def variances(self, z: Floats) -> Floats:
        return self.offset + self.design @ z

    def posterior(self, z: Floats, slope: Slope) -> Slope:
        """With this prior added, as a function of z. The information is then a matrix."""
        cost = self.tail @ (2 * np.logaddexp(z / 2, -z / 2) - np.log(4))
        # The curvature of the parabola that touches the prior's cost at z and lies above it.
        curvature = self.tail * np.tanh(np.hypot(z, 1e-6) / 2) / np.hypot(z, 1e-6)
        return Slope(
            slope.value - float(cost),
            slope.gradient @ self.design - curvature * z,
            self.design.T * slope.information @ self.design + np.diag(curvature),
        )

    def evidence(self, z: Floats, slope: Slope) -> float:
        """The log marginal likelihood with the variances integrated out, by Laplace's method."""
        seen = self.design.T * slope.information @ self.design * (2 / self.tail)
        width = float(np.linalg.slogdet(np.eye(len(z)) + seen)[1]) / 2
        return self.posterior(z, slope).value - width

    def doubt(self, z: Floats, slope: Slope) -> Floats:
        """The posterior variance of each of the variances."""
        covariance = np.linalg.inv(self.posterior(z, slope).information)
        return np.minimum(inner(self.design @ covariance, self.design), 2.0)


def most_probable(prior: Hyperprior, evaluate: Callable[[Floats], Slope], z: Floats) -> Floats:
    """Climb from z by Fisher scoring with BFGS corrections. Rounding makes all ranks agree."""

    def at(z: Floats) -> Slope:
        # In a logarithm, a steep slope is the wall of an exponential, and bends as much.
        slope = evaluate(prior.variances(z))
        return prior.posterior(
            z, slope._replace(information=slope.information + abs(slope.gradient) / 2)
        )

    here = at(z)
    pairs: list[tuple[Floats, Floats]] = []
    for _ in range(_MOST_STEPS):
        inverse = np.linalg.inv(here.information)
        for move, change in pairs[-4:]:
            turn = np.eye(len(z)) - np.outer(move, change) / (move @ change)
            inverse = turn @ inverse @ turn.T + np.outer(move, move) / (move @ change)
        step = inverse @ here.gradient
        if not step @ here.gradient > 2 * _ENOUGH + 1e-5 * np.trace(here.information):
            break
        step *= min(1.0, _LONGEST_STEP / np.abs(prior.design @ step).max())
        for _ in range(3):
            there = at(z + step)
            if there.value > here.value:
                break
            step /= 4
        else:
            break
        if step @ (change := here.gradient - there.gradient) > 0:
            pairs.append((step, change))
        z, here = z + step, there
    return np.round(z, 2)

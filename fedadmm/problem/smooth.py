"""Batches of smooth convex functions, one for each device or group of devices."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from fedadmm.arrays import Floats, Ints, inner
from fedadmm.kernels.dense import apply
from fedadmm.model.risk import Risks
from fedadmm.network.world import World


class Smooth(Protocol):
    """`theta` has a row for each function, or for each entry of `which`."""

    def evaluate(self, theta: Floats, which: Ints | None = None, /) -> tuple[Floats, Floats]:
        """Values and gradients."""

    def hessians(self, theta: Floats, which: Ints | None = None, /) -> Floats: ...


@dataclass(frozen=True, eq=False)
class Regularized:
    """f_u(θ) = share_u·[M_u(θ) + ½Σ_j ridge_j·θ_j² + ½Σ_j pull_uj·(θ_j − centre_j)²]."""

    risk: Risks
    share: Floats  # (V,)
    ridge: Floats  # (p,)
    pull: float | Floats  # one strength, or (V, p)
    centre: Floats  # (p,), or (V, p)

    def shrinkage(self, theta: Floats) -> Floats:
        """The gradient of the ridge and the pull, before the share."""
        gradient = self.ridge * theta
        return gradient + self.pull * (theta - self.centre) if self._pulled else gradient

    def stiffness(self) -> Floats:
        """The curvature of the ridge and the pull, before the share: (V, p)."""
        return np.broadcast_to(self.ridge + self.pull, (len(self.share), len(self.ridge)))

    def evaluate(self, theta: Floats, which: Ints | None = None) -> tuple[Floats, Floats]:
        at = slice(None) if which is None else which
        values, gradients = self.risk.evaluate(theta, which)
        values += np.square(theta) @ self.ridge / 2
        gradients += self.ridge * theta
        if self._pulled:
            away = theta - (self.centre[at] if self.centre.ndim > 1 else self.centre)
            force = (self.pull[at] if isinstance(self.pull, np.ndarray) else self.pull) * away
            values += inner(force, away) / 2
            gradients += force
        return self.share[at] * values, self.share[at, None] * gradients

    def hessians(self, theta: Floats, which: Ints | None = None) -> Floats:
        at = slice(None) if which is None else which
        hessians = self.risk.hessians(theta, which) * self.share[at, None, None]
        np.einsum("ujj->uj", hessians)[...] += self.share[at, None] * self.stiffness()[at]
        return hessians

    def rotated(self, basis: Floats) -> "Regularized":
        """As functions of basisᵀθ. The basis may mix only columns of equal stiffness."""
        return replace(self, risk=self.risk.rotated(basis), centre=self.centre @ basis)

    @property
    def _pulled(self) -> bool:
        return isinstance(self.pull, np.ndarray) or self.pull > 0


@dataclass(frozen=True, eq=False)
class Pooled:
    """The one function Σ_u f_u(θ), over all ranks. Only p and p×p sums cross between them."""

    world: World
    parts: Regularized

    def evaluate(self, theta: Floats, which: Ints | None = None) -> tuple[Floats, Floats]:
        values, gradients = self.parts.evaluate(self._everywhere(theta))
        total = self.world.sum(np.append(values.sum(), gradients.sum(axis=0)))
        return total[:1], total[None, 1:]

    def hessians(self, theta: Floats, which: Ints | None = None) -> Floats:
        parts, p = self.parts, theta.shape[1]
        own = parts.share @ parts.risk.hessians(self._everywhere(theta)).reshape(-1, p * p)
        own[:: p + 1] += parts.share @ parts.stiffness()
        return self.world.sum(own).reshape(1, p, p)

    def _everywhere(self, theta: Floats) -> Floats:
        return np.repeat(theta, len(self.parts.share), axis=0)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """Quadratic functions by their Taylor terms at `centre`, so that rows are seldom read again.

    Where a value is far below that at the centre, the terms cancel, and the `source` is asked.
    """

    centre: Floats  # (V, p)
    values: Floats
    gradients: Floats
    curvatures: Floats  # (V, p, p)
    source: Smooth | None = None

    @classmethod
    def of(cls, smooth: Regularized, centre: Floats) -> "Quadratic":
        values, gradients = smooth.evaluate(centre)
        bare = (smooth.share == 1).all() and not smooth.stiffness().any()  # then it takes no copy
        curvatures = (smooth.risk if bare else smooth).hessians(centre)
        return cls(centre, values, gradients, curvatures, smooth)

    def evaluate(self, theta: Floats, which: Ints | None = None) -> tuple[Floats, Floats]:
        at = slice(None) if which is None else which
        step = theta - self.centre[at]
        gradients = self.gradients[at] + apply(self.curvatures[at], step)
        values = self.values[at] + inner(step, gradients + self.gradients[at]) / 2
        if self.source and len(far := (values < 1e-4 * self.values[at]).nonzero()[0]):
            devices = far if which is None else which[far]
            values[far], gradients[far] = self.source.evaluate(theta[far], devices)
        return values, gradients

    def hessians(self, theta: Floats, which: Ints | None = None) -> Floats:
        return self.curvatures if which is None else self.curvatures[which]

"""Pooled standardization of the predictors."""

from dataclasses import dataclass

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.model.rows import Rows
from fedadmm.model.sparse import Sparse
from fedadmm.network.world import World


@dataclass(frozen=True, eq=False)
class Scaling:
    """The design is [1, (x − centre)/scale] with an intercept, and x/scale without."""

    centre: Floats
    scale: Floats
    intercept: bool
    odd: tuple[str, ...] = ()
    """The devices whose values are on another scale."""

    @classmethod
    def identity(cls, p: int, intercept: bool) -> "Scaling":
        return cls(np.zeros(p), np.ones(p), intercept)

    @classmethod
    def pooled(cls, world: World, rows: Rows, intercept: bool) -> "Scaling":
        """Means and standard deviations (divisor N) over all ranks. A constant has scale 1."""
        x, p = rows.x, rows.x.shape[1]
        weight = np.ones(len(x)) if rows.weight is None else rows.weight
        sums = world.sum(np.append(weight @ x, weight.sum()))
        total, rough = sums[-1], sums[:-1] / sums[-1]
        # A second pass around the rough mean, so that a large mean costs no precision.
        moments = np.zeros((2, p))
        for at in range(0, len(x), 2048):
            gaps, w = x[at : at + 2048] - rough, weight[at : at + 2048]
            moments[0] += w @ gaps
            moments[1] += w @ np.square(gaps, out=gaps)
        shift, square = world.sum(moments) / total
        centre, scale = rough + shift, np.sqrt(np.maximum(square - shift**2, 0))
        scale[scale <= 1e-15 * np.abs(centre)] = 1.0
        return cls(centre if intercept else np.zeros(p), scale, intercept)

    def design(self, x: Floats) -> Floats:
        if not self.intercept:
            return x if (self.scale == 1).all() else x / self.scale
        if isinstance(x, Sparse):
            return ((x - self.centre) / self.scale).after_ones()
        design = np.empty((len(x), x.shape[1] + 1))
        design[:, 0] = 1
        np.subtract(x, self.centre, out=design[:, 1:])
        design[:, 1:] /= self.scale
        return design

    def user_units(self, theta: Floats) -> Floats:
        """Each row of θ in the user's units, by arithmetic that keeps equal rows equal.

        A row may hold several blocks of coefficients of the design. Under the identity it may be
        anything.
        """
        if not (self.centre.any() or (self.scale != 1).any()):
            return theta.copy()
        first = int(self.intercept)
        blocks = theta.reshape(-1, first + len(self.scale)) / np.append([1.0] * first, self.scale)
        if first:
            blocks[:, 0] -= (blocks[:, 1:] * self.centre).sum(axis=1)
        return np.reshape(blocks, theta.shape)

    def standardized(self, coefficients: Floats) -> Floats:
        """The inverse of `user_units`."""
        if not (self.centre.any() or (self.scale != 1).any()):
            return np.array(coefficients, order="C")
        first = int(self.intercept)
        blocks = coefficients.reshape(-1, first + len(self.scale)).copy()
        if first:
            blocks[:, 0] += (blocks[:, 1:] * self.centre).sum(axis=1)
        return np.reshape(blocks * np.append([1.0] * first, self.scale), coefficients.shape)

    def to_user_units(self, p: int) -> Floats:
        """The p×p matrix A for which A·θ is in the user's units."""
        return self.user_units(np.eye(p)).T

"""Random effects that vary smoothly: column j has the prior precision a_j·I + b_j·L (Leroux's).

The posterior mode comes from conjugate gradients, in which devices hear from their neighbours
alone. Determinants and variances come from the cavity approximation (Opper and Winther): each
device sees all others as equally informative, and then only the spectrum of the Laplacian matters.
"""

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.kernels.dense import invert
from fedadmm.tuning.evidence.effects import SHARED, Effects
from fedadmm.tuning.evidence.likelihood import log_determinants
from fedadmm.tuning.evidence.spectrum import Spectrum
from fedadmm.tuning.evidence.variances import Hyperprior

_TOLERANCE, _MOST_ITERATIONS = 1e-8, 300


class Field(Effects):
    """Each column has two variances: x's own, and the ratio b/a, which sets its range."""

    def __init__(self, start: Effects, spectrum: Spectrum) -> None:
        super().__init__(start.likelihood, start.beliefs, start.centre)
        task, self.spectrum = self.task, spectrum
        self._varying = spectrum.counts - (spectrum.values == 0)  # the constant belongs to μ
        self.degrees = task.block.at_devices(task.block.weights)[:, None]
        # Beforehand, the range is halfway from one edge to the whole graph, in logarithms.
        middle = -np.log(spectrum.values[1:].min() * spectrum.degrees.mean()) / 2 + 1
        ranges = np.where(np.isnan(self.beliefs.pinned), np.nan, SHARED)
        self.prior = self.prior.beside(Hyperprior.of(task.slopes, ranges, middle, (0.35, 1.0)))
        self.z = np.r_[start.z, np.zeros(len(self.prior.tail) - len(start.z))]
        self.solved = np.zeros_like(self.terms)
        total = task.world.sum(np.einsum("ujj->j", self.hessians))
        self.typical = np.maximum(total, 1e-9 * self.likelihood.noise.information) / task.graph.size
        """The information that each device is taken to have, as seen from the others."""

    def _solve(self, variances: Floats) -> Floats:
        spectrum, (own, ratio) = self.spectrum, variances.reshape(2, -1)
        ratio = np.exp(np.minimum(ratio, np.log(1e3 / spectrum.values[1:].min())))
        shape = 1 / (1 + np.outer(spectrum.values, ratio))
        mean = self._varying @ shape
        self._falling = self._varying @ (shape * (1 - shape)) / mean
        """How fast a must fall as b/a grows, in logarithms, for x to keep its variance."""
        self.pull = self.likelihood.noise.information * np.exp(-np.minimum(own, 27))
        self.pull *= mean / self._varying.sum()
        self.ties = self.pull * ratio
        self.cavity = self.pull + self.ties * self._passed_on() * self.degrees
        """The precision with which the prior and all other devices hold each own device."""
        self.conditional = invert(self.hessians, self.cavity)
        self.solved = self._conjugate_gradients(self.solved.copy())
        return self.solved

    def _passed_on(self) -> Floats:
        """The share of an edge's strength that reaches a device, so that mean variances agree."""
        spectrum, base = self.spectrum, self.typical + self.pull
        ratio = self.ties / base

        def reduction(values: Floats, counts: Floats, share: Floats | float) -> Floats:
            held = np.outer(values, ratio * share)
            return np.asarray(counts @ (held / (1 + held)))

        wanted, share = reduction(spectrum.values, spectrum.counts, 1.0), np.ones(len(base))
        size = spectrum.degree_counts[spectrum.degrees > 0].sum()
        for _ in range(6):
            got = reduction(spectrum.degrees, spectrum.degree_counts, share)
            share *= wanted / got * np.maximum(size - got, 1e-12) / np.maximum(size - wanted, 1e-12)
        return np.minimum(share, 1)

    def _times(self, x: Floats) -> Floats:
        """The posterior precision times each of the vectors in x's last axis."""
        out = self.task.block.neighbour_sums(x)
        out *= -self.ties[:, None]
        out += self._blocks @ x
        return out

    def _conjugate_gradients(self, x: Floats) -> Floats:
        """Chronopoulos and Gear's form, with one sum over ranks for each iteration."""
        diagonal = self.pull + self.ties * self.degrees
        self._blocks = self.hessians + diagonal[:, :, None] * np.eye(self.task.p)
        inverses = invert(self.hessians, diagonal)
        residual = self.terms - self._times(x)
        direction, image = np.zeros((2, *x.shape))
        sizes = _dots(self.terms, inverses @ self.terms)
        before = length = np.ones(x.shape[2])
        for iteration in range(_MOST_ITERATIONS):
            guess = inverses @ residual
            seen = self._times(guess)
            left, bent, whole = self.task.world.sum(
                [_dots(residual, guess), _dots(guess, seen), sizes]
            )
            if not (left > _TOLERANCE * whole).any():
                break
            kept = left / before * (iteration > 0)
            length = left / np.maximum(bent - kept * left / length, 1e-300) + 1e-300
            before = left + 1e-300
            direction *= kept
            direction += guess
            image *= kept
            image += seen
            x += length * direction
            residual -= length * image
        return x

    def _energies(self) -> Floats:
        rough = self.degrees[:, :, None] * self.effects
        rough -= self.task.block.neighbour_sums(self.effects)
        squares = self.ties[:, None] * np.einsum("ujk,ujk->jk", rough, self.effects)
        return np.hstack([super()._energies(), [squares[:, 0], squares[:, 1:].sum(axis=1)]])

    def _traces(self) -> Floats:
        """By how much own devices, each in its cavity, differ from `typical` ones there."""
        learnt = np.einsum("ujk,ujk->uj", self.conditional, self.hessians)
        excess = learnt - self.typical / (self.cavity + self.typical)
        of_pull = excess * self.pull / self.cavity
        determinant = log_determinants(self.hessians, self.cavity).sum()
        determinant -= np.log1p(self.typical / self.cavity).sum()
        # The next `typical` is the information at which the excess would cancel.
        weight = self.cavity**2 / (self.cavity + self.typical)
        variances = np.einsum("ujj->uj", self.conditional)
        parts = of_pull, excess - of_pull, weight * learnt, weight * variances
        return np.append(determinant, np.sum(parts, axis=1))

    def _complexity(self, traces: Floats) -> tuple[float, Floats, Floats]:
        """Those of a graph of `typical` devices, mode by mode, corrected by the `traces`."""
        counts, corrections = self.spectrum.counts, traces[1:].reshape(4, -1)
        precision = self.pull + np.outer(self.spectrum.values, self.ties)
        learnt, tied = self.typical / (self.typical + precision), 1 - self.pull / precision
        determinant = traces[0] + (counts @ np.log1p(self.typical / precision)).sum()
        freedom = corrections[:2] + counts @ np.stack([learnt * (1 - tied), learnt * tied])
        information = self._varying @ np.stack([learnt, learnt * (tied - self._falling)]) ** 2 / 2
        least = 1e-9 * self.likelihood.noise.information
        self.typical = np.maximum(corrections[2] / corrections[3], least)
        return float(determinant), freedom.ravel(), information.ravel()

    def _chained(self, gradient: Floats) -> Floats:
        """From −log a and −log b to the two variances."""
        by_pull, by_ties = gradient.reshape(2, -1)
        return np.append(by_pull + by_ties, self._falling * (by_pull + by_ties) - by_ties)


def _dots(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("ik,ik->k", a.reshape(-1, a.shape[2]), b.reshape(-1, a.shape[2])))

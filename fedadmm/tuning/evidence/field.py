"""Random effects that vary smoothly: column j has the prior precision a_j·I + b_j·L (Leroux's).

The posterior mode comes from conjugate gradients, in which devices hear from their neighbours
alone. Determinants and variances come from the cavity approximation (Opper and Winther): each
device sees all others as equally informative, and then only the spectrum of the Laplacian matters.
"""

from dataclasses import dataclass

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.kernels.dense import invert
from fedadmm.kernels.sparse import sparse_product
from fedadmm.kernels.streams import stream_keys, uniform
from fedadmm.model.graph import Graph
from fedadmm.tuning.evidence.effects import SHARED, Effects
from fedadmm.tuning.evidence.likelihood import log_determinants
from fedadmm.tuning.evidence.variances import Hyperprior

_DENSE = 400  # devices, up to which the eigenvalues are found one by one
_LANCZOS_STEPS = 80
_TOLERANCE, _MOST_ITERATIONS = 1e-8, 300


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The eigenvalues of L and the weighted degrees, each with how many it stands for."""

    values: Floats
    counts: Floats
    degrees: Floats
    degree_counts: Floats

    @classmethod
    def of(cls, graph: Graph) -> "Spectrum":
        ends, weights = graph.edges.ravel(), graph.weights.repeat(2)
        degrees = np.bincount(ends, weights, graph.size).astype(np.float64)
        parts = int(graph.components.max()) + 1
        if graph.size <= _DENSE:
            values = np.linalg.eigvalsh(_laplacian(graph, degrees, np.eye(graph.size)))[parts:]
            counts = np.ones(len(values))
        else:
            values, counts = _lanczos(graph, degrees)
            counts *= (graph.size - parts) / counts.sum()
            values *= degrees.sum() / (values @ counts)  # the trace is known
        bins = np.unique(np.rint(8 * np.log(degrees + 1e-300)), return_inverse=True)[1]
        alike = np.bincount(bins).astype(float)
        values = np.r_[0, np.maximum(values, 1e-12 * values.max())]
        return cls(values, np.r_[parts, counts], np.bincount(bins, degrees) / alike, alike)

    @property
    def is_flat(self) -> bool:
        """Whether the graph is complete, and so cannot tell near devices from far ones."""
        return bool(self.counts[0] == 1 and np.ptp(self.values[1:]) < 1e-6 * self.values.max())


class Field(Effects):
    """Each column has two variances: x's own, and the ratio b/a, which sets its range."""

    def __init__(self, start: Effects, spectrum: Spectrum) -> None:
        super().__init__(start.likelihood, start.beliefs, start.centre)
        task, self.spectrum = self.task, spectrum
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
        varying = spectrum.counts - (np.arange(len(shape)) == 0)  # the constant belongs to μ
        self._falling = varying @ (shape * (1 - shape)) / (varying @ shape)
        self.pull = self.likelihood.noise.information * np.exp(-np.minimum(own, 27))
        self.pull *= varying @ shape / varying.sum()
        self.ties = self.pull * ratio
        self.cavity = self.pull + self.ties * self._passed_on() * self.degrees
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
            going = left > _TOLERANCE * whole
            if not going.any():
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
        rough = self.degrees[:, :, None] * self.effects - self.task.block.neighbour_sums(
            self.effects
        )
        squares = self.ties[:, None] * np.einsum("ujk,ujk->jk", rough, self.effects)
        return np.hstack([super()._energies(), [squares[:, 0], squares[:, 1:].sum(axis=1)]])

    def _traces(self) -> Floats:
        learnt = np.einsum("ujk,ujk->uj", self.conditional, self.hessians)
        unlearnt = self.cavity / (self.cavity + self.typical)
        excess = learnt - self.typical / (self.cavity + self.typical)
        determinants = log_determinants(self.hessians, self.cavity).sum()
        pulled = self.pull / self.cavity
        heard = self.cavity * unlearnt
        parts = (
            excess * pulled,
            excess * (1 - pulled),
            learnt * heard,
            np.einsum("ujj->uj", self.conditional) * heard,
        )
        return np.append(
            determinants - np.log1p(self.typical / self.cavity).sum(), np.sum(parts, axis=1)
        )

    def _complexity(self, traces: Floats) -> tuple[float, Floats, Floats]:
        counts, (of_pull, of_ties, heard, weight) = self.spectrum.counts, traces[1:].reshape(4, -1)
        precision = self.pull + np.outer(self.spectrum.values, self.ties)
        learnt, pulled = self.typical / (self.typical + precision), self.pull / precision
        determinant = traces[0] + (counts @ np.log1p(self.typical / precision)).sum()
        freedom = np.r_[
            of_pull + counts @ (learnt * pulled), of_ties + counts @ (learnt * (1 - pulled))
        ]
        varying = counts - (np.arange(len(counts)) == 0)
        information = (
            np.r_[varying @ learnt**2, varying @ (learnt * (1 - pulled - self._falling)) ** 2] / 2
        )
        self.typical = np.maximum(heard / weight, 1e-9 * self.likelihood.noise.information)
        return float(determinant), freedom, information

    def _chained(self, gradient: Floats) -> Floats:
        """From −log a and −log b to the two variances."""
        by_pull, by_ties = gradient.reshape(2, -1)
        return np.append(by_pull + by_ties, self._falling * (by_pull + by_ties) - by_ties)


def _dots(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("ik,ik->k", a.reshape(-1, a.shape[2]), b.reshape(-1, a.shape[2])))


def _laplacian(graph: Graph, degrees: Floats, x: Floats) -> Floats:
    ends, weights = graph.edges, graph.weights.repeat(2)
    return degrees[:, None] * x - sparse_product(
        len(x), ends.ravel(), ends[:, ::-1].ravel(), weights, x
    )


def _lanczos(graph: Graph, degrees: Floats) -> tuple[Floats, Floats]:
    """Gauss quadrature of the spectrum without its zeros, from a few fixed random vectors."""
    probes, labels = max(2, min(8, 20_000 // graph.size)), graph.components
    everyone, sizes = np.arange(graph.size), np.bincount(labels)

    def centred(x: Floats) -> Floats:
        return x - sparse_product(len(sizes), labels, everyone, 1 / sizes[labels], x)[labels]

    x = centred(
        np.sign(uniform(stream_keys(0, "spectrum", everyone)[:, None], np.arange(probes)) - 0.5)
    )
    x, before, length = x / np.linalg.norm(x, axis=0), np.zeros_like(x), np.zeros(probes)
    matrices = np.zeros((probes, _LANCZOS_STEPS + 1, _LANCZOS_STEPS + 1))
    for k in range(_LANCZOS_STEPS):
        image = centred(_laplacian(graph, degrees, x)) - length * before
        matrices[:, k, k] = np.einsum("uk,uk->k", image, x)
        image -= matrices[:, k, k] * x
        matrices[:, k + 1, k] = length = np.linalg.norm(image, axis=0)
        if length.min() < 1e-8 * degrees.max():  # there are no more distinct eigenvalues
            break
        x, before = image / length, x
    values, vectors = np.linalg.eigh(matrices[:, : k + 1, : k + 1])
    counts = vectors[:, 0] ** 2
    real = counts * graph.size > 0.01
    return values[real], counts[real]

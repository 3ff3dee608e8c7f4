"""Departures that vary smoothly: column j has the prior precision a_j·I + b_j·L.

Leroux, Lei and Breslow, Estimation of disease rates in small areas, 2000. The mean comes from
conjugate gradients, in which devices hear from their neighbours alone. Determinants and variances
come from the cavity approximation, in which each device sees all others as equally informative, so
that only the spectrum of the Laplacian L matters (Opper and Winther, Adaptive and self-averaging
Thouless–Anderson–Palmer mean-field theory for probabilistic modeling, 2001).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.kernels.dense import apply, invert
from fedadmm.kernels.multigrid import Multigrid
from fedadmm.kernels.sparse import sparse_product
from fedadmm.kernels.streams import stream_keys, uniform
from fedadmm.model.graph import Graph
from fedadmm.posterior.gaussian import Integral, Shared, Slopes, log_determinants
from fedadmm.problem.task import Task

_DENSE = 400  # devices, up to which all eigenvalues are found, and no multigrid is used
_LANCZOS_STEPS = 80
_TOLERANCE, _MOST_ITERATIONS = 1e-9, 5000
_CAVITY_SWEEPS = 3


@dataclass(frozen=True, eq=False)
class Spectrum:
    """L's eigenvalues, exact or by Lanczos's method, and the weighted degrees, with counts."""

    values: Floats
    counts: Floats
    degrees: Floats
    degree_counts: Floats

    @classmethod
    def of(cls, graph: Graph, turns: Ints) -> "Spectrum":
        """`turns` numbers the devices afresh, so that their names play no part."""
        ends, weights = graph.edges.ravel(), graph.weights.repeat(2)
        degrees = np.bincount(ends, weights, graph.size).astype(np.float64)
        parts = int(graph.components.max()) + 1
        if graph.size <= _DENSE:
            values = np.linalg.eigvalsh(_laplacian(graph, degrees, np.eye(graph.size)))[parts:]
            counts = np.ones(len(values))
        else:
            values, counts = _lanczos(graph, degrees, turns)
            counts *= (graph.size - parts) / counts.sum()
            values *= degrees.sum() / (values @ counts)  # the trace is known
        bins = np.unique(np.rint(8 * np.log(degrees + 1e-300)), return_inverse=True)[1]
        alike = np.bincount(bins).astype(float)
        values = np.r_[0, np.maximum(values, 1e-12 * values.max())]
        return cls(values, np.r_[parts, counts], np.bincount(bins, degrees) / alike, alike)

    @property
    def varying(self) -> Floats:
        """The `counts` without the constant, which belongs to μ."""
        return np.asarray(self.counts - (self.values == 0))


def _laplacian(graph: Graph, degrees: Floats, x: Floats) -> Floats:
    to, source = graph.edges.ravel(), graph.edges[:, ::-1].ravel()
    return degrees[:, None] * x - sparse_product(len(x), to, source, graph.weights.repeat(2), x)


def _lanczos(graph: Graph, degrees: Floats, turns: Ints) -> tuple[Floats, Floats]:
    """Gauss quadrature of the spectrum without its zeros, from a few fixed random vectors."""
    probes, labels = max(2, min(8, 20_000 // graph.size)), graph.components
    everyone, sizes = np.arange(graph.size), np.bincount(labels)

    def centred(x: Floats) -> Floats:
        return x - sparse_product(len(sizes), labels, everyone, 1 / sizes[labels], x)[labels]

    draws = uniform(stream_keys(0, "spectrum", turns)[:, None], np.arange(probes))
    x = centred(np.sign(draws - 0.5))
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


@dataclass(frozen=True, eq=False)
class Field(Shared):
    """After each column's variance between devices comes each one's b/a, which sets its range."""

    task: Task
    spectrum: Spectrum
    least: Floats
    """The variance that stands for none."""
    guess: Floats | None = None

    def with_variances(self, variances: Floats, like: Integral | None = None) -> "Field":
        return replace(self, variances=variances, guess=like.solved if like else self.guess)

    @cached_property
    def strengths(self) -> tuple[Floats, Floats, Floats]:
        """a, b, and how fast a must fall as b/a grows, in logarithms, to keep the variance."""
        spectrum, (own, ratio) = self.spectrum, self.variances.reshape(2, -1)
        shape = 1 / (1 + np.outer(spectrum.values, ratio))
        mean = spectrum.varying @ shape
        pull = mean / spectrum.varying.sum() / (own + self.least)
        return pull, pull * ratio, spectrum.varying @ (shape * (1 - shape)) / mean

    @cached_property
    def degrees(self) -> Floats:
        return self.task.block.at_devices(self.task.block.weights)[:, None]

    def roughness(self, x: Floats) -> Floats:
        """L·x, for each of the vectors in x's last axis."""
        return np.asarray(self.degrees[:, :, None] * x - self.task.block.neighbour_sums(x))

    def integrate(self, terms: Floats) -> Integral:
        task, spectrum, (pull, ties, decay) = self.task, self.spectrum, self.strengths
        hessians = np.ascontiguousarray(terms[:, :, 1 : task.p + 1])
        solved, converged = self._conjugate_gradients(hessians, terms)
        typical, cavity, covariances = self._cavities(hessians)
        # A graph of typical devices is worked out mode by mode, and each device corrects that.
        precision = pull + np.outer(spectrum.values, ties)
        fitted, tied = typical / (typical + precision), 1 - pull / precision
        excess = np.einsum("ujk,ujk->uj", covariances, hessians) - typical / (cavity + typical)
        scaled = hessians / np.sqrt(cavity[:, :, None] * cavity[:, None, :])
        once = task.world.is_root
        determinant = log_determinants(scaled).sum() - np.log1p(typical / cavity).sum()
        determinant += once * (spectrum.counts @ np.log1p(typical / precision)).sum()
        sizes = self.variances + np.append(self.least, 0 * self.least)

        def chained(of_pull: Floats, of_ties: Floats) -> Floats:
            """From derivatives in −log a and −log b to those in the two parameters."""
            both = of_pull + of_ties
            return np.append(both, decay * both - of_ties) / sizes

        def slopes(mixing: Floats) -> Slopes:
            effects = (solved.reshape(-1, len(mixing)) @ mixing).reshape(solved.shape)
            of_pull = pull[:, None] * np.square(effects).sum(axis=0)
            of_ties = ties[:, None] * np.einsum("ujk,ujk->jk", self.roughness(effects), effects)
            freedom = np.sum([excess * pull / cavity, excess * (1 - pull / cavity)], axis=1)
            freedom += once * spectrum.counts @ np.stack([fitted * (1 - tied), fitted * tied])
            information = spectrum.varying @ np.stack([fitted, fitted * (tied - decay)]) ** 2 / 2
            return Slopes(
                chained(of_pull[:, 0], of_ties[:, 0]),
                chained(freedom[0] - of_pull[:, 1:].sum(1), freedom[1] - of_ties[:, 1:].sum(1)),
                once * information.ravel() / sizes**2,
            )

        explained = np.tensordot(terms, solved, ([0, 1], [0, 1]))
        return Integral(solved, covariances, explained, float(determinant), slopes, converged)

    def _cavities(self, hessians: Floats) -> tuple[Floats, Floats, Floats]:
        """The information that each device is taken to have, as seen from the others.

        With it come the precision with which the prior and all others then hold each own device,
        and that device's covariance.
        """
        world, (pull, ties, _) = self.task.world, self.strengths
        typical = world.sum(np.einsum("ujj->j", hessians)) / self.task.graph.size
        for sweep in range(_CAVITY_SWEEPS):
            typical = np.maximum(typical, 1e-15 / self.least)
            cavity = pull + ties * self._edge_share(ties / (typical + pull)) * self.degrees
            covariances = invert(hessians, cavity)
            if sweep + 1 < _CAVITY_SWEEPS:  # the information at which the corrections would cancel
                fitted = np.einsum("ujk,ujk->uj", covariances, hessians)
                both = np.stack([fitted, np.einsum("ujj->uj", covariances)])
                typical = np.divide(*world.sum((both * cavity**2 / (cavity + typical)).sum(axis=1)))
        return typical, cavity, covariances

    def _edge_share(self, ratio: Floats) -> Floats:
        """The share of an edge's strength that reaches a device, so that mean variances agree."""
        spectrum = self.spectrum

        def reduction(values: Floats, counts: Floats, share: Floats | float) -> Floats:
            held = np.outer(values, ratio * share)
            return np.asarray(counts @ (held / (1 + held)))

        wanted, share = reduction(spectrum.values, spectrum.counts, 1.0), np.ones(len(ratio))
        size = spectrum.degree_counts[spectrum.degrees > 0].sum()
        for _ in range(6):
            got = reduction(spectrum.degrees, spectrum.degree_counts, share)
            share *= wanted / got * np.maximum(size - got, 1e-12) / np.maximum(size - wanted, 1e-12)
        return np.minimum(share, 1)

    def _conjugate_gradients(self, hessians: Floats, terms: Floats) -> tuple[Floats, bool]:
        """In Chronopoulos and Gear's form (1989), with one sum over ranks for each iteration.

        On a large graph, a multigrid cycle for each rank's own devices is the preconditioner. On a
        small one each device stands alone, so that neither ranks nor names change a digit.
        """
        task, block, (pull, ties, _) = self.task, self.task.block, self.strengths
        inner, border, weights = block.interior, block.ends[block.cut, 0], block.weights[block.cut]
        diagonal = pull + ties * np.bincount(border, weights, task.count)[:, None]
        inside = Multigrid(task.count, block.ends[inner], block.weights[inner], ties)
        if large := task.graph.size > _DENSE:
            inside.factor(hessians, diagonal)
        blocks = hessians + diagonal[:, :, None] * np.eye(task.p)

        def times(vectors: Floats) -> Floats:
            out = _applied(blocks, vectors)
            for one, into in zip(vectors, out, strict=True):
                inside.add_laplacian(one, into)
            heard = block.from_neighbours(vectors.swapaxes(0, 1)[border])
            np.subtract.at(out.swapaxes(0, 1), border, heard * weights[:, None, None] * ties)
            return out

        sides = np.moveaxis(terms, 2, 0).copy()  # a system for each column of the terms
        known = self.guess is not None and self.guess.shape == terms.shape
        x = np.moveaxis(np.array(self.guess), 2, 0).copy() if known else np.zeros(sides.shape)
        residual, (direction, image) = sides - times(x), np.zeros((2, *x.shape))
        alone = invert(hessians, pull + ties * self.degrees)
        sizes = np.einsum("ujk,ujk->k", terms, alone @ terms)[:, None, None]
        before = length = np.ones((len(x), 1, 1))
        for iteration in range(_MOST_ITERATIONS):
            step = inside.solve(residual) if large else _applied(alone, residual)
            product = times(step)
            own = _dots(residual, step), _dots(step, product), sizes
            left, curvature, whole = task.world.sum(own)
            if converged := not (left > _TOLERANCE * whole + 1e-300).any():
                break
            kept = left / before * (iteration > 0)
            length = left / np.maximum(curvature - kept * left / length, 1e-300) + 1e-300
            before = left + 1e-300
            direction *= kept
            direction += step
            image *= kept
            image += product
            x += np.multiply(length, direction, out=step)
            residual -= np.multiply(length, image, out=product)
        return np.moveaxis(x, 0, 2).copy(), converged


def _applied(matrices: Floats, vectors: Floats) -> Floats:
    return np.array([apply(matrices, one) for one in vectors])


def _dots(a: Floats, b: Floats) -> Floats:
    return np.asarray(a.reshape(len(a), 1, -1) @ b.reshape(len(b), -1, 1))

"""The spectrum of the graph's Laplacian L: exact if it is small, and else by Lanczos's method."""

from dataclasses import dataclass

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.kernels.sparse import sparse_product
from fedadmm.kernels.streams import stream_keys, uniform
from fedadmm.model.graph import Graph

_DENSE = 400  # devices, up to which the eigenvalues are found one by one
_LANCZOS_STEPS = 80


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The eigenvalues of L and the weighted degrees, each with how many it stands for."""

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

    x = centred(
        np.sign(uniform(stream_keys(0, "spectrum", turns)[:, None], np.arange(probes)) - 0.5)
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

"""Mean losses over each device's rows, and their derivatives."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.kernels import backend
from fedadmm.kernels.sparse import sparse_product
from fedadmm.kernels.streams import mix, sample

BLAS_WINS = 128  # from this many columns on


class Sample(NamedTuple):
    """Rows with their loss. `weight` has mean 1 on each device."""

    starts: Ints
    x: Floats
    y: Floats
    offset: Floats | None
    weight: Floats | None
    loss: Any

    def term(self, name: str, rows: slice | Ints, theta: Floats) -> Floats:
        """The loss's weighted `value`, `derivative` or `curvature` on some rows, at θ."""
        eta = np.einsum("...j,...j->...", self.x[rows], theta)
        if self.offset is not None:
            eta += self.offset[rows]
        terms: Floats = getattr(self.loss, name)(eta, self.y[rows])
        return terms if self.weight is None else terms * self.weight[rows]

    def weights(self, rows: slice | Ints) -> Floats:
        return np.ones(len(self.y[rows])) if self.weight is None else self.weight[rows]

    def filled(self, devices: Ints) -> list[tuple[int, slice]]:
        """The position and the rows of each of `devices` that has any."""
        bounds = zip(self.starts[devices].tolist(), self.starts[devices + 1].tolist(), strict=True)
        return [(k, slice(begin, end)) for k, (begin, end) in enumerate(bounds) if begin < end]

    def fields(self, code: int = 0, delta: float = 0.0, tau: float = 0.0) -> dict[str, Any]:
        """As the compiled core takes them."""
        return dict(self._asdict(), p=self.x.shape[1], loss=code, delta=delta, tau=tau)

    def compiled(self) -> dict[str, Any] | None:
        code = backend.code_of(self.loss)
        return None if code is None else self.fields(code, *self.loss.constants)


def gradients(data: Sample, devices: Ints, theta: Floats) -> tuple[Floats, Floats]:
    """M_u(θ) and ∇M_u(θ) for each u of `devices`, at the matching row of `theta`."""
    values, out = np.zeros(len(theta)), np.zeros(theta.shape)
    if compiled := data.compiled():
        theta = np.ascontiguousarray(theta)
        backend.core.gradients(compiled, len(devices), devices, theta, values, out)
        return values, out
    sizes = np.diff(data.starts)[devices]
    k, rows = runs(data.starts[devices], sizes)
    at = theta[k]
    losses, slopes = (data.term(name, rows, at) / sizes[k] for name in ("value", "derivative"))
    np.add.at(values, k, losses)
    return values, sparse_product(len(theta), k, rows, slopes, data.x)


def hessians(data: Sample, devices: Ints, theta: Floats) -> Floats:
    """∇²M_u(θ) for each u of `devices`, at the matching row of `theta`."""
    count, p = theta.shape
    out = np.empty((count, p, p))
    if p < BLAS_WINS and (compiled := data.compiled()):
        backend.core.hessians(compiled, count, devices, np.ascontiguousarray(theta), out)
        return out
    for k, u in enumerate(devices):
        rows = slice(data.starts[u], data.starts[u + 1])
        root = data.x[rows] * np.sqrt(data.term("curvature", rows, theta[k]))[:, None]
        out[k] = root.T @ root / max(len(root), 1)
    return out


def ranges(starts: Ints, x: Floats) -> Floats:
    """(2, V, p): each device's least and greatest value in each column, or 0 without rows."""
    out = np.zeros((2, len(starts) - 1, x.shape[1]))
    if backend.core:
        backend.core.ranges(*out.shape[1:], starts, x, *out)
    elif (filled := np.diff(starts) > 0).any():
        out[:, filled] = [one.reduceat(x, starts[:-1][filled]) for one in (np.minimum, np.maximum)]
    return out


def leverages(starts: Ints, x: Floats, matrices: Floats) -> Floats:
    """xᵀA_u x for each row x of each device u."""
    out = np.empty(len(x))
    if backend.core and x.shape[1] < BLAS_WINS:
        backend.core.leverages(len(matrices), x.shape[1], starts, x, matrices, out)
        return out
    for u, matrix in enumerate(matrices):
        rows = slice(starts[u], starts[u + 1])
        out[rows] = np.einsum("ij,ij->i", x[rows] @ matrix, x[rows])
    return out


def minibatches(
    starts: Ints, keys: NDArray[np.uint64], round: int, batch: int, present: Flags
) -> tuple[Ints, Ints]:
    """B_u(t) of each present device: `batch` distinct rows, or all. Returns (device, row) pairs."""
    sizes = np.diff(starts)
    device, rows = runs(starts[:-1], np.minimum(sizes, batch) * present)
    drawn = present & (sizes > batch)
    if drawn.any():
        picks = sample(mix(keys[drawn], round), sizes[drawn], batch)
        rows[drawn[device]] = (starts[:-1][drawn, None] + picks).ravel()
    return device, rows


def batch_gradients(
    data: Sample,
    theta: Floats,
    keys: NDArray[np.uint64],
    round: int,
    batch: int,
    present: Flags,
    table: Floats | None = None,
) -> Floats:
    """The mean gradient over each present device's minibatch; zero for the absent.

    With SAGA's `table` of each row's last derivative, the mean *change* in those rows' gradients.
    The table is brought up to date.
    """
    out = np.zeros(theta.shape)
    if compiled := data.compiled():
        drawn = keys, round, batch, present
        backend.core.batch_gradients(compiled, len(keys), theta, *drawn, table, out)
        return out
    device, rows = minibatches(data.starts, keys, round, batch, present)
    slopes = data.term("derivative", rows, theta[device])
    if table is not None:
        slopes, table[rows] = slopes - table[rows], slopes
    return sparse_product(len(theta), device, rows, slopes / np.bincount(device)[device], data.x)


def runs(firsts: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """Lay the ranges firsts[k] .. firsts[k] + sizes[k] end to end: each entry's k and its value."""
    k = np.repeat(np.arange(len(sizes)), sizes)
    return k, np.arange(len(k)) + (firsts + sizes - np.cumsum(sizes))[k]

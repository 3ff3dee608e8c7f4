"""The mean cross-entropy of a softmax over each device's rows, and its derivatives.

θ is one block of coefficients for each class, and y holds the classes' numbers.
"""

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.kernels import backend
from fedadmm.kernels.risk import BLAS_WINS, Sample, minibatches


def log_softmax(eta: Floats) -> Floats:
    """The logs of the classes' probabilities, from (N, K) linear predictors."""
    shifted = eta - eta.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def gradients(data: Sample, devices: Ints, theta: Floats) -> tuple[Floats, Floats]:
    """M_u(θ) and ∇M_u(θ) for each u of `devices`, at the matching row of `theta`."""
    values, out = np.zeros(len(theta)), np.zeros(theta.shape)
    if backend.core and theta.shape[1] < BLAS_WINS:
        theta, classes = np.ascontiguousarray(theta), theta.shape[1] // data.x.shape[1]
        backend.core.class_gradients(
            data.fields(), classes, len(devices), devices, theta, values, out
        )
        return values, out
    for k, rows in data.filled(devices):
        losses, slopes = _terms(data, rows, theta[k])
        values[k], out[k] = losses.mean(), (slopes.T @ data.x[rows]).ravel() / len(losses)
    return values, out


def hessians(data: Sample, devices: Ints, theta: Floats) -> Floats:
    """The block of classes k ≠ l is the mean of −π_k·π_l·xxᵀ, and each row of blocks sums to 0."""
    (count, size), p = theta.shape, data.x.shape[1]
    out, own = np.zeros((count, size, size)), np.arange(size // p)
    if backend.core and size < BLAS_WINS:
        theta = np.ascontiguousarray(theta)
        backend.core.class_hessians(data.fields(), len(own), count, devices, theta, out)
        return out
    for k, rows in data.filled(devices):
        x = data.x[rows]
        chances = np.exp(log_softmax(x @ theta[k].reshape(-1, p).T))
        chances *= np.sqrt(data.weights(rows) / len(x))[:, None]
        root = (chances[:, :, None] * x[:, None, :]).reshape(len(x), size)
        blocks = np.negative(root.T @ root, out=out[k]).reshape(len(own), p, len(own), p)
        blocks[own, :, own] = 0
        blocks[own, :, own] = -blocks.sum(axis=2)
    return out


def batch_gradients(
    data: Sample,
    theta: Floats,
    keys: NDArray[np.uint64],
    round: int,
    batch: int,
    present: Flags,
    table: Floats | None = None,
) -> Floats:
    """As `kernels.risk.batch_gradients`, with a column of the `table` for each class."""
    out = np.zeros(theta.shape)
    device, rows = minibatches(data.starts, keys, round, batch, present)
    if backend.core:
        shape = theta.shape[1] // data.x.shape[1], len(rows)
        backend.core.class_batch_gradients(data.fields(), *shape, device, rows, theta, table, out)
        out /= np.clip(np.diff(data.starts), 1, batch)[:, None]
        return out
    for u in np.unique(device):
        own = rows[device == u]
        slopes = _terms(data, own, theta[u])[1]
        if table is not None:
            slopes, table[own] = slopes - table[own], slopes
        out[u] = (slopes.T @ data.x[own]).ravel() / len(own)
    return out


def _terms(data: Sample, rows: slice | Ints, theta: Floats) -> tuple[Floats, Floats]:
    """The weighted losses of some rows, and their (n, K) derivatives in η."""
    x, weight = data.x[rows], data.weights(rows)
    logs = log_softmax(x @ theta.reshape(-1, x.shape[1]).T)
    observed = data.y[rows, None] == np.arange(logs.shape[1])
    return -weight * logs[observed], weight[:, None] * (np.exp(logs) - observed)

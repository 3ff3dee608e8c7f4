"""A sparse matrix of predictors that stays sparse when it is centred and scaled.

The functions here take such a matrix and an array alike.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fedadmm.arrays import Floats, Ints, inner
from fedadmm.kernels import risk as kernel
from fedadmm.kernels.sparse import sparse_product


class Sparse(NDArrayOperatorsMixin):
    """The `cells` of a SciPy CSC array; every other cell of column j holds ``fill[j]``.

    Arithmetic with a number or a row stays sparse, and so do chosen rows. Chosen columns are dense.
    """

    def __init__(self, cells: Any, fill: Floats) -> None:
        self.cells, self.fill, self.shape = cells, fill, cells.shape
        self.row, self.column = cells.indices, np.arange(len(fill)).repeat(np.diff(cells.indptr))

    @cached_property
    def excess(self) -> Any:
        """The matrix less its fill."""
        return self._holding(self.cells.data - self.fill[self.column])

    def __len__(self) -> int:
        return int(self.shape[0])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        dense = np.tile(self.fill, (len(self), 1))
        dense[self.row, self.column] = self.cells.data
        return dense

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple):
            return Sparse(self.cells[key], self.fill)
        fill, columns = self.fill[key[1]], np.atleast_1d(key[1])
        dense = np.asarray(Sparse(self.cells[:, columns], np.atleast_1d(fill)))
        return dense.reshape(len(self), *fill.shape)[key[0]]

    def __array_ufunc__(self, ufunc: Any, method: str, first: Any, *rest: Any, **_: Any) -> Any:
        if ufunc is np.matmul:  # with this matrix on the right
            return first @ self.excess + np.multiply.outer(first.sum(axis=-1), self.fill)
        by_cell = (np.broadcast_to(one, self.fill.shape)[self.column] for one in rest)
        return Sparse(self._holding(ufunc(self.cells.data, *by_cell)), ufunc(self.fill, *rest))

    def _holding(self, values: Floats) -> Any:
        return type(self.cells)((values, self.row, self.cells.indptr), self.shape)

    def after_ones(self) -> Any:
        """With a first column for the intercept."""
        parts = self.cells.data, self.row, np.append(0, self.cells.indptr)
        return Sparse(type(self.cells)(parts, (len(self), self.shape[1] + 1)), np.r_[1, self.fill])


def row_products(x: Floats, device: Ints, theta: Floats) -> Floats:
    """xᵀθ for each row, with the θ of its `device`."""
    if not isinstance(x, Sparse):
        return inner(x, theta[device])
    products = x.excess.data * theta[device[x.row], x.column]
    return np.bincount(x.row, products, len(x)) + (theta @ x.fill)[device]


def device_sums(x: Floats, device: Ints, count: int, weights: Floats) -> Floats:
    """(count, p): the sum of each device's rows, times their `weights`."""
    if not isinstance(x, Sparse):
        return sparse_product(count, device, np.arange(len(x)), weights, x)
    sums = np.outer(np.bincount(device, weights, count), x.fill)
    np.add.at(sums, (device[x.row], x.column), weights[x.row] * x.excess.data)
    return sums


def ranges(starts: Ints, x: Floats) -> Floats:
    """(2, V, p): each device's least and greatest value in each column, or 0 without rows."""
    if not isinstance(x, Sparse):
        return kernel.ranges(starts, x)
    at, stored = (np.searchsorted(starts, x.row, "right") - 1, x.column), np.diff(starts)[:, None]
    unstored = stored.repeat(x.shape[1], axis=1)
    np.subtract.at(unstored, at, 1)
    low, high = ends = np.where(unstored > 0, x.fill, np.array([np.inf, -np.inf])[:, None, None])
    np.minimum.at(low, at, x.cells.data)
    np.maximum.at(high, at, x.cells.data)
    return np.where(stored > 0, ends, 0.0)

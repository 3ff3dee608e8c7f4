"""A sparse matrix times rows."""

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.kernels import backend


def sparse_product(count: int, to: Ints, source: Ints, weights: Floats, rows: Floats) -> Floats:
    """`count` rows, of which row ``to[k]`` gains ``weights[k] * rows[source[k]]`` for each k."""
    out = np.zeros((count, *rows.shape[1:]))
    if not (out.size and len(to)):
        return out
    flat, into = np.ascontiguousarray(rows).reshape(len(rows), -1), out.reshape(count, -1)
    if backend.core:
        entries = map(np.ascontiguousarray, (to, source, weights))
        backend.core.sparse_product(len(to), flat.shape[1], *entries, flat, into)
    else:
        cells = to[:, None] * flat.shape[1] + np.arange(flat.shape[1])
        np.add.at(out.reshape(-1), cells.ravel(), (weights[:, None] * flat[source]).ravel())
    return out


def group_sums(count: int, group: Ints, rows: Floats) -> Floats:
    """For each of `count` groups, the sum of its `rows`."""
    return sparse_product(count, group, np.arange(len(group)), np.ones(len(group)), rows)

"""Connected components."""

import numpy as np

from fedadmm.arrays import Ints
from fedadmm.kernels import backend


def components(size: int, edges: Ints) -> Ints:
    """Label the components of a graph on `size` nodes in order of first appearance."""
    root = np.arange(size)
    if backend.core:
        backend.core.components(size, len(edges), np.ascontiguousarray(edges), root)
        return root
    while not np.array_equal(*(ends := root[edges].T)):
        np.minimum.at(root, ends.max(axis=0), ends.min(axis=0))
        while not np.array_equal(root, above := root[root]):
            root = above
    return np.unique(root, return_inverse=True)[1]

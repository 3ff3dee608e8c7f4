"""Names for the array types used throughout, and two operations that NumPy lacks."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Singles: TypeAlias = NDArray[np.float32]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Columns: TypeAlias = dict[str, NDArray[Any] | list[Any]]
"""A table: equally long columns by name."""


def inner(a: Floats, b: Floats) -> Floats:
    """Inner products, row by row."""
    products: Floats = np.einsum("uj,uj->u", a, b)
    return products


def group_medians(group: Ints, values: Floats, count: int) -> Floats:
    """The lower median of each of `count` groups. That of an empty one means nothing."""
    order, sizes = np.argsort(values), np.bincount(group, minlength=count)
    # Sorting integers, each a group and a place in that order, is far faster than a lexsort.
    places = np.sort(group[order] * len(values) + np.arange(len(values))) % max(len(values), 1)
    return np.asarray(np.append(values[order[places]], 0.0)[np.cumsum(sizes) - sizes // 2 - 1])

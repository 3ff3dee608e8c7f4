"""Matrix Market files."""

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.errors import InputError
from fedadmm.io.graphs.fields import Fields
from fedadmm.io.graphs.listing import Listing
from fedadmm.io.limits import check_graph_size


def read_matrix_market(fields: Fields, banner: str) -> Listing:
    """Nodes are named 1 to n, as the file numbers them."""
    path, kind = fields.path, banner.lower().split()
    size, *rest = _whole_numbers(fields) or [0]
    dense = "array" in kind
    if len(rest) != (1 if dense else 2) or rest[0] != size or "complex" in kind:
        raise InputError(
            f"{path} must hold a square real matrix, with its size below the Matrix Market banner."
        )
    body = fields.keeping(slice(1, None))
    triangle = "general" not in kind
    expected = (size * (size + 1) // 2 if triangle else size * size) if dense else rest[1]
    check_graph_size(path, size, 0)
    if len(body) != expected:
        raise InputError(f"{path} announces {expected:,} entries and has {len(body):,}. Is it cut?")
    weights: Floats | None
    if dense:
        grid = np.triu_indices(size) if triangle else np.indices((size, size)).reshape(2, -1)
        weights = body.numbers(body.column(0))
        pairs, body = np.column_stack(list(grid))[weights != 0], body.keeping(weights != 0)
        weights = weights[weights != 0]
    else:
        ends = np.column_stack([body.numbers(body.column(j)) for j in (0, 1)])
        if (wrong := ~((ends >= 1) & (ends <= size) & (ends == np.floor(ends))).all(axis=1)).any():
            where = body.where(int(wrong.argmax()))
            raise InputError(f"{where}: give a row and a column from 1 to {size:,}.")
        pairs = ends.astype(np.int64) - 1
        weights = None if "pattern" in kind else body.numbers(body.column(2))
    names = [str(u) for u in range(1, size + 1)]
    return Listing("Matrix Market", names, pairs, weights, body.where)


def _whole_numbers(fields: Fields) -> list[int]:
    whole = all(field.isascii() and field.isdigit() and len(field) < 15 for field in fields.first)
    return [int(field) for field in fields.first] if whole else []

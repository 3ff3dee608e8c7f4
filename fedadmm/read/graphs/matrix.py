"""Adjacency matrices: tables with the devices' names, and Matrix Market files."""

import re
from dataclasses import replace

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.read.graphs.edge_list import MOST_TITLES, named_ends
from fedadmm.read.graphs.listing import Listing
from fedadmm.read.limits import check_graph_size
from fedadmm.read.names import match_names, shown
from fedadmm.read.tables import arrow
from fedadmm.read.tables.cells import Cells, is_count, is_number
from fedadmm.read.tables.grid import Grid, padded_columns


def labelled_matrix(grid: Grid, notes: Notes) -> Grid | None:
    """The grid without title lines and with names on both sides, if it is such a matrix."""
    for titles in range(min(len(grid), MOST_TITLES)):
        rest = grid.keeping(slice(titles, None))
        if titles and (len(rest) < 5 or grid.widths[titles - 1] >= len(rest) - 1):
            return None
        if found := rest if _is_labelled(rest) else _with_row_names(rest):
            if titles:
                notes.say(f"Skipped {counted(titles, 'line')} above the matrix in {grid.path}.")
            return found
    return None


def _with_row_names(grid: Grid) -> Grid | None:
    """R and pandas can leave out the names of the rows, which are then those of the columns."""
    names, body = grid.first, grid.below(0)
    one_each = len(names) == len(set(names) - {""}) == len(body)
    if not one_each or named_ends(names) or not is_bare_matrix(body):
        return None
    (side,) = padded_columns([[name] for name in ["", *names]], 1)
    return replace(grid, columns=[side, *grid.columns], widths=grid.widths + 1)


def _is_labelled(grid: Grid) -> bool:
    """Whether the first row ends in the names that begin the other rows."""
    size = len(grid) - 1
    if size < 2 or len(grid.first) not in (size, size + 1):
        return False
    rows, columns = _labels(grid)
    if size < 4 and _may_be_edges(grid, rows):
        return False
    found = match_names(columns, rows) >= 0
    return len(set(rows)) == size and bool(found.all() if size < 4 else found.mean() > 0.5)


def _may_be_edges(grid: Grid, rows: list[str]) -> bool:
    """Whether so few lines could as well be an edge list."""
    if len(grid.first) == len(rows):
        return bool((grid.widths[1:] <= len(rows)).any())
    corner = grid.first[0]
    entries = [entry for row in grid.top[1:] for entry in row[1:] if entry]
    return corner in rows or is_number(corner) or 2 * sum(map(is_number, entries)) < len(entries)


def _labels(grid: Grid) -> tuple[list[str], list[str]]:
    codes, names = Cells(grid.column(0)).labels()
    rows = [names[code] for code in codes[1:]]
    columns = grid.first[-len(rows) :]
    counted_off = ([form.format(j + 1) for j in range(len(rows))] for form in ("V{}", "[,{}]"))
    if [column.upper() for column in columns] in counted_off:
        rows = [re.sub(r"^\[([0-9]+),\]$", r"\1", row) for row in rows]
        return rows, rows if set(rows) != set(columns) else columns  # R had no names for these
    if columns == [re.sub(r"[^\w.]", ".", re.sub(r"^(?=[\W\d_])", "X", row)) for row in rows]:
        return rows, rows  # as R's make.names spells them
    return rows, columns


def read_labelled_matrix(grid: Grid, notes: Notes) -> Listing:
    """Zero and empty entries are no edge. One triangle is enough."""
    names, columns = _labels(grid)
    position = match_names(columns, names)
    square = len(grid.first) in (len(names), len(names) + 1) and "" not in names
    if not square or not len(names) == len(set(names)) == len(set(position) - {-1}):
        odd = sorted(set(names) ^ set(columns))
        raise InputError(
            f"The rows and columns of the matrix in {grid.path} must name the same devices, each "
            f"once.{f' These are on one side only: {some(map(shown, odd))}.' if odd else ''}"
        )
    body = grid.below(0)
    if (wide := body.widths > len(names) + 1).any():
        raise InputError(f"{body.where(int(wide.argmax()))}, has more entries than the header.")
    values = np.column_stack([_entries(body, j + 1) for j in range(len(names))])
    diagonal = position, np.arange(len(names))
    values[diagonal] = np.nan_to_num(values[diagonal])
    if np.isnan(values).any():
        i, j = np.argwhere(np.isnan(values))[0]
        raise InputError(
            f"{body.where(i)}: the entry under {columns[j]!r} is {shown(body.row(i)[j + 1])}. "
            "Give a weight, or 0 for no edge."
        )
    rows, places = linked = np.nonzero(values)
    pairs = np.column_stack([rows, position[places]])
    if len(names) > 3 and len(pairs) == len(names) * (len(names) - 1) and np.ptp(values[linked]):
        notes.warn(
            f"The matrix in {grid.path} is zero on its diagonal and nowhere else, as distances "
            "are. Its entries were taken for similarities: larger ones pull devices closer."
        )
    return Listing("adjacency matrix", names, pairs, values[linked], lambda k: body.where(rows[k]))


def _entries(body: Grid, j: int) -> Floats:
    values, cells = body.numbers(j), body.column(j)
    if np.isnan(values).any():
        values = np.where(arrow.matching(cells, r"^\s*true\s*$"), 1, values)
        values[Cells(cells).empty() | arrow.matching(cells, r"^\s*(false|-)\s*$")] = 0
    return values


def is_bare_matrix(grid: Grid) -> bool:
    """Whether the grid is a square of numbers that no edge list would be."""
    size = len(grid)
    if size < 3 or (grid.widths != size).any():
        return False
    values = np.column_stack([grid.numbers(j) for j in range(size)])
    symmetric = (values == values.T).all() and not values.diagonal().any()
    return bool(np.isfinite(values).all() and (size > 4 or symmetric))


def read_matrix_market(grid: Grid, banner: str) -> Listing:
    """Nodes are named 1 to n, as the file numbers them.

    scipy.io.mmread would refuse the row 3.0, and read the entry ``3 1.5 2`` as ``3 1 0.5``.
    """
    path, kind = grid.path, banner.lower().split()
    has_size = len(grid) and all(map(is_count, grid.first))
    size, *rest = map(int, grid.first) if has_size else [0]
    dense = "array" in kind
    if len(rest) != (1 if dense else 2) or rest[0] != size or "complex" in kind:
        raise InputError(
            f"{path} must hold a square real matrix, with its size below the Matrix Market banner."
        )
    body = grid.below(0)
    triangle = "general" not in kind
    expected = (size * (size + 1) // 2 if triangle else size * size) if dense else rest[1]
    check_graph_size(path, size, 0)
    if len(body) != expected:
        raise InputError(f"{path} announces {expected:,} entries and has {len(body):,}. Is it cut?")
    weights: Floats | None
    if dense:
        places = np.triu_indices(size) if triangle else np.indices((size, size)).reshape(2, -1)
        weights = body.numbers(0)
        pairs, body = np.column_stack(list(places))[weights != 0], body.keeping(weights != 0)
        weights = weights[weights != 0]
    else:
        ends = np.column_stack([body.numbers(j) for j in (0, 1)])
        if (wrong := ~((ends >= 1) & (ends <= size) & (ends == np.floor(ends))).all(axis=1)).any():
            where = body.where(int(wrong.argmax()))
            raise InputError(f"{where}: give a row and a column from 1 to {size:,}.")
        pairs = ends.astype(np.int64) - 1
        weights = None if "pattern" in kind else body.numbers(2)
    names = [str(u) for u in range(1, size + 1)]
    return Listing("Matrix Market", names, pairs, weights, body.where)

"""Adjacency matrices: tables with the devices' names, and Matrix Market files."""

import re

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.read.graphs.edge_list import named_ends
from fedadmm.read.graphs.fields import MOST_TITLES, Fields, is_count
from fedadmm.read.graphs.listing import Listing
from fedadmm.read.limits import check_graph_size
from fedadmm.read.names import match_names, shown
from fedadmm.read.tables import arrow
from fedadmm.read.tables.cells import Cells, is_number


def labelled_matrix(fields: Fields, notes: Notes) -> Fields | None:
    """The fields without title lines and with names on both sides, if they are such a matrix."""
    for titles in range(min(len(fields), MOST_TITLES)):
        rest = fields.keeping(slice(titles, None))
        if titles and (len(rest) < 5 or fields.widths[titles - 1] >= len(rest) - 1):
            return None
        if found := rest if _is_labelled(rest) else _with_row_names(rest):
            if titles:
                notes.say(f"Skipped {counted(titles, 'line')} above the matrix in {fields.path}.")
            return found
    return None


def _with_row_names(fields: Fields) -> Fields | None:
    """R and pandas can leave out the names of the rows, which are then those of the columns."""
    names, body = fields.first, fields.keeping(slice(1, None))
    one_each = len(names) == len(set(names) - {""}) == len(body)
    if not one_each or named_ends(names) or not is_bare_matrix(body):
        return None
    rows = [["", *names], *([name, *body.row(i)] for i, name in enumerate(names))]
    return Fields.of_rows(fields.path, rows, fields.lines.tolist())


def _is_labelled(fields: Fields) -> bool:
    """Whether the first row ends in the names that begin the other rows."""
    size = len(fields) - 1
    if size < 2 or len(fields.first) not in (size, size + 1):
        return False
    rows, columns = _labels(fields)
    if size < 4 and _may_be_edges(fields, rows):
        return False
    found = match_names(columns, rows) >= 0
    return len(set(rows)) == size and bool(found.all() if size < 4 else found.mean() > 0.5)


def _may_be_edges(fields: Fields, rows: list[str]) -> bool:
    """Whether so few lines could as well be an edge list."""
    if len(fields.first) == len(rows):
        return bool((fields.widths[1:] <= len(rows)).any())
    corner = fields.first[0]
    entries = [entry for i in range(1, len(fields)) for entry in fields.row(i)[1:] if entry]
    return corner in rows or is_number(corner) or 2 * sum(map(is_number, entries)) < len(entries)


def _labels(fields: Fields) -> tuple[list[str], list[str]]:
    codes, names = Cells(fields.column(0)).labels()
    rows = [names[code] for code in codes[1:]]
    columns = fields.first[-len(rows) :]
    counted_off = ([form.format(j + 1) for j in range(len(rows))] for form in ("V{}", "[,{}]"))
    if [column.upper() for column in columns] in counted_off:
        rows = [re.sub(r"^\[([0-9]+),\]$", r"\1", row) for row in rows]
        return rows, rows if set(rows) != set(columns) else columns  # R had no names for these
    if columns == [re.sub(r"[^\w.]", ".", re.sub(r"^(?=[\W\d_])", "X", row)) for row in rows]:
        return rows, rows  # as R's make.names spells them
    return rows, columns


def read_labelled_matrix(fields: Fields, notes: Notes) -> Listing:
    """Zero and empty entries are no edge. One triangle is enough."""
    names, columns = _labels(fields)
    position = match_names(columns, names)
    square = len(fields.first) in (len(names), len(names) + 1) and "" not in names
    if not square or not len(names) == len(set(names)) == len(set(position) - {-1}):
        odd = sorted(set(names) ^ set(columns))
        raise InputError(
            f"The rows and columns of the matrix in {fields.path} must name the same devices, each "
            f"once.{f' These are on one side only: {some(map(shown, odd))}.' if odd else ''}"
        )
    body = fields.keeping(slice(1, None))
    if (wide := body.widths > len(names) + 1).any():
        raise InputError(f"{body.where(int(wide.argmax()))}, has more entries than the header.")
    rows, places, entries = body.tails(1)
    values = fields.numbers(entries)
    if np.isnan(values).any():
        values[arrow.matching(entries, "^(|false|-)$")] = 0
        values[arrow.matching(entries, "^true$")] = 1
    columns_of = position[places]
    values[(rows == columns_of) & np.isnan(values)] = 0
    if (wrong := np.isnan(values)).any():
        k = int(wrong.argmax())
        raise InputError(
            f"{body.where(rows[k])}: the entry under {columns[places[k]]!r} is "
            f"{shown(entries[k].as_py())}. Give a weight, or 0 for no edge."
        )
    linked = values != 0
    pairs, rows = np.column_stack([rows, columns_of])[linked], rows[linked]
    if len(names) > 3 and len(pairs) == len(names) * (len(names) - 1) and np.ptp(values[linked]):
        notes.warn(
            f"The matrix in {fields.path} is zero on its diagonal and nowhere else, as distances "
            "are. Its entries were taken for similarities: larger ones pull devices closer."
        )
    return Listing("adjacency matrix", names, pairs, values[linked], lambda k: body.where(rows[k]))


def is_bare_matrix(fields: Fields) -> bool:
    """Whether the fields are a square of numbers that no edge list would be."""
    size = len(fields)
    if size < 3 or (fields.widths != size).any():
        return False
    values = fields.numbers(fields.tails(0)[2]).reshape(size, size)
    symmetric = (values == values.T).all() and not values.diagonal().any()
    return bool(np.isfinite(values).all() and (size > 4 or symmetric))


def read_matrix_market(fields: Fields, banner: str) -> Listing:
    """Nodes are named 1 to n, as the file numbers them.

    scipy.io.mmread would refuse the row 3.0, and read the entry ``3 1.5 2`` as ``3 1 0.5``.
    """
    path, kind = fields.path, banner.lower().split()
    has_size = len(fields) and all(map(is_count, fields.first))
    size, *rest = map(int, fields.first) if has_size else [0]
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

"""Adjacency matrices (tables, Matrix Market) and lists (plain, INLA, GeoDa, the Census)."""

import re
from collections.abc import Collection

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.options.reading import GraphFileOptions
from fedadmm.read.graphs import edge_list
from fedadmm.read.graphs.edge_list import MOST_TITLES, Listing, as_table, named_ends
from fedadmm.read.limits import MOST_DEVICES, check_graph_size
from fedadmm.read.names import factorized, match_names, shown
from fedadmm.read.tables.cells import Cells, Numbers, is_count, is_number
from fedadmm.read.tables.grid import Grid, Records
from fedadmm.read.tables.table import Table


def matrix_in(grid: Grid, options: GraphFileOptions, notes: Notes) -> Listing | None:
    """The matrix below any titles, if the lines hold one or are said to."""
    if options.graph_format not in (None, "matrix"):
        return None
    tables = []
    for i, header in enumerate(grid.top[:MOST_TITLES]):
        body = grid.below(i)
        if i and (len(body) < 4 or grid.widths[i - 1] >= len(body)):
            break
        corner = [""] * int(body.widths.max(initial=0) > len(header) == len(body))  # R has none
        tables.append(as_table(body, corner + header, options.decimal))
        if is_matrix(tables[-1]):
            if i:
                notes.say(f"Skipped {counted(i, grid.unit)} above the matrix in {grid.path}.")
            edge_list.check_widths(body, len(corner + header))
            return read_matrix(tables[-1])
    if options.graph_format == "matrix" and len(grid) > 1:
        return read_matrix(tables[0])
    square = options.graph_header != "yes" and (grid.widths == len(grid)).all()
    if square and _is_bare(as_table(grid, grid.first, None)):
        other = ", or add --graph-format edgelist if it lists edges" * (len(grid) == 3)
        raise InputError(
            f"{grid.path} looks like an adjacency matrix without names. Put the devices' names "
            f"in a first row and column{other}."
        )
    return None


def is_matrix(table: Table) -> bool:
    """Whether the columns are named as the rows are, or stand above a square of numbers."""
    size, corner = len(table), "".join(table.columns[:1])
    if len(table.columns) == size:
        named = len(set(table.columns) - {""}) == size
        return named and not named_ends(table.columns) and _is_bare(table)
    if size < 2 or len(table.columns) != size + 1:
        return False
    rows, columns = _labels(table)
    found = (match_names(columns, rows) >= 0) & (len(set(rows)) == size)
    if size > 3:
        return bool(found.mean() > 0.5)
    words = [np.isnan(_entries(cells, cells.numbers())) for cells in table.stored[1:]]
    may_be_edges = np.mean(words) >= 0.5 or corner in rows or is_number(corner)
    return bool(found.all() and not may_be_edges)


def _is_bare(table: Table) -> bool:
    """Whether a square table holds numbers that no edge list would."""
    if len(table) < 3:
        return False
    values = np.column_stack([cells.numbers().values for cells in table.stored])
    symmetric = (values == values.T).all() and not values.diagonal().any()
    return bool(np.isfinite(values).all() and (len(table) > 4 or symmetric))


def _labels(table: Table) -> tuple[list[str], list[str]]:
    """Of the rows and of the columns."""
    if len(table.columns) == len(table):
        return table.columns, table.columns
    codes, names = table.stored[0].labels()
    rows, columns = [names[code] for code in codes], table.columns[1:]
    counted_off = [name.upper() for name in columns] == [f"V{j + 1}" for j in range(len(rows))]
    if counted_off and set(rows) != set(columns):
        return rows, rows  # R had no names for the columns
    if columns == [re.sub(r"[^\w.]", ".", re.sub(r"^(?=[\W\d_])", "X", row)) for row in rows]:
        return rows, rows  # as R's make.names spells them
    return rows, columns


def read_matrix(table: Table) -> Listing:
    """Zero and empty entries are no edge. One triangle is enough."""
    names, columns = _labels(table)
    position, size = match_names(columns, names), len(names)
    if "" in names or not size == len(columns) == len(set(names)) == len(set(position) - {-1}):
        odd = sorted(set(names) ^ set(columns))
        raise InputError(
            f"The rows and columns of the matrix in {table.path} must name the same devices, each "
            f"once.{f' These are on one side only: {some(map(shown, odd))}.' if odd else ''}"
        )
    headings = table.columns[-size:]
    values = np.column_stack([_entries(table.cells(name), table.parsed(name)) for name in headings])
    diagonal = position, np.arange(size)
    values[diagonal] = np.nan_to_num(values[diagonal])
    for i, j in np.argwhere(np.isnan(values))[:1]:
        raise table.cell_error(i, headings[j], "give a weight, or 0 for no edge.")
    rows, places = linked = np.nonzero(values)
    pairs = np.column_stack([rows, position[places]])
    return Listing("adjacency matrix", names, pairs, values[linked], lambda k: table.where(rows[k]))


def _entries(cells: Cells, parsed: Numbers) -> Floats:
    """NaN where a cell is neither a number, a truth value nor blank."""
    values = parsed.values
    if not np.isnan(values).any():
        return values
    codes, labels = cells.labels()
    meant = [{"true": 1, "false": 0, "-": 0, "": 0}.get(label.lower(), np.nan) for label in labels]
    return np.where(np.isnan(values), np.array(meant)[codes], values)


def read_matrix_market(grid: Grid, banner: str, decimal: str | None) -> Listing:
    """Nodes are named 1 to n, as the file numbers them.

    scipy.io.mmread would refuse the row 3.0, and read the entry ``3 1.5 2`` as ``3 1 0.5``.
    """
    path, kind = grid.path, banner.lower().split()
    size, *rest = map(int, grid.first) if len(grid) and all(map(is_count, grid.first)) else [0]
    dense, triangle = "array" in kind, "general" not in kind
    if len(rest) != (1 if dense else 2) or rest[0] != size or "complex" in kind:
        raise InputError(
            f"{path} must hold a square real matrix, with its size below the Matrix Market banner."
        )
    check_graph_size(path, size, 0)
    table = as_table(grid.below(0), ["weight"] if dense else edge_list.COLUMNS, decimal)
    expected = (size * (size + 1) // 2 if triangle else size * size) if dense else rest[1]
    if len(table) != expected:
        raise InputError(f"{path} announces {expected} entries and has {len(table)}. Is it cut?")
    if dense:
        places = np.triu_indices(size) if triangle else np.indices((size, size)).reshape(2, -1)
        linked = table.parsed("weight").values != 0
        ends, table = np.transpose(places)[linked] + 1, table.keeping(linked)
    else:
        ends = np.column_stack([cells.numbers().values for cells in table.stored[:2]])
    for i in np.flatnonzero((ends != np.clip(np.floor(ends), 1, size)).any(axis=1))[:1]:
        raise InputError(f"{table.where(i)}: give a row and a column from 1 to {size:,}.")
    weights = None if "pattern" in kind else table.parsed("weight").values
    names = [str(u) for u in range(1, size + 1)]
    return Listing("Matrix Market", names, ends.astype(np.int64) - 1, weights, table.where)


def recognized(top: list[list[str]]) -> str | None:
    """The format whose first line counts the nodes, if the next lines bear it out."""
    if len(top) < 2 or not _declared(top[0]):
        return None
    head, *body = top
    counting = [row for row in body if row[1:2] == [str(len(row) - 2)]]
    if len(head) == 1 and len(counting) > max(0.75 * len(body), 1) and max(map(len, counting)) > 2:
        return "inla"
    if len(head) == 4 and not is_count(head[3]) and all(len(row) == 3 for row in body):
        return "gwt"
    listing = len(body) > 1 and body[0][1:] in (["0"], [str(len(body[1]))])
    return "gal" if listing and len(head) in (1, 4) else None


def _declared(head: list[str]) -> str:
    """The number of nodes, alone or in GeoDa's line ``0 count layer key``; else nothing."""
    declared = head[0] if len(head) == 1 else head[1] if head[:1] in (["0"], ["1"]) else ""
    return declared if is_count(declared) else ""


def read_adjacency_list(path: str, records: Records) -> Listing:
    """Each line holds a node and then its neighbours."""
    lists = {line: [name.removesuffix(":") for name in row] for line, row in records.items()}
    return _listing("adjacency list", path, lists)


def read_counted_lists(path: str, records: Records) -> Listing:
    """A count of nodes, then for each its name, k, and its k neighbours.

    INLA has them on one line. GAL has the neighbours on a line of their own.
    """
    rest, form, lists = iter(records.items()), "INLA graph", {}
    if not (declared := _declared(next(rest, (0, []))[1])):
        raise InputError(f"{path} does not begin with the number of its nodes. Export it again.")
    for line, (name, *others) in rest:
        if len(others) == 1 and others != ["0"]:
            form, others = "GAL", others + next(rest, (line, []))[1]
        if others[:1] != [str(len(others) - 1)]:
            raise InputError(
                f"{path}, line {line}: an INLA graph or a GAL file has a node, the number of its "
                "neighbours and then those neighbours here. Export the file again."
            )
        lists[line] = [name, *others[1:]]
    if int(declared) != len(lists):
        raise InputError(f"{path} announces {declared} nodes and lists {len(lists)}. Is it cut?")
    return _listing(form, path, lists)


def read_geoda(
    grid: Grid, kernel: bool, decimal: str | None, devices: Collection[str], notes: Notes
) -> Listing:
    """A count of nodes, then lines of two names and their distance, or their `kernel` weight."""
    body, declared = grid.below(0), _declared(grid.first)
    if (wrong := (body.widths < 2 + kernel) | (body.widths > 3)).any() or not declared:
        raise InputError(
            f"{body.where(int(wrong.argmax())) if declared else grid.path}: GeoDa's weights have "
            "the number of nodes, then two names and a number on each line."
        )
    listing = edge_list.read_edge_table(
        as_table(body, edge_list.COLUMNS, decimal), not kernel, notes
    )
    names = listing.names
    if len(names) < int(declared) <= MOST_DEVICES:  # nodes without neighbours are not listed
        first = int("0" not in names)
        counting = dict.fromkeys(map(str, range(first, first + int(declared))))
        if counting.keys() >= set(names) and not devices:
            names = list(dict.fromkeys(names) | counting)
        notes.say(f"{grid.path} lists neighbours for only some of its {declared} nodes.")
    if not kernel:
        notes.say(
            f"Took the third column of {grid.path} for distances, and gave every edge weight 1. "
            "If it holds weights, larger for closer pairs, add --graph-format kwt."
        )
    return listing._replace(format="GeoDa weights", names=names, one_sided=True)


def read_census(path: str, records: Records) -> Listing:
    """County adjacency: name, code, neighbour's name, neighbour's code. Nodes are the codes.

    The first two fields are empty where they are those of the line above.
    """
    lists: dict[int, list[str]] = {}
    county = ""
    for line, row in records.items():
        if not lists and len(row) > 1 and "geoid" in row[1].lower():
            continue
        county = (row[1] if len(row) > 1 else "") or county
        if not county.isdigit() or (len(row) > 2 and not "".join(row[3:4]).isdigit()):
            raise InputError(
                f"{path}, line {line}: a county adjacency file has a name, a code, a neighbour's "
                "name and a neighbour's code here. Download it again."
            )
        lists[line] = [county, *row[3:4]]
    return _listing("Census county adjacency", path, lists)


def _listing(form: str, path: str, lists: Records) -> Listing:
    """From `lists` of a node and then its neighbours."""
    codes, names = factorized(name for one in lists.values() for name in one)
    if "" in names:
        raise InputError(f"{path} has an empty name between two separators. Remove it.")
    lengths = np.array([len(one) for one in lists.values()], np.int64)
    heads = np.cumsum(lengths) - lengths
    pairs = np.column_stack([codes[heads].repeat(lengths - 1), np.delete(codes, heads)])
    lines = np.repeat(list(lists), lengths - 1)
    return Listing(form, names, pairs, None, lambda k: f"{path}, line {lines[k]}", one_sided=True)

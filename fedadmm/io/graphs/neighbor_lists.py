"""Formats that list each node with its neighbours: adjacency lists, GAL and the US Census's."""

import numpy as np

from fedadmm.errors import InputError
from fedadmm.io.graphs.fields import Fields, numbered
from fedadmm.io.graphs.listing import Listing
from fedadmm.io.names import factorized


def read_adjacency_list(fields: Fields) -> Listing:
    """Each line holds a node and then its neighbours."""
    rows, _, neighbors = fields.tails(1)
    (u, v), names = numbered(fields.column(0), neighbors)
    names = [name.removesuffix(":") for name in names]
    pairs = np.column_stack([u[rows], v])
    return _merged("adjacency list", names, pairs.tolist(), fields, rows.tolist())


def read_gal(fields: Fields) -> Listing:
    """A count of nodes, then for each a line ``name k`` and a line of its k neighbours."""
    head = fields.first
    declared = head[0] if len(head) == 1 else head[1] if head[:1] == ["0"] else ""
    if not _is_count(declared):
        raise InputError(f"{fields.path} does not begin as GAL does, with the number of nodes.")
    names: list[str] = []
    pairs, rows, i, nodes = [], [], 1, 0
    while i < len(fields):
        entry = fields.row(i)
        if len(entry) != 2 or not _is_count(entry[1]):
            raise InputError(
                f"{fields.where(i)}: GAL has a name and its number of neighbours here."
            )
        count = int(entry[1])
        neighbors = fields.row(i + 1) if count and i + 1 < len(fields) else []
        if len(neighbors) != count:
            raise InputError(
                f"{fields.where(i)}: {entry[0]} has {count} neighbours, but the next line lists "
                f"{len(neighbors)}. Export the file again."
            )
        pairs += [[len(names), len(names) + k] for k in range(1, count + 1)]
        names += [entry[0], *neighbors]
        rows += [i + 1] * count
        i, nodes = i + 1 + bool(count), nodes + 1
    if nodes != int(declared):
        raise InputError(f"{fields.path} announces {declared} nodes and lists {nodes}. Is it cut?")
    return _merged("GAL", names, pairs, fields, rows)


def read_census(fields: Fields) -> Listing:
    """County adjacency: name, code, neighbour's name, neighbour's code. Nodes are the codes.

    The first two fields are empty where they are those of the line above.
    """
    names: list[str] = []
    pairs, rows, county = [], [], ""
    for i in range(len(fields)):
        row = fields.row(i)
        if i == 0 and len(row) > 1 and "geoid" in row[1].lower():
            continue
        county = (row[1] if len(row) > 1 else "") or county
        if not county.isdigit() or (len(row) > 2 and not "".join(row[3:4]).isdigit()):
            raise InputError(
                f"{fields.where(i)}: a county adjacency file has a name, a code, a neighbour's "
                "name and a neighbour's code here. Download it again."
            )
        if len(row) > 2:
            pairs.append([len(names), len(names) + 1])
            rows.append(i)
        names += [county, *row[3:4]]
    return _merged("Census county adjacency", names, pairs, fields, rows)


def _is_count(field: str) -> bool:
    return field.isascii() and field.isdigit() and len(field) < 15


def _merged(
    form: str, names: list[str], pairs: list[list[int]], fields: Fields, rows: list[int]
) -> Listing:
    """A listing from `names` that may repeat. Pair k stands in row ``rows[k]``."""
    if "" in names:
        raise InputError(f"{fields.path} has an empty name between two separators. Remove it.")
    codes, names = factorized(names)
    ends = codes[np.array(pairs, np.int64).reshape(-1, 2)]
    return Listing(form, names, ends, None, lambda k: fields.where(rows[k]))

"""Formats that list each node with its neighbours: adjacency lists, GAL and the US Census's."""

import numpy as np

from fedadmm.errors import InputError
from fedadmm.io.graphs.fields import Fields, is_count
from fedadmm.io.graphs.listing import Listing
from fedadmm.io.names import factorized


def read_adjacency_list(fields: Fields) -> Listing:
    """Each line holds a node and then its neighbours."""
    rows = ([name.removesuffix(":") for name in fields.row(i)] for i in range(len(fields)))
    return _listing("adjacency list", fields, dict(enumerate(rows)))


def read_gal(fields: Fields) -> Listing:
    """A count of nodes, then for each a line ``name k`` and a line of its k neighbours."""
    head = fields.first
    declared = head[0] if len(head) == 1 else head[1] if head[:1] == ["0"] else ""
    if not is_count(declared):
        raise InputError(f"{fields.path} does not begin as GAL does, with the number of nodes.")
    lists, i = {}, 1
    while i < len(fields):
        entry = fields.row(i)
        if len(entry) != 2 or not is_count(entry[1]):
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
        i += bool(count)
        lists[i] = [entry[0], *neighbors]
        i += 1
    if len(lists) != int(declared):
        raise InputError(
            f"{fields.path} announces {declared} nodes and lists {len(lists)}. Is it cut?"
        )
    return _listing("GAL", fields, lists)


def read_census(fields: Fields) -> Listing:
    """County adjacency: name, code, neighbour's name, neighbour's code. Nodes are the codes.

    The first two fields are empty where they are those of the line above.
    """
    lists, county = {}, ""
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
        lists[i] = [county, *row[3:4]]
    return _listing("Census county adjacency", fields, lists)


def _listing(form: str, fields: Fields, lists: dict[int, list[str]]) -> Listing:
    """From `lists` of a node and then its neighbours, by the row in which the neighbours stand."""
    codes, names = factorized(name for one in lists.values() for name in one)
    if "" in names:
        raise InputError(f"{fields.path} has an empty name between two separators. Remove it.")
    lengths = np.array([len(one) for one in lists.values()], np.int64)
    heads = np.cumsum(lengths) - lengths
    pairs = np.column_stack([codes[heads].repeat(lengths - 1), np.delete(codes, heads)])
    rows = np.repeat(list(lists), lengths - 1)
    return Listing(form, names, pairs, None, lambda k: fields.where(rows[k]))

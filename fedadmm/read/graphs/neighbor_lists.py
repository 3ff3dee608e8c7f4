"""Formats that list each node with its neighbours: adjacency lists, INLA, GeoDa and the Census."""

from collections.abc import Collection

import numpy as np

from fedadmm.errors import InputError, Notes
from fedadmm.read.graphs.fields import Fields, is_count, numbered
from fedadmm.read.graphs.listing import Listing
from fedadmm.read.limits import MOST_DEVICES
from fedadmm.read.names import factorized


def read_adjacency_list(fields: Fields) -> Listing:
    """Each line holds a node and then its neighbours."""
    rows = ([name.removesuffix(":") for name in fields.row(i)] for i in range(len(fields)))
    return _listing("adjacency list", fields, dict(enumerate(rows)))


def adjacency_advice(fields: Fields) -> str:
    """The flag, if the first lines bear it out: each begins with another node, and repeats none."""
    rows = [fields.row(i) for i in range(min(len(fields), 5000))]
    heads = {row[0].removesuffix(":") for row in rows}
    others = {name for row in rows for name in row[1:]}
    distinct = len(heads) == len(rows) and all(len(set(row)) == len(row) for row in rows)
    if not distinct or (len(rows) == len(fields) and 2 * len(others & heads) <= len(others)):
        return ""
    return " If each line lists a device and all its neighbours, add --graph-format adjlist."


def counts_neighbors(fields: Fields) -> bool:
    """Whether a count stands above lines whose second field mostly counts the rest."""
    if len(fields) < 3 or not (len(fields.first) == 1 and is_count(fields.first[0])):
        return False
    body = fields.keeping(slice(1, 1000))
    counting = body.numbers(body.column(1)) == body.widths - 2
    return bool(counting.mean() > 0.75 and (counting & (body.widths > 2)).any())


def read_inla(fields: Fields) -> Listing:
    """A count of nodes, then for each a line of its name, k, and its k neighbours."""
    lists = {}
    for i in range(1, len(fields)):
        name, *others = fields.row(i)
        if others[:1] != [str(len(others) - 1)]:
            raise InputError(
                f"{fields.where(i)}: an INLA graph has a node, the number of its neighbours and "
                "then those neighbours here. Export the file again."
            )
        lists[i] = [name, *others[1:]]
    return _whole(_listing("INLA graph", fields, lists), fields, " ".join(fields.first), len(lists))


def _whole(listing: Listing, fields: Fields, declared: str, listed: int) -> Listing:
    if declared.lstrip("0") != str(listed).lstrip("0"):
        raise InputError(f"{fields.path} announces {declared} nodes and lists {listed}. Is it cut?")
    return listing


def _declared(fields: Fields) -> str:
    """The number of nodes, alone or in GeoDa's line ``0 count layer key``; else nothing."""
    head = fields.first
    declared = head[0] if len(head) == 1 else head[1] if head[:1] in (["0"], ["1"]) else ""
    return declared if is_count(declared) else ""


def is_geoda(fields: Fields) -> bool:
    named = len(fields) > 1 and len(fields.first) == 4 and not is_count(fields.first[3])
    return named and bool(_declared(fields)) and bool((fields.widths[1:] == 3).all())


def read_geoda(fields: Fields, kernel: bool, devices: Collection[str], notes: Notes) -> Listing:
    """A count of nodes, then lines of two names and their distance, or their `kernel` weight."""
    body, declared = fields.keeping(slice(1, None)), _declared(fields)
    if (wrong := (body.widths < 2 + kernel) | (body.widths > 3)).any() or not declared:
        raise InputError(
            f"{body.where(int(wrong.argmax())) if declared else fields.path}: GeoDa's weights have "
            "the number of nodes, then two names and a number on each line."
        )
    ends, names = numbered(body.column(0), body.column(1))
    if len(names) < int(declared) <= MOST_DEVICES:  # nodes without neighbours are not listed
        first = int("0" not in names)
        counting = dict.fromkeys(map(str, range(first, first + int(declared))))
        if counting.keys() >= set(names) and not devices:
            names = list(dict.fromkeys(names) | counting)
        notes.say(f"{fields.path} lists neighbours for only some of its {declared} nodes.")
    weights = body.weights(2)
    if not kernel and (abs(weights - 1) > 0).any():
        notes.say(
            f"Took the third column of {fields.path} for distances, and gave every edge weight 1. "
            "If it holds weights, larger for closer pairs, add --graph-format kwt."
        )
    form, pairs = "GeoDa weights", np.column_stack(ends)
    return Listing(form, names, pairs, weights if kernel else None, body.where, one_sided=True)


def read_gal(fields: Fields) -> Listing:
    """A count of nodes, then for each a line ``name k`` and a line of its k neighbours."""
    if not (declared := _declared(fields)):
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
    return _whole(_listing("GAL", fields, lists), fields, declared, len(lists))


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
    return Listing(form, names, pairs, None, lambda k: fields.where(rows[k]), one_sided=True)

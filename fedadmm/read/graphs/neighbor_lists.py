"""Formats that list each node with its neighbours: adjacency lists, INLA, GeoDa and the Census."""

from collections.abc import Collection

import numpy as np

from fedadmm.errors import InputError, Notes
from fedadmm.read.graphs.edge_list import numbered
from fedadmm.read.graphs.listing import Listing
from fedadmm.read.limits import MOST_DEVICES
from fedadmm.read.names import factorized
from fedadmm.read.tables.cells import is_count
from fedadmm.read.tables.grid import Grid, Records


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


def read_inla(path: str, records: Records) -> Listing:
    """A count of nodes, then for each a line of its name, k, and its k neighbours."""
    lists = {}
    for line, (name, *others) in list(records.items())[1:]:
        if others[:1] != [str(len(others) - 1)]:
            raise InputError(
                f"{path}, line {line}: an INLA graph has a node, the number of its neighbours and "
                "then those neighbours here. Export the file again."
            )
        lists[line] = [name, *others[1:]]
    _check_count(path, records, len(lists))
    return _listing("INLA graph", path, lists)


def _check_count(path: str, records: Records, listed: int) -> None:
    if not (declared := _declared(next(iter(records.values()), []))):
        raise InputError(f"{path} does not begin with the number of its nodes. Export it again.")
    if int(declared) != listed:
        raise InputError(f"{path} announces {declared} nodes and lists {listed}. Is it cut?")


def read_geoda(grid: Grid, kernel: bool, devices: Collection[str], notes: Notes) -> Listing:
    """A count of nodes, then lines of two names and their distance, or their `kernel` weight."""
    body, declared = grid.below(0), _declared(grid.first)
    if (wrong := (body.widths < 2 + kernel) | (body.widths > 3)).any() or not declared:
        raise InputError(
            f"{body.where(int(wrong.argmax())) if declared else grid.path}: GeoDa's weights have "
            "the number of nodes, then two names and a number on each line."
        )
    ends, names = numbered(body.column(0), body.column(1))
    if len(names) < int(declared) <= MOST_DEVICES:  # nodes without neighbours are not listed
        first = int("0" not in names)
        counting = dict.fromkeys(map(str, range(first, first + int(declared))))
        if counting.keys() >= set(names) and not devices:
            names = list(dict.fromkeys(names) | counting)
        notes.say(f"{grid.path} lists neighbours for only some of its {declared} nodes.")
    weights = body.numbers(2, strict=True)
    if not kernel and (abs(weights - 1) > 0).any():
        notes.say(
            f"Took the third column of {grid.path} for distances, and gave every edge weight 1. "
            "If it holds weights, larger for closer pairs, add --graph-format kwt."
        )
    form, pairs = "GeoDa weights", np.column_stack(ends)
    return Listing(form, names, pairs, weights if kernel else None, body.where, one_sided=True)


def read_gal(path: str, records: Records) -> Listing:
    """A count of nodes, then for each a line ``name k`` and a line of its k neighbours."""
    lists, rest = {}, iter(list(records.items())[1:])
    for line, entry in rest:
        if len(entry) != 2 or not is_count(entry[1]):
            raise InputError(f"{path}, line {line}: GAL has a name and its number of neighbours.")
        neighbors = next(rest, (line, []))[1] if int(entry[1]) else []
        if len(neighbors) != int(entry[1]):
            raise InputError(
                f"{path}, line {line}: {entry[0]} has {entry[1]} neighbours, but the next line "
                f"lists {len(neighbors)}. Export the file again."
            )
        lists[line] = [entry[0], *neighbors]
    _check_count(path, records, len(lists))
    return _listing("GAL", path, lists)


def read_census(path: str, records: Records) -> Listing:
    """County adjacency: name, code, neighbour's name, neighbour's code. Nodes are the codes.

    The first two fields are empty where they are those of the line above.
    """
    lists, county = {}, ""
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

"""Formats that list each node with its neighbours: adjacency lists, INLA, GeoDa and the Census."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fedadmm.errors import InputError, Notes
from fedadmm.read.graphs.edge_list import COLUMNS, as_table, read_edge_table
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
    listing = read_edge_table(as_table(body, COLUMNS, decimal), not kernel, notes)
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
    return replace(listing, format="GeoDa weights", names=names, one_sided=True)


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

"""A graph from a file in any of the formats that are read."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from fedadmm.errors import InputError, Notes
from fedadmm.model.graph import Graph
from fedadmm.options.reading import GraphFileOptions
from fedadmm.read.graphs import adjacency, edge_list, markup
from fedadmm.read.graphs.areas import contiguity
from fedadmm.read.graphs.edge_list import MOST_TITLES, named_ends
from fedadmm.read.graphs.listing import GraphFile, Listing, resolve
from fedadmm.read.graphs.notation import as_delimited
from fedadmm.read.maps import GEOJSON, is_binary_map, read_map
from fedadmm.read.names import warn_of_placeholders
from fedadmm.read.tables.delimited import first_lines, read_grid, read_records
from fedadmm.read.tables.grid import Grid
from fedadmm.read.tables.table import WORKBOOK_MAGIC, Table, read_table, typed_format
from fedadmm.read.tables.typed import geometry_columns
from fedadmm.read.tables.workbook import read_sheet
from fedadmm.read.text import as_text, read_bytes

_BEGINNINGS = {
    "graphml": r"(?s)\A\s*(?=<).*?<(!DOCTYPE |\w+:)?graphml\b",
    "geojson": GEOJSON,
    "mtx": r"(?i)\A\s*%+\s*MatrixMarket",
    "gml": r'^\s*(\w+\s+("[^"\n]*"|[0-9.]+)\s+){0,2}graph\s*\[',
    "census": r'(?i)\A("[^"\n]*"\t[0-9]{5}\t"[^"\n]*"\t[0-9]{5}$|County Name\|County GEOID\|)',
}
_NOT_READ = {
    "JSON": r'\A\s*(\{\s*"|\[\s*[\[{])',
    "XML, but not GraphML": r'(?s)\A\s*(<[?!]|<[a-zA-Z].*?(</\w+>|/>|="))',
    "a Pajek file": r"(?i)^\*vertices\s",
    "a Graphviz file": r"^\s*(strict\s+)?(di)?graph\b[^\n]*\{",
    "in Python's or R's notation": r"^ *([(\[][^()\[\]\n]*,[^()\[\]\n]*[)\]]|'[^'\n]*'[ \t,;|]+')",
    "a DIMACS file": r"^p (edge|sp|col) [0-9]+ [0-9]+",
    "a bipartite network, whose two sides share their numbers": r"\A% bip\b",
}
_NEIGHBOR_LISTS = {
    "adjlist": adjacency.read_adjacency_list,
    "census": adjacency.read_census,
    "gal": adjacency.read_counted_lists,
    "inla": adjacency.read_counted_lists,
}
_COMMENTED_HEADER = re.compile(r"(?i)# *source\W+target\b")
_SUFFIX = re.compile(r"(?i)\.(gal|adjlist|gwt|kwt)(\.gz|\.bz2|\.xz)?$")


def read_graph(
    path: str | os.PathLike[str],
    notes: Notes | None = None,
    options: GraphFileOptions | None = None,
    devices: Collection[str] = (),
) -> Graph:
    """The undirected graph in a file, with its nodes in device order.

    Known `devices` help to tell a first edge from a header.
    """
    options = options or GraphFileOptions()
    return read_graph_file(os.fspath(path), notes or Notes(), options, devices).graph


def read_graph_file(
    path: str, notes: Notes, options: GraphFileOptions, devices: Collection[str] = ()
) -> GraphFile:
    """The graph, and counts of what was dropped from it."""
    listing = _listing(path, options, devices, notes)
    if not devices:  # which would show such names to be without rows
        warn_of_placeholders(listing.names, path, notes)
    return resolve(path, listing, options.ignore_weights, notes)


def _listing(
    path: str, options: GraphFileOptions, devices: Collection[str], notes: Notes
) -> Listing:
    data = read_bytes(path)
    if is_binary_map(data) or geometry_columns(data):
        return contiguity(path, read_map(path, data, options), options, devices, notes)
    if typed_format(data):
        return table_listing(read_table(path, notes, options=options), options, devices, notes)
    if data.startswith(WORKBOOK_MAGIC):
        sheet = read_sheet(path, data, _lists_edges, options, notes)
        return _from_grid(sheet, options, devices, notes, konect=False)
    text = as_text(path, data, notes, options)
    head = text[: 1 << 13].decode(errors="ignore")
    form = options.graph_format or _recognized(path, head)
    if form == "geojson":
        return contiguity(path, read_map(path, text, options), options, devices, notes)
    if form == "graphml":
        return markup.read_graphml(path, text, notes)
    if form == "gml":
        return markup.read_gml(path, text, notes)
    text, separator = as_delimited(path, text, notes)
    if form in ("gal", "mtx"):
        separator = " "
    elif form is None:
        top = [line.split(separator.strip(" ") or None) for line in first_lines(text)]
        form = adjacency.recognized(top)
        if form == "gal":  # an edge list below a count of its nodes may begin in the same way
            with suppress(InputError):
                return adjacency.read_counted_lists(path, read_records(path, text, separator))
            form = None
    if form in _NEIGHBOR_LISTS:
        return _NEIGHBOR_LISTS[form](path, read_records(path, text, separator))
    grid = read_grid(path, text, separator)
    if form == "mtx":
        return adjacency.read_matrix_market(grid, head.lstrip().split("\n")[0], options.decimal)
    if form in ("gwt", "kwt"):
        return adjacency.read_geoda(grid, form == "kwt", options.decimal, devices, notes)
    if _COMMENTED_HEADER.match(head) and not named_ends(grid.first):
        options = replace(options, graph_header=options.graph_header or "no")
    return _from_grid(grid, options, devices, notes, konect=bool(re.match(r"% a?sym\b", head)))


def table_listing(
    table: Table, options: GraphFileOptions, devices: Collection[str], notes: Notes
) -> Listing:
    """From a table whose first row is known to name its columns."""
    form = options.graph_format
    if form == "matrix" or (form is None and adjacency.is_matrix(table)):
        return adjacency.read_matrix(table, notes)
    return edge_list.read_edge_table(table, options.ignore_weights, notes)


def _lists_edges(name: str, sheet: Grid) -> bool:
    return name.lower() == "edges" or any(map(named_ends, sheet.top[:MOST_TITLES]))


def _recognized(path: str, head: str) -> str | None:
    for form, pattern in _BEGINNINGS.items():
        if re.search(pattern, head, re.MULTILINE):
            return form
    for what, pattern in _NOT_READ.items():
        if re.search(pattern, head, re.MULTILINE):
            raise InputError(f"{path} is {what}. Give an edge list as CSV: two devices a line.")
    suffix = _SUFFIX.search(path)
    return suffix[1].lower() if suffix else None


def _from_grid(
    grid: Grid, options: GraphFileOptions, devices: Collection[str], notes: Notes, konect: bool
) -> Listing:
    possible = options.graph_format in (None, "matrix")
    if possible and (table := adjacency.matrix_in(grid, options, notes)):
        return adjacency.read_matrix(table, notes)
    return edge_list.read_edge_lines(grid, options, devices, notes, timed=konect)

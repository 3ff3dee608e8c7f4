"""A graph from a file in any of the formats that are read. pyarrow is imported on first use."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from fedadmm.errors import InputError, Notes
from fedadmm.model.graph import Graph
from fedadmm.options.reading import GraphFileOptions
from fedadmm.read.graphs.areas import SHAPEFILE_MAGIC, read_map
from fedadmm.read.graphs.listing import GraphFile, Listing, resolve
from fedadmm.read.names import warn_of_placeholders
from fedadmm.read.tables.table import WORKBOOK_MAGIC, Table, read_table, typed_format
from fedadmm.read.text import as_text, check_line_lengths, read_bytes

if TYPE_CHECKING:
    from fedadmm.read.graphs.fields import Fields

_BEGINNINGS = {
    "graphml": r"(?s)\A\s*(?=<).*?<(!DOCTYPE |\w+:)?graphml\b",
    "geojson": r'(?s)\A\s*\{.*?"type"\s*:\s*"(Feature|(Multi)?Polygon)',
    "mtx": r"(?i)\A\s*%+\s*MatrixMarket",
    "gml": r'^\s*(\w+\s+("[^"\n]*"|[0-9.]+)\s+){0,2}graph\s*\[',
    "census": r'(?i)\A("[^"\n]*"\t[0-9]{5}\t"[^"\n]*"\t[0-9]{5}$|County Name\|County GEOID\|)',
}
_NOT_READ = {
    "JSON": r'\A\s*(\{\s*"|\[\s*[\[{])',
    "XML, but not GraphML": r'(?s)\A\s*(<[?!]|<[a-zA-Z].*?(</\w+>|/>|="))',
    "a Pajek file": r"(?i)^\*vertices\s",
    "a Graphviz file": r"^\s*(strict\s+)?(di)?graph\b[^\n]*\{",
    "a DIMACS file": r"^p (edge|sp|col) [0-9]+ [0-9]+",
    "a bipartite network, whose two sides share their numbers": r"\A% bip\b",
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
    return read_graph_file(path, notes or Notes(), options or GraphFileOptions(), devices).graph


def read_graph_file(
    path: str | os.PathLike[str],
    notes: Notes,
    options: GraphFileOptions,
    devices: Collection[str] = (),
) -> GraphFile:
    """The graph, and counts of what was dropped from it."""
    path = os.fspath(path)
    listing = _listing(path, options, devices, notes)
    if not devices:  # which would show such names to be without rows
        warn_of_placeholders(listing.names, path, notes)
    return resolve(path, listing, options.ignore_weights, notes)


def _listing(
    path: str, options: GraphFileOptions, devices: Collection[str], notes: Notes
) -> Listing:
    from fedadmm.read.graphs import edge_list, markup, matrix, neighbor_lists
    from fedadmm.read.graphs.split import split_fields, workbook_fields

    data = read_bytes(path)
    zipped_map = data.startswith(b"PK") and b".shx" in data[-4096:].lower()
    if zipped_map or data.startswith((SHAPEFILE_MAGIC, b"SQLite format 3")):
        return read_map(path, data, options, devices, notes)
    if typed_format(data):
        return table_listing(read_table(path, notes), options, devices, notes)
    if data.startswith(WORKBOOK_MAGIC):
        fields = workbook_fields(path, data, options.sheet, notes)
        return _from_fields(fields, options, devices, notes)
    text = as_text(path, data, notes, options)
    head = text[: 1 << 13].decode(errors="ignore")
    form = options.graph_format or _recognized(path, head)
    if form == "geojson":
        return read_map(path, text, options, devices, notes)
    if form == "graphml":
        return markup.read_graphml(path, text, notes)
    if form == "gml":
        return markup.read_gml(path, text, notes)
    check_line_lengths(path, text)
    if form == "mtx":
        banner = head.lstrip().split("\n")[0]
        return matrix.read_matrix_market(split_fields(path, text, notes, " "), banner)
    if form == "gal":
        return neighbor_lists.read_gal(split_fields(path, text, notes, " "))
    if form == "census":
        return neighbor_lists.read_census(
            split_fields(path, text, notes, "\t" if "\t" in head else "|")
        )
    fields = split_fields(path, text, notes)
    if form == "inla" or (not options.graph_format and neighbor_lists.counts_neighbors(fields)):
        return neighbor_lists.read_inla(fields)
    if form == "adjlist":
        return neighbor_lists.read_adjacency_list(fields)
    if form in ("gwt", "kwt") or (form is None and neighbor_lists.is_geoda(fields)):
        return neighbor_lists.read_geoda(fields, form == "kwt", devices, notes)
    if _COMMENTED_HEADER.match(head) and not edge_list.named_ends(fields.first):
        options = replace(options, graph_header=options.graph_header or "no")
    return _from_fields(fields, options, devices, notes, konect=bool(re.match(r"% a?sym\b", head)))


def table_listing(
    table: Table, options: GraphFileOptions, devices: Collection[str], notes: Notes
) -> Listing:
    """From a table whose first row is known to name its columns."""
    from fedadmm.read.graphs.split import table_fields

    options = replace(options, graph_header=options.graph_header or "yes")
    return _from_fields(table_fields(table), options, devices, notes)


def _recognized(path: str, head: str) -> str | None:
    for form, pattern in _BEGINNINGS.items():
        if re.search(pattern, head, re.MULTILINE):
            return form
    for what, pattern in _NOT_READ.items():
        if re.search(pattern, head, re.MULTILINE):
            raise InputError(f"{path} is {what}. Give an edge list: two devices a line.")
    suffix = _SUFFIX.search(path)
    return suffix[1].lower() if suffix else None


def _from_fields(
    fields: "Fields",
    options: GraphFileOptions,
    devices: Collection[str],
    notes: Notes,
    konect: bool = False,
) -> Listing:
    from fedadmm.read.graphs import edge_list, matrix, neighbor_lists

    form, fields = options.graph_format, replace(fields, decimal=options.decimal)
    if form is None and options.graph_header != "yes" and matrix.is_bare_matrix(fields):
        other = ", or add --graph-format edgelist if it lists edges" * (len(fields) == 3)
        raise InputError(
            f"{fields.path} looks like an adjacency matrix without names. Put the devices' names "
            f"in a first row and column{other}."
        )
    if form in (None, "matrix") and (labelled := matrix.labelled_matrix(fields, notes)):
        return matrix.read_labelled_matrix(labelled, notes)
    if form == "matrix" and len(fields) > 1:
        return matrix.read_labelled_matrix(fields, notes)
    head = fields.first
    if form is None and len(fields) > 2 and (len(head) == 1 or (len(head) == 4 and head[0] == "0")):
        with suppress(InputError):
            return neighbor_lists.read_gal(fields)
    return edge_list.read_edge_list(fields, options, devices, notes, timed=konect)

"""A graph from a file in any format. Of GraphML and GML, only nodes, labels and edges are taken."""

import itertools
import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow.compute as pc

from fedadmm.errors import InputError, Notes, counted
from fedadmm.model.graph import Graph
from fedadmm.options.reading import GraphFileOptions
from fedadmm.read.graphs import adjacency, edge_list
from fedadmm.read.graphs.adjacency import matrix_in
from fedadmm.read.graphs.areas import contiguity
from fedadmm.read.graphs.edge_list import GraphFile, Listing, named_ends, read_edge_lines
from fedadmm.read.maps import GEOJSON, is_binary_map, read_map
from fedadmm.read.names import cleaned, shown, warn_of_placeholders
from fedadmm.read.tables import arrow
from fedadmm.read.tables.cells import is_number
from fedadmm.read.tables.grid import (
    SEPARATORS,
    Grid,
    find_separator,
    first_lines,
    read_grid,
    read_records,
)
from fedadmm.read.tables.table import WORKBOOK_MAGIC, Table, frame_table, read_table, typed_format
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
_COMMENT = r"^\s*([#%]|//|```|sep=.$)"
_WEIGHT_ENTRY = r"""\{(?:.*,)?\s*['"]weight['"]\s*:\s*(?:np\.\w+\()?([^,})]*).*\}\s*$"""
_ARROW = r"^([^\t,;|]+?) +(?:--?|<?--?>|–|→) +([^\t,;|]+?);?\s*$"  # a -- b and a -> b
Elements = list[dict[str, str]]
"""The attributes of each node, or of each edge."""

_GML_PAIR = re.compile(r'#.*|([^\s\[\]"]+)(\s+|(?=["\[]))(\[|"[^"]*"|[^\s\[\]"]+)')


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
    return edge_list.resolve(path, listing, options.ignore_weights, notes)


def _listing(
    path: str, options: GraphFileOptions, devices: Collection[str], notes: Notes
) -> Listing:
    data = read_bytes(path)
    if is_binary_map(data) or geometry_columns(data):
        return contiguity(path, read_map(path, data, options), options, devices, notes)
    if typed_format(data):
        return table_listing(read_table(path, notes, options=options), options, devices, notes)
    if data.startswith(WORKBOOK_MAGIC):
        grid = read_sheet(path, data, _lists_edges, options, notes)
        return matrix_in(grid, options, notes) or read_edge_lines(grid, options, devices, notes)
    text = as_text(path, data, notes, options)
    head = text[: 1 << 13].decode(errors="ignore")
    form = options.graph_format or _recognized(path, head)
    if form == "geojson":
        return contiguity(path, read_map(path, text, options), options, devices, notes)
    if form == "graphml":
        return read_graphml(path, text, notes)
    if form == "gml":
        return read_gml(path, text, notes)
    text, separator = _as_delimited(path, text, notes)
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
    most = 4 if re.match(r"% a?sym\b", head) else 3  # KONECT's files add a time
    return matrix_in(grid, options, notes) or read_edge_lines(grid, options, devices, notes, most)


def table_listing(
    table: Table, options: GraphFileOptions, devices: Collection[str], notes: Notes
) -> Listing:
    """From a table whose first row is known to name its columns."""
    form = options.graph_format
    if form == "matrix" or (form is None and adjacency.is_matrix(table)):
        return adjacency.read_matrix(table)
    return edge_list.read_edge_table(table, options.ignore_weights, notes)


def _lists_edges(name: str, sheet: Grid) -> bool:
    return name.lower() == "edges" or any(map(named_ends, sheet.top[: edge_list.MOST_TITLES]))


def _recognized(path: str, head: str) -> str | None:
    for form, pattern in _BEGINNINGS.items():
        if re.search(pattern, head, re.MULTILINE):
            return form
    for what, pattern in _NOT_READ.items():
        if re.search(pattern, head, re.MULTILINE):
            raise InputError(f"{path} is {what}. Give an edge list as CSV: two devices a line.")
    suffix = _SUFFIX.search(path)
    return suffix[1].lower() if suffix else None


def _as_delimited(path: str, text: bytes, notes: Notes) -> tuple[bytes, str]:
    """The text without comments, arrows and networkx's dictionaries, and its separator.

    It is rewritten line for line, so that messages still name the right one. Nothing is run.
    """
    lines = pc.split_pattern(arrow.from_text(text), "\n").flatten()
    lines = _without_comments(path, lines, notes)
    if 2 * arrow.matching(top := _top(lines), _ARROW).sum() > len(top):
        lines = pc.replace_substring_regex(lines, _ARROW, "\\1\t\\2")
    if b"{" in text:  # networkx's {'weight': 2, ...}; an edge without one has weight 1
        default = r"\11" if re.search(rb"""['"]weight['"]""", text) else ""
        lines = pc.replace_substring_regex(lines, r"([\s,;|])" + _WEIGHT_ENTRY, r"\1\2")
        lines = pc.replace_substring_regex(lines, r"""([\s,;|])\{(['"].*)?\}\s*$""", default)
    separator = _separator(first_lines(arrow.joined(_top(lines))))
    if arrow.holds_byte(lines, b"#") or arrow.holds_byte(lines, b"%"):
        lines = _without_closing_comments(path, lines, separator, notes)
    return arrow.joined(lines), separator


def _top(lines: arrow.Array) -> arrow.Array:
    filled = arrow.to_numpy(pc.binary_length(lines[:100_000]), np.int64) > 0
    return lines.take(arrow.from_numpy(np.flatnonzero(filled)[:200]))


def _separator(head: list[str]) -> str:
    """The one in a header of known words; else a table's, unless spaces fit the lines better."""
    lines = [line.split(" # ")[0].lstrip(" ").rstrip(" " + SEPARATORS) for line in head]
    lines = [line for line in lines if re.search(r"[\s;|,]", line)]  # not names that stand alone
    for line, mark in itertools.product(lines[: edge_list.MOST_TITLES], [*SEPARATORS, " "]):
        if named_ends(line.split(mark)) and (mark != " " or line is lines[0]):
            return mark
    mark = find_separator(lines) or " "
    holding = [line for line in lines if mark in line]
    if mark == "\t":  # typed with tabs here and spaces there
        mixed = len(holding) < len(lines) and all(len(line.split()) < 4 for line in lines)
        numbers = all(" " in line and all(map(is_number, line.split())) for line in holding)
        return " " if mixed or numbers else mark
    decimals = all(re.fullmatch(r"[^\s,]+\s+[^\s,]+\s+[0-9]+,[0-9]+", line) for line in holding)
    return " " if decimals or 2 * len(holding) <= len(lines) else mark


def _without_comments(path: str, lines: arrow.Array, notes: Notes) -> arrow.Array:
    """Below the first edge, ``#a,b`` might be an edge of the node ``#a``, so that is said."""
    comments = arrow.matching(lines, _COMMENT)
    if not comments.any():
        return lines
    filled = arrow.to_numpy(pc.binary_length(lines), np.int64) > 0
    late = np.flatnonzero(comments & np.logical_or.accumulate(filled & ~comments))
    late = late[arrow.matching(lines.take(arrow.from_numpy(late)), r"^\s*[#%][^\s#%]")]
    if len(late):
        notes.say(
            f"Took {counted(len(late), 'line')} among the edges for comments, first at {path}, "
            f"line {late[0] + 1}. A name that begins with # or % needs quotes."
        )
    return pc.if_else(arrow.from_numpy(comments), arrow.from_strings([""])[0], lines)


def _without_closing_comments(
    path: str, lines: arrow.Array, separator: str, notes: Notes
) -> arrow.Array:
    """Where names may hold spaces, ``Ward #5`` is a name, and ``Ward # 5`` if a line begins so."""
    unquoted = r'(?:[^"]|"[^"]*")*?'
    if separator == " ":
        lines = pc.replace_substring_regex(lines, rf"^({unquoted})[ \t][#%] .*", r"\1")
        pair = r'\s*(?:(?:[^"\s]+|"[^"]*")\s+){2}'
        return pc.replace_substring_regex(lines, rf"^({pair}(?:[^\s#%\"]+\s+)?)[#%].*", r"\1")
    comment = rf"^({unquoted}[{separator}]{unquoted})[ \t][#%] [^0-9].*"
    found = arrow.matching(lines, comment)
    if not found.any() or arrow.matching(lines, rf"^[^{separator}]* [#%] ").any():
        return lines
    notes.say(
        f"Took what follows # or % for a comment, first at {path}, line {found.argmax() + 1}. "
        "If it is part of a name, put the name in quotes."
    )
    return pc.replace_substring_regex(lines, comment, r"\1")


def read_graphml(path: str, text: bytes, notes: Notes) -> Listing:
    """Nodes are named by their ids, unless those are mere numbering beside a name or label.

    networkx's reader would drop nested graphs in silence, and refuse edges of mixed direction.
    """
    if b"<!ENTITY" in text:
        raise InputError(f"{path} declares an XML entity. Export the graph as an edge list.")
    try:
        root = ElementTree.fromstring(text.decode())
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not well-formed XML ({error}). Export it again.") from None
    if root.find(".//{*}hyperedge") is not None:
        raise InputError(f"{path} has a hyperedge. Export the graph as an edge list.")
    names, defaults = {}, {}
    for key in root.iterfind(".//{*}key"):
        name = names[key.get("id")] = key.get("attr.name", key.get("id", "")).lower()
        if name == "id":  # igraph's, which numbers the nodes anew
            names[key.get("id")] = "stored id"
        if (
            key.get("for") != "node"
            and edge_list.is_weight(name)
            and (value := key.findtext("{*}default"))
        ):
            defaults[name] = value

    def values(element: ElementTree.Element) -> dict[str, str]:
        data = ((one.get("key", ""), one.itertext()) for one in element.iterfind("{*}data"))
        found = {names.get(key, key): "".join(parts) for key, parts in data} | element.attrib
        drawn = element.findtext("{*}data//{*}NodeLabel")  # yEd's
        return found | {"label": drawn} if drawn else found

    edges = [defaults | values(edge) for edge in root.iterfind(".//{*}edge")]
    ends = {edge.get(end) for edge in edges for end in ("source", "target")}
    nodes = [values(node) for node in root.iterfind(".//{*}node")]
    nodes = [node for node in nodes if "yfiles.foldertype" not in node or node.get("id") in ends]
    counting = all(re.fullmatch(r"n?[0-9]+(::n[0-9]+)*", node.get("id", "")) for node in nodes)
    generated = counting and any(re.match("n|[01]$", node["id"]) for node in nodes[:1])
    labels = ("name", "label", "stored id") if generated else ()
    return _of_elements(path, "GraphML", nodes, edges, labels, notes)


def read_gml(path: str, text: bytes, notes: Notes) -> Listing:
    """Nodes are named by their labels if all have their own, and otherwise by their ids."""
    import networkx as nx

    try:
        graph = nx.parse_gml(_GML_PAIR.sub(_as_text, text.decode()), label="id")
    except (nx.NetworkXError, AttributeError, TypeError, IndexError, RecursionError) as error:
        raise InputError(f"{path} is not valid GML ({error}). Export it again.") from None

    def values(data: dict[str, Any], **more: object) -> dict[str, str]:
        """Of an attribute that is given twice, the last counts."""
        return {k: str(v[-1] if v and isinstance(v, list) else v) for k, v in (data | more).items()}

    nodes = [values(data, id=u) for u, data in graph.nodes(data=True)]
    edges = [values(data, source=u, target=v) for u, v, data in graph.edges(data=True)]
    return _of_elements(path, "GML", nodes, edges, ("label", "name"), notes)


def _as_text(pair: re.Match[str]) -> str:
    """Quote the values that are used, or networkx reads 01001 as 1001 and 1e-05 as 1."""
    key = (pair[1] or "").lower()
    if pair[3] == "[":
        lists = {"graph": "graph [ directed 1 multigraph 1 ", "node": "node [", "edge": "edge ["}
        return lists.get(key, "other [")  # in a directed multigraph, a pair may repeat either way
    if key not in ("id", "label", "name", "source", "target") and not edge_list.is_weight(key):
        return ""
    return key + ' "' + pair[3].strip('"').replace("\n", "&#10;") + '"'


def _of_elements(
    path: str, form: str, nodes: Elements, edges: Elements, labels: tuple[str, ...], notes: Notes
) -> Listing:
    names = [cleaned(node.get("id", "")) for node in nodes]
    index = {name: u for u, name in enumerate(names)}
    for u, name in enumerate(names):
        if not name or index[name] != u:
            raise InputError(f"{path}, node {u + 1}: give this node an id of its own.")
    ends = [cleaned(edge.get(end, "")) for edge in edges for end in ("source", "target")]
    for k, name in enumerate(ends):
        if name not in index:
            raise InputError(
                f"{path}, edge {k // 2 + 1}: {shown(name)} is not the id of a node. Declare the "
                "node, or remove the edge."
            )
    for key in labels:
        found = [cleaned(node.get(key, "")) for node in nodes]
        if all(found) and len(set(found)) == len(found):
            if found != names:
                notes.say(f"Named the nodes of {path} by their {key}, not their id.")
            names = found
            break
        if any(found):
            notes.warn(f"Not every node of {path} has a {key} of its own, so those were not used.")
    pairs = np.array([index[name] for name in ends], np.int64).reshape(-1, 2)
    keys = {key for edge in edges for key in edge}
    weight = min(
        filter(edge_list.is_weight, keys), key=lambda key: (key != "weight", key), default=None
    )
    cells = {"weight": [edge.get(weight or "", "1") for edge in edges]}
    weights = frame_table(path, cells).parsed("weight").values if weight else None
    return Listing(form, names, pairs, weights, lambda _: path, f"The attribute {weight!r}")

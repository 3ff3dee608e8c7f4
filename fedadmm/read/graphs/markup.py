"""GraphML and GML. Only nodes, their labels, edges and their weights are taken."""

import re
from typing import Any
from xml.etree import ElementTree

import numpy as np

from fedadmm.errors import InputError, Notes
from fedadmm.read.graphs.edge_list import is_weight
from fedadmm.read.graphs.listing import Listing
from fedadmm.read.names import cleaned, shown
from fedadmm.read.tables.table import frame_table

Elements = list[dict[str, str]]
"""The attributes of each node, or of each edge."""

_GML_PAIR = re.compile(r'#.*|([^\s\[\]"]+)(\s+|(?=["\[]))(\[|"[^"]*"|[^\s\[\]"]+)')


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
        if key.get("for") != "node" and is_weight(name) and (value := key.findtext("{*}default")):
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
    return _listing(path, "GraphML", nodes, edges, labels, notes)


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
    return _listing(path, "GML", nodes, edges, ("label", "name"), notes)


def _as_text(pair: re.Match[str]) -> str:
    """Quote the values that are used, or networkx reads 01001 as 1001 and 1e-05 as 1."""
    key = (pair[1] or "").lower()
    if pair[3] == "[":
        lists = {"graph": "graph [ directed 1 multigraph 1 ", "node": "node [", "edge": "edge ["}
        return lists.get(key, "other [")  # in a directed multigraph, a pair may repeat either way
    if key not in ("id", "label", "name", "source", "target") and not is_weight(key):
        return ""
    return key + ' "' + pair[3].strip('"').replace("\n", "&#10;") + '"'


def _listing(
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
    weight = min(filter(is_weight, keys), key=lambda key: (key != "weight", key), default=None)
    cells = {"weight": [edge.get(weight or "", "1") for edge in edges]}
    weights = frame_table(path, cells).parsed("weight").values if weight else None
    return Listing(form, names, pairs, weights, lambda _: path, f"The attribute {weight!r}")

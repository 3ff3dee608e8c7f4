"""GraphML and GML. Only nodes, their labels, edges and their weights are taken."""

import html
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

import numpy as np

from fedadmm.errors import InputError, Notes
from fedadmm.io.graphs.columns import is_weight
from fedadmm.io.graphs.listing import Listing
from fedadmm.io.names import cleaned, shown

_GML_TOKEN = re.compile(r'#[^\n]*|"[^"]*"|[\[\]]|[^\s\[\]"]+|"')


@dataclass
class _Element:
    line: int
    values: dict[str, str] = field(default_factory=dict)


def read_graphml(path: str, text: bytes, notes: Notes) -> Listing:
    """Nodes are named by their ids, unless those are mere numbering beside a name or label."""
    reader = _GraphmlReader(path)
    try:
        reader.parser.Parse(text, True)
    except expat.ExpatError as error:
        raise InputError(f"{path} is not well-formed XML ({error}). Export it again.") from None
    nodes, edges = reader.found["node"], reader.found["edge"]
    for edge in edges:
        edge.values = reader.defaults | edge.values
    counting = all(re.fullmatch(r"n?[0-9]+", node.values.get("id", "")) for node in nodes)
    generated = counting and [node.values["id"].lstrip("n") for node in nodes[:1]] in (["0"], ["1"])
    return _listing(path, "GraphML", nodes, edges, ("name", "label") if generated else (), notes)


class _GraphmlReader:
    def __init__(self, path: str) -> None:
        self.path = path
        self.found: dict[str, list[_Element]] = {"node": [], "edge": []}
        self.defaults: dict[str, str] = {}
        self.keys: dict[str, str] = {}
        self.open: list[_Element] = []
        self.key = ""
        self.content: list[str] = []
        self.parser = expat.ParserCreate("utf-8", " ")
        self.parser.StartElementHandler = self.start
        self.parser.EndElementHandler = self.end
        self.parser.CharacterDataHandler = self.content.append
        self.parser.EntityDeclHandler = lambda *_: self.refuse("declares an XML entity")

    def refuse(self, what: str) -> None:
        line = self.parser.CurrentLineNumber
        raise InputError(f"{self.path}, line {line}, {what}. Export the graph as an edge list.")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(" ")[2]
        if tag in self.found:
            self.open.append(_Element(self.parser.CurrentLineNumber, attributes))
            self.found[tag].append(self.open[-1])
        elif tag == "key":
            self.key = attributes.get("attr.name", attributes.get("id", "")).lower()
            self.keys[attributes.get("id", "")] = self.key
            self.key = self.key if attributes.get("for") != "node" else ""
        elif tag == "data":
            self.key = self.keys.get(attributes.get("key", ""), attributes.get("key", ""))
        elif tag == "hyperedge":
            self.refuse("has a hyperedge")
        if tag in ("data", "default"):
            self.content.clear()

    def end(self, tag: str) -> None:
        tag = tag.rpartition(" ")[2]
        if tag in self.found:
            self.open.pop()
        elif tag == "data" and self.open:
            self.open[-1].values.setdefault(self.key, "".join(self.content))
        elif tag == "default" and is_weight(self.key):
            self.defaults[self.key] = "".join(self.content)


def read_gml(path: str, text: bytes, notes: Notes) -> Listing:
    """Nodes are named by their labels if all have their own, and otherwise by their ids."""
    found: dict[str, list[_Element]] = {"node": [], "edge": []}
    nesting: list[str] = []
    key = None
    for line, token in _gml_tokens(text.decode()):
        if (
            token == '"'
            or (token == "[" and key is None)
            or (token == "]" and (key or not nesting))
        ):
            raise InputError(f"{path}, line {line}: GML has no {token} here. Export it again.")
        if token == "]":
            nesting.pop()
        elif key is None:
            key = token.lower()
        else:
            if token == "[":
                nesting.append(key)
            if len(nesting) == 2 and nesting[0] == "graph" and nesting[1] in found:
                if token == "[":
                    found[key].append(_Element(line))
                else:
                    found[nesting[1]][-1].values[key] = html.unescape(token.strip('"'))
            key = None
    if nesting:
        raise InputError(f"{path} ends inside a GML list. Is it cut?")
    return _listing(path, "GML", found["node"], found["edge"], ("label", "name"), notes)


def _gml_tokens(text: str) -> Iterator[tuple[int, str]]:
    line, at = 1, 0
    for match in _GML_TOKEN.finditer(text):
        line, at = line + text.count("\n", at, match.start()), match.start()
        if not match[0].startswith("#"):
            yield line, match[0]


def _listing(
    path: str,
    form: str,
    nodes: list[_Element],
    edges: list[_Element],
    label_keys: tuple[str, ...],
    notes: Notes,
) -> Listing:
    index: dict[str, int] = {}
    for node in nodes:
        name = cleaned(node.values.get("id", ""))
        if not name or name in index:
            raise InputError(f"{path}, line {node.line}: give this node an id of its own.")
        index[name] = len(index)
    names = list(index)
    for key in label_keys:
        labels = [cleaned(node.values.get(key, "")) for node in nodes]
        if all(labels) and len(set(labels)) == len(labels):
            if labels != names:
                notes.say(f"Named the nodes of {path} by their {key}, not their id.")
            names = labels
            break

    def end(edge: _Element, key: str) -> int:
        name = cleaned(edge.values.get(key, ""))
        if name not in index:
            raise InputError(
                f"{path}, line {edge.line}: the {key} {shown(name)} is not the id of a node. "
                "Declare the node, or remove the edge."
            )
        return index[name]

    pairs = np.array([[end(e, "source"), end(e, "target")] for e in edges], np.int64).reshape(-1, 2)
    keys = {key for edge in edges for key in edge.values}
    weight = min(filter(is_weight, keys), key=lambda key: (key != "weight", key), default=None)
    weights = np.array([_number(e.values.get(weight, "1")) for e in edges]) if weight else None

    def where(k: int) -> str:
        return f"{path}, line {edges[k].line}"

    return Listing(form, names, pairs, weights, where, f"The attribute {weight!r}")


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan

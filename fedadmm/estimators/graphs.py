"""The forms that a graph takes in Python."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.estimators.inputs import factorized, name_of, names_of, numbers
from fedadmm.io.datasets.devices import completed, joined_graph
from fedadmm.io.graphs.listing import Listing, resolve
from fedadmm.model.graph import Graph, in_device_order
from fedadmm.options.reading import ReadingOptions

LabelledEdges = tuple[list[Any], Ints, Floats | None]
"""Node labels, pairs of positions among them, and weights."""

_FORMS = (
    "graph must be a networkx graph, a path, rows of (source, target) or of (source, target, "
    "weight), a square array or sparse matrix, or a mapping from each node to its neighbours."
)


def graph_on(
    given: Any, labels: dict[str, Any], ignore_weights: bool, notes: Notes
) -> tuple[Graph, dict[str, Any]]:
    """The graph on its nodes and the devices, and `labels` (by name) extended by the new nodes."""
    if given is None or isinstance(given, str | os.PathLike):
        path = None if given is None else os.fspath(given)
        options = ReadingOptions(data="the data", graph=path, ignore_weights=ignore_weights)
        graph = completed(joined_graph(list(labels), options, notes), options, 0, 1)
        return graph, _like(labels, {n: n for n in graph.names if n not in labels}) | labels
    listed, pairs, weights = _pairs(given, labels)
    everyone = labels
    if listed != list(labels.values()):
        names = names_of(listed)
        _compare(names, labels, notes)
        everyone = _like(labels, dict(zip(names, listed, strict=True))) | labels
        index = {name: k for k, name in enumerate(everyone)}
        pairs = np.array([index[name] for name in names], dtype=np.int64)[pairs]
    listing = Listing("Python", list(everyone), pairs, weights, lambda k: f"graph, edge {k}")
    return resolve("graph", listing, ignore_weights, notes).graph, everyone


def _like(labels: dict[str, Any], nodes: dict[str, Any]) -> dict[str, Any]:
    """Where the data's ids are integers, nodes such as "7" become integers too."""
    if not all(isinstance(label, int) for label in labels.values()):
        return nodes
    return nodes | {n: int(n) for n in nodes if n.isdecimal() and str(int(n)) not in labels}


def _compare(nodes: Sequence[str], labels: dict[str, Any], notes: Notes) -> None:
    known = Counter(nodes)
    if twice := [name for name, count in known.items() if count > 1]:
        raise InputError(
            f"The graph has two nodes called {twice[0]}, of different types. Keep one."
        )
    outside = [name for name in labels if name not in known]
    if nodes and len(outside) == len(labels):
        raise InputError(
            f"No device is a node of the graph. The data have {some(labels, 3)}; the graph has "
            f"{some(nodes, 3)}. Use the same ids in both."
        )
    if nodes and outside:
        notes.warn(f"Not in the graph, and so without neighbours: {some(outside)}.")


def _pairs(given: Any, labels: dict[str, Any]) -> LabelledEdges:
    if isinstance(given, Graph):
        return list(given.names), given.edges, given.weights
    if hasattr(given, "adjacency") and hasattr(given, "nodes"):
        return _from_networkx(given)
    if hasattr(given, "tocoo"):
        return _from_matrix(given.tocoo(), _matrix_nodes(given.shape, labels))
    if isinstance(given, Mapping):
        return _from_neighbours(given)
    if hasattr(given, "shape") and _is_adjacency(np.asarray(given)):
        return _from_dense(given, labels)
    return _from_edges(given)


def _from_networkx(graph: Any) -> LabelledEdges:
    index = {node: k for k, node in enumerate(graph)}
    edges = list(graph.edges(data="weight", default=1.0))
    pairs = np.array([index[end] for edge in edges for end in edge[:2]], dtype=np.int64)
    return list(index), pairs.reshape(-1, 2), numbers([edge[2] for edge in edges], "The weight")


def _from_neighbours(neighbours: Mapping[Any, Any]) -> LabelledEdges:
    """A collection of neighbours for each node, or a mapping from them to weights."""
    edges = []
    for node, others in neighbours.items():
        if isinstance(others, str) or not isinstance(others, Iterable):
            raise InputError(_FORMS)
        edges += [(node, v, others[v] if isinstance(others, Mapping) else 1.0) for v in others]
    nodes, pairs, weights = _from_edges(edges)
    return list(dict.fromkeys([*nodes, *neighbours])), pairs, weights


def _is_adjacency(array: NDArray[Any]) -> bool:
    """A square of two or three columns might be a list of edges, but hardly a symmetric one."""
    if array.ndim != 2 or len(array) != array.shape[1] or array.dtype.kind not in "biuf":
        return False
    return len(array) > 3 or bool((array == array.T).all() and not array.diagonal().any())


def _from_dense(given: Any, labels: dict[str, Any]) -> LabelledEdges:
    from scipy.sparse import coo_array

    matrix = coo_array(numbers(given, "The graph's matrix"))
    if not hasattr(given, "index"):
        return _from_matrix(matrix, _matrix_nodes(matrix.shape, labels))
    if list(map(name_of, given.index)) != list(map(name_of, given.columns)):
        raise InputError("The graph's data frame must label its rows and columns alike.")
    return _from_matrix(matrix, list(given.index))


def _matrix_nodes(shape: tuple[int, ...], labels: dict[str, Any]) -> list[Any]:
    """Rows stand for the devices in sorted order, or for the ids 0, 1, 2, ... if there are more."""
    size = shape[0]
    if shape == (len(labels), len(labels)):
        kinds = {isinstance(label, str) for label in labels.values()}
        return sorted(labels.values()) if len(kinds) == 1 else in_device_order(labels)
    if shape == (size, size) and all(name.isdecimal() and int(name) < size for name in labels):
        return list(range(size))
    raise InputError(
        f"The graph's matrix has shape {shape}, but there are {counted(len(labels), 'device')}. "
        "Give a row and a column to each, in sorted order."
    )


def _from_matrix(matrix: Any, nodes: list[Any]) -> LabelledEdges:
    matrix = matrix.copy()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    pairs = np.column_stack([matrix.row, matrix.col]).astype(np.int64)
    return nodes, pairs, matrix.data.astype(np.float64)


def _from_edges(given: Any) -> LabelledEdges:
    edges = np.asarray(given) if hasattr(given, "shape") else _as_rows(given)
    if not edges.size:
        return [], np.zeros((0, 2), np.int64), None
    if edges.ndim != 2 or edges.shape[1] not in (2, 3):
        raise InputError(_FORMS)
    nodes, codes = factorized(edges[:, :2].ravel(), "An edge's end")
    if edges.shape[1] == 2:
        return nodes, codes.reshape(-1, 2), None
    weights: Any = edges[:, 2]
    if edges.dtype == object:  # networkx lists an edge's attributes there
        weights = [w.get("weight", 1.0) if isinstance(w, Mapping) else w for w in weights]
    return nodes, codes.reshape(-1, 2), numbers(weights, "The weight")


def _as_rows(edges: Any) -> NDArray[Any]:
    """An array of objects, in which a node that is a tuple stays whole."""
    try:
        rows = [() if isinstance(edge, str) else tuple(edge) for edge in edges]
    except TypeError:
        raise InputError(_FORMS) from None
    widths = {len(row) for row in rows} or {2}
    if widths not in ({2}, {3}):
        raise InputError(_FORMS)
    return np.fromiter((cell for row in rows for cell in row), object).reshape(-1, widths.pop())

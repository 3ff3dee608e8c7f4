"""The forms that a graph takes in Python."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.estimators.inputs import column_names, factorized, frame_series, names_of, numbers
from fedadmm.io.datasets.devices import completed, joined, joined_graph
from fedadmm.io.graphs.areas import contiguity
from fedadmm.io.graphs.formats import table_listing
from fedadmm.io.graphs.listing import Listing, resolve
from fedadmm.io.tables.table import frame_table
from fedadmm.model.graph import Graph, in_device_order
from fedadmm.options.reading import ReadingOptions

LabelledEdges = tuple[list[Any], Ints, Floats | None]
"""Node labels, pairs of positions among them, and weights."""

_FORMS = (
    "graph must be a networkx graph, a libpysal W or Graph, a GeoDataFrame of polygons, a path, "
    "rows or a data frame of (source, target) or of (source, target, weight), a square array or "
    "sparse matrix, or a mapping from each node to its neighbours."
)


def graph_on(
    given: Any, labels: dict[str, Any], ignore_weights: bool, notes: Notes, device: str = ""
) -> tuple[Graph, dict[str, Any]]:
    """The graph on its nodes and the devices, and `labels` (by name) extended by the new nodes.

    `labels` are in the order of their first rows. `device` is their column's name, if known.
    """
    options = ReadingOptions(data="the data", device=device, ignore_weights=ignore_weights)
    nodes: dict[str, Any] = {}
    if given is None or isinstance(given, str | os.PathLike):
        options = replace(options, graph=None if given is None else os.fspath(given))
        graph = completed(joined_graph(list(labels), options, notes), options, 0, 1)
    else:
        if hasattr(type(given), "geom_type"):
            frame = given.to_frame("geometry") if given.ndim == 1 else given
            listing = contiguity("the map", frame, options, labels, notes)
        elif (columns := column_names(given)) and not _labels_both_sides(given):
            table = frame_table(
                "the graph", {n: frame_series(given, n) for n in columns}, len(given)
            )
            listing = table_listing(table, options, labels, notes)
        else:
            listed, pairs, weights = _pairs(given, labels, notes)
            nodes = dict(zip(names := names_of(listed), listed, strict=True))
            if len(nodes) < len(names):
                twice = Counter(names).most_common(1)[0][0]
                raise InputError(f"The graph has two nodes called {twice}. Keep one.")
            listing = Listing("Python", names, pairs, weights, lambda k: f"graph, edge {k}")
            listing = replace(listing, one_sided=_is_pysal(given))
        read = resolve("the graph", listing, ignore_weights, notes).graph
        graph = joined(read, in_device_order(labels), "the graph", options, notes)
    new = {name: nodes.get(name, name) for name in graph.names if name not in labels}
    if new and all(isinstance(label, int) for label in labels.values()):  # then "7" becomes 7
        new |= {n: int(n) for n in new if n.isdecimal() and str(int(n)) not in labels}
    return graph, labels | new


def _is_pysal(given: Any) -> bool:
    return hasattr(given, "neighbors") and hasattr(given, "weights")


def _labels_both_sides(frame: Any) -> bool:
    """Whether a frame is a matrix whose rows and columns have the same labels."""
    if not hasattr(frame, "iloc") or len(frame) != len(frame.columns):
        return False
    rows, columns = names_of(list(frame.index)), names_of(list(frame.columns))
    counting = rows == list(map(str, range(len(rows))))
    if set(rows) != set(columns) and not counting and _is_adjacency(np.asarray(frame)):
        raise InputError("The graph's data frame must label its rows and columns alike.")
    return set(rows) == set(columns) and (not counting or _is_adjacency(np.asarray(frame)))


def _pairs(given: Any, labels: dict[str, Any], notes: Notes) -> LabelledEdges:
    if isinstance(given, Graph):
        return list(given.names), given.edges, given.weights
    if _is_pysal(given):
        lists, weights = given.neighbors, given.weights
        return _from_neighbours({u: dict(zip(lists[u], weights[u], strict=True)) for u in lists})
    if hasattr(given, "adjacency") and hasattr(given, "nodes"):
        return _from_networkx(given)
    if isinstance(given, Mapping):
        return _from_neighbours(given)
    if hasattr(given, "columns"):
        place = {name: j for j, name in enumerate(names_of(list(given.columns)))}
        order = [place[name] for name in names_of(list(given.index))]
        return _from_matrix(numbers(given, "The graph's matrix")[:, order], list(given.index))
    if hasattr(given, "tocoo"):
        return _from_matrix(given, _matrix_nodes(given.shape, labels, notes))
    if hasattr(given, "shape") and _is_adjacency(np.asarray(given)):
        matrix = numbers(given, "The graph's matrix")
        return _from_matrix(matrix, _matrix_nodes(matrix.shape, labels, notes))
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


def _matrix_nodes(shape: tuple[int, ...], labels: dict[str, Any], notes: Notes) -> list[Any]:
    """Rows stand for the devices in device order, or for the ids 0, 1, 2, ... if there are more."""
    size, order = shape[0], in_device_order(labels)
    if shape == (len(labels), len(labels)):
        said = f"The graph's matrix was read in the sorted order of devices_ ({some(order)})"
        nodes = [labels[name] for name in order]
        by_value = set(map(type, nodes)) in ({int}, {float}, {tuple}) and nodes != sorted(nodes)
        if order == list(labels) and not by_value:
            notes.say(f"{said}.")
        else:
            other = (
                f"by value the ids run {some(sorted(nodes))}"
                if by_value
                else f"the rows run {some(labels)}"
            )
            notes.warn(
                f"{said}, though {other}. It has no labels; pass a graph that has, "
                "such as pandas.DataFrame(matrix, index=ids, columns=ids) or libpysal's W itself."
            )
        return nodes
    if shape == (size, size) and all(name.isdecimal() and int(name) < size for name in labels):
        notes.say(f"The rows of the graph's matrix were taken for the ids 0 to {size - 1}.")
        return list(range(size))
    raise InputError(
        f"The graph's matrix has shape {shape}, but there are {counted(len(labels), 'device')}. "
        "Give a row and a column to each, in the order of devices_."
    )


def _from_matrix(given: Any, nodes: list[Any]) -> LabelledEdges:
    from scipy.sparse import coo_array

    matrix = coo_array(given, copy=True)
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
    try:
        nodes, codes = factorized(edges[:, :2].ravel(), "An edge's end")
    except TypeError:  # such as a list, which names no node
        raise InputError(_FORMS) from None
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
    except (TypeError, LookupError):
        raise InputError(_FORMS) from None
    widths = {len(row) for row in rows} or {2}
    if widths not in ({2}, {3}):
        raise InputError(_FORMS)
    return np.fromiter((cell for row in rows for cell in row), object).reshape(-1, widths.pop())

"""From the rows and the graph that each rank passes to `fit`, to a federation."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from functools import partial
from statistics import mode
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Floats, Ints
from fedadmm.data.frames import Arguments, Reading, column_names, factorized, names_of, numbers
from fedadmm.data.sources import completed, joined, joined_graph, visible_owners
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.model.base import Model
from fedadmm.model.graph import Graph, in_device_order
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation, partition
from fedadmm.network.world import World
from fedadmm.options.reading import ReadingOptions
from fedadmm.read.graphs.areas import contiguity
from fedadmm.read.graphs.edge_list import Listing, resolve
from fedadmm.read.graphs.formats import table_listing
from fedadmm.read.tables.table import frame_table

LabelledEdges = tuple[list[Any], Ints, Floats | None]
"""Node labels, pairs of positions among them, and weights."""

_FORMS = (
    "graph must be a networkx graph, a libpysal W or Graph, a GeoDataFrame of polygons, a path, "
    "rows or a data frame of (source, target) or of (source, target, weight), a square array or "
    "sparse matrix, or a mapping from each node to its neighbours."
)


def federate(
    world: World,
    given: Arguments,
    model: Model,
    notes: Notes,
    graph: Any = None,
    ignore_weights: bool = False,
    private: bool = False,
) -> tuple[Federation, Reading, list[Any]]:
    """The federation, how it was read, and the user's id for each device. Collective.

    Ranks hold different devices, which they then own, or all pass the same rows. Only the root's
    `graph` is read.
    """
    ids, codes = given.ids, given.codes
    first = np.zeros(len(ids), np.int64)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    held = world.allgather({given.names[k]: ids[k] for k in np.argsort(first).tolist()})
    copies = all(own.keys() == held[0].keys() for own in held)

    def arrange() -> tuple[Graph, dict[str, Any], Ints]:
        labels = {name: label for own in held for name, label in own.items()}
        if not labels:
            raise InputError("There are no rows to fit.")
        joined, labels = graph_on(graph, labels, ignore_weights, notes, given.device_title)
        if copies:
            return joined, labels, partition(joined, world.size)
        _check_held_once(held)
        return joined, labels, visible_owners(joined, [*map(list, held)])

    joined, labels, owner = world.from_root(arrange)
    own, read = owner == world.rank, partial(given.to_fit, private=private)
    least = 0 if copies else int(world.max(given.options.min_count))  # the strictest site's
    if copies:
        with world.together():
            rows, reading = read(World(), list(joined.names), model, notes, min_count=0)
        if world.size > 1 and len(set(world.allgather(_digest(rows)))) > 1:
            _check_held_once(held)
        rows = rows.keeping_devices(own)
    else:
        devices = joined.named(np.flatnonzero(own))
        rows, reading = read(world, devices, model, notes, min_count=least)
    schema = reading.schema
    federation = Federation(world, joined, owner, rows, schema.features, least, schema.terms)
    return federation, reading, list(map(labels.get, joined.names))


def _digest(rows: Rows) -> bytes:
    digest = hashlib.blake2b()
    for field in fields(rows):
        if isinstance(values := getattr(rows, field.name), np.ndarray):
            digest.update(values.tobytes())
    return digest.digest()


def _check_held_once(held: list[dict[str, Any]]) -> None:
    holder: dict[str, int] = {}
    for rank, device in ((rank, device) for rank, own in enumerate(held) for device in own):
        if holder.setdefault(device, rank) != rank:
            raise InputError(
                f"Device {device} has rows on ranks {holder[device]} and {rank}. Pass all rows of "
                "a device on one rank, or the same data on every rank."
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
        listing, nodes = _listing(given, labels, options, notes)
        read = resolve("the graph", listing, ignore_weights, notes).graph
        devices = list(labels)
        devices = devices if devices == read.names else in_device_order(devices)
        graph = joined(read, devices, "the graph", options, notes)
    new = {name: nodes.get(name, name) for name in graph.names if name not in labels}
    if new and all(isinstance(label, int) for label in labels.values()):  # then "7" becomes 7
        new |= {n: int(n) for n in new if n.isdecimal() and str(int(n)) not in labels}
    return graph, labels | new


def _listing(
    given: Any, labels: dict[str, Any], options: ReadingOptions, notes: Notes
) -> tuple[Listing, dict[str, Any]]:
    """The pairs, and those nodes' labels that are not mere text."""
    if hasattr(type(given), "geom_type"):
        frame = given.to_frame("geometry") if given.ndim == 1 else given
        return contiguity("the map", frame, options, labels, notes), {}
    if column_names(given) and not _labels_both_sides(given):
        return table_listing(frame_table("the graph", given), options, labels, notes), {}
    if one_sided := hasattr(given, "neighbors") and hasattr(given, "weights"):  # libpysal's
        lists, values = given.neighbors, given.weights
        given = {u: dict(zip(lists[u], values[u], strict=True)) for u in lists}
    listed, pairs, weights = _pairs(given, labels, notes)
    nodes = dict(zip(names := names_of(listed), listed, strict=True))
    if len(nodes) < len(names):
        raise InputError(f"The graph has two nodes called {mode(names)}. Keep one.")
    where = "graph, edge {}".format
    return Listing("Python", names, pairs, weights, where, one_sided=one_sided), nodes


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
    if hasattr(given, "adjacency") and hasattr(given, "nodes"):
        return _from_edges(given.edges(data="weight", default=1.0), given)
    if isinstance(given, Mapping):
        return _from_edges(_neighbor_edges(given), given)
    if hasattr(given, "columns"):
        place = {name: j for j, name in enumerate(names_of(list(given.columns)))}
        order = [place[name] for name in names_of(list(given.index))]
        return _from_matrix(numbers(given, "The graph's matrix")[:, order], list(given.index))
    if hasattr(given, "tocoo") or (hasattr(given, "shape") and _is_adjacency(np.asarray(given))):
        matrix = given if hasattr(given, "tocoo") else numbers(given, "The graph's matrix")
        return _from_matrix(matrix, _matrix_nodes(matrix.shape, labels, notes))
    return _from_edges(given)


def _neighbor_edges(neighbours: Mapping[Any, Any]) -> Iterable[tuple[Any, Any, Any]]:
    """From a collection of neighbours for each node, or a mapping from them to weights."""
    for node, others in neighbours.items():
        if isinstance(others, str):
            raise InputError(_FORMS)
        yield from ((node, v, others[v] if isinstance(others, Mapping) else 1.0) for v in others)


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
        other = sorted(nodes) if by_value else labels
        if order == list(labels) and not by_value:
            notes.say(f"{said}.")
        else:
            notes.warn(
                f"{said}, though the {'ids' if by_value else 'rows'} run {some(other)}. Label it, "
                "as in pandas.DataFrame(matrix, index=ids, columns=ids), or pass libpysal's W."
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


def _from_edges(given: Any, nodes: Iterable[Any] = ()) -> LabelledEdges:
    """Rows of two ends and perhaps a weight, and further `nodes`. A tuple may be a node."""
    try:
        edges = np.asarray(given) if hasattr(given, "shape") else _as_rows(given)
        if edges.size and (edges.ndim != 2 or edges.shape[1] not in (2, 3)):
            raise TypeError
        edges = edges if edges.size else np.zeros((0, 2))
        ends, codes = factorized(edges[:, :2].ravel(), "An edge's end")
    except (TypeError, LookupError):
        raise InputError(_FORMS) from None
    weights: Any = edges[:, 2] if edges.shape[1] == 3 else np.ones(len(edges))
    if edges.dtype == object:  # networkx lists an edge's attributes there
        weights = [w.get("weight", 1.0) if isinstance(w, Mapping) else w for w in weights]
    return list(dict.fromkeys([*ends, *nodes])), codes.reshape(-1, 2), numbers(weights, "A weight")


def _as_rows(edges: Any) -> NDArray[Any]:
    rows = [() if isinstance(edge, str) else tuple(edge) for edge in edges]
    if (widths := {len(row) for row in rows} or {2}) not in ({2}, {3}):
        raise TypeError
    return np.fromiter((cell for row in rows for cell in row), object).reshape(-1, widths.pop())

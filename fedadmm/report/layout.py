"""Where to draw the devices of a graph, so that distances on the page follow those along it."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from fedadmm.arrays import Floats, Ints

_SMALL = 300  # up to this size, all distances are used
_CAREFUL = 60  # components beyond this many are small, and stand in one block with lone devices
_SEARCH_BUDGET = 6_000_000  # nodes and edges visited by all searches from pivots
_ASPECT, _GAP = 1.7, 1.2


def layout(size: int, ends: Ints, lengths: Floats) -> Floats:
    """(size, 2) places, with the edges `ends` about as long as `lengths`.

    The components are set in rows, largest first.
    """
    half = csr_array((lengths, tuple(ends.T)), shape=(size, size))
    graph, label = half + half.T, connected_components(half, directed=False)[1]
    counts, pivots = np.bincount(label), np.clip(_SEARCH_BUDGET // (size + len(ends)), 5, 40)
    large = np.argsort(-counts, kind="stable")[: min(_CAREFUL, (counts > 1).sum())]
    parts = [(own := np.flatnonzero(label == k), _place(graph[own][:, own], pivots)) for k in large]
    if len(rest := np.flatnonzero(~np.isin(label, large))):
        row, column = np.divmod(np.arange(len(rest)), np.ceil(np.sqrt(_ASPECT * len(rest))))
        parts.append((rest[np.argsort(label[rest])], _GAP * np.column_stack([column, -row])))
    boxes = np.array([np.ptp(points, axis=0) + _GAP for _, points in parts])
    width = max(boxes[:, 0].max(), np.sqrt(1.2 * _ASPECT * boxes.prod(axis=1).sum()))
    places, x, top, tallest = np.empty((size, 2)), 0.0, 0.0, 0.0
    for (own, points), (wide, tall) in zip(parts, boxes, strict=True):
        if x and x + wide / 2 > width:
            x, top, tallest = 0.0, top - tallest, 0.0
        tallest = max(tallest, tall)
        places[own] = points - points.min(axis=0) + (x, top - (tallest + tall) / 2)
        x += wide
    return places


def _place(graph: csr_array, pivots: int) -> Floats:
    """One component, by its distances from a few pivots (Brandes and Pich) unless it is small."""
    size = graph.shape[0]
    nudge = np.random.default_rng(0).uniform(-0.5, 0.5, (size, 2))  # parts twins
    if size <= _SMALL:
        distances = dijkstra(graph)
        return _upright(_majorized(_scaled(distances) + 0.2 * nudge, distances))
    hops = [dijkstra(graph, indices=[0])[0]]
    for _ in range(pivots - 1):  # the next pivot is the furthest node
        hops.append(dijkstra(graph, indices=[np.min(hops, axis=0).argmax()])[0])
    return _upright(_scaled(np.column_stack(hops)) + nudge)


def _scaled(distances: Floats) -> Floats:
    """Classical scaling: the two leading directions of the doubly centred squared distances."""
    centred = distances**2 - (distances**2).mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(centred.T @ centred)
    places = centred @ vectors[:, -2:] / np.maximum(values[-2:], 1e-9 * values[-1]) ** 0.25
    fitted: Floats = places * distances.max() / np.hypot(*np.ptp(places, axis=0))
    return fitted


def _majorized(places: Floats, distances: Floats) -> Floats:
    """Lower Σ (‖x_u − x_v‖ − d_uv)²/d_uv² by Guttman's transform."""
    size = len(places)
    inverse = 1 / np.where(np.eye(size), np.inf, distances)
    weights = inverse**2
    solver = np.linalg.inv(np.diag(weights.sum(axis=1)) - weights + 1 / size)
    for _ in range(min(300, 12_000 // size)):
        x, y = places.T
        pull = inverse / np.sqrt((x - x[:, None]) ** 2 + (y - y[:, None]) ** 2 + 1e-12)
        places = solver @ (pull.sum(axis=1, keepdims=True) * places - pull @ places)
    return places


def _upright(places: Floats) -> Floats:
    """Turned so as to be drawn largest on a wide page."""
    points = places @ np.array([1, 1j])
    turns = np.exp(1j * np.linspace(0, np.pi, 90, endpoint=False))
    trials = turns[:, None] * points[:: 1 + len(points) // 5000]
    room = np.maximum(np.ptp(trials.real, axis=1) / _ASPECT, np.ptp(trials.imag, axis=1))
    points = points * turns[room.argmin()]
    return np.column_stack([points.real, points.imag])

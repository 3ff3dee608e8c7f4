"""The graph, coloured by cluster, and where its devices stand in the picture.

Distances on the page follow distances along the graph. Each component is placed by scaling its
distances from a few pivots (Brandes and Pich), a small one is then refined by stress majorization,
and the components are set in rows, largest first.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.kernels.components import components
from fedadmm.report import maps
from fedadmm.report.colours import device_colours, explain_colours, read_values
from fedadmm.report.findings import Findings, evenly
from fedadmm.report.style import FAINT, MUTED, PALETTE, RED, short
from fedadmm.report.wording import label_of

_SMALL = 300  # up to this size, all distances are used
_CAREFUL = 60  # components beyond this many are small, and are drawn as discs
_SEARCH_BUDGET = 6_000_000  # nodes and edges visited by all searches from pivots
_ASPECT = 1.7


def layout(size: int, ends: Ints, lengths: Floats) -> Floats:
    """(size, 2) places, with the edges `ends` about as long as `lengths`."""
    label = components(size, ends)
    counts = np.bincount(label)
    members = np.argsort(label, kind="stable")
    within = np.empty(size, np.int64)
    within[members] = np.arange(size) - np.repeat(np.cumsum(counts) - counts, counts)
    places = _sunflower(within) * (counts[label] > 1)[:, None]
    ranked = np.argsort(-counts, kind="stable")
    for k in ranked[:_CAREFUL]:
        if counts[k] > 1:
            inner = label[ends[:, 0]] == k
            count = int(counts[k])
            budget = _SEARCH_BUDGET * count // size
            places[label == k] = _component(count, within[ends[inner]], lengths[inner], budget)
    return _shelved(places, label, ranked)


def _sunflower(index: Ints) -> Floats:
    """Points that fill a disc evenly, about 1 apart."""
    angle = index * np.pi * (3 - np.sqrt(5))
    radius = 0.6 * np.sqrt(index + 0.5)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def _component(size: int, ends: Ints, lengths: Floats, budget: int) -> Floats:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    half = csr_array((lengths, tuple(ends.T)), shape=(size, size))
    graph = half + half.T
    nudge = _sunflower(np.arange(size) * 7919 % size) / np.sqrt(size)  # parts twins
    if size <= _SMALL:
        distances = dijkstra(graph)
        return _upright(_majorized(_scaled(distances) + 0.2 * nudge, distances))
    nearest, from_pivots = np.full(size, np.inf), []
    for _ in range(np.clip(budget // (size + len(ends)), 5, 40)):
        from_pivots.append(dijkstra(graph, indices=[int(nearest.argmax())])[0])
        nearest = np.minimum(nearest, from_pivots[-1])  # the next pivot is the furthest node
    return _upright(_scaled(np.column_stack(from_pivots)) + nudge)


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


def _shelved(places: Floats, label: Ints, ranked: Ints) -> Floats:
    """Move the components apart, into rows."""
    low, high = np.full((len(ranked), 2), np.inf), np.full((len(ranked), 2), -np.inf)
    np.minimum.at(low, label, places)
    np.maximum.at(high, label, places)
    boxes = high - low + 1.2
    width = max(boxes[:, 0].max(), np.sqrt(1.2 * _ASPECT * boxes.prod(axis=1).sum()))
    corners, x, top, tallest = [], 0.0, 0.0, 0.0
    for wide, tall in boxes[ranked].tolist():
        if x and x + wide / 2 > width:
            x, top, tallest = 0.0, top - tallest, 0.0
        tallest = max(tallest, tall)
        corners.append((x, top - (tallest + tall) / 2))
        x += wide
    low[ranked] -= corners
    return np.asarray(places - low[label])


MOST_EDGES = 6000
"""Of each kind. With more, an even sample is drawn."""
MOST_DEVICES = 40_000
"""With more, a random sample is drawn: an even one would put stripes on a grid."""
_NAMED, _CROWD = 64, 1500


def network(ax: Axes, found: Findings) -> None:
    """The graph coloured by cluster, with its fused and dropped edges; for areas, their map."""
    explain_colours(ax, found)
    if found.has("outlines"):
        return maps.fill_areas(ax, found, device_colours(found))
    size = len(found.names)
    places = maps.points(found) if found.has("places") else _places(found)
    _edges(ax, found, places)
    shown = np.sort(np.random.default_rng(0).permutation(size)[:MOST_DEVICES])
    width = float(np.clip(110 / np.sqrt(len(shown)), 2, 16))  # of a device, in points
    look: dict[str, Any] = {"linewidths": 0, "zorder": 3, "rasterized": size > _CROWD}
    ax.scatter(places[shown, 0], places[shown, 1], width**2, device_colours(found)[shown], **look)
    if size <= _NAMED:
        below: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "top"}
        below["bbox"] = {"color": "white", "alpha": 0.8, "pad": 0}
        for name, (x, y) in zip(found.names, places, strict=True):
            ax.annotate(short(name, 18), (x, y), (0, -width / 2 - 1), size=width / 2, **below)
    ax.set_aspect("equal", adjustable="datalim")
    room = np.ptp(places, axis=0) * (0.16 if size <= 8 else 0.06 if size <= _NAMED else 0.01)
    ax.update_datalim([places.min(axis=0) - room, places.max(axis=0) + room])
    ax.margins(0.02)  # the equal aspect may take these back, but never the room
    ax.set_axis_off()
    return None


def term_clusters(ax: Axes, found: Findings, j: int) -> None:
    """One coefficient's clusters, on the map or else on the graph."""
    labels, values = found.term_clusters[:, j], read_values(found, j)
    largest = np.argsort(-np.bincount(labels), kind="stable")
    colours = to_rgba_array([*PALETTE, FAINT])[np.minimum(np.argsort(largest), len(PALETTE))]
    if found.has("outlines"):
        maps.fill_areas(ax, found, colours[labels])
    else:
        ends, size = found.ends[np.equal(*labels[found.ends.T])], len(labels)
        places = maps.points(found) if found.has("places") else _places(found)
        lines = list(places[ends[evenly(len(ends), MOST_EDGES)]])
        ax.add_collection(LineCollection(lines, color=FAINT, linewidths=0.5, zorder=0))
        area = np.clip(5000 / size, 1, 100)
        x, y = places.T
        ax.scatter(x, y, area, colours[labels], linewidths=0, rasterized=size > _CROWD)
        ax.set_aspect("equal", adjustable="datalim")
        ax.set_axis_off()
    for k in largest[: len(PALETTE)]:
        ax.plot([], [], "o", color=colours[k], label=f"{values[labels == k][0]:.3g}")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, title=label_of(found, j))


def _places(found: Findings) -> Floats:
    """Fused edges are short and dropped ones long, the more so where edges abound."""
    size, ends = len(found.names), found.ends
    stretch = float(np.clip(len(ends) / size * 0.8, 1.3, 3.2)) if size <= _CROWD else 1.0
    return layout(size, ends, np.where(found.fused, 1.0, stretch))


def _edges(ax: Axes, found: Findings, places: Floats) -> None:
    """Each kind of edge, counted in a key."""
    count = len(found.ends)
    thin = float(np.clip(14 / np.sqrt(count + 1), 0.25, 1.0))
    dropped = "dropped" if found.has("edges", "p_value") else "between clusters"
    apart = "not fused" if found.fused.any() else "edges"
    kinds: list[tuple[str, Flags, dict[str, Any]]] = [
        ("fused", found.fused, {"color": MUTED, "linewidths": 1.4 * thin, "zorder": 2.5}),
        (apart, found.kept & ~found.fused, {"color": FAINT, "linewidths": thin}),
        (dropped, ~found.kept, {"color": RED, "linestyle": "--", "linewidths": thin / 2}),
    ]
    for kind, which, look in kinds:
        if len(ends := found.ends[which]):
            lines = list(places[ends[evenly(len(ends), MOST_EDGES)]])
            look.update(label=f"{len(ends):,} {kind}", rasterized=count > _CROWD)
            ax.add_collection(LineCollection(lines, **look))
    if count:
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3)

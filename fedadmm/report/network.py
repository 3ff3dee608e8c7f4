"""The graph, coloured by cluster, and where its devices stand in the picture.

Distances on the page follow distances along the graph. Each component is placed by scaling its
distances from a few pivots (Brandes and Pich), a small one is then refined by stress majorization,
and the components are set in rows, largest first.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.kernels.components import components
from fedadmm.report import maps
from fedadmm.report.colours import by_cluster, device_colours, explain_colours
from fedadmm.report.findings import Findings, evenly
from fedadmm.report.style import FAINT, INK, MUTED, RED, short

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
    nudge = _sunflower(np.arange(size) * 7919 % size) / np.sqrt(size)  # parts twins
    if size > _SMALL:
        return _upright(_scaled(_from_pivots(size, ends, lengths, budget)) + nudge)
    distances = _all_distances(size, ends, lengths)
    return _upright(_majorized(_scaled(distances) + 0.2 * nudge, distances))


def _all_distances(size: int, ends: Ints, lengths: Floats) -> Floats:
    distances = np.where(np.eye(size), 0.0, np.inf)
    distances[ends[:, 0], ends[:, 1]] = distances[ends[:, 1], ends[:, 0]] = lengths
    for k in range(size):
        np.minimum(distances, distances[k] + distances[k, :, None], out=distances)
    return distances


def _from_pivots(size: int, ends: Ints, lengths: Floats, budget: int) -> Floats:
    """(size, pivots) distances. Each pivot is the node furthest from those before it."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    u, v = ends.T.astype(np.int32)  # before 1.15, dijkstra takes no wider indices
    half = csr_array((lengths, (u, v)), shape=(size, size))
    graph = half + half.T
    nearest, found = np.full(size, np.inf), []
    for _ in range(np.clip(budget // (size + len(ends)), 5, 40)):
        found.append(dijkstra(graph, indices=[int(nearest.argmax())])[0])
        nearest = np.minimum(nearest, found[-1])
    return np.column_stack(found)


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
MOST_DEVICES = 100_000
"""With more, a random sample is drawn: an even one would put stripes on a grid."""
_NAMED, _CROWD = 64, 1500


def network(ax: Axes, found: Findings) -> None:
    """The graph coloured by cluster, with its fused and dropped edges; for areas, their map."""
    explain_colours(ax, found)
    if found.has("outlines"):
        return maps.fill_areas(ax, found, device_colours(found))
    size, ends, colours = len(found.names), found.ends, device_colours(found)
    places = maps.points(found) if found.has("places") else _places(found)
    width = float(np.clip(118 / np.sqrt(size), 0.9, 22))  # of a device, in points
    inside = size <= _NAMED and max(map(len, found.names)) <= 3
    width *= 1.25 if inside else 1.0 if size > _NAMED else 0.8
    crowded = size > _CROWD or len(ends) > _CROWD
    thin = float(np.clip(14 / np.sqrt(len(ends) + 1), 0.25, 1.0))

    def lines(which: Flags, own_colour: Floats | None = None, **look: Any) -> None:
        drawn = ends[which][evenly(int(which.sum()), MOST_EDGES)]
        if own_colour is not None:
            look["colors"] = own_colour[drawn[:, 0]]
        ax.add_collection(LineCollection(list(places[drawn]), rasterized=crowded, **look))

    if by_cluster(found) and not crowded:
        pale = 1 - 0.15 * (1 - colours)
        lines(found.fused, pale, linewidths=2.1 * width, capstyle="round", zorder=0)
    dashed: dict[str, Any] = {"color": RED, "linestyle": (0, (3, 3))}
    lines(~found.kept, linewidths=thin, alpha=0.2 + 0.3 * thin, zorder=1, **dashed)
    lines(found.kept & ~found.fused, color=FAINT, linewidths=thin, zorder=2)
    if size <= 4 * _CROWD:  # beyond that, the devices hide them
        lines(found.fused, colours, linewidths=1.8 * thin, alpha=0.8, zorder=3)
    rim = 0.0 if size > _CROWD else width / 14
    x, y = places.T
    if size > MOST_DEVICES:
        sample = np.random.default_rng(0).choice(size, MOST_DEVICES, replace=False)
        x, y, colours, width = x[sample], y[sample], colours[sample], 1.6 * width
    look = {"edgecolors": "white", "linewidths": rim, "zorder": 4, "rasterized": crowded}
    if size > _CROWD and by_cluster(found):  # one call per colour is many times quicker
        keys = colours @ [1, 7, 49, 0]
        distinct, which = np.unique(keys, return_index=True)
        for key, u in zip(distinct, which, strict=True):
            same = keys == key
            ax.scatter(x[same], y[same], (1.7 * width) ** 2, color=colours[u], **look)  # type: ignore[arg-type]
    else:
        ax.scatter(x, y, width**2, colours, **look)  # type: ignore[arg-type]
    if size <= _NAMED:
        _name(ax, found.names, places, colours, width, inside)
    _key(ax, found, dashed)
    ax.set_aspect("equal", adjustable="datalim")
    room = np.ptp(places, axis=0) * (0.16 if size <= 8 else 0.06 if size <= _NAMED else 0.01)
    ax.update_datalim([places.min(axis=0) - room, places.max(axis=0) + room])
    ax.margins(0.02)  # the equal aspect may take these back, but never the room
    ax.set_axis_off()
    return None


def _places(found: Findings) -> Floats:
    """Fused edges are short and dropped ones long, the more so where edges abound."""
    size, ends = len(found.names), found.ends
    stretch = float(np.clip(len(ends) / size * 0.8, 1.3, 3.2)) if size <= _CROWD else 1.0
    return layout(size, ends, np.where(found.fused, 1.0, stretch))


def _name(
    ax: Axes, names: list[str], places: Floats, colours: Floats, width: float, inside: bool
) -> None:
    look: dict[str, Any] = {"ha": "center", "textcoords": "offset points", "zorder": 5}
    for name, (x, y), colour in zip(names, places, colours, strict=True):
        if inside:
            ink = INK if colour[:3] @ [0.3, 0.59, 0.11] > 0.62 else "white"
            look |= {"xytext": (0, 0), "va": "center_baseline", "color": ink, "weight": "bold"}
            look["size"] = width * (0.4 if len(name) < 3 else 0.33)
        else:
            look |= {"xytext": (0, -width / 2 - 1.5), "va": "top", "color": INK}
            look["size"] = 8.5 if len(names) <= 20 else 6.5
        ax.annotate(short(name, 18), (x, y), in_layout=not inside, **look)


def _key(ax: Axes, found: Findings, dashed: dict[str, Any]) -> None:
    kinds: list[tuple[str, Flags, dict[str, Any]]] = [
        ("fused", found.fused, {"color": MUTED, "linewidth": 2.2}),
        (
            "not fused" if found.fused.any() else "edges",
            found.kept & ~found.fused,
            {"color": FAINT, "linewidth": 1},
        ),
        (
            "dropped" if found.has("edges", "p_value") else "between clusters",
            ~found.kept,
            dashed | {"linewidth": 1},
        ),
    ]
    handles = [
        Line2D([], [], label=f"{which.sum():,} {kind}", **look)
        for kind, which, look in kinds
        if which.any()
    ]
    if handles:
        ax.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=4)

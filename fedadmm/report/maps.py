"""The devices in colour: as areas, as points where they are, or on a drawing of their graph."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import BoundaryNorm, LogNorm, Normalize, to_rgba_array
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.path import Path
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError
from fedadmm.report.findings import Findings, Quantity, evenly, largest_first, short
from fedadmm.report.style import CROWD, FAINT, MUTED, PALETTE, RED

MOST_EDGES = 6000
"""Of each kind. With more, an even sample is drawn."""
MOST_DEVICES = 40_000
"""With more, a random sample is drawn: an even one would put stripes on a grid."""
_NAMED = 64
_SET_APART = 2000  # so many of the largest clusters are kept from sharing a colour with a neighbour
_COLOURS = to_rgba_array([*PALETTE, FAINT])  # the last is for a lone device, or a missing value
_KEY_BELOW: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": 3}
_SMALL = 300  # in the layout of a component up to this size, all distances are used
_CAREFUL = 60  # components beyond this many are small, and stand in one block with lone devices
_SEARCH_BUDGET = 6_000_000  # nodes and edges visited by all searches from pivots
_ASPECT, _GAP = 1.7, 1.2


def network(ax: Axes, found: Findings) -> None:
    """The graph coloured by cluster, with its fused and dropped edges; for areas, their map."""
    places = _draw(ax, found, keyed_colours(ax, found))
    if found.has("outlines"):
        return
    kept, fused = (found["edges"][name] > 0 for name in ("kept", "fused"))
    dropped = "dropped" if found.has("edges", "p_value") else "between clusters"
    apart = "not fused" if (kept & fused).any() else "edges"
    _edges(ax, places, found.ends, kept & fused, "fused", 1.4, color=MUTED, zorder=2.5)
    _edges(ax, places, found.ends, kept & ~fused, apart, 1.0, color=FAINT)
    _edges(ax, places, found.ends, ~kept, dropped, 0.5, color=RED, linestyle="--")
    if len(kept):
        ax.legend(**_KEY_BELOW)
    below: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "top"}
    below["bbox"] = {"color": "white", "alpha": 0.8, "pad": 0}
    radius = _diameter(ax, len(places)) / 2
    for u, (x, y) in enumerate(places if len(places) <= _NAMED else ()):
        ax.annotate(found.name(u, 18), (x, y), (0, -radius - 1), size=radius, **below)


def term_clusters(ax: Axes, found: Findings, term: str) -> None:
    """One coefficient's clusters, with its value in the largest."""
    one = found.term(term)
    colours = _cluster_colours(one.clusters, found.ends)[one.clusters]
    places = _draw(ax, found, colours)
    if not found.has("outlines"):
        _edges(ax, places, found.ends, np.equal(*one.clusters[found.ends.T]), "", 0.5, color=FAINT)
    firsts = [(one.clusters == k).argmax() for k in largest_first(one.clusters)[: len(PALETTE)]]
    texts = [f"{value:.3g}" for value in one.read(one.values[firsts])]
    ax.legend(_dots(colours[firsts]), texts, title=one.label, **_KEY_BELOW)


def coefficient_map(ax: Axes, found: Findings, term: str | None = None) -> None:
    """Each device where it is, coloured by its coefficient of `term`, or of the most telling."""
    one = found.term(term)
    if found.has("levels") and not one.is_slope and (term is None or one.at_zero):
        return level_map(ax, found)
    values = one.read(one.values)
    scale = _diverging(one) if one.ratio and one.is_slope else _gradient(values)
    return _map(ax, found, values, scale, one.label)


def level_map(ax: Axes, found: Findings) -> None:
    """Each device where it is, coloured by its level against the average device."""
    levels = found.levels
    _map(ax, found, levels.read(levels.values), _diverging(levels), levels.label)


def exceedance_map(ax: Axes, found: Findings) -> None:
    """Each device where it is, coloured by the chance that its level is above the average."""
    scale = ScalarMappable(BoundaryNorm([0, 0.05, 0.2, 0.8, 0.95, 1], 256), "PuOr_r")
    _map(ax, found, found["levels"]["p_above"], scale, "chance of being above average")


def uncertainty_map(ax: Axes, found: Findings, term: str | None = None) -> None:
    """Each device where it is, coloured by the standard error of that coefficient."""
    one = found.term(term)
    errors = np.where(found.regular, one.by_device("intervals", "std_error")[0], np.nan)
    if np.isnan(errors).all():
        raise InputError("This run has no standard errors. Fit with --lam auto.")
    what = f"the log {one.ratio}" if one.ratio else short(one.name)
    _map(ax, found, errors, _gradient(errors, "magma_r"), f"standard error of {what}")


def _map(ax: Axes, found: Findings, values: Floats, scale: ScalarMappable, label: str) -> None:
    geography(found)  # without which the graph would be drawn
    _draw(ax, found, _shades(ax, values, scale, label, location="bottom", aspect=30))


def geography(found: Findings) -> Floats:
    """The corners of the areas, or else the places, on the page.

    Degrees become equirectangular about the middle, which may be on the date line.
    """
    table = found["outlines" if found.has("outlines") else "places"]
    if "longitude" not in table:
        return np.column_stack([table["x"], table["y"]])
    east, north = table["longitude"], table["latitude"]
    middle = np.degrees(np.angle(np.exp(1j * np.radians(east)).mean()))
    around = (east - middle + 180) % 360 - 180
    east = around if np.ptp(around) < np.ptp(east) - 10 else east
    return np.column_stack([east * np.cos(np.radians(north.mean())), north])


def _draw(ax: Axes, found: Findings, colours: Floats) -> Floats:
    """The devices as areas or as dots. Returns their corners or their places."""
    size = len(colours)
    if found.has("outlines"):
        places, room = geography(found), 0.02
        ax.add_collection(_areas(found, places, colours), autolim=False)
    else:
        places, room = _places(found), 0.16 if size <= 8 else 0.06 if size <= _NAMED else 0.01
        shown = np.sort(np.random.default_rng(0).permutation(size)[:MOST_DEVICES])
        width, (x, y) = _diameter(ax, len(shown)), places[shown].T
        rim: dict[str, Any] = {"edgecolors": "#0003", "linewidths": width / 20 * (size <= CROWD)}
        ax.scatter(x, y, width**2, colours[shown], zorder=3, rasterized=size > CROWD, **rim)
    low, high = np.nanmin(places, axis=0), np.nanmax(places, axis=0)
    ax.update_datalim([low - room * (high - low), high + room * (high - low)])
    ax.set_aspect("equal", adjustable="datalim")
    ax.margins(0.02)  # the equal aspect may take these back, but never the room
    ax.set_axis_off()
    return places


def _diameter(ax: Axes, count: int) -> float:
    """Of a device's dot, in points."""
    return float(np.clip(130 * np.sqrt(ax.get_position().width / count), 2, 16))


def _places(found: Findings) -> Floats:
    """Unless they are known, fused edges are short and others long, more so if edges abound."""
    size, edges = len(found.clusters), found["edges"]
    if found.has("places"):
        places = np.full((size, 2), np.nan)
        places[found.devices("places")] = geography(found)
        return places
    stretch = np.clip(0.8 * len(found.ends) / size, 1.3, 3.2) if size <= CROWD else 1.0
    return layout(size, found.ends, np.where(edges["fused"] * edges["kept"] > 0, 1.0, stretch))


def _areas(found: Findings, corners: Floats, colours: Floats) -> PathCollection:
    """A hole runs against its exterior, so one path per device leaves it unfilled."""
    order = np.argsort(found.devices("outlines"), kind="stable")
    ring = found["outlines"]["ring"][order]
    codes = np.where(np.diff(ring, prepend=np.nan) != 0, Path.MOVETO, Path.LINETO)
    drawn, starts = np.unique(found.devices("outlines")[order], return_index=True)
    return PathCollection(
        list(map(Path, np.split(corners[order], starts[1:]), np.split(codes, starts[1:]))),
        facecolors=colours[drawn],
        edgecolors="#0004",
        linewidths=float(np.clip(5 / np.sqrt(len(drawn)), 0.05, 0.6)),
        rasterized=len(corners) > 10_000,
    )


def _edges(
    ax: Axes, places: Floats, ends: Ints, which: Any, kind: str, width: float, **look: Any
) -> None:
    """One `kind` of edge, counted in the key."""
    if which.any():
        lines = list(places[evenly(ends[which], MOST_EDGES)])
        look |= {"label": f"{which.sum():,} {kind}", "rasterized": len(ends) > CROWD}
        width *= np.clip(14 / np.sqrt(len(ends)), 0.25, 1.0)
        ax.add_collection(LineCollection(lines, linewidths=width, **look))


def by_cluster(found: Findings) -> bool:
    """If few devices are in a cluster that is large enough to see, a gradient says more."""
    visible = np.bincount(found.clusters)[found.clusters] > max(1, len(found.clusters) / 500)
    return found.is_network or bool(visible.mean() >= 0.3)


def keyed_colours(ax: Axes, found: Findings) -> Floats:
    """(V, 4) by cluster, or else by the most telling coefficient. Their key is set beside `ax`."""
    if not by_cluster(found):
        term = found.term()
        return _shades(ax, term.read(term.values), _gradient(term.read(term.values)), term.label)
    sizes, joint = np.bincount(found.clusters), largest_first(found.clusters)
    colours = _cluster_colours(found.clusters, found.ends)
    keys = {f"{k} ({sizes[k]:,})": colours[k] for k in joint[: len(PALETTE)]}
    if more := len(joint) - len(keys):
        keys[f"{more:,} smaller ones\nreuse the colours"] = np.zeros(4)
    if alone := len(sizes) - len(joint):
        keys[f"{alone:,} alone"] = _COLOURS[-1]
    how: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "title_fontsize": 8}
    key = Legend(ax, _dots(keys.values()), keys, title=f"cluster ({found.many})", **how)
    ax.add_artist(key).set_clip_on(False)
    return colours[found.clusters]


def _dots(colours: Any) -> list[Line2D]:
    return [Line2D([], [], marker="o", markersize=7, linestyle="", color=c) for c in colours]


def _cluster_colours(clusters: Ints, ends: Ints) -> Floats:
    """Per cluster, from the largest: the colours in turn, skipping those that neighbours have."""
    joint, count, index = largest_first(clusters), len(PALETTE), np.full(clusters.max() + 1, -1)
    index[joint[_SET_APART:]] = np.arange(len(joint[_SET_APART:])) % count
    pairs = clusters[ends]
    pairs = evenly(pairs[pairs[:, 0] != pairs[:, 1]], 100_000)
    own, other = np.vstack([pairs, pairs[:, ::-1]]).T
    for turn, k in enumerate(joint[:_SET_APART]):
        clashes = np.bincount(index[other[own == k]] + 1, minlength=count + 1)[1:]
        index[k] = (turn + np.roll(clashes, -turn).argmin()) % count
    return np.asarray(_COLOURS[index])


def _gradient(values: Floats, colours: str = "viridis") -> ScalarMappable:
    """It spans all but the extreme hundredths, which would leave the rest one colour."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [0.01, 0.99], method="nearest") if len(finite) else (0, 1)
    room = 0.0 if high > low else abs(low) / 100 or 1.0
    return ScalarMappable(Normalize(low - room, high + room), colours)


def _diverging(quantity: Quantity) -> ScalarMappable:
    """White at no difference, and as far in both directions."""
    reach = _gradient(np.abs(quantity.values)).get_clim()[1]
    ratios = LogNorm(*np.exp(np.clip([-reach, reach], -50, 50)))
    return ScalarMappable(ratios if quantity.ratio else Normalize(-reach, reach), "RdBu_r")


def _shades(ax: Axes, values: Floats, scale: ScalarMappable, label: str, **how: Any) -> Floats:
    """Their colours, with the `scale` set beside `ax`."""
    add_scale(ax, scale, label, **how)
    return np.where(np.isnan(values)[:, None], _COLOURS[-1], scale.to_rgba(values))


def add_scale(ax: Axes, scale: ScalarMappable, label: str, **how: Any) -> None:
    bar = ax.figure.colorbar(scale, ax=ax, shrink=0.8, pad=0.015, label=label, **how)
    bar.outline.set_visible(False)
    if isinstance(scale.norm, LogNorm):
        ends = np.geomspace(*scale.get_clim(), 5)
        bar.set_ticks(list(ends), labels=[f"{ratio:.3g}" for ratio in ends])
        bar.minorticks_off()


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

"""Maps: areas that touch are neighbours. shapely does the geometry."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from fedadmm.arrays import Columns, Ints
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.options.reading import GraphFileOptions
from fedadmm.read.graphs.edge_list import Listing
from fedadmm.read.names import factorized, loose_column, match_names, shown
from fedadmm.read.tables.table import Table
from fedadmm.read.tables.typed import properties

_MOST_VERTICES = 200_000
_SNAP_DEGREES, _SNAP_OTHERWISE, _SNAP_METRES = 9e-8, 1.5e-8, 0.01  # as spdep's poly2nb has them
_CODE = re.compile(r"(?i)(id|cd|no|nr|num)[\d_]*$|code|fips|key|name|site|device|index")
_COUNTER = re.compile(r"(?i)(feature |ogc_)?fid|objectid|row number")


def contiguity(
    path: str, frame: Any, options: GraphFileOptions, devices: Collection[str], notes: Notes
) -> Listing:
    """Join the areas of a GeoDataFrame that share a point. Rows with one name are one area."""
    import shapely

    if not hasattr(frame, "geom_type") or not frame.geom_type.str.contains("Polygon").any():
        raise InputError(
            f"{path} holds no polygons. For points, save their coordinates as a table, and build a "
            "graph with `fedadmm graph TABLE --device COL --nearest 4 --out FILE`."
        )
    table = Table(path, *properties(frame)[:3], unit="area")
    column = _naming_column(table, frame.index.name, options, devices)
    if not all(labels := table.text(column)):
        raise table.cell_error(labels.index(""), column, "give every area a name.")
    areas = frame[[frame.geometry.name]].set_axis(labels)
    areas = areas.set_geometry(areas.make_valid(method="structure", keep_collapsed=False))
    shapes, (area, names) = areas.geometry.to_numpy(), factorized(labels)
    touching = shapely.STRtree(shapes).query(shapes, "dwithin", _snap(frame.crs)).T
    if len(names) < len(labels):
        if not options.graph_id:
            _check_namesakes(table, column, area, touching)
        shapes = areas.dissolve(level=0).geometry.loc[names].to_numpy()
    pairs = np.unique(area[touching], axis=0)
    pairs = pairs[pairs[:, 0] < pairs[:, 1]]
    notes.say(f"Joined the areas of {path} that share a point, and named them by {column!r}.")
    if islands := [names[u] for u in np.setdiff1d(np.arange(len(names)), pairs)]:
        notes.warn(
            f"{path} has {counted(len(islands), 'island')}, with no neighbour: {some(islands)}. "
            "To join them, write the edges with `fedadmm graph MAP --out FILE` and add to them."
        )
    axes = ("longitude", "latitude") if frame.crs and frame.crs.is_geographic else ("x", "y")
    outlines = _outlines(names, shapes, axes)
    return Listing("map", names, pairs, None, lambda _: path, outlines=outlines)


def _snap(crs: Any) -> float:
    """Borders this close differ only by rounding."""
    if crs and crs.is_projected:
        return float(_SNAP_METRES / crs.axis_info[0].unit_conversion_factor)
    return _SNAP_DEGREES if crs and crs.is_geographic else _SNAP_OTHERWISE


def _counts_rows(table: Table, name: str) -> bool:
    values = table.cells(name).numbers().values
    return bool(values[0] in (0, 1) and (np.diff(values) == 1).all())


def _is_label(table: Table, name: str) -> bool:
    """Whether a column holds names or codes, and not measurements."""
    is_text = isinstance(table.cells(name).array[0].as_py(), str)
    return is_text or bool(_CODE.search(name))


def _check_namesakes(table: Table, column: str, area: Ints, touching: Ints) -> None:
    """Rows with one name and different codes are one area only in a map of contiguous groups."""
    u, v = touching.T
    joined = np.isin(np.arange(len(area)), u[(area[u] == area[v]) & (u != v)])
    doubtful = ~joined | (np.median(np.bincount(area)) == 1)
    first = np.unique(area, return_index=True)[1][area]
    for name in (n for n in table.columns if _is_label(table, n) and not _counts_rows(table, n)):
        codes, cells = table.cells(name).labels()[0], table.cells(name)
        for i in np.flatnonzero((doubtful | doubtful[first]) & (codes != codes[first]))[:1]:
            raise table.cell_error(
                i,
                column,
                f"so is area {first[i] + 1}, but their {name!r} are {shown(cells[i])} and "
                f"{shown(cells[first[i]])}. If they are two areas, name the devices by {name!r}. "
                f"If they are one, give --graph-id {column}; in Python, dissolve the map.",
            )


def _naming_column(
    table: Table, key: Any, options: GraphFileOptions, devices: Collection[str]
) -> str:
    """The column that names the most devices; without any, the one with the most names."""
    if options.graph_id:
        return table.spelling(options.graph_id, "--graph-id")
    texts = {name: table.text(name) for name in table.columns}
    device = loose_column(getattr(options, "device", None) or "")
    counters = {name for name in texts if _COUNTER.fullmatch(name) and _counts_rows(table, name)}
    labels = [n for n in texts if n not in counters and (n == key or _is_label(table, n))]
    if labels and not devices:
        return max(labels, key=lambda name: (all(texts[name]), len(set(texts[name]))))
    matches = {name: match_names(text, list(devices)) for name, text in texts.items()}
    found = {name: len(set(match.tolist()) - {-1}) for name, match in matches.items()}
    alike = [name for name in found if loose_column(name) == device and found[name]]
    found |= dict.fromkeys(counters, 0)
    best = alike or [name for name in found if found[name] == max(found.values())]
    few = not alike and 2 * found[best[0]] < max(min(len(devices), len(table)), 1)
    if few or any((matches[name] != matches[best[0]]).any() for name in best):
        examples = (f"{name} ({shown(texts[name][0])})" for name in (texts if few else best))
        raise InputError(
            f"It is not clear which column of {table.path} names the devices"
            f"{f' ({some(map(shown, devices), 3)})' * bool(devices)}: {some(examples, 12)}. Name "
            "it with --graph-id; in Python, keep only that column and the geometry."
        )
    return best[0]


def _outlines(names: list[str], shapes: Any, axes: tuple[str, str]) -> Columns:
    """The vertices of each ring, simplified until they are few enough to draw."""
    import shapely

    west, south, east, north = shapely.total_bounds(shapes)
    for share in 2.0 ** np.arange(-13, -4):
        simple = shapely.simplify(shapes, share * max(east - west, north - south))
        if shapely.get_num_coordinates(simple).sum() <= _MOST_VERTICES:
            break
    parts, area = shapely.get_parts(shapely.orient_polygons(simple), return_index=True)
    rings, part = shapely.get_rings(parts, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    device = np.array(names, dtype=object)[area[part[ring]]]
    return {"device": device, "ring": ring, axes[0]: points[:, 0], axes[1]: points[:, 1]}

"""Maps: areas that touch are neighbours. geopandas reads them, and shapely does the geometry."""

import io
import os
from collections.abc import Collection
from typing import Any

import numpy as np

from fedadmm.arrays import Columns
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.options.reading import GraphFileOptions
from fedadmm.read.graphs.listing import Listing
from fedadmm.read.limits import needing
from fedadmm.read.names import loose_column, match_names, shown
from fedadmm.read.tables.table import Table, frame_table

SHAPEFILE_MAGIC = b"\0\0\x27\x0a"
_MOST_VERTICES = 200_000
_ROW = "row number"


def read_map(
    path: str, data: bytes, options: GraphFileOptions, devices: Collection[str], notes: Notes
) -> Listing:
    with needing("fedadmm[geo]", f"{path}, a map,"):
        import geopandas

    def source() -> Any:  # a shapefile's names and projection are in files beside it
        return os.path.abspath(path) if data.startswith(SHAPEFILE_MAGIC) else io.BytesIO(data)

    try:
        layers = geopandas.list_layers(source()).dropna().name.tolist()
        if len(layers) > 1 and options.sheet not in layers:
            raise InputError(f"{path} has the layers {some(layers, 10)}. Name one with --sheet.")
        layer = options.sheet if len(layers) > 1 else None
        frame = geopandas.read_file(source(), layer=layer, on_invalid="ignore")
    except RuntimeError as error:
        raise InputError(f"{path} cannot be read as a map ({error}). Export it again.") from None
    return contiguity(path, frame, options, devices, notes)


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
    columns = dict(frame.select_dtypes(exclude="geometry").items())
    counting = not frame.index.name and list(frame.index) == list(range(len(frame)))
    columns[_ROW if counting else frame.index.name or "index"] = frame.index.to_series()
    table = frame_table(path, columns)
    column = _naming_column(table, options, devices)
    if not all(names := table.text(column)):
        raise table.cell_error(names.index(""), column, "give every area a name.")
    areas = frame[[frame.geometry.name]].set_axis(names)
    areas = areas.set_geometry(areas.make_valid(method="structure", keep_collapsed=False))
    areas = areas.dissolve(level=0) if len(set(names)) < len(names) else areas
    names, shapes = areas.index.tolist(), areas.geometry.to_numpy()
    pairs = shapely.STRtree(shapes).query(shapes, predicate="intersects").T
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


def _naming_column(table: Table, options: GraphFileOptions, devices: Collection[str]) -> str:
    """The column that names the most devices; without any, the one with the most names."""
    if options.graph_id:
        return table.columns[table.position(options.graph_id, "--graph-id")]
    texts = {name: table.text(name) for name in table.columns}
    if not devices:
        whole = [n for n in texts if not (table.cells(n).numbers().values % 1 > 0).any()]
        return max(whole or texts, key=lambda n: (all(texts[n]), n != _ROW, len(set(texts[n]))))
    matches = {name: match_names(text, list(devices)) for name, text in texts.items()}
    found = {name: len(set(match.tolist()) - {-1}) for name, match in matches.items()}
    if _ROW in found:  # it serves only if it alone names them all
        others = [count for name, count in found.items() if name != _ROW]
        found[_ROW] *= found[_ROW] == len(devices) > max(others, default=0)
    device = loose_column(getattr(options, "device", None) or "")
    alike = [name for name in found if loose_column(name) == device and found[name]]
    best = alike or [name for name in found if found[name] == max(found.values())]
    few = not alike and 2 * found[best[0]] < min(len(devices), len(table))
    if few or any((matches[name] != matches[best[0]]).any() for name in best):
        examples = (f"{name} ({shown(texts[name][0])})" for name in (texts if few else best))
        raise InputError(
            f"It is not clear which column of {table.path} names the devices "
            f"({some(map(shown, devices), 3)}): {some(examples, 12)}. Name it with --graph-id; in "
            "Python, keep only that column and the geometry."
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

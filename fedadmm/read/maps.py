"""A map's file as a GeoDataFrame. geopandas reads it."""

import io
import json
import os
import re
import warnings
import zipfile
from contextlib import suppress
from typing import Any

from fedadmm.errors import InputError, some
from fedadmm.options.reading import TableOptions
from fedadmm.read.limits import needing
from fedadmm.read.text import in_encoding

GEOJSON = r'(?s)\A\s*\{.*?"type"\s*:\s*"(Feature|(Multi)?Polygon)'
_SHAPEFILE, _GEOPACKAGE = b"\0\0\x27\x0a", b"SQLite format 3"
_MEMBER = re.compile(r"(?i)(.*/)?[^./][^/]*\.(shp|gpkg|geojson)")  # not macOS's ._NAME.shp


def is_binary_map(data: bytes) -> bool:
    return data.startswith((_SHAPEFILE, _GEOPACKAGE)) or bool(_zipped_maps(data))


def _zipped_maps(data: bytes) -> list[str]:
    with suppress(zipfile.BadZipFile):
        if data.startswith(b"PK"):
            return list(filter(_MEMBER.fullmatch, zipfile.ZipFile(io.BytesIO(data)).namelist()))
    return []


def read_map(path: str, data: bytes, options: TableOptions | None) -> Any:
    """The index holds the features' ids, if the file gives them any."""
    with needing("fedadmm[geo]", f"{path}, a map,"):
        import geopandas
        import pyogrio

    whole = os.path.abspath(path)  # a shapefile's names and projection are in files beside it
    sources: list[Any] = [f"/vsizip/{{{whole}}}/{member}" for member in _zipped_maps(data)]
    try:
        with warnings.catch_warnings(action="ignore"):
            if data.startswith(b"PAR1"):
                return geopandas.read_parquet(io.BytesIO(data))
            layers = {
                name: source
                for source in sources or [whole if data.startswith(_SHAPEFILE) else data]
                for name, shape in pyogrio.list_layers(source)
                if shape
            }
            layer = min(layers) if len(layers) < 2 else getattr(options, "sheet", "")
            if layer in layers:
                return _layer(path, layers[layer], layer if len(layers) > 1 else None, options)
    except InputError:
        raise
    except (RuntimeError, ValueError, OSError):
        raise InputError(
            f"{path} cannot be read as a map. Export it again; a shapefile needs its .shx and .dbf."
        ) from None
    raise InputError(f"{path} has the layers {some(layers, 10)}. Name one with --sheet.")


def _layer(path: str, source: str | bytes, layer: str | None, options: TableOptions | None) -> Any:
    import pyogrio

    def read(encoding: str | None) -> Any:
        how: dict[str, Any] = {"encoding": encoding, "DATE_AS_STRING": "YES"}
        about = pyogrio.read_info(source, layer, **how)
        plain = about["fields"][["List" not in kind for kind in about["ogr_types"]]].tolist()
        how |= {"columns": plain, "fid_as_index": True, "on_invalid": "ignore"}
        frame = pyogrio.read_dataframe(source, layer, **how).filter([*plain, "geometry"])
        return frame.rename_axis(about["fid_column"] or "fid")

    shapefile = isinstance(source, str) and not source.lower().endswith((".gpkg", ".geojson"))
    frame = in_encoding(path, options if shapefile else None, read)
    if shapefile:
        return frame.reset_index(drop=True)
    if isinstance(source, str) or source.startswith(_GEOPACKAGE):
        return frame
    ids = [one.get("id") for one in json.loads(source).get("features", [])]  # GDAL makes some up
    if len(ids) > len(frame):
        raise InputError(f"Not every entry of {path} is a valid Feature. Export it again.")
    if None in ids or not ids:
        return frame.reset_index(drop=True)
    return frame.set_axis(ids).rename_axis("id")

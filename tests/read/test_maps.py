"""Polygons give the graph that libpysal finds, and outlines that a report can draw."""

import json
import sys
import zipfile

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from libpysal.weights import Queen

from fedadmm import NetworkFusion
from fedadmm.data.load import load
from fedadmm.errors import InputError, Notes
from fedadmm.network.world import World
from fedadmm.options.reading import GraphFileOptions, ReadingOptions
from fedadmm.read.graphs import areas
from fedadmm.read.graphs.formats import read_graph
from fedadmm.read.tables.table import read_table
from tests.read.test_graph import edges_of

RNG = np.random.default_rng(0)
CELLS = shapely.voronoi_polygons(shapely.multipoints(RNG.uniform(size=(12, 2)))).geoms
ISLAND = shapely.box(8, 8, 12, 12) - shapely.box(9, 9, 10, 10)
CODES = [f"{k:03}" for k in RNG.permutation(13) + 1]
MAP = geopandas.GeoDataFrame(
    {"size": RNG.uniform(size=13), "state": "x", "code": CODES}, geometry=[*CELLS, ISLAND], crs=4326
)
QUEEN = Queen.from_dataframe(MAP, ids="code", silence_warnings=True)
EDGES = {frozenset([u, v]): 1 for u in CODES for v in QUEEN.neighbors[u]}


def save(frame, path):
    if path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.stem == "folder":
        frame.to_file(path.with_name("inner.shp"))
        with zipfile.ZipFile(path, "w") as archive:
            for part in path.parent.glob("inner.*"):
                archive.write(part, f"my areas/{part.name}")
                archive.writestr(f"__MACOSX/my areas/._{part.name}", "resource fork")
    else:
        frame.to_file(path)
    return path


def strip(**columns):
    """Four squares in a row."""
    squares = [shapely.box(k, 0, k + 1, 1) for k in range(4)]
    return geopandas.GeoDataFrame(columns, geometry=squares, crs=4326)


def chain(*names):
    return {frozenset(map(str, names[k : k + 2])): 1 for k in range(len(names) - 1)}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", ["m.shp", "m.shp.zip", "folder.zip", "m.geojson", "m.gpkg", "m.parquet"]
)
def test_a_map_gives_its_contiguity_its_islands_and_its_table(tmp_path, name):
    table = read_table(save(MAP, tmp_path / name), notes := Notes())
    assert (table.columns, table.text("code")) == (["size", "state", "code"], CODES)
    assert not notes.warnings
    for devices in ((), CODES[:5]):
        assert edges_of(read_graph(tmp_path / name, notes := Notes(), None, devices)) == EDGES
        assert f"1 island, with no neighbour: {CODES[-1]}." in notes.warnings[0]


@pytest.mark.parametrize("ids", [[3, 0, 1, 2], [0, 1, 2, 3], ["d", "a", "c", "b"]])
def test_a_feature_s_id_names_it_whatever_else_it_holds(tmp_path, ids):
    features = json.loads(strip(people=[7, 8, 9, 10]).to_json())
    for k, feature in enumerate(features["features"]):
        feature["id"] = ids[k]
        feature["properties"] |= {"centre": [k, 0.5], "tags": {"a": [k]}, "flags": [True, False]}
    (path := tmp_path / "m.geojson").write_text(json.dumps(features))
    for devices in ((), list(map(str, ids))):
        assert edges_of(read_graph(path, devices=devices)) == chain(*ids)


@pytest.mark.parametrize(("key", "ids"), [("fid", [30, 10, 40, 20]), ("ward", [3, 1, 4, 2])])
def test_a_geopackage_s_key_names_areas(tmp_path, key, ids):
    strip(**{key: ids}, people=[7, 8, 9, 10]).to_file(path := tmp_path / "m.gpkg", FID=key)
    for devices in ((), list(map(str, ids))):
        assert edges_of(read_graph(path, devices=devices)) == chain(*ids)


@pytest.mark.parametrize("name", ["m.shp", "m.geojson", "m.gpkg"])
def test_row_numbers_name_areas_only_when_asked(tmp_path, name):
    path, first = save(strip(people=[7, 8, 9, 10]), tmp_path / name), int(name == "m.gpkg")
    ids = [str(first + k) for k in range(4)]
    for devices in ((), ids):
        with pytest.raises(InputError, match="--graph-id"):
            read_graph(path, devices=devices)
    options = GraphFileOptions(graph_id="fid" if first else "row number")
    assert edges_of(read_graph(path, None, options, ids)) == chain(*ids)


@pytest.mark.parametrize(
    ("crs", "gap", "edges"), [(4326, 1e-9, 3), (4326, 1e-5, 0), (3857, 1e-3, 3), (3857, 0.1, 0)]
)
def test_borders_that_differ_by_rounding_touch(tmp_path, crs, gap, edges):
    frame = strip(name=list("abcd")).set_crs(crs, allow_override=True)
    frame.geometry = [shapely.box(k + gap, 0, k + 1, 1) for k in range(4)]
    assert len(read_graph(save(frame, tmp_path / "m.gpkg")).edges) == edges


@pytest.mark.parametrize("names", ["abca", "aabc"])
def test_namesakes_with_different_codes_are_a_question(tmp_path, names):
    path = save(strip(name=list(names), code=["11", "17", "12", "15"]), tmp_path / "m.gpkg")
    with pytest.raises(InputError, match=r"'name' is 'a'; so is area 1.*'code'.*--graph-id name"):
        read_graph(path, devices=list("abc"))
    assert read_graph(path, None, GraphFileOptions(graph_id="name"), list("abc")).size == 3


def test_the_parts_of_an_area_and_the_members_of_a_group_are_joined(tmp_path):
    frame = strip(name=list("abca"), size=[1.5, 2, 3, 4], OBJECTID=[1, 2, 3, 4])
    assert len(read_graph(save(frame, tmp_path / "m.gpkg"), devices=list("abc")).edges) == 3
    frame = strip(state=list("aabb"), county=list("wxyz"))
    assert edges_of(read_graph(save(frame, tmp_path / "s.gpkg"), devices=["a", "b"])) == chain(
        *"ab"
    )


def test_a_shapefile_s_encoding_can_be_named(tmp_path):
    names, named = ["Łódź", "Płock", "Toruń", "Ełk"], GraphFileOptions(encoding="cp1250")
    strip(name=names).to_file(path := tmp_path / "m.shp")
    assert edges_of(read_graph(path, None, named)) == chain(*names)
    strip(name=names).to_file(path, encoding="cp1250")
    path.with_suffix(".cpg").write_text("UTF-8")
    with pytest.raises(InputError, match="--encoding"):
        read_graph(path)
    assert edges_of(read_graph(path, None, named)) == chain(*names)


def test_outlines_follow_the_data_s_spelling_and_devices(tmp_path):
    MAP.to_file(tmp_path / "m.gpkg")
    sites = [int(code) for code in CODES[1:]]
    pd.DataFrame({"site": sites, "y": MAP["size"][1:]}).to_csv(tmp_path / "d.csv", index=False)
    paths = {"data": str(tmp_path / "d.csv"), "graph": str(tmp_path / "m.gpkg")}
    options = ReadingOptions(device="site", target=("y",), min_rows=1, **paths)
    outlines = pd.DataFrame(load(World(), options, "linear", Notes())[0].graph.outlines)
    rings = outlines.groupby(["device", "ring"])[["longitude", "latitude"]]
    polygons = rings.apply(lambda ring: shapely.Polygon(ring.to_numpy()))
    signed = polygons.map(lambda one: one.area * (1 if one.exterior.is_ccw else -1))
    expected = dict(zip(map(str, sites), shapely.area(MAP.geometry.to_numpy()[1:]), strict=True))
    assert signed.groupby("device").sum().to_dict() == pytest.approx(expected, rel=1e-2)


def test_detailed_outlines_are_simplified(monkeypatch):
    monkeypatch.setattr(areas, "_MOST_VERTICES", 100)
    discs = geopandas.GeoDataFrame(geometry=[shapely.Point(k, 0).buffer(1, 500) for k in (0, 1)])
    listing = areas.contiguity("m", discs.assign(id=[5, 3]), GraphFileOptions(), (), Notes())
    assert 40 < len(listing.outlines["x"]) <= 100


@pytest.mark.parametrize(
    "graph",
    [MAP, MAP.set_index("code"), MAP.set_index("code").geometry, pd.concat([MAP, MAP]), QUEEN],
    ids=["column", "index", "series", "panel", "W"],
)
@pytest.mark.filterwarnings("ignore:the map has 1 island")
def test_a_map_in_python(graph):
    fit = NetworkFusion(model="mean", lam=0).fit(MAP["size"].to_numpy(), devices=CODES, graph=graph)
    assert set(map(frozenset, zip(fit.edges_["source"], fit.edges_["target"], strict=True))) == set(
        EDGES
    )


def test_two_numberings_are_not_guessed_between(tmp_path):
    MAP.assign(other=sorted(CODES)).to_file(path := tmp_path / "m.gpkg")
    with pytest.raises(InputError, match=r"code \('.*other \('001'\).*--graph-id"):
        read_graph(path, devices=CODES)
    for options in (GraphFileOptions(graph_id="code"), ReadingOptions(device="Code")):
        assert edges_of(read_graph(path, None, options, CODES)) == EDGES


def test_names_that_match_by_chance_are_not_used():
    for frame in (MAP[["geometry"]], MAP.assign(code=[1, 2, 3] + [99] * 10)):
        with pytest.raises(InputError, match="not clear which column"):
            areas.contiguity("m", frame, GraphFileOptions(), [*map(str, range(1, 14))], Notes())


def test_what_is_no_usable_map_is_explained(tmp_path, monkeypatch):
    MAP.to_file(path := tmp_path / "m.gpkg", layer="areas")
    MAP.set_geometry(MAP.representative_point()).to_file(path, layer="points")
    with pytest.raises(InputError, match=r"areas, points.*--sheet"):
        read_graph(path)
    with pytest.raises(InputError, match=r"no polygons.*--nearest"):
        read_graph(path, options=GraphFileOptions(sheet="points"))
    (tmp_path / "cut.json").write_text(MAP.to_json()[:900])
    with pytest.raises(InputError, match="cannot be read as a map"):
        read_graph(tmp_path / "cut.json")
    (tmp_path / "odd.json").write_text(MAP.to_json().replace('"Feature"', '"feature "', 1))
    with pytest.raises(InputError, match="valid Feature"):
        read_graph(tmp_path / "odd.json")
    monkeypatch.setitem(sys.modules, "geopandas", None)
    with pytest.raises(InputError, match=r"fedadmm\[geo\]"):
        read_graph(path)

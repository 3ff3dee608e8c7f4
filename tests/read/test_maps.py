"""Polygons give the graph that libpysal finds, and outlines that a report can draw."""

import sys

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from libpysal.weights import Queen

from fedadmm import NetworkFusion
from fedadmm.data.load import load
from fedadmm.errors import InputError, Notes
from fedadmm.network.world import Solo
from fedadmm.options.reading import GraphFileOptions, ReadingOptions
from fedadmm.read.graphs import areas
from fedadmm.read.graphs.formats import read_graph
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


@pytest.mark.parametrize("name", ["m.shp", "m.shp.zip", "m.geojson", "m.gpkg"])
def test_a_map_gives_its_contiguity_and_names_its_islands(tmp_path, name):
    MAP.to_file(tmp_path / name)
    for devices in ((), CODES[:5]):
        assert edges_of(read_graph(tmp_path / name, notes := Notes(), None, devices)) == EDGES
        assert f"1 island, with no neighbour: {CODES[-1]}." in notes.warnings[0]


def test_outlines_follow_the_data_s_spelling_and_devices(tmp_path):
    MAP.to_file(tmp_path / "m.gpkg")
    sites = [int(code) for code in CODES[1:]]
    pd.DataFrame({"site": sites, "y": MAP["size"][1:]}).to_csv(tmp_path / "d.csv", index=False)
    paths = {"data": str(tmp_path / "d.csv"), "graph": str(tmp_path / "m.gpkg")}
    options = ReadingOptions(device="site", target=("y",), min_rows=1, **paths)
    outlines = pd.DataFrame(load(Solo(), options, "linear", Notes())[0].graph.outlines)
    rings = outlines.groupby(["device", "ring"])[["longitude", "latitude"]]
    polygons = rings.apply(lambda ring: shapely.Polygon(ring.to_numpy()))
    signed = polygons.map(lambda one: one.area * (1 if one.exterior.is_ccw else -1))
    expected = dict(zip(map(str, sites), shapely.area(MAP.geometry.to_numpy()[1:]), strict=True))
    assert signed.groupby("device").sum().to_dict() == pytest.approx(expected, rel=1e-2)


def test_detailed_outlines_are_simplified(monkeypatch):
    monkeypatch.setattr(areas, "_MOST_VERTICES", 100)
    discs = geopandas.GeoDataFrame(geometry=[shapely.Point(k, 0).buffer(1, 500) for k in (0, 1)])
    listing = areas.contiguity("m", discs, GraphFileOptions(), (), Notes())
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
    monkeypatch.setitem(sys.modules, "geopandas", None)
    with pytest.raises(InputError, match=r"fedadmm\[geo\]"):
        read_graph(path)

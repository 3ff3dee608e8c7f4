import csv
import json

import numpy as np
import pytest

from fedadmm.cli.main import main
from fedadmm.read.graphs.formats import read_graph
from tests.launch import fedadmm, shared


def described(capsys, *words):
    assert main(["graph", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_public_files_give_the_counts_of_their_manifest(capsys):
    with open(shared("graphfiles/manifest.tsv"), newline="") as file:
        manifest = list(csv.DictReader(file, delimiter="\t"))
    assert manifest
    for entry in manifest:
        facts = described(capsys, shared(f"graphfiles/{entry['file']}"))
        found = [facts[key] for key in ("nodes", "edges", "self_loops", "both_ways")]
        keys = ("nodes", "edges", "self_loops", "pairs_listed_both_ways")
        assert found == [int(entry[key]) for key in keys], entry["file"]


def test_the_summary_is_printed_once_under_mpirun(tmp_path):
    (tmp_path / "g").write_text("a b\nb a\nc d\nd d\ne\n")
    assert fedadmm("graph", "g", ranks=2, cwd=tmp_path).stdout.splitlines() == [
        "g: edge list",
        "  nodes       5   a, b, c, d, e",
        "  edges       2   0 to 1 per node",
        "  components  3   the largest has 2 of the nodes",
        "  isolated    1   e",
        "Took 1 name alone on a line for nodes, first at g, line 5.",
        "Dropped from g: 1 self-loop, 1 repeated pair.",
    ]


def nearest(tmp_path, capsys, table, *words):
    (tmp_path / "t.csv").write_text(table)
    described(capsys, tmp_path / "t.csv", "--nearest", 1, "--out", tmp_path / "g", *words)
    graph = read_graph(tmp_path / "g")
    return ["".join(graph.named(edge)) for edge in graph.edges]


def test_neighbours_are_found_across_the_date_line_and_the_pole(tmp_path, capsys):
    table = "device,Longitude,Latitude\na,179,0\nb,-179,0\nc,0,89\nd,180,89\ne,0,84\nf,0,83\n"
    assert nearest(tmp_path, capsys, table) == ["ab", "cd", "ef"]


def test_covariates_are_scaled_unless_told_otherwise(tmp_path, capsys):
    table = "device,income,share,k\na,0,0,7\nb,1000,1,7\nc,3000,0,7\nd,4000,1,7\nd,4000,1,7\n"
    words = ["--columns", "income,share,k"]
    assert nearest(tmp_path, capsys, table, *words) == ["ac", "bd"]
    assert nearest(tmp_path, capsys, table, *words, "--distance", "plain") == ["ab", "cd"]


def test_the_weather_stations_give_the_published_graph(tmp_path, capsys):
    words = ["--device", "station", "--nearest", 4, "--out", tmp_path / "g"]
    described(capsys, shared("weather/stations.csv"), *words)
    built, published = read_graph(tmp_path / "g"), read_graph(shared("weather/knn4.edgelist"))
    assert built.names == published.names
    assert np.array_equal(built.edges, published.edges)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--nearest 1", "line 3: 'lat' is '95'"),
        ("--nearest 1 --out t.csv", "would replace"),
        ("--columns lat,lon", "Add --nearest"),
    ],
)
def test_bad_requests_are_explained(tmp_path, capsys, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("device,lat,lon\na,1,1\nb,95,2\n")
    assert main(["graph", "t.csv", *words.split()]) == 2
    assert message in capsys.readouterr().err

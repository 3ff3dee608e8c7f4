import csv
import errno
import os

import networkx as nx
import numpy as np
import pytest

from fedadmm.errors import InputError, RunError
from fedadmm.model.graph import Graph, in_device_order
from fedadmm.read.graphs.formats import read_graph
from fedadmm.read.tables.table import read_table
from fedadmm.store.write import atomic, write_graph, write_table

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", '=HYPERLINK("x","y")']
ORDINARY = ["01001", "-5", "-1.5e3", "New York", "'s-Hertogenbosch", "Zürich", "NA", "1e5", "a-b"]
AWKWARD = ["'=1", "a,b", "a;=b", 'a"b', "a\nb", "#1", "%", "a # b", "../up", "source", "target"]


def test_names_stay_text_and_read_back(tmp_path):
    names = FORMULAS + ORDINARY + AWKWARD
    write_table(tmp_path / "t.csv", {"device": names, "=x": np.arange(len(names))})
    with open(tmp_path / "t.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["device", "'=x"]
    written = [row[0] for row in rows[: len(FORMULAS + ORDINARY)]]
    assert written == ["'" + name for name in FORMULAS] + ORDINARY
    table = read_table(tmp_path / "t.csv")
    assert (table.columns, table.text("device")) == (["device", "=x"], names)


def test_floats_read_back_to_the_last_bit(tmp_path):
    bits = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 5000)
    values = np.append(bits.view(np.float64), [np.nan, np.inf, -np.inf, 5e-324])
    write_table(tmp_path / "t.csv", {"array": values, "list": values.tolist(), "on": values > 0})
    table = read_table(tmp_path / "t.csv")
    for name in ("array", "list"):
        np.testing.assert_array_equal(table.numbers(name, finite=False), values)
    assert (tmp_path / "t.csv").read_text().splitlines()[-4] == ",,0"


def test_a_table_without_rows_keeps_its_header(tmp_path):
    write_table(tmp_path / "t.csv", {"source": [], "weight": np.zeros(0)})
    table = read_table(tmp_path / "t.csv")
    assert (table.columns, table.text("source")) == (["source", "weight"], [])
    assert table.numbers("weight").shape == (0,)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "t").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RunError, match="No space left"), atomic(tmp_path / "t") as file:
        file.write(b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("t", b"old")]


def test_a_place_that_cannot_be_written_is_bad_input(tmp_path):
    for path in (tmp_path / "absent" / "t.csv", tmp_path):
        with pytest.raises(InputError, match="cannot be written"):
            write_table(path, {"a": [1]})


def test_random_graphs_read_back(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    rng = np.random.default_rng(0)
    pools = [FORMULAS + ORDINARY + AWKWARD, list("0123456789"), list("abuvijxy12"), FORMULAS]
    for draw in range(400):
        pool = pools[draw % 4]
        names = in_device_order(rng.choice(pool, rng.integers(1, 6), replace=False).tolist())
        pairs = rng.integers(len(names), size=(rng.integers(8), 2))
        graph = Graph.from_pairs(names, pairs, rng.random(len(pairs)) if draw % 3 else None)
        write_graph(tmp_path / "g", graph)
        read = read_graph(tmp_path / "g")
        assert read.names == names, (tmp_path / "g").read_text()
        assert np.array_equal(read.edges, graph.edges)
        assert np.array_equal(read.weights, graph.weights)


def test_networkx_reads_a_written_graph(tmp_path):
    write_graph(tmp_path / "g", Graph.from_pairs("abc", [[0, 1], [2, 1]], [0.5, 2]))
    edges = nx.read_weighted_edgelist(tmp_path / "g").edges(data="weight")
    assert sorted(edges) == [("a", "b", 0.5), ("b", "c", 2)]

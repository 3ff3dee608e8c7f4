import numpy as np
import pyarrow.csv
import pytest

from fedadmm.cli.main import main
from fedadmm.read.graphs.formats import read_graph
from fedadmm.studies.simulation.simulate import simulate
from tests.launch import ROOT

STATES = ROOT / "graphs" / "us_states.edgelist"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(flags):
    return main(["simulate", *flags.split()])


def read(path):
    return pyarrow.csv.read_csv(path).to_pandas()


def test_the_files_hold_the_draw_exactly():
    assert run("--model poisson --offsets --intercept --seed 4 --out sim") == 0
    drawn = simulate(model="poisson", offsets=True, intercept=True, seed=4)
    data, truth, rows = read("sim/data.csv"), read("sim/truth.csv"), drawn.rows
    np.testing.assert_array_equal(data, np.c_[rows.device, rows.y, rows.offset, rows.x])
    np.testing.assert_array_equal(
        truth, np.c_[np.arange(20), drawn.clusters, drawn.intercepts, drawn.truth]
    )
    np.testing.assert_array_equal(read_graph("sim/graph.edgelist").edges, drawn.graph.edges)


def test_a_table_per_device_on_a_given_graph(tmp_path):
    assert main(["simulate", "--graph", str(STATES), "--per-device", "--out", "sim"]) == 0
    drawn = simulate(read_graph(STATES))
    assert len(list(tmp_path.glob("sim/data/*"))) == 49
    own = drawn.rows.of(drawn.graph.index["TX"])
    np.testing.assert_array_equal(read("sim/data/TX.csv").y, drawn.rows.y[own])


def test_nothing_is_replaced_unasked_and_nothing_stale_remains(tmp_path, capsys):
    assert run("--per-device --out sim") == 0
    assert run("--out sim") == 2
    assert "--overwrite" in capsys.readouterr().err
    assert run("--per-device --devices 6 --overwrite --out sim") == 0
    assert len(list(tmp_path.glob("sim/data/*"))) == 6
    (tmp_path / "data.csv").write_text("mine")
    assert run("--overwrite --out .") == 2
    assert (tmp_path / "data.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("", "--out sim"),
        ("--outliers 0.2 --out sim", "only with --model huber"),
        ("--graph slash --devices 3 --out sim", "only without --graph"),
        ("--graph slash --per-device --out sim", "'../b'"),
        ("--out slash/sim", "cannot be written"),
    ],
)
def test_refusals(flags, text, tmp_path, capsys):
    (tmp_path / "slash").write_text("a ../b\n")
    assert run(flags) == 2
    assert text in capsys.readouterr().err

"""Frames in Python and files on the command line are read alike, and declared types believed."""

import sys
import uuid
from decimal import Decimal

import libpysal
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from fedadmm.data.frames import Arguments
from fedadmm.data.load import load
from fedadmm.data.remarks import check_offset
from fedadmm.errors import InputError, Notes
from fedadmm.estimators.federate import federate
from fedadmm.model.catalog import model_of
from fedadmm.network.world import World
from fedadmm.options.reading import ReadingOptions
from fedadmm.read.tables.table import read_table
from tests.read.test_graph import edges_of

SITE, Y, DOSE = list("aaaaaabbbbbb"), np.arange(12.0) ** 2, [20, 10, 30] * 4


def from_python(X, y=Y, devices=SITE, graph=None, model="linear", **more):
    given, notes = Arguments(X, y, devices, more), Notes()
    return federate(World(), given, model_of(model), notes, graph)[0], notes


def from_file(path, model="linear", **more):
    options = ReadingOptions(data=str(path), device="site", target=("y",), **more)
    return load(World(), options, model, notes := Notes())[0], notes


def saved(tmp_path, **columns):
    pd.DataFrame({"site": SITE, "y": Y} | columns).to_parquet(path := tmp_path / "t.parquet")
    return path


def test_a_frame_and_its_file_give_the_same_rows_and_notes(tmp_path):
    frame = pd.DataFrame({"x": np.sin(Y), "kind": list("uvw") * 4, "one": 1})
    (ours, said), (theirs, told) = from_python(frame), from_file(saved(tmp_path, **frame))
    assert ours.features == theirs.features == ("x", "kind=v", "kind=w", "one")
    assert np.array_equal(ours.rows.x, theirs.rows.x)
    assert said == told and "same in every row: 'one'" in said.warnings[0]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({0: pd.Categorical(DOSE)}),
        pd.DataFrame({0: pd.Categorical(np.array(DOSE) * 1.0, [5.0, 10.0, 20.0, 30.0])}),
        pa.table({"0": pa.array(DOSE).dictionary_encode()}),
        pl.DataFrame({"0": list(map(str, DOSE))}, {"0": pl.Categorical}),
        pl.DataFrame({"0": list(map(str, DOSE))}, {"0": pl.Enum(["10", "20", "30"])}),
    ],
)
def test_a_categorical_of_numbers_is_categorical(frame, tmp_path):
    table = frame.to_arrow() if isinstance(frame, pl.DataFrame) else pa.table(frame)
    table = table.append_column("site", [SITE]).append_column("y", [Y])
    pq.write_table(table, tmp_path / "t.parquet")
    for found, _ in (from_python(frame), from_file(tmp_path / "t.parquet")):
        assert found.features == ("0=20", "0=30")
        assert np.array_equal(found.rows.x, np.equal.outer(DOSE, [20, 30]))


def csv_of(tmp_path, frame):
    frame.assign(site=SITE, y=frame.get("y", Y)).to_csv(path := tmp_path / "t.csv", index=False)
    return path


def test_a_frame_and_its_file_give_the_same_terms(tmp_path):
    frame = pd.DataFrame({"s": ["No", "Yes", "maybe"] * 4, "on": Y > 9})
    ours, notes = from_python(frame)
    assert ours.features == ("s=no", "s=yes", "on")
    assert ours.rows.x[:, 2].tolist() == (Y > 9).tolist()
    assert "--" not in " ".join(notes.facts + notes.warnings)
    for path in (saved(tmp_path, **frame), csv_of(tmp_path, frame)):
        theirs = from_file(path)[0]
        assert theirs.features == ours.features and np.array_equal(theirs.rows.x, ours.rows.x)
    assert from_file(path, categorical=("on",))[0].features[2] == "on=true"
    assert from_python(pd.DataFrame({"c": pd.cut(Y, [-1, 9, 200])}))[0].features == ("c=(9, 200]",)


@pytest.mark.parametrize(
    ("values", "message", "terms"),
    [
        (["EU", "NA"] * 6, "missing in 6 of 12 rows.* 'r' is 'NA'", ("r=NA",)),
        (["1", "few", "many"] * 4, "'r' is 'few'; that is not a number", ("r=few", "r=many")),
        (list("ABCDEFGHIJKK"), "an id, a date or a label", tuple(f"r={c}" for c in "BCDEFGHIJK")),
    ],
)
def test_doubtful_text_is_refused_in_both_unless_it_is_declared(values, message, terms, tmp_path):
    frame = pd.DataFrame({"r": values})
    with pytest.raises(InputError, match=message):
        from_python(frame)
    with pytest.raises(InputError, match=message):
        from_file(csv_of(tmp_path, frame))
    frame = frame.astype("category")
    assert from_python(frame)[0].features == terms
    assert from_file(saved(tmp_path, **frame))[0].features == terms
    with pytest.raises(InputError, match=r"missing in 1 of 12 rows, first at X, row 3"):
        from_python(frame.assign(r=frame.r.mask(Y == 9)))


def test_the_baseline_is_the_first_in_sorted_order_unless_it_is_named(tmp_path):
    grade = pd.Categorical(["low", "mid", "high"] * 4, ["low", "mid", "high"], ordered=True)
    frame, path = pd.DataFrame({"g": grade}), saved(tmp_path, g=grade)
    for found, notes in (from_python(frame), from_file(path)):
        assert found.features == ("g=low", "g=mid")
        assert "declared order puts 'low' first" in notes.warnings[0]
    for found, notes in (
        from_python(frame, baseline={"g": "low"}),
        from_file(path, baseline=("G=low",)),
    ):
        assert found.features == ("g=high", "g=mid") and not notes.warnings
        assert found.rows.x[:3].tolist() == [[0, 0], [0, 1], [1, 0]]
    for wrong, message in [({"g": "top"}, "holds high, low, mid"), ({"h": 1}, "names 'h'")]:
        with pytest.raises(InputError, match=message):
            from_python(frame, baseline=wrong)


def test_both_interfaces_take_the_same_positive_class(tmp_path):
    y, x = np.array(["case", "control", "control"] * 4), np.sin(Y)
    path = saved(tmp_path, y=y, x=x)
    for (found, notes), positive in [
        (from_python(x, y, model="logistic"), "case"),
        (from_file(path, "logistic"), "case"),
        (from_python(x, y, model="logistic", positive="control"), "control"),
        (from_file(path, "logistic", positive="control"), "control"),
    ]:
        assert np.array_equal(found.rows.y, y == positive)
        assert f"is {positive!r}, against" in notes.facts[0] and not notes.warnings
    assert not from_python(x, np.where(y == "case", "yes", "no"), model="logistic")[1].warnings
    assert np.array_equal(from_python(x, x > 0, model="logistic", positive=0)[0].rows.y, x <= 0)
    with pytest.raises(InputError, match="positive is 'ill'"):
        from_python(x, y, model="logistic", positive="ill")


@pytest.mark.parametrize(
    "ids",
    [
        [Decimal("1001"), Decimal("12345678901234567890")],
        [Decimal("0.00"), Decimal("1.10")],
        [uuid.UUID(int=7), uuid.UUID(int=2**100)],
        pd.period_range("2020Q1", periods=2, freq="Q"),
    ],
    ids=["whole decimals", "decimals", "uuid", "period"],
)
def test_ids_are_spelled_as_their_user_sees_them(ids, tmp_path):
    column, names = pd.Series(ids).repeat(6).reset_index(drop=True), set(map(str, ids))
    assert set(from_file(saved(tmp_path, site=column))[0].graph.names) == names
    edges = pd.DataFrame({"source": ids[:1], "target": ids[1:]})
    forms = (
        [column] if isinstance(ids, pd.Index) else [column, pa.chunked_array([pa.array(column)])]
    )
    for devices in forms:
        assert edges_of(from_python(Y, devices=devices, graph=edges)[0].graph) == {
            frozenset(names): 1
        }


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_an_edge_frame_is_read_by_its_column_names(kind):
    edges = kind({"weight": [1.0, 0.1], "km": [5, 9], "source": [1, 2], "target": [2, 3]})
    graph = from_python(Y, devices=[1, 2, 3] * 4, graph=edges)[0].graph
    assert edges_of(graph) == {frozenset("12"): 1, frozenset("23"): 0.1}


def test_a_matrix_without_labels_is_read_in_the_order_of_the_devices():
    ids, chain = [str(k) for k in range(1, 13)], nx.to_numpy_array(nx.path_graph(12))
    for devices in (ids, ids[::-1], sorted(ids)):
        found, notes = from_python(np.sin(Y), devices=devices, graph=chain)
        assert found.graph.names == ids
        assert found.graph.edges.tolist() == [[k, k + 1] for k in range(11)]
        assert any("though the rows run" in text for text in notes.warnings) == (devices != ids)
    labelled = pd.DataFrame(chain, ids, ids)[sorted(ids)][::-1]
    assert edges_of(from_python(Y, devices=ids, graph=labelled)[0].graph) == edges_of(found.graph)


def test_libpysal_s_weights_row_standardized_or_not():
    lists = {"c": ["a", "b"], "a": ["c"], "b": ["c"], "d": []}
    plain, rows = (libpysal.weights.W(lists, silence_warnings=True) for _ in range(2))
    rows.transform = "r"
    for given in (
        plain,
        rows,
        libpysal.graph.Graph.from_W(plain),
        libpysal.graph.Graph.from_W(rows),
    ):
        found, notes = from_python(np.sin(Y), devices=list("dcba") * 3, graph=given)
        assert edges_of(found.graph) == {frozenset("ac"): 1, frozenset("bc"): 1}
        assert not notes.warnings


class Lookup:
    def __getitem__(self, key):
        raise KeyError(key)


@pytest.mark.parametrize("graph", [object(), Lookup(), [([1], [2])], pd.Series([1, 2]), len])
def test_other_objects_are_told_what_a_graph_is(graph):
    with pytest.raises(InputError, match=r"graph must be .* libpysal"):
        from_python(Y, graph=graph)


@pytest.mark.parametrize("code", [".a", ".Z", "._", ".", "#NULL!"])
def test_the_missing_values_of_statistics_packages(code, tmp_path):
    (path := tmp_path / "t.csv").write_text(f"site,y,x,g\na,1,{code},u\na,2,5,{code}\na,3,7,v\n")
    assert from_file(path, drop_missing=True)[0].rows.y.tolist() == [3]


@pytest.mark.parametrize("form", ["dta", "sav", "xport"])
def test_the_files_of_statistics_packages(form, tmp_path, monkeypatch):
    frame = pd.DataFrame(
        {"site": SITE, "y": Y, "x": np.where(Y == 4, np.nan, Y % 5), "g": [1, 2] * 6}
    )
    more = {"variable_value_labels": {"g": {1: "female", 2: "male"}, "x": {0: "never"}}}
    if form == "sav":
        frame["x"], more["missing_ranges"] = frame.x.fillna(99), {"x": [99]}
    getattr(pyreadstat, f"write_{form}")(
        frame, path := tmp_path / "t", **more if form != "xport" else {}
    )
    found = from_file(path, drop_missing=True)[0]
    assert found.features == ("x", "g" if form == "xport" else "g=male")
    assert np.array_equal(found.rows.x[:, 0], Y[Y != 4] % 5)
    (tmp_path / "cut").write_bytes(path.read_bytes()[:150])
    with pytest.raises(InputError, match="cannot be read"):
        read_table(tmp_path / "cut")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r"fedadmm\[stats\]"):
        read_table(path)


def test_a_labelled_indicator_keeps_its_coding(tmp_path):
    frame = pd.DataFrame({"site": SITE, "y": [0, 1, 1] * 4, "x": Y})
    labels = {"y": {0: "healthy", 1: "diseased"}}
    pyreadstat.write_dta(frame, tmp_path / "t.dta", variable_value_labels=labels)
    assert from_file(tmp_path / "t.dta", "logistic")[0].rows.y.tolist() == [0, 1, 1] * 4


def is_doubted(y, offset):
    try:
        check_offset(World(), y, offset, "The offset", notes := Notes())
    except InputError:
        return True
    return bool(notes.warnings)


@pytest.mark.parametrize("span", [(0.01, 1), (0.5, 3), (1, 29), (10, 50), (30, 1e3), (1e4, 1e7)])
def test_an_offset_that_was_not_logged_is_told_from_one_that_was(span):
    rng = np.random.default_rng(0)
    for _ in range(20):
        exposure = rng.uniform(*span, 300)
        y = rng.poisson(20 * exposure / span[1] * np.exp(rng.normal(0, 0.3, 300))) * 1.0
        assert is_doubted(y, exposure)
        assert not is_doubted(y, np.log(exposure))


def test_both_interfaces_name_such_an_offset(tmp_path):
    exposure = np.arange(1.0, 25, 2)
    _, said = from_python(np.sin(Y), 3 * exposure, model="poisson", offset=exposure)
    _, told = from_file(saved(tmp_path, y=3 * exposure, t=exposure), "poisson", offset="t")
    assert "not logged" in said.warnings[0] and "'t' looks like an exposure" in told.warnings[0]
    with pytest.raises(InputError, match="not logged"):
        from_python(np.sin(Y), Y, model="poisson", offset=100 * exposure)

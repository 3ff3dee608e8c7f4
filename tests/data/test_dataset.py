import json

import numpy as np
import pandas as pd
import pytest

from fedadmm.data.load import load
from fedadmm.data.new_rows import read_new_rows
from fedadmm.data.schema import Schema
from fedadmm.errors import InputError, Notes
from fedadmm.network.world import World
from fedadmm.options.declare import checked
from fedadmm.options.reading import ReadingOptions
from tests.launch import shared

SITES = """\
site,y,x,kind
02,1,0.5,red
01,0,1.5,blue
02,1,2.5,green
10,0,3.5,red
01,1,4.5,red
01,0,5.5,blue
"""


@pytest.fixture
def loaded(tmp_path):
    def run(data=SITES, model="linear", edges=None, **given):
        path = tmp_path / "data"
        if isinstance(data, dict):
            path.mkdir()
            for name, text in data.items():
                (path / name).write_text(text)
        else:
            path.write_text(data)
            given.setdefault("device", "site")
        if edges is not None:
            given["graph"] = tmp_path / "graph"
            given["graph"].write_text(edges)
        options = checked(ReadingOptions, {"data": path, "target": "y", **given})
        return *load(World(), options, model, notes := Notes()), notes

    return run


def said(notes):
    return " ".join(notes.facts + notes.warnings)


def test_rows_are_grouped_by_device_and_text_becomes_indicators(loaded):
    federation, schema, notes = loaded()
    assert federation.graph.names == ["01", "02", "10"]
    assert schema.features == federation.features == ("x", "kind=green", "kind=red")
    assert federation.rows.starts.tolist() == [0, 3, 5, 6]
    assert federation.rows.y.tolist() == [0, 1, 0, 1, 1, 0]
    x = [[1.5, 0, 0], [4.5, 0, 1], [5.5, 0, 0], [0.5, 0, 1], [2.5, 1, 0], [3.5, 0, 1]]
    assert federation.rows.x.tolist() == x
    assert "baseline blue" in said(notes)
    assert Schema.from_json(json.loads(json.dumps(schema.to_json()))) == schema


def test_columns_take_the_roles_that_flags_give_them(loaded):
    data = ",Site,Y,a,b,o,w,day\n0,u,1,1,5,.1,2,mon\n1,u,2,2,4,.2,0,tue\n2,v,3,4,5,.3,1,mon\n"
    data += "3,v,4,8,7,.4,1,wed\n"
    federation, schema, notes = loaded(data, offset="o", row_weight="w", fold_by="day")
    rows = federation.rows
    assert schema.features == ("a", "b")
    assert (rows.offset.tolist(), rows.weight.tolist()) == ([0.1, 0.3, 0.4], [2, 1, 1])
    assert rows.group[0] == rows.group[1] != rows.group[2]
    assert "'w' is 0: 1" in said(notes)
    assert loaded(data, features="B,a", categorical="b")[1].features == ("b=5", "b=7", "a")
    rows = loaded(data, "mean", target="b,a")[0].rows
    assert (rows.x.tolist(), rows.y.any()) == ([[5, 1], [4, 2], [5, 4], [7, 8]], False)


@pytest.mark.parametrize(
    "labels",
    ["0 1", "-1 +1", "1 2", "9 10", "no yes", "false true", "Control Case", "benign malignant"],
)
def test_any_two_labels_are_a_binary_target(loaded, labels):
    no, yes = labels.split()
    data = f"site,y\na,{yes}\na,{no}\na,{yes.upper()}\n"
    federation, schema, notes = loaded(data, "logistic")
    assert (federation.rows.y.tolist(), schema.classes[0]) == ([1, 0, 1], no)
    assert (f"positive class of 'y' is {yes.lower()!r}" in said(notes).lower()) == (labels != "0 1")
    assert loaded(data, "logistic", positive=no)[0].rows.y.tolist() == [0, 1, 0]


def test_a_baseline_may_be_named_for_a_column_with_an_equals_sign(loaded):
    data = SITES.replace("kind", "Pain (choice=Back)").replace("red", ">=3")
    features = loaded(data, baseline="Pain (choice=Back)=green")[1].features
    assert features == ("x", "Pain (choice=Back)=>=3", "Pain (choice=Back)=blue")


def test_graph_and_data_are_matched_and_joined(loaded):
    federation, _, notes = loaded(edges="1 2.0 3\n2.0 7 1\n")
    graph = federation.graph
    assert (graph.names, graph.edges.tolist()) == (["01", "02", "7", "10"], [[0, 1], [1, 2]])
    assert (graph.weights.tolist(), federation.rows.sizes.tolist()) == ([3, 1], [3, 2, 0, 1])
    assert "'1' is '01'" in said(notes)
    assert "1 of the data's 3 devices (10)" in notes.warnings[0]
    assert "1 of 4 devices (7)" in notes.warnings[1]
    assert len(loaded(graph="complete")[0].graph.edges) == 3


def test_ids_match_as_numpy_and_r_write_them(loaded):
    graph = loaded("site,y\n1e+05,1\n02,2\n", edges=f"{2:.18e} 100000\n")[0].graph
    assert (graph.names, graph.edges.tolist()) == (["02", "1e+05"], [[0, 1]])


def test_a_missing_name_and_the_target_s_copy_are_suspected(loaded):
    data = "site,y,won,x\n" + "a,1,no,1\nNA,0,yes,0\n" * 5 + "a,1,no,0\n"
    placeholder, leak = loaded(data, "logistic", as_given=True)[2].warnings
    assert "'NA'. If that marks a missing name" in placeholder
    assert "The target under another name: 'won=yes'." in leak


def test_many_names_are_cleaned_as_few_are(loaded):
    rows = "".join(f"d{u},1\n" for u in range(1500))
    assert loaded(f"site,y\n{rows}")[0].graph.size == 1500
    assert loaded(f"site,y\n{rows}d7 ,1\n")[0].graph.size == 1500


def test_a_long_column_of_ids_is_refused(loaded):
    with pytest.raises(InputError, match="'who' is text with too many different values"):
        loaded("site,y,who\n" + "".join(f"a,1,p{i}\n" for i in range(30_000)))


def test_min_rows_removes_devices_before_their_rows_can_matter(loaded):
    federation, schema, _ = loaded(SITES + "10,oops,,grey\n", edges="01 02\n02 7\n", min_rows=3)
    assert (federation.graph.names, schema.features) == (["01"], ("x", "kind=red"))


def test_a_device_outside_the_graph_matters_only_if_it_stays(loaded):
    assert not loaded(edges="01 02\n", min_rows=2)[2].warnings
    assert "1 of the 3 devices (10)" in loaded(edges="01 02\n", min_rows=1)[2].warnings[0]


def test_programs_spell_levels_differently(loaded):
    files = {
        "r.csv": "y,on,k\n1,TRUE,1\n0,FALSE,2\n",
        "py.csv": "y,on,k\n1,True,1.0\n0,False,2.0\n",
    }
    assert loaded(files, categorical="k", min_count=0)[1].features == ("on", "k=2")


def test_constants_copies_ids_and_taken_names_are_reported(loaded):
    rows = "".join(f"a,{i % 3},7,{i * i},{i * i},{i},{i % 2},{i % 4}\n" for i in range(12))
    _, schema, notes = loaded("site,y,c,a,b,n,intercept,device\n" + rows)
    assert schema.features == ("c", "a", "b", "n", "intercept_", "device_")
    for text in ("same in every row: 'c'", "'a' = 'b'", "row number: 'n'", "called 'intercept_'"):
        assert text in said(notes)


@pytest.mark.parametrize(
    ("data", "given", "message"),
    [
        (SITES.replace("3.5", "3.5x"), {}, r"line 5: 'x' is '3.5x'; that is not a number"),
        (SITES.replace("3.5", "-inf"), {}, "line 5: 'x' is '-inf'"),
        (SITES.replace("3.5", "NA"), {}, r"1 of 6 rows.*line 5.*x 1.*10 1 of 1.*--drop-missing"),
        (SITES.replace("green", "."), {}, r"line 4, where 'kind' is '\.'"),
        (SITES.replace("10,", ","), {}, "By column: site 1"),
        (SITES.replace("10,0", "10,-1"), {"model": "poisson"}, "line 5: .* cannot be negative"),
        (SITES.replace("10,0", "10,2"), {"model": "logistic"}, "line 5: .* two labels"),
        ("site,y\na,1\nb,1\n", {"model": "logistic"}, "with one class"),
        (SITES, {"model": "logistic", "positive": "yes"}, "holds '0', '1'"),
        (SITES, {"target": "kind"}, "--model logistic"),
        (SITES, {"target": "y,x"}, "one --target"),
        (SITES, {"target": ""}, "--target COL"),
        (SITES, {"device": None}, "--device COL"),
        (SITES, {"device": "sites"}, r"\(--device\). Did you mean 'site'"),
        (SITES, {"ignore": "knd"}, r"\(--ignore\). Did you mean 'kind'"),
        (SITES, {"features": "x,y"}, "second role"),
        (SITES, {"min_rows": 4}, "removes every device"),
        (SITES, {"owners": "visible"}, "needs a folder"),
        (SITES, {"edges": "AL FL\n"}, "The data have '01'.*the graph has 'AL'"),
        ("site,y\n", {}, "no row"),
        ("site,y,who\n" + "".join(f"a,1,p{i}\n" for i in range(9)), {}, "'who' is text with 9"),
        ("site,y,name\n" + "1,0,A\n2,0,B\n3,0,C\n" * 3, {}, "'name' has one value per device"),
        ("site,y,rate\n" + "a,0,5%\na,1,10%\n" * 3, {}, "plain numbers"),
        ({}, {}, "holds no table"),
        ({"a.csv": "y\n1\n", "a.tsv": "y\n1\n"}, {}, "Keep one"),
        ({"a.csv": "y,x\n1,2\n", "b.csv": "y\n1\n"}, {}, r"b.csv has no column 'x', as .*a.csv"),
        ({"a.csv": "y\n1\n", "b.csv": "y,x\n1,2\n"}, {}, r"b.csv has a column 'x'"),
        ({"a.csv": "y,x\n1,2\n", "b.csv": "y,x\n1,low\n"}, {}, r"b.csv, line 2: 'x' is 'low'"),
        ({"part.csv": SITES}, {"device": "site"}, "several devices"),
    ],
)
def test_bad_data_are_explained(loaded, data, given, message):
    with pytest.raises(InputError, match=message):
        loaded(data, **given)


def test_the_edges_of_a_complete_graph_on_100_000_devices_are_refused(loaded):
    rows = "".join(f"{u},{u % 7},{u % 5}\n" for u in range(100_000))
    graph = loaded("site,y,x\n" + rows, graph="complete")[0].graph
    with pytest.raises(InputError, match=r"4,999,950,000 edges.*--nearest"):
        graph.keeping_edges(graph.weights > 0)


def test_a_folder_of_unlike_files_gives_the_rows_of_one_file(loaded, tmp_path):
    whole, schema, _ = loaded()
    (tmp_path / "data").unlink()
    files = {
        "01.csv": "y,x,kind,device\n0,1.5,blue,1\n1,4.5,red,1\n0,5.5,blue,1\n",
        "02.CSV": "Site two\n\nKIND;X;Y\nred;0,5;1\ngreen;2,5;1\n",
        "10.tsv": "x\tkind\ty\n3.5\tred\t0\n",
        "11.csv": "y,x,kind\n",
        "README.txt": "Not a table.",
    }
    parts, other, notes = loaded(files, min_rows=1, min_count=0)
    assert (parts.graph.names, other.features) == (whole.graph.names, schema.features)
    assert parts.rows.x.tolist() == whole.rows.x.tolist()
    assert "README.txt" in said(notes)


def test_dropping_the_heart_data_s_gaps_is_told_in_full():
    path = shared("heart/heart_with_missing.csv")
    given = {"data": path, "device": "hospital", "target": "disease"}
    with pytest.raises(InputError, match=r"621 of 920 rows.*ca 611.*hungarian 293 of 294"):
        load(World(), checked(ReadingOptions, given), "logistic", Notes())
    options = checked(ReadingOptions, {**given, "drop_missing": True})
    federation, schema = load(World(), options, "logistic", notes := Notes())
    assert "299 of 920 rows, 297 of them from cleveland" in notes.warnings[0]
    complete = pd.read_csv(path).dropna().sort_values("hospital", kind="stable")
    np.testing.assert_array_equal(federation.rows.x, complete[list(schema.features)])


def test_new_rows_are_encoded_as_the_fit_s_were(loaded, tmp_path):
    schema, path = loaded()[1], tmp_path / "new.csv"
    path.write_text("Kind;X;Site\nRed;1,5;10\nblue;2;01\n")
    new = read_new_rows(path, schema, Notes())
    assert (new.devices, new.x.tolist()) == (["10", "01"], [[1.5, 0, 1], [2, 0, 0]])
    path.write_text("site,x,kind\n01,1,red\n01,2,grey\n")
    with pytest.raises(InputError, match="line 3: 'kind' is 'grey'; the fit saw only 'blue'"):
        read_new_rows(path, schema, Notes())
    path.write_text("site,x,kind\n01,1,red\n01,2,\n")
    with pytest.raises(InputError, match=r"line 3. By column: kind 1"):
        read_new_rows(path, schema, Notes())
    x = read_new_rows(path, schema, Notes(), allow_missing=True).x
    np.testing.assert_array_equal(x, [[1, 0, 1], [np.nan] * 3])


def test_new_rows_from_a_folder(loaded, tmp_path):
    schema = loaded(offset="x")[1]
    (tmp_path / "new").mkdir()
    for name in ("10", "02"):
        (tmp_path / "new" / f"{name}.csv").write_text(f"kind,x\ngreen,{name}\n")
    new = read_new_rows(tmp_path / "new", schema, Notes())
    assert (new.devices, new.offset.tolist()) == (["02", "10"], [2, 10])
    assert new.x.tolist() == [[1, 0], [1, 0]]


def test_least_squares_on_a_binary_target_is_pointed_out(loaded):
    assert "add --model logistic" in said(loaded()[2])
    assert "--model" not in said(loaded(model="logistic")[2])
    assert "--model" not in said(loaded(SITES + "01,2,1,red\n")[2])

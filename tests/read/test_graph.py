import gzip

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io

from fedadmm.errors import InputError, Notes
from fedadmm.options.reading import GraphFileOptions
from fedadmm.read.graphs.formats import read_graph
from tests.read.test_table import workbook


def edges_of(graph):
    ends = (frozenset(graph.named(edge)) for edge in graph.edges)
    return dict(zip(ends, graph.weights.tolist(), strict=True))


def read(tmp_path, text, notes=None, **options):
    (tmp_path / "g").write_text(text, encoding="utf-8")
    return read_graph(tmp_path / "g", notes, GraphFileOptions(**options))


def write_gal(graph, path):
    lines = [f"{u} {graph.degree(u)}\n{' '.join(graph[u])}" for u in graph]
    path.write_text("\n".join([f"0 {len(graph)} layer ID", *lines]))


def write_windows(graph, path):
    text = nx.to_pandas_edgelist(graph).to_csv(sep=";", decimal=",", lineterminator="\r\n")
    path.write_bytes(gzip.compress(text.encode("utf-8-sig")))


def write_gephi(graph, path):
    table = nx.to_pandas_edgelist(graph).rename(columns=str.title)
    table.insert(2, "Type", "Undirected")
    table.insert(3, "Id", range(len(table)))
    table.to_csv(path, index=False)


def write_xlsx(frame, path):
    with open(path, "wb") as file:
        frame.to_excel(file, engine="openpyxl")


def write_matrix_market(matrix, path):
    with open(path, "wb") as file:
        scipy.io.mmwrite(file, matrix)


NUMBERED = [str(u) for u in range(1, 10)]
WORDS = ["01001", "AL", "Zürich", "site1", "site2", "7", "x", "y", "St.Louis"]
PHRASES = ["New York", "Du Bois, W. E. B.", 'the "old" one', "a;b", "1", "Côte d'Or", "Ohio"]
# A writer, the names that its format can hold, and whether it keeps weights.
FORMS = {
    "plain": (lambda g, p: nx.write_edgelist(g, p, data=False), WORDS, False),
    "weights": (lambda g, p: nx.write_weighted_edgelist(g, p), WORDS, True),
    "both ways": (lambda g, p: nx.write_weighted_edgelist(g.to_directed(), p), NUMBERED, True),
    "dictionaries": (lambda g, p: nx.write_edgelist(g, p), WORDS, True),
    "commas and dictionaries": (lambda g, p: nx.write_edgelist(g, p, delimiter=","), WORDS, True),
    "tabs": (lambda g, p: nx.write_weighted_edgelist(g, p, delimiter="\t"), PHRASES, True),
    "pandas": (lambda g, p: nx.to_pandas_edgelist(g).to_csv(p), PHRASES, True),
    "quotes and spaces": (lambda g, p: nx.to_pandas_edgelist(g).to_csv(p, sep=" "), PHRASES, True),
    "windows": (write_windows, PHRASES, True),
    "gephi": (write_gephi, PHRASES, True),
    "parquet": (lambda g, p: nx.to_pandas_edgelist(g).to_parquet(p), PHRASES, True),
    "xlsx": (lambda g, p: write_xlsx(nx.to_pandas_edgelist(g), p), PHRASES, True),
    "matrix": (lambda g, p: nx.to_pandas_adjacency(g).to_csv(p), PHRASES, True),
    "printed matrix": (
        lambda g, p: p.write_text(nx.to_pandas_adjacency(g).to_string()),
        WORDS,
        True,
    ),
    "parquet matrix": (
        lambda g, p: nx.to_pandas_adjacency(g).reset_index().to_parquet(p),
        WORDS,
        True,
    ),
    "xlsx matrix": (lambda g, p: write_xlsx(nx.to_pandas_adjacency(g), p), NUMBERED, True),
    "mtx": (lambda g, p: write_matrix_market(nx.to_scipy_sparse_array(g), p), NUMBERED, True),
    "dense mtx": (lambda g, p: write_matrix_market(nx.to_numpy_array(g), p), NUMBERED, True),
    "gal": (write_gal, WORDS, False),
    "graphml": (nx.write_graphml, PHRASES, True),
    "gml": (nx.write_gml, PHRASES, True),
}


@pytest.mark.parametrize("form", FORMS)
def test_random_graphs_read_back(tmp_path, form):
    write, pool, weighted = FORMS[form]
    rng = np.random.default_rng(0)
    for draw in range(5 if "xlsx" in form else 25):
        size = rng.integers(3, len(pool) + 1)
        names = pool[:size] if pool is NUMBERED else rng.permutation(pool)[:size].tolist()
        graph = nx.empty_graph(names)
        for u in range(1, size):
            for v in rng.integers(u, size=2):
                graph.add_edge(names[u], names[v], weight=rng.integers(1, 40).item() / 8)
        write(graph, tmp_path / "g")
        expected = {frozenset(e): w if weighted else 1 for *e, w in graph.edges(data="weight")}
        found = read_graph(tmp_path / "g")
        assert (edges_of(found), set(found.names)) == (expected, set(names)), draw


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("# a comment\n% another\n\na b # why\nb\tc\n  c   a  \n", "a-b b-c a-c"),
        ("a b\nb a\na b\nb b\n", "a-b"),
        ("left right\n1 2\n2 3\n", "1-2 2-3"),
        ("node1,node2\na,b\n", "a-b"),
        ("state|neighbor\na|b\n", "a-b"),
        ("site1 site2\nsite3 site4\n", "site1-site2 site3-site4"),
        ("a1 a2\nb1 b2\n", "a1-a2 b1-b2"),
        ("hub 1\n1 2\n", "hub-1 1-2"),
        ("weight,to,from\n1,a,b\n", "a-b"),
        ("source,target,distance\na,b,70\n", "a-b"),
        ("Borders, 2024\n\nsource,target\na,b\n", "a-b"),
        ('"from" "to"\n"1" "a" "b"\n"2" "b" "c"\n', "a-b b-c"),
        (",0,1\n0,a,b\n1,b,c\n", "a-b b-c"),
        ("0,1\n1,2\n", "0-1 1-2"),
        ('"from" "to"\n"7" 1 2\n"3" 2 5\n', "1-2 2-5"),
        ("from\tto\n2\ta\tb\n9\tb\tc\n", "a-b b-c"),
        ("4\n1 2 2 3\n2 1 1\n3 1 1\n4 0\n", "1-2 1-3"),
        ("0 3 towns KEY\na b 12.5\nb a 12.5\nb c 800\n", "a-b b-c"),
        ("1 2 towns KEY\na b 12.5\n", "a-b"),
        ("<a> <b>\n<b> graphml\n", "<a>-<b> <b>-graphml"),
        ('Creator "y"\n  graph [ node [ id 1 ] node [ id 2 ] edge [ source 1 target 2 ] ]', "1-2"),
        ('"V1" "V2" "V3"\n"a" 0 1 0\n"b" 0.5 0 0.5\n"c" 0 1 0\n', "a-b b-c"),
        ('"","V1","V2","V3"\n"1",0,1,0\n"2",1,0,1\n"3",0,1,0\n', "1-2 2-3"),
        ('"","a.b","X7"\n"a/b",0,1\n"7",1,0\n', "a/b-7"),
        ("0 1 1\n1 2 1\n2 0 1\n", "0-1 1-2 0-2"),
        ("% sym unweighted\n1 2 1 1100000000\n2 3 1 1200000000\n", "1-2 2-3"),
        ("a b {}\nb c {'color': 'red', 'max_weight': 3}\n", "a-b b-c"),
        ("a b {'weight': np.float64(1.0), 'x': 2}\nb c {}\n", "a-b b-c"),
        (",a,b,c\na,,1,\nb,,,1\nc,,,\n", "a-b b-c"),
        (",a,b\na,FALSE,TRUE\nb,TRUE,FALSE\n", "a-b"),
        ("a;b;c\na;0\nb;1;0\nc;0;1;0\n", "a-b b-c"),
        ("a,b\0\nb,c\n", "a-b b-c"),
        ('"","X1","X2"\n"1",0,1\n"2",1,0\n', "1-2"),
        ("3\n1 1\n2\n2 1\n1\n3 0\n\n", "1-2"),
        ("1 -- 2\n2 -> 3;\n", "1-2 2-3"),
        ("a,b # why\nb,c\n", "a-b b-c"),
        ("a b #why\nb c % why\nc #d\n", "a-b b-c c-#d"),
        ("1,2.0\n2,3.0\n", "1-2 2-3"),
        ("fips,neighbor_fips\n01,02\n", "01-02"),
        ("hospital,partner\na,b\nb,c\n", "a-b b-c"),
        ("a,b,c,d\n0,1,1,0\n1,0,0,1\n1,0,0,0\n0,1,0,0\n", "a-b a-c b-d"),
        ("Borders\n,a,b,c,d\na,0,1,1,0\nb,1,0,0,1\nc,1,0,0,0\nd,0,1,0,0\n", "a-b a-c b-d"),
    ],
)
def test_forms_written_by_hand(tmp_path, text, edges):
    expected = {frozenset(edge.split("-")): 1 for edge in edges.split()}
    assert edges_of(read(tmp_path, text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a b 1\nb c 1\nb a 2\n", r"line 3: the edge b – a has the weight 2, but 1 at .*line 1"),
        ("a b 1\n\nb c -1\n", "line 3: the edge b – c has the weight -1"),
        ("a b 1\nb c inf\n", "line 2: .* the weight inf"),
        ("a,b,1\nb,c,\n", "not clear what the third field"),
        ("a b {'weight': __import__('os').getpid()}\n", "line 1"),
        ("Ohio Indiana\nNew York Vermont\n", "line 2: .* Put quotes around names with spaces"),
        ("1 2 3 4\n2 1\n3 1\n", "--graph-format adjlist"),
        ("1 2 3\n2 1\n3 1\n", "--graph-format adjlist"),
        ("0 1 0\n1 0 1\n0 1 0\n", "adjacency matrix without names"),
        (",a,b,c,d\na,0,1,0,0\nb,1,0,0,0\nc,0,0,0,1\ne,0,0,1,0\n", "one side only: 'd', 'e'"),
        (",a,b\na,0,x\nb,1,0\n", "line 2: 'b' is 'x'; give a weight"),
        ("source,target\na,b\n,c\n", "line 3: a name is missing"),
        ("target,weight\na,1\nb,2\n", "Call them source and target"),
        ("0,a,b\n1,b,c\n2,c,d\n3,d,a\n", "as row numbers do"),
        ("2\na 1\n\u200b\n\u200b 1\na\n", "name"),
        ("site,lat,lon\na,1.5,2.5\nb,2.5,3.5\n", "holds coordinates.*--nearest"),
        ('a,b,5\nb,c,"1,200"\n', "line 2: 'weight' is '1,200'.*--decimal"),
        ('a "b\nc d\n', "line 1: a quote"),
        ("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2\n", "2 entries and has 1"),
        ("%%MatrixMarket matrix coordinate pattern general\n3 3 1\n1 4\n", "line 3: .* 1 to 3"),
        ("%%MatrixMarket matrix coordinate real general\n3 3 1\n1 2 2x\n", "line 3: .* no number"),
        ("%%MatrixMarket matrix coordinate real general\n3 3 1\n3 1.5 2\n", "line 3: .* 1 to 3"),
        ("%%MatrixMarket matrix array real symmetric\n2 2\n0\n1\n", "3 entries and has 2"),
        ("%%MatrixMarket matrix coordinate real general\n999999999 999999999 0\n", "the limit"),
        ("graph [ node [ id 1 ] edge [ source 1 target 2 ] ]", "undefined target '2'"),
        ("<graphml><node id='1'/><edge source='1' target='2'/></graphml>", "'2' is not the id"),
        ("graph [ node [ id 1 ]", "expected ']', found EOF"),
        ("<graphml><graph><node id='a'></graph>", "not well-formed"),
        ('<!DOCTYPE graphml [<!ENTITY a "b">]><graphml/>', "declares an XML entity"),
        ("(1, 2)\n(2, 3)\n", "in Python's or R's notation"),
        ("'a' 'b' 1\n'b' 'c' 1\n", "in Python's or R's notation"),
        ("     [,1] [,2]\n[1,]    0    1\n[2,]    1    0\n", "in Python's or R's notation"),
        ('{"nodes": [], "links": []}', "is JSON"),
        ("*Vertices 2\n1 a\n2 b\n*Edges\n1 2\n", "Pajek"),
        ("3\n1 2 2 3\n2 1 1\n", "announces 3 nodes and lists 2"),
        ("5\n1 2 2 3\n2 1 1\n3 1 1\n4 1 5\n5 2 4\n", "line 6: an INLA graph"),
        ('<gexf>\n<node id="1"/>\n</gexf>', "is XML"),
        ("% bip unweighted\n1 1\n1 2\n", "bipartite"),
    ],
)
def test_doubtful_and_bad_files_are_explained(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        'Creator "x"\ngraph\n[ # a "note\nnode [ id 01 ] node [ id 2 ]\n'
        "edge [ source 01 target 2 Weight 5e-1 my.key 0 ] edge [ source 01 target 2 weight .5 ] ]",
        "<graphml><key id='w' attr.name='weight'><default>0.5</default></key><graph>"
        "<node id='01'><graph><node id='2'/></graph></node>"
        "<edge source='01' target='2' directed='true'/></graph></graphml>",
    ],
)
def test_markup_that_networkx_alone_would_misread(tmp_path, text):
    assert edges_of(read(tmp_path, text)) == {frozenset(["01", "2"]): 0.5}


def test_matrix_market_as_people_type_it(tmp_path):
    text = "%matrixmarket matrix coordinate integer symmetric\n\n2 2 1\n% why\n 2.0\t1 +1,5 "
    assert edges_of(read(tmp_path, text)) == {frozenset("12"): 1.5}


def test_one_entry_shows_the_decimal_mark_of_a_whole_matrix(tmp_path):
    for mark in ".,":
        text = ";a;b;c\na;0\nb;0_5;0\nc;0;1_125;0\n".replace("_", mark)
        assert edges_of(read(tmp_path, text)) == {frozenset("ab"): 0.5, frozenset("bc"): 1.125}
    with pytest.raises(InputError, match=r"line 3: 'a' is '1,125'.*--decimal"):
        read(tmp_path, "\ta\tb\na\t0\nb\t1,125\t0\n")


def test_flags_settle_doubts(tmp_path):
    assert len(read(tmp_path, "1 2 3 4\n2 1\n5\n", graph_format="adjlist").edges) == 3
    assert read(tmp_path, "left right\n1 2\n", graph_header="no").size == 4
    assert read(tmp_path, "left right\na b\n", graph_header="yes").size == 2
    assert read(tmp_path, "a b 1\nb a -2\n", ignore_weights=True).weights.tolist() == [1]


def test_the_flags_of_tables_serve_graphs_too(tmp_path):
    assert read(tmp_path, "a\tb\t1,200\n", decimal="point").weights.tolist() == [1200]
    assert read(tmp_path, "a\tb\t1,200\n", decimal="comma").weights.tolist() == [1.2]
    for encoding in ("cp1250", "utf-8"):
        (tmp_path / "g").write_text("Łódź Płock\n", encoding=encoding)
        graph = read_graph(tmp_path / "g", options=GraphFileOptions(encoding="cp1250"))
        assert graph.names == ["Płock", "Łódź"]


def test_the_sheet_that_holds_the_graph_is_found_or_asked_for(tmp_path):
    path, data = tmp_path / "g.xlsx", [["site", "y"], ["a", 1]]
    path.write_bytes(workbook(about=[["Read me"]], data=data, links=[["from", "to"], ["a", "b"]]))
    assert read_graph(path, options=GraphFileOptions(sheet="data")).names == ["a", "b"]
    path.write_bytes(workbook(data=data, links=[["a", "b"]]))
    with pytest.raises(InputError, match=r"'data', 'links'.*--sheet"):
        read_graph(path)
    assert read_graph(path, options=GraphFileOptions(sheet="links")).names == ["a", "b"]


def test_names_with_a_number_sign_are_not_cut(tmp_path):
    assert read(tmp_path, "Ward # a,Ward # c\nHub,Unit #3\n").size == 4
    assert read(tmp_path, "Hub,Ward # 2\nHub,Ward # 3\n").names == ["Hub", "Ward # 2", "Ward # 3"]


def test_known_devices_tell_an_edge_from_a_header(tmp_path):
    (tmp_path / "g").write_text("left right\n1 2\n")
    assert read_graph(tmp_path / "g", devices=["left", "right", "1"]).size == 4
    (tmp_path / "g").write_text("hospital,partner\nnorth,south\n")
    assert read_graph(tmp_path / "g", devices=["North", "South"]).names == ["north", "south"]


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("0,1,2\n1,2,3\n2,5,4\n3,4,5\n", "as row numbers do"),
        ("school,twin\na,b\nb,c\n", "for an edge. If it names the columns, add --graph-header yes"),
        ("from,to\n1,NA\n1,2\n", "'NA'. If that marks a missing name"),
        ("4 4\n0 1\n1 2\n2 3\n3 0\n", "numbers of nodes and edges"),
        ("source,target\na,b\n#c,d\n", "line 3. A name that begins with #"),
    ],
)
def test_a_likely_reading_is_taken_and_the_other_is_named(tmp_path, text, remark):
    read(tmp_path, text, notes := Notes())
    assert remark in " ".join(notes.facts + notes.warnings)


def test_what_was_assumed_is_said(tmp_path):
    read(tmp_path, "a b 2\nb a 2\nc c 1\nb c 0\nA b 1\n", notes := Notes())
    assert "1 self-loop, 1 repeated pair" in notes.facts[0]
    assert "third column" in notes.facts[1]
    assert "--ignore-weights" in notes.facts[1]
    assert "'A' and 'a'" in notes.warnings[0]
    assert "weight is 0 on 1 edge" in notes.warnings[1]


def test_a_matrix_of_distances_is_suspected(tmp_path):
    distances = np.abs(np.subtract.outer(range(4), range(4)))
    read(tmp_path, pd.DataFrame(distances, list("abcd"), list("abcd")).to_csv(), notes := Notes())
    assert "look like distances" in notes.mistakes[0]


@pytest.mark.parametrize("odd", ["7", "07"])
def test_many_numerals_keep_their_spelling(tmp_path, odd):
    pairs = [(str(u), str(u + 1)) for u in range(10, 20_000, 2)] * 2 + [(odd, "11")]
    (path := tmp_path / "g").write_text("".join(f"{u} {v}\n" for u, v in pairs))
    assert edges_of(read_graph(path)) == dict.fromkeys(map(frozenset, pairs), 1)


def test_a_file_without_edges_is_an_empty_graph(tmp_path):
    for text in ("", "# nothing\n", "source,target\n"):
        assert read(tmp_path, text, notes := Notes()).size == 0
        assert "has no edges" in notes.mistakes[0]


@pytest.mark.parametrize(
    "text",
    [
        "Ohio Indiana\nNew York Vermont\n",
        "4 4\n2 3\n1 3\n1 2 4\n3\n",  # METIS: line i lists the neighbours of i
        "a b 0.5 0.25\nb c 0.75 2\n",
        "1 2 3 4\n1 3 4 5\n",
        "0 1 0 0\n1 0 1 0\n0 1 0 1\n0 0 1 0\n",
    ],
)
def test_lines_that_are_no_edges_are_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"Put quotes|matrix without names"):
        read(tmp_path, text)


def test_geoda_weights(tmp_path):
    text = "0 4 towns KEY\n1 1 1\n1 2 0.5\n2 1 0.25\n2 3 0.75\n"
    kernel = read(tmp_path, text, graph_format="kwt")
    assert edges_of(kernel) == {frozenset("12"): 0.5, frozenset("23"): 0.75}
    distances = read(tmp_path, text, notes := Notes())
    assert (distances.names, distances.weights.tolist()) == (list("1234"), [1, 1])
    assert "for distances" in " ".join(notes.facts)


@pytest.mark.parametrize(
    ("key", "datum"),
    [
        ("attr.name='name'", "{}"),
        ("attr.name='id'", "{}"),
        (
            "yfiles.type='nodegraphics'",
            "<y:Shape><y:NodeLabel>{}<y:Model/></y:NodeLabel></y:Shape>",
        ),
    ],
)
def test_the_labels_of_igraph_and_yed(tmp_path, key, datum):
    nodes = (
        f"<node id='n{k}'><data key='d'>{datum.format(n)}</data></node>"
        for k, n in enumerate("cab")
    )
    text = f"<graphml xmlns:y='y'><key id='d' for='node' {key}/><graph>{''.join(nodes)}"
    graph = read(tmp_path, text + "<edge source='n0' target='n1'/></graph></graphml>")
    assert (graph.names, edges_of(graph)) == (list("abc"), {frozenset("ac"): 1})


def test_both_directions_of_a_symmetric_list_are_no_news(tmp_path):
    read(tmp_path, "1 2\n2 1\n2 3\n3 2\n", notes := Notes())
    assert notes == Notes()

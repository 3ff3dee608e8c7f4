"""Every form of the estimator's data and graph gives the one answer, or one clear error."""

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fedadmm import InputError, NetworkFusion
from fedadmm.model.graph import in_device_order
from tests.launch import python
from tests.oracle import coefficients, draw, reference

pytestmark = pytest.mark.filterwarnings(
    "ignore:Solution may be inaccurate", "ignore:.*look alike", "ignore:The graph.s matrix"
)

CASE = draw()
X, Y, IDS = CASE.x, CASE.y, CASE.device
EDGES = [(int(u), int(v), w) for u, v, w in CASE.edges]
FRAME = pd.DataFrame(X, columns=["a", "b", "c"], index=np.arange(len(X))[::-1])


def network(kind=nx.Graph, edges=EDGES):
    graph = kind()
    graph.add_weighted_edges_from(edges[::-1])
    return graph


ADJACENCY = nx.to_scipy_sparse_array(network(), nodelist=range(6))


def fit(x=X, y=Y, devices=IDS, graph=EDGES, **more):
    return NetworkFusion(lam=0.02).fit(x, y, devices=devices, graph=graph, **more)


@pytest.fixture(scope="module")
def expected():
    return reference(CASE, lam=0.02)[1]


GRAPHS = {
    "networkx": network(),
    "directed": network(nx.DiGraph),
    "both directions": network().to_directed(),
    "multigraph": network(nx.MultiGraph),
    "text nodes": nx.relabel_nodes(network(), str),
    "tuples": EDGES,
    "edge view": network().edges(data="weight"),
    "edge view with data": network().edges(data=True),
    "array": CASE.edges,
    "frame": pd.DataFrame(EDGES, columns=["source", "target", "weight"]),
    "sparse": ADJACENCY,
    "triangle": sparse.csr_matrix(sparse.triu(ADJACENCY)),
    "labelled matrix": nx.to_pandas_adjacency(network()),
    "dense": ADJACENCY.toarray(),
    "neighbours": nx.to_dict_of_dicts(network()),
}


@pytest.mark.parametrize("form", GRAPHS)
def test_graphs(form, expected):
    found = fit(graph=GRAPHS[form])
    assert found.devices_.tolist() == list(range(6))
    assert_allclose(coefficients(found), expected, atol=1e-5)


@pytest.mark.parametrize("kind", [str, lambda path: path])
def test_a_path(kind, expected, tmp_path):
    nx.write_weighted_edgelist(network(), tmp_path / "sites.edgelist")
    assert_allclose(coefficients(fit(graph=kind(tmp_path / "sites.edgelist"))), expected, atol=1e-5)


def test_graphs_without_weights():
    plain = fit(graph=[edge[:2] for edge in EDGES]).coef_
    assert_allclose(fit(graph=network(), ignore_weights=True).coef_, plain)
    assert_allclose(fit(graph=nx.to_dict_of_lists(network())).coef_, plain)
    assert_allclose(fit(graph=ADJACENCY > 0).coef_, plain)
    assert_allclose(fit(graph="complete").coef_, fit(graph=nx.complete_graph(6)).coef_)
    assert not np.allclose(fit().coef_, plain)


SHUFFLE = np.random.default_rng(0).permutation(len(X))
DATA = {
    "lists": (X.tolist(), Y.tolist(), IDS.tolist()),
    "shuffled": (X[SHUFFLE], Y[SHUFFLE], IDS[SHUFFLE]),
    "fortran, column": (np.asfortranarray(X), Y[:, None], IDS * 1.0),
    "sparse": (sparse.csr_array(X), Y, IDS.astype(np.uint8)),
    "pandas": (FRAME, pd.Series(Y, FRAME.index), pd.Series(IDS, FRAME.index, dtype="category")),
    "nullable": (FRAME.convert_dtypes(), Y, pd.array(IDS, dtype="Int64")),
    "device column": (FRAME.assign(site=IDS.astype(str)), Y, "site"),
    "arrow": (pa.table({**FRAME.to_dict("list"), "site": IDS}), pa.array(Y), "site"),
}


@pytest.mark.parametrize("form", DATA)
def test_data(form, expected):
    x, y, devices = DATA[form]
    found = fit(x, y, devices)
    assert_allclose(coefficients(found), expected, atol=1e-5)
    predicted = expected[IDS, 0] + (X * expected[IDS, 1:]).sum(axis=1)
    order = SHUFFLE if form == "shuffled" else slice(None)
    assert_allclose(found.predict(x, devices=devices), predicted[order], atol=1e-4)


@pytest.mark.parametrize(
    "labels",
    [
        ["z", "10", "9", "é", "a b", "Z"],
        [10, -1, 9, 200, 3, 0],
        [(u % 2, u // 2) for u in range(6)],
        ["1", "01", "001", "1.5", "1e0", "one"],
    ],
    ids=["text", "numbers", "tuples", "look-alikes"],
)
def test_devices_keep_their_ids_and_their_own_coefficients(labels, expected):
    ids = [labels[u] for u in IDS]
    order = [list(map(str, labels)).index(name) for name in in_device_order(map(str, labels))]
    for graph in (nx.relabel_nodes(network(), dict(enumerate(labels))), ADJACENCY[order][:, order]):
        found = fit(devices=ids, graph=graph)
        at = [labels.index(label) for label in found.devices_.tolist()]
        assert_allclose(coefficients(found), expected[at], atol=1e-5)


def test_the_inputs_are_left_as_they_were():
    x, y, matrix = X.copy(), Y.copy(), ADJACENCY.tocoo()
    NetworkFusion(lam=0.02, standardize=False, intercept="none").fit(
        x, y, devices=IDS, graph=matrix
    )
    assert (x == X).all() and (y == Y).all() and (matrix != ADJACENCY).nnz == 0


def test_a_device_outside_the_graph_is_named_and_a_node_without_rows_is_kept():
    with pytest.warns(UserWarning, match=r"Not in the graph.* \(5\)"):
        found = fit(graph=[(0, 1), (1, 2), (2, 3), (3, 4), (4, 99)])
    assert found.devices_.tolist() == [0, 1, 2, 3, 4, 5, 99]
    assert_allclose(found.coef_[-1], found.coef_[4])


def spoilt(values, at, value):
    values = np.array(values, dtype=type(value) if value is not None else object)
    values[at] = value
    return values


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"x": spoilt(X, (4, 1), np.nan)}, "X holds nan in row 4, column 1"),
        ({"x": np.ma.masked_array(X, X > 40)}, "X holds nan in row"),
        ({"y": spoilt(Y, 3, np.inf)}, "row 3: 'y' is 'inf'"),
        ({"x": X * 1j}, "X must be an array of numbers"),
        ({"x": X[1:]}, "X has 149 rows, but there are 150 device ids"),
        ({"y": X}, "one number per row"),
        ({"devices": spoilt(IDS, 2, None)}, "devices is missing in row 2"),
        ({"devices": spoilt(IDS, 2, np.nan)}, "devices is missing in row 2"),
        ({"devices": ["a"] * 149 + [np.nan]}, "devices is missing in row 149"),
        ({"devices": "site"}, "no column 'site'"),
        ({"graph": [("a", "b")]}, "No device of the data is a node of the graph"),
        ({"graph": [(0, 1, -1.0)]}, "edge 0.*-1"),
        ({"graph": [(0, 1, np.nan)]}, "weight"),
        ({"graph": [(0, 1), (1, 2, 3.0)]}, "graph must be"),
        ({"graph": 5}, "graph must be"),
        ({"graph": sparse.eye_array(4)}, r"shape \(4, 4\), but there are 6 devices"),
        ({"graph": nx.Graph([(1, "1"), (0, 2)])}, "two nodes"),
        ({"graph": "nowhere.edgelist"}, "nowhere.edgelist"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(given, message):
    with pytest.raises(InputError, match=message):
        fit(**given)


OWN_PROGRAM = """
import os, sys, numpy as np, pandas as pd
from mpi4py.MPI import COMM_WORLD as world
from threadpoolctl import threadpool_info, threadpool_limits
from fedadmm import InputError, NetworkFusion
data = np.load(sys.argv[1])
x, y, ids, edges, expected = (data[name] for name in data.files)

def fit(comm, rows, graph=edges, y=y):
    found = NetworkFusion(lam=0.02).fit(x[rows], y[rows], devices=ids[rows], graph=graph, comm=comm)
    np.testing.assert_allclose(found.coef_, expected[:, 1:], atol=1e-5)

def refused(words, *args, **more):
    try:
        fit(world, *args, **more)
    except InputError as error:
        assert words in str(error), error
    else:
        raise AssertionError(words)

own = ids % 3 == world.rank
pending = world.irecv(source=(world.rank + 1) % 3)
fit(world, slice(None))
fit(world, own, edges if world.rank == 0 else None)
fit(world, ids % 2 + 1 == world.rank)
refused("has rows on ranks 0 and 1", own | (ids == 0))
refused("By column: y 45", own, y=np.where(ids == 2, np.nan, y))
fit(world.Split(world.rank > 0), slice(None))
world.send("the program's own message", (world.rank - 1) % 3)
assert pending.wait() == "the program's own message"

frame = pd.DataFrame({"y": y, "a": x[:, 0], "b": x[:, 1], "g": np.resize(list("uvww"), len(y))})
model = NetworkFusion(lam=0.02, formula="y ~ C(g) * scale(a) + spline(b, 3)", graph=edges)
alone = model.fit(frame, devices=ids).coef_
shared = model.fit(frame[own], devices=ids[own], comm=world).coef_
np.testing.assert_allclose(shared, alone, atol=1e-5)

def threads():
    seen = []
    model = NetworkFusion(lam=0.1, callback=lambda state: seen.extend(threadpool_info()))
    model.fit([0, 1, 2, 4], [1, 3, 2, 7], devices=list("aabb"), graph=[("a", "b")], comm=world)
    return {pool["num_threads"] for pool in seen}

with threadpool_limits(2):
    told = threads()
    for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        del os.environ[name]
    assert (told, threads()) == ({2}, {1}) or world.rank
"""


def test_comm_takes_copies_or_shares_and_leaves_the_program_usable(expected, tmp_path):
    """A formula sees all ranks' rows. Each rank runs one BLAS thread, unless told otherwise."""
    np.savez(tmp_path / "data.npz", X, Y, IDS, CASE.edges, expected)
    (tmp_path / "program.py").write_text(OWN_PROGRAM)
    python("-m", "mpi4py", tmp_path / "program.py", tmp_path / "data.npz", ranks=3)


def test_the_target_left_in_x_is_pointed_out():
    with pytest.raises(InputError, match=r"target under another name: 'd'.*leave the column out"):
        fit(FRAME.assign(d=Y))


def test_nodes_without_rows_get_ids_of_the_data_s_type():
    graph = [(str(u), str(v)) for u, v, _ in EDGES] + [("5", "6")]
    assert fit(graph=graph).devices_.tolist() == list(range(7))


def test_dates_and_a_column_s_name_for_y_get_their_own_remedy():
    with pytest.raises(InputError, match=r"Column 'day' .* a date .* leave the column out"):
        fit(FRAME.assign(day=pd.date_range("2014-01-01", periods=len(Y))))
    with pytest.raises(InputError, match="values of the column 'a', not its name"):
        fit(FRAME, "a")

"""Loading under a real mpirun. One launch of four ranks serves all the tests."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedadmm.data.load import load
from fedadmm.errors import Notes
from fedadmm.network.world import World
from fedadmm.options.declare import checked
from fedadmm.options.reading import ReadingOptions
from tests.launch import python

ROWS = 2000
COMMON = {"target": "y", "fold_by": "day", "drop_missing": True, "categorical": "kind"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Devices a to e as one file, as a folder, and on three hosts; f has no rows."""
    home, rng = tmp_path_factory.mktemp("ranks"), np.random.default_rng(0)
    (home / "all").mkdir()
    frames = []
    for k, site in enumerate("abcde"):
        frame = pd.DataFrame(
            {
                "y": rng.choice(["no", "yes"] if k else ["yes"], ROWS),
                "x": np.where(rng.random(ROWS) < 0.01, np.nan, rng.normal(size=ROWS)),
                "kind": rng.choice([f"k{k}", f"k{k + 1}"], ROWS),
                "day": rng.integers(k, k + 5, ROWS),
            }
        )
        frame.iloc[:, :: -1 if k else 1].to_csv(home / "all" / f"{site}.csv", index=False)
        frames.append(frame.assign(site=site))
    pd.concat(frames).to_csv(home / "all.csv", index=False)
    (home / "g.edges").write_text("a b\nb c\nc d\nd e\ne f\n")
    for host, sites in {
        "h0": "",
        "h1": "abcd",
        "h2": "e",
        "bad": "abcde",
        "coded": "abcde",
    }.items():
        (home / host).mkdir()
        for site in sites:
            (home / host / "own").mkdir(exist_ok=True)
            shutil.copy(home / "all" / f"{site}.csv", home / host / "own")
    shutil.copy(home / "g.edges", home / "h0")
    (home / "bad" / "own" / "e.csv").write_text("y,x,kind,day\nno,1,k1,1\nno,1..2,k1,1\n")
    frame.assign(x=-9999).to_csv(home / "coded" / "own" / "e.csv", index=False)
    (home / "owners.csv").write_text("device,rank\nA,3\nb,3\nc,1\nd,1\ne,1\n")
    (home / "far.csv").write_text("device,rank\na,4\n")
    return home


@pytest.fixture(scope="module")
def results(home):
    hosts = {"data": "own", "homes": [str(home / h) for h in ("h0", "h1", "h1", "h2")]}
    jobs = {
        "file": {"data": "all.csv", "device": "site"},
        "listed file": {"data": "all.csv", "device": "site", "owners": "owners.csv"},
        "folder": {"data": "all"},
        "listed": {"data": "all", "owners": "owners.csv"},
        "far": {"data": "all", "owners": "far.csv"},
        "bad": {"data": "bad/own"},
        "coded": {"data": "coded/own"},
        "visible": {**hosts, "owners": "visible"},
        "unseen": hosts,
    }
    jobs = {name: {**COMMON, "graph": "g.edges", **job} for name, job in jobs.items()}
    (home / "jobs.json").write_text(json.dumps(jobs))
    python(
        Path(__file__).with_name("watched_load.py"), "jobs.json", home / "out", ranks=4, cwd=home
    )
    return pickle.loads((home / "out").read_bytes())


@pytest.mark.parametrize("job", ["file", "listed file", "folder", "listed", "visible"])
def test_every_way_of_spreading_gives_the_rows_of_one_process(home, results, job):
    given = {**COMMON, "data": home / "all.csv", "device": "site", "graph": home / "g.edges"}
    whole, schema = load(World(), checked(ReadingOptions, given), "logistic", Notes())
    for rank, got in enumerate(results[job]):
        assert (got["schema"].features, got["schema"].classes) == (schema.features, ("no", "yes"))
        assert got["graph"].names == whole.graph.names
        assert np.array_equal(got["graph"].edges, whole.graph.edges)
        assert got["notes"] == results[job][0]["notes"]
        expected = whole.rows.keeping_devices(got["owner"] == rank)
        for part in ("starts", "x", "y"):
            assert np.array_equal(getattr(got["rows"], part), getattr(expected, part))
        groups = (np.unique(one.group, return_inverse=True)[1] for one in (got["rows"], expected))
        assert np.array_equal(*groups)


def test_of_one_file_workers_open_nothing_and_do_not_import_pyarrow(results):
    root, *workers = results["file"]
    assert (root["opened"], root["pyarrow"]) == ({"all.csv", "g.edges"}, True)
    assert [(got["opened"], got["pyarrow"]) for got in workers] == [(set(), False)] * 3


def test_no_way_of_loading_makes_a_worker_import_a_large_library(results):
    assert [got["heavy"] for got in results["visible"][1:]] == [set()] * 3


@pytest.mark.parametrize("job", ["folder", "listed", "visible"])
def test_a_rank_opens_only_its_own_files_and_sends_no_rows(results, job):
    for rank, got in enumerate(results[job]):
        own = {f"{site}.csv" for site, r in zip("abcde", got["owner"], strict=False) if r == rank}
        assert got["opened"] - ({"g.edges", "owners.csv"} if rank == 0 else set()) == own
        relayed = results[job][0]["sent"] // 2 * (rank == 1)  # the root's broadcasts, to rank 3
        assert got["sent"] - relayed < (8 * ROWS if rank == 0 else ROWS)
    assert results["file"][0]["sent"] > 8 * ROWS


def test_owners_are_listed_or_visible_and_a_rowless_node_joins_its_neighbour(results):
    assert results["listed"][0]["owner"].tolist() == [3, 3, 1, 1, 1, 1]
    assert results["listed file"][0]["owner"].tolist() == [3, 3, 1, 1, 1, 1]
    assert results["visible"][0]["owner"].tolist() == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("bad", "e.csv, line 3: 'x' is at fault"),
        ("coded", "e.csv, line 2: 'x' holds -9999,"),  # as only the other ranks' rows show
        ("far", "has 4 ranks"),
        ("unseen", "--owners visible"),
    ],
)
def test_one_rank_s_bad_input_is_every_rank_s_error(results, job, message):
    (error,) = {got["error"] for got in results[job]}
    assert message in error

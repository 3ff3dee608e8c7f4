import csv
import math
from collections import Counter

import numpy as np
import pytest

from fedadmm.cli.main import main
from fedadmm.errors import InputError, Notes
from fedadmm.options.studies import ElectionOptions
from fedadmm.read.graphs.formats import read_graph
from fedadmm.studies import election
from fedadmm.studies.election import Election, read_counties
from tests.launch import ROOT, shared


@pytest.fixture
def files(tmp_path):
    """Made-up counties in the form of the public files. Oklahoma has no Democratic one."""
    rng = np.random.default_rng(0)
    facts = ["fips,area_name,state_abbreviation,A,B", "0,United States,,0,0"]
    votes = []
    for state, code in {"CO": 8, "KS": 20, "OK": 40, "SD": 46, "DE": 10}.items():
        for county in range(1000 * code + 60, 1000 * code + (63 if state == "DE" else 120)):
            a, b = rng.normal(size=2)
            democratic = state != "OK" and 3 * a - 1 > rng.logistic()
            if county != 46102:
                facts.append(f"{county},County {county},{state},{a},{b}")
                votes.append(f"{46102 if county == 46113 else county:05},{9 * democratic},5")
    paths = {name: tmp_path / f"{name}.csv" for name in ("votes", "facts")}
    paths["facts"].write_text("\n".join(facts))
    paths["votes"].write_text("\n".join(["county_fips,votes_dem,votes_gop", *votes[::-1]]))
    return {name: str(path) for name, path in paths.items()}


def test_the_study_runs_from_the_two_files(files, tmp_path, undrawn):
    flags = ["--votes", files["votes"], "--facts", files["facts"], "--out", str(tmp_path / "out")]
    assert main(["study", "election", "--size", "smoke", "--replicates", "1", *flags]) == 0
    with open(tmp_path / "out" / "summary.csv") as file:
        loss = {row["method"]: float(row["log_loss"]) for row in csv.DictReader(file)}
    share = read_counties(ElectionOptions(**files), Notes()).democratic.mean()
    entropy = -share * math.log(share) - (1 - share) * math.log(1 - share)
    assert loss.pop("Majority") == pytest.approx(entropy, abs=0.07)
    assert len(loss) == 6 and max(loss.values()) < 0.85 * entropy
    assert (tmp_path / "out" / "accuracy.png").exists()


def test_the_join_follows_the_renumbered_county_and_refuses_a_repeated_one(files):
    data = read_counties(ElectionOptions(**files), Notes())
    assert Counter(data.state) == {"CO": 60, "KS": 60, "OK": 60, "SD": 59}
    assert not data.democratic[data.state == "OK"].any()
    with open(files["votes"], "a") as file:
        file.write("\n08060,1,2")
    with pytest.raises(InputError, match=r"votes\.csv, line 244.*earlier row"):
        read_counties(ElectionOptions(**files), Notes())


def test_an_own_graph_keeps_its_weights_and_must_name_states(files, tmp_path):
    path = tmp_path / "own.edgelist"
    path.write_text("SD CO 2\nCO TX 3\n")
    ((*ends, weight),) = Election(ElectionOptions(graph=str(path), **files), Notes()).edges
    assert (sorted(ends), weight) == (["CO", "SD"], 2)
    path.write_text("Kansas CO\n")
    with pytest.raises(InputError, match="names Kansas"):
        Election(ElectionOptions(graph=str(path), **files), Notes())


def test_the_states_are_those_of_the_example_graph():
    example = read_graph(ROOT / "graphs" / "us_states.edgelist")
    pairs = {frozenset(example.names[u] for u in edge) for edge in example.edges}
    assert {frozenset(e[:2]) for e in election.BORDERS if {*e[:2]} <= {*example.names}} == pairs
    assert len(set(election.STATES)) == 51
    assert len(election.HISTORY) == sum(math.comb(size, 2) for size in (13, 16, 22))


def test_the_public_files_give_the_joined_table():
    raw = shared("election/raw")
    votes = raw / "2020_US_County_Level_Presidential_Results.csv"
    options = ElectionOptions(votes=str(votes), facts=str(raw / "county_facts.csv"))
    data = read_counties(options, Notes())
    assert (len(set(data.state)), *data.x.shape, data.democratic.sum()) == (30, 2710, 51, 388)
    with open(shared("election/counties.csv"), encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["state"] in data.state]
    people = sum(float(row["PST045214"]) * int(row["dem_win"]) for row in rows)
    assert data.democratic @ data.x[:, 0] == people

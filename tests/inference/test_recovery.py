"""Recovery measures by hand and against scikit-learn, and the command that prints them."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from fedadmm.cli.main import main
from fedadmm.inference.recovery import cluster_recovery, edge_recovery
from fedadmm.model.graph import Graph
from tests.runs import fit_here, problem


def test_fidelity_counts_components_and_wrong_edges():
    graph = Graph.from_pairs("abcde", [(0, 1), (0, 3), (1, 2), (2, 3), (3, 4)])
    kept = np.array([False, False, True, True, True])
    assert edge_recovery(graph, kept, np.array([7, 7, 7, 2, 2])) == {
        "true_edges": 3,
        "true_edges_lost": 1,
        "wrong_edges": 2,
        "wrong_edges_kept": 1,
        "fidelity_given": 2 / (1 + 2),
        "fidelity_kept": 2 / (2 + 1),
    }


def test_the_adjusted_rand_index_is_scikit_learns():
    rng = np.random.default_rng(0)
    for size in [1, 2, 2, 3, 3, 3, 4, 4, 9, 200]:
        found, truth = rng.integers(3, size=(2, size))
        measures = cluster_recovery(found, truth)
        assert measures["adjusted_rand"] == pytest.approx(adjusted_rand_score(truth, found))
        assert measures["exact"] == (measures["adjusted_rand"] == 1)


def test_the_command(tmp_path, capsys):
    flags = problem(tmp_path, rows=200, corruption=0.3, seed=1)
    assert fit_here(*flags, "--lam", 1, "--select-edges", "--out", tmp_path / "run") == 0
    truth, path = pd.read_csv(tmp_path / "truth.csv"), tmp_path / "given.csv"
    command = ["recovery", "--run", str(tmp_path / "run"), "--truth", str(path)]
    truth[::-1].to_csv(path, index=False)
    capsys.readouterr()
    assert main([*command, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    gaps = (pd.read_csv(tmp_path / "run/coefficients.csv") - truth)[["x1", "x2", "x3"]]
    assert found["squared_error"] == pytest.approx((gaps**2).sum(axis=1).mean())
    assert found["exact"] and found["wrong_edges"] > found["wrong_edges_kept"] == 0
    assert main(command) == 0 and "3 found, 3 true" in capsys.readouterr().out
    for table, message in [
        (truth[1:], "has no row for these devices: 0"),
        (truth.iloc[[0, *range(9)]], "repeats these devices: 0"),
        (truth.drop(columns="cluster"), "no column 'cluster'"),
        (
            truth.assign(cluster=truth["cluster"].where(truth.index != 2)),
            "line 4: 'cluster' is empty",
        ),
    ]:
        table.to_csv(path, index=False)
        assert main(command) == 2 and message in capsys.readouterr().err

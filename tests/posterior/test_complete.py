"""The default fit on a complete graph, whose edges it does not build."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

from fedadmm import InputError, NetworkFusion
from tests.launch import fedadmm
from tests.runs import assert_same_fit, fit_here, record


def drawn(sizes, rows=30, by_term=False):
    """Devices of the clusters in random order. By term, the last slope has other clusters."""
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    truth = 2.0 * np.eye(len(sizes), 4)[labels]
    truth[:, -1] += 2 * by_term * (np.arange(len(labels)) % 2)
    site = np.repeat(np.arange(len(labels)), rows)
    x = rng.normal(size=(len(site), 4))
    return {"X": x, "y": rng.normal((x * truth[site]).sum(axis=1)), "devices": site}, labels


def test_clusters_of_any_size_are_found_without_any_edge(monkeypatch):
    monkeypatch.setattr("fedadmm.model.graph.Graph.complete", None)
    data, labels = drawn([1500, 400, 90, 3])
    fit = NetworkFusion().fit(**data, graph="complete")
    assert adjusted_rand_score(labels, fit.clusters_) == 1
    assert fit.status_ == "converged"
    assert not len(fit.edges_["source"])


@pytest.mark.parametrize("by_term", [False, True])
def test_the_word_complete_gives_the_fit_of_all_pairs(by_term):
    data, _ = drawn([40, 30], by_term=by_term)
    pairs = np.column_stack(np.triu_indices(70, 1))
    named, listed = (NetworkFusion().fit(**data, graph=graph) for graph in ("complete", pairs))
    assert named.settings_["structure"] == ("by-term" if by_term else "clusters")
    assert_allclose(named.coef_, listed.coef_, atol=1e-6)
    assert_allclose(named.intervals_["upper"], listed.intervals_["upper"], atol=1e-6)
    assert (named.edges_["fused"] == listed.edges_["fused"]).all()
    given = (NetworkFusion(lam=1e-4).fit(**data, graph=graph) for graph in ("complete", pairs))
    assert_allclose(*(fit.coef_ for fit in given))


def test_a_given_lam_refuses_more_edges_than_fit():
    with pytest.raises(InputError, match="sparser graph"):
        site = np.arange(30_000)
        NetworkFusion(lam=0.1).fit(site[:, None] % 7, site % 5, devices=site, graph="complete")


def test_ranks_find_the_same_clusters_beside_a_site_in_other_units(tmp_path):
    data, _ = drawn([50, 25, 5])
    y = data["y"] * np.where(data["devices"] == 7, 1000, 1)
    table = pd.DataFrame(data["X"]).add_prefix("x").assign(site=data["devices"], y=y)
    table.to_csv(tmp_path / "rows.csv", index=False)
    flags = ["--data", tmp_path / "rows.csv", "--device", "site", "--target", "y"]
    flags += ["--graph", "complete"]
    assert fit_here(*flags, "--out", tmp_path / "one") == 0
    fedadmm("fit", *flags, "--no-report", "--out", tmp_path / "three", ranks=3, seconds=60)
    assert [record(tmp_path / "three")[key] for key in ("clusters", "left_out")] == [4, ["7"]]
    assert_same_fit(tmp_path / "three", tmp_path / "one", 1e-5)

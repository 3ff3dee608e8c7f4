"""The comparison of methods: its figures, its blindness to held-out rows, and its verdict."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from fedadmm import InputError, compare_methods
from fedadmm.cli.main import main
from fedadmm.errors import Notes
from fedadmm.methods.compare import blind_split, run_trial
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.model.side_inputs import NO_SIDE_INPUTS
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
from fedadmm.options.fit import METHODS, CompareOptions
from fedadmm.problem.prepare import prepare
from fedadmm.tuning import third
from tests.launch import fedadmm
from tests.methods.direct import draw


def federated(x, y, ids):
    size = ids.max() + 1
    graph = Graph.from_pairs(list(map(str, range(size))), [(k - 1, k) for k in range(1, size)])
    return Federation.partitioned(
        World(), graph, Rows.grouped(ids, size, x=x, y=y), ("a", "b", "c")
    )


def test_the_figures_match_scikit_learn_on_the_same_splits():
    x, y, ids = draw("logistic", drift=0.3)
    settings = {"model": "logistic", "ridge": 0, "methods": ["constant", "global"], "splits": 3}
    table = pd.DataFrame(compare_methods(x, y, devices=ids, **settings).tables()["comparison"])
    task = prepare(federated(x, y, ids), CompareOptions(), Notes())
    scores, by_device, constant = [], [], []
    for number in range(3):
        held, fit = (
            third(task, number),
            LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit,
        )
        whole = fit(x[~held], y[~held]).predict_proba(x)[:, 1]
        alone = np.concatenate(
            [
                fit(x[~held & own], y[~held & own]).predict_proba(x[own])[:, 1]
                for own in ids == np.c_[:7]
            ]
        )
        scores.append([log_loss(y[held], whole[held]), np.mean((whole > 0.5)[held] == y[held])])
        constant.append(log_loss(y[held], np.full(held.sum(), y[~held].mean())))
        tests = held & (ids == np.c_[:7])
        by_device.append([log_loss(y[t], whole[t]) - log_loss(y[t], alone[t]) for t in tests])
    row = table.set_index("method").loc["global"]
    assert_allclose([row["loss"], row["accuracy"]], np.mean(scores, axis=0), 1e-6)
    errors = np.std(scores, axis=0, ddof=1) * np.sqrt(1 / 3 + 1 / 2)
    assert_allclose([row["loss_se"], row["accuracy_se"]], errors, 1e-2)
    assert row["worse_than_alone"] == (np.mean(by_device, axis=0) > 0).sum()
    assert table["loss"][0] == pytest.approx(np.mean(constant))


@pytest.mark.parametrize("method", ["local", "mixed", "knn", "fusion"])
def test_tuning_is_blind_to_held_out_rows(method):
    """Spoiling the held-out rows of one device changes nothing on the others."""
    data, options = federated(*draw(devices=4, rows=20)), CompareOptions(model="huber", folds=2)
    held = np.arange(len(data.rows.y)) % 3 == 0
    factor = np.where(held & (data.rows.device == 0), 50.0, 1.0)
    spoilt = replace(data.rows, x=data.rows.x * factor[:, None], y=data.rows.y * factor)
    given = options, Notes(), NO_SIDE_INPUTS
    one, other = (
        run_trial(method, blind_split(replace(data, rows=rows), options, held), *given)
        for rows in (data.rows, spoilt)
    )
    assert one.settings == other.settings != ""
    assert_allclose(one.device_losses[1:], other.device_losses[1:], 1e-12)
    assert other.loss > 2 * one.loss


def test_the_verdict_follows_the_data():
    x, y, ids = draw(devices=40, rows=6, drift=0)
    alike = compare_methods(x, y, devices=ids, methods="global,mixed")
    assert alike.verdict()[0].startswith("Federation is worth it")
    assert "Global" in " ".join(alike.verdict())
    x, y, ids = draw(drift=2)
    apart = compare_methods(x, y, devices=ids, methods="global")
    assert apart.best == "local"
    assert "not worth it" in str(apart)
    assert apart.verdict()[-1].startswith("One model for all is clearly worse")


def test_a_method_that_cannot_run_is_left_out_but_bad_input_is_refused():
    x, y, ids = draw(devices=3)
    with pytest.warns(UserWarning, match="FedADMM is left out"):
        outcome = compare_methods(x, y, devices=ids, methods="fusion,global", splits=2)
    assert outcome.tables()["comparison"]["method"] == ["local", "global"]
    with pytest.raises(InputError, match="ranking, row 2"):
        compare_methods(x, y, devices=ids, ranking=[[0], [1], [2, 9]], methods="knn")


def test_the_command_saves_the_same_losses_on_two_ranks(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x, y, ids = draw(devices=4, rows=30)
    pd.DataFrame({"device": ids, "y": y, "x": x[:, 2]}).to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "graph.txt").write_text("0 1\n1 2\n2 3\n")
    flags = "--data data.csv --target y --graph graph.txt --splits 2 --folds 2 --lam 0.01"
    flags += " --ridge 0.01 --shrink-intercepts 1 --local-steps 1"
    command = ["compare", *flags.split(), "--no-report", "--out"]
    assert main([*command, "1"]) == 0
    for printed in (capsys.readouterr().out, fedadmm(*command, 2, ranks=2).stdout):
        assert "FedADMM-ES " in printed
    tables = [pd.read_csv(f"{ranks}/comparison.csv") for ranks in (1, 2)]
    assert tuple(tables[0]["method"]) == METHODS
    assert_allclose(tables[1]["loss"], tables[0]["loss"], 1e-5)
    assert (tables[0]["bytes_sent"] == 0).all() and (tables[1]["bytes_sent"] > 0).all()
    assert json.loads((tmp_path / "2/run.json").read_text())["kind"] == "comparison"

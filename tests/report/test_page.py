import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from fedadmm.cli.main import main
from fedadmm.report import maps
from fedadmm.report.findings import Findings
from fedadmm.report.page import write_report
from fedadmm.store.run_folder import write_run
from fedadmm.studies.simulation.graphs import grid
from tests.runs import fit_here, problem


def test_the_page_opens_with_the_verdict_and_has_every_section(full):
    assert "<h1>5 sites form 2 clusters</h1>" in full.html
    assert "4 kept, 6 dropped" in full.text
    assert "6 dropped edges" in full.text and "Refitted without penalties" in full.text
    assert full.sections == [
        *("Effects", "Levels", "The graph", "Clusters", "Coefficients", "Edge selection"),
        *("Tuning", "Convergence", "Absence", "This run"),
    ]
    assert "could not be drawn" not in full.text
    assert "<h2>Convergence</h2><details>" in full.html


def test_names_stay_text_in_the_page_and_in_its_figures(full):
    assert "<script" not in full.html and "<b>dose" not in full.html
    assert "<script>alert(1)</script>" in full.text
    labels = {text for svg in full.figures for text in ElementTree.fromstring(svg).itertext()}
    assert {'a"b&c', "$x^$", "東京", "<b>dose</b>", "$age_$"} <= labels


def test_report_rebuilds_the_same_page(full, tmp_path):
    copy = shutil.copytree(full.folder, tmp_path / full.folder.name)
    (copy / "report.html").unlink()
    assert main(["report", str(copy)]) == 0
    assert (copy / "report.html").read_text("utf-8") == full.html
    pdf = (copy / "report-figures.pdf").read_bytes()
    assert pdf == (full.folder / "report-figures.pdf").read_bytes()
    assert pdf.count(b"/Type /Page ") == len(full.figures)


def test_a_fit_that_stopped_short_says_so_first(run_on_five):
    page = run_on_five("fit", "--lam", 0.01, "--rounds", 2, status=3)
    assert '<header class="bad">' in page.html and "<h1>Not converged" in page.html
    assert "Raise --rounds" in page.text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "in 2 clusters"),
        (["--folds", 3, "--penalty", "l2", "--intercept", "fused"], "settings tried"),
        (["--method", "global"], "All 5 sites share one model"),
        (["--method", "knn", "--ranking", "estimated"], "FedKNN with m = 2"),
    ],
)
def test_other_methods_get_a_whole_page(run_on_five, flags, words):
    page = run_on_five("fit", *flags)
    assert words in page.text and "could not be drawn" not in page.text
    assert "The graph" not in page.sections  # it is complete


def test_a_failure_to_draw_costs_one_section_and_not_the_fit(run_on_five, monkeypatch):
    monkeypatch.setattr(maps, "layout", lambda *_: 1 / 0)
    page = run_on_five("fit", "--lam", 0.01, "--select-edges", "--quiet")
    record = json.loads((page.folder / "run.json").read_text("utf-8"))
    assert record["status"] == "converged"
    assert any("'The graph' could not be drawn" in warning for warning in record["warnings"])
    assert len(page.figures) >= 2


def test_a_networks_weights_are_neither_drawn_nor_listed(full, page_of, tmp_path):
    record = json.loads((full.folder / "run.json").read_text("utf-8"))
    tables = {name: Findings.of(full.folder)[name] for name in ("devices", "coefficients", "edges")}
    write_run(str(tmp_path), tables, record | {"model": "<TorchRisk>"})
    assert write_report(tmp_path) == []
    page = page_of(tmp_path)
    assert "2 networks for 5 sites" in page.text and "The graph" in page.sections
    assert "dose" not in page.text and not any(b"dose" in svg for svg in page.figures)


def test_a_folder_without_a_run_is_bad_input(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "run.json cannot be read" in capsys.readouterr().err


def test_the_page_of_100000_devices_is_small(full, page_of, tmp_path):
    size, rng = 100_000, np.random.default_rng(0)
    graph, names = grid(size), np.arange(size)
    row, column = np.divmod(names, 317)
    cluster = np.unique(row // 7 * 100 + column // 7, return_inverse=True)[1]
    (u, v), theta = graph.edges.T, rng.normal(size=(3, size))[:, cluster]
    fused = cluster[u] == cluster[v]
    p = rng.random(len(u)) ** np.where(fused, 1, 20)
    edges = {"source": u, "target": v, "kept": fused | (p > 1e-6), "fused": fused, "p_value": p}
    tables = {
        "devices": {"device": names, "rows": np.full(size, 9), "cluster": cluster},
        "coefficients": {"device": names} | dict(zip(["intercept", "a", "b"], theta, strict=True)),
        "edges": edges | {"statistic": -np.log(p), "test": ["corrected"] * len(p)},
    }
    record = json.loads((full.folder / "run.json").read_text("utf-8"))
    write_run(str(tmp_path), tables, record)
    assert write_report(tmp_path) == []
    page = page_of(tmp_path)
    assert f"100,000 sites form {cluster.max() + 1:,} clusters" in page.text
    assert len(page.figures) == 4 and page.path.stat().st_size < 3e6


def test_a_long_key_fits_beside_few_coefficients(tmp_path, recwarn):
    data = problem(tmp_path / "in", devices=400, topology="grid", rows=10, predictors=2)
    assert fit_here(*data, "--lam", 0.001, "--no-report", "--out", tmp_path / "run") == 0
    assert (pd.read_csv(tmp_path / "run" / "devices.csv").cluster.value_counts() > 1).sum() > 9
    assert write_report(tmp_path / "run") == []
    assert not [one for one in recwarn if "collapsed" in str(one.message)]

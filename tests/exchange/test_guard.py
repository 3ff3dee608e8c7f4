"""A site withholds the rows that its summary would single out, and only a tiny one is refused."""

import json

import numpy as np
import pandas as pd
import pytest

from fedadmm import InputError, NetworkFusion, summarize
from fedadmm.cli.main import main

rng = np.random.default_rng(2)
ROWS = pd.DataFrame({"age": rng.normal(60, 9, 40), "male": np.arange(40) % 2})
ROWS = ROWS.assign(y=rng.poisson(4, 40), ward=pd.Categorical(["b", "b", "c", "c"] * 10))
FIRST = np.arange(40) == 0


def summary(rows, model="poisson", site="hull", **how):
    return summarize(rows.drop(columns="y"), rows.y, site=site, model=model, **how)


@pytest.mark.filterwarnings("ignore:The same in every row")
@pytest.mark.parametrize(
    "change",
    [
        {"ward": pd.Categorical(np.where(FIRST, "a", ROWS.ward))},
        {"asthma": FIRST * 1},
        {"dose": np.where(FIRST, 7.5, 20)},
        {"age": np.where(FIRST, 6543, ROWS.age)},
        {"beard": ROWS.male + FIRST},  # less `male`, it is that row's own indicator
        {"y": np.where(FIRST, 3, 0)},
        {"y": np.where(FIRST, 10**6, ROWS.y)},
    ],
    ids=["label", "indicator", "constant", "outlier", "difference", "only case", "huge count"],
)
def test_a_summary_is_that_of_the_rows_that_do_not_stand_out(change):
    rows = ROWS.assign(**change)
    with pytest.warns(UserWarning, match="Withheld 1 of 40 rows"):
        found = summary(rows)
    assert found == summary(rows[1:], min_count=0) | {"withheld": 1}
    assert summary(rows, min_count=0)["rows"] == 40
    with pytest.warns(UserWarning, match="Sites withheld rows.*hull 1 of 40"):
        fit = NetworkFusion(model="poisson", lam=0.1, ridge=0.1)
        fit.fit_summaries([found, summary(rows[::2], site="ely", min_count=0)], graph="complete")


def test_a_site_needs_three_rows_and_one_for_each_predictor():
    rows = pd.DataFrame(rng.normal(size=(7, 5)), columns=[*"abcd", "y"])
    with pytest.raises(InputError, match=r"rows of hull, which has 6 rows.*--min-count"):
        summary(rows[:6], "linear")
    assert summary(rows[:6][["a", "y"]], "linear")["withheld"] == 0
    with pytest.raises(InputError, match=r"Fewer than 3 rows.*: hull"):
        summary(rows[:2][["y"]], "linear")


@pytest.mark.filterwarnings("ignore:Without a summary")
@pytest.mark.parametrize("model", ["cox", "multinomial"])
def test_coefficients_that_single_out_a_row_are_refused(model):
    y, more = (ROWS.y + 1, {"event": ROWS.male}) if model == "cox" else (ROWS.y % 3, {})
    given = {"X": ROWS[["age"]], "y": y, "site": "hull", "model": model, **more}
    fit = NetworkFusion(model=model, lam=0.1)
    request = fit.fit_summaries([summarize(**given)], graph=[("hull", "ely")]).request_
    steep = [1e3] if more else [-1e3 * ROWS.age[0], 1e3, 0, 0, 0, -1e3]
    request["coefficients"]["hull"] = steep
    with pytest.raises(InputError, match="fewer than 3 rows of hull"):
        summarize(**given, request=request)


def run(words):
    return main(words.split())


def test_a_request_cannot_draw_out_labels_that_the_site_did_not_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ROWS.assign(patient=[f"P{k // 4}" for k in range(40)]).to_csv("hull.csv", index=False)
    sent = [summary(ROWS), summary(ROWS[4:], site="ely")]
    request = NetworkFusion(model="poisson", lam=0.1).fit_summaries(sent, graph="complete").request_
    answer = "summarize --data hull.csv --from request.json --out hull.json"
    (tmp_path / "request.json").write_text(json.dumps(request))
    assert run(answer) == 0
    (tmp_path / "request.json").write_text(json.dumps(request).replace('"ward"', '"patient"'))
    assert run(answer) == 2
    assert "The request asks for 'patient'" in capsys.readouterr().err
    assert run(f"{answer} --categorical patient") == 0


@pytest.mark.parametrize("model", ["poisson", "negbin --dispersion 0.5", "linear", "logistic"])
def test_a_site_without_a_case_is_fitted(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    for site, y in {"hull": 0, "ely": ROWS.y % 2}.items():
        ROWS.assign(y=y).drop(columns="ward").to_csv("rows.csv", index=False)
        assert not run(f"summarize --data rows.csv --target y --model {model} --out in/{site}.json")
    (tmp_path / "run").mkdir()
    (tmp_path / "run/request.json").write_text("mine")
    fit = "fit --summaries in --graph complete --no-report --out run"
    assert run(fit) == 2
    (tmp_path / "run/request.json").unlink()
    assert run(fit) == 0
    (tmp_path / "in/hull.json").write_text('{"kind": "summary"}')  # damaged, and so replaceable
    assert not run(f"summarize --data rows.csv --target y --model {model} --out in/hull.json")

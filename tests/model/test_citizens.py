"""Each model does all that the others do: ranks, absence, checkpoints, prediction, comparison."""

from itertools import accumulate

import numpy as np
import pandas as pd
import pytest

import fedadmm
from fedadmm import InputError, NetworkFusion, compare_methods
from fedadmm.cli.main import main
from fedadmm.kernels import backend
from tests import launch
from tests.model.support import EDGES, draw
from tests.runs import assert_same_fit, coefficients, fit_here, record

NEW = ["multinomial", "cox", "negbin", "quantile"]
ALL = pytest.mark.parametrize("model", ["logistic", *NEW])


def flat(fit):
    return np.column_stack(list(fit.tables_["coefficients"].values())[1:])


@ALL
def test_files_python_and_a_saved_fit_agree(tmp_path, model):
    study, run, out = draw(model), tmp_path / "run", tmp_path / "out.csv"
    flags = study.write(tmp_path)
    assert fit_here(*flags, "--test-data", tmp_path / "rows.csv", "--out", run) == 0
    fit = study.fit(test_data=(study.x, study.y, study.site, study.more))
    np.testing.assert_allclose(coefficients(run), flat(fit), atol=1e-6)
    assert not record(run)["warnings"]
    loss = pd.read_csv(run / "trace.csv")["test_loss"].iloc[-1]
    assert loss == pytest.approx(fit.tables_["trace"]["test_loss"][-1])

    given = {"devices": study.site} | {k: v for k, v in study.more.items() if k == "exposure"}
    limits, several = fit.predict_interval(study.x, **given), model == "multinomial"
    mean = (fit.predict_proba if several else fit.predict)(study.x, **given)
    assert ((limits[..., 0] < mean) & (mean < limits[..., 1])).all()
    fit.save(tmp_path / "saved", report=False)
    for folder in (run, tmp_path / "saved"):
        new = ["--data", flags[1], "--device", "site", "--interval", "--out", str(out)]
        assert main(["predict", "--run", str(folder), *new]) == 0
        table = pd.read_csv(out)
        for name, values in {"probability" if several else "prediction": mean}.items():
            np.testing.assert_allclose(table.filter(like=name).squeeze(), values, atol=1e-4)
        np.testing.assert_allclose(table.filter(like="upper").squeeze(), limits[..., 1], atol=1e-4)
        assert not several or list(table["prediction"]) == list(fit.predict(study.x, **given))
        loaded = fedadmm.load(folder)
        np.testing.assert_allclose(loaded.predict_interval(study.x, **given), limits, atol=1e-4)
        scores = (one.score(study.x, study.y, **given | study.more) for one in (loaded, fit))
        assert next(scores) == pytest.approx(next(scores), abs=1e-5)


def test_three_ranks_give_the_same_fit(tmp_path):
    commands = []
    for model in NEW:
        (folder := tmp_path / model).mkdir()
        flags = [
            *draw(model).write(folder),
            "--lam=0.01",
            *["--baseline-hazard"] * (model == "cox"),
        ]
        assert fit_here(*flags, "--out", folder / "one") == 0
        commands.append(["fit", *flags, "--no-report", "--out", str(folder / "three")])
    script = f"from fedadmm.cli.main import main; assert not any(map(main, {commands}))"
    launch.python("-c", script, ranks=3)
    for model in NEW:
        assert_same_fit(tmp_path / model / "three", tmp_path / model / "one", 1e-5)
    hazards = (tmp_path / "cox" / run / "baseline_hazard.csv" for run in ("one", "three"))
    pd.testing.assert_frame_equal(*map(pd.read_csv, hazards))


@pytest.mark.parametrize("model", NEW)
@pytest.mark.parametrize("how", [{}, {"absence": "offline", "solver": "exact"}])
def test_absent_devices_reach_the_same_minimum(model, how):
    study = draw(model)
    fit = study.fit(lam=0.01, availability=0.7, tol=1e-6, **how)
    assert fit.status_ == "converged"
    assert fit.objective_ == pytest.approx(study.fit(lam=0.01).objective_, rel=1e-5)


@pytest.mark.parametrize("model", NEW)
@pytest.mark.parametrize("solver", ["exact", "saga"])
def test_a_resumed_run_goes_on_where_it_stopped(tmp_path, model, solver):
    flags = [*draw(model).write(tmp_path), "--lam", 0.01, "--solver", solver, "--tol", 1e-12]
    fit_here(*flags, "--rounds", 20, "--out", tmp_path / "whole")
    fit_here(*flags, "--rounds", 15, "--checkpoint-every", 10, "--out", tmp_path / "parts")
    fit_here(*flags, "--rounds", 20, "--resume", "--out", tmp_path / "parts")
    assert any("round 10" in note for note in record(tmp_path / "parts")["notes"])
    assert_same_fit(tmp_path / "parts", tmp_path / "whole", 1e-9 if solver == "saga" else 1e-3)


@pytest.mark.parametrize("model", NEW)
@pytest.mark.parametrize("solver", ["exact", "saga"])
@pytest.mark.filterwarnings("ignore:Not converged", "ignore:The compiled core")
def test_the_numpy_kernels_take_the_same_steps(monkeypatch, model, solver):
    study = draw(model)
    weight = np.random.default_rng(1).uniform(0.5, 2, len(study.y))
    options = {"lam": 0.01, "solver": solver, "rounds": 8, "weight": weight}
    compiled = study.fit(**options)
    monkeypatch.setattr(backend, "core", None)
    np.testing.assert_allclose(flat(study.fit(**options)), flat(compiled), atol=1e-6)


@pytest.mark.parametrize("model", NEW)
def test_the_default_mostly_finds_the_two_groups(model):
    fits = (draw(model, sizes=[400] * 6, seed=seed).fit() for seed in range(5))
    assert 3 in accumulate(list(fit.clusters_) == [0, 0, 0, 1, 1, 1] for fit in fits)


@pytest.mark.parametrize("model", ["multinomial", "cox"])
def test_the_report_is_drawn(tmp_path, model):
    assert main(["fit", *draw(model).write(tmp_path), "--out", str(tmp_path / "run")]) == 0
    assert (tmp_path / "run" / "report.html").exists()
    assert not record(tmp_path / "run")["warnings"]


@pytest.mark.parametrize("model", NEW)
def test_the_comparison_prefers_fusion_to_one_model(model):
    study = draw(model, sizes=[150] * 6)
    given = {"devices": study.site, "graph": EDGES, "splits": 2, **study.more}
    outcome = compare_methods(
        study.x, study.y, model=model, methods="constant,global,mixed,fusion", **given
    )
    table = pd.DataFrame(outcome.tables()["comparison"]).set_index("method")
    assert len(table) == 5
    assert table["loss"]["fusion"] < table["loss"][["global", "constant"]].min()
    if score := {"cox": "concordance", "multinomial": "accuracy"}.get(model):
        assert table[score]["fusion"] > table[score]["constant"]
        assert score in repr(outcome)


@pytest.mark.parametrize(
    ("model", "column", "value", "problem"),
    [
        ("logistic", "y", 99, "more successes than trials"),
        ("logistic", "trials", -1, "cannot be negative"),
        ("negbin", "exposure", -1.5, "cannot be negative"),
        ("cox", "y", -3, "a time cannot be negative"),
        ("cox", "event", 2, "for an event"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, capsys, model, column, value, problem):
    study = draw(model)
    (study.y if column == "y" else study.more[column])[5] = value
    with pytest.raises(InputError, match=f"row 5: '{column}' is '{value}'; .*{problem}"):
        study.fit()
    assert fit_here(*study.write(tmp_path), "--out", tmp_path / "run") == 2
    said = " ".join(capsys.readouterr().err.split())
    assert all(part in said for part in ("line 7", repr(column), problem))


def test_events_with_other_labels_need_positive(tmp_path, capsys):
    study = draw("cox")
    expected = study.fit(lam=0.01).coef_
    study.more["event"] = np.array(["survived", "died"])[study.more["event"]]
    flags = [*study.write(tmp_path), "--lam", 0.01, "--baseline-hazard", "--out", tmp_path / "run"]
    assert fit_here(*flags) == 2
    assert "--positive" in capsys.readouterr().err
    assert fit_here(*flags, "--positive", "died") == 0
    np.testing.assert_allclose(coefficients(tmp_path / "run"), expected)
    new = ["--data", flags[1], "--times", "2,6", "--out", str(tmp_path / "curves.csv")]
    assert main(["predict", "--run", str(tmp_path / "run"), *new]) == 0
    curves = fedadmm.load(tmp_path / "run").predict_survival(study.x, [2, 6], devices=study.site)
    np.testing.assert_allclose(pd.read_csv(new[-1])[["survival_2", "survival_6"]], curves)


@pytest.mark.parametrize(
    ("model", "options", "given", "reason"),
    [
        ("cox", {}, {}, "needs event="),
        ("cox", {}, {"event": 0}, "Every time is censored"),
        ("cox", {"intercept": "free"}, {"event": 1}, "baseline hazard of its own"),
        ("cox", {"solver": "sgd"}, {"event": 1}, "depend on each other"),
        ("linear", {}, {"exposure": 1}, "belongs to poisson and negbin"),
        ("poisson", {"dispersion": 1}, {}, "belongs to --model negbin"),
        ("quantile", {"quantile": 90}, {}, "between 0 and 1"),
        ("quantile", {"refit": True}, {}, "smooth loss"),
        ("multinomial", {}, {"offset": 1}, "changes no probability"),
    ],
)
def test_what_has_no_meaning_is_refused(model, options, given, reason):
    study = draw("logistic")
    given = {name: np.full(len(study.y), value) for name, value in given.items()}
    with pytest.raises(InputError, match=reason):
        NetworkFusion(model=model, **options).fit(
            study.x, study.y, devices=study.site, graph=EDGES, **given
        )

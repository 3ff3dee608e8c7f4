"""`save` and `load`."""

import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fedadmm
from fedadmm import InputError, NetworkFusion, load
from fedadmm.cli.main import main
from tests.launch import ROOT

PATH = [(1, 2), (2, 3), (3, 10)]


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"rows": rng.normal(size=200), "arm": rng.choice(["a", "b"], 200)})
    frame["site"], frame["log_time"] = rng.choice([1, 2, 3, 10], 200), rng.normal(size=200) / 4
    return frame, rng.poisson(np.exp(frame.rows * (frame.site > 2) / 2 + frame.log_time))


@pytest.mark.parametrize(
    ("kind", "keywords"),
    [
        ("NetworkFusion", {"lam": 0.02, "model": "poisson", "offset": "log_time", "refit": True}),
        ("NetworkFusion", {"lam": 0.02, "model": "logistic"}),
        ("NetworkFusion", {"model": "multinomial"}),
        ("NetworkFusion", {"model": "negbin", "offset": "log_time", "lam": 0.05}),
        ("GlobalModel", {"intercept": "none"}),
        ("FedKNN", {"neighbors": 2}),
    ],
)
def test_a_saved_fit_comes_back_whole(frame, tmp_path, kind, keywords):
    X, y = frame
    y = np.where(y > 0, "yes", "no") if keywords.get("model") == "logistic" else y
    y = np.minimum(y, 2) if keywords.get("model") == "multinomial" else y
    fit = getattr(fedadmm, kind)(device="site", graph=PATH, **keywords).fit(X, y)
    fit.save(tmp_path / "run", report=False)
    load(tmp_path / "run").save(tmp_path / "again", report=False)
    back = load(tmp_path / "again")
    assert type(back) is type(fit) and back.summary() == fit.summary()
    for name in [name for name in vars(fit) if name.endswith("_") and name != "tables_"]:
        np.testing.assert_equal(getattr(back, name), getattr(fit, name), name)
    assert back.tables_.keys() == fit.tables_.keys()
    np.testing.assert_equal(back.tables_["coefficients"], fit.tables_["coefficients"])
    assert_array_equal(back.predict(X), fit.predict(X))
    new = {"X": X.assign(site=99), "graph": [(99, 1), (99, 10)]}
    assert_allclose(back.predict(**new), fit.predict(**new))
    assert_allclose(back.fit(X, y, graph=PATH).coef_, fit.coef_, atol=1e-6)

    X.to_csv(tmp_path / "new.csv", index=False)
    files = ["--run", tmp_path / "run", "--data", tmp_path / "new.csv", "--out", tmp_path / "p.csv"]
    assert main(["predict", *map(str, files)]) == 0
    assert_allclose(pd.read_csv(tmp_path / "p.csv").prediction, fit.predict(X))


def test_arrays_keep_their_device_column_and_a_folder_is_not_replaced_unasked(frame, tmp_path):
    X, y = frame[0][["site", "rows"]].to_numpy(), frame[1]
    fit = NetworkFusion(lam=0.1, device=0, graph=PATH).fit(X, y)
    fit.save(tmp_path)
    assert "<img" in (tmp_path / "report.html").read_text("utf-8")
    assert_array_equal(load(tmp_path).predict(X), fit.predict(X))
    with pytest.raises(InputError, match="holds an earlier run"):
        fit.save(tmp_path)
    fit.save(tmp_path, overwrite=True, report=False)
    assert not (tmp_path / "report.html").exists()


def test_a_released_folder_loads(tmp_path):
    released = ROOT / "tests" / "fixtures" / "459327b"
    fit, data = load(released / "run"), pd.read_csv(released / "data.csv")
    theta = pd.read_csv(released / "run" / "coefficients.csv", index_col="device").loc[data.site]
    x = np.column_stack([np.ones(len(data)), data.x1, data.x2, data["shift"] == "night"])
    assert_allclose(fit.predict(data), (x * theta.to_numpy()).sum(axis=1))
    assert "shift=night" in fit.summary()
    broken = shutil.copytree(released / "run", tmp_path / "run")
    (broken / "run.json").write_text('{"format": 1, "tables": ["coefficients"]}')
    with pytest.raises(InputError, match="json is damaged"):
        load(broken)

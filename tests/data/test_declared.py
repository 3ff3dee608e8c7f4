"""What a file declares is believed, and what is plainly a mistake is refused."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import fedadmm
from fedadmm.cli.main import main
from fedadmm.data.load import load
from fedadmm.errors import InputError, Notes
from fedadmm.network.world import World
from fedadmm.options.declare import checked
from fedadmm.options.reading import ReadingOptions


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {"site": np.repeat(np.arange(1, 7), 10), "x": rng.normal(size=60)}
    return pd.DataFrame(columns | {"y": rng.exponential(size=60).round(2) + 1})


def read(path, model="linear", **flags):
    """The rows, the schema and the notes."""
    flags = {"data": path, "device": "site", "target": "y"} | flags
    data, schema = load(World(), checked(ReadingOptions, flags), model, notes := Notes())
    return data.rows, schema, notes


def csv(frame, path):
    frame.to_csv(path / "d.csv", index=False)
    return path / "d.csv"


def stata(frame, path, labels):
    pyreadstat.write_dta(frame, path / "d.dta", variable_value_labels={"q": labels})
    return path / "d.dta"


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_durations_are_days(frame, tmp_path, unit):
    timed = frame.assign(y=pd.to_timedelta(frame.y, "D").astype(f"m8[{unit}]"))
    timed.to_parquet(tmp_path / "d.parquet")
    rows, _, notes = read(tmp_path / "d.parquet")
    assert rows.y == pytest.approx(frame.y, abs=1e-4)
    assert "read as days" in notes.facts[0]
    fits = [fedadmm.GlobalModel().fit(f[["x"]], f.y, devices=f.site) for f in (frame, timed)]
    assert fits[0].coef_ == pytest.approx(fits[1].coef_, abs=1e-4)


@pytest.mark.parametrize("label", ["Missing", "Refused", "Don't know", "N/A"])
def test_a_code_that_is_labelled_as_no_answer_is_missing(frame, tmp_path, label):
    frame["q"] = np.resize([1, 2, 3, 4, 5, 6], 60)
    path = stata(frame, tmp_path, {1: "never", 5: "always", 6: label})
    with pytest.raises(InputError, match="q 10"):
        read(path)
    assert set(read(path, drop_missing=True)[0].x[:, 1]) == {1, 2, 3, 4, 5}


def test_another_labelled_code_apart_is_a_question(frame, tmp_path):
    frame["q"] = np.resize([1, 2, 3, 4, 5, 8], 60)
    path = stata(frame, tmp_path, {1: "nie", 8: "keine Angabe"})
    with pytest.raises(InputError, match=r"row 6: 'q' is '8'.*--missing.*--as-given"):
        read(path)
    assert len(read(path, missing="8", drop_missing=True)[0].y) == 50


def test_labels_make_a_variable_categorical_though_a_code_has_none(frame, tmp_path):
    frame["q"] = np.resize([1, 2, 3, 4, 5], 60)
    path = stata(frame, tmp_path, {1: "a", 2: "b", 3: "c", 5: "e"})
    assert set(read(path)[1].predictors[1].levels) == {*"abce4"}
    with pytest.raises(InputError, match="--categorical"):
        read(stata(frame, tmp_path, {1: "low", 3: "middle", 5: "high"}))
    assert read(stata(frame, tmp_path, {1: "low", 5: "high"}))[1].features == ("x", "q")


def test_an_old_stata_file_takes_its_encoding_and_a_portable_file_is_read(frame, tmp_path):
    frame.assign(town=np.resize(["P@ock", "E@k"], 60)).to_stata(
        path := tmp_path / "d.dta", write_index=False
    )
    path.write_bytes(path.read_bytes().replace(b"P@ock", b"P\xb3ock").replace(b"E@k", b"E\xb3k"))
    assert read(path, encoding="cp1250")[1].predictors[1].levels == ("Ełk", "Płock")
    pyreadstat.write_por(frame, tmp_path / "d.por")
    assert read(tmp_path / "d.por")[0].y == pytest.approx(frame.y)


def test_an_index_is_a_column(frame, tmp_path):
    indexed = frame.assign(site=range(1, 61)).set_index(pd.RangeIndex(1, 61, name="site"))
    indexed.drop(columns="site").to_parquet(tmp_path / "d.parquet")
    assert read(tmp_path / "d.parquet")[0].count == 60
    fit = fedadmm.GlobalModel(device="site").fit(frame.set_index("site")[["x"]], frame.y)
    assert list(fit.devices_) == [1, 2, 3, 4, 5, 6]


def test_a_decimal_zero_names_a_device(frame, tmp_path):
    ids = [Decimal(int(k) - 1).quantize(Decimal("1e-10")) for k in frame.site]
    frame.assign(site=ids).to_parquet(tmp_path / "d.parquet")
    (graph := tmp_path / "g.txt").write_text("0 1\n1 2\n2 3\n3 4\n4 5\n")
    assert not read(tmp_path / "d.parquet", graph=graph)[2].warnings


def test_the_order_of_appearance_declares_nothing(frame, tmp_path):
    frame.assign(q=pd.Categorical(np.resize([3, 1, 2], 60), ordered=True)).to_parquet(
        tmp_path / "a"
    )
    arm = pl.Series("arm", np.resize(["z", "a"], 60), pl.Categorical)
    pl.from_pandas(frame).with_columns(arm).write_parquet(tmp_path / "b")
    assert not [text for name in "ab" for text in read(tmp_path / name)[2].warnings]


@pytest.mark.parametrize("name", ["Pain (choice=Back, low)", "Weight, kg", "a,b,c"])
def test_a_column_with_a_comma_can_be_named(frame, tmp_path, name):
    path = csv(frame.assign(**{name: frame.x**2}), tmp_path)
    assert read(path, features=f"{name},x")[1].features == (name, "x")
    assert read(path, ignore=name)[1].features == ("x",)
    assert read(path, target=name)[1].features == ("x", "y")


@pytest.mark.parametrize("name", ["CNSR", "is_censored", "cens"])
def test_an_event_column_that_is_called_censored_is_a_question(frame, tmp_path, name):
    path = csv(frame.assign(**{name: np.resize([0, 0, 1], 60)}), tmp_path)
    with pytest.raises(InputError, match="--positive 0"):
        read(path, "cox", event=name)
    assert read(path, "cox", event=name, positive="0")[0].event.sum() == 40


PLACES = np.random.default_rng(1).uniform(0, 100, (6, 2))
KM = pd.DataFrame(np.linalg.norm(PLACES[:, None] - PLACES, axis=2), range(1, 7), range(1, 7))
MISTAKES = {
    "distances": (KM.round(1).to_csv(), {}),
    "like distances": (KM.stack().loc[lambda d: d > 0].to_csv(header=False), {}),
    "no edges": ("", {}),
    "has no edges": ("source,target\n", {}),
    "target under another name": ("1,2\n", {"copy": lambda frame: frame.y}),
    "row number": ("1,2\n", {"id": range(60)}),
    "Total": ("1,2\n", {"site": lambda frame: frame.site.astype(str).replace("6", "Total")}),
}


@pytest.mark.parametrize("text", MISTAKES)
def test_a_mistake_is_refused_unless_the_user_insists(frame, tmp_path, text):
    (graph := tmp_path / "g.csv").write_text(MISTAKES[text][0])
    path = csv(frame.assign(**MISTAKES[text][1]), tmp_path)
    with pytest.raises(InputError, match=f"{text}.*--as-given"):
        read(path, graph=graph)
    assert any(text in warning for warning in read(path, graph=graph, as_given=True)[2].warnings)


def test_distances_are_refused_in_python_too_and_similarities_are_not(frame):
    model = fedadmm.NetworkFusion(lam=0.1, device="site")
    with pytest.raises(InputError, match="distances"):
        model.fit(frame[["site", "x"]], frame.y, graph=KM.to_numpy())
    for weights in (1 / KM.mask(KM == 0), np.exp(-KM.mask(KM == 0) / 50)):
        model.fit(frame[["site", "x"]], frame.y, graph=weights.fillna(0))


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("code", [-9999, 9999, -999, -99.9, 99999, 1e20, float(np.float32(1e20))])
def test_a_code_for_missing_is_refused_with_a_remedy_that_works(frame, tmp_path, column, code):
    frame.loc[[7, 30], column] = code
    with pytest.raises(InputError, match=f"line 9: '{column}' holds") as error:
        read(path := csv(frame, tmp_path))
    codes = str(error.value).partition("--missing=")[2].split()[0]
    assert len(read(path, missing=codes, drop_missing=True)[0].y) == 58


def test_such_a_number_among_its_like_is_no_code(frame, tmp_path):
    frame["price"], frame["degrees"] = np.linspace(300, 999, 60), np.resize([-9, -4, 0, 7], 60)
    assert len(read(csv(frame, tmp_path))[0].y) == 60


def test_codes_reach_arrays_summaries_and_predictions(frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clean = fedadmm.GlobalModel().fit(frame[["x"]][1:], frame.y[1:], devices=frame.site[1:])
    frame.loc[0, "x"] = -999
    for X in (frame[["x"]], frame[["x"]].to_numpy()):
        with pytest.raises(InputError, match="--missing=-999 "):
            fedadmm.GlobalModel().fit(X, frame.y, devices=frame.site)
        fit = fedadmm.GlobalModel(missing=[-999], drop_missing=True).fit(
            X, frame.y, devices=frame.site
        )
        assert fit.coef_ == pytest.approx(clean.coef_)
        with pytest.raises(InputError, match="missing in 1 of 60"):
            fit.predict(X, devices=frame.site)
        assert (
            fedadmm.summarize(X, frame.y, site="a", missing=-999, drop_missing=True)["rows"] == 59
        )
    flags = f"--data {csv(frame, tmp_path)} --target y --missing=-9,-999 --drop-missing".split()
    assert main(["summarize", *flags, "--ignore", "site", "--out", "a.json"]) == 0
    assert json.loads((tmp_path / "a.json").read_text())["rows"] == 59
    assert main(["fit", *flags, "--device", "site", "--no-report", "--out", "run"]) == 0
    (tmp_path / "new.csv").write_text("site,x\n1,-999.0\n1,0\n1,77\n")
    flags = "predict --run run --data new.csv --missing 77 --allow-missing --out p.csv"
    assert main(flags.split()) == 0
    assert pd.read_csv("p.csv").prediction.isna().tolist() == [True, False, True]

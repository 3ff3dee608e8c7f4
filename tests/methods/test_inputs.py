"""Rankings, coordinates and weights in every form, and what is said about bad ones."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fedadmm import FedKNN, InputError, WeightedMEstimator
from fedadmm.cli.main import main
from fedadmm.errors import Notes
from fedadmm.options.fit import FitOptions, check_method

Z, IDS = np.array([0.0, 2, 10, 12, 30, 32]), list("aabbcc")
RANKING = "device,neighbor,rank\na,a,1\na,b,2\nb,b,1\nb,a,2\nc,c,1\nc,b,2\n"
WEIGHTS = "device,neighbor,weight\na,a,.5\na,b,.5\nb,b,.5\nb,a,.5\nc,c,.5\nc,b,.5\n"
MATRIX = np.array([[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0.5, 0.5]])


def means(tmp_path, m=2, **given):
    ((name, value),) = given.items()
    if isinstance(value, str):
        given[name] = tmp_path / "given.csv"
        given[name].write_text(value)
    estimator = WeightedMEstimator() if name == "weights" else FedKNN(neighbors=m)
    return estimator.set_params(model="mean", **given).fit(Z, devices=IDS).coef_[:, 0]


@pytest.mark.parametrize(
    "given",
    [
        {"ranking": RANKING},
        {"ranking": "Rank;Neighbour;Device\n2;b;c\n2;b;a\n2;a;b\n3;c;b\n"},
        {"ranking": {"c": ["c", "b"], "a": ["a", "b", "c"], "b": ["b", "a"]}},
        {"ranking": [["c", "b"], ["a", "b"], ["b", "a"]]},
        {"ranking": np.array([[0, 1], [1, 0], [2, 1]])},
        {"ranking": pd.DataFrame({"device": list("abc"), "neighbor": list("bab"), "rank": 2})},
        {"coordinates": "lat,lon,site\n0,170,c\n0,179,b\n0,-179,a\n0,178,unused\n"},
        {"coordinates": [0, 1, 5]},
        {"coordinates": {"c": (5, 0), "a": (0, 0), "b": (1, 1)}},
        {"coordinates": pd.DataFrame({"x": [5, 0, 1]}, list("cab"))},
        {"weights": WEIGHTS},
        {"weights": "device,c,a,b\nb,0,.5,.5\na,0,.5,.5\nc,.5,0,.5\n"},
        {"weights": "c,a,device,b\n0,.5,b,.5\n0,.5,a,.5\n.5,0,c,.5\n"},
        {"weights": pd.DataFrame(MATRIX, list("abc"), list("abc")).iloc[::-1]},
        {"weights": MATRIX.tolist()},
    ],
)
def test_every_form_means_the_same(tmp_path, given):
    assert_allclose(means(tmp_path, **given), [6, 6, 21])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"ranking": RANKING + "c,x,3"}, "line 8: 'neighbor' is 'x'; this fit has"),
        ({"ranking": RANKING + "c,b,3"}, "line 8: 'neighbor' is 'b'; .* a second time"),
        ({"ranking": RANKING + "c,a,1.5"}, "line 8: 'rank' is '1.5'; number"),
        ({"ranking": RANKING + "c,a,7"}, "line 8: 'rank' is '7'; .* without gaps"),
        ({"ranking": RANKING + "c,a,2"}, "line 8: 'rank' is '2'; that is a tie"),
        ({"ranking": RANKING + "c,a,1"}, "line 8: .* rank 1 is for the device itself"),
        ({"ranking": RANKING[:-12]}, "no entry for these devices: c"),
        ({"ranking": RANKING, "m": 3}, "line 3: the ranking of device a ends after 2 devices"),
        ({"ranking": RANKING, "m": 4}, "only 3 devices"),
        ({"ranking": np.array([[0, 1], [1, 1], [2, 1]])}, "row 1: 'neighbor' is 'b'; .* second"),
        ({"ranking": np.array([[0, 1], [1, 0], [2, 3]])}, "row 2: 'neighbor' is 'position 3'"),
        ({"ranking": [1, 2, 3]}, "ranking must be"),
        ({"ranking": None}, "Give a --ranking"),
        ({"coordinates": "site,lat,lon\na,0,0\nb,1,1\n"}, "no row for these devices: c"),
        ({"coordinates": "site,u\na,0\nb,1\nc,2\n"}, "--coordinate-columns"),
        ({"coordinates": [0, np.nan, 1]}, "nan in row 1"),
        ({"weights": WEIGHTS + "c,a,-.1"}, "line 8: 'weight' is '-.1'; give 0 or more"),
        ({"weights": WEIGHTS + "c,a,.1"}, "line 6: the weights of device c sum to 1.1"),
        ({"weights": WEIGHTS + "c,b,0"}, "line 8: 'neighbor' is 'b'; .* a second time"),
        ({"weights": WEIGHTS + "x,b,1"}, "line 8: 'device' is 'x'; this fit has"),
        ({"weights": MATRIX.T}, "row 1: the weights of device b sum to 1.5"),
        ({"weights": MATRIX * [[1], [0], [1]]}, "no entry for these devices: b"),
        ({"weights": MATRIX * [[1], [1], [np.nan]]}, "nan in row 2"),
        ({"weights": "device,a,b,c\na,1,0,0\n"}, "1 row and 3 columns of weights"),
        ({"weights": np.eye(4)}, r"shape \(4, 4\)"),
        ({"weights": None}, "needs --weights"),
    ],
)
def test_faults_are_named_with_their_row(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        means(tmp_path, **given)


def test_flags_of_another_method_never_pass_in_silence():
    with pytest.raises(InputError, match="--neighbors belongs to --method knn, not fusion"):
        check_method(FitOptions(neighbors=3), Notes())
    check_method(FitOptions(method="global", lam=0.1), notes := Notes())
    assert notes.warnings == ["--method global ignores --lam."]


@pytest.mark.parametrize(
    ("flags", "line", "expected"),
    [
        ("local", "each device alone", [1, 11, 31]),
        ("global", "one model for all rows", [43 / 3] * 3),
        ("fedavg", "5 local steps", [43 / 3] * 3),
        ("mixed --shrink-slopes 1", "shrinking slopes by 1", [23 / 3, 38 / 3, 68 / 3]),
        ("knn --ranking ranking.csv --neighbors 2 --diagnostics", "R = 156", [6, 6, 21]),
        ("weighted --weights weights.csv", "weighted M-estimator", [6, 6, 21]),
    ],
)
def test_each_method_fits_and_predicts_from_the_command_line(
    tmp_path, monkeypatch, capsys, flags, line, expected
):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"device": IDS, "z": Z}).to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "ranking.csv").write_text(RANKING)
    (tmp_path / "weights.csv").write_text(WEIGHTS)
    fit = f"fit --data data.csv --target z --model mean --no-report --out run --method {flags}"
    assert main(fit.split()) == 0
    assert line in capsys.readouterr().out
    assert main(["predict", "--run", "run", "--data", "data.csv", "--out", "new.csv"]) == 0
    assert_allclose(pd.read_csv(tmp_path / "new.csv")["prediction"][::2], expected)
    assert json.loads((tmp_path / "run/run.json").read_text())["method"] == flags.split()[0]

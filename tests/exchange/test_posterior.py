"""Summaries give the findings of the rows, whatever their noise, and show no single row."""

import runpy

import numpy as np
import pandas as pd
import pytest

from fedadmm import NetworkFusion, summarize
from fedadmm.cli.main import main
from tests import launch

draw = runpy.run_path(launch.ROOT / "scripts/benchmarks/calibration.py")["draw"]
AGREED = {"huber": {"huber_delta": 1.3}}


def from_summaries(one):
    """The fit, and the number of its exchanges."""
    columns, agreed = dict(one.columns), {"model": one.model, **AGREED.get(one.model, {})}
    site, fit, request = columns.pop("devices"), NetworkFusion(**agreed), None
    for number in range(1, 8):
        sent = [
            summarize(
                one.x[site == u],
                None if one.y is None else one.y[site == u],
                site=u,
                request=request,
                **agreed,
                **{name: values[site == u] for name, values in columns.items()},
            )
            for u in np.unique(site)
        ]
        if not (request := fit.fit_summaries(sent).request_):
            return fit, number
    raise AssertionError("not settled")


def gap(found, expected):
    """The furthest that a limit of a term or a device lies off, in widths of its interval."""
    tables = (found.terms_, expected.terms_), (found.intervals_, expected.intervals_)
    return max(
        np.max(abs(ours[end] - theirs[end]) / (theirs["upper"] - theirs["lower"]))
        for ours, theirs in tables
        for end in ("lower", "upper")
    )


@pytest.mark.parametrize(
    ("model", "kind", "exchanges"),
    [
        *(("linear", kind, 1) for kind in ("uneven", "heavy", "case-mix")),
        *(("linear", kind, 2) for kind in ("visits", "subject", "series", "period")),
        ("mean", "heavy", 1),
    ],
)
def test_least_squares_find_what_the_rows_find(model, kind, exchanges):
    one = draw(model, kind, 8, 0.25, seed=0)
    (fit, number), rows = from_summaries(one), one.fit()
    assert number == exchanges
    assert gap(fit, rows) < 0.002
    np.testing.assert_allclose(fit.terms_["p_varies"], rows.terms_["p_varies"], atol=0.002)


@pytest.mark.parametrize(
    ("model", "kind"),
    [("poisson", "overdispersed"), ("logistic", "plain"), ("huber", "heavy"), ("cox", "subject")],
)
def test_other_models_come_within_a_few_percent_of_an_interval(model, kind):
    one = draw(model, kind, 8, 0.25, seed=0)
    assert gap(from_summaries(one)[0], one.fit(**AGREED.get(model, {}))) < 0.07


@pytest.mark.filterwarnings("ignore:.*wholly other scale")
@pytest.mark.parametrize("column", ["x", "y"])
def test_a_site_in_other_units_does_not_harm_the_rest(column):
    one = draw("linear", "plain", 8, 0.25, seed=0)
    getattr(one, column)[one.columns["devices"] == 3] *= 1000
    found, expected = from_summaries(one)[0].terms_, one.fit().terms_
    np.testing.assert_allclose(found["lower"], expected["lower"], atol=1e-3)


def test_the_commands_carry_the_subjects_but_not_their_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    one = draw("linear", "subject", 3, 0.25, seed=0)
    rows = pd.DataFrame(one.x, columns=["a", "b"]).assign(y=one.y, who=one.columns["subject"])
    rows["who"] = "NHS" + rows.who.astype(str)
    for flags in ("--target y --subject who", "--from run/request.json"):
        for site, own in rows.groupby(one.columns["devices"]):
            own.to_csv("own.csv", index=False)
            assert not main(f"summarize --data own.csv {flags} --out in/{site}.json".split())
        assert not main(["fit", "--summaries", "in", "--no-report", "--out", "run"])
    assert not (tmp_path / "run/request.json").exists()
    assert "NHS" not in (tmp_path / "in/0.json").read_text()
    np.testing.assert_allclose(pd.read_csv("run/terms.csv").upper, one.fit().terms_["upper"], 1e-3)


rng = np.random.default_rng(1)
NOISE, X = rng.normal(size=(2, 60))


def test_the_only_row_with_two_labels_does_not_show_its_residual():
    a, b = np.arange(60) <= 20, np.arange(60) >= 20  # row 20 alone has both
    a[40:], b[40:], y = False, False, NOISE + 3 * (np.arange(60) == 20)
    design = np.column_stack([np.ones(60), a, b])
    residual = (y - design @ np.linalg.lstsq(design, y)[0])[20]

    def worked_out(least):
        sent = summarize(design[:, 1:], y, site="hull", min_count=least)
        first, second = np.column_stack([sent["means"], np.diag(sent["spreads"])])
        return np.sqrt(first @ sent["moments"]["observed"] @ second)

    assert worked_out(0) == pytest.approx(abs(residual), rel=0.2)  # with its leverage
    assert worked_out(3) < 0.75 * abs(residual)


def test_a_lone_row_beyond_huber_s_threshold_does_not_show_its_predictor():
    y = 0.2 * NOISE + 3 * (np.arange(60) == 7)

    def worked_out(least):
        sent = summarize(X, y, site="hull", model="huber", huber_delta=1, min_count=least)
        return sent["means"][0] - 60 * sent["hessian"][0][1] * sent["spreads"][0]

    assert worked_out(0) == pytest.approx(X[7])
    assert worked_out(3) == pytest.approx(X.mean())


def test_a_subject_with_fewer_visits_than_all_others_is_withheld():
    with pytest.warns(UserWarning, match="Withheld 4 of 59 rows, which stand out in 'subject'"):
        summarize(X[1:], NOISE[1:], site="hull", subject=np.arange(1, 60) // 5)

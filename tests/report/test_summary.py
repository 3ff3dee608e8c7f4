"""The finding in words, and the figures of intervals and places."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

from fedadmm import InputError, NetworkFusion, plots
from fedadmm.cli.main import main
from fedadmm.report.findings import Findings, nouns
from fedadmm.report.page import write_report
from fedadmm.report.wording import finding, rounded
from fedadmm.store.run_folder import write_run

CENTRES = ["Leeds", "Oslo", "Suva", "York"]
WHERE = pd.DataFrame({"lat": [-17, -16, -18, -19], "lon": [178, -179, 179, -178]}, CENTRES)


def trial(effects, rows=300):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"centre": np.repeat(CENTRES, rows), "age": rng.normal(60, 9, 4 * rows)})
    frame["treatment"] = rng.integers(2, size=len(frame))
    eta = np.repeat(effects, rows) * frame.treatment + 0.01 * (frame.age - 60)
    return frame, (rng.logistic(size=len(frame)) < eta) * 1


def fitted(effects, **keywords):
    model = NetworkFusion(model="logistic", device="centre", graph="complete", **keywords)
    return model.fit(*trial(effects))


@pytest.fixture(scope="module")
def varied():
    return fitted([-2.5, -0.8, 0.8, 2.5], coordinates=WHERE)


def drawn(plot, run, **choices):
    return plot(run, Figure().add_subplot(), **choices)


def test_python_the_command_and_the_page_open_with_one_finding(tmp_path, capsys, page_of):
    frame, y = trial([-0.7] * 4)
    text = fitted([-0.7] * 4).summary()
    opening = " ".join(text.split("\n\n")[0].split())
    assert repr(text) == text and opening.startswith("The 4 centres do not differ detectably. ")
    said = re.search(
        r"odds ratio of treatment is (\S+) on average \(95% interval (\S+) to (\S+), p = \S+\). "
        r"It does not differ detectably between the centres",
        opening,
    )
    pooled = sm.Logit(y, sm.add_constant(frame[["age", "treatment"]])).fit(disp=0)
    ratio, low, high = map(float, said.groups())
    assert ratio == pytest.approx(np.exp(pooled.params.treatment), abs=0.03)
    assert_allclose([low, high], np.exp(pooled.conf_int().loc["treatment"]), rtol=0.3)

    frame.assign(y=y).to_csv(tmp_path / "trial.csv", index=False)
    flags = "--device centre --target y --model logistic --graph complete"
    files = ["--data", str(tmp_path / "trial.csv"), "--out", str(tmp_path / "run")]
    assert main(["fit", *flags.split(), *files]) == 0
    assert opening in " ".join(capsys.readouterr().out.split())
    page = page_of(tmp_path / "run")
    assert said[0] in page.text and page.sections[0] == "Effects"
    assert "could not be drawn" not in page.text


def test_an_effect_that_differs_is_given_with_its_extremes(varied):
    title, *sentences = finding(Findings.of(varied))
    low, high = np.exp(varied.coef_[[0, 3], 1])
    assert "do not differ" not in title
    assert re.match(
        r"The odds ratio of treatment is .*It differs between the centres", sentences[0]
    )
    ends = re.search(r"from (\S+) in Leeds to (\S+) in York", sentences[0]).groups()
    assert_allclose(list(map(float, ends)), [low, high], atol=0.06)
    assert list(varied.terms_["term"]) == ["intercept", "age", "treatment"]
    assert_allclose(pd.DataFrame(varied.intervals_).estimate[2::3], varied.coef_[:, 1])


def test_a_given_lambda_claims_no_test():
    fit = fitted([-2.5, -0.8, 0.8, 2.5], lam=1e-4)
    assert fit.summary().startswith("The 4 centres differ most in the effect of treatment.")
    assert "detectabl" not in fit.summary() and not hasattr(fit, "terms_")
    assert len(drawn(plots.forest, fit, term="age").collections[1].get_offsets()) == 4
    for plot in (plots.forest, plots.coefficient_map, plots.uncertainty_map, plots.trace):
        with pytest.raises(InputError, match="This run"):
            drawn(plot, fit)


def test_one_small_p_value_among_many_is_no_finding(varied):
    for p, expected in [
        ([0.02, 0.5, 0.9], [False, False, False]),
        ([0.02, np.nan, 0.9], [True, False, False]),
        ([0.04, 0.01, 0.02], [True, True, True]),
    ]:
        tables = varied.tables_ | {"terms": varied.terms_ | {"p_varies": p}}
        assert [term.differs for term in Findings(varied._record, tables).terms] == expected


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ((0.5312, 0.3049, 0.9251), "0.53 0.30 0.93"),
        ((1.00231, 0.99872, 1.00591), "1.0023 0.9987 1.0059"),
        ((2.0, 0.004, 900.0), "2 0.004 900"),
        ((-0.001, -1.0, 1.0), "0.0 -1.0 1.0"),
        ((12345.678, np.nan, np.inf), "12,346  inf"),
    ],
)
def test_numbers_get_the_digits_that_their_interval_supports(values, text):
    assert " ".join(rounded(*values)) == text


def test_forest_plots_show_the_tables_as_ratios(varied):
    def ends(ax):
        return np.array(ax.collections[0].get_segments())[:, :, 0]

    terms, intervals = pd.DataFrame(varied.terms_)[1:], pd.DataFrame(varied.intervals_)
    ax = drawn(plots.forest, varied)
    assert ax.get_xscale() == "log" and "odds ratio" in ax.get_xlabel()
    assert_allclose(ends(ax), np.exp(terms[["lower", "upper"]]))
    ax, rows = drawn(plots.forest, varied, term="treatment"), intervals[2::3]
    assert [label.get_text() for label in ax.get_yticklabels()] == [
        *CENTRES,
        "Average",
        "Common",
        "A new centre",
    ]
    assert_allclose(ends(ax), np.exp(rows[["lower", "upper"]]))
    with pytest.raises(InputError, match="no term 'dose', only intercept, age, treatment"):
        drawn(plots.forest, varied, term="dose")


def test_devices_stand_where_they_are_even_across_the_date_line(varied):
    for plot, label in [
        (plots.network, "odds ratio of treatment"),
        (plots.coefficient_map, "odds ratio of treatment"),
        (plots.uncertainty_map, "standard error of the log odds ratio"),
    ]:
        ax = drawn(plot, varied)
        x, y = ax.collections[0].get_offsets().T
        assert_allclose(x - x[0], np.array([0, 3, 1, 4]) * np.cos(np.radians(17.5)), atol=1e-9)
        assert_allclose(y, WHERE.lat)
        assert ax.figure.axes[1].get_xlabel() + ax.figure.axes[1].get_ylabel() == label


def test_areas_are_filled_by_their_own_devices_coefficient(varied, tmp_path, page_of):
    owners = ["York", "Oslo", "York", "Leeds"]  # York has two parts, and Suva no area
    outlines = {
        "device": np.repeat(owners, 5),
        "ring": np.repeat(range(4), 5),
        "x": np.add.outer(range(4), [0, 1, 1, 0, 0]).ravel(),
        "y": np.tile([0, 0, 1, 1, 0], 4),
    }
    write_run(str(tmp_path), varied.tables_ | {"outlines": outlines}, varied._record)
    ax = drawn(plots.coefficient_map, tmp_path, term="treatment")
    areas, scale = ax.collections[0], ax.figure.axes[1]._colorbar.mappable
    for k, owner in enumerate(owners):
        (area,) = np.flatnonzero(
            [path.contains_point((k + 0.5, 0.5)) for path in areas.get_paths()]
        )
        ratio = np.exp(varied.coef_[CENTRES.index(owner), 1])
        assert_allclose(areas.get_facecolors()[area], scale.to_rgba(ratio))
    assert write_report(tmp_path) == [] and "Maps" in page_of(tmp_path).sections


def test_a_traced_distance_is_drawn_by_round_and_by_bytes(run_on_five):
    page = run_on_five("fit", "--lam", 0.01, "--reference", "exact", "--solver", "sgd")
    trace = pd.read_csv(page.folder / "trace.csv")
    assert "The squared distance to the reference." in page.text
    for by in ("round", "edge_bytes"):
        x, y = drawn(plots.trace, page.folder, by=by).lines[0].get_data()
        assert_allclose(y, trace.set_index(by).distance[x.astype(int)])
        assert (x[0], x[-1]) == (trace[by][trace[by] > 0].iloc[0], trace[by].iloc[-1])


def test_a_curve_that_is_flat_is_left_out(run_on_five):
    """So strong a fusion leaves one model at every λ."""
    flags = ["--lam", 50, "--lam-path", "50,100,200,400"]
    assert "Tuning" not in run_on_five("fit", *flags).sections


def test_a_disease_map_speaks_of_rates():
    births, deaths = np.full(4, 1e5), np.array([100, 210, 400, 790])
    fit = NetworkFusion(model="poisson", graph="complete")
    fit.fit(np.empty((4, 0)), deaths, devices=CENTRES, offset=np.log(births))
    title, average, levels = finding(Findings.of(fit))
    assert title == "The 4 devices differ in the rate" and average.startswith("The rate is 0.0029")
    ends = re.search(
        r"against the average device runs from (\S+) in Leeds to (\S+) in York", levels
    )
    assert_allclose(
        list(map(float, ends.groups())), deaths[[0, 3]] / stats.gmean(deaths), rtol=0.03
    )


def test_an_odd_device_is_named_and_sets_no_scale():
    rng = np.random.default_rng(0)
    x, site = rng.normal(size=(400, 1)), np.arange(400) % 8
    y = (x[:, 0] * (1 + site / 2) + rng.normal(size=400)) * np.where(site == 3, 1000, 1)
    with pytest.warns(UserWarning, match="other scale"):
        fit = NetworkFusion(graph="complete").fit(x, y, devices=site)
    assert "Device 3 is unlike the rest, and was fitted alone." in fit.summary()
    assert drawn(plots.forest, fit, term="x0").get_xlim()[1] < 10


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"model": "cox", "event": "seen"}, "The hazard ratio of treatment is"),
        ({"model": "multinomial"}, "The effect of treatment for class 0 is"),
        ({"model": "negbin", "dispersion": 0.5}, "rate ratio"),
    ],
)
def test_the_other_models_are_worded_in_their_own_terms(keywords, words, tmp_path, page_of):
    frame, y = trial([-2.5, -0.8, 0.8, 2.5], rows=150)
    if "event" in keywords:
        frame, y = frame.assign(seen=1), np.random.default_rng(0).exponential(1 + 20 * y)
    y = np.where(frame.index % 5, y, 2) if keywords["model"] == "multinomial" else y
    fit = NetworkFusion(device="centre", graph="complete", **keywords).fit(frame, y)
    fit.save(tmp_path)
    assert words in " ".join(fit.summary().split()) and words in page_of(tmp_path).text
    assert "could not be drawn" not in page_of(tmp_path).text


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("keywords", "rest"),
    [
        ({"lam": 100}, ""),
        ({"lam": 100, "intercept": "free"}, ", apart from the intercept"),
        ({"structure": "alike"}, ", though they differ in the effect of treatment"),
    ],
)
def test_one_model_that_was_imposed_is_not_passed_off_as_a_finding(keywords, rest):
    title = finding(Findings.of(fitted([-2.5, -0.8, 0.8, 2.5], **keywords)))[0]
    assert title == f"All 4 centres share one model{rest}"


def sites(slopes, levels=0.0, rows=60):
    rng, site = np.random.default_rng(2), np.repeat(np.arange(len(slopes)), rows)
    frame = pd.DataFrame({"Ward ID": site, "x": rng.normal(size=len(site))})
    y = (levels + 0 * np.array(slopes))[site] + np.array(slopes)[site] * frame.x
    return frame, y + rng.normal(size=len(site))


def said(frame, y, **keywords):
    fit = NetworkFusion(device="Ward ID", graph="complete", **keywords).fit(frame, y)
    return fit, " ".join(fit.summary().split())


def test_an_outlier_is_not_held_against_those_that_share_a_model():
    fit, text = said(*sites([1.0] * 11 + [5.0]), structure="alike")
    assert fit.terms_["p_varies"][1] < 0.001
    assert text.startswith("11 of the 12 wards share one model. ")
    assert f"to {fit.coef_[11, 0]:.1f} in ward 11" in text and "Ward 11 is unlike the rest" in text


def test_blank_terms_are_named_and_a_shared_term_has_one_value():
    frame, y = sites([0.0, 1.0, 2.0, 3.0] * 2)
    a, b, c = np.random.default_rng(0).normal(size=(3, len(y)))
    with pytest.warns(UserWarning):
        fit, text = said(frame.assign(a=a, b=b, both=a + b, c=c), y + c, shared_columns=["c"])
    assert "Nothing can be estimated for a, b, both." in text
    assert not re.search(r"^(a|b|both|and) ", fit.summary().split("\n\n")[1], re.MULTILINE)
    assert re.search(r"The effect of c is \S+ \(95% interval [^)]*\)\. The level", text)


@pytest.mark.parametrize("keywords", [{}, {"lam": 1e-4}])
def test_sites_are_not_ranked_where_the_predictors_are_zero(keywords):
    frame, y = sites([0.0] * 6, np.arange(6.0))
    fit, text = said(frame.assign(x=frame.x + 2000), y, **keywords)
    assert re.search(r"from \S+ in ward 0 to \S+ in ward 5", text)
    names = [one.get_text() for one in drawn(plots.forest, fit, term="intercept").get_yticklabels()]
    assert names in (list("012345"), list("543210"))


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ("practice_code", "practices"),
        ("NHSTrust", "trusts"),
        ("class", "classes"),
        ("county", "counties"),
        ("FIPS", "devices"),
        ("id", "devices"),
    ],
)
def test_the_word_for_a_site_is_the_users(column, words):
    assert nouns(column)[1] == words


@pytest.mark.parametrize("keywords", [{}, {"lam": 1e-4}, {"effect": "spline(x, 3)"}])
def test_the_finding_names_a_spline_and_none_of_its_columns(keywords):
    frame, y = sites([0.0, 1.0, 2.0, 3.0] * 2)
    fit, text = said(frame, y + 2 * frame.x**2, formula="spline(x, 3)", **keywords)
    opening = " ".join(fit.summary().split("\n\n")[0].split())
    assert "[" not in opening and opening.count("The effect of spline(x, 3) is") == 1
    assert "spline(x, 3)[2]" in text  # in the table
    if "lam" not in keywords:
        assert "is not flat on average (joint p < 0.001). It differs between the wards." in opening

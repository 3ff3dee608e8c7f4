"""A fit to summaries is the fit to the rows, and a summary that is wrong is refused by name."""

import copy
import json
import shutil

import numpy as np
import pandas as pd
import pytest

import fedadmm
from fedadmm import InputError, NetworkFusion, summarize
from fedadmm.cli.main import main
from tests import launch

SITES = ["bath", "leeds", "york"]


def table(seed=0, rows=80, sites=SITES):
    """Bath lacks the baseline ward and York another; a year has a mean far beyond its spread."""
    rng, parts = np.random.default_rng(seed), []
    for k, site in enumerate(sites):
        wards = {"bath": ["b", "c"], "york": ["a", "b"]}.get(site, ["a", "b", "c"])
        x, ward = rng.normal(k / 2, 1, rows), rng.choice(wards, rows)
        year = rng.normal(2000, 3, rows)
        eta = (0.5 + k / 3) * (x - k / 2) + 0.5 * (ward == "b") + (year - 2000) / 10
        columns = {"site": site, "x": x, "ward": ward, "year": year}
        columns |= {
            "linear": 50 + eta + rng.normal(size=rows),
            "poisson": rng.poisson(9 * np.exp(eta)),
        }
        columns |= {"logistic": np.where(rng.logistic(size=rows) < eta, "sick", "healthy")}
        columns |= {"huber": eta + rng.standard_t(2, rows), "extra": rng.uniform(0.5, 2, rows)}
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True).astype({"ward": "category"})


DATA, COLUMNS = table(), ["x", "ward", "year"]


def summaries(data=DATA, model="linear", request=None, per_row=(), **how):
    """Each site has its columns in another order."""
    return [
        summarize(
            own[COLUMNS[k % 3 :] + COLUMNS[: k % 3]],
            own[model],
            site=site,
            model=model,
            request=request,
            **dict.fromkeys(per_row, own.extra),
            **how,
        )
        for k, (site, own) in enumerate(data.groupby("site"))
    ]


def exchanged(estimator, answer, graph="complete", most=8, end="converged"):
    request = None
    for number in range(1, most + 1):
        request = estimator.fit_summaries(answer(request), graph=graph).request_
        assert estimator.status_ == ("exchange_needed" if request else end)
        if request is None:
            return number
    raise AssertionError(f"not settled after {most} exchanges")


def on_rows(data, model, per_row=(), **options):
    given = dict.fromkeys(per_row, data.extra) | {"devices": data.site, "graph": "complete"}
    return NetworkFusion(model=model, **options).fit(data[COLUMNS], data[model], **given)


def assert_same(found, expected, atol):
    assert list(found.coef_names_) == list(expected.coef_names_)
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=atol, rtol=0)
    np.testing.assert_allclose(found.intercept_, expected.intercept_, atol=atol, rtol=0)


@pytest.mark.parametrize(
    ("options", "per_row"),
    [
        ({"lam": 0.02}, ()),
        ({"lam": 0.02, "weighting": "sample", "ridge": 0.1}, ("offset", "sample_weight")),
        ({"lam": 0.02, "penalty": "l1", "l1": 0.05, "standardize": False}, ()),
        ({"lam": 0.02, "penalty": "squared", "intercept": "none", "pull": 0.1}, ()),
        ({"lam": "auto"}, ()),
    ],
)
def test_one_exchange_is_exact_for_least_squares(options, per_row):
    fit, rows = NetworkFusion(**options), on_rows(DATA, "linear", per_row, **options)
    assert exchanged(fit, lambda request: summaries(per_row=per_row)) == 1
    assert_same(fit, rows, 1e-6)
    assert fit.objective_ == pytest.approx(rows.objective_, rel=1e-7)
    if options["lam"] == "auto":
        np.testing.assert_allclose(fit.intervals_["lower"], rows.intervals_["lower"], atol=1e-6)


def test_a_response_far_from_zero_costs_no_digits():
    far = summaries(DATA.assign(linear=DATA.linear + 1e9))
    found, expected = NetworkFusion().fit_summaries(far, graph="complete"), on_rows(DATA, "linear")
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=1e-5)


def test_unfused_sites_get_their_own_least_squares_fits():
    own = DATA[DATA.site == "leeds"]
    fit = fedadmm.LocalModels().fit_summaries([summarize(own[["x", "year"]], own.linear, site=7)])
    expected = np.linalg.lstsq(np.column_stack([np.ones(len(own)), own.x, own.year]), own.linear)[0]
    np.testing.assert_allclose([*fit.intercept_, *fit.coef_[0]], expected, atol=1e-7)


@pytest.mark.parametrize("lam", [0.05, "auto"])
def test_one_exchange_is_exact_for_means(lam):
    orders = [["x", "year"], ["year", "x"], ["year", "x"]]
    sent = [
        summarize(DATA[DATA.site == site][order], site=site, model="mean")
        for site, order in zip(SITES, orders, strict=True)
    ]
    fit = NetworkFusion(model="mean", lam=lam).fit_summaries(sent, graph="complete")
    rows = NetworkFusion(model="mean", lam=lam)
    assert_same(fit, rows.fit(DATA[orders[0]], devices=DATA.site, graph="complete"), 1e-6)
    assert fit.request_ is None


@pytest.mark.parametrize(
    ("model", "options", "per_row"),
    [
        ("logistic", {}, ("sample_weight",)),
        ("logistic", {"intercept": "none"}, ()),
        ("poisson", {}, ("offset",)),
        ("huber", {"huber_delta": 1.0}, ()),
    ],
)
def test_other_models_reach_the_fit_on_the_rows(model, options, per_row):
    how = {name: options[name] for name in options.keys() & {"huber_delta"}}
    fit = NetworkFusion(model=model, lam=0.01, **options)
    data = DATA.assign(year=DATA.year - 2000 * (model == "huber"))  # whose Hessian is blurred
    assert exchanged(fit, lambda request: summaries(data, model, request, per_row, **how)) > 1
    assert_same(fit, on_rows(data, model, per_row, lam=0.01, **options), 1e-4 * (1 + 2 * bool(how)))


@pytest.mark.parametrize(
    ("model", "target", "role", "how"),
    [
        ("negbin", "poisson", "exposure", {"dispersion": 0.2}),
        ("logistic", "successes", "trials", {}),
        ("cox", "time", "event", {}),
        ("multinomial", "grade", None, {}),
    ],
)
def test_responses_of_several_numbers_reach_the_fit_on_the_rows(model, target, role, how):
    """York has no events; Bath has one grade, and York two of the three."""
    grade = pd.cut(DATA.huber, [-np.inf, -0.3, 0.7, np.inf], labels=["low", "mid", "top"])
    grade = grade.astype(str).where(DATA.site != "bath", "mid")
    data = DATA.assign(
        exposure=DATA.extra,
        trials=30,
        successes=DATA.poisson.clip(upper=30),
        time=np.exp(-DATA.linear / 10).round(4),
        event=(DATA.extra < 1.6) * (DATA.site != "york") * 1,
        grade=grade.where((DATA.site != "york") | (grade != "low"), "top"),
    )

    def given(own):
        return {"X": own[COLUMNS], "y": own[target]} | ({role: own[role]} if role else {})

    def answer(request):
        asked = {"request": request} if request else {"model": model, **how}
        return [summarize(**given(own), site=s, **asked) for s, own in data.groupby("site")]

    fit, rows = (NetworkFusion(model=model, lam=0.02, **how) for _ in range(2))
    chain = [("bath", "leeds"), ("leeds", "york")]  # between two others, York could lie anywhere
    exchanged(fit, answer, chain)
    assert_same(fit, rows.fit(**given(data), devices=data.site, graph=chain), 1e-4)
    new = {"devices": data.site} | ({role: data[role]} if role == "exposure" else {})
    found, expected = (one.predict(data, **new) for one in (fit, rows))
    assert (found == expected).all() if role is None else np.allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("model", "words"),
    [("quantile", "smooth models"), ("negbin", "same --dispersion"), ("huber", "same --huber")],
)
def test_a_model_that_summaries_cannot_serve_is_refused(model, words):
    with pytest.raises(InputError, match=words):
        summarize(DATA[COLUMNS], DATA.poisson, site="bath", model=model)


@pytest.mark.parametrize("model", ["logistic", "poisson"])
def test_an_automatic_choice_settles_near_that_of_the_rows(model):
    fit, rows = NetworkFusion(model=model), on_rows(DATA, model)
    exchanged(fit, lambda request: summaries(DATA, model, request))
    found, expected = fit.intervals_, rows.intervals_
    assert (abs(found["estimate"] - expected["estimate"]) < 0.1 * expected["std_error"]).all()
    np.testing.assert_allclose(found["std_error"], expected["std_error"], rtol=0.1)


def test_a_choice_that_goes_back_and_forth_is_held(exchanges):
    request = copy.deepcopy(exchanges[1])
    request["exchange"]["choices"] = ["alike", "independent", "alike"]
    fit = NetworkFusion(model="logistic")
    exchanged(fit, lambda later: summaries(DATA, "logistic", later or request))
    assert fit.settings_["structure"] == "independent"
    assert any("stays at --structure independent" in note for note in fit.notes_)


@pytest.mark.parametrize("lam", [0.01, 0.001])
def test_the_heart_data_need_at_most_eight_exchanges(lam):
    heart = pd.read_csv(launch.shared("heart/heart.csv"))
    X, y, how = heart.iloc[:, 2:], heart.disease, {"model": "logistic", "min_count": 1}
    fit, parts = NetworkFusion(model="logistic", lam=lam), heart.groupby("hospital").groups.items()
    exchanged(
        fit, lambda r: [summarize(X.loc[i], y[i], site=s, request=r, **how) for s, i in parts]
    )
    rows = NetworkFusion(model="logistic", lam=lam)
    assert_same(fit, rows.fit(X, y, devices=heart.hospital, graph="complete"), 1e-4)


@pytest.mark.parametrize("only", ["sick", "healthy"])
def test_a_site_may_lack_a_class(only):
    data = DATA.assign(logistic=DATA.logistic.where(DATA.site != "bath", only))
    first = NetworkFusion(model="logistic", lam=0.02)
    first.fit_summaries(summaries(data, "logistic"), graph="complete")
    rows, fit = on_rows(data, "logistic", lam=0.02), NetworkFusion(model="logistic", lam=0.02)
    early, right = (one.predict(data, devices=data.site) for one in (first, rows))
    assert abs(early - right).mean() < 0.05
    exchanged(fit, lambda request: summaries(data, "logistic", request))
    assert_same(fit, rows, 1e-4)


def test_a_site_may_join_late_with_a_new_level_and_another_fall_silent():
    late = table(1, sites=["hull"])
    late["ward"] = late.ward.cat.rename_categories({"a": "0a"})
    fit = NetworkFusion(model="logistic", lam=0.01)
    request = fit.fit_summaries(summaries(DATA, "logistic"), graph="complete").request_
    second = [*summaries(DATA, "logistic", request), *summaries(late, "logistic")]
    request = fit.fit_summaries(second, graph="complete").request_
    assert "Joined in this exchange: hull." in fit.notes_
    left = pd.concat([DATA[DATA.site != "york"], late]).astype({"ward": "category"})
    with pytest.warns(UserWarning, match="No answer from york"):
        request = fit.fit_summaries(summaries(left, "logistic", request), graph="complete").request_
    exchanged(fit, lambda later: summaries(left, "logistic", later or request))
    assert_same(fit, on_rows(left, "logistic", lam=0.01), 1e-4)


def test_a_node_without_a_summary_takes_its_neighbour_s_coefficients():
    with pytest.warns(UserWarning, match="Without a summary.*hull"):
        fit = NetworkFusion(lam=0.01).fit_summaries(
            summaries(), graph=[("bath", "leeds"), ("leeds", "york"), ("york", "hull")]
        )
    coef = dict(zip(fit.devices_, fit.coef_, strict=True))
    np.testing.assert_allclose(coef["hull"], coef["york"], atol=1e-6)


def test_a_site_in_other_units_is_pointed_out():
    data = DATA.assign(x=DATA.x * np.where(DATA.site == "york", 100, 1))
    with pytest.warns(UserWarning, match=r"other sites: york \('x'\)\."):
        NetworkFusion(lam=0.01).fit_summaries(summaries(data), graph="complete")


def test_separated_responses_end_the_exchanges_without_passing_for_converged():
    data = DATA.assign(logistic=(DATA.ward == "b") | (DATA.logistic == "sick"))
    fit = NetworkFusion(model="logistic", lam=0.01)
    with pytest.warns(UserWarning, match="Not converged.*of bath, leeds, york .*--ridge"):
        exchanged(
            fit, lambda request: summaries(data, "logistic", request), most=15, end="round_limit"
        )


@pytest.mark.parametrize(
    "options",
    [
        {"folds": 5},
        {"lam": 0.1, "ridge": "auto"},
        {"lam": 0.1, "select_edges": True},
        {"lam": 0.1, "refit": True},
        {"lam": 0.1, "solver": "sgd"},
        {"lam": 0.1, "availability": 0.5},
    ],
)
def test_what_needs_rows_is_refused(options):
    with pytest.raises(InputError, match=r"needs .*summaries hold no"):
        NetworkFusion(**options).fit_summaries(summaries(), graph="complete")


def numbers_in(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [number for part in parts for number in numbers_in(part)]
    return [value] if isinstance(value, float) else []


def test_a_summary_holds_no_cell_and_does_not_grow_with_the_rows():
    small, large = (numbers_in(summaries(table(rows=rows))[1]) for rows in (80, 800))
    assert len(small) == len(large) < 300
    cells = DATA[["x", "year", "linear"]].to_numpy().ravel()
    assert np.abs(cells[:, None] - small).min() > 1e-9


@pytest.fixture(scope="module")
def exchanges():
    """The logistic summaries of two exchanges, and the request between them."""
    first = summaries(DATA, "logistic")
    fit = NetworkFusion(model="logistic", lam=0.01).fit_summaries(first, graph="complete")
    return first, fit.request_, summaries(DATA, "logistic", fit.request_)


def test_a_request_that_singles_out_a_row_is_refused(exchanges):
    request = copy.deepcopy(exchanges[1])
    request["coefficients"]["leeds"] = [-1e4 * DATA.x[100], 1e4, 0, 0, 0]
    with pytest.raises(InputError, match="fewer than 3 rows of leeds"):
        summaries(DATA, "logistic", request)


def refusal(tmp_path, files):
    for name, content in files.items():
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / f"{name}.json").write_text(text)
    with pytest.raises(InputError) as caught:
        NetworkFusion(model="logistic", lam=0.01).fit_summaries(tmp_path, graph="complete")
    return str(caught.value).replace(f"{tmp_path}/", "")


def test_stale_repeated_and_foreign_summaries_are_refused_by_name(tmp_path_factory, exchanges):
    first, request, second = exchanges
    fit = NetworkFusion(model="logistic", lam=0.1).fit_summaries(first, graph="complete")
    own = DATA[DATA.site == "bath"]

    def bath(X=own[COLUMNS], y=own.logistic, **how):
        return {"bath": summarize(X, y, site="bath", model="logistic", **how)}

    cases = [
        ({"bath": first[0]}, "Stale: bath.json."),
        ({"bath": summaries(DATA, "logistic", fit.request_)[0]}, "Stale: bath.json."),
        ({"york (1)": second[2]}, "york (1).json repeats york.json"),
        ({"york-old": first[2]}, "york-old.json repeats york.json"),
        ({"bath": second[1], "leeds": second[0]}, "bath.json answers for the site 'leeds'"),
        ({"request": request}, "request.json is a request, not a summary"),
        (
            {"bath": summaries()[0]},
            "bath.json has --model linear, --target 'linear', where leeds.json",
        ),
        (bath(own[["x", "ward"]]), "bath.json lacks numbers in 'year'"),
        (bath(own[[*COLUMNS, "extra"]]), "bath.json has numbers in 'extra', which"),
        (bath(own[COLUMNS].assign(ward=own.extra)), "bath.json has numbers in 'ward'"),
        (bath(offset=own.extra), "bath.json has --offset 'extra', which leeds.json lacks"),
        (bath(y=own.logistic.rename("died")), "bath.json has --target 'died'"),
        (bath(positive="healthy"), "bath.json has 'sick' for 0 and 'healthy' for 1"),
        (bath(y=own.logistic.replace("sick", "ill")), "bath.json has 'healthy' for 0 and 'ill'"),
    ]
    for change, words in cases:
        files = dict(zip(SITES, second, strict=True)) | change
        assert words in refusal(tmp_path_factory.mktemp("inbox"), files)


def test_a_summary_cut_anywhere_is_refused(tmp_path, exchanges):
    text = json.dumps(exchanges[0][0])
    for end in range(0, len(text), 97):
        assert "bath.json is cut short" in refusal(tmp_path, {"bath": text[:end]})
    assert "nested too deeply" in refusal(tmp_path, {"bath": "[" * 100_000})
    assert "Upgrade" in refusal(tmp_path, {"bath": exchanges[0][0] | {"format": 3}})


def paths_in(value, path=()):
    keys = value if isinstance(value, dict) else range(min(len(value), 1))
    for key in keys:
        yield (*path, key)
        if isinstance(value[key], dict | list):
            yield from paths_in(value[key], (*path, key))


def test_no_entry_of_a_summary_goes_unchecked(tmp_path, exchanges):
    whole = {name: value for name, value in exchanges[2][1].items() if name != "holds"}
    for *parents, last in paths_in(whole):
        for wrong in (float("nan"), 10**400, True, "\x1b[2J", [[]], {"__class__": "os.system"}):
            place = summary = copy.deepcopy(whole)
            for key in parents:
                place = place[key]
            place[last] = wrong
            message = refusal(tmp_path, {"leeds": summary})
            assert message.startswith("leeds.json"), (parents, last)
            assert "\x1b" not in message


def test_numbers_that_no_rows_could_give_are_refused(tmp_path):
    whole = summaries()[1]
    hessian = np.array(whole["hessian"])
    changes = {
        "hessian": [
            -hessian,
            hessian + np.triu(hessian, 1),
            hessian - 0.9 * np.eye(5),
            2 * hessian,
        ],
        "loss": [np.array(-1.0)],
        "means": [np.full(4, 0.7)],
    }
    for name, values in changes.items():
        for value in values:
            message = refusal(tmp_path, {"leeds": whole | {name: value.tolist()}})
            assert message.startswith(f"leeds.json is damaged: '{name}'")
    logistic = summaries(DATA, "logistic")[1]
    for change in ({"gradient": [2.0] * 5}, {"hessian": np.zeros((5, 5)).tolist()}):
        assert "damaged: 'gradient'" in refusal(tmp_path, {"leeds": logistic | change})


def test_sites_with_files_give_classes_events_and_trials_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = DATA[["site", *COLUMNS]].assign(
        grade=np.where(DATA.site == "bath", 10, 8 + DATA.poisson % 3),
        days=DATA.extra,
        state=np.where((DATA.logistic == "sick") & (DATA.site != "york"), "dead", "alive"),
        hits=DATA.poisson.clip(upper=30),
        tries=30,
    )
    data.to_csv("all.csv", index=False)
    for site, own in data.groupby("site"):
        own.to_csv(f"{site}.csv", index=False)
    (tmp_path / "chain.edgelist").write_text("bath leeds\nleeds york\n")
    models = {
        "multinomial": ["--target", "grade"],
        "cox": ["--target", "days", "--event", "state", "--positive", "dead"],
        "logistic": ["--target", "hits", "--trials", "tries"],
    }
    for model, flags in models.items():
        flags = [*flags, "--model", model, "--features", ",".join(COLUMNS), "--device", "site"]
        fit = ["fit", "--graph", "chain.edgelist", "--lam", 0.02, "--no-report", "--quiet"]
        assert not run(*fit, "--data", "all.csv", *flags, "--out", "rows", "--overwrite")
        for _ in range(8):
            for site in SITES:
                out = f"{model}-inbox/{site}.json"
                assert not run("summarize", "--data", f"{site}.csv", *flags, "--out", out)
            assert not run(*fit, "--summaries", f"{model}-inbox", "--out", model)
            if not (tmp_path / model / "request.json").exists():
                break
            flags = ["--from", f"{model}/request.json", *["--positive", "dead"] * (model == "cox")]
        found, expected = (pd.read_csv(f"{out}/coefficients.csv") for out in (model, "rows"))
        pd.testing.assert_frame_equal(found, expected, atol=1e-4, rtol=0)


def run(*words):
    return main([str(word) for word in words])


def test_the_commands_lead_to_an_ordinary_run_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = DATA.assign(logistic=DATA.logistic.where(DATA.site != "york", "sick"))
    data[["site", *COLUMNS, "logistic"]].to_csv("all.csv", index=False)
    for site, own in data.groupby("site"):
        own[["logistic", *COLUMNS]].to_csv(f"{site}.csv", index=False)
    flags = ["--target", "logistic", "--model", "logistic", "--categorical", "ward"]
    fit = ["fit", "--summaries", "inbox", "--graph", "complete", "--lam", 0.02, "--no-report"]
    predict = ["predict", "--run", "run", "--data", "all.csv", "--device", "site", "--out", "p.csv"]
    for number in range(8):
        for site in SITES:
            asked = ["--from", "run/request.json"] if number else flags
            assert not run(
                "summarize", "--data", f"{site}.csv", *asked, "--out", f"inbox/{site}.json"
            )
        assert not run(*fit, "--out", "run")
        if json.loads((tmp_path / "run/run.json").read_text())["status"] != "exchange_needed":
            break
        if number:
            stale = ["fit", "--summaries", "first", *fit[3:], "--out", "run"]
            assert run(*stale) == 2
            assert "Stale: the summaries of bath, leeds, york" in capsys.readouterr().err
        else:
            shutil.copytree("inbox", "first")
            assert not run(*predict)
            said = capsys.readouterr()
            assert "PROVISIONAL" in said.out
            assert "is provisional" in said.err
    assert not (tmp_path / "run/request.json").exists()
    assert run(*fit, "--out", "run") == 2  # a finished run is not replaced unasked
    assert run(*fit, "--model", "poisson", "--out", "other") == 2
    assert run(*fit, "--target", "x", "--out", "other") == 2
    assert not run(*fit, "--baseline", "ward=c", "--out", "other")
    assert list(fedadmm.load("other").coef_names_) == ["x", "ward=a", "ward=b", "year"]
    assert not run(*predict)
    rows = on_rows(data, "logistic", lam=0.02)
    expected = rows.predict(data, devices=data.site)
    np.testing.assert_allclose(pd.read_csv("p.csv").prediction, expected, atol=1e-6)
    assert_same(fedadmm.load("run"), rows, 1e-4)
    assert not run("report", "run")
    launch.fedadmm(*fit, "--out", "ranks", ranks=2, cwd=tmp_path)
    assert_same(fedadmm.load("ranks"), rows, 1e-4)
    shutil.copy("all.csv", "mine.json")
    assert run("summarize", "--data", "york.csv", *flags, "--out", "mine.json") == 2
    assert (tmp_path / "mine.json").read_text() == (tmp_path / "all.csv").read_text()

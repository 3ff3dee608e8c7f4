"""NetworkFusion among scikit-learn's tools."""

import inspect
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fedadmm import InputError, NetworkFusion, load

FOLDS = KFold(3, shuffle=True, random_state=0)
GRAPH = nx.path_graph("abcd")
XS = ["u", "v"]


@pytest.fixture
def data():
    """Sites a and b share one model, and c and d another."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(240, 2)), columns=XS)
    frame["site"] = rng.choice(list("abcd"), 240)
    slope = np.where(frame.site < "c", 2.0, -2.0)
    return frame, 1 + slope * frame.u + frame.v + rng.normal(size=240)


def fitted(data, **keywords):
    return NetworkFusion(**{"lam": 0.05, "device": "site", "graph": GRAPH} | keywords).fit(*data)


def test_a_clone_is_unfitted_and_fits_alike(data):
    fit = fitted(data, penalty="l1")
    copy = clone(fit)
    for use in (lambda: copy.predict(data[0]), lambda: copy.edges_, lambda: copy.lam_):
        with pytest.raises(NotFittedError):
            use()
    np.testing.assert_array_equal(copy.fit(*data).coef_, fit.coef_)


def test_a_misspelt_keyword_is_refused():
    assert "select_edges" in inspect.signature(NetworkFusion).parameters
    with pytest.raises(TypeError, match="no keyword lamda"):
        NetworkFusion(lamda=1)


def test_a_pickle_predicts_alike_and_holds_no_rows(data):
    fit = fitted(data, select_edges=True, refit=True)
    stored = pickle.dumps(fit)
    np.testing.assert_array_equal(pickle.loads(stored).predict(data[0]), fit.predict(data[0]))
    assert not any(value.tobytes() in stored for value in data[1].to_numpy())


def test_a_failed_fit_leaves_no_earlier_one(data):
    fit = fitted(data)
    with pytest.raises(InputError, match=r"missing in 240 of 240 rows, .* row 0. By column: y"):
        fit.fit(data[0], data[1] * np.nan)
    with pytest.raises(NotFittedError):
        fit.predict(data[0])


def test_every_way_to_name_the_devices_gives_one_fit(data):
    frame, y = data
    expected, plain = fitted(data).predict(frame), NetworkFusion(lam=0.05)
    for X, devices in [(frame[XS], frame.site), (frame, 2), (frame.to_numpy(), -1)]:
        fit = plain.fit(X, y, devices=devices, graph=GRAPH)
        np.testing.assert_array_equal(fit.predict(X, devices=devices), expected)
    with pytest.raises(InputError, match="number 3, but X has 3 columns"):
        plain.fit(frame, y, devices=3)
    with pytest.raises(InputError, match="Say which device"):
        plain.fit(frame[XS], y)


def test_frames_are_read_by_name(data):
    frame, fit = data[0], fitted(data)
    assert fit.feature_names_in_.tolist() == XS
    shuffled = frame[["site", "v", "u"]].assign(other=1)[::-1]
    np.testing.assert_array_equal(fit.predict(shuffled)[::-1], fit.predict(frame))
    with pytest.raises(InputError, match="no column 'u'"):
        fit.predict(frame.drop(columns="u"))
    with pytest.raises(InputError, match="1 predictors, but the fit had 2"):
        fit.predict(frame[["u"]].to_numpy(), devices=frame.site)


@pytest.mark.parametrize("levels", [["red", "blue", "green"], pd.Categorical([10, 2, 7])])
def test_text_and_categories_become_indicators(data, levels):
    frame, y = data
    frame["kind"] = pd.Series(levels).take(np.arange(240) % 3).array
    fit = fitted((frame, y), lam=100)
    dummies = pd.get_dummies(frame.drop(columns="site"), drop_first=True, prefix_sep="=")
    pooled = LinearRegression().fit(dummies, y, 1 / frame.groupby("site").u.transform("size"))
    assert fit.coef_names_.tolist() == list(dummies)
    np.testing.assert_allclose(fit.coef_[0], pooled.coef_, atol=1e-5)
    np.testing.assert_allclose(fit.predict(frame[:1]), pooled.predict(dummies[:1]), atol=1e-5)
    with pytest.raises(InputError, match="'kind' is 'pink'; the fit saw only"):
        fit.predict(frame.assign(kind="pink"))


def test_numbers_spoilt_by_text_do_not_become_indicators(data):
    frame, y = data
    frame["age"] = ["31", "47", "n.k."] * 80
    with pytest.raises(InputError, match=r"'age' is 'n\.k\.'; that is not a number"):
        fitted((frame, y))


def test_a_search_scores_as_a_loop_by_hand(data):
    frame, y = data
    search = GridSearchCV(fitted(data), {"lam": [0.01, 100]}, cv=FOLDS, error_score="raise")
    by_hand = [
        r2_score(y[test], fitted((frame.iloc[train], y[train]), lam=0.01).predict(frame.iloc[test]))
        for train, test in FOLDS.split(frame)
    ]
    assert search.fit(frame, y).best_params_ == {"lam": 0.01}
    assert search.best_score_ == pytest.approx(np.mean(by_hand))


def test_held_out_devices_are_predicted_from_the_graph(data):
    model = NetworkFusion(lam=0.01, device="site", graph=[("a", "b"), ("c", "d")])
    assert cross_val_score(model, *data, groups=data[0].site, cv=GroupKFold(4)).min() > 0.6


def test_a_pipeline_may_carry_the_devices_in_a_column(data):
    scale = make_column_transformer((StandardScaler(), XS), remainder="passthrough")
    pipeline = make_pipeline(scale, NetworkFusion(lam=0.05, device=-1, graph=GRAPH)).fit(*data)
    np.testing.assert_allclose(pipeline.predict(data[0]), fitted(data).predict(data[0]), atol=1e-6)


def test_metadata_routing_carries_devices_and_graph_through_a_search(data):
    frame, y = data
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), NetworkFusion())
        grid = {"networkfusion__lam": [0.05, 100]}
        search = GridSearchCV(pipeline, grid, cv=FOLDS, error_score="raise")
        search.fit(frame[XS], y, devices=frame.site, graph=GRAPH)
        predicted = search.best_estimator_.predict(frame[XS], devices=frame.site)
    np.testing.assert_allclose(predicted, fitted(data).predict(frame), atol=1e-6)


def test_the_logistic_model_takes_labels_and_probability_scorers(data):
    frame, y = data[0], np.where(data[1] > 1, "yes", "no")
    fit = fitted((frame, y), model="logistic")
    assert is_classifier(fit) and fit.classes_.tolist() == ["no", "yes"]
    chances = fit.predict_proba(frame)
    np.testing.assert_array_equal(chances[:, 1], fit.predict(frame))
    assert fit.score(frame, y) == pytest.approx(r2_score(y == "yes", chances[:, 1]))
    everything = [(np.arange(240), np.arange(240))]
    scores = cross_val_score(fit, frame, y, cv=everything, scoring="neg_log_loss")
    assert -scores[0] == pytest.approx(log_loss(y, chances))
    assert fit.score(frame, np.where(y == "yes", "Yes", "no")) == fit.score(frame, y)
    with pytest.raises(InputError, match=r"'y' is 'maybe'; the classes are 'no', 'yes'"):
        fit.score(frame, np.where(y == "yes", "maybe", "no"))
    fit.set_params(model="linear").fit(*data)
    assert is_regressor(fit) and not hasattr(fit, "predict_proba") and not hasattr(fit, "classes_")


def test_the_positive_class_may_be_the_first_in_order(data, tmp_path):
    frame, y = data[0], np.where(data[1] > 1, "dead", "well")
    usual = fitted((frame, y), model="logistic")
    fitted((frame, y), model="logistic", positive="dead").save(tmp_path, report=False)
    fit = load(tmp_path)
    assert fit.classes_.tolist() == ["dead", "well"]
    np.testing.assert_allclose(fit.coef_, -usual.coef_, atol=1e-6)
    np.testing.assert_allclose(fit.predict_proba(frame), usual.predict_proba(frame), atol=1e-6)
    np.testing.assert_array_equal(fit.predict(frame), fit.predict_proba(frame)[:, 0])
    assert fit.score(frame, y) == pytest.approx(usual.score(frame, y))


def test_the_mean_model_takes_its_vectors_as_x_or_as_y(data):
    frame = data[0]
    means = frame.groupby("site").transform("mean").to_numpy()
    for y in (None, frame[XS], frame[XS].to_numpy()):
        fit = fitted((frame, y), model="mean", lam=0)
        np.testing.assert_allclose(fit.predict(frame), means, atol=1e-8)
        assert fit.score(frame, y) == pytest.approx(r2_score(frame[XS], means))


def test_clusters_edges_path_refit_and_recovery(data):
    frame, y = data
    frame["site"] = frame.site.map({"a": 10, "b": 20, "c": 30, "d": 40})
    graph = [(10, 20), (20, 30), (30, 40)]
    fit = fitted((frame, y), folds=5, lam="auto", graph=graph, select_edges=True, refit=True)
    edges, refit = pd.DataFrame(fit.edges_), pd.DataFrame(fit.refit_)
    assert edges.query("kept == 0")[["source", "target"]].to_numpy().tolist() == [[20, 30]]
    assert refit.query("device == 10 and term == 'u'").eval("lower < 2 < upper").item()
    assert len(pd.DataFrame(fit.path_)) > 1 and fit.lam_ == fit.settings_["lam"] > 0

    fit = fitted((frame, y), lam=1, graph=graph, select_edges=True)
    found = fit.recovery({40: "y", 30: "y", 20: "x", 10: "x"})
    assert found == fit.recovery([0, 0, 1, 1])
    assert found["exact"] and (found["fidelity_given"], found["fidelity_kept"]) == (1, 1)
    with pytest.raises(InputError, match="no cluster for 20, 30, 40"):
        fit.recovery({10: 0})
    with pytest.raises(AttributeError, match="Fit with refit=True"):
        _ = fit.refit_


def test_a_new_device_is_predicted_from_its_edges(data):
    frame, fit = data[0][:5], fitted(data, lam=0.001)
    new = frame.assign(site="e")
    with pytest.raises(InputError, match=r"not in the fit: e\..*pass a graph="):
        fit.predict(new)
    like_c = fit.predict(frame.assign(site="c"))
    for graph in (nx.Graph([("e", "f"), ("f", "c")]), [("e", "c", 3), ("e", "a", 1)]):
        np.testing.assert_allclose(fit.predict(new, graph=graph), like_c, atol=1e-7)
    np.testing.assert_allclose(
        fit.predict(new, graph="complete"), fit.predict(new, graph=[("e", s) for s in "abcd"])
    )
    with pytest.raises(InputError, match="not in the fit: e"):
        fit.predict(new, graph=[("e", "f")])

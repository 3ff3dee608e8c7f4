"""scikit-learn's own checks of an estimator, and its scorers."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import Pipeline
from sklearn.utils.estimator_checks import check_estimator

import fedadmm
from fedadmm import NetworkFusion, NetworkFusionClassifier

OWN_WORDS = "is refused with a ValueError, but in our words and not in scikit-learn's"
EXPECTED_FAILURES = {
    "check_n_features_in_after_fitting": f"X with too few columns {OWN_WORDS}",
    "check_fit2d_predict1d": f"a vector in place of several columns {OWN_WORDS}",
    "check_all_zero_sample_weights_error": f"a weight of 0 on every row {OWN_WORDS}",
    "check_complex_data": f"complex X {OWN_WORDS}",
    "check_estimators_nan_inf": f"NaN {OWN_WORDS}",
    "check_requires_y_none": f"a missing y {OWN_WORDS}",
    "check_dtype_object": "a dict in a cell is an InputError, as all bad input is, not a TypeError",
    "check_estimators_empty_data_messages": "X without columns is the model with an intercept only",
    "check_fit1d": "a vector is taken for one predictor",
    "check_supervised_y_2d": "y as a single column is taken without a warning",
}


class OnOneDevice(NetworkFusion):
    """The checks know of no devices, so every row is on the first of two."""

    def fit(self, X, y=None, sample_weight=None):
        return super().fit(X, y, devices=self.first(X), sample_weight=sample_weight)

    def predict(self, X):
        return super().predict(X, devices=self.first(X))

    def score(self, X, y, sample_weight=None):
        return super().score(X, y, sample_weight, devices=self.first(X))

    @staticmethod
    def first(X):
        return np.zeros(X.shape[0] if hasattr(X, "shape") else len(np.asarray(X)), int)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_fail_only_where_that_is_explained():
    model = OnOneDevice(lam=0.01, ridge=0.01, tol=1e-11, graph=[(0, 1)])
    results = check_estimator(model, on_fail=None, on_skip=None)
    failed = {one["check_name"]: one["exception"] for one in results if one["status"] == "failed"}
    assert len(results) > 45
    assert failed.keys() == EXPECTED_FAILURES.keys() & {one["check_name"] for one in results}, (
        failed
    )


class ClassifierOnOneDevice(NetworkFusionClassifier):
    def fit(self, X, y=None, sample_weight=None):
        return super().fit(X, y, devices=OnOneDevice.first(X), sample_weight=sample_weight)

    def predict_proba(self, X, **where):
        return super().predict_proba(X, devices=OnOneDevice.first(X))


@pytest.mark.filterwarnings("ignore")
def test_the_classifier_passes_the_same_checks():
    model = ClassifierOnOneDevice(lam=0.01, ridge=0.01, tol=1e-11, graph=[(0, 1)])
    results = check_estimator(model, on_fail=None, on_skip=None)
    failed = {one["check_name"]: one["exception"] for one in results if one["status"] == "failed"}
    assert "check_classifiers_train" in {one["check_name"] for one in results}
    assert not {name: failed[name] for name in failed.keys() - EXPECTED_FAILURES.keys()}


FOLDS = KFold(3, shuffle=True, random_state=0)
GRID = {"lam": [100, 0.01]}
SCORER = "neg_mean_poisson_deviance"


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"log_time": rng.normal(size=300), "x": rng.normal(size=300)})
    X["site"] = rng.integers(3, size=300)
    return X, rng.poisson(np.exp(X.log_time + (X.site - 1) * X.x))


def poisson(**keywords):
    return NetworkFusion(**{"model": "poisson", "graph": "complete", "lam": 0.01} | keywords)


@pytest.mark.parametrize("device", ["site", 2])
def test_a_named_scorer_finds_devices_and_offsets_in_columns(counts, device):
    X, y = counts
    by_hand = []
    for train, test in FOLDS.split(X):
        old, new = X.iloc[train], X.iloc[test]
        fit = poisson().fit(old[["x"]], y[train], devices=old.site, offset=old.log_time)
        predicted = fit.predict(new[["x"]], devices=new.site, offset=new.log_time)
        by_hand.append(mean_poisson_deviance(y[test], predicted))
    model = poisson(device=device, offset="log_time")
    search = GridSearchCV(model, GRID, scoring=SCORER, cv=FOLDS).fit(X, y)
    assert search.best_params_ == {"lam": 0.01}
    assert -search.best_score_ == pytest.approx(np.mean(by_hand))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("routing", "scoring"), [(True, SCORER), (True, [SCORER, "r2"]), (False, SCORER), (False, None)]
)
def test_a_search_whose_scores_are_all_nan_fails(counts, routing, scoring):
    X, y = counts
    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(poisson(), GRID, scoring=scoring, cv=FOLDS, refit=False)
        with pytest.raises(UserWarning, match="non-finite"):
            search.fit(X[["x"]], y, devices=X.site)


@pytest.mark.filterwarnings("ignore")
def test_accuracy_needs_the_classifier(counts):
    X, y = counts
    labels, grid = np.where(y > 0, "some", "none"), {"step__lam": [100, 0.01]}

    def search(kind):
        steps = Pipeline([("step", kind(model="logistic", device="site", graph="complete"))])
        return GridSearchCV(steps, grid, scoring="accuracy", cv=FOLDS).fit(X, labels)

    with pytest.raises(UserWarning, match="non-finite"):
        search(NetworkFusion)
    assert search(NetworkFusionClassifier).best_params_ == {"step__lam": 0.01}


@pytest.mark.parametrize("classes", [2, 3])
def test_the_classifier_predicts_labels_also_when_loaded(counts, classes, tmp_path):
    X, y = counts
    labels = np.array(["none", "one", "more"])[y.clip(max=classes - 1)]
    keywords = {"device": "site", "graph": "complete", "lam": 0.01}
    fit = NetworkFusionClassifier(**keywords).fit(X, labels)
    plain = NetworkFusion(model=["logistic", "multinomial"][classes - 2], **keywords).fit(X, labels)
    expected = plain.classes_[plain.predict_proba(X).argmax(axis=1)]
    fit.save(tmp_path / "run", report=False)
    for one in (fit, fedadmm.load(tmp_path / "run"), pickle.loads(pickle.dumps(fit))):
        assert (one.predict(X) == expected).all()
        assert one.score(X, labels) == np.mean(expected == labels)


def test_whole_devices_can_be_held_out_of_a_complete_graph(counts):
    X, y = counts
    search = GridSearchCV(poisson(device="site"), GRID, cv=GroupKFold(3), error_score="raise")
    with pytest.warns(UserWarning, match="1 new device"):
        assert np.isfinite(search.fit(X, y, groups=X.site).best_score_)


def test_a_scorer_of_ones_own_is_left_to_find_its_devices(counts):
    X, y = counts

    def scorer(fit, rows, truth):
        return -mean_poisson_deviance(truth, fit.predict(rows, devices=X.site[rows.index]))

    search = GridSearchCV(poisson(), GRID, scoring=scorer, cv=FOLDS, error_score="raise")
    assert search.fit(X[["x"]], y, devices=X.site).best_params_ == {"lam": 0.01}

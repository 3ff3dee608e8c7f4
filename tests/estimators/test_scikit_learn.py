"""scikit-learn's own checks of an estimator, and its scorers."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from fedadmm import NetworkFusion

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


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
@pytest.mark.parametrize(
    ("routing", "scoring"), [(True, SCORER), (True, [SCORER, "r2"]), (False, SCORER), (False, None)]
)
def test_a_search_that_could_only_score_nan_says_what_to_do(counts, routing, scoring):
    X, y = counts
    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(poisson(), GRID, scoring=scoring, cv=FOLDS, refit=False)
        with pytest.raises(ValueError, match='to the estimator as device="COLUMN"'):
            search.fit(X[["x"]], y, devices=X.site)
        pipeline = make_pipeline(poisson(device="site"))
        params = {"networkfusion__" * (not routing) + "offset": X.log_time}
        with pytest.raises(ValueError, match='to the estimator as offset="COLUMN"'):
            cross_validate(pipeline, X[["x", "site"]], y, scoring=scoring, params=params)


def test_a_scorer_of_ones_own_is_left_to_find_its_devices(counts):
    X, y = counts

    def scorer(fit, rows, truth):
        return -mean_poisson_deviance(truth, fit.predict(rows, devices=X.site[rows.index]))

    search = GridSearchCV(poisson(), GRID, scoring=scorer, cv=FOLDS, error_score="raise")
    assert search.fit(X[["x"]], y, devices=X.site).best_params_ == {"lam": 0.01}

import math

import numpy as np
import pytest
from scipy import stats

from fedadmm.studies.results import Average, Results, arrival, log_slope, power_law, rates


def results_of(rounds, distances):
    rows = [
        {"replicate": r, "round": t, "distance": x, "edge_bytes": 8 * t}
        for r, line in enumerate(distances)
        for t, x in zip(rounds, line, strict=True)
    ]
    return Results(rows, ["round"])


def test_the_summary_has_means_and_standard_errors():
    values = np.random.default_rng(0).random((7, 3))
    summary = results_of([1, 2, 3], values).tables()["summary.csv"]
    assert summary["replicates"] == [7, 7, 7]
    assert summary["distance"] == pytest.approx(values.mean(axis=0))
    assert summary["distance_se"] == pytest.approx(stats.sem(values))


def test_a_slope_has_the_standard_error_that_repetition_shows():
    rng, rounds = np.random.default_rng(1), np.array([10, 100, 1000])
    slopes = [log_slope(rounds, rounds**-0.7 * rng.uniform(0.5, 1.5, (12, 3))) for _ in range(150)]
    values, errors = np.array(slopes).T
    assert values.mean() == pytest.approx(-0.7, abs=0.01)
    assert errors.mean() == pytest.approx(values.std(), rel=0.2)


def test_one_replicate_claims_no_error():
    assert results_of([1], [[0.25]]).mean("distance").text() == "0.25"
    assert Average(-1.234, 0.056).text(".2f") == "−1.23 ± 0.06"


def test_arrival_is_exact_for_a_geometric_fall_and_ignores_an_early_dip():
    rounds = np.array([1, 10, 80, 130])
    found = rates(results_of(rounds, [10 ** (-rounds / 10)]))
    assert (found["arrival_round"], found["arrival_edge_bytes"]) == pytest.approx((100, 800))
    assert math.isnan(arrival(rounds, np.array([1, 1e-12, 1, 1])))


def test_a_slope_is_given_only_where_a_power_law_fits():
    rows = np.array([10, 20, 40])
    assert power_law(rows, np.array([[8, 2, 0.5]])).text("z.2f") == "−2.00"
    assert power_law(rows, np.array([[8, 0.5, 32]])).text("z.2f") == ""

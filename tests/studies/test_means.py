"""The studies of FedKNN agree with their closed forms."""

import numpy as np
import pytest

from fedadmm.cli.main import main
from fedadmm.errors import Notes
from fedadmm.options.studies import RatesOptions, TradeoffOptions
from fedadmm.studies.means import Rates, Tradeoff, rough_curve
from fedadmm.studies.results import Results, log_slope


def test_the_closed_form_has_the_talks_optimum():
    bias, variance = Tradeoff(TradeoffOptions(), Notes()).closed_form()
    error = bias[0] + variance
    assert error.argmin() + 1 == 5
    assert error[[0, 4, 100]] == pytest.approx([0.02, 0.0056, 1.0002], abs=1e-5)


def test_the_measured_errors_follow_the_closed_form(tmp_path):
    words = ["study", "tradeoff", "--devices", "9", "--spacing", "0.1", "--replicates", "25"]
    assert main([*words, "--out", str(tmp_path)]) == 0
    table = np.genfromtxt(tmp_path / "summary.csv", delimiter=",", names=True)[:9]
    m = table["neighbors"]
    exact = (0.1 * (m - 1) / 2) ** 2 + 1 / (50 * m)
    assert (np.abs(table["error_0"] - exact) < 4 * table["error_0_se"]).all()


@pytest.mark.parametrize("beta", [0.25, 0.5, 0.75])
def test_the_rough_curve_has_its_smoothness(beta):
    curve = rough_curve(np.arange(30_000) / 30_000, beta, np.random.default_rng(0))
    steps = np.array([3, 10, 30, 100, 300])
    gaps = np.array([np.std(curve[j:] - curve[:-j]) for j in steps])
    assert log_slope(steps, gaps) == pytest.approx(beta, abs=0.03)


def test_fedknn_improves_at_the_minimax_rate_and_the_others_do_not():
    study = Rates(RatesOptions(devices=(64, 1024), smoothness=(0.5,)), Notes())
    rows = [
        {"replicate": seed, **cell, **row}
        for cell in study.cells
        for seed in range(4)
        for row in study.measure(cell, seed)
    ]
    results = Results(rows, study.keys)
    exponents = {
        method: -results.where(method=method).slope("devices", "error").value
        for method in results.levels("method")
    }
    assert exponents["FedKNN, best m"] == pytest.approx(0.5, abs=0.12)
    assert max(exponents[name] for name in ("Local", "FedAvg", "estimated ranking")) < 0.15

"""The studies of FedKNN agree with their closed forms."""

import numpy as np
import pandas as pd
import pytest

from fedadmm.cli.main import main
from fedadmm.studies.results import log_slope
from fedadmm.studies.simulation.simulate import rough_curve
from tests.studies.support import measured, shipped


def test_the_measured_errors_follow_the_closed_form(tmp_path, undrawn):
    """Each device's squared bias, and the variance 1/(mn)."""
    words = ["study", "tradeoff", "--size", "smoke", "--replicates", "25"]
    assert main([*words, "--out", str(tmp_path)]) == 0
    table = pd.read_csv(tmp_path / "summary.csv").query("arm == 'fixed'")
    k, m = np.arange(21), table.neighbors.to_numpy(int)
    nearest = np.argsort(abs(k - k[:, None]), kind="stable")
    bias = 0.02 * (nearest.cumsum(axis=1)[:, m - 1] / m - k[:, None])
    exact = (bias**2).mean(axis=0) + 1 / (50 * m)
    assert (abs(table.error - exact) < 4 * table.error_se).all()
    assert m[table.error.argmin()] == m[exact.argmin()] == 8


@pytest.mark.parametrize("beta", [0.25, 0.5, 0.75])
def test_the_rough_curve_has_its_smoothness(beta):
    curve = rough_curve(30_000, beta, np.random.default_rng(0))
    steps = np.array([3, 10, 30, 100, 300])
    gaps = np.array([np.std(curve[j:] - curve[:-j]) for j in steps])
    assert log_slope(steps, gaps[None]).value == pytest.approx(beta, abs=0.03)


def test_fedknn_improves_at_the_minimax_rate_and_the_others_do_not():
    results = measured(shipped("rates", devices=[32, 256], roughness=0.5), range(4))
    arms = results.arms().items()
    exponents = {arm: -log_slope(*own.curves("devices", "error")).value for arm, own in arms}
    assert exponents.pop("FedKNN, auto") == pytest.approx(0.5, abs=0.12)
    assert len(exponents) == 3 and max(exponents.values()) < 0.15

"""`error` is the distance from the simulated truth."""

import numpy as np
import pandas as pd
import pytest

from fedadmm.cli.main import main
from fedadmm.studies.simulation.simulate import simulate
from tests.studies.support import measured, shipped


def test_errors_and_fidelity_are_those_of_the_draw():
    cell = {"devices": 20, "rows": 100}
    rows = measured(shipped("corruption", corruption=[0, 0.3], predictors=8, **cell), [5]).rows
    found = {(row["corruption"], row["arm"]): row for row in rows}
    found |= {
        (0.3, arm): row for (_, arm), row in found.items() if "Oracle" in arm or "l-ES" in arm
    }
    drawn = simulate(predictors=8, corruption=0.3, seed=5, **cell)
    x, y = drawn.rows.x, drawn.rows.y
    local = [np.linalg.lstsq(x[at], y[at])[0] for at in map(drawn.rows.of, range(20))]
    for method, theta in {"Local": local, "Global": np.linalg.lstsq(x, y)[0]}.items():
        error = np.square(theta - drawn.truth).sum() / 20
        assert found[0.3, method]["error"] == pytest.approx(error, rel=1e-6)

    wrong = np.count_nonzero(np.diff(drawn.clusters[drawn.graph.edges]))
    assert found[0.3, "FedADMM"]["fidelity"] == pytest.approx(5 / (1 + wrong))
    assert found[0, "FedADMM"]["error"] == found[0.3, "Oracle"]["error"]
    assert found[0.3, "FedADMM-Local-ES, our test"]["fidelity"] == 1
    order = ["Oracle", "FedADMM", "Global"]
    assert sorted(order, key=lambda method: found[0.3, method]["error"]) == order


def test_a_file_has_grids_over_the_simulation_and_the_error_at_each_round(tmp_path, undrawn):
    """Least squares with q coefficients errs by about q/(n − q), the intercept included."""
    text = "replicates = 4\n[problem]\ndevices = 30\npredictors = 2\nintercept = true\n"
    text += (
        "rows = [40, 160]\nlam = 1e-9\n[[arm]]\nmethod = 'local'\n[[arm]]\nrounds = 200\nrho = 1"
    )
    (tmp_path / "mine.toml").write_text(text)
    assert main(["study", str(tmp_path / "mine.toml"), "--quiet", "--out", str(tmp_path)]) == 0
    errors = pd.read_csv(tmp_path / "summary.csv").groupby(["arm", "rows"]).error
    last = errors.last().unstack()
    np.testing.assert_allclose(last.loc["arm 1"], [3 / 37, 3 / 157], rtol=0.25)
    np.testing.assert_allclose(last.loc["arm 2"], last.loc["arm 1"], rtol=1e-3)
    assert (errors.first()["arm 2"] > 2 * last.loc["arm 2"]).all()
    assert (tmp_path / "error.png").exists()

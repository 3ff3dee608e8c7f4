import numpy as np
import pytest
from fedadmm.studies.accuracy import Corruption

from fedadmm.errors import Notes
from fedadmm.options.studies import CorruptionGrid
from fedadmm.studies.simulation.simulate import simulate


def test_errors_and_fidelity_are_those_of_the_draw():
    cell, study = {"devices": 20, "rows": 100}, CorruptionGrid(corruption=(0, 0.3), predictors=8)
    rows = Corruption(study, 0, Notes()).measure(cell, 5)
    found = {(row["corruption"], row["method"]): row for row in rows}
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

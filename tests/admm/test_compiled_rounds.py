"""Rounds in the compiled core take the steps of those in Python."""

import numpy as np
import pytest

from fedadmm.admm.loop import Run
from fedadmm.kernels import backend
from fedadmm.kernels.risk import Sample
from tests.admm.support import fitted, small

pytestmark = pytest.mark.skipif(not backend.core, reason="needs the compiled core")


@pytest.mark.parametrize("solver", ["sgd", "saga"])
@pytest.mark.parametrize(
    ("model", "shape", "how"),
    [
        ("linear", {}, {}),
        ("linear", {"predictors": 14, "rows": 90}, {"batch_size": 70, "availability": 0.7}),
        ("linear", {"correlation": 0.9}, {"local_steps": 3, "message_loss": 0.3, "pull": 0.1}),
        ("logistic", {}, {"availability": 0.5, "ipw": "estimated", "l1": 0.02, "ridge": 0.01}),
        ("poisson", {}, {"availability": 0.6, "absence": "offline", "burst": 4, "l1": 0.02}),
        ("huber", {"rows": 8}, {"step": 0.2, "penalty": "l1", "weighting": "sample"}),
    ],
)
def test_the_iterates_are_the_same(solver, model, shape, how, monkeypatch):
    how = how | {"lam": 0.01, "solver": solver, "rounds": 235, "tol": 0, "start": "null"}
    with monkeypatch.context() as patch:
        patch.setattr(Sample, "compiled", lambda sample: None)
        in_python = fitted(small(model, **shape), **how)
    monkeypatch.delattr(Run, "step")
    compiled = fitted(small(model, **shape), **how)
    np.testing.assert_allclose(compiled.coefficients, in_python.coefficients, atol=1e-11)
    for name, table in in_python.estimate.tables.items():
        for column in table.keys() - {"device"}:
            found = compiled.estimate.tables[name][column]
            np.testing.assert_allclose(found, table[column], rtol=1e-6, atol=1e-6)

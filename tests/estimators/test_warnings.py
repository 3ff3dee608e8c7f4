"""A warning's class follows from its kind, and not from its words."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from fedadmm import NetworkFusion
from fedadmm.errors import Notes
from fedadmm.estimators.base import issue_warnings


def test_the_kind_decides_the_class():
    notes = Notes()
    notes.warn("Not converged is the name of a device.")
    notes.warn("Out of rounds.", unconverged=True)
    with pytest.warns(UserWarning) as caught:
        issue_warnings(notes)
    assert [one.category for one in caught] == [UserWarning, ConvergenceWarning]


def test_a_fit_that_runs_out_of_rounds_warns_at_the_callers_line():
    table = np.random.default_rng(0).normal(size=(60, 3))
    model = NetworkFusion(lam=0.02, rounds=2, rho=1.0, graph=[(0, 1), (1, 2)])
    with pytest.warns(ConvergenceWarning) as caught:
        model.fit(table[:, 1:], table[:, 0], devices=np.arange(60) % 3)
    assert caught[0].filename == __file__

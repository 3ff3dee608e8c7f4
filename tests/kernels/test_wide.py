"""No kernel keeps an array as long as θ on the stack."""

import re

import numpy as np
import pytest

from fedadmm import NetworkFusion, Risk
from fedadmm.kernels import backend
from tests.launch import ROOT


class Centre(Risk):
    minibatches, smoothness = True, 1.0

    def size(self, predictors):
        return 1500

    def value(self, theta, X, y):
        return np.sum(self.gradient(theta, X, y) ** 2) / 2

    def gradient(self, theta, X, y):
        return theta - y.mean() * np.sin(np.arange(1500))


def test_no_kernel_declares_an_array_of_a_length_that_it_is_given():
    declared = re.compile(r"(?:double|float|idx|,) \w+(\[\w+\])*\[(p|n|width|count)\][,;\[]")
    for path in (ROOT / "fedadmm" / "kernels").glob("*.h"):
        assert not declared.search(path.read_text()), path.name


@pytest.mark.filterwarnings("ignore:The compiled core")
def test_scratch_space_from_the_heap_gives_numpys_answer(monkeypatch):
    def fit():
        how = NetworkFusion(model=Centre(), lam=0.1, solver="sgd", rounds=10)
        return how.fit(np.ones((6, 1)), np.arange(6), devices=[0, 1, 2] * 2, graph="complete").coef_

    compiled = fit()
    monkeypatch.setattr(backend, "core", None)
    np.testing.assert_allclose(compiled, fit(), atol=1e-10)

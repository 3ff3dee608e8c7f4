"""A PyTorch module as a risk."""

import sys
import tracemalloc

import numpy as np
import pytest

from fedadmm import InputError, LocalModels, NetworkFusion, TorchRisk
from fedadmm.model.neural import LayerNorms
from tests.launch import python

torch = pytest.importorskip("torch")
nn = torch.nn
RING = [(u, (u + 1) % 4) for u in range(4)]
X = np.random.default_rng(0).normal(size=(160, 2))
SITE = np.arange(160) % 4
LABELS = (X[:, 0] * X[:, 1] > 0) * 1


def small():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))


def test_a_linear_module_reaches_the_linear_models_minimiser():
    y, given = X[:, 0] * (SITE > 1) + X[:, 1], {"devices": SITE, "graph": RING}
    exact = NetworkFusion(lam=0.02, intercept="none", standardize=False).fit(X, y, **given)
    risk = TorchRisk(nn.Linear(2, 1, bias=False).double(), nn.MSELoss())  # twice the loss
    found = NetworkFusion(model=risk, lam=0.04, rounds=200, batch_size=40).fit(X, y, **given)
    np.testing.assert_allclose(found.coef_, exact.coef_, atol=1e-3)
    with torch.no_grad():
        output = risk.network(found.coef_[0])(torch.tensor(X[:1]))
    assert output.item() == pytest.approx(found.predict(X[:1], devices=[0])[0])


@pytest.mark.parametrize("by_layer", [False, True])
def test_a_free_layer_learns_opposite_labels_on_a_fused_one(by_layer):
    y = np.where(SITE % 2, LABELS, 1 - LABELS)
    risk = TorchRisk(small(), nn.CrossEntropyLoss(), learning_rate=1, by_layer=by_layer, free="2")
    fit = NetworkFusion(model=risk, lam=1, rounds=300).fit(X, y, devices=SITE, graph=RING)
    spread = np.ptp(fit.coef_, axis=0)
    assert spread[:24].max() < 0.05 * spread[24:].max()
    assert (fit.predict(X, devices=SITE) == y).mean() > 0.85


def test_layers_fuse_one_by_one():
    z, penalty = np.array([[3.0, 4.0, 0.5]]), LayerNorms([2, 1])
    assert penalty.value(z) == pytest.approx([5.5])
    np.testing.assert_allclose(penalty.prox(z, np.ones_like(z)), [[2.4, 3.2, 0]])


def test_memory_is_linear_in_parameters_times_edges():
    rng, ring = np.random.default_rng(0), [(u, (u + 1) % 20) for u in range(20)]
    module = nn.Sequential(nn.Linear(64, 1400), nn.ReLU(), nn.Linear(1400, 10))
    fit = NetworkFusion(model=TorchRisk(module, nn.CrossEntropyLoss()), lam=1e-3, rounds=2)
    x, y = rng.normal(size=(200, 64)), rng.integers(10, size=200)
    tracemalloc.start()
    try:
        fit.fit(x, y, devices=np.arange(200) % 20, graph=ring)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert fit.coef_.shape == (20, 105_010)
    assert peak < 40 * fit.coef_.nbytes  # one p×p matrix would be 5,000 times


def test_ranks_that_drew_different_starts_give_the_fit_of_one_process():
    script = """
import numpy as np, torch
from mpi4py import MPI
from fedadmm import NetworkFusion, TorchRisk
from tests.model.test_neural import LABELS, RING, SITE, X, nn
def fit(seed, comm):
    torch.manual_seed(seed)
    module = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 2)).double()
    risk = TorchRisk(module, nn.CrossEntropyLoss(), by_layer=True)
    how = NetworkFusion(model=risk, lam=0.01, rounds=30, availability=0.6, ipw="estimated")
    return how.fit(X, LABELS, devices=SITE, graph=RING, comm=comm).coef_
np.testing.assert_allclose(fit(MPI.COMM_WORLD.rank, MPI.COMM_WORLD), fit(0, None), atol=1e-9)
"""
    python("-c", script, ranks=2)


def test_nothing_else_imports_torch():
    python(
        "-c", "import sys, fedadmm.cli.study; fedadmm.TorchRisk; assert 'torch' not in sys.modules"
    )


@pytest.mark.parametrize(
    ("estimator", "keywords", "y", "message"),
    [
        (NetworkFusion, {}, LABELS, "at a lam= that you give"),
        (LocalModels, {}, LABELS, "lam=0 trains each device alone"),
        (NetworkFusion, {"lam": 0.1, "solver": "exact"}, LABELS, "Hessians"),
        (NetworkFusion, {"lam": 0.1, "pull": 0.1}, LABELS, "Hessians"),
        (NetworkFusion, {"lam": 0.1, "free_columns": "head"}, LABELS, "no layer 'head'"),
        (NetworkFusion, {"lam": 0.1}, LABELS + 1, "number the classes 0 to 1"),
    ],
)
def test_what_cannot_be_done_is_refused(estimator, keywords, y, message):
    risk = TorchRisk(small(), nn.CrossEntropyLoss())
    with pytest.raises(InputError, match=message):
        estimator(model=risk, **keywords).fit(X, y, devices=SITE, graph=RING)


def test_without_pytorch_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"fedadmm\[torch\]"):
        TorchRisk(None, None)


def test_running_statistics_are_refused():
    with pytest.raises(InputError, match="GroupNorm"):
        TorchRisk(nn.Sequential(nn.BatchNorm1d(2)), nn.MSELoss())

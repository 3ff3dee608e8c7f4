"""A PyTorch module as a risk."""

import sys
import tracemalloc

import numpy as np
import pytest

from fedadmm import FedAvg, FedKNN, GlobalModel, InputError, LocalModels, NetworkFusion, TorchRisk
from fedadmm.model.neural import LayerNorms
from tests.launch import python

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
RING = [(u, (u + 1) % 4) for u in range(4)]
X = np.random.default_rng(0).normal(size=(160, 2))
SITE = np.arange(160) % 4
LABELS = (X[:, 0] * X[:, 1] > 0) * 1


class Features(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("directions", torch.randn(2, 6))

    def forward(self, x):
        return torch.cos(x @ self.directions)


class Counting(Features):
    def forward(self, x):
        if self.training:
            self.directions += 1
        return x


def trained(module, loss, y=LABELS, kind=NetworkFusion, **how):
    how = {"rounds": 100} | ({"lam": 0.01} if kind is NetworkFusion else {}) | how
    risk = TorchRisk(module, loss, learning_rate=0.5)
    return kind(model=risk, **how).fit(X, y, devices=SITE, graph=RING)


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


def test_ranks_that_drew_different_starts_and_buffers_give_the_fit_of_one_process():
    script = """
import numpy as np, torch
from mpi4py import MPI
from fedadmm import NetworkFusion, TorchRisk
from tests.model.test_neural import LABELS, RING, SITE, Features, X, nn
def fit(seed, comm):
    torch.manual_seed(seed)
    module = nn.Sequential(Features(), nn.Linear(6, 4), nn.Dropout(0.2), nn.Linear(4, 2)).double()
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
        (FedKNN, {}, LABELS, "Hessians"),
        (LocalModels, {"ridge": "auto"}, LABELS, "a given ridge"),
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


@pytest.mark.parametrize(
    ("layer", "loss", "message"),
    [
        (lambda: nn.BatchNorm1d(2), F.cross_entropy, "'0'.*GroupNorm"),
        (lambda: nn.BatchNorm1d(2, track_running_stats=False), F.cross_entropy, "'0'.*GroupNorm"),
        (lambda: nn.utils.spectral_norm(nn.Linear(2, 2)), F.cross_entropy, "spectral_norm"),
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(2, 2)), F.nll_loss, "spectral"),
        (Counting, F.cross_entropy, "'0.directions' changes"),
        (nn.Identity, lambda out, y: F.cross_entropy(out, y, reduction="sum"), "no mean"),
    ],
)
def test_layers_with_state_and_sums_are_refused_by_name(layer, loss, message):
    with pytest.raises(InputError, match=message):
        trained(nn.Sequential(layer(), nn.Linear(2, 2)), loss)


@pytest.mark.parametrize("kind", [LocalModels, GlobalModel, FedAvg])
def test_a_baseline_of_a_linear_module_reaches_the_exact_one(kind):
    y, given = X[:, 0] * (SITE > 1) + X[:, 1], {"devices": SITE, "graph": RING}
    exact = (GlobalModel if kind is FedAvg else kind)(intercept="none").fit(X, y, **given)
    risk = TorchRisk(nn.Linear(2, 1, bias=False), lambda out, y: (out[:, 0] - y).square().mean())
    steps = {"local_steps": 1} if kind is FedAvg else {}
    found = kind(model=risk, rounds=150, batch_size=40, **steps).fit(X, y, **given)
    np.testing.assert_allclose(found.coef_, exact.coef_, atol=2e-3)
    assert "ran 150 rounds" in found.summary()


@pytest.mark.parametrize(
    ("outputs", "loss"),
    [
        (2, lambda out, y: F.cross_entropy(out, y, label_smoothing=0.01)),
        (1, nn.BCEWithLogitsLoss()),
        (1, lambda out, y: F.binary_cross_entropy(out.sigmoid().squeeze(1), y)),
    ],
)
def test_a_classifier_has_labels_probabilities_and_an_accuracy(outputs, loss):
    y = (X[:, 0] > X[:, 1]) * 1
    fit = trained(nn.Linear(2, outputs), loss, y, rounds=40)
    chances, labels = fit.predict_proba(X, devices=SITE), fit.predict(X, devices=SITE)
    assert fit.score(X, y, devices=SITE) == (labels == y).mean() > 0.9
    scores = fit.model.network(fit.coef_[0])(torch.tensor(X[:1]).float()).detach()[0]
    assert chances[0, 1] == pytest.approx(scores.softmax(0)[1] if outputs > 1 else scores.sigmoid())
    assert fit.classes_.tolist() == [0, 1]
    assert "weight=" not in fit.summary()


def test_dropout_acts_while_training_alone_and_leaves_the_users_random_numbers():
    def fit(chance):
        module = nn.Sequential(nn.Dropout(chance), *small())
        state, found = torch.get_rng_state(), trained(module, F.cross_entropy, rounds=5)
        assert torch.equal(state, torch.get_rng_state())
        return found

    dropped = fit(0.5)
    assert np.abs(dropped.coef_ - fit(0).coef_).max() > 0.01
    np.testing.assert_array_equal(dropped.coef_, fit(0.5).coef_)
    np.testing.assert_array_equal(*(dropped.predict_proba(X, devices=SITE) for _ in range(2)))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_layer_used_twice_has_autograds_gradient_in_any_mode(mode):
    twice = nn.Linear(2, 2).double()
    module = nn.Sequential(twice, nn.Tanh(), twice)
    F.cross_entropy(module(torch.tensor(X)), torch.tensor(LABELS)).backward()
    with mode():
        risk = trained(module, F.cross_entropy, rounds=2).model
        found = risk.gradient(risk.start(6), X, LABELS * 1.0)
    np.testing.assert_allclose(found, np.r_[twice.weight.grad.ravel(), twice.bias.grad])

"""The account against dp-accounting, and the noise against the best test of one row."""

import numpy as np
import pytest
from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism
from scipy import stats

from fedadmm.errors import Notes
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.model.side_inputs import Bounds, SideInputs
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
from fedadmm.options.fit import FitOptions
from fedadmm.privacy import Mechanism, PrivateTask, delta_of, fit_private, mu_of

LIMITS = np.array([[-4.0, 4.0]])


def federation(x, y, rows):
    count = len(y) // rows
    graph = Graph.from_pairs([str(u) for u in range(count)])
    own = Rows(np.arange(count + 1) * rows, x[:, None], y)
    return Federation(World(), graph, np.zeros(count, int), own, ("x",))


def releases(monkeypatch, data, seed=None, **settings):
    """Of one whole fit: each call's vectors, clip and share, and what came out."""
    calls, sums = [], Mechanism.sums

    def recorded(self, vectors, clip, share):
        calls.append((vectors, clip, np.max(share), sums(self, vectors, clip, share)))
        return calls[-1][-1]

    options = FitOptions(bounds={}, **settings)
    with monkeypatch.context() as patch:
        patch.setattr(Mechanism, "sums", recorded)
        task = PrivateTask(data, options, Bounds({}, LIMITS, LIMITS, 0.0), seed)
        fit_private(task, options, SideInputs(), Notes())
    return calls


@pytest.mark.parametrize("epsilon, delta", [(0.1, 1e-5), (3, 1e-5), (8, 1e-9)])
def test_the_noise_of_a_whole_fit_is_what_dp_accounting_asks(monkeypatch, epsilon, delta):
    blank = federation(np.full(4000, np.nan), np.full(4000, np.nan), rows=1)
    calls = releases(monkeypatch, blank, seed=0, epsilon=epsilon, delta=delta, rounds=10)
    assert len(calls) == 12
    total = None
    for _, clip, _, noise in calls:  # as measured, and not as the code declares it
        one = from_gaussian_mechanism(
            noise.std() / clip, value_discretization_interval=epsilon / 1e3
        )
        total = total.compose(one) if total else one
    assert total.get_epsilon_for_delta(delta) == pytest.approx(epsilon, rel=0.01)
    exact = from_gaussian_mechanism(1 / mu_of(epsilon, delta), value_discretization_interval=1e-3)
    assert exact.get_epsilon_for_delta(delta) == pytest.approx(epsilon, rel=1e-3)


def test_the_best_test_of_one_row_stays_within_epsilon(monkeypatch):
    """Half of many devices hold one outrageous row. An observer sees every release, knows all other
    rows and what this one would add, and so can form the likelihood ratio."""
    count, epsilon, delta = 40_000, 2.0, 1e-2
    holds = np.arange(count) % 2 == 0
    data = federation(np.where(holds, 1e9, np.nan), np.where(holds, -1e9, np.nan), rows=1)
    score = np.zeros(count)
    for vectors, clip, share, seen in releases(
        monkeypatch, data, epsilon=epsilon, delta=delta, rounds=4, clip=1e-3
    ):
        along = vectors[0] / np.linalg.norm(vectors[0])
        score += seen @ along * share / clip
    mu = (score[holds].mean() - score[~holds].mean()) / score[~holds].std()
    assert 0.9 < mu / mu_of(epsilon, delta) < 1.06  # 5 standard errors above 1
    cuts = np.quantile(score, [0.5, 0.8, 0.9, 0.95, 0.99])
    hits, alarms = ((score[side, None] > cuts).sum(axis=0) for side in (holds, ~holds))
    least = stats.beta.ppf(1e-7, hits, count // 2 - hits + 1)
    most = stats.beta.isf(1e-7, alarms + 1, count // 2 - alarms)
    assert 0.5 * epsilon < np.log((least - delta) / most).max() <= epsilon


def test_the_noise_is_normal_and_the_budget_cannot_be_overdrawn():
    mechanism = Mechanism(federation(np.zeros(10), np.zeros(10), rows=1), 1.0, 1e-5, None)
    noise = mechanism.sums(np.zeros((10, 5000)), 1.0, 1.0) * mechanism.mu
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-9
    assert np.abs(np.corrcoef(noise) - np.eye(10)).max() < 0.1
    assert delta_of(mechanism.mu, 1.0) <= 1e-5
    with pytest.raises(AssertionError, match="overdrawn"):
        mechanism.sums(np.zeros((10, 1)), 1.0, 1e-3)

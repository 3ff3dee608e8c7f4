"""Whole algorithms: the rivals equal plain NumPy versions, on any ranks and under any absence."""

import numpy as np
import pytest

from fedadmm import Algorithm, InputError
from fedadmm.model.rivals import RIVALS
from tests.admm.support import distance, fitted, small
from tests.launch import python

PROBLEM, LAM, ROUNDS, STEP = small(), 0.01, 30, 0.3
PLAIN = {"lam": LAM, "intercept": "none", "standardize": False}
ROWS = [(PROBLEM.rows.x[own], PROBLEM.rows.y[own]) for own in map(PROBLEM.rows.of, range(6))]
JOINED = np.zeros((6, 6))
JOINED[*PROBLEM.graph.edges.T] = 1
JOINED += JOINED.T
DEGREES = JOINED.sum(axis=1)
STEEPEST = max(np.linalg.eigvalsh(x.T @ x / len(x))[-1] for x, _ in ROWS)


def gradients(theta):
    return np.array([x.T @ (x @ own - y) / len(y) for (x, y), own in zip(ROWS, theta, strict=True)])


def subgradient(there):
    theta, average, heard = np.zeros((6, 3)), np.zeros((6, 3)), np.zeros((6, 6, 3))
    for t, on in enumerate(there, 1):
        heard = np.where(np.outer(on, on)[..., None], theta, heard)
        gaps = theta[:, None] - heard
        pulls = JOINED[..., None] * gaps / (np.linalg.norm(gaps, axis=2, keepdims=True) + 1e-300)
        descent = gradients(theta) + 6 * LAM * pulls.sum(axis=1)
        theta = theta - on[:, None] * descent / (STEEPEST + t / STEP)
        average += on[:, None] * 4 / (t + 3) * (theta - average)
    return average


def tracking(there):
    theta, y, before = np.zeros((3, 6, 3))
    for on in there:
        w = JOINED * np.outer(on, on) / (2 * np.maximum.outer(DEGREES, DEGREES))
        w += np.diag(1 - w.sum(axis=1))
        now = np.where(on[:, None], gradients(theta), before)
        y, before = y + now - before, now
        theta, y = w @ (theta - STEP * on[:, None] * y), w @ y
    return theta


def fedu(there):
    theta = np.zeros((6, 3))
    for t, on in enumerate(there, 1):
        eta = 1 / (STEEPEST + 2 * 5 * 6 * LAM * DEGREES.max() + 5 * t / STEP)
        for _ in range(5):
            theta = theta - eta * on[:, None] * gradients(theta)
        live = JOINED * np.outer(on, on)
        theta = theta - eta * 5 * 6 * LAM * (np.diag(live.sum(axis=1)) - live) @ theta
    return theta


def rival(name, **how):
    return fitted(PROBLEM, algorithm=name, penalty="squared" if name == "fedu" else "l2", **how)


@pytest.mark.parametrize("chance", [1, 0.7])
@pytest.mark.parametrize(
    ("name", "plain", "vectors"),
    [("subgradient", subgradient, 1), ("gradient-tracking", tracking, 2), ("fedu", fedu, 1)],
)
def test_a_rival_equals_its_plain_version_and_its_bytes_are_counted(name, plain, vectors, chance):
    there, absence = [], {"availability": chance, "absence": "offline"} if chance < 1 else {}
    watch = {"callback": lambda state: there.append(state.present), "rounds": ROUNDS}
    fit = rival(name, step=STEP, **PLAIN, **absence, **watch)
    np.testing.assert_allclose(fit.coefficients, plain(there), atol=1e-6)
    trace = fit.estimate.tables["trace"]
    assert trace["edge_bytes"][-1] == sum(on @ JOINED @ on for on in there) * vectors * 3 * 8
    assert "primal_residual" not in trace


@pytest.mark.parametrize("name", RIVALS)
def test_at_its_defaults_a_rival_approaches_its_minimiser(name):
    own = {"gradient-tracking": {"lam": 100}, "fedu": {"penalty": "squared"}}.get(name, {})
    fit = rival(name, lam=LAM, rounds=600, availability=0.7, batch_size=10)
    assert distance(fit, fitted(PROBLEM, **{"lam": LAM} | own)) < 3e-3


def test_ranks_and_channels_change_nothing_between_them():
    script = """
import numpy as np
from mpi4py import MPI
from fedadmm.network.launch import world_of
from tests.admm.support import fitted, small
from tests.admm.test_algorithms import RIVALS
how = {"lam": 0.01, "rounds": 25, "batch_size": 5, "availability": 0.7, "absence": "offline"}
how |= {"delay": 2, "one_way_loss": 0.2, "noise": 0.01, "penalty": "squared"}
with world_of(MPI.COMM_WORLD) as world:
    for problem in small(), small(devices=2, clusters=1, corruption=0):  # a rank has no device
        for name in RIVALS:
            many, one = (fitted(problem, world=w, algorithm=name, **how) for w in (world, None))
            for column, values in one.estimate.tables["trace"].items():
                np.testing.assert_allclose(many.estimate.tables["trace"][column], values)
            if world.is_root:
                np.testing.assert_allclose(many.coefficients, one.coefficients, atol=1e-7)
"""
    python("-c", script, ranks=3)


class ByDevice(Algorithm):
    def send(self, peers):
        return peers.theta

    def receive(self, peers, heard, arrived):
        return peers.theta


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"algorithm": ByDevice()}, r"ByDevice.send gave shape \(6, 4\).*each link"),
        ({"algorithm": ByDevice(), "step": 1}, "ByDevice takes no --step"),
        ({"algorithm": "fedu"}, "squared"),
        ({"algorithm": "subgradient", "l1": 0.1}, "one penalty"),
        ({"algorithm": "subgradient", "lam": "auto"}, "a number as lam"),
    ],
)
def test_what_an_algorithm_cannot_do_is_named(how, message):
    with pytest.raises(InputError, match=message):
        fitted(PROBLEM, **{"lam": LAM} | how)

"""Late, lost, noisy and short messages, edges on a schedule, local steps and the rival method."""

import numpy as np
import pytest

from fedadmm.errors import InputError
from fedadmm.model.protocols import Availability, Channel, Solver
from fedadmm.studies.simulation.simulate import simulate
from tests import oracle
from tests.admm.support import distance, fitted, small
from tests.launch import fedadmm
from tests.runs import assert_same_fit, fit_here, problem, record

LAM = 0.01
EVERYTHING = {"delay": 3, "one_way_loss": 0.2, "compress_bits": 3, "message_loss": 0.1}


@pytest.mark.parametrize(
    "how",
    [
        {"delay": 5},
        {"one_way_loss": 0.4},
        {"compress_bits": 1},
        EVERYTHING | {"solver": "exact", "availability": 0.6, "absence": "offline"},
        EVERYTHING | {"availability": 0.6, "local_steps": 3},
        {"solver": "primal-dual"},
        {"solver": "primal-dual", "delay": 2, "availability": 0.7, "absence": "offline"},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("model", "terms"), [("linear", {}), ("logistic", {"penalty": "l1", "l1": 0.01, "ridge": 0.02})]
)
def test_the_minimiser_is_reached(model, terms, how):
    case = oracle.draw(model)
    fit = case.fit(lam=LAM, **terms, **how)
    assert fit.status_ == "converged"
    expected = oracle.reference(case, lam=LAM, **terms)[1]
    np.testing.assert_allclose(oracle.coefficients(fit), expected, atol=2e-5)


def test_compression_outlasts_many_changes_of_rho():
    """Under full fusion ρ keeps rising, and each change makes the messages jump."""
    result = fitted(small(), lam=1.0, compress_bits=4, rounds=500)
    assert result.estimate.status == "converged"
    assert distance(result, fitted(small(), lam=1.0)) < 1e-14


@pytest.mark.parametrize("solver", ["exact", "saga"])
def test_delays_and_four_bits_reach_1e_10_and_the_bits_save_three_quarters(solver):
    published = simulate(devices=20, rows=100, predictors=10, seed=3)

    def bytes_needed(**how):
        result = fitted(published, lam=0.0025, solver=solver, reference="exact", **how)
        trace = result.tables()["trace"]
        return trace["edge_bytes"][trace["distance"] < 1e-10][0]

    plain = bytes_needed()
    assert bytes_needed(compress_bits=4) <= plain / 4
    assert plain <= bytes_needed(delay=10) <= 10 * plain


class Watch(Channel):
    """Comes after the built-in channels, and so sees what they did."""

    def __init__(self):
        self.seen = []

    def transmit(self, messages):
        self.seen.append(messages)

    def all(self, name):
        return np.array([getattr(messages, name) for messages in self.seen])


def test_the_built_in_channels_do_what_their_flags_say():
    how = {"lam": LAM, "rounds": 300, "tol": 0}
    result = fitted(small(), delay=4, one_way_loss=0.3, channel=(watch := Watch()), **how)
    delays, lost = watch.all("delay"), watch.all("lost")
    np.testing.assert_allclose(np.bincount(delays.ravel()) / delays.size, [0.2] * 5, atol=0.03)
    assert lost.mean() == pytest.approx(0.3, abs=0.03)
    assert (lost[:, ::2] & lost[:, 1::2]).mean() == pytest.approx(0.09, abs=0.03)
    assert result.tables()["trace"]["edge_bytes"][-1] == lost.size * 8 * len(result.columns)

    result = fitted(small(), compress_bits=2, channel=(watch := Watch()), **how | {"rounds": 9})
    changes = (watch.all("values") - watch.all("previous")) * watch.seen[0].scale
    codes = changes / np.abs(changes).max(axis=2, keepdims=True)
    assert set(codes.round(6).ravel()) == {-1, 0, 1}
    assert result.tables()["trace"]["edge_bytes"][-1] == 9 * lost.shape[1] * (1 + 4)


def test_noise_has_its_size_and_never_passes_for_convergence():
    published, first = simulate(devices=20, rows=30, predictors=10), []
    for noise in (0, 0.5):
        fitted(published, lam=LAM, rounds=1, noise=noise, channel=(watch := Watch()))
        first.append(watch.all("values"))
    assert np.std(first[1] - first[0]) == pytest.approx(0.5, rel=0.1)
    minimiser = fitted(small(), lam=LAM)
    loud, soft = (fitted(small(), lam=LAM, rounds=200, noise=sigma) for sigma in (1e-3, 1e-5))
    assert soft.estimate.status == "round_limit"
    assert distance(loud, minimiser) / distance(soft, minimiser) == pytest.approx(1e4, rel=0.2)


def test_a_message_is_heard_exactly_when_it_is_due():
    class ThreeLate(Channel):
        longest_delay = 5

        def transmit(self, messages):
            messages.delay[:] = 3

    seen = []
    fitted(small(), lam=LAM, rounds=6, channel=ThreeLate(), callback=lambda s: seen.append(s.coef))
    moved = np.abs(np.diff(seen, axis=0)).max(axis=(1, 2)) > 1e-8
    assert moved.tolist() == [False, False, False, True, True]  # sent in 1, heard in 4, used in 5


def test_the_primal_dual_solver_takes_the_steps_of_chambolle_and_pock():
    drawn, rho, seen = small(), 0.3, []
    how = {"lam": LAM, "intercept": "none", "standardize": False, "rho": rho, "rounds": 12}
    fitted(drawn, solver="primal-dual", callback=lambda state: seen.append(state.coef), **how)
    rows, graph = drawn.rows, drawn.graph
    incidence = np.eye(graph.size)[graph.edges[:, 0]] - np.eye(graph.size)[graph.edges[:, 1]]
    tau, sigma, radius = 1 / (rho * graph.degrees.max()), rho / 2, LAM * graph.size
    theta, dual = np.zeros((graph.size, 3)), np.zeros((len(graph.edges), 3))
    for found in seen:
        before, centre = theta.copy(), theta - tau * incidence.T @ dual
        for u in range(graph.size):
            x, y = rows.x[rows.of(u)], rows.y[rows.of(u)]
            system = np.eye(3) + tau * x.T @ x / len(y)
            theta[u] = np.linalg.solve(system, centre[u] + tau * x.T @ y / len(y))
        dual += sigma * incidence @ (2 * theta - before)
        dual /= np.maximum(np.linalg.norm(dual, axis=1, keepdims=True) / radius, 1)
        np.testing.assert_allclose(found, theta, atol=1e-8)


@pytest.mark.parametrize("solver", ["sgd", "saga"])
def test_without_edges_local_steps_are_rounds(solver):
    how = {"lam": 0, "rho": 1e-14, "solver": solver, "tol": 0}
    local = fitted(small(), local_steps=5, rounds=6, **how)
    assert distance(local, fitted(small(), rounds=30, **how)) < 1e-20
    assert distance(local, fitted(small(), rounds=6, **how)) > 1e-4


def schedule_text(graph):
    """Each edge works in one round of three, and is written from its second end."""
    lines = (f"{e % 3 + 1},{v},{u}\n" for e, (u, v) in enumerate(map(graph.named, graph.edges)))
    return "round,source,target\n" + "".join(lines)


def test_edges_follow_their_schedule(tmp_path):
    drawn, path = small(), tmp_path / "edges.csv"
    path.write_text(schedule_text(drawn.graph))
    result = fitted(drawn, lam=LAM, edge_schedule=path)
    assert distance(result, fitted(drawn, lam=LAM)) < 1e-14
    count, trace = len(drawn.graph.edges), result.tables()["trace"]
    assert trace["edge_bytes"][trace["round"] == 30] == 10 * count * 2 * 8 * len(result.columns)
    working = np.arange(count) % 3 == np.arange(3)[:, None]
    assert distance(result, fitted(drawn, lam=LAM, edge_schedule=working)) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text + "1,0,0\n", "line .*no edge between 0 and 0"),
        (lambda text: text[: text.rindex("\n", 0, -1) + 1], "never has these edges working"),
        (lambda text: text.replace("target", "other"), "target"),
    ],
)
def test_a_bad_edge_schedule_is_refused(tmp_path, change, message):
    (path := tmp_path / "edges.csv").write_text(change(schedule_text(small().graph)))
    with pytest.raises(InputError, match=message):
        fitted(small(), lam=LAM, edge_schedule=path)


@pytest.mark.parametrize(
    "flags",
    [
        "--solver saga --delay 4 --one-way-loss 0.2 --compress-bits 5 --local-steps 2 --l1 0.01",
        "--solver exact --delay 3 --noise 0.01 --availability 0.7 --absence offline",
        "--solver primal-dual --message-loss 0.2",
    ],
)
def test_a_run_resumes_on_other_ranks_with_messages_on_their_way(tmp_path, flags):
    out, unbroken = tmp_path / "run", tmp_path / "unbroken"
    data = problem(tmp_path / "input", correlation=0.8)
    flags = [*data, *flags.split(), "--lam", LAM, "--tol", 0, "--reference", "exact"]
    status = fit_here(*flags, "--rounds", 50, "--out", unbroken)
    first = ["--rounds", 30, "--checkpoint-every", 23, "--no-report", "--out", out]
    fedadmm("fit", *flags, *first, ranks=3, status=status)
    fit_here(*flags, "--rounds", 50, "--resume", "--out", out)
    assert "Resumed from the checkpoint of round 23." in record(out)["notes"]
    assert_same_fit(out, unbroken, 1e-8)
    traces = [np.loadtxt(at / "trace.csv", delimiter=",", skiprows=1) for at in (out, unbroken)]
    np.testing.assert_allclose(*traces, rtol=1e-3, atol=1e-10)


def test_a_process_that_depends_on_the_state_is_obeyed_and_weighted_without_bias():
    class Picky(Availability):
        def probability(self, state):
            return np.where(state.coef[:, 1] > np.median(minimiser.coefficients[:, 1]), 0.2, 0.9)

    minimiser = fitted(small(), lam=LAM)
    how = {"lam": LAM, "solver": "sgd", "availability": Picky(), "rounds": 3000}
    known, biased = (fitted(small(), ipw=ipw, **how) for ipw in ("known", "off"))
    assert np.ptp(known.tables()["devices"]["present"]) > 0.5
    assert distance(known, minimiser) < distance(biased, minimiser) / 4


class Shapeless(Solver):
    def step(self, nodes):
        return nodes.theta[0]


class Wild(Availability):
    def probability(self, state):
        return 2


class TooLate(Channel):
    def transmit(self, messages):
        messages.delay += 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"solver": Shapeless()}, r"Shapeless.step gave shape \(4,\)"),
        ({"availability": Wild()}, "Wild.probability must return a number from 0 to 1"),
        ({"channel": TooLate()}, "TooLate must delay by whole rounds"),
    ],
)
def test_a_faulty_part_is_named(given, message):
    with pytest.raises(InputError, match=message):
        fitted(small(), lam=LAM, **given)


def test_a_device_that_never_came_is_named():
    chances = [1e-9, 1, 1, 1, 1, 1]
    result = fitted(small(), lam=LAM, solver="sgd", rounds=50, availability=chances)
    assert any(
        text.startswith("Never or hardly ever present in 50 rounds: 0.")
        for text in result.notes.warnings
    )

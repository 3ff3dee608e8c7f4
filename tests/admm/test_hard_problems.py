"""Faint edges, loud devices, wild responses and collinear columns, and a slice of the sweep."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fedadmm.admm import polish
from fedadmm.errors import InputError
from fedadmm.kernels import backend
from fedadmm.problem.objective import Objective
from fedadmm.studies.simulation.simulate import simulate
from tests import sweep
from tests.launch import python
from tests.oracle import Case, coefficients, draw, reference
from tests.tuning.test_tuning import task_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CHAIN = [(0, 1), (1, 2), (2, 3)]


@pytest.fixture
def rounds_alone(monkeypatch):
    """As on a large problem, where Newton's method cannot finish a slow solve."""
    monkeypatch.setattr(polish, "LARGEST", 0)


def converged(case, **options):
    fit = case.fit(**{"rounds": 3000} | options)
    assert fit.status_ == "converged"
    return fit


@pytest.mark.parametrize("seed", [*range(40), 79, 148, 150, 281, 293, 1070, 1468, 1515])
def test_a_random_problem_on_both_back_ends(seed, monkeypatch):
    trial = sweep.trial(seed)
    best = trial.reference()
    outcome = sweep.verdict(trial, best)[0]
    assert outcome in ("converged", "refused")
    monkeypatch.setattr(backend, "core", None)
    assert sweep.verdict(trial, best)[0] == outcome


@pytest.mark.parametrize("seed", [19, 51, 89, 164, 214, 310, 597, 1457])
def test_an_ill_conditioned_problem(seed):
    trial = sweep.ill_conditioned(seed)
    assert sweep.verdict(trial, trial.reference(), rounds=1000)[0] == "converged"


def test_a_valley_is_followed_without_newton(rounds_alone):
    trial = sweep.ill_conditioned(89)
    assert sweep.verdict(trial, trial.reference(), rounds=1000)[0] == "converged"


def test_newton_finishes_on_several_ranks():
    script = (
        "from mpi4py import MPI; from tests import sweep\n"
        "fit = sweep.trial(293).fit(rounds=500, comm=MPI.COMM_WORLD)\n"
        "MPI.COMM_WORLD.rank or print(fit.status_, fit.objective_)"
    )
    status, objective = python("-c", script, ranks=2).stdout.split()
    assert status == "converged"
    assert float(objective) == pytest.approx(sweep.trial(293).fit().objective_, rel=1e-8)


def test_the_sweep_sees_a_fit_that_stops_early():
    trials = [sweep.trial(seed) for seed in range(8)]
    assert "false" in [sweep.verdict(one, one.reference(), tol=0.5)[0] for one in trials]


@pytest.mark.parametrize(("lam", "weight"), [(1e-4, 1), (1e-7, 1), (0.01, 1e-3), (0.01, 1e-12)])
@pytest.mark.parametrize("penalty", ["l2", "l1", "squared"])
def test_a_leaf_without_rows_follows_its_neighbour(lam, weight, penalty, rounds_alone):
    for seed in range(5):
        case = draw(sizes=(10, 10, 10, 0), p=1, seed=seed, pairs=CHAIN)
        case.edges[-1, 2] = weight
        theta = coefficients(converged(case, lam=lam, penalty=penalty, rounds=500))
        assert_allclose(theta[3], theta[2], atol=1e-6)


@pytest.mark.parametrize("loud", [1e9, 1e18])
def test_a_loud_device_leaves_another_component_alone(loud, rounds_alone):
    case = draw(sizes=(12, 12, 12), p=1, pairs=[(1, 2)])
    expected = reference(case, lam=0.02)[1]
    case.y[0] = loud
    fit = converged(case, lam=0.02)
    assert_allclose(coefficients(fit)[1:], expected[1:], atol=1e-6)
    assert len(set(fit.clusters_)) == 3


def test_large_counts_leave_another_component_alone(rounds_alone):
    case = draw("poisson", sizes=(20, 20, 20), p=2, pairs=[(1, 2)])
    expected = reference(case, model="poisson", lam=0.05)[1]
    case.y[:20] *= 1e7
    fit = converged(case, model="poisson", lam=0.05)
    assert_allclose(coefficients(fit)[1:], expected[1:], atol=1e-5)


def test_large_counts_under_l1(rounds_alone):
    case, options = draw("poisson", sizes=[8] * 5, p=2), {"model": "poisson", "weighting": "sample"}
    expected = reference(case, lam=0.02, l1=0.4, **options)[1]
    case.y, case.offset = case.y * 1e4, case.offset + np.log(1e4)
    assert_allclose(coefficients(converged(case, lam=200, l1=4e3, **options)), expected, atol=1e-5)


@pytest.mark.parametrize("fill", [1e20, -9.97e36])
@pytest.mark.parametrize("delta", [None, 0.5])
def test_a_fill_value_is_an_outlier_like_any_other(fill, delta):
    case, options = draw("huber"), {"model": "huber", "lam": 0.01, "huber_delta": delta}
    options["as_given"] = True
    case.y[3] = 999 * np.sign(fill)
    expected = coefficients(case.fit(**options))
    case.y[3] = fill
    with pytest.warns(UserWarning, match="Device 0 .the target. has"):
        fit = converged(case, **options)
    assert_allclose(coefficients(fit), expected, atol=0.02 if delta is None else 1e-6)


def test_a_device_of_fill_values_is_refused_by_name():
    case = draw("huber")
    case.y[case.device == 1] = 1e20
    with pytest.raises(InputError, match="Most responses of 1 "):
        case.fit(model="huber", lam=0.01, as_given=True)


def test_huber_far_from_zero():
    case, options = draw("huber"), {"model": "huber", "lam": 0.01, "standardize": False}
    plain = case.fit(**options)
    assert_allclose(
        converged(replace(case, y=case.y + 1e6), **options).coef_, plain.coef_, atol=1e-5
    )


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_raw_powers_of_a_year(penalty):
    year = np.tile(np.arange(1991.0, 2005), 2)
    y = 0.01 * (year - 1997) ** 3 + np.random.default_rng(0).normal(0, 0.1, 28)
    case = Case(year[:, None] ** [1, 2, 3], y, np.repeat([0, 1], 14), np.array([[0, 1, 1.0]]), 2)
    fit = converged(case, lam=1000.0, penalty=penalty)
    assert_allclose(fit.coef_[:, 2], np.polyfit(year - 1997, y, 3)[0], rtol=1e-5)


def test_newton_finishes_what_the_rounds_are_slow_on(monkeypatch):
    trial = sweep.trial(293)
    assert trial.fit(rounds=500).status_ == "converged"
    monkeypatch.setattr(polish, "LARGEST", 0)
    assert trial.fit(rounds=500).status_ == "round_limit"


@pytest.mark.parametrize(("min_count", "allowed"), [(0, True), (3, False)])
def test_ranks_that_keep_their_rows_send_the_root_no_hessians(min_count, allowed):
    task = task_of(simulate(devices=4, clusters=2, predictors=2))
    task.federation = replace(task.federation, min_count=min_count)
    task.world = SimpleNamespace(size=2)
    problem = SimpleNamespace(task=task, objective=Objective(), by_term=None)
    assert polish.can_polish(problem) == allowed

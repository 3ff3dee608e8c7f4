"""Absent devices and lost messages change the way to the minimiser, and never the minimiser."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fedadmm import InputError
from fedadmm.studies.simulation.simulate import simulate
from tests.admm.support import MODELS, PENALTIES, distance, fitted, small

PI = np.linspace(0.3, 0.9, 6)
SHIFTS = np.repeat(np.eye(2)[:, np.arange(6) % 2], 25, axis=0)  # two shifts that never meet
OVERLAPPING = np.vstack([SHIFTS, np.ones((5, 6))])


@cache
def minimiser(model, penalty="l2"):
    return fitted(small(model), lam=0.01, penalty=penalty)


def assert_reaches(result, exact):
    assert result.estimate.status == "converged"
    assert_allclose(result.coefficients, exact.coefficients, atol=1e-6)
    assert result.clusters().tolist() == exact.clusters().tolist()


def presences(rounds=4000, **options):
    """Who computed a gradient in each round, as (rounds, devices)."""
    seen = []
    watch = [lambda run: seen.append(run.participants.present)]
    fitted(small(), watch, lam=0.01, solver="sgd", rounds=rounds, **options)
    return np.array(seen)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize(
    ("solver", "absence"),
    [("exact", "offline"), *((s, a) for s in ("saga", "sgd") for a in ("idle", "offline"))],
)
def test_every_solver_loss_penalty_and_absence(model, penalty, solver, absence):
    options = {"lam": 0.01, "penalty": penalty, "availability": PI, "absence": absence}
    if solver == "sgd":
        rounds = 400 if model == "mean" else 1500  # its rounds are not compiled, and gain more
        result = fitted(small(model), solver=solver, rounds=rounds, **options)
        assert distance(result, minimiser(model, penalty)) < 0.01
    else:
        assert_reaches(fitted(small(model), solver=solver, **options), minimiser(model, penalty))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 1},
        {"availability": PI, "burst": 20},
        {"availability": PI, "burst": 10, "absence": "offline"},
        {"schedule": SHIFTS},
        {"schedule": OVERLAPPING, "absence": "offline"},
        {"schedule": OVERLAPPING, "absence": "offline", "solver": "exact"},
        {"message_loss": 0.5, "solver": "saga"},
        {"message_loss": 0.5, "solver": "exact"},
        {"message_loss": 0.3, "availability": PI},
    ],
    ids=lambda options: "-".join(v if isinstance(v, str) else k for k, v in options.items()),
)
def test_every_pattern_of_absence(model, options):
    assert_reaches(fitted(small(model), lam=0.01, **options), minimiser(model))


@pytest.mark.parametrize(
    "terms",
    [
        {"l1": 0.05},
        {"ridge": 0.1, "weighting": "sample"},
        {"pull": 0.05, "intercept": "smooth"},
        {"free_columns": ["x1"], "shared_columns": ["x2"], "standardize": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("absence", ["idle", "offline"])
def test_every_term_of_the_objective(terms, absence):
    exact = fitted(small(), lam=0.01, **terms)
    options = {"lam": 0.01, "availability": PI, "absence": absence, **terms}
    assert_reaches(fitted(small(), **options), exact)
    assert distance(fitted(small(), solver="sgd", rounds=1500, **options), exact) < 0.005


def test_regular_shifts_do_not_make_a_nearly_flat_loss_swing():
    problem = small("huber", devices=9, topology="grid", rows=6, predictors=5, seed=4)
    options = {"lam": 1.0, "penalty": "squared", "huber_delta": 0.05}
    shifts = np.repeat(np.eye(2)[:, np.arange(9) % 2], 25, axis=0)
    assert_reaches(fitted(problem, schedule=shifts, **options), fitted(problem, **options))


class TestOnThePublishedSimulation:
    problem = simulate(devices=20, rows=100, predictors=10)
    plain = (("lam", 0.0025), ("intercept", "none"))

    def errors(self, rounds, **options):
        """The mean squared distance to the minimiser after each of `rounds`."""
        exact, seen = fitted(self.problem, **dict(self.plain)).estimate.theta, []

        def watch(run):
            if run.round in rounds:
                seen.append(np.square(run.theta() - exact).sum(axis=1).mean())

        options = {"availability": np.linspace(0.2, 0.9, 20), "tol": 0.0} | options
        fitted(self.problem, [watch], rounds=max(rounds), **dict(self.plain), **options)
        return seen

    @pytest.mark.parametrize(
        "how", [{"ipw": "known"}, {"ipw": "estimated"}, {"absence": "offline"}], ids=str
    )
    def test_sgd_falls_like_one_over_t(self, how):
        early, late = self.errors([1000, 10_000], solver="sgd", **how)
        assert late <= 3e-4
        assert 5 < early / late < 20

    def test_sgd_without_weights_stalls_at_another_point(self):
        early, late = self.errors([1000, 10_000], solver="sgd", ipw="off")
        assert late > 1e-2
        assert early / late < 2

    @pytest.mark.parametrize("absence", ["idle", "offline"])
    def test_saga_converges_linearly(self, absence):
        first, second, last = self.errors([500, 1000, 2000], solver="saga", absence=absence)
        assert last <= 1e-9
        assert last / second < second / first < 1e-2


def test_the_bias_is_that_of_counting_each_device_by_its_attendance():
    problem = small("mean", devices=2, topology="chain")
    means = np.array([problem.rows.x[problem.rows.of(u)].mean(axis=0) for u in range(2)])
    options = {"lam": 10.0, "solver": "sgd", "availability": [0.2, 0.8], "rounds": 1500}
    biased = fitted(problem, ipw="off", **options)
    assert_allclose(biased.coefficients[0], [0.2, 0.8] @ means, atol=0.04)
    assert "biased" in biased.notes.warnings[0]
    assert_allclose(fitted(problem, **options).coefficients[0], means.mean(axis=0), atol=0.04)
    assert np.abs(means[0] - means[1]).max() > 0.5


@pytest.mark.parametrize(
    ("solver", "absence"), [("exact", "offline"), ("saga", "offline"), ("saga", "idle")]
)
@pytest.mark.parametrize("away", [[0], slice(None)], ids=["one", "all"])
def test_nothing_moving_is_not_convergence(solver, absence, away):
    schedule = np.ones((2500, 6))
    schedule[1:1500, away] = 0
    options = {"lam": 0.01, "solver": solver, "absence": absence, "schedule": schedule}
    stuck = fitted(small(), rounds=1490, **options)
    assert stuck.estimate.status == "round_limit"
    assert "Not converged" in stuck.notes.warnings[0]
    assert_reaches(fitted(small(), **options), minimiser("linear"))


@pytest.mark.parametrize("solver", ["exact", "saga", "sgd"])
@pytest.mark.parametrize("unit", [2.0**-20, 2.0**20])
def test_the_units_of_the_data_change_neither_rounds_nor_answer(solver, unit):
    rows = small().rows
    scaled = replace(small(), rows=replace(rows, x=rows.x * [1, 2**10, 2**-10], y=rows.y * unit))
    options = {"solver": solver, "availability": PI, "absence": "offline", "rounds": 1500}
    plain, other = fitted(small(), lam=0.01, **options), fitted(scaled, lam=0.01 * unit, **options)
    assert other.estimate.rounds == plain.estimate.rounds
    assert_allclose(other.estimate.theta / unit, plain.estimate.theta, atol=1e-9)


def test_an_offline_device_stands_still_and_an_idle_one_moves():
    for absence in ("offline", "idle"):
        seen = []
        watch = [lambda run, seen=seen: seen.append(run.state().per_device["theta"])]
        fitted(small(), watch, lam=0.01, schedule=OVERLAPPING, absence=absence, rounds=110)
        moved = np.diff(seen[54:], axis=0).any(axis=2)
        assert (moved == OVERLAPPING).all() if absence == "offline" else moved.all()


def test_presence_has_the_stated_chances_independently():
    present = presences(availability=PI)
    assert_allclose(present.mean(axis=0), PI, atol=0.03)
    assert_allclose(np.corrcoef(np.hstack([present[1:], present[:-1]]).T), np.eye(12), atol=0.06)
    assert (presences(50, availability=PI, seed=1) != present[:50]).any()


def test_bursts_have_the_stated_length_and_keep_the_chances():
    present = presences(availability=PI, burst=5)
    departures = (present[:-1] & ~present[1:]).sum(axis=0)
    assert_allclose(present.mean(axis=0), PI, atol=0.05)
    assert_allclose((~present).sum(axis=0) / departures, 5, rtol=0.25)


@pytest.mark.parametrize("burst", [None, 5])
@pytest.mark.parametrize("absence", ["idle", "offline"])
def test_a_group_fails_together(tmp_path, burst, absence):
    path, names = tmp_path / "groups.csv", small().graph.names
    lines = [
        f"{name},0.6,{group}\n" for name, group in zip(names, [*"aba", "b", "", ""], strict=True)
    ]
    path.write_text("device,probability,group\n" + "".join(lines))
    options = {"availability": path, "burst": burst, "absence": absence}
    present = presences(200, **options).T
    together = (present[:, None] == present).all(axis=2)
    assert np.argwhere(np.triu(together, 1)).tolist() == [[0, 2], [1, 3]]
    assert_reaches(fitted(small(), lam=0.01, **options), minimiser("linear"))


def test_the_attendance_tables_record_what_happened():
    result = fitted(small(), lam=0.01, solver="sgd", rounds=1100, schedule=OVERLAPPING)
    tables, played = result.tables(), np.tile(OVERLAPPING, (20, 1))
    assert_allclose(tables["devices"]["present"], played.mean(axis=0))
    assert_allclose(tables["trace"]["present"], played.sum(axis=1)[tables["trace"]["round"] - 1])
    for name, first, last, share in zip(*tables["attendance"].values(), strict=True):
        assert share == played[first - 1 : last, result.graph.index[name]].mean()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"availability": 0.5, "solver": "exact"}, "idle device to skip.*--absence offline"),
        ({"availability": 0.5, "absence": "offline", "ipw": "known"}, "would bias"),
        ({"burst": 5}, "none is ever absent"),
        ({"absence": "offline"}, "none is ever absent"),
        ({"schedule": SHIFTS, "burst": 5}, "Drop --burst"),
        ({"schedule": SHIFTS, "availability": 0.5}, "Drop --availability"),
        ({"schedule": SHIFTS, "absence": "offline"}, r"never has these neighbours.*: \w+ and \w+"),
        ({"solver": "exact", "batch_size": 5}, "Drop --batch-size"),
    ],
)
def test_combinations_without_meaning_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        fitted(small(), lam=0.01, **options)

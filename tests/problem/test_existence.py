"""Problems without a finite minimiser, and divergence, are named; no other problem is refused."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog

from fedadmm import InputError, RunError
from fedadmm.model.graph import Graph
from fedadmm.studies.simulation.simulate import simulate
from tests.admm.support import fitted, small

NAMES = ["ash", "beech", "cedar", "date", "elm", "fir"]


def grove(model, pairs, respond, who):
    """The devices `who` get the responses `respond(x)`."""
    problem = small(model, rows=60)
    rows = problem.rows
    y = np.where(np.isin(rows.device, who), respond(rows.x), rows.y)
    return replace(problem, graph=Graph.from_pairs(NAMES, pairs), rows=replace(rows, y=y))


CHAIN, SPLIT = [(u, u + 1) for u in range(5)], [(0, 1), (1, 2), (2, 3), (4, 5)]


@pytest.mark.parametrize("solver", ["exact", "sgd", "saga"])
def test_a_separable_component_is_named_and_the_remedy_works(solver):
    problem = grove("logistic", SPLIT, lambda x: x[:, 0] > x[:, 1], [4, 5])
    with pytest.raises(InputError, match=r"on devices elm, fir, .*separates.*--ridge 0.01"):
        fitted(problem, lam=0.01, solver=solver)
    assert fitted(problem, lam=0.01, ridge=0.01).estimate.status == "converged"


def test_fewer_rows_than_coefficients_with_a_zero_count_are_named():
    scenario = {"rows": 1, "predictors": 8, "signal": 2.5, "correlation": 0.9, "seed": 1178}
    problem = simulate(model="poisson", devices=6, clusters=1, intercept=True, **scenario)
    with pytest.raises(InputError, match="no finite minimiser"):
        fitted(problem, lam=0.01)


def test_neighbours_hold_a_separable_device_unless_lambda_is_zero():
    problem = grove("logistic", CHAIN, lambda x: x[:, 0] > 0, [2])
    assert fitted(problem, lam=0.01).estimate.status == "converged"
    with pytest.raises(InputError, match="on device cedar, "):
        fitted(problem, lam=0.0)


@pytest.mark.parametrize(("model", "words"), [("logistic", "one class"), ("poisson", "lowest")])
@pytest.mark.parametrize(
    ("pairs", "options"), [(CHAIN, {"intercept": "free"}), (CHAIN[:-1], {})], ids=["free", "alone"]
)
def test_a_lone_intercept_needs_a_pull_and_not_a_ridge(model, words, pairs, options):
    problem = grove(model, pairs, lambda x: 0.0, [5])
    for ridge in (0.0, 0.1):
        with pytest.raises(InputError, match=f"on device fir, .*{words}.*--pull"):
            fitted(problem, lam=0.01, ridge=ridge, **options)
    assert fitted(problem, lam=0.01, pull=0.001, **options).estimate.status == "converged"


def test_a_constant_target_is_beyond_a_pull():
    with pytest.raises(InputError, match="constant target"):
        fitted(grove("logistic", CHAIN, lambda x: 1.0, range(6)), lam=0.01, pull=0.1)


def escapes(x, y, model):
    """By linear programming: is there a direction in which no row's loss rises and one's falls?"""
    sign = 2 * y - 1 if model == "logistic" else -1.0 * (y == 0)
    moves = sign[:, None] * x
    held = x[sign == 0]
    best = linprog(-moves.sum(0), -moves, np.zeros(len(x)), held, np.zeros(len(held)), (-1, 1))
    return best.fun < -1e-7


@pytest.mark.parametrize("model", ["logistic", "poisson"])
@pytest.mark.parametrize("scope", ["device", "component", "free intercepts"])
def test_refusal_agrees_with_linear_programming(model, scope):
    verdicts = set()
    for seed in range(40):
        size = {"device": 14, "component": 5, "free intercepts": 9}[scope]
        problem = small(model, devices=2, topology="chain", rows=size, offsets=False, seed=seed)
        rows = problem.rows
        x = np.column_stack([rows.x[:, :2], rows.x[:, 2] > 1])  # a rare category
        problem = replace(problem, rows=replace(rows, x=x))
        ones = np.eye(2)[rows.device] if scope == "free intercepts" else np.ones((len(x), 1))
        parts = [rows.of(0), rows.of(1)] if scope == "device" else [slice(None)]
        expected = any(escapes(np.hstack([ones, x])[at], rows.y[at], model) for at in parts)
        options = {"lam": 0.0 if scope == "device" else 0.1, "rounds": 1}
        try:
            fitted(problem, intercept="free" if scope == "free intercepts" else "fused", **options)
            refused = False
        except InputError:
            refused = True
        assert refused == expected, seed
        verdicts.add(refused)
    assert verdicts == {True, False}


@pytest.mark.parametrize("solver", ["sgd", "saga"])
@pytest.mark.parametrize("model", ["linear", "poisson"])
def test_divergence_is_named_with_its_remedy(solver, model):
    problem = replace(small(model), graph=Graph.from_pairs(NAMES, CHAIN))
    with pytest.raises(RunError, match=r"diverged on these devices: [a-z]+.*smaller --step"):
        fitted(problem, lam=0.01, solver=solver, step=1e4, rho=1e-3)


def test_a_forgotten_graph_is_mentioned():
    with pytest.raises(InputError, match=r"on device cedar, .* no edges"):
        fitted(grove("logistic", [], lambda x: x[:, 0] > 0, [2]), lam=0.01)

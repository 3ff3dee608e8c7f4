"""Deep graphs and hubs: joint solves, and the rule by which a long solve comes to rest."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from fedadmm.admm.loop import solve
from fedadmm.admm.plan import Plan
from fedadmm.admm.stopping import check
from fedadmm.errors import Notes
from fedadmm.network.world import World
from fedadmm.options.fit import ModelOptions
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import prepare
from tests.admm.support import small
from tests.admm.test_exact import MODELS, agree
from tests.oracle import draw

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


def on(graph, model="linear", rows=6, p=2):
    pairs = list(nx.convert_node_labels_to_integers(graph).edges)
    return draw(model, sizes=[rows] * len(graph), p=p, pairs=pairs)


def task_of(problem):
    return prepare(problem.federation(World()), ModelOptions(), Notes())


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("lam", [0.005, 0.1])
def test_a_chain(model, lam):
    agree(on(nx.path_graph(50), model, rows=10), model=model, lam=lam, ridge=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "l1"},
        {"penalty": "squared"},
        {"l1": 0.05},
        {"intercept": "smooth", "intercept_lam": 0.3},
        {"free_columns": ["x0"], "shared_columns": ["x1"], "ridge": 0.01},
    ],
    ids=str,
)
def test_every_term_on_a_ladder(options):
    agree(on(nx.ladder_graph(36)), lam=0.02, **options)


def test_two_chains_with_rowless_devices_beside_a_lone_one():
    pairs = [(u, u + 1) for u in range(49) if u != 39]
    agree(draw(sizes=[5, 0, 1, 8, 3] * 10 + [20], p=2, pairs=pairs), False, lam=0.05)


@pytest.mark.parametrize(
    "graph", [nx.grid_2d_graph(18, 18), nx.barabasi_albert_graph(200, 2, 0)], ids=["grid", "hubs"]
)
def test_many_small_gaps(graph):
    agree(on(graph), lam=0.6 / len(graph))


@pytest.mark.parametrize(
    ("model", "p", "options"),
    [
        ("mean", 1, {}),
        ("mean", 3, {"penalty": "l1", "pull": 0.2}),
        ("linear", 1, {"intercept": "none", "ridge": 0.1, "weighting": "sample"}),
    ],
)
def test_total_variation(model, p, options):
    case, options = on(nx.grid_2d_graph(12, 12), model, rows=3, p=p), options | {"lam": 0.002}
    agree(case, model=model, **options)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_full_fusion_is_recognised_at_once(model, penalty):
    case, options = draw(model), {"model": model, "penalty": penalty, "ridge": 0.01}
    agree(case, lam=5.0, **options)
    assert case.fit(lam=5.0, **options).n_iter_ == 1
    assert case.fit(lam=0.001, **options).clusters_.max() > 0


def test_so_it_is_on_a_large_graph():
    assert agree(on(nx.grid_2d_graph(21, 21)), lam=1.0).n_iter_ == 1


@pytest.mark.parametrize(("model", "side"), [("linear", 15), ("logistic", 3), ("poisson", 3)])
@pytest.mark.parametrize("options", [{"ridge": 0.01}, {"pull": 0.1, "penalty": "l1"}], ids=str)
def test_so_is_that_of_each_component(model, side, options):
    grid = nx.grid_2d_graph(side, side)
    case = on(nx.disjoint_union_all([grid, nx.path_graph(2), grid]), model, rows=12)
    fit = agree(case, model=model, lam=1.0, **options)
    assert (fit.n_iter_, fit.clusters_.max()) == (1, 2)


def test_joint_solves_save_most_rounds_on_a_long_chain():
    task, objective = task_of(small(topology="chain", devices=1000, rows=5)), Objective(lam=0.05)
    joint = solve(task, objective, Plan())
    assert joint.converged
    assert not solve(task, objective, Plan(joint=False, rounds=2 * joint.round)).converged


@pytest.mark.parametrize(
    ("graph", "lam"),
    [
        (nx.cycle_graph(600), 0.03),
        (nx.watts_strogatz_graph(600, 4, 0), 0.005),
        (nx.grid_2d_graph(30, 30), 0.0005),
    ],
    ids=["ring", "band", "grid"],
)
def test_so_they_do_where_there_are_cycles(graph, lam):
    case = on(graph)
    rounds = agree(case, lam=lam).n_iter_
    with pytest.warns(ConvergenceWarning):  # an experiment's devices solve alone
        case.fit(lam=lam, start="pooled", rounds=2 * rounds)


def test_a_solve_that_comes_to_rest_is_at_the_minimiser():
    task = task_of(small(topology="grid", devices=900, rows=10, clusters=6))
    run = solve(task, Objective(lam=0.5 / 900), Plan())
    assert run.converged
    assert run.monitor.latest.residual > run.plan.tol, (
        "this problem no longer needs the second rule"
    )
    tight = solve(task, run.objective, Plan(tol=1e-12, rounds=5 * run.round))
    assert_allclose(run.theta(), tight.theta(), atol=2e-6)


def test_a_path_takes_fewer_rounds_than_its_cold_fits():
    case, lams = (
        on(nx.random_geometric_graph(80, 0.2, seed=0), rows=1),
        np.geomspace(1e-4, 1e-2, 12),
    )
    cold = sum(case.fit(lam=lam).n_iter_ for lam in lams)
    assert sum(case.fit(lam=lams[0], lam_path=lams).path_["rounds"]) < cold


def test_a_problem_is_reused_only_for_another_lam():
    task, previous, shared = task_of(small()), None, []
    for changes in ({}, {"lam": 0.05}, {"ridge": 0.3}, {"penalty": "l1"}, {"intercept": "free"}):
        objective = Objective(**{"lam": 0.01} | changes)
        reused = solve(task, objective, Plan(), previous=previous)
        assert np.array_equal(reused.theta(), solve(task_of(small()), objective, Plan()).theta())
        shared.append(previous is not None and reused.problem.smooth is previous.smooth)
        previous = reused.problem
    assert shared == [False, True, False, False, False]


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_a_check_does_not_change_the_iterates(model):
    problem = small(model)
    task = prepare(problem.federation(World()), ModelOptions(model=model), Notes())
    plain, checked = (
        solve(task, Objective(lam=0.003, ridge=0.01), Plan(tol=0.0, rounds=45, observers=watch))
        for watch in ([], [lambda run: check(run.nodes, 0)])
    )
    assert np.array_equal(plain.theta(), checked.theta())

"""Every method gives the same answer on any number of ranks."""

import pickle

from numpy.testing import assert_allclose

from tests.launch import python

JOB = """
import pickle, sys
import numpy as np
from fedadmm.side_inputs.read import read_side_inputs
from fedadmm.errors import Notes
from fedadmm.methods.dispatch import fit
from fedadmm.network.federation import Federation
from fedadmm.network.launch import run_on_every_rank
from fedadmm.options.fit import FitOptions
from fedadmm.studies.simulation.simulate import simulate

weights = np.random.default_rng(0).dirichlet(np.ones(4), 4)
CASES = [{"method": name, "ridge": "auto", "folds": 2} for name in ("local", "global", "mixed")]
CASES += [
    {"method": "fedavg", "availability": 0.6, "batch_size": 5, "rounds": 20},
    {"method": "weighted", "weights": weights},
    {"method": "knn", "ranking": "estimated", "neighbors": 2, "diagnostics": True},
    *({"method": "knn", "neighbors": m, "folds": 2} for m in (3, "auto", "lepski", "formula")),
]

def job(world):
    results = []
    for model in ("linear", "logistic"):
        made = simulate(model=model, devices=4, rows=80, predictors=2, topology="chain",
                        pattern="smooth", size_spread=0.3)
        owner = np.array([2, 0, 2, 2]) % world.size  # rank 1 has no device
        rows = made.rows.keeping_devices(owner == world.rank)
        data = Federation(world, made.graph, owner, rows, made.features)
        for case in CASES:
            options, notes = FitOptions(model=model, **case), Notes()
            result = fit(data, options, notes, side=read_side_inputs(data, options, notes))
            results.append((result.coefficients, result.notes.warnings))
    if world.is_root:
        pickle.dump(results, open(sys.argv[1], "wb"))
    return 0

sys.exit(run_on_every_rank(job))
"""


def test_ranks_do_not_change_any_method(tmp_path):
    for count in (None, 3):
        python("-c", JOB, tmp_path / str(count), ranks=count)
    alone, together = (pickle.loads((tmp_path / str(n)).read_bytes()) for n in (None, 3))
    assert len(alone) == 20
    for (one, its_warnings), (other, warnings) in zip(alone, together, strict=True):
        assert_allclose(other, one, atol=1e-9)
        assert warnings == its_warnings


OWN_RISK = """
import sys
import numpy as np
from fedadmm.errors import Notes
from fedadmm.methods.dispatch import fit
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.launch import run_on_every_rank
from fedadmm.options.fit import FitOptions
from fedadmm.problem.prepare import prepare
from fedadmm.problem.task import once_per_task
from tests.model.test_risk import CHAIN, SITE, Squares, X, Y

def job(world):
    owner = np.array([2, 0, 2, 0])  # rank 1 has no device
    rows = Rows.grouped(SITE, 4, x=X, y=Y).keeping_devices(owner == world.rank)
    data = Federation(world, Graph.from_pairs("abcd", CHAIN), owner, rows, ("u", "v"))
    plain = FitOptions(lam=0.02, intercept="none", standardize=False)
    own = fit(data, FitOptions(lam=0.02, model=Squares()), Notes()).coefficients
    np.testing.assert_allclose(own, fit(data, plain, Notes()).coefficients, atol=1e-6)

    calls, task = [], prepare(data, plain, Notes())

    @once_per_task
    def ranks(task, key):
        calls.append(key)
        return int(task.world.sum(1))

    # In the last call rank 0 alone has no result yet, and all must compute again.
    assert [ranks(task, key) for key in (0, 0, world.rank == 0)] == [3, 3, 3]
    assert len(calls) == 2
    return 0

sys.exit(run_on_every_rank(job))
"""


def test_a_users_risk_and_remembered_results_across_ranks():
    python("-c", OWN_RISK, ranks=3)

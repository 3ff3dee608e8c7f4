"""The manual's node step, presence process and channel, under mpirun."""

import json

import numpy as np

from tests.launch import ROOT, python
from tests.test_docs import blocks_of

ON_ALL_RANKS = """
import functools, json
from mpi4py import MPI
from fedadmm import NetworkFusion
NetworkFusion.fit = functools.partialmethod(NetworkFusion.fit, comm=MPI.COMM_WORLD)
"""
REPORT = """
fits = momentum, tired, sparse
if MPI.COMM_WORLD.rank == 0:
    traces = [fit.tables_["trace"] for fit in fits]
    curves = [[t[name].tolist() for name in ("distance", "edge_bytes")] for t in traces]
    json.dump([[fit.status_ for fit in fits], curves], open("found.json", "w"))
"""


def test_the_examples_reach_the_minimiser_by_the_same_way_on_any_ranks(tmp_path):
    page = (ROOT / "docs" / "extending.md").read_text()
    blocks = blocks_of(page[page.index("## Your own algorithm") :])
    script, found = ON_ALL_RANKS + "".join(code for _, _, code in blocks) + REPORT, []
    for ranks in (1, 2):
        python("-c", script, ranks=ranks, cwd=tmp_path)
        statuses, curves = json.loads((tmp_path / "found.json").read_text())
        assert statuses == ["converged"] * 3
        assert all(distance[0] > 1e-3 and distance[-1] < 1e-12 for distance, _ in curves)
        found.append(curves)
    for alone, spread in zip(*found, strict=True):
        np.testing.assert_allclose(spread, alone, rtol=1e-4, atol=1e-13)

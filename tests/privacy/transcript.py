"""Run under mpirun. With a mechanism that ignores its rows, all that a rank sends or writes must be
the same for any two data sets of one shape."""

import json
import pickle
import sys
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI

from fedadmm import NetworkFusion
from fedadmm.cli.fit import run_fit
from fedadmm.cli.terminal import Progress
from fedadmm.network.launch import world_of
from fedadmm.network.mpi import MpiWorld
from fedadmm.options.fit import OutputOptions
from fedadmm.privacy import Mechanism

folder, rank, sent = Path(sys.argv[1]), MPI.COMM_WORLD.rank, []
Mechanism.sums = lambda self, vectors, clip, share: np.cos(
    np.add.outer(self.data.devices, np.arange(vectors.shape[1]))
)
time.perf_counter = lambda: 0.0


def record(name):
    method = getattr(MpiWorld, name)

    def recorded(self, value, *more):
        sent.append((name, pickle.dumps(value)))
        return method(self, value, *more)

    setattr(MpiWorld, name, recorded)


for name in ("sum", "max", "broadcast", "gather", "allgather", "scatter", "start_exchange"):
    record(name)


def run(seed, model):
    rng, sent[:] = np.random.default_rng([seed, rank]), []
    x = rng.normal(size=(60, 2)) * 100.0**seed
    y = rng.integers(0, 2, 60) * seed
    x[:, 1] = y if seed else 1  # a fit without privacy would remark on either
    for u in (0, 1):
        lines = [f"{a},{b},{c}" for a, b, c in np.column_stack([x, y])[30 * u :][:30]]
        if seed:
            lines[3] = "NA,1,1"
        (folder / "sites" / f"s{2 * rank + u}.csv").write_text("\n".join(["x0,x1,y", *lines]))
    MPI.COMM_WORLD.barrier()
    how = {"model": model, "epsilon": 1.0, "rounds": 10, "availability": 0.7}
    how["bounds"] = {"x0": (-4, 4), "x1": (0, 1), "y": (0, 9)}
    sites = str(folder / "sites")
    reading = {"data": sites, "target": "y", "graph": "complete", "drop_missing": True}
    output = OutputOptions(out=str(folder / "run"), overwrite=True, report=False)
    with world_of(MPI.COMM_WORLD) as world:
        run_fit(world, reading | how, output, Progress(world, quiet=True))
    devices = 2 * rank + np.arange(60) // 30
    fitted = NetworkFusion(**how).fit(x, y, devices=devices, graph="complete", comm=MPI.COMM_WORLD)
    files = {path.name: path.read_bytes() for path in (folder / "run").iterdir()}
    assert "privacy" in json.loads(files["run.json"]) and len(sent) > 50
    return list(sent), files, pickle.dumps(fitted)


(folder / "sites").mkdir(exist_ok=True)
run(0, "linear")  # so that each later run replaces one
for model in ("linear", "logistic", "quantile"):
    first, second = run(0, model), run(1, model)
    for one, other in zip(first[0], second[0], strict=True):
        assert one == other, (model, one[0], pickle.loads(one[1]), pickle.loads(other[1]))
    assert first[1:] == second[1:], model

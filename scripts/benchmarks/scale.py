"""Large fits under mpirun, through the estimator. Each rank draws and holds its own rows alone."""

import json
import resource
import subprocess
import sys
import time
from typing import Any

import numpy as np
from cases import regions

from fedadmm.model.rows import Rows
from fedadmm.studies.simulation import graphs
from fedadmm.studies.simulation.simulate import simulate

PULL, LOOSE, TIGHT = 0.5, 1e-3, 1e-5


def scale(sides: tuple[int, ...] = (100, 316, 1000)) -> None:
    """Errors of the coefficients (root mean square, largest) are against a far tighter solve."""
    print("| Devices | Time | Rounds | Per device and round | Memory | Error | Sent per round |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for side in sides:
        found, size = _launch(2, "grid", side), side * side
        seconds, rounds = found["seconds"], found["rounds"]
        print(
            f"| {size:,} | {seconds:.1f} s | {rounds} | {1e9 * seconds / rounds / size:.0f} ns | "
            f"{found['bytes'] / 1e9:.2f} GB | {found['typical']:.0e}, {found['error']:.0e} | "
            f"{found['sent'] / rounds / 1e3:.0f} kB |",
            flush=True,
        )


def ranks() -> None:
    print("| Ranks | Time | Rounds | Speed-up |\n|--:|--:|--:|--:|")
    found = {count: _launch(count, "logistic", 2000) for count in (1, 2)}
    for count, one in found.items():
        gain = found[1]["seconds"] / one["seconds"]
        print(f"| {count} | {one['seconds']:.2f} s | {one['rounds']} | {gain:.2f} |")


def _launch(count: int, *words: object) -> dict[str, Any]:
    command = ["mpirun", "-n", count, sys.executable, __file__, *words]
    return json.loads(subprocess.check_output([str(word) for word in command], timeout=900))


def _job(kind: str, size: int) -> None:
    from mpi4py.MPI import COMM_WORLD as comm

    from fedadmm import NetworkFusion

    count = size * size if kind == "grid" else size
    own = slice(count * comm.rank // comm.size, count * (comm.rank + 1) // comm.size)
    if kind == "grid":
        rows, settings = regions(size, own), {"lam": PULL / count, "tol": LOOSE}
    else:
        rows, settings = _logistic(count, own), {"lam": 0.05 / count, "model": "logistic"}
    edges = None if comm.rank else graphs.square_grid(count).edges
    devices = np.repeat(np.arange(count)[own], rows.sizes)

    def fit(**more: float) -> NetworkFusion:
        estimator = NetworkFusion(intercept="none", **settings | more)
        return estimator.fit(rows.x, rows.y, devices=devices, graph=edges, comm=comm)

    comm.Barrier()
    began = time.perf_counter()
    first = fit()
    found = {"seconds": time.perf_counter() - began, "rounds": first.n_iter_}
    found["bytes"] = comm.allreduce(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    found["sent"] = first._result.bytes_sent
    if kind == "grid":
        errors = np.abs(fit(tol=TIGHT).coef_ - first.coef_)
        found |= {"error": errors.max(), "typical": np.sqrt(np.square(errors).mean())}
    if comm.rank == 0:
        print(json.dumps(found))


def _logistic(count: int, own: slice) -> Rows:
    whole = simulate(model="logistic", topology="grid", devices=count, rows=500, predictors=20)
    keep = np.zeros(count, dtype=bool)
    keep[own] = True
    return whole.rows.keeping_devices(keep)


if __name__ == "__main__":
    _job(sys.argv[1], int(sys.argv[2]))

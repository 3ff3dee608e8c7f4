"""Large fits under mpirun: ``python scripts/benchmarks/scale.py [SIDE] [--ranks 2 8]``.

A square grid of SIDE × SIDE devices goes from two Parquet files, through the command line, to the
run folder and its report. The time is that of the whole mpirun. Memory is resident size:
the most that all ranks held at one moment, sampled every 20 ms, and each rank's own peak, which the
kernel records. Errors of the coefficients (root mean square, largest) are against a solve that
goes on to a tolerance of 1e-7, or for 600 rounds.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from cases import regions
from startup import ENV, mpirun

from fedadmm.arrays import Floats
from fedadmm.studies.simulation import graphs
from fedadmm.studies.simulation.simulate import simulate

PULL, TOLS, TIGHT, MOST_ROUNDS = 0.5, (1e-4,), 1e-7, 600
_DEVICES_PER_ROW_GROUP = 50_000
_FIT = """
import os, sys
from fedadmm.__main__ import main
os.write(1, f"\\npid {os.getpid()}\\n".encode())
status = main()
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
rank = os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK"))
os.write(1, f"\\npeak {rank} {peak}\\n".encode())
sys.exit(status)
"""


def scale(
    sides: Sequence[int] = (100, 316, 1000),
    counts: Sequence[int] = (2, 8),
    tols: Sequence[float] = TOLS,
    errors: bool = True,
) -> None:
    """Every tolerance on the first count of ranks, and the first tolerance on the others."""
    runs = [(counts[0], tol) for tol in tols] + [(count, tols[0]) for count in counts[1:]]
    print(
        "| Devices | Ranks | --tol | Time | Of it, the fit | Rounds | Memory at once "
        "| Sum of peaks | Largest worker | Error |"
    )
    print("|--:" * 10 + "|")
    for side in sides:
        with tempfile.TemporaryDirectory() as place:
            folder = Path(place)
            write_grid(folder, side)
            exact = _fit(folder, side, 2, TIGHT)["coefficients"] if errors else None
            for count, tol in runs:
                found, error = _fit(folder, side, count, tol), ""
                if exact is not None:
                    gaps = np.abs(found["coefficients"] - exact)
                    error = f"{np.sqrt(np.square(gaps).mean()):.0e}, {gaps.max():.1e}"
                peaks, short = found["peaks"], ", not converged" * (found["status"] != "converged")
                print(
                    f"| {side * side:,} | {count} | {tol:g} | {found['whole']:.1f} s | "
                    f"{found['seconds']:.1f} s | {found['rounds']}{short} | "
                    f"{found['held']:.2f} GB | "
                    f"{sum(peaks):.2f} GB | {max(peaks[1:], default=0):.2f} GB | {error} |",
                    flush=True,
                )


def write_grid(folder: Path, side: int) -> None:
    """data.parquet and graph.parquet, for the problem of `regions`."""
    count = side * side
    edges = graphs.grid(count).edges
    pq.write_table(pa.table(list(edges.T), ["source", "target"]), folder / "graph.parquet")
    writer = None
    for first in range(0, count, _DEVICES_PER_ROW_GROUP):
        own = slice(first, first + _DEVICES_PER_ROW_GROUP)
        rows = regions(side, own)
        columns = {"device": np.repeat(np.arange(count)[own], rows.sizes), "y": rows.y}
        table = pa.table(columns | {f"x{j}": x for j, x in enumerate(rows.x.T, 1)})
        writer = writer or pq.ParquetWriter(folder / "data.parquet", table.schema)
        writer.write_table(table)
    assert writer
    writer.close()


def _fit(folder: Path, side: int, count: int, tol: float) -> dict[str, Any]:
    """run.json, with the `whole` time, gigabytes `held` at once and `peaks`, and coefficients."""
    flags = f"--device device --target y --intercept none --lam {PULL / side**2} --tol {tol}"
    flags += f" --rounds {MOST_ROUNDS}" + " --no-report" * (tol == TIGHT)
    flags += " --data data.parquet --graph graph.parquet --out run --overwrite"
    command = [*mpirun(count), sys.executable, "-c", _FIT, *flags.split()]
    log, held, began = folder / "log", 0.0, time.perf_counter()
    with (
        log.open("w") as file,
        subprocess.Popen(
            command, cwd=folder, env=ENV, stdin=subprocess.DEVNULL, stdout=file, stderr=file
        ) as job,
    ):
        while job.poll() is None:
            held = max(held, sum(_resident(pid) for (pid,) in _reported(log, "pid")))
            time.sleep(0.02)
    whole = time.perf_counter() - began
    reports = {len(_reported(log, word)) for word in ("pid", "peak")}
    if job.returncode not in (0, 3) or reports != {count}:
        sys.exit(log.read_text())
    peaks = [kilobytes * 1024 / 1e9 for _, kilobytes in sorted(_reported(log, "peak"))]
    found = {"whole": whole, "held": held, "peaks": peaks, "coefficients": _coefficients(folder)}
    return json.loads((folder / "run/run.json").read_text()) | found


def _reported(log: Path, word: str) -> list[list[int]]:
    lines = (line.split() for line in log.read_text().split("\n")[:-1])
    return [list(map(int, words[1:])) for words in lines if words[:1] == [word]]


def _resident(pid: int) -> float:
    with suppress(OSError, IndexError):  # the rank has ended
        status = Path(f"/proc/{pid}/status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) * 1024 / 1e9
    return 0.0


def _coefficients(folder: Path) -> Floats:
    return np.column_stack(pyarrow.csv.read_csv(folder / "run/coefficients.csv").columns[1:])


def ranks() -> None:
    """A logistic fit through the estimator, in which each rank holds its own rows alone."""
    print("| Ranks | Time | Rounds | Speed-up |\n|--:|--:|--:|--:|")
    job = [sys.executable, "-c", "import scale; scale.fit_logistic(2000)"]
    how: dict[str, Any] = {"cwd": Path(__file__).parent, "env": ENV, "timeout": 900}
    found = {n: json.loads(subprocess.check_output([*mpirun(n), *job], **how)) for n in (1, 2)}
    for count, one in found.items():
        gain = found[1]["seconds"] / one["seconds"]
        print(f"| {count} | {one['seconds']:.2f} s | {one['rounds']} | {gain:.2f} |")


def fit_logistic(count: int) -> None:
    from mpi4py.MPI import COMM_WORLD as comm

    from fedadmm import NetworkFusion

    own = np.arange(count) * comm.size // count == comm.rank
    whole = simulate(model="logistic", topology="grid", devices=count, rows=500, predictors=20)
    rows = whole.rows.keeping_devices(own)
    edges = None if comm.rank else graphs.grid(count).edges
    devices = np.repeat(np.flatnonzero(own), rows.sizes)
    estimator = NetworkFusion(intercept="none", lam=0.05 / count, model="logistic")
    comm.Barrier()
    began = time.perf_counter()
    estimator.fit(rows.x, rows.y, devices=devices, graph=edges, comm=comm)
    if comm.rank == 0:
        print(json.dumps({"seconds": time.perf_counter() - began, "rounds": estimator.n_iter_}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", nargs="*", type=int, default=[100, 316, 1000])
    parser.add_argument("--ranks", nargs="+", type=int, default=[2, 8])
    parser.add_argument("--tol", nargs="+", type=float, default=TOLS)
    parser.add_argument("--no-errors", action="store_true", help="skip the tighter solve")
    args = parser.parse_args()
    scale(args.side, args.ranks, args.tol, not args.no_errors)

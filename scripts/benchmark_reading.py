"""Time and memory of reading and writing, by size.

    python scripts/benchmark_reading.py                      every case at 1 and 10 million
    python scripts/benchmark_reading.py edges --millions 1   one case at one size

Inputs are generated once and kept in --folder. Each case runs in a process of its own, so its peak
memory includes the interpreter's. `pandas` is pandas.read_csv on the file of `csv`, for scale.
The rows belong to 1,000 devices, but in `devices` each device has 20 and a ring joins them.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from fedadmm.arrays import Columns
from fedadmm.data.load import load
from fedadmm.errors import Notes
from fedadmm.network.world import World
from fedadmm.options.reading import ReadingOptions
from fedadmm.read.graphs.formats import read_graph
from fedadmm.store.write import write_table

CASES = {
    "csv": "rows.csv",
    "semicolons": "semicolons.csv",
    "parquet": "rows.parquet",
    "folder": "folder",
    "devices": "devices.csv",
    "pandas": "rows.csv",
    "edges": "edges.txt",
    "write": "written.csv",
}
DEVICES, PREDICTORS, DEGREE, FEW_ROWS = 1000, 10, 20, 20


def random_rows(count: int) -> Columns:
    """Rows in random order, with numbers of six decimals."""
    rng = np.random.default_rng(0)
    names = ["y", *(f"x{j}" for j in range(PREDICTORS))]
    numbers: Columns = {name: rng.normal(size=count).round(6) for name in names}
    return {"device": rng.integers(DEVICES, size=count), **numbers}


def generate(case: str, count: int, path: Path) -> None:
    if case == "edges":
        u, v = np.random.default_rng(0).integers(2 * count // DEGREE, size=(2, count))
        write_table(path, {"source": u, "target": v, "weight": (u + v) % 9 + 1})
        path.write_bytes(path.read_bytes().replace(b",", b" "))
    elif case == "parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.table(random_rows(count)), path)
    elif case == "folder":
        path.mkdir()
        rows = random_rows(count)
        del rows["device"]
        for u in range(DEVICES):
            write_table(path / f"{u}.csv", {name: rows[name][u::DEVICES] for name in rows})
    elif case == "devices":
        write_table(path, random_rows(count) | {"device": np.arange(count) // FEW_ROWS})
        u = np.arange(count // FEW_ROWS)
        write_table(path.with_suffix(".edges"), {"source": u, "target": np.roll(u, 1)})
    elif case != "write":
        write_table(path, random_rows(count))
        if case == "semicolons":
            path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")))


def measure(case: str, count: int, path: Path) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in GB."""
    rows = random_rows(count) if case == "write" else {}
    began = time.perf_counter()
    if case == "write":
        write_table(path, rows)
    elif case == "edges":
        assert len(read_graph(path).edges) > 0.99 * count
    elif case == "pandas":
        import pandas as pd

        assert len(pd.read_csv(path)) == count
    else:
        graph = str(path.with_suffix(".edges")) if case == "devices" else None
        options = ReadingOptions(data=str(path), target=("y",), graph=graph)
        assert load(World(), options, "linear", Notes())[0].rows.x.shape == (count, PREDICTORS)
    return time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--millions", type=float, nargs="+", default=[1, 10])
    parser.add_argument("--folder", type=Path, help="default: a temporary one")
    parser.add_argument("--only-generate", action="store_true", help="write the inputs and stop")
    args = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as temporary,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh,
    ):
        for case in args.cases:
            for millions in args.millions:
                path = (args.folder or Path(temporary)) / f"{millions:g}-{CASES[case]}"
                job = case, round(1e6 * millions), path
                if not path.exists():
                    fresh.submit(generate, *job).result()
                if args.only_generate:
                    continue
                seconds, peak = fresh.submit(measure, *job).result()
                size = sum(f.stat().st_size for f in (path.iterdir() if path.is_dir() else [path]))
                figures = f"{size / 1e6:6.0f} MB {seconds:6.1f} s {peak:5.1f} GB"
                print(f"{case:<11}{millions:4g} million {figures}", flush=True)


if __name__ == "__main__":
    main()

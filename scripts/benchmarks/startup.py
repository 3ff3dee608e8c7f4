"""Start-up of one-device ranks: ``python scripts/benchmarks/startup.py [RANKS [REPEATS]]``.

Times a fit of one round, from mpirun to the written run folder, beside ranks that only import
NumPy and MPI. The commands take turns, and the median counts. Memory is the largest peak resident
size of any rank but the root; its private part, at the end, leaves out the libraries that all ranks
share. The package is byte-compiled first, as pip does on installing.
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np

import fedadmm
from fedadmm.studies.simulation.simulate import simulate, write_simulation

BARE = "import numpy, mpi4py.MPI"
FIT = "from fedadmm.__main__ import main; assert main() == 0"
PEAK = """
import os, sys
if os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) != "0":
    with open("/proc/self/status") as status:
        sizes = [line.split()[1] for line in status if line.startswith(("VmHWM", "RssAnon"))]
    sys.stdout.write(" ".join(sizes) + "\\n")
"""
ENV = os.environ | {
    "OPENBLAS_NUM_THREADS": "1",
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}


def mpirun(ranks: int) -> list[str]:
    lenient = ["--oversubscribe", "--allow-run-as-root"] if _is_open_mpi() else []
    return ["mpirun", *lenient, "-n", str(ranks)]


@cache
def _is_open_mpi() -> bool:
    return b"Open" in subprocess.run(["mpirun", "--version"], env=ENV, capture_output=True).stdout


def launch(ranks: int, program: str, *flags: object) -> list[float]:
    """Seconds, and a worker's resident and private megabytes."""
    words = [*mpirun(ranks), sys.executable, "-c", program + PEAK, *flags]
    began = time.perf_counter()
    printed = subprocess.check_output(
        [str(word) for word in words], env=ENV, stdin=subprocess.DEVNULL, text=True, timeout=300
    )
    seconds = time.perf_counter() - began
    return [seconds, *np.loadtxt(printed.splitlines(), ndmin=2).max(axis=0) * 1024 / 1e6]


def fit_command(folder: Path, ranks: int, per_device: bool) -> list[object]:
    files = write_simulation(simulate(devices=ranks), str(folder), per_device)
    flags = "--target y --lam 0.001 --solver sgd --rounds 1 --quiet --no-report --overwrite"
    flags += "" if per_device else " --device device"
    return [
        FIT,
        "--data",
        files.data,
        "--graph",
        files.graph,
        "--out",
        folder / "run",
        *flags.split(),
    ]


def main(ranks: int = 30, repeats: int = 3) -> None:
    compileall.compile_dir(Path(fedadmm.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as place:
        commands = {
            BARE: [BARE],
            "fit --data FILE": fit_command(Path(place, "file"), ranks, per_device=False),
            "fit --data DIR": fit_command(Path(place, "folder"), ranks, per_device=True),
        }
        turns = [[launch(ranks, *words) for words in commands.values()] for _ in range(repeats)]
    medians = np.median(turns, axis=0)
    print(f"{f'{ranks} ranks':<26}seconds  ratio  resident MB  private MB")
    for name, (seconds, resident, private) in zip(commands, medians, strict=True):
        ratio = seconds / medians[0, 0]
        print(f"{name:<26}{seconds:7.2f}{ratio:7.2f}{resident:13.0f}{private:12.0f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Kill fits at random moments and resume them: ``python -m tests.network.kills 50``.

Checkpoints are so frequent that many kills fall into a write, and a quarter of the kills aim at
the writing of the results. A kill that comes too late is tried again.
"""

import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from fedadmm.store import CHECKPOINT
from fedadmm.store.run_folder import RECORD, open_run
from tests.launch import fedadmm, started
from tests.network import victim
from tests.runs import assert_same_fit, checkpoint_round, coefficients, fit_here, problem

ROUNDS, INTERVAL = 120, 4
RANKS = (None, 2, 3)
SOLVERS = (
    "--solver sgd --availability 0.7",
    "--solver saga --availability 0.7 --absence offline",
    "--solver exact --rho 0.05",
)


def kill_and_resume(folder, seed):
    """One trial. Returns what happened, and raises AssertionError if anything was lost."""
    rng, out = np.random.default_rng(seed), folder / "run"
    before, after = (RANKS[at] for at in rng.integers(len(RANKS), size=2))
    solver = SOLVERS[seed % len(SOLVERS)].split()
    flags = [*problem(folder / "input", devices=30, predictors=10), *solver, "--lam", 0.003]
    flags += ["--rounds", ROUNDS, "--tol", 0, "--quiet", "--no-report"]
    status = fit_here(*flags, "--out", folder / "unbroken")
    for _ in range(20):
        shutil.rmtree(out, ignore_errors=True)
        reached = _kill(folder, [*flags, "--checkpoint-every", INTERVAL, "--out", out], before, rng)
        if not (out / RECORD).exists():
            break
        assert_same_fit(open_run(out).path, folder / "unbroken")
    else:
        raise AssertionError("no kill came in time")

    in_write = any(out.glob(".*.tmp")) or any(out.glob("*.csv"))
    saved = checkpoint_round(out) if (out / CHECKPOINT).exists() else 0
    assert reached - INTERVAL <= saved <= reached
    fedadmm(*flags, "--resume", "--out", out, ranks=after, status=status)
    resumed = f"Resumed from the checkpoint of round {saved}." in open_run(out).record["notes"]
    assert resumed or not saved
    assert_same_fit(out, folder / "unbroken")
    assert not any(out.glob(".*.tmp"))
    return {
        "solver": solver[1],
        "ranks": f"{before or 1} then {after or 1}",
        "round": reached,
        "lost": reached - saved,
        "in a write": in_write,
        "difference": float(np.abs(coefficients(out) - coefficients(folder / "unbroken")).max()),
    }


def _kill(folder, flags, ranks, rng):
    """SIGKILL one rank or all, within 4 ms of a random round; return the root's last round."""
    files = [folder / f"rank-{rank}" for rank in range(ranks or 1)]
    for file in files:
        file.write_bytes(victim.LAYOUT.pack(0, 0))

    def seen():
        return [victim.LAYOUT.unpack(file.read_bytes()) for file in files]

    aim = ROUNDS if rng.random() < 0.25 else rng.integers(1, ROUNDS)
    with started(victim.__file__, folder, *flags, ranks=ranks) as job:
        while min(round for _, round in seen()) < aim:
            assert job.poll() is None or seen()[0][1] == ROUNDS, job.stderr.read()
            time.sleep(0.0002)
        time.sleep(rng.uniform(0, 0.004))
        ids = [process for process, _ in seen()]
        for process in ids if rng.random() < 0.5 else [rng.choice(ids)]:
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        job.communicate(timeout=60)
    return seen()[0][1]


if __name__ == "__main__":
    trials = []
    for seed in range(int(sys.argv[1])):
        with tempfile.TemporaryDirectory() as place:
            trials.append(kill_and_resume(Path(place), seed))
        print(trials[-1], flush=True)
    print(
        f"{len(trials)} kills, {sum(trial['in a write'] for trial in trials)} of them in a write. "
        f"At most {max(trial['lost'] for trial in trials)} rounds were lost, with a checkpoint "
        f"every {INTERVAL}. Coefficients differ from the unbroken run's by at most "
        f"{max(trial['difference'] for trial in trials):.0e}."
    )

"""Auto against the tuned baselines on five public data sets, for docs/tuning.md.

python scripts/tuning_public_data.py ../shared/data [--sets heart radon] [--splits 10]
"""

import argparse
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fedadmm.errors import Notes
from fedadmm.io.datasets.load import load
from fedadmm.methods.compare.trial import blind_split
from fedadmm.methods.dispatch import estimate_of
from fedadmm.network.federation import Federation
from fedadmm.network.world import Solo
from fedadmm.options.fit import CompareOptions, FitOptions
from fedadmm.options.reading import ReadingOptions
from fedadmm.problem.prepare import prepare
from fedadmm.tuning.folds import split

SETS = {
    "election": ("counties.csv", "states_border.edgelist", "state", "dem_win", "fips", "county"),
    "heart": ("heart.csv", "complete.edgelist", "hospital", "disease"),
    "radon": ("radon.csv", "county_adjacency.edgelist", "fips", "log_radon", "county"),
    "sacramento": ("houses.csv", "knn5.edgelist", "house", "log_price", "lat", "lon"),
    "weather": ("weather.csv", "knn4.edgelist", "station", "temp_in_3h"),
}
"""The table, the graph, the device, the target, and the columns to ignore."""
LOGISTIC = ("election", "heart")
BASELINES = ("local", "global", "mixed")


def model_of(name: str) -> str:
    return "logistic" if name in LOGISTIC else "linear"


def read(folder: Path, name: str) -> Federation:
    table, graph, device, target, *ignore = SETS[name]
    data = folder / name / table
    flags: dict[str, Any] = {"device": device, "target": (target,), "ignore": tuple(ignore)}
    with TemporaryDirectory() as scratch:
        if name == "weather":  # whole days are held out
            days = re.sub(r"T\d\d,", ",", data.read_text())
            (data := Path(scratch, table)).write_text(days)
            flags["fold_by"] = "time"
        reading = ReadingOptions(data=str(data), graph=str(folder / name / graph), **flags)
        return load(Solo(), reading, model_of(name), Notes())[0]


def held_out_losses(federation: Federation, model: str, number: int, seed: int) -> list[float]:
    """Of the baselines and of auto, each tuned on the training rows of one split."""
    options = CompareOptions(model=model)
    task = prepare(federation, options, Notes())
    rows = blind_split(federation, options, split(task, number, seed).held)
    methods = [FitOptions(method=name, model=model, ridge="auto") for name in BASELINES]
    methods.append(FitOptions(model=model, tol=1e-5))
    fits = (estimate_of(rows.train, method, Notes(), path=False) for method in methods)
    return [task.model.measure.factor * rows.loss(fit.theta) for fit in fits]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="holds a folder for each data set")
    parser.add_argument("--sets", nargs="+", choices=list(SETS), default=list(SETS))
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0, help="fixes the splits")
    given = parser.parse_args()
    print(" " * 12 + "".join(f"{head:>8}" for head in (*BASELINES, "auto", "ratio", "wins")))
    for name in given.sets:
        data, numbers = read(given.folder, name), range(given.splits)
        losses = np.array([held_out_losses(data, model_of(name), k, given.seed) for k in numbers])
        means = losses.mean(axis=0)
        rival = means[:-1].argmin()
        cells = "".join(f"{value:8.4f}" for value in (*means, means[-1] / means[rival]))
        print(f"{name:<12}{cells}{(losses[:, -1] < losses[:, rival]).sum():8}", flush=True)


if __name__ == "__main__":
    main()

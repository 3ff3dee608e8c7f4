"""A small fit from files, for the tests of run folders, checkpoints and faults."""

import json

import numpy as np

from fedadmm.cli.main import main
from fedadmm.read.tables.table import read_table
from fedadmm.store.checkpoints import CHECKPOINT, read_archive
from fedadmm.studies.simulation.simulate import simulate, write_simulation


def problem(folder, per_device=False, **scenario):
    """Write a simulated problem into `folder`, and return the flags that name it."""
    scenario = {"devices": 9, "clusters": 3, "rows": 25, "predictors": 3} | scenario
    files = write_simulation(simulate(**scenario), folder, per_device)
    device = [] if per_device else ["--device", "device"]
    return ["--data", files.data, *device, "--target", "y", "--graph", files.graph]


def fit_here(*flags):
    """Run the fit command in this process, without the report; return its exit status."""
    return main(["fit", "--no-report", *map(str, flags)])


def record(out):
    return json.loads((out / "run.json").read_text())


def checkpoint_round(out):
    return read_archive(out / CHECKPOINT)["round"]


def coefficients(out):
    table = read_table(out / "coefficients.csv")
    return np.column_stack([table.numbers(name) for name in table.columns[1:]])


def assert_same_fit(out, expected, tolerance=1e-9):
    np.testing.assert_allclose(coefficients(out), coefficients(expected), rtol=0, atol=tolerance)

"""Devices in other units are named, and ordinary differences between devices are not."""

import numpy as np
import pandas as pd
import pytest

from fedadmm.errors import Notes
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.world import Solo
from fedadmm.options.model import ModelOptions
from fedadmm.problem.odd import odd_devices
from fedadmm.problem.prepare import prepare
from tests.launch import fedadmm, shared


def found(device, x, y, **options):
    """The odd devices' numbers, and the warnings."""
    count, notes = device.max() + 1, Notes()
    graph = Graph(tuple(f"d{u}" for u in range(count)), np.zeros((0, 2), np.int64), np.zeros(0))
    features = tuple(f"x{j}" for j in range(x.shape[1]))
    data = Federation.partitioned(Solo(), graph, Rows.grouped(device, count, x=x, y=y), features)
    task = prepare(data, ModelOptions(**options), notes)
    return list(np.flatnonzero(odd_devices(task))), notes.warnings


def alike(seed, count=8, rows=20):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count * rows, 2)) + np.array([0, 5])
    return np.repeat(np.arange(count), rows), x, x.sum(axis=1) + rng.normal(size=len(x))


@pytest.mark.parametrize("count", [3, 8, 200])
@pytest.mark.parametrize("factor", [100, 1000, 1e-3])
@pytest.mark.parametrize("column", ["the target", "'x0'", "'x1'"])
def test_other_units_are_named(count, factor, column):
    for seed in range(5):
        device, x, y = alike(seed, count)
        {"the target": y, "'x0'": x[:, 0], "'x1'": x[:, 1]}[column][device == 1] *= factor
        odd, (warning,) = found(device, x, y)
        assert odd == [1]
        assert warning.startswith(f"Device d1 ({column}) has")


def test_one_fill_value_is_enough():
    device, x, y = alike(0)
    y[45] = 1e20
    assert found(device, x, y)[0] == [2]


def test_large_counts_are_no_matter_of_units():
    device, x, _ = alike(0)
    y = np.random.default_rng(0).poisson(np.where(device == 1, 1e6, 3)).astype(float)
    assert found(device, x, y, model="poisson") == ([], [])


@pytest.mark.parametrize("seed", range(20))
def test_ordinary_differences_pass(seed):
    rng = np.random.default_rng(seed)
    count = rng.choice([3, 10, 100])
    device = np.repeat(np.arange(count), rng.choice([1, 1, 2, 5, 30, 200], count))
    n = len(device)
    columns = [
        rng.random(n) < 0.01,
        rng.poisson(0.1, n),
        rng.lognormal(rng.normal(size=count)[device], 1.5),
        rng.normal(size=count)[device],
        rng.normal(size=n) + 1000 * (device == 0),
        rng.normal(100, np.where(device == 0, 1e-3, 10)),
    ]
    assert found(device, np.column_stack(columns), rng.standard_cauchy(n)) == ([], [])


@pytest.mark.parametrize(
    "name, device",
    [
        ("election/counties.csv", "state"),
        ("heart/heart.csv", "hospital"),
        ("radon/radon.csv", "county"),
        ("weather/weather.csv", "station"),
    ],
)
def test_public_data_pass(name, device):
    table = pd.read_csv(shared(name))
    x = table.select_dtypes("number").dropna(axis=1).to_numpy(float)
    assert found(pd.factorize(table[device])[0], x[:, :-1], x[:, -1]) == ([], [])


def test_ranks_name_the_same_device(tmp_path):
    device, x, y = alike(0, count=3)
    y[device == 2] *= 1000
    pd.DataFrame({"site": device, "x": x[:, 0], "y": y}).to_csv(tmp_path / "d.csv", index=False)
    flags = "--data d.csv --device site --target y --method local --no-report --out run"
    done = fedadmm("fit", *flags.split(), ranks=4, cwd=tmp_path)
    assert done.stderr.count("Device 2 (the target) has") == 1

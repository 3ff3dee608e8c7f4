"""Devices in other units are named, and ordinary differences between devices are not."""

import numpy as np
import pandas as pd
import pytest

from fedadmm import NetworkFusion
from fedadmm.errors import InputError, Notes
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
from fedadmm.options.fit import ModelOptions
from fedadmm.problem.prepare import prepare
from tests.launch import fedadmm, shared


def found(device, x, y, **options):
    """The odd devices' numbers, and the warnings."""
    count, notes = device.max() + 1, Notes()
    graph = Graph(tuple(f"d{u}" for u in range(count)), np.zeros((0, 2), np.int64), np.zeros(0))
    features = tuple(f"x{j}" for j in range(x.shape[1]))
    data = Federation.partitioned(World(), graph, Rows.grouped(device, count, x=x, y=y), features)
    task = prepare(data, ModelOptions(**options), notes)
    return [graph.index[name] for name in task.scaling.odd], notes.warnings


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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("times", [100, 10_000])
@pytest.mark.parametrize(("model", "column"), [("linear", 0), ("linear", 2), ("poisson", 1)])
def test_a_wild_cell_leaves_the_other_devices_as_they_are_without_it(model, column, times):
    device, x, y = alike(0, rows=40)
    y = np.random.default_rng(0).poisson(np.exp(x[:, 1] - 4)) if model == "poisson" else y
    cells, others = np.column_stack([x, y]), device < 7
    cells[-1, column] = cells[:, column].mean() + times * cells[:, column].std()
    fits = [
        NetworkFusion(model=model, graph="complete").fit(
            cells[rows, :2], cells[rows, 2], devices=device[rows]
        )
        for rows in (others, slice(None))
    ]
    clean, wild = (pd.DataFrame(fit.intervals_)[:21] for fit in fits)
    for limit in ("lower", "upper"):
        assert (abs(wild[limit] - clean[limit]) < (clean.upper - clean.lower) / 10).all()
    assert fits[1].terms_["p_varies"] == pytest.approx(fits[0].terms_["p_varies"], abs=0.1)


@pytest.mark.parametrize("column", [0, 2])
def test_a_cell_that_would_round_the_rest_away_is_refused(column):
    device, x, y = alike(0)
    cells = np.column_stack([x, y])
    cells[45, column] = 3e12
    with pytest.raises(InputError, match="Device 2 has values over a million"):
        NetworkFusion(graph="complete").fit(cells[:, :2], cells[:, 2], devices=device)


def test_large_counts_are_no_matter_of_units():
    device, x, _ = alike(0)
    y = np.random.default_rng(0).poisson(np.where(device == 1, 1e5, 3)).astype(float)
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
        rng.lognormal(0, 2.5, n),
        rng.lognormal(10, 2.5, count)[device],
        rng.normal(size=count)[device],
        rng.normal(size=n) + 1000 * (device == np.bincount(device).argmax()),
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

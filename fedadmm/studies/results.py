"""A study's measurements, and the statistics drawn from them."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedadmm.arrays import Columns, Floats

Row = dict[str, Any]


class Average(NamedTuple):
    value: float
    error: float
    """The standard error over replicates; NaN if there is only one."""

    def text(self, form: str = ".3g") -> str:
        """``0.51 ± 0.02``."""
        if math.isnan(self.value):
            return ""
        error = "" if math.isnan(self.error) else f" ± {self.error:{_coarser(form)}}"
        return f"{self.value:{form}}{error}".replace("-", "−")


class Results:
    """Tidy rows: a replicate, the `keys`, and measurements, which a row may lack."""

    def __init__(self, rows: list[Row], keys: Sequence[str]) -> None:
        self.rows, self.keys = rows, keys

    def where(self, **wanted: Any) -> "Results":
        rows = self.rows
        for name, value in wanted.items():
            rows = [row for row in rows if row.get(name) == value]
        return Results(rows, self.keys)

    def levels(self, name: str) -> list[Any]:
        """The distinct values of a column, as they first appear."""
        return list(dict.fromkeys(row[name] for row in self.rows if name in row))

    def has(self, name: str) -> bool:
        return all(name in row for row in self.rows)

    def split(self, *keys: str) -> dict[tuple[Any, ...], "Results"]:
        """By the values of `keys`, as they first appear."""
        grouped = defaultdict(list)
        for row in self.rows:
            grouped[tuple(row.get(key) for key in keys)].append(row)
        return {at: Results(rows, self.keys) for at, rows in grouped.items()}

    def varying(self) -> list[str]:
        """The keys, other than the round, that have several values."""
        return [key for key in self.keys if key != "round" and len(self.split(key)) > 1]

    def final(self) -> "Results":
        """Each fit's last row."""
        keys = [key for key in self.keys if key != "round"]
        return Results([fit.rows[-1] for fit in self.split("replicate", *keys).values()], keys)

    def mean(self, name: str) -> Average:
        """NaN unless every row has it, so that it never stands for fewer replicates than named."""
        values = np.array([row.get(name, math.nan) for row in self.rows] or [math.nan], dtype=float)
        return Average(float(values.mean()), float(standard_errors(values)))

    def curves(self, key: str, name: str) -> tuple[Floats, Floats]:
        """The levels of `key`, ascending, and the (replicates, levels) values of `name`.

        A replicate that took fewer rounds keeps its last value.
        """
        replicates: dict[int, Row] = defaultdict(dict)
        for row in self.rows:
            if name in row:
                replicates[row["replicate"]][row[key]] = row[name]
        levels = sorted({level for own in replicates.values() for level in own})
        values = [
            [own.get(min(at, max(own)), math.nan) for at in levels] for own in replicates.values()
        ]
        shape = len(replicates), len(levels)
        return np.array(levels, dtype=float), np.array(values, dtype=float).reshape(shape)

    def slope(self, key: str, name: str, start: float = 0.0) -> Average:
        """Of log(mean of `name`) against log(`key`), from `start` on, by least squares."""
        x, values = self.curves(key, name)
        x, values = x[x >= start], values[:, x >= start]
        if len(x) < 2 or not (values > 0).all():
            return Average(math.nan, math.nan)
        return _jackknife(lambda mean: log_slope(x, mean), values)

    def tables(self) -> dict[str, Columns]:
        names = ["replicate", *self.keys, *self.measured()]
        every: Columns = {name: [row.get(name) for row in self.rows] for name in names}
        return {"results.csv": every, "summary.csv": self.summary()}

    def summary(self) -> Columns:
        """A row per combination of keys, with each measurement's mean and its standard error."""
        grouped = self.split(*self.keys)
        table: Columns = {key: [at[j] for at in grouped] for j, key in enumerate(self.keys)}
        table["replicates"] = [len(own.rows) for own in grouped.values()]
        for name in self.measured():
            means = [own.mean(name) for own in grouped.values()]
            table[name], table[f"{name}_se"] = map(list, zip(*means, strict=True))
        return table

    def measured(self) -> list[str]:
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [name for name in names if name != "replicate" and name not in self.keys]


ARRIVED = 1e-10
FLOOR = 1e-14
"""A distance below this is near the solvers' tolerance, and tells nothing of their rate."""
_GEOMETRIC = 1e4
"""A fall in one decade of rounds that no start-up of a power law was seen to reach."""
_STRAIGHT = 0.3
"""How far the slopes of a settled curve's half decades may differ, which allows for their noise."""
_STEEPEST = -1.15
"""With noisy gradients nothing beats 1/T for long, so a steeper fall is suspect."""


def rates(results: Results) -> Row:
    """Of one cell. The mean distance is fitted over the last nine tenths of the rounds in which it
    is above FLOOR and the solver runs, as c·T^exponent and as c·factor^T.

    A factor is given where it fits better and the fall is geometric; else an exponent, if the curve
    has settled.
    """
    rounds, distances = results.curves("round", "distance")
    mean, exponent, factor = distances.mean(axis=0), Average(math.nan, math.nan), math.nan
    moving = (mean > FLOOR) & np.isfinite(mean) & np.r_[True, np.diff(mean) != 0]
    late = moving & (rounds >= rounds[moving].max(initial=0) / 10)
    if late.sum() >= 3 and np.isfinite(mean).all():
        t, logs = rounds[late], np.log(mean[late])
        power, geometric = (np.polyfit(x, logs, 1, full=True) for x in (np.log(t), t))
        if geometric[1] < power[1] and logs[0] - logs[-1] > math.log(_GEOMETRIC):
            factor = math.exp(geometric[0][0])
        elif has_settled(rounds[moving], mean[moving]):
            window = Results([row for row in results.rows if row["round"] in t], results.keys)
            exponent = window.slope("round", "distance")
    counts = [name for name in ("edge_bytes", "control_bytes") if results.levels(name)]
    arrived = dict(zip(["round", *counts], arrival(results, *counts), strict=True))
    return {
        "distance": results.final().mean("distance").value,
        "exponent": exponent.value,
        "exponent_se": exponent.error,
        "factor": factor,
        "settled": int(mean[-1] < ARRIVED or not np.isnan([exponent.value, factor]).all()),
    } | {f"arrival_{k}": arrived.get(k, math.nan) for k in ("round", "edge_bytes", "control_bytes")}


def has_settled(rounds: Floats, distances: Floats) -> bool:
    """Whether the curve is straight on log–log axes over its last five half decades.

    Two will do if the curve had fallen tenfold before it, and is not steeper than 1/T. While
    a solver forgets its start, it falls faster than it ever will again.
    """
    bounds = np.log(rounds[-1]) - math.log(10) * np.arange(6) / 2
    logs = np.interp(bounds, np.log(rounds), np.log(distances), left=np.nan)
    slopes = np.diff(logs) / np.diff(bounds)
    begun = logs[2] < math.log(distances[0] / 10) and slopes[:2].mean() > _STEEPEST
    return bool(np.ptp(slopes[:2] if begun else slopes) <= _STRAIGHT)


def arrival(results: Results, *counts: str) -> tuple[float, ...]:
    """The round from which the mean distance stays below ARRIVED, and the `counts` by then.

    Between marks, the distance is taken to fall geometrically. All are NaN if it never arrives.
    """
    rounds, distances = results.curves("round", "distance")
    logs = np.log(np.maximum(distances.mean(axis=0), 1e-30) / ARRIVED)
    first = np.flatnonzero(np.r_[True, ~(logs <= 0)])[-1]
    if first == len(rounds):
        return (math.nan,) * (1 + len(counts))
    span = slice(max(first - 1, 0), first + 1)
    at = float(np.interp(0, -logs[span], rounds[span]))
    means = (results.curves("round", name)[1].mean(axis=0) for name in counts)
    return at, *(float(np.interp(at, rounds, mean)) for mean in means)


def standard_errors(values: Floats) -> Floats:
    """Of the means down the first axis."""
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    errors: Floats = values.std(axis=0, ddof=1) / math.sqrt(len(values))
    return errors


def log_slope(x: Floats, y: Floats) -> float:
    return float(np.polyfit(np.log(x), np.log(y), 1)[0])


def _jackknife(statistic: Callable[[Floats], float], values: Floats) -> Average:
    """A function of the mean over replicates, with its error from leaving out one at a time."""
    count, whole = len(values), statistic(values.mean(axis=0))
    if count < 2:
        return Average(whole, math.nan)
    others = [statistic(np.delete(values, k, axis=0).mean(axis=0)) for k in range(count)]
    return Average(whole, float(np.std(others) * math.sqrt(count - 1)))


def _coarser(form: str) -> str:
    return {"g": ".2g", "e": ".0e"}.get(form[-1], form)

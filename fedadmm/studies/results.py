"""A study's measurements, and the statistics drawn from them."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedadmm.arrays import Columns, Floats

Row = dict[str, Any]
ARRIVED = 1e-10
FLOOR = 1e-14
"""A distance below this is near the solvers' tolerance, and tells nothing of their rate."""
_GEOMETRIC = 1e4
"""A fall in one decade of rounds that no start-up of a power law was seen to reach."""
_STRAIGHT = 0.3
"""How far the slopes of a settled curve's half decades may differ, which allows for their noise."""
_STEEPEST = -1.15
"""With noisy gradients nothing beats 1/T for long, so a steeper fall is suspect."""


class Average(NamedTuple):
    value: float = math.nan
    error: float = math.nan
    """The standard error over replicates; NaN if there is only one."""

    def text(self, form: str = ".3g") -> str:
        """``0.51 ± 0.02``."""
        error = "" if math.isnan(self.error) else f" ± {self.error:{form.replace('3', '2')}}"
        return "" if math.isnan(self.value) else f"{self.value:{form}}{error}".replace("-", "−")


class Results(NamedTuple):
    """Tidy rows: a replicate, the `keys`, and measurements, which a row may lack."""

    rows: list[Row]
    keys: Sequence[str]

    def where(self, **wanted: Any) -> "Results":
        return Results([row for row in self.rows if wanted.items() <= row.items()], self.keys)

    def without_arms(self, bad: Callable[[Row], Any]) -> "Results":
        """Without those in which any row is `bad`."""
        dropped = {row[self.keys[0]] for row in self.rows if bad(row)}
        return Results([row for row in self.rows if row[self.keys[0]] not in dropped], self.keys)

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

    def arms(self) -> dict[str, "Results"]:
        return {name: own for (name,), own in self.split(self.keys[0]).items()}

    def varying(self) -> list[str]:
        """The keys, other than the round, that have several values."""
        return [key for key in self.keys if key != "round" and len(self.split(key)) > 1]

    def measured(self) -> list[str]:
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [name for name in names if name != "replicate" and name not in self.keys]

    def final(self) -> "Results":
        """Each fit's last row."""
        keys = [key for key in self.keys if key != "round"]
        return Results([fit.rows[-1] for fit in self.split("replicate", *keys).values()], keys)

    def mean(self, name: str) -> Average:
        """NaN unless every row has it, so that it never stands for fewer replicates than named."""
        values = np.array([row.get(name, math.nan) for row in self.rows] or [math.nan], dtype=float)
        return Average(float(values.mean()), float(std_errors(values)))

    def curves(self, key: str, name: str) -> tuple[Floats, Floats]:
        """The levels of `key`, ascending, and the (replicates, levels) values of `name`.

        A replicate that took fewer rounds keeps its last value.
        """
        lines: dict[int, Row] = defaultdict(dict)
        for row in (row for row in self.rows if name in row):
            lines[row["replicate"]][row[key]] = row[name]
        levels = sorted({level for own in lines.values() for level in own})
        values = [[own.get(min(at, max(own)), math.nan) for at in levels] for own in lines.values()]
        return np.array(levels, float), np.array(values, float).reshape(len(lines), len(levels))

    def tables(self) -> dict[str, Columns]:
        """All rows; for each combination of keys, the means and their errors; and any rates."""
        measured, means = self.measured(), []
        for at, own in self.split(*self.keys).items():
            means.append(dict(zip(self.keys, at, strict=True), replicates=len(own.rows)))
            for name in measured:
                means[-1][name], means[-1][f"{name}_se"] = own.mean(name)
        every = _columns(self.rows, ["replicate", *self.keys, *measured])
        tables = {"results.csv": every, "summary.csv": _columns(means, means[0] if means else ())}
        if "arm" in self.keys and self.has("distance"):
            cells = self.split(*(keys := self.final().keys)).items()
            rows = [dict(zip(keys, at, strict=True)) | rates(own) for at, own in cells]
            tables["rates.csv"] = _columns(rows, rows[0])
        return tables


def _columns(rows: list[Row], names: Any) -> Columns:
    return {name: [row.get(name) for row in rows] for name in names}


def rates(results: Results) -> Row:
    """Of one cell. The mean distance is fitted over the last nine tenths of the rounds in which it
    is above FLOOR and the solver runs, as c·T^exponent and as c·factor^T.

    A factor is given where it fits better and the fall is geometric; else an exponent, if the curve
    has settled.
    """
    rounds, distances = results.curves("round", "distance")
    mean, exponent, factor = distances.mean(axis=0), Average(), math.nan
    moving = (mean > FLOOR) & np.isfinite(mean) & np.r_[True, np.diff(mean) != 0]
    late = moving & (rounds >= rounds[moving].max(initial=0) / 10)
    if late.sum() >= 3 and np.isfinite(mean).all():
        t, logs = rounds[late], np.log(mean[late])
        power, geometric = (np.polyfit(x, logs, 1, full=True) for x in (np.log(t), t))
        if geometric[1] < power[1] and logs[0] - logs[-1] > math.log(_GEOMETRIC):
            factor = math.exp(geometric[0][0])
        elif has_settled(rounds[moving], mean[moving]):
            exponent = log_slope(t, distances[:, late])
    found = {"distance": mean[-1], "exponent": exponent.value, "exponent_se": exponent.error}
    settled = mean[-1] < ARRIVED or not np.isnan([exponent.value, factor]).all()
    found |= {"factor": factor, "settled": int(settled)}
    found["arrival_round"] = at = arrival(rounds, mean)
    for name in ("edge_bytes", "control_bytes"):
        marks, sent = results.curves("round", name)
        found[f"arrival_{name}"] = np.interp(at, marks, sent.mean(0)) if len(marks) else math.nan
    return found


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


def arrival(rounds: Floats, distances: Floats) -> float:
    """The round from which they stay below ARRIVED, or NaN. Between marks it is interpolated."""
    logs = np.log(np.maximum(distances, 1e-30) / ARRIVED)
    first = np.flatnonzero(np.r_[True, ~(logs <= 0)])[-1]
    span = slice(max(first - 1, 0), first + 1)
    return float(np.interp(0, -logs[span], rounds[span])) if first < len(rounds) else math.nan


def std_errors(values: Floats) -> Any:
    """Of the means down the first axis."""
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    return values.std(axis=0, ddof=1) / math.sqrt(len(values))


def log_slope(x: Floats, values: Floats) -> Average:
    """Of the mean of (replicates, x) `values` on log–log axes, with the jackknife's error."""
    count, means = len(values), [values.mean(axis=0)]
    means += [np.delete(values, k, axis=0).mean(axis=0) for k in range(count) if count > 1]
    whole, *others = np.polyfit(np.log(x), np.log(means).T, 1)[0].tolist()
    return Average(whole, float(np.std(others)) * math.sqrt(count - 1) if others else math.nan)


def power_law(x: Floats, values: Floats) -> Average:
    """The `log_slope`, if the mean stays within a tenth, and two standard errors, of that line."""
    mean = values.mean(axis=0)
    if len(x) < 3 or x[0] <= 0 or not (np.isfinite(mean) & (mean > ARRIVED)).all():
        return Average()
    slope, noise = log_slope(x, values), np.nan_to_num(std_errors(values)) / mean
    residuals = np.log(mean) - slope.value * np.log(x)
    return slope if (np.abs(residuals - residuals.mean()) < 0.1 + 2 * noise).all() else Average()

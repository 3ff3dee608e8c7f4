"""What a run found, read in one way from a run folder or from a fitted estimator."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fedadmm.admm.plan import NODE_STEPS
from fedadmm.arrays import Columns, Flags, Floats, Ints
from fedadmm.errors import InputError, Notes, some
from fedadmm.methods.result import Result
from fedadmm.model.base import Model
from fedadmm.model.catalog import MODELS, model_of
from fedadmm.read.tables.table import Table
from fedadmm.report.style import short
from fedadmm.store.run_folder import open_run


class Sheet:
    """A table in memory."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self.columns, self.rows = list(columns), max(map(len, columns.values()))

    def numbers(self, name: str) -> Floats:
        """A missing one is NaN."""
        return np.asarray(self._columns[name], dtype=float)

    def text(self, name: str) -> list[str]:
        return list(map(str, self._columns[name]))

    def cell(self, name: str, row: int) -> str:
        return str(self._columns[name][row])


class _FileSheet(Sheet):
    def __init__(self, table: Table) -> None:
        self._table = table
        self.columns, self.rows = table.columns, len(table)

    def numbers(self, name: str) -> Floats:
        return self._table.numbers(name, finite=False)

    def text(self, name: str) -> list[str]:
        return self._table.text(name)

    def cell(self, name: str, row: int) -> str:
        return self._table.cells(name)[row]


class Findings:
    """The record of a run (run.json) and its tables, each read when first wanted."""

    def __init__(self, record: dict[str, Any], tables: list[str], read: Callable[[str], Sheet]):
        self.record, self.tables, self._read = record, tables, read
        self.settings: dict[str, Any] = record.get("settings", {})
        self.notes = Notes(_clipped(record.get("notes", [])), _clipped(record.get("warnings", [])))
        self._sheets: dict[str, Sheet] = {}
        self.drawn: list[Any] = []
        """The figures of the page so far."""

    @classmethod
    def of(cls, source: Any) -> "Findings":
        """From the path of a run folder, or from a fitted estimator."""
        if isinstance(source, Findings):
            return source
        if isinstance(source, str | os.PathLike):
            run = open_run(source)
            return cls(run.record, run.record["tables"], lambda name: _FileSheet(run.table(name)))
        if not hasattr(source, "tables_"):
            raise InputError(
                f"Nothing can be drawn from this {type(source).__name__}. Give a fitted estimator "
                "or the path of a run folder."
            )
        return cls.of(source._found)

    @classmethod
    def in_memory(cls, result: Result, device: object = None) -> "Findings":
        return cls.held(result.record(), result.tables(), result.loss, device)

    @classmethod
    def held(
        cls, record: dict[str, Any], tables: dict[str, Columns], model: Model, device: object
    ) -> "Findings":
        """`device` is the name of the column that held the devices, if one did."""
        record = record | {"settings": record["settings"] | {"device": device}}
        found = cls(record, list(tables), lambda name: Sheet(tables[name]))
        found.model = model
        return found

    def has(self, table: str, column: str | None = None) -> bool:
        return table in self.tables and (column is None or column in self[table].columns)

    def __getitem__(self, table: str) -> Sheet:
        if table not in self.tables:
            raise InputError(f"This run has no table {table!r}, only {some(self.tables, 12)}.")
        if table not in self._sheets:
            self._sheets[table] = self._read(table)
        return self._sheets[table]

    @cached_property
    def model(self) -> Model | None:
        """For its traits. A run folder does not hold a user's own model."""
        return model_of(self.record["model"]) if self.record["model"] in MODELS else None

    @property
    def is_network(self) -> bool:
        """Then single parameters mean nothing."""
        return bool(self.model.smoothness) if self.model else self.record["model"] == "<TorchRisk>"

    @property
    def ratio_name(self) -> str | None:
        return self.model.ratio_name if self.model else None

    @property
    def confidence(self) -> float:
        return float(self.settings.get("confidence") or 0.95)

    @property
    def by_evidence(self) -> bool:
        """Whether the settings were chosen by marginal likelihood, and not by held-out rows."""
        return self.has("search", "log_evidence")

    @property
    def noisy(self) -> bool:
        """Whether the solver's steps stay noisy, so that it has no tolerance to reach."""
        step = NODE_STEPS.get(self.settings.get("solver", ""))
        return step is not None and not step.reaches_tolerance

    @property
    def stopped_short(self) -> bool:
        """Whether a tolerance was missed. FedAvg has none, and a solver that has one warns."""
        warned = any(text.startswith("Not converged") for text in self.record["warnings"])
        by_newton = self.record["method"] not in ("fusion", "fedavg") and not self.is_network
        return self.record["status"] == "round_limit" and (warned or by_newton)

    @cached_property
    def regular(self) -> Flags:
        """All but the devices on another scale, which would dwarf every comparison."""
        return ~self.among("left_out") | self.among("outliers")

    def among(self, key: str) -> Flags:
        """The devices that this entry of the record names."""
        names = self.record.get(key)
        return np.isin(self.names, names) if names else np.zeros(len(self.clusters), bool)

    def name(self, u: int) -> str:
        """One device's, as a label."""
        return short(self["devices"].cell("device", u), 40)

    @cached_property
    def names(self) -> list[str]:
        return self["devices"].text("device")

    def devices(self, table: str, column: str = "device") -> Ints:
        """A column of device names, as positions in `names`."""
        try:
            return np.fromiter(map(self._index.__getitem__, self[table].text(column)), np.int64)
        except KeyError as name:
            raise InputError(f"{table}.csv names {name}, unlike devices.csv. Fit again.") from None

    @cached_property
    def _index(self) -> dict[str, int]:
        return {name: u for u, name in enumerate(self.names)}

    @cached_property
    def clusters(self) -> Ints:
        """Each device's label, as in devices.csv."""
        return self["devices"].numbers("cluster").astype(np.int64)

    def members(self, cluster: int) -> list[str]:
        return [self.names[u] for u in np.flatnonzero(self.clusters == cluster).tolist()]

    @cached_property
    def sizes(self) -> Ints:
        """Devices per cluster."""
        return np.bincount(self.clusters)

    @cached_property
    def largest_first(self) -> Ints:
        """The labels of the clusters."""
        return np.argsort(-self.sizes, kind="stable")

    @cached_property
    def ends(self) -> Ints:
        """(E, 2)."""
        return np.column_stack([self.devices("edges", end) for end in ("source", "target")])

    @cached_property
    def kept(self) -> Flags:
        return self["edges"].numbers("kept") > 0

    @cached_property
    def fused(self) -> Flags:
        return (self["edges"].numbers("fused") > 0) & self.kept

    @cached_property
    def columns(self) -> list[str]:
        """The names of the coefficients."""
        return self["coefficients"].columns[1:]

    @cached_property
    def coefficients(self) -> Floats:
        """(V, columns), in the user's units."""
        return np.column_stack([self["coefficients"].numbers(name) for name in self.columns])

    @property
    def has_intercept(self) -> bool:
        return "intercept" in self.columns[0] and self.settings.get("intercept") != "none"

    @cached_property
    def _block(self) -> int | None:
        """The coefficients of one linear predictor. None if they do not stand for predictors."""
        width = self.has_intercept + len(self.record["scaling"]["spread"])
        return None if not width or len(self.columns) % width else width

    @cached_property
    def slopes(self) -> Ints:
        """The columns that are no intercepts."""
        columns = np.arange(len(self.columns))
        return columns[columns % (self._block or len(columns)) >= self.has_intercept]

    @cached_property
    def scales(self) -> Floats:
        """For each column, the standard deviation of its predictor; 1 for an intercept."""
        block = [1.0] * self.has_intercept + self.record["scaling"]["spread"]
        return np.resize(block if self._block else [1.0], len(self.columns))

    @cached_property
    def effects(self) -> Floats:
        """Slopes per standard deviation, after the intercept at the predictors' means."""
        effects = self.coefficients * self.scales
        if self.has_intercept and self._block:
            blocks = self.coefficients.reshape(len(effects), -1, self._block)
            effects[:, :: self._block] += blocks[:, :, 1:] @ self.record["scaling"]["centre"]
        return effects

    @cached_property
    def comparable(self) -> Floats:
        """The coefficients, with intercepts at the predictors' means: at 0 they rank nothing."""
        return np.where(self.is_slope, self.coefficients, self.effects)

    @cached_property
    def is_slope(self) -> Flags:
        return np.isin(np.arange(len(self.columns)), self.slopes)

    @cached_property
    def known(self) -> Flags:
        """The columns that were not left out, and could be estimated."""
        chosen = np.isin(self.columns, self.record.get("selected", self.columns)) | ~self.is_slope
        return chosen & ~np.isin(self.columns, self.record.get("unidentified", []))

    @cached_property
    def term_clusters(self) -> Ints:
        """(V, columns) each coefficient's labels, as in intervals.csv."""
        return np.nan_to_num(self.by_device("cluster")).astype(np.int64)

    @cached_property
    def effect(self) -> list[int]:
        """The columns that --effect named, and that could be estimated."""
        return [j for j in map(self.column, self.record.get("effect", ())) if self.known[j]]

    def by_level(self, name: str) -> Floats:
        """(V,) a column of levels.csv, with NaN if the run lacks it."""
        has = self.has("levels", name)
        return self["levels"].numbers(name) if has else np.full(len(self.clusters), np.nan)

    def column(self, term: str) -> int:
        if term not in self.columns:
            raise InputError(f"This fit has no term {term!r}, only {some(self.columns, 12)}.")
        return self.columns.index(term)

    def by_term(self, name: str) -> Floats:
        """(columns,) a column of terms.csv, with NaN for whatever the run lacks."""
        values = np.full(len(self.columns), np.nan)
        if self.has("terms", name):
            values[self._terms("terms")] = self["terms"].numbers(name)
        return values

    def by_device(self, name: str) -> Floats:
        """(V, columns) a column of intervals.csv, with NaN for whatever the run lacks."""
        values = np.full(self.coefficients.shape, np.nan)
        if self.has("intervals", name):
            values[self._interval_cells] = self["intervals"].numbers(name)
        return values

    @cached_property
    def intervals(self) -> tuple[Floats, Floats]:
        """(V, columns) lower and upper ends."""
        return self.by_device("lower"), self.by_device("upper")

    @cached_property
    def _interval_cells(self) -> tuple[Ints, Ints]:
        return self.devices("intervals"), self._terms("intervals")

    def _terms(self, table: str) -> Ints:
        return np.fromiter(map(self.column, self[table].text("term")), np.int64)

    @cached_property
    def by_variation(self) -> Ints:
        """The columns, from that in which the devices differ most; if alike, from the largest."""
        effects = self.effects[self.regular]
        sizes, spreads = np.abs(effects).mean(axis=0), effects.std(axis=0).round(12)
        return np.lexsort((-sizes, -spreads, ~self.known))

    def most_varied(self, most: int, *, slopes_only: bool = False) -> Ints:
        """The `most` columns that differ most among devices, in their own order."""
        ranked = self.by_variation
        return np.sort((ranked[self.is_slope[ranked]] if slopes_only else ranked)[:most])


def _clipped(lines: list[str], most: int = 30) -> list[str]:
    more = [f"run.json has {len(lines) - most:,} more."] if len(lines) > most else []
    return [line[:2000] for line in lines[:most]] + more


def evenly(count: int, most: int) -> Ints:
    """At most `most` evenly spaced positions among `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)

"""What a run found, read in one way from a run folder or from a fitted estimator."""

import math
import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedadmm.arrays import Columns, Flags, Floats, Ints
from fedadmm.errors import InputError, some
from fedadmm.methods.dispatch import Result
from fedadmm.model.base import Model
from fedadmm.model.catalog import MODELS, model_of
from fedadmm.read.tables.table import Table
from fedadmm.store.run_folder import RunFolder, open_run

Arrays = dict[str, NDArray[Any]]
"""A table. A missing number is NaN."""
_NAMES = ("device", "source", "target", "term")  # text, even where it looks like a number
_NO_NOUNS = {"id", "name", "code", "no", "nr", "num", "number", "key", "geoid"}
_REMEDIES = {
    "attendance": "No device was ever absent.",
    "comparison": "Name the --out folder of compare.",
    "levels": "Fit with --lam auto.",
    "path": "Fit with a --lam-path.",
    "places": "Fit with --coordinates, or with polygons as the --graph.",
    "validation": "Fit with --folds, or with --neighbors auto.",
}


class Findings:
    """The record of a run (run.json) and its tables, each read when first wanted."""

    def __init__(
        self, record: dict[str, Any], source: Any, model: Model | None = None, device: object = None
    ) -> None:
        """The tables' `source` is a `RunFolder`, or a dict of them.

        `device` names the column that held the devices, if the record does not.
        """
        stored = isinstance(source, RunFolder)
        self.record, self.tables = record, record["tables"] if stored else list(source)
        read = source.table if stored else source.get
        self._read = cache(lambda name: _arrays(name, read(name)))
        self._positions: dict[tuple[str, str], Ints] = {}
        self.settings: dict[str, Any] = record.get("settings", {})
        self.alpha = 1 - float(self.settings.get("confidence") or 0.95)
        self.interval = f"{100 - 100 * self.alpha:g}% interval"
        built_in = record.get("model") in MODELS  # a run folder does not hold a user's own model
        self.model = model or (model_of(record["model"]) if built_in else None)
        column = device or self.settings.get("device") or record.get("schema", {}).get("device")
        self.one, self.many = nouns(str(column or ""))

    @classmethod
    def of(cls, source: Any) -> "Findings":
        """From the path of a run folder, or from a fitted estimator."""
        if isinstance(source, str | os.PathLike):
            return cls((run := open_run(source)).record, run)
        if not hasattr(source, "tables_"):
            raise InputError(
                f"Nothing can be drawn from this {type(source).__name__}. Give a fitted estimator "
                "or the path of a run folder."
            )
        return source._found  # type: ignore[no-any-return]

    @classmethod
    def in_memory(cls, result: Result, device: object = None) -> "Findings":
        return cls(result.record(), result.tables(), result.loss, device)

    def has(self, table: str, column: str | None = None) -> bool:
        return table in self.tables and (column is None or column in self[table])

    def __getitem__(self, table: str) -> Arrays:
        if table not in self.tables:
            remedy = _REMEDIES.get(table, f"It has {some(self.tables, 12)}.")
            raise InputError(f"This run has no table {table!r}. {remedy}")
        return self._read(table)

    @property
    def is_network(self) -> bool:
        """Then single parameters mean nothing."""
        return bool(self.model.smoothness) if self.model else self.record["model"] == "<TorchRisk>"

    @property
    def stopped_short(self) -> bool:
        """Whether a tolerance was missed. FedAvg has none, and a solver that has one warns."""
        warned = any(text.startswith("Not converged") for text in self.record["warnings"])
        by_newton = self.record["method"] not in ("fusion", "fedavg") and not self.is_network
        return self.record["status"] == "round_limit" and (warned or by_newton)

    @property
    def names(self) -> list[str]:
        return self["devices"]["device"].tolist()  # type: ignore[no-any-return]

    def name(self, u: int, most: int = 40) -> str:
        """One device's, as a label."""
        return short(self["devices"]["device"][u], most)

    def counted(self, devices: int) -> str:
        return f"{devices:,} {self.one if devices == 1 else self.many}"

    def devices(self, table: str, column: str = "device") -> Ints:
        """A column of device names, as positions in `names`."""
        if (table, column) not in self._positions:
            index = {name: u for u, name in enumerate(self.names)}
            self._positions[table, column] = np.array([index[n] for n in self[table][column]], int)
        return self._positions[table, column]

    @cached_property
    def ends(self) -> Ints:
        """(E, 2)."""
        return np.column_stack([self.devices("edges", end) for end in ("source", "target")])

    @cached_property
    def clusters(self) -> Ints:
        """Each device's label, as in devices.csv."""
        return self["devices"]["cluster"].astype(np.int64)

    @cached_property
    def regular(self) -> Flags:
        """All but the devices on another scale, which would dwarf every comparison."""
        dwarfing = {*self.record.get("left_out", ())} - {*self.record.get("outliers", ())}
        return np.array([name not in dwarfing for name in self.names])

    @cached_property
    def terms(self) -> list["Term"]:
        """The columns of coefficients.csv, with Holm's procedure over all that were tested."""
        rows = {row["term"]: row for row in rows_of(self["terms"])} if self.has("terms") else {}
        names = list(self["coefficients"])[1:]
        terms = [Term(self, names, j, rows.get(name, {})) for j, name in enumerate(names)]
        tested = sorted((term for term in terms if math.isfinite(term.p)), key=lambda term: term.p)
        for k, term in enumerate(tested):
            if term.p * (len(tested) - k) >= self.alpha:
                break
            term.differs = True
        return terms

    @cached_property
    def by_variation(self) -> list["Term"]:
        """From the term in which the devices differ most; if they are alike, from the largest."""
        return sorted(self.terms, key=lambda t: (not t.known, -t.variation, -t.size))

    @cached_property
    def leading(self) -> list["Term"]:
        """The known terms: those of interest, those that differ, and then the clearest slopes."""

        def interest(term: Term) -> tuple[float, ...]:
            z = abs(term["mean"]) / term["std_error"] if term["std_error"] > 0 else 0
            return term.differs, term.p < self.alpha, term.is_slope, 0 if term.differs else z

        others = [term for term in self.by_variation if term.known and not term.of_interest]
        return self.effect + sorted(others, key=interest, reverse=True)

    @cached_property
    def effect(self) -> list["Term"]:
        """The terms that --effect named, and that could be estimated."""
        return [term for term in self.terms if term.of_interest and term.known]

    def term(self, name: str | None = None) -> "Term":
        """Without a name, the most telling: a slope, unless only an intercept differs."""
        if name is None:
            ranked = self.effect[:1] or self.by_variation
            return max(ranked, key=lambda t: (t.known, t.differs, t.varies, t.is_slope))
        if name not in (terms := {term.name: term for term in self.terms}):
            raise InputError(f"This fit has no term {name!r}, only {some(terms, 12)}.")
        return terms[name]

    @cached_property
    def levels(self) -> "Quantity":
        """Against the average device. Where the fit made no test, p is Bonferroni's bound."""
        table, first = self["levels"], self.terms[0]
        above = np.nan_to_num(table["p_above"], nan=0.5)
        bound = min(2 * len(above) * np.minimum(above, 1 - above).min(), 1)
        tested = first.known and not first.is_slope
        p = first.p if tested else self.record.get("levels_p_value", bound)
        ratio = self.model.ratio_name if self.model else None
        label = f"{f'{ratio} against' if ratio else 'difference from'} the average {self.one}"
        values = np.where(self.regular, table["level"], np.nan)
        return Quantity(values, ratio, label, p, first.differs if tested else p < self.alpha)


@dataclass(eq=False)
class Quantity:
    """A number for each device."""

    values: Floats
    """NaN for a device that is not `regular`."""
    ratio: str | None
    """What e^value is called, if it has a name."""
    label: str
    """For an axis that shows the values as they are `read`."""
    p: float
    """Of the test that all devices are alike in it."""
    differs: bool = False

    def read(self, values: Any) -> Floats:
        """As people read them: as ratios, where that applies."""
        return np.asarray(np.exp(np.minimum(values, 700)) if self.ratio else values)


class Term(Quantity):
    """A column of coefficients.csv, with its row of terms.csv.

    An intercept's `values` are those at the predictors' means: at 0 they would rank nothing.
    """

    def __init__(self, found: Findings, names: list[str], j: int, row: dict[str, Any]) -> None:
        record, table, scaling = found.record, found["coefficients"], found.record["scaling"]
        intercepts = "intercept" in names[0] and found.settings.get("intercept") != "none"
        width = intercepts + len(scaling["spread"])  # of one linear predictor
        of_predictors = width > 0 and len(names) % width == 0  # as a user's own risk need not be
        width = width if of_predictors else len(names)
        self._found, self._row, self.name = found, defaultdict(lambda: math.nan, row), names[j]
        self.is_slope = j % width >= intercepts
        self.at_zero = not self.is_slope and width > 1
        """Whether it is an intercept beside slopes, whose figures are those at predictors of 0."""
        self.of_interest = self.name in record.get("effect", ())
        selected = not self.is_slope or self.name in record.get("selected", [self.name])
        self.known = selected and self.name not in record.get("unidentified", ())

        self.coefficients = values = table[self.name]
        self.scale = 1.0
        """The standard deviation of its predictor."""
        if of_predictors and self.is_slope:
            self.scale = scaling["spread"][j % width - intercepts]
        elif of_predictors:
            slopes = zip(names[j + 1 : j + width], scaling["centre"], strict=True)
            values = values + sum(table[name] * centre for name, centre in slopes)
        effects = self.scale * values[found.regular]
        self.size, self.variation = np.abs(effects).mean(), effects.std().round(12)
        self.varies = np.ptp(effects) > 1e-6 * np.abs(effects).max()

        ratio = found.model.ratio_name if found.model and not self.at_zero else None
        if self.is_slope:
            label = f"{ratio or 'coefficient'} of {short(self.name)}"
        else:  # an intercept alone is a log rate, or log odds
            ratio = ratio and ratio.removesuffix(" ratio")
            label = ratio or short(self.name) + " at the predictors' centre" * self.at_zero
        super().__init__(np.where(found.regular, values, np.nan), ratio, label, self["p_varies"])

    def __getitem__(self, column: str) -> float:
        """From terms.csv, or NaN."""
        return float(self._row[column])

    def with_ends(self, column: str) -> Floats:
        """The "mean", the "common" effect or that at a "new" device, with its interval's ends."""
        prefix = "" if column == "mean" else f"{column}_"
        return np.array([self[column], self[f"{prefix}lower"], self[f"{prefix}upper"]])

    def by_device(self, table: str, *columns: str) -> Floats:
        """(columns, V) from intervals.csv or effect.csv, with NaN for whatever the run lacks."""
        found, values = self._found, np.full((len(columns), len(self.values)), np.nan)
        for k, column in enumerate(columns):
            if found.has(table, column):
                rows = found[table]["term"] == self.name
                values[k, found.devices(table)[rows]] = found[table][column][rows]
        return values

    @cached_property
    def clusters(self) -> Ints:
        """Each device's label in this coefficient alone."""
        return np.nan_to_num(self.by_device("intervals", "cluster")).astype(np.int64).ravel()


def _arrays(name: str, table: Columns | Table) -> Arrays:
    def array(column: str) -> NDArray[Any]:
        if column not in (_NAMES[:1] if "coefficients" in name else _NAMES):
            with suppress(ValueError):
                if isinstance(table, Table):
                    return table.numbers(column, finite=False)
                return np.asarray(table[column], float)
        texts = table.text(column) if isinstance(table, Table) else map(str, table[column])
        return np.fromiter(texts, object)

    return {one: array(one) for one in (table.columns if isinstance(table, Table) else table)}


def rows_of(table: Arrays, order: Any = slice(None)) -> list[dict[str, Any]]:
    columns = (column[order].tolist() for column in table.values())
    return [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]


def nouns(column: str) -> tuple[str, str]:
    """What the user calls a device, and several: the last word in the name of their column."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])", column)]
    word = next((word for word in reversed(words) if word not in _NO_NOUNS), "")
    if not (2 < len(word) < 20 and re.search("[aeiou]", word)) or re.search("[^s]s$", word):
        word = "device"
    stem = re.sub("(?<=[^aeiou])y$", "ie", word) + "e" * word.endswith(("s", "x", "ch", "sh"))
    return word, f"{stem}s"


def short(name: str, most: int = 24) -> str:
    """A user's name as a label: printable, on one line, and cut in the middle if long."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= most else f"{name[: most - 7]}…{name[-6:]}"


def evenly(items: Any, most: int) -> Any:
    """At most `most` evenly spaced items of an array, from its first to its last."""
    return items[np.linspace(0, len(items) - 1, min(len(items), most)).round().astype(np.int64)]


def largest_first(clusters: Ints) -> Ints:
    """The labels of the clusters that have several devices."""
    sizes = np.bincount(clusters)
    return np.argsort(-sizes, kind="stable")[: (sizes > 1).sum()]

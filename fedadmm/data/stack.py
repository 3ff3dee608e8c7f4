"""One rank's tables, read as if they were one. A folder has one table per device."""

import os
import re
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.model.graph import in_device_order
from fedadmm.network.world import World
from fedadmm.read.names import MISSING_LABELS, cleaned
from fedadmm.read.tables.table import Table

_WHOLE_WITH_DECIMALS = re.compile(r"(-?[0-9]+)[.,]00?")

IGNORE = "leave the column out (--ignore)"
CATEGORICAL = "declare it categorical (--categorical, or in a frame the type 'category')"
"""Remedies, worded so that they serve files and data frames alike."""

_TRUTH = {"false": 0.0, "true": 1.0}


def spelled_alike(label: str) -> str:
    """R writes TRUE and 2 where pandas writes True and 2.0."""
    if label.lower() in ("true", "false", "yes", "no"):
        return label.lower()
    whole = _WHOLE_WITH_DECIMALS.fullmatch(label)
    return whole[1] if whole else label


@dataclass(frozen=True, eq=False)
class Labels:
    """A column read as labels. Row i has the label ``names[codes[i]]``."""

    codes: Ints
    names: list[str]
    absent: frozenset[str] = MISSING_LABELS
    """The labels, in lower case, that mark a missing value."""

    def satisfying(self, test: Callable[[str], bool]) -> Flags:
        return np.array([test(name) for name in self.names], bool)[self.codes]

    def missing(self) -> Flags:
        return self.satisfying(lambda name: name.lower() in self.absent)

    def used(self, keep: Flags) -> list[str]:
        counts = np.bincount(self.codes[keep], minlength=len(self.names))
        return [self.names[k] for k in np.flatnonzero(counts)]

    def truth_values(self) -> Floats:
        """1 for true, 0 for false, and NaN for any other label."""
        return np.array([_TRUTH.get(name, np.nan) for name in self.names])[self.codes]


Column = Floats | Labels


def is_missing(column: Column) -> Flags:
    return column.missing() if isinstance(column, Labels) else np.isnan(column)


@dataclass(eq=False)
class Stack:
    """The rows of `tables`, one table after another. A rank may have none.

    `keep` marks the rows that are still in use. Only those are counted, checked and sent.
    """

    tables: list[Table]
    device: Ints
    """Each row's position in `devices`."""
    devices: list[str]
    matrix: Floats | None = None
    """Predictors that came as one array of finite numbers, and are not taken apart into columns."""
    world: World = field(default_factory=World)
    whole: bool = True
    """If not, other sites may hold the levels and the class that the world's rows lack."""
    min_count: int = 0
    """The fewest rows that anything sent may stand for, if the devices hold their own rows."""

    def __post_init__(self) -> None:
        self.keep: Flags = np.ones(len(self), bool)

    @classmethod
    def of_table(cls, table: Table, column: str) -> "Stack":
        """A table whose `column` names each row's device; an empty cell names ``""``."""
        return cls([table], *table.cells(column).labels())

    @classmethod
    def of_files(cls, tables: dict[str, Table], world: World, whole: bool = True) -> "Stack":
        device = np.repeat(np.arange(len(tables)), np.fromiter(map(len, tables.values()), int))
        return cls(list(tables.values()), device, list(tables), None, world, whole)

    def __len__(self) -> int:
        return len(self.device)

    def guard(self, min_count: int) -> None:
        """A rank's errors go to the others, and so must quote no cell if there is a limit."""
        self.min_count, quotes = min_count, self.world.size == 1 or not min_count
        self.tables = [replace(table, quotes_cells=quotes) for table in self.tables]

    def total(self, rows: Flags) -> int:
        """How many of these `rows` are in use on all ranks. Collective."""
        return int(self.world.sum(np.count_nonzero(rows & self.keep)))

    def common_labels(self, labels: Labels) -> list[str]:
        """Those that may leave by name: some device has them in `min_count` of the rows."""
        if self.min_count < 2:
            return labels.used(self.keep)
        cells = (labels.codes * len(self.devices) + self.device)[self.keep]
        cells, counts = np.unique(cells, return_counts=True)
        common = np.unique(cells[counts >= self.min_count] // max(len(self.devices), 1))
        return [labels.names[k] for k in common]

    def counts(self, rows: Flags | None = None) -> Ints:
        """How many of these `rows`, or of those in use, each device has."""
        chosen = self.device[self.keep if rows is None else rows]
        return np.bincount(chosen, minlength=len(self.devices))

    @property
    def named(self) -> Labels:
        """Each row's device. Only an empty name is missing: NA may be Namibia."""
        return Labels(self.device, self.devices, frozenset([""]))

    def numbers(self, name: str) -> tuple[Floats, Flags]:
        """A column's values (NaN if missing or bad), and which cells hold something else."""
        parts = [table.parsed(name) for table in self.tables]
        if len(parts) == 1:
            return parts[0].values, parts[0].bad
        values = np.concatenate([np.zeros(0), *(part.values for part in parts)])
        return values, np.concatenate([np.zeros(0, bool), *(part.bad for part in parts)])

    def finite_numbers(self, name: str, problem: str = "give a finite number.") -> Floats:
        """A column that must be numeric, with NaN where it is missing."""
        values, bad = self.numbers(name)
        if bad.any():
            values = np.where(bad, self.labels(name).truth_values(), values)
            bad = bad & np.isnan(values)
        self.refuse(bad | np.isinf(values), name, problem)
        return values

    def labels(self, name: str, known: Collection[str] = ()) -> Labels:
        """Labels that a fit has `known` keep their spelling, and mark no missing value."""
        index: dict[str, int] = {}
        joined = [np.zeros(0, np.int64)]
        for table in self.tables:
            codes, names = table.cells(name).labels()
            spelled = (label if label in known else spelled_alike(label) for label in names)
            shared = [index.setdefault(label, len(index)) for label in spelled]
            joined.append(np.array(shared, np.int64)[codes])
        absent = frozenset([""]) if self.declared(name) else MISSING_LABELS
        return Labels(np.concatenate(joined), list(index), absent - set(map(str.lower, known)))

    def declared(self, name: str) -> list[str]:
        """The levels of a column that is declared categorical, in their order; else none."""
        levels = next(filter(None, (table.cells(name).levels for table in self.tables)), {})
        return list(map(spelled_alike, levels.values()))

    def declared_order(self, name: str, labels: Collection[str]) -> list[str]:
        """These `labels` in the order that the first rank to declare one has. Collective."""
        own = [label for label in self.declared(name) if label in labels]
        return next(filter(None, self.world.allgather(own)), [])

    def release(self) -> None:
        """Give the memory of the cells back. They cannot be read afterwards."""
        for table in self.tables:
            table.stored.clear()
        if pyarrow := sys.modules.get("pyarrow"):
            pyarrow.default_memory_pool().release_unused()

    def where(self, row: int) -> str:
        table, row = self.locate(row)
        return table.where(row)

    def refuse(self, wrong: Flags, name: str, problem: str) -> None:
        """Raise an InputError that names the first `wrong` cell of a column, if there is one."""
        if (wrong := wrong & self.keep).any():
            table, row = self.locate(int(wrong.argmax()))
            raise table.cell_error(row, name, problem)

    def locate(self, row: int) -> tuple[Table, int]:
        """The table that holds a row, and its position there."""
        starts = np.cumsum([0, *map(len, self.tables)])
        i = int(np.searchsorted(starts, row, side="right")) - 1
        return self.tables[i], row - int(starts[i])


_TABLE = re.compile(
    r"(?i)(.+)\.(csv|tsv|tab|txt|dat|parquet|pq|xlsx|xls|ods|dta|z?sav|por|sas7bdat|xpt)(\.gz|\.bz2|\.xz)?"
)
_LOOSE_SUFFIXES = ("txt", "dat")  # beside other tables, these are notes or graphs


def device_files(folder: str, notes: Notes, others: tuple[str | None, ...] = ()) -> dict[str, str]:
    """Each device's file, in device order. `others` are inputs that may lie in the folder too.

    No file is opened, and no path is ever made from a name that was read from a file.
    """
    try:
        entries = sorted(e.name for e in os.scandir(folder) if not e.name.startswith((".", "~$")))
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be read: {error.strerror}.") from None
    here, paths = os.path.realpath(folder), map(os.path.split, filter(None, others))
    beside = {name for parent, name in paths if os.path.realpath(parent) == here}
    entries = [entry for entry in entries if entry not in beside]
    tables = [match for entry in entries if (match := _TABLE.fullmatch(entry))]
    tables = [match for match in tables if match[2].lower() not in _LOOSE_SUFFIXES] or tables
    if skipped := sorted(set(entries) - {match[0] for match in tables}):
        notes.say(f"Did not read {counted(len(skipped), 'item')} in {folder}: {some(skipped)}.")
    files: dict[str, str] = {}
    for match in tables:
        name = cleaned(os.fsencode(match[1]).decode(errors="replace"))
        path = os.path.join(folder, match[0])
        if files.setdefault(name, path) != path:
            raise InputError(f"Both {files[name]} and {path} are device {name}'s. Keep one.")
    return {name: files[name] for name in in_device_order(files)}


def no_tables(folder: str) -> InputError:
    return InputError(
        f"The folder {folder} holds no table. Give one file per device, such as NAME.csv."
    )

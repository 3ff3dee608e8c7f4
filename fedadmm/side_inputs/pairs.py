"""A number for pairs of devices, as rankings list them, and as --weights gives the matrix W."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array, issparse

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.read.names import factorized, match_names, shown
from fedadmm.read.tables.table import Table, given_table

CodedNames = tuple[Ints, list[str]]
"""Each entry's position among some names, and those names."""


@dataclass(frozen=True, eq=False)
class PairValues:
    """Entry i gives `values[i]` to the pair of `devices[i]` and `neighbors[i]`."""

    names: Sequence[str]
    source: str
    where: Callable[[int], str]
    """The place of an entry, for messages."""
    devices: Ints
    neighbors: Ints
    values: Floats

    @classmethod
    def of_labels(
        cls,
        names: Sequence[str],
        source: str,
        where: Callable[[int], str],
        ends: tuple[CodedNames, CodedNames],
        values: Floats,
        notes: Notes,
    ) -> "PairValues":
        found = []
        for codes, labels in ends:
            found.append(match_names(labels, names, notes, source)[codes])
            for i in np.flatnonzero(found[-1] < 0)[:1]:
                raise InputError(
                    f"{where(i)}: {shown(labels[codes[i]])} is not a device of this fit, which has "
                    f"{some(names)}. Correct the name, or remove it if the device has no data "
                    "or falls short of --min-rows."
                )
        return cls(names, source, where, found[0], found[1], values)

    @classmethod
    def of_table(
        cls, table: Table, column: str, names: Sequence[str], notes: Notes
    ) -> "PairValues":
        """From the columns device, neighbor and `column`."""
        other = "neighbour" if "neighbour" in table and "neighbor" not in table else "neighbor"
        ends = table.cells("device").labels(), table.cells(other).labels()
        return cls.of_labels(names, table.path, table.where, ends, table.numbers(column), notes)

    def refuse(self, wrong: Flags, problem: str) -> None:
        """Raise for the first wrong entry. `problem` may use {device}, {neighbor} and {value}."""
        for i in np.flatnonzero(wrong)[:1]:
            device, neighbor = self.names[self.devices[i]], self.names[self.neighbors[i]]
            text = problem.format(device=device, neighbor=neighbor, value=f"{self.values[i]:g}")
            raise InputError(f"{self.where(i)}: {text}")

    def refuse_repeats(self) -> None:
        twice = repeated(self.devices * len(self.names) + self.neighbors)
        self.refuse(twice, "device {device} lists {neighbor} a second time. List it once.")

    def require_devices(self, needed: Flags) -> None:
        absent = needed & (np.bincount(self.devices, minlength=len(self.names)) == 0)
        if absent.any():
            who = some(self.names[u] for u in np.flatnonzero(absent).tolist())
            raise InputError(f"{self.source} has no row for these devices: {who}. Add them.")


def repeated(keys: Ints) -> Flags:
    """Which keys have occurred before."""
    order, again = np.argsort(keys, kind="stable"), np.zeros(len(keys), dtype=bool)
    again[order[1:]] = np.diff(keys[order]) == 0
    return again


def labels_of(ids: Any) -> CodedNames:
    """From the ids of devices, as Python holds them. 7, 7.0 and "7" are one device."""
    codes, ids = factorized(ids.tolist() if hasattr(ids, "tolist") else ids)
    return codes, [str(int(v)) if isinstance(v, float) and v.is_integer() else str(v) for v in ids]


def as_numbers(given: Any, source: str) -> Floats:
    try:
        return np.asarray(given, dtype=np.float64)
    except (ValueError, TypeError):
        raise InputError(f"{source} must hold numbers, in rows of equal length.") from None


_ROUNDING = 1e-5  # how far from 1 a row may sum: six decimals, as tables often have, pass


def read_weights(given: Any, names: Sequence[str], filled: Flags, notes: Notes) -> csr_array:
    """W, with a row for every device that is `filled`.

    From a path or a data frame, either with the columns device, neighbor and weight or square with
    named rows and columns; or from a dense or sparse matrix in the devices' order.
    """
    if hasattr(given, "iterrows") and not {"device", "neighbor"} & set(given.columns):
        given = given.rename_axis("device").reset_index()  # pandas keeps the names in its index
    table = given_table(given, "weights", ("device",), notes)
    pairs = _of_matrix(given, names) if table is None else _of_table(table, names, notes)
    usable = np.isfinite(pairs.values) & (pairs.values >= 0)
    pairs.refuse(~usable, "device {device} gives {neighbor} the weight {value}; give 0 or more.")
    pairs.refuse_repeats()
    pairs.require_devices(filled)
    sums = np.bincount(pairs.devices, pairs.values, len(names))[pairs.devices]
    for i in np.flatnonzero(np.abs(sums - 1) > _ROUNDING)[:1]:
        raise InputError(
            f"{pairs.where(i)}: the weights of device {names[pairs.devices[i]]} sum to "
            f"{sums[i]:.7g}. Divide them by that, so that they sum to 1."
        )
    return csr_array((pairs.values, (pairs.devices, pairs.neighbors)), (len(names), len(names)))


def _of_table(table: Table, names: Sequence[str], notes: Notes) -> PairValues:
    if "weight" in table or "neighbor" in table:
        return PairValues.of_table(table, "weight", names, notes)
    first = table.position("device") if "device" in table else 0
    columns = [name for k, name in enumerate(table.columns) if k != first]
    if len(columns) != len(table):
        raise InputError(
            f"{table.path} needs the columns device, neighbor and weight; or a column of devices, "
            f"and one column named after each. It has {counted(len(table), 'row')} and "
            f"{counted(len(columns), 'column')} of weights."
        )
    codes, labels = table.stored[first].labels()
    values = np.column_stack([table.numbers(name) for name in columns]).ravel()
    row, column = np.divmod(np.arange(len(values)), len(columns))
    ends = (codes[row], labels), (column, columns)
    return PairValues.of_labels(
        names, table.path, lambda i: table.where(row[i]), ends, values, notes
    )


def _of_matrix(given: Any, names: Sequence[str]) -> PairValues:
    size, given = len(names), given if issparse(given) else as_numbers(given, "weights")
    if given.shape != (size, size):
        raise InputError(
            f"weights has shape {given.shape}; give a row and a column for each of the {size:,} "
            "devices, in the order of devices_."
        )
    matrix = coo_array(given, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    row, column = matrix.row.astype(np.int64), matrix.col.astype(np.int64)
    for k in np.flatnonzero(np.bincount(row, minlength=size) == 0)[:1]:
        raise InputError(f"weights, row {k}: the weights of device {names[k]} sum to 0, not 1.")
    return PairValues(
        names, "weights", lambda i: f"weights, row {row[i]}", row, column, matrix.data
    )

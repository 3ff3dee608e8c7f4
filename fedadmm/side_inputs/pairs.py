"""Tables with a row per device, or per pair of them, as rankings and the matrix W of --weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array, issparse

from fedadmm.arrays import Flags, Ints
from fedadmm.data.values import numbers
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.read.names import match_names, shown
from fedadmm.read.tables.table import Table, frame_table, given_table

_ROUNDING = 1e-5  # how far from 1 a row may sum: six decimals, as tables often have, pass


def rows_of(listed: list[str], names: Sequence[str], source: str, notes: Notes) -> Ints:
    """For each device, where it stands in `listed`, which may hold others too."""
    devices = match_names(listed, names, notes, source)
    counts = np.bincount(devices[devices >= 0], minlength=len(names))
    others = some(shown(listed[row]) for row in np.flatnonzero(devices < 0))
    for wrong, fault in ((counts == 0, "has no row for"), (counts > 1, "repeats")):
        if wrong.any():
            who = some(names[int(u)] for u in np.flatnonzero(wrong))
            raise InputError(
                f"{source} {fault} these devices: {who}. List each one once, nodes of the graph "
                f"without rows too.{others and f' It has names that match no device: {others}.'}"
            )
    if others:
        notes.say(f"{source} lists devices that are not in this run: {others}.")
    return np.argsort(devices)[len(devices) - len(names) :]


def pairs_table(source: str, rows: Ints, unit: str = "row", **columns: Any) -> Table:
    """The table of pairs that a matrix or lists stand for. Each is from one of their `rows`."""
    return replace(frame_table(source, columns), lines=rows, unit=unit)


def read_pairs(
    table: Table, names: Sequence[str], filled: Flags, notes: Notes
) -> tuple[Ints, Ints]:
    """Each row's device and neighbour. No pair repeats, and every `filled` device has one."""
    other = "neighbour" if "neighbour" in table and "neighbor" not in table else "neighbor"

    def found(column: str) -> Ints:
        codes, labels = table.cells(column).labels()
        at = match_names(labels, names, notes, table.path)[codes]
        remedy = "Correct it, or remove it if the device has no data or falls short of --min-rows."
        table.refuse(at < 0, column, f"this fit has the devices {some(names)}. {remedy}")
        return at

    devices, neighbors = found("device"), found(other)
    twice = repeated(devices * len(names) + neighbors)
    table.refuse(twice, other, "this device lists it a second time. List it once.")
    if (absent := filled & (np.bincount(devices, minlength=len(names)) == 0)).any():
        who = some(names[u] for u in np.flatnonzero(absent).tolist())
        raise InputError(f"{table.path} has no entry for these devices: {who}. Add them.")
    return devices, neighbors


def repeated(keys: Ints) -> Flags:
    """Which keys have occurred before."""
    order, again = np.argsort(keys, kind="stable"), np.zeros(len(keys), dtype=bool)
    again[order[1:]] = np.diff(keys[order]) == 0
    return again


def read_weights(given: Any, names: Sequence[str], filled: Flags, notes: Notes) -> csr_array:
    """W, with a row for every device that is `filled`.

    From a path or a data frame, either with the columns device, neighbor and weight or square with
    named rows and columns; or from a dense or sparse matrix in the devices' order.
    """
    if hasattr(given, "iterrows") and not {"device", "neighbor"} & set(given.columns):
        given = given.rename_axis("device").reset_index()  # pandas keeps the names in its index
    if (table := given_table(given, "weights", ("device",), notes)) is None:
        table = _of_matrix(given if issparse(given) else numbers(given, "weights"), names)
    elif "weight" not in table and "neighbor" not in table:
        table = _of_square(table)
    (devices, neighbors), weights = read_pairs(table, names, filled, notes), table.numbers("weight")
    table.refuse(weights < 0, "weight", "give 0 or more.")
    sums = np.bincount(devices, weights, len(names))[devices]
    for i in np.flatnonzero(np.abs(sums - 1) > _ROUNDING)[:1]:
        raise InputError(
            f"{table.where(i)}: the weights of device {names[devices[i]]} sum to "
            f"{sums[i]:.7g}. Divide them by that, so that they sum to 1."
        )
    return csr_array((weights, (devices, neighbors)), (len(names), len(names)))


def _of_square(table: Table) -> Table:
    first = table.spelling("device") if "device" in table else table.columns[0]
    columns, size = [name for name in table.columns if name != first], len(table)
    if len(columns) != size:
        raise InputError(
            f"{table.path} needs the columns device, neighbor and weight; or a column of devices, "
            f"and one column named after each. It has {counted(size, 'row')} and "
            f"{counted(len(columns), 'column')} of weights."
        )
    ends = {"device": np.repeat(table.text(first), size), "neighbor": columns * size}
    weights = np.column_stack([table.numbers(name) for name in columns]).ravel()
    return pairs_table(table.path, table.lines.repeat(size), table.unit, **ends, weight=weights)


def _of_matrix(given: Any, names: Sequence[str]) -> Table:
    if given.shape != (len(names), len(names)):
        raise InputError(
            f"weights has shape {given.shape}; give a row and a column for each of the "
            f"{len(names):,} devices, in the order of devices_."
        )
    matrix, named = coo_array(given, dtype=np.float64, copy=True), np.array(names, object)
    matrix.sum_duplicates()
    row, weight = matrix.row.astype(np.int64), matrix.data
    return pairs_table("weights", row, device=named[row], neighbor=named[matrix.col], weight=weight)

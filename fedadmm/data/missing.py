"""Missing values: find their codes; refuse them, or report what dropping them costs.

All but `clear_codes` is collective.
"""

import re
from collections import Counter
from collections.abc import Mapping
from functools import reduce

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.data.schema import Schema
from fedadmm.data.stack import CATEGORICAL, Column, Labels, Stack, is_missing
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.model.graph import in_device_order
from fedadmm.model.sparse import ranges
from fedadmm.options.reading import ROLES
from fedadmm.read.tables.cells import is_number

_MANY_DROPPED = 0.1
_CODE = re.compile(
    r"-9|-?(99+(\.9+)?|99+[6-8]|888+|777+)|-3276[78]|-2147483648"  # of surveys and loggers
    r"|-?(1e\+(20|3[0-8]|99)|9\.96921e\+36|3\.40282e\+38|1\.79769e\+308)"  # fill values of grids
)
_FEWEST_OTHERS = 5


def clear_codes(stack: Stack, schema: Schema) -> dict[str, Column]:
    """Empty the cells that hold a code of --missing. An array is left, and its gaps returned."""
    if not (codes := schema.missing):
        return {}
    measured = [name for role, name in schema.roles.items() if ROLES[role].holds != "groups"]
    names = *schema.target, *measured, *schema.columns
    for table in stack.tables:
        for j in {j for name in names for j in table.positions(name)}:
            table.stored[j] = table.stored[j].without(codes)
    if stack.matrix is None:
        return {}
    coded = np.isin(stack.matrix, [float(code) for code in codes if is_number(code)])
    return {"X": np.where(coded.any(axis=1), np.nan, 0)}


def incomplete_rows(
    stack: Stack, columns: Mapping[str, Column], notes: Notes, allowed: bool, remedy: str
) -> Flags:
    """The rows that lack a value in any of `columns`, if that is `allowed`."""
    world, gaps = stack.world, {name: stack.keep & is_missing(columns[name]) for name in columns}
    incomplete: Flags = reduce(np.logical_or, gaps.values(), np.zeros(len(stack), bool))
    if not (lost := stack.total(incomplete)):
        return incomplete
    counts = zip(stack.counts(incomplete).tolist(), stack.counts().tolist(), strict=True)
    own = dict(zip(stack.devices, counts, strict=True))
    devices = {name or "(none)": part[name] for part in world.allgather(own) for name in part}
    worst_first = sorted(in_device_order(devices), key=lambda name: -devices[name][0])
    devices = {name: devices[name] for name in worst_first}
    places = world.allgather(incomplete.any() and _place(stack, gaps, int(incomplete.argmax())))
    rows, worst = stack.total(stack.keep), Counter({name: stack.total(gaps[name]) for name in gaps})
    by_column = (f"{name} {count:,}" for name, count in worst.most_common() if count)
    by_device = (f"{name} {count:,} of {of:,}" for name, (count, of) in devices.items() if count)
    account = (
        f"Values are missing in {lost:,} of {counted(rows, 'row')}, first at "
        f"{min(filter(None, places))}. By column: {some(by_column, 12)}. By device: "
        f"{some(by_device, 12)}."
    )
    left = _remainder(devices, rows - lost, rows)
    if not allowed or lost == rows:
        raise InputError(f"{account} Fill them in; or {remedy}, which leaves {left}.")
    emptied = [name for name, (count, of) in devices.items() if count == of > 0]
    tell = notes.warn if emptied or lost > _MANY_DROPPED * rows else notes.say
    gone = f" No row is left of {some(emptied)}." if emptied else ""
    tell(f"{account} Passing over them leaves {left}.{gone}")
    return incomplete


def _remainder(devices: dict[str, tuple[int, int]], left: int, rows: int) -> str:
    """``299 of 920 rows, 297 of them from cleveland``, the last part if that is news."""
    name, (lost, own) = max(devices.items(), key=lambda item: item[1][1] - item[1][0])
    text = f"{left:,} of {counted(rows, 'row')}"
    if left and (own - lost) / left > 1.25 * own / rows and 5 * (own - lost) > left:
        text += f", {own - lost:,} of them from {name}"
    return text


def _place(stack: Stack, gaps: dict[str, Flags], row: int) -> str:
    """Where a row is, and what stands for its missing value: NA may be North America."""
    name = next(name for name, missing in gaps.items() if missing[row])
    table, row = stack.locate(row)
    cell = table.cells(name)[row] if table.quotes_cells and name in table else ""
    return table.where(row) + (f", where {name!r} is {cell!r}" if cell else "")


def report_codes(stack: Stack, schema: Schema, read: Mapping[str, Column], notes: Notes) -> None:
    """Tell of a usual code that is twice as far out as any other value of a numeric column.

    -9 must be the only negative one. Ranks share no value but those codes.
    """
    world, keep = stack.world, stack.keep
    columns = {name: one for name, one in read.items() if not isinstance(one, Labels)}
    _report_labelled(stack, list(columns), schema.columns, notes)
    if stack.matrix is not None:  # one pass spares most of its columns their own
        ends = ranges(np.array([0, len(stack)]), stack.matrix)[:, 0].T.tolist()
        suspects = np.flatnonzero(world.max([any(map(_is_code, pair)) for pair in ends]))
        columns |= {f"x{j}": stack.matrix[:, j] for j in suspects}
    kept = slice(None) if keep.all() else keep
    own = {name: codes for name in columns if (codes := _at_ends(columns[name][kept]))}
    found = world.allgather(own)
    for name in (name for name in columns if any(name in part for part in found)):
        codes = sorted({code for part in found for code in part.get(name, ())})
        rest = columns[name][keep & ~np.isin(columns[name], codes)]
        near = world.max([_is_near(rest, code) for code in codes])
        far = [code for code, so in zip(codes, near, strict=True) if not so]
        rows = np.flatnonzero(keep & np.isin(columns[name], far))
        if far and world.sum(len(rest)) >= _FEWEST_OTHERS:
            places = world.allgather(stack.where(int(rows[0])) if len(rows) else "")
            listed = ",".join(repr(code).removesuffix(".0") for code in far)
            notes.mistake(
                f"{min(filter(None, places))}: {name!r} holds {listed}, far from all its other "
                f"values, as a code for a missing one is. Give --missing={listed} --drop-missing."
            )


def _is_code(value: float) -> bool:
    return bool(_CODE.fullmatch(f"{value:.6g}" if abs(value) > 1e15 else f"{value:.15g}"))


def _at_ends(values: Floats) -> list[float]:
    """The usual codes that stand apart here, on either side. An age of 99 must not be sent."""
    codes: list[float] = []
    while len(values):
        ends = float(values.min()), float(values.max())
        if not (new := list(filter(_is_code, ends))):
            break
        codes, values = codes + new, values[~np.isin(values, new)]
    return [code for code in codes if not _is_near(values, code)]


def _is_near(values: Floats, code: float) -> bool:
    return bool((values / code > (0 if code == -9 else 0.5)).any())


def _report_labelled(stack: Stack, columns: list[str], predictors: list[str], notes: Notes) -> None:
    """Tell of numeric `columns` whose value labels hint at something else."""
    for table, name in ((table, name) for table in stack.tables for name in columns):
        if not (labelled := table.cells(name).labelled):
            continue
        values = table.cells(name).numbers().values
        marked = np.isin(values, [float(code) for code in labelled if is_number(code)])
        codes, plain = np.unique(values[marked]), np.unique(values[~marked & ~np.isnan(values)])
        if name in predictors and len(codes) >= max(len(plain), 3):
            notes.mistake(
                f"Most values of {name!r} in {table.path} have labels, but it was taken for a "
                f"number. If they stand for groups, {CATEGORICAL}."
            )
        elif len(plain):
            step = np.diff(plain).max(initial=1)  # the ends of a scale have labels too
            outside = (values < plain[0] - step) | (values > plain[-1] + step)
            for row in np.flatnonzero(marked & (outside | ((values < 0) & (plain[0] >= 0))))[:1]:
                problem = "it is labelled and lies apart. If it is no answer, name it in --missing."
                notes.mistake(str(table.cell_error(row, name, problem)))

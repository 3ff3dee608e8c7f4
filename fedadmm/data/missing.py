"""Count missing values by column and device; refuse them, or report what dropping them costs."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import reduce

import numpy as np

from fedadmm.arrays import Flags
from fedadmm.data.stack import Column, Labels, Stack
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.model.graph import in_device_order
from fedadmm.network.world import World
from fedadmm.read.tables.cells import is_number

_MANY_DROPPED = 0.1


def incomplete_rows(
    world: World,
    stack: Stack,
    columns: Mapping[str, Column],
    keep: Flags,
    notes: Notes,
    allowed: bool,
    remedy: str,
) -> Flags:
    """Those of the rows to `keep` that lack a value in any of `columns`, if that is `allowed`."""
    gaps = {
        name: keep & (column.missing() if isinstance(column, Labels) else np.isnan(column))
        for name, column in columns.items()
    }
    incomplete: Flags = reduce(np.logical_or, gaps.values(), np.zeros_like(keep))
    if not world.max(incomplete.any()):
        return incomplete
    counts = zip(stack.counts(incomplete).tolist(), stack.counts(keep).tolist(), strict=True)
    own = dict(zip(stack.devices, counts, strict=True))
    devices = {name or "(none)": part[name] for part in world.allgather(own) for name in part}
    devices = {
        n: devices[n] for n in sorted(in_device_order(devices), key=lambda n: -devices[n][0])
    }
    lost, rows = map(sum, zip(*devices.values(), strict=True))
    places = world.allgather(incomplete.any() and _place(stack, gaps, int(incomplete.argmax())))
    totals = world.sum([gap.sum() for gap in gaps.values()]).astype(int).tolist()
    worst = Counter(dict(zip(gaps, totals, strict=True))).most_common()
    by_column = (f"{name} {count:,}" for name, count in worst if count)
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
    (notes.warn if emptied or lost > _MANY_DROPPED * rows else notes.say)(
        f"{account} Passing over them leaves {left}."
        + (f" No row is left of {some(emptied)}." if emptied else "")
    )
    return incomplete


def clear_codes(
    stack: Stack, codes: Collection[str], columns: Collection[str]
) -> dict[str, Column]:
    """Make missing values of these `codes`. An array is left alone, and its gaps returned."""
    stack.clear(codes, columns)
    if stack.matrix is None or not codes:
        return {}
    coded = np.isin(stack.matrix, [float(code) for code in codes if is_number(code)])
    return {"X": np.where(coded.any(axis=1), np.nan, 0)}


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
    cell = stack.cell(row, name) if stack.matrix is None else ""
    return stack.where(row) + (f", where {name!r} is {cell!r}" if cell else "")

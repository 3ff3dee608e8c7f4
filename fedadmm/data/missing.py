"""Count missing values by column and device; refuse them, or report what dropping them costs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from fedadmm.arrays import Flags
from fedadmm.data.stack import Advice, Column, Labels, Stack
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.model.graph import in_device_order
from fedadmm.network.world import World

_MANY_DROPPED = 0.1


@dataclass(frozen=True)
class MissingRows:
    """What rows with missing values amount to, over all ranks."""

    by_column: Counter[str]
    by_device: dict[str, tuple[int, int]]
    """Incomplete rows and all rows, the most incomplete first."""
    first: str
    own: Flags
    """Which of this rank's rows they are."""

    def __str__(self) -> str:
        columns = (f"{name} {count:,}" for name, count in self.by_column.most_common() if count)
        devices = (f"{n} {lost:,} of {of:,}" for n, (lost, of) in self.by_device.items() if lost)
        return f"By column: {some(columns, 12)}. By device: {some(devices, 12)}."

    @property
    def account(self) -> str:
        return f"{self.lost:,} of {counted(self.rows, 'row')}, first at {self.first}. {self}"

    @property
    def lost(self) -> int:
        return sum(lost for lost, _ in self.by_device.values())

    @property
    def rows(self) -> int:
        return sum(rows for _, rows in self.by_device.values())

    @property
    def remainder(self) -> str:
        """``299 of 920 rows, 297 of them from cleveland``, the last part if that is news."""
        left = self.rows - self.lost
        name, (lost, rows) = max(self.by_device.items(), key=lambda item: item[1][1] - item[1][0])
        text = f"{left:,} of {counted(self.rows, 'row')}"
        if left and (rows - lost) / left > 1.25 * rows / self.rows and 5 * (rows - lost) > left:
            text += f", {rows - lost:,} of them from {name}"
        return text


def find_missing(
    world: World, stack: Stack, columns: Mapping[str, Column], keep: Flags
) -> MissingRows | None:
    """Those of the rows to `keep` that lack a value in any of `columns`."""
    gaps = {
        name: keep & (column.missing() if isinstance(column, Labels) else np.isnan(column))
        for name, column in columns.items()
    }
    incomplete = reduce(np.logical_or, gaps.values(), np.zeros_like(keep))
    if not world.max(incomplete.any()):
        return None
    counts = zip(stack.counts(incomplete).tolist(), stack.counts(keep).tolist(), strict=True)
    own = dict(zip(stack.devices, counts, strict=True))
    first = _place(stack, gaps, int(incomplete.argmax())) if incomplete.any() else None
    parts = world.allgather((own, first))
    totals = world.sum([rows.sum() for rows in gaps.values()]).astype(int).tolist()
    devices = {name or "(none)": pair for part, _ in parts for name, pair in part.items()}
    order = sorted(in_device_order(devices), key=lambda name: -devices[name][0])
    return MissingRows(
        Counter(dict(zip(gaps, totals, strict=True))),
        {name: devices[name] for name in order},
        min(place for _, place in parts if place),
        incomplete,
    )


def _place(stack: Stack, gaps: dict[str, Flags], row: int) -> str:
    """Where a row is, and what stands for its missing value: NA may be North America."""
    name = next(name for name, missing in gaps.items() if missing[row])
    cell = stack.cell(row, name)
    return stack.where(row) + (f", where {name!r} is {cell!r}" if cell else "")


def refuse_or_report(missing: MissingRows, drop: bool, advice: Advice, notes: Notes) -> None:
    if not drop or missing.lost == missing.rows:
        remedy = f"Fill them in; or, for a whole column, {advice.ignore}"
        if missing.lost < missing.rows:
            remedy += f"; or {advice.drop_missing}, which leaves {missing.remainder}"
        raise InputError(f"Values are missing in {missing.account} {remedy}.")
    emptied = [name for name, (lost, rows) in missing.by_device.items() if lost == rows > 0]
    heavy = emptied or missing.lost > _MANY_DROPPED * missing.rows
    (notes.warn if heavy else notes.say)(
        f"Dropped {counted(missing.lost, 'row')} with missing values, which leaves "
        f"{missing.remainder}. {missing}"
        + (f" No row is left of {some(emptied)}." if emptied else "")
    )

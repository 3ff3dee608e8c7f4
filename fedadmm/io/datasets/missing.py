"""Count missing values by column and device; refuse them, or report what dropping them costs."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from fedadmm.arrays import Flags
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.io.datasets.stack import Stack
from fedadmm.model.graph import in_device_order
from fedadmm.network.world import World

_HEAVY_LOSS = 0.1


@dataclass(frozen=True)
class Loss:
    """What rows with missing values amount to, over all ranks."""

    by_column: Counter[str]
    by_device: dict[str, tuple[int, int]]
    """Incomplete rows and all rows, the most incomplete first."""
    first: str

    def __str__(self) -> str:
        columns = (f"{name} {count:,}" for name, count in self.by_column.most_common() if count)
        devices = (f"{n} {lost:,} of {of:,}" for n, (lost, of) in self.by_device.items() if lost)
        return f"By column: {some(columns, 12)}. By device: {some(devices, 12)}."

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


def count_loss(world: World, stack: Stack, gaps: dict[str, Flags], keep: Flags) -> Loss | None:
    """Count the `gaps` (rows where a column is missing) among the rows to `keep`."""
    gaps = {name: rows & keep for name, rows in gaps.items()}
    incomplete = any_of(gaps, len(stack))
    if not world.max(incomplete.any()):
        return None
    counts = zip(stack.counts(incomplete).tolist(), stack.counts(keep).tolist(), strict=True)
    own = dict(zip(stack.devices, counts, strict=True))
    first = _place(stack, gaps, int(incomplete.argmax())) if incomplete.any() else None
    parts = world.allgather((own, first))
    totals = world.sum([rows.sum() for rows in gaps.values()]).astype(int).tolist()
    devices = {name or "(none)": pair for part, _ in parts for name, pair in part.items()}
    order = sorted(in_device_order(devices), key=lambda name: -devices[name][0])
    return Loss(
        Counter(dict(zip(gaps, totals, strict=True))),
        {name: devices[name] for name in order},
        min(place for _, place in parts if place),
    )


def _place(stack: Stack, gaps: dict[str, Flags], row: int) -> str:
    """Where a row is, and what stands for its missing value: NA may be North America."""
    name = next(name for name, missing in gaps.items() if missing[row])
    cell = stack.cell(row, name)
    return stack.where(row) + (f", where {name!r} is {cell!r}" if cell else "")


def any_of(gaps: dict[str, Flags], rows: int) -> Flags:
    found = np.zeros(rows, bool)
    for missing in gaps.values():
        found |= missing
    return found


def settle_loss(loss: Loss, drop: bool, notes: Notes) -> None:
    if not drop or loss.lost == loss.rows:
        remedy = "Fill them in, or leave columns out with --ignore"
        if loss.lost < loss.rows:
            remedy += f"; or drop those rows with --drop-missing, which leaves {loss.remainder}"
        raise InputError(
            f"Values are missing in {loss.lost:,} of {counted(loss.rows, 'row')}, first at "
            f"{loss.first}. {loss} {remedy}."
        )
    emptied = [name for name, (lost, rows) in loss.by_device.items() if lost == rows > 0]
    heavy = emptied or loss.lost > _HEAVY_LOSS * loss.rows
    (notes.warn if heavy else notes.say)(
        f"Dropped {counted(loss.lost, 'row')} with missing values, which leaves {loss.remainder}. "
        f"{loss}" + (f" No row is left of {some(emptied)}." if emptied else "")
    )

"""What may leave a device that holds its own rows: decided before a label or a sum is sent.

Everything here is collective, and does nothing where the stack has no `min_count`.
"""

from collections.abc import Collection, Mapping

import numpy as np

from fedadmm.arrays import Flags
from fedadmm.data.stack import IGNORE, Column, Labels, Stack
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.network.world import World
from fedadmm.read.names import loose_column

LIFT = "if your rules allow it, lower --min-count (0 lifts every limit)"


def check_named(
    world: World, stack: Stack, predictors: Mapping[str, Column], named: Collection[str]
) -> None:
    """Text may be a patient's number, so it is no predictor unless the user has `named` it."""
    keys = set(map(loose_column, named))
    texts = [name for name, column in predictors.items() if isinstance(column, Labels)]
    with world.together():
        unnamed = [repr(name) for name in texts if loose_column(name) not in keys]
        if unnamed and stack.min_count and len(stack):
            raise InputError(
                f"Text in {some(unnamed, 50)}: as a predictor, its labels would leave the site. "
                f"For each, {IGNORE}; or, if they may leave, name it in --features or "
                "--categorical (in a frame, give it the type 'category')."
            )


def releasable_rows(
    world: World,
    stack: Stack,
    columns: Mapping[str, Column],
    keep: Flags,
    whole: bool,
    notes: Notes,
) -> Flags:
    """Those rows to `keep` that no label or sum would single out."""
    if not (least := stack.min_count):
        return keep
    own = [name for name, n in zip(stack.devices, stack.counts(keep), strict=True) if 0 < n < least]
    if small := sorted(name for part in world.allgather(own) for name in part):
        raise InputError(
            f"Fewer than {least} rows, which could be worked out from the results: {some(small)}. "
            f"Leave such devices out{f' (--min-rows {least})' * whole}; or, {LIFT}."
        )
    left, causes = keep, []
    while True:  # since withholding a row can make another rare
        rare = {name: _rare(world, stack, column, left) for name, column in columns.items()}
        found = world.max([rows.any() for rows in rare.values()])
        if not found.any():
            break
        causes += [repr(name) for name, so in zip(rare, found, strict=True) if so]
        left = left & ~np.any(list(rare.values()), axis=0)
        left &= (stack.counts(left) >= least)[stack.device]
    if causes:
        withheld, rows = world.sum([(keep & ~left).sum(), keep.sum()]).astype(int).tolist()
        account = (
            f"Withheld {withheld:,} of {counted(rows, 'row')}, for a value of "
            f"{some(dict.fromkeys(causes))} that no device has {least} times. To keep them, merge "
            f"rare labels or {IGNORE}; or, {LIFT}."
        )
        if withheld == rows:
            raise InputError(account)
        notes.warn(account)
    return left


def _rare(world: World, stack: Stack, column: Column, keep: Flags) -> Flags:
    """The rows whose label no device may name, or that all but make up a column's sum."""
    if isinstance(column, Labels):
        named = set().union(*world.allgather(stack.common_labels(column, keep)))
        return keep & ~column.satisfying(named.__contains__)
    counting: Flags = keep & (column != 0)
    return counting & bool(world.sum(counting.sum()) < stack.min_count)

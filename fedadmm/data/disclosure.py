"""What may leave a device that holds its own rows: decided before a label or a sum is sent.

Everything here is collective, and does nothing where the stack has no `min_count`.
"""

from collections.abc import Collection, Mapping

import numpy as np

from fedadmm.arrays import Flags
from fedadmm.data.stack import IGNORE, Column, Labels, Stack
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.read.names import loose_column

LIFT = "if your rules allow it, lower --min-count (0 lifts every limit)"


def check_named(stack: Stack, predictors: Mapping[str, Column], named: Collection[str]) -> None:
    """Text may be a patient's number, so it is no predictor unless the user has `named` it."""
    keys = set(map(loose_column, named))
    texts = [name for name, column in predictors.items() if isinstance(column, Labels)]
    with stack.world.together():
        unnamed = [repr(name) for name in texts if loose_column(name) not in keys]
        if unnamed and stack.min_count and len(stack):
            raise InputError(
                f"Text in {some(unnamed, 50)}: as a predictor, its labels would leave the site. "
                f"For each, {IGNORE}; or, if they may leave, name it in --features or "
                "--categorical (in a frame, give it the type 'category')."
            )


def withhold_rare_rows(stack: Stack, columns: Mapping[str, Column], notes: Notes) -> int:
    """Stop using the rows that a label or a sum would single out. Returns their number."""
    if not (least := stack.min_count):
        return 0
    own = [name for name, n in zip(stack.devices, stack.counts(), strict=True) if 0 < n < least]
    if small := sorted(name for part in stack.world.allgather(own) for name in part):
        raise InputError(
            f"Fewer than {least} rows, which could be worked out from the results: {some(small)}. "
            f"Leave such devices out{f' (--min-rows {least})' * stack.whole}; or, {LIFT}."
        )
    rows, causes = stack.total(stack.keep), dict[str, Flags]()
    # Withholding a row can make another rare.
    while rare := {n: so for n in columns if stack.total(so := _rare(stack, columns[n]))}:
        causes |= rare
        stack.keep &= ~np.any(list(rare.values()), axis=0)
        stack.keep &= (stack.counts() >= least)[stack.device]
    if withheld := rows - stack.total(stack.keep):
        account = (
            f"Withheld {withheld:,} of {counted(rows, 'row')}, for a value of "
            f"{some(map(repr, causes))} that no device has {least} times. To keep them, merge "
            f"rare labels or {IGNORE}; or, {LIFT}."
        )
        if withheld == rows:
            raise InputError(account)
        notes.warn(account)
    return withheld


def _rare(stack: Stack, column: Column) -> Flags:
    """The rows whose label no device may name, or that all but make up a column's sum."""
    if isinstance(column, Labels):
        named = set().union(*stack.world.allgather(stack.common_labels(column)))
        return ~column.satisfying(named.__contains__)
    counting: Flags = column != 0
    return counting & (stack.total(counting) < stack.min_count)

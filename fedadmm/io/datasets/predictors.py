"""Agree across ranks on what each predictor is, and build the matrix x."""

import re
from collections.abc import Sequence

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.io.datasets.schema import Predictor
from fedadmm.io.datasets.stack import Column, Labels, Stack
from fedadmm.io.limits import MOST_COLUMNS, check_count, check_memory
from fedadmm.io.names import shown, warn_of_lookalikes
from fedadmm.model.graph import in_device_order
from fedadmm.network.world import World

MOST_LEVELS = 100
"""Of a text column that --categorical does not name."""
_REMEDY = "Leave it out with --ignore; or name it in --categorical to get its indicators."
_TOP_ROWS = 20_000
_BLOCK_CELLS = 1 << 17
_NUMBER_WITH_UNIT = re.compile(r"[^\w\s]?\s?-?[0-9][0-9.,]*\s?[^\w\s+]?|\([0-9.,]+\)")


def read_predictors(
    world: World, stack: Stack, names: Sequence[str], categorical: frozenset[str], keep: Flags
) -> dict[str, Column]:
    """A column is numeric if all ranks hold only numbers in it, and text if they hold none."""
    with world.together():
        for name in names:
            if name not in categorical:
                _refuse_plain_ids(stack, name)
        parsed = {name: stack.numbers(name) for name in names if name not in categorical}
    tallies = [[(~np.isnan(v) & keep).sum(), (bad & keep).sum()] for v, bad in parsed.values()]
    totals = dict(zip(parsed, world.sum(tallies).astype(int).tolist(), strict=True))
    columns: dict[str, Column] = {}
    with world.together():
        for name in names:
            numbers, words = totals.get(name, (0, 1))
            if numbers:
                values, bad = parsed[name]
                others = f" ({words:,} are not)" if words > 1 else ""
                stack.refuse(
                    bad & keep,
                    name,
                    f"that is not a number, as {counted(numbers, 'other cell')} of the column "
                    f"{'is' if numbers == 1 else 'are'}{others}. Correct it; or, if the "
                    "column holds labels, name it in --categorical or --ignore.",
                )
                stack.refuse(np.isinf(values) & keep, name, "give a finite number.")
            columns[name] = stack.labels(name) if words else parsed[name][0]
    return columns


def _refuse_plain_ids(stack: Stack, name: str) -> None:
    """Where the top of a long column shows it to be ids, the rest need not be read."""
    for table in stack.tables[:1]:
        if len(table) > _TOP_ROWS:
            top = table.cells(name).keeping(np.arange(len(table)) < _TOP_ROWS)
            if top.numbers().bad.all() and len(top.labels()[1]) > _TOP_ROWS // 10:
                raise _id_error(name, f"over {_TOP_ROWS // 10:,} different values")


def _id_error(name: str, values: str) -> InputError:
    return InputError(
        f"Column {name!r} is text with {values}: an id, a date or a label rather than a "
        f"predictor. {_REMEDY}"
    )


def agree_on_levels(
    world: World, stack: Stack, name: str, labels: Labels, keep: Flags, asked: bool, notes: Notes
) -> Predictor:
    """The levels of a text column on all ranks. Unless they were `asked` for, refuse ids."""
    own = labels.used(keep)
    most = MOST_COLUMNS if asked else MOST_LEVELS
    tally = [keep.sum(), np.count_nonzero(stack.counts(keep)), _varies_within(stack, labels, keep)]
    rows, devices, varying = world.sum(np.array(tally)).astype(int).tolist()
    too_many = bool(world.max(len(own) > most))  # known before any value leaves its rank
    levels = [] if too_many else sorted(set().union(*world.allgather(own)))
    if asked and (too_many or len(levels) > most):
        raise InputError(f"Column {name!r} has more than {most:,} levels. Leave it out.")
    if not asked and (too_many or len(levels) > min(most, max(rows // 2, 5))):
        count = f"{len(levels):,}" if levels else "too many"
        raise _id_error(name, f"{count} different values in {counted(rows, 'row')}")
    if not asked and not varying and devices == len(levels) > 2:
        raise InputError(
            f"Column {name!r} has one value per device ({some(map(shown, levels), 3)}): another "
            f"name for the devices rather than a predictor. {_REMEDY}"
        )
    if not asked and len(levels) > 1 and all(map(_NUMBER_WITH_UNIT.fullmatch, levels)):
        raise InputError(
            f"Column {name!r} holds {some(map(shown, levels), 3)}. Write them as plain numbers; or "
            "name the column in --categorical to get its indicators, or in --ignore."
        )
    predictor = Predictor(name, tuple(levels := in_device_order(levels)))
    warn_of_lookalikes(levels, f"Levels of {name!r}", notes)
    if len(levels) > 1:
        notes.say(
            f"Column {name!r} became {counted(len(levels) - 1, 'indicator')} "
            f"({some(levels[1:])}) against the baseline {levels[0]}."
        )
    return predictor


def _varies_within(stack: Stack, labels: Labels, keep: Flags) -> bool:
    """Whether any device has two different labels."""
    device, codes = stack.device[keep], labels.codes[keep]
    last = np.zeros(len(stack.devices), np.int64)
    last[device] = codes
    return bool((last[device] != codes).any())


def design_matrix(
    predictors: Sequence[Predictor], columns: dict[str, Column], rows: Ints
) -> Floats:
    """The (len(rows), p) matrix of these `rows`, with indicators in place of labels."""
    starts = np.cumsum([0, *(len(predictor.names) for predictor in predictors)]).tolist()
    remedy = "Leave columns out with --ignore, above all those with many levels."
    check_count(starts[-1], MOST_COLUMNS, "predictors", "The model", remedy)
    check_memory(16 * len(rows) * starts[-1], f"A matrix of {starts[-1]:,} predictors", remedy)
    x = np.zeros((len(rows), starts[-1]))
    numeric = []
    for start, predictor in zip(starts, predictors, strict=False):
        column = columns[predictor.column]
        if isinstance(column, Labels):
            place = {level: start + k for k, level in enumerate(predictor.indicated)}
            at = np.array([place.get(name, -1) for name in column.names], int)[column.codes[rows]]
            x[np.flatnonzero(at >= 0), at[at >= 0]] = 1
        else:
            numeric.append((start, column))
    step = max(_BLOCK_CELLS // max(starts[-1], 1), 1024)  # a block of x stays in the cache
    for first in range(0, len(rows), step):
        block = slice(first, first + step)
        for j, values in numeric:
            x[block, j] = values[rows[block]]
    return x

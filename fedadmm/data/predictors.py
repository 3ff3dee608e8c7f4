"""Agree across ranks on what each predictor is, and build the matrix x."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.data.schema import Predictor, Schema
from fedadmm.data.stack import CATEGORICAL, IGNORE, Column, Labels, Stack
from fedadmm.data.terms import columns_of
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.model.graph import in_device_order
from fedadmm.network.world import World
from fedadmm.read.limits import MOST_COLUMNS, check_count, check_memory
from fedadmm.read.names import loose_column, match_names, shown, warn_of_lookalikes

MOST_LEVELS = 100
"""Of a text column that --categorical does not name."""
_REMEDY = f"Either {IGNORE}; or {CATEGORICAL} to get its indicators."
_BLOCK_CELLS = 1 << 17
_NUMBER_WITH_UNIT = re.compile(r"[^\w\s]?\s?-?[0-9][0-9.,]*\s?[^\w\s+]?|\([0-9.,]+\)")


def read_predictors(
    world: World, stack: Stack, names: Sequence[str], categorical: frozenset[str], keep: Flags
) -> dict[str, Column]:
    """A column is numeric if all ranks hold only numbers in it, and text if they hold none.

    True and false are the numbers 1 and 0.
    """
    declared = world.max([bool(stack.declared(name)) for name in names])
    categorical |= {name for name, so in zip(names, declared, strict=True) if so}
    with world.together():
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
                    f"column holds labels, {CATEGORICAL}, or {IGNORE}.",
                )
                stack.refuse(np.isinf(values) & keep, name, "give a finite number.")
            columns[name] = stack.labels(name) if words else parsed[name][0]
    texts = {n: one for n in parsed if isinstance(one := columns[n], Labels)}
    worded = [set(one.used(keep & ~one.missing())) - {"true", "false"} for one in texts.values()]
    for name, words in zip(texts, world.max(list(map(bool, worded))), strict=True):
        columns[name] = texts[name] if words else texts[name].truth_values()
    return columns


def agree_on_predictors(
    world: World,
    stack: Stack,
    columns: Mapping[str, Column],
    keep: Flags,
    asked: Collection[str],
    baselines: Mapping[str, str],
    notes: Notes,
) -> tuple[Predictor, ...]:
    """What each column is on all ranks. `baselines` are the first levels that the user chose."""
    found, declared = [], {}
    for name, column in columns.items():
        levels = None
        if isinstance(column, Labels):
            ordered = bool(world.max(bool(stack.declared(name))))
            levels = _levels(world, stack, name, column, keep, name in asked, ordered, notes)
            order = [level for level in stack.declared(name) if level in levels]
            declared[name] = next(filter(None, world.allgather(order)), [])
        found.append(Predictor(name, levels))
    predictors, chosen = with_baselines(found, baselines), set(map(loose_column, baselines))
    for one in predictors:
        report_indicators(one, notes)
        if one.levels and loose_column(one.column) not in chosen:
            first = next(iter(declared[one.column]), one.levels[0])
            if first != one.levels[0]:
                notes.warn(
                    f"The baseline of {one.column!r} is {one.levels[0]!r}, the first in sorted "
                    f"order, though its declared order puts {first!r} first; "
                    f"--baseline={shlex.quote(f'{one.column}={first}')} takes that."
                )
    return predictors


def with_baselines(
    predictors: Sequence[Predictor], baselines: Mapping[str, str]
) -> tuple[Predictor, ...]:
    """With these levels of these columns first."""
    moved = list(predictors)
    places = {loose_column(one.column): j for j, one in enumerate(moved) if one.levels}
    for name, level in baselines.items():
        if (j := places.get(loose_column(name))) is None:
            raise InputError(f"--baseline names {name!r}, which is no predictor with levels.")
        levels = list(moved[j].levels or ())
        if (at := int(match_names([level], levels)[0])) < 0:
            raise InputError(f"--baseline is {level!r}, but {name!r} holds {some(levels, 12)}.")
        moved[j] = Predictor(moved[j].column, (levels.pop(at), *levels))
    return tuple(moved)


def _levels(
    world: World,
    stack: Stack,
    name: str,
    labels: Labels,
    keep: Flags,
    asked: bool,
    declared: bool,
    notes: Notes,
) -> tuple[str, ...]:
    """Unless its levels were `asked` for, doubt a column of ids: mere text is refused."""
    own = stack.common_labels(labels, keep & ~labels.missing())
    most = MOST_COLUMNS if asked else MOST_LEVELS
    tally = [keep.sum(), np.count_nonzero(stack.counts(keep)), _varies_within(stack, labels, keep)]
    rows, devices, varying = world.sum(np.array(tally)).astype(int).tolist()
    too_many = bool(world.max(len(own) > most))  # known before any value leaves its rank
    levels = [] if too_many else in_device_order(set().union(*world.allgather(own)))
    too_many |= len(levels) > most
    if asked and too_many:
        raise InputError(f"Column {name!r} has more than {most:,} levels. Leave it out.")
    doubt, examples = "", some(map(shown, levels), 3)
    if too_many or len(levels) > max(rows // 2, 5):
        count = f"{len(levels):,}" if levels else "too many"
        doubt = (
            f"Column {name!r} is text with {count} different values in {counted(rows, 'row')}: an "
            f"id, a date or a label rather than a predictor. {_REMEDY}"
        )
    elif not varying and devices == len(levels) > 2:
        doubt = (
            f"Column {name!r} has one value per device ({examples}): another name for the devices "
            f"rather than a predictor. {_REMEDY}"
        )
    elif not declared and len(levels) > 1 and all(map(_NUMBER_WITH_UNIT.fullmatch, levels)):
        doubt = f"Column {name!r} holds {examples}. Write them as plain numbers. {_REMEDY}"
    if doubt and not asked:
        if too_many or not declared:
            raise InputError(doubt)
        notes.warn(doubt)
    warn_of_lookalikes(levels, f"Levels of {name!r}", notes)
    return tuple(levels)


def report_indicators(one: Predictor, notes: Notes) -> None:
    if one.levels and len(one.levels) > 1:
        notes.say(
            f"Column {one.column!r} became {counted(len(one.indicated), 'indicator')} "
            f"({some(one.indicated)}) against the baseline {one.levels[0]}."
        )


def _varies_within(stack: Stack, labels: Labels, keep: Flags) -> bool:
    """Whether any device has two different labels."""
    device, codes = stack.device[keep], labels.codes[keep]
    last = np.zeros(len(stack.devices), np.int64)
    last[device] = codes
    return bool((last[device] != codes).any())


def design_matrix(
    predictors: Sequence[Predictor], columns: dict[str, Column], rows: Ints
) -> Floats:
    """The (len(rows), p) matrix of these `rows`, with indicators in place of labels.

    Fits, summaries, test rows and predictions all get their terms here.
    """
    starts = np.cumsum([0, *(len(predictor.names) for predictor in predictors)]).tolist()
    _check_size(len(rows), starts[-1])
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


def values_in(x: Floats, predictors: Sequence[Predictor]) -> dict[str, Floats]:
    """Each predictor's numbers in its `design_matrix`, or each row's position among its levels."""
    values, start = {}, 0
    for one in predictors:
        own = x[:, start : (start := start + len(one.names))]
        places = [one.levels.index(level) for level in one.indicated] if one.levels else [1]
        values[one.column] = own @ places
    return values


def formula_matrix(schema: Schema, values: Mapping[str, Floats]) -> Floats:
    _check_size(len(next(iter(values.values()))), len(schema.features))
    return columns_of(schema.formula, schema.levels, values)


def _check_size(rows: int, columns: int) -> None:
    remedy = "Leave columns out, above all those with many levels."
    check_count(columns, MOST_COLUMNS, "predictors", "The model", remedy)
    check_memory(16 * rows * columns, f"A matrix of {columns:,} predictors", remedy)

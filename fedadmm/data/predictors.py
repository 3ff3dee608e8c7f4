"""Agree across ranks on what each predictor is, and build the matrix x."""

import re
import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.data.schema import Predictor, Schema, columns_of
from fedadmm.data.stack import CATEGORICAL, IGNORE, Column, Labels, Stack
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.model.graph import in_device_order
from fedadmm.read.limits import MOST_COLUMNS, check_count, check_memory
from fedadmm.read.names import loose_column, match_names, shown, warn_of_lookalikes

MOST_LEVELS = 100
"""Of a text column that --categorical does not name."""
_REMEDY = f"Either {IGNORE}; or {CATEGORICAL} to get its indicators."
_CORRECT = f"Correct it; or, if the column holds labels, {CATEGORICAL}, or {IGNORE}."
_BLOCK_CELLS = 1 << 17
_NUMBER_WITH_UNIT = re.compile(r"[^\w\s]?\s?-?[0-9][0-9.,]*\s?[^\w\s+]?|\([0-9.,]+\)")


def read_predictors(stack: Stack, predictors: Sequence[Predictor]) -> dict[str, Column]:
    """A column is numeric if all ranks hold only numbers in it, and text if they hold none.

    True and false are the numbers 1 and 0.
    """
    world, keep, names = stack.world, stack.keep, [one.column for one in predictors]
    own = [one.levels == () or bool(stack.declared(one.column)) for one in predictors]
    declared = world.max(own)
    with world.together():
        parsed = {n: stack.numbers(n) for n, so in zip(names, declared, strict=True) if not so}
    tallies = [[(~np.isnan(v) & keep).sum(), (bad & keep).sum()] for v, bad in parsed.values()]
    totals = dict(zip(parsed, world.sum(tallies).astype(int).tolist(), strict=True))
    columns: dict[str, Column] = {}
    with world.together():
        for name in names:
            numbers, words = totals.get(name, (0, 1))
            if numbers:
                values, bad = parsed[name]
                share = f"{numbers:,} of the column's {numbers + words:,} values"
                stack.refuse(bad, name, f"that is not a number, unlike {share}. {_CORRECT}")
                stack.refuse(np.isinf(values), name, "give a finite number.")
            columns[name] = stack.labels(name) if words else parsed[name][0]
    texts = {n: one for n in parsed if isinstance(one := columns[n], Labels)}
    worded = [set(one.used(keep & ~one.missing())) - {"true", "false"} for one in texts.values()]
    for name, words in zip(texts, world.max(list(map(bool, worded))), strict=True):
        columns[name] = texts[name] if words else texts[name].truth_values()
    return columns


def with_levels(
    stack: Stack, schema: Schema, columns: Mapping[str, Column], named: Sequence[str], notes: Notes
) -> tuple[Predictor, ...]:
    """The predictors as all ranks find them. The baselines that are `named` read COL=LEVEL."""
    found = list(schema.predictors)
    for j, one in enumerate(found):
        if isinstance(labels := columns.get(one.column), Labels):
            found[j] = Predictor(one.column, _levels(stack, one, labels, notes))
    predictors = with_baselines(found, named)
    chosen = {loose_column(_split_baseline(pair, found)[0]) for pair in named}
    for one in predictors:
        report_indicators(one, notes)
        if one.levels and loose_column(one.column) not in chosen:
            first = next(iter(stack.declared_order(one.column, one.levels)), one.levels[0])
            if first != one.levels[0]:
                notes.warn(
                    f"The baseline of {one.column!r} is {one.levels[0]!r}, the first in sorted "
                    f"order, though its declared order puts {first!r} first; "
                    f"--baseline={shlex.quote(f'{one.column}={first}')} takes that."
                )
    return predictors


def _split_baseline(pair: str, predictors: Sequence[Predictor]) -> tuple[str, str]:
    """Both the column's name and the level may hold an equals sign."""
    fitting = [one.column for one in predictors if pair.startswith(f"{one.column}=")]
    name = max(fitting, key=len, default=pair.partition("=")[0])
    return name, pair[len(name) + 1 :]


def with_baselines(predictors: Sequence[Predictor], named: Sequence[str]) -> tuple[Predictor, ...]:
    """With the levels first that are `named` as COL=LEVEL."""
    moved = list(predictors)
    places = {loose_column(one.column): j for j, one in enumerate(moved) if one.levels}
    for name, level in (_split_baseline(pair, predictors) for pair in named):
        if (j := places.get(loose_column(name))) is None:
            raise InputError(f"--baseline names {name!r}, which is no predictor with levels.")
        levels = list(moved[j].levels or ())
        if (at := int(match_names([level], levels)[0])) < 0:
            raise InputError(f"--baseline is {level!r}, but {name!r} holds {some(levels, 12)}.")
        moved[j] = Predictor(moved[j].column, (levels.pop(at), *levels))
    return tuple(moved)


def _levels(stack: Stack, one: Predictor, labels: Labels, notes: Notes) -> tuple[str, ...]:
    """Unless its levels were asked for, doubt a column of ids: mere text is refused."""
    world, name, asked = stack.world, one.column, one.levels == ()
    own, most = stack.common_labels(labels), MOST_COLUMNS if asked else MOST_LEVELS
    filled = np.count_nonzero(stack.counts())
    tally = [filled, _varies_within(stack, labels), len(stack.declared(name))]
    rows, (devices, varying, declared) = stack.total(stack.keep), world.sum(np.array(tally))
    too_many = bool(world.max(len(own) > most))  # known before any value leaves its rank
    levels = [] if too_many else in_device_order(set().union(*world.allgather(own)))
    too_many |= len(levels) > most
    if asked and too_many:
        raise InputError(f"Column {name!r} has more than {most:,} levels. Leave it out.")
    doubt, examples = "", some(map(shown, levels), 3)
    if too_many or len(levels) > max(rows // 2, 5):
        count = f"{len(levels):,}" if levels else "too many"
        doubt = f"is text with {count} different values in {counted(rows, 'row')}: an id, a date "
        doubt += "or a label rather than a predictor"
    elif not varying and devices == len(levels) > 2:
        doubt = f"has one value per device ({examples}), and so is another name for the devices"
    elif not declared and len(levels) > 1 and all(map(_NUMBER_WITH_UNIT.fullmatch, levels)):
        doubt = f"holds {examples}. Write them as plain numbers"
    if doubt and not asked:
        doubt = f"Column {name!r} {doubt}. {_REMEDY}"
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


def _varies_within(stack: Stack, labels: Labels) -> bool:
    """Whether any device has two different labels."""
    device, codes = stack.device[stack.keep], labels.codes[stack.keep]
    last = np.zeros(len(stack.devices), np.int64)
    last[device] = codes
    return bool((last[device] != codes).any())


def design_matrix(terms: Sequence[Predictor], columns: dict[str, Column], rows: Ints) -> Floats:
    """The (len(rows), p) matrix of these `rows`, with indicators in place of labels.

    Fits, summaries, test rows and predictions all get their terms here.
    """
    starts = np.cumsum([0, *(len(predictor.names) for predictor in terms)]).tolist()
    _check_size(len(rows), starts[-1])
    x = np.zeros((len(rows), starts[-1]))
    numeric = []
    for start, predictor in zip(starts, terms, strict=False):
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

"""Agree across ranks on what each predictor is, build x, and tell of columns that look mistaken."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.data.schema import Predictor, Schema, columns_of
from fedadmm.data.stack import CATEGORICAL, IGNORE, Column, Labels, Stack
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.kernels.risk import ranges
from fedadmm.model.base import Model
from fedadmm.model.graph import in_device_order
from fedadmm.network.world import World
from fedadmm.read.limits import MOST_COLUMNS, check_count, check_memory
from fedadmm.read.names import loose_column, match_names, shown, warn_of_lookalikes

MOST_LEVELS = 100
"""Of a text column that --categorical does not name."""
_REMEDY = f"Either {IGNORE}; or {CATEGORICAL} to get its indicators."
_CORRECT = f"Correct it; or, if the column holds labels, {CATEGORICAL}, or {IGNORE}."
_BLOCK_CELLS = 1 << 17
_NUMBER_WITH_UNIT = re.compile(r"[^\w\s]?\s?-?[0-9][0-9.,]*\s?[^\w\s+]?|\([0-9.,]+\)")
_ENOUGH_ROWS = 10
_LARGEST_LOG = 60  # of an exposure: 1e26
_CLEAR_GAIN = 3  # in log-likelihood
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|fips|geoid|zip|zipcode|postcode|code|key|index|idx|rownum)$)|[a-z](ID|Id)$"
)
_ENTRY_NAME = re.compile(r"(?i)(t|time)?[\W_]?(start|entry|enter|begin)[\W_]?(time)?|(t|time)0")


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


def report_predictors(
    stack: Stack,
    x: Floats,
    y: Floats,
    schema: Schema,
    model: Model,
    named: Sequence[str],
    notes: Notes,
) -> None:
    """Collective. Columns that the user has `named` are not taken for ids."""
    world, features = stack.world, schema.features
    names = [name for one in schema.predictors for name in one.names]
    for name, feature in zip(names, features, strict=True):
        if name != feature:
            notes.say(f"The predictor {name!r} is called {feature!r}, since its name is taken.")
    if model.vector_target:
        return
    if stack.matrix is None:  # an array's constant or repeated column was put there on purpose
        _report_columns(world, x, features, set(map(loose_column, named)), notes)
    copies = world.max([_differing(x, y), _differing(x, 1 - y)]).min(axis=0) == 0  # or reversed
    if world.sum(len(y)) >= _ENOUGH_ROWS and copies.any():
        (notes.mistake if stack.matrix is None else notes.warn)(
            f"The target under another name: {some(map(repr, compress(features, copies)))}. A "
            f"model with such a predictor predicts nothing; {IGNORE}."
        )
    if model.censored and "entry" not in schema.roles:
        _report_entries(world, x, y, features, notes)
    if model.quadratic and model.linear_predictor and not world.max(((y != 0) & (y != 1)).any()):
        notes.say(
            f"{schema.target[0]!r} holds only 0 and 1, and is fitted by least squares. To model "
            "its probability, add --model logistic."
        )


def _report_columns(
    world: World, x: Floats, features: Sequence[str], named: set[str], notes: Notes
) -> None:
    low, high = ranges(np.array([0, len(x)]), x)[:, 0]
    with np.errstate(over="ignore", invalid="ignore"):
        own_sums, rows = np.einsum("ij->j", x), float(world.sum(len(x)))
        means = world.sum(own_sums) / rows
        # The extremes are values of single rows, so only what they show is sent.
        reach, half = np.maximum(high - means, means - low) * bool(len(x)), (rows - 1) / 2
        spread = (high > low) | (reach > 1e-12 * np.abs(means))
        shows = [spread, reach >= 1, reach == half, reach > half]
        varies, wide, reaches, exceeds = world.max(shows) > 0
    counting = reaches & ~exceeds & (rows >= _ENOUGH_ROWS)
    if constant := list(compress(features, ~varies)):
        notes.warn(
            f"The same in every row: {some(map(repr, constant))}. Such a predictor is kept, but "
            "the data cannot tell its coefficient from the intercept."
        )
    copies = defaultdict(list)
    for j, key in enumerate(zip(*world.allgather(_first_copies(x, own_sums)), strict=True)):
        if varies[j]:
            copies[key].append(repr(features[j]))
    if equal := [" = ".join(names) for names in copies.values() if len(names) > 1]:
        notes.warn(
            f"Equal in every row: {some(equal)}. These predictors are kept, but the data determine "
            f"only the sum of their coefficients. If one is a mere copy, {IGNORE}."
        )
    unnamed = [j for j, name in enumerate(features) if loose_column(name) not in named]
    suspects = [j for j in unnamed if wide[j] and (counting[j] or _ID_NAME.search(features[j]))]
    fractional = world.max([(x[:, j] % 1).any() for j in suspects])
    if ids := [j for j, no in zip(suspects, fractional, strict=True) if not no]:
        plain = any(counting[j] and _ID_NAME.search(features[j]) for j in ids)
        (notes.mistake if plain else notes.warn)(
            f"Taken for a numeric predictor, but like an id or a row number: "
            f"{some(repr(features[j]) for j in ids)}. If so, {IGNORE}."
        )


def _report_entries(world: World, x: Floats, y: Floats, names: Sequence[str], notes: Notes) -> None:
    """Tell of predictors that precede every time y, and are named as entries or continue a row."""
    late = x[1:] > 0
    counts = [(x > y[:, None]).sum(0), late.sum(0), (late & (x[1:] == y[:-1, None])).sum(0)]
    for name, (after, begun, continued) in zip(names, world.sum(counts).T, strict=True):
        if not after and (_ENTRY_NAME.fullmatch(name) or continued > 0.9 * begun > _ENOUGH_ROWS):
            notes.mistake(
                f"Taken for a predictor, but like the time at which each row comes under risk: "
                f"{name!r}. If so, give it as --entry; or {IGNORE}."
            )


def check_offset(world: World, y: Floats, offset: Floats, what: str, notes: Notes) -> None:
    """Tell an exposure that was not logged: the counts then follow it, and not its exponential."""
    own = [(offset < 0).any(), (offset > _LARGEST_LOG).any(), (offset <= 4).any()]
    negative, huge, small = world.max(own)
    doubt = (
        f"{what} looks like an exposure that was not logged. Give it as --exposure instead, or "
        "give its logarithm."
    )
    if huge and not negative:
        raise InputError(doubt)
    if negative or world.max(y[offset == 0].any()):
        return
    y, offset = y[offset > 0], offset[offset > 0]
    rows, total, fractions = world.sum([len(y), y.sum(), (offset % 1).sum()])
    if not total:
        return
    # Logs of large exposures span a narrow range, in which a rate that falls with the exposure
    # would pass for this mistake. So there the counts must not follow half the offset either.
    rival = 1.0 if small else 0.5
    etas = np.array([np.log(offset), offset, rival * offset])
    means = np.exp(etas) * (total / world.sum(np.exp(etas).sum(axis=1)))[:, None]
    loglik = world.sum(np.log(means) @ y)
    dispersion = max(world.sum(((y - means[0]) ** 2 / means[0]).sum()) / rows, 1)
    gain = (loglik[0] - loglik[1:].max()) / dispersion
    if gain > (_CLEAR_GAIN if fractions else 1e-6):  # a logarithm is seldom a whole number
        notes.warn(doubt)


def _differing(x: Floats, y: Floats) -> list[bool]:
    """For each column, whether it differs from `y`. One weighted sum settles that for most."""
    weights = np.linspace(1, 2, len(y)) ** 0.5
    with np.errstate(over="ignore", invalid="ignore"):
        apart = np.abs(weights @ x - weights @ y) > 1e-9 * (weights @ np.abs(y))
    return [so or not np.array_equal(x[:, j], y) for j, so in enumerate(apart.tolist())]


def _first_copies(x: Floats, sums: Floats) -> list[int]:
    """For each column, the first that equals it. Only columns with equal sums are compared."""
    shared, first = Counter(sums.tolist()), dict[int, int]()
    return [
        first.setdefault(hash((x[:, j] + 0.0).tobytes()), j) if shared[total] > 1 else j
        for j, total in enumerate(sums.tolist())
    ]

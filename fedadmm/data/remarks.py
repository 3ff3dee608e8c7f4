"""Report columns that are likely mistakes: constants, copies, ids, the target, an exposure."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.data.schema import Schema
from fedadmm.data.stack import IGNORE, Stack
from fedadmm.errors import InputError, Notes, some
from fedadmm.kernels.risk import ranges
from fedadmm.model.base import Model
from fedadmm.network.world import World
from fedadmm.read.names import loose_column

_ENOUGH_ROWS = 10
_LARGEST_LOG = 60  # of an exposure: 1e26
_CLEAR_GAIN = 3  # in log-likelihood
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|fips|geoid|zip|zipcode|postcode|code|key|index|idx|rownum)$)|[a-z](ID|Id)$"
)
_ENTRY_NAME = re.compile(r"(?i)(t|time)?[\W_]?(start|entry|enter|begin)[\W_]?(time)?|(t|time)0")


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

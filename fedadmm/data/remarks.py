"""Report columns that are likely mistakes: constants, copies, ids, the target, an exposure."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.data.stack import IGNORE
from fedadmm.errors import InputError, Notes, some
from fedadmm.network.world import World

_ENOUGH_ROWS = 10
_FOLD = 64
_LARGEST_LOG = 60  # of an exposure: 1e26
_CLEAR_GAIN = 3  # in log-likelihood
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|fips|geoid|zip|zipcode|postcode|code|key|index|idx|rownum)$)|[a-z](ID|Id)$"
)
_ENTRY_NAME = re.compile(r"(?i)(t|time)?[\W_]?(start|entry|enter|begin)[\W_]?(time)?|(t|time)0")


def report_columns(
    world: World,
    x: Floats,
    features: Sequence[str],
    chosen: Collection[str],
    notes: Notes,
) -> None:
    """Columns that the user has `chosen` by name are not taken for ids."""
    high, low = _by_column(np.maximum, x, -np.inf), _by_column(np.minimum, x, np.inf)
    with np.errstate(over="ignore", invalid="ignore"):
        own_sums, rows = _by_column(np.add, x, 0.0), float(world.sum(len(x)))
        means = world.sum(own_sums) / rows
        # The extremes are values of single rows, so only what they show is sent.
        reach = np.maximum(high - means, means - low)
        varies, wide, reaches, exceeds = world.max(
            [
                (high > low) | (reach > 1e-12 * np.abs(means)),
                reach >= 1,
                reach == (rows - 1) / 2,
                reach > (rows - 1) / 2,
            ]
        ).astype(bool)
    counting = reaches & ~exceeds & (rows >= _ENOUGH_ROWS)
    if constant := [name for name, so in zip(features, varies, strict=True) if not so]:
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
    suspects = [
        j
        for j, name in enumerate(features)
        if name not in chosen and wide[j] and (counting[j] or _ID_NAME.search(name))
    ]
    fractional = world.max([(x[:, j] % 1).any() for j in suspects])
    if ids := [j for j, no in zip(suspects, fractional, strict=True) if not no]:
        plain = any(counting[j] and _ID_NAME.search(features[j]) for j in ids)
        (notes.mistake if plain else notes.warn)(
            f"Taken for a numeric predictor, but like an id or a row number: "
            f"{some(repr(features[j]) for j in ids)}. If so, {IGNORE}."
        )


def report_leaks(
    world: World, x: Floats, y: Floats, features: Sequence[str], tell: Callable[[str], None]
) -> None:
    """Tell of predictors that are the target under another name, or its classes reversed."""
    differing = world.max([_differing(x, y), _differing(x, 1 - y)])
    leaks = [name for j, name in enumerate(features) if not differing[:, j].all()]
    if world.sum(len(y)) >= _ENOUGH_ROWS and leaks:
        tell(
            f"The target under another name: {some(map(repr, leaks))}. A model with such a "
            f"predictor predicts nothing; {IGNORE}."
        )


def report_entries(
    world: World, x: Floats, y: Floats, features: Sequence[str], notes: Notes
) -> None:
    """Tell of predictors that precede every time y, and are named as entries or continue a row."""
    late = x[1:] > 0
    counts = [(x > y[:, None]).sum(0), late.sum(0), (late & (x[1:] == y[:-1, None])).sum(0)]
    for name, (after, begun, continued) in zip(features, world.sum(counts).T, strict=True):
        if not after and (_ENTRY_NAME.fullmatch(name) or continued > 0.9 * begun > _ENOUGH_ROWS):
            notes.mistake(
                f"Taken for a predictor, but like the time at which each row comes under risk: "
                f"{name!r}. If so, give it as --entry; or {IGNORE}."
            )


def check_offset(world: World, y: Floats, offset: Floats, what: str, notes: Notes) -> None:
    """Tell an exposure that was not logged: the counts then follow it, and not its exponential."""
    negative, huge, small = world.max(
        [(offset < 0).any(), (offset > _LARGEST_LOG).any(), (offset <= 4).any()]
    )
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


def _by_column(join: np.ufunc, x: Floats, initial: float) -> Floats:
    """Reduce many rows at a time: NumPy is several times slower on short ones."""
    count, p = len(x) // _FOLD, x.shape[1]
    folded = join.reduce(x[: count * _FOLD].reshape(count, _FOLD * p), initial=initial)
    return np.asarray(join.reduce(np.vstack([folded.reshape(_FOLD, p), x[count * _FOLD :]])))


def _differing(x: Floats, y: Floats) -> list[bool]:
    """For each column, whether it differs from `y`. The first rows settle that for most."""
    early = (x[:100] != y[:100, None]).any(axis=0).tolist()
    return [differs or not np.array_equal(x[:, j], y) for j, differs in enumerate(early)]


def _first_copies(x: Floats, sums: Floats) -> list[int]:
    """For each column, the first that equals it. Only columns with equal sums are compared."""
    shared = Counter(sums.tolist())
    first: dict[Hashable, int] = {}
    return [
        first.setdefault(_digest(x[:, j]) if shared[total] > 1 else j, j)
        for j, total in enumerate(sums.tolist())
    ]


def _digest(values: Floats) -> bytes:
    import hashlib

    return hashlib.blake2b((values + 0.0).data).digest()

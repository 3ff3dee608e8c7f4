"""Report columns that are likely mistakes: constants, copies, ids, the target, an exposure."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence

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


def report_columns(
    world: World,
    x: Floats,
    features: Sequence[str],
    chosen: Collection[str],
    notes: Notes,
) -> None:
    """All of them are kept. Those that the user has `chosen` by name are not taken for ids."""
    high = world.max(_by_column(np.maximum, x, -np.inf))
    low = -world.max(-_by_column(np.minimum, x, np.inf))
    with np.errstate(over="ignore", invalid="ignore"):
        own_sums = _by_column(np.add, x, 0.0)
        sums, rows = world.sum(own_sums), float(world.sum(len(x)))
        counting = (high - low + 1 == rows) & (sums == rows * (high + low) / 2)
        counting &= rows >= _ENOUGH_ROWS
    if constant := [name for name, same in zip(features, high == low, strict=True) if same]:
        notes.warn(
            f"The same in every row: {some(map(repr, constant))}. Such a predictor is kept, but "
            "the data cannot tell its coefficient from the intercept."
        )
    copies = defaultdict(list)
    for j, key in enumerate(zip(*world.allgather(_first_copies(x, own_sums)), strict=True)):
        if high[j] > low[j]:
            copies[key].append(repr(features[j]))
    if equal := [" = ".join(names) for names in copies.values() if len(names) > 1]:
        notes.warn(
            f"Equal in every row: {some(equal)}. These predictors are kept, but the data determine "
            f"only the sum of their coefficients. If one is a mere copy, {IGNORE}."
        )
    suspects = [
        j
        for j, name in enumerate(features)
        if name not in chosen and high[j] - low[j] > 1 and (counting[j] or _ID_NAME.search(name))
    ]
    fractional = world.max([(x[:, j] % 1).any() for j in suspects])
    if ids := [features[j] for j, no in zip(suspects, fractional, strict=True) if not no]:
        notes.warn(
            f"Taken for a numeric predictor, but like an id or a row number: "
            f"{some(map(repr, ids))}. If so, {IGNORE}."
        )


def report_leaks(world: World, x: Floats, y: Floats, features: Sequence[str], notes: Notes) -> None:
    """Warn of predictors that are the target under another name, or its classes reversed."""
    differing = world.max([_differing(x, y), _differing(x, 1 - y)])
    leaks = [name for j, name in enumerate(features) if not differing[:, j].all()]
    if world.sum(len(y)) >= _ENOUGH_ROWS and leaks:
        notes.warn(
            f"The target under another name: {some(map(repr, leaks))}. A model with such a "
            f"predictor predicts nothing; {IGNORE}."
        )


def check_offset(world: World, y: Floats, offset: Floats, what: str, notes: Notes) -> None:
    """Tell an exposure that was not logged: the counts then follow it, and not its exponential."""
    low, high = np.array([-1, 1]) * world.max([-offset.min(initial=np.inf), offset.max(initial=0)])
    doubt = (
        f"{what} runs from {low:g} to {high:g}, and looks like an exposure that was not logged. "
        "Give it as --exposure instead, or give its logarithm."
    )
    if low >= 0 and high > _LARGEST_LOG:
        raise InputError(doubt)
    if low < 0 or low == high or world.max(y[offset == 0].any()):
        return
    y, offset = y[offset > 0], offset[offset > 0]
    rows, total, fractions = world.sum([len(y), y.sum(), (offset % 1).sum()])
    if not total:
        return
    # Logs of large exposures span a narrow range, in which a rate that falls with the exposure
    # would pass for this mistake. So there the counts must not follow half the offset either.
    rival = 0.5 if low > 4 else 1.0
    etas = np.array([np.log(offset), offset - high, rival * (offset - high)])
    means = np.exp(etas) * (total / world.sum(np.exp(etas).sum(axis=1)))[:, None]
    loglik = world.sum(np.log(means) @ y)
    dispersion = max(world.sum(((y - means[0]) ** 2 / means[0]).sum()) / rows, 1)
    gain = (loglik[0] - loglik[1:].max()) / dispersion
    if gain > (_CLEAR_GAIN if fractions else 0):  # a logarithm is seldom a whole number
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

"""The response, and the other columns that are not predictors."""

import shlex

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import InputError, Notes, some
from fedadmm.io.datasets.stack import Labels, Stack
from fedadmm.io.names import shown
from fedadmm.network.world import World

_YES = {"1", "true", "t", "yes", "y", "positive", "pos", "+", "case", "success", "present"}
_NO = {"0", "false", "f", "no", "n", "negative", "neg", "-", "control", "failure", "absent", "none"}
_SHOWN_CLASSES = 6


def strict_numbers(stack: Stack, name: str, keep: Flags, problem: str) -> Floats:
    """A column that must be numeric, with NaN where it is missing."""
    values, bad = stack.numbers(name)
    stack.refuse((bad | np.isinf(values)) & keep, name, problem)
    return values


def class_key(label: str) -> str:
    """``Yes`` and ``yes`` are one class, and so are ``1``, ``+1`` and ``1.0``."""
    try:
        return f"{float(label.replace(',', '.').replace('−', '-')) + 0:.15g}"
    except ValueError:
        return label.casefold()


def agree_on_classes(
    world: World,
    stack: Stack,
    name: str,
    labels: Labels,
    keep: Flags,
    positive: str | None,
    notes: Notes,
) -> tuple[str, str]:
    """The labels that stand for 0 and 1."""
    counts = np.bincount(labels.codes[keep], minlength=len(labels.names))
    own: dict[str, tuple[int, str]] = {}
    for k in np.flatnonzero(counts)[:1000]:
        count, label = own.get(key := class_key(labels.names[k]), (0, labels.names[k]))
        own[key] = count + int(counts[k]), min(label, labels.names[k])
    seen: dict[str, tuple[int, str]] = {}
    for part in world.allgather(dict(sorted(own.items(), key=lambda i: -i[1][0])[:_SHOWN_CLASSES])):
        for key, (count, label) in part.items():
            before, other = seen.get(key, (0, label))
            seen[key] = before + count, min(label, other)
    keys = sorted(seen, key=lambda key: (-seen[key][0], key))
    if len(keys) > 2:
        with world.together():
            stack.refuse(
                labels.satisfying(lambda label: class_key(label) not in keys[:2]) & keep,
                name,
                f"a logistic model takes two labels, and the commonest are {seen[keys[0]][1]!r} "
                f"and {seen[keys[1]][1]!r}. Correct the column, or choose another --model.",
            )
    if len(keys) < 2:
        raise InputError(
            f"Column {name!r} is {shown(seen[keys[0]][1])} in every row; a logistic model needs "
            "both classes. Check --target."
        )
    keys.sort(key=_positiveness)
    if positive is not None:
        if class_key(positive) not in keys:
            held = some(repr(seen[key][1]) for key in keys)
            raise InputError(f"--positive is {positive!r}, but column {name!r} holds {held}.")
        keys.sort(key=lambda key: key == class_key(positive))
    zero, one = (seen[key][1] for key in keys)
    if keys != ["0", "1"]:
        advice = "" if positive else f"; --positive={shlex.quote(zero)} reverses that"
        notes.say(f"The positive class of {name!r} is {one!r}, against {zero!r}{advice}.")
    return zero, one


def _positiveness(key: str) -> tuple[float, str]:
    """Yes goes after no, a larger number after a smaller, and other labels by the alphabet."""
    try:
        return float(key), key
    except ValueError:
        denial = key in _NO or key.startswith(("no ", "not ", "non", "no_", "not_"))
        return (key in _YES) - denial, key


def group_codes(world: World, labels: Labels, rows: Ints) -> Ints:
    """Number the labels of these `rows` alike on all ranks. Only hashes of them are exchanged."""
    import hashlib

    digests = (hashlib.blake2b(name.encode(), digest_size=8).digest() for name in labels.names)
    hashes = np.frombuffer(b"".join(digests), "<i8")
    codes = labels.codes[rows]
    used = hashes[np.bincount(codes, minlength=len(hashes)) > 0]
    everyone = np.unique(np.concatenate(world.allgather(np.sort(used))))
    return np.searchsorted(everyone, hashes)[codes]

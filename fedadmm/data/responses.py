"""Responses in a table that are no plain numbers: classes, proportions and events. Collective."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.data.stack import Labels, Stack
from fedadmm.errors import InputError, some
from fedadmm.model.responses import MOST_CLASSES, check_classes
from fedadmm.network.world import World

_EVENT, _CENSORED = {"1", "true", "t", "yes", "y"}, {"0", "false", "f", "no", "n"}


def class_key(label: str) -> str:
    """``Yes`` and ``yes`` are one class, and so are ``1``, ``+1`` and ``1.0``."""
    try:
        return f"{float(label.replace(',', '.').replace('−', '-')) + 0:.15g}"
    except ValueError:
        return label.casefold()


def read_proportions(world: World, stack: Stack, name: str, keep: Flags) -> Floats | None:
    """A column of numbers of which some lie between 0 and 1. None if it may hold two labels."""
    values, bad = stack.numbers(name)
    between, words = world.max([(keep & (values > 0) & (values < 1)).any(), (keep & bad).any()])
    if words or not between:
        return None
    with world.together():
        stack.refuse(keep & (np.abs(values - 0.5) > 0.5), name, "a proportion is from 0 to 1.")
    return values


def read_classes(
    world: World, name: str, labels: Labels, keep: Flags, whole: bool = True
) -> tuple[Floats, tuple[str, ...]]:
    """Each row's position among the classes of all ranks, and those. A `whole` has two or more."""
    spelled, _ = _tally(world, labels, keep)
    classes = in_class_order(spelled.values())
    if whole or len(classes) > 1:
        check_classes(classes, f"Column {name!r}")
    place = {class_key(label): k for k, label in enumerate(classes)}
    codes = np.array([place.get(class_key(label), 0) for label in labels.names], np.float64)
    return codes[labels.codes], classes


def in_class_order(labels: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(labels, key=lambda label: (_value(class_key(label)), label)))


def read_events(
    world: World,
    stack: Stack,
    name: str,
    labels: Labels,
    keep: Flags,
    positive: str | None,
    whole: bool = True,
) -> tuple[Floats, tuple[str, str] | None]:
    """1 for an event and 0 if censored; and the two labels, unless they are those numbers.

    Which of two other labels is the event is never guessed: 1 and 2 are used either way round.
    """
    spelled, counts = _tally(world, labels, keep)
    events, censored = _EVENT, _CENSORED
    problem = (
        "give 1 (or yes) for an event and 0 (or no) for a censored time. If the column has two "
        "other labels, name the event's with --positive."
    )
    if positive is not None:
        events = {class_key(positive)}
        if whole and not events <= set(spelled):
            held = some(map(repr, spelled.values()))
            raise InputError(f"--positive is {positive!r}, but column {name!r} holds {held}.")
        censored = set([key for key, _ in counts.most_common() if key not in events][:1])
        two = " and ".join(repr(spelled[key]) for key in (*censored, *events) if key in spelled)
        problem = f"an event column has two values, here {two}. Mark other endings as censored."
    with world.together():
        known = labels.satisfying(lambda label: class_key(label) in events | censored)
        stack.refuse(keep & ~known, name, problem)
    zero, one = (
        next((spelled[key] for key in spelled if key in side), default)
        for side, default in ((censored, "0"), (events, positive or "1"))
    )
    event = labels.satisfying(lambda label: class_key(label) in events).astype(np.float64)
    return event, None if (zero, one) == ("0", "1") else (zero, one)


def _tally(world: World, labels: Labels, keep: Flags) -> tuple[dict[str, str], Counter[str]]:
    """By `class_key`, over all ranks: one spelling of each label, and the number of its rows."""
    rows = np.bincount(labels.codes[keep], minlength=len(labels.names))
    own = [(labels.names[k], int(rows[k])) for k in np.flatnonzero(rows)[: 4 * MOST_CLASSES]]
    spelled, counts = dict[str, str](), Counter[str]()
    for label, count in sorted(pair for part in world.allgather(own) for pair in part):
        spelled.setdefault(class_key(label), label)
        counts[class_key(label)] += count
    return spelled, counts


def _value(key: str) -> float:
    """Numbers come first, by size."""
    try:
        return float(key)
    except ValueError:
        return np.inf

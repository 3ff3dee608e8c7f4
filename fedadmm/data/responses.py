"""The target and the columns of the other roles. What tallies labels is collective.

Subjects and periods become numbers that mean something only within a device. None is sent.
"""

import re
import shlex
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from datetime import datetime
from itertools import product
from typing import Any

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.data.stack import Column, Labels, Stack
from fedadmm.errors import InputError, Notes, some
from fedadmm.model.base import Model
from fedadmm.model.cox import TIED
from fedadmm.options.reading import ROLES
from fedadmm.read.names import shown

MOST_CLASSES = 100
_EVENT, _CENSORED = {"1", "true", "t", "yes", "y"}, {"0", "false", "f", "no", "n"}
_YES = _EVENT | {"positive", "pos", "+", "case", "success", "present"}
_NO = _CENSORED | {"negative", "neg", "-", "control", "failure", "absent", "none"}
_DAYS = ["%d-%m", "%m-%d", "%m", "%d-%b", "%b-%d", "%b", "%d-%B", "%B-%d", "%B"]
_DATES = ["%Y-%m-%d", "%Y-%b", "%b", "%B", "%d%b%Y", *map("-".join, product(_DAYS, ["%Y", "%y"]))]
_TIMES = ["", "%H:%M", "%H:%M:%S", "%I:%M-%p", "%I:%M:%S-%p"]


def read_roles(stack: Stack, names: Mapping[str, str], model: Model) -> dict[str, Column]:
    """The columns that `names` has for some `ROLES`, and for "y" if the target is a number.

    Missing values pass.
    """
    labels: dict[str, Column] = {}
    numbers: dict[str, Floats] = {}
    for role, name in names.items():
        if role == "y":
            hint = " If the column holds two labels, use --model logistic."
            hint = "" if model.binary or model.censored else hint
            numbers[role] = stack.finite_numbers(name, f"give a finite number.{hint}")
        elif ROLES[role].holds in ("events", "groups"):
            labels[role] = stack.labels(name)
        elif ROLES[role].holds == "times":
            numbers[role] = read_periods(stack, name)
        else:
            numbers[role] = stack.finite_numbers(name)
            if ROLES[role].negative:
                stack.refuse(numbers[role] < 0, name, ROLES[role].negative)
    for wrong, role, problem in _faults(numbers, names["y"], model) if "y" in numbers else ():
        stack.refuse(wrong, names[role], problem)
    return labels | numbers


def _faults(read: dict[str, Floats], target: str, model: Model) -> Iterator[tuple[Flags, str, str]]:
    """Where the target is impossible for the model or beside another role; whose fault; and why."""
    y = read["y"]
    if model.counts:
        yield y < 0, "y", "a Poisson count cannot be negative."
    if model.censored:
        yield y < 0, "y", "a time cannot be negative."
    if "entry" in read:
        problem = f"an entry must come before the row's {target!r}. Correct it, or drop the row."
        yield read["entry"] >= y * (1 - TIED), "entry", problem
    if "trials" in read:
        yield y < 0, "y", "a number of successes cannot be negative."
        yield y > read["trials"], "y", "there are more successes than trials. Correct one of them."
    elif model.binary:
        problem = "a proportion is from 0 to 1. Counts of successes need --trials."
        yield np.abs(y - 0.5) > 0.5, "y", problem
    if "exposure" in read:
        unexposed = (read["exposure"] == 0) & (y > 0)
        yield unexposed, "exposure", "a count above 0 needs an exposure above 0."


def as_rows(columns: Mapping[str, Any]) -> dict[str, Any]:
    """From the roles' columns to fields of `Rows`.

    Successes become a proportion that weighs as much as its trials, and an exposure an offset.
    """
    fields = {(role in ROLES and ROLES[role].field) or role: columns[role] for role in columns}
    if (trials := fields.pop("trials", None)) is not None:
        fields["y"] = fields["y"] / np.where(trials > 0, trials, 1)
        fields["weight"] = trials * fields.get("weight", 1.0)
    if (exposure := fields.pop("exposure", None)) is not None:
        with np.errstate(divide="ignore"):
            fields["offset"] = np.log(exposure) + fields.get("offset", 0.0)
    return fields


def holds_proportions(stack: Stack, name: str) -> bool:
    """Whether a column is of numbers, some between 0 and 1. Otherwise it may hold two labels."""
    with stack.world.together():
        values, bad = stack.numbers(name)
    return stack.total((values > 0) & (values < 1)) > 0 and not stack.total(bad)


def class_key(label: str) -> str:
    """``Yes`` and ``yes`` are one class, and so are ``1``, ``+1`` and ``1.0``."""
    try:
        return f"{float(label.replace(',', '.').replace('−', '-')) + 0:.15g}"
    except ValueError:
        return label.casefold()


def class_numbers(labels: Labels, classes: tuple[str, ...]) -> Floats:
    """Each row's position among the `classes`, or NaN."""
    alike = {class_key(label): k for k, label in enumerate(classes)}
    exact = {label: k for k, label in enumerate(classes)}
    places = [exact.get(label, alike.get(class_key(label), np.nan)) for label in labels.names]
    return np.array(places, np.float64)[labels.codes]


def in_class_order(labels: Iterable[str]) -> tuple[str, ...]:
    """Numbers come first, by size."""
    return tuple(sorted(labels, key=lambda label: (_value(class_key(label), np.inf), label)))


def several_classes(stack: Stack, name: str, labels: Labels) -> tuple[str, ...]:
    """The classes of all ranks. Data that are whole have two or more."""
    classes = in_class_order(_tally(stack, name, labels).values())
    if stack.whole and len(classes) < 2:
        raise InputError(f"Column {name!r} holds only {some(classes)}; give two classes or more.")
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"Column {name!r} has over {MOST_CLASSES} different values, such as "
            f"{some(classes, 3)}. Join the rare classes or, for a measurement, change the model."
        )
    return classes


def two_classes(
    stack: Stack, name: str, labels: Labels, positive: str | None, notes: Notes
) -> tuple[str, str]:
    """The labels that stand for 0 and 1. Unless the data are whole, one may be empty."""
    spelled = _tally(stack, name, labels, positive)
    if len(keys := list(spelled)) > 2:
        problem = (
            f"a logistic model takes two labels, and the commonest are {spelled[keys[0]]!r} and "
            f"{spelled[keys[1]]!r}. Correct the column. For more classes use --model multinomial; "
            "counts of successes need --trials, and proportions --row-weight."
        )
        _refuse_others(stack, name, labels, keys[:2], problem)
    if len(keys) < 2 and not stack.whole:
        is_one = keys[0] == class_key(positive) if positive else _positiveness(keys[0])[0] > 0
        return ("", spelled[keys[0]]) if is_one else (spelled[keys[0]], "")
    if len(keys) < 2:
        raise InputError(
            f"Column {name!r} is {shown(spelled[keys[0]])} in every row; with one class a logistic "
            "model cannot be fitted. Check the target."
        )
    keys.sort(key=_positiveness)
    if positive is not None:
        _check_positive(name, {key: spelled[key] for key in keys}, positive)
        keys.sort(key=lambda key: key == class_key(positive))
    zero, one = (spelled[key] for key in keys)
    reverse = f"--positive={shlex.quote(zero)}"
    if keys != ["0", "1"]:
        advice = "" if positive else f"; {reverse} reverses that"
        notes.say(f"The positive class of {name!r} is {one!r}, against {zero!r}{advice}.")
    if positive is None and stack.declared_order(name, (zero, one)) == [one, zero]:
        notes.warn(
            f"By its declared order, {zero!r} is the positive class of {name!r}; {reverse} "
            "takes that."
        )
    return zero, one


def check_event_name(name: str, positive: str | None) -> None:
    """CDISC's CNSR is 0 for an event, but in several well-known data sets `cens` is 1 for it."""
    if positive is None and re.search(r"(?i)cnsr|censor|(?<![a-z])cens(?![a-z])|alive", name):
        raise InputError(
            f"By its name, {name!r} may mark the times that are censored. Say which of its values "
            "marks the event: --positive 0 or --positive 1."
        )


def read_events(
    stack: Stack, name: str, labels: Labels, positive: str | None
) -> tuple[Floats, tuple[str, str] | None]:
    """1 for an event and 0 if censored; and the two labels, unless they are those numbers.

    Which of two other labels is the event is never guessed: 1 and 2 are used either way round.
    """
    if not stack.whole:  # a summary holds neither label
        stack = copy(stack)
        stack.guard(0)
    spelled = _tally(stack, name, labels, positive)
    events, censored = _EVENT, _CENSORED
    problem = (
        "give 1 (or yes) for an event and 0 (or no) for a censored time. If the column has two "
        "other labels, name the event's with --positive."
    )
    if positive is not None:
        events = {class_key(positive)}
        if stack.whole:
            _check_positive(name, spelled, positive)
        censored = set([key for key in spelled if key not in events][:1])
        two = " and ".join(repr(spelled[key]) for key in (*censored, *events) if key in spelled)
        problem = f"an event column has two values, here {two}. Mark other endings as censored."
    _refuse_others(stack, name, labels, events | censored, problem)
    zero = next((spelled[key] for key in spelled if key in censored), "0")
    one = next((spelled[key] for key in spelled if key in events), positive or "1")
    event = labels.satisfying(lambda label: class_key(label) in events).astype(np.float64)
    return event, None if (zero, one) == ("0", "1") else (zero, one)


def group_codes(stack: Stack, labels: Labels) -> Ints:
    """Number the labels alike on all ranks, by their hashes."""
    import hashlib

    digests = (hashlib.blake2b(name.encode(), digest_size=8).digest() for name in labels.names)
    hashes = np.frombuffer(b"".join(digests), "<i8")
    if stack.min_count:  # a date is found again from its hash, so none is sent
        return np.asarray(hashes[labels.codes] // 2)
    used = hashes[np.bincount(labels.codes[stack.keep], minlength=len(hashes)) > 0]
    everyone = np.unique(np.concatenate(stack.world.allgather(np.sort(used))))
    return np.searchsorted(everyone, hashes)[labels.codes]


def _tally(stack: Stack, name: str, labels: Labels, positive: str | None = None) -> dict[str, str]:
    """By `class_key`, one spelling of each label of all ranks, the commonest label first.

    A label that is rare on this rank's devices is sent only if it is a mere yes or no.
    """
    known = {*map(class_key, stack.common_labels(labels)), class_key(positive or "1")}
    known |= _YES | _NO
    rows = np.bincount(labels.codes[stack.keep], minlength=len(labels.names))
    commonest = np.argsort(-rows, kind="stable")[: 4 * MOST_CLASSES]
    own = [(labels.names[k], int(rows[k])) for k in commonest if rows[k]]
    own = [(label, count) for label, count in own if class_key(label) in known]
    spelled, counts = dict[str, str](), Counter[str]()
    for label, count in sorted(pair for part in stack.world.allgather(own) for pair in part):
        spelled.setdefault(class_key(label), label)
        counts[class_key(label)] += count
    if stack.min_count > 1:
        problem = (
            f"no device has that label {stack.min_count} times, so it may not leave its site. "
            "Correct it, or the --model; or, if it is the rarer class, name it with --positive."
        )
        _refuse_others(stack, name, labels, spelled, problem)
    return {key: spelled[key] for key, _ in counts.most_common()}


def _refuse_others(stack: Stack, name: str, labels: Labels, keys: Container[str], why: str) -> None:
    with stack.world.together():
        stack.refuse(labels.satisfying(lambda label: class_key(label) not in keys), name, why)


def _check_positive(name: str, spelled: dict[str, str], positive: str) -> None:
    if class_key(positive) not in spelled:
        held = some(map(repr, spelled.values()))
        raise InputError(f"--positive is {positive!r}, but column {name!r} holds {held}.")


def _positiveness(key: str) -> tuple[float, str]:
    """Yes goes after no, a larger number after a smaller, and other labels by the alphabet."""
    denial = key in _NO or key.startswith(("no ", "not ", "non", "no_", "not_"))
    return _value(key, (key in _YES) - denial), key


def _value(key: str, otherwise: float) -> float:
    try:
        return float(key)
    except ValueError:
        return otherwise


def subjects(labels: Labels, order: Ints, starts: Ints) -> Ints:
    """For the rows in `order`, where in its device each one's subject first appears."""
    device = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    cells = device * len(labels.names) + labels.codes[order]
    _, first, same = np.unique(cells, return_index=True, return_inverse=True)
    return np.asarray(first[same] - starts[device])


def read_periods(stack: Stack, name: str) -> Floats:
    """Numbers as they are; for other labels, how many of the device's rows come earlier."""
    values, words = stack.numbers(name)
    if not (words & stack.keep).any():
        return values
    labels = stack.labels(name)
    known = stack.keep & ~labels.missing()
    used, declared = labels.used(known), stack.declared(name)
    keys = [*map(declared.index, used)] if set(used) <= set(declared) else _keys(used)
    problem = "its place in time is not clear. Give numbers, or dates such as 2024-12-31."
    stack.refuse(known & (keys is None), name, problem)
    place = dict(zip(used, _ranks(keys or []), strict=True))
    ranks = np.array([place.get(label, 0) for label in labels.names], np.int64)[labels.codes]
    first = stack.device * len(used)
    ordered = np.sort((first + ranks)[known])
    earlier = np.searchsorted(ordered, first + ranks) - np.searchsorted(ordered, first)
    return np.where(known, earlier, np.nan)


def _keys(labels: list[str]) -> list[Any] | None:
    """What sorts dates and times, or labels that differ in a count. None if that is in doubt."""
    with suppress(ValueError):
        return [datetime.fromisoformat(label).timestamp() for label in labels]
    plain, readings = [re.sub(r"[-/., ]+", "-", label) for label in labels], []
    for form in product([*_DATES, ""], _TIMES):
        with suppress(ValueError):
            pattern = "-".join(filter(None, form))
            readings.append(_ranks([datetime.strptime(label, pattern) for label in plain]))
    if readings:  # 01/02/2024 has two
        return readings[0] if all(one == readings[0] for one in readings) else None
    counts = [sorted(re.findall(r"\d+", label), key=lambda n: len(n) != 4) for label in labels]
    alike = len({re.sub(r"\d+", "0", label.lower()) for label in labels}) == 1
    simple = all(len(one) <= 1 + any(len(n) == 4 for n in one) for one in counts)
    if not (alike and simple) or any(re.search(r"(^|\s)-\d", label) for label in labels):
        return None
    return [tuple(map(int, one)) for one in counts]  # visit 2, or Q3 2021 with its year first


def _ranks(keys: list[Any]) -> list[int]:
    place = {key: k for k, key in enumerate(sorted(set(keys)))}
    return [place[key] for key in keys]

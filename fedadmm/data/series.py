"""Subjects and periods, as numbers that mean something only within a device. None is sent."""

import re
from contextlib import suppress
from datetime import datetime
from itertools import product
from typing import Any

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.data.stack import Labels, Stack

_DAYS = ["%d-%m", "%m-%d", "%m", "%d-%b", "%b-%d", "%b", "%d-%B", "%B-%d", "%B"]
_DATES = ["%Y-%m-%d", "%Y-%b", "%b", "%B", "%d%b%Y", *map("-".join, product(_DAYS, ["%Y", "%y"]))]
_TIMES = ["", "%H:%M", "%H:%M:%S", "%I:%M-%p", "%I:%M:%S-%p"]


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

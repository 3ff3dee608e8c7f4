"""Whether the lines of an edge list have a header, and what its words mean."""

import re
from collections.abc import Collection

from fedadmm.errors import Notes, some
from fedadmm.read.names import match_names, shown
from fedadmm.read.tables.cells import Cells, is_number
from fedadmm.read.tables.grid import Grid

MOST_TITLES = 6
_THING = "(node|vertex|device|site|id|name|label|index|idx)"
_FROM = "(source|src|from|origin|orig|start|ego|focal|sender|parent)"
_TO = "(target|tgt|dst|dest|destination|to|end|alter|neighbou?r|receiver|child)"
_SOURCE = re.compile(f"{_THING}*{_FROM}{_THING}*")
_TARGET = re.compile(f"{_THING}*{_TO}{_THING}*")
_PARTNER = re.compile("neighbou?r|partner|adjacent")
_WEIGHT = re.compile("(edge)?weights?|w|wt|strength|similarity|affinity|value")
_DISTANCE = re.compile("(distance|dist|length|time|timestamp|duration|cost)(km|mi|m|s|ms|min)?|km")


def header_row(grid: Grid, said: str | None, devices: Collection[str], notes: Notes) -> int | None:
    """The row that names the columns, if one does. A table always has one; an edge list may not."""
    is_edge = len(grid.first) > 1 and all(name in devices for name in grid.first[:2])
    if said == "no" or (is_edge and not said) or not len(grid):
        return None
    for i, row in enumerate(grid.top[:MOST_TITLES]):
        if named_ends(row) and (i == 0 or _is_apart(grid, i)):
            return i
    first, *top = grid.top
    if said == "yes" or (len(first) > 2 and not first[0]):
        return 0
    if len(first) < 2 or not top or any(map(is_number, first)):
        return None
    if _is_like_the_others(first, top) or not _is_apart(grid, 0):
        return None
    above_numbers = any(
        all(is_number(row[j]) for row in top if len(row) > j)
        for j in range(min(len(first), max(map(len, top))))
    )
    strangers = bool(devices) and (match_names(first[:2], list(devices)) < 0).all()
    took = f"Took the first line of {grid.path} ({some(map(shown, first))}) for"
    if above_numbers or strangers or _may_name_ends(*first[:2]):
        notes.say(f"{took} a header. If it is an edge, add --graph-header no.")
        return 0
    if not devices:
        notes.say(f"{took} an edge. If it names the columns, add --graph-header yes.")
    return None


def _is_apart(grid: Grid, i: int) -> bool:
    """Whether the first two fields of row `i` are found nowhere below it."""
    below = (Cells(column).labels()[1] for column in grid.below(i).columns[:2])
    return all(map(set(grid.top[i][:2]).isdisjoint, below))


def _is_like_the_others(first: list[str], top: list[list[str]]) -> bool:
    """``site1 site2`` is an edge above ``site3 site4``, and ``a1 a2`` above ``b1 b2``."""
    stem = first[0][:-1]
    numbered_alike = any(row[0].startswith(stem) and row[0][len(stem) :].isalnum() for row in top)
    paired_alike = len(top[0]) > 1 and _may_name_ends(*top[0][:2]) and not is_number(top[0][0])
    return len(first) == 2 and ((bool(stem) and numbered_alike) or paired_alike)


def named_ends(row: list[str]) -> tuple[int, int] | None:
    """The columns that `row` calls source and target, from and to, or the like."""
    words = [_word(name) for name in row]
    sources = [j for j, word in enumerate(words) if _SOURCE.fullmatch(word)]
    targets = [j for j, word in enumerate(words) if _TARGET.fullmatch(word)]
    if sources and targets:
        return min(sources, key=lambda j: len(words[j])), min(targets, key=lambda j: len(words[j]))
    return None


def _may_name_ends(first: str, second: str) -> bool:
    """Whether two fields read like ``node1 node2``, ``state neighbor`` or ``u v``."""
    a, b = _word(first), _word(second)
    if (a, b) in (("u", "v"), ("i", "j")) or _TARGET.fullmatch(b) or _PARTNER.search(b):
        return True
    return len(a) > 1 and a[:-1] == b[:-1] and a[-1] + b[-1] in ("12", "ab", "uv", "ij", "xy")


def names_a_place(header: list[str]) -> bool:
    words = set(map(_word, header))
    return bool(words & {"lat", "latitude"} and words & {"lon", "long", "lng", "longitude"})


def is_weight(name: str) -> bool:
    return bool(_WEIGHT.fullmatch(_word(name)))


def is_distance(name: str) -> bool:
    return bool(_DISTANCE.fullmatch(_word(name)))


def _word(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:60]).lower()

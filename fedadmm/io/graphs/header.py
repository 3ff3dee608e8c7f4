"""Whether an edge list has a header, and which of its columns are the ends and the weight."""

import re
from collections.abc import Collection

import numpy as np

from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.io.graphs.fields import MOST_TITLES, Fields, numbered
from fedadmm.io.names import match_names, shown
from fedadmm.io.tables.cells import is_number

_THING = "(node|vertex|device|site|id|name|label|index|idx)"
_FROM = "(source|src|from|origin|orig|start|ego|focal|sender|parent)"
_TO = "(target|tgt|dst|dest|destination|to|end|alter|neighbou?r|receiver|child)"
_SOURCE = re.compile(f"{_THING}*{_FROM}{_THING}*")
_TARGET = re.compile(f"{_THING}*{_TO}{_THING}*")
_PARTNER = re.compile("neighbou?r|partner|adjacent")
_WEIGHT = re.compile("(edge)?weights?|w|wt|strength|similarity|affinity|value")
_DISTANCE = re.compile("(distance|dist|length|time|timestamp|duration|cost)(km|mi|m|s|ms|min)?|km")
_NUMBERED = re.compile(f"(?:{_THING}+|col|column|var)[12abuvij]?")


def split_header(
    fields: Fields, said: str | None, devices: Collection[str], notes: Notes
) -> tuple[list[str], Fields]:
    """The column names, if there are any, and the rows below them."""
    is_edge = len(fields.first) > 1 and all(name in devices for name in fields.first[:2])
    if said == "no" or (is_edge and not said) or not len(fields):
        return [], fields
    for i in range(min(len(fields), MOST_TITLES)):
        if named_ends(fields.row(i)) and (i == 0 or _is_apart(fields, i)):
            if i:
                notes.say(f"Skipped {counted(i, 'line')} above the header of {fields.path}.")
            return fields.row(i), fields.keeping(slice(i + 1, None))
    first, body = fields.first, fields.keeping(slice(1, None))
    if said == "yes" or (len(first) > 2 and not first[0]):
        return first, body
    if len(first) < 2 or not len(body) or is_number(first[0]) or is_number(first[1]):
        return [], fields
    top = [body.row(i) for i in range(min(len(body), 50))]
    above_numbers = any(
        not is_number(name) and all(is_number(row[j]) for row in top if len(row) > j)
        for j, name in enumerate(first[: max(map(len, top))])
    )
    strangers = bool(devices) and (match_names(first[:2], list(devices)) < 0).all()
    likely = above_numbers or strangers or may_name_ends(*first[:2])
    if _is_like_the_others(first, top) or not _is_apart(fields, 0):
        return [], fields
    took = f"Took the first line of {fields.path} ({some(map(shown, first))}) for"
    if likely:
        notes.say(f"{took} a header. If it is an edge, add --graph-header no.")
        return first, body
    if not devices:
        notes.say(f"{took} an edge. If it names the columns, add --graph-header yes.")
    return [], fields


def _is_apart(fields: Fields, i: int) -> bool:
    """Whether the first two fields of row `i` are found nowhere below it."""
    below = fields.keeping(slice(i + 1, None))
    return set(fields.row(i)[:2]).isdisjoint(numbered(below.column(0), below.column(1))[1])


def _is_like_the_others(first: list[str], top: list[list[str]]) -> bool:
    """``site1 site2`` is an edge above ``site3 site4``, as is any line that ends in a number."""
    stem = first[0][:-1]
    numbered_alike = any(row[0].startswith(stem) and row[0][len(stem) :].isalnum() for row in top)
    paired_alike = len(top[0]) > 1 and may_name_ends(*top[0][:2])
    paired_alike &= not is_number(top[0][0])
    alike = len(first) == 2 and ((bool(stem) and numbered_alike) or paired_alike)
    return alike or any(map(is_number, first[2:]))


def named_columns(fields: Fields, header: list[str], notes: Notes) -> tuple[int, int, int | None]:
    """The columns of the two ends and of the weight."""
    if _has_unnamed_index(fields, header):
        header.insert(0, "")
    named = [j for j, name in enumerate(header) if name and not name.startswith("Unnamed: ")]
    ends = named_ends(header)
    if ends is None and names_a_place(header):
        raise InputError(
            f"{fields.path} holds coordinates, not edges. Build a graph from them: `fedadmm graph "
            f"{fields.path} --device COL --nearest 4 --out FILE`."
        )
    if ends is None:
        possible = [j for j in named if not is_weight(header[j])]
        if (
            len(possible) < 2
            or len(named) > 3
            or not all(_is_measure(fields, j) for j in possible[2:])
        ):
            raise InputError(
                f"It is not clear which columns of {fields.path} are the ends of an edge: "
                f"{some(map(shown, header), 8)}. Call them source and target. If it is an "
                "adjacency matrix, give its rows and columns the same names."
            )
        ends = possible[0], possible[1]
    others = [j for j in named if j not in ends]
    weights = [j for j in others if is_weight(header[j])]
    if not weights and len(others) == 1 and others[0] > max(ends):
        weights = [j for j in others if _is_measure(fields, j) and header[j].lower() != "id"]
    weights = [j for j in weights if not is_distance(header[j])]
    weight = min(weights, key=lambda j: "weight" not in header[j].lower(), default=None)
    if unused := [shown(header[j]) for j in others if j != weight]:
        notes.say(f"Did not use {some(unused)} in {fields.path}; a column 'weight' gives weights.")
    return *ends, weight


def _has_unnamed_index(fields: Fields, header: list[str]) -> bool:
    """R's write.table and pandas' to_csv with spaces put no name above the row numbers."""
    if not len(fields) or (fields.widths != len(header) + 1).any():
        return False
    index = fields.numbers(fields.column(0))
    return index[0] in (0, 1) and bool((np.diff(index) == 1).all())


def _is_measure(fields: Fields, j: int) -> bool:
    return bool(np.isfinite(fields.numbers(fields.column(j)[:100])).any())


def _word(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:60]).lower()


def is_column_name(name: str) -> bool:
    word = _word(name)
    return word in ("u", "i") or any(p.fullmatch(word) for p in (_SOURCE, _TARGET, _NUMBERED))


def named_ends(fields: list[str]) -> tuple[int, int] | None:
    """The columns that `fields` call source and target, from and to, or the like."""
    words = [_word(field) for field in fields]
    sources = [j for j, word in enumerate(words) if _SOURCE.fullmatch(word)]
    targets = [j for j, word in enumerate(words) if _TARGET.fullmatch(word)]
    if sources and targets:
        return min(sources, key=lambda j: len(words[j])), min(targets, key=lambda j: len(words[j]))
    return None


def may_name_ends(first: str, second: str) -> bool:
    """Whether two fields read like ``node1 node2``, ``state neighbor`` or ``u v``."""
    a, b = _word(first), _word(second)
    if (a, b) in (("u", "v"), ("i", "j")) or _TARGET.fullmatch(b) or _PARTNER.search(b):
        return True
    return len(a) > 1 and a[:-1] == b[:-1] and a[-1] + b[-1] in ("12", "ab", "uv", "ij", "xy")


def names_a_place(fields: list[str]) -> bool:
    """Whether `fields` head a table of latitudes and longitudes."""
    words = set(map(_word, fields))
    return bool(words & {"lat", "latitude"} and words & {"lon", "long", "lng", "longitude"})


def is_weight(name: str) -> bool:
    return bool(_WEIGHT.fullmatch(_word(name)))


def is_distance(name: str) -> bool:
    return bool(_DISTANCE.fullmatch(_word(name)))

"""Edge lists: two names a line and perhaps a weight, under a header or not."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow.compute as pc

from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.options.reading import GraphFileOptions
from fedadmm.read.graphs.fields import MOST_TITLES, Fields, numbered
from fedadmm.read.graphs.listing import Listing
from fedadmm.read.graphs.neighbor_lists import adjacency_advice
from fedadmm.read.names import match_names, shown
from fedadmm.read.tables import arrow
from fedadmm.read.tables.cells import is_number

_THING = "(node|vertex|device|site|id|name|label|index|idx)"
_FROM = "(source|src|from|origin|orig|start|ego|focal|sender|parent)"
_TO = "(target|tgt|dst|dest|destination|to|end|alter|neighbou?r|receiver|child)"
_SOURCE = re.compile(f"{_THING}*{_FROM}{_THING}*")
_TARGET = re.compile(f"{_THING}*{_TO}{_THING}*")
_PARTNER = re.compile("neighbou?r|partner|adjacent")
_WEIGHT = re.compile("(edge)?weights?|w|wt|strength|similarity|affinity|value")
_DISTANCE = re.compile("(distance|dist|length|time|timestamp|duration|cost)(km|mi|m|s|ms|min)?|km")
_NUMBERED = re.compile(f"(?:{_THING}+|col|column|var)[12abuvij]?")


def read_edge_list(
    fields: Fields,
    options: GraphFileOptions,
    devices: Collection[str],
    notes: Notes,
    timed: bool = False,
) -> Listing:
    """`timed` says that a fourth field is a time, as in KONECT's files."""
    header, fields = _split_header(fields, options.graph_header, devices, notes)
    if header:
        source, target, weight = _named_columns(fields, header, notes)
        _check_widths(fields, len(header))
    else:
        source, target, weight = 0, 1, 2 if (fields.widths > 2).any() else None
        _check_headless(fields, options, 4 if timed else 3)
        if options.graph_format is None and options.graph_header is None:
            _check_row_numbers(fields, notes)
            _check_line_of_counts(fields, notes)
    (u, v), names = numbered(*_spelled_alike(fields.column(source), fields.column(target)))
    paired = np.ones(len(fields), bool)
    if "" in names:  # a name alone on its line is a node without edges
        gap = names.index("")
        paired = v != gap
        if (wrong := (u == gap) | (~paired & (fields.widths > source + 1))).any():
            raise InputError(
                f"{fields.where(int(wrong.argmax()))}: a name is missing. "
                "Add it, or remove the spare separator."
            )
        _check_lone_names(fields, int((~paired).sum()), int(paired.argmin()), notes)
        names.pop(gap)
        u, v = u - (u > gap), v - (v > gap)
    fields = fields.keeping(paired)
    weights = None
    if weight is not None and not options.ignore_weights and (fields.widths > weight).any():
        weights = fields.weights(weight)
    origin = f"Column {header[weight]!r}" if header and weight is not None else "The third column"
    pairs = np.column_stack([u[paired], v[paired]])
    return Listing("edge list", names, pairs, weights, fields.where, origin)


def _spelled_alike(*ends: arrow.Array) -> list[arrow.Array]:
    """pandas writes ``1,2.0`` once a column of whole numbers has held a gap."""

    def all_match(column: arrow.Array, pattern: str) -> bool:
        return all(arrow.matching(pc.drop_null(c), pattern).all() for c in (column[:9], column))

    pointed = [all_match(column, r"^[0-9]+\.0$") for column in ends]
    if sum(pointed) == 1 and all_match(ends[pointed.index(False)], "^[0-9]+$"):
        return [pc.replace_substring(column, ".0", "") for column in ends]
    return list(ends)


def _check_widths(fields: Fields, most: int) -> None:
    if (wide := fields.widths > most).any():
        i = int(wide.argmax())
        raise InputError(
            f"{fields.where(i)}, has {fields.widths[i]} fields ({some(map(shown, fields.row(i)))}) "
            f"where at most {most} are expected. Put quotes around names with spaces or "
            "separators, and name further columns in a header (source,target,weight,...)."
            + adjacency_advice(fields)
        )


def _check_headless(fields: Fields, options: GraphFileOptions, most: int) -> None:
    """Refuse lines that could be something other than two names and a weight."""
    _check_widths(fields, most)
    long = fields.widths > 2
    if not long.any() or options.graph_format == "edgelist":
        return
    third = fields.column(2)
    words = long & np.isnan(fields.numbers(third)) & ~arrow.matching(third, "^(nan|na|)$")
    if (fields.widths == 2).any() or (words.any() and fields.separator == " "):
        i = int((words if words.any() else long).argmax())
        ends = numbered(fields.column(0), fields.column(1))[1]
        spare = set(numbered(third)[1]).isdisjoint(set(ends) - {""}) and (
            long.all() or not words.any()
        )
        advice = " To use only the first two fields, add --graph-format edgelist --ignore-weights."
        raise InputError(
            f"{fields.where(i)}: it is not clear what the third field of "
            f"{some(map(shown, fields.row(i)))} is. Put quotes around names with spaces, or give "
            f"every edge a numeric weight.{adjacency_advice(fields) or advice * bool(spare)}"
        )


def _check_row_numbers(fields: Fields, notes: Notes) -> None:
    """pandas writes ``0,a,b`` if it is told to leave out the header, but not the index."""
    if len(fields) < 4 or (fields.widths != 3).any() or fields.first[0] != "0":
        return
    top = fields.keeping(slice(1000))
    first, second, third = (top.numbers(top.column(j)) for j in range(3))
    if not np.array_equal(first, np.arange(len(top))):
        return
    doubt = f"The first column of {fields.path} counts 0, 1, 2, ..., as row numbers do."
    remedy = "If the other two are the ends, put the line ,source,target at the top."
    if np.isnan(third).all():
        raise InputError(f"{doubt} {remedy} If not, add --graph-format edgelist --ignore-weights.")
    if (third == np.floor(third)).all() and np.ptp(third) and (second != first + 1)[:-1].any():
        notes.warn(f"{doubt} It was taken for one end of each edge. {remedy}")


def _check_line_of_counts(fields: Fields, notes: Notes) -> None:
    """Some programs begin with the numbers of nodes and of edges."""
    if len(fields) > 4 and fields.first[1:] == [str(len(fields) - 1)]:
        below = fields.keeping(slice(1, None))
        if fields.first[0] == str(len(numbered(below.column(0), below.column(1))[1])):
            notes.warn(
                f"{fields.where(0)}, was taken for an edge, but equals the numbers of nodes and "
                "edges below it. If that is what it says, put # in front of it."
            )


def _check_lone_names(fields: Fields, count: int, first: int, notes: Notes) -> None:
    if count == len(fields) and count > 1:
        notes.warn(
            f"No line of {fields.path} holds two names, so the graph has no edges. Separate the "
            "names by spaces, tabs, commas or semicolons."
        )
    elif count:
        notes.say(
            f"Took {counted(count, 'name')} alone on a line for nodes, first at "
            f"{fields.where(first)}."
        )


def _split_header(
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
    likely = above_numbers or strangers or _may_name_ends(*first[:2])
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
    paired_alike = len(top[0]) > 1 and _may_name_ends(*top[0][:2])
    paired_alike &= not is_number(top[0][0])
    alike = len(first) == 2 and ((bool(stem) and numbered_alike) or paired_alike)
    return alike or any(map(is_number, first[2:]))


def _named_columns(fields: Fields, header: list[str], notes: Notes) -> tuple[int, int, int | None]:
    """The columns of the two ends and of the weight."""
    if _has_unnamed_index(fields, header):
        header.insert(0, "")
    named = [j for j, name in enumerate(header) if name and not name.startswith("Unnamed: ")]
    ends = named_ends(header)
    if ends is None and _names_a_place(header):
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
    weights = [j for j in weights if not _is_distance(header[j])]
    weight = min(weights, key=lambda j: "weight" not in header[j].lower(), default=None)
    if unused := [shown(header[j]) for j in others if j != weight]:
        notes.say(f"Did not use {some(unused)} in {fields.path}; a column 'weight' gives weights.")
    return *ends, weight


def _has_unnamed_index(fields: Fields, header: list[str]) -> bool:
    """R's write.table and pandas' to_csv with spaces put no name above the rows' names."""
    if not len(fields) or (fields.widths != len(header) + 1).any():
        return False
    index = fields.numbers(fields.column(0))
    if index[0] in (0, 1) and (np.diff(index) == 1).all():
        return True
    beside_words = np.isfinite(index).all() and not _is_measure(fields, 1) | _is_measure(fields, 2)
    return bool(fields.quoted or beside_words) and len(numbered(fields.column(0))[1]) == len(fields)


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


def _may_name_ends(first: str, second: str) -> bool:
    """Whether two fields read like ``node1 node2``, ``state neighbor`` or ``u v``."""
    a, b = _word(first), _word(second)
    if (a, b) in (("u", "v"), ("i", "j")) or _TARGET.fullmatch(b) or _PARTNER.search(b):
        return True
    return len(a) > 1 and a[:-1] == b[:-1] and a[-1] + b[-1] in ("12", "ab", "uv", "ij", "xy")


def _names_a_place(fields: list[str]) -> bool:
    """Whether `fields` head a table of latitudes and longitudes."""
    words = set(map(_word, fields))
    return bool(words & {"lat", "latitude"} and words & {"lon", "long", "lng", "longitude"})


def is_weight(name: str) -> bool:
    return bool(_WEIGHT.fullmatch(_word(name)))


def _is_distance(name: str) -> bool:
    return bool(_DISTANCE.fullmatch(_word(name)))

"""Edge lists: two names a line and perhaps a weight, under a header or not."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedadmm.arrays import Ints
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.options.reading import GraphFileOptions
from fedadmm.read.graphs.listing import Listing
from fedadmm.read.names import match_names, shown
from fedadmm.read.tables import arrow
from fedadmm.read.tables.cells import Cells, is_number
from fedadmm.read.tables.grid import Grid
from fedadmm.read.tables.layout import split_at_header

MOST_TITLES = 6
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
    grid: Grid, options: GraphFileOptions, devices: Collection[str], notes: Notes, timed: bool
) -> Listing:
    """`timed` says that a fourth field is a time, as in KONECT's files."""
    header: list[str] = []
    if (i := _header_row(grid, options.graph_header, devices, notes)) is not None:
        header, grid = split_at_header(grid, i, notes)
        source, target, weight = _named_columns(grid, header, notes)
        _check_widths(grid, len(header))
    else:
        source, target, weight = 0, 1, 2
        _check_widths(grid, 4 if timed else 3)
        if options.graph_format != "edgelist":
            _check_third_field(grid)
        if options.graph_format is None and options.graph_header is None:
            _check_row_numbers(grid, notes)
            _check_line_of_counts(grid, notes)
    (u, v), names = numbered(*_spelled_alike(grid.column(source), grid.column(target)))
    paired = np.ones(len(grid), bool)
    if "" in names:  # a name alone on its line is a node without edges
        gap = names.index("")
        paired = v != gap
        if (wrong := (u == gap) | (~paired & (grid.widths > source + 1))).any():
            raise InputError(
                f"{grid.where(int(wrong.argmax()))}: a name is missing. "
                "Add it, or remove the spare separator."
            )
        _check_lone_names(grid, int((~paired).sum()), int(paired.argmin()), notes)
        names.pop(gap)
        u, v = u - (u > gap), v - (v > gap)
    grid = grid.keeping(paired)
    weights = None
    if weight is not None and not options.ignore_weights and (grid.widths > weight).any():
        weights = grid.numbers(weight, strict=True)
    origin = f"Column {header[weight]!r}" if header and weight is not None else "The third column"
    pairs = np.column_stack([u[paired], v[paired]])
    return Listing("edge list", names, pairs, weights, grid.where, origin)


def numbered(*columns: arrow.Array) -> tuple[list[Ints], list[str]]:
    """The position of each cell of `columns` among their distinct names, and those names."""
    chunks = [chunk for column in columns for chunk in arrow.chunks(column)]
    codes, names = Cells(pa.chunked_array(chunks, pa.string())).labels()
    return np.split(codes, len(columns)), names


def _spelled_alike(*ends: arrow.Array) -> list[arrow.Array]:
    """pandas writes ``1,2.0`` once a column of whole numbers has held a gap."""

    def all_match(column: arrow.Array, pattern: str) -> bool:
        return all(arrow.matching(pc.drop_null(c), pattern).all() for c in (column[:9], column))

    pointed = [all_match(column, r"^[0-9]+\.0$") for column in ends]
    if sum(pointed) == 1 and all_match(ends[pointed.index(False)], "^[0-9]+$"):
        return [pc.replace_substring(column, ".0", "") for column in ends]
    return list(ends)


def _check_widths(grid: Grid, most: int) -> None:
    if (wide := grid.widths > most).any():
        i = int(wide.argmax())
        raise InputError(
            f"{grid.where(i)}, has {grid.widths[i]} fields ({some(map(shown, grid.row(i)))}) "
            f"where at most {most} are expected. Put quotes around names with spaces or "
            "separators, and name further columns in a header (source,target,weight,...)."
            + _adjacency_advice(grid)
        )


def _adjacency_advice(grid: Grid) -> str:
    """The flag, if the first lines bear it out: each begins with another node, and repeats none."""
    rows = grid.rows(0, 5000)
    heads = {row[0].removesuffix(":") for row in rows}
    others = {name for row in rows for name in row[1:]}
    distinct = len(heads) == len(rows) and all(len(set(row)) == len(row) for row in rows)
    if not distinct or (len(rows) == len(grid) and 2 * len(others & heads) <= len(others)):
        return ""
    return " If each line lists a device and all its neighbours, add --graph-format adjlist."


def _check_third_field(grid: Grid) -> None:
    """Refuse lines that could be something other than two names and a weight."""
    if not (long := grid.widths > 2).any():
        return
    third = grid.column(2)
    words = long & np.isnan(grid.numbers(2))
    if words.any():
        words &= ~arrow.matching(third, r"^\s*(nan|na|)\s*$")
    if (grid.widths == 2).any() or (words.any() and grid.separator == " "):
        i = int((words if words.any() else long).argmax())
        ends = numbered(grid.column(0), grid.column(1))[1]
        spare = set(numbered(third)[1]).isdisjoint(set(ends) - {""}) and (
            long.all() or not words.any()
        )
        advice = " To use only the first two grid, add --graph-format edgelist --ignore-weights."
        raise InputError(
            f"{grid.where(i)}: it is not clear what the third field of "
            f"{some(map(shown, grid.row(i)))} is. Put quotes around names with spaces, or give "
            f"every edge a numeric weight.{_adjacency_advice(grid) or advice * bool(spare)}"
        )


def _check_row_numbers(grid: Grid, notes: Notes) -> None:
    """pandas writes ``0,a,b`` if it is told to leave out the header, but not the index."""
    if len(grid) < 4 or (grid.widths != 3).any() or grid.first[0] != "0":
        return
    top = grid.keeping(slice(1000))
    first, second, third = (top.numbers(j) for j in range(3))
    if not np.array_equal(first, np.arange(len(top))):
        return
    doubt = f"The first column of {grid.path} counts 0, 1, 2, ..., as row numbers do."
    remedy = "If the other two are the ends, put the line ,source,target at the top."
    if np.isnan(third).all():
        raise InputError(f"{doubt} {remedy} If not, add --graph-format edgelist --ignore-weights.")
    if (third == np.floor(third)).all() and np.ptp(third) and (second != first + 1)[:-1].any():
        notes.warn(f"{doubt} It was taken for one end of each edge. {remedy}")


def _check_line_of_counts(grid: Grid, notes: Notes) -> None:
    """Some programs begin with the numbers of nodes and of edges."""
    if len(grid) > 4 and grid.first[1:] == [str(len(grid) - 1)]:
        below = grid.below(0)
        if grid.first[0] == str(len(numbered(below.column(0), below.column(1))[1])):
            notes.warn(
                f"{grid.where(0)}, was taken for an edge, but equals the numbers of nodes and "
                "edges below it. If that is what it says, put # in front of it."
            )


def _check_lone_names(grid: Grid, count: int, first: int, notes: Notes) -> None:
    if count == len(grid) and count > 1:
        notes.warn(
            f"No line of {grid.path} holds two names, so the graph has no edges. Separate the "
            "names by spaces, tabs, commas or semicolons."
        )
    elif count:
        notes.say(
            f"Took {counted(count, 'name')} alone on a line for nodes, first at "
            f"{grid.where(first)}."
        )


def _header_row(grid: Grid, said: str | None, devices: Collection[str], notes: Notes) -> int | None:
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
    if len(first) < 2 or not top or is_number(first[0]) or is_number(first[1]):
        return None
    above_numbers = any(
        not is_number(name) and all(is_number(row[j]) for row in top if len(row) > j)
        for j, name in enumerate(first[: max(map(len, top))])
    )
    strangers = bool(devices) and (match_names(first[:2], list(devices)) < 0).all()
    likely = above_numbers or strangers or _may_name_ends(*first[:2])
    if _is_like_the_others(first, top) or not _is_apart(grid, 0):
        return None
    took = f"Took the first line of {grid.path} ({some(map(shown, first))}) for"
    if likely:
        notes.say(f"{took} a header. If it is an edge, add --graph-header no.")
        return 0
    if not devices:
        notes.say(f"{took} an edge. If it names the columns, add --graph-header yes.")
    return None


def _is_apart(grid: Grid, i: int) -> bool:
    """Whether the first two fields of row `i` are found nowhere below it."""
    below = grid.below(i)
    return set(grid.row(i)[:2]).isdisjoint(numbered(below.column(0), below.column(1))[1])


def _is_like_the_others(first: list[str], top: list[list[str]]) -> bool:
    """``site1 site2`` is an edge above ``site3 site4``, as is any line that ends in a number."""
    stem = first[0][:-1]
    numbered_alike = any(row[0].startswith(stem) and row[0][len(stem) :].isalnum() for row in top)
    paired_alike = len(top[0]) > 1 and _may_name_ends(*top[0][:2])
    paired_alike &= not is_number(top[0][0])
    alike = len(first) == 2 and ((bool(stem) and numbered_alike) or paired_alike)
    return alike or any(map(is_number, first[2:]))


def _named_columns(grid: Grid, header: list[str], notes: Notes) -> tuple[int, int, int | None]:
    """The columns of the two ends and of the weight."""
    named = [j for j, name in enumerate(header) if name and not name.startswith("Unnamed: ")]
    ends = named_ends(header)
    if ends is None and _names_a_place(header):
        raise InputError(
            f"{grid.path} holds coordinates, not edges. Build a graph from them: `fedadmm graph "
            f"{grid.path} --device COL --nearest 4 --out FILE`."
        )
    if ends is None:
        possible = [j for j in named if not is_weight(header[j])]
        if (
            len(possible) < 2
            or len(named) > 3
            or not all(_is_measure(grid, j) for j in possible[2:])
        ):
            raise InputError(
                f"It is not clear which columns of {grid.path} are the ends of an edge: "
                f"{some(map(shown, header), 8)}. Call them source and target. If it is an "
                "adjacency matrix, give its rows and columns the same names."
            )
        ends = possible[0], possible[1]
    others = [j for j in named if j not in ends]
    weights = [j for j in others if is_weight(header[j])]
    if not weights and len(others) == 1 and others[0] > max(ends):
        weights = [j for j in others if _is_measure(grid, j) and header[j].lower() != "id"]
    weights = [j for j in weights if not _is_distance(header[j])]
    weight = min(weights, key=lambda j: "weight" not in header[j].lower(), default=None)
    if unused := [shown(header[j]) for j in others if j != weight]:
        notes.say(f"Did not use {some(unused)} in {grid.path}; a column 'weight' gives weights.")
    return *ends, weight


def _is_measure(grid: Grid, j: int) -> bool:
    return bool(np.isfinite(grid.keeping(slice(100)).numbers(j)).any())


def _word(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:60]).lower()


def is_column_name(name: str) -> bool:
    word = _word(name)
    return word in ("u", "i") or any(p.fullmatch(word) for p in (_SOURCE, _TARGET, _NUMBERED))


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


def _names_a_place(header: list[str]) -> bool:
    words = set(map(_word, header))
    return bool(words & {"lat", "latitude"} and words & {"lon", "long", "lng", "longitude"})


def is_weight(name: str) -> bool:
    return bool(_WEIGHT.fullmatch(_word(name)))


def _is_distance(name: str) -> bool:
    return bool(_DISTANCE.fullmatch(_word(name)))

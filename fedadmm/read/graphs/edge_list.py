"""Edge lists: a table with two names in each row, perhaps a weight, and perhaps a header."""

import re
from collections.abc import Collection
from itertools import pairwise

import numpy as np

from fedadmm.arrays import Flags, Ints
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.options.reading import GraphFileOptions
from fedadmm.read.graphs.listing import Listing
from fedadmm.read.names import factorized, match_names, shown
from fedadmm.read.tables.cells import Cells, decimal_mark, is_count, is_number
from fedadmm.read.tables.grid import Grid, filled_widths, split_at_header
from fedadmm.read.tables.table import Table

COLUMNS = ["source", "target", "weight"]
MOST_TITLES = 6
_THING = "(node|vertex|device|site|id|name|label|index|idx)"
_FROM = "(source|src|from|origin|orig|start|ego|focal|sender|parent)"
_TO = "(target|tgt|dst|dest|destination|to|end|alter|neighbou?r|receiver|child)"
_SOURCE = re.compile(f"{_THING}*{_FROM}{_THING}*")
_TARGET = re.compile(f"{_THING}*{_TO}{_THING}*")
_PARTNER = re.compile("neighbou?r|partner|adjacent")
_WEIGHT = re.compile("(edge)?weights?|w|wt|strength|similarity|affinity|value")
_DISTANCE = re.compile("(distance|dist|length|time|timestamp|duration|cost)(km|mi|m|s|ms|min)?|km")


def as_table(grid: Grid, names: list[str], decimal: str | None) -> Table:
    """The first columns under these `names`. Unlike a table's, a graph's lines may end early."""
    usual = decimal_mark([cell for row in grid.top for cell in row])
    usual = usual or ("comma" if grid.separator == ";" else "point")
    cells = [Cells(grid.column(j), usual, decimal) for j in range(len(names))]
    return Table(grid.path, names, cells, grid.lines, grid.unit)


def read_edge_table(table: Table, ignore_weights: bool, notes: Notes) -> Listing:
    """A name alone in its row is a node without edges."""
    source, target, weight = _named_columns(table, notes)
    u, v, names = _numbered(table.stored[source], table.stored[target])
    if "" in names:
        gap = names.index("")
        alone, followed = v == gap, filled_widths(table.stored, len(table)) > source + 1
        for i in np.flatnonzero((u == gap) | (alone & followed))[:1]:
            raise InputError(f"{table.where(i)}: a name is missing. Add it, or remove the line.")
        (notes.warn if alone.all() else notes.say)(
            f"Took {counted(int(alone.sum()), 'name')} alone on a line for nodes, first at "
            f"{table.where(int(alone.argmax()))}."
        )
        del names[gap]
        u, v, table = (u - (u > gap))[~alone], (v - (v > gap))[~alone], table.keeping(~alone)
    listing = Listing("edge list", names, np.column_stack([u, v]), None, table.where)
    if weight is None or ignore_weights or table.cells(weight).empty().all():
        return listing
    return listing._replace(weights=table.parsed(weight).values, weight_source=f"Column {weight!r}")


def _numbered(sources: Cells, targets: Cells) -> tuple[Ints, Ints, list[str]]:
    """Each end's position among the distinct names, and those names."""
    (u, first), (v, second) = sources.labels(), targets.labels()
    if all(map(str.isdecimal, first)) and all(re.fullmatch(r"\d+\.0|", name) for name in second):
        second = [name[:-2] for name in second]  # pandas writes 1,2.0 in a column that held a gap
    codes, names = factorized(first + second)
    return codes[u], codes[len(first) + v], names


def _named_columns(table: Table, notes: Notes) -> tuple[int, int, str | None]:
    """The positions of the two ends, and the name of the weight."""

    def is_measure(j: int) -> bool:
        return bool(np.isfinite(Cells(table.stored[j].array[:100]).numbers().values).any())

    header = table.columns
    named = [j for j, name in enumerate(header) if name and not name.startswith("Unnamed: ")]
    if (ends := named_ends(header)) is None:
        words, possible = set(map(_word, header)), [j for j in named if not is_weight(header[j])]
        places = words & {"lat", "latitude"} and words & {"lon", "long", "lng", "longitude"}
        if places or len(possible) < 2 or len(named) > 3 or not all(map(is_measure, possible[2:])):
            raise InputError(
                f"It is not clear which columns of {table.path} are the ends of an edge: "
                f"{some(map(shown, header), 8)}. Call them source and target. If it is an "
                "adjacency matrix, give its rows and columns the same names. If it holds "
                "coordinates, run `fedadmm graph TABLE --device COL --nearest 4 --out FILE`."
            )
        ends = possible[0], possible[1]
    others = [j for j in named if j not in ends]
    weights = [header[j] for j in others if is_weight(header[j])]
    if not weights and len(others) == 1 and others[0] > max(ends):
        weights = [header[j] for j in others if is_measure(j) and header[j].lower() != "id"]
    weights = [name for name in weights if not _DISTANCE.fullmatch(_word(name))]
    weight = min(weights, key=lambda name: "weight" not in name.lower(), default=None)
    if unused := [shown(header[j]) for j in others if header[j] != weight]:
        notes.say(f"Did not use {some(unused)} in {table.path}; a column 'weight' gives weights.")
    return *ends, weight


def read_edge_lines(
    grid: Grid, options: GraphFileOptions, devices: Collection[str], notes: Notes, most: int = 3
) -> Listing:
    """Under a header, or else with at `most` so many fields, of which three are used."""
    if (i := header_row(grid, options.graph_header, devices, notes)) is not None:
        names, grid = split_at_header(grid, i, notes)
        check_widths(grid, len(names))
        table = as_table(grid, names, options.decimal)
        return read_edge_table(table, options.ignore_weights, notes)
    check_widths(grid, most)
    table = as_table(grid, COLUMNS, options.decimal)
    if options.graph_format is None and options.graph_header is None:
        _check_row_numbers(grid, notes)
    if options.graph_format != "edgelist":  # it may be part of a name, or another neighbour
        matters = grid.separator == " " or not options.ignore_weights
        words, mixed = table.cells("weight").numbers().bad, (grid.widths == 2).any()
        doubtful = (words & matters) | ((grid.widths > 2) & mixed)
        _refuse(grid, doubtful, "it is not clear what the third field is")
    listing = read_edge_table(table, options.ignore_weights, notes)
    counts_edges = len(grid) > 4 and grid.first[1:] == [str(len(grid) - 1)]
    may_count = counts_edges and not options.graph_header
    if may_count and grid.first[0] == str(len(np.unique(listing.pairs[1:]))):
        notes.mistake(
            f"{grid.where(0)}, was taken for an edge, but equals the numbers of nodes and edges "
            "below it. If that is what it says, put # in front of it."
        )
    return listing._replace(weight_source="The third column")


def check_widths(grid: Grid, most: int) -> None:
    _refuse(grid, grid.widths > most, f"at most {most} fields are expected")


def _refuse(grid: Grid, wrong: Flags, problem: str) -> None:
    for i in np.flatnonzero(wrong)[:1]:
        raise InputError(
            f"{grid.where(i)}: {problem} in {some(map(shown, grid.rows(i, i + 1)[0]))}. Put quotes "
            "around names with spaces or separators, give every edge a numeric weight, or name all "
            "columns in a header (source,target,...). Only if each line names a device and then "
            "its neighbours, add --graph-format adjlist."
        )


def _check_row_numbers(grid: Grid, notes: Notes) -> None:
    """pandas writes ``0,a,b`` if it is told to leave out the header, but not the index."""
    top = grid.top
    if len(top) < 4 or any(len(row) != 3 or row[0] != str(i) for i, row in enumerate(top)):
        return
    doubt = f"The first column of {grid.path} counts 0, 1, 2, ..., as row numbers do."
    remedy = "If the other two are the ends, put the line ,source,target at the top."
    thirds = {row[2] for row in top}
    if not any(map(is_number, thirds)):
        raise InputError(f"{doubt} {remedy} If not, add --graph-format edgelist --ignore-weights.")
    is_path = all(row[1] == below[0] for row, below in pairwise(top))
    if len(thirds) > 1 and all(map(is_count, thirds)) and not is_path:
        notes.mistake(f"{doubt} It was taken for one end of each edge. {remedy}")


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


def is_weight(name: str) -> bool:
    return bool(_WEIGHT.fullmatch(_word(name)))


def _word(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:60]).lower()

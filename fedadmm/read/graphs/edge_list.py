"""Pairs as a file lists them, and the undirected graph that they mean.

An edge list is a table with two names in each row, perhaps a weight, and perhaps a header.
"""

import re
from collections.abc import Callable, Collection
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fedadmm.arrays import Columns, Flags, Floats, Ints
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.model.graph import Graph, in_device_order
from fedadmm.options.reading import GraphFileOptions
from fedadmm.read.limits import check_graph_size
from fedadmm.read.names import factorized, match_names, shown, warn_of_lookalikes
from fedadmm.read.tables.cells import Cells, decimal_mark, is_count, is_number
from fedadmm.read.tables.grid import Grid, filled_widths, split_at_header
from fedadmm.read.tables.table import Table

_REMEDY = "Correct it, or give every edge weight 1 with --ignore-weights."
_COMPARED = 60  # devices whose triangles are checked
_DETOUR, _UNDERCUT = 1.1, 0.03  # distances may be rounded, and a few may be wrong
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


class Listing(NamedTuple):
    format: str
    names: list[str]
    pairs: Ints  # (listed, 2), positions in `names`
    weights: Floats | None
    """NaN where a weight is missing or not a number."""
    where: Callable[[int], str]
    """The place of a pair, for messages."""
    weight_source: str = "The values"
    one_sided: bool = False
    """Whether each end may give an edge a weight of its own, as adaptive kernels do."""
    outlines: Columns | None = None


class GraphFile(NamedTuple):
    """A graph, and counts of what its file held besides."""

    graph: Graph
    format: str
    self_loops: int = 0
    both_ways: int = 0
    """Pairs listed in both directions."""
    duplicates: int = 0
    """Listings of a pair after its first, in either direction."""
    zero_weights: int = 0
    """Edges of weight 0. They pull nothing, so `graph` is without them."""


def resolve(path: str, listing: Listing, ignore_weights: bool, notes: Notes) -> GraphFile:
    """Number the nodes in device order, drop self-loops and merge repeated pairs."""
    names = in_device_order(listing.names)
    warn_of_lookalikes(names, f"Names in {path}", notes)
    u, v = listing.pairs.T
    if names != listing.names:
        index = {name: u for u, name in enumerate(names)}
        u, v = np.array([index[name] for name in listing.names], np.int64)[listing.pairs.T]
    listed = np.flatnonzero(u != v)
    key = (np.minimum(u, v) * len(names) + np.maximum(u, v))[listed]
    order = np.argsort(key)
    listed, key = listed[order], key[order]
    new = np.diff(key, prepend=-1) != 0
    starts = np.flatnonzero(new)
    check_graph_size(path, len(names), len(starts))

    weights = np.ones(len(starts))
    if listing.weights is not None and not ignore_weights:
        weights = _agreed_weights(path, listing, listed, new, notes)
    kept = weights > 0
    edges = np.column_stack(np.divmod(key[starts][kept], len(names)))
    forward = np.add.reduceat((u < v)[listed], starts, dtype=np.int64) if len(starts) else starts
    read = GraphFile(
        Graph(names, edges, weights[kept], listing.outlines),
        listing.format,
        self_loops=len(u) - len(listed),
        both_ways=int(((forward > 0) & (forward < np.diff(starts, append=len(key)))).sum()),
        duplicates=len(listed) - len(starts),
        zero_weights=int((~kept).sum()),
    )
    if not len(edges):
        notes.mistake(f"{path} has no edges. Give a pair of devices a line, or give no graph.")
    elif not read.self_loops and _are_distances(read.graph, listing.format == "adjacency matrix"):
        notes.mistake(
            f"The weights of {path} look like distances, and would make the farthest devices pull "
            "hardest. Give similarities such as 1/distance, or only the near pairs."
        )
    _tell(path, read, listing, notes)
    return read


def _are_distances(graph: Graph, matrix: bool) -> bool:
    """Whether all pairs have unequal weights that no detour undercuts by much, as on roads.

    Weights within a factor of two of each other cannot fail that, so only a `matrix` is doubted.
    """
    size, weights = min(graph.size, _COMPARED), graph.weights
    if size < 4 or 2 * len(weights) != graph.size * (graph.size - 1):
        return False
    among, lengths = (graph.edges < size).all(axis=1), np.zeros((size, size))
    lengths[*graph.edges[among].T] = lengths[*graph.edges[among].T[::-1]] = weights[among]
    shortest = (lengths[:, :, None] + lengths).min(axis=1)
    varied = weights.max() > (1 if matrix else 2) * weights.min()
    return bool(varied and (lengths > _DETOUR * shortest).mean() < _UNDERCUT)


def _agreed_weights(path: str, listing: Listing, listed: Ints, new: Flags, notes: Notes) -> Floats:
    """One weight for each run of equal pairs; `new` marks where a run begins."""
    weights = np.asarray(listing.weights)[listed]

    def place(i: int) -> str:
        u, v = listing.pairs[listed[i]]
        return f"{listing.where(listed[i])}: the edge {listing.names[u]} – {listing.names[v]}"

    wrong = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if len(wrong):
        i = wrong[listed[wrong].argmin()]
        has = "no number for a weight" if np.isnan(weights[i]) else f"the weight {weights[i]:g}"
        raise InputError(
            f"{place(i)} has {has} ({counted(len(wrong), 'such edge')} in all). A weight says how "
            f"strongly two devices pull together, so it is finite and not negative. {_REMEDY}"
        )
    differs = ~new[1:] & ~np.isclose(weights[1:], weights[:-1], rtol=1e-9, atol=0)
    sources = listing.pairs[listed, 0]
    if differs.any() and np.allclose(weights * np.bincount(sources)[sources], 1, rtol=0.01):
        notes.say(f"The weights of {path} are row-standardized, so every edge got weight 1.")
        return np.ones(new.sum())
    if differs.any() and listing.one_sided:
        notes.say(f"Where the ends of an edge weigh it differently in {path}, the larger counts.")
    elif differs.any():
        i = int(differs.argmax())
        i, j = sorted([i, i + 1], key=lambda k: listed[k])
        raise InputError(
            f"{place(j)} has the weight {weights[j]:.10g}, but {weights[i]:.10g} at "
            f"{listing.where(listed[i])}. Edges have no direction and one weight each. {_REMEDY}"
        )
    return np.maximum.reduceat(weights, np.flatnonzero(new)) if len(weights) else weights


def _tell(path: str, read: GraphFile, listing: Listing, notes: Notes) -> None:
    symmetric = read.both_ways == len(read.graph.edges) + read.zero_weights
    repeated = read.duplicates - read.both_ways * (symmetric or listing.one_sided)
    dropped = {"self-loop": read.self_loops, "repeated pair": repeated}
    if parts := [counted(count, noun) for noun, count in dropped.items() if count]:
        notes.say(f"Dropped from {path}: {', '.join(parts)}.")
    if read.zero_weights:
        notes.warn(
            f"The weight is 0 on {counted(read.zero_weights, 'edge')} of {path}. Such an edge "
            "pulls nothing and joins no component; --ignore-weights gives every edge weight 1."
        )
    weights = read.graph.weights
    if (weights != 1).any():
        notes.say(
            f"{listing.weight_source} of {path} gave the edge weights ({weights.min():g} to "
            f"{weights.max():g}); a larger weight pulls two devices closer. If these are "
            "distances or times, add --ignore-weights."
        )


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
    width = min(len(first), max(map(len, top)))
    above_numbers = any(all(is_number(row[j]) for row in top if len(row) > j) for j in range(width))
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

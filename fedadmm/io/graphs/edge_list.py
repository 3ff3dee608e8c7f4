"""Edge lists: two names a line and perhaps a weight, under a header or not."""

from collections.abc import Collection

import numpy as np
import pyarrow.compute as pc

from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.io.graphs.fields import Fields, numbered
from fedadmm.io.graphs.header import named_columns, split_header
from fedadmm.io.graphs.listing import Listing
from fedadmm.io.names import shown
from fedadmm.io.tables import arrow
from fedadmm.options.reading import GraphFileOptions


def read_edge_list(
    fields: Fields,
    options: GraphFileOptions,
    devices: Collection[str],
    notes: Notes,
    timed: bool = False,
) -> Listing:
    """`timed` says that a fourth field is a time, as in KONECT's files."""
    header, fields = split_header(fields, options.graph_header, devices, notes)
    if header:
        source, target, weight = named_columns(fields, header, notes)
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
            "separators, and name further columns in a header (source,target,weight,...). If each "
            "line lists a device and all its neighbours, add --graph-format adjlist."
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
        raise InputError(
            f"{fields.where(i)}: it is not clear what the third field of "
            f"{some(map(shown, fields.row(i)))} is. Put quotes around names with spaces, or give "
            "every edge a numeric weight. If each line lists a device and all its neighbours, add "
            "--graph-format adjlist; to use only the first two fields, add --graph-format "
            "edgelist --ignore-weights."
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

"""Join the devices of the data and the nodes of the graph, and say which rank owns which."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fedadmm.arrays import Flags, Ints
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.model.graph import Complete, Graph, in_device_order
from fedadmm.options.reading import ReadingOptions
from fedadmm.read.limits import check_graph_size
from fedadmm.read.names import match_names, shown, warn_of_lookalikes, warn_of_placeholders
from fedadmm.read.tables.table import read_table

_FEW_DEVICES = 50  # all pairs of which cost next to nothing


def joined_graph(devices: Sequence[str], options: ReadingOptions, notes: Notes) -> Graph:
    """The graph file on its nodes and the `devices`, spelled as the data spell them.

    Without a file it has no edges; `completed` adds those of ``--graph complete``.
    """
    devices = in_device_order(name for name in devices if name)
    warn_of_lookalikes(devices, "Device names", notes)
    warn_of_placeholders(devices, options.data or "the data", notes)
    if options.graph in (None, "complete"):
        return Graph.from_pairs(devices)
    from fedadmm.read.graphs.formats import read_graph  # on the root alone

    path = str(options.graph)
    return joined(read_graph(path, notes, options, devices), devices, path, options, notes)


def joined(
    read: Graph, devices: list[str], path: str, options: ReadingOptions, notes: Notes
) -> Graph:
    """The graph that was `read` from `path`, extended to the `devices`, which are in order."""
    if list(read.names) == devices:
        return read
    if not read.size:
        return Graph.from_pairs(devices)
    match = match_names(read.names, devices, notes, path)
    if devices and (match < 0).all():
        raise InputError(
            f"No device of {options.data} is a node of {path}. The data have "
            f"{some(map(shown, devices), 3)}; the graph has {some(map(shown, read.names), 3)}. "
            "Check the device column, and use the same names in both."
        )
    nodes = [devices[k] if k >= 0 else name for k, name in zip(match, read.names, strict=True)]
    known = set(nodes)
    outside = [name for name in devices if name not in known]
    if outside and not options.min_rows:  # which may remove them; `devices_to_keep` tells the rest
        notes.warn(
            f"Not in {path}, and so without neighbours: {len(outside):,} of the data's "
            f"{counted(len(devices), 'device')} ({some(outside)})."
        )
    names = in_device_order([*nodes, *outside])
    graph = Graph.from_pairs(names, match_names(nodes, names)[read.edges], read.weights)
    if read.outlines is None:
        return graph
    drawn = np.array([nodes[read.index[name]] for name in read.outlines["device"]], dtype=object)
    return replace(graph, outlines={**read.outlines, "device": drawn})


def devices_to_keep(graph: Graph, sizes: Ints, options: ReadingOptions, notes: Notes) -> Flags:
    """Apply --min-rows to devices with `sizes` rows, and tell of those that have none."""
    keep: Flags = sizes >= (options.min_rows or 0)
    if not keep.all():
        removed = graph.named(np.flatnonzero(~keep))
        notes.say(
            f"--min-rows {options.min_rows} removed {len(removed):,} of "
            f"{counted(graph.size, 'device')}: {some(removed)}."
        )
    elif empty := graph.named(np.flatnonzero(sizes == 0)):
        notes.warn(
            f"Without rows in {options.data}: {len(empty):,} of {counted(graph.size, 'device')} "
            f"({some(empty)}). They take their coefficients from their neighbours; --min-rows 1 "
            "removes them."
        )
    if options.min_rows and options.graph not in (None, "complete"):
        left = graph.keeping_devices(keep)
        if alone := left.named(np.flatnonzero(left.degrees == 0)):
            notes.warn(
                f"Not in {options.graph}, or left without neighbours there: {len(alone):,} of the "
                f"{counted(left.size, 'device')} ({some(alone)})."
            )
    return keep


def completed(graph: Graph, options: ReadingOptions, features: int, ranks: int) -> Graph:
    """`graph`, with every edge if the user asked for that, provided that it fits in memory."""
    complete = options.graph == "complete"
    edges = graph.size * (graph.size - 1) // 2 if complete else len(graph.edges)
    place = f"The {'complete ' if complete else ''}graph on {counted(graph.size, 'device')}"
    check = partial(check_graph_size, place, graph.size, edges, features + 1, ranks)
    if complete and graph.size > _FEW_DEVICES:
        return Complete(graph.names, check)
    check()
    return Graph.complete(graph.names) if complete else graph


def listed_owners(
    options: ReadingOptions, graph: Graph, has_rows: Flags, ranks: int, notes: Notes
) -> Ints:
    """The owners in a table ``device,rank``. It may leave out devices that have no rows."""
    path = str(options.owners)
    table = read_table(path, notes, expected=("device", "rank"), options=options)
    devices = match_names(table.text("device"), graph.names, notes, path)
    given = table.numbers("rank")
    problem = f"this run has {counted(ranks, 'rank')}, numbered from 0. Check mpirun -n."
    table.refuse(~np.isin(given, range(ranks)), "rank", problem)
    owner, known = np.full(graph.size, -1), devices >= 0
    owner[devices[known]] = given[known]
    table.refuse(
        known & (owner[devices] != given), "device", "it has another rank too. Give it one."
    )
    if unlisted := graph.named(np.flatnonzero(has_rows & (owner < 0))):
        raise InputError(f"{path} gives no rank for {some(unlisted)}. Add a line for each.")
    if strangers := [n for n, u in zip(table.text("device"), devices, strict=True) if u < 0]:
        notes.warn(f"{path} lists {some(strangers)}, which no file or node of the graph names.")
    return with_neighbors(graph, owner)


def visible_owners(graph: Graph, seen: Sequence[Sequence[str]]) -> Ints:
    """Give each device to a rank that has `seen` its file.

    Devices that the same ranks see are dealt to them in runs, so as to even out their loads.
    """
    viewers: dict[str, list[int]] = {}
    for rank, names in enumerate(seen):
        for name in names:
            viewers.setdefault(name, []).append(rank)
    groups: dict[tuple[int, ...], list[int]] = {}
    for u, name in enumerate(graph.names):
        if name in viewers:
            groups.setdefault(tuple(viewers[name]), []).append(u)
    owner, load = np.full(graph.size, -1), [0] * len(seen)
    for ranks in sorted(groups, key=len):
        dealt = []
        for _ in groups[ranks]:
            dealt.append(min(ranks, key=load.__getitem__))
            load[dealt[-1]] += 1
        owner[groups[ranks]] = sorted(dealt)
    return with_neighbors(graph, owner)


def with_neighbors(graph: Graph, owner: Ints) -> Ints:
    """Give each device without an `owner` (-1) to a neighbour's rank, or else to the root."""
    if graph.is_complete:
        return np.maximum(owner, 0)
    pairs = np.concatenate([graph.edges, graph.edges[:, ::-1]])
    while len(pairs := pairs[owner[pairs[:, 0]] < 0]):
        reached = pairs[owner[pairs[:, 1]] >= 0]
        if not len(reached):
            break
        np.maximum.at(owner, reached[:, 0], owner[reached[:, 1]])
    return np.maximum(owner, 0)

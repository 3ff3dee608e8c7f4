"""Data as a file, a folder or one site's table: its devices, their graph, and who owns which."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fedadmm.arrays import Flags, Ints
from fedadmm.data.encode import encode
from fedadmm.data.roles import assign_roles, checked_options, device_column
from fedadmm.data.schema import Schema
from fedadmm.data.stack import Stack, device_files, no_tables
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.model.base import Model
from fedadmm.model.graph import Complete, Graph, in_device_order
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation, partition
from fedadmm.network.world import World
from fedadmm.options.reading import ReadingOptions
from fedadmm.read.limits import check_graph_size
from fedadmm.read.names import (
    loose,
    loose_column,
    match_names,
    shown,
    warn_of_lookalikes,
    warn_of_placeholders,
)
from fedadmm.read.tables.table import Table, read_table

_FEW_DEVICES = 50  # all pairs of which cost next to nothing


def load_site(
    name: str, options: ReadingOptions, model: Model, notes: Notes
) -> tuple[Rows, Schema]:
    """One device's own table, read where no other device's can be seen."""
    options = checked_options(options, model)
    alone, tables = World(), {name: _table(str(options.data), options, notes)}
    device = _redundant_device_column(alone, tables, options)
    schema = assign_roles(alone, {0: tables[name]}, device, options, model, notes)
    return encode(Stack.of_files(tables, alone, whole=False), schema, [name], options, model, notes)


def read_file(
    options: ReadingOptions, model: Model, ranks: int, notes: Notes
) -> tuple[Graph, Ints, list[Rows], Schema]:
    """The graph, each device's rank, each rank's rows, and the schema."""
    options = replace(checked_options(options, model), min_count=0)  # whoever reads it has all rows
    table = _table(str(options.data), options, notes)
    device = device_column(table, options.device)
    schema = assign_roles(World(), {0: table}, device, options, model, notes)
    stack = Stack.of_table(table, device)
    if not any(stack.devices):
        raise InputError(f"{table.path} has no row with a name in {device!r}. Export it again.")
    graph = joined_graph(stack.devices, options, notes)
    rows, schema = encode(stack, schema, graph.names, options, model, notes)
    keep = devices_to_keep(graph, rows.sizes, options, notes)
    graph = graph if keep.all() else graph.keeping_devices(keep)
    graph = completed(graph, options, len(schema.features), ranks)
    rows = rows.keeping_devices(keep)
    if options.owners:
        owner = listed_owners(options, graph, rows.sizes > 0, ranks, notes)
    else:
        owner = partition(graph, ranks)
    return graph, owner, [rows.keeping_devices(owner == rank) for rank in range(ranks)], schema


def load_folder(
    world: World, options: ReadingOptions, model: Model, notes: Notes
) -> tuple[Federation, Schema]:
    options = checked_options(options, model)
    files, graph, owner = _share_out(world, options, notes)
    names = graph.named(np.flatnonzero(owner == world.rank))
    tables = _own_tables(world, {n: files[n] for n in names if n in files}, options, notes)
    device = _redundant_device_column(world, tables, options)
    by_number = {graph.index[name]: table for name, table in tables.items()}
    schema = assign_roles(world, by_number, device, options, model, notes)
    rows, schema = encode(Stack.of_files(tables, world), schema, names, options, model, notes)
    features = schema.features
    federation = Federation(world, graph, owner, rows, features, options.min_count, schema.terms)
    keep = devices_to_keep(graph, federation.allgather(rows.sizes), options, notes)
    federation = federation if keep.all() else federation.keeping_devices(keep)
    with world.together():
        graph = completed(federation.graph, options, len(features), world.size)
    return replace(federation, graph=graph), schema


def _share_out(
    world: World, options: ReadingOptions, notes: Notes
) -> tuple[dict[str, str], Graph, Ints]:
    """The files that this rank may open, the graph, and each device's rank."""
    folder = str(options.data)
    files: dict[str, str] = {}
    with world.together():
        if os.path.isdir(folder):
            files = device_files(folder, notes, (options.graph, options.owners))
    views = world.gather(list(files))

    def plan() -> tuple[Graph, Ints]:
        seen = set().union(*views)
        if not seen:
            raise no_tables(folder)
        graph = joined_graph(list(seen), options, notes)
        if options.owners == "visible":
            return graph, visible_owners(graph, views)
        if options.owners:
            has_file = np.array([name in seen for name in graph.names])
            owner = listed_owners(options, graph, has_file, world.size, notes)
        else:
            owner = partition(graph, world.size)
        visible = [set(view) for view in views]
        for name, rank in zip(graph.names, owner.tolist(), strict=True):
            if name in seen and name not in visible[rank]:
                raise InputError(
                    f"Rank {rank} owns device {name} but does not see its file in {folder}. With "
                    "--owners visible, each rank owns the files that it sees."
                )
        return graph, owner

    return files, *world.from_root(plan)


def _own_tables(
    world: World, files: dict[str, str], options: ReadingOptions, notes: Notes
) -> dict[str, Table]:
    """Read `files`. What there is to say about many files alike is said once."""
    tables, remarks = {}, []
    with world.together():
        for name, path in files.items():
            said = Notes()
            tables[name] = table = _table(path, options, said)
            named = options.target and all(column in table for column in options.target)
            if options.min_count and world.size > 1 and not named:  # its "names" may be a row
                raise InputError(
                    f"{path} has no column {some(map(repr, options.target)) or 'for --target'}. "
                    "Check --target, and that the file begins with its column names."
                )
            remarks += [(path, text, text in said.warnings) for text in said.facts + said.warnings]
    alike: dict[tuple[str, bool], list[str]] = {}
    for path, text, grave in sorted(one for part in world.gather(remarks) for one in part):
        alike.setdefault((re.sub(r"[0-9]+", "", text.replace(path, "")), grave), []).append(text)
    for (_, grave), (text, *more) in alike.items():
        also = f" Likewise for {counted(len(more), 'other file')}." if more else ""
        (notes.warn if grave else notes.say)(text + also)
    return tables


def _redundant_device_column(
    world: World, tables: dict[str, Table], options: ReadingOptions
) -> str | None:
    """The column, if any, in which the devices' own files repeat their names."""
    if options.device:
        with world.together():
            for table in (table for table in tables.values() if options.device in table):
                if len(table.cells(options.device).labels()[1]) > 1:
                    raise InputError(
                        f"{table.path} holds rows of several devices in {options.device!r}, but in "
                        "a folder each file is one device. Split the files by device, or join them."
                    )
        return options.device
    if "device" in map(loose_column, options.features):
        return None
    held = {name: t.cells("device").labels()[1] for name, t in tables.items() if "device" in t}
    repeats = [all(loose(label) == loose(name) for label in held[name]) for name in held]
    present, other = world.max([len(repeats), not all(repeats)])
    return "device" if present and not other else None


def _table(path: str, options: ReadingOptions, notes: Notes) -> Table:
    expected = options.target or [options.device or "device"]
    said = Notes() if options.private else notes
    return read_table(path, said, expected=expected, options=options)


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
    twice = known & (owner[devices] != given)
    table.refuse(twice, "device", "it has another rank too. Give it one.")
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

"""The forms that data come in: one file of all devices, a folder of files, or one site's table."""

import os
import re
from dataclasses import replace

import numpy as np

from fedadmm.arrays import Ints
from fedadmm.data.devices import (
    completed,
    devices_to_keep,
    joined_graph,
    listed_owners,
    visible_owners,
)
from fedadmm.data.encode import encode
from fedadmm.data.roles import assign_roles, checked_options, device_column
from fedadmm.data.schema import Schema
from fedadmm.data.stack import Stack, device_files, no_tables
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.model.base import Model
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.partition import partition
from fedadmm.network.world import Solo, World
from fedadmm.options.reading import ReadingOptions
from fedadmm.read.names import loose, loose_column
from fedadmm.read.tables.table import Table, read_table


def load_site(
    name: str, options: ReadingOptions, model: Model, notes: Notes
) -> tuple[Rows, Schema]:
    """One device's own table, read where no other device's can be seen."""
    options = checked_options(options, model)
    alone, tables = Solo(), {name: _table(str(options.data), options, notes)}
    device = _redundant_device_column(alone, tables, options)
    schema = assign_roles(alone, {0: tables[name]}, device, options, model, notes)
    return encode(Stack.of_files(tables, alone, whole=False), schema, [name], options, model, notes)


def read_file(
    options: ReadingOptions, model: Model, ranks: int, notes: Notes
) -> tuple[Graph, Ints, list[Rows], Schema]:
    """The graph, each device's rank, each rank's rows, and the schema."""
    options = checked_options(options, model)
    options = replace(options, min_count=0)  # whoever reads it has all rows
    table = _table(str(options.data), options, notes)
    device = device_column(table, options.device)
    schema = assign_roles(Solo(), {0: table}, device, options, model, notes)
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
    federation = Federation(
        world, graph, owner, rows, schema.features, options.min_count, schema.terms
    )
    keep = devices_to_keep(graph, federation.allgather(rows.sizes), options, notes)
    federation = federation if keep.all() else federation.keeping_devices(keep)
    with world.together():
        graph = completed(federation.graph, options, len(schema.features), world.size)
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
    repeats = [
        all(loose(label) == loose(name) for label in table.cells("device").labels()[1])
        for name, table in tables.items()
        if "device" in table
    ]
    present, other = world.max([len(repeats), not all(repeats)])
    return "device" if present and not other else None


def _table(path: str, options: ReadingOptions, notes: Notes) -> Table:
    expected = options.target or [options.device or "device"]
    said = Notes() if options.private else notes
    return read_table(path, said, expected=expected, options=options)

"""From files to a data set spread over ranks. Only ranks that read load the readers."""

import os

from fedadmm.data.schema import Schema
from fedadmm.errors import InputError, Notes
from fedadmm.model.base import Model
from fedadmm.model.catalog import model_of
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
from fedadmm.options.reading import ReadingOptions


def load(
    world: World, options: ReadingOptions, model: str | Model, notes: Notes
) -> tuple[Federation, Schema]:
    """Read the data and the graph. Collective; every rank gets the same notes, or the same error.

    Of one file, the root reads all and scatters the rows. Of a folder, each rank opens only its
    own devices' files, and no row leaves it. Only the root reads the graph.
    """
    model = model_of(model)
    said = Notes()
    if world.max(os.path.isdir(str(options.data))):
        from fedadmm.data.sources import load_folder

        federation, schema = load_folder(world, options, model, said)
    else:
        federation, schema = _load_file(world, options, model, said)
    said = world.broadcast(said)
    for fact in said.facts:
        notes.say(fact)
    for warning in said.warnings:
        notes.warn(warning)
    return federation, schema


def _load_file(
    world: World, options: ReadingOptions, model: Model, notes: Notes
) -> tuple[Federation, Schema]:
    if options.owners == "visible":
        raise InputError(
            f"--owners visible needs a folder, and no rank sees one at {options.data}."
        )
    shared, parts = None, None
    with world.together():
        if world.is_root:
            from fedadmm.data.sources import read_file

            graph, owner, parts, schema = read_file(options, model, world.size, notes)
            shared = graph, owner, schema
    graph, owner, schema = world.broadcast(shared)
    rows = world.scatter(parts)
    return Federation(world, graph, owner, rows, schema.features, terms=schema.terms), schema

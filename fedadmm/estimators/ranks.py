"""Which rank owns which device, when each passes rows to `fit`."""

import hashlib
from dataclasses import fields
from typing import Any

import numpy as np

from fedadmm.arrays import Ints
from fedadmm.data.devices import with_neighbors
from fedadmm.data.frames import Arguments, Reading
from fedadmm.errors import InputError, Notes
from fedadmm.estimators.graphs import graph_on
from fedadmm.model.base import Model
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.partition import partition
from fedadmm.network.world import Solo, World
from fedadmm.options.declare import checked
from fedadmm.options.reading import MIN_COUNT, ReadingOptions


def federate(
    world: World,
    given: Arguments,
    model: Model,
    notes: Notes,
    graph: Any = None,
    ignore_weights: bool = False,
    positive: Any = None,
    baseline: Any = None,
    min_count: Any = MIN_COUNT,
    private: bool = False,
) -> tuple[Federation, Reading, list[Any]]:
    """The federation, how it was read, and the user's id for each device. Collective.

    Ranks hold different devices, which they then own, or all pass the same rows. Only the root's
    `graph` is read.
    """
    with world.together():
        ids, codes = given.ids
        least = checked(ReadingOptions, {"min_count": min_count}).min_count
    first = np.zeros(len(ids), np.int64)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    held = world.allgather({given.names[k]: ids[k] for k in np.argsort(first).tolist()})
    copies = all(own.keys() == held[0].keys() for own in held)

    def arrange() -> tuple[Graph, dict[str, Any], Ints]:
        labels = {name: label for own in held for name, label in own.items()}
        if not labels:
            raise InputError("There are no rows to fit.")
        column = str(getattr(given.devices, "name", None) or given.device_name or "")
        joined, labels = graph_on(graph, labels, ignore_weights, notes, column)
        return joined, labels, partition(joined, world.size) if copies else _holders(joined, held)

    joined, labels, owner = world.from_root(arrange)
    own, how = owner == world.rank, (model, positive, baseline, notes)
    if copies:
        with world.together():
            rows, reading = given.to_fit(Solo(), list(joined.names), *how, private=private)
        if world.size > 1 and len(set(world.allgather(_digest(rows)))) > 1:
            raise _on_two_ranks(next(iter(held[0])), 0, 1)
        rows, least = rows.keeping_devices(own), 0
    else:
        least = int(world.max(least))  # the strictest site's rule holds
        names = joined.named(np.flatnonzero(own))
        rows, reading = given.to_fit(world, names, *how, least, private=private)
    schema = reading.schema
    federation = Federation(world, joined, owner, rows, schema.features, least, schema.terms)
    return federation, reading, list(map(labels.get, joined.names))


def _digest(rows: Rows) -> bytes:
    digest = hashlib.blake2b()
    for field in fields(rows):
        if isinstance(values := getattr(rows, field.name), np.ndarray):
            digest.update(values.tobytes())
    return digest.digest()


def _holders(graph: Graph, held: list[dict[str, Any]]) -> Ints:
    owner = np.full(graph.size, -1)
    for rank, names in enumerate(held):
        devices = np.array([graph.index[name] for name in names], np.int64)
        for u in devices[owner[devices] >= 0]:
            raise _on_two_ranks(graph.names[u], owner[u], rank)
        owner[devices] = rank
    return with_neighbors(graph, owner)


def _on_two_ranks(device: str, one: int, other: int) -> InputError:
    return InputError(
        f"Device {device} has rows on ranks {one} and {other}. Pass all rows of a device on one "
        "rank, or the same data on every rank."
    )

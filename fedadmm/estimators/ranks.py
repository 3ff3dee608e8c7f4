"""Which rank owns which device, when each passes rows to `fit`."""

import hashlib
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from fedadmm.arrays import Ints
from fedadmm.data.devices import visible_owners
from fedadmm.data.frames import Arguments, Reading
from fedadmm.errors import InputError, Notes
from fedadmm.estimators.graphs import graph_on
from fedadmm.model.base import Model
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.partition import partition
from fedadmm.network.world import Solo, World


def federate(
    world: World,
    given: Arguments,
    model: Model,
    notes: Notes,
    graph: Any = None,
    ignore_weights: bool = False,
    private: bool = False,
) -> tuple[Federation, Reading, list[Any]]:
    """The federation, how it was read, and the user's id for each device. Collective.

    Ranks hold different devices, which they then own, or all pass the same rows. Only the root's
    `graph` is read.
    """
    with world.together():
        (ids, codes), least = given.ids, given.options.min_count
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
        if copies:
            return joined, labels, partition(joined, world.size)
        _check_held_once(held)
        return joined, labels, visible_owners(joined, [*map(list, held)])

    joined, labels, owner = world.from_root(arrange)
    own, read = owner == world.rank, partial(given.to_fit, whole=True, private=private)
    least = 0 if copies else int(world.max(least))  # the strictest site's rule holds
    if copies:
        with world.together():
            rows, reading = read(Solo(), list(joined.names), model, notes, min_count=0)
        if world.size > 1 and len(set(world.allgather(_digest(rows)))) > 1:
            _check_held_once(held)
        rows = rows.keeping_devices(own)
    else:
        rows, reading = read(
            world, joined.named(np.flatnonzero(own)), model, notes, min_count=least
        )
    schema = reading.schema
    federation = Federation(world, joined, owner, rows, schema.features, least, schema.terms)
    return federation, reading, list(map(labels.get, joined.names))


def _digest(rows: Rows) -> bytes:
    digest = hashlib.blake2b()
    for field in fields(rows):
        if isinstance(values := getattr(rows, field.name), np.ndarray):
            digest.update(values.tobytes())
    return digest.digest()


def _check_held_once(held: list[dict[str, Any]]) -> None:
    holder: dict[str, int] = {}
    for rank, device in ((rank, device) for rank, own in enumerate(held) for device in own):
        if holder.setdefault(device, rank) != rank:
            raise InputError(
                f"Device {device} has rows on ranks {holder[device]} and {rank}. Pass all rows of "
                "a device on one rank, or the same data on every rank."
            )

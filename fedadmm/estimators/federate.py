"""From the arrays that each rank passes to `fit`, to a federation."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import InputError, Notes, some
from fedadmm.estimators.graphs import graph_on
from fedadmm.io.datasets.devices import with_neighbors
from fedadmm.io.datasets.remarks import report_leaks
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.partition import partition
from fedadmm.network.world import World


@dataclass(frozen=True, eq=False)
class Given:
    """One rank's arguments, checked."""

    labels: dict[str, Any]
    """The user's id for each device name."""
    names: list[str]
    codes: Ints
    """Each row's position in `names`."""
    features: tuple[str, ...]
    columns: dict[str, Floats | Ints | None]
    """The fields of `Rows`."""

    def fingerprint(self) -> bytes:
        digest = hashlib.blake2b(repr(self.names).encode())
        for values in (self.codes, *self.columns.values()):
            digest.update(b"" if values is None else values.tobytes())
        return digest.digest()


def federate(
    world: World, given: Given, graph: Any, ignore_weights: bool, notes: Notes
) -> tuple[Federation, list[Any]]:
    """Returns the federation and the user's id for each device. Only the root's `graph` is read.

    Ranks either hold different devices, which they then own, or all pass the very same rows.
    """
    held = world.allgather((given.labels, given.features))
    for rank, (_, features) in enumerate(held):
        if features != held[0][1]:
            raise InputError(f"X has other columns on rank {rank} than on rank 0. Pass the same.")
    alike = all(labels.keys() == given.labels.keys() for labels, _ in held)
    copies = world.size == 1 or (alike and len(set(world.allgather(given.fingerprint()))) == 1)

    def arrange() -> tuple[Graph, dict[str, Any], Ints]:
        labels: dict[str, Any] = {}
        for own, _ in held:
            labels |= own
        if not labels:
            raise InputError("There are no rows to fit.")
        joined, labels = graph_on(graph, labels, ignore_weights, notes)
        owner = partition(joined, world.size) if copies else _holders(joined, [h[0] for h in held])
        return joined, labels, owner

    joined, labels, owner = world.from_root(arrange)
    own = owner == world.rank
    device = given.codes
    if given.names != joined.names:
        device = _positions(joined, given.names)[device]
    rows = Rows.grouped(device, joined.size, **given.columns).keeping_devices(own)
    if rows.weight is not None:
        rows = rows.keeping_rows(rows.weight > 0)
    if world.max(rows.y.any()):  # the mean model has no target
        report_leaks(world, rows.x, rows.y, given.features, notes, "drop it from X")
    if copies and (found := stand_ins(np.asarray(given.columns["x"]), given.names, given.codes)):
        notes.warn(
            "These predictors only say which device a row is on: "
            f"{some(repr(given.features[j]) for j in found)}. Drop their column from X, "
            "or pass its name as devices=."
        )
    ids = labels.values() if list(labels) == joined.names else map(labels.get, joined.names)
    return Federation(world, joined, owner, rows, given.features), list(ids)


def _positions(graph: Graph, names: Collection[str]) -> Ints:
    return np.fromiter(map(graph.index.__getitem__, names), np.int64, len(names))


def _holders(graph: Graph, held: list[dict[str, Any]]) -> Ints:
    owner = np.full(graph.size, -1)
    for rank, names in enumerate(held):
        devices = _positions(graph, names)
        if (taken := owner[devices] >= 0).any():
            u = devices[taken.argmax()]
            raise InputError(
                f"Device {graph.names[u]} has rows on ranks {owner[u]} and {rank}. Pass all rows "
                "of a device on one rank, or the same data on every rank."
            )
        owner[devices] = rank
    return with_neighbors(graph, owner)


def stand_ins(x: Floats, names: Sequence[str], codes: Ints) -> list[int]:
    """The columns that hold the ids, or indicators for all devices but at most one.

    Row i is on device ``names[codes[i]]``. One row of each device rules out most columns.
    """
    if len(names) < 3:  # any yes-or-no fact about two devices tells them apart
        return []
    rows = np.zeros(len(names), np.int64)
    rows[codes] = np.arange(len(codes))
    sample = x[rows]
    suspects = np.flatnonzero(((sample == 0).sum(axis=0) == len(names) - 1) & (sample.sum(0) == 1))
    if len(set(sample[:, suspects].argmax(axis=0))) < len(names) - 1:
        suspects = suspects[:0]
    if names[0].isdecimal() and float(names[0]) in sample[0] and all(map(str.isdecimal, names)):
        ids = np.array(list(map(float, names)))
        suspects = np.append(np.flatnonzero((sample == ids[:, None]).all(axis=0)), suspects)
    return [j for j in suspects.tolist() if np.array_equal(x[:, j], sample[codes, j])]

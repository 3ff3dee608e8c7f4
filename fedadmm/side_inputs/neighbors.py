"""Who is near whom: a ranking, the matrix W of --weights, or a table of coordinates."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array, issparse

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.data.frames import names_of, numbers
from fedadmm.data.roles import device_column
from fedadmm.data.stack import Stack
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.model.graph import in_device_order, on_sphere
from fedadmm.model.side_inputs import ranking_depth
from fedadmm.options.fit import KnnOptions
from fedadmm.options.reading import NearestOptions
from fedadmm.read.names import match_names, shown, warn_of_lookalikes
from fedadmm.read.tables.table import Table, frame_table, given_table, read_table

_ROUNDING = 1e-5  # how far from 1 a row may sum: six decimals, as tables often have, pass
_LATITUDE = re.compile(r"(?i)(^|[\W_]|intpt|decimal)lat(itude)?($|[\W_])")
_LONGITUDE = re.compile(r"(?i)(^|[\W_]|intpt|decimal)(lon|long|lng|longitude)($|[\W_])")
_ON_A_MAP = re.compile(r"(?i)(^|[\W_])([xyz]|easting|northing)($|[\W_])")


def rows_of(listed: list[str], names: Sequence[str], source: str, notes: Notes) -> Ints:
    """For each device, where it stands in `listed`, which may hold others too."""
    devices = match_names(listed, names, notes, source)
    counts = np.bincount(devices[devices >= 0], minlength=len(names))
    others = some(shown(listed[row]) for row in np.flatnonzero(devices < 0))
    for wrong, fault in ((counts == 0, "has no row for"), (counts > 1, "repeats")):
        if who := some(compress(names, wrong)):
            raise InputError(
                f"{source} {fault} these devices: {who}. List each one once, nodes of the graph "
                f"without rows too.{others and f' It has names that match no device: {others}.'}"
            )
    if others:
        notes.say(f"{source} lists devices that are not in this run: {others}.")
    return np.argsort(devices)[len(devices) - len(names) :]


def _pairs_table(source: str, rows: Ints, unit: str, **columns: Any) -> Table:
    """The table of pairs that a matrix or lists stand for. Each is from one of their `rows`."""
    return replace(frame_table(source, columns), lines=rows, unit=unit)


def _read_pairs(
    table: Table, names: Sequence[str], filled: Flags, notes: Notes
) -> tuple[Ints, Ints]:
    """Each row's device and neighbour. No pair repeats, and every `filled` device has one."""
    other = "neighbour" if "neighbour" in table and "neighbor" not in table else "neighbor"

    def found(column: str) -> Ints:
        codes, labels = table.cells(column).labels()
        at = match_names(labels, names, notes, table.path)[codes]
        remedy = "Correct it, or remove it if the device has no data or falls short of --min-rows."
        table.refuse(at < 0, column, f"this fit has the devices {some(names)}. {remedy}")
        return at

    devices, neighbors = found("device"), found(other)
    twice = _repeated(devices * len(names) + neighbors)
    table.refuse(twice, other, "this device lists it a second time. List it once.")
    if who := some(compress(names, filled & (np.bincount(devices, minlength=len(names)) == 0))):
        raise InputError(f"{table.path} has no entry for these devices: {who}. Add them.")
    return devices, neighbors


def _repeated(keys: Ints) -> Flags:
    """Which keys have occurred before."""
    return ~np.isin(np.arange(len(keys)), np.unique(keys, return_index=True)[1])


def read_weights(given: Any, names: Sequence[str], filled: Flags, notes: Notes) -> csr_array:
    """W, with a row for every device that is `filled`.

    From a path or a data frame, either with the columns device, neighbor and weight or square with
    named rows and columns; or from a dense or sparse matrix in the devices' order.
    """
    if hasattr(given, "iterrows") and not {"device", "neighbor"} & set(given.columns):
        given = given.rename_axis("device").reset_index()  # pandas keeps the names in its index
    if (table := given_table(given, "weights", ("device",), notes)) is None:
        table = _of_matrix(given if issparse(given) else numbers(given, "weights"), names)
    elif "weight" not in table and "neighbor" not in table:
        table = _of_square(table)
    devices, neighbors = _read_pairs(table, names, filled, notes)
    table.refuse((weights := table.numbers("weight")) < 0, "weight", "give 0 or more.")
    sums = np.bincount(devices, weights, len(names))[devices]
    for i in np.flatnonzero(np.abs(sums - 1) > _ROUNDING)[:1]:
        raise InputError(
            f"{table.where(i)}: the weights of device {names[devices[i]]} sum to "
            f"{sums[i]:.7g}. Divide them by that, so that they sum to 1."
        )
    return csr_array((weights, (devices, neighbors)), (len(names), len(names)))


def _of_square(table: Table) -> Table:
    first = table.spelling("device") if "device" in table else table.columns[0]
    columns, size = [name for name in table.columns if name != first], len(table)
    if len(columns) != size:
        raise InputError(
            f"{table.path} needs the columns device, neighbor and weight; or a column of devices, "
            f"and one column named after each. It has {counted(size, 'row')} and "
            f"{counted(len(columns), 'column')} of weights."
        )
    ends = {"device": np.repeat(table.text(first), size), "neighbor": columns * size}
    weights = np.column_stack([table.numbers(name) for name in columns]).ravel()
    return _pairs_table(table.path, table.lines.repeat(size), table.unit, **ends, weight=weights)


def _of_matrix(given: Any, names: Sequence[str]) -> Table:
    if given.shape != (len(names), len(names)):
        raise InputError(
            f"weights has shape {given.shape}; give a row and a column for each of the "
            f"{len(names):,} devices, in the order of devices_."
        )
    matrix, named = coo_array(given, dtype=np.float64, copy=True), np.array(names, object)
    matrix.sum_duplicates()
    ends = {"device": named[matrix.row], "neighbor": named[matrix.col]}
    return _pairs_table("weights", matrix.row.astype(np.int64), "row", **ends, weight=matrix.data)


def points_of(
    table: Table, options: NearestOptions, notes: Notes, flag: str = "--columns"
) -> tuple[list[str], Floats]:
    """The devices, in order, and points whose Euclidean distances are the ones to use.

    A device with several rows stands at their mean.
    """
    device = device_column(table, options.device)
    stack = Stack.of_table(table, device)
    stack.refuse(stack.named.missing(), device, "name the device.")
    if len(stack.devices) < 2:
        few = counted(len(stack.devices), "device")
        raise InputError(f"{table.path} has {few}; give two or more.")
    columns = _columns(table, options.columns, flag)
    if (distance := options.distance or _distance_by_name(columns)) == "sphere":
        if len(columns) != 2:
            raise InputError(f"--distance sphere takes two {flag}: latitude and longitude.")
        if _LONGITUDE.search(columns[0]) or _LATITUDE.search(columns[1]):
            columns.reverse()
        for name, most in zip(columns, (90, 360), strict=True):
            problem = f"give degrees from -{most} to {most}, or add --distance plain."
            table.refuse(np.abs(table.numbers(name)) > most, name, problem)
    values = np.column_stack([table.numbers(name) for name in columns])
    values = on_sphere(*values.T) if distance == "sphere" else values
    points: Floats = np.zeros((len(stack.devices), values.shape[1]))
    np.add.at(points, stack.device, values / stack.counts()[stack.device, None])
    if distance == "sphere":
        points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)
    else:
        unit = np.abs(points).max(axis=0 if distance == "scaled" else None)
        points /= np.where(unit > 0, unit, 1)  # so that squares cannot overflow
    if distance == "scaled":
        deviation = points.std(axis=0)
        points /= np.where(deviation > 1e-12, deviation, np.inf)
    _tell(stack, columns, distance, points, notes)
    names = in_device_order(stack.devices)
    return names, points[match_names(names, stack.devices)]


def _columns(table: Table, named: Sequence[str], flag: str) -> list[str]:
    if named:
        return [table.spelling(name, flag) for name in named]
    found = [name for name in table.columns if _LATITUDE.search(name) or _LONGITUDE.search(name)]
    if _distance_by_name(found) != "sphere":
        raise InputError(
            f"Say which columns of {table.path} place the devices, with {flag} a,b. It has "
            f"{some(map(shown, table.columns), 12)}."
        )
    return found


def _distance_by_name(columns: list[str]) -> str:
    if len(columns) == 2 and all(any(map(p.search, columns)) for p in (_LATITUDE, _LONGITUDE)):
        return "sphere"
    return "plain" if all(map(_ON_A_MAP.search, columns)) else "scaled"


def _tell(stack: Stack, columns: list[str], distance: str, points: Floats, notes: Notes) -> None:
    how = {
        "sphere": "along great circles, from latitude and longitude in",
        "plain": "Euclidean, in the units of",
        "scaled": "Euclidean, with a standard deviation of 1 across devices for each of",
    }
    notes.say(f"Distances are {how[distance]} {some(map(shown, columns))}; see --distance.")
    if len(stack) > len(stack.devices):
        notes.say("A device with several rows stands at their mean.")
    if repeats := len(points) - len(np.unique(points, axis=0)):
        notes.warn(
            f"{repeats:,} of the devices stand exactly where another does. Among equally near "
            "neighbours the choice is arbitrary."
        )
    warn_of_lookalikes(stack.devices, "Device names", notes)


def read_ranking(options: KnnOptions, names: Sequence[str], filled: Flags, notes: Notes) -> Ints:
    """The first ranks, padded with -1. Each `filled` device must list as many as --neighbors.

    From a path or a data frame with the columns device, neighbor and rank; or from a mapping of
    lists of ids, or rows of ids or of positions, each of which starts with the device itself.
    """
    given, m = options.ranking, options.neighbors
    required = m if isinstance(m, int) and m <= len(names) else 1  # too many: the fit says so
    depth = max(required, ranking_depth(len(names)))
    table = given_table(given, "ranking", ("device", "neighbor", "rank"), notes)
    table = _of_lists(given, names) if table is None else table
    (devices, neighbors), ranks = _read_pairs(table, names, filled, notes), table.numbers("rank")
    itself = devices == neighbors  # a device may leave out itself, and start from rank 2
    lengths = np.bincount(devices[~itself], minlength=len(names)) + 1
    table.refuse(itself != (ranks == 1), "rank", "rank 1 is for the device itself.")
    wrong = ranks != np.clip(np.floor(ranks), 1, lengths[devices])
    table.refuse(wrong, "rank", "number each device's ranks 1, 2, 3, ..., without gaps.")
    places = ranks.astype(np.int64) - 1
    table.refuse(_repeated(devices * len(names) + places), "rank", "that is a tie. Break it.")
    for u in np.flatnonzero(filled & (lengths < required))[:1]:
        raise InputError(
            f"{table.where(np.flatnonzero(devices == u)[-1])}: the ranking of device "
            f"{names[u]} ends after {counted(lengths[u], 'device')}, but --neighbors is "
            f"{required}. Lengthen it, or lower --neighbors to {lengths[filled].min()}."
        )
    ranking = np.full((len(names), min(depth, lengths.max())), -1)
    ranking[:, 0], near = np.arange(len(names)), places < depth
    ranking[devices[near], places[near]] = neighbors[near]
    return ranking


def _of_lists(given: Any, names: Sequence[str]) -> Table:
    """An array whose first column counts the devices holds positions, and -1 for none."""
    whole = isinstance(given, np.ndarray) and given.ndim == 2 and given.dtype.kind in "iu"
    if whole and given[:, :1].ravel().tolist() == list(range(len(names))):
        at = dict(enumerate(names))
        given = [[at.get(k, f"position {k}") for k in row if k != -1] for row in given.tolist()]
    try:
        lists = given.items() if isinstance(given, Mapping) else ((row[0], row) for row in given)
        pairs = [(i, u, v, k) for i, (u, row) in enumerate(lists) for k, v in enumerate(row, 1)]
        rows, devices, neighbors, ranks = map(list, zip(*pairs, strict=True))
    except (TypeError, LookupError, ValueError):
        raise InputError(
            "ranking must be graph, estimated, a path, or for each device a list of devices that "
            "starts with itself."
        ) from None
    ends = {"device": names_of(devices), "neighbor": names_of(neighbors)}
    return _pairs_table("ranking", np.array(rows), "row", **ends, rank=ranks)


def read_coordinates(options: KnnOptions, names: Sequence[str], notes: Notes) -> Floats:
    """A point per device: from a path, a mapping by device, or an array in the devices' order."""
    given, source, listed = options.coordinates, "coordinates", list(names)
    if isinstance(given, str):
        source, columns = given, options.coordinate_columns
        table = read_table(source, notes, expected=columns)
        known = [(match_names(cells.labels()[1], names) >= 0).sum() for cells in table.stored]
        device = "device" if "device" in table else table.columns[np.argmax(known)]
        how = NearestOptions(device=device, columns=columns, distance=options.distance)
        listed, given = points_of(table, how, notes, "--coordinate-columns")
    elif isinstance(given, Mapping):
        listed, given = names_of(list(given)), list(given.values())
    elif hasattr(given, "iloc"):
        listed = names_of(list(given.index))
    points = numbers(given, source)
    if points.ndim > 2 or len(points) != len(listed) or not points.size:
        raise InputError(f"coordinates must have a row for each of the {len(names):,} devices.")
    return points.reshape(len(points), -1)[rows_of(listed, names, source, notes)]

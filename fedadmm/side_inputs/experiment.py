"""The coefficients of --start and --reference, and the rows of --test-data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.data.frames import numbers
from fedadmm.data.new_rows import NewRows, read_new_rows
from fedadmm.data.schema import Schema
from fedadmm.errors import InputError, Notes, some
from fedadmm.kernels.sparse import sparse_product
from fedadmm.model.graph import Graph
from fedadmm.model.rows import Rows
from fedadmm.model.side_inputs import Reference
from fedadmm.network.federation import Federation
from fedadmm.options.reading import TableOptions
from fedadmm.read.names import match_names
from fedadmm.side_inputs.neighbors import rows_of
from fedadmm.store.run_folder import open_run


def read_reference(given: Any, names: Sequence[str], notes: Notes) -> Reference:
    """From a run folder; from Python also a fitted estimator, or an array in device order."""
    if isinstance(given, str) or hasattr(given, "get_params"):
        source, listed, columns, values = _coefficients(given, "reference")
        return Reference(columns, values[rows_of(listed, names, source, notes)])
    if (values := numbers(given, "reference")).ndim != 2 or len(values) != len(names):
        raise InputError(
            'reference must be "exact", a run folder, a fitted estimator, or finite numbers '
            f"with a row for each of the {len(names):,} devices and any intercept first."
        )
    return Reference(None, values)


def read_start(given: Any, graph: Graph, notes: Notes) -> Reference:
    """A new device begins at the mean of its known neighbours, or else of all known devices."""
    _, listed, columns, values = _coefficients(given, "start")
    at = match_names(graph.names, listed)
    known, (u, v) = at >= 0, np.r_[graph.edges, graph.edges[:, ::-1]].T
    theta = np.where(known[:, None], values[at], values.mean(axis=0))
    u, v = u[(joins := ~known[u] & known[v])], v[joins]
    counts = np.bincount(u, minlength=graph.size)
    theta[u] = sparse_product(graph.size, u, v, 1 / counts[u], theta)[u]
    if not known.all():
        notes.say(f"New since the --start: {some(graph.named(np.flatnonzero(~known)))}.")
    return Reference(columns, theta)


def _coefficients(given: Any, option: str) -> tuple[str, list[str], list[str], Floats]:
    """The name of their source, its devices, its columns and their values."""
    if isinstance(given, str):
        table = open_run(given).table("coefficients")
        source, listed = table.path, table.text("device")
        columns = {name: table.numbers(name) for name in table.columns if name != "device"}
    elif hasattr(given, "tables_"):
        columns = dict(given.tables_["coefficients"])
        source, listed = f"The {option}", list(columns.pop("device"))
    else:
        raise InputError(
            f"{option} must be a run folder, or another estimator that is fitted. A search's "
            "clones are not: save the fit, and give its folder."
        )
    return source, listed, list(columns), np.array(list(columns.values())).T


def read_test_rows(
    data: Federation, given: Any, schema: Schema | None, reading: TableOptions | None, notes: Notes
) -> Rows:
    """The test rows of this rank's devices. The root reads a file, and hands the rows out."""
    world, owner = data.world, data.owner
    if isinstance(given, NewRows):  # every rank has passed its own rows, or all of them
        with world.together():
            rows = _by_device(given, data.graph, "test_data", notes)
        return rows.keeping_devices(owner == world.rank)
    if schema is None or not isinstance(given, str):
        raise InputError("--test-data is read as --data is, so it needs --data. Add that.")
    parts = None
    with world.together():
        if world.is_root:
            found = read_new_rows(given, schema, notes, options=reading, to_score=True)
            rows = _by_device(found, data.graph, given, notes)
            parts = [rows.keeping_devices(owner == rank) for rank in range(world.size)]
    return world.scatter(parts)


def _by_device(rows: NewRows, graph: Graph, source: str, notes: Notes) -> Rows:
    device = match_names(rows.named.names, graph.names, notes, source)
    if (device < 0).any():
        strangers = some(rows.named.names[k] for k in np.flatnonzero(device < 0))
        raise InputError(
            f"{source} has devices that are not in the fit: {strangers}. Correct the names, or "
            "remove their rows."
        )
    grouped = Rows.grouped(device[rows.named.codes], graph.size, **rows.columns)
    if grouped.offset is not None:  # rows without exposure say nothing
        grouped = grouped.keeping_rows(grouped.offset > -np.inf)
    return grouped if grouped.weight is None else grouped.keeping_rows(grouped.weight > 0)

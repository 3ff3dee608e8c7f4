"""Read what the options name besides the data and the graph, so that no fit opens a file."""

from collections.abc import Container
from dataclasses import replace
from typing import Any

from fedadmm.arrays import Flags
from fedadmm.data.schema import Predictor, Schema
from fedadmm.errors import Notes
from fedadmm.model.graph import Graph
from fedadmm.model.protocols import Availability
from fedadmm.model.side_inputs import NO_SIDE_INPUTS, Reference, SideInputs
from fedadmm.network.federation import Federation
from fedadmm.options.declare import declarations
from fedadmm.options.fit import METHODS, OPTIONS_OF, CompareOptions, FitOptions
from fedadmm.options.reading import TableOptions


def read_side_inputs(
    federation: Federation,
    options: FitOptions | CompareOptions,
    notes: Notes,
    schema: Schema | None = None,
    reading: TableOptions | None = None,
) -> SideInputs:
    """Those that are given, and bear on the method. Collective.

    Test data is read as the `schema` and `reading` of the data say.
    """
    if not (given := _given(options)):
        return NO_SIDE_INPUTS
    world, graph = federation.world, federation.graph
    filled = federation.gather(federation.rows.sizes > 0)
    known = schema or Schema(predictors=tuple(map(Predictor, federation.features)), target=("y",))
    with world.together():
        read = _read(given, options, graph, filled, known, notes) if world.is_root else {}
    shared = ("attendance", "edge_schedule", "bounds")
    read |= world.broadcast({name: read[name] for name in shared if name in read})
    for name in (name for name in ("reference", "start") if name in given):
        columns, values = read.get(name, (None, None))
        read[name] = Reference(world.broadcast(columns), federation.scatter(values))
    if isinstance(process := given.get("availability"), Availability):  # each rank keeps its own
        read["attendance"] = replace(read["attendance"], process=process)
    if "test_data" in given:
        from fedadmm.side_inputs.experiment import read_test_rows

        read["test_data"] = read_test_rows(federation, given["test_data"], schema, reading, notes)
    return SideInputs(**read)


def _given(options: FitOptions | CompareOptions) -> dict[str, Any]:
    """The options in use that take a FILE or a DIR, and are set to none of their own words."""
    if isinstance(options, FitOptions):
        used = OPTIONS_OF[options.method]
    else:
        ranks = "knn" in (options.methods or METHODS)
        used = ("availability", "schedule", *(OPTIONS_OF["knn"] if ranks else ()))
    given = {}
    for name in declarations(options).keys() & used:
        takes, value = declarations(options)[name].kind.metavar.split("|"), getattr(options, name)
        is_word = isinstance(value, str) and value.islower() and value in takes
        if {"FILE", "DIR"} & set(takes) and value is not None and not is_word:
            given[name] = value
    return given


def _read(
    given: Container[str], options: Any, graph: Graph, filled: Flags, schema: Schema, notes: Notes
) -> dict[str, Any]:
    """Fields of `SideInputs`, for all devices. Only the root loads the readers."""
    from fedadmm.side_inputs import attendance, bounds, experiment, neighbors

    names, read = graph.names, dict[str, Any]()
    if "availability" in given or "schedule" in given:
        read["attendance"] = attendance.read_attendance(options, names, notes)
    if "edge_schedule" in given:
        read["edge_schedule"] = attendance.read_edge_schedule(options.edge_schedule, graph, notes)
    if "weights" in given:
        read["weights"] = neighbors.read_weights(options.weights, names, filled, notes)
    if "coordinates" in given:
        read["coordinates"] = neighbors.read_coordinates(options, names, notes)
    elif "ranking" in given:
        read["ranking"] = neighbors.read_ranking(options, names, filled, notes)
    if "bounds" in given:
        read["bounds"] = bounds.read_bounds(options, schema, notes)
    if "reference" in given:
        read["reference"] = experiment.read_reference(options.reference, names, notes)
    if "start" in given:
        read["start"] = experiment.read_start(options.start, graph, notes)
    return read

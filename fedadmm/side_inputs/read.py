"""Read what the options name besides the data and the graph, so that no fit opens a file."""

from dataclasses import fields, replace
from functools import partial

from fedadmm.data.schema import Predictor, Schema
from fedadmm.errors import Notes
from fedadmm.model.catalog import model_of
from fedadmm.model.protocols import Availability
from fedadmm.model.side_inputs import NO_SIDE_INPUTS, SideInputs, ranking_depth
from fedadmm.network.federation import Federation
from fedadmm.options.fit import METHODS, OPTIONS_OF, CompareOptions, FitOptions
from fedadmm.options.reading import TableOptions
from fedadmm.options.solver import AbsenceOptions

_ABSENCE = {"availability", "schedule"}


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
    side = _about_devices(federation, options, notes)
    if not isinstance(options, FitOptions) or options.method != "fusion":
        return side
    if options.bounds is not None:
        from fedadmm.side_inputs.bounds import read_bounds

        schema = schema or Schema(
            predictors=tuple(map(Predictor, federation.features)), target=("y",)
        )
        limits = partial(read_bounds, options.bounds, schema, model_of(options.model), notes)
        side = replace(side, bounds=federation.world.from_root(limits))
    if options.edge_schedule is not None:
        from fedadmm.side_inputs.attendance import read_edge_schedule

        read = partial(read_edge_schedule, options.edge_schedule, federation.graph, notes)
        side = replace(side, edge_schedule=federation.world.from_root(read))
    exact = isinstance(options.reference, str) and options.reference == "exact"
    if options.reference is not None and not exact:
        from fedadmm.side_inputs.experiment import read_reference

        side = replace(side, reference=read_reference(federation, options.reference, notes))
    if options.start not in (None, "null", "pooled"):
        from fedadmm.side_inputs.experiment import read_start

        side = replace(side, start=read_start(federation, options.start, notes))
    if options.test_data is not None:
        from fedadmm.side_inputs.experiment import read_test_rows

        rows = read_test_rows(federation, options.test_data, schema, reading, notes)
        side = replace(side, test_data=rows)
    return side


def _about_devices(
    federation: Federation, options: FitOptions | CompareOptions, notes: Notes
) -> SideInputs:
    if isinstance(options, FitOptions):
        used = OPTIONS_OF[options.method]
    else:
        used = OPTIONS_OF["knn"] if "knn" in (options.methods or METHODS) else ()
        used += tuple(_ABSENCE)
    given = {one.name for one in fields(options) if getattr(options, one.name) is not None}
    given &= {*_ABSENCE, "ranking", "coordinates", "weights"}.intersection(used)
    if isinstance(options.ranking, str) and options.ranking in ("graph", "estimated"):
        given.discard("ranking")
    if not given:
        return NO_SIDE_INPUTS
    world, names = federation.world, federation.graph.names
    filled = federation.gather(federation.rows.sizes > 0)
    attendance = ranking = coordinates = weights = None
    with world.together():
        if world.is_root and isinstance(options, AbsenceOptions) and given & _ABSENCE:
            from fedadmm.side_inputs.attendance import read_attendance

            attendance = read_attendance(options, names, notes)
        if world.is_root and isinstance(options, FitOptions) and "weights" in given:
            from fedadmm.side_inputs.pairs import read_weights

            weights = read_weights(options.weights, names, filled, notes)
        if world.is_root and given & {"ranking", "coordinates"}:
            from fedadmm.side_inputs.ranking import read_coordinates, read_ranking

            m = options.neighbors
            m = m if isinstance(m, int) and m <= len(names) else 1  # too many: the fit says so
            if "coordinates" in given:
                coordinates = read_coordinates(options, names, notes)
            else:
                depth = max(m, ranking_depth(len(names)))
                ranking = read_ranking(options.ranking, names, filled, depth, m, notes)
    attendance = world.broadcast(attendance)
    if attendance and isinstance(process := getattr(options, "availability", None), Availability):
        attendance = replace(attendance, process=process)  # each rank keeps its own
    return SideInputs(attendance, ranking, coordinates, weights)

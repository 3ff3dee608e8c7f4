"""The whole job: input files in, a run folder out. Only the root loads the code that writes."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from fedadmm.admm.plan import Observer
from fedadmm.data.load import load
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.methods.dispatch import Result, fit, task_of
from fedadmm.model.estimate import Status
from fedadmm.network.faults import check_survivable, surviving, watch_for_stalls
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
from fedadmm.options.declare import changed, declarations, settings
from fedadmm.options.fit import FitOptions
from fedadmm.options.output import FaultOptions, OutputOptions
from fedadmm.options.privacy import check_privacy
from fedadmm.options.reading import ReadingOptions
from fedadmm.side_inputs.read import read_side_inputs
from fedadmm.store.checkpoints.ranks import Checkpoints, Schedule, checkpoint_requests
from fedadmm.store.write import check_space, held, is_same

_BYTES_PER_CELL = 12  # of the results, on the low side: this refuses only what cannot fit


def run_fit(
    world: World,
    reading: ReadingOptions,
    options: FitOptions,
    output: OutputOptions,
    observers: Sequence[Observer] = (),
    faults: FaultOptions | None = None,
    notes: Notes | None = None,
) -> Result:
    """Collective. `notes` gets what there is to say before the fit begins."""
    out, faults, notes = output.out, faults or FaultOptions(), notes or Notes()
    if not out:
        raise InputError("Say where the results go: --out DIR.")
    check_privacy(options, *changed(reading), *changed(faults))
    reading = replace(reading, private=bool(options.epsilon))
    if faults.survive:
        check_survivable(world)
    if faults.checkpoint_every and options.method != "fusion":
        notes.warn(f"--method {options.method} writes no checkpoints; only fusion does.")
    with checkpoint_requests() as asked, ExitStack() as stack:
        watch_for_stalls(world, faults.stall_seconds)
        inputs = _paths(reading) + _paths(options)
        spared = world.from_root(lambda: _claim(out, output.overwrite, faults.resume, inputs))
        stack.enter_context(holding(world, out))
        whole, schema = load(world, reading, options.model, notes)
        cells = whole.graph.size * len(whole.features) + len(whole.graph.edges)
        world.from_root(lambda: check_space(out, _BYTES_PER_CELL * cells))

        # A hash of the rows would tell neighbouring data sets apart.
        checkpoints = Checkpoints(out, whole.blanked() if options.epsilon else whole, options)
        start = checkpoints.load(notes) if faults.resume else None
        schedule = Schedule(checkpoints, faults.checkpoint_every, asked)
        if options.asynchronous and world.size > 1:
            schedule.due = 0  # at the first check: once a rank is gone, none can be written
        more = {
            "settings": settings(reading) | settings(faults),
            "schema": schema.to_json(),
            "fingerprint": asdict(checkpoints.fingerprint),
        }

        def ready(data: Federation, lost: list[str]) -> Callable[[], Result]:
            """The rest of the job, which holds the standardized rows and not those of `data`."""
            watch_for_stalls(world, faults.stall_seconds, data)
            said = _with_loss(notes, lost, data) if lost else deepcopy(notes)
            side = read_side_inputs(data, options, said, schema, reading)
            began = time.perf_counter()
            task = task_of(data, options, said, side)

            def fit_and_write() -> Result:
                if lost:  # the last checkpoint is left as it is, since it leads to the whole answer
                    result = fit(task, options, said, observers, side=side)
                else:
                    result = fit(task, options, said, [*observers, schedule], start, side=side)
                result = replace(result, seconds=time.perf_counter() - began)
                write_result(world, result, output, more | {"lost_devices": lost}, spared)
                return result

            return fit_and_write

        devices = whole.graph.size
        if faults.survive:
            result = surviving(whole, lambda data, lost: ready(data, lost)())
        else:
            rest = ready(whole, [])
            del whole
            result = rest()
        finished = result.estimate.status == Status.CONVERGED and result.graph.size == devices
        if finished or (
            output.overwrite and not checkpoints.written
        ):  # then it is an earlier run's
            checkpoints.clear()
        return result


@contextmanager
def holding(world: World, out: str | None) -> Iterator[None]:
    """Collective. Meanwhile no other job can write to the folder `out`, if there is one."""
    with ExitStack() as stack:
        with world.together():
            if world.is_root and out:
                stack.enter_context(held(out))
        yield


def write_result(
    world: World,
    result: Result,
    output: OutputOptions,
    more: dict[str, Any] | None = None,
    spared: Sequence[str] = (),
) -> None:
    """Collective: the root writes the run folder, and all ranks learn whether it could.

    `more` goes into run.json, and no table takes the place of a file that is `spared`.
    """
    out, more = str(output.out), more or {}

    def write() -> None:
        from fedadmm.report.folder import write_folder

        tables = result.tables()
        for name in list(tables):
            if any(is_same(path, Path(out, f"{name}.csv")) for path in spared):
                result.notes.warn(f"{name}.csv was not written: you have a {name}.csv in {out}.")
                del tables[name]
        record = result.record()
        record |= more | {"settings": record["settings"] | more.get("settings", {})}
        for warning in write_folder(output, tables, record):
            result.notes.warn(warning)

    world.from_root(write)


def _claim(out: str, overwrite: bool, resume: bool, inputs: list[str]) -> list[str]:
    from fedadmm.store.run_folder import claim

    return claim(out, overwrite, resume, inputs)


def _paths(options: Any) -> list[str]:
    """The values of those options that may name a file."""
    names = (name for name, one in declarations(options).items() if "FILE" in one.kind.metavar)
    return [value for name in names if isinstance(value := getattr(options, name), str)]


def _with_loss(notes: Notes, lost: list[str], remaining: Federation) -> Notes:
    notes = deepcopy(notes)
    notes.warn(
        f"Lost {counted(len(lost), 'device')} when ranks died: {some(lost, 20)}. This is the fit "
        f"of the remaining {remaining.graph.size:,}, as if the others had never been there."
    )
    return notes

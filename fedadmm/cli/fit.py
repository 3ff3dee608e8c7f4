"""Fit one model per device, and write a run folder.

Without --data, this runs a demonstration on simulated devices, on --graph if given.

examples:
  fedadmm fit --data sites.csv --device site --target y --graph sites.edgelist --out run
  mpirun -n 8 python -m fedadmm fit --data sites/ --target sick --model logistic \\
      --graph complete --lam 0.001 --ridge 0.01 --out run
  fedadmm fit --data sites/ --target y --graph sites.edgelist --lam 0.01 \\
      --availability 0.7 --absence offline --out run
  fedadmm fit --summaries inbox --graph sites.edgelist --out run

exit status: 0 finished, 1 failure, 2 bad input, 3 stopped short of --tol (results are written)
"""

import argparse
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

from fedadmm.cli.job import Done, claimed, paths_in, summary_of, write_result
from fedadmm.cli.main import add_options
from fedadmm.cli.terminal import Progress, print_notes
from fedadmm.data.load import load
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.methods.dispatch import Result, fit, task_of
from fedadmm.model.estimate import Status
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
from fedadmm.options.declare import changed, checked, settings
from fedadmm.options.fit import FaultOptions, FitOptions, OutputOptions, check_privacy
from fedadmm.options.reading import ReadingOptions
from fedadmm.side_inputs.read import read_side_inputs
from fedadmm.store.checkpoints import Checkpoints, Schedule, checkpoint_requests
from fedadmm.store.write import check_space

_BYTES_PER_CELL = 12  # of the results, on the low side: this refuses only what cannot fit
_USUAL = {
    *("data", "device", "target", "graph", "features", "ignore", "categorical", "drop_missing"),
    *("model", "lam", "summaries", "out", "overwrite", "help_all"),
}


class BriefHelp(argparse.RawDescriptionHelpFormatter):
    def add_argument(self, action: argparse.Action) -> None:
        if action.dest in _USUAL:
            super().add_argument(action)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --data FILE|DIR --device COL --target COL --graph FILE --out DIR ..."
    parser.add_argument("--help-all", action="help", help="show every flag")
    parser.add_argument(
        "--summaries", metavar="DIR", help="the sites' summaries, in place of --data"
    )
    add_options(parser, ReadingOptions, FitOptions, OutputOptions, FaultOptions)


def run(args: argparse.Namespace, world: World) -> int:
    given, output = vars(args), checked(OutputOptions, vars(args))
    if args.summaries is None and "data" not in given:
        from fedadmm.cli.demo import demonstrate as job
    elif not output.out:
        raise InputError("Say where the results go: --out DIR.")
    elif args.summaries is not None:
        from fedadmm.cli.exchange import run_exchange as job
    else:
        job = run_fit
    with Progress(world, output.quiet) as progress:
        result, account = job(world, given, output, progress)
    if world.is_root:
        print_notes(result.notes.without(progress.told), output.quiet)
        if not output.quiet:
            print(account())
    return 3 if result.estimate.stopped_short else 0


def run_fit(world: World, given: dict[str, Any], output: OutputOptions, progress: Progress) -> Done:
    """The whole job: input files in, a run folder out. Collective."""
    reading, options = checked(ReadingOptions, given), checked(FitOptions, given)
    faults, out, notes = checked(FaultOptions, given), str(output.out), progress.early
    check_privacy(options, *changed(reading), *changed(faults))
    _check_faults(world, faults, options.method, notes)
    reading, inputs = replace(reading, private=bool(options.epsilon)), paths_in(reading, options)
    world.watch(faults.stall_seconds)
    with (
        checkpoint_requests() as asked,
        claimed(world, output, resume=faults.resume, inputs=inputs),
    ):
        whole, schema = load(world, reading, options.model, notes)
        edges = 0 if whole.graph.is_complete else whole.graph.edge_count  # they may go unlisted
        cells = whole.graph.size * len(whole.features) + edges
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
            "fingerprint": checkpoints.fingerprint,
        }

        def ready(data: Federation, lost: list[str]) -> Callable[[], Result]:
            """The rest of the job, which holds the standardized rows and not those of `data`."""
            world.watch(faults.stall_seconds, data.without_predictors().holdings)
            said = _with_loss(notes, lost, data)
            side = read_side_inputs(data, options, said, schema, reading)
            began, task = time.perf_counter(), task_of(data, options, said, side)
            # After a loss the last checkpoint is left as it is, since it leads to the whole answer.
            observers: list[Any] = progress.observers if lost else [*progress.observers, schedule]

            def fit_and_write() -> Result:
                result = fit(task, options, said, observers, None if lost else start, side=side)
                result = replace(result, seconds=time.perf_counter() - began)
                world.from_root(lambda: write_result(result, output, **more, lost_devices=lost))
                return result

            return fit_and_write

        if faults.survive:
            result = whole.outliving_ranks(lambda data, lost: ready(data, lost)())
            complete = result.graph.size == whole.graph.size
        else:
            rest, complete = ready(whole, []), True
            del whole
            result = rest()
        outdated = output.overwrite and not checkpoints.written  # it is an earlier run's
        if outdated or (complete and result.estimate.status == Status.CONVERGED):
            checkpoints.clear()
    return result, lambda: summary_of(result, output, reading.device)


def _check_faults(world: World, faults: FaultOptions, method: str, notes: Notes) -> None:
    if faults.survive and not world.outlives_ranks:
        raise InputError(
            "--survive needs several ranks started by Open MPI 5's mpirun --with-ft ulfm. Any "
            "other launcher ends the job when a rank dies: drop --survive, and after a failure "
            "continue from the last checkpoint with --resume."
        )
    if faults.checkpoint_every and method != "fusion":
        notes.warn(f"--method {method} writes no checkpoints; only fusion does.")


def _with_loss(notes: Notes, lost: list[str], remaining: Federation) -> Notes:
    notes = deepcopy(notes)
    if lost:
        notes.warn(
            f"Lost {counted(len(lost), 'device')} when ranks died: {some(lost, 20)}. This is the "
            f"fit of the remaining {remaining.graph.size:,}, as if the others had never been there."
        )
    return notes

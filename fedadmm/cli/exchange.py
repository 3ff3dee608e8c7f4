"""The job of fit --summaries: the sites' summaries in, a run folder and perhaps a request out."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedadmm.cli.job import holding, write_result
from fedadmm.cli.progress import Progress
from fedadmm.cli.summary import print_notes
from fedadmm.data.devices import completed, joined_graph
from fedadmm.errors import InputError, Notes, some
from fedadmm.exchange.inbox import Inbox, read_inbox
from fedadmm.exchange.newton import fit_summaries
from fedadmm.model.estimate import Status
from fedadmm.model.graph import Graph
from fedadmm.network.world import World
from fedadmm.options.declare import checked, declarations, flag, settings
from fedadmm.options.fit import FitOptions
from fedadmm.options.output import FaultOptions, OutputOptions
from fedadmm.options.reading import GraphFileOptions, ReadingOptions
from fedadmm.report.findings import Findings
from fedadmm.report.summary import summary
from fedadmm.store.run_folder import REQUEST, claim, open_run


def run_exchange(world: World, given: dict[str, Any]) -> int:
    """`given` are the flags of fit. Returns the exit status."""
    _refuse_strays(given)
    folder, output = given["summaries"], checked(OutputOptions, given)
    reading, options = checked(ReadingOptions, given), checked(FitOptions, given)
    if not (out := output.out):
        raise InputError("Say where the results go: --out DIR.")
    inputs = [path for path in (folder, reading.graph) if path]
    waiting = 0 if output.overwrite else world.from_root(lambda: _provisional_exchange(out))
    spared = world.from_root(lambda: claim(out, output.overwrite, waiting > 0, inputs, [REQUEST]))
    progress = Progress(world, output.quiet)
    with holding(world, out):
        inbox, graph, notes = world.from_root(lambda: _read(folder, reading))
        if inbox.number < waiting:
            raise InputError(
                f"Stale: the summaries of {some(inbox.summaries, 12)} in {folder} are of exchange "
                f"{inbox.number}, and {out} has seen exchange {waiting}. Put the latest answers "
                "there, or start again with --overwrite."
            )
        if inbox.number == waiting:
            notes.say(f"No summary in {folder} answers the request that was in {out}.")
        options = replace(options, model=given["model"])
        result, request = fit_summaries(world, inbox, graph, options, notes, progress.observers)
        more = {
            "settings": settings(reading) | {"summaries": folder},
            "schema": inbox.setup.schema.to_json(),
            "request": request and request.to_json(),
        }
        write_result(world, result, output, more, spared)
    if world.is_root:
        print_notes(result.notes, output.quiet)
    if world.is_root and not output.quiet:
        print(f"{summary(Findings.in_memory(result))}\n{'written to':<11}{out}")
        if request:
            print(
                f"{'next':<11}send {Path(out, REQUEST)} to the sites, put their answers in "
                f"{folder}, and fit again. Each runs:\n"
                f"{'':<11}fedadmm summarize --data TABLE --from {REQUEST} --out SITE.json"
            )
    return 3 if result.estimate.stopped_short else 0


def _refuse_strays(given: dict[str, Any]) -> None:
    kept = {"graph", "baseline", *declarations(GraphFileOptions)}
    for name in declarations(ReadingOptions):
        if name not in kept and given[name] is not None:
            raise InputError(
                f"{flag(name)} is about rows, and with --summaries only the sites see any. Leave "
                "it out; fedadmm summarize --help lists what a site can say."
            )
    for name in declarations(FaultOptions):
        if given[name] is not None:
            raise InputError(f"{flag(name)} does not apply to --summaries. Leave it out.")


def _provisional_exchange(out: str) -> int:
    """The exchange of the run in `out`, if that is provisional and there to be replaced, or 0."""
    with suppress(InputError, KeyError, TypeError, ValueError):
        if (record := open_run(out).record)["status"] == Status.EXCHANGE_NEEDED:
            return int(record["exchange"])
    return 0


def _read(folder: str, reading: ReadingOptions) -> tuple[Inbox, Graph, Notes]:
    notes, reading = Notes(), replace(reading, data=folder)
    inbox = read_inbox(folder, dict(pair.partition("=")[::2] for pair in reading.baseline), notes)
    graph = joined_graph(list(inbox.summaries), reading, notes)
    notes.refuse_mistakes(reading.as_given)
    return inbox, completed(graph, reading, len(inbox.setup.features), 1), notes

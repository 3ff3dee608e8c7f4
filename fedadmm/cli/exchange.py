"""The job of fit --summaries: the sites' summaries in, a run folder and perhaps a request out."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedadmm.cli.job import Done, claimed, paths_in, summary_of, write_result
from fedadmm.cli.terminal import Progress
from fedadmm.data.sources import completed, joined_graph
from fedadmm.errors import InputError, Notes, some
from fedadmm.exchange.inbox import Inbox, read_inbox
from fedadmm.exchange.newton import fit_summaries
from fedadmm.model.estimate import Status
from fedadmm.model.graph import Graph
from fedadmm.network.world import World
from fedadmm.options.declare import checked, declarations, refuse, settings
from fedadmm.options.fit import FaultOptions, FitOptions, OutputOptions
from fedadmm.options.reading import ROW_OPTIONS, ReadingOptions
from fedadmm.store.run_folder import REQUEST, open_run

_NEXT = """
next       send {path} to the sites, put their answers in {folder}, and fit again. Each runs:
           fedadmm summarize --data TABLE --from {path.name} --out SITE.json"""


def run_exchange(
    world: World, given: dict[str, Any], output: OutputOptions, progress: Progress
) -> Done:
    """`given` are the flags of fit."""
    refuse(
        (name for name in ROW_OPTIONS if name != "baseline"),
        given,
        "is about rows, and with --summaries only the sites see any. Leave it out; fedadmm "
        "summarize --help lists what a site can say.",
    )
    refuse(declarations(FaultOptions), given, "does not apply to --summaries. Leave it out.")
    folder, out = given["summaries"], str(output.out)
    reading = checked(ReadingOptions, given)
    options = replace(checked(FitOptions, given), model=given.get("model"))
    waiting = 0 if output.overwrite else world.from_root(lambda: _provisional_exchange(out))
    inputs = [folder, *paths_in(reading)]
    with claimed(world, output, resume=waiting > 0, inputs=inputs, more=[REQUEST]):
        inbox, graph, notes = world.from_root(lambda: _read(folder, reading))
        if (number := inbox.exchange.number) < waiting:
            raise InputError(
                f"Stale: the summaries of {some(inbox.summaries, 12)} in {folder} are of exchange "
                f"{number}, and {out} has seen exchange {waiting}. Put the latest answers "
                "there, or start again with --overwrite."
            )
        if number == waiting:
            notes.say(f"No summary in {folder} answers the request that was in {out}.")
        result, request = fit_summaries(world, inbox, graph, options, notes, progress.observers)
        more = {
            "settings": settings(reading) | {"summaries": folder},
            "schema": inbox.setup.schema.to_json(),
            "request": request and request.to_json(),
        }
        world.from_root(lambda: write_result(result, output, **more))
    ahead = _NEXT.format(path=Path(out, REQUEST), folder=folder) if request else ""
    return result, lambda: summary_of(result, output) + ahead


def _provisional_exchange(out: str) -> int:
    """The exchange of the run in `out`, if that is provisional and there to be replaced, or 0."""
    with suppress(InputError, KeyError, TypeError, ValueError):
        if (record := open_run(out).record)["status"] == Status.EXCHANGE_NEEDED:
            return int(record["exchange"])
    return 0


def _read(folder: str, reading: ReadingOptions) -> tuple[Inbox, Graph, Notes]:
    notes, reading = Notes(), replace(reading, data=folder)
    inbox = read_inbox(folder, reading.baseline, notes)
    graph = joined_graph(list(inbox.summaries), reading, notes)
    notes.refuse_mistakes(reading.as_given)
    return inbox, completed(graph, reading, len(inbox.setup.features), 1), notes

"""Run a convergence study or a published experiment, with its replicates spread over the ranks.

The folder gets results.csv, summary.csv, figures as PNG and PDF, and report.html.
Each study explains its flags: fedadmm study dropout --help

examples:
  mpirun -n 4 fedadmm study dropout --out dropout
  fedadmm study dropout --graph sites.edgelist --availability 0.3,0.6,0.9 --out ours
  fedadmm study growth --size published --resume --out growth
"""

import argparse
import textwrap
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from fedadmm.cli.arguments import add_options
from fedadmm.cli.job import holding
from fedadmm.cli.progress import Progress
from fedadmm.errors import InputError, Notes, counted
from fedadmm.io.run_folder import REPORT
from fedadmm.network.faults import tell
from fedadmm.network.world import World
from fedadmm.options.studies import StudyOptions
from fedadmm.studies.accuracy import Corruption, Growth
from fedadmm.studies.base import Study
from fedadmm.studies.convergence import Convergence
from fedadmm.studies.dropout import Dropout
from fedadmm.studies.election import Election
from fedadmm.studies.means import Rates, Tradeoff
from fedadmm.studies.runner import Runner, write_study

_KINDS = Dropout, Convergence, Growth, Corruption, Tradeoff, Rates, Election
STUDIES: dict[str, type[Study[Any]]] = {kind.__name__.lower(): kind for kind in _KINDS}


def configure(parser: argparse.ArgumentParser) -> None:
    choices = parser.add_subparsers(dest="study", metavar="STUDY", title="studies")
    for name, kind in STUDIES.items():
        one = choices.add_parser(
            name, help=kind.__doc__, description=kind.__doc__, allow_abbrev=False
        )
        one.usage = "%(prog)s --out DIR [--size smoke|quick|published] [FLAGS]"
        add_options(one, StudyOptions)
        add_options(one, kind.group)


def run(args: argparse.Namespace, world: World) -> int:
    if args.study is None:
        raise InputError(f"Name a study: {', '.join(STUDIES)}. See fedadmm study --help.")
    notes = Notes()
    runner = Runner(world, STUDIES[args.study], vars(args), notes)
    for warning in notes.warnings:
        tell(f"warning: {warning}")
    with holding(world, runner.run.out):
        with closing(Progress(world, runner.run.quiet)) as progress:
            runner.work(progress.show)
        world.from_root(lambda: _present(runner, notes))
    return 0


def _present(runner: Runner, notes: Notes) -> None:
    listings = write_study(runner, notes)
    if runner.run.quiet:
        return
    for caption, head, rows in listings:
        print(f"{textwrap.fill(caption, 100)}:\n\n{_aligned([head, *rows])}\n")
    earlier = len(runner.jobs) - len(runner.pending)
    resumed = f" ({earlier:,} of {counted(len(runner.jobs), 'job')} from before)" * bool(earlier)
    page = Path(str(runner.run.out), REPORT)
    print(f"{counted(runner.run.replicates, 'replicate')}{resumed}; the figures are in {page}")


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return textwrap.indent("\n".join(lines), "  ")

"""Run a convergence study that a TOML file describes, or one of the built-in studies.

The folder gets results.csv, summary.csv, figures as PNG and PDF, and report.html.
Each study explains its flags: fedadmm study dropout --help

a study file:
  replicates = 20
  layout = "devices"          # each fit spans the ranks; "replicates" spreads whole fits
  [problem]                   # flags of fit; without data, those of simulate too
  devices = 20
  lam = 0.01
  rounds = 2000
  [[arm]]                     # as many as you like, each with any flags of fit
  name = "weighted"
  solver = "sgd"
  availability = [0.3, 0.6]   # a list is a grid

examples:
  mpirun -n 8 fedadmm study mine.toml --out mine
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
from fedadmm.network.faults import tell
from fedadmm.network.world import World
from fedadmm.options.studies import FolderOptions, StudyOptions
from fedadmm.store.run_folder import REPORT
from fedadmm.studies.accuracy import Corruption, Growth
from fedadmm.studies.base import Study
from fedadmm.studies.convergence import Convergence
from fedadmm.studies.digits import Digits
from fedadmm.studies.dropout import Dropout
from fedadmm.studies.election import Election
from fedadmm.studies.means import Rates, Tradeoff
from fedadmm.studies.runner import Runner, write_study

_KINDS = Dropout, Convergence, Growth, Corruption, Tradeoff, Rates, Election, Digits
STUDIES: dict[str, type[Study[Any]]] = {kind.__name__.lower(): kind for kind in _KINDS}


_FILE = "FILE.toml"


class _Names(dict[str, argparse.ArgumentParser]):
    """A word with a dot is a file's name. Not every rank need see that file."""

    def __contains__(self, word: object) -> bool:
        return super().__contains__(word) or "." in str(word)


class _StudyOrFile(argparse._SubParsersAction):  # type: ignore[type-arg]
    """Subcommands, of which a file's name chooses FILE.toml."""

    def __call__(self, parser: Any, args: Any, values: Any, option_string: Any = None) -> None:
        name = values[0] if values[0] in STUDIES else _FILE
        super().__call__(parser, args, [name, *values[1:]], option_string)
        args.study = values[0]


def configure(parser: argparse.ArgumentParser) -> None:
    choices = parser.add_subparsers(
        dest="study", metavar="STUDY", title="studies", action=_StudyOrFile
    )
    about = "Your own problem, arms and grids: see fedadmm study --help."
    own = choices.add_parser(_FILE, help=about, description=about, allow_abbrev=False)
    own.usage = "%(prog)s --out DIR [FLAGS]"
    add_options(own, FolderOptions)
    for name, kind in STUDIES.items():
        one = choices.add_parser(
            name, help=kind.__doc__, description=kind.__doc__, allow_abbrev=False
        )
        one.usage = "%(prog)s --out DIR [--size smoke|quick|published] [FLAGS]"
        add_options(one, StudyOptions)
        add_options(one, kind.group)
    choices.choices = _Names(choices.choices)


def run(args: argparse.Namespace, world: World) -> int:
    if args.study is None:
        raise InputError(
            f"Name a TOML file, or one of {', '.join(STUDIES)}. See fedadmm study --help."
        )
    notes = Notes()
    given = {name: value for name, value in vars(args).items() if value is not None}
    if args.study in STUDIES:
        runner = Runner.of_kind(world, STUDIES[args.study], given, notes)
    else:
        runner = Runner.of_file(world, args.study, given, notes)
    for warning in notes.warnings if world.is_root else ():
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

"""Run a study of convergence or accuracy that a TOML file describes, or a built-in one.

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
  [[arm]]                     # a study file that names code runs it
  solver = { class = "mine.py:Momentum", size = [0.2, 0.4] }

examples:
  mpirun -n 8 fedadmm study mine.toml --out mine
  mpirun -n 4 fedadmm study dropout --out dropout
  fedadmm study dropout --graph sites.edgelist --availability 0.3,0.6,0.9 --out ours
  fedadmm study growth --size published --resume --out growth
"""

import argparse
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedadmm.cli.arguments import add_options
from fedadmm.cli.job import holding
from fedadmm.cli.progress import Progress
from fedadmm.errors import InputError, Notes, counted
from fedadmm.network.faults import tell
from fedadmm.network.world import Solo, World
from fedadmm.options.declare import checked, declarations
from fedadmm.options.studies import FolderOptions, ProblemFlags
from fedadmm.store.run_folder import REPORT
from fedadmm.studies.base import CodedStudy
from fedadmm.studies.design import SHIPPED, read_design
from fedadmm.studies.digits import Digits
from fedadmm.studies.election import Election
from fedadmm.studies.experiment import Experiment
from fedadmm.studies.runner import Runner, seed_of, tabulate_closed

CODED: dict[str, type[CodedStudy[Any]]] = {"election": Election, "digits": Digits}
STUDIES = [*SHIPPED, *CODED]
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
    about = {_FILE: "Your own problem, arms and grids: see fedadmm study --help."}
    about |= {name: f"Runs {path}, which you can copy." for name, path in SHIPPED.items()}
    about |= {name: str(kind.__doc__) for name, kind in CODED.items()}
    for name, text in about.items():
        one = choices.add_parser(
            name, help=text.replace("%", "%%"), description=text, allow_abbrev=False
        )
        one.usage = "%(prog)s --out DIR [--size smoke|quick|published] [FLAGS]"
        add_options(one, FolderOptions)
        add_options(one, CODED[name].group if name in CODED else ProblemFlags)
    choices.choices = _Names(choices.choices)


def run(args: argparse.Namespace, world: World) -> int:
    if args.study is None:
        raise InputError(
            f"Name a TOML file, or one of {', '.join(STUDIES)}. See fedadmm study --help."
        )
    given = {name: value for name, value in vars(args).items() if value is not None}
    folder, notes = checked(FolderOptions, given), Notes()
    if not folder.out:
        raise InputError("Say where the results go: --out DIR.")
    if folder.resume and folder.overwrite:
        raise InputError("--resume keeps what --overwrite would discard. Drop one of them.")
    with holding(world, folder.out):
        if closed := world.from_root(lambda: tabulate_closed(args.study, folder)):
            world.from_root(lambda: print(closed))
            return 0
        make = _coded if args.study in CODED else _described
        runner = make(world, args.study, folder.size, given, notes)
        for warning in notes.warnings if world.is_root else ():
            tell(f"warning: {warning}")
        progress = Progress(world, folder.quiet)
        runner.work(progress.show)
        world.from_root(lambda: _present(runner, notes))
    return 0


def _coded(world: World, name: str, size: str, given: dict[str, Any], notes: Notes) -> Runner:
    kind = CODED[name]
    given = kind.sizes[size] | given
    study = world.from_root(lambda: kind(checked(kind.group, given), notes))
    return Runner(world, study, checked(FolderOptions, given))


def _described(world: World, name: str, size: str, given: dict[str, Any], notes: Notes) -> Runner:
    problem = checked(ProblemFlags, given)
    flags = {key: getattr(problem, key) for key in declarations(problem) if key in given}
    flags |= {"availability": list(problem.availability)} if problem.availability else {}
    design = world.from_root(lambda: read_design(name, notes, size, **flags))
    top = design.top
    folder = checked(FolderOptions, {"replicates": top.replicates, "seed": top.seed} | given)
    seed = seed_of(folder, 0)
    if top.layout == "devices":
        return Runner(world, Experiment(design, seed, notes, world), folder)
    return Runner(world, world.from_root(lambda: Experiment(design, seed, notes, Solo())), folder)


def _present(runner: Runner, notes: Notes) -> None:
    listings = runner.write(notes)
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

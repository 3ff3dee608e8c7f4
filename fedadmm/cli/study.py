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
from pathlib import Path
from typing import Any

from fedadmm.cli.job import claimed
from fedadmm.cli.main import add_options
from fedadmm.cli.terminal import Progress, print_notes
from fedadmm.errors import InputError, Notes, counted
from fedadmm.network.world import World
from fedadmm.options.declare import checked, declarations
from fedadmm.options.studies import FolderOptions, ProblemFlags
from fedadmm.store.run_folder import REPORT
from fedadmm.studies.design import SHIPPED, read_design
from fedadmm.studies.digits import Digits
from fedadmm.studies.election import Election
from fedadmm.studies.experiment import Experiment
from fedadmm.studies.runner import Journal, Study, seed_of, work

CODED: dict[str, Any] = {"election": Election, "digits": Digits}
"""The studies that no file can describe. Each has a `group` of flags, and `sizes` that set them."""
_FILE = "FILE.toml"


class _Names(dict[str, argparse.ArgumentParser]):
    """A word with a dot is a file's name. Not every rank need see that file."""

    def __contains__(self, word: object) -> bool:
        return super().__contains__(word) or "." in str(word)

    def __missing__(self, word: str) -> argparse.ArgumentParser:
        return self[_FILE]


def configure(parser: argparse.ArgumentParser) -> None:
    choices = parser.add_subparsers(dest="study", metavar="STUDY", title="studies")
    about = {_FILE: "Your own problem, arms and grids: see fedadmm study --help."}
    about |= {name: f"Runs {path}, which you can copy." for name, path in SHIPPED.items()}
    about |= {name: str(kind.__doc__) for name, kind in CODED.items()}
    for name, text in about.items():
        escaped = text.replace("%", "%%")
        one = choices.add_parser(name, help=escaped, description=text, allow_abbrev=False)
        one.usage = "%(prog)s --out DIR [--size smoke|quick|published] [FLAGS]"
        add_options(one, FolderOptions, CODED[name].group if name in CODED else ProblemFlags)
    choices.choices = choices._name_parser_map = _Names(choices.choices)


def run(args: argparse.Namespace, world: World) -> int:
    if args.study is None:
        names = ", ".join([*SHIPPED, *CODED])
        raise InputError(f"Name a TOML file, or one of {names}. See fedadmm study --help.")
    given, folder, notes = vars(args), checked(FolderOptions, vars(args)), Notes()
    if not folder.out:
        raise InputError("Say where the results go: --out DIR.")
    if folder.resume and folder.overwrite:
        raise InputError("--resume keeps what --overwrite would discard. Drop one of them.")
    with claimed(world, folder):
        journal = world.from_root(lambda: Journal(folder))
        if journal.head.get("closed"):
            world.from_root(lambda: print(journal.tabulate_closed(args.study)))
            return 0
        study, folder = _study(world, args.study, folder.size, given, notes)
        if world.is_root:
            print_notes(notes, quiet=True)
        with Progress(world, folder.quiet) as progress:
            work(world, study, journal, folder, progress.show)
        world.from_root(lambda: _present(study, journal, folder, notes))
    return 0


def _study(
    world: World, name: str, size: str, given: dict[str, Any], notes: Notes
) -> tuple[Study, FolderOptions]:
    if kind := CODED.get(name):
        given = kind.sizes[size] | given
        study = world.from_root(lambda: kind(checked(kind.group, given), notes))
        return study, checked(FolderOptions, given)
    problem = checked(ProblemFlags, given)
    flags = {key: getattr(problem, key) for key in declarations(problem) if key in given}
    flags |= {"availability": list(problem.availability)} if problem.availability else {}
    design = world.from_root(lambda: read_design(name, notes, size, **flags))
    top = design.top
    folder = checked(FolderOptions, {"replicates": top.replicates, "seed": top.seed} | given)
    seed = seed_of(folder, 0)
    if top.layout == "devices":
        return Experiment(design, seed, notes, world), folder
    return world.from_root(lambda: Experiment(design, seed, notes, World())), folder


def _present(study: Study, journal: Journal, run: FolderOptions, notes: Notes) -> None:
    results = journal.tabulate(study.cells, study.keys, run.replicates)  # before any drawing
    from fedadmm.studies.page import write_page

    tables = write_page(study, results, run, notes)
    jobs, page = counted(len(study.cells) * run.replicates, "job"), Path(str(run.out), REPORT)
    earlier = sum(replicate < run.replicates for _, replicate in journal.recalled)
    resumed = f" ({earlier:,} of {jobs} from before)" * bool(earlier)
    end = f"{counted(run.replicates, 'replicate')}{resumed}; the figures are in {page}"
    if not run.quiet:
        print(*tables, end, sep="\n")

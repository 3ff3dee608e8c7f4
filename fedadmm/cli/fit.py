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

from fedadmm.cli.arguments import add_options
from fedadmm.cli.job import run_fit
from fedadmm.cli.progress import Progress
from fedadmm.cli.summary import print_notes
from fedadmm.network.world import World
from fedadmm.options.declare import checked
from fedadmm.options.fit import FitOptions
from fedadmm.options.output import FaultOptions, OutputOptions
from fedadmm.options.reading import ReadingOptions
from fedadmm.options.summaries import SummariesOptions

_USUAL = {
    *("data", "device", "target", "graph", "features", "ignore", "categorical", "drop_missing"),
    *("model", "lam", "summaries", "out", "overwrite", "help_all"),
}


class _UsualFlags(argparse.RawDescriptionHelpFormatter):
    def add_argument(self, action: argparse.Action) -> None:
        if action.dest in _USUAL:
            super().add_argument(action)


class _ShowAllFlags(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        parser.formatter_class = argparse.RawDescriptionHelpFormatter
        parser.print_help()
        parser.exit()


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s --data FILE|DIR --device COL --target COL --graph FILE --out DIR [FLAGS]"
    )
    parser.formatter_class = _UsualFlags
    parser.add_argument(
        "--help-all",
        action=_ShowAllFlags,
        nargs=0,
        help="show every flag, with those for tuning, solvers, absence and other methods",
    )
    for group in (ReadingOptions, SummariesOptions, FitOptions, OutputOptions, FaultOptions):
        add_options(parser, group)


def run(args: argparse.Namespace, world: World) -> int:
    given = vars(args)
    if args.summaries is not None:
        from fedadmm.cli.exchange import run_exchange

        return run_exchange(world, given)
    if args.data is None:
        from fedadmm.cli.demo import demonstrate

        return demonstrate(world, given)
    reading, options = checked(ReadingOptions, given), checked(FitOptions, given)
    output, faults = checked(OutputOptions, given), checked(FaultOptions, given)
    progress = Progress(world, output.quiet)
    result = run_fit(world, reading, options, output, progress.observers, faults, progress.early)
    if world.is_root:
        print_notes(result.notes.without(progress.told), output.quiet)
    if world.is_root and not output.quiet:
        from fedadmm.report.findings import Findings
        from fedadmm.report.summary import summary

        found = Findings.in_memory(result, reading.device)
        print(f"{summary(found)}\n{'written to':<11}{output.out}")
    return 3 if result.estimate.stopped_short else 0

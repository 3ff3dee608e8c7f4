"""Score every method on the same splits of your data: is federation worth it, and which kind?

Each method is tuned on the training rows of a split, and scored on the rest. A flag that you set
is held fixed for the methods that it bears on.

examples:
  fedadmm compare --data sites.csv --device site --target y --graph sites.edgelist --out comparison
  mpirun -n 4 python -m fedadmm compare --data sites/ --target sick --model logistic \\
      --methods global,mixed,knn --coordinates places.csv --splits 10
"""

import argparse
from typing import Any

from fedadmm.arrays import Columns
from fedadmm.cli.job import claimed, paths_in
from fedadmm.cli.main import add_options
from fedadmm.cli.terminal import Progress, print_notes
from fedadmm.data.load import load
from fedadmm.errors import InputError, Notes
from fedadmm.methods.compare import as_text, compare
from fedadmm.network.world import World
from fedadmm.options.declare import checked, settings
from fedadmm.options.fit import CompareOptions, OutputOptions
from fedadmm.options.reading import ReadingOptions
from fedadmm.report.folder import write_folder
from fedadmm.side_inputs.read import read_side_inputs
from fedadmm.store.run_folder import is_users


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --data FILE|DIR --device COL --target COL [--graph FILE] [--out DIR]"
    add_options(parser, ReadingOptions, CompareOptions, OutputOptions)


def run(args: argparse.Namespace, world: World) -> int:
    given, notes = vars(args), Notes()
    reading, options = checked(ReadingOptions, given), checked(CompareOptions, given)
    output = checked(OutputOptions, given)
    if reading.data is None:
        raise InputError("Say which data to compare the methods on: --data FILE or --data DIR.")
    with claimed(world, output, inputs=paths_in(reading, options)):
        world.from_root(lambda: _spare(output.out))
        federation, _ = load(world, reading, options.model, notes)
        side = read_side_inputs(federation, options, notes)
        with Progress(world, output.quiet) as progress:
            record, tables = compare(federation, options, notes, progress.show, side)
        record["settings"] |= settings(reading)
        world.from_root(lambda: _conclude(record, tables, output))
    return 0


def _spare(out: str | None) -> None:
    for name in ("comparison", "splits"):
        if out and is_users(out, name):
            raise InputError(f"The results would overwrite {out}/{name}.csv. Choose another --out.")


def _conclude(record: dict[str, Any], tables: dict[str, Columns], output: OutputOptions) -> None:
    """The table is printed first, so that a full disk does not cost it."""
    print_notes(Notes(record["notes"], record["warnings"]), output.quiet)
    if not output.quiet:
        print(f"\n{as_text(tables['comparison'], record)}", flush=True)
    if output.out:
        print_notes(Notes(warnings=write_folder(output, tables, record)))
        if not output.quiet:
            print(f"\nwritten to {output.out}")

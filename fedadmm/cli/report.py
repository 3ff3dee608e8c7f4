"""Draw DIR/report.html afresh from the files of a run folder.

examples:
  fedadmm report run

exit status: 0 drawn, 1 a section could not be drawn (the page is still written), 2 bad input
"""

import argparse
import sys
from pathlib import Path

from fedadmm.network.world import World
from fedadmm.store.run_folder import REPORT


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the --out folder of fit or compare")


def run(args: argparse.Namespace, world: World) -> int:
    def draw() -> int:
        from fedadmm.report.page import write_report

        failures = write_report(args.folder)
        for failure in failures:
            print(f"warning: {failure}", file=sys.stderr)
        print(Path(args.folder, REPORT))
        return 1 if failures else 0

    return world.from_root(draw)

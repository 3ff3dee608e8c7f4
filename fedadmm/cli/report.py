"""Draw DIR/report.html afresh from the files of a run folder.

examples:
  fedadmm report run

exit status: 0 drawn, 1 a section could not be drawn (the page is still written), 2 bad input
"""

import argparse
from pathlib import Path

from fedadmm.errors import tell
from fedadmm.store.run_folder import REPORT


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the --out folder of fit or compare")


def run_on_root(args: argparse.Namespace) -> int:
    from fedadmm.report.page import write_report

    for failure in (failures := write_report(args.folder)):
        tell(f"warning: {failure}")
    print(Path(args.folder, REPORT))
    return 1 if failures else 0

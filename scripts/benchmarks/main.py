"""Run fedadmm beside its peers, on one thread, and print the tables in Markdown."""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import startup
from bandwidth import bandwidth
from cases import Case, cases
from models import models
from paths import paths
from race import race
from rounds import rounds
from scale import ranks, scale
from stalls import stalls

PARTS = ("race", "models", "rounds", "path", "bandwidth", "ranks", "stalls", "scale", "startup")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default: all"
    )
    parser.add_argument("--data", type=Path, help="a folder that holds election/ and sacramento/")
    parser.add_argument("--only", default="", help="only the problems whose label has this text")
    parser.add_argument("--cut-pursuit", metavar="PYTHON", help="a Python with pycut-pursuit")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose among {', '.join(PARTS)}")
    warnings.simplefilter("ignore")

    def chosen() -> Iterator[Case]:
        return (case for case in cases(args.data) if args.only in case.label)

    runs = (
        lambda: race(chosen(), args.cut_pursuit),
        models,
        lambda: rounds(chosen()),
        lambda: paths(case for case in chosen() if case.graph.size <= 2000),
        bandwidth,
        ranks,
        stalls,
        scale,
        startup.main,
    )
    for part, run in zip(PARTS, runs, strict=True):
        if part in (args.parts or PARTS):
            print(f"\n## {part}\n", flush=True)
            run()


if __name__ == "__main__":
    main()

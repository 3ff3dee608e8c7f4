"""Summarize one site's table in a small JSON file, for fedadmm fit --summaries.

The summary holds averages over the rows and no row, and begins by saying so in plain words. Its
file's name is the site's name in the graph. With --from, the request supplies the flags that all
sites must share.

examples:
  fedadmm summarize --data leeds.csv --target sick --model logistic --out inbox/leeds.json
  fedadmm summarize --data leeds.csv --from request.json --out inbox/leeds.json

exit status: 0 written, 1 failure, 2 bad input, or too few rows to keep them private
"""

import argparse
import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedadmm.cli.main import add_options
from fedadmm.cli.terminal import print_notes
from fedadmm.data.formula import with_formula
from fedadmm.data.schema import text_of
from fedadmm.data.sources import load_site
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.exchange.design import ROLES, SETTINGS, Setup, model_for
from fedadmm.exchange.files import read_request, site_of
from fedadmm.exchange.site import check_asked_labels, summarize
from fedadmm.options.declare import checked
from fedadmm.options.fit import ModelOptions
from fedadmm.options.reading import ReadingOptions
from fedadmm.read.names import shown
from fedadmm.store.write import write_json

_OF_A_SITE = {
    *("model", "target", "features", "ignore", "categorical", "positive", "formula", "device"),
    *("missing", "drop_missing", "min_count", "as_given", "decimal", "sheet", "encoding", *ROLES),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --data FILE --target COL [--from FILE] --out SITE.json [FLAGS]"
    parser.add_argument("--data", metavar="FILE", required=True, help="this site's table")
    parser.add_argument("--out", metavar="SITE.json", required=True, help="the summary to write")
    parser.add_argument("--from", dest="request", metavar="FILE", help="the request to answer")
    parser.add_argument("--huber-delta", metavar="X", help="as all sites have agreed, for huber")
    parser.add_argument("--dispersion", metavar="X", help="likewise, for negbin")
    add_options(parser, ModelOptions, ReadingOptions, only=_OF_A_SITE)


def run_on_root(args: argparse.Namespace) -> None:
    site, notes = site_of(args.out), Notes()
    _spare(args.out)
    request = read_request(args.request, args.request) if args.request else None
    typed = {name: value for name, value in vars(args).items() if value is not None}
    given = (_flags_of(request.setup) if request else {}) | typed
    reading, options = checked(ReadingOptions, given), checked(ModelOptions, given)
    if request and options.model != request.setup.model:
        raise InputError(f"{args.request} asks for --model {request.setup.model}. Drop --model.")
    settings = {name: getattr(options, name) for name in SETTINGS if name in given}
    model = model_for(options.model, settings)
    rows, schema = load_site(site, reading, model, notes)
    roles = {name: getattr(reading, name) for name in ROLES if name in given}
    classes = schema.classes or ("0", "1") if model.binary else rows.classes or None
    setup = Setup(options.model, settings, schema.target, classes, roles, schema.predictors)
    setup = replace(setup, formula=schema.formula)
    if request and reading.min_count:
        own = with_formula(checked(ReadingOptions, typed))
        check_asked_labels(setup, request.setup, (*own.target, *own.features, *own.categorical))
    summary = summarize(site, rows, setup, request, reading.min_count, schema.withheld, notes)
    with suppress(OSError):  # then the writing says why
        os.makedirs(os.path.dirname(args.out) or ".", exist_ok=True)
    write_json(args.out, summary.to_json())
    if request:  # someone else chose them
        columns = [*setup.target, *(one.column for one in setup.predictors), *roles.values()]
        notes.say(f"As requested, it covers {some(map(shown, dict.fromkeys(columns)), 50)}.")
    print_notes(notes)
    print(
        f"Summarized {counted(summary.rows, 'row')} of {site} in {args.out}, for exchange "
        f"{request.exchange.number if request else 1}. Its first lines say what it holds."
    )


def _spare(out: str) -> None:
    """An earlier summary may be replaced, even one that `fit` would refuse."""
    with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        if not os.path.getsize(out) or json.loads(Path(out).read_bytes())["kind"] == "summary":
            return
    if os.path.exists(out):
        raise InputError(f"{out} exists, and is no summary. Remove it, or change --out.")


def _flags_of(setup: Setup) -> dict[str, Any]:
    flags = {"model": setup.model, "target": setup.target, **setup.settings, **setup.roles}
    if not setup.built.vector_target:
        flags["features"] = [one.column for one in setup.predictors]
        flags["categorical"] = [one.column for one in setup.predictors if one.levels]
    if setup.formula:
        flags |= {"formula": text_of(setup.formula), "features": None}
    if setup.built.binary and setup.classes and setup.classes != ("0", "1"):
        flags["positive"] = setup.classes[1]
    return flags

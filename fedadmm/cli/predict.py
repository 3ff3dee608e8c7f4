"""Predict new rows from a run folder.

The output has one row per input row, in order, with the columns device and prediction: the mean
response, which for a logistic model is a probability. A cox model gives the relative hazard, and a
multinomial one the likeliest class, followed by the probability of each.

examples:
  fedadmm predict --run run --data new.csv --out predictions.csv
  fedadmm predict --run run --data new.csv --interval --out predictions.csv
  fedadmm predict --run run --data new.csv --graph new_edges.csv --out predictions.csv
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedadmm.admm.plan import NODE_STEPS
from fedadmm.arrays import Columns, Floats, Ints
from fedadmm.cli.main import add_options
from fedadmm.cli.terminal import print_notes
from fedadmm.data.new_rows import NewRows, read_new_rows
from fedadmm.data.schema import Schema
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.methods.models import Models
from fedadmm.options.declare import checked
from fedadmm.options.kinds import COLUMNS, NUMBER
from fedadmm.options.reading import GraphFileOptions
from fedadmm.read.graphs.formats import read_graph
from fedadmm.store.run_folder import RECORD, RunFolder, open_run
from fedadmm.store.write import is_same, write_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--run", required=True, metavar="DIR", help="the --out folder of a fit")
    parser.add_argument("--data", required=True, metavar="FILE|DIR", help="the new rows")
    parser.add_argument("--out", required=True, metavar="FILE", help="the CSV file to write")
    parser.add_argument("--device", metavar="COL", help="the device column, if not as in the fit")
    parser.add_argument("--graph", metavar="FILE|complete", help="joins new devices to fitted ones")
    parser.add_argument("--allow-missing", action="store_true", help="leave incomplete rows blank")
    parser.add_argument("--missing", default="", metavar="CODES", help="beside the fit's codes")
    parser.add_argument("--interval", action="store_true", help="add limits for the mean response")
    parser.add_argument("--times", metavar="a,b", help="for cox, add the chance of surviving each")
    add_options(parser, GraphFileOptions)


def run_on_root(args: argparse.Namespace) -> None:
    notes, folder = Notes(), open_run(args.run)
    if "schema" not in folder.record:
        raise InputError(f"{args.run} was not fitted to a data file, so it cannot read new rows.")
    _spare_inputs(args, folder)
    schema = Schema.from_json(folder.record["schema"])
    options = checked(GraphFileOptions, vars(args))
    wanted = {"coefficients": True, "covariances": args.interval, "baseline_hazard": args.times}
    models = Models(folder.record, folder.fitted(filter(wanted.get, wanted)), {})
    coded = replace(schema, missing=schema.missing + COLUMNS.convert(args.missing))
    rows = read_new_rows(args.data, coded, notes, args.device, options, args.allow_missing)
    remedy = "give a --graph with a path from each new device to a known one"
    if args.graph == "complete":
        models = models.extended(models.joining_all(rows.devices), notes)
    elif args.graph is not None:
        graph = read_graph(args.graph, notes, options, {*models.names, *rows.devices})
        notes.refuse_mistakes(options.as_given)
        models = models.extended(graph, notes)
    at = models.positions(rows.devices, notes, args.data, remedy)
    predicted = models.predict(at, rows.x, rows.offset)
    table: Columns = {"device": rows.devices}
    if models.loss.multiclass:
        labels = np.array(schema.classes, dtype=object)[predicted.argmax(axis=1)]
        table["prediction"] = np.where(np.isnan(predicted[:, 0]), "", labels)
    parts = schema.classes or schema.features
    table |= _columns("probability" if models.loss.multiclass else "prediction", predicted, parts)
    if args.interval:
        limits = models.predict_interval(at, rows.x, rows.offset)
        table |= _columns("lower", limits[..., 0], parts) | _columns("upper", limits[..., 1], parts)
    if args.times:
        table |= _survival(models, at, rows, args.times, notes)
    write_table(args.out, table)
    if schema.classes and models.loss.binary:
        notes.say(f"A prediction is the probability that {schema.target[0]} is {parts[1]}.")
    _caution(folder, rows, predicted, notes)
    print_notes(notes)
    print(f"{counted(len(predicted), 'prediction')} written to {args.out}")


def _spare_inputs(args: argparse.Namespace, folder: RunFolder) -> None:
    tables = (folder.path / f"{name}.csv" for name in folder.record["tables"])
    fitted = (folder.record["settings"].get(name) for name in ("data", "graph"))
    inputs = [args.data, args.graph, folder.path / RECORD, *tables, *fitted]
    if any(path and is_same(path, args.out) for path in inputs):
        raise InputError(f"--out {args.out} would replace an input. Name another file.")
    if is_same(Path(args.out).parent, args.data):
        raise InputError(f"In {args.data}, --out would pass for a device. Name a file elsewhere.")


def _columns(name: str, values: Floats, parts: Sequence[str]) -> Columns:
    if values.ndim == 1 or values.shape[1] == 1:
        return {name: values.ravel()}
    return {f"{name}_{part}": values[:, j] for j, part in enumerate(parts)}


def _survival(models: Models, at: Ints, rows: NewRows, given: str, notes: Notes) -> Columns:
    names = COLUMNS.convert(given)
    try:
        times = np.array([NUMBER.convert(name) for name in names])
    except ValueError:
        raise InputError(f"--times is {given!r}; give times such as 30,365.") from None
    curves = models.predict_survival(at, rows.x, rows.offset, times)
    late = np.isnan(curves).any(axis=1) & ~np.isnan(rows.x).any(axis=1)
    if devices := dict.fromkeys(models.names[u] for u in at[late]):
        notes.warn(f"Survival is left blank after the last follow-up of {some(devices)}.")
    return {f"survival_{name}": curve for name, curve in zip(names, curves.T, strict=True)}


def _caution(folder: RunFolder, rows: NewRows, predicted: Floats, notes: Notes) -> None:
    step = NODE_STEPS.get(folder.record["settings"]["solver"])
    if folder.record["status"] == "exchange_needed":
        notes.warn(f"The fit in {folder.path} is provisional, until the sites answer its request.")
    elif folder.record["status"] != "converged" and step and not step.stochastic:
        notes.warn(f"The fit in {folder.path} did not converge. Fit again with more --rounds.")
    if len(endless := np.nonzero(np.isinf(predicted))[0]):
        notes.warn(
            f"The prediction is infinite for {counted(len(endless), 'row')}, first at "
            f"{rows.where(endless[0])}. Check the units of the predictors and of any offset."
        )

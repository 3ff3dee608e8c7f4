"""The public limits of the columns in a private fit."""

from collections.abc import Mapping

import numpy as np

from fedadmm.data.frames import numbers
from fedadmm.data.responses import as_rows
from fedadmm.data.schema import Schema
from fedadmm.errors import InputError, Notes, some
from fedadmm.model.catalog import model_of
from fedadmm.model.side_inputs import Bounds
from fedadmm.options.fit import FitOptions
from fedadmm.read.names import loose_column
from fedadmm.read.tables.table import read_table


def read_bounds(options: FitOptions, schema: Schema, notes: Notes) -> Bounds:
    """From a table column,lower,upper, or from a mapping to pairs. A binary target needs none."""
    given, model = options.bounds, model_of(options.model)
    if isinstance(given, str):
        table = read_table(given, notes, expected=("column", "lower", "upper"))
        pairs = zip(table.numbers("lower"), table.numbers("upper"), strict=True)
        listed = list(zip(table.text("column"), pairs, strict=True))
    elif isinstance(given, Mapping):
        listed = [(str(name), pair) for name, pair in given.items()]
    else:
        raise InputError("bounds takes {column: (lower, upper)}, or the path of a table.")
    known: dict[str, list[float]] = {}
    for name, pair in listed:
        limits = numbers(pair, f"The entry of --bounds for {name!r}")
        if limits.shape != (2,) or not 0 < limits[1] - limits[0] < 1e100:
            raise InputError(f"--bounds needs a lower and then a higher limit for {name!r}.")
        if known.setdefault(loose_column(name), limits.tolist()) != limits.tolist():
            raise InputError(f"--bounds has two entries for {name!r}. Keep one.")
    columns, targets = schema.columns, schema.columns if model.vector_target else schema.target
    if model.binary:
        known[loose_column(targets[0])] = [0.0, 1.0]
    needed = dict.fromkeys([*columns, *targets, *schema.roles.values()])
    if absent := [repr(name) for name in needed if loose_column(name) not in known]:
        raise InputError(f"--bounds has no limits for {some(absent)}. Add them.")
    by_name = {name: known[loose_column(name)] for name in needed}
    x, target = (np.reshape([by_name[n] for n in names], (-1, 2)) for names in (columns, targets))
    if reason := model.objection(target.ravel()):
        raise InputError(f"--bounds: {reason}. Correct the limits of {targets[0]!r}.")
    usual = as_rows({role: np.mean(by_name[name]) for role, name in schema.roles.items()})
    return Bounds(by_name, x, target, float(usual.get("offset", 0)))

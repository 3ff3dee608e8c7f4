"""An estimator from a run folder."""

import os
from typing import Any

import numpy as np

from fedadmm.arrays import Columns
from fedadmm.data.schema import Predictor, Schema
from fedadmm.errors import InputError
from fedadmm.estimators import fusion, methods, stored  # noqa: F401  (they define the estimators)
from fedadmm.estimators.base import DeviceEstimator
from fedadmm.store.models import read_models
from fedadmm.store.run_folder import RunFolder, open_run

_NAMES = ("device", "source", "target", "term", "neighbor")
_WHOLE = ("rows", "degree", "cluster", "clusters", "kept", "fused", "round", "neighbors", "ring")


def load(folder: str | os.PathLike[str], *, model: Any = None) -> DeviceEstimator:
    """The fitted estimator that a run folder holds, whether `save` or ``fedadmm fit`` wrote it.

    Its keywords are those of that fit. A folder holds no code, so a fit with a `Loss`
    or `Risk` of your own needs that as `model` again.
    """
    run = open_run(folder)
    if "coefficients" not in run:
        raise InputError(f"{run.path} holds no coefficients. Name the --out folder of a fit.")
    record = run.record
    if "schema" not in record:  # a demonstration reads no file
        names = [name for name in run.table("coefficients").columns[1:] if name != "intercept"]
        schema = Schema(model=record["model"], predictors=tuple(map(Predictor, names)))
        record["schema"] = schema.to_json()
    reading = stored.reading_of(record)
    models = read_models(run, reading.schema, model)
    tables = {name: _columns(run, name) for name in record["tables"]}
    labels = list(map(int if record.get("python", {}).get("whole_ids") else str, models.names))

    kind = next(k for k in DeviceEstimator.__subclasses__() if k.method == record["method"])
    fit: DeviceEstimator = kind()
    fit._keep(stored.result_of(record, tables, {"model": models.loss}), reading, labels)
    given = {  # an object from Python was recorded as <its type>
        name: value
        for name, value in stored.given_options(record).items()
        if value is not None and not str(value).startswith("<")
    }
    given |= {"device": reading.device, **reading.schema.roles}
    given |= {} if model is None else {"model": model}
    if models.loss.binary and fit._classes != [0, 1]:
        given["positive"] = fit._classes[1]
    elif reading.schema.event_labels:
        given["positive"] = reading.schema.event_labels[1]
    fit.set_params(**{name: given[name] for name in given.keys() & fit.get_params(deep=False)})
    return fit


def _columns(run: RunFolder, name: str) -> Columns:
    table, columns = run.table(name), {}
    roles = table.columns[: 2 if name == "path_coefficients" else 1]
    for column in table.columns:
        is_term = name.endswith("coefficients") and column not in roles  # a user named it
        parsed = table.cells(column).numbers()
        if (column in _NAMES and not is_term) or parsed.bad.any():
            columns[column] = np.array(table.text(column), dtype=object)
        elif column in _WHOLE and not is_term and (parsed.values % 1 == 0).all():
            columns[column] = parsed.values.astype(np.int64)
        else:
            columns[column] = parsed.values
    return dict(columns)

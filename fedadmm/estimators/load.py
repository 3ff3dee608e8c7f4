"""An estimator from a run folder."""

import os
from typing import Any

import numpy as np

from fedadmm.data.schema import Predictor, Schema
from fedadmm.errors import InputError
from fedadmm.estimators import fusion, methods  # noqa: F401  (they define the estimators)
from fedadmm.estimators.base import DeviceEstimator
from fedadmm.estimators.design import Design
from fedadmm.estimators.stored import given_options, result_of
from fedadmm.options.declare import declarations
from fedadmm.options.fit import FitOptions
from fedadmm.store.models import read_models
from fedadmm.store.run_folder import RunFolder, open_run

_ROW_COLUMNS = ("offset", "exposure", "trials", "event")


def load(folder: str | os.PathLike[str], *, model: Any = None) -> DeviceEstimator:
    """The fitted estimator that a run folder holds, whether `save` or ``fedadmm fit`` wrote it.

    Its keywords are those of that fit. A folder holds no code, so a fit with a `Loss`
    or `Risk` of your own needs that as `model` again.
    """
    run = open_run(folder)
    if "coefficients" not in run:
        raise InputError(f"{run.path} holds no coefficients. Name the --out folder of a fit.")
    record, schema = run.record, _schema(run)
    python, models = record.get("python", {}), read_models(run, schema, model)
    kind = next(k for k in DeviceEstimator.__subclasses__() if k.method == record["method"])
    fit: DeviceEstimator = kind()
    fit._device = python.get("device", schema.device)
    fit._row_columns = {n: column for n in _ROW_COLUMNS if (column := getattr(schema, n, None))}
    given = _keywords(given_options(run)) | {"device": fit._device} | dict(fit._row_columns)
    given |= {} if model is None else {"model": model}
    fit.set_params(**{name: given[name] for name in given.keys() & fit.get_params(deep=False)})
    fit._design = Design(schema, python.get("named", True), fit._device)
    fit._has_offset, fit._has_exposure = schema.offset is not None, schema.exposure is not None
    labels = list(map(int if python.get("whole_ids") else str, models.names))
    classes = python.get("classes") or schema.classes or ((0, 1) if models.loss.binary else None)
    fit._keep(result_of(run, models), labels, classes and np.array(classes))
    if fit._order < 0:
        fit.set_params(positive=fit.classes_[0].item())
    return fit


def _schema(run: RunFolder) -> Schema:
    """A demonstration reads no file, so its folder has none."""
    if "schema" in run.record:
        return Schema.from_json(run.record["schema"])
    names = [name for name in run.table("coefficients").columns[1:] if name != "intercept"]
    return Schema(model=run.record["model"], predictors=tuple(map(Predictor, names)))


def _keywords(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that can be given again: an object from Python was recorded as <its type>."""
    given = {name: settings.get(name) for name in declarations(FitOptions)}
    return {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in given.items()
        if value is not None and not str(value).startswith("<")
    }

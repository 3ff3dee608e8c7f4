"""An estimator from a run folder."""

import os
from typing import Any

from fedadmm.data.schema import RESERVED, Predictor, Schema
from fedadmm.estimators import methods, stored
from fedadmm.estimators.base import DeviceEstimator
from fedadmm.model.catalog import model_of
from fedadmm.store.run_folder import open_run


def load(folder: str | os.PathLike[str], *, model: Any = None) -> DeviceEstimator:
    """The fitted estimator that a run folder holds, whether `save` or ``fedadmm fit`` wrote it.

    Its keywords are those of that fit. A folder holds no code, so a fit with a `Loss`
    or `Risk` of your own needs that as `model` again.
    """
    run = open_run(folder)
    record, tables = run.record, run.fitted(run.record["tables"])
    if "schema" not in record:  # a demonstration reads no file
        names = [name for name in tables["coefficients"] if name not in RESERVED]
        schema = Schema(model=record["model"], predictors=tuple(map(Predictor, names)))
        record["schema"] = schema.to_json()
    reading, python = stored.reading_of(record), record.get("python", {})
    labels = list(map(int if python.get("whole_ids") else str, tables["devices"]["device"]))
    kind = next(k for k in DeviceEstimator.__subclasses__() if k.method == record["method"])
    kind = methods.NetworkFusionClassifier if python.get("labels") else kind
    fit: DeviceEstimator = kind()
    objects = {"model": model and model_of(model)}
    fit._keep(stored.current(record), tables, objects, reading, labels)
    given = {  # an object from Python was recorded as <its type>
        name: value
        for name, value in fit._record["given"].items()
        if value is not None and not str(value).startswith("<")
    }
    given |= reading.schema.roles | {"device": reading.device}
    given["missing"] = reading.schema.missing or None
    given |= {} if model is None else {"model": model}
    if fit._models.loss.binary and fit._classes != [0, 1]:
        given["positive"] = fit._classes[1]
    elif reading.schema.event_labels:
        given["positive"] = reading.schema.event_labels[1]
    fit.set_params(**{name: given[name] for name in given.keys() & fit.get_params(deep=False)})
    return fit

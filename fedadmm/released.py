"""Where the classes that released pickles name have gone, so that those pickles still open.

A pickle names a class by its module. Each module that is no more gets a stand-in in
``sys.modules``, which imports nothing until a pickle asks it for a class.

A new field with a plain default needs nothing here: an old object finds the default on its class.
A class with a renamed field, or a new ``default_factory``, sets ``__setstate__ = restore``.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

_ESTIMATORS = "FedAvg FedKNN GlobalModel LocalModels MixedModel WeightedMEstimator"

MOVED: dict[str, dict[str, str]] = {
    "compare": {},
    "compare.outcome": {"Comparison": "methods.compare.outcome.Comparison"},
    "compare.trial": {"Trial": "methods.compare.trial.Trial"},
    "estimators.aggregation": {name: f"estimators.methods.{name}" for name in _ESTIMATORS.split()},
    "files": {},
    "files.schema": {
        "Predictor": "data.schema.Predictor",
        "Schema": "data.schema.Schema",
    },
    "fitting": {},
    "fitting.result": {"Result": "methods.result.Result"},
    "model.losses.huber": {"Huber": "model.losses.Huber"},
    "model.losses.linear": {"Linear": "model.losses.Linear", "Mean": "model.losses.Mean"},
    "model.losses.logistic": {"Logistic": "model.losses.Logistic"},
    "model.losses.poisson": {"Poisson": "model.losses.Poisson"},
    "options.compare": {"CompareOptions": "options.fit.CompareOptions"},
    "prediction": {"Models": "methods.models.Models"},
    "io": {},
    "io.datasets": {},
    "io.datasets.schema": {"Predictor": "data.schema.Predictor", "Schema": "data.schema.Schema"},
    "io.models": {"Models": "methods.models.Models"},
}
"""For each former module of the package, the present place of its classes."""

RENAMED: dict[str, dict[str, str]] = {"Scaling": {"spread": "scale"}}
"""For each class, by its present name, the present names of its former fields."""


def restore(self: Any, state: dict[str, Any]) -> None:
    """Unpickle a dataclass whose fields have changed since it was pickled."""
    for name, field in self.__dataclass_fields__.items():
        if callable(field.default_factory):
            vars(self)[name] = field.default_factory()
    renamed = RENAMED.get(type(self).__name__, {})
    vars(self).update({renamed.get(name, name): value for name, value in state.items()})


class _Former(ModuleType):
    def __getattr__(self, name: str) -> Any:
        place = MOVED[self.__name__.removeprefix("fedadmm.")].get(name)
        if place is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module, _, present = place.rpartition(".")
        return getattr(importlib.import_module(f"fedadmm.{module}"), present)


sys.modules.update({f"fedadmm.{name}": _Former(f"fedadmm.{name}") for name in MOVED})

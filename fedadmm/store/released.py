"""Lets Python find the classes that the pickles of earlier releases name, whatever became of them.

A pickle names a class by its module. Where the module or the class is no more, it gets `Remains`,
whose fields `store.pickles` reads. So any of these may be renamed, moved or deleted.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_METHODS = "FedAvg FedKNN GlobalModel LocalModels MixedModel WeightedMEstimator"
PICKLED = {
    "compare.outcome": "Comparison",
    "compare.trial": "Trial",
    "errors": "Notes",
    "estimators.aggregation": _METHODS,
    "estimators.design": "Design",
    "estimators.fusion": "NetworkFusion",
    "estimators.methods": _METHODS,
    "files.schema": "Predictor Schema",
    "fitting.result": "Result",
    "io.datasets.schema": "Predictor Schema",
    "io.experiment": "HeldOut",
    "io.models": "Models",
    "methods.compare.outcome": "Comparison",
    "methods.compare.trial": "Trial",
    "methods.result": "Result",
    "model.cox": "Cox",
    "model.estimate": "Estimate Status",
    "model.graph": "Graph",
    "model.losses": "Huber Linear Logistic Mean Poisson",
    "model.losses.huber": "Huber",
    "model.losses.linear": "Linear Mean",
    "model.losses.logistic": "Logistic",
    "model.losses.poisson": "Poisson",
    "model.multinomial": "Multinomial",
    "model.negbin": "NegativeBinomial",
    "model.neural": "TorchRisk",
    "model.quantile": "Quantile",
    "options.compare": "CompareOptions",
    "options.fit": "CompareOptions FitOptions",
    "prediction": "Models",
    "problem.prepare": "ClassScaling",
    "problem.scaling": "Scaling",
}
"""The classes that 459327b and d59e0e4 pickled, by the modules that then held them."""


class Remains:
    """The fields of an object whose class is gone."""

    def __init__(self, *arguments: Any) -> None:
        pass


def _former(module: str, name: str) -> Any:
    if name not in PICKLED.get(module.removeprefix("fedadmm."), "").split():
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return getattr(sys.modules["fedadmm"], name, Remains)


class _Loader(SourceFileLoader):
    """Runs a module's file if it still has one, and answers for the classes that it lacks."""

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        vars(module).setdefault("__getattr__", partial(_former, self.name))
        vars(module).setdefault("__path__", [])  # it may have been a package


class _Finder:
    """Takes over the import of the `PICKLED` modules and their packages, and of nothing else."""

    modules = frozenset(f"fedadmm.{name.rsplit('.', up)[0]}" for name in PICKLED for up in range(3))

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            return ModuleSpec(name, _Loader(name, ""))
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, _Finder())

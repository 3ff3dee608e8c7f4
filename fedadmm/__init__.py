"""One model per site, fused over a graph by decentralized ADMM."""

import importlib
from typing import TYPE_CHECKING, Any

from fedadmm.store import released as released  # lets the pickles of earlier releases open

if TYPE_CHECKING:
    from fedadmm.errors import InputError, RunError
    from fedadmm.estimators.compare import compare_methods
    from fedadmm.estimators.fusion import NetworkFusion, NetworkFusionClassifier
    from fedadmm.estimators.load import load
    from fedadmm.estimators.methods import (
        FedAvg,
        FedKNN,
        GlobalModel,
        LocalModels,
        MixedModel,
        WeightedMEstimator,
    )
    from fedadmm.estimators.summaries import summarize
    from fedadmm.inference import diagnostics
    from fedadmm.model.base import Risk
    from fedadmm.model.losses import Loss
    from fedadmm.model.neural import TorchRisk
    from fedadmm.model.penalties import Penalty
    from fedadmm.model.protocols import Algorithm, Availability, Channel, Solver

__version__ = "0.1.0"
__all__ = [
    "Algorithm",
    "Availability",
    "Channel",
    "FedAvg",
    "FedKNN",
    "GlobalModel",
    "InputError",
    "LocalModels",
    "Loss",
    "MixedModel",
    "NetworkFusion",
    "NetworkFusionClassifier",
    "Penalty",
    "Risk",
    "RunError",
    "Solver",
    "TorchRisk",
    "WeightedMEstimator",
    "compare_methods",
    "diagnostics",
    "load",
    "plots",
    "summarize",
]

# Loaded on first use: every rank imports this file, and few of them need scikit-learn.
_MODULES = {"diagnostics": "inference.diagnostics", "plots": "plots"}
_HOMES = {
    "Algorithm": "model.protocols",
    "Availability": "model.protocols",
    "Channel": "model.protocols",
    "Comparison": "estimators.compare",
    "FedAvg": "estimators.methods",
    "FedKNN": "estimators.methods",
    "GlobalModel": "estimators.methods",
    "InputError": "errors",
    "LocalModels": "estimators.methods",
    "Loss": "model.losses",
    "MixedModel": "estimators.methods",
    "NetworkFusion": "estimators.fusion",
    "NetworkFusionClassifier": "estimators.fusion",
    "Penalty": "model.penalties",
    "Risk": "model.base",
    "RunError": "errors",
    "Solver": "model.protocols",
    "TorchRisk": "model.neural",
    "WeightedMEstimator": "estimators.methods",
    "compare_methods": "estimators.compare",
    "load": "estimators.load",
    "summarize": "estimators.summaries",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"fedadmm.{_MODULES[name]}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fedadmm' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fedadmm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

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
    "errors": "InputError RunError",
    "estimators.compare": "Comparison compare_methods",
    "estimators.fusion": "NetworkFusion NetworkFusionClassifier",
    "estimators.load": "load",
    "estimators.methods": "FedAvg FedKNN GlobalModel LocalModels MixedModel WeightedMEstimator",
    "estimators.summaries": "summarize",
    "model.base": "Risk",
    "model.losses": "Loss",
    "model.neural": "TorchRisk",
    "model.penalties": "Penalty",
    "model.protocols": "Algorithm Availability Channel Solver",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"fedadmm.{_MODULES[name]}")
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"fedadmm.{home}"), name)
    raise AttributeError(f"module 'fedadmm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""One model per site, fused over a graph by decentralized ADMM."""

import importlib
from typing import TYPE_CHECKING, Any

from fedadmm.store import released as released  # lets the pickles of earlier releases open

if TYPE_CHECKING:
    from fedadmm.errors import InputError as InputError
    from fedadmm.errors import RunError as RunError
    from fedadmm.estimators.compare import compare_methods as compare_methods
    from fedadmm.estimators.methods import FedAvg as FedAvg
    from fedadmm.estimators.methods import FedKNN as FedKNN
    from fedadmm.estimators.methods import GlobalModel as GlobalModel
    from fedadmm.estimators.methods import LocalModels as LocalModels
    from fedadmm.estimators.methods import MixedModel as MixedModel
    from fedadmm.estimators.methods import NetworkFusion as NetworkFusion
    from fedadmm.estimators.methods import NetworkFusionClassifier as NetworkFusionClassifier
    from fedadmm.estimators.methods import WeightedMEstimator as WeightedMEstimator
    from fedadmm.estimators.methods import load as load
    from fedadmm.estimators.summaries import summarize as summarize
    from fedadmm.inference import diagnostics as diagnostics
    from fedadmm.model.base import Risk as Risk
    from fedadmm.model.losses import Loss as Loss
    from fedadmm.model.neural import TorchRisk as TorchRisk
    from fedadmm.model.penalties import Penalty as Penalty
    from fedadmm.model.protocols import Algorithm as Algorithm
    from fedadmm.model.protocols import Availability as Availability
    from fedadmm.model.protocols import Channel as Channel
    from fedadmm.model.protocols import Solver as Solver

__version__ = "0.1.0"

# Loaded on first use: every rank imports this file, and few of them need scikit-learn.
_MODULES = {"diagnostics": "inference.diagnostics", "plots": "plots"}
_HOMES = {
    "errors": "InputError RunError",
    "estimators.compare": "Comparison compare_methods",
    "estimators.methods": "FedAvg FedKNN GlobalModel LocalModels MixedModel NetworkFusion "
    "NetworkFusionClassifier WeightedMEstimator load",
    "estimators.summaries": "summarize",
    "model.base": "Risk",
    "model.losses": "Loss",
    "model.neural": "TorchRisk",
    "model.penalties": "Penalty",
    "model.protocols": "Algorithm Availability Channel Solver",
}
__all__ = sorted({*_MODULES, *" ".join(_HOMES.values()).split()} - {"Comparison"})


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"fedadmm.{_MODULES[name]}")
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"fedadmm.{home}"), name)
    raise AttributeError(f"module 'fedadmm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

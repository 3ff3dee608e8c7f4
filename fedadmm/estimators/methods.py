"""The estimators other than network fusion. Their attributes are those of `NetworkFusion`."""

import numpy as np

from fedadmm.arrays import Ints
from fedadmm.estimators import keywords
from fedadmm.estimators.base import DeviceEstimator


class LocalModels(keywords.Local, DeviceEstimator):
    """Each device's fit to its own rows. ``ridge="auto"`` cross-validates one ridge for all."""


class GlobalModel(keywords.Global, DeviceEstimator):
    """The exact fit to all rows pooled, by Newton rounds in which no row moves."""


class MixedModel(keywords.Mixed, DeviceEstimator):
    """A pooled fit plus shrunk intercepts and slopes per device, with strengths from the data."""


class FedAvg(keywords.FedAvg, DeviceEstimator):
    """Federated averaging: one model, from rounds of local gradient steps."""


class WeightedMEstimator(keywords.Weighted, DeviceEstimator):
    """Device k minimises Σ_j w_kj·M_j(θ).

    `weights` is a dense or sparse matrix over the sorted devices, a data frame or a path.
    """


class FedKNN(keywords.Knn, DeviceEstimator):
    """Each device pools the losses of its m nearest devices, itself included.

    `ranking` may also be a data frame, a mapping of lists, or rows that each start with the device
    itself; `coordinates` may be an array over the sorted devices, a mapping or a data frame.
    """

    @property
    def neighbors_(self) -> Ints:
        """(V,) how many devices each one pooled."""
        return np.asarray(self.tables_["devices"]["neighbors"])

"""Wald tests on two local fits: W = (θ_u − θ_v)ᵀ(Σ_u + Σ_v)⁻¹(θ_u − θ_v)."""

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.inference.edge_tests.local import LocalFits, Obstacle, inverse_forms, inverses, ranks
from fedadmm.inference.edge_tests.pairs import EdgeEnds


class PublishedTest:
    """Sandwich covariances H⁻¹(Σψψᵀ)H⁻¹, and the χ² distribution."""

    name = "published"

    def __init__(self, local: LocalFits, fused: Flags) -> None:
        hessians = local.sizes[:, None, None] * local.task.risk.hessians(local.theta)
        bread = inverses(hessians)[:, fused]
        self.theta, self.sizes = local.theta[:, fused], local.sizes
        self.covariances = bread @ local.meat @ bread.transpose(0, 2, 1)
        singular = (ranks(hessians) < len(fused)) | (ranks(self.covariances) < fused.sum())
        self.obstacles = np.maximum(local.obstacles(), singular * Obstacle.SINGULAR_COVARIANCE)

    def statistics(self, pairs: EdgeEnds) -> Floats:
        source, target = pairs.both(self.theta[pairs.device])
        wald = inverse_forms(pairs.total(self.covariances[pairs.device]), source - target)
        return np.column_stack([wald, np.minimum(*pairs.both(self.sizes[pairs.device]))])

    def p_values(self, statistics: Floats) -> Floats:
        from scipy.special import chdtrc

        return np.asarray(chdtrc(self.theta.shape[1], statistics[:, 0]))


class HotellingTest(PublishedTest):
    """The corrected test of two mean vectors.

    It takes unbiased covariances, and Hotelling's T² distribution with the smaller device's degrees
    of freedom. For normal data that bounds the level however the covariances differ.
    """

    name = "corrected"

    def __init__(self, local: LocalFits, fused: Flags) -> None:
        super().__init__(local, fused)
        self.covariances *= (self.sizes / np.maximum(self.sizes - 1, 1))[:, None, None]

    def p_values(self, statistics: Floats) -> Floats:
        from scipy.special import fdtrc

        (wald, n), q = statistics.T, self.theta.shape[1]
        return np.asarray(fdtrc(q, n - q, wald * (n - q) / (q * (n - 1))))

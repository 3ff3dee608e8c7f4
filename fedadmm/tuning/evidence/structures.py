"""The four answers to how devices differ, each fitted and weighed by its marginal likelihood."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.problem.fits import pooled_fit
from fedadmm.problem.objective import Objective
from fedadmm.problem.task import Task
from fedadmm.tuning.evidence.clusters import ClusterSearch
from fedadmm.tuning.evidence.effects import SHARED, Beliefs, Effects
from fedadmm.tuning.evidence.field import Field
from fedadmm.tuning.evidence.likelihood import Likelihood, noise_of
from fedadmm.tuning.evidence.partitions import Potts
from fedadmm.tuning.evidence.spectrum import Spectrum

LOG_ODDS = {"alike": -1.0, "independent": 0.0, "smooth": 0.0, "clusters": -2.0}
"""Beforehand. The wide priors on the variances already favour `alike` by 3 or 4, and to claim
clusters where there are none is the worst mistake."""
_FREE = np.log(1e6)  # the log variance of a coefficient that is left to each device
_UNSHRUNK = 4  # the ridge spares so many slopes' worth, as James and Stein's rule spares two


class Structures:
    """Each answer is fitted when it is first asked for. Every method is collective.

    `given` says which columns are free or shared. The devices `left_out` lose their edges, and
    their rows play no part.
    """

    def __init__(self, task: Task, given: Objective, left_out: Flags, ridged: bool = True) -> None:
        self.left_out = left_out
        self.kept: Flags | None = None
        """The edges between the other devices, if any is left out."""
        if task.world.max(left_out.any()):
            first, second = task.federation.allgather(left_out)[task.graph.edges.T]
            self.kept = ~(first | second)
            task = task.with_graph(task.graph.keeping_edges(self.kept))
        self.task, (inside, stiffness) = task, given.ties(task)
        shared = np.isinf(stiffness)
        self.free = ~inside & ~shared
        start = (
            0.0 if task.risk.quadratic else 0.1 * task.p / float(task.world.sum(task.sizes.sum()))
        )
        pooled = pooled_fit(task, Objective(ridge=start, weighting="sample"))
        noise = noise_of(task, pooled, ~left_out)
        # Under separation, a hundredth of one row keeps the slopes finite.
        separable = task.slopes.any() and not task.risk.quadratic
        self.least_ridge = 0.01 * noise.information[task.slopes].min() if separable else 0.0
        shared |= (task.filled == 1) & ~self.free  # one device cannot differ from others
        beliefs = Beliefs(self.least_ridge, np.select([shared, self.free], [SHARED, _FREE], np.nan))
        fit = Effects(Likelihood.at(task, noise, task.everywhere(pooled)), beliefs, pooled)
        ridged = ridged and task.slopes.sum() > _UNSHRUNK and not task.model.vector_target
        for _ in range(2 if ridged or not task.risk.quadratic else 1):
            if ridged:
                fit.beliefs = replace(beliefs, ridge=self.least_ridge + _ridge(fit))
            fit.fit(1)
        self.independent = fit
        self.own = np.where(self.free, fit.variances(), 0.0)

    @cached_property
    def alike(self) -> Effects:
        like, one = self.independent, np.zeros(self.task.graph.size, np.int64)
        beliefs = replace(like.beliefs, pinned=np.full(self.task.p, SHARED))
        return Effects(like.likelihood, beliefs, like.centre, one, self.own).fit(1)

    @cached_property
    def smooth(self) -> Field | None:
        """None if the graph cannot tell near devices from far ones."""
        graph = self.task.graph
        if not len(graph.edges):
            return None
        spectrum = self.task.world.from_root(lambda: Spectrum.of(graph))
        return None if spectrum.is_flat else Field(self.independent, spectrum).fit()

    @cached_property
    def potts(self) -> Potts:
        return Potts(self.task.graph)

    def clusters(self, own_intercepts: bool) -> Effects | None:
        """The best partition, if any. With `own_intercepts`, it may be of the slopes alone."""
        task, independent = self.task, self.independent
        if not len(task.graph.edges):
            return None
        start = max(filter(None, [independent, self.smooth]), key=lambda fit: fit.evidence)
        alone = np.arange(task.graph.size)
        found = [self._searched(start, self.own, alone)]
        intercepts = ~task.slopes & np.isnan(independent.beliefs.pinned)
        varying = independent.slope.information[intercepts] > 0.05 * task.filled
        if own_intercepts and task.slopes.any() and varying.any():
            own = np.where(intercepts, independent.variances(), self.own)
            ahead = found[0] is not None and self.log_odds(found[0]) > start.evidence
            seed = found[0].labels if found[0] and ahead else None
            found.append(self._searched(start, own, alone if seed is None else seed))
        best = max(filter(None, found), key=self.log_odds, default=None)
        # Its variances came from Taylor terms that were taken before the clusters were known.
        return best.fit(1) if best and not task.risk.quadratic else best

    def all(self, own_intercepts: bool, show: Callable[[float, str], None]) -> dict[str, Effects]:
        fits = {"alike": self.alike, "independent": self.independent}
        show(0.2, "tuning: smooth differences")
        smooth = self.smooth
        show(0.6, "tuning: clusters")
        others = {"smooth": smooth, "clusters": self.clusters(own_intercepts)}
        return fits | {name: fit for name, fit in others.items() if fit}

    def log_odds(self, fit: Effects) -> float:
        """The log of the fit's marginal likelihood times its partition's prior probability."""
        if fit.labels is None or not fit.labels.any():
            return fit.evidence
        return fit.evidence + self.potts.log_probability(fit.labels)

    def _searched(self, fit: Effects, own: Floats, labels: Ints) -> Effects | None:
        """Search under the variances of `fit`, estimate them for what was found, and repeat."""
        for sweep in range(3):
            found = ClusterSearch(fit, own, self.potts).best(labels)
            if not found.any() or found.max() + 1 > 0.75 * len(found):
                return None
            if sweep and np.array_equal(found, labels):
                break
            labels = found
            fit = Effects(fit.likelihood, fit.beliefs, fit.centre, labels, own).fit(1)
        return fit


def _ridge(fit: Effects) -> float:
    """The precision of μ's slopes around 0, by Fellner and Schall's updates."""
    fit.evaluate(fit.prior.variances(fit.z))
    slopes, noise, root = fit.task.slopes, fit.likelihood.noise, np.linalg.inv(fit.centre_root)
    precision = root.T @ root
    score, ridge = precision @ fit.centre, float(noise.information[slopes].mean())
    most = 100 * noise.observations * ridge
    for _ in range(20):
        more = np.maximum(ridge - fit.beliefs.ridge, -0.999 * fit.beliefs.ridge) * slopes
        covariance = np.linalg.inv(precision + np.diag(more))
        learnt = slopes @ (1 - ridge * np.diag(covariance))
        size = slopes @ (covariance @ score) ** 2 / fit.scale
        ridge = min(
            float(np.sqrt(ridge * np.fmax(learnt - _UNSHRUNK, 1e-3) / (size + 1e-300))), most
        )
    return float(f"{ridge:.1e}")

"""A partition for each coefficient, which may instead be shared by all or be each device's own.

The search takes one coefficient at a time, with the others held. That leaves one number for each
device, which `ClusterSearch` partitions as it does whole models. Everything is collective.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.kernels.sparse import group_sums
from fedadmm.posterior import constants
from fedadmm.posterior.clusters import ClusterSearch, search_of, whole_search
from fedadmm.posterior.design import Design
from fedadmm.posterior.gaussian import Clusters, Integral, Posterior, Shared, Slopes, evaluate
from fedadmm.posterior.partitions import Exchangeable, Partitions, log_mean, numbered
from fedadmm.posterior.variances import Unknowns, estimate
from fedadmm.problem.task import Groups, Task

_MOST_SWEEPS = 4
_MOST_CLUSTERS = 100  # of one coefficient, since those of all form one dense system


@dataclass(frozen=True, eq=False)
class TermClusters(Shared):
    """Departures that are equal within each of a coefficient's clusters."""

    labels: Ints
    """(all devices, p)."""
    task: Task

    def integrate(self, terms: Floats) -> Integral:
        task, p, counts = self.task, self.task.p, self.labels.max(axis=0) + 1
        column, size = np.repeat(np.arange(p), counts), int(counts.sum())
        cluster = self.labels[task.federation.devices] + np.cumsum(counts) - counts
        pairs = cluster[:, :, None] * size + cluster[:, None, :]
        hessian = group_sums(size**2, pairs.ravel(), terms[:, :, 1 : p + 1].ravel())
        totals = group_sums(size, cluster.ravel(), terms.reshape(-1, terms.shape[2]))
        sums = task.world.sum(np.hstack([hessian.reshape(size, size), totals]))
        hessian, totals = sums[:, :size], sums[:, size:]
        scales = np.sqrt(np.outer(self.variances[column], self.variances[column]))
        inside = hessian * scales
        inside += np.diag(1 + 1e-13 * np.diag(inside))
        covariance, part = np.linalg.inv(inside) * scales, 1 / task.world.size
        solved = covariance @ totals

        def slopes(mixing: Floats) -> Slopes:
            mixed = (totals - hessian @ solved) @ mixing
            traces = np.diag(hessian - hessian @ covariance @ hessian)
            traces = traces - np.square(mixed[:, 1:]).sum(axis=1)
            each = np.column_stack([mixed[:, 0] ** 2, traces, traces**2 / 2])
            return Slopes(*part * group_sums(p, column, each).T)

        determinant = part * float(np.linalg.slogdet(inside)[1])
        explained = part * totals.T @ solved
        return Integral(solved[cluster], covariance.ravel()[pairs], explained, determinant, slopes)


def labels_by_term(fit: Posterior) -> Ints:
    """(all devices, p), under any structure: equal where devices share a user's coefficient."""
    task, prior, shared = fit.likelihood.task, fit.prior, fit.prior.shared
    own, labels = prior.variances > 0, np.zeros((task.graph.size, task.p), np.int64)
    if isinstance(shared, Clusters | TermClusters):
        own, labels = prior.own > 0, shared.labels.reshape(len(labels), -1) * (shared.variances > 0)
    alone = own | ~task.federation.allgather(prior.regular)[:, None]
    labels = np.where(alone, len(labels) + np.arange(len(labels))[:, None], labels)
    # The user's intercept is taken at 0, and so differs wherever a slope does.
    parts = (labels[:, row != 0] for row in task.scaling.to_user_units(task.p))
    return np.column_stack([numbered(part) for part in parts])


class OneTerm:
    """The likelihood of one coefficient's departures from its average, with the others held."""

    def __init__(self, task: Task, fit: Posterior, j: int, partitions: Partitions) -> None:
        self.task, self.partitions, prior = task, partitions, fit.prior
        reduced = fit.reduced[:, j, j] * prior.regular
        self.information = reduced / np.maximum(1 - prior.own[j] * reduced, 1e-12)
        gaps = fit.mean[:, j] - fit.beta[j] - prior.case_mix[:, j] @ fit.beta[task.p :]
        self.scores = (fit.forces[:, j] * prior.regular + self.information * gaps) / fit.scale**0.5

    def evidence(self, labels: Ints) -> tuple[float, float]:
        """The log-odds of these clusters against one value, and their likeliest variance."""
        groups, world = Groups(self.task, labels), self.task.world
        h, b = groups.totals(np.column_stack([self.information, self.scores])).T
        total, score, b2, h2 = world.sum(np.array([h, b, b**2, h**2]) @ groups.share) + 1e-300
        variances = b2 / h2 * 2.0 ** np.arange(-7, 3)
        excess = np.outer(variances, h)
        sums = np.array([np.log1p(excess), *(v / (1 + excess) for v in (h, b))])
        explained = variances[:, None] * b * sums[2]
        logs, h, b, explained = world.sum(np.vstack([sums, [explained]]) @ groups.share)
        gains = (explained - logs + b**2 / h - score**2 / total - np.log(h / total)) / 2
        return float(log_mean(gains)), variances[gains.argmax()]

    def varies_within(self, labels: Ints) -> bool:
        """Whether devices differ clearly from their clusters, or do so as their neighbours do."""
        task, h = self.task, self.information
        sums = Groups(task, labels).sums(np.column_stack([h, self.scores])) + 1e-300
        z = (self.scores - h * sums[:, 1] / sums[:, 0]) / np.sqrt(h + 1e-300) * (h > 0)
        squares, freedom = task.world.sum([z @ z, (h > 0) @ (1 - h / sums[:, 0])])
        excess, moran = (squares - freedom) / np.sqrt(2 * freedom + 1e-9), 0.0
        if not isinstance(self.partitions, Exchangeable):
            along = task.world.sum(z @ task.block.neighbour_sums(z[:, None])[:, 0])
            moran = float(along / 2 / np.linalg.norm(task.graph.weights))
        return bool(max(excess, moran) > constants.SEARCH_Z)

    def search(self, variance: float) -> ClusterSearch:
        hessians, scores = variance * self.information, np.sqrt(variance) * self.scores
        return search_of(self.task, hessians[:, None, None], scores[:, None], self.partitions)


def suffices(task: Task, whole: Posterior, partitions: Partitions) -> bool:
    """Whether clusters of whole models differ at most borders in most terms, and none inside."""
    [labels], errors = partitions_of(whole), np.einsum("ujj->uj", whole.covariances(True))
    mean, errors = map(task.federation.gather, (whole.mean, errors))
    columns = np.flatnonzero((whole.prior.variances > 0) & (whole.prior.own == 0))

    def flat_share() -> float:
        if isinstance(partitions, Exchangeable):  # a sample of the pairs will do
            pairs = np.argsort(partitions.turns)[np.add.outer(np.arange(len(labels)), [-1, 0])]
        else:
            pairs = task.graph.edges
        ends = pairs[np.not_equal(*labels[pairs.T])].T
        flat = np.subtract(*mean[ends]) ** 2 < constants.FLAT_Z**2 * errors[ends].sum(axis=0)
        return float(flat[:, columns].sum() / max(flat[:, columns].size, 1))

    if task.world.from_root(flat_share) > constants.FLAT_SHARE:
        return False
    terms = (OneTerm(task, whole, j, partitions) for j in columns.tolist())
    return not any(term.varies_within(labels) for term in terms)


class TermSearch:
    """`plain` is the fit with independent departures, and `known` a partition of whole models."""

    def __init__(
        self, task: Task, plain: Posterior, design: Design, prior: Partitions, known: Ints | None
    ) -> None:
        self.task, self.design, self.partitions, self.plain = task, design, prior, plain.prior
        self.regular = task.federation.allgather(plain.prior.regular)
        self.one, self.each = np.zeros(task.graph.size, np.int64), np.arange(task.graph.size)
        self.known = [] if known is None or known.max() >= _MOST_CLUSTERS else [known]
        self.labels, self.variances = np.outer(self.one, np.zeros(task.p, int)), np.zeros(task.p)
        self.own, self.fit = plain.prior.own.copy(), plain

    def best(self, rival: float | None) -> Posterior | None:
        """With the evidence of a `rival`, None if it lags far behind or adds nothing to `known`."""
        task = self.task
        for sweep in range(_MOST_SWEEPS):
            before = self.labels
            for j in np.flatnonzero(self.design.shareable).tolist():
                if self._update(j, afresh=sweep == 1):
                    self._refit()
            self._refit()
            own, found = (self.own > 0) & self.design.estimated, _distinct(self.labels)
            price = self._price(self.labels, own)
            repeats = np.array_equal(found, self.known) and not own[task.slopes].any()
            lags = self.fit.log_likelihood - price < (rival or 0) - constants.HOPELESS
            if not found or (rival is not None and (repeats or lags)):
                return None
            if np.array_equal(before, self.labels):
                break
        prior = self.fit.prior if own[~task.slopes].all() else self.fit.prior.without_case_mix()
        counts = np.append(np.full(task.p, task.filled), self.labels.max(axis=0) + 1)
        units = counts * np.tile(prior.units, 2) / self.fit.likelihood.rows
        unknowns = Unknowns(np.append(own, self.variances > 0), units)
        fit = estimate(evaluate(self.fit.likelihood, prior), unknowns, rough=True)
        return replace(fit, price=fit.price + price)

    def _update(self, j: int, afresh: bool) -> bool:
        """Make the coefficient shared, clustered or own, and say whether its clusters changed."""
        term = OneTerm(self.task, self.fit, j, self.partitions)

        def weighed(labels: Ints) -> tuple[float, float, Ints]:
            gain, variance = term.evidence(labels) if labels.any() else (0.0, 0.0)
            then, own = self.labels.copy(), self.own > 0
            then[:, j], own[j] = (0, True) if labels is self.each else (labels, False)
            return round(gain - self._price(then, own), 6), variance, labels

        tried = _distinct(np.column_stack([self.labels, *self.known]))
        found = [weighed(labels) for labels in (self.one, *tried)]
        _, variance, start = max(found, key=lambda one: one[0])
        taken = (np.delete(self.labels, j, axis=1) == start[:, None]).all(axis=0).any()
        own, starts = weighed(self.each), [start] * bool(start.any() and not taken)
        if not self.variances[j] and term.varies_within(start):
            starts, variance = [self.each], max(own[1], variance)
        elif afresh and starts:  # the first search knew less of the other coefficients
            starts.append(self.each)
        for labels in starts:
            labels = term.search(variance).best(labels)[0]
            most = min(constants.MOST_CLUSTERS * self.regular.sum(), _MOST_CLUSTERS)
            if 1 < len(np.unique(labels[self.regular])) <= most:
                found.append(weighed(labels))
        found += [own] * bool(self.design.estimated[j])
        _, variance, labels = max(found, key=lambda one: one[0])
        is_own, before, self.labels = labels is self.each, self.labels, self.labels.copy()
        self.own[j], self.variances[j] = (variance, 0.0) if is_own else (0.0, variance)
        self.labels[:, j] = 0 if is_own else labels
        return not np.array_equal(before, self.labels)

    def _refit(self) -> None:
        shared = TermClusters(self.variances.copy(), self.labels, self.task)
        prior = replace(self.plain, own=self.own.copy(), shared=shared)
        self.fit = evaluate(self.fit.likelihood, prior)

    def _price(self, labels: Ints, own: Flags) -> float:
        """Minus the log prior. A clustered column may have the partition of an earlier one."""
        slopes, clustered = self.task.slopes, labels.any(axis=0)
        varies = np.where(slopes, 1 / (1 + slopes.sum()), 0.5)
        in_clusters = varies * np.where(slopes, constants.CLUSTERED_SLOPE, 0.5)
        chances = np.where(clustered, in_clusters, np.where(own, varies - in_clusters, 1 - varies))
        partitions, count = _distinct(labels), int(clustered.sum())
        # Each is a new one or not with even odds, and if not, any of the others.
        choices = max(count - 1, 0) * np.log(2)
        choices += (count - len(partitions)) * np.log(max(len(partitions), 1))
        kinds = np.log(chances[self.design.shareable]).sum()
        return float(self.partitions.price(*partitions) + choices - kinds)


def partitions_of(fit: Posterior) -> list[Ints]:
    if not isinstance(shared := fit.prior.shared, Clusters | TermClusters):
        return []
    return _distinct(shared.labels.reshape(len(shared.labels), -1))


def _distinct(labels: Ints) -> list[Ints]:
    """The partitions among these columns."""
    return list({column.tobytes(): column for column in labels.T if column.any()}.values())


def misplacement(task: Task, fit: Posterior, partitions: Partitions | None) -> Floats:
    """Each own device's squared error from the chance that it belongs to an adjacent cluster."""
    shared, errors = fit.prior.shared, np.zeros((task.count, task.p, task.p))
    if partitions and isinstance(shared, Clusters):
        search = whole_search(task, fit, fit.prior, shared.variances, partitions)
        return search.misplacement(shared.labels, fit.mean * (shared.variances > 0))
    if partitions and isinstance(shared, TermClusters):
        for j in np.flatnonzero(shared.variances).tolist():
            search = OneTerm(task, fit, j, partitions).search(shared.variances[j])
            errors[:, j, j] = search.misplacement(shared.labels[:, j], fit.mean[:, [j]])[:, 0, 0]
    return errors

"""The five answers to how devices differ, each fitted and weighed by its marginal likelihood."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from fedadmm.arrays import Flags, Ints
from fedadmm.posterior import constants
from fedadmm.posterior.by_term import TermSearch, partitions_of, suffices
from fedadmm.posterior.clusters import whole_search
from fedadmm.posterior.field import Field, Spectrum
from fedadmm.posterior.gaussian import Clusters, Posterior, evaluate
from fedadmm.posterior.mode import at_mode
from fedadmm.posterior.partitions import Exchangeable, Partitions, Potts
from fedadmm.posterior.population import Population
from fedadmm.posterior.variances import Unknowns, correlated, estimate
from fedadmm.posterior.variation import Variation, outlying
from fedadmm.problem.task import Groups
from fedadmm.tuning import Show

_MOST_SEARCHES = 3
_MOST_TERMS = 40  # whose own clusters are sought unasked; each takes a search


class Structures:
    """Every method is collective."""

    def __init__(
        self, population: Population, own_levels: bool, show: Show, asked: str | None = None
    ) -> None:
        """With `own_levels`, clusters may be of the slopes alone. One may be `asked` for."""
        self.population, self.design, self.task = population, population.design, population.task
        self.variation = Variation(population)
        self._given = population.fit.prior.own * self.design.free
        self.fits: dict[str, Posterior] = {}
        self.asked, self.own_levels, self.complete = asked, own_levels, self.task.graph.is_complete
        self.partitions: Partitions | None = None
        unexplained = self._weigh(population.start, show)
        if any_apart := self.task.world.max(unexplained.any()):
            self._weigh(population.setting_apart(unexplained), show)
        plain = self.fits["independent"]
        self.fits["independent"] = correlated(plain, self.design.estimated, self._best.evidence)
        prior = replace(plain.prior.without_case_mix(), own=self._given)
        self.fits["alike"] = self._weighable(evaluate(plain.likelihood, prior), "alike")
        show(0.8, "tuning: clusters by term")
        if found := self._by_term(plain):
            self.fits["by-term"] = found
        self.fits = {name: self.fits[name] for name in constants.LOG_ODDS if name in self.fits}
        odds = {name: fit.evidence + constants.LOG_ODDS[name] for name, fit in self.fits.items()}
        # The fit must not say that the devices are alike while its tests say that they differ.
        if self.variation.is_detected() and not any_apart:
            odds["alike"] = -np.inf
        self.log_odds: dict[str, float] = self.task.world.broadcast(odds)
        total = np.logaddexp.reduce(list(self.log_odds.values()))
        self.chances = {name: float(np.exp(odds - total)) for name, odds in self.log_odds.items()}

    def _lags(self, evidence: float, name: str) -> bool:
        return name != self.asked and evidence < self._best.evidence - constants.HOPELESS

    def _settled(self, name: str) -> bool:
        """Whether clusters of whole models leave this structure nothing to explain."""
        best, task = self._best, self.task
        if name == self.asked or not self.partitions or (labels := best.prior.clusters) is None:
            return False
        # Within clusters that are small, or close together, a field's slope would not show.
        large = np.median(np.bincount(labels)[labels]) >= constants.MANY_DEVICES
        distinct = large and (best.wide & (best.prior.own == 0)).any()
        return (distinct or name != "smooth") and suffices(task, best, self.partitions)

    def _weighable(self, fit: Posterior, name: str) -> Posterior:
        """At its own mode, as Laplace's approximation wants, if the model is a likelihood."""
        needless = self.task.model.robust or fit.likelihood.profiled
        return fit if needless or self._lags(fit.evidence, name) else at_mode(fit)

    @property
    def _best(self) -> Posterior:
        return _likeliest(*self.fits.values())

    @cached_property
    def _turns(self) -> Ints:
        """An order of the devices that their names have no part in: by late digits of data."""
        likelihood = self.population.fit.likelihood
        totals = np.einsum("ujj,j->u", likelihood.hessians, self.population.fit.prior.units)
        keys = totals + np.square(likelihood.at_origin[1]) @ self.population.fit.prior.units
        keys = self.task.federation.allgather(np.round(100 * np.log1p(keys) % 1, 6))
        return np.argsort(np.argsort(keys, kind="stable"))

    def _weigh(self, independent: Posterior, show: Show) -> Flags:
        """Fit the structures in which devices differ. Gives the devices that none explains."""
        task, prior, estimated = self.population.task, independent.prior, self.design.estimated
        if not self.complete and task.world.max((~prior.regular).any()):
            first, second = task.federation.allgather(prior.regular)[task.graph.edges.T]
            self.task = task.with_graph(task.graph.keeping_edges(first & second))
        self.fits = {"independent": independent}
        steps = [("smooth", self._smooth), ("clusters", self._clusters)]
        # A field gives the search its variances. Many devices give them alone, and more cheaply.
        if task.filled >= constants.MANY_DEVICES and estimated.any():
            steps.reverse()
        for done, (name, fitted) in zip((0.2, 0.5), steps, strict=True):
            show(done, f"tuning: {name}")
            if task.graph.edge_count and self.design.shareable.any() and (found := fitted()):
                self.fits[name] = found
        fits, slopes = self.fits, task.slopes & estimated
        unexplained = outlying(_likeliest(independent, fits.get("smooth")), slopes)
        if (labels := self._best.prior.clusters) is not None:
            sizes = np.bincount(labels)[labels[task.federation.devices]]
            unexplained &= (sizes == 1) | outlying(self._best, slopes)
        return unexplained

    def _smooth(self) -> Posterior | None:
        if self.complete or not self.task.graph.edge_count or self._settled("smooth"):
            return None
        task, independent, shares = self.task, self.fits["independent"], self.design.shareable
        prior, estimated = independent.prior, self.design.estimated
        spectrum = task.world.from_root(partial(Spectrum.of, task.graph, self._turns))
        # A field over many devices shows differences that none of them shows alone.
        unit = prior.units * np.sqrt(task.filled) / independent.likelihood.rows
        edge, longest = 1 / spectrum.degrees.mean(), 1 / spectrum.values[1:].min()
        start = np.where(estimated, prior.own, 0) + unit, np.full(task.p, np.sqrt(edge * longest))
        field = Field(np.append(start[0] * shares, start[1]), task, spectrum, 1e-6 * unit)
        limits = np.repeat([[0, 0, 0.01], [25, 25, np.log1p(100 * longest / edge)]], task.p, axis=1)
        units = np.r_[unit, unit, np.full(task.p, edge)]
        unknowns = Unknowns(np.r_[np.zeros(task.p, bool), shares, shares], units, tuple(limits))
        prior = replace(prior, own=self._given, shared=field)
        rival = -np.inf if self.asked == "smooth" else self._best.evidence
        fit = estimate(evaluate(independent.likelihood, prior), unknowns, rival=rival)
        return self._weighable(fit, "smooth")

    def _clusters(self) -> Posterior | None:
        task, start, design, self.partitions = self.task, self._best, self.design, None
        if self.population.drifting or not task.graph.edge_count:
            return None
        if self.complete:
            regular = task.federation.allgather(start.prior.regular)
            self.partitions = Exchangeable(self._turns, regular)
        else:
            self.partitions = Potts(self._turns, task.graph)
        labels, levels = np.arange(task.graph.size), ~task.slopes & design.estimated
        found = [self._searched(start, levels & False, labels)]
        plain = self.fits["independent"]
        clear = plain.prior.own * plain.likelihood.rows > task.filled * plain.prior.units / 2
        if self.own_levels and (levels & clear).any() and (task.slopes & design.shareable).any():
            if found[0] and found[0].evidence > start.evidence:
                labels = partitions_of(found[0])[0]
            found.append(self._searched(start, levels, labels))
        return _likeliest(*found) if any(found) else None

    def _by_term(self, plain: Posterior) -> Posterior | None:
        """Unless it is `asked` for, only where it can say what no other structure does."""
        best, whole, asked = self._best, self.fits.get("clusters"), self.asked == "by-term"
        labels = whole.prior.clusters if whole else None
        hopeful = best.prior.variances[self.task.slopes].any() and self.task.p <= _MOST_TERMS
        if not self.partitions or not (asked or hopeful) or self._settled("by-term"):
            return None
        search = TermSearch(self.task, plain, self.design, self.partitions, labels)
        found = search.best(None if asked else best.evidence)
        return self._weighable(found, "by-term") if found else None

    def _searched(self, fit: Posterior, own: Flags, labels: Ints) -> Posterior | None:
        """Search under the variances of `fit`, estimate them for what was found, and repeat.

        The columns `own` stay each device's own.
        """
        task, plain, found = self.task, self.fits["independent"].prior, None
        assert self.partitions
        shares, unit = self.design.shareable & ~own, plain.units / fit.likelihood.rows
        prior = replace(plain, own=np.where(own, plain.own, self._given), correlation=None)
        prior = prior if own.any() else prior.without_case_mix()
        least = np.minimum(constants.SEARCH_SPREAD * task.filled * unit, plain.units / task.p)
        variances = np.maximum(fit.prior.variances, least) * shares
        regular = task.federation.allgather(prior.regular)
        for _ in range(_MOST_SEARCHES):
            before = labels
            labels, odds = whole_search(task, fit, prior, variances, self.partitions).best(labels)
            hopeless = odds < -constants.HOPELESS and self.asked != "clusters"
            count = len(np.unique(labels[regular]))
            if hopeless or not 1 < count <= constants.MOST_CLUSTERS * regular.sum():
                break
            if found and np.array_equal(labels, before):
                break
            prior = replace(prior, shared=Clusters(variances, labels, Groups(task, labels)))
            unknowns = Unknowns(np.append(own, shares), np.append(task.filled * unit, count * unit))
            fit = estimate(evaluate(fit.likelihood, prior), unknowns)
            if self._lags(fit.evidence - self.partitions.price(labels, rough=True), "clusters"):
                break
            fit = self._weighable(fit, "clusters")
            prior, variances = fit.prior, fit.prior.variances * shares
            if not variances.any():
                break
            found = fit
        price = self.partitions.price(*partitions_of(found)) if found else 0.0
        return replace(found, price=found.price + price) if found else None


def _likeliest(*fits: Posterior | None) -> Posterior:
    return max(filter(None, fits), key=lambda fit: fit.evidence)

"""Which of many predictors matter: those whose odds of mattering are above even.

A column outside the fit is judged by its score, which takes one pass over the rows and no Hessian.
It may matter by its average, in the clusters of the fit, or device by device. All is collective.
"""

from collections.abc import Callable

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.model.risk import LossRisks
from fedadmm.posterior import constants
from fedadmm.posterior.by_term import partitions_of
from fedadmm.posterior.gaussian import Posterior
from fedadmm.posterior.partitions import log_mean
from fedadmm.problem.fits import null_fit
from fedadmm.problem.task import Groups, Task

_MOST_PASSES, _BATCH = 30, 20


class Selection:
    """`chosen` begins with the `fixed` columns, which stay."""

    def __init__(self, task: Task, fixed: Flags) -> None:
        self.task, self.fixed, self.chosen = task, fixed, fixed
        self.dense = False
        """Whether the columns that are left out matter together, though none does alone."""
        self.empty = False
        """Whether no slope matters, so that the likeliest is chosen only to have one."""

    def settle(self, fitted: Callable[[Task], Posterior], most: float) -> None:
        """Add and drop columns until a choice repeats, or has more than `most`."""
        task, seen = self.task, set[bytes]()
        while len(seen) < _MOST_PASSES and self.chosen.sum() <= most:
            seen.add(self.chosen.tobytes())
            begun = self.chosen[task.slopes].any()
            wanted = self._wanted(fitted(task.keeping_columns(self.chosen)) if begun else None)
            if wanted.tobytes() in seen:
                self.chosen = self.chosen | wanted
                return
            self.chosen = wanted
        self.dense = True

    def _wanted(self, fit: Posterior | None) -> Flags:
        task, chosen, world = self.task, self.chosen, self.task.world
        by_row, factors = self._row_scores(fit)
        scores = task.rows.sums(by_row)
        information = task.rows.sums(by_row**2) * factors
        partitions = [np.zeros(task.graph.size, np.int64), np.arange(task.graph.size)]
        if fit:
            scores[:, chosen], information[:, chosen] = _without_each(fit)
            partitions += partitions_of(fit)
        odds, excess = zip(
            *(self._odds(scores, information, one) for one in partitions), strict=True
        )
        count = chosen[task.slopes].sum()
        log_odds = log_mean(odds) + np.log((count + 1) / (task.p - count + 1))
        log_odds, self.dense = world.broadcast((log_odds, max(excess) > 1))
        wanted: Flags = self.fixed | (chosen & (log_odds > 0))
        # Of correlated columns only the best enters, and the next pass judges the others beside it.
        best = np.argsort(np.where(chosen, np.inf, -log_odds), kind="stable")[:_BATCH]
        best = best[~chosen[best] & (log_odds[best] > 0)]
        products = world.sum(by_row[:, best].T @ by_row[:, best]) ** 2
        alike = products > constants.ALIKE**2 * np.sqrt(np.outer(*[np.diag(products)] * 2))
        wanted[best[~np.tril(alike, -1).any(axis=1)]] = True
        self.empty = not wanted[task.slopes].any()
        if self.empty:
            wanted[np.where(task.slopes, log_odds, -np.inf).argmax()] = True
        return wanted

    def _row_scores(self, fit: Posterior | None) -> tuple[Floats, Floats]:
        """(N, p), less what the chosen columns explain; and a factor on each column's squares."""
        task, risk, rows, chosen = self.task, self.task.risk, self.task.rows, self.chosen
        theta, weights = task.everywhere(null_fit(task)), np.ones(task.count)
        if fit:
            theta[:, chosen], weights = fit.mean, fit.likelihood.weights * fit.prior.regular
        if isinstance(risk, LossRisks):
            by_row = risk.loss.derivative(risk.predictors(theta), rows.y)[:, None] * rows.x
        else:
            by_row = risk.row_scores(theta)
        by_row *= (weights[rows.device] * (1 if rows.weight is None else rows.weight))[:, None]
        # A rare indicator may have met only small residuals, so it is given the typical one.
        own, spread = task.world.sum([np.einsum("ij,ij->j", one, one) for one in (by_row, rows.x)])
        ratios = own / (spread + 1e-300)
        products = task.world.sum(by_row[:, chosen].T @ by_row)
        by_row -= by_row[:, chosen] @ (np.linalg.pinv(products[:, chosen], 1e-10) @ products)
        left = task.world.sum(np.einsum("ij,ij->j", by_row, by_row))
        by_row[:, left <= constants.COLLINEAR * own] = 0
        return by_row, np.maximum(np.median(ratios) / (ratios + 1e-100), 1)

    def _odds(self, scores: Floats, information: Floats, labels: Ints) -> tuple[Floats, float]:
        """Each column's log Bayes factor for an effect in each of these clusters.

        Also the mean squared z of the columns left out, as a share of the most that chance gives.
        """
        groups, world = Groups(self.task, labels), self.task.world
        b, h = groups.totals(scores), groups.totals(information) + 1e-300
        total, gains = world.sum(groups.share @ h), []
        for size in constants.EFFECT_SIZES:
            excess = size**2 * h / total
            gains.append(groups.share @ (b**2 / h * excess / (1 + excess) - np.log1p(excess)) / 2)
        told = (h > 1e-300) & ~self.chosen
        squares, count = world.sum([groups.share @ (told * v).sum(axis=1) for v in (b**2 / h, 1)])
        allowed = max(constants.DENSE_Z * np.sqrt(2 * count), constants.DENSE_EXCESS * count, 1)
        return log_mean(world.sum(gains)), float((squares - count) / allowed)


def _without_each(fit: Posterior) -> tuple[Floats, Floats]:
    """Each own device's score and information for a column of the fit, were it left out."""
    hessians = fit.likelihood.hessians * fit.prior.regular[:, None, None]
    total = fit.likelihood.task.world.sum(hessians.sum(axis=0))
    inflation = np.diag(total) * np.diag(np.linalg.pinv(total, 1e-13))
    information = np.einsum("ujj->uj", hessians) / np.maximum(inflation, 1)
    return (fit.forces + information * fit.mean) / fit.scale, information / fit.scale

"""Which of many predictors matter: those whose odds of mattering are above even.

A column outside the fit is judged by its score, which takes sums over the rows and no Hessian.
It may matter by its average, in the clusters of the fit, or device by device. All is collective.
"""

from collections.abc import Callable

import numpy as np

from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.model.risk import LossRisks
from fedadmm.model.sparse import device_sums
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
        squares, ones = np.square(task.risk.rows.x), np.ones(len(task.rows.y))
        self._squares, self._fourths = task.world.sum([ones @ squares, ones @ squares**2]) + 1e-100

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

    def loses_to_ridge(self, margin: float) -> bool:
        """Whether all columns under a ridge would predict better than the last fit does.

        Each is a regression on the rows' scores, in which that fit leaves residuals of 1. They are
        compared by generalized cross-validation (Golub, Heath and Wahba, 1979). The ridge also wins
        if it is behind by fewer standard errors than the `margin`.
        """
        task, world, (residuals, x) = self.task, self.task.world, self._row_scores
        x, weights = x[:, task.slopes], residuals**2
        if task.scaling.intercept:
            x -= world.sum(weights @ x) / (world.sum(weights.sum()) + 1e-300)
        x *= residuals[:, None]
        response = x @ self._average[task.slopes] - (residuals != 0)
        rows, total = world.sum([np.count_nonzero(residuals), response @ response])
        values, vectors = np.linalg.eigh(world.sum(x.T @ x))
        values = np.maximum(values, constants.COLLINEAR * values[-1] + 1e-300)
        squares = (world.sum(response @ x) @ vectors) ** 2 / values
        kept = values / (values + values.mean() * np.geomspace(1e-4, 1e3, 30)[:, None])
        explained, freedom = kept * (2 - kept), kept.sum(axis=1)
        left = total - explained @ squares - margin * np.sqrt(2 * np.sum(explained**2, axis=1))
        ridged = left * np.maximum(rows - self._freedom, 0) ** 2 < rows * (rows - freedom) ** 2
        return bool(world.broadcast(ridged[freedom < rows / 2].any()))  # beyond, it is erratic

    def _wanted(self, fit: Posterior | None) -> Flags:
        task, chosen, world = self.task, self.chosen, self.task.world
        self._linearize(fit)
        scores, information, left = self._scores()
        partitions = [np.arange(task.graph.size), *(partitions_of(fit) if fit else ())]
        if fit:
            (scores[:, chosen], information[:, chosen]), left[chosen] = _without_each(fit), 1
        pooled = self._odds(scores, information * left, np.zeros(task.graph.size, np.int64))
        others = (self._odds(scores, information, one) for one in partitions)
        odds, excess = zip(pooled, *others, strict=True)
        count = chosen[task.slopes].sum()
        log_odds = log_mean(odds) + np.log((count + 1) / (task.p - count + 1))
        log_odds, self.dense = world.broadcast((log_odds, max(excess) > 1))
        # By Stein's lemma, a choice that could have gone either way costs degrees of freedom too.
        score, precision = world.sum([scores.sum(axis=0), left * information.sum(axis=0)])
        doubt = task.slopes * (1 - np.tanh(log_odds / 2) ** 2) / 4
        self._freedom = count + doubt @ (score**2 / (precision + 1e-300))
        wanted: Flags = self.fixed | (chosen & (log_odds > 0))
        best = np.argsort(np.where(chosen, np.inf, -log_odds), kind="stable")[:_BATCH]
        wanted[self._unlike(best[~chosen[best] & (log_odds[best] > 0)])] = True
        self.empty = not wanted[task.slopes].any()
        if self.empty:
            wanted[np.where(task.slopes, log_odds, -np.inf).argmax()] = True
        return wanted

    def _linearize(self, fit: Posterior | None) -> None:
        """Keep the rows' scores at `fit`, as a factor for each row and a matrix."""
        task, risk, rows = self.task, self.task.risk, self.task.rows
        self._average = null_fit(task)
        theta, weights = task.everywhere(self._average), np.ones(task.count)
        if fit:
            theta[:, self.chosen] = fit.mean
            self._average[self.chosen] = fit.beta[: self.chosen.sum()]
            weights = fit.likelihood.weights * fit.prior.regular / fit.scale
        self._weights = weights[rows.device] * (1 if rows.weight is None else rows.weight)
        if isinstance(risk, LossRisks):
            residuals = risk.loss.derivative(risk.predictors(theta), rows.y)
            self._row_scores = self._weights * residuals, rows.x
        else:
            self._row_scores = self._weights, risk.row_scores(theta)

    def _scores(self) -> tuple[Floats, Floats, Floats]:
        """Each own device's scores and their variances; and the share of the variance of each
        column's total that the chosen columns leave."""
        task, world, (residuals, x) = self.task, self.task.world, self._row_scores
        scores = device_sums(x, task.rows.device, task.count, residuals)
        variances = device_sums(np.square(x), task.rows.device, task.count, residuals**2)
        score, whole = world.sum([scores.sum(axis=0), variances.sum(axis=0)]) + 1e-300
        products = world.sum((x[:, self.chosen].T * residuals**2) @ x)
        explained = np.linalg.pinv(products[:, self.chosen], 1e-10) @ products
        left, shares = 1 - np.einsum("kj,kj->j", products, explained) / whole, variances / whole
        scores -= shares * (score[self.chosen] @ explained)
        scores[:, left <= constants.COLLINEAR] = 0
        # A rare predictor's own effect is no noise. But it may have met only small residuals, so it
        # is given at least the typical one.
        clear = task.model.quadratic & (score**2 > constants.OWN_EFFECT_Z**2 * whole)
        noise = whole - clear * (score / self._squares) ** 2 * self._fourths
        typical = np.average(whole / self._squares, weights=np.minimum(self._squares, 1e-50))
        noise = np.maximum(noise, typical * self._squares)
        return scores, shares * noise, np.maximum(left, constants.COLLINEAR)

    def _unlike(self, best: Ints) -> Ints:
        """Of correlated columns only the best enters, and the next pass judges the others."""
        x, world, roots = self.task.risk.rows.x, self.task.world, np.sqrt(self._weights)[:, None]
        known, new = x[:, self.chosen] * roots, x[:, best] * roots
        new -= known @ np.linalg.pinv(world.sum(known.T @ known), 1e-10) @ world.sum(known.T @ new)
        products = world.sum(new.T @ new)
        alike = products**2 > constants.ALIKE**2 * np.outer(np.diag(products), np.diag(products))
        return best[~np.tril(alike, -1).any(axis=1)]

    def _odds(self, scores: Floats, information: Floats, labels: Ints) -> tuple[Floats, float]:
        """Each column's log Bayes factor for an effect in each of these clusters.

        Also the mean squared z of the columns left out, as a share of the most that chance gives.
        """
        groups, world = Groups(self.task, labels), self.task.world
        b, h = groups.totals(scores), groups.totals(information) + 1e-300
        squares, shares, gains = b**2 / h, h / world.sum(groups.share @ h), []
        for size in constants.EFFECT_SIZES:
            excess = size**2 * shares
            gains.append(groups.share @ (squares * excess / (1 + excess) - np.log1p(excess)) / 2)
        told = shares * ((b != 0) & ~self.chosen)
        sums = [groups.share @ (told * one).sum(axis=1) for one in (squares - 1, 2 * told, 1)]
        beyond, variance, count = world.sum(sums)
        allowed = max(constants.DENSE_Z * np.sqrt(variance), constants.DENSE_EXCESS * count, 1e-9)
        return log_mean(world.sum(gains)), float(beyond / allowed)


def _without_each(fit: Posterior) -> tuple[Floats, Floats]:
    """Each own device's score and information for a column of the fit, were it left out."""
    hessians = fit.likelihood.hessians * fit.prior.regular[:, None, None]
    total = fit.likelihood.task.world.sum(hessians.sum(axis=0))
    inflation = np.diag(total) * np.diag(np.linalg.pinv(total, 1e-13))
    information = np.einsum("ujj->uj", hessians) / np.maximum(inflation, 1)
    return (fit.forces + information * fit.mean) / fit.scale, information / fit.scale

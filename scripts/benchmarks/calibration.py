"""Whether the default fit's p-values and intervals mean what they say, on rows of many kinds.

python scripts/benchmarks/calibration.py [--draws 200] [--models ...] [--rows ...] [--devices ...]

Each cell has draws in which nothing varies, and as many in which the level and the first slope do.
"""

import argparse
import warnings
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import stats

from fedadmm import NetworkFusion

CONTINUOUS = ("linear", "huber", "quantile")
MODELS = (*CONTINUOUS, "logistic", "poisson", "negbin", "cox", "multinomial", "mean")
KINDS = {
    "plain": MODELS,
    "unequal": MODELS,  # sizes, and the noise of each device
    "uneven": CONTINUOUS,  # the noise grows with |x|
    "heavy": (*CONTINUOUS, "mean"),  # t with 3 degrees of freedom
    "overdispersed": ("poisson",),
    "case-mix": MODELS[:6],  # the devices' means of x go with their levels
    "visits": MODELS,  # five of each patient, who is not named
    "subject": MODELS,  # the same, with --subject
    "series": MODELS,  # AR(1), 0.8
    "period": MODELS,  # the same, with --period
}
SLOPES = np.array([0.4, -0.3])


class Draw(NamedTuple):
    model: str
    x: np.ndarray
    y: np.ndarray
    columns: dict
    truth: np.ndarray
    """Each device's first slope."""

    def fit(self, **options):
        estimator = NetworkFusion(model=self.model, as_given=True, **options)  # a count may be 99
        return estimator.fit(self.x, self.y, **self.columns)


def draw(model, kind, devices, spread, seed, rows=None):
    """Dependence is in a normal copula, so that each row by itself follows the model."""
    rng = np.random.default_rng(seed)
    rows = rows or (40 if model in (*CONTINUOUS, "mean") else 60)
    sizes = np.full(devices, rows)
    if kind == "unequal":
        sizes = np.maximum(rng.lognormal(np.log(rows) - 0.3, 0.8, devices).astype(int), 3)
    site = np.repeat(np.arange(devices), sizes)
    columns, (z, x1, x2) = {"devices": site}, rng.normal(size=(3, len(site)))
    if kind in ("visits", "subject"):
        patient = np.arange(len(site)) // 5
        z, x1 = np.sqrt(0.7) * rng.normal(size=len(site))[patient] + np.sqrt(0.3) * z, x1[patient]
        columns |= {"subject": patient} if kind == "subject" else {}
    if kind in ("series", "period"):
        z, x1 = (_autoregressive(values.reshape(devices, -1), 0.8).ravel() for values in (z, x1))
        columns |= {"period": np.arange(len(site)) % rows} if kind == "period" else {}
    levels, truth = (spread > 0) * 0.4 * rng.normal(size=devices), spread * rng.normal(size=devices)
    if kind == "case-mix":
        means = rng.normal(size=devices)
        x1, levels = means[site] + 0.5 * x1, levels - (spread > 0) * 0.6 * means
    truth += SLOPES[0]
    eta, u = levels[site] + truth[site] * x1 + SLOPES[1] * x2, stats.norm.cdf(z)
    noise = stats.t.ppf(u, 3) / np.sqrt(3) if kind == "heavy" else z
    noise = noise * (np.abs(x1) if kind == "uneven" else 1)
    noise = noise * (rng.lognormal(0, 0.5, devices)[site] if kind == "unequal" else 1)
    x = np.column_stack([x1, x2])
    if model == "mean":
        return Draw(model, np.column_stack([3 * x2, truth[site] + noise]), None, columns, truth)
    if model in CONTINUOUS:
        y = eta + noise
    elif model == "logistic":
        y = stats.logistic.ppf(u) < eta
    elif model == "multinomial":  # three classes, whose first has the slope 2/3 · 3/2 of the truth
        odds = np.exp(1.5 * eta)
        y = (u > odds / (odds + 2)) * 1 + (u > (odds + 1) / (odds + 2))
    elif model == "cox":
        y, censored = -np.log(u) / np.exp(eta), rng.exponential(3, len(u))
        y, columns["event"] = np.minimum(y, censored), y < censored
    elif model == "negbin" or kind == "overdispersed":
        y = stats.nbinom.ppf(u, 2, 2 / (2 + np.exp(eta + 1)))
    else:
        y = stats.poisson.ppf(u, np.exp(eta))
    return Draw(model, x, y * 1.0, columns, truth)


def _autoregressive(values, rho):
    for t in range(1, values.shape[1]):
        values[:, t] = rho * values[:, t - 1] + np.sqrt(1 - rho**2) * values[:, t]
    return values


def outcome(one, **options):
    """Of the first slope: whether it is found to vary, and whether its intervals cover."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        fit, j = one.fit(**options), 0 if one.model == "cox" else 1
    lower, upper = (
        fit.intervals_[end].reshape(len(one.truth), -1)[:, j] for end in ("lower", "upper")
    )
    return (
        fit.terms_["p_varies"][j] < 0.05,
        np.mean((lower <= one.truth) & (one.truth <= upper)),
        fit.terms_["lower"][j] <= SLOPES[0] <= fit.terms_["upper"][j],
        fit.status_ != "converged" or any("Not converged" in str(one.message) for one in said),
    )


def cell(model, kind, devices, spread, draws, rows=None):
    """The means of the outcomes. Each cell has its own random numbers."""
    seeds = ([k, MODELS.index(model), list(KINDS).index(kind), devices] for k in range(draws))
    return np.mean([outcome(draw(model, kind, devices, spread, seed, rows)) for seed in seeds], 0)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--rows", nargs="+", default=list(KINDS), choices=KINDS)
    parser.add_argument("--devices", nargs="+", type=int, default=[4, 30, 200])
    parser.add_argument("--size", type=int, help="rows on each device (default: 40 or 60)")
    parser.add_argument("--spread", type=float, default=0.25)
    args = parser.parse_args()
    print("| Model | Rows | Devices | False findings | Power | Devices | Average | Failed |")
    print(f"|---|---|{'--:|' * 6}")
    for model, kind, devices in product(args.models, args.rows, args.devices):
        if model in KINDS[kind]:
            null, varied = (
                cell(model, kind, devices, s, args.draws, args.size) for s in (0, args.spread)
            )
            covered = (f"{null[k]:.1%}, {varied[k]:.1%}" for k in (1, 2))
            figures = (
                f"{null[0]:.1%}",
                f"{varied[0]:.0%}",
                *covered,
                f"{(null[3] + varied[3]) / 2:.1%}",
            )
            print(f"| {model} | {kind} | {devices} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()

"""The figures of docs/fedknn.md.

python scripts/fedknn_figures.py rules [DRAWS]
python scripts/fedknn_figures.py scale MODEL coordinates|graph
"""

import resource
import sys
import time

import numpy as np

from fedadmm import FedKNN
from fedadmm.methods.knn.ranking import ranking_by_points


def rules(draws: str = "200") -> None:
    """The mean squared error of each way to choose m, on the talk's example."""
    k = np.arange(101)
    ids, truth = np.repeat(k, 50), 0.02 * k
    ranking = np.argsort(np.abs(k[:, None] - k), axis=1, kind="stable")
    fixed, errors = np.zeros((101, 101)), {r: np.zeros(101) for r in ("auto", "lepski", "formula")}
    for seed in range(int(draws)):
        z = truth[ids] + np.random.default_rng(seed).normal(size=len(ids))
        every_m = z.reshape(101, 50).mean(axis=1)[ranking].cumsum(axis=1) / (k + 1)
        fixed += (every_m.T - truth) ** 2
        for rule in errors:
            fit = FedKNN(model="mean", ranking=ranking, neighbors=rule).fit(z, devices=ids)
            errors[rule] += (fit.coef_[:, 0] - truth) ** 2
    best = fixed.mean(axis=1).argmin()
    errors |= {f"m = {m + 1}": fixed[m] for m in (0, fixed[:, 0].argmin(), best, 100)}
    print("          all devices  times the best  device 0")
    for name, error in errors.items():
        ratio, error = error.mean() / fixed[best].mean(), error / int(draws)
        print(f"{name:<10}{error.mean():11.5f}{ratio:16.2f}{error[0]:10.4f}")


def scale(model: str, ranked_by: str) -> None:
    """100,000 devices on a 250 by 400 grid, with 20 rows each, 10 predictors and m = 50."""
    rng, grid = np.random.default_rng(0), np.arange(100_000).reshape(250, 400)
    ids, points = np.repeat(grid, 20), np.argwhere(grid >= 0)
    x = rng.normal(size=(len(ids), 10))
    eta = np.einsum("ij,ij->i", x, 0.3 * np.sin(points @ rng.normal(0, 0.02, (2, 10)))[ids])
    y = eta + (rng.logistic if model == "logistic" else rng.normal)(size=len(ids))
    y = (y > 0) * 1.0 if model == "logistic" else y
    pairs = (grid[:-1], grid[1:]), (grid[:, :-1], grid[:, 1:])
    edges = np.vstack([np.column_stack([a.ravel(), b.ravel()]) for a, b in pairs])
    knn = FedKNN(model=model, neighbors=50, coordinates=None if ranked_by == "graph" else points)
    began = time.perf_counter()
    knn.fit(x, y, devices=ids, graph=edges)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{time.perf_counter() - began:.1f} s, peak {peak:.2f} GB, {knn.n_iter_} Newton rounds")
    if ranked_by == "coordinates":
        print(f"at most {_gap(knn, x, y, ids, points):.1g} from 20 direct fits")


def _gap(knn: FedKNN, x: np.ndarray, y: np.ndarray, ids: np.ndarray, points: np.ndarray) -> float:
    """The largest difference from statsmodels' fit to the rows of a device's neighbourhood."""
    import statsmodels.api as sm

    family = sm.families.Binomial() if knn.model == "logistic" else sm.families.Gaussian()
    ranking, gaps = ranking_by_points(points * 1.0, 50), []
    for k in np.linspace(0, len(points) - 1, 20).astype(int):
        rows = np.isin(ids, ranking[k])
        direct = sm.GLM(y[rows], sm.add_constant(x[rows]), family).fit(tol=1e-13).params
        gaps.append(np.abs(direct - [knn.intercept_[k], *knn.coef_[k]]).max())
    return float(max(gaps))


if __name__ == "__main__":
    {"rules": rules, "scale": scale}[sys.argv[1]](*sys.argv[2:])

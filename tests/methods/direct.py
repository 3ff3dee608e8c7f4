"""Small data sets, and fits to their pooled rows by statsmodels."""

import numpy as np
import statsmodels.api as sm

FAMILIES = {
    "linear": sm.families.Gaussian(),
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}


def draw(model="linear", devices=7, rows=60, seed=0, drift=0.1):
    """Unequal devices whose coefficients drift with their number."""
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(devices), rng.integers(rows, 2 * rows, devices))
    x = rng.normal(size=(len(ids), 3))
    eta = 0.2 + x @ [0.5, -0.4, 0.0] + drift * ids * (x[:, 2] + 0.5)
    y = {
        "linear": eta + rng.normal(size=len(ids)),
        "logistic": rng.binomial(1, 1 / (1 + np.exp(-eta))),
        "poisson": rng.poisson(np.exp(np.minimum(eta, 5))),
    }[model]
    return x * [1, 10, 0.1] + [0, 50, 1], y * 1.0, ids


def pooled(model, x, y, ids, weights):
    """The intercept and slopes that minimise Σ_j weights[j]·(mean loss of device j)."""
    weight = (np.asarray(weights) / np.bincount(ids))[ids]
    used = weight > 0
    design = sm.add_constant(x[used])
    return sm.GLM(y[used], design, FAMILIES[model], var_weights=weight[used]).fit(tol=1e-13).params


def coefficients(fit):
    return np.column_stack([fit.intercept_, fit.coef_])


def along_a_line(size):
    """The ranking of devices 0, 1, 2, ... on a line. Of two equally near, the lower is first."""
    return np.argsort(np.abs(np.subtract.outer(np.arange(size), np.arange(size))), 1, kind="stable")


def talk_example(seed):
    """μ_k = 0.02k for k = 0..100, with 50 observations each."""
    ids = np.repeat(np.arange(101), 50)
    return 0.02 * ids + np.random.default_rng(seed).normal(size=len(ids)), ids

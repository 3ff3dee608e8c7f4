"""Data for the models beyond plain losses, and their F for CVXPY, written from its definition."""

from dataclasses import dataclass, field

import numpy as np

from fedadmm import NetworkFusion

EDGES = [(0, 1), (1, 2), (0, 2), (2, 3), (3, 4), (4, 5), (3, 5)]


@dataclass
class Study:
    model: str
    x: np.ndarray
    y: np.ndarray
    site: np.ndarray
    more: dict = field(default_factory=dict)

    def fit(self, kind=NetworkFusion, weight=None, **options):
        given = {"devices": self.site, "graph": EDGES, "sample_weight": weight} | self.more
        return kind(model=self.model, **options).fit(self.x, self.y, **given)

    def write(self, folder):
        """As files; returns the flags that name them."""
        import pandas as pd

        table = pd.DataFrame({"site": self.site, "y": self.y} | self.more)
        table[["x0", "x1"]] = self.x
        table.to_csv(folder / "rows.csv", index=False)
        (folder / "edges.txt").write_text("".join(f"{u} {v}\n" for u, v in EDGES))
        flags = ["--data", folder / "rows.csv", "--graph", folder / "edges.txt", "--device", "site"]
        flags += ["--target", "y", "--model", self.model]
        return [str(one) for one in flags + [w for role in self.more for w in (f"--{role}", role)]]


def draw(model, sizes=(70, 45, 90, 50, 65, 80), seed=0):
    """Two groups of three sites, with predictors in awkward units."""
    rng = np.random.default_rng(seed)
    site = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    n, more = len(site), {}
    z = rng.normal(size=(n, 2)) + 0.7 * rng.normal(size=(n, 1))
    eta = 0.3 + np.where(site < 3, z @ [0.6, -0.3], z @ [-0.2, 0.5])
    if model == "multinomial":
        utility = np.outer(eta, [1, 0, -0.7]) + rng.gumbel(size=(n, 3))
        y = np.array(["ant", "bee", "cat"])[utility.argmax(axis=1)]
    elif model == "cox":  # times in whole months, so that many are tied
        y = np.ceil(8 * (1 + site) ** 0.5 * rng.exponential(size=n) / np.exp(eta))
        more["event"] = (rng.random(n) < 0.75) * 1
    elif model == "logistic":
        more["trials"] = rng.integers(1, 9, n)
        y = rng.binomial(more["trials"], 1 / (1 + np.exp(-eta)))
    elif model in ("poisson", "negbin"):
        more["exposure"] = rng.uniform(0.5, 9, n)
        y = rng.poisson(more["exposure"] * np.exp(eta) * rng.gamma(2, 0.5, n))
    else:
        y = eta + rng.standard_t(3, n)
    return Study(model, z * [0.5, 20] + [1, 50], y, site, more)


def least(study, lam, penalty="l2", ridge=0.0, l1=0.0, quantile=0.5, weight=None):
    """The least F, and each site's coefficients in standardized units."""
    import cvxpy as cp

    site, size = study.site, study.site.max() + 1
    weight = np.ones(len(site)) if weight is None else weight
    centred = study.x - np.average(study.x, axis=0, weights=weight)
    spread = np.sqrt(np.average(centred**2, axis=0, weights=weight))
    design = np.column_stack([np.ones(len(site)), centred / spread])
    classes = np.unique(study.y) if study.model == "multinomial" else [None]
    theta, total = cp.Variable((size, 3 * len(classes))), 0
    for u in range(size):
        own, block = site == u, cp.reshape(theta[u], (3, len(classes)), order="F")
        eta = design[own] @ block
        if study.model == "multinomial":
            seen = cp.sum(cp.multiply(eta, study.y[own, None] == classes), axis=1)
            losses = cp.log_sum_exp(eta, axis=1) - seen
        else:
            r = study.y[own] - eta[:, 0]
            losses = cp.maximum(quantile * r, (quantile - 1) * r)
        total += weight[own] @ losses / weight[own].sum() / size
        total += (ridge / 2 * cp.sum_squares(block[1:]) + l1 * cp.sum(cp.abs(block[1:]))) / size
    for u, v in EDGES:
        gap = theta[u] - theta[v]
        phi = {"l2": cp.norm(gap), "l1": cp.norm1(gap), "squared": cp.sum_squares(gap) / 2}
        total += lam * phi[penalty]
    tight = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-9)
    return cp.Problem(cp.Minimize(total)).solve(cp.CLARABEL, **tight), theta.value

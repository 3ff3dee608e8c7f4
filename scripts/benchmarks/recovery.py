"""How well the default fit recovers a known truth, and how often its intervals cover it.

python scripts/benchmarks/recovery.py clusters|intervals [--draws 20] [--models linear ...]

`intervals --peers` adds lme4's and mgcv's intervals, and needs Rscript with both.
"""

import argparse
import subprocess
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.metrics import adjusted_rand_score

from fedadmm import NetworkFusion
from fedadmm.studies.simulation import graphs

FAMILIES = {
    "linear": sm.families.Gaussian,
    "logistic": sm.families.Binomial,
    "poisson": sm.families.Poisson,
}


@dataclass
class Draw:
    model: str
    edges: np.ndarray
    truth: np.ndarray
    """The slopes of each device. Every intercept is 0."""
    site: np.ndarray
    x: np.ndarray
    y: np.ndarray

    @classmethod
    def of(cls, rng, model, edges, truth, rows):
        site = np.repeat(np.arange(len(truth)), rows)
        x = rng.normal(size=(len(site), truth.shape[1]))
        eta = (x * truth[site]).sum(axis=1)
        y = {
            "linear": lambda: eta + rng.normal(size=len(eta)),
            "logistic": lambda: rng.logistic(size=len(eta)) < eta,
            "poisson": lambda: rng.poisson(np.exp(eta)),
            "overdispersed": lambda: rng.poisson(np.exp(eta + 1) * rng.gamma(2, 0.5, len(eta))),
        }[model]()
        return cls(model.replace("overdispersed", "poisson"), edges, truth, site, x, y * 1.0)

    def fit(self):
        return NetworkFusion(model=self.model).fit(
            self.x, self.y, devices=self.site, graph=self.edges
        )

    def oracle(self, labels):
        """The slopes from pooling each true cluster."""
        members = [labels[self.site] == k for k in range(labels.max() + 1)]
        fits = (
            sm.GLM(self.y[m], sm.add_constant(self.x[m]), FAMILIES[self.model]()).fit()
            for m in members
        )
        return np.array([fit.params[1:] for fit in fits])[labels]


def grid(side, other=None):
    lattice = nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, other or side))
    return np.array(lattice.edges), *np.divmod(np.arange(len(lattice)), other or side)


def clustered(name, rng):
    """Edges, labels, rows a device, predictors and signal."""
    kind, _, number = name.partition(" ")
    if kind == "cliques":
        labels = graphs.blocks(60, 5)
        return (
            graphs.cliques(labels, 0.1, int(rng.integers(2**31))).edges,
            labels,
            50,
            20,
            float(number),
        )
    if kind == "grid":
        side = int(number)
        edges, row, column = grid(side)
        return (
            edges,
            2 * (2 * row // side) + 2 * column // side,
            *((8, 4) if side == 12 else (10, 5)),
            1.0,
        )
    if kind == "alike":
        return grid(6)[0], np.zeros(36, int), 20, 5, 1.0
    if kind == "pair":
        return np.array(nx.cycle_graph(8).edges), np.arange(8) // 4, 40, 3, 1.0
    labels = np.repeat(np.arange(4), [48, 20, 9, 3])
    sizes = np.maximum(rng.lognormal(3, 0.8, 80).astype(int), 1)
    network = (
        nx.complete_graph(80)
        if number == "complete"
        else nx.connected_watts_strogatz_graph(80, 4, 0.1, seed=int(rng.integers(2**31)))
    )
    return np.array(network.edges), labels, sizes, 5, 1.0


def cluster_draw(name, model, seed):
    rng = np.random.default_rng(seed)
    edges, labels, rows, p, signal = clustered(name, rng)
    truth = rng.normal(0, signal * p**-0.25, (labels.max() + 1, p))[labels]
    return Draw.of(rng, model, edges, truth, rows), labels


def clusters(args):
    print(
        "| Problem | Model | Adjusted Rand | Clusters | Right count | Error over the oracle's |\n"
        "|---|---|--:|--:|--:|--:|"
    )
    problems = (
        "cliques 1",
        "cliques 0.5",
        "cliques 0.2",
        "grid 12",
        "grid 32",
        "grid 100",
        "alike",
        "pair",
        "unequal ring",
        "unequal complete",
    )
    for name in args.only or problems:
        for model in args.models:
            rows = []
            for seed in range(max(args.draws // 4, 1) if name == "grid 100" else args.draws):
                draw, labels = cluster_draw(name, model, seed)
                fit = draw.fit()
                count = fit.clusters_.max() + 1
                errors = [np.square(c - draw.truth).sum() for c in (fit.coef_, draw.oracle(labels))]
                rows.append(
                    [
                        adjusted_rand_score(labels, fit.clusters_),
                        count,
                        count == labels.max() + 1,
                        *errors,
                    ]
                )
            rand, _, right, ours, oracle = np.mean(rows, axis=0)
            count = np.median(rows, axis=0)[1]
            print(
                f"| {name} | {model} | {rand:.2f} | {count:g} | {right:.0%}",
                f"| {ours / oracle:.2f} |",
                flush=True,
            )


def interval_draw(name, model, seed):
    """The first slope varies as named around 0.3, and the second does not vary."""
    rng = np.random.default_rng(seed)
    kind, size, spread = name.split()
    if int(size) < 30:
        edges, rows = np.array(nx.complete_graph(int(size)).edges), 60
    else:
        (edges, row, column), rows = grid(5, 6), 20
    if kind == "unrelated":
        effects = rng.normal(size=int(size))
    elif kind == "smooth":
        effects = np.sqrt(2) * np.sin(row / 2.5 * rng.normal() + column / 2.5 + rng.uniform(0, 7))
    else:
        effects = rng.choice([-1, 1]) * (2.0 * (column < 3) - 1)
    truth = np.column_stack([0.3 + float(spread) * effects, np.full(int(size), -0.3)])
    return Draw.of(rng, model, edges, truth, rows)


def peer_intervals(draws):
    """Each of R's models' coverage and mean width, for the first slope."""
    with tempfile.TemporaryDirectory() as folder:
        tables = (
            pd.DataFrame(
                {"draw": k, "site": d.site + 1, "x1": d.x[:, 0], "x2": d.x[:, 1], "y": d.y}
            )
            for k, d in enumerate(draws)
        )
        pd.concat(tables).to_csv(f"{folder}/rows.csv", index=False)
        pd.DataFrame(draws[0].edges + 1).to_csv(f"{folder}/edges.csv", index=False)
        subprocess.run(
            ["Rscript", Path(__file__).with_name("peer_intervals.R"), folder], check=True
        )
        found = pd.read_csv(f"{folder}/intervals.csv")
    truth = np.array([d.truth[:, 0] for d in draws])[found.draw, found.site - 1]
    found = found.assign(
        covers=(found.estimate - truth).abs() < 1.96 * found.error, width=3.92 * found.error
    )
    return found.groupby("peer")[["covers", "width"]].mean()


def intervals(args):
    heads = (
        "Truth, sites, spread",
        "Model",
        "Varying slope",
        "Other slope",
        "Average",
        "Spread",
        "False `p_varies`",
        "False clusters",
        "Width",
    )
    print(f"| {' | '.join(heads)} | Peers |\n|---|---|{'--:|' * 7}---|")
    truths = [f"unrelated {size} {spread}" for size in (4, 12) for spread in (0, 0.1, 0.2, 0.5)]
    truths += [
        "unrelated 30 0.3",
        "smooth 30 0.3",
        "clusters 30 0.1",
        "clusters 30 0.2",
        "clusters 30 0.6",
    ]
    for name in args.only or truths:
        for model in args.models:
            draws, rows = [interval_draw(name, model, seed) for seed in range(args.draws)], []
            for draw in draws:
                fit, spread = draw.fit(), float(name.split()[2])
                low, high = (
                    fit.intervals_[end].reshape(-1, 3)[:, 1:] for end in ("lower", "upper")
                )
                term = {column: values[1] for column, values in fit.terms_.items()}
                mean = 0.3 if "unrelated" in name else draw.truth[:, 0].mean()
                spread = spread if "unrelated" in name else draw.truth[:, 0].std(ddof=1)
                invented = fit.settings_["structure"] == "clusters" and "clusters" not in name
                rows.append(
                    [
                        *((low <= draw.truth) & (draw.truth <= high)).mean(axis=0),
                        term["lower"] <= mean <= term["upper"],
                        term["spread_lower"] <= spread <= term["spread_upper"],
                        fit.terms_["p_varies"][2] < 0.05,
                        invented,
                        (high - low)[:, 0].mean(),
                    ]
                )
            *shares, width = np.mean(rows, axis=0)
            peers = peer_intervals(draws).itertuples() if args.peers and model == "linear" else ()
            cells = [name, model, *(f"{share:.1%}" for share in shares), f"{width:.3f}"]
            cells.append(
                ", ".join(f"{peer} {covers:.0%} at {wide:.3f}" for peer, covers, wide in peers)
            )
            print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parts = {"clusters": clusters, "intervals": intervals}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument(
        "--models", nargs="+", default=["linear"], choices=[*FAMILIES, "overdispersed"]
    )
    parser.add_argument("--only", nargs="+", help="the names of some problems")
    parser.add_argument("--peers", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[args.part](args)


if __name__ == "__main__":
    main()

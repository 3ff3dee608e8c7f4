"""How well the default fit finds each coefficient's clusters, and the few predictors that matter.

python scripts/benchmarks/terms.py borders|false|wide|dense|given|sparse [--draws 10] [--seed 0]

Times are CPU seconds.
"""

import argparse
import resource
import time
import warnings

import networkx as nx
import numpy as np
from recovery import grid
from scipy.sparse import hstack, random_array
from sklearn.linear_model import LassoCV
from sklearn.metrics import adjusted_rand_score

from fedadmm import NetworkFusion


def fitted(rng, model, edges, truth, rows, correlation=0.0, **options):
    """The fit, its time, its squared error and the rows, for devices with these slopes."""
    site = np.repeat(np.arange(len(truth)), rows)
    x = rng.normal(size=(len(site), truth.shape[1]))
    for j in range(1, x.shape[1]) if correlation else ():
        x[:, j] = correlation * x[:, j - 1] + np.sqrt(1 - correlation**2) * x[:, j]
    eta, more = (x * truth[site]).sum(axis=1), {}
    if model == "cox":
        times, ends = rng.exponential(np.exp(-eta)), rng.exponential(4, len(eta))
        y, more = np.minimum(times, ends), {"event": times <= ends}
    elif model == "linear":
        y = eta + rng.normal(size=len(eta))
    else:
        y = rng.poisson(np.exp(eta)) if model == "poisson" else rng.logistic(size=len(eta)) < eta
    began = time.process_time()
    fit = NetworkFusion(model=model, **options).fit(x, y * 1.0, devices=site, graph=edges, **more)
    error = np.square(fit.coef_ - truth).sum(axis=1).mean()
    return fit, time.process_time() - began, error, (site, x, y)


def complete(count):
    return np.array(nx.complete_graph(count).edges)


def bordered(name, rng):
    """Edges, rows a device, the size of a step, and which devices take it in each coefficient."""
    if name == "grid":
        edges, row, column = grid(20)
        disc = np.hypot(row - 9.5, column - 9.5) < 6
        return edges, 10, 1.0, np.column_stack([row < 10, column < 10, row > column, disc, row < 0])
    if name == "stripes":
        edges, row, column = grid(12, 18)
        corner = (row < 5) & (column > 9)
        return edges, 20, 0.8, np.column_stack([column // 6, corner, row + column > 15, row < 0])
    if name == "ring":
        arcs = (np.arange(60)[:, None] + rng.integers(60, size=6)) % 60 < [30, 20, 12, 0, 0, 0]
        return np.array(nx.cycle_graph(60).edges), 40, 0.7, arcs
    halves = [rng.permutation(20) < 10 * (j < 3) for j in range(10)]
    return complete(20), 100, 0.6, np.column_stack(halves)


def borders(args):
    print("| Problem | Model | By term | Squared error | Adjusted Rand | Coverage | Time |")
    for name in args.only or ("grid", "complete", "stripes", "ring"):
        for model in args.models:
            found = []
            for rng in args.generators():
                edges, rows, step, labels = bordered(name, rng)
                truth = step * (labels - labels.mean(axis=0)) + rng.normal(0, 0.2, labels.shape[1])
                fit, seconds, error, _ = fitted(rng, model, edges, truth, rows)
                cells = slopes_of(fit, truth)
                varying = np.flatnonzero(labels.any(axis=0))
                rand = [adjusted_rand_score(labels[:, j], cells["cluster"][:, j]) for j in varying]
                covered = (cells["lower"] <= truth) & (truth <= cells["upper"])
                chosen = fit.settings_["structure"] == "by-term"
                found.append([chosen, error, np.mean(rand), covered[:, varying].mean(), seconds])
            show(name, model, *np.mean(found, axis=0))


def slopes_of(fit, truth):
    """The columns of the intervals, each in the shape of `truth`."""
    count, p = truth.shape
    return {name: cells.reshape(count, -1)[:, -p:] for name, cells in fit.intervals_.items()}


def false(args):
    print("| Truth | Model | Any clusters | By term | Coverage | Time |")
    for name in args.only or ("smooth", "unrelated grid", "unrelated complete", "unrelated few"):
        for model in args.models:
            found = []
            for rng in args.generators():
                (edges, row, column), rows = grid(8), 20
                if name in ("unrelated complete", "unrelated few"):
                    edges, rows = complete(8 if "few" in name else 20), 100
                truth = rng.normal(0, 0.3, (edges.max() + 1, 3))
                if name == "smooth":
                    waves = np.column_stack([row, column]) @ rng.normal(0, 0.3, (2, 3))
                    truth = 0.5 * np.sin(waves + rng.uniform(0, 7, 3))
                truth = np.pad(truth, [(0, 0), (0, 2)], constant_values=0.3)
                fit, seconds, *_ = fitted(rng, model, edges, truth, rows)
                cells, structure = slopes_of(fit, truth), fit.settings_["structure"]
                covered = ((cells["lower"] <= truth) & (truth <= cells["upper"]))[:, :3].mean()
                claims = structure in ("clusters", "by-term"), structure == "by-term"
                found.append([*claims, covered, seconds])
            show(name, model, *np.mean(found, axis=0))


def sparse_truth(rng, count, p, size=1.0):
    """Seven predictors matter, and the two halves of the devices differ in three of them."""
    truth, active = np.zeros((count, p)), rng.choice(p, 7, replace=False)
    truth[:, active] = size * rng.choice([-1, 1], 7) * rng.uniform(0.3, 1, 7)
    truth[count // 2 :, active[:3]] *= [-1, 0, 2]
    return truth


def wide(args):
    """A problem is named by its predictors, devices, rows, effects' size and correlation."""
    print("| Problem | Model | Squared error | Over LassoCV's | Time | Over LassoCV's | Peak GB |")
    problems = ("100 20 40 1 0", "1000 40 25 0.4 0.5", "2000 10 100 1 0", "5000 8 100 0.6 0.5")
    for name in args.only or problems:
        p, count, rows, size, correlation = map(float, name.split())
        edges, half = np.array(nx.cycle_graph(int(count)).edges), count // 2
        for model in args.models:
            found = []
            for rng in args.generators():
                truth = sparse_truth(rng, int(count), int(p), size)
                _, seconds, error, (site, x, y) = fitted(
                    rng, model, edges, truth, int(rows), correlation
                )
                began, lasso = time.process_time(), np.full((2, int(p)), np.nan)
                for k, own in enumerate([site < half, site >= half] * (model == "linear")):
                    lasso[k] = LassoCV().fit(x[own], y[own]).coef_
                peer = np.square(lasso - truth[[0, -1]]).sum(axis=1).mean()
                found.append([error, peer, seconds, time.process_time() - began])
            error, peer, seconds, other = np.mean(found, axis=0)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            show(name, model, error, error / peer, seconds, seconds / other + 0 * peer, peak)


def dense(args):
    """A problem is named by its predictors, their typical effect, and the power of its decay."""
    print("| Problem | Selected | Squared error over that of --l1 0 |")
    for name in args.only or ("50 0.2 0", "100 0.03 0", "100 0.5 1", "60 0.04 0"):
        p, size, decay = map(float, name.split())
        found = []
        for rng in args.generators():
            truth = np.tile(rng.normal(0, size, int(p)) / np.arange(1, p + 1) ** decay, (10, 1))
            truth[5:, :3] += 0.5
            edges, seed = np.array(nx.cycle_graph(10).edges), rng.integers(2**31)
            fit, _, error, _ = fitted(np.random.default_rng(seed), "linear", edges, truth, 90)
            plain, selected = error, fit.settings_["l1"] == "auto"
            if selected:  # otherwise that was the fit of --l1 0
                plain = fitted(np.random.default_rng(seed), "linear", edges, truth, 90, l1=0)[2]
            found.append([selected, error, plain])
        selected, error, plain = np.mean(found, axis=0)
        show(name, selected, error / plain)


def given(args):
    print("| Graph | Strengths | Rounds | Time |")
    ring = np.array(nx.cycle_graph(10).edges)
    for name, edges, lam in (("ring", ring, 0.02), ("complete", complete(10), 0.002)):
        for rng in args.generators():
            truth = sparse_truth(rng, 10, 2000)
            fit, seconds, *_ = fitted(rng, "linear", edges, truth, 100, lam=lam, l1=0.1)
            show(name, f"--lam {lam} --l1 0.1", fit.n_iter_, seconds)


def sparse(args):
    """2,000 rows by 100,000 predictors at 0.2%, of which five at 3% have an effect of 3."""
    print("| Selected | Of those, active | Time | Peak GB |")
    for rng in args.generators():
        active, idle = (
            random_array((2000, p), density=density, rng=rng, data_sampler=rng.standard_normal)
            for p, density in ((5, 0.03), (99_995, 0.002))
        )
        x, y = hstack([active, idle]), rng.normal(3 * active.sum(axis=1))
        site, began = np.arange(2000) % 10, time.process_time()
        fit = NetworkFusion().fit(x, y, devices=site, graph=nx.cycle_graph(10))
        fit.predict(x, devices=site)
        chosen, peak = fit.coef_.any(axis=0), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        show(chosen.sum(), chosen[:5].sum(), time.process_time() - began, peak / 1e6)


def show(*cells):
    print("|", " | ".join(c if isinstance(c, str) else f"{c:.3g}" for c in cells), "|", flush=True)


def main():
    parts = {part.__name__: part for part in (borders, false, wide, dense, given, sparse)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    models = ["linear", "logistic", "poisson", "cox"]
    parser.add_argument("--models", nargs="+", default=["linear"], choices=models)
    parser.add_argument("--only", nargs="+", help="the names of some problems")
    args = parser.parse_args()
    args.generators = lambda: map(np.random.default_rng, args.seed + np.arange(args.draws))
    warnings.simplefilter("ignore")
    parts[args.part](args)


if __name__ == "__main__":
    main()

"""Measure what docs/edge-selection.md and docs/inference.md report, as Markdown table rows.

    level     how often a true edge is lost, and how many wrong ones survive
    coverage  how often the refit's 95% intervals hold the true coefficient

Unless a row says otherwise, it is the published simulation: 60 devices in 5 clusters, 20
predictors, no intercept, and a tenth of the pairs flipped. Draw k has seed k.
"""

import argparse
from dataclasses import replace

import numpy as np

from fedadmm.errors import Notes
from fedadmm.inference.edge_selection import select_edges
from fedadmm.inference.recovery import edge_recovery
from fedadmm.inference.refit import refit
from fedadmm.methods.dispatch import fit
from fedadmm.model.graph import Graph
from fedadmm.network.world import World
from fedadmm.options.fit import FitOptions
from fedadmm.problem.prepare import prepare
from fedadmm.studies.simulation.simulate import simulate


def uneven_noise(drawn, x, eta, rng):
    return x, eta + np.abs(x[:, 0]) * rng.standard_normal(len(x))


def shifted(drawn, x, eta, rng):
    x = x + rng.standard_normal(drawn.truth.shape)[drawn.rows.device]
    return x, (x * drawn.truth[drawn.rows.device]).sum(axis=1) + rng.standard_normal(len(x))


def overdispersed(drawn, x, eta, rng):
    return x, rng.poisson(np.exp(eta) * rng.gamma(2, 1 / 2, len(x))).astype(float)


# Each row: its label, the scenario, and the options of the fit.
LEVEL = [
    *((f"linear, n = {n}", {"rows": n}, {}) for n in (50, 100, 200)),
    *((f"published, n = {n}", {"rows": n}, {"edge_test": "published"}) for n in (50, 100, 200)),
    ("holm, n = 50", {"rows": 50}, {"edge_correction": "holm"}),
    ("fdr, n = 50", {"rows": 50}, {"edge_correction": "fdr"}),
    ("complete graph, n = 50", {"rows": 50, "complete": True}, {}),
    ("unequal sizes, n = 100", {"rows": 100, "size_spread": 0.5}, {}),
    ("unequal noise, n = 100", {"rows": 100, "noise_spread": 0.5}, {}),
    ("both, n = 50", {"rows": 50, "size_spread": 0.5, "noise_spread": 0.5}, {}),
    *((f"logistic, n = {n}", {"model": "logistic", "rows": n}, {}) for n in (50, 100, 200)),
    *((f"poisson, n = {n}", {"model": "poisson", "rows": n}, {}) for n in (50, 100)),
    ("huber, n = 100", {"model": "huber"}, {"huber_delta": 1.345}),
    ("mean, n = 50", {"model": "mean", "rows": 50}, {}),
    *((f"held-out, n = {n}", {"rows": n}, {"edge_test": "held-out"}) for n in (50, 100)),
    ("linear, n = 20", {"rows": 20}, {}),
    ("linear, n = 20, p = 5", {"rows": 20, "predictors": 5}, {}),
    ("noise grows with x1, n = 100", {"redraw": uneven_noise}, {}),
    ("shifted predictors, n = 100", {"redraw": shifted}, {}),
    ("shifted predictors, held-out", {"redraw": shifted}, {"edge_test": "held-out"}),
    ("overdispersed poisson, n = 100", {"model": "poisson", "redraw": overdispersed}, {}),
    (
        "overdispersed poisson, n = 50",
        {"model": "poisson", "rows": 50, "redraw": overdispersed},
        {},
    ),
]
COVERAGE = [
    ("linear, n = 50", {"rows": 50}, {}),
    ("linear, noise grows with x1", {"redraw": uneven_noise}, {}),
    ("linear, unequal sizes and noise", {"size_spread": 0.5, "noise_spread": 0.5}, {}),
    ("logistic, n = 200", {"model": "logistic", "rows": 200}, {}),
    ("poisson, n = 50", {"model": "poisson", "rows": 50}, {}),
    ("linear, n = 50, half the signal", {"rows": 50, "signal": 0.5}, {}),
    ("linear, n = 50, a fifth of the signal", {"rows": 50, "signal": 0.2}, {}),
]


def draw(seed, redraw=None, complete=False, **scenario):
    drawn = simulate(devices=60, seed=seed, **scenario)
    if redraw:
        rows, rng = drawn.rows, np.random.default_rng([seed, 1])
        x, y = redraw(drawn, rows.x, (rows.x * drawn.truth[rows.device]).sum(axis=1), rng)
        drawn = replace(drawn, rows=replace(rows, x=x, y=y))
    return replace(drawn, graph=Graph.complete(drawn.graph.names)) if complete else drawn


def task_of(drawn, options):
    return prepare(drawn.federation(World()), options, Notes())


def level(drawn, options):
    """Any true edge lost | true edges lost | wrong edges kept | edges with the test undefined."""
    options = replace(options, select_edges=0.05)
    selection = select_edges(task_of(drawn, options), options, Notes())
    found = edge_recovery(drawn.graph, selection.kept, drawn.clusters)
    lost, kept = found["true_edges_lost"], found["wrong_edges_kept"]
    undefined = np.mean(selection.undefined != "")
    return lost > 0, lost / found["true_edges"], kept / found["wrong_edges"], undefined


def coverage(drawn, options):
    """Coverage on the true clusters | on those found | clusters found | no interval."""
    options = replace(options, refit=True)
    task, fused = task_of(drawn, options), fit(drawn.federation(World()), options, Notes())
    shares = []
    for clusters in (drawn.clusters, fused.clusters()):
        found = refit(task, [(np.ones(task.p, dtype=bool), clusters)], 0.95)
        covered = (found["lower"] <= drawn.truth) & (drawn.truth <= found["upper"])
        shares.append(covered[np.isfinite(found["std_error"])].mean())
    return *shares, fused.clusters().max() + 1, np.isnan(found["std_error"]).mean()


def main():
    tables = {"level": (level, LEVEL), "coverage": (coverage, COVERAGE)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=tables)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--only", metavar="LABEL", help="measure this row alone")
    args = parser.parse_args()
    measure, rows = tables[args.table]
    print(f"| | {measure.__doc__.rstrip('.')} |")
    for label, scenario, given in rows:
        if args.only in (None, label):
            model = scenario.get("model", "linear")
            options = FitOptions(model=model, intercept="none", select_edges=0.05, **given)
            means = np.mean([measure(draw(k, **scenario), options) for k in range(args.draws)], 0)
            print(f"| {label} | {' | '.join(f'{mean:.4f}' for mean in means)} |", flush=True)


if __name__ == "__main__":
    main()

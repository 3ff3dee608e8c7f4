"""Compare a run with a known truth: graph fidelity, edges lost and kept, and cluster recovery.

The truth is a table with the columns device and cluster, as fedadmm simulate writes it. If it has
the run's predictors too, the coefficients' mean squared error ‖Θ − Θ*‖²/V is reported.

example:
  fedadmm recovery --run run --truth sim/truth.csv
"""

import argparse
import json

import numpy as np

from fedadmm.errors import Notes
from fedadmm.inference.recovery import cluster_recovery, edge_recovery
from fedadmm.model.graph import Graph
from fedadmm.read.tables.table import read_table
from fedadmm.report.findings import Findings
from fedadmm.side_inputs.neighbors import rows_of

_TEXT = """\
true edges      {true_edges_lost:,} of {true_edges:,} lost
wrong edges     {wrong_edges_kept:,} of {wrong_edges:,} kept
graph fidelity  {fidelity_given:.3g} as given, {fidelity_kept:.3g} as kept
clusters        {clusters_found:,} found, {clusters_true:,} true
adjusted Rand   {adjusted_rand:.3f}"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--run", required=True, metavar="DIR", help="the --out folder of a fit")
    parser.add_argument("--truth", required=True, metavar="FILE", help="each device's true cluster")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run_on_root(args: argparse.Namespace) -> None:
    run, truth = Findings.of(args.run), read_table(args.truth, expected=("device", "cluster"))
    fitted, at = run["coefficients"], rows_of(truth.text("device"), run.names, args.truth, Notes())
    unlabelled = truth.cells("cluster").empty() & np.isin(np.arange(len(truth)), at)
    truth.refuse(unlabelled, "cluster", "give every device one.")
    labels, edges = truth.cells("cluster").labels()[0][at], run["edges"]
    found = edge_recovery(Graph(run.names, run.ends, edges["weight"]), edges["kept"] == 1, labels)
    found |= cluster_recovery(run.clusters, labels)
    text, columns = _TEXT, [n for n in list(fitted)[1:] if n != "intercept" or n in truth]
    if columns and all(name in truth for name in columns):
        gaps = np.array([fitted[name] - truth.numbers(name)[at] for name in columns])
        found["squared_error"] = float(np.square(gaps).sum() / len(at))
        text += "\nsquared error   {squared_error:.4g}"
    print(json.dumps(found, indent=2) if args.json else text.format(**found))

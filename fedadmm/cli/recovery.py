"""Compare a run with a known truth: graph fidelity, edges lost and kept, and cluster recovery.

The truth is a table with the columns device and cluster, as fedadmm simulate writes it. If it has
the run's predictors too, the coefficients' mean squared error ‖Θ − Θ*‖²/V is reported.

example:
  fedadmm recovery --run run --truth sim/truth.csv
"""

import argparse
import json
from collections import Counter
from typing import Any

import numpy as np

from fedadmm.arrays import Ints
from fedadmm.errors import InputError, some
from fedadmm.inference.recovery import cluster_recovery, edge_recovery
from fedadmm.model.graph import Graph
from fedadmm.read.names import match_names
from fedadmm.read.tables.table import Table, read_table
from fedadmm.store.run_folder import RunFolder, open_run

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
    found = _measures(open_run(args.run), args.truth)
    error = "\nsquared error   {squared_error:.4g}" * ("squared_error" in found)
    print(json.dumps(found, indent=2) if args.json else (_TEXT + error).format(**found))


def _measures(folder: RunFolder, path: str) -> dict[str, Any]:
    devices, edges, truth = folder.table("devices"), folder.table("edges"), read_table(path)
    names = devices.text("device")
    at = _rows_of(names, truth, path)
    labels = np.unique(truth.text("cluster"), return_inverse=True)[1][at]
    ends = np.column_stack([match_names(edges.text(end), names) for end in ("source", "target")])
    graph = Graph(names, ends, np.ones(len(ends)))
    found = edge_recovery(graph, edges.numbers("kept") == 1, labels)
    found |= cluster_recovery(devices.numbers("cluster").astype(np.int64), labels)
    fitted = folder.table("coefficients")
    columns = [name for name in fitted.columns[1:] if name != "intercept" or name in truth]
    if columns and all(name in truth for name in columns):
        gaps = np.array([fitted.numbers(name) - truth.numbers(name)[at] for name in columns])
        if not np.isfinite(gaps).all():
            raise InputError(f"{path} lacks some coefficients. Give all of them, or none.")
        found["squared_error"] = float(np.square(gaps).sum() / len(names))
    return found


def _rows_of(names: list[str], truth: Table, path: str) -> Ints:
    """The row of the truth for each device."""
    if "device" not in truth or "cluster" not in truth:
        raise InputError(f"{path} needs the columns device and cluster, not {some(truth.columns)}.")
    listed, clusters = truth.text("device"), truth.text("cluster")
    if twice := [name for name, count in Counter(listed).items() if count > 1]:
        raise InputError(f"{path} lists {some(twice)} more than once. Give each device one row.")
    at = match_names(names, listed)
    if absent := [name for name, i in zip(names, at, strict=True) if i < 0 or not clusters[i]]:
        raise InputError(f"{path} has no cluster for {some(absent)}. Give every device one.")
    return at

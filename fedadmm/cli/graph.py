"""Say what a graph file holds, or build a nearest-neighbour graph from a table.

examples:
  fedadmm graph borders.csv
  fedadmm graph borders.gal --json
  fedadmm graph counties.shp --graph-id FIPS --out counties.edgelist
  fedadmm graph stations.csv --device station --nearest 4 --out stations.edgelist
  fedadmm graph schools.csv --device school --columns size,income --nearest 5 --out schools.edgelist
"""

import argparse
import json
import os
from dataclasses import replace
from typing import Any

import numpy as np

from fedadmm.cli.main import add_options
from fedadmm.cli.terminal import print_notes
from fedadmm.errors import InputError, Notes, some
from fedadmm.model.graph import nearest_graph
from fedadmm.options.declare import checked, refuse
from fedadmm.options.reading import NearestOptions
from fedadmm.read.graphs.edge_list import GraphFile
from fedadmm.read.graphs.formats import read_graph_file
from fedadmm.read.limits import check_graph_size
from fedadmm.read.tables.table import read_table
from fedadmm.side_inputs.neighbors import points_of
from fedadmm.store.write import is_same, write_graph


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a graph; with --nearest, a table")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_options(parser, NearestOptions)


def run_on_root(args: argparse.Namespace) -> None:
    notes, options = Notes(), checked(NearestOptions, vars(args))
    out = options.out
    if out and os.path.isfile(out) and is_same(out, args.file):
        raise InputError(f"--out would replace {args.file}, which is being read. Name another.")
    if options.nearest:
        read = _build(args.file, options.nearest, options, notes)
    else:
        refuse(("columns", "distance"), vars(args), "is for building a graph. Add --nearest K.")
        options = replace(options, graph_id=options.graph_id or options.device)
        read = read_graph_file(args.file, notes, options)
        if options.device and read.graph.outlines is None:
            raise InputError("--device is for building a graph. Add --nearest K.")
    if out:
        write_graph(out, read.graph)
        notes.say(f"Wrote {out}.")
    elif options.nearest:
        notes.say("Nothing was written; --out FILE keeps the graph.")
    facts = _facts(read)
    if args.json:
        print(json.dumps({**facts, "notes": notes.facts, "warnings": notes.warnings}, indent=2))
        return
    print(_summary(args.file, read, facts), *notes.facts, sep="\n")
    print_notes(notes, quiet=True)


def _build(path: str, k: int, options: NearestOptions, notes: Notes) -> GraphFile:
    table = read_table(path, notes, expected=[options.device or "device"], options=options)
    names, points = points_of(table, options, notes)
    check_graph_size("The graph", len(names), len(names) * min(k, len(names) - 1))
    if k >= len(names) - 1:
        notes.say(f"With {len(names):,} devices and --nearest {k}, every pair is joined.")
    return GraphFile(nearest_graph(names, points, k), f"table, {k} nearest neighbours")


def _facts(read: GraphFile) -> dict[str, Any]:
    graph, sizes = read.graph, np.bincount(read.graph.components)
    return {
        "format": read.format,
        "nodes": graph.size,
        "edges": len(graph.edges) + read.zero_weights,
        "components": len(sizes),
        "largest_component": int(sizes.max(initial=0)),
        "isolated": int((graph.degrees == 0).sum()),
        "weighted": bool((graph.weights != 1).any()),
        "zero_weights": read.zero_weights,
        "self_loops": read.self_loops,
        "duplicates": read.duplicates,
        "both_ways": read.both_ways,
    }


def _summary(path: str, read: GraphFile, facts: dict[str, Any]) -> str:
    graph = read.graph
    remarks = {"nodes": some(graph.names), "edges": "", "components": ""}
    if graph.size:
        remarks["edges"] = f"{graph.degrees.min():,} to {graph.degrees.max():,} per node"
    if facts["components"] > 1:
        remarks["components"] = f"the largest has {facts['largest_component']:,} of the nodes"
    if facts["isolated"]:
        remarks["isolated"] = some(graph.named(np.flatnonzero(graph.degrees == 0)))
    width = len(f"{max(facts['nodes'], facts['edges']):,}")
    rows = [f"  {key:<12}{facts[key]:>{width},}   {text}".rstrip() for key, text in remarks.items()]
    return "\n".join([f"{path}: {read.format}", *rows])

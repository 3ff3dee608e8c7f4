"""Write a simulated problem as ordinary input files, with the truth beside them.

The folder gets data.csv (or data/ with --per-device), graph.edgelist and truth.csv.

examples:
  fedadmm simulate --out sim
  fedadmm simulate --model logistic --graph graphs/us_states.edgelist --per-device --out states
  fedadmm simulate --topology grid --devices 400 --pattern smooth --rows 10 --out field
"""

import argparse
import shlex

from fedadmm.cli.main import add_options
from fedadmm.cli.terminal import print_notes
from fedadmm.errors import InputError, Notes, counted
from fedadmm.options.declare import declarations
from fedadmm.options.studies import Scenario, refuse_idle_scenario
from fedadmm.read.graphs.formats import read_graph
from fedadmm.studies.simulation.simulate import Files, Simulation, simulate, write_simulation


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", help="the folder to write")
    parser.add_argument("--graph", metavar="FILE", help="simulate on this graph")
    parser.add_argument("--per-device", action="store_true", help="write one table per device")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier simulation")
    add_options(parser, Scenario)


def run_on_root(args: argparse.Namespace) -> None:
    if not args.out:
        raise InputError("Say where the files go, as in: fedadmm simulate --out sim")
    given = {name: value for name, value in vars(args).items() if name in declarations(Scenario)}
    refuse_idle_scenario(given, generated=args.graph is None)
    notes = Notes()
    drawn = simulate(read_graph(args.graph, notes) if args.graph else None, **given)
    written = write_simulation(drawn, args.out, args.per_device, args.overwrite)
    print_notes(notes, quiet=True)
    print(_summary(drawn, written))
    print(f"\nFit it with:\n  {shlex.join(_fit_command(drawn, written))}")


def _summary(drawn: Simulation, written: Files) -> str:
    graph, clusters = drawn.graph, int(drawn.clusters.max()) + 1
    kind = drawn.scenario.pattern
    pattern = counted(clusters, "cluster") if kind == "clustered" else kind
    lines = {
        written.data: f"{counted(len(drawn.rows.y), 'row')} of {len(drawn.features)} "
        f"{'measurements' if drawn.model.vector_target else 'predictors'}",
        written.graph: f"{counted(graph.size, 'device')}, {counted(len(graph.edges), 'edge')}",
        written.truth: f"the true {drawn.scenario.model} coefficients: {pattern}",
    }
    width = max(len(str(path)) for path in lines)
    return "\n".join(f"{path!s:<{width}}  {text}" for path, text in lines.items())


def _fit_command(drawn: Simulation, written: Files) -> list[str]:
    model = drawn.scenario.model
    words = ["fedadmm", "fit", "--data", str(written.data)]
    words += [] if written.data.is_dir() else ["--device", "device"]
    words += ["--target", ",".join(drawn.features) if drawn.model.vector_target else "y"]
    words += ["--offset", "log_exposure"] if drawn.scenario.offsets else []
    words += ["--graph", str(written.graph)]
    words += [] if model == "linear" else ["--model", model]
    if not (drawn.scenario.intercept or drawn.model.vector_target):
        words += ["--intercept", "none"]
    return [*words, "--out", str(written.graph.with_name("run"))]

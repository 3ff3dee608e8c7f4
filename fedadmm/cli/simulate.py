"""Write a simulated problem as ordinary input files, with the truth beside them.

The folder gets data.csv (or data/ with --per-device), graph.edgelist and truth.csv.

examples:
  fedadmm simulate --out sim
  fedadmm simulate --model logistic --graph graphs/us_states.edgelist --per-device --out states
  fedadmm simulate --topology grid --devices 400 --pattern smooth --rows 10 --out field
"""

import argparse
import shlex

from fedadmm.cli.arguments import add_options
from fedadmm.errors import InputError, Notes, counted
from fedadmm.network.faults import tell
from fedadmm.network.world import World
from fedadmm.options.declare import checked, declarations
from fedadmm.options.studies import Scenario, SimulationFiles, refuse_idle_scenario
from fedadmm.read.graphs.formats import read_graph
from fedadmm.studies.simulation.simulate import (
    SimulatedFiles,
    Simulation,
    simulate,
    write_simulation,
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_options(parser, SimulationFiles)
    add_options(parser, Scenario)


def run(args: argparse.Namespace, world: World) -> int:
    world.from_root(lambda: _run(args))
    return 0


def _run(args: argparse.Namespace) -> None:
    files, notes = checked(SimulationFiles, vars(args)), Notes()
    if not files.out:
        raise InputError("Say where the files go, as in: fedadmm simulate --out sim")
    given = {name: value for name, value in vars(args).items() if value is not None}
    refuse_idle_scenario(given, generated=files.graph is None)
    graph = read_graph(files.graph, notes) if files.graph else None
    drawn = simulate(graph, **{name: getattr(args, name) for name in declarations(Scenario)})
    written = write_simulation(drawn, files.out, files.per_device, files.overwrite)
    for warning in notes.warnings:
        tell(f"warning: {warning}")
    print(_summary(drawn, written))
    print(f"\nFit it with:\n  {shlex.join(_fit_command(drawn, written))}")


def _summary(drawn: Simulation, written: SimulatedFiles) -> str:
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


def _fit_command(drawn: Simulation, written: SimulatedFiles) -> list[str]:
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

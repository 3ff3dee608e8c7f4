"""The demonstration: stochastic FedADMM with dropouts on a simulated network."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedadmm.admm.plan import NODE_STEPS
from fedadmm.arrays import Floats
from fedadmm.cli.job import write_result
from fedadmm.cli.progress import Progress
from fedadmm.cli.summary import print_notes
from fedadmm.errors import InputError, Notes, counted
from fedadmm.methods.dispatch import Result, fit
from fedadmm.model.catalog import model_of
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
from fedadmm.options.declare import checked, declarations, flag
from fedadmm.options.fit import FitOptions
from fedadmm.options.output import FaultOptions, OutputOptions
from fedadmm.options.reading import GraphFileOptions, ReadingOptions
from fedadmm.problem.fits import local_fits, pooled_fit
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import prepare
from fedadmm.read.graphs.formats import read_graph
from fedadmm.report.findings import Findings
from fedadmm.report.summary import account
from fedadmm.side_inputs.read import read_side_inputs
from fedadmm.store.run_folder import claim
from fedadmm.studies.simulation import graphs
from fedadmm.studies.simulation.simulate import Simulation, simulate

_DEVICES, _ROWS, _PREDICTORS, _ROUNDS = 12, 30, 10, 1000
_SOLVER = "sgd"  # the published one

_NEXT = """
On your own data:
  {program} fit --data FILE.csv --device COLUMN --target COLUMN \\
      --graph FILE.edgelist --out run"""


def demonstrate(world: World, given: dict[str, Any]) -> int:
    """Simulate, fit, and compare with the truth. Flags of `fit` change the fit."""
    for name in declarations(FaultOptions) | declarations(ReadingOptions):
        if given[name] is not None and name not in ("graph", *declarations(GraphFileOptions)):
            raise InputError(f"{flag(name)} needs --data FILE or --data DIR.")
    notes, output = Notes(), checked(OutputOptions, given)
    if (out := output.out) is not None:
        world.from_root(lambda: claim(out, output.overwrite))
    problem = _problem(world, given, notes)
    options, federation = _options(problem, given), problem.federation(world)
    side = read_side_inputs(federation, options, notes)
    progress = Progress(world, output.quiet)
    result = fit(federation, options, notes, progress.observers, side=side)
    if out is not None:
        write_result(world, result, output)
    rivals = _rivals(federation, options)
    if world.is_root:
        print_notes(notes, output.quiet)
    if world.is_root and not output.quiet:
        _tell(problem, result, rivals, out)
    return 3 if result.estimate.stopped_short else 0


def _rivals(federation: Federation, options: FitOptions) -> dict[str, Floats]:
    """On the root, the coefficients of the two fits that need no graph."""
    task = prepare(federation, options, Notes())
    plain, units = Objective(ridge=Objective.of(options).ridge), task.scaling.user_units
    return {
        "local    each device alone": units(federation.gather(local_fits(task, plain).theta)),
        "global   one model for all": units(pooled_fit(task, plain)[None]),
    }


def _tell(problem: Simulation, result: Result, rivals: dict[str, Floats], out: str | None) -> None:
    options, clusters = result.options, counted(int(problem.clusters.max()) + 1, "true cluster")
    print(f"A simulated network with {clusters}.{_dropouts(options)}\n")
    print(account(Findings.in_memory(result)))
    if out is not None:
        print(f"{'written to':<11}{out}")
    print("\nMean squared error of the coefficients:")
    own = (
        "FedADMM  neighbours fused" if options.method == "fusion" else f"--method {options.method}"
    )
    for name, coefficients in (rivals | {own: result.coefficients}).items():
        print(f"  {name:<29}{_error(coefficients, problem):.3f}")
    launcher = f"mpirun -n {result.ranks} " if result.ranks > 1 else ""
    print(_NEXT.format(program=f"{launcher}python -m fedadmm"))


def _problem(world: World, given: dict[str, Any], notes: Notes) -> Simulation:
    """One device per rank from four ranks on, unless a graph says otherwise."""
    size, graph = world.size if world.size >= 4 else _DEVICES, None
    if given["graph"] == "complete":
        graph = graphs.complete(size)
    elif given["graph"] is not None:
        how = checked(GraphFileOptions, given)
        graph = world.from_root(lambda: read_graph(given["graph"], notes, how))
        size = graph.size
    model = checked(FitOptions, given).model
    return simulate(
        graph,
        model=model,
        devices=size,
        clusters=min(size, 2 if size < 12 else 3),
        rows=_ROWS * (5 if model_of(model).binary else 1),
        predictors=_PREDICTORS,
        corruption=0.05,
        seed=given["seed"],
    )


def _options(problem: Simulation, given: dict[str, Any]) -> FitOptions:
    options, graph = checked(FitOptions, given), problem.graph
    if given["lam"] is None:
        # Let a device's edges together pull about as hard as the noise in its gradient does.
        row_noise = 0.4 if model_of(options.model).binary else 1.0
        noise = row_noise * np.sqrt(_PREDICTORS / problem.scenario.rows)
        degree = max(float(graph.degrees.mean()), 1.0)
        options = replace(options, lam=float(f"{noise / (graph.size * degree**0.75):.2g}"))
    step = NODE_STEPS[options.solver or _SOLVER]
    if options.method != "fusion" or (not step.stochastic and options.absence == "idle"):
        return options
    if options.availability is None and options.schedule is None:
        options = replace(options, availability=0.7)
    if step.reaches_tolerance:
        return options
    return replace(options, solver=options.solver or _SOLVER, rounds=options.rounds or _ROUNDS)


def _dropouts(options: FitOptions) -> str:
    if not isinstance(options.availability, float):
        return ""
    return f" In each round, a device drops out with chance {1 - options.availability:.0%}."


def _error(coefficients: Floats, problem: Simulation) -> float:
    slopes = coefficients[:, -problem.truth.shape[1] :]
    return float(np.square(slopes - problem.truth).sum(axis=1).mean())

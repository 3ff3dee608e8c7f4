"""The demonstration: stochastic FedADMM with dropouts on a simulated network."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedadmm.admm.plan import NODE_STEPS
from fedadmm.arrays import Floats
from fedadmm.cli.job import Done, claimed, write_result
from fedadmm.cli.terminal import Progress
from fedadmm.errors import Notes, counted
from fedadmm.methods.dispatch import Result, fit
from fedadmm.model.catalog import model_of
from fedadmm.network.world import World
from fedadmm.options.declare import checked, declarations, refuse
from fedadmm.options.fit import FaultOptions, FitOptions, OutputOptions
from fedadmm.options.reading import ROW_OPTIONS, GraphFileOptions
from fedadmm.problem.fits import local_fits, pooled_fit
from fedadmm.problem.objective import Objective
from fedadmm.problem.prepare import prepare
from fedadmm.read.graphs.formats import read_graph
from fedadmm.report.findings import Findings
from fedadmm.report.summary import account
from fedadmm.side_inputs.read import read_side_inputs
from fedadmm.studies.simulation.simulate import Simulation, simulate

_DEVICES, _ROWS, _PREDICTORS, _ROUNDS = 12, 30, 10, 1000
_SOLVER = "sgd"  # the published one
_NEXT = """
On your own data:
  {launcher}python -m fedadmm fit --data FILE.csv --device COLUMN --target COLUMN \\
      --graph FILE.edgelist --out run"""


def demonstrate(
    world: World, given: dict[str, Any], output: OutputOptions, progress: Progress
) -> Done:
    """Simulate, fit, and compare with the truth. Flags of `fit` change the fit."""
    refuse([*declarations(FaultOptions), *ROW_OPTIONS], given, "needs --data FILE or --data DIR.")
    notes, asked = Notes(), checked(FitOptions, given)
    with claimed(world, output):
        problem = _problem(world, given, asked, notes)
        options, federation = _options(problem, asked, "lam" in given), problem.federation(world)
        side = read_side_inputs(federation, options, notes)
        result = fit(federation, options, notes, progress.observers, side=side)
        if output.out:
            world.from_root(lambda: write_result(result, output))
    task = prepare(federation, options, Notes())
    plain, units = Objective(ridge=Objective.of(options).ridge), task.scaling.user_units
    rivals = {
        "local    each device alone": units(federation.gather(local_fits(task, plain).theta)),
        "global   one model for all": units(pooled_fit(task, plain)[None]),
    }
    return result, lambda: _account(problem, result, rivals, output.out)


def _account(problem: Simulation, result: Result, fits: dict[str, Floats], out: str | None) -> str:
    method, present = result.options.method, result.options.availability
    own = "FedADMM  neighbours fused" if method == "fusion" else f"--method {method}"
    lines = [f"A simulated network with {counted(problem.clusters.max() + 1, 'true cluster')}."]
    if isinstance(present, float):
        lines[0] += f" In each round, a device drops out with chance {1 - present:.0%}."
    lines += ["", account(Findings.in_memory(result)), *[f"written to {out}"] * bool(out)]
    lines += ["", "Mean squared error of the coefficients:"]
    for name, theta in (fits | {own: result.coefficients}).items():
        error = np.square(theta[:, -_PREDICTORS:] - problem.truth).sum(axis=1).mean()
        lines.append(f"  {name:<29}{error:.3f}")
    launcher = f"mpirun -n {result.ranks} " if result.ranks > 1 else ""
    return "\n".join([*lines, _NEXT.format(launcher=launcher)])


def _problem(world: World, given: dict[str, Any], options: FitOptions, notes: Notes) -> Simulation:
    """One device per rank from four ranks on, unless a graph says otherwise."""
    size, graph = world.size if world.size >= 4 else _DEVICES, None
    if not (complete := given.get("graph") == "complete") and "graph" in given:
        how = checked(GraphFileOptions, given)
        graph = world.from_root(lambda: read_graph(given["graph"], notes, how))
        size = graph.size
    return simulate(
        graph,
        model=options.model,
        devices=size,
        topology="complete" if complete else "cliques",
        clusters=min(size, 2 if size < 12 else 3),
        rows=_ROWS * (5 if model_of(options.model).binary else 1),
        predictors=_PREDICTORS,
        corruption=0.05,
        seed=options.seed,
    )


def _options(problem: Simulation, options: FitOptions, has_lam: bool) -> FitOptions:
    graph = problem.graph
    if not has_lam:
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

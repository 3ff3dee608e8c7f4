"""Prepare the rows, run the method that the options name, and gather its answer."""

import time
from collections.abc import Sequence

from fedadmm.admm.plan import Observer, Plan
from fedadmm.admm.state import State
from fedadmm.errors import Notes
from fedadmm.io.attendance import read_attendance
from fedadmm.kernels import backend
from fedadmm.methods.fusion import fit_fusion
from fedadmm.methods.result import Result
from fedadmm.model.estimate import Estimate
from fedadmm.model.losses import Huber
from fedadmm.network.federation import Federation
from fedadmm.options.fit import OPTIONS_OF, FitOptions, check_method
from fedadmm.problem.prepare import prepare
from fedadmm.problem.task import Task


def fit(
    federation: Federation,
    options: FitOptions,
    notes: Notes,
    observers: Sequence[Observer] = (),
    start: State | None = None,
) -> Result:
    """Collective. `observers` and `start` belong to the final ADMM solve, if there is one."""
    world, began = federation.world, time.perf_counter()
    if not backend.core:
        notes.warn(
            "The compiled core is not in use, so this runs on NumPy, several times slower. "
            "To build it, install a C compiler and reinstall fedadmm."
        )
    task = prepare(federation, options, notes)
    estimate = estimate_of(task, options, notes, observers, start)
    if isinstance(task.model, Huber):
        estimate.chosen["huber_delta"] = task.model.delta
    if not task.scaling.intercept:
        estimate.chosen["intercept"] = "none"
    coefficients = task.scaling.user_units(federation.gather(estimate.theta))
    sizes, sent = federation.gather(task.sizes), int(world.sum(world.bytes_sent))
    return Result(
        task.graph,
        task.columns,
        coefficients,
        sizes,
        task.model,
        task.scaling,
        estimate,
        options,
        notes,
        world.size,
        sent,
        time.perf_counter() - began,
    )


def estimate_of(
    task: Task,
    options: FitOptions,
    notes: Notes,
    observers: Sequence[Observer] = (),
    start: State | None = None,
    *,
    path: bool = True,
) -> Estimate:
    """Run the method that the options name. Without `path`, a tuned fusion saves no λ path."""
    check_method(options, notes)
    attendance, absent = None, options.availability is not None or options.schedule is not None
    if absent and "availability" in OPTIONS_OF[options.method]:
        attendance = task.world.from_root(lambda: read_attendance(options, task.graph.names, notes))
    if options.method == "fusion":
        plan = Plan.of(options, attendance, observers)
        estimate = fit_fusion(task, options, plan, notes, start, path=path)
    else:
        from fedadmm.methods.others import run_method

        estimate = run_method(task, options, attendance, notes)
        estimate.chosen["lam"] = None
    if options.diagnostics:
        from fedadmm.methods.others import diagnose

        estimate.details["heterogeneity"] = found = diagnose(task, options, estimate, notes)
        estimate.tables["heterogeneity"] = {name: [value] for name, value in found.items()}
    return estimate


__all__ = ["Result", "estimate_of", "fit"]

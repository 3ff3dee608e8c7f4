"""The solver's settings, with every default filled in and every contradiction refused."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fedadmm.admm.channels import Late, Lossy, Quantized, channels_of
from fedadmm.admm.nodes.base import NodeStep, Settings
from fedadmm.admm.nodes.custom import AlgorithmStep, ChambollePockStep, CustomStep
from fedadmm.admm.nodes.exact import ExactStep
from fedadmm.admm.nodes.saga import SagaStep
from fedadmm.admm.nodes.sgd import SgdStep
from fedadmm.admm.presence import weighting
from fedadmm.errors import InputError
from fedadmm.model.protocols import Algorithm, Solver
from fedadmm.model.rivals import RIVALS
from fedadmm.model.side_inputs import NO_SIDE_INPUTS, Attendance, Reference, SideInputs
from fedadmm.options.declare import declarations, flag
from fedadmm.options.fit import AbsenceOptions
from fedadmm.problem.task import Task

NODE_STEPS: dict[str, type[NodeStep]] = {
    "exact": ExactStep,
    "sgd": SgdStep,
    "saga": SagaStep,
    "primal-dual": ChambollePockStep,
}

Observer = Callable[[Any], None]
"""Called with the `Run` on every rank after every round. It may communicate, if all do so alike.

One that has a method ``next_round(round)`` may be left out until the round that this returns, or
until the next check or row of the trace.
"""


class Plan(Settings, AbsenceOptions):
    """Where an option names a file, the plan holds what was read from it."""

    attendance: Attendance | None = None
    observers: Sequence[Observer] = ()
    earlier: Reference | None = None
    """The coefficients of a fit to go on from."""

    @classmethod
    def of(
        cls,
        options: Any,
        attendance: Attendance | None = None,
        observers: Sequence[Observer] = (),
        side: SideInputs = NO_SIDE_INPUTS,
    ) -> "Plan":
        """From options that include SolverOptions, AbsenceOptions and a seed."""
        by_steps = attendance or options.batch_size or options.local_steps
        solver = options.solver or ("saga" if by_steps else "exact")
        solver = _algorithm_of(options) if options.algorithm else solver
        _refuse_contradictions(options, solver, attendance)
        start = None if side.start else options.start
        watched = start, options.reference, options.test_data, options.callback
        return replace(
            cls(**{name: getattr(options, name) for name in declarations(cls)}),
            solver=solver,
            rounds=options.rounds or cls(solver=solver).node_step.default_rounds,
            batch_size=options.batch_size or 0,
            local_steps=1 if options.algorithm else options.local_steps or 1,
            seed=options.seed,
            channels=channels_of(options),
            joint=all(one is None for one in watched),  # an experiment's rounds are the devices'
            attendance=attendance,
            observers=observers,
            start=start,
            earlier=side.start,
            reference=side.reference or options.reference,
            test_data=side.test_data,
            edge_schedule=side.edge_schedule,
        )

    @property
    def node_step(self) -> type[NodeStep]:
        if isinstance(self.solver, Algorithm):
            return AlgorithmStep
        return NODE_STEPS[self.solver] if isinstance(self.solver, str) else CustomStep

    @property
    def independent_ends(self) -> bool:
        """Whether each end of an edge moves when it hears from the other, as in `Ends`."""
        primal_dual = self.solver == "primal-dual" or getattr(self.solver, "primal_dual", False)
        return self.node_step.has_duals and bool(self.channels or self.asynchronous or primal_dual)

    @property
    def synchronous(self) -> bool:
        """Whether every edge trades its messages in every round."""
        offline = self.attendance and self.absence == "offline"
        return not (offline or self.message_loss or self.edge_schedule or self.independent_ends)

    @property
    def is_experiment(self) -> bool:
        """Whether the user wants to see the way to the minimiser, so that none is skipped."""
        simulated = self.attendance or self.channels or self.edge_schedule or self.message_loss
        return bool(simulated or not self.joint or self.solver != "exact")

    @property
    def may_adapt_rho(self) -> bool:
        """Noise moves β and α/ρ alike under any ρ, so their balance says nothing about it."""
        return all(isinstance(one, Lossy | Late | Quantized) for one in self.channels)

    def completed_for(self, task: Task) -> "Plan":
        """With a batch size, if the node step draws minibatches. Collective."""
        batch_size = self.batch_size or self.node_step.default_batch_size(task)
        accelerated = self.node_step.exact and self.rho is None and self.synchronous
        return replace(self, batch_size=batch_size, accelerated=accelerated)

    def chosen(self) -> dict[str, Any]:
        solver = self.solver if isinstance(self.solver, str) else f"<{type(self.solver).__name__}>"
        chosen: dict[str, Any] = {"rounds": self.rounds, "solver": solver}
        if self.batch_size:
            chosen["batch_size"] = self.batch_size
        if self.node_step.weights_absence and self.attendance and self.absence == "idle":
            chosen["ipw"] = weighting(self.attendance, self)
        return chosen


def _algorithm_of(options: Any) -> Any:
    """A rival that is given by its name takes `step`, and FedU `local_steps` too."""
    algorithm, names = options.algorithm, ("step", "local_steps", "solver", "rho", "asynchronous")
    given = {name: getattr(options, name) for name in names if getattr(options, name)}
    if rival := isinstance(algorithm, str) and RIVALS[algorithm]:
        algorithm = rival(**{name: given.pop(name) for name in list(given) if hasattr(rival, name)})
    for name in given:
        raise InputError(f"{type(algorithm).__name__} takes no {flag(name)}. Drop it.")
    if options.lam == "auto":
        raise InputError("An algorithm needs fixed strengths. Give a number as lam.")
    return algorithm


def _refuse_contradictions(options: Any, solver: Any, attendance: Attendance | None) -> None:
    if solver in ("exact", "primal-dual"):
        names = "batch_size", "step", "local_steps"
        if given := [flag(name) for name in names if getattr(options, name)]:
            raise InputError(
                f"--solver {solver} solves on all rows at once, and takes no gradient steps. Drop "
                f"{' and '.join(given)}, or use --solver saga."
            )
        if attendance and options.absence == "idle":
            raise InputError(
                f"--solver {solver} takes no gradient steps for an idle device to skip. Use "
                "--absence offline, or --solver saga."
            )
    if isinstance(solver, Solver) and options.step:
        raise InputError("A Solver of your own sets its own step size. Drop step=.")
    if options.asynchronous and (channels_of(options) or (attendance and attendance.process)):
        raise InputError(
            "With --asynchronous, messages are as late as the ranks make them. Drop it to "
            "simulate delays, losses, noise, compression or absence of your own."
        )
    if attendance is None:
        if options.burst or options.ipw or options.absence == "offline":
            raise InputError(
                "--absence, --burst and --ipw describe absent devices, but none is ever absent. "
                "Add --availability or --schedule."
            )
        return
    if options.burst and attendance.schedule is not None:
        raise InputError("A --schedule already fixes the bursts. Drop --burst.")
    if options.burst and attendance.process:
        raise InputError("Your own Availability already fixes the bursts. Drop burst=.")
    if options.absence == "offline" and options.ipw not in (None, "off"):
        raise InputError(
            "Offline devices need no weighting: their whole state waits for them, so weights of "
            "1/π would bias the answer. Drop --ipw, or use --absence idle."
        )

"""The solver's settings, with every default filled in and every contradiction refused."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fedadmm.admm.channels import Late, Lossy, Quantized, channels_of
from fedadmm.admm.nodes.algorithm import AlgorithmStep, algorithm_of
from fedadmm.admm.nodes.base import NodeStep, Settings
from fedadmm.admm.nodes.custom import ChambollePock, ChambollePockStep, CustomStep
from fedadmm.admm.nodes.exact import ExactStep
from fedadmm.admm.nodes.saga import SagaStep
from fedadmm.admm.nodes.sgd import SgdStep
from fedadmm.admm.presence import weighting
from fedadmm.errors import InputError
from fedadmm.model.attendance import Attendance, EdgeSchedule
from fedadmm.model.protocols import Algorithm, Channel, Solver
from fedadmm.model.rows import Rows
from fedadmm.model.side_inputs import NO_SIDE_INPUTS, Reference, SideInputs
from fedadmm.options.solver import AbsenceOptions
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


@dataclass(frozen=True, eq=False)
class Plan:
    solver: str | Solver | Algorithm = "exact"
    rounds: int = NodeStep.default_rounds
    tol: float = 1e-8
    rho: float | None = None
    step: float | None = None
    batch_size: int = 0
    """0 leaves it to `sized_for`."""
    seed: int = 0
    attendance: Attendance | None = None
    absence: AbsenceOptions = field(default_factory=AbsenceOptions)
    observers: Sequence[Observer] = ()
    joint: bool = True
    """Whether a rank may solve its devices together. The rounds then depend on the partition."""
    start: str | None = None
    """One of null and pooled; None leaves it to the node step."""
    earlier: Reference | None = None
    """The coefficients of a fit to go on from."""
    reference: Reference | str | None = None
    """The word exact stands for the minimiser."""
    test_data: Rows | None = None
    callback: Callable[[Any], Any] | None = None
    local_steps: int = 1
    channels: tuple[Channel, ...] = ()
    edge_schedule: EdgeSchedule | None = None
    asynchronous: bool = False

    @classmethod
    def of(
        cls,
        options: Any,
        attendance: Attendance | None = None,
        observers: Sequence[Observer] = (),
        side: SideInputs = NO_SIDE_INPUTS,
    ) -> "Plan":
        """From options that include SolverOptions, AbsenceOptions and a seed."""
        absent = attendance is not None
        by_steps = absent or options.batch_size or options.local_steps
        solver = options.solver or ("saga" if by_steps else "exact")
        solver = algorithm_of(options) if options.algorithm else solver
        node_step = cls(solver).node_step
        node_step.refuse(options, idle=absent and options.absence == "idle")
        _refuse_contradictions(options, attendance)
        start = None if side.start else options.start
        watched = start, options.reference, options.test_data, options.callback
        return cls(
            solver,
            options.rounds or node_step.default_rounds,
            options.tol,
            options.rho,
            options.step,
            options.batch_size or cls.batch_size,
            options.seed,
            attendance,
            options,
            observers,
            joint=all(one is None for one in watched),  # an experiment's rounds are the devices'
            start=start,
            earlier=side.start,
            reference=side.reference or options.reference,
            test_data=side.test_data,
            callback=options.callback,
            local_steps=1 if options.algorithm else options.local_steps or 1,
            channels=channels_of(options),
            edge_schedule=side.edge_schedule,
            asynchronous=options.asynchronous,
        )

    @property
    def node_step(self) -> type[NodeStep]:
        if isinstance(self.solver, Algorithm):
            return AlgorithmStep
        return NODE_STEPS[self.solver] if isinstance(self.solver, str) else CustomStep

    @property
    def custom_solver(self) -> Solver | Algorithm | None:
        if not isinstance(self.solver, str):
            return self.solver
        return ChambollePock() if self.solver == "primal-dual" else None

    @property
    def independent_ends(self) -> bool:
        """Whether each end of an edge moves when it hears from the other, as in `Ends`."""
        if isinstance(custom := self.custom_solver, Algorithm):
            return False
        return bool(self.channels or self.asynchronous or (custom and custom.primal_dual))

    @property
    def is_experiment(self) -> bool:
        """Whether the user wants to see the way to the minimiser, so that none is skipped."""
        simulated = (
            self.attendance or self.channels or self.edge_schedule or self.absence.message_loss
        )
        return bool(simulated or not self.joint or self.solver != "exact")

    @property
    def may_adapt_rho(self) -> bool:
        """Noise moves β and α/ρ alike under any ρ, so their balance says nothing about it."""
        return all(isinstance(one, Lossy | Late | Quantized) for one in self.channels)

    @property
    def settings(self) -> Settings:
        offline = self.attendance is not None and self.absence.absence == "offline"
        gaps = offline or self.absence.message_loss or self.edge_schedule or self.independent_ends
        basic = self.rho, self.step, self.batch_size, self.seed, self.joint
        return Settings(*basic, not gaps, self.local_steps, self.custom_solver, self.channels)

    def sized_for(self, task: Task) -> "Plan":
        """With a batch size, if the node step draws minibatches. Collective."""
        return replace(self, batch_size=self.batch_size or self.node_step.default_batch_size(task))

    def chosen(self) -> dict[str, Any]:
        chosen: dict[str, Any] = {"rounds": self.rounds}
        named = isinstance(self.solver, str)
        chosen["solver"] = self.solver if named else f"<{type(self.solver).__name__}>"
        if self.batch_size:
            chosen["batch_size"] = self.batch_size
        if self.node_step.weights_absence and self.attendance and self.absence.absence == "idle":
            chosen["ipw"] = weighting(self.attendance, self.absence)
        return chosen


def _refuse_contradictions(options: Any, attendance: Attendance | None) -> None:
    if options.solver == "exact" and options.local_steps:
        raise InputError(
            "--solver exact solves each device's problem in one step. Drop --local-steps, or use "
            "--solver sgd or saga."
        )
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

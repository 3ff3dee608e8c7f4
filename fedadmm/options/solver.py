"""How F is minimised, and who takes part in each round."""

from dataclasses import replace
from typing import Any, TypeVar

from fedadmm.model.protocols import Algorithm, Channel, Solver
from fedadmm.model.rivals import RIVALS
from fedadmm.options.declare import (
    PATH,
    SWITCH,
    Kind,
    OptionGroup,
    declarations,
    either,
    number,
    one_of,
    option,
    or_object,
    whole,
)


def _function(given: Any) -> Any:
    if not callable(given):
        raise TypeError
    return given


def _instance_of(base: type) -> Kind:
    def convert(given: Any) -> Any:
        if not isinstance(given, base):
            raise TypeError
        return given

    return Kind(f"an instance of a subclass of fedadmm.{base.__name__}", FROM_PYTHON, convert)


def _bits(given: Any) -> int:
    if (bits := int(whole().convert(given))) > 32:
        raise ValueError
    return bits


FROM_PYTHON = ""
"""The metavar of a keyword that has no flag."""
_SOLVERS = one_of("exact", "sgd", "saga", "primal-dual")


class ExperimentOptions(OptionGroup):
    """Following the solver round by round."""

    reference: Any = option(
        None,
        or_object(replace(PATH, metavar="exact|DIR")),
        "add to trace.csv the mean squared distance from the exact minimiser, or from the "
        "coefficients in a run folder",
    )
    test_data: Any = option(
        None, or_object(PATH), "add to trace.csv the mean loss on these held-out rows"
    )
    start: Any = option(
        None,
        or_object(replace(PATH, metavar="null|pooled|DIR")),
        "begin with no slopes; at the pooled fit, whose rounds are not counted; or at an earlier "
        "run, whose devices and rows may differ (default: pooled for exact, otherwise null)",
    )
    callback: Any = option(
        None,
        Kind("a function of one argument", FROM_PYTHON, _function),
        "called on every rank after every round, with its state; True ends the run at its next "
        "check",
    )


class ChannelOptions(OptionGroup):
    """Imperfect messages."""

    delay: int = option(0, whole(0), "each message arrives 0 to N rounds late")
    one_way_loss: float = option(
        0.0, number(0, 0.99), "chance that a message is lost, each direction on its own"
    )
    compress_bits: int | None = option(
        None,
        Kind("a whole number from 1 to 32", "B", _bits),
        "send B bits a number, of the change since the last message",
    )
    noise: float = option(
        0.0,
        number(),
        "add Gaussian noise of this standard deviation to messages; no privacy guarantee",
    )
    edge_schedule: Any = option(
        None,
        or_object(PATH),
        "replay a table of the edges that work, with the columns round, source, target and "
        "optionally present",
    )
    channel: Any = option(None, _instance_of(Channel), "your own Channel, after those above")
    asynchronous: bool = option(
        False,
        SWITCH,
        "let each rank go on with the messages that it has; such runs do not repeat bit for bit",
    )


class SolverOptions(ChannelOptions, ExperimentOptions):
    """The solver."""

    solver: Any = option(
        None,
        replace(_SOLVERS, convert=either(_SOLVERS, _instance_of(Solver)).convert),
        "full node solves, the published stochastic steps, variance-reduced ones, or Chambolle "
        "and Pock's method (default: exact; saga with --batch-size, --local-steps or absent "
        "devices)",
    )
    algorithm: Any = option(
        None,
        replace(either(one_of(*RIVALS), _instance_of(Algorithm)), metavar=FROM_PYTHON),
        f"a rival in place of ADMM: {', '.join(RIVALS)}, or your own Algorithm",
    )
    local_steps: int | None = option(
        None, whole(), "steps that a device takes in each round (default: 1; for FedAvg, 5)"
    )
    batch_size: int | None = option(
        None,
        whole(),
        "rows per stochastic step (default: 10; for saga, at least a tenth of the largest device)",
    )
    rounds: int | None = option(
        None, whole(), "the most rounds to run (default: 10,000 for sgd, otherwise 100,000)"
    )
    tol: float = option(
        1e-8, number(0, 1), "stop once every relative residual is this small; sgd does not stop"
    )
    rho: float | None = option(
        None, number(strict=True), "run plain ADMM with this fixed ρ (default: chosen and adapted)"
    )
    step: float | None = option(
        None,
        number(strict=True),
        "the step size is 1/(t/X + ρ·degree) for sgd, and 1/(1/X + ρ·degree) for saga (default: "
        "from the curvature of the data)",
    )


class AbsenceOptions(OptionGroup):
    """Absent devices."""

    availability: Any = option(
        None,
        or_object(either(number(float("-inf")), PATH)),
        "chance that a device is present in a round: one number, or a table with the columns "
        "device, probability and, for devices that fail together, group",
    )
    burst: float | None = option(
        None, number(1), "absences come in bursts of this mean length, in rounds"
    )
    schedule: Any = option(
        None,
        or_object(PATH),
        "replay a table of who was present, with the columns round, device and optionally present",
    )
    message_loss: float = option(0.0, number(0, 0.99), "chance that an edge's exchange fails")
    absence: str = option(
        "idle",
        one_of("idle", "offline"),
        "an idle device computes no gradient; an offline one also sends and receives nothing",
    )
    ipw: str | None = option(
        None,
        one_of("known", "estimated", "off"),
        "weight an idle device's gradients by 1/π, with π known or its running frequency "
        "(default: known; off is biased)",
    )


Options = TypeVar("Options", bound=SolverOptions)


def without_objects(options: Options) -> Options:
    """With the names of their types in place of objects that a result must not carry around."""
    names = [*declarations(ExperimentOptions), "solver", "algorithm", "channel", "availability"]
    given = {name: getattr(options, name, None) for name in names}
    named: dict[str, Any] = {
        name: f"<{type(one).__name__}>"
        for name, one in given.items()
        if not isinstance(one, str | float | None)
    }
    return replace(options, **named)

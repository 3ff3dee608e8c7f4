"""How F is minimised, and who takes part in each round."""

from dataclasses import replace
from typing import Any, TypeVar

from fedadmm.model.protocols import Algorithm, Channel, Solver
from fedadmm.model.rivals import RIVALS
from fedadmm.options.declare import OptionGroup, declarations, settings
from fedadmm.options.kinds import (
    COUNT,
    FINITE,
    NUMBER,
    OBJECT,
    POSITIVE,
    SWITCH,
    TABLE,
    instance_of,
    number,
    one_of,
    whole,
)

_BITS = COUNT.where(lambda bits: bits <= 32, "a whole number from 1 to 32", "B")
_CHANCES = (FINITE | TABLE).or_object()


class ExperimentOptions(OptionGroup):
    """Following the solver round by round."""

    reference: Any = TABLE.option(
        "trace the mean squared distance from the minimiser, or from a run", metavar="exact|DIR"
    )
    test_data: Any = TABLE.option("trace the mean loss on these held-out rows")
    start: Any = TABLE.option(
        "begin without slopes; pooled, as exact does; or at a run", metavar="null|pooled|DIR"
    )
    callback: Any = OBJECT.where(callable, "a function of one argument").option(
        "called on every rank with each round's state; True ends the run at its next check"
    )


class ChannelOptions(OptionGroup):
    """Imperfect messages."""

    delay: int = whole(0).option("each message arrives 0 to N rounds late", 0)
    one_way_loss: float = number(0, 0.99).option("chance that a single message is lost", 0.0)
    compress_bits: int | None = _BITS.option("send each number's change in B bits")
    noise: float = NUMBER.option("standard deviation of noise on messages; gives no privacy", 0.0)
    edge_schedule: Any = TABLE.option("when edges work: a table round,source,target[,present]")
    channel: Any = instance_of(Channel).option("your own Channel, after those above")
    asynchronous: bool = SWITCH.option("no rank waits for late ones; runs do not repeat exactly")


class SolverOptions(ChannelOptions, ExperimentOptions):
    """The solver."""

    solver: Any = (one_of("exact", "sgd", "saga", "primal-dual") | instance_of(Solver)).option(
        "the node step (default: exact; saga with --batch-size, --local-steps or absent devices)"
    )
    algorithm: Any = replace(one_of(*RIVALS) | instance_of(Algorithm), metavar="").option(
        f"a rival in place of ADMM: {', '.join(RIVALS)}, or your own Algorithm"
    )
    local_steps: int | None = COUNT.option("a device's steps in a round (default: 1; FedAvg, 5)")
    batch_size: int | None = COUNT.option(
        "rows per stochastic step (default: 10; saga, at least a tenth of the largest device)"
    )
    rounds: int | None = COUNT.option("the most to run (default: 100,000; sgd, 10,000)")
    tol: float = number(0, 1).option("stop at this relative residual; sgd does not stop", 1e-8)
    rho: float | None = POSITIVE.option("run plain ADMM with this fixed ρ (default: adapted)")
    step: float | None = POSITIVE.option(
        "sgd steps by 1/(t/X + ρ·degree), saga by 1/(1/X + ρ·degree) (default: by the curvature)"
    )


class AbsenceOptions(OptionGroup):
    """Absent devices."""

    availability: Any = _CHANCES.option("chance of presence, or a table device,probability[,group]")
    burst: float | None = number(1).option("the mean length of an absence, in rounds")
    schedule: Any = TABLE.option("who was present when: a table round,device[,present]")
    message_loss: float = number(0, 0.99).option("chance that an edge's exchange fails", 0.0)
    absence: str = one_of("idle", "offline").option(
        "an idle device computes no gradient; an offline one also exchanges nothing", "idle"
    )
    ipw: str | None = one_of("known", "estimated", "off").option(
        "the π in the weight 1/π of an idle device's gradients (default: known; off is biased)"
    )


Options = TypeVar("Options", bound=SolverOptions)


def without_objects(options: Options) -> Options:
    """With the names of their types in place of objects that a result must not carry around."""
    names = [*declarations(ExperimentOptions), "solver", "algorithm", "channel", "availability"]
    plain = settings(options)
    return replace(options, **{name: plain[name] for name in names if name in plain})

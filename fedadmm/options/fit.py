"""What decides a fit or a comparison, from the command line or from Python, and where it goes."""

from dataclasses import replace
from typing import Any, TypeVar

from fedadmm.errors import InputError, Notes, some
from fedadmm.model.catalog import MODELS, model_of
from fedadmm.model.losses import Loss
from fedadmm.model.penalties import PENALTIES
from fedadmm.model.protocols import Algorithm, Availability, Channel, Solver
from fedadmm.model.rivals import RIVALS
from fedadmm.options.declare import OptionGroup, changed, declarations, flag, refuse, settings
from fedadmm.options.kinds import (
    AUTO,
    COLUMN,
    COLUMNS,
    COUNT,
    FINITE,
    FOLDER,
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

FOLDS = 5  # of cross-validation, where it is needed and --folds is not given
DEFAULT_LEVEL = 0.05  # of the edge tests

_QUANTILE = NUMBER.where(lambda q: 1e-6 <= q <= 1 - 1e-6, "a number between 0 and 1, such as 0.9")
_PENALTY = one_of(*PENALTIES).or_object()
_LEVEL = NUMBER.where(lambda chance: 0 < chance < 1, "a number above 0 and below 1", "LEVEL")
_BITS = COUNT.where(lambda bits: bits <= 32, "a whole number from 1 to 32", "B")
_CHANCES = (FINITE | TABLE).or_object()
_METHOD = one_of("fusion", "local", "global", "mixed", "fedavg", "knn", "weighted")
_STRENGTH = POSITIVE | AUTO


class ModelOptions(OptionGroup):
    """Each device's model."""

    model: Any = one_of(*MODELS).or_object().option("the loss", "linear")
    huber_delta: float | None = POSITIVE.option("in y's units (default: 1.345 residual scales)")
    dispersion: float | None = number(1e-6).option("negbin's α (default: estimated)")
    quantile: float | None = _QUANTILE.option("the level of --model quantile (default: 0.5)")
    baseline_hazard: bool = SWITCH.option("keep it for survival curves; it reveals event times")
    intercept: str | None = one_of("fused", "smooth", "free", "none").option(
        "fuse it with the slopes, smooth it, leave it to each device, or fit none"
    )
    ridge: float | str | None = (NUMBER | AUTO).option("strength of ½‖standardized slopes‖²")
    l1: float | str | None = (NUMBER | AUTO).option(
        "strength of ‖slopes‖₁; auto chooses the predictors (default: where few of many matter)"
    )
    pull: float | None = NUMBER.option("strength of ½‖θ − pooled fit‖²")
    weighting: str | None = one_of("device", "sample").option("count devices alike, or rows")
    standardize: bool = SWITCH.option("apply the penalties in the predictors' own units", True)
    seed: int = whole(0).option("fixes every random draw", 0)


class FusionOptions(OptionGroup):
    """Fusion between neighbours."""

    lam: float | str = (NUMBER | AUTO).option(
        "fusion strength λ; with a number, what you leave unset means l2, fused and device", "auto"
    )
    penalty: Any = _PENALTY.option("fuse whole models, fuse single coefficients, or only smooth")
    intercept_lam: float | None = NUMBER.option("strength of --intercept smooth (default: λ)")
    free_columns: tuple[str, ...] = COLUMNS.option("coefficients that stay each device's own")
    shared_columns: tuple[str, ...] = COLUMNS.option("coefficients that connected devices share")


class TuningOptions(OptionGroup):
    """Tuning."""

    structure: str | None = one_of("alike", "clusters", "by-term", "smooth", "independent").option(
        "how devices differ (default: the most probable); with a number for --lam, clusters "
        "releases the edges between clusters"
    )
    folds: int | None = whole(2).option(f"tune by cross-validation ({FOLDS} where needed)")
    lam_path: tuple[float, ...] = NUMBER.several().option("a path of λ, which auto chooses among")


class EdgeSelectionOptions(OptionGroup):
    """Edge selection and inference."""

    select_edges: float | bool | None = _LEVEL.option(
        "first drop the edges whose devices differ at this level (alone: 0.05)", bare=DEFAULT_LEVEL
    )
    edge_test: str = one_of("corrected", "published", "held-out").option(
        "corrected keeps its level in small samples; held-out assumes least", "corrected"
    )
    edge_correction: str = one_of("bonferroni", "holm", "fdr").option(
        "for the number of tests", "bonferroni"
    )
    edge_fallback: str = one_of("held-out", "keep", "drop").option(
        "for an edge whose test is undefined", "held-out"
    )
    refit: bool = SWITCH.option("refit each cluster without penalties, with intervals")
    confidence: float = _LEVEL.option("the coverage of the intervals", 0.95)
    effect: str | None = COLUMN.option("the term that the summary leads with", metavar="TERM")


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


class MethodOptions(OptionGroup):
    """Other methods."""

    method: str = _METHOD.option("how devices borrow strength", "fusion")
    diagnostics: bool = SWITCH.option("measure how far the local fits differ")


class MixedOptions(OptionGroup):
    """The mixed model (--method mixed)."""

    shrink_intercepts: float | str = _STRENGTH.option("strength of ½(intercept − pooled)²", "auto")
    shrink_slopes: float | str = _STRENGTH.option("strength of ½‖slopes − pooled‖²", "auto")


class FedAvgOptions(OptionGroup):
    """FedAvg (--method fedavg)."""

    local_steps: int = COUNT.option("a device's gradient steps in a round", 5)


class KnnOptions(OptionGroup):
    """FedKNN (--method knn)."""

    neighbors: int | str = (COUNT | one_of("auto", "lepski", "formula")).option(
        "m, the devices that each one pools, itself included; auto cross-validates", "auto"
    )
    ranking: Any = TABLE.option(
        "who is nearest: a table device,neighbor,rank, or by the local fits (default: graph)",
        metavar="FILE|graph|estimated",
    )
    coordinates: Any = TABLE.option("the devices' places, for FedKNN and the report")
    coordinate_columns: tuple[str, ...] = COLUMNS.option("default: latitude and longitude")
    distance: str | None = one_of("sphere", "plain", "scaled").option("as in fedadmm graph")
    smoothness: float | None = number(0, 20).option("β of --neighbors formula (default: estimated)")
    smoothness_constant: float | None = POSITIVE.option("C of that formula (default: estimated)")


class WeightedOptions(OptionGroup):
    """Weighted M-estimators (--method weighted)."""

    weights: Any = TABLE.option("a table device,neighbor,weight, or a square one")


class PrivacyOptions(OptionGroup):
    """Differential privacy."""

    epsilon: float | None = number(1e-3, 100).option("make the fit (ε, δ)-private for each row")
    delta: float = number(1e-12, 0.1).option("the δ of --epsilon", 1e-5)
    bounds: Any = TABLE.option("public limits of target and predictors: a table column,lower,upper")
    clip: float | None = POSITIVE.option("the longest gradient of a row (default: by --bounds)")


class _FusedOptions(ModelOptions, FusionOptions, TuningOptions):
    """What a fit and a comparison have in common."""


class NetworkFusionOptions(
    _FusedOptions, EdgeSelectionOptions, SolverOptions, AbsenceOptions, PrivacyOptions
):
    """The options of network fusion."""


class FitOptions(
    NetworkFusionOptions, MethodOptions, KnnOptions, WeightedOptions, FedAvgOptions, MixedOptions
):
    """The options of every method."""


def _options(*groups: type, but: tuple[str, ...] = ()) -> tuple[str, ...]:
    names = [name for group in groups for name in declarations(group)]
    always = ["folds", "diagnostics", "coordinates", "coordinate_columns"]  # they place the devices
    return tuple(name for name in dict.fromkeys([*names, *always]) if name not in but)


_TRAINING = "rounds", "batch_size"
_ROUNDS = *_TRAINING, "tol", "step", "availability", "burst", "schedule", "ipw"
OPTIONS_OF = {
    "fusion": _options(NetworkFusionOptions),
    "local": _options(ModelOptions) + _TRAINING,
    "global": _options(ModelOptions, but=("pull",)) + _TRAINING,
    "mixed": (*_options(ModelOptions, MixedOptions, but=("pull", "l1")), "confidence", "effect"),
    "fedavg": _options(ModelOptions, FedAvgOptions, but=("pull", "l1")) + _ROUNDS,
    "knn": _options(ModelOptions, KnnOptions),
    "weighted": _options(ModelOptions, WeightedOptions, but=("folds",)),
}
"""The options that bear on each method."""


def bearing(options: FitOptions) -> set[str]:
    """Local and global fits take Newton's steps, except for a network."""
    newton = options.method in ("local", "global") and not getattr(options.model, "smoothness", 0)
    return {*OPTIONS_OF[options.method], "method"} - set(_TRAINING if newton else ())


def check_method(options: FitOptions, notes: Notes) -> None:
    """Refuse the flags of another method. Fusion's, often left on a command line, only warn."""
    method, given = options.method, changed(options)
    stray = [name for name in given if name not in bearing(options)]
    stray = [name for name in stray if name != "l1" or options.l1]
    for name in stray:
        if name == "l1" or name not in OPTIONS_OF["fusion"]:
            homes = " or ".join(other for other in OPTIONS_OF if name in OPTIONS_OF[other])
            remedy = "Change the method, or drop the flag."
            raise InputError(f"{flag(name)} belongs to --method {homes}, not {method}. {remedy}")
    if stray:
        notes.warn(f"--method {method} ignores {some(map(flag, stray), 10)}.")
    if method == "fusion":
        _warn_of_idle_flags(options, given, notes)
    if {"ranking", "coordinates"} <= set(given):
        raise InputError("--coordinates already gives a ranking. Drop it, or --ranking.")
    if options.coordinates is None:
        reason = "describes --coordinates. Add that, or drop the flag."
        refuse(("coordinate_columns", "distance"), given, reason)
    if {"smoothness", "smoothness_constant"} & set(given) and options.neighbors != "formula":
        raise InputError("The smoothness belongs to --neighbors formula. Add that, or drop it.")


def _warn_of_idle_flags(options: FitOptions, given: list[str], notes: Notes) -> None:
    """Not errors, so that a grid search may switch the step itself on and off."""
    idle = [name for name in given if name in ("edge_test", "edge_correction", "edge_fallback")]
    if idle and not options.select_edges:
        notes.warn(f"No edge is tested, despite {some(map(flag, idle))}. Add --select-edges.")
    if "confidence" in given and not (options.refit or options.structure or options.lam == "auto"):
        notes.warn("--confidence has no effect with a number for --lam. Add --refit.")


METHODS = ("constant", "local", "global", "fedavg", "mixed", "knn", "fusion", "fusion-es")
"""From the simplest to the most demanding."""
_METHODS = COLUMNS.where(
    lambda named: set() < set(named) <= set(METHODS), f"some of {', '.join(METHODS)}"
)


class CompareOptions(_FusedOptions, AbsenceOptions, KnnOptions, FedAvgOptions, MixedOptions):
    """The comparison."""

    splits: int = whole(2).option("random splits, each holding out a third of the rows", 5)
    methods: tuple[str, ...] = _METHODS.option(f"{_METHODS.wanted}; local always runs")


class OutputOptions(OptionGroup):
    """Output."""

    out: str | None = FOLDER.option("the folder to write")
    overwrite: bool = SWITCH.option("replace an earlier run there")
    report: bool = SWITCH.option("do not draw report.html", True)
    quiet: bool = SWITCH.option("print only warnings and errors")


class FaultOptions(OptionGroup):
    """Checkpoints and faults."""

    checkpoint_every: int | None = whole(0).option("in rounds; 0 for never (default: every 30 s)")
    resume: bool = SWITCH.option("continue from the checkpoint in --out")
    stall_seconds: float = number(1).option("end the job if a rank stalls for so long", 600.0)
    survive: bool = SWITCH.option("if a rank dies, finish without its devices; needs Open MPI 5")


_ALLOWED = {
    *("data", "device", "target", "features", "ignore", "offset", "exposure", "drop_missing"),
    *("missing", "min_rows", "min_count", "decimal", "sheet", "encoding", "owners"),
    *("graph", "graph_format", "graph_header", "graph_id", "ignore_weights"),
    *("coordinates", "coordinate_columns", "model", "huber_delta", "dispersion", "quantile"),
    *("lam", "penalty", "intercept", "intercept_lam", "free_columns", "ridge", "l1", "weighting"),
    *("availability", "burst", "schedule", "absence", "message_loss", "edge_schedule"),
    *("rounds", "seed", "as_given", "stall_seconds", *declarations(PrivacyOptions)),
}
"""A new option is refused until someone has checked that it reads no rows."""


def check_privacy(options: Any, *others: str) -> None:
    """Refuse by name whatever a private fit cannot do. `others` are further options given."""
    given = [*changed(options), *others]
    if not options.epsilon:
        alone = "alone protects nothing. Add --epsilon, or drop it."
        refuse(declarations(PrivacyOptions), given, alone)
        return
    refuse(
        ("resume", "survive", "checkpoint_every"),
        given,
        "would repeat rounds, and so spend --epsilon twice. Drop it, and count a run that was cut "
        "short as spent.",
    )
    refused = [flag(name) for name in given if name not in _ALLOWED]
    refused += [f"--{name} auto" for name in ("ridge", "l1") if getattr(options, name) == "auto"]
    refused += ["your own Availability"] * isinstance(options.availability, Availability)
    if refused:
        raise InputError(f"The guarantee of --epsilon does not cover {some(refused)}. Drop that.")
    model = model_of(options.model)
    model.require(isinstance(model, Loss), "--epsilon", "a loss for each row", "Choose another")
    if options.bounds is None:
        raise InputError(
            "--epsilon needs --bounds FILE: a table column,lower,upper with limits for the target "
            "and each predictor, which are known without looking at the rows."
        )

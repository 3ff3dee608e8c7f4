"""Everything that decides a fit or a comparison, from the command line or from Python."""

from fedadmm.errors import InputError, Notes, some
from fedadmm.options.declare import changed, declarations, flag, refuse
from fedadmm.options.kinds import COLUMNS, whole
from fedadmm.options.methods import (
    FedAvgOptions,
    KnnOptions,
    MethodOptions,
    MixedOptions,
    WeightedOptions,
)
from fedadmm.options.model import FusionOptions, ModelOptions
from fedadmm.options.privacy import PrivacyOptions
from fedadmm.options.solver import AbsenceOptions, SolverOptions
from fedadmm.options.tuning import EdgeSelectionOptions, TuningOptions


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

"""The comparison of methods, from arrays."""

from typing import Any

from fedadmm.errors import Notes, some
from fedadmm.estimators.base import issue_warnings
from fedadmm.estimators.federate import Arguments, federate
from fedadmm.methods.compare.contest import compare
from fedadmm.methods.compare.outcome import Comparison
from fedadmm.model.catalog import model_of
from fedadmm.network.agreement import require_same_options
from fedadmm.network.launch import world_of
from fedadmm.options.declare import checked, declarations
from fedadmm.options.fit import CompareOptions
from fedadmm.side_inputs.read import read_side_inputs


def compare_methods(
    X: Any,
    y: Any = None,
    *,
    devices: Any,
    graph: Any = None,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    event: Any = None,
    sample_weight: Any = None,
    fold_by: Any = None,
    ignore_weights: bool = False,
    positive: Any = None,
    baseline: Any = None,
    comm: Any = None,
    **settings: Any,
) -> Comparison:
    """Score every method on the same repeated splits, each tuned on training rows only.

    The arguments are those of `NetworkFusion.fit`, and `settings` are the flags of
    ``fedadmm compare``, such as `model`, `splits`, `methods` and `coordinates`.
    """
    if unknown := settings.keys() - declarations(CompareOptions).keys():
        raise TypeError(f"compare_methods has no keyword {some(sorted(unknown))}.")
    notes = Notes()
    given = Arguments(X, y, devices, graph, offset, sample_weight, fold_by, ignore_weights)
    given = given._replace(
        positive=positive, baseline=baseline, exposure=exposure, trials=trials, event=event
    )
    with world_of(comm) as world:
        with world.together():
            options = checked(CompareOptions, settings)
            model = model_of(options.model)
        require_same_options(world, options)
        federation = federate(world, given, model, notes).federation
        side = read_side_inputs(federation, options, notes)
        outcome = world.broadcast(compare(federation, options, notes, side=side))
    if world.is_root:
        issue_warnings(outcome.notes)
    return outcome

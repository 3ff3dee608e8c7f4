"""Ranks with different settings would fit a mixture that nobody asked for, so they are refused."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedadmm.errors import InputError
from fedadmm.network.world import World
from fedadmm.options.declare import settings


def require_same_options(world: World, options: Any) -> None:
    """Collective. A user's own model or penalty is known by its type and its public floats."""
    if world.size == 1:
        return
    own = settings(options)
    for name in ("model", "penalty"):
        attributes = getattr(getattr(options, name, None), "__dict__", {})
        floats = {k: v for k, v in attributes.items() if isinstance(v, float) and k[0] != "_"}
        own |= {f"{name}.{key}": repr(float(value)) for key, value in floats.items()}
    ranks = world.allgather({name: value for name, value in own.items() if value is not None})
    require_same(ranks, "Pass the same keywords on every rank, or fit separately with comm=None.")


def require_same(ranks: Sequence[Mapping[str, object]], remedy: str) -> None:
    """`ranks` holds each rank's settings by name."""
    for rank, own in enumerate(ranks):
        for name in {**ranks[0], **own}:
            if own.get(name) != ranks[0].get(name):
                first, other = (one.get(name, "not given") for one in (ranks[0], own))
                raise InputError(
                    f"The ranks disagree: {name} is {first} on rank 0, and {other} on rank {rank}. "
                    f"{remedy}"
                )
